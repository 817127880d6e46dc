//! Reads the kernel's clocks, and converts the ticks in which `/proc` gives times.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::model::{Micros, Moment, UnixMicros, scale};

fn read(clock: ClockId) -> Micros {
    let time = Duration::try_from(clock_gettime(clock));
    time.unwrap_or_default().into()
}

/// The time since boot, including any time for which the node was suspended.
pub fn since_boot() -> Micros {
    read(ClockId::Boottime)
}

pub fn now() -> Moment {
    Moment {
        boot: since_boot(),
        wall: UnixMicros(read(ClockId::Realtime).0),
    }
}

/// How long the node has been suspended since boot: the difference between the boot clock and the
/// monotonic clock. A thread that is descheduled between reading the two would see too much, so
/// this measures twice and takes the lesser.
pub fn suspended() -> Micros {
    let once = || {
        let awake = read(ClockId::Monotonic);
        since_boot() - awake
    };
    once().min(once())
}

/// Sleeps until the wall clock next shows a multiple of `period`, so that periodic work falls at the
/// same moments on all nodes.
pub fn sleep_until_wall_boundary(period: Duration) {
    let (now, period) = (now(), Micros::from(period));
    let end = now.next_wall_boundary(period, now.boot + Micros(period.0 / 10));
    std::thread::sleep((end - now.boot).into());
}

pub fn thread_cpu_time() -> Micros {
    read(ClockId::ThreadCPUTime)
}

pub fn process_cpu_time() -> Micros {
    read(ClockId::ProcessCPUTime)
}

/// Ticks per second in `/proc` and `cpuacct.stat`. It is not `CONFIG_HZ`, and is not always 100.
#[derive(Clone, Copy, Debug)]
pub struct UserHz(pub u64);

impl UserHz {
    pub fn of_this_machine() -> Self {
        Self(rustix::param::clock_ticks_per_second())
    }

    pub fn time(self, ticks: u64) -> Micros {
        Micros(scale(ticks, 1_000_000, self.0.max(1)))
    }
}
