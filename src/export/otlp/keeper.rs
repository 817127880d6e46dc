//! Carrying what a collector has not taken across a restart, and telling what could not be kept.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};

use super::backlog::{Backlog, Owner};
use super::backlog_file::BacklogFile;
use super::endings::Series;
use crate::metrics::Metric;
use crate::sampler::Latest;
use crate::sampler::departing::Departing;

/// After a save, the next waits this many times as long as it took: 2% of a CPU at the most.
const SAVE_SPACING: u32 = 49;
const LOG_SPACING: Duration = Duration::from_secs(60);

pub struct Keeper<S: Departing> {
    latest: Latest<S>,
    metrics: Vec<&'static Metric<S>>,
    file: Option<BacklogFile>,
    /// Shared with a save that is under way.
    backlog: Arc<Backlog>,
    next_save: Instant,
    /// How many drops are in the log, and when the next line may follow.
    logged: (u64, Instant),
}

impl<S: Departing> Keeper<S> {
    pub fn new(
        latest: Latest<S>,
        metrics: Vec<&'static Metric<S>>,
        mut file: Option<BacklogFile>,
    ) -> Self {
        let (backlog, lost) = (file.as_mut().map(|file| file.read(&metrics))).unwrap_or_default();
        latest.note_dropped(lost);
        Self {
            latest,
            metrics,
            file,
            backlog: backlog.into(),
            next_save: Instant::now(),
            logged: (0, Instant::now()),
        }
    }

    /// The points of the first `count` jobs and steps from before the restart, sorted.
    pub fn restored(&mut self, count: usize) -> Vec<(Series, f64)> {
        self.forget_superseded();
        self.backlog.first(count)
    }

    /// What this process knows of a job or step is as new or newer.
    fn forget_superseded(&mut self) {
        if !self.backlog.is_empty()
            && let Some(known) = self.latest.to_push(usize::MAX)
        {
            let backlog = Arc::make_mut(&mut self.backlog);
            (known.keys()).for_each(|key| backlog.remove(&Owner::new(S::ids(key))));
            self.latest.note_dropped(backlog.trim() as u64);
        }
    }

    /// A push has been taken, with what `restored` gave for this `count`.
    pub fn note_delivered(&mut self, count: usize) {
        Arc::make_mut(&mut self.backlog).remove_first(count);
    }

    /// Keeps the file up to date after a push, in case of a crash. Without a state folder, making
    /// one is left to the stop.
    pub async fn follow(&mut self, was_delivered: bool) {
        let began = Instant::now();
        let is_due = |file: &BacklogFile| file.may_exist() || (file.has_folder() && !was_delivered);
        if began >= self.next_save && self.file.as_ref().is_some_and(is_due) {
            // Not what is running: sent after a crash, its values might be older than the last
            // that were pushed. A failure is reported at the stop, when it costs something.
            _ = self.save(S::has_ended).await;
            self.next_save = Instant::now() + began.elapsed() * SAVE_SPACING;
        }
    }

    /// What is running is saved too, since a reboot may follow.
    pub async fn save_at_stop(&mut self) -> io::Result<Option<PathBuf>> {
        self.save(|_| true).await
    }

    /// Returns where it is, or `None` if nothing waits.
    async fn save(&mut self, is_wanted: fn(&S::Entry) -> bool) -> io::Result<Option<PathBuf>> {
        self.forget_superseded();
        let Some((snapshot, keys)) = self.latest.undelivered(is_wanted) else {
            return Ok(None);
        };
        let file = self.file.as_mut();
        let file = file.ok_or_else(|| io::Error::other("the demo keeps nothing"))?;
        if keys.is_empty() && self.backlog.is_empty() {
            file.remove().await;
            return Ok(None);
        }
        let owners = BTreeSet::from_iter(keys.into_iter().map(S::ids).map(Owner::new));
        let (backlog, metrics) = (self.backlog.clone(), self.metrics.clone());
        let contents =
            move |out: &mut dyn Write| backlog.write((&*snapshot, &owners), &metrics, out);
        file.write(contents).await.map(Some)
    }

    /// After the last push. `saved` is what `save_at_stop` gave before it.
    pub async fn report_stop(&mut self, saved: io::Result<Option<PathBuf>>, was_delivered: bool) {
        if let Some(file) = self.file.as_mut().filter(|_| was_delivered) {
            file.remove().await;
        }
        // Drops that are not in the log yet are too recent to have been seen in the counter.
        let mut unseen = self.latest.dropped() - self.logged.0;
        self.logged.1 = Instant::now();
        self.report_drops();
        let ended = (self.latest.undelivered(S::has_ended)).map_or(0, |(_, keys)| keys.len());
        match (ended + self.backlog.len(), saved) {
            (0, _) | (_, Ok(None)) => {}
            (count, Ok(Some(folder))) => info!(
                "{count} ended jobs and steps wait for the collector in {folder:?}, until the next start"
            ),
            (count, Err(error)) => {
                warn!(
                    "{count} ended jobs and steps that waited for the collector are lost, because they cannot be saved: {error}. The nodes' records have their usage."
                );
                unseen += count as u64;
            }
        }
        if let Some(file) = self.file.as_mut().filter(|_| unseen > 0) {
            file.leave_lost_count(unseen).await;
        }
    }

    pub fn report_drops(&mut self) {
        let (dropped, (logged, due)) = (self.latest.dropped(), self.logged);
        if dropped > logged && Instant::now() >= due {
            self.logged = (dropped, Instant::now() + LOG_SPACING);
            warn!(
                "{} ended jobs and steps were given up before the collector took them, because too many waited or they could not be saved. The nodes' records have their usage.",
                dropped - logged
            );
        }
    }
}
