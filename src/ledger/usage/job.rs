//! Follows one job's cgroup and the steps in it. It turns readings of their counters into CPU time
//! for the job and for each step.
//!
//! A job's CPU time comes from its own counter. Its steps' counters only make up for time that the
//! job's counter has missed. The job's time first goes into its *leftover*, from which each step
//! takes what its own counter shows. What remains goes to the steps that have just been removed,
//! since they could not be read at their end, or else to the made-up step `other`. If the steps
//! have taken more than the job's counter gave, the leftover has a *deficit*.
//!
//! CPU time is *found late* if it was used well before jobwatt first read it, as when jobwatt
//! starts on a node with running jobs. It counts, but no energy is charged for it.
//!
//! A *run* is one start of the job on this node. A cgroup's `usage_so_far` holds the CPU time and
//! energy of the run or step in it, and is `None` if there is no such run or step.

use serde::{Deserialize, Serialize};

use super::cgroup::{AccountedCgroup, CgroupStatus, NewCpuTime};
use super::cpu_waste::PendingWaste;
use super::job_gpus::JobGpus;
use super::leftover::LeftoverCpuTime;
use super::leftover_split::{GuessedFraction, LeftoverSplit};
use super::runs::CountedTimes;
use super::step::AccountedStep;
use super::usage_so_far::UsageSoFar;
use crate::ledger::readings::cpu_counter::CpuIncrease;
use crate::ledger::readings::{CgroupReadContext, NodeCpus};
use crate::ledger::sorted::find_or_insert;
use crate::model::{
    CgroupReading, CgroupState, CpuSet, CpuTime, JobCgroupName, JobId, JobReading, JobResources,
    Micros, Moment, Sluid, StepId, StepReading, Usage,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AccountedJob {
    /// `None` while the cgroup is known only by its SLUID, the unique id by which Slurm 26.05 names
    /// it.
    pub id: Option<JobId>,
    pub sluid: Option<Sluid>,
    /// Which start of the job on this node this is, from 1. `None` until the run has been added to
    /// the job's metrics.
    pub run: Option<u32>,
    pub cgroup: AccountedCgroup,
    /// Sorted by `CgroupKey`, which tells a cgroup from a later one at the same path.
    pub steps: Vec<AccountedStep>,
    leftover: LeftoverCpuTime,
    /// The usage of step `other` that has not been added to the metrics yet.
    pub other: Usage,
    /// Whether the job has no cpuset of its own.
    pub unconfined: bool,
    /// How much of this run's elapsed and allocated time is already in the job's published totals.
    pub counted: CountedTimes,
    /// The present run's memory and its number of GPUs.
    #[serde(default)]
    pub resources: JobResources,
    /// The GPUs that the present run was allocated, and those that it has used.
    #[serde(default)]
    pub gpus: JobGpus,
    /// `None` if the run began under a release that did not measure waste. All its waste is then
    /// unknown, also that of its GPUs.
    #[serde(default)]
    pub waste: Option<PendingWaste>,
    /// Its memory traffic in the present sample interval, in bytes per second, if that is known.
    #[serde(skip)]
    pub traffic: Option<u64>,
    #[serde(skip)]
    steps_listed_at: Option<Micros>,
    #[serde(skip)]
    was_read_since_restart: bool,
}

impl AccountedJob {
    /// `parent_read_at` is when the parent cgroup, which holds all jobs, was last listed. This job
    /// was not there yet. It is `None` if the parent has never been listed.
    pub fn new(
        reading: &JobReading,
        parent_read_at: Option<Micros>,
        context: &CgroupReadContext,
    ) -> Self {
        Self {
            id: None,
            sluid: reading.sluid,
            run: None,
            cgroup: AccountedCgroup::new(&reading.cgroup, parent_read_at, context),
            steps: Vec::new(),
            leftover: LeftoverCpuTime::default(),
            other: Usage::default(),
            unconfined: false,
            counted: CountedTimes::default(),
            resources: JobResources::default(),
            gpus: JobGpus::default(),
            waste: Some(PendingWaste::default()),
            traffic: None,
            steps_listed_at: None,
            was_read_since_restart: false,
        }
    }

    /// Takes the job's id, its steps, their cpusets and the CPUs on which they ran from a reading.
    /// CPU time is left to [`Self::read_cpu_time`], and until then every step is presumed removed.
    pub fn list_steps(&mut self, reading: &JobReading, context: &mut CgroupReadContext) {
        self.id = self.id.or(reading.id);
        self.cgroup.cpus.clone_from(&reading.cgroup.cpus);
        self.unconfined = reading.unconfined;
        self.resources.memory.raise_to(reading.memory);
        if let Some(allocated) = &reading.gpus {
            self.gpus.allocated = Some(allocated.clone());
            self.resources.gpus_held = self.gpus.held();
        }
        let listed_at = self.steps_listed_at.replace(context.now.boot);
        let listed_at = listed_at.or(self.cgroup.read_at());
        self.presume_steps_removed();
        for StepReading { id, cgroup, ran_on } in &reading.steps {
            let new = || AccountedStep::new(*id, AccountedCgroup::new(cgroup, listed_at, context));
            let step = find_or_insert(&mut self.steps, cgroup.key, |step| step.cgroup.key, new);
            step.cgroup.cpus.clone_from(&cgroup.cpus);
            step.add_ran_on(ran_on, context);
            if cgroup.state == CgroupState::Gone {
                step.cgroup.presume_removed();
            }
        }
    }

    fn presume_steps_removed(&mut self) {
        for step in &mut self.steps {
            step.cgroup.presume_removed();
        }
    }

    /// Takes the CPU times of a job that is still there, after [`Self::list_steps`].
    pub fn read_cpu_time(
        &mut self,
        reading: &JobReading,
        context: &mut CgroupReadContext,
    ) -> NewCpuTime {
        // Where no cgroup counts CPU time, it is `summed` over the job's processes. That sum begins
        // afresh when jobwatt restarts, so it cannot be compared with the one saved before.
        let is_from_saved_state =
            !self.was_read_since_restart && self.cgroup.counter.read_at().is_some();
        let restarted_sum = (reading.cgroup.cpu).filter(|_| reading.summed && is_from_saved_state);
        if let Some(sum) = restarted_sum {
            self.cgroup.counter.restart_from(sum, context.now.boot);
        }
        self.was_read_since_restart |= reading.cgroup.cpu.is_some();

        let new = self.read_own_counter(&reading.cgroup, context);
        if restarted_sum.is_some() {
            (self.waste.iter_mut()).for_each(PendingWaste::note_lost_cpu_time);
        }
        let is_job_time_known = new.increase != CpuIncrease::Unknown && restarted_sum.is_none();
        self.read_steps(reading, is_job_time_known, context);
        if restarted_sum.is_some() {
            self.add_time_seen_only_in_steps();
        }
        self.end_removed_steps(None, is_job_time_known, context);
        new
    }

    /// Takes the job's own CPU time. It waits in the leftover until the steps are read.
    pub fn read_own_counter(
        &mut self,
        reading: &CgroupReading,
        context: &mut CgroupReadContext,
    ) -> NewCpuTime {
        let new = self.cgroup.read(reading.cpu, reading.state, context);
        if let CpuIncrease::SinceReset(_) = new.increase {
            self.add_time_seen_only_in_steps();
            (self.waste.iter_mut()).for_each(PendingWaste::note_lost_cpu_time);
        }
        if let Some(time) = new.increase.time() {
            self.leftover.add(time);
            self.cgroup.add_cpu_time(time, new.is_found_late);
        }
        new
    }

    /// Gives each step its new CPU time. A step is read after its job, so its counter can be ahead.
    /// If it shows 5 s and the leftover has only 4 s, the step gets 4 s. The other 1 s is *held
    /// back* until the job's counter covers it. Nothing is held back if the job's own time is
    /// unknown.
    fn read_steps(
        &mut self,
        job: &JobReading,
        is_job_time_known: bool,
        context: &mut CgroupReadContext,
    ) {
        let mut found_late = Vec::new();
        for reading in &job.steps {
            let state = match (job.cgroup.state, reading.id, reading.cgroup.state) {
                (_, _, CgroupState::Gone) => continue,
                (CgroupState::Empty, _, _) => CgroupState::Empty,
                // `extern` lasts as long as the job, and from Slurm 25.05 on it has no process.
                (_, StepId::Extern, CgroupState::Empty) => CgroupState::Running,
                (_, _, state) => state,
            };
            let key = reading.cgroup.key;
            let Ok(index) = self.steps.binary_search_by_key(&key, |s| s.cgroup.key) else {
                continue;
            };
            let step = &mut self.steps[index];
            let new = step.cgroup.read(reading.cgroup.cpu, state, context);
            let Some(time) = new.increase.time() else {
                continue;
            };
            step.held_back += time;
            match new.is_found_late {
                true => found_late.push(index),
                false => step.release_held_back(&mut self.leftover, is_job_time_known, false),
            }
        }
        // Time that is found late may already have been published under `other`, whose counter must
        // not fall. So these steps come last, and get only what is left.
        for index in found_late {
            let step = &mut self.steps[index];
            step.release_held_back(&mut self.leftover, is_job_time_known, true);
            step.held_back = CpuTime::default();
        }
    }

    /// Gives the job the CPU time by which its steps are ahead of it. That is for when the job's
    /// own counter has missed some, since a job has used at least as much as its steps.
    fn add_time_seen_only_in_steps(&mut self) {
        let missed = self.leftover.take_deficit();
        if !missed.total.is_zero() {
            self.cgroup.add_cpu_time(missed, true);
        }
    }

    /// Ends a job whose cgroup has been removed. `last_cpu_time` is what it used after its last
    /// reading, if that is known. `guessed` is `Some` if that figure is a guess, and says what
    /// fraction of the time since the last reading had to be guessed.
    pub fn end_removed(
        &mut self,
        last_cpu_time: Option<CpuTime>,
        guessed: Option<GuessedFraction>,
        context: &CgroupReadContext,
    ) {
        if let Some(time) = last_cpu_time {
            self.leftover.add(time);
            self.cgroup.add_cpu_time(time, false);
        } else if let Some(waste) = &mut self.waste {
            waste.note_lost_cpu_time();
        }
        self.add_time_seen_only_in_steps();
        self.presume_steps_removed();
        self.end_removed_steps(guessed, last_cpu_time.is_some(), context);
        let guessed = last_cpu_time.map_or(Some(GuessedFraction::ALL), |_| guessed);
        (self.cgroup).end_removed(last_cpu_time.unwrap_or_default().total, guessed, context);
    }

    /// Divides the leftover among the steps that have been removed, and gives the rest to `other`.
    /// Shares are in proportion to *claims*: the CPU time that each step would have used at its
    /// last rate.
    fn end_removed_steps(
        &mut self,
        guessed_for_job: Option<GuessedFraction>,
        is_job_time_known: bool,
        context: &CgroupReadContext,
    ) {
        let is_removed = |step: &&mut AccountedStep| step.cgroup.status == CgroupStatus::Removed;
        for step in self.steps.iter_mut().filter(is_removed) {
            if !step.held_back.total.is_zero() {
                let (within_leftover, is_found_late) = (true, false);
                step.release_held_back(&mut self.leftover, within_leftover, is_found_late);
            }
        }
        let claims = self.steps.iter().filter_map(|step| step.claim(context));
        // Steps may share CPUs, so the node's idle time says nothing about what one of them used.
        let node_idle = None;
        let mut split = LeftoverSplit::new(self.leftover, claims, node_idle);
        let guessed = match is_job_time_known {
            true => guessed_for_job.max(split.guessed()),
            false => Some(GuessedFraction::ALL),
        };
        for step in self.steps.iter_mut().filter(is_removed) {
            let share = (step.claim(context)).map(|it| split.take_share(it, &mut self.leftover));
            if let Some(share) = share.filter(|_| is_job_time_known) {
                step.cgroup.add_cpu_time(share, false);
            }
            (step.cgroup).end_removed(share.unwrap_or_default().total, guessed, context);
        }
        // What remains may belong to a step that is still there but cannot be read. It then stays
        // in the leftover, unless the job has gone.
        if split.rest_is_unclaimed || self.cgroup.is_gone() {
            let rest = self.leftover.take_all();
            if !rest.total.is_zero() && self.cgroup.usage_so_far.is_some() {
                self.other.add_cpu(rest);
            }
        }
    }

    /// Ends the job or steps whose cgroups have had no process for a few seconds, but have not been
    /// removed. A job's end ends its steps.
    pub fn end_if_long_empty(&mut self, now: Moment) {
        let job_end = self.cgroup.usage_so_far.as_mut().and_then(|job| {
            job.end_if_long_empty(now);
            job.end
        });
        for step in self
            .steps
            .iter_mut()
            .flat_map(|step| &mut step.cgroup.usage_so_far)
        {
            step.end_if_long_empty(now);
            if let Some(end) = job_end {
                step.end_at(end.boot, now);
            }
        }
    }

    /// Whether its cgroup has this name, as found in a process's `/proc/<pid>/cgroup`.
    pub fn has_name(&self, name: JobCgroupName) -> bool {
        match name {
            JobCgroupName::Id(id) => self.id == Some(id),
            JobCgroupName::Sluid(sluid) => self.sluid == Some(sluid),
        }
    }

    /// Whether the cgroup holds a run whose job id is known and that is not in the metrics yet.
    pub fn is_new_run(&self) -> bool {
        self.id.is_some() && self.run.is_none() && self.cgroup.usage_so_far.is_some()
    }

    /// The steps' cgroups, and then the job's own.
    pub fn cgroups(&self) -> impl Iterator<Item = &AccountedCgroup> {
        let steps = self.steps.iter().map(|step| &step.cgroup);
        steps.chain([&self.cgroup])
    }

    /// The steps that are running or have ended in the present sample interval.
    pub fn open_steps(&self) -> impl Iterator<Item = (&AccountedStep, &UsageSoFar)> {
        let steps = self.steps.iter();
        steps.filter_map(|step| Some((step, step.cgroup.usage_so_far.as_ref()?)))
    }

    /// Whether neither its own counter nor its steps' counters give its present CPU time.
    pub fn is_cpu_time_unknown(&self) -> bool {
        let unreadable = |cgroup: &AccountedCgroup| cgroup.status == CgroupStatus::Unreadable;
        unreadable(&self.cgroup)
            && (self.steps.is_empty() || self.steps.iter().any(|step| unreadable(&step.cgroup)))
    }

    /// Slurm suspends a job by freezing its steps one by one, and may leave `extern` running.
    pub fn is_suspended(&self) -> bool {
        let mut steps = self
            .open_steps()
            .filter(|(step, usage_so_far)| step.id != StepId::Extern && usage_so_far.end.is_none())
            .peekable();
        self.cgroup
            .usage_so_far
            .as_ref()
            .is_some_and(|usage_so_far| usage_so_far.frozen)
            || (steps.peek().is_some() && steps.all(|(_, usage_so_far)| usage_so_far.frozen))
    }

    /// Its cpuset. A job that Slurm does not confine counts as having every CPU.
    pub fn cpuset<'a>(&'a self, cpus: &'a NodeCpus) -> &'a CpuSet {
        self.cgroup.cpus.as_ref().unwrap_or(&cpus.online)
    }

    /// The number of online CPUs that it holds, which is 0 while it is suspended.
    pub fn held_cpus(&self, cpus: &NodeCpus) -> u32 {
        // Online CPUs are grouped in blocks, so that every cpuset consists of whole blocks.
        let blocks = cpus.blocks.of(self.cpuset(cpus));
        let held = blocks.map(|(_, block)| block.cpus).sum();
        if self.is_suspended() { 0 } else { held }
    }
}
