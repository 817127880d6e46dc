//! Keeps the final values of jobs and steps until an OTLP collector has received them.
//!
//! The queue receives every snapshot, which is all the values from one reading of a node or one
//! poll of Slurm. An ended job or step stays in the snapshots only for a while. If it leaves with
//! values that were never delivered, the queue keeps a copy, which then *waits*. Each push sends
//! the latest snapshot with waiting copies added. So a collector's outage loses no totals, unless
//! more than [`MAX_UNDELIVERED`] would have to wait. An *entry* is the values of one job or step.
//!
//! A requeued job's *runs* (starts) share its series, so one push can carry only one of them. Each
//! run may have another owner, and only a snapshot from its time says which, and where it lies on
//! the job's counters. So a run that was not delivered waits too, and is pushed in the place of the
//! later runs until it has been.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::resendable::{EntryKey, Resendable};
use super::status::PushStatusHandle;
use crate::model::{JobId, UnixMicros};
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
        if let Some(old) = old {
            state.keep_removed_entries(&old, new.as_deref());
            if new.is_none() {
                state.before_power_down = Some(old);
            }
        }
        // The snapshot's values of an entry are at least as new as those that wait.
        for key in new.iter().flat_map(|new| new.keys()) {
            state.waiting.remove(&key);
        }
        let dropped = drop_excess(&mut state.waiting, EntryKey::is_step);
        self.status.add_dropped(dropped as u64);
    }

    /// Returns a simulated node's last snapshot with the waiting jobs and steps added, once after
    /// each time that it has powered down.
    pub fn take_snapshot_before_power_down(&self) -> Option<Arc<S>> {
        let mut state = self.state();
        let snapshot = state.before_power_down.take()?;
        Some(state.with_waiting(snapshot, usize::MAX))
    }

    /// Returns the latest snapshot with up to `max_waiting` of the waiting jobs and steps added,
    /// lowest ids first. The limit is exceeded where it would separate a job from its steps, and
    /// for a run that takes the place of a later one.
    pub fn snapshot_to_push(&self, max_waiting: usize) -> Option<Arc<S>> {
        let state = self.state();
        Some(state.with_waiting(state.latest.clone()?, max_waiting))
    }

    /// The keys of all that waits or is in the latest snapshot.
    pub fn keys(&self) -> Vec<EntryKey> {
        let state = self.state();
        let latest = state.latest.iter().flat_map(|latest| latest.keys());
        latest.chain(state.waiting.keys().copied()).collect()
    }

    /// Notes that the collector has received `pushed`, which came from [`Self::snapshot_to_push`].
    /// An entry that changed while the push was under way stays in the queue.
    pub fn mark_delivered(&self, pushed: Arc<S>) {
        let mut state = self.state();
        (state.waiting).retain(|&key, entry| pushed.entry(key).as_ref() != Some(entry));
        state.delivered = Some(pushed);
    }

    /// The keys of the entries that the collector has not received, leaving out those that fail
    /// `is_wanted`.
    pub fn undelivered(&self, is_wanted: fn(&S::Entry) -> bool) -> BTreeSet<EntryKey> {
        let (entries, delivered) = (self.entries(), self.state().delivered.clone());
        let is_undelivered = |(key, entry): &(EntryKey, S::Entry)| {
            let received = delivered.as_ref().and_then(|pushed| pushed.entry(*key));
            is_wanted(entry) && received.as_ref() != Some(entry)
        };
        (entries
            .into_iter()
            .filter(is_undelivered)
            .map(|(key, _)| key))
        .collect()
    }

    /// Returns snapshots that together have the runs of these keys, with their steps, and no other
    /// job. There are as many as one job has runs. Returns `None` while there is no snapshot.
    pub fn snapshots_of(&self, keys: &BTreeSet<EntryKey>) -> Option<Vec<S>> {
        let latest = self.state().latest.clone()?;
        let runs = Vec::from_iter(BTreeSet::from_iter(
            keys.iter().map(|key| key.without_step()),
        ));
        let of_jobs = runs.chunk_by(|a, b| a.job == b.job);
        let positions = BTreeMap::from_iter(of_jobs.flat_map(|runs| runs.iter().zip(0..)));
        let mut by_position = BTreeMap::<usize, Vec<_>>::new();
        for (key, entry) in self.entries() {
            if let Some(&position) = positions.get(&key.without_step()) {
                by_position.entry(position).or_default().push((key, entry));
            }
        }
        let snapshot_of = |entries| {
            let mut snapshot = S::clone(&latest);
            snapshot.remove_jobs(|_| true);
            snapshot.put_back(entries);
            snapshot
        };
        Some(by_position.into_values().map(snapshot_of).collect())
    }

    /// Copies all that waits or is in the latest snapshot.
    fn entries(&self) -> BTreeMap<EntryKey, S::Entry> {
        let state = self.state();
        let mut entries = state.waiting.clone();
        if let Some(latest) = &state.latest {
            entries.extend(
                latest
                    .keys()
                    .filter_map(|key| Some((key, latest.entry(key)?))),
            );
        }
        entries
    }
}

impl<S: Resendable> QueueState<S> {
    fn with_waiting(&self, mut snapshot: Arc<S>, max_waiting: usize) -> Arc<S> {
        if self.waiting.is_empty() {
            return snapshot;
        }
        let mut first_runs = BTreeMap::new();
        for key in self.waiting.keys() {
            first_runs.entry(key.job).or_insert(key.run);
        }
        let replaced = jobs_in_other_runs(&*snapshot, &first_runs);
        let (mut added, mut is_full) = (Vec::new(), false);
        for (&key, entry) in &self.waiting {
            is_full |= added.len() >= max_waiting && !key.is_step();
            if (!is_full || replaced.contains(&key.job))
                && key.run == first_runs[&key.job]
                && snapshot.entry(key).is_none()
            {
                added.push((key, entry.clone()));
            }
        }
        // This copies the snapshot, which HTTP responses go on reading unchanged.
        let copy = Arc::make_mut(&mut snapshot);
        copy.remove_jobs(|job| replaced.contains(&job));
        copy.put_back(added);
        snapshot
    }

    /// Queues each job and step that `old` has and `new` lacks, unless its values were delivered.
    fn keep_removed_entries(&mut self, old: &S, new: Option<&S>) {
        let mut new_keys = new.into_iter().flat_map(S::keys).peekable();
        for key in old.keys() {
            while new_keys.next_if(|&other| other < key).is_some() {}
            if new_keys.peek() == Some(&key) {
                continue;
            }
            let delivered = self.delivered.as_ref().and_then(|pushed| pushed.entry(key));
            let is_needed =
                |entry: &S::Entry| delivered.as_ref() != Some(entry) || self.has_run_waiting(key);
            if let Some(entry) = old.entry(key).filter(is_needed) {
                self.waiting.insert(key, entry);
            }
        }
    }

    /// Whether the job or any step of the same run waits. A step can be sent only with its job. And
    /// a job is sent with its steps, because a step that is missing from one push and comes back in
    /// the next seems to have begun again from 0.
    fn has_run_waiting(&self, key: EntryKey) -> bool {
        let job = key.without_step();
        match key.is_step() {
            true => self.waiting.contains_key(&job),
            false => (self.waiting.range(job..).next())
                .is_some_and(|(next, _)| next.without_step() == job),
        }
    }
}

/// The jobs that `snapshot` has in another run than the one that `runs` gives for them.
pub fn jobs_in_other_runs<S: Resendable>(
    snapshot: &S,
    runs: &BTreeMap<JobId, UnixMicros>,
) -> BTreeSet<JobId> {
    let is_other = |key: &EntryKey| runs.get(&key.job).is_some_and(|&run| run != key.run);
    (snapshot.keys().filter(is_other).map(|key| key.job)).collect()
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
