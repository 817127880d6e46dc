//! Following one GPU's or whole-node meter's readings, and deciding whether to believe them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::window::Window;
use super::{Rejections, Tick};
use crate::model::{
    Check, DeviceReading, DeviceView, Flow, Metered, Microjoules, Micros, Microwatts,
};

/// Past this an interval says too little about who used the energy.
const LONGEST_COUNTED: Micros = Micros::from_secs(3_600);
/// Two readings of power say nothing of a time that is longer than any between two samples.
const LONGEST_INTEGRATED: Micros = Micros::from_secs(45);
/// A device that is slow, or is not asked at every sample, may say nothing for this long.
const LONGEST_SILENCE: Micros = Micros::from_secs(10);

/// The longest time between two samples that every kind of device can bridge.
pub fn longest_gap() -> Micros {
    LONGEST_INTEGRATED - LONGEST_SILENCE
}

/// The time between two readings, which need not be that between two samples.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub from: Micros,
    pub to: Micros,
    pub energy: Option<Microjoules>,
    /// Whether what the reading says of the device's users can stand for all of it.
    pub is_watched: bool,
}

impl Stretch {
    pub fn length(self) -> Micros {
        self.to - self.from
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    pub name: Arc<str>,
    pub read_at: Micros,
    last: Option<Metered>,
    /// Unknown until it has been read once.
    pub energy: Option<Microjoules>,
    unmeasured: Micros,
    /// Whether it has been listed since jobwatt started. Its source may have been turned off.
    #[serde(skip)]
    pub is_present: bool,
    /// Over its latest stretch.
    #[serde(skip)]
    pub power: Option<Microwatts>,
    #[serde(skip)]
    limit: Option<Microwatts>,
    #[serde(skip)]
    silent_since: Option<Micros>,
    #[serde(skip)]
    window: Window,
}

impl Device {
    pub fn new(reading: &DeviceReading) -> Self {
        Self {
            name: reading.name.clone(),
            read_at: reading.at,
            last: None,
            energy: None,
            unmeasured: Micros::ZERO,
            is_present: false,
            power: None,
            limit: None,
            silent_since: None,
            window: Window::default(),
        }
    }

    /// An answer that comes after its time was given up as unmeasured does not.
    pub fn is_followed_by(&self, reading: &DeviceReading) -> bool {
        reading.name == self.name && reading.at >= self.read_at
    }

    /// `None` while its next reading may yet cover this time.
    pub fn advance(
        &mut self,
        reading: Option<&DeviceReading>,
        tick: Tick,
        rejections: &mut Rejections,
    ) -> Option<Stretch> {
        let was_present = self.is_present;
        let (to, energy) = match reading {
            Some(reading) => {
                (self.is_present, self.silent_since) = (true, None);
                self.limit = reading.gpu.as_ref().and_then(|gpu| gpu.limit);
                let gain = self.gain(reading, tick.slept);
                (
                    reading.at,
                    gain.map_err(|check| rejections.count(check)).ok().flatten(),
                )
            }
            None => {
                let silence = tick.end.boot - *self.silent_since.get_or_insert(tick.end.boot);
                if silence < LONGEST_SILENCE && !tick.slept {
                    return None;
                }
                (tick.end.boot, None)
            }
        };
        self.last = reading.and_then(|reading| reading.value);
        let (from, to) = (self.read_at, to.max(self.read_at));
        self.read_at = to;
        if self.last.is_some() {
            *self.energy.get_or_insert_default() += energy.unwrap_or_default();
        }
        if energy.is_none() {
            self.unmeasured += to - from;
        }
        self.power = energy.and_then(|energy| energy.per(to - from));
        let flow = energy.map(|energy| Flow {
            energy,
            measured: to - from,
            ..Flow::default()
        });
        self.window
            .push(tick.end.boot, flow.unwrap_or_default(), tick.window);
        Some(Stretch {
            from,
            to,
            energy,
            is_watched: was_present && !tick.is_late && to - from <= LONGEST_INTEGRATED,
        })
    }

    fn gain(&self, reading: &DeviceReading, slept: bool) -> Result<Option<Microjoules>, Check> {
        let time = reading.at - self.read_at;
        let (energy, longest) = match self.last.zip(reading.value) {
            Some((Metered::Power(earlier), Metered::Power(now))) => (
                Microwatts(earlier.0.midpoint(now.0)).during(time),
                LONGEST_INTEGRATED,
            ),
            Some((
                Metered::Count {
                    energy: earlier,
                    origin: began,
                },
                Metered::Count { energy, origin },
            )) if began == origin => {
                if energy < earlier {
                    return Err(Check::Power);
                }
                let own = reading.gpu.as_ref().and_then(|gpu| gpu.longest_unread);
                (energy - earlier, own.unwrap_or(LONGEST_COUNTED))
            }
            _ => return Ok(None),
        };
        if slept || time > longest {
            Err(Check::Gap)
        } else if !reading.can_gain(energy, time) {
            Err(Check::Power)
        } else {
            Ok(Some(energy))
        }
    }

    pub fn view(&self) -> DeviceView {
        DeviceView {
            name: self.name.clone(),
            energy: self.energy,
            unmeasured: self.unmeasured,
            power: self.window.flow().power(),
            limit: self.limit,
        }
    }
}
