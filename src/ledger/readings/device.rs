//! Follows one *device*, which is a GPU or a meter for the whole node, such as a BMC's. Readings of
//! an energy counter or of power go in, and the energy between each two readings comes out.
//!
//! A device may be slow, so a *sample*, the periodic reading of the whole node, need not have a
//! reading of it. Its time counts as *unmeasured*, with unknown energy, if a reading failed or is
//! impossible, or if the device has been silent for too long.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::meter_totals::MeterTotals;
use super::rejections::RejectionCounts;
use crate::ledger::interval::SampleInterval;
use crate::model::{
    DeviceReading, DeviceValue, DeviceView, MeterUsage, Microjoules, Micros, Microwatts,
    PlatformRank, PlausibilityCheck,
};

/// A counter's increase over a longer time is rejected, because too little is known about who used
/// the energy.
const LONGEST_COUNTER_GAP: Micros = Micros::from_secs(3_600);
/// Two readings of power that are further apart say too little about the time between them. This is
/// longer than the longest time between samples that can be configured.
const LONGEST_POWER_GAP: Micros = Micros::from_secs(45);
/// A device that is slow, or is not asked at every sample, may give no reading for this long.
const LONGEST_SILENCE: Micros = Micros::from_secs(10);

/// The longest time between two samples over which every kind of device is still measured.
pub fn longest_gap() -> Micros {
    LONGEST_POWER_GAP - LONGEST_SILENCE
}

/// The time between two readings of a device, which need not be that between two samples.
#[derive(Clone, Copy, Debug)]
pub struct ReadingInterval {
    pub from: Micros,
    pub to: Micros,
    /// `None` if the interval is unmeasured.
    pub energy: Option<Microjoules>,
    /// Whether jobwatt was following the device throughout. A GPU's reading lists the processes on
    /// it. Only if this is true can they be taken to have used it for the whole interval.
    pub is_watched: bool,
}

impl ReadingInterval {
    pub fn length(self) -> Micros {
        self.to - self.from
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceMeter {
    pub name: Arc<str>,
    /// The time since boot up to which the totals go.
    pub counted_until: Micros,
    /// `None` if the latest reading failed, or if the device then fell silent.
    last_value: Option<DeviceValue>,
    pub totals: MeterTotals,
    /// Whether a sample has listed the device since jobwatt started. If not, it is known only from
    /// the totals that were saved before the restart, and jobwatt may no longer be set to read it.
    #[serde(skip)]
    pub is_present: bool,
    /// The mean power between its last two readings.
    #[serde(skip)]
    pub latest_power: Option<Microwatts>,
    /// Where a node has several whole-node meters, this decides which meter's energy is shared
    /// among jobs.
    #[serde(skip)]
    pub rank: Option<PlatformRank>,
    /// A GPU's power cap.
    #[serde(skip)]
    limit: Option<Microwatts>,
    /// While the device gives no readings, the time since boot of the first sample without one.
    #[serde(skip)]
    silent_since: Option<Micros>,
}

impl DeviceMeter {
    pub fn new(reading: &DeviceReading) -> Self {
        Self {
            name: reading.name.clone(),
            counted_until: reading.at,
            last_value: None,
            totals: MeterTotals::default(),
            is_present: false,
            latest_power: None,
            rank: None,
            limit: None,
            silent_since: None,
        }
    }

    /// Whether this is the device's next reading. One from before `counted_until` is not: it came
    /// so late that its time has already been counted as unmeasured.
    pub fn is_next(&self, reading: &DeviceReading) -> bool {
        reading.name == self.name && reading.at >= self.counted_until
    }

    /// Takes a sample's reading of the device, if it has one, and returns the interval that has
    /// been added to the totals. An impossible reading is counted in `rejections`. Returns `None`
    /// while the device is silent and its next reading may still cover this time.
    pub fn advance(
        &mut self,
        reading: Option<&DeviceReading>,
        interval: SampleInterval,
        rejections: &mut RejectionCounts,
    ) -> Option<ReadingInterval> {
        let (was_present, now) = (self.is_present, interval.end.boot);
        let (to, energy) = match reading {
            Some(reading) => {
                (self.is_present, self.silent_since) = (true, None);
                self.rank = reading.rank;
                self.limit = reading.gpu.as_ref().and_then(|gpu| gpu.limit);
                let energy = self.energy_until(reading, interval.had_suspend);
                let energy = energy.map_err(|check| rejections.count(check));
                (reading.at, energy.ok().flatten())
            }
            None => {
                let silence = now - *self.silent_since.get_or_insert(now);
                if silence < LONGEST_SILENCE && !interval.had_suspend {
                    return None;
                }
                (now, None)
            }
        };
        let (from, to) = (self.counted_until, to.max(self.counted_until));
        self.counted_until = to;
        self.last_value = reading.and_then(|reading| reading.value);
        self.latest_power = energy.and_then(|energy| energy.per(to - from));
        let usage = MeterUsage::over(to - from, energy);
        self.totals.add(usage, self.last_value.is_some(), interval);
        Some(ReadingInterval {
            from,
            to,
            energy,
            is_watched: was_present && !interval.is_unwatched && to - from <= LONGEST_POWER_GAP,
        })
    }

    /// The energy from the last reading to this one. It is `None` if the two cannot be compared,
    /// and an error that names the failed check if the result cannot be believed. `had_suspend`
    /// says that the machine was suspended, which can reset counters. A counter's `origin` changes
    /// when the counter starts afresh.
    fn energy_until(
        &self,
        reading: &DeviceReading,
        had_suspend: bool,
    ) -> Result<Option<Microjoules>, PlausibilityCheck> {
        let time = reading.at - self.counted_until;
        let (energy, longest_gap) = match self.last_value.zip(reading.value) {
            Some((DeviceValue::Power(earlier), DeviceValue::Power(now))) => {
                let of_all = (reading.mean_power).filter(|mean| mean.since == self.counted_until);
                let of_two = Microwatts(earlier.0.midpoint(now.0));
                let mean = of_all.map_or(of_two, |mean| mean.power);
                (mean.during(time), LONGEST_POWER_GAP)
            }
            Some((
                DeviceValue::Count {
                    energy: earlier,
                    origin: earlier_origin,
                },
                DeviceValue::Count { energy, origin },
            )) if earlier_origin == origin => {
                if energy < earlier {
                    return Err(PlausibilityCheck::Power);
                }
                // Some GPUs' counters can wrap unnoticed if they are not read for this long.
                let own_limit = reading.gpu.as_ref().and_then(|gpu| gpu.longest_unread);
                (energy - earlier, own_limit.unwrap_or(LONGEST_COUNTER_GAP))
            }
            _ => return Ok(None),
        };
        if had_suspend || time > longest_gap {
            Err(PlausibilityCheck::Gap)
        } else if !reading.is_possible_increase(energy, time) {
            Err(PlausibilityCheck::Power)
        } else {
            Ok(Some(energy))
        }
    }

    /// The device's totals and power, for publishing.
    pub fn view(&self) -> DeviceView {
        DeviceView {
            name: self.name.clone(),
            total: self.totals.usage,
            power: self.totals.power(),
            limit: self.limit,
            slow_window: None,
        }
    }
}
