//! The time between two *samples*, which are jobwatt's periodic readings of the node's meters and
//! cgroups. The constants are the delays that the accounting of jobs' usage allows for.

use crate::model::{Micros, Moment};

/// How far the kernel's counts of CPU time can lag. It adds to them at scheduler ticks, which on
/// `nohz_full` CPUs are a second apart.
pub const KERNEL_CPU_TIME_LAG: Micros = Micros::from_secs(1);
/// A sample that is more than this behind its schedule means that jobwatt was down or stalled.
pub const MAX_SAMPLE_DELAY: Micros = Micros::from_secs(2);
/// A *stall* is a time in which jobwatt was stopped or got no CPU. One that is no longer than this
/// does not count.
pub const STALL_THRESHOLD: Micros = Micros::from_secs(3);

/// The time from one sample to the next. After a restart, it includes the time that jobwatt was
/// down.
#[derive(Clone, Copy, Debug)]
pub struct SampleInterval {
    /// The time of the earlier sample, since boot.
    pub start: Micros,
    /// The time of the later sample, both since boot (`boot`) and as a Unix time.
    pub end: Moment,
    /// Whether the machine was suspended during the interval, which can reset hardware counters.
    pub had_suspend: bool,
    /// Whether the interval is so long that jobwatt must have been down, stalled or unable to read
    /// cgroups during it.
    pub is_unwatched: bool,
    /// The time over which the gauges of power and clock rate are averaged, from `--power.window`.
    pub window: Micros,
}

impl SampleInterval {
    pub fn length(self) -> Micros {
        self.end.boot - self.start
    }
}
