//! Carries the push queue across a restart of jobwatt, and logs what could not be kept.
//!
//! The push queue holds the jobs and steps whose values an OTLP collector has not received. This
//! file decides when they are saved to `undelivered.jsonl`. After a restart, the file's *points*
//! (values of time series) are restored, and are offered to each push until they have been
//! delivered. A job or step is *dropped* if its values will never be delivered, because too many
//! waited or they could not be saved.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};

use super::queue::{PushQueue, jobs_in_other_runs};
use super::resendable::Resendable;
use super::restored_points::RestoredPoints;
use super::series_key::SeriesKey;
use super::status::PushStatusHandle;
use super::undelivered_file::UndeliveredFile;
use crate::log_once::LogOnce;
use crate::metrics::Metric;

/// The pause after a save is this many times as long as the save took, so saving uses at most 2% of
/// a CPU.
const SAVE_PAUSE_FACTOR: u32 = 49;
const DROP_LOG_PERIOD: Duration = Duration::from_secs(60);

/// The folder that the file was written to, or `None` if there was nothing to save.
pub type SaveResult = io::Result<Option<PathBuf>>;

/// `S` is the snapshot of all figures that is pushed: that of a node's exporter, or of `jobwatt
/// cluster`, which polls Slurm's controller. An `S::Entry` is one job or step in it.
pub struct QueuePersistence<S: Resendable> {
    queue: Arc<PushQueue<S>>,
    status: PushStatusHandle,
    metrics: Vec<&'static Metric<S>>,
    /// `None` in `jobwatt demo`, which saves nothing.
    file: Option<UndeliveredFile>,
    /// The points from before the restart that are still undelivered. A save that is under way on
    /// another thread shares them.
    restored: Arc<RestoredPoints>,
    next_save: Instant,
    /// How many of the dropped jobs and steps the log has mentioned.
    drops_logged: u64,
    drop_log: LogOnce,
}

impl<S: Resendable> QueuePersistence<S> {
    /// Reads what the last process left in `file`: its undelivered points, and a number of drops
    /// that it had no time to publish. `status` keeps the count of drops for the metrics.
    pub fn restore(
        queue: Arc<PushQueue<S>>,
        status: PushStatusHandle,
        metrics: Vec<&'static Metric<S>>,
        mut file: Option<UndeliveredFile>,
    ) -> Self {
        let (restored, lost) = (file.as_mut().map(|file| file.read(&metrics))).unwrap_or_default();
        status.add_dropped(lost);
        Self {
            queue,
            status,
            metrics,
            file,
            restored: restored.into(),
            next_save: Instant::now(),
            drops_logged: 0,
            drop_log: LogOnce::every(DROP_LOG_PERIOD),
        }
    }

    /// Returns the restored points of the `count` jobs and steps with the lowest ids, sorted by
    /// series. Takes out of `snapshot` the later runs (starts) of all restored jobs, because a
    /// job's runs share its series and have to arrive in order.
    pub fn restored_points(
        &mut self,
        count: usize,
        snapshot: &mut Arc<S>,
    ) -> Vec<(SeriesKey, f64)> {
        if self.restored.is_empty() {
            return Vec::new();
        }
        self.forget_superseded();
        let held_back = jobs_in_other_runs(&**snapshot, &self.restored.first_runs());
        Arc::make_mut(snapshot).remove_jobs(|job| held_back.contains(&job));
        self.restored.first(count)
    }

    /// Whether some job has several runs to be pushed, which takes more than one push.
    pub fn has_job_with_several_runs(&mut self) -> bool {
        self.forget_superseded();
        let own = self.queue.keys().into_iter().map(|key| (key.job, key.run));
        let runs = Vec::from_iter(BTreeSet::from_iter(own.chain(self.restored.runs())));
        runs.windows(2).any(|pair| pair[0].0 == pair[1].0)
    }

    /// Forgets the restored points of each job and step for which this process has values of its
    /// own from the same run, because those are at least as new. Then drops what is over the limit
    /// on waiting jobs and steps.
    fn forget_superseded(&mut self) {
        if !self.restored.is_empty() {
            let restored = Arc::make_mut(&mut self.restored);
            (self.queue.keys().into_iter()).for_each(|key| restored.remove(key));
            self.status.add_dropped(restored.drop_excess() as u64);
        }
    }

    /// Notes that the collector has received what [`Self::restored_points`] returned for `count`.
    pub fn mark_delivered(&mut self, count: usize) {
        Arc::make_mut(&mut self.restored).remove_first(count);
    }

    /// Keeps the file up to date in case of a crash. A file that exists is rewritten, or removed if
    /// nothing waits. A failed push also creates the file, if there is a state folder
    /// (`--state.dir`). Without that folder the file goes to a tmpfs, and is not created until
    /// jobwatt stops.
    pub async fn save_after_push(&mut self, was_delivered: bool) {
        let began = Instant::now();
        let is_outdated = |file: &UndeliveredFile| {
            file.may_exist() || (file.has_state_folder() && !was_delivered)
        };
        if began >= self.next_save && self.file.as_ref().is_some_and(is_outdated) {
            // Running jobs are left out, because after a crash their saved values might be older
            // than the last that were pushed. A failure is ignored, because the values are still in
            // memory and are saved again when jobwatt stops.
            _ = self.save(S::has_ended).await;
            self.next_save = Instant::now() + began.elapsed() * SAVE_PAUSE_FACTOR;
        }
    }

    /// Saves running jobs as well as ended ones, because a reboot may follow and end them.
    pub async fn save_at_stop(&mut self) -> SaveResult {
        self.save(|_| true).await
    }

    async fn save(&mut self, is_wanted: fn(&S::Entry) -> bool) -> SaveResult {
        self.forget_superseded();
        let keys = self.queue.undelivered(is_wanted);
        let Some(snapshots) = self.queue.snapshots_of(&keys) else {
            return Ok(None);
        };
        let file = self.file.as_mut();
        let file = file.ok_or_else(|| io::Error::other("the demo keeps nothing"))?;
        if keys.is_empty() && self.restored.is_empty() {
            file.remove().await;
            return Ok(None);
        }
        let (restored, metrics) = (self.restored.clone(), self.metrics.clone());
        let contents = move |out: &mut dyn Write| restored.write(&snapshots, &keys, &metrics, out);
        file.write(contents).await.map(Some)
    }

    /// Runs after the last push, and logs what is still waiting or has been lost. `saved` is what
    /// [`Self::save_at_stop`] returned before that push.
    pub async fn finish(&mut self, saved: SaveResult, was_delivered: bool) {
        if let Some(file) = self.file.as_mut().filter(|_| was_delivered) {
            file.remove().await;
        }
        // Drops that are not in the log yet are recent, and may not have been scraped or pushed.
        // Their number is left for the next process, which adds it to its own count of drops.
        let mut unpublished_drops = self.unlogged_drops();
        self.drop_log.reset();
        self.log_drops();
        let ended = self.queue.undelivered(S::has_ended).len();
        match (ended + self.restored.len(), saved) {
            (0, _) | (_, Ok(None)) => {}
            (count, Ok(Some(folder))) => info!(
                "{count} ended jobs and steps wait for the collector in {folder:?}, until the next start"
            ),
            (count, Err(error)) => {
                warn!(
                    "{count} ended jobs and steps that waited for the collector are lost, because they cannot be saved: {error}. The nodes' records have their usage."
                );
                unpublished_drops += count as u64;
            }
        }
        if let Some(file) = self.file.as_mut().filter(|_| unpublished_drops > 0) {
            file.leave_lost_count(unpublished_drops).await;
        }
    }

    fn unlogged_drops(&self) -> u64 {
        self.status.get().dropped - self.drops_logged
    }

    pub fn log_drops(&mut self) {
        let count = self.unlogged_drops();
        if count > 0 && self.drop_log.is_due(()) {
            self.drops_logged += count;
            warn!(
                "{count} ended jobs and steps were given up before the collector took them, because too many waited or they could not be saved. The nodes' records have their usage."
            );
        }
    }
}
