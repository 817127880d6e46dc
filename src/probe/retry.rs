//! A timer for work that is too costly to repeat at every sample, such as opening a perf counter
//! that was refused, or searching for devices and cgroups that may have appeared.
//!
//! The caller passes the time since boot, so tests can move the clock.

use crate::model::Micros;

/// The usual wait before trying again. A kernel module may be loaded, or file descriptors freed,
/// after jobwatt has started.
pub const RETRY_INTERVAL: Micros = Micros::from_secs(60);

/// Allows an attempt at once, and then one attempt in each `interval`.
#[derive(Clone, Copy, Debug)]
pub struct RetryTimer {
    /// Changing it also shortens or lengthens a wait that has begun.
    pub interval: Micros,
    last_attempt: Option<Micros>,
}

impl Default for RetryTimer {
    fn default() -> Self {
        Self::every(RETRY_INTERVAL)
    }
}

impl RetryTimer {
    pub const fn every(interval: Micros) -> Self {
        Self {
            interval,
            last_attempt: None,
        }
    }

    /// A timer whose first attempt is due `interval` after `now`.
    pub const fn waiting(interval: Micros, now: Micros) -> Self {
        Self {
            interval,
            last_attempt: Some(now),
        }
    }

    pub fn is_due(self, now: Micros) -> bool {
        (self.last_attempt).is_none_or(|last| now - last >= self.interval)
    }

    /// Whether no wait has begun.
    pub fn is_unused(self) -> bool {
        self.last_attempt.is_none()
    }

    /// Begins a new wait at `now`.
    pub fn restart(&mut self, now: Micros) {
        self.last_attempt = Some(now);
    }

    /// Returns whether an attempt is due, and if so begins the wait for the next.
    pub fn restart_if_due(&mut self, now: Micros) -> bool {
        let is_due = self.is_due(now);
        if is_due {
            self.restart(now);
        }
        is_due
    }

    /// Ends the wait early.
    pub fn make_due(&mut self) {
        self.last_attempt = None;
    }
}
