//! One job or step directory: its counter, which is read often, and the rest, which is not.

use std::path::PathBuf;

use super::Pass;
use super::directory::{Identity, Sighting};
use super::layout::{Counter, Layout};
use crate::model::{CgroupReading, CpuSet, CpuTime, Micros, Occupancy};
use crate::probe::file::{KeptFile, Permit, ReadError};

/// Slurm fills in a new cgroup just after making it, so it is inspected again soon, and then at
/// ever longer intervals.
const FIRST_INSPECTION: Micros = Micros::from_millis(20);
/// Until it is this old, an inspection does not wait for the next sample.
const YOUTH: Micros = Micros::from_millis(500);
/// After this long without a pass, jobwatt may have been stalled, and an event may be old.
const SILENCE: Micros = Micros::from_secs(2);
const JOB_INSPECTION: Micros = Micros::from_secs(5);
/// Only a safety net: a step's changes show in its counter, or in its job's cpuset.
const STEP_INSPECTION: Micros = Micros::from_secs(300);
/// The longest between two reads of a job's cpuset.
const JOB_CPUS: Micros = Micros::from_secs(30);

pub struct Tracked {
    /// From the root.
    pub relative: PathBuf,
    pub identity: Identity,
    is_step: bool,
    counter: Option<Counter>,
    pub cpu: Option<CpuTime>,
    pub cpus: Option<CpuSet>,
    pub has_new_cpus: bool,
    /// Whether a job has a cpuset of its own, once that has been looked at.
    pub is_confined: Option<bool>,
    cpus_due: Micros,
    pub state: Occupancy,
    /// Kept open for the step that its job asks whether it is suspended.
    freezer: Option<KeptFile>,
    /// Whether its counter moved since the last sample, and in the interval before that.
    moved: [bool; 2],
    changed_at: Micros,
    inspection_due: Micros,
    /// Whether the last read found the file missing, as it is for a moment during removal.
    was_missing: bool,
    pub is_gone: bool,
    _permit: Permit,
}

impl Tracked {
    pub fn open(
        relative: PathBuf,
        is_step: bool,
        sighting: Sighting,
        permit: Permit,
        layout: &Layout,
        pass: &mut Pass,
    ) -> Self {
        let path = layout.root.join(&relative);
        let identity = Identity::of(&path, pass.now)
            .ok()
            .filter(|_| sighting != Sighting::Passed);
        let is_gone = identity.is_none();
        let mut identity = identity.unwrap_or_else(|| Identity::imagined(&path, pass.now));
        let may_be_old = pass.is_first || pass.now.boot - pass.previous > SILENCE;
        if may_be_old && let Some(oldest) = layout.oldest_process(&relative, pass) {
            identity.born = identity.born.min(oldest.max(pass.previous));
        }
        if sighting == Sighting::Made {
            // Directory times go by the wall clock, which may have jumped.
            let earliest = match may_be_old {
                true => pass.previous,
                false => pass.now.boot - YOUTH,
            };
            identity.born = identity.born.max(earliest);
        }
        Self {
            counter: layout.counter(&relative),
            relative,
            identity,
            is_step,
            cpu: None,
            cpus: None,
            has_new_cpus: false,
            is_confined: None,
            cpus_due: Micros::ZERO,
            state: Occupancy::Running,
            freezer: None,
            moved: [false; 2],
            changed_at: identity.born,
            inspection_due: Micros::ZERO,
            was_missing: false,
            is_gone,
            _permit: permit,
        }
    }

    pub fn has_gone(&self, layout: &Layout) -> bool {
        self.identity.has_gone(&layout.root.join(&self.relative))
    }

    /// Returns whether the counter has moved, or might have.
    pub fn read_counter(&mut self, layout: &Layout, pass: &mut Pass) -> bool {
        let Some(counter) = self.counter.as_mut().filter(|_| !self.is_gone) else {
            return false;
        };
        let result = counter.read(&mut pass.reader);
        if let Err(error) = &result {
            self.is_gone = self.has_gone(layout);
            if !self.is_gone && (self.was_missing || !error.is_gone()) {
                pass.report(error);
            }
        }
        self.was_missing = result.as_ref().is_err_and(|error| error.is_gone());
        self.set_cpu(result.ok())
    }

    pub fn set_cpu(&mut self, cpu: Option<CpuTime>) -> bool {
        let before = std::mem::replace(&mut self.cpu, cpu);
        self.moved[0] |= before.zip(cpu).is_some_and(|(before, now)| before != now);
        cpu.is_none() || before != cpu
    }

    pub fn is_moving(&self) -> bool {
        self.moved != [false; 2]
    }

    pub fn inspect_soon(&mut self) {
        (self.inspection_due, self.cpus_due) = (Micros::ZERO, Micros::ZERO);
    }

    pub fn follow_up(&self) -> Option<Micros> {
        Some(self.inspection_due).filter(|&due| due < self.identity.born + YOUTH)
    }

    /// Looks at its CPUs and processes, if there is a reason to. Returns whether there was.
    ///
    /// A cgroup uses CPU time as it fills, empties or thaws, so most changes are seen at once.
    pub fn inspect(&mut self, layout: &Layout, pass: &mut Pass) -> bool {
        let now = pass.now.boot;
        let [moving, was_moving] = self.moved;
        let stopped = pass.is_sample && was_moving && !moving;
        let stirred = moving && self.state != Occupancy::Running;
        let due = now >= self.inspection_due;
        if stopped || stirred {
            self.changed_at = now - YOUTH;
        } else if !due {
            return false;
        }
        let longest = if self.is_step {
            STEP_INSPECTION
        } else {
            JOB_INSPECTION
        };
        // Spread out, so that cgroups found together are not inspected together for ever.
        let longest = longest - Micros(self.identity.key.0 % (longest.0 / 4));
        self.inspection_due = now
            + (now - self.changed_at)
                .times(3)
                .clamp(FIRST_INSPECTION, longest);

        if now >= self.cpus_due {
            self.read_cpus(layout, pass);
        }
        if !moving || stirred {
            self.read_state(layout, pass);
        }
        true
    }

    fn read_cpus(&mut self, layout: &Layout, pass: &mut Pass) {
        match layout.cpus(&self.relative, self.is_step) {
            Ok(cpus) => {
                if !self.is_step && self.is_confined != Some(true) {
                    let is_confined = cpus.is_some() && layout.has_own_cpus(&self.relative);
                    // A directory that is being removed has no files, whatever it had.
                    if is_confined || self.is_confined.is_some() || !self.has_gone(layout) {
                        self.is_confined = Some(is_confined);
                    }
                }
                // On version 1 the cpuset directory can be removed before this one.
                self.has_new_cpus = cpus.is_some() && cpus != self.cpus;
                self.cpus = cpus.or(self.cpus.take());
                let age = pass.now.boot - self.identity.born;
                let longest = if self.is_step {
                    STEP_INSPECTION
                } else {
                    JOB_CPUS
                };
                self.cpus_due = pass.now.boot + age.min(longest);
            }
            Err(error) => self.fail(&error, pass),
        }
    }

    /// One read through a kept descriptor tells that a step which was running still is.
    pub fn is_running(&mut self, layout: &Layout, pass: &mut Pass) -> bool {
        let is_thawed = self.state == Occupancy::Running
            && layout.is_thawed(&self.relative, &mut self.freezer, &mut pass.reader);
        if !is_thawed {
            self.read_state(layout, pass);
        }
        self.state == Occupancy::Running
    }

    pub fn read_state(&mut self, layout: &Layout, pass: &mut Pass) {
        match layout.occupancy(&self.relative, self.is_step) {
            Ok(state) => self.state = state,
            Err(error) => self.fail(&error, pass),
        }
    }

    /// Tries again at every sample, so that the source shows as failing for as long as it is.
    fn fail(&mut self, error: &ReadError, pass: &mut Pass) {
        pass.report(error);
        self.inspection_due = self.inspection_due.min(pass.now.boot + FIRST_INSPECTION);
    }

    /// Ends a pass for this cgroup.
    pub fn reading(&mut self, is_gone: bool, pass: &Pass) -> CgroupReading {
        if pass.is_sample {
            self.moved = [false, self.moved[0]];
        }
        CgroupReading {
            key: self.identity.key,
            born: self.identity.born,
            cpu: self.cpu.filter(|_| !is_gone),
            cpus: self.cpus.clone(),
            state: if is_gone { Occupancy::Gone } else { self.state },
        }
    }
}

/// The value that a parent's counter had halfway through reading its children.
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
