//! The jobs that are in the node's metrics, and for how long each stays there.
//!
//! A job or step that has ended *lingers* for a set time with its final values, so that Prometheus
//! can scrape them. After that a job's totals are remembered but not published. If the job is
//! requeued onto this node, its counters go on from those totals. Only the latest
//! [`MAX_REMEMBERED_JOBS`] jobs are remembered.
//!
//! A job's *series* are its counters and gauges, with those of its steps. They are updated once in
//! each *interval* between two readings of the node, and then copied into a snapshot for scrapes.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::job_series::{JobSeries, RememberedJob};
use crate::ledger::config::LedgerConfig;
use crate::ledger::interval::SampleInterval;
use crate::model::{JobId, JobView, Micros, Moment, Sluid, UnixMicros};

const MAX_REMEMBERED_JOBS: usize = 1_024;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PublishedJobs {
    jobs: BTreeMap<JobId, JobSeries>,
    /// The oldest comes first.
    remembered: VecDeque<RememberedJob>,
}

/// A job or step that lingers. When too many do, those that sort first are dropped. Steps sort
/// before jobs, because their usage is in their jobs' totals too.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Lingering {
    is_job: bool,
    ended_at: Micros,
}

impl Lingering {
    fn of(is_job: bool, ended_at: Option<Micros>) -> Option<Self> {
        ended_at.map(|ended_at| Self { is_job, ended_at })
    }
}

impl PublishedJobs {
    /// Clears each job's number of CPUs, which the jobs that still run then set again.
    pub fn begin_interval(&mut self) {
        self.jobs.values_mut().for_each(|job| job.cpus = 0);
    }

    /// Counts another start of a job, and returns the job's series. They begin from 0 if the id
    /// must now belong to another job. That is so if the id's last run here ended over a week ago.
    /// It is also so if the SLUID (Slurm's unique id, which rises with time) is lower than the last
    /// run's, or is from another cluster.
    pub fn begin_run(&mut self, id: JobId, start: Moment, sluid: Option<Sluid>) -> &mut JobSeries {
        let series = self.series(id, start.wall);
        if !series.job.is_running && !series.history.can_continue_with(start.boot, sluid) {
            self.jobs.remove(&id);
        }
        let series = self.series(id, start.wall);
        series.runs = series.runs.saturating_add(1);
        series
    }

    /// A job's series. If there are none, they go on from the job's remembered totals, or else
    /// begin from 0 with `start` as the job's start time.
    pub fn series(&mut self, id: JobId, start: UnixMicros) -> &mut JobSeries {
        self.jobs.entry(id).or_insert_with(|| {
            let index = self.remembered.iter().rposition(|job| job.id == id);
            let earlier = index.and_then(|index| self.remembered.remove(index));
            JobSeries::resume(earlier.unwrap_or_else(|| RememberedJob::new(id, start)))
        })
    }

    /// Jobs and steps that ended at `unpublished_from` or later are kept even if `--ended.linger` is
    /// 0, because no client has been able to see their final values yet.
    pub fn finish_interval(
        &mut self,
        interval: SampleInterval,
        unpublished_from: Micros,
        config: &LedgerConfig,
    ) {
        for job in self.jobs.values_mut() {
            job.finish_interval(interval);
        }
        self.drop_lingering(|it| {
            it.ended_at < unpublished_from && interval.end.boot - it.ended_at > config.linger
        });
    }

    /// Drops lingering jobs and steps early if there are more than `--ended.max`. Returns whether
    /// there were. Those that ended at `unpublished_from` or later are kept even so.
    pub fn drop_excess_ended(&mut self, unpublished_from: Micros, config: &LedgerConfig) -> bool {
        let excess = self.lingering().count().saturating_sub(config.max_ended);
        if excess == 0 {
            return false;
        }
        let mut all: Vec<_> = self.lingering().collect();
        let (before, &mut last_dropped, _) = all.select_nth_unstable(excess - 1);
        let mut ties_to_drop = excess - before.iter().filter(|&&it| it < last_dropped).count();
        self.drop_lingering(|it| match it.cmp(&last_dropped) {
            _ if it.ended_at >= unpublished_from => false,
            Ordering::Equal if ties_to_drop > 0 => {
                ties_to_drop -= 1;
                true
            }
            order => order.is_lt(),
        });
        true
    }

    fn lingering(&self) -> impl Iterator<Item = Lingering> {
        self.jobs.values().flat_map(|series| {
            let steps = (series.steps.iter()).map(|(_, step)| Lingering::of(false, step.ended_at));
            let job = Lingering::of(true, series.job.ended_at);
            steps.chain([job]).flatten()
        })
    }

    fn drop_lingering(&mut self, mut should_drop: impl FnMut(Lingering) -> bool) {
        let mut drops = |is_job, at| Lingering::of(is_job, at).is_some_and(&mut should_drop);
        self.jobs.retain(|&id, series| {
            (series.steps).retain(|(_, step)| !drops(false, step.ended_at));
            let is_dropped = drops(true, series.job.ended_at);
            if is_dropped {
                if self.remembered.len() >= MAX_REMEMBERED_JOBS {
                    self.remembered.pop_front();
                }
                self.remembered.push_back(series.to_remembered(id));
            }
            !is_dropped
        });
    }

    /// Copies each published job's figures for a snapshot.
    pub fn views(&self, config: &LedgerConfig) -> Vec<JobView> {
        let jobs = self.jobs.iter();
        jobs.map(|(&id, job)| job.view(id, config)).collect()
    }
}
