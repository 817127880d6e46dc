//! One GPU in the accounting: its meter, who holds it, and how the energy between two of its
//! readings is charged. A *section* is the whole GPU, or one MIG instance.

use serde::{Deserialize, Serialize};

use super::assignments::{self, GpuAssignment};
use super::sections::{self, MigSlices};
use super::shares::{self, SectionLoad};
use super::waste::SectionActivity;
use crate::ledger::readings::device::{DeviceMeter, ReadingInterval};
use crate::ledger::split::WeightedSplit;
use crate::ledger::usage::{AccountedJob, ConsumerTotals};
use crate::model::{
    Consumer, DeviceReading, GpuProcess, GpuState, MeterKind, Microjoules, Micros, Microwatts,
};

/// A GPU's driver lists a process for a moment after it has exited, when its job can no longer be
/// found. So a GPU's users may be unknown for this long without harm. If that lasts longer, any job
/// on the node may be missing the GPU's energy, and counts the further time as unmeasured.
const HARMLESS_UNIDENTIFIED: Micros = Micros::from_secs(5);
/// Counters rise in steps, so the power over less time than this is too rough to learn from.
const SHORTEST_IDLE: Micros = Micros::from_millis(900);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AccountedGpu {
    pub meter: DeviceMeter,
    /// The jobs and steps that hold it by use.
    assignments: Vec<GpuAssignment>,
    /// The lowest power that it has drawn without a process.
    #[serde(default)]
    idle_power: Option<Microwatts>,
    /// This is kept while the driver cannot say, also over a restart, so that the holder of one
    /// instance never pays for the whole GPU.
    #[serde(default)]
    mig: Option<MigSlices>,
    /// The lowest power that it has drawn while 0% busy. For waste, this stands in for `idle_power`
    /// on a GPU that has always had a process.
    #[serde(default)]
    unbusy_power: Option<Microwatts>,
    /// How busy each section was at the last reading.
    #[serde(skip)]
    last_percents: Vec<Option<u32>>,
    #[serde(skip)]
    was_held_since_restart: bool,
    /// For how long a section without a holder has had unknown users. `None` until the driver has
    /// first listed the processes, since no time is harmless if it cannot.
    #[serde(skip)]
    unidentified_for: Option<Micros>,
}

/// Lowers `lowest` to the power that `meter` has measured over `span`.
fn keep_lowest(lowest: &mut Option<Microwatts>, meter: &DeviceMeter, span: ReadingInterval) {
    let is_usable = |power: &Microwatts| span.length() >= SHORTEST_IDLE && !power.is_zero();
    if let Some(power) = meter.latest_power.filter(is_usable) {
        *lowest = Some(lowest.map_or(power, |lowest| lowest.min(power)));
    }
}

impl AccountedGpu {
    pub fn new(reading: &DeviceReading) -> Self {
        Self {
            meter: DeviceMeter::new(reading),
            assignments: Vec::new(),
            idle_power: None,
            mig: None,
            unbusy_power: None,
            last_percents: Vec::new(),
            was_held_since_restart: false,
            unidentified_for: None,
        }
    }

    /// Whether readings of it are expected. They are if it has been listed (`is_present`) or held
    /// by a job since jobwatt restarted. Any other GPU is known only from the saved state. It is
    /// ignored, because the reading of GPUs may have been turned off since.
    pub fn is_expected(&self) -> bool {
        self.meter.is_present || self.was_held_since_restart
    }

    pub fn note_holders(&mut self, jobs: &[&mut AccountedJob]) {
        self.was_held_since_restart = self.was_held_since_restart
            || !self.assignments.is_empty()
            || jobs
                .iter()
                .any(|job| job.gpus.was_allocated(&self.meter.name));
    }

    /// Charges `span`, the time between its last two readings. `state` is from the second, if there
    /// was one. `are_jobs_known` is false while cgroups cannot be read.
    pub fn charge(
        &mut self,
        span: ReadingInterval,
        state: Option<&GpuState>,
        jobs: &mut [&mut AccountedJob],
        are_jobs_known: bool,
        consumers: &mut ConsumerTotals,
    ) {
        let users = state.and_then(|state| state.users.as_deref());
        // A driver that cannot list the processes may also take a GPU in MIG mode for a whole one.
        if let Some(state) = state.filter(|it| users.is_some() || it.layout.slices.is_some()) {
            self.mig = MigSlices::of(&state.layout);
        }
        self.learn_idle_power(span, users);
        let (sections, slices) = sections::divide(&self.meter.name, self.mig.as_ref());
        let is_in_a_section = |part| sections.iter().any(|section| section.contains(part));
        self.assignments.retain(|it| is_in_a_section(it.part));

        let mut charge = |consumer, energy| consumers.charge(MeterKind::Gpu, consumer, energy);
        let mut by_size = WeightedSplit::new(span.energy.unwrap_or_default().0, slices);
        let mut is_unidentified = false;
        if self.last_percents.len() != sections.len() {
            self.last_percents = vec![None; sections.len()];
        }
        for (&section, last_percent) in sections.iter().zip(&mut self.last_percents) {
            let energy = Microjoules(by_size.take(section.slices));
            let span = ReadingInterval {
                energy: span.energy.and(Some(energy)),
                ..span
            };
            let unheld_goes_to = assignments::update(
                &mut self.assignments,
                section,
                users,
                span,
                jobs,
                are_jobs_known,
            );
            // What is known of the whole GPU says nothing of one instance.
            let is_whole = section.instance.is_none();
            let busy_percent = state
                .and_then(|state| state.busy_percent)
                .filter(|_| is_whole);
            let is_unused =
                users.is_some_and(|all| !all.iter().any(|it| section.contains(it.part)));
            let percent = if is_unused { Some(0) } else { busy_percent };
            let activity = SectionActivity {
                percent_before: std::mem::replace(last_percent, percent),
                percent,
                idle_power: self.idle_power.or(self.unbusy_power).filter(|_| is_whole),
            };
            if is_whole && activity.was_idle_throughout(span) {
                keep_lowest(&mut self.unbusy_power, &self.meter, span);
            }
            let load = SectionLoad {
                span,
                busy_percent,
                idle_power: self.idle_power.filter(|_| is_whole),
                activity,
            };
            let to_jobs = shares::charge(section, &self.assignments, load, jobs);
            is_unidentified |= to_jobs.is_none() && unheld_goes_to == Consumer::Unidentified;
            charge(Consumer::Jobs, to_jobs.unwrap_or_default());
            charge(unheld_goes_to, energy - to_jobs.unwrap_or_default());
        }
        // A process may be on an instance that the driver could not describe.
        let has_stray_user = (users.unwrap_or_default().iter()).any(|it| !is_in_a_section(it.part));
        let rest_goes_to = if has_stray_user {
            Consumer::Unidentified
        } else {
            Consumer::Unallocated
        };
        charge(rest_goes_to, Microjoules(by_size.rest()));

        if self.stays_unidentified(is_unidentified || has_stray_user, users.is_some(), span) {
            shares::mark_possible_users(span, jobs);
        }
    }

    fn learn_idle_power(&mut self, span: ReadingInterval, users: Option<&[GpuProcess]>) {
        if users.is_some_and(<[_]>::is_empty) {
            keep_lowest(&mut self.idle_power, &self.meter, span);
        }
    }

    /// Counts for how long the GPU has had unknown users, and returns whether that is too long.
    fn stays_unidentified(
        &mut self,
        is_unidentified: bool,
        has_list: bool,
        span: ReadingInterval,
    ) -> bool {
        let so_far = self.unidentified_for.or(has_list.then_some(Micros::ZERO));
        self.unidentified_for = so_far.map(|time| match is_unidentified {
            // One reading shows only a moment, however long ago the last one was.
            true if time.is_zero() && span.is_watched => span.length().min(Micros::from_secs(1)),
            true => time + span.length(),
            false => Micros::ZERO,
        });
        is_unidentified
            && self
                .unidentified_for
                .is_none_or(|time| time > HARMLESS_UNIDENTIFIED)
    }

    /// The GPU has given no reading by `now`, and a later one may still cover the time.
    pub fn note_missing_reading(&self, now: Micros, jobs: &mut [&mut AccountedJob]) {
        for section in sections::divide(&self.meter.name, self.mig.as_ref()).0 {
            shares::note_missing_reading(
                section,
                &self.assignments,
                (self.meter.counted_until, now),
                jobs,
            );
        }
    }

    pub fn release_ended(&mut self, jobs: &[&mut AccountedJob]) {
        assignments::release_ended(&mut self.assignments, jobs);
    }
}
