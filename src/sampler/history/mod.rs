//! Keeps the cluster role's job history up to date.
//!
//! Three things go into the history: the pages of the nodes' journals (`collecting`), the polls of
//! Slurm, which come through a [`HistoryFeed`], and sacct's answers (`owners`). They wait in the
//! `inbox` until the history's thread commits them (`writing`). The nodes and sacct are asked on a
//! second thread, so that neither a slow disk nor a day's backlog holds up a poll or a scrape.

mod collecting;
mod credentials;
mod inbox;
mod journal_client;
mod nodes;
mod owners;
mod starting;
mod writing;

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tracing::warn;

pub use credentials::{NodeCredentialFiles, NodeCredentials};
pub use nodes::{JournalSource, NodeExpectation};

use crate::model::{HistoryHealth, Listing, Problem, UnixMicros};
use inbox::HistoryInbox;
use nodes::NodeProgressTable;
use owners::PolledJobs;
use starting::HistoryStarter;

/// How long a stop waits for the answers that are under way and for the last commit.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

pub struct HistorySettings {
    pub file: PathBuf,
    pub cluster: Option<String>,
    /// The time between two requests to one node.
    pub interval: Duration,
    /// `None` keeps everything.
    pub retention: Option<Duration>,
    pub credentials: NodeCredentials,
    /// With `None`, sacct is never run.
    pub sacct: Option<SacctSettings>,
}

#[derive(Clone, Copy)]
pub struct SacctSettings {
    /// How often to look whether there is something to ask.
    pub interval: Duration,
    pub timeout: Duration,
    /// Whether Slurm is polled through slurmrestd. This machine's sacct may then be another
    /// cluster's.
    pub may_be_foreign: bool,
}

/// What the two threads and the feed have in common.
struct HistoryShared {
    inbox: HistoryInbox,
    progress: NodeProgressTable,
    sources: watch::Sender<Vec<JournalSource>>,
    polled_jobs: Mutex<PolledJobs>,
    /// All of it but the nodes that are behind, which `progress` knows.
    health: Mutex<HistoryHealth>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The handle of a history that is being kept.
pub struct HistoryKeeper {
    feed: HistoryFeed,
    is_stopping: watch::Sender<bool>,
    /// Its sender is dropped when the history has been closed.
    closed: Receiver<()>,
}

impl HistoryKeeper {
    /// Opens the file and starts the threads. No node is asked until the feed has named it.
    ///
    /// If the disk is full or failing, opening is tried again at each interval, so that the cluster
    /// role can serve its metrics meanwhile, and say what is wrong.
    pub fn start(settings: HistorySettings) -> Result<Self, Problem> {
        let shared = Arc::new(HistoryShared {
            inbox: HistoryInbox::new(settings.interval),
            progress: NodeProgressTable::new(settings.interval),
            sources: watch::Sender::default(),
            polled_jobs: Mutex::default(),
            health: Mutex::default(),
        });
        let (is_stopping, (closing, closed)) = (watch::Sender::new(false), mpsc::channel());
        let starter = HistoryStarter {
            settings,
            shared: shared.clone(),
            stop: is_stopping.subscribe(),
            closing,
        };
        starter.start()?;
        Ok(Self {
            feed: HistoryFeed(shared),
            is_stopping,
            closed,
        })
    }

    pub fn feed(&self) -> HistoryFeed {
        self.feed.clone()
    }

    /// Commits all that has been fetched or fed, and closes the file.
    pub fn stop(self) {
        self.is_stopping.send_replace(true);
        if self.closed.recv_timeout(STOP_TIMEOUT) == Err(mpsc::RecvTimeoutError::Timeout) {
            warn!("stopping while a write to the history hangs");
        }
    }
}

/// Tells the history what Slurm says. None of its methods waits for the disk or the network.
#[derive(Clone)]
pub struct HistoryFeed(Arc<HistoryShared>);

impl HistoryFeed {
    /// These nodes are asked until the next call, however long that takes.
    pub fn set_nodes(&self, sources: Vec<JournalSource>) {
        (self.0.sources).send_if_modified(|known| {
            let has_changed = *known != sources;
            *known = sources;
            has_changed
        });
    }

    /// Takes a poll that worked, with every label. `asked` is when it began. `sees_no_jobs` says
    /// that Slurm seems to hide the jobs, and then the poll does not show that none ran.
    pub fn add_poll(&self, asked: UnixMicros, listing: Arc<Listing>, sees_no_jobs: bool) {
        let mut polled_jobs = lock(&self.0.polled_jobs);
        polled_jobs.update(&listing, sees_no_jobs);
        if !polled_jobs.are_hidden() {
            self.0.inbox.add_poll(asked, listing);
        }
    }

    /// Whether this machine's sacct shows a job that a poll has listed. That proves that Slurm's
    /// commands here are for the cluster that is polled through slurmrestd.
    pub async fn sacct_knows_polled_job(&self, timeout: Duration) -> bool {
        let Some(job) = lock(&self.0.polled_jobs).known_job.clone() else {
            return false;
        };
        owners::is_shown(&job, timeout).await.unwrap_or(false)
    }

    pub fn health(&self) -> HistoryHealth {
        let nodes_behind = self.0.progress.nodes_behind();
        HistoryHealth {
            nodes_behind,
            ..lock(&self.0.health).clone()
        }
    }

    /// The last entry of a node's journal that has been committed.
    #[cfg(feature = "internals")]
    pub fn cursor(&self, node: &str) -> Option<crate::store::journal::JournalCursor> {
        self.0.progress.cursor(node)
    }
}
