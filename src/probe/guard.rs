//! Surviving a read that never returns.
//!
//! Sources are read on the sampler's own thread, which costs no extra wake-up. Each sits behind a
//! [`Guarded`]. If the thread sticks inside one, a watchdog abandons it there and starts another,
//! which finds that source taken and goes on with the rest.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, TryLockError};
use std::time::{Duration, Instant};

use crate::model::Problem;

const ABANDONED: u64 = u64::MAX;
const LONGEST_REST: Duration = Duration::from_secs(60);

/// One thread's progress: a count that is odd while the thread is inside a guard.
#[derive(Debug, Default)]
pub struct Pulse(AtomicU64);

/// Names one call into a guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call(u64);

impl Pulse {
    pub fn call_in_progress(&self) -> Option<Call> {
        Some(Call(self.0.load(SeqCst))).filter(|call| call.0 % 2 == 1)
    }

    /// Succeeds only if the thread is still in that call, so that two never work at once.
    pub fn abandon(&self, call: Call) -> bool {
        (self.0.compare_exchange(call.0, ABANDONED, SeqCst, SeqCst)).is_ok()
    }

    /// An abandoned thread must stop without touching anything more.
    pub fn is_abandoned(&self) -> bool {
        self.0.load(SeqCst) == ABANDONED
    }

    fn step(&self) -> bool {
        let next = |count: u64| (count != ABANDONED).then(|| count + 1);
        self.0.fetch_update(SeqCst, SeqCst, next).is_ok()
    }
}

#[derive(Debug)]
pub struct Guarded<T>(Mutex<Inner<T>>);

#[derive(Debug)]
struct Inner<T> {
    source: T,
    /// A source that is slow again and again is left alone for longer each time.
    next_rest: Duration,
    resting_until: Option<Instant>,
}

impl<T> Guarded<T> {
    pub fn new(source: T) -> Self {
        Self(Mutex::new(Inner {
            source,
            next_rest: Duration::ZERO,
            resting_until: None,
        }))
    }

    /// `None` if the source hangs, or if this thread was abandoned.
    pub fn with<R>(&self, pulse: &Pulse, read: impl FnOnce(&mut T) -> R) -> Option<R> {
        let mut inner = match self.0.try_lock() {
            Ok(inner) => inner,
            Err(TryLockError::WouldBlock | TryLockError::Poisoned(_)) => return None,
        };
        if inner.resting_until.is_some_and(|end| Instant::now() < end) || !pulse.step() {
            return None;
        }
        let result = read(&mut inner.source);
        if pulse.step() {
            (inner.next_rest, inner.resting_until) = (Duration::ZERO, None);
            return Some(result);
        }
        inner.resting_until = Some(Instant::now() + inner.next_rest);
        inner.next_rest = (inner.next_rest * 2 + Duration::from_secs(5)).min(LONGEST_REST);
        None
    }
}

pub fn hang(what: impl std::fmt::Display) -> Problem {
    Problem::new(
        format_args!("{what} hangs"),
        "Look in the kernel log for a stuck driver or file system. It is taken up again once it answers.",
    )
}
