//! Follows one *root*, the cgroup under which one slurmd makes its jobs' cgroups. It works out each
//! job's CPU time from the readings of these cgroups. A *sample* is jobwatt's periodic reading of
//! the whole node.
//!
//! A job's cgroup is removed before it can be read for the last time, but the root's counter keeps
//! that CPU time. So the root's *leftover*, which is its CPU time beyond that of its known
//! children, goes to the jobs that have just been removed. If there are none, that CPU time is
//! *unidentified*: its job is unknown. Its energy is published with the label
//! `consumer="unidentified"`.

use serde::{Deserialize, Serialize};

use super::cgroup::{CgroupStatus, NewCpuTime, is_created_since};
use super::job::AccountedJob;
use super::leftover::LeftoverCpuTime;
use super::leftover_split::{LeftoverSplit, ONE_CPU};
use crate::ledger::readings::CgroupReadContext;
use crate::ledger::readings::cpu_counter::{CpuIncrease, CpuTimeCounter};
use crate::ledger::sorted::find_or_insert;
use crate::model::{CgroupKey, CgroupState, Micros, RootReading};

/// How long the jobs of a root that is no longer found are remembered.
const REMEMBERED_FOR: Micros = Micros::from_secs(7 * 86_400);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AccountedRoot {
    /// Identifies the cgroup, and tells it from a later one at the same path.
    pub key: CgroupKey,
    counter: CpuTimeCounter,
    /// The CPU time of Slurm's own cgroups beside the jobs', in which its daemons run.
    daemons: CpuTimeCounter,
    /// `None` until the root and all its children have been read together.
    leftover: Option<LeftoverCpuTime>,
    /// Sorted by key.
    pub jobs: Vec<AccountedJob>,
    /// The time since boot at which a sample first failed to find the root.
    missing_since: Option<Micros>,
    /// The CPU time since the last sample that could be given to no job.
    #[serde(skip)]
    pub unidentified: Micros,
}

pub fn all_jobs(roots: &[AccountedRoot]) -> impl Iterator<Item = &AccountedJob> {
    roots.iter().flat_map(|root| &root.jobs)
}

pub fn all_jobs_mut(roots: &mut [AccountedRoot]) -> impl Iterator<Item = &mut AccountedJob> {
    roots.iter_mut().flat_map(|root| &mut root.jobs)
}

impl AccountedRoot {
    /// `last_listed` is when a sample last listed all cgroups, as a time since boot. It is `None`
    /// if none has.
    pub fn new(reading: &RootReading, last_listed: Option<Micros>) -> Self {
        // A root that was created since then began with no CPU time. So its leftover is known from
        // the start, and even a job that has already been removed from it gets its CPU time.
        let is_new = last_listed.is_some_and(|at| is_created_since(reading.created, at));
        Self {
            key: reading.key,
            counter: CpuTimeCounter::default(),
            daemons: CpuTimeCounter::default(),
            leftover: is_new.then(LeftoverCpuTime::default),
            jobs: Vec::new(),
            missing_since: None,
            unidentified: Micros::ZERO,
        }
    }

    /// Takes a reading of the root and its jobs. Only a reading that lists every job can show that
    /// one has been removed. All jobs are then first presumed removed, and the presumption is
    /// dropped for each job that is read.
    pub fn read(
        &mut self,
        reading: &RootReading,
        last_listed: Option<Micros>,
        context: &mut CgroupReadContext,
    ) {
        self.missing_since = None;
        if reading.lists_every_job {
            self.presume_jobs_removed();
        }
        for job_reading in &reading.jobs {
            let new = || AccountedJob::new(job_reading, last_listed, context);
            let key = job_reading.cgroup.key;
            let job = find_or_insert(&mut self.jobs, key, |job| job.cgroup.key, new);
            job.list_steps(job_reading, context);
            if job_reading.cgroup.state == CgroupState::Gone {
                job.cgroup.presume_removed();
                continue;
            }
            let new = job.read_cpu_time(job_reading, context);
            self.subtract_from_leftover(&new);
        }
        for cgroup in &reading.other_jobs {
            if let Ok(index) = (self.jobs).binary_search_by_key(&cgroup.key, |job| job.cgroup.key) {
                let new = self.jobs[index].read_own_counter(cgroup, context);
                self.subtract_from_leftover(&new);
            }
        }
        if reading.lists_every_job {
            let node_idle = self.read_own_counters(reading, context);
            self.end_removed_jobs(node_idle, context);
        }
    }

    fn subtract_from_leftover(&mut self, of_job: &NewCpuTime) {
        if of_job.is_found_late || matches!(of_job.increase, CpuIncrease::SinceReset(_)) {
            // The job was running before jobwatt saw it, or its counter was reset. So its increase
            // does not cover the same span of time as the root's, and the leftover is unknown.
            self.leftover = None;
        } else if let Some(leftover) = &mut self.leftover {
            leftover.subtract(of_job.increase.time().unwrap_or_default());
        }
    }

    fn presume_jobs_removed(&mut self) {
        for job in &mut self.jobs {
            job.cgroup.presume_removed();
        }
    }

    /// Brings the leftover up to date. Returns an upper bound on the node's idle CPU time since the
    /// last reading: what all CPUs could have supplied, less what the root used. Returns `None` if
    /// the leftover for that time is unknown.
    fn read_own_counters(
        &mut self,
        reading: &RootReading,
        context: &mut CgroupReadContext,
    ) -> Option<Micros> {
        let time = context.now.boot - self.counter.read_at().unwrap_or(reading.created);
        let own = self.counter.advance(reading.cpu, context);
        let daemons = self.daemons.advance(reading.daemons_cpu, context);
        match (own, daemons, &mut self.leftover) {
            (CpuIncrease::SinceLast(own), CpuIncrease::SinceLast(daemons), Some(leftover))
            | (CpuIncrease::First(own), CpuIncrease::First(daemons), Some(leftover)) => {
                leftover.add(own);
                leftover.subtract(daemons);
                Some(time.times(context.max_cpus) - own.total)
            }
            _ => {
                let both_were_read = own.time().and(daemons.time()).is_some();
                self.leftover = both_were_read.then(LeftoverCpuTime::default);
                None
            }
        }
    }

    /// Divides the leftover among the jobs that have been removed, in proportion to their *claims*:
    /// the CPU time that each would have used at its last rate, or at one busy CPU if that is
    /// unknown. `node_idle` is what [`Self::read_own_counters`] returned.
    fn end_removed_jobs(&mut self, node_idle: Option<Micros>, context: &CgroupReadContext) {
        let is_known = node_idle.is_some();
        let mut nothing = LeftoverCpuTime::default();
        let leftover = (self.leftover.as_mut().filter(|_| is_known)).unwrap_or(&mut nothing);
        // The node's idle time limits how long a removed job can have lived, because the CPUs that
        // it held but did not use stood idle. That does not hold if any job is `unconfined` (has no
        // cpuset), since that job could use them.
        let node_idle = node_idle.filter(|_| !self.jobs.iter().any(|job| job.unconfined));
        let claim = |job: &AccountedJob| job.cgroup.claim(ONE_CPU, context);
        let claims = self.jobs.iter().filter_map(claim);
        let mut split = LeftoverSplit::new(*leftover, claims, node_idle);
        for job in &mut self.jobs {
            if job.cgroup.status == CgroupStatus::Removed {
                let share = claim(job).map(|claim| split.take_share(claim, leftover));
                let share = is_known.then(|| share.unwrap_or_default());
                job.end_removed(share, split.guessed(), context);
            }
        }
        if split.rest_is_unclaimed {
            self.unidentified += leftover.take_all().total;
        }
    }

    /// Ends every job of a root that a sample did not find. Their cgroups are kept with their last
    /// readings, so that if the root comes back, their CPU time is not counted a second time.
    pub fn mark_missing(&mut self, context: &CgroupReadContext) {
        if self.missing_since.is_some() {
            return;
        }
        (self.missing_since, self.leftover) = (Some(context.now.boot), None);
        self.presume_jobs_removed();
        self.end_removed_jobs(None, context);
        for job in &mut self.jobs {
            let steps = job.steps.iter_mut().map(|step| &mut step.cgroup);
            for cgroup in steps.chain([&mut job.cgroup]) {
                cgroup.status = CgroupStatus::Read;
            }
        }
    }

    pub fn is_worth_keeping(&self, now: Micros) -> bool {
        (self.missing_since).is_none_or(|at| !self.jobs.is_empty() && now - at < REMEMBERED_FOR)
    }
}
