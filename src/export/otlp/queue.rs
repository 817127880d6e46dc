//! Keeps the final values of jobs and steps until an OTLP collector has received them.
//!
//! The queue receives every snapshot, which is all the values from one reading of a node or one
//! poll of Slurm. An ended job or step stays in the snapshots only for a while. If it leaves with
//! values that were never delivered, the queue keeps a copy, which then *waits*. Each push sends
//! the latest snapshot with waiting copies added. So a collector's outage loses no totals, unless
//! more than [`MAX_UNDELIVERED`] would have to wait. An *entry* is the values of one job or step.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::resendable::{EntryKey, Resendable};
use super::status::PushStatusHandle;
use crate::sampler::SnapshotPublisher;

/// The most jobs and steps that are kept for a collector. They take about 3 MB.
pub const MAX_UNDELIVERED: usize = 10_000;

pub struct PushQueue<S: Resendable> {
    /// The publishing thread waits for this lock, so it is never held during I/O.
    state: Mutex<QueueState<S>>,
    status: PushStatusHandle,
}

struct QueueState<S: Resendable> {
    latest: Option<Arc<S>>,
    /// The last snapshot of a node of `jobwatt demo` that has powered down, and so has no `latest`.
    before_power_down: Option<Arc<S>>,
    /// The last snapshot that the collector received in full.
    delivered: Option<Arc<S>>,
    /// The jobs and steps that have left the snapshot and are still to be delivered.
    waiting: BTreeMap<EntryKey, S::Entry>,
}

impl<S: Resendable> PushQueue<S> {
    /// Makes a queue that receives every later snapshot of `publisher`. Jobs and steps that do not
    /// fit into the queue are counted as dropped in `status`.
    pub fn subscribe(publisher: &mut SnapshotPublisher<S>, status: PushStatusHandle) -> Arc<Self> {
        let state = Mutex::new(QueueState {
            latest: None,
            before_power_down: None,
            delivered: None,
            waiting: BTreeMap::new(),
        });
        let queue = Arc::new(Self { state, status });
        let subscriber = queue.clone();
        publisher.subscribe(move |snapshot| subscriber.receive(snapshot));
        queue
    }

    fn state(&self) -> MutexGuard<'_, QueueState<S>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn receive(&self, new: Option<Arc<S>>) {
        let mut state = self.state();
        let old = std::mem::replace(&mut state.latest, new.clone());
        match (old, new) {
            (Some(old), Some(new)) => {
                state.keep_removed_entries(&old, &new);
                let dropped = drop_excess(&mut state.waiting, EntryKey::is_step);
                self.status.add_dropped(dropped as u64);
            }
            (Some(old), None) => state.before_power_down = Some(old),
            (None, _) => {}
        }
    }

    /// Returns a simulated node's last snapshot, once after each time that it has powered down.
    pub fn take_snapshot_before_power_down(&self) -> Option<Arc<S>> {
        self.state().before_power_down.take()
    }

    /// Returns the latest snapshot with up to `max_waiting` of the waiting jobs and steps added,
    /// lowest ids first. The limit is exceeded where it would separate a job from its steps.
    pub fn snapshot_to_push(&self, max_waiting: usize) -> Option<Arc<S>> {
        let mut state = self.state();
        let mut snapshot = state.latest.clone()?;
        // A requeued job that is back in the snapshot has totals that include its earlier runs.
        (state.waiting).retain(|&key, _| snapshot.entry(key).is_none());
        if !state.waiting.is_empty() {
            let waiting = state.waiting.iter().enumerate();
            let added =
                waiting.take_while(|&(count, (key, _))| count < max_waiting || key.is_step());
            let added = added.map(|(_, (&key, entry))| (key, entry.clone()));
            // This copies the snapshot, which HTTP responses go on reading unchanged.
            Arc::make_mut(&mut snapshot).put_back(added.collect());
        }
        Some(snapshot)
    }

    /// Notes that the collector has received `pushed`, which came from [`Self::snapshot_to_push`].
    /// An entry that changed while the push was under way stays in the queue.
    pub fn mark_delivered(&self, pushed: Arc<S>) {
        let mut state = self.state();
        (state.waiting).retain(|&key, entry| pushed.entry(key).as_ref() != Some(entry));
        state.delivered = Some(pushed);
    }

    /// Returns the latest snapshot with all waiting entries added. Also returns the keys of its
    /// entries that the collector has not received, leaving out those that fail `is_wanted`.
    pub fn undelivered(&self, is_wanted: fn(&S::Entry) -> bool) -> Option<(Arc<S>, Vec<EntryKey>)> {
        let snapshot = self.snapshot_to_push(usize::MAX)?;
        let delivered = self.state().delivered.clone();
        let is_undelivered = |&key: &EntryKey| {
            let entry = snapshot.entry(key).filter(is_wanted);
            entry.is_some() && entry != delivered.as_ref().and_then(|pushed| pushed.entry(key))
        };
        let keys = snapshot.keys().filter(is_undelivered).collect();
        Some((snapshot, keys))
    }
}

impl<S: Resendable> QueueState<S> {
    /// Queues each job and step that `old` has and `new` lacks, unless its values were delivered.
    fn keep_removed_entries(&mut self, old: &S, new: &S) {
        let mut new_keys = new.keys().peekable();
        for key in old.keys() {
            while new_keys.next_if(|&other| other < key).is_some() {}
            if new_keys.peek() == Some(&key) {
                continue;
            }
            let delivered = self.delivered.as_ref().and_then(|pushed| pushed.entry(key));
            // A step can be sent only with its job, so a delivered job is kept for its steps.
            let is_needed =
                |entry: &S::Entry| delivered.as_ref() != Some(entry) || self.has_steps_waiting(key);
            match old.entry(key).filter(is_needed) {
                Some(entry) => self.waiting.insert(key, entry),
                None => self.waiting.remove(&key),
            };
        }
    }

    fn has_steps_waiting(&self, key: EntryKey) -> bool {
        let mut later = self.waiting.range((Bound::Excluded(key), Bound::Unbounded));
        !key.is_step() && later.next().is_some_and(|(next, _)| next.job == key.job)
    }
}

/// Cuts `entries` down to [`MAX_UNDELIVERED`], and returns how many were dropped. Steps are dropped
/// before jobs, because a job's totals include its steps. The lowest ids, which are the oldest, are
/// dropped first.
pub fn drop_excess<K: Ord + Clone, V>(
    entries: &mut BTreeMap<K, V>,
    is_step: fn(&K) -> bool,
) -> usize {
    let excess = entries.len().saturating_sub(MAX_UNDELIVERED);
    let steps = entries.keys().filter(|key| is_step(key));
    let jobs = entries.keys().filter(|key| !is_step(key));
    for key in Vec::from_iter(steps.chain(jobs).take(excess).cloned()) {
        entries.remove(&key);
    }
    excess
}
