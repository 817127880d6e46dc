//! Noticing that the sampling thread is stuck in a read. It sleeps for as long as all is well.

use std::io;
use std::os::fd::OwnedFd;
use std::thread;
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::probe::guard::Pulse;

const POLL: Duration = Duration::from_millis(100);
/// Polls, not elapsed time: a process that was stopped or starved is not stuck in a read.
const POLLS_UNTIL_STUCK: u32 = 9;

pub struct Alarm(OwnedFd);

/// While this lives, the watchdog wakes now and then to look.
pub struct Armed<'a>(&'a Alarm, &'a Pulse);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        Ok(Self(timerfd_create(
            TimerfdClockId::Monotonic,
            TimerfdFlags::CLOEXEC,
        )?))
    }

    pub fn arm<'a>(&'a self, pulse: &'a Pulse) -> Armed<'a> {
        self.set(POLL);
        Armed(self, pulse)
    }

    fn set(&self, period: Duration) {
        let period = Timespec::try_from(period).unwrap_or_default();
        let timer = Itimerspec {
            it_interval: period,
            it_value: period,
        };
        // It fails only for a bad descriptor or period.
        _ = timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &timer);
    }

    /// Returns once the thread with this pulse has been abandoned in a read.
    pub fn wait_for_hang(&self, pulse: &Pulse) {
        loop {
            _ = rustix::io::read(&self.0, &mut [0; 8]);
            let Some(call) = pulse.call_in_progress() else {
                continue;
            };
            let still_in_call = |_| {
                thread::sleep(POLL);
                pulse.call_in_progress() == Some(call)
            };
            if (0..POLLS_UNTIL_STUCK).all(still_in_call) && pulse.abandon(call) {
                return;
            }
        }
    }
}

impl Drop for Armed<'_> {
    fn drop(&mut self) {
        // After a hang the alarm belongs to another thread.
        if !self.1.is_abandoned() {
            self.0.set(Duration::ZERO);
        }
    }
}
