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
/// No cluster role asks less often.
const LONGEST_INTERVAL: Duration = Duration::from_secs(300);
/// A site has one or two collectors.
const MOST_COLLECTORS: usize = 16;

#[derive(Default)]
pub struct RecentCollectors(HashMap<u64, LastRequest>);

struct LastRequest {
    at: Instant,
    interval: Duration,
    /// The last entry that the collector has had.
    has: Option<JournalCursor>,
}

impl LastRequest {
    /// A collector that has missed a single turn still counts.
    fn is_recent(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.at) <= 2 * self.interval + LATENESS
    }
}

impl RecentCollectors {
    /// `has` is the last entry that the collector had before the request, or got in the answer.
    pub fn note(&mut self, id: u64, interval: Duration, has: Option<JournalCursor>, at: Instant) {
        self.0.retain(|_, request| request.is_recent(at));
        // Newcomers are turned away, so that no client can push out a collector that keeps asking.
        if self.0.len() < MOST_COLLECTORS || self.0.contains_key(&id) {
            let interval = interval.min(LONGEST_INTERVAL);
            self.0.insert(id, LastRequest { at, interval, has });
        }
    }

    /// Until when a stop that began at `stop` has to wait, or `None` if no collector that has asked
    /// lately lacks the entry `last`.
    pub fn wait_until(&self, last: JournalCursor, stop: Instant) -> Option<Instant> {
        let is_awaited = |request: &&LastRequest| {
            request.is_recent(stop) && !request.has.is_some_and(|has| has.has_reached(last))
        };
        let intervals = self.0.values().filter(is_awaited).map(|it| it.interval);
        Some(stop + intervals.max()?.saturating_add(LATENESS).min(LONGEST_WAIT))
    }
}
