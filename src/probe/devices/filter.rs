//! Checks the readings of *devices* (GPUs, and whole-node meters such as a BMC's) for the faults
//! that every kind can have, before they go into a sample, the periodic reading of the whole node.
//! Each driver (our code for one family of devices) has a filter.
//!
//! An impossible power, a counter that has stopped and a device that has gone each become a reading
//! without a value, and a reported problem. An energy counter that has been unchanged for under
//! `STALE_AFTER` is only waiting for its next update, and its reading is left out of the sample. A
//! GPU's is kept if it changed within `COUNTER_UPDATE_PERIOD`. A counter that keeps falling or
//! rising too fast is reported here, and the ledger, which does jobwatt's accounting, discards its
//! readings.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::driver::DriverReport;
use crate::model::{DeviceReading, DeviceValue, GpuState, Micros, Problem, RejectionStreak};

/// Every device draws some power, so a counter that has not changed for this long has stopped.
pub const STALE_AFTER: Micros = Micros::from_secs(5);

/// A GPU updates its counter only every so often. An unchanged reading within this time is kept, so
/// that the energy of all GPUs covers the same intervals of time.
pub const COUNTER_UPDATE_PERIOD: Micros = Micros::from_millis(250);

#[derive(Default)]
pub struct ReadingFilter {
    /// By device name, the last reading that was not a repeat of an unchanged counter.
    last_changed: BTreeMap<Arc<str>, DeviceReading>,
    /// By device name, the readings in a row that the ledger will discard. Such a streak is
    /// *lasting* after 3 s.
    streaks: BTreeMap<Arc<str>, RejectionStreak>,
    /// The names of the devices that have ever had a value that could be believed.
    ever_measured: BTreeSet<Arc<str>>,
    has_seen_counter: bool,
    has_seen_power: bool,
}

impl ReadingFilter {
    /// The `method` label that is published for this driver: `integrated` if any device gives only
    /// power, from which energy has to be worked out.
    pub fn method(&self) -> &'static str {
        match (self.has_seen_power, self.has_seen_counter) {
            (true, _) => "integrated",
            (_, true) => "counter",
            _ => "none",
        }
    }

    pub fn apply(&mut self, report: &mut DriverReport) {
        let mut readings = std::mem::take(&mut report.readings);
        self.forget_placeholders(&readings);
        for (name, last) in &self.last_changed {
            if readings.iter().all(|reading| reading.name != *name) {
                report.is_absent = false;
                report.note_problem(Problem::new(
                    format_args!("{name} has gone"),
                    "Look in the kernel log. If it was taken away on purpose, restart jobwatt.",
                ));
                let gpu = last.gpu.as_ref().map(|gpu| GpuState {
                    layout: gpu.layout.clone(),
                    ..GpuState::default()
                });
                readings.push(DeviceReading {
                    name: name.clone(),
                    at: report.requested_at,
                    value: None,
                    gpu,
                    rank: None,
                    averaged_over: None,
                    mean_power: None,
                });
            }
        }
        readings.retain_mut(|reading| self.check(reading, report));
        report.readings = readings;
    }

    /// A GPU that cannot be read may be listed under a provisional name. So one that never had a
    /// value is not missed in a report in which another GPU has one.
    fn forget_placeholders(&mut self, readings: &[DeviceReading]) {
        let is_measured_gpu = |it: &DeviceReading| it.gpu.is_some() && it.value.is_some();
        if readings.iter().any(is_measured_gpu) {
            (self.last_changed)
                .retain(|name, last| last.gpu.is_none() || self.ever_measured.contains(name));
        }
    }

    /// Clears the reading's value if it cannot be believed. Returns whether to keep the reading.
    fn check(&mut self, reading: &mut DeviceReading, report: &mut DriverReport) -> bool {
        let name = reading.name.clone();
        match reading.value {
            Some(DeviceValue::Power(power)) if power.is_zero() || power > reading.ceiling() => {
                reading.value = None;
                report.note_problem(Problem::new(
                    format_args!("{name} reads {:.0} W, which cannot be true", power.watts()),
                    match reading.gpu {
                        Some(_) => "Its energy is unknown. Look in the kernel log for its driver.",
                        None => "Its energy is unknown. Enable power monitoring in the firmware, or update it.",
                    },
                ));
            }
            Some(DeviceValue::Power(_)) => self.has_seen_power = true,
            Some(DeviceValue::Count { .. }) => {
                self.has_seen_counter = true;
                if let Some(last) = self
                    .last_changed
                    .get(&name)
                    .filter(|last| last.value == reading.value)
                {
                    let unchanged_for = reading.at - last.at;
                    if unchanged_for < STALE_AFTER {
                        return reading.gpu.is_some() && unchanged_for < COUNTER_UPDATE_PERIOD;
                    }
                    reading.value = None;
                    report.note_problem(Problem::new(
                        format_args!("the counter of {name} stands still"),
                        "Its energy is unknown until it moves. Reset the device or its controller.",
                    ));
                    return true;
                }
            }
            None => {}
        }
        self.check_increase(reading, report);
        if reading.value.is_some() {
            self.ever_measured.insert(name.clone());
        }
        self.last_changed.insert(name, reading.clone());
        true
    }

    /// Reports a counter that keeps falling, or that implies more power than the device can draw.
    fn check_increase(&mut self, reading: &DeviceReading, report: &mut DriverReport) {
        let Some(last) = self.last_changed.get(&reading.name) else {
            return;
        };
        // A count's `origin` changes when the counter starts afresh.
        let count = |reading: &DeviceReading| match reading.value? {
            DeviceValue::Count { energy, origin } => Some((energy, origin)),
            DeviceValue::Power(_) => None,
        };
        let Some(((earlier, earlier_origin), (energy, origin))) = count(last).zip(count(reading))
        else {
            return;
        };
        let streak = self.streaks.entry(reading.name.clone()).or_default();
        let (increase, time) = (energy - earlier, reading.at - last.at);
        let what = if earlier_origin != origin || energy < earlier {
            streak.reject(reading.at);
            (streak.is_lasting()).then(|| "keeps falling or starting again".to_owned())
        } else if reading.is_possible_increase(increase, time) {
            streak.accept();
            None
        } else {
            streak.reject(reading.at);
            // A device that has never given a usable increase is reported at once.
            streak.is_lasting_or_never_usable().then(|| {
                let watts = increase.per(time).unwrap_or_default().watts();
                let ceiling = reading.ceiling().watts();
                format!("implies {watts:.0} W, over its ceiling of {ceiling:.0} W")
            })
        };
        if let Some(what) = what {
            report.note_problem(Problem::new(
                format_args!("the counter of {} {what}", reading.name),
                "Its energy is unknown. Update its driver and firmware, or reset the device.",
            ));
        }
    }
}
