//! Where undelivered points wait for the next process: the state folder, else its fallback.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;
use tracing::{info, warn};

use super::backlog::Backlog;
use crate::metrics::Metric;
use crate::store::{Contents, Directory, Fallback, lost_counts};

const NAME: &str = "undelivered.jsonl";
/// What `lost_counts` knows the count by.
const LOST: &str = "undelivered";
/// A folder that takes longer is passed over, so that pushes go on.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct BacklogFile {
    folder: Option<PathBuf>,
    fallback: Fallback,
    may_exist: bool,
    /// Work in the folder that was given up on. Nothing else may be started there until it ends.
    under_way: Option<JoinHandle<io::Result<()>>>,
}

impl BacklogFile {
    pub fn in_folder(folder: PathBuf) -> Self {
        Self::new(Fallback::for_folder(&folder), Some(folder))
    }

    /// `key` tells this exporter from others of the same user.
    pub fn in_memory(key: &str) -> Self {
        Self::new(Fallback::for_key(key.as_bytes()), None)
    }

    fn new(fallback: Fallback, folder: Option<PathBuf>) -> Self {
        Self {
            folder,
            fallback,
            may_exist: false,
            under_way: None,
        }
    }

    pub fn has_folder(&self) -> bool {
        self.folder.is_some()
    }

    pub fn may_exist(&self) -> bool {
        self.may_exist
    }

    /// Also returns how many jobs and steps the last process is known to have lost.
    pub fn read<S>(&mut self, metrics: &[&Metric<S>]) -> (Backlog, u64) {
        let folder = self.folder.as_deref();
        let mut lost = lost_counts::take(folder, &self.fallback, LOST);
        let mut backlog = Backlog::default();
        // The fallback has a copy only while that is the newer one.
        let in_folder = || Some((folder?, File::open(folder?.join(NAME)).ok()?));
        if let Some((place, file)) = self.fallback.read(NAME).or_else(in_folder) {
            self.may_exist = true;
            if let Err(error) = backlog.read(BufReader::new(file), metrics) {
                let path = place.join(NAME);
                warn!(
                    "cannot read all of {path:?}: {error}. Some ended jobs and steps may never reach the collector; they count as one."
                );
                lost += 1;
            }
        }
        if !backlog.is_empty() {
            let count = backlog.len();
            info!("{count} jobs and steps from before the restart wait for the collector");
        }
        (backlog, lost)
    }

    /// Returns the folder that has it now.
    pub async fn write(
        &mut self,
        contents: impl Contents + Send + Sync + 'static,
    ) -> io::Result<PathBuf> {
        self.may_exist = true;
        let contents = Arc::new(contents);
        let shared = contents.clone();
        let written = self.work_in_folder(move |folder| folder.replace(NAME, &*shared));
        if let Some(folder) = written.await {
            self.fallback.remove(NAME);
            return Ok(folder);
        }
        self.fallback.write(NAME, &*contents).map(PathBuf::from)
    }

    pub async fn remove(&mut self) {
        if self.may_exist {
            self.fallback.remove(NAME);
            let removed = self.work_in_folder(|folder| folder.remove(NAME));
            self.may_exist = removed.await.is_none() && self.has_folder();
        }
    }

    /// For the next process to publish.
    pub async fn leave_lost_count(&mut self, count: u64) {
        let fallback = self.fallback.clone();
        let folder = self.folder.clone().filter(|_| self.is_idle());
        let leave = move || lost_counts::leave(folder.as_deref(), &fallback, LOST, count);
        _ = timeout(PATIENCE, spawn_blocking(leave)).await;
    }

    fn is_idle(&self) -> bool {
        self.under_way.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Returns the folder if the work succeeded in time.
    async fn work_in_folder(
        &mut self,
        work: impl FnOnce(&Directory) -> io::Result<()> + Send + 'static,
    ) -> Option<PathBuf> {
        let folder = self.folder.clone().filter(|_| self.is_idle())?;
        let path = folder.clone();
        let task = spawn_blocking(move || work(&Directory::open(&path)?));
        let outcome = timeout(PATIENCE, self.under_way.insert(task)).await;
        matches!(outcome, Ok(Ok(Ok(())))).then_some(folder)
    }
}
