//! Handing snapshots to the outputs. For a push it also keeps what has ended and gone undelivered.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::departing::Departing;
use crate::model::{Problem, PushStatus, Snapshot};

/// Ended jobs and steps that wait for a collector. About 3 MB.
pub const MAX_UNDELIVERED: usize = 10_000;

/// The latest snapshot, once there is one.
pub struct Latest<S: Departing = Snapshot>(Arc<Mutex<Feed<S>>>);

struct Feed<S: Departing> {
    snapshot: Option<Arc<S>>,
    outbox: Option<Outbox<S>>,
}

struct Outbox<S: Departing> {
    status: PushStatus,
    /// The last snapshot that a collector took whole.
    delivered: Option<Arc<S>>,
    undelivered: BTreeMap<S::Key, S::Entry>,
}

impl<S: Departing> Clone for Latest<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: Departing> Latest<S> {
    /// `pushed_to` names the collector, if there is one.
    pub fn new(pushed_to: Option<&str>) -> Self {
        let outbox = pushed_to.map(|collector| Outbox {
            status: PushStatus {
                collector: collector.into(),
                ..PushStatus::default()
            },
            delivered: None,
            undelivered: BTreeMap::new(),
        });
        Self(Arc::new(Mutex::new(Feed {
            snapshot: None,
            outbox,
        })))
    }

    fn feed(&self) -> MutexGuard<'_, Feed<S>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self) -> Option<Arc<S>> {
        self.feed().snapshot.clone()
    }

    pub fn has_readers(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// `None` is a simulated node that has been switched off.
    pub fn publish(&self, mut new: Option<S>) {
        let Feed { snapshot, outbox } = &mut *self.feed();
        if let (Some(outbox), Some(new)) = (outbox, &mut new) {
            if let Some(old) = snapshot {
                outbox.keep_departed(old, new);
            }
            *new.push_status() = Some(outbox.status.clone());
        }
        *snapshot = new.map(Arc::new);
    }

    /// The latest snapshot, with the first of what has left earlier ones undelivered put back:
    /// about `most` entries, since a job's steps go with it.
    pub fn to_push(&self, most: usize) -> Option<Arc<S>> {
        let Feed { snapshot, outbox } = &mut *self.feed();
        let mut snapshot = snapshot.clone()?;
        if let Some(outbox) = outbox.as_mut().filter(|o| !o.undelivered.is_empty()) {
            // A job that has come back has resumed its totals.
            (outbox.undelivered).retain(|&key, _| snapshot.entry(key).is_none());
            let waiting = outbox.undelivered.iter().enumerate();
            let first =
                waiting.take_while(|&(count, (&key, _))| count < most || S::job(key) != key);
            let first = first.map(|(_, (&key, entry))| (key, entry.clone()));
            Arc::make_mut(&mut snapshot).put_back(first.collect());
        }
        Some(snapshot)
    }

    pub fn note_delivered(&self, pushed: Arc<S>) {
        if let Some(outbox) = &mut self.feed().outbox {
            (outbox.undelivered).retain(|&key, entry| pushed.entry(key).as_ref() != Some(entry));
            outbox.delivered = Some(pushed);
        }
    }

    /// The snapshot with all that waits put back, and the wanted jobs and steps in it whose values
    /// no collector has taken.
    pub fn undelivered(&self, is_wanted: fn(&S::Entry) -> bool) -> Option<(Arc<S>, Vec<S::Key>)> {
        let all = self.to_push(usize::MAX)?;
        let delivered = self.feed().outbox.as_ref()?.delivered.clone();
        let is_new = |&key: &S::Key| {
            let entry = all.entry(key).filter(is_wanted);
            entry.is_some() && entry != delivered.as_ref().and_then(|pushed| pushed.entry(key))
        };
        let keys = all.keys().filter(is_new).collect();
        Some((all, keys))
    }

    /// How many ended jobs and steps have been given up.
    pub fn dropped(&self) -> u64 {
        (self.feed().outbox.as_ref()).map_or(0, |outbox| outbox.status.dropped)
    }

    pub fn note_dropped(&self, count: u64) {
        if let Some(outbox) = &mut self.feed().outbox {
            outbox.status.dropped += count;
        }
    }

    /// Counts a push's requests.
    pub fn note_requests(&self, accepted: u64, failed: u64, problem: Option<Problem>) {
        let Feed { snapshot, outbox } = &mut *self.feed();
        let Some(Outbox { status, .. }) = outbox else {
            return;
        };
        status.accepted += accepted;
        status.failed += failed;
        status.problem = problem;
        if let Some(snapshot) = snapshot {
            *Arc::make_mut(snapshot).push_status() = Some(status.clone());
        }
    }
}

impl<S: Departing> Outbox<S> {
    fn keep_departed(&mut self, old: &S, new: &S) {
        let mut staying = new.keys().peekable();
        for key in old.keys() {
            while staying.next_if(|&other| other < key).is_some() {}
            if staying.peek() != Some(&key) {
                let entry = old.entry(key);
                let delivered = self.delivered.as_ref().and_then(|pushed| pushed.entry(key));
                // Steps cannot be put back without their job.
                let mut later = self
                    .undelivered
                    .range((Bound::Excluded(key), Bound::Unbounded));
                let has_steps_waiting = later.next().is_some_and(|(&next, _)| S::job(next) == key);
                match entry.filter(|entry| has_steps_waiting || delivered.as_ref() != Some(entry)) {
                    Some(entry) => self.undelivered.insert(key, entry),
                    None => self.undelivered.remove(&key),
                };
            }
        }
        let excess = self.undelivered.len().saturating_sub(MAX_UNDELIVERED);
        if excess > 0 {
            // Steps go first, since their jobs hold their usage too. Lower ids are older.
            let keys = || self.undelivered.keys().copied();
            let in_order = keys()
                .filter(|&key| S::job(key) != key)
                .chain(keys().filter(|&key| S::job(key) == key));
            for key in in_order.take(excess).collect::<Vec<_>>() {
                self.undelivered.remove(&key);
            }
            self.status.dropped += excess as u64;
        }
    }
}
