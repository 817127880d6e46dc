//! A job id's runs on this node: their time, and whether an id that comes back is the same job.

use serde::{Deserialize, Serialize};

use super::cgroup::Account;
use crate::model::{JobTimes, LatestRun, Micros, Sluid, Usage};

/// An id that stays away for longer is taken to have been given to another job.
const LONGEST_WAIT: Micros = Micros::from_secs(7 * 86_400);
/// Slurm fills in a job's cpuset just after making its cgroup.
const CONFINED_BY: Micros = Micros::from_secs(1);
/// A life and its measured part differ by moments at each start, which is not worth a series.
const WORTH_SHOWING: Micros = Micros::from_secs(1);

/// How much of one run is in its job's series already.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counted {
    elapsed: Micros,
    /// The part of that for which its CPUs have been counted too.
    held: Micros,
    unwatched: Micros,
}

/// One run at the end of an interval.
pub struct Run<'a> {
    pub number: u32,
    pub sluid: Option<Sluid>,
    pub account: &'a Account,
    pub counted: &'a mut Counted,
    /// When it was last known whether it had ended.
    pub known_until: Micros,
    pub cpus: u32,
    pub is_suspended: bool,
    pub is_unconfined: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Runs {
    /// False if a run ended under state version 1 or 2, which kept none of these times.
    is_whole: bool,
    elapsed: Micros,
    allocated: Micros,
    unmeasured: Micros,
    unwatched: Micros,
    unconfined: Micros,
    latest: Option<LatestRun>,
    sluid: Option<Sluid>,
    /// On the clock that cannot jump.
    pub last_end: Option<Micros>,
    /// This interval's elapsed time, and the first and last moments of it.
    #[serde(skip)]
    fresh: Option<(Micros, Micros, Micros)>,
}

impl Runs {
    pub fn new() -> Self {
        Self {
            is_whole: true,
            ..Self::default()
        }
    }

    /// Whether a run that starts now can be a further one of this job.
    pub fn can_go_on(&self, start: Micros, sluid: Option<Sluid>) -> bool {
        let is_recent = (self.last_end).is_none_or(|end| start - end <= LONGEST_WAIT);
        let sluids = self.sluid.zip(sluid);
        is_recent && sluids.is_none_or(|(earlier, now)| now.can_follow(earlier))
    }

    /// Counts what is new of a run, once `total` holds its usage. `runs` is how many there are.
    pub fn count(&mut self, run: Run, runs: u32, total: &Usage) {
        let Run {
            account, counted, ..
        } = run;
        // An only run that is still open has all its past in its account.
        self.is_whole |= runs == 1;
        if run.number == runs {
            self.sluid = run.sluid;
            let is_new = self.latest.is_none_or(|latest| latest.number != runs);
            if runs > 1 && is_new {
                let start = account.start.wall;
                self.latest = Some(LatestRun::new(runs, start, total, &account.usage));
            }
        }
        self.last_end = self.last_end.max(account.end.map(|end| end.boot));

        let until = account.end.map_or(run.known_until, |end| end.boot);
        let age = account.age(until).max(counted.elapsed);
        let (from, to) = (
            account.start.boot + counted.elapsed,
            account.start.boot + age,
        );
        counted.elapsed = age;
        if from < to {
            let (sum, first, last) = self.fresh.unwrap_or((Micros::ZERO, from, to));
            self.fresh = Some((sum + (to - from), first.min(from), last.max(to)));
        }

        if !run.is_unconfined || age >= CONFINED_BY || account.end.is_some() {
            let is_first = counted.held.is_zero();
            let time = age - std::mem::replace(&mut counted.held, age);
            // One that is found suspended has not been so all its life.
            if is_first || !run.is_suspended {
                self.allocated += time.times(run.cpus);
            }
            if run.is_unconfined {
                self.unconfined += time;
            }
        }
        self.unwatched += account.unwatched - counted.unwatched;
        counted.unwatched = counted.unwatched.max(account.unwatched);
    }

    /// `measured` is the time that the job's RAPL energy covers.
    pub fn close_interval(&mut self, measured: Micros) {
        // Two cgroups of one job, under two slurmds, live through the same time.
        if let Some((sum, first, last)) = self.fresh.take() {
            self.elapsed += sum.min(last - first);
            self.unmeasured = self.unmeasured.max(self.elapsed - measured);
        }
    }

    pub fn times(&self) -> JobTimes {
        let whole = |time| self.is_whole.then_some(time);
        let unmeasured = whole(self.unmeasured).filter(|&time| time >= WORTH_SHOWING);
        JobTimes {
            elapsed: whole(self.elapsed),
            allocated: whole(self.allocated),
            unmeasured: unmeasured.unwrap_or_default(),
            unwatched: self.unwatched,
            unconfined: self.unconfined,
        }
    }

    pub fn latest(&self) -> Option<LatestRun> {
        self.latest
    }
}
