//! Adds up a job's times over all its runs on this node. A *run* is one cgroup of the job, from its
//! start to its end, so a requeue makes another. At each periodic reading of the node, each run
//! adds to the job's elapsed time and *allocated* time (CPUs held times duration). This file also
//! decides whether a job id that comes back is still the same job.
//!
//! Subtracting one `Micros` from another never gives less than 0.

use serde::{Deserialize, Serialize};

use super::usage_so_far::UsageSoFar;
use crate::model::{JobTimes, LONGEST_REQUEUE_WAIT, LatestRun, Micros, PerMeterKind, Sluid, Usage};

/// Slurm fills in a job's cpuset just after making its cgroup. So a job without a cpuset is not
/// counted as holding every CPU until it is this old.
pub const CONFINED_BY: Micros = Micros::from_secs(1);

/// How much of one run's times has already been added to the fields of its job's [`RunHistory`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CountedTimes {
    elapsed: Micros,
    /// How much of `elapsed` has been considered for the job's allocated time. It lags while a new
    /// run may still be waiting for its cpuset.
    with_cpus: Micros,
    unwatched: Micros,
}

/// One run at the end of a sample interval, which is the time between two readings of the node.
pub struct RunProgress<'a> {
    /// Which of the job's runs on this node it is, from 1.
    pub number: u32,
    /// The SLUID, Slurm's unique id for the run, if its cgroup is named by one.
    pub sluid: Option<Sluid>,
    /// The run's start, its end if it has ended, and its usage so far.
    pub usage: &'a UsageSoFar,
    pub counted: &'a mut CountedTimes,
    /// If the run has no end yet, its elapsed time is counted up to this time since boot.
    pub known_until: Micros,
    pub cpus: u32,
    pub is_suspended: bool,
    /// Whether it has no cpuset of its own.
    pub is_unconfined: bool,
}

/// The spans of elapsed time that runs have added in the present sample interval: the sum of their
/// lengths, the earliest start and the latest end.
#[derive(Clone, Copy, Debug)]
struct NewElapsed {
    sum: Micros,
    earliest: Micros,
    latest: Micros,
}

/// A job's times over all its runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunHistory {
    /// This is false if a run ended under a release of jobwatt that did not count these times.
    covers_all_runs: bool,
    elapsed: Micros,
    /// The number of CPUs held, multiplied by the time for which they were held.
    allocated: Micros,
    /// The time for which its usage had to be guessed, mostly because jobwatt was down or stalled.
    unwatched: Micros,
    /// The time in which it had no cpuset of its own.
    unconfined: Micros,
    /// The latest run's number and start, and the energy of the runs before it. `None` until the
    /// second run.
    pub latest_run: Option<LatestRun>,
    latest_sluid: Option<Sluid>,
    /// The time since boot at which a run last ended.
    last_end: Option<Micros>,
    /// This is false if the job began under a release of jobwatt that did not measure waste.
    #[serde(default)]
    pub has_all_waste: bool,
    #[serde(skip)]
    this_interval: Option<NewElapsed>,
}

impl RunHistory {
    pub fn new() -> Self {
        Self {
            covers_all_runs: true,
            elapsed: Micros::ZERO,
            allocated: Micros::ZERO,
            unwatched: Micros::ZERO,
            unconfined: Micros::ZERO,
            latest_run: None,
            latest_sluid: None,
            last_end: None,
            has_all_waste: true,
            this_interval: None,
        }
    }

    /// Whether a run with this start (a time since boot) and SLUID can be a further run of the same
    /// job. SLUIDs rise with time, so a lower one is another job's.
    pub fn can_continue_with(&self, start: Micros, sluid: Option<Sluid>) -> bool {
        let is_recent = (self.last_end).is_none_or(|end| start - end <= LONGEST_REQUEUE_WAIT);
        let sluids = self.latest_sluid.zip(sluid);
        is_recent && sluids.is_none_or(|(earlier, now)| now.can_follow(earlier))
    }

    /// Adds the times of a run that have not been added yet. `runs` is how many runs the job has
    /// had, and `job_total` is their usage, which must include this run's.
    pub fn add(&mut self, run: RunProgress, runs: u32, job_total: &Usage) {
        // A job with one run has no earlier run whose times could be missing. Even if an older
        // release saw it start, its times can be worked out from that start.
        self.covers_all_runs |= runs == 1;
        if run.number == runs {
            self.note_latest(&run, job_total);
        }
        let (usage, counted) = (run.usage, run.counted);
        let end = usage.end.map(|end| end.boot);
        self.last_end = self.last_end.max(end);

        let age = (usage.age(end.unwrap_or(run.known_until))).max(counted.elapsed);
        self.add_elapsed(usage.start.boot + counted.elapsed, usage.start.boot + age);
        counted.elapsed = age;

        if !run.is_unconfined || age >= CONFINED_BY || end.is_some() {
            let is_first = counted.with_cpus.is_zero();
            let time = age - std::mem::replace(&mut counted.with_cpus, age);
            // Suspended time is not allocated time. But if a run is suspended when jobwatt first
            // sees it, its past counts, since it must have run before it was suspended.
            if is_first || !run.is_suspended {
                self.allocated += time.times(run.cpus);
            }
            if run.is_unconfined {
                self.unconfined += time;
            }
        }
        self.unwatched += usage.unwatched - counted.unwatched;
        counted.unwatched = counted.unwatched.max(usage.unwatched);
    }

    fn note_latest(&mut self, run: &RunProgress, job_total: &Usage) {
        self.latest_sluid = run.sluid;
        let is_new = (self.latest_run).is_none_or(|latest| latest.number != run.number);
        if run.number > 1 && is_new {
            let energy = |usage: &Usage, kind| usage.energy(kind).unwrap_or_default();
            let earlier = |kind| energy(job_total, kind) - energy(&run.usage.total, kind);
            self.latest_run = Some(LatestRun {
                number: run.number,
                start: run.usage.start.wall,
                earlier_energy: PerMeterKind::from_fn(earlier),
            });
        }
    }

    fn add_elapsed(&mut self, from: Micros, to: Micros) {
        if from < to {
            let new = self.this_interval.get_or_insert(NewElapsed {
                sum: Micros::ZERO,
                earliest: from,
                latest: to,
            });
            new.sum += to - from;
            (new.earliest, new.latest) = (new.earliest.min(from), new.latest.max(to));
        }
    }

    /// Returns the job's elapsed time if it has grown in this interval.
    pub fn finish_interval(&mut self) -> Option<Micros> {
        let new = self.this_interval.take()?;
        // With two slurmds on one machine, a job has two cgroups at once. That time counts once.
        self.elapsed += new.sum.min(new.latest - new.earliest);
        Some(self.elapsed)
    }

    pub fn times(&self) -> JobTimes {
        JobTimes {
            elapsed: self.covers_all_runs.then_some(self.elapsed),
            allocated: self.covers_all_runs.then_some(self.allocated),
            unwatched: self.unwatched,
            unconfined: self.unconfined,
        }
    }
}
