//! Remembers the power that one RAPL meter showed under different *mixes*. A mix is a stretch of
//! time in which the socket was awake and its load stayed the same, as when a set of jobs runs
//! steadily. Each counts once, so a month at full load weighs no more than a minute at half load.
//!
//! Old mixes make way for new ones, which is how a lasting change is followed.

use serde::{Deserialize, Serialize};

use super::load::{ObservedInterval, SocketLoad};
use crate::model::Micros;

/// A mix is remembered once it has lasted this many samples, or two that cover `TIME_NEEDED`.
const SAMPLES_NEEDED: u32 = 3;
const TIME_NEEDED: Micros = Micros::from_secs(5);
/// A longer sample may hide many loads, so its time counts for nothing.
const LONGEST_TIMED_SAMPLE: Micros = Micros::from_secs(6);
/// A mix's means are over about this many of its latest samples.
const SAMPLES_AVERAGED: u32 = 60;
/// A load that changes at every sample never makes a mix. This many such samples together count as
/// one, as do a fifth as many that cover `UNSTEADY_TIME`.
const UNSTEADY_SAMPLES: u32 = 30;
const UNSTEADY_TIME: Micros = Micros::from_millis(29_500);

/// A mix is forgotten at this age, which grows by 1 with each newer mix.
const MAX_AGE: f32 = 48.0;
/// It grows by this much instead if the newer mix has the same load, so that no load has more than
/// four mixes.
const AGE_AT_SAME_LOAD: f32 = MAX_AGE / 4.0;
/// It grows by only this much if the newer mix keeps a larger fraction of the cores busy, by over
/// `MUCH_BUSIER`. A full socket says little about the floor, so it must not soon push out the light
/// loads that do.
const AGE_AT_HEAVIER_LOAD: f32 = 0.125;
const MUCH_BUSIER: f32 = 0.5;
const MAX_MIXES: usize = 64;
/// Two mixes have the same power if they differ by less than this fraction.
const SAME_POWER: f32 = 0.02;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mix {
    pub load: SocketLoad,
    pub watts: f32,
    /// The standard error of `watts`, from the scatter of its samples and from any sleep in them.
    pub error: f32,
    /// About how many newer mixes there have been that could take its place.
    pub age: f32,
}

impl Mix {
    pub fn of_one(interval: &ObservedInterval) -> Self {
        Self {
            load: interval.load,
            watts: interval.watts() as f32,
            error: (interval.watts() * interval.wakefulness.error_from_sleep()) as f32,
            age: 0.0,
        }
    }

    pub fn with_watts(self, watts: f32) -> Self {
        Self { watts, ..self }
    }
}

/// A mix that is still going on.
#[derive(Clone, Copy, Debug)]
struct GrowingMix {
    mean: Mix,
    variance: f32,
    /// The mean error from sleep, which more samples do not make smaller.
    sleep_error: f32,
    samples: u32,
    /// Time in which jobwatt was down or stalled is left out.
    time: Micros,
}

impl GrowingMix {
    fn add_to(mix: &mut Option<Self>, interval: &ObservedInterval) -> Self {
        let new = Mix::of_one(interval);
        let mix = mix.get_or_insert(Self {
            mean: new,
            variance: 0.0,
            sleep_error: 0.0,
            samples: 0,
            time: Micros::ZERO,
        });
        mix.samples = mix.samples.wrapping_add(1).max(1);
        if interval.is_watched && interval.time <= LONGEST_TIMED_SAMPLE {
            mix.time += interval.time;
        }
        let step = 1.0 / mix.samples.min(SAMPLES_AVERAGED) as f32;
        // A power that is more than 50% away from the mean counts as just 50% away.
        let half = mix.mean.watts / 2.0;
        let deviation = (new.watts - mix.mean.watts).max(-half).min(half);
        mix.mean.load.move_towards(&new.load, step);
        mix.mean.watts += deviation * step;
        mix.variance = (1.0 - step) * (mix.variance + step * deviation * deviation);
        mix.sleep_error += (new.error - mix.sleep_error) * step;
        mix.mean.error = mix.sleep_error + (mix.variance * step / (1.0 - step).max(step)).sqrt();
        *mix
    }

    fn has_lasted(&self) -> bool {
        self.samples >= SAMPLES_NEEDED || (self.samples > 1 && self.time >= TIME_NEEDED)
    }

    /// Each change to the remembered mixes costs a new fit, so a long mix is copied there rarely.
    fn is_due(&self) -> bool {
        let samples = self.samples;
        matches!(samples, 3..=6 | 12 | 24) || samples.is_multiple_of(SAMPLES_AVERAGED)
    }
}

/// What an interval did to the remembered mixes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MixChange {
    Nothing,
    NewestUpdated,
    /// The newest was updated, and has lasted for another `SAMPLES_AVERAGED` samples.
    NewestLasted,
    Added,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct MixHistory {
    /// The oldest comes first.
    mixes: Vec<Mix>,
    #[serde(skip)]
    current: Option<GrowingMix>,
    /// The mean of the samples since the last mix that lasted long enough.
    #[serde(skip)]
    unsteady: Option<GrowingMix>,
}

impl MixHistory {
    pub fn all(&self) -> &[Mix] {
        &self.mixes
    }

    pub fn keep_newest(&mut self, count: usize) {
        self.mixes.drain(..self.mixes.len().saturating_sub(count));
    }

    /// Ends the current mix, because the socket may have slept or cannot be measured.
    pub fn interrupt(&mut self) {
        self.current = None;
    }

    /// Takes an interval in which the socket was probably awake throughout.
    pub fn add(&mut self, interval: &ObservedInterval) -> MixChange {
        (self.current).take_if(|mix| !mix.mean.load.is_like(&interval.load));
        let was_remembered = self.current.is_some_and(|mix| mix.has_lasted());
        let current = GrowingMix::add_to(&mut self.current, interval);
        match (was_remembered, self.mixes.last_mut()) {
            (false, _) if current.has_lasted() => self.remember(current.mean),
            (false, _) => self.add_unsteady(interval),
            (_, Some(newest)) if current.is_due() => {
                *newest = current.mean;
                match current.samples >= SAMPLES_AVERAGED {
                    true => MixChange::NewestLasted,
                    false => MixChange::NewestUpdated,
                }
            }
            _ => MixChange::Nothing,
        }
    }

    fn add_unsteady(&mut self, interval: &ObservedInterval) -> MixChange {
        if !interval.wakefulness.is_surely_awake() {
            return MixChange::Nothing;
        }
        let mix = GrowingMix::add_to(&mut self.unsteady, interval);
        let is_long = mix.samples >= UNSTEADY_SAMPLES / 5 && mix.time >= UNSTEADY_TIME;
        match is_long || mix.samples >= UNSTEADY_SAMPLES {
            true => self.remember(mix.mean),
            false => MixChange::Nothing,
        }
    }

    fn remember(&mut self, new: Mix) -> MixChange {
        self.unsteady = None;
        let is_repeat = |old: &Mix| {
            let tolerance = SAME_POWER * new.watts + 2.0 * (old.error + new.error);
            old.load.is_like(&new.load) && (old.watts - new.watts).abs() <= tolerance
        };
        // A job that alternates between two phases repeats the same two mixes, which must not push
        // out all the others.
        let repeated = self.mixes.iter().position(is_repeat);
        if let Some(index) = repeated {
            self.mixes.remove(index);
        }
        self.mixes.retain_mut(|old| {
            old.age += match old.load.is_like(&new.load) {
                true => AGE_AT_SAME_LOAD,
                false if repeated.is_some() => 0.0,
                false if new.load.fraction > old.load.fraction + MUCH_BUSIER => AGE_AT_HEAVIER_LOAD,
                false => 1.0,
            };
            old.age < MAX_AGE
        });
        let oldest =
            (0..self.mixes.len()).max_by(|&a, &b| self.mixes[a].age.total_cmp(&self.mixes[b].age));
        if let Some(index) = oldest.filter(|_| self.mixes.len() >= MAX_MIXES) {
            self.mixes.remove(index);
        }
        self.mixes.push(new);
        MixChange::Added
    }
}
