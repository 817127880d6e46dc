//! Everything that is published for one job id: the job's totals over all its runs on this node,
//! and its steps' totals. A *run* is one start of the job. The made-up step `other` collects the
//! steps that have no series of their own, such as very short ones. It also gets the job's CPU time
//! that no step's cgroup accounts for. Totals grow once in each *sample interval*, the time between
//! two readings of the node.

use serde::{Deserialize, Serialize};

use super::bandwidth::BandwidthWindow;
use super::runs::{RunHistory, RunProgress};
use super::series::UsageSeries;
use crate::ledger::config::LedgerConfig;
use crate::ledger::interval::SampleInterval;
use crate::ledger::sorted::find_or_insert;
use crate::model::{JobId, JobResources, JobView, Micros, StepId, StepView, UnixMicros, Usage};

/// If `other` holds no step, it is published only once it has this much CPU time. Less is Slurm's
/// own work to start and end steps.
const MIN_OTHER_CPU_TIME: Micros = Micros::from_millis(100);
/// A job's *unmeasured* time is the part of its elapsed time for which RAPL, the processors' own
/// meters, did not measure its energy. Nearly every job has a moment of that at its start. It is
/// published only once it reaches this, so that not every job has that series.
const MIN_RAPL_UNMEASURED: Micros = Micros::from_secs(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSeries {
    /// The job as a whole, including its steps.
    pub job: UsageSeries,
    /// How many runs it has had.
    pub runs: u32,
    /// The start of its first run.
    start: UnixMicros,
    /// `None` while it runs.
    pub end: Option<UnixMicros>,
    /// Sorted by id.
    pub steps: Vec<(StepId, UsageSeries)>,
    other: UsageSeries,
    /// `other` is kept from the job's start, but published only once there is something in it.
    pub shows_other: bool,
    /// Its times over all its runs, such as the elapsed time, and the start of its latest run.
    pub history: RunHistory,
    #[serde(default)]
    pub resources: JobResources,
    /// The CPUs that it holds at the end of the present sample interval.
    #[serde(skip)]
    pub cpus: u32,
    #[serde(skip)]
    pub bandwidth: BandwidthWindow,
}

/// What is kept of a job that is no longer published, so that a requeue continues its totals.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RememberedJob {
    pub id: JobId,
    runs: u32,
    start: UnixMicros,
    total: Usage,
    history: RunHistory,
    #[serde(default)]
    resources: JobResources,
}

impl RememberedJob {
    /// A job that has had no run yet.
    pub fn new(id: JobId, start: UnixMicros) -> Self {
        Self {
            id,
            runs: 0,
            start,
            total: Usage::default(),
            history: RunHistory::new(),
            resources: JobResources::default(),
        }
    }
}

impl JobSeries {
    /// Begins to publish a job, with the totals of its earlier runs if it had any.
    pub fn resume(earlier: RememberedJob) -> Self {
        Self {
            job: UsageSeries::starting_from(earlier.total),
            runs: earlier.runs,
            start: earlier.start,
            end: None,
            steps: Vec::new(),
            other: UsageSeries::default(),
            shows_other: false,
            history: earlier.history,
            resources: earlier.resources,
            cpus: 0,
            bandwidth: BandwidthWindow::default(),
        }
    }

    pub fn to_remembered(&self, id: JobId) -> RememberedJob {
        RememberedJob {
            id,
            runs: self.runs,
            start: self.start,
            total: self.job.total.clone(),
            history: self.history.clone(),
            resources: self.resources,
        }
    }

    /// Adds what is new in a run's times, such as its elapsed time, to `history`. Call it after
    /// that run's usage has been added to `job`.
    pub fn add_run_times(&mut self, run: RunProgress) {
        self.history.add(run, self.runs, &self.job.total);
    }

    /// A step's series, which is made if it is missing.
    pub fn step(&mut self, id: StepId) -> &mut UsageSeries {
        if id == StepId::Other {
            return &mut self.other;
        }
        let new = || (id, UsageSeries::default());
        let (_, series) = find_or_insert(&mut self.steps, id, |(id, _)| *id, new);
        series
    }

    pub fn finish_interval(&mut self, interval: SampleInterval) {
        // `other` has no start or end of its own, so its power is taken over the job's time.
        self.other.use_times_of(&self.job);
        let other_cpu_time = self.other.total.cpu.unwrap_or_default().total;
        self.shows_other |= other_cpu_time >= MIN_OTHER_CPU_TIME;
        if self.job.is_running {
            self.end = None;
        }
        self.job.finish_interval(interval);
        // This gives the job's elapsed time, if it has grown in this interval.
        if let Some(elapsed) = self.history.finish_interval() {
            // The unmeasured time is published as a counter, so it must not fall.
            let rapl = &mut self.job.total.rapl;
            rapl.unmeasured = rapl.unmeasured.max(elapsed - rapl.measured);
        }
        self.other.finish_interval(interval);
        for (_, step) in &mut self.steps {
            step.finish_interval(interval);
        }
    }

    /// The job's figures for publishing.
    pub fn view(&self, id: JobId, config: &LedgerConfig) -> JobView {
        let (mut usage, times) = (self.job.view(), self.history.times());
        // The elapsed time is unknown if a run ended under a release of jobwatt that did not count
        // it. Then nothing can be said of the part of it that is unmeasured.
        if times.elapsed.is_none() || usage.total.rapl.unmeasured < MIN_RAPL_UNMEASURED {
            usage.total.rapl.unmeasured = Micros::ZERO;
        }
        if !self.history.has_all_waste {
            usage.total.forget_waste();
        }
        // `--steps.max-per-job=0` turns off all series of steps, even `other`.
        let shows_other = self.shows_other && config.max_steps_per_job > 0;
        let other = shows_other.then_some((StepId::Other, &self.other));
        let steps = self.steps.iter().map(|(id, series)| (*id, series));
        let step_view = |(id, series): (StepId, &UsageSeries)| StepView {
            id,
            usage: series.view(),
            ended: series.ended_at.is_some(),
        };
        JobView {
            id,
            usage,
            cpus: self.cpus,
            memory_bandwidth: self.bandwidth.bytes_per_second(),
            start: self.start,
            end: self.end,
            times,
            resources: self.resources,
            latest_run: self.history.latest_run,
            steps: steps.chain(other).map(step_view).collect(),
        }
    }
}
