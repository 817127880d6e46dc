//! Follows one RAPL energy counter, which Linux calls a *zone*. It gives the energy between two
//! readings in a row, corrected for the counter's wrapping, and for its unit if the kernel has that
//! wrong.
//!
//! Each zone has a *ceiling*, the most power that it can credibly draw. An increase is rejected if
//! it implies more than the ceiling. It is also rejected if the counter could have wrapped
//! unnoticed: with a `range` (largest value) of 260 kJ and a ceiling of 500 W, that is after 520 s
//! without a reading.

use serde::{Deserialize, Serialize};

use crate::model::{
    Domain, EnergyCounter, Microjoules, Micros, Microwatts, PlausibilityCheck, RaplFault,
    RejectionStreak, ZoneReading, scale,
};

/// The hardware updates a counter in steps, so an increase can include this much earlier time.
const UPDATE_LAG: Micros = Micros::from_millis(50);
/// A longer interval is rejected even if the counter cannot have wrapped, because too little is
/// known about who used the energy.
const LONGEST_INTERVAL: Micros = Micros::from_secs(3_600);
/// Packages and memory always draw power, so their counters are broken if they stop for this long.
/// It is a little under the default sample interval, so that one such interval always shows it.
const STUCK_AFTER: Micros = Micros::from_millis(4_500);
/// The longest time between readings that `--sample.interval` allows, with a margin. A possible
/// unnoticed wrap counts as the zone's fault only if the zone can wrap within this time. Otherwise
/// jobwatt must have been stalled.
const LONGEST_SAMPLE_INTERVAL: Micros = Micros::from_secs(31);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZoneIncrease {
    Measured {
        energy: Microjoules,
        time: Micros,
    },
    /// There are not two readings to compare, or the counter has never moved.
    Unknown,
    /// The counter should move but has stopped.
    Stuck,
    /// The increase is not used. `Power` means that it is impossibly large. `Gap` means that the
    /// readings were too far apart, or that the machine was suspended between them.
    Rejected(PlausibilityCheck),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ZoneCounter {
    /// The die within the package. A package of several dies can have a zone for each.
    pub die: u32,
    /// `None` if the latest reading failed.
    last: Option<LastZoneReading>,
    /// Until a counter has moved, it may be one that is not wired to anything.
    pub has_moved: bool,
    #[serde(skip)]
    was_read_since_restart: bool,
    /// The readings that have been rejected since the last one that was accepted.
    #[serde(skip)]
    rejections: RejectionStreak,
    /// Why the latest of `rejections` was rejected.
    #[serde(skip)]
    latest_fault: Option<RaplFault>,
    /// The factor by which increases are multiplied, if the kernel has the wrong unit.
    #[serde(skip)]
    pub correction: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct LastZoneReading {
    at: Micros,
    value: Microjoules,
    /// When the counter was first seen to have this value.
    moved_at: Micros,
    /// When the counter began to count, if not at boot. Only readings of one origin are compared.
    origin: Option<Micros>,
}

impl ZoneCounter {
    pub fn new(die: u32) -> Self {
        Self {
            die,
            last: None,
            has_moved: false,
            was_read_since_restart: false,
            rejections: RejectionStreak::default(),
            latest_fault: None,
            correction: None,
        }
    }

    /// Whether there is a reading for the next one to be compared with.
    pub fn has_baseline(&self) -> bool {
        self.last.is_some()
    }

    /// Why the zone's readings are being rejected. It is `None` unless that has gone on for 3 s, or
    /// no reading was ever accepted.
    pub fn fault(&self) -> Option<RaplFault> {
        self.latest_fault
            .filter(|_| self.rejections.is_lasting_or_never_usable())
    }

    fn reject(&mut self, at: Micros, fault: RaplFault) {
        self.rejections.reject(at);
        self.latest_fault = Some(fault);
    }

    /// Takes the next reading. `had_suspend` says that the machine was suspended since the last,
    /// which resets the counters.
    pub fn advance(&mut self, reading: Option<&ZoneReading>, had_suspend: bool) -> ZoneIncrease {
        let last = self.last.take();
        let Some((reading, counter)) = reading.and_then(|r| Some((r, r.counter?))) else {
            return ZoneIncrease::Unknown;
        };
        self.correction = (counter.true_range).map(|range| range.0 as f64 / counter.range.0 as f64);
        // An increase across a restart of jobwatt may be rejected, but is no fault of the zone.
        let was_read = std::mem::replace(&mut self.was_read_since_restart, true);
        if counter.value > counter.range {
            self.reject(reading.at, RaplFault::BeyondRange);
            return ZoneIncrease::Rejected(PlausibilityCheck::Power);
        }
        let last = last.filter(|last| last.origin == counter.origin);
        let unmoved = last.filter(|last| last.value == counter.value);
        let moved_at = unmoved.map_or(reading.at, |last| last.moved_at);
        self.last = Some(LastZoneReading {
            at: reading.at,
            value: counter.value,
            moved_at,
            origin: counter.origin,
        });
        let Some(last) = last else {
            return ZoneIncrease::Unknown;
        };

        self.has_moved |= unmoved.is_none();
        let domain = reading.id.meter.domain;
        let must_move = domain == Domain::Package || (domain == Domain::Dram && self.has_moved);
        let time = reading.at - last.at;
        let ceiling = ceiling(reading, counter);
        let energy = corrected(increase(last.value, counter), counter);
        let unit = corrected(hardware_unit(counter), counter);
        if had_suspend || time > LONGEST_INTERVAL || ceiling.during(time) >= true_range(counter) {
            let after = time_to_wrap(reading, counter);
            if was_read && !had_suspend && after <= LONGEST_SAMPLE_INTERVAL {
                self.reject(reading.at, RaplFault::MayWrap { after });
            }
            ZoneIncrease::Rejected(PlausibilityCheck::Gap)
        } else if energy > ceiling.during(time + UPDATE_LAG) + unit {
            if was_read {
                let power = energy.per(time).unwrap_or(Microwatts(u64::MAX));
                self.reject(reading.at, RaplFault::OverCeiling { power, ceiling });
            }
            ZoneIncrease::Rejected(PlausibilityCheck::Power)
        } else if must_move && reading.at - moved_at >= STUCK_AFTER {
            ZoneIncrease::Stuck
        } else if !self.has_moved {
            ZoneIncrease::Unknown
        } else {
            // A faulty counter may stand still between impossible leaps. So only an increase above
            // 0 ends a streak of rejections.
            if !energy.is_zero() {
                self.rejections.accept();
            }
            ZoneIncrease::Measured { energy, time }
        }
    }
}

/// The longest time between two readings in which the zone's counter cannot wrap unnoticed.
pub fn longest_gap(reading: &ZoneReading) -> Option<Micros> {
    Some(time_to_wrap(reading, reading.counter?))
}

fn time_to_wrap(reading: &ZoneReading, counter: EnergyCounter) -> Micros {
    let ceiling = ceiling(reading, counter);
    Micros(scale(true_range(counter).0, 1_000_000, ceiling.0))
}

fn true_range(counter: EnergyCounter) -> Microjoules {
    counter.true_range.unwrap_or(counter.range)
}

/// Converts an amount that is in the kernel's terms into the energy that it stands for.
fn corrected(amount: Microjoules, counter: EnergyCounter) -> Microjoules {
    let convert = |range: Microjoules| Microjoules(scale(amount.0, range.0, counter.range.0));
    counter.true_range.map_or(amount, convert)
}

/// The energy of one count. The range is the value of a 32-bit register that holds all ones.
fn hardware_unit(counter: EnergyCounter) -> Microjoules {
    Microjoules(counter.range.0 / u64::from(u32::MAX))
}

/// A counter that is below its previous value is taken to have wrapped once.
fn increase(previous: Microjoules, counter: EnergyCounter) -> Microjoules {
    if counter.value >= previous {
        counter.value - previous
    } else {
        (counter.range - previous) + hardware_unit(counter) + counter.value
    }
}

/// The most power that the zone can credibly draw.
fn ceiling(reading: &ZoneReading, counter: EnergyCounter) -> Microwatts {
    let watts = Microwatts::from_watts;
    let rating = reading.rating;
    match (reading.id.meter.domain, rating.tdp) {
        // `psys` covers the whole machine, which may be a laptop or a server that draws kilowatts.
        // The counter's range tells them apart: the ceiling is the power at which it would wrap in
        // two minutes.
        (Domain::Psys, _) => Microwatts(counter.range.0 / 120).clamp(watts(500), watts(20_000)),
        // Turbo goes well above the rated power (TDP), so allow 2.5 times that, or 1.2 times the
        // highest limit that the zone states.
        (_, Some(tdp)) => {
            let stated = rating.peak.max(rating.limit).unwrap_or_default();
            let with_margin = scale(tdp.0, 5, 2).max(scale(stated.0, 6, 5));
            Microwatts(with_margin).max(watts(150))
        }
        (Domain::Dram, None) => watts(500),
        (_, None) => watts(1_000),
    }
}
