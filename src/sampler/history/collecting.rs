//! Asks each node for its journal once in each interval, with a task for each node.
//!
//! A task hands a page to the inbox and waits for its commit before it asks again, so a node has at
//! most one page in memory. Nodes whose last request failed have a `RequestLane` of their own, so
//! that thousands of dead nodes take nothing from the live ones.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{RwLock, Semaphore, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{info, warn};

use super::credentials::NodeCredentials;
use super::journal_client::{FetchFailure, FetchFailureKind, JournalClient, JournalRequests};
use super::nodes::{JournalSource, NodeExpectation};
use super::{HistorySettings, HistoryShared, lock};
use crate::log_once::LogOnce;
use crate::probe::process;
use crate::store::journal::JournalCursor;

/// Each node is asked at one of this many places in the interval. That spreads the load, and costs
/// less than waking up for each node.
const PLACES: u32 = 80;
/// A node that is powered down and silent is asked once in this many intervals.
const INTERVALS_WHILE_OFF: u32 = 15;
/// A node that keeps changing between failure and success gets at most one line in this time.
const LOG_SPACING: Duration = Duration::from_secs(600);
/// At a stop, the requests that are under way get this long. A node that is stopping too will be
/// gone once it has sent its last page.
const STOP_GRACE: Duration = Duration::from_secs(2);
const MAX_CONNECTIONS: u64 = 16_384;
/// A lane has this many turns. A request keeps its turn until it is answered, or for [`TURN`] at
/// most. That bounds the pages that arrive after the inbox has filled up, and still lets 640
/// requests begin in a second when none is answered.
const TURNS: usize = 64;
const TURN: Duration = Duration::from_millis(100);

struct RequestLane {
    connections: Semaphore,
    turns: Semaphore,
}

struct JournalCollector {
    shared: Arc<HistoryShared>,
    started: Instant,
    interval: Duration,
    requests: JournalRequests,
    credentials: Mutex<Arc<NodeCredentials>>,
    usual_lane: RequestLane,
    failing_lane: RequestLane,
    /// Each request holds this for reading, until its page is in the inbox.
    under_way: RwLock<()>,
}

/// Returns after a stop, once the requests that were under way have ended.
pub async fn run(
    shared: Arc<HistoryShared>,
    settings: HistorySettings,
    mut is_stopping: watch::Receiver<bool>,
) {
    let connections = process::spare_descriptors(MAX_CONNECTIONS);
    let lane = || RequestLane {
        connections: Semaphore::new((connections / 2).max(8)),
        turns: Semaphore::new(TURNS),
    };
    let collector = Arc::new(JournalCollector {
        shared,
        started: Instant::now(),
        interval: settings.interval,
        requests: JournalRequests::new(settings.interval, &settings.file),
        credentials: Mutex::new(Arc::new(settings.credentials)),
        usual_lane: lane(),
        failing_lane: lane(),
        under_way: RwLock::default(),
    });
    tokio::select! {
        _ = collector.follow_sources() => {}
        _ = collector.renew_credentials() => {}
        _ = is_stopping.wait_for(|&is_stopping| is_stopping) => {}
    }
    // The lock is fair, so no request begins while this waits for it.
    _ = timeout(STOP_GRACE, collector.under_way.write()).await;
}

impl JournalCollector {
    /// Keeps one task for each node. A task ends when its sender is dropped.
    async fn follow_sources(self: &Arc<Self>) {
        let mut tasks: HashMap<String, watch::Sender<JournalSource>> = HashMap::new();
        let (mut updates, progress) = (self.shared.sources.subscribe(), &self.shared.progress);
        loop {
            let sources = updates.borrow_and_update().clone();
            let listed: HashSet<_> = sources.iter().map(|source| &source.node).collect();
            for (node, _) in tasks.extract_if(|node, _| !listed.contains(node)) {
                progress.expect_running(&node, false);
            }
            for source in sources {
                let is_running = source.expectation == NodeExpectation::Running;
                progress.expect_running(&source.node, is_running);
                match tasks.get(&source.node) {
                    Some(task) if *task.borrow() == source => {}
                    Some(task) => _ = task.send_replace(source),
                    None => {
                        let node = source.node.clone();
                        let (task, source) = watch::channel(source);
                        tokio::spawn(self.clone().collect_node(source));
                        tasks.insert(node, task);
                    }
                }
            }
            _ = updates.changed().await;
        }
    }

    async fn renew_credentials(&self) {
        let mut log = LogOnce::default();
        loop {
            sleep(self.interval).await;
            let mut credentials = lock(&self.credentials);
            match credentials.renewed() {
                Ok(Some(renewed)) => {
                    *credentials = Arc::new(renewed);
                    log.reset();
                }
                Err(problem) if log.is_due(()) => {
                    warn!("the nodes are still asked with the old credentials: {problem}");
                }
                Ok(None) | Err(_) => {}
            }
        }
    }

    async fn collect_node(self: Arc<Self>, mut updates: watch::Receiver<JournalSource>) {
        let mut source = updates.borrow().clone();
        let mut client = JournalClient::new(source.url.clone());
        let (mut log, mut failures_in_a_row) = (NodeLog::default(), 0_u32);
        let place = self.interval * fastrand::u32(..PLACES) / PLACES;
        let mut due = self.next_time_at(place);
        loop {
            tokio::select! {
                biased;
                changed = updates.changed() => {
                    if changed.is_err() {
                        return;
                    }
                    source = updates.borrow_and_update().clone();
                    if client.url != source.url {
                        client = JournalClient::new(source.url.clone());
                    }
                    due = due.min(self.next_time_at(place));
                    continue;
                }
                () = sleep_until(due) => {}
            }
            let lane = match failures_in_a_row > 0 || source.expectation == NodeExpectation::Off {
                true => &self.failing_lane,
                false => &self.usual_lane,
            };
            // The box keeps a request's state out of the many tasks that only sleep.
            match Box::pin(self.collect_page(&source.node, &mut client, lane)).await {
                Ok(has_more) => {
                    failures_in_a_row = 0;
                    self.shared.progress.note_success(&source.node, has_more);
                    log.success(&source);
                    if has_more {
                        continue;
                    }
                }
                Err(failure) => {
                    failures_in_a_row = failures_in_a_row.saturating_add(1);
                    log.failure(&source, &failure, failures_in_a_row);
                    (self.shared.progress).note_problem(&source.node, failure.problem);
                }
            }
            due = self.next_time_at(place);
            if source.expectation == NodeExpectation::Off && failures_in_a_row > 0 {
                due += self.interval * (INTERVALS_WHILE_OFF - 1);
            }
        }
    }

    /// The next time that is `place` into an interval.
    fn next_time_at(&self, place: Duration) -> Instant {
        let first = self.started + place;
        let Some(since) = Instant::now().checked_duration_since(first) else {
            return first;
        };
        let whole = since.as_nanos() / self.interval.as_nanos() * self.interval.as_nanos();
        first + Duration::from_nanos(whole as u64) + self.interval
    }

    /// Fetches one page and waits for its commit. Returns whether the node has more.
    async fn collect_page(
        &self,
        node: &str,
        client: &mut JournalClient,
        lane: &RequestLane,
    ) -> Result<bool, FetchFailure> {
        let HistoryShared {
            inbox, progress, ..
        } = &*self.shared;
        let connection = lane.connections.acquire().await;
        let turn = lane.turns.acquire().await;
        inbox.wait_for_room().await;
        let under_way = self.under_way.read().await;

        let (cursor, credentials) = (progress.cursor(node), lock(&self.credentials).clone());
        let mut fetching = pin!(client.fetch(cursor, &self.requests, &credentials));
        let prompt = timeout(TURN, &mut fetching).await;
        drop(turn);
        let (page, bytes) = match prompt {
            Ok(fetched) => fetched?,
            Err(_) => fetching.await?,
        };
        drop(connection);
        let Some(last) = page.entries.last().map(|entry| entry.cursor) else {
            return Ok(false);
        };
        let has_passed_cursor = |cursor: JournalCursor| {
            cursor.journal != last.journal || cursor.sequence < last.sequence
        };
        if !cursor.is_none_or(has_passed_cursor) {
            return Err(FetchFailure::wrong_answer(
                "it repeats entries that have been collected",
                "Check that no proxy in between caches its answers or drops the query.",
            ));
        }
        let has_more = page.more;
        let committed = inbox.add_page(node, page, bytes);
        drop(under_way);
        match committed.await {
            Ok(Ok(())) => progress.move_cursor(node, last),
            Ok(Err(refused)) => {
                return Err(FetchFailure::wrong_answer(refused.cause, refused.remedy));
            }
            // The history's thread has ended, which it does only at a stop.
            Err(_) => return Ok(false),
        }
        Ok(has_more)
    }
}

/// Failures are told apart by their remedy, because the text of a cause may differ each time.
struct NodeLog(LogOnce<&'static str>);

impl Default for NodeLog {
    fn default() -> Self {
        Self(LogOnce::debounced(LOG_SPACING))
    }
}

impl NodeLog {
    fn success(&mut self, source: &JournalSource) {
        if self.0.has_ended() {
            info!("the journal of {} is being collected again", source.node);
        }
    }

    fn failure(&mut self, source: &JournalSource, failure: &FetchFailure, in_a_row: u32) {
        // A node may stop before a poll of Slurm has shown that it was to be powered down.
        let is_fault = failure.kind == FetchFailureKind::WrongAnswer
            || (source.expectation == NodeExpectation::Running && in_a_row > 1);
        if is_fault && self.0.is_due(failure.problem.remedy) {
            let JournalSource { node, url, .. } = source;
            let problem = &failure.problem;
            warn!("cannot collect the journal of {node} from {url}: {problem}");
        }
    }
}
