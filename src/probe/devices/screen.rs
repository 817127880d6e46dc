//! What goes wrong alike with every kind of device: sentinels, counters that stand still or
//! leap, and vanishing.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Answer;
use crate::model::{DeviceReading, GpuState, Metered, Micros, Problem, Streak};

/// They all draw power, so a counter that stands still this long is stale.
const STALE_AFTER: Micros = Micros::from_secs(5);

/// A GPU's counter moves in steps. Up to this, one that waits for the next keeps pace with the other GPUs.
const BETWEEN_STEPS: Micros = Micros::from_millis(250);

#[derive(Default)]
pub struct Screen {
    /// Each device's last reading that had something new.
    known: BTreeMap<Arc<str>, DeviceReading>,
    /// Of each counter's readings that the ledger will leave out.
    streaks: BTreeMap<Arc<str>, Streak>,
    has_counted: bool,
    has_integrated: bool,
}

impl Screen {
    pub fn method(&self) -> &'static str {
        match (self.has_integrated, self.has_counted) {
            (true, _) => "integrated",
            (_, true) => "counter",
            _ => "none",
        }
    }

    pub fn apply(&mut self, answer: &mut Answer) {
        let mut readings = std::mem::take(&mut answer.readings);
        for (name, last) in &self.known {
            if readings.iter().all(|reading| reading.name != *name) {
                answer.is_absent = false;
                answer.report(Problem::new(
                    format_args!("{name} has gone"),
                    "Look in the kernel log. If it was taken away on purpose, restart jobwatt.",
                ));
                let gpu = last.gpu.as_ref().map(|_| GpuState::default());
                readings.push(DeviceReading {
                    name: name.clone(),
                    at: answer.asked.0,
                    value: None,
                    gpu,
                });
            }
        }
        readings.retain_mut(|reading| self.is_news(reading, answer));
        answer.readings = readings;
    }

    fn is_news(&mut self, reading: &mut DeviceReading, answer: &mut Answer) -> bool {
        let name = reading.name.clone();
        match reading.value {
            Some(Metered::Power(power)) if power.is_zero() || power > reading.ceiling() => {
                reading.value = None;
                answer.report(Problem::new(
                    format_args!("{name} reads {:.0} W, which cannot be true", power.watts()),
                    match reading.gpu {
                        Some(_) => "Its energy is unknown. Look in the kernel log for its driver.",
                        None => "Its energy is unknown. Enable power monitoring in the firmware, or update it.",
                    },
                ));
            }
            Some(Metered::Power(_)) => self.has_integrated = true,
            Some(Metered::Count { .. }) => {
                self.has_counted = true;
                if let Some(last) = self
                    .known
                    .get(&name)
                    .filter(|last| last.value == reading.value)
                {
                    let still = reading.at - last.at;
                    if still < STALE_AFTER {
                        return reading.gpu.is_some() && still < BETWEEN_STEPS;
                    }
                    reading.value = None;
                    answer.report(Problem::new(
                        format_args!("the counter of {name} stands still"),
                        "Its energy is unknown until it moves. Reset the device or its controller.",
                    ));
                    return true;
                }
            }
            None => {}
        }
        self.check_gain(reading, answer);
        self.known.insert(name, reading.clone());
        true
    }

    fn check_gain(&mut self, reading: &DeviceReading, answer: &mut Answer) {
        let Some(last) = self.known.get(&reading.name) else {
            return;
        };
        let count = |reading: &DeviceReading| match reading.value? {
            Metered::Count { energy, origin } => Some((energy, origin)),
            Metered::Power(_) => None,
        };
        let Some(((earlier, began), (energy, origin))) = count(last).zip(count(reading)) else {
            return;
        };
        let streak = self.streaks.entry(reading.name.clone()).or_default();
        let (gain, time) = (energy - earlier, reading.at - last.at);
        let what = if began != origin || energy < earlier {
            streak.reject(reading.at);
            (streak.is_lasting()).then(|| "keeps falling or starting again".to_owned())
        } else if reading.can_gain(gain, time) {
            streak.accept();
            None
        } else {
            streak.reject(reading.at);
            streak.is_lasting_or_all().then(|| {
                let watts = gain.per(time).unwrap_or_default().watts();
                let ceiling = reading.ceiling().watts();
                format!("implies {watts:.0} W, over its ceiling of {ceiling:.0} W")
            })
        };
        if let Some(what) = what {
            answer.report(Problem::new(
                format_args!("the counter of {} {what}", reading.name),
                "Its energy is unknown. Update its driver and firmware, or reset the device.",
            ));
        }
    }
}
