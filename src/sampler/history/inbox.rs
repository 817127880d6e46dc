//! What waits for the history's thread to commit it.
//!
//! Its memory is bounded even while the disk is full. No further node is asked once the pages fill
//! it, so the entries stay in the nodes' journals. Old polls are dropped, since sacct can make up
//! for them.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};

use super::lock;
use crate::history::OwnerQuestion;
use crate::model::{Listing, Problem, SlurmJob, UnixMicros};
use crate::store::journal::{JournalEntry, JournalPage};

/// These two are sizes of pages as JSON.
const MAX_WAITING_BYTES: usize = 16 << 20;
const MAX_TRANSACTION_BYTES: usize = 4 << 20;
/// The most nodes and jobs in the polls that wait, apart from the last one.
const MAX_POLLED_ENTRIES: usize = 100_000;
/// How long a write waits for others to share its transaction.
const BATCH_TIME: Duration = Duration::from_secs(2);
/// The same for a page whose node has more, and waits for the commit to send it.
const CATCH_UP_BATCH_TIME: Duration = Duration::from_millis(200);

/// It receives `Err` for a page that makes no sense, of which nothing was kept.
pub type CommitReceipt = oneshot::Receiver<Result<(), Problem>>;

pub struct PendingWrite {
    pub content: PendingContent,
    /// The size of a page as JSON, and otherwise 0.
    bytes: usize,
    receipt: oneshot::Sender<Result<(), Problem>>,
}

pub enum PendingContent {
    Page {
        node: String,
        entries: Vec<JournalEntry>,
    },
    Poll {
        asked: UnixMicros,
        listing: Arc<Listing>,
    },
    Accounted {
        question: OwnerQuestion,
        runs: Vec<SlurmJob>,
        answered: UnixMicros,
    },
}

/// What the history's thread has to do next.
pub struct InboxWork {
    /// They are for one transaction, and may be none.
    pub writes: Vec<PendingWrite>,
    /// Where to send the next question for sacct.
    pub wants_question: Option<oneshot::Sender<OwnerQuestion>>,
    /// Whether nothing more will be added.
    pub is_closed: bool,
}

#[derive(Default)]
struct InboxQueue {
    writes: VecDeque<PendingWrite>,
    /// When `writes` are to be committed. It is `None` if there are none.
    due: Option<Instant>,
    wants_question: Option<oneshot::Sender<OwnerQuestion>>,
    is_closed: bool,
}

pub struct HistoryInbox {
    queue: Mutex<InboxQueue>,
    changed: Condvar,
    /// The pages count until they are committed, also while the history's thread has them.
    page_bytes: watch::Sender<usize>,
    batch_time: Duration,
}

impl HistoryInbox {
    pub fn new(interval: Duration) -> Self {
        Self {
            queue: Mutex::default(),
            changed: Condvar::new(),
            page_bytes: watch::Sender::new(0),
            batch_time: BATCH_TIME.min(interval / 2),
        }
    }

    pub async fn wait_for_room(&self) {
        let mut page_bytes = self.page_bytes.subscribe();
        _ = page_bytes
            .wait_for(|&bytes| bytes < MAX_WAITING_BYTES)
            .await;
    }

    pub fn add_page(&self, node: &str, page: JournalPage, bytes: usize) -> CommitReceipt {
        self.page_bytes.send_modify(|all| *all += bytes);
        let delay = match page.more || *self.page_bytes.borrow() >= MAX_TRANSACTION_BYTES {
            true => CATCH_UP_BATCH_TIME.min(self.batch_time),
            false => self.batch_time,
        };
        let (node, entries) = (node.into(), page.entries);
        self.add(PendingContent::Page { node, entries }, bytes, delay)
    }

    pub fn add_poll(&self, asked: UnixMicros, listing: Arc<Listing>) {
        let size = |write: &PendingWrite| match &write.content {
            PendingContent::Poll { listing, .. } => {
                listing.nodes.read.len() + listing.jobs.read.len()
            }
            _ => 0,
        };
        let mut queue = lock(&self.queue);
        let mut waiting: usize = queue.writes.iter().map(size).sum();
        queue.writes.retain(|write| {
            let is_kept = waiting <= MAX_POLLED_ENTRIES || size(write) == 0;
            waiting -= if is_kept { 0 } else { size(write) };
            is_kept
        });
        drop(queue);
        self.add(PendingContent::Poll { asked, listing }, 0, self.batch_time);
    }

    pub fn add_accounted(
        &self,
        question: OwnerQuestion,
        runs: Vec<SlurmJob>,
        answered: UnixMicros,
    ) -> CommitReceipt {
        let content = PendingContent::Accounted {
            question,
            runs,
            answered,
        };
        self.add(content, 0, self.batch_time)
    }

    fn add(&self, content: PendingContent, bytes: usize, delay: Duration) -> CommitReceipt {
        let (receipt, committed) = oneshot::channel();
        let (mut queue, due) = (lock(&self.queue), Instant::now() + delay);
        queue.writes.push_back(PendingWrite {
            content,
            bytes,
            receipt,
        });
        if queue.due.is_none_or(|earlier| due < earlier) {
            queue.due = Some(due);
            self.changed.notify_one();
        }
        committed
    }

    /// Returns `None` if there is nothing to ask sacct.
    pub async fn owner_question(&self) -> Option<OwnerQuestion> {
        let (sender, question) = oneshot::channel();
        lock(&self.queue).wants_question = Some(sender);
        self.changed.notify_one();
        question.await.ok()
    }

    pub fn close(&self) {
        lock(&self.queue).is_closed = true;
        self.changed.notify_one();
    }

    /// Waits until there is work, or until `deadline`.
    pub fn take(&self, deadline: Instant) -> InboxWork {
        let mut queue = lock(&self.queue);
        while !queue.is_closed && queue.wants_question.is_none() {
            let wake = queue.due.map_or(deadline, |due| due.min(deadline));
            let Some(wait) = wake.checked_duration_since(Instant::now()) else {
                break;
            };
            let woken = self.changed.wait_timeout(queue, wait);
            queue = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        let mut bytes = 0;
        let fitting = queue.writes.iter().take_while(|write| {
            bytes += write.bytes;
            bytes <= MAX_TRANSACTION_BYTES
        });
        let count = fitting.count();
        let writes = queue.writes.drain(..count).collect();
        queue.due = queue.due.filter(|_| !queue.writes.is_empty());
        InboxWork {
            writes,
            wants_question: queue.wants_question.take(),
            is_closed: queue.is_closed,
        }
    }

    /// Keeps writes that have failed, in their order and before those that came since.
    pub fn put_back(&self, writes: Vec<PendingWrite>) {
        let mut queue = lock(&self.queue);
        for write in writes.into_iter().rev() {
            queue.writes.push_front(write);
            queue.due = Some(Instant::now());
        }
    }

    pub fn finish(&self, write: PendingWrite, outcome: Result<(), Problem>) {
        self.page_bytes.send_modify(|all| *all -= write.bytes);
        _ = write.receipt.send(outcome);
    }

    /// The nodes whose pages are waiting.
    pub fn waiting_nodes(&self) -> Vec<String> {
        let node = |write: &PendingWrite| match &write.content {
            PendingContent::Page { node, .. } => Some(node.clone()),
            _ => None,
        };
        lock(&self.queue).writes.iter().filter_map(node).collect()
    }
}
