//! How often a node is read, and the changes for which it is read sooner.

use super::{Micros, Moment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SamplingMode {
    /// The default. A steady node is read every [`Self::STEADY_INTERVAL`], and a changing one more
    /// often. Counters whose reading interrupts a CPU are read less often.
    Adaptive,
    /// With `--sample.interval`, everything is read once in each such time.
    Fixed(Micros),
}

impl SamplingMode {
    /// It divides the usual scrape intervals, so that each scrape covers the same time.
    pub const STEADY_INTERVAL: Micros = Micros::from_secs(5);
    /// How often the default mode reads what would be lost by waiting for the next sample.
    pub const FAST_INTERVAL: Micros = Micros::from_secs(1);
    /// The sampler wakes at least this often, whatever the interval. A steady node's samples are
    /// never further apart.
    pub const LONGEST_SLEEP: Micros = Micros::from_secs(6);

    /// The time between two samples that are published.
    pub fn interval(self) -> Micros {
        match self {
            Self::Adaptive => Self::STEADY_INTERVAL,
            Self::Fixed(interval) => interval,
        }
    }
}

/// A change after which the node's power is likely to differ, or to be someone else's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeChange {
    StepStartedOrEnded,
    GpuProcessStarted,
    JobStartedOrEnded,
}

impl Moment {
    /// The first time since boot, from `earliest` on, at which the wall clock shows a multiple of
    /// `period`. Nodes that wake at such times all wake together.
    pub fn next_wall_boundary(self, period: Micros, earliest: Micros) -> Micros {
        let earliest = earliest.max(self.boot);
        let wall = self.wall.0.saturating_add((earliest - self.boot).0);
        earliest + Micros((period.0 - wall % period.0) % period.0)
    }
}
