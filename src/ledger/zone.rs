//! Unwrapping one RAPL counter, and deciding whether to believe it.

use serde::{Deserialize, Serialize};

use crate::model::{
    Check, Domain, EnergyCounter, MeterFault, Microjoules, Micros, Microwatts, Streak, ZoneReading,
    scale,
};

/// Counters are updated in steps, so a reading may hold a little more than its own interval.
const UPDATE_LAG: Micros = Micros::from_millis(50);
/// Past this an interval says too little about who used the energy, whatever the range.
const LONGEST_INTERVAL: Micros = Micros::from_secs(3_600);
/// Packages and memory always draw power, so a counter that stands still this long is broken.
const STUCK_AFTER: Micros = Micros::from_secs(5);
/// A gap that is left out although it is longer than this was a stall, and not the zone's fault.
const LONGEST_SAMPLE_INTERVAL: Micros = Micros::from_secs(31);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advance {
    Measured(Microjoules, Micros),
    /// No reading now, or none before it.
    Unknown,
    Stuck,
    Rejected(Check),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Zone {
    pub die: u32,
    last: Option<Last>,
    /// Until it has, it may be a counter that is not wired to anything.
    pub has_moved: bool,
    /// Since jobwatt started.
    #[serde(skip)]
    was_read: bool,
    #[serde(skip)]
    streak: Streak,
    /// Why the latest reading of the streak was left out.
    #[serde(skip)]
    reason: Option<MeterFault>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Last {
    at: Micros,
    value: Microjoules,
    moved_at: Micros,
    #[serde(default)]
    origin: Option<Micros>,
}

impl Zone {
    pub fn new(die: u32) -> Self {
        Self {
            die,
            last: None,
            has_moved: false,
            was_read: false,
            streak: Streak::default(),
            reason: None,
        }
    }

    pub fn has_baseline(&self) -> bool {
        self.last.is_some()
    }

    /// Why its readings keep being left out, if they do.
    pub fn fault(&self) -> Option<MeterFault> {
        self.reason.filter(|_| self.streak.is_lasting_or_all())
    }

    fn reject(&mut self, at: Micros, reason: MeterFault) {
        self.streak.reject(at);
        self.reason = Some(reason);
    }

    /// `slept` says that the machine was suspended since the last reading, which resets counters.
    pub fn advance(&mut self, reading: Option<&ZoneReading>, slept: bool) -> Advance {
        let last = self.last.take();
        let Some((reading, counter)) = reading.and_then(|r| Some((r, r.counter?))) else {
            return Advance::Unknown;
        };
        // What happened while jobwatt was down says nothing against the zone.
        let was_read = std::mem::replace(&mut self.was_read, true);
        if counter.value > counter.range {
            self.reject(reading.at, MeterFault::BeyondRange);
            return Advance::Rejected(Check::Power);
        }
        let last = last.filter(|last| last.origin == counter.origin);
        let unmoved = last.filter(|last| last.value == counter.value);
        let moved_at = unmoved.map_or(reading.at, |last| last.moved_at);
        self.last = Some(Last {
            at: reading.at,
            value: counter.value,
            moved_at,
            origin: counter.origin,
        });
        let Some(last) = last else {
            return Advance::Unknown;
        };

        self.has_moved |= unmoved.is_none();
        let domain = reading.id.meter.domain;
        let must_move = domain == Domain::Package || (domain == Domain::Dram && self.has_moved);
        let time = reading.at - last.at;
        let ceiling = ceiling(reading, counter);
        let energy = unwrap(last.value, counter);
        if slept || time > LONGEST_INTERVAL || ceiling.during(time) >= counter.range {
            let after = time_to_wrap(reading, counter);
            if was_read && !slept && after <= LONGEST_SAMPLE_INTERVAL {
                self.reject(reading.at, MeterFault::MayWrap { after });
            }
            Advance::Rejected(Check::Gap)
        } else if energy > ceiling.during(time + UPDATE_LAG) + hardware_step(counter) {
            if was_read {
                let power = energy.per(time).unwrap_or(Microwatts(u64::MAX));
                self.reject(reading.at, MeterFault::OverCeiling { power, ceiling });
            }
            Advance::Rejected(Check::Power)
        } else if must_move && reading.at - moved_at >= STUCK_AFTER {
            Advance::Stuck
        } else if !self.has_moved {
            Advance::Unknown
        } else {
            // A counter that leaps in steps stands still in between, which does not clear it.
            if !energy.is_zero() {
                self.streak.accept();
            }
            Advance::Measured(energy, time)
        }
    }
}

/// The longest time between two readings that is still measured.
pub fn longest_gap(reading: &ZoneReading) -> Option<Micros> {
    Some(time_to_wrap(reading, reading.counter?))
}

fn time_to_wrap(reading: &ZoneReading, counter: EnergyCounter) -> Micros {
    Micros(scale(
        counter.range.0,
        1_000_000,
        ceiling(reading, counter).0,
    ))
}

/// The range is the value of a 32-bit register that holds all ones.
fn hardware_step(counter: EnergyCounter) -> Microjoules {
    Microjoules(counter.range.0 / u64::from(u32::MAX))
}

fn unwrap(previous: Microjoules, counter: EnergyCounter) -> Microjoules {
    if counter.value >= previous {
        counter.value - previous
    } else {
        (counter.range - previous) + hardware_step(counter) + counter.value
    }
}

/// The most that the zone can credibly draw.
fn ceiling(reading: &ZoneReading, counter: EnergyCounter) -> Microwatts {
    let watts = Microwatts::from_watts;
    let rating = reading.rating;
    match (reading.id.meter.domain, rating.tdp) {
        // A whole server can draw kilowatts; a platform with a short range is a laptop.
        (Domain::Psys, _) => Microwatts(counter.range.0 / 120).clamp(watts(500), watts(20_000)),
        (_, Some(tdp)) => {
            let stated = rating.peak.max(rating.limit).unwrap_or_default();
            let margin = scale(tdp.0, 5, 2).max(scale(stated.0, 6, 5));
            Microwatts(margin).max(watts(150))
        }
        (Domain::Dram, None) => watts(500),
        (_, None) => watts(1_000),
    }
}
