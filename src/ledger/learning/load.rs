//! What ran on a socket between two readings of the node, in the terms that explain its power.

use serde::{Deserialize, Serialize};

use crate::model::{Microjoules, Micros};

/// A CPU that is busy for this fraction of the time keeps its socket from sleeping.
const ALWAYS_BUSY: f64 = 0.9;
/// A socket is probably awake throughout if the chance that all its CPUs are idle at once is less.
const MAX_CHANCE_OF_SLEEP: f64 = 0.02;

/// A sleeping socket draws less than an awake one by up to about twice this fraction.
const SAVING_ASLEEP: f64 = 0.3;

/// Means over some time. The numbers are `f32` because dozens of loads are saved at every sample.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SocketLoad {
    /// The number of busy cores, weighted by each of the clock curve's three terms. The first term
    /// is a constant, so the first number is simply the number of busy cores.
    pub cores: [f32; 3],
    /// The fraction of the socket's cores that were busy.
    pub fraction: f32,
    /// The number of jobs that were running on it.
    pub jobs: f32,
    /// The socket's memory traffic in GB/s, if it is known.
    pub traffic: Option<f32>,
    /// What the busy cores' own meters showed, on processors that have them.
    pub core_meter_watts: Option<f32>,
    /// What the socket's DRAM drew. It is kept only for a package, on sockets that measure it.
    pub dram_watts: Option<f32>,
}

impl SocketLoad {
    /// Whether the two could be the same jobs doing the same thing.
    pub fn is_like(&self, other: &Self) -> bool {
        let near = |a: f32, b: f32, slack: f32, part: f32| (a - b).abs() <= slack + part * a.max(b);
        let is_traffic_like = match (self.traffic, other.traffic) {
            (Some(a), Some(b)) => near(a, b, 1.0, 0.15),
            (a, b) => a == b,
        };
        near(self.cores[0], other.cores[0], 0.15, 0.04)
            && near(self.cores[1], other.cores[1], 0.15, 0.04)
            && near(self.jobs, other.jobs, 0.5, 0.1)
            && is_traffic_like
            && self.core_meter_watts.is_some() == other.core_meter_watts.is_some()
    }

    /// Moves this mean towards `other` by the fraction `step`. A value that one of them lacks is
    /// unknown in the result.
    pub fn move_towards(&mut self, other: &Self, step: f32) {
        let moved = |from: f32, to: f32| from + (to - from) * step;
        let if_known = |from: Option<f32>, to: Option<f32>| Some(moved(from?, to?));
        *self = Self {
            cores: std::array::from_fn(|term| moved(self.cores[term], other.cores[term])),
            fraction: moved(self.fraction, other.fraction),
            jobs: moved(self.jobs, other.jobs),
            traffic: if_known(self.traffic, other.traffic),
            core_meter_watts: if_known(self.core_meter_watts, other.core_meter_watts),
            dram_watts: if_known(self.dram_watts, other.dram_watts),
        };
    }
}

/// What the busy times of a socket's CPUs say about whether it slept. A socket sleeps only while
/// all its CPUs are idle.
#[derive(Clone, Copy, Debug)]
pub struct Wakefulness {
    /// The fraction of the time for which the busiest CPU ran. The socket was awake at least that
    /// long.
    pub busiest: f64,
    /// The fraction of the time in which all CPUs would be idle if they ran independently.
    chance_of_sleep: f64,
}

impl Default for Wakefulness {
    fn default() -> Self {
        Self {
            busiest: 0.0,
            chance_of_sleep: 1.0,
        }
    }
}

impl Wakefulness {
    pub fn add_cpu(&mut self, busy: Micros, length: Micros) {
        let busy = (busy.0 as f64 / length.0.max(1) as f64).min(1.0);
        self.busiest = self.busiest.max(busy);
        self.chance_of_sleep *= 1.0 - busy;
    }

    pub fn is_surely_awake(self) -> bool {
        self.busiest >= ALWAYS_BUSY
    }

    /// This is wrong if the CPUs start or stop together, as when a job works in short bursts.
    pub fn is_probably_awake(self) -> bool {
        self.is_surely_awake() || self.chance_of_sleep <= MAX_CHANCE_OF_SLEEP
    }

    /// The standard error, as a fraction of the power, that comes from not knowing for how long the
    /// socket slept.
    pub fn error_from_sleep(self) -> f64 {
        match self.is_surely_awake() {
            true => 0.0,
            false => SAVING_ASLEEP * (1.0 - self.busiest),
        }
    }
}

/// One meter's energy between two readings, with what ran on its socket meanwhile.
#[derive(Clone, Copy, Debug)]
pub struct ObservedInterval {
    pub energy: Microjoules,
    pub time: Micros,
    pub load: SocketLoad,
    pub wakefulness: Wakefulness,
    /// Whether jobwatt was running throughout.
    pub is_watched: bool,
    /// Whether almost nothing ran.
    pub is_quiet: bool,
    /// Whether the meter was at the power limit that the hardware states.
    pub is_at_limit: bool,
}

impl ObservedInterval {
    pub fn watts(&self) -> f64 {
        self.energy.per(self.time).unwrap_or_default().watts()
    }
}
