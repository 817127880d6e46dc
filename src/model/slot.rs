//! The quarter hours, in UTC, by which a node's journal and the history keep usage. Prices and
//! carbon intensities change at most that often, and every time zone's midnight begins one.

use std::ops::Range;

use super::UnixMicros;

/// A quarter hour, counted from the start of 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(pub i64);

impl Slot {
    pub const SECONDS: i64 = 900;

    pub fn containing(time: UnixMicros) -> Self {
        Self::containing_second((time.0 / 1_000_000) as i64)
    }

    pub fn containing_second(unix_seconds: i64) -> Self {
        Self(unix_seconds.div_euclid(Self::SECONDS))
    }

    pub fn start(self) -> UnixMicros {
        UnixMicros::from_secs(self.seconds().start.max(0) as u64)
    }

    /// The start and end of several slots, in Unix seconds.
    pub fn seconds_of(slots: &Range<Self>) -> Range<i64> {
        slots.start.seconds().start..slots.end.seconds().start
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// Its start and end in Unix seconds.
    pub fn seconds(self) -> Range<i64> {
        self.0 * Self::SECONDS..(self.0 + 1) * Self::SECONDS
    }
}
