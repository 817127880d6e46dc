//! The kernel's clocks.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::model::{Micros, Moment, UnixMicros, scale};

fn read(clock: ClockId) -> Micros {
    let time = Duration::try_from(clock_gettime(clock));
    time.unwrap_or_default().into()
}

pub fn since_boot() -> Micros {
    read(ClockId::Boottime)
}

pub fn now() -> Moment {
    Moment {
        boot: since_boot(),
        wall: UnixMicros(read(ClockId::Realtime).0),
    }
}

/// Being descheduled between the two reads would look like a suspend, so the lesser of two counts.
pub fn suspended() -> Micros {
    let once = || {
        let awake = read(ClockId::Monotonic);
        since_boot() - awake
    };
    once().min(once())
}

pub fn thread_cpu_time() -> Micros {
    read(ClockId::ThreadCPUTime)
}

pub fn process_cpu_time() -> Micros {
    read(ClockId::ProcessCPUTime)
}

/// The unit of `/proc` and of `cpuacct.stat`, which is not `CONFIG_HZ` and not always 100.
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
