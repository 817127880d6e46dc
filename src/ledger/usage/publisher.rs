//! The last stage of a *sample*, jobwatt's periodic reading of the node. Each cgroup's usage since
//! the previous sample is added to the *series* of its job or step, which are the totals that
//! scrapes show. Jobs and steps that have ended are moved to `ended`, to be written to disk.
//!
//! This is also where it is decided, once for each step, whether the step gets series of its own or
//! is added to the made-up step `other`. That keeps the number of series bounded when a job runs
//! thousands of short steps. A step's usage is held back until the decision, so no published total
//! ever has to be taken back.
//!
//! A *root* is the cgroup that holds one slurmd's jobs. A cgroup's `usage_so_far` belongs to
//! the job or step in it, and is `None` if the cgroup is unused. *Rates* are the energy, clock
//! cycles and time that feed the gauges of power and clock rate.

use super::ended::close_ended;
use super::job::AccountedJob;
use super::job_series::JobSeries;
use super::published::PublishedJobs;
use super::root::{AccountedRoot, all_jobs_mut};
use super::runs::RunProgress;
use super::step::AccountedStep;
use super::usage_so_far::UsageSoFar;
use crate::ledger::config::LedgerConfig;
use crate::ledger::interval::SampleInterval;
use crate::ledger::readings::NodeCpus;
use crate::ledger::window::RateTotals;
use crate::model::{EndedUsage, Micros, StepId, Usage};

/// Step `extern` always uses a little CPU time, because its slurmstepd polls. It counts as idle,
/// and gets no series, until it has used this much, plus a thousandth of its age.
const EXTERN_BACKGROUND: Micros = Micros::from_millis(250);

pub struct Publisher<'a> {
    pub interval: SampleInterval,
    pub config: &'a LedgerConfig,
    pub cpus: &'a NodeCpus,
    /// The time since boot at which the jobs' cgroups were last read successfully.
    pub jobs_known_until: Micros,
    pub published: &'a mut PublishedJobs,
    pub ended: &'a mut Vec<EndedUsage>,
}

impl Publisher<'_> {
    /// Publishes every job. A *run* is one start of a job on this node. Runs that are not in the
    /// series yet come last, oldest first. So if a job was requeued, the end of its old run is
    /// added to its totals before the start of its new one.
    pub fn publish_all(&mut self, roots: &mut [AccountedRoot]) {
        let mut new_runs = Vec::new();
        for job in all_jobs_mut(roots) {
            match job.is_new_run() {
                true => new_runs.push(job),
                false => self.publish(job),
            }
        }
        new_runs.sort_by_key(|job| {
            job.cgroup
                .usage_so_far
                .as_ref()
                .map(|usage_so_far| usage_so_far.start.boot)
        });
        new_runs.into_iter().for_each(|job| self.publish(job));
    }

    fn publish(&mut self, job: &mut AccountedJob) {
        let (interval, config) = (self.interval, self.config);
        let series = self.publish_job(job);
        publish_steps(job, series, interval, config);
        // This moves the final usage of the job and its steps to `ended`, for those that have
        // ended.
        close_ended(job, &self.cpus.online, None, self.ended);
    }

    /// Returns the job's series. It has none while its cgroup is unused, or while its job id is
    /// unknown. The latter happens because Slurm 26.05 names cgroups by another id, the `sluid`.
    fn publish_job(&mut self, job: &mut AccountedJob) -> Option<&mut JobSeries> {
        // A job holds the online CPUs of its cpuset, and none while it is suspended.
        let (held, cpuset_size) = (job.held_cpus(self.cpus), job.cpuset(self.cpus).count());
        if let Some(waste) = &mut job.waste {
            waste.add_interval(&mut job.cgroup, held, self.interval);
        }
        let usage_so_far = job.cgroup.usage_so_far.as_mut()?;
        let Some(id) = job.id else {
            usage_so_far.finish_interval();
            return None;
        };
        let is_new = job.run.is_none();
        let series = match is_new {
            true => self.published.begin_run(id, usage_so_far.start, job.sluid),
            false => self.published.series(id, usage_so_far.start.wall),
        };
        let (usage, rates) = take_unpublished(usage_so_far, is_new, self.interval);
        series.job.add(usage, rates, usage_so_far.end.is_none());
        series.resources.raise_to(job.resources);
        let number = *job.run.get_or_insert(series.runs);
        // This adds the run's elapsed and allocated time. `counted` is how much of them has been
        // added before.
        series.add_run_times(RunProgress {
            number,
            sluid: job.sluid,
            usage: usage_so_far,
            counted: &mut job.counted,
            known_until: self.jobs_known_until,
            cpus: if held == 0 { cpuset_size } else { held },
            is_suspended: held == 0,
            is_unconfined: job.unconfined,
        });
        let traffic = job.traffic.filter(|_| usage_so_far.end.is_none());
        series.bandwidth.push(traffic, self.interval);
        match usage_so_far.end {
            Some(end) => series.end = Some(end.wall),
            None => series.cpus += held,
        }
        Some(series)
    }
}

fn publish_steps(
    job: &mut AccountedJob,
    mut series: Option<&mut JobSeries>,
    interval: SampleInterval,
    config: &LedgerConfig,
) {
    // A job has `max_steps_per_job` slots, one for each running step with series of its own. A
    // step's `has_own_series` is `None` until that has been decided.
    let takes_slot =
        |step: &&AccountedStep| step.has_own_series == Some(true) && step.cgroup.is_running();
    let taken_slots = job.steps.iter().filter(takes_slot).count();
    let mut free_slots = config.max_steps_per_job.saturating_sub(taken_slots);
    let mut other_rates = RateTotals::of_processors(&job.other);
    for step in &mut job.steps {
        // This lists the CPUs on which the step ran in the interval that is now over.
        step.ran_on.clear();
        let Some(usage_so_far) = &mut step.cgroup.usage_so_far else {
            continue;
        };
        let (is_new, is_running) = (step.has_own_series.is_none(), usage_so_far.end.is_none());
        if is_new && (series.is_some() || !is_running) {
            let has_room = series.is_some() && free_slots > 0;
            step.has_own_series =
                gets_own_series(step.id, usage_so_far, has_room, interval, config);
            free_slots -= usize::from(step.has_own_series == Some(true) && is_running);
        }
        match (step.has_own_series, &mut series) {
            (Some(true), Some(series)) => {
                let (usage, rates) = take_unpublished(usage_so_far, is_new, interval);
                series.step(step.id).add(usage, rates, is_running);
            }
            (Some(false), series) => {
                let (usage, rates) = take_unpublished(usage_so_far, is_new, interval);
                job.other += &usage;
                other_rates += rates;
                if let Some(series) = series {
                    series.shows_other = true;
                }
            }
            _ => _ = usage_so_far.finish_interval(),
        }
    }
    if let Some(series) = series {
        let other = std::mem::take(&mut job.other);
        series.step(StepId::Other).add(other, other_rates, false);
    }
}

/// Finishes the interval for a job or step. Returns what it adds to its series' totals, and what it
/// adds to their rates. Normally both are the latest interval's usage.
///
/// If it `is_new` to the series, both are all its usage so far. The exception is usage that covers
/// more than `interval.window`, the time over which rates are averaged. With a window of 10 s, a
/// step that is first published after 60 s adds only its latest interval to the rates.
fn take_unpublished(
    usage_so_far: &mut UsageSoFar,
    is_new: bool,
    interval: SampleInterval,
) -> (Usage, RateTotals) {
    let latest = usage_so_far.finish_interval();
    let latest_rates = RateTotals::of_processors(&latest);
    let usage = if is_new {
        usage_so_far.total.clone()
    } else {
        latest
    };
    let rates = match usage.rapl.measured <= interval.window {
        true => RateTotals::of_processors(&usage),
        false => latest_rates,
    };
    (usage, rates)
}

/// Decides between a step's own series and `other`. Returns `None` if it is too early to decide.
fn gets_own_series(
    id: StepId,
    usage_so_far: &UsageSoFar,
    has_room: bool,
    interval: SampleInterval,
    config: &LedgerConfig,
) -> Option<bool> {
    let age = usage_so_far.age(interval.end.boot);
    let cpu_time = |usage: &Usage| usage.cpu.unwrap_or_default().total;
    let used = cpu_time(&usage_so_far.total) + cpu_time(&usage_so_far.this_interval);
    let is_idle_extern = id == StepId::Extern && used < EXTERN_BACKGROUND + Micros(age.0 / 1_000);
    let is_old_enough = age >= config.min_step_age;
    if is_idle_extern || (!is_old_enough && usage_so_far.end.is_none()) {
        return None;
    }
    Some(is_old_enough && has_room && id != StepId::Other)
}
