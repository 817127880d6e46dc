//! Remembers which cluster roles collect the journal, so that a node that is stopping can wait
//! until they have its last entries. On a node without a disk, those entries would otherwise be
//! lost.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::store::journal::JournalCursor;

/// No stop waits longer than this. `TimeoutStopSec` in the systemd unit allows for it.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// How much later than it has said a collector may ask.
const LATENESS: Duration = Duration::from_secs(5);
/// A site has one or two collectors, and each draws a new number when it starts.
const MOST_COLLECTORS: usize = 16;

#[derive(Default)]
pub struct RecentCollectors(HashMap<u64, LastRequest>);

struct LastRequest {
    at: Instant,
    interval: Duration,
    /// The last entry that the collector has had.
    has: Option<JournalCursor>,
}

impl RecentCollectors {
    /// `has` is the last entry that the collector had before the request, or got in the answer.
    pub fn note(&mut self, id: u64, interval: Duration, has: Option<JournalCursor>, at: Instant) {
        self.0.insert(id, LastRequest { at, interval, has });
        if self.0.len() > MOST_COLLECTORS {
            let oldest = self.0.iter().min_by_key(|(_, request)| request.at);
            let oldest = oldest.map(|(id, _)| *id);
            self.0.retain(|id, _| Some(*id) != oldest);
        }
    }

    /// Until when a stop that began at `stop` has to wait, or `None` if no collector that has asked
    /// lately lacks the entry `last`. One that has missed a single turn still counts.
    pub fn wait_until(&self, last: JournalCursor, stop: Instant) -> Option<Instant> {
        let is_awaited = |request: &&LastRequest| {
            let silence = stop.saturating_duration_since(request.at);
            silence.saturating_sub(LATENESS) <= request.interval.saturating_mul(2)
                && !request.has.is_some_and(|has| has.has_reached(last))
        };
        let intervals = self.0.values().filter(is_awaited).map(|it| it.interval);
        Some(stop + intervals.max()?.saturating_add(LATENESS).min(LONGEST_WAIT))
    }
}
