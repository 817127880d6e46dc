//! Follows one job's cgroup and its steps, and gives a [`JobReading`] with the CPU time, cpuset and
//! state of each, and the job's memory.
//!
//! A job's counter of CPU time includes its steps'. So no step is read while that counter stands
//! still. When it grows, the steps that were recently busy are read first, and the others only if
//! those do not explain the increase. The steps are listed again when inotify reports a change. A
//! job is read at every sample (jobwatt's periodic reading of the whole node), and also between
//! samples if it has changed. On cgroup v1 without `cpuacct` there are no counters, and CPU time is
//! added up from the job's processes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::children::{ChildCgroups, FoundBy};
use super::context::ReadContext;
use super::directory::subdirectories_or_empty;
use super::layout::{CgroupLayout, CpuTimeMethod};
use super::memory::JobMemory;
use super::parse;
use super::pids::{collect_pids, own_pids};
use super::processes::ProcessTable;
use super::procfs::hidden_problem;
use super::step::StepDirectory;
use super::tracked::{CgroupKind, STEADY_READ_ATTEMPTS, TrackedCgroup, midpoint};
use super::watch::DirectoryWatch;
use crate::model::{
    CgroupState, JobCgroupName, JobId, JobReading, Limit, Micros, SamplingMode, Sluid, StepId,
};
use crate::probe::file::{ReadError, ReadFault};
use crate::probe::retry::RetryTimer;

/// The steps are listed at least this often, in case an inotify event was missed.
const RELIST_INTERVAL: Micros = Micros::from_secs(300);
/// If a job's processes cannot be read in `/proc` for this long, that is reported as a problem. For
/// a shorter time it is probably a race with their start or exit.
const HIDDEN_AFTER: Micros = Micros::from_secs(3);
/// Where CPU time is added up from processes, at most this many are read for one job, so that no
/// job can make a sample slow.
const MAX_PROCESSES: usize = 4_096;
/// A similar limit on the cgroups inside a job's steps. On cgroup v1 the job's owner can make them.
const MAX_NESTED: usize = 64;
const MAX_STEPS_PER_JOB: usize = 4_096;

pub struct JobDirectory {
    pub cgroup: TrackedCgroup,
    /// If the directory is named by `sluid`, this is `None` until [`Self::find_id`] succeeds.
    id: Option<JobId>,
    /// The unique id by which Slurm 26.05 and later name a job's cgroup.
    sluid: Option<Sluid>,
    steps: ChildCgroups<StepDirectory>,
    watch: Option<DirectoryWatch>,
    relist_timer: RetryTimer,
    /// The job's CPU time that its steps do not explain ([`Self::excess_over_steps`]), at its
    /// highest just after all steps were read. If that was 2 s and is now 3 s, a step that was
    /// skipped may have used 1 s. It is reset whenever the steps may have changed.
    highest_excess: Option<i128>,
    /// Used only where CPU time is added up from processes.
    processes: ProcessTable,
    memory: JobMemory,
    /// Since when the job's processes could not be read in `/proc`, for their CPU time or the job
    /// id.
    hidden_since: Option<Micros>,
    /// Whether [`Self::read`] has been called since [`Self::reading`] last was.
    pub was_read_whole: bool,
    /// Whether the job's counter has moved in a read that left out the steps.
    are_steps_behind: bool,
    /// When to read a figure that would be lost by waiting for the next sample.
    follow_up: Option<Micros>,
}

impl JobDirectory {
    /// Returns `None` if `path` is not a job's, if jobwatt already follows as many jobs as it may,
    /// or if [`TrackedCgroup::open`] does. `found_by` says whether inotify announced the directory
    /// or a listing showed it.
    pub fn open(
        path: &str,
        found_by: FoundBy,
        layout: &CgroupLayout,
        context: &mut ReadContext,
    ) -> Option<Self> {
        let (id, sluid) = match parse::job_at(path)? {
            JobCgroupName::Id(id) => (Some(id), None),
            JobCgroupName::Sluid(sluid) => (None, Some(sluid)),
        };
        let permit = context.permit_or_note(context.job_permits.take(), Limit::Jobs)?;
        Some(Self {
            cgroup: TrackedCgroup::open(
                path.into(),
                CgroupKind::Job,
                found_by,
                permit,
                layout,
                context,
            )?,
            id,
            sluid,
            steps: ChildCgroups::default(),
            watch: None,
            relist_timer: RetryTimer::default(),
            highest_excess: None,
            processes: ProcessTable::default(),
            memory: JobMemory::default(),
            hidden_since: None,
            are_steps_behind: false,
            was_read_whole: false,
            follow_up: None,
        })
    }

    /// When the job or one of its steps must be read again even without an inotify event, as
    /// when it is new and Slurm may still be setting it up. It is a time since boot.
    pub fn next_update(&self) -> Option<Micros> {
        let steps = self.steps.iter().map(|step| &step.cgroup);
        steps
            .chain([&self.cgroup])
            .filter_map(TrackedCgroup::next_update)
            .chain(self.follow_up)
            .min()
    }

    /// Moves the time of creation of the job and its steps forward to `earliest`, if it is before
    /// that.
    pub fn set_created_no_earlier_than(&mut self, earliest: Micros) {
        let steps = self.steps.iter_mut().map(|step| &mut step.cgroup);
        for cgroup in steps.chain([&mut self.cgroup]) {
            cgroup.identity.created = cgroup.identity.created.max(earliest);
        }
    }

    /// Whether this job should be read now, between two samples.
    pub fn has_changes(&self, context: &ReadContext) -> bool {
        context.watcher.has_changes(self.watch.as_ref())
            || self
                .next_update()
                .is_some_and(|due| due <= context.now.boot)
    }

    /// Reads only the job's own counter, for when another job has gone. Returns false if that will
    /// not do, and [`Self::read`] must be called.
    pub fn read_without_steps(&mut self, layout: &CgroupLayout, context: &mut ReadContext) -> bool {
        let before = self.cgroup.cpu.map(|cpu| cpu.total);
        if before.is_none() || layout.method == CpuTimeMethod::Processes {
            return false;
        }
        self.are_steps_behind |= self.cgroup.read_counter(layout, context);
        let has_risen = self.cgroup.cpu.map(|cpu| cpu.total) >= before;
        self.steps.needs_listing |= !has_risen;
        has_risen && self.cgroup.state == CgroupState::Running
    }

    pub fn read(&mut self, layout: &CgroupLayout, context: &mut ReadContext) {
        self.was_read_whole = true;
        let may_miss_events = self.watch.is_none() || context.watcher.overflowed;
        if self.watch.is_none() {
            self.watch = context.watch(&self.path(layout));
        }
        self.steps
            .add_changes(context.watcher.take_changes(self.watch.as_ref()), "");
        // `needs_listing` means that the steps must be listed again.
        self.steps.needs_listing |= may_miss_events || self.relist_timer.is_due(context.now.boot);
        if layout.method == CpuTimeMethod::Processes {
            self.list_steps(layout, context);
            self.read_processes(layout, context);
        } else {
            self.read_counters(layout, context);
        }
        if self.cgroup.is_gone {
            return;
        }

        // A CPU has gone online or offline, which changes cpusets.
        if context.has_hotplug {
            self.cgroup.inspect_soon();
        }
        // `inspect` reads a cgroup's cpuset and state (running, frozen or empty), but only now and
        // then. It returns whether it did.
        //
        // Slurm suspends a job by freezing its steps, and may leave `extern` running. CPU time does
        // not show that, because slurmstepd goes on using a little. So whenever the job is
        // inspected, the states of the steps other than `extern` are read until one is found
        // running. Any step that was frozen is read too, in case it has thawed.
        let is_inspected = self.cgroup.inspect(layout, context);
        let mut maybe_suspended = is_inspected;
        let has_new_cpus = std::mem::take(&mut self.cgroup.has_new_cpus);
        for step in self.steps.iter_mut() {
            if has_new_cpus {
                step.cgroup.inspect_soon();
            }
            step.cgroup.inspect(layout, context);
            if maybe_suspended && step.id != StepId::Extern {
                maybe_suspended = !step.cgroup.is_running(layout, context);
            } else if is_inspected && step.cgroup.state == CgroupState::Frozen {
                step.cgroup.read_state(layout, context);
            }
        }
        if self.id.is_none() {
            self.find_id(layout, context);
        }
    }

    fn path(&self, layout: &CgroupLayout) -> PathBuf {
        layout.root.join(&self.cgroup.relative)
    }

    /// Reads the CPU time of the job and of its steps.
    ///
    /// A step that has gone can no longer be read. jobwatt's accounting gives it whatever the job
    /// has used beyond its other steps, which is right only if all were read at one instant. So if
    /// a step has gone, the job's counter is read before and after the steps', and all is read
    /// again if it moved. If it still moves after a few attempts, the value halfway between is
    /// used.
    fn read_counters(&mut self, layout: &CgroupLayout, context: &mut ReadContext) {
        let before = self.cgroup.cpu.map(|cpu| cpu.total);
        let has_changed =
            self.cgroup.read_counter(layout, context) | std::mem::take(&mut self.are_steps_behind);
        let has_fallen = self.cgroup.cpu.map(|cpu| cpu.total) < before;
        let has_unread_step = self.steps.iter().any(|step| step.cgroup.cpu.is_none());
        if !has_changed && !has_unread_step && !self.steps.needs_listing {
            return;
        }
        if !has_unread_step
            && !has_fallen
            && !self.steps.needs_listing
            && self.read_active_steps(layout, context)
        {
            return;
        }
        self.highest_excess = None;
        for attempt in 1..=STEADY_READ_ATTEMPTS {
            let before = self.cgroup.cpu;
            self.list_steps(layout, context);
            (self.steps.iter_mut()).for_each(|step| step.read_counter(layout, context));
            self.steps.mark_gone_if(|_, _, step| step.cgroup.is_gone);
            if self.steps.gone.is_empty() || !self.cgroup.read_counter(layout, context) {
                return;
            }
            if attempt == STEADY_READ_ATTEMPTS {
                self.cgroup.cpu = midpoint(before, self.cgroup.cpu);
            }
            self.steps.needs_listing = true;
        }
    }

    /// Reads the steps that used CPU time recently, and the others only if some of the job's time
    /// is still unexplained. Returns false if a step has gone, in which case all must be read
    /// together.
    fn read_active_steps(&mut self, layout: &CgroupLayout, context: &mut ReadContext) -> bool {
        let active = self.steps.iter_mut().filter(|step| step.cgroup.is_active());
        active.for_each(|step| step.read_counter(layout, context));
        let excess = self.excess_over_steps();
        if excess.is_none() || excess > self.highest_excess {
            let inactive = self
                .steps
                .iter_mut()
                .filter(|step| !step.cgroup.is_active());
            inactive.for_each(|step| step.read_counter(layout, context));
            self.highest_excess = self.highest_excess.max(self.excess_over_steps());
        }
        self.steps.iter().all(|step| !step.cgroup.is_gone)
    }

    /// The job's CPU time minus that of its present steps, in microseconds. It can be negative,
    /// because the steps are read later. `None` if any is unknown.
    fn excess_over_steps(&self) -> Option<i128> {
        let total = |cgroup: &TrackedCgroup| Some(i128::from(cgroup.cpu?.total.0));
        let steps = self.steps.iter().map(|step| total(&step.cgroup));
        Some(total(&self.cgroup)? - steps.sum::<Option<i128>>()?)
    }

    fn list_steps(&mut self, layout: &CgroupLayout, context: &mut ReadContext) {
        if self.steps.needs_listing {
            match subdirectories_or_empty(&self.path(layout)) {
                Ok(listing) => self.sync_steps(listing, layout, context),
                Err(error) => context.report(&error),
            }
            // The interval varies with the cgroup's key, a number that identifies it, so that jobs
            // found together are not listed again together.
            let spread = Micros(self.cgroup.identity.key.0 % (RELIST_INTERVAL.0 / 2));
            self.relist_timer = RetryTimer::waiting(RELIST_INTERVAL - spread, context.now.boot);
        }
    }

    /// Brings the steps up to date from a `listing` of the names and inode numbers in the job's
    /// directory. A new step is left out if this job or the node has too many, and `permit_or_note`
    /// then notes that for the log and the metrics.
    fn sync_steps(
        &mut self,
        listing: Vec<(String, u64)>,
        layout: &CgroupLayout,
        context: &mut ReadContext,
    ) {
        let staying = listing.len().min(self.steps.iter().len());
        let mut room = MAX_STEPS_PER_JOB.saturating_sub(staying);
        let open = |name: &str, found_by| {
            let id = parse::step_name(name)?;
            let permit = context.permit_or_note(
                context.step_permits.take().filter(|_| room > 0),
                Limit::Steps,
            )?;
            room -= 1;
            let relative = self.cgroup.relative.join(name);
            let cgroup = TrackedCgroup::open(
                relative,
                CgroupKind::Step,
                found_by,
                permit,
                layout,
                context,
            )?;
            Some(StepDirectory::new(id, cgroup, layout))
        };
        self.steps
            .sync(listing, |step| step.cgroup.has_gone(layout), open);
        self.steps.mark_gone_if(|_, _, step| step.cgroup.is_gone);
    }

    /// Adds up the CPU time of the job and its steps from their processes.
    fn read_processes(&mut self, layout: &CgroupLayout, context: &mut ReadContext) {
        let members = || -> Result<_, ReadError> {
            let own = own_pids(&self.path(layout))?.into_iter().flatten();
            let mut members: BTreeMap<_, _> = own.map(|pid| (pid, None)).collect();
            let mut nested = MAX_NESTED;
            for step in self.steps.iter().map(|step| &step.cgroup) {
                let (path, mut pids) = (layout.root.join(&step.relative), Vec::new());
                collect_pids(&path, MAX_PROCESSES + 1, &mut nested, &mut pids)?;
                members.extend(pids.into_iter().map(|pid| (pid, Some(step.identity.key))));
                if members.len() > MAX_PROCESSES {
                    return Err(ReadError::new(&path, ReadFault::TooMany));
                }
            }
            Ok(members)
        };
        let members = members().inspect_err(|error| context.report(error));
        let table = &mut self.processes;
        let is_visible =
            members.is_ok_and(|members| table.update(&members, self.watch.as_ref(), context));
        self.cgroup.set_cpu(is_visible.then_some(table.total));
        // The steps' totals are rebuilt with only the steps that are still there.
        let earlier = std::mem::take(&mut table.steps);
        for step in self.steps.iter_mut().map(|step| &mut step.cgroup) {
            let time = earlier.get(&step.identity.key).copied().unwrap_or_default();
            table.steps.insert(step.identity.key, time);
            step.set_cpu(is_visible.then_some(time));
        }
        self.note_visibility(is_visible, "a job's processes", context);
    }

    /// Finds the job id of a directory that is named by `sluid`, in the process title of one of its
    /// slurmstepds.
    fn find_id(&mut self, layout: &CgroupLayout, context: &mut ReadContext) {
        let stepd_cgroup =
            |step: &StepDirectory| layout.root.join(&step.cgroup.relative).join("slurm");
        let lists = self
            .steps
            .iter()
            .filter_map(|step| own_pids(&stepd_cgroup(step)).ok()?);
        self.id = lists
            .flatten()
            .find_map(|pid| context.procfs.job_of_stepd(pid));
        let has_no_processes = self.cgroup.state == CgroupState::Empty;
        let what = "the slurmstepd that tells the job id of a SLUID directory";
        self.note_visibility(self.id.is_some() || has_no_processes, what, context);
    }

    /// Reports `what` as hidden once it has not been visible for [`HIDDEN_AFTER`].
    fn note_visibility(&mut self, is_visible: bool, what: &str, context: &mut ReadContext) {
        let since = self.hidden_since.unwrap_or(context.now.boot);
        self.hidden_since = (!is_visible).then_some(since);
        if !is_visible && context.now.boot - since >= HIDDEN_AFTER {
            context
                .reader
                .issues
                .problem
                .get_or_insert_with(|| hidden_problem(what));
        }
    }

    /// Two figures cannot wait for the default mode's samples. A young job's memory is lost with its
    /// cgroup, and a process's CPU time can be lost when it exits.
    fn plan_follow_up(&self, layout: &CgroupLayout, context: &ReadContext) -> Option<Micros> {
        let (now, second) = (context.now, SamplingMode::FAST_INTERVAL);
        let due = match (context.mode, layout.method) {
            (SamplingMode::Fixed(_), _) => return None,
            (_, CpuTimeMethod::Processes) => now.boot,
            _ => self.memory.due_soon()?,
        };
        Some(now.next_wall_boundary(second, due.max(now.boot + Micros(second.0 / 10))))
    }

    /// The final reading of a job that has gone. It includes steps that came and went without being
    /// read.
    pub fn last_reading(&mut self, layout: &CgroupLayout, context: &mut ReadContext) -> JobReading {
        self.steps
            .add_changes(context.watcher.take_changes(self.watch.as_ref()), "");
        self.sync_steps(Vec::new(), layout, context);
        self.cgroup.is_gone = true;
        self.reading(layout, context)
    }

    /// What the last read found. A step that has gone is included once, and then forgotten.
    pub fn reading(&mut self, layout: &CgroupLayout, context: &mut ReadContext) -> JobReading {
        // Memory and clock rates are read here and not in `read`, which may be repeated, and must
        // be quick so that all counters of CPU time are of one instant.
        if !self.steps.gone.is_empty() {
            let is_extern = |step: &StepDirectory| step.id == StepId::Extern;
            self.memory.note_step_end(self.steps.iter().all(is_extern));
        }
        if !self.cgroup.is_gone {
            self.memory.read_if_due(&self.cgroup, layout, context);
        }
        self.follow_up = self.plan_follow_up(layout, context);
        for step in &self.steps.gone {
            let cpus = step.cgroup.cpus.as_ref().or(self.cgroup.cpus.as_ref());
            context.handed_over = context
                .handed_over
                .union(cpus.unwrap_or(context.online.set()));
        }
        // Clock counters are the perf counters that measure a step's clock rate.
        if context.is_sample && !self.cgroup.is_gone {
            let job_cpus = self.cgroup.cpus.as_ref();
            (self.steps.iter_mut())
                .for_each(|step| step.update_clock_counters(job_cpus, layout, context));
        }
        let mut steps = Vec::with_capacity(self.steps.iter().len() + self.steps.gone.len());
        steps.extend(
            self.steps
                .gone
                .iter_mut()
                .map(|step| step.reading(true, context)),
        );
        steps.extend(
            self.steps
                .iter_mut()
                .map(|step| step.reading(false, context)),
        );
        self.steps.forget_gone();
        self.was_read_whole = false;
        JobReading {
            id: self.id,
            sluid: self.sluid,
            cgroup: self.cgroup.reading(self.cgroup.is_gone, context),
            // Its CPU time is a sum over processes, which begins afresh when jobwatt restarts.
            summed: layout.method == CpuTimeMethod::Processes,
            // It is known to have no cpuset of its own.
            unconfined: self.cgroup.is_confined == Some(false),
            gpus: None,
            memory: self.memory.figures,
            steps,
        }
    }
}
