//! Answers `GET /journal`, by which the cluster role collects a node's *journal*: its numbered rows
//! of usage and records of ended jobs. `docs/reference/files.md` describes the request.
//!
//! Files are read on another thread, one request at a time, so a disk that hangs holds up neither
//! scrapes nor the entries that are still in memory.

mod collectors;
mod query;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hyper::StatusCode;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{sleep, timeout, timeout_at};
use tracing::{info, warn};

use super::response::{self, Response, text};
use crate::model::Problem;
use crate::probe::guard::hang_problem;
use crate::store::journal::{EncodedPage, Journal, JournalCursor};
pub use collectors::RecentCollectors;
pub use query::JournalQuery;

const READ_TIMEOUT: Duration = Duration::from_secs(4);
/// The last answer is sent only after it has been counted as served.
const TIME_TO_SEND: Duration = Duration::from_millis(200);

pub struct JournalRoute {
    journal: Arc<Journal>,
    /// The thread that reads has the only permit, so at most one can be stuck.
    disk: Arc<Semaphore>,
    collectors: Mutex<RecentCollectors>,
    answered: Notify,
    /// While this is true, a collector's request is held until the last sample has been taken.
    awaits_last_sample: watch::Sender<bool>,
    is_holding_request: Notify,
}

impl JournalRoute {
    pub fn new(journal: Arc<Journal>) -> Arc<Self> {
        Arc::new(Self {
            journal,
            disk: Arc::new(Semaphore::new(1)),
            collectors: Mutex::default(),
            answered: Notify::new(),
            awaits_last_sample: watch::Sender::new(false),
            is_holding_request: Notify::new(),
        })
    }

    fn collectors(&self) -> MutexGuard<'_, RecentCollectors> {
        (self.collectors.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn respond(&self, query: &str) -> Response {
        let query = match JournalQuery::parse(query) {
            Ok(query) => query,
            Err(why) => return text(StatusCode::BAD_REQUEST, &why),
        };
        if query.collector.is_some() && *self.awaits_last_sample.borrow() {
            self.is_holding_request.notify_one();
            _ = self
                .awaits_last_sample
                .subscribe()
                .wait_for(|awaits| !awaits)
                .await;
        }
        let page = match self.journal.page_from_memory(query.after) {
            Some(page) => Ok(page),
            None => self.read_page(query.after).await,
        };
        if let Some(id) = query.collector {
            let served = page.as_ref().ok().and_then(EncodedPage::last);
            let has = served.or(query.after);
            (self.collectors()).note(id, query.interval, has, Instant::now());
            self.answered.notify_one();
        }
        match page.map(|page| page.to_json()) {
            Ok(Ok(json)) => response::ok("application/json", json),
            Ok(Err(error)) => text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
            Err(problem) => text(StatusCode::SERVICE_UNAVAILABLE, &problem.to_string()),
        }
    }

    async fn read_page(&self, after: Option<JournalCursor>) -> Result<EncodedPage, Problem> {
        let read = async {
            let permit = self.disk.clone().acquire_owned().await.ok()?;
            let journal = self.journal.clone();
            let read = move || (journal.page(after), permit).0;
            tokio::task::spawn_blocking(read).await.ok()
        };
        let page = timeout(READ_TIMEOUT, read).await.ok().flatten();
        page.unwrap_or_else(|| Err(hang_problem("reading the journal")))
    }

    /// Call this at `stop`, when jobwatt is told to stop, and go on sampling until it returns. That is
    /// when a cluster role asks, or at once if none has asked lately. So a restart leaves no gap in
    /// which jobs go unseen.
    pub async fn wait_for_collector(&self, stop: Instant) {
        let entry_to_come = self.journal.last_released().next();
        let Some(deadline) = self.collectors().wait_until(entry_to_come, stop) else {
            return;
        };
        self.awaits_last_sample.send_replace(true);
        info!(
            "waiting up to {} s for the cluster role to collect the journal. Send the signal again to stop at once.",
            (deadline - stop).as_secs()
        );
        _ = timeout_at(deadline.into(), self.is_holding_request.notified()).await;
    }

    /// Call this next, when the last entry has been made, and go on serving meanwhile.
    pub async fn wait_until_collected(&self, stop: Instant) {
        if !self.awaits_last_sample.send_replace(false) {
            return;
        }
        let last = self.journal.last_released();
        let deadline = || self.collectors().wait_until(last, stop);
        while let Some(deadline) = deadline() {
            // An answer that is ready wins over the timeout, so the time is checked as well.
            let answered = timeout_at(deadline.into(), self.answered.notified());
            if Instant::now() >= deadline || answered.await.is_err() {
                return warn!(
                    "the journal's last entries were not collected. They are served at the next start, if --state.dir is kept."
                );
            }
        }
        sleep(TIME_TO_SEND).await;
    }
}
