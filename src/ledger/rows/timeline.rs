//! Places each sample interval on the wall clock, by which rows are dated.
//!
//! The time since boot says how much time has really passed. If the wall clock has moved by another
//! amount, it was set. The interval is then counted back from the new time, so that no energy lands
//! in time that did not pass.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::model::{Micros, Moment, Slot, UnixMicros};

/// The two clocks are read one after the other, so a difference up to this is not taken for a step.
const JITTER: Micros = Micros::from_secs(1);
/// Each step of the clock closes all rows. After this many in a quarter of an hour, the rows keep
/// their own time for the rest of it, so that two time daemons that fight cannot fill the journal.
const MOST_STEPS: u32 = 6;
/// A longer interval gets rows only for its last part, which bounds the rows of one sample.
const LONGEST_INTERVAL: Micros = Micros::from_secs(32 * 86_400);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RowTimeline {
    /// Where the last interval ended.
    pub at: Moment,
    /// A quarter hour since boot, and the number of steps that were followed in it.
    #[serde(skip)]
    steps: (u64, u32),
}

pub struct RowInterval {
    pub wall: Range<UnixMicros>,
    boot: Range<Micros>,
    /// This is set if it does not begin where the last one ended, and says how far the clock was
    /// set forward.
    pub after_break: Option<Micros>,
}

impl RowTimeline {
    pub fn starting_at(at: Moment) -> Self {
        Self { at, steps: (0, 0) }
    }

    pub fn advance(&mut self, now: Moment) -> RowInterval {
        let before = self.at;
        let passed = UnixMicros((now.boot - before.boot).0);
        let expected = before.wall + passed;
        let (mut wall, mut after_break) = (before.wall..now.wall.max(before.wall), None);
        if expected.0.abs_diff(now.wall.0) > JITTER.0 {
            if self.may_follow_step(now.boot) {
                wall = now.wall - passed..now.wall;
                after_break = Some(wall.start.since(before.wall));
            } else {
                wall.end = expected;
            }
        }
        if wall.end.since(wall.start) > LONGEST_INTERVAL {
            wall.start = wall.end - UnixMicros(LONGEST_INTERVAL.0);
            after_break = Some(Micros::ZERO);
        }
        self.at = Moment {
            boot: now.boot,
            wall: wall.end,
        };
        RowInterval {
            wall,
            boot: before.boot..now.boot,
            after_break,
        }
    }

    fn may_follow_step(&mut self, now: Micros) -> bool {
        let period = now.0 / Micros::from_secs(Slot::SECONDS as u64).0;
        let so_far = if self.steps.0 == period {
            self.steps.1
        } else {
            0
        };
        self.steps = (period, so_far.saturating_add(1));
        so_far < MOST_STEPS
    }
}

impl RowInterval {
    pub fn length(&self) -> Micros {
        self.wall.end.since(self.wall.start)
    }

    /// The part of the interval that lies between two times since boot.
    pub fn part(&self, boot: &Range<Micros>) -> Range<UnixMicros> {
        let on_wall = |time: Micros| match time <= self.boot.start {
            true => self.wall.start,
            false => (self.wall.end - UnixMicros((self.boot.end - time).0)).max(self.wall.start),
        };
        on_wall(boot.start)..on_wall(boot.end.max(boot.start))
    }
}
