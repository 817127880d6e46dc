//! Reads what jobs and their steps used on each node, from their counters and a few gauges.
//!
//! A job's counters start from 0 with the job, so normally all that they hold is the job's. But
//! Slurm reuses ids, and jobs with the same id on a node may share one series. Then only the time
//! from this job's start to the next one's counts. That is the job's *own time*.
//!
//! A *run* is one start of a job as Slurm's controller lists it, in `slurm_runs`. Each has an
//! *owner*: its user, account and partition. The job's time on a node is cut into *segments*, each
//! of which belongs to one run. A segment's `slurm_index` is that run's position in `slurm_runs`,
//! or `None` if the run was never listed.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::job_runs::JobRuns;
use super::resources;
use crate::model::MeterKind;
use crate::query::counter_families::{JobQuantity, job_counters};
use crate::query::error::Result;
use crate::query::job_usage::{JobOnNode, JobUsage, OwnerEnergy};
use crate::query::prometheus::api::Prometheus;
use crate::query::prometheus::counters::{
    CountFrom, IncreaseReader, Increases, ReadScope, SampleChoice, StartTimeRanges,
};
use crate::query::prometheus::gauges::GaugeExtremes;
use crate::query::prometheus::matchers::label_is_any;
use crate::query::prometheus::nodes::{NodeJobStep, NodesByInstance};
use crate::query::prometheus::rounding::is_later;
use crate::query::prometheus::runs::{SlurmRun, divide_among_runs, has_several_owners};
use crate::query::series::JOB_ID;
use crate::query::time_range::TimeRange;

/// A counter that fell without a reset is reported if it fell by more than this fraction of its
/// whole increase.
const TOLERATED_DECREASE: f64 = 0.001;

/// Jobs whose counters are read together, by `JobIDRaw`: each one's runs, and its usage to fill in.
type JobsById<'a> = HashMap<String, (&'a JobRuns, &'a mut JobUsage)>;

/// Fills in the usage of each job. `searched` is the time in which the jobs were found, and
/// `job_starts` has the least and greatest value of each one's start-time gauge in that time.
pub fn add<'a>(
    prometheus: &Prometheus,
    nodes: &NodesByInstance,
    searched: TimeRange,
    job_starts: &GaugeExtremes,
    jobs: impl Iterator<Item = (&'a JobRuns, &'a mut JobUsage)>,
) -> Result<()> {
    let just_before = |time: f64| time as i64 - 1;
    let mut by_own_time = BTreeMap::<_, JobsById>::new();
    for (job, usage) in jobs {
        let since = job.earlier_jobs.map(|_| just_before(job.start));
        let until = job.next_job_start.map_or(searched.to, just_before);
        (by_own_time.entry((since, until)).or_default()).insert(job.id.to_string(), (job, usage));
    }
    for ((since, to), mut jobs) in by_own_time {
        let range = TimeRange { to, ..searched };
        let matchers = label_is_any(JOB_ID, jobs.keys().map(String::as_str));
        // A change in a job's start time shows that its counters were reset.
        let mut start_times = StartTimeRanges::default();
        match range == searched {
            true => start_times.add_jobs(job_starts),
            false => start_times.read_jobs(prometheus, &matchers, range, SampleChoice::All)?,
        }
        let scope = ReadScope {
            prometheus,
            nodes,
            range,
            matchers: &matchers,
            start_times: &start_times,
            // `add_counters` fills this in.
            needs_every_sample: &HashSet::new(),
            // This would name nodes whose counters' first values may be too old to count. That
            // matters only in a bill for a period.
            new_nodes: &HashSet::new(),
        };
        add_counters(scope, since, &mut jobs)?;
        let from = since.unwrap_or(range.from);
        let own_time = TimeRange { from, to };
        add_gauges(scope, own_time, &mut jobs)?;
        let usage = (jobs.iter_mut()).map(|(id, (_, usage))| (id.as_str(), &mut **usage));
        resources::add(
            prometheus,
            nodes,
            own_time,
            since.is_some(),
            usage.collect(),
        )?;
    }
    Ok(())
}

/// What the counters held at `since`, if that is given, was used by earlier jobs with the same ids.
fn add_counters(scope: ReadScope, since: Option<i64>, jobs: &mut JobsById) -> Result<()> {
    // Fetching every sample of a long job is slow, so it is done only in three cases:
    // - An earlier job had the id. All counters need it, to find their values at `since`.
    // - The runs have different owners. The job's counters need it, to be divided among them.
    // - The job may have been requeued. Its steps' counters need it, because a new run numbers its
    //   steps from 0 again, so one series may hold two steps.
    let (mut jobs_needing_samples, mut steps_needing_samples) = (HashSet::new(), HashSet::new());
    for (id, (job, _)) in jobs.iter() {
        for (node, on_node) in &job.on_nodes {
            let segments = &on_node.segments;
            let may_be_requeued = (segments.windows(2)).any(|pair| {
                pair[0].slurm_index.is_none() || pair[0].slurm_index != pair[1].slurm_index
            });
            if since.is_some() || has_several_owners(segments, &job.slurm_runs) {
                jobs_needing_samples.insert(NodeJobStep::of_job(node, id));
            }
            if since.is_some() || may_be_requeued {
                steps_needing_samples.insert(NodeJobStep::of_job(node, id));
            }
        }
    }
    let count_from = since.map_or(CountFrom::Zero, |since| CountFrom::Time(since as f64));
    for (family, quantity) in job_counters() {
        let needs_every_sample = match family.is_of_steps() {
            true => &steps_needing_samples,
            false => &jobs_needing_samples,
        };
        let scope = ReadScope {
            needs_every_sample,
            ..scope
        };
        for (key, increases) in IncreaseReader::new(family, count_from).read(scope)? {
            let Some((job, usage)) = jobs.get_mut(&key.job) else {
                continue;
            };
            // A step's series stays published for a while after its end. So one that did not
            // increase in this job's own time is taken to be the earlier job's.
            let is_earlier_jobs_step =
                since.is_some() && !key.step.is_empty() && increases.total() == 0.0;
            let Some(node) = usage
                .nodes
                .get_mut(&key.node)
                .filter(|_| !is_earlier_jobs_step)
            else {
                continue;
            };
            add_increases(node, &key.step, quantity, &increases);
            if !key.step.is_empty() {
                continue;
            }
            node.has_counter_decrease |=
                increases.decrease > increases.total() * TOLERATED_DECREASE;
            let earlier_end = job.on_nodes[&key.node].earlier_job_end;
            if let (Some(earlier_end), Some(since), Some(first)) =
                (earlier_end, since, increases.timeline.first())
            {
                // The first increase may include some of the earlier job's usage. That takes two
                // things: it is counted from a time before that job ended, and the series' start
                // time is from before then too, so that the series was that job's.
                let earlier_end = earlier_end.min(since as f64);
                node.may_include_earlier_job |= is_later(earlier_end, first.since)
                    && first.job_start.is_some_and(|at| at < earlier_end);
            }
            if let JobQuantity::Energy(kind @ (MeterKind::Rapl | MeterKind::Gpu)) = quantity {
                charge_owners(job, &key.node, kind, &increases, &mut usage.energy_by_owner);
            }
        }
    }
    // `is_cut_off` says that the node or its exporter went away during the job. The job's counters
    // of elapsed time (`monotonic_elapsed`) and allocated CPU time were then reset, and have
    // counted some time twice or not at all. Clearing them makes later code work these out from the
    // job's starts and ends.
    let nodes = (jobs.values_mut()).flat_map(|(_, usage)| usage.nodes.values_mut());
    for node in nodes.filter(|node| node.is_cut_off) {
        node.totals.monotonic_elapsed = None;
        node.allocated_cpu_seconds = None;
    }
    Ok(())
}

fn add_increases(node: &mut JobOnNode, step: &str, quantity: JobQuantity, increases: &Increases) {
    for (labels, &amount) in &increases.by_series {
        let amount = match quantity {
            // An exporter that lost its saved counters has read the job's whole CPU time again.
            JobQuantity::CpuTime => amount - increases.counted_twice(),
            _ => amount,
        };
        node.add_counter(quantity, step, labels.first().map(String::as_str), amount);
    }
}

/// Divides `increases` among the owners of the job's runs. They are the job's energy on one node,
/// from one kind of meter (RAPL or GPUs).
fn charge_owners(
    job: &JobRuns,
    node: &str,
    kind: MeterKind,
    increases: &Increases,
    owners: &mut Vec<OwnerEnergy>,
) {
    for increase in &increases.timeline {
        for share in divide_among_runs(increase, kind, &job.on_nodes[node].segments) {
            let run = share.slurm_index.map(|index| &job.slurm_runs[index]);
            let labels = run.map(SlurmRun::labels).unwrap_or_default();
            let energy = OwnerEnergy {
                user: labels.user,
                account: labels.account,
                partition: labels.partition,
                energy_joules: share.joules,
            };
            energy.add_to(owners);
        }
    }
}

/// Adds the clock rates, the number of CPUs and RAPL's peak power, from the jobs' own time.
fn add_gauges(scope: ReadScope, own_time: TimeRange, jobs: &mut JobsById) -> Result<()> {
    let mut read = |function, metric, apply: fn(&mut JobOnNode, &str, f64)| {
        for series in scope
            .prometheus
            .over_time(function, metric, scope.matchers, own_time)?
        {
            let key = scope.nodes.key(&series);
            let job = jobs.get_mut(&key.job);
            if let Some(node) = job.and_then(|(_, usage)| usage.nodes.get_mut(&key.node)) {
                apply(node, &key.step, series.value());
            }
        }
        Result::Ok(())
    };
    for metric in [
        "job_cpu_frequency_average_hertz",
        "step_cpu_frequency_average_hertz",
    ] {
        read("last_over_time", metric, |node, step, hertz| {
            if step.is_empty() || node.steps.contains_key(step) {
                node.totals_mut(step).hertz = Some(hertz);
            }
        })?;
    }
    read("max_over_time", "job_cpus", |node, _, cpus| {
        // An ended job holds no CPUs, so 0 means that no scrape fell within the job.
        node.cpus = Some(cpus).filter(|&cpus| cpus > 0.0).or(node.cpus);
    })?;
    read("max_over_time", "job_power_watts", |node, _, watts| {
        node.note_peak_watts(watts)
    })
}
