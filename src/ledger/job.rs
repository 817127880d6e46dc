//! A job's cgroup: its own counter, and that time handed down to its steps.

use serde::{Deserialize, Serialize};

use super::cgroup::{Account, Cgroup, FULL_PACE, Observed, Seen};
use super::counter::{Advance, Pool};
use super::estate::{Estate, WHOLE_GUESS};
use super::runs::Counted;
use super::{Context, find_or_insert};
use crate::model::{
    Check, CpuTime, JobId, JobReading, Kilohertz, Micros, Moment, Occupancy, Run, Sluid, StepId,
    StepReading, Usage,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: Option<JobId>,
    #[serde(default)]
    pub sluid: Option<Sluid>,
    /// Which run of the job this is, once it has joined the job's series.
    pub run: Option<u32>,
    pub cgroup: Cgroup,
    /// Sorted by key.
    pub steps: Vec<Step>,
    pool: Pool,
    /// Usage that fits no step, or fits one without a series, and is not in `other` yet.
    #[serde(default)]
    pub other: Usage,
    #[serde(default)]
    pub unconfined: bool,
    #[serde(default)]
    pub counted: Counted,
    /// When its steps were last listed.
    #[serde(skip)]
    listed_at: Option<Micros>,
    #[serde(skip)]
    read_in_this_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub id: StepId,
    pub cgroup: Cgroup,
    pub series: Decision,
    /// What its counter shows beyond what the job's counter has covered so far.
    #[serde(default)]
    owed: CpuTime,
    #[serde(skip)]
    pub ran_on: Vec<Run>,
}

/// Which series a step's usage goes to. It is decided once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Pending,
    Own,
    Other,
}

impl Step {
    fn likely_pace(&self) -> u64 {
        match self.id {
            StepId::Extern => 0,
            StepId::Batch => FULL_PACE / 10,
            _ => FULL_PACE,
        }
    }

    /// Pays what the step is owed, if `capped` only as far as the pool goes.
    fn collect(&mut self, pool: &mut Pool, capped: bool, historic: bool) {
        let most = if capped {
            pool.surplus()
        } else {
            self.owed.total
        };
        let total = self.owed.total.min(most);
        let system = self.owed.system.min(total);
        let paid = CpuTime { total, system };
        self.owed = self.owed.since(paid);
        pool.remove(paid);
        if let Some(account) = &mut self.cgroup.account {
            account.credit(paid, historic);
        }
    }
}

impl Job {
    pub fn new(reading: &JobReading, parent_read_at: Option<Micros>, cx: &Context) -> Self {
        Self {
            id: None,
            sluid: reading.sluid,
            run: None,
            cgroup: Cgroup::new(&reading.cgroup, parent_read_at, cx),
            steps: Vec::new(),
            pool: Pool::default(),
            other: Usage::default(),
            unconfined: false,
            counted: Counted::default(),
            listed_at: None,
            read_in_this_run: false,
        }
    }

    /// Takes note of its steps. For a job that has gone, the rest is done by [`Self::settle`].
    pub fn list(&mut self, reading: &JobReading, cx: &mut Context) {
        let now = cx.now;
        self.id = self.id.or(reading.id);
        self.cgroup.cpus.clone_from(&reading.cgroup.cpus);
        self.unconfined = reading.unconfined;
        let listed_at = self.listed_at.replace(now.boot).or(self.cgroup.read_at());
        self.steps.iter_mut().for_each(|step| step.cgroup.miss());
        for StepReading { id, cgroup, ran_on } in &reading.steps {
            let step = find_or_insert(
                &mut self.steps,
                cgroup.key,
                |step| step.cgroup.key,
                || Step {
                    id: *id,
                    cgroup: Cgroup::new(cgroup, listed_at, cx),
                    series: Decision::Pending,
                    owed: CpuTime::default(),
                    ran_on: Vec::new(),
                },
            );
            step.cgroup.cpus.clone_from(&cgroup.cpus);
            step.ran_on.extend(ran_on.iter().map(|&run| {
                let keep = |clock: Kilohertz| {
                    (cx.rejections).keep_if(clock.is_possible(), Check::Frequency, clock)
                };
                Run {
                    clock: run.clock.and_then(keep),
                    ..run
                }
            }));
            if cgroup.state == Occupancy::Gone {
                step.cgroup.miss();
            }
        }
    }

    /// Takes a reading of a job that is still there, after [`Self::list`].
    pub fn observe(&mut self, reading: &JobReading, cx: &mut Context) -> Observed {
        let restored = !self.read_in_this_run && self.cgroup.counter.read_at().is_some();
        let new_sum = reading.cgroup.cpu.filter(|_| reading.summed && restored);
        if let Some(sum) = new_sum {
            self.cgroup.counter.rebase(sum, cx.now.boot);
        }
        self.read_in_this_run |= reading.cgroup.cpu.is_some();
        let observed = (self.cgroup).observe(reading.cgroup.cpu, reading.cgroup.state, cx);
        if let Advance::Reset(_) = observed.advance {
            self.cover_steps();
        }
        if let Some(gain) = observed.advance.time() {
            self.pool.add(gain);
            self.credit(gain, observed.historic);
        }
        // Steps never pass the job, unless it is unknown how far the job has come.
        let capped = observed.advance != Advance::Unknown && new_sum.is_none();

        let mut found_late = Vec::new();
        for step in reading.steps.iter() {
            if step.cgroup.state != Occupancy::Gone {
                found_late.extend(self.observe_step(step, reading.cgroup.state, capped, cx));
            }
        }
        // Their past may be in `other` already, and nothing is moved: they get what is left.
        for index in found_late {
            let step = &mut self.steps[index];
            step.collect(&mut self.pool, capped, true);
            step.owed = CpuTime::default();
        }
        if new_sum.is_some() {
            self.cover_steps();
        }
        self.pay_ended_steps(None, !capped, cx);
        observed
    }

    /// Returns the step's index if it was found late and has yet to be paid.
    fn observe_step(
        &mut self,
        reading: &StepReading,
        job_state: Occupancy,
        capped: bool,
        cx: &mut Context,
    ) -> Option<usize> {
        let key = reading.cgroup.key;
        let index = self
            .steps
            .binary_search_by_key(&key, |s| s.cgroup.key)
            .ok()?;
        let state = match (job_state, reading.id, reading.cgroup.state) {
            (Occupancy::Empty, _, _) => Occupancy::Empty,
            // It lasts as long as the job, and has no process of its own from Slurm 25.05 on.
            (_, StepId::Extern, Occupancy::Empty) => Occupancy::Running,
            (_, _, state) => state,
        };
        let step = &mut self.steps[index];
        let observed = step.cgroup.observe(reading.cgroup.cpu, state, cx);
        step.owed += observed.advance.time()?;
        if observed.historic {
            return Some(index);
        }
        step.collect(&mut self.pool, capped, false);
        None
    }

    fn credit(&mut self, time: CpuTime, historic: bool) {
        if let Some(account) = &mut self.cgroup.account {
            account.credit(time, historic);
        }
    }

    /// Where the job's own counter has lost time, its steps show the least that it used.
    fn cover_steps(&mut self) {
        let missed = self.pool.forgive();
        if !missed.total.is_zero() {
            self.credit(missed, true);
        }
    }

    /// Ends a job that has gone, given the time that its parent held for it, if that is known,
    /// and the thousandths of it that are a guess.
    pub fn settle(&mut self, tail: Option<CpuTime>, guess: Option<u64>, cx: &mut Context) {
        if let Some(tail) = tail {
            self.pool.add(tail);
            self.credit(tail, false);
        }
        self.cover_steps();
        self.steps.iter_mut().for_each(|step| step.cgroup.miss());
        self.pay_ended_steps(guess, tail.is_none(), cx);
        let tail_time = tail.unwrap_or_default().total;
        let guess = guess.max(tail.is_none().then_some(WHOLE_GUESS));
        self.cgroup.settle(tail_time, guess, cx);
    }

    /// What the job holds beyond its steps belongs to those that just ended, else to `other`.
    fn pay_ended_steps(&mut self, guess: Option<u64>, unknown: bool, cx: &Context) {
        for step in &mut self.steps {
            if step.cgroup.seen == Seen::Ending && !step.owed.total.is_zero() {
                step.collect(&mut self.pool, true, false);
            }
        }
        let claim = |step: &Step| step.cgroup.claim(step.likely_pace(), cx);
        let mut estate = Estate::new(self.pool, self.steps.iter().filter_map(claim), None);
        let guess = (guess.max(estate.guess())).max(unknown.then_some(WHOLE_GUESS));
        for step in &mut self.steps {
            if step.cgroup.seen != Seen::Ending {
                continue;
            }
            let tail = claim(step).map(|claim| estate.pay(claim, &mut self.pool));
            if let (Some(tail), Some(account), false) = (tail, &mut step.cgroup.account, unknown) {
                account.credit(tail, false);
            }
            (step.cgroup).settle(tail.unwrap_or_default().total, guess, cx);
        }
        if estate.rest_is_unclaimed || self.cgroup.is_gone() {
            let rest = self.pool.take(self.pool.surplus());
            if !rest.total.is_zero() && self.cgroup.account.is_some() {
                self.other.add_cpu(rest);
            }
        }
    }

    /// Ends the job and the steps whose cgroups have stayed empty.
    pub fn end_abandoned(&mut self, now: Moment) {
        let job_end = self.cgroup.account.as_mut().and_then(|account| {
            account.end_if_abandoned(now);
            account.end
        });
        for account in self.steps.iter_mut().flat_map(|s| &mut s.cgroup.account) {
            account.end_if_abandoned(now);
            if let Some(end) = job_end {
                account.end_at(end.boot, now);
            }
        }
    }

    /// Whether it is a run that its job's series have yet to hear of.
    pub fn is_joining(&self) -> bool {
        self.id.is_some() && self.run.is_none() && self.cgroup.account.is_some()
    }

    pub fn cgroups(&self) -> impl Iterator<Item = &Cgroup> {
        self.steps
            .iter()
            .map(|step| &step.cgroup)
            .chain([&self.cgroup])
    }

    pub fn open_steps(&self) -> impl Iterator<Item = (&Step, &Account)> {
        let steps = self.steps.iter();
        steps.filter_map(|step| Some((step, step.cgroup.account.as_ref()?)))
    }

    /// Whether neither its own counter nor its steps' say what it is doing.
    pub fn is_opaque(&self) -> bool {
        let unreadable = |cgroup: &Cgroup| cgroup.seen == Seen::Unreadable;
        unreadable(&self.cgroup)
            && (self.steps.is_empty() || self.steps.iter().any(|step| unreadable(&step.cgroup)))
    }

    /// Slurm suspends a job step by step, and may leave `extern` alone.
    pub fn is_suspended(&self) -> bool {
        let mut steps = self
            .open_steps()
            .filter(|(step, account)| step.id != StepId::Extern && account.end.is_none())
            .peekable();
        self.cgroup.account.as_ref().is_some_and(|a| a.frozen)
            || (steps.peek().is_some() && steps.all(|(_, account)| account.frozen))
    }
}
