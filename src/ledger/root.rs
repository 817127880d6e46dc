//! The directory above the jobs, which keeps the time of those that have gone.

use serde::{Deserialize, Serialize};

use super::cgroup::{FULL_PACE, Seen, is_born_since};
use super::counter::{Advance, CpuCounter, Pool};
use super::estate::Estate;
use super::job::Job;
use super::{Context, find_or_insert};
use crate::model::{CgroupKey, CpuTime, Micros, Occupancy, RootReading};

/// How long the jobs of a root that has vanished are remembered.
const MEMORY: Micros = Micros::from_secs(7 * 86_400);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Root {
    pub key: CgroupKey,
    counter: CpuCounter,
    helpers: CpuCounter,
    /// `None` until the root and all its children have been read together.
    pool: Option<Pool>,
    /// Sorted by key.
    pub jobs: Vec<Job>,
    /// CPU time in this interval that fits no job.
    #[serde(skip)]
    pub unidentified: Micros,
    #[serde(default)]
    missing_since: Option<Micros>,
}

impl Root {
    /// `sampled_at` is when all roots were last read whole, if ever.
    pub fn new(reading: &RootReading, sampled_at: Option<Micros>) -> Self {
        // A root made since then holds only what is new, so that even its first job has a tail.
        let is_new = sampled_at.is_some_and(|at| is_born_since(reading.born, at));
        Self {
            key: reading.key,
            counter: CpuCounter::default(),
            helpers: CpuCounter::default(),
            pool: is_new.then(Pool::default),
            jobs: Vec::new(),
            unidentified: Micros::ZERO,
            missing_since: None,
        }
    }

    pub fn observe(&mut self, reading: &RootReading, sampled_at: Option<Micros>, cx: &mut Context) {
        self.missing_since = None;
        if reading.whole {
            self.jobs.iter_mut().for_each(|job| job.cgroup.miss());
        }
        for job_reading in &reading.jobs {
            let job = find_or_insert(
                &mut self.jobs,
                job_reading.cgroup.key,
                |job| job.cgroup.key,
                || Job::new(job_reading, sampled_at, cx),
            );
            job.list(job_reading, cx);
            if job_reading.cgroup.state == Occupancy::Gone {
                job.cgroup.miss();
                continue;
            }
            let observed = job.observe(job_reading, cx);
            match (observed.advance, &mut self.pool) {
                // The pool can be trusted only while every child's time is known to be new.
                (Advance::Reset(_), pool) => *pool = None,
                (_, pool) if observed.historic => *pool = None,
                (advance, Some(pool)) => pool.remove(advance.time().unwrap_or_default()),
                (_, None) => {}
            }
        }
        if reading.whole {
            let idle = self.read_own_counters(reading, cx);
            self.pay_ended_jobs(idle, cx);
        }
    }

    /// If the pool now shows what the root holds beyond its children, returns how much of the
    /// CPUs' time since the last reading the root did not use.
    fn read_own_counters(&mut self, reading: &RootReading, cx: &mut Context) -> Option<Micros> {
        let time = cx.now.boot - self.counter.read_at().unwrap_or(reading.born);
        let own = self.counter.advance(reading.cpu, cx);
        let helpers = self.helpers.advance(reading.helpers, cx);
        match (own, helpers, &mut self.pool) {
            (Advance::Gain(own), Advance::Gain(helpers), Some(pool))
            | (Advance::First(own), Advance::First(helpers), Some(pool)) => {
                pool.add(own);
                pool.remove(helpers);
                Some(time.times(cx.most_cpus) - own.total)
            }
            _ => {
                self.pool = own.time().and(helpers.time()).map(|_| Pool::default());
                None
            }
        }
    }

    /// What the root holds beyond its children belongs to the jobs that just ended.
    fn pay_ended_jobs(&mut self, idle: Option<Micros>, cx: &mut Context) {
        let known = idle.is_some();
        let idle = idle.filter(|_| !self.jobs.iter().any(|job| job.unconfined));
        let mut unknown = Pool::default();
        let pool = self.pool.as_mut().filter(|_| known).unwrap_or(&mut unknown);
        let claims = self.jobs.iter().map(|job| job.cgroup.claim(FULL_PACE, cx));
        let mut estate = Estate::new(*pool, claims.flatten(), idle);
        for job in &mut self.jobs {
            if job.cgroup.seen == Seen::Ending {
                let claim = job.cgroup.claim(FULL_PACE, cx);
                let tail = claim.map_or(CpuTime::default(), |claim| estate.pay(claim, pool));
                job.settle(known.then_some(tail), estate.guess(), cx);
            }
        }
        if estate.rest_is_unclaimed {
            self.unidentified += pool.take(pool.surplus()).total;
        }
    }

    /// Ends every job of a root that was not found. Their counters are kept: if it was only out
    /// of sight, they go on from there instead of being counted whole a second time.
    pub fn vanish(&mut self, cx: &mut Context) {
        if self.missing_since.is_some() {
            return;
        }
        (self.missing_since, self.pool) = (Some(cx.now.boot), None);
        self.jobs.iter_mut().for_each(|job| job.cgroup.miss());
        self.pay_ended_jobs(None, cx);
        for job in &mut self.jobs {
            let steps = job.steps.iter_mut().map(|step| &mut step.cgroup);
            steps
                .chain([&mut job.cgroup])
                .for_each(|cgroup| cgroup.seen = Seen::Read);
        }
    }

    pub fn is_worth_keeping(&self, now: Micros) -> bool {
        (self.missing_since).is_none_or(|since| !self.jobs.is_empty() && now - since < MEMORY)
    }
}
