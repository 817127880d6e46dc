//! Follows what is common to a job's cgroup and a step's: its CPU time, its cpuset, and whether it
//! is running, frozen or empty. The result is a [`CgroupReading`].
//!
//! CPU time is cheap to read, and is read at every sample (jobwatt's periodic reading of the whole
//! node) at which it may have changed. Reading the cpuset and the state is called an inspection,
//! and is done only when they may have changed. Slurm fills in a new cgroup just after making it,
//! so a new one is inspected at once and then at growing intervals. A cgroup is also inspected when
//! it stops using CPU time, or uses some although it was frozen or empty.
//!
//! An *update* is a reading between two samples, as when an inotify event announces a cgroup. Times
//! count from boot.

use std::path::PathBuf;

use super::children::FoundBy;
use super::context::ReadContext;
use super::directory::CgroupIdentity;
use super::layout::{CgroupLayout, CpuTimeFiles};
use crate::model::{CgroupReading, CgroupState, CpuSet, CpuTime, Micros};
use crate::probe::file::{KeptOpenFile, ReadError};
use crate::probe::permits::Permit;

const MIN_INSPECTION_INTERVAL: Micros = Micros::from_millis(20);
/// Until a cgroup is this old, its inspections do not wait for the next sample.
const SETUP_PERIOD: Micros = Micros::from_millis(500);
/// After jobwatt has been stopped or given no CPU, it takes a sample. So if the read before a sample
/// is longer ago than this, a cgroup that is found now may be old even if an event announced it.
const STALE_EVENT_AGE: Micros = Micros::from_secs(2);
/// The longest time between two inspections of a job.
const JOB_INSPECTION_INTERVAL: Micros = Micros::from_secs(5);
/// The same for a step. It can be long, because a step's changes show in its CPU time or in its
/// job's cpuset.
const STEP_INSPECTION_INTERVAL: Micros = Micros::from_secs(300);
/// The longest time between two reads of a job's cpuset.
const JOB_CPUSET_INTERVAL: Micros = Micros::from_secs(30);

/// When a child cgroup has gone, the caller needs the CPU times of the parent and its children at
/// one instant. It reads the parent's before and after the children's, and tries again if the two
/// differ. After this many attempts, it uses their [`midpoint`].
pub const STEADY_READ_ATTEMPTS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CgroupKind {
    Job,
    Step,
}

pub struct TrackedCgroup {
    /// The path, relative to the cgroup directory in which the slurmd keeps its jobs.
    pub relative: PathBuf,
    /// When it was made, and a hash (`key`) that tells it from earlier cgroups with the same path.
    pub identity: CgroupIdentity,
    is_step: bool,
    /// The files that count its CPU time. `None` on cgroup v1 without `cpuacct`, where the caller
    /// adds up the processes' CPU time and passes it to [`Self::set_cpu`].
    counter: Option<CpuTimeFiles>,
    /// The CPU time at the last read. `None` if that failed.
    pub cpu: Option<CpuTime>,
    /// The last cpuset that was seen. `None` if it has its parent's.
    pub cpus: Option<CpuSet>,
    /// Whether the last read of the cpuset found it changed.
    pub has_new_cpus: bool,
    /// Whether a job has a cpuset of its own. `None` for a step, and until it is known.
    pub is_confined: Option<bool>,
    /// When the cpuset is to be read again. The wait grows with the cgroup's age.
    cpus_due: Micros,
    pub state: CgroupState,
    /// Kept open for [`Self::is_running`].
    state_file: Option<KeptOpenFile>,
    /// Whether its CPU time has changed since the last sample.
    has_used_cpu: bool,
    /// Whether its CPU time changed in the sample interval before that.
    had_used_cpu: bool,
    /// When it was made, or shortly before it last went idle or woke up. The wait between
    /// inspections is three times the time since then, within limits.
    changed_at: Micros,
    inspection_due: Micros,
    /// Whether the last read found the counter's file missing. That is normal for a moment during
    /// removal, so only a second time in a row is reported.
    was_missing: bool,
    pub is_gone: bool,
    /// Counts this cgroup against the limit on how many jobs, or steps, jobwatt follows.
    _permit: Permit,
}

impl TrackedCgroup {
    /// Begins to follow a cgroup. `found_by` says whether a directory listing showed it, or an
    /// inotify event announced it. After an event it may be gone already.
    ///
    /// Returns `None` if it has gone and this is the first read since jobwatt started. The saved
    /// state may have that cgroup, and under a made-up identity it would end a second time.
    pub fn open(
        relative: PathBuf,
        kind: CgroupKind,
        found_by: FoundBy,
        permit: Permit,
        layout: &CgroupLayout,
        context: &mut ReadContext,
    ) -> Option<Self> {
        let path = layout.root.join(&relative);
        let identity = CgroupIdentity::of(&path, context.now)
            .ok()
            .filter(|_| found_by != FoundBy::EventAfterRemoval);
        let is_gone = identity.is_none();
        if is_gone && context.is_first {
            return None;
        }
        let mut identity =
            identity.unwrap_or_else(|| CgroupIdentity::of_removed(&path, context.now));
        // `is_first` marks the first read since jobwatt started, and `previous` is the time of the
        // last sample or update.
        let is_late = context.now.boot - context.previous > STALE_EVENT_AGE;
        let may_be_old =
            context.is_first || (is_late && (context.is_sample || found_by != FoundBy::Event));
        // The kernel can forget when a cgroup was made, and report a later time. So the start of
        // its oldest process is used if that is earlier.
        if may_be_old && let Some(oldest) = layout.oldest_process_start(&relative, &context.procfs)
        {
            identity.created = identity.created.min(oldest.max(context.previous));
        }
        if found_by == FoundBy::Event {
            // A cgroup that an event announced is new, whatever its directory's time says. That
            // time is on the wall clock, which may have jumped.
            let earliest = match may_be_old {
                true => context.previous,
                false => context.now.boot - SETUP_PERIOD,
            };
            identity.created = identity.created.max(earliest);
        }
        Some(Self {
            counter: layout.counter(&relative),
            relative,
            identity,
            is_step: kind == CgroupKind::Step,
            cpu: None,
            cpus: None,
            has_new_cpus: false,
            is_confined: None,
            cpus_due: Micros::ZERO,
            state: CgroupState::Running,
            state_file: None,
            has_used_cpu: false,
            had_used_cpu: false,
            changed_at: identity.created,
            inspection_due: Micros::ZERO,
            was_missing: false,
            is_gone,
            _permit: permit,
        })
    }

    pub fn has_gone(&self, layout: &CgroupLayout) -> bool {
        self.identity.has_gone(&layout.root.join(&self.relative))
    }

    /// Reads the CPU time. Returns whether it has changed or is unknown.
    pub fn read_counter(&mut self, layout: &CgroupLayout, context: &mut ReadContext) -> bool {
        let Some(counter) = self.counter.as_mut().filter(|_| !self.is_gone) else {
            return false;
        };
        let result = counter.read(&mut context.reader);
        if let Err(error) = &result {
            self.is_gone = self.has_gone(layout);
            if !self.is_gone && (self.was_missing || !error.is_gone()) {
                context.report(error);
            }
        }
        self.was_missing = result.as_ref().is_err_and(|error| error.is_gone());
        self.set_cpu(result.ok())
    }

    /// Returns whether the CPU time has changed or is unknown.
    pub fn set_cpu(&mut self, cpu: Option<CpuTime>) -> bool {
        let before = std::mem::replace(&mut self.cpu, cpu);
        self.has_used_cpu |= before.zip(cpu).is_some_and(|(before, now)| before != now);
        cpu.is_none() || before != cpu
    }

    /// Whether it has used CPU time in this sample interval or the one before.
    pub fn is_active(&self) -> bool {
        self.has_used_cpu || self.had_used_cpu
    }

    pub fn inspect_soon(&mut self) {
        (self.inspection_due, self.cpus_due) = (Micros::ZERO, Micros::ZERO);
    }

    /// When an update should inspect this cgroup next. `None` once its [`SETUP_PERIOD`] is over,
    /// after which inspections wait for a sample.
    pub fn next_update(&self) -> Option<Micros> {
        Some(self.inspection_due).filter(|&due| due < self.identity.created + SETUP_PERIOD)
    }

    /// Reads the cpuset and the state, if an inspection is due or the CPU time suggests a change.
    /// Returns whether it did. A cgroup uses CPU time as it fills, empties or thaws, so most
    /// changes are seen at once.
    pub fn inspect(&mut self, layout: &CgroupLayout, context: &mut ReadContext) -> bool {
        let now = context.now.boot;
        let has_gone_idle = context.is_sample && self.had_used_cpu && !self.has_used_cpu;
        let has_woken = self.has_used_cpu && self.state != CgroupState::Running;
        let due = now >= self.inspection_due;
        if has_gone_idle || has_woken {
            self.changed_at = now - SETUP_PERIOD;
        } else if !due {
            return false;
        }
        let longest = if self.is_step {
            STEP_INSPECTION_INTERVAL
        } else {
            JOB_INSPECTION_INTERVAL
        };
        // The hash shortens this by up to a quarter, so that cgroups found together are not always
        // inspected together.
        let longest = longest - Micros(self.identity.key.0 % (longest.0 / 4));
        self.inspection_due = now
            + (now - self.changed_at)
                .times(3)
                .clamp(MIN_INSPECTION_INTERVAL, longest);

        if now >= self.cpus_due {
            self.read_cpus(layout, context);
        }
        // A running cgroup that still uses CPU time has not emptied, so its state is not read.
        if !self.has_used_cpu || has_woken {
            self.read_state(layout, context);
        }
        true
    }

    fn read_cpus(&mut self, layout: &CgroupLayout, context: &mut ReadContext) {
        match layout.cpus(&self.relative, self.is_step) {
            Ok(cpus) => {
                if !self.is_step && self.is_confined != Some(true) {
                    let is_confined = cpus.is_some() && layout.has_own_cpus(&self.relative);
                    // A directory that is being removed has lost its files, which must not be
                    // taken for having no cpuset.
                    if is_confined || self.is_confined.is_some() || !self.has_gone(layout) {
                        self.is_confined = Some(is_confined);
                    }
                }
                // The last cpuset is kept if there is none, because on cgroup v1 the `cpuset`
                // directory can be removed first.
                self.has_new_cpus = cpus.is_some() && cpus != self.cpus;
                self.cpus = cpus.or(self.cpus.take());
                let age = context.now.boot - self.identity.created;
                let longest = if self.is_step {
                    STEP_INSPECTION_INTERVAL
                } else {
                    JOB_CPUSET_INTERVAL
                };
                self.cpus_due = context.now.boot + age.min(longest);
            }
            Err(error) => self.report_and_retry(&error, context),
        }
    }

    /// Whether a step is running. If it was running at the last check, one read of a file that is
    /// kept open usually confirms that.
    pub fn is_running(&mut self, layout: &CgroupLayout, context: &mut ReadContext) -> bool {
        let is_surely_running = self.state == CgroupState::Running
            && layout.is_surely_running(&self.relative, &mut self.state_file, &mut context.reader);
        if !is_surely_running {
            self.read_state(layout, context);
        }
        self.state == CgroupState::Running
    }

    pub fn read_state(&mut self, layout: &CgroupLayout, context: &mut ReadContext) {
        match layout.state(&self.relative, self.is_step) {
            Ok(state) => self.state = state,
            Err(error) => self.report_and_retry(&error, context),
        }
    }

    /// Reports an error, and repeats the inspection soon. Each sample reports only the errors met
    /// since the last, so a lasting error has to be met again.
    fn report_and_retry(&mut self, error: &ReadError, context: &mut ReadContext) {
        context.report(error);
        self.inspection_due = self
            .inspection_due
            .min(context.now.boot + MIN_INSPECTION_INTERVAL);
    }

    /// What the last read found. At a sample, this also begins a new interval for `has_used_cpu`.
    pub fn reading(&mut self, is_gone: bool, context: &ReadContext) -> CgroupReading {
        if context.is_sample {
            self.had_used_cpu = std::mem::take(&mut self.has_used_cpu);
        }
        CgroupReading {
            key: self.identity.key,
            created: self.identity.created,
            cpu: self.cpu.filter(|_| !is_gone),
            cpus: self.cpus.clone(),
            state: if is_gone {
                CgroupState::Gone
            } else {
                self.state
            },
        }
    }
}

/// Estimates a parent's counter halfway through reading its children, from its values before and
/// after.
pub fn midpoint(before: Option<CpuTime>, after: Option<CpuTime>) -> Option<CpuTime> {
    let (Some(mut middle), Some(after)) = (before, after) else {
        return after;
    };
    let moved = after.since(middle);
    middle += CpuTime {
        total: Micros(moved.total.0 / 2),
        system: Micros(moved.system.0 / 2),
    };
    Some(middle)
}
