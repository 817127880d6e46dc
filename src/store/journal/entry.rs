//! The format of a journal's entries, on disk and over HTTP. `docs/reference/files.md` describes it.

use serde::{Deserialize, Serialize};

use crate::model::{NodeRow, RunIdentity, RunRow, UnixMicros};
use crate::store::record::Record;

/// A random number below 2⁵³, so that any reader of JSON keeps it whole. A journal takes a new one
/// whenever the node's counters start from 0, because a power cut can take back sequence numbers
/// that have already been served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JournalId(pub u64);

/// Names one entry among those of all nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JournalCursor {
    pub journal: JournalId,
    /// It counts from 1 under each id, and leaves no number out.
    pub sequence: u64,
}

impl JournalCursor {
    pub fn next(self) -> Self {
        Self {
            sequence: self.sequence.saturating_add(1),
            ..self
        }
    }

    /// Whether `entry` is this one, or an earlier one under the same id.
    pub fn has_reached(self, entry: Self) -> bool {
        self.journal == entry.journal && self.sequence >= entry.sequence
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JournalEntry {
    #[serde(flatten)]
    pub cursor: JournalCursor,
    /// This is set in a row that was still open in a saved state that may be out of date, as after
    /// a power cut. It names the last entry that had been made when that state was saved. If a later
    /// entry of that journal has a row of the same run (or of the node), that row includes this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovered_after: Option<JournalCursor>,
    pub content: EntryContent,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryContent {
    /// The first entry under each id.
    Begin {
        at: UnixMicros,
        /// The last entry that is known to have been made under the id before.
        previous: Option<JournalCursor>,
    },
    Run(RunRow),
    Node(NodeRow),
    /// The record of `run`, which follows the run's last row, or the record of one of its steps.
    Record {
        run: RunIdentity,
        record: Box<Record>,
    },
}

/// The answer to `GET /journal`: the entries after a cursor, oldest first.
#[derive(Debug, Serialize, Deserialize)]
pub struct JournalPage {
    pub version: u32,
    pub entries: Vec<JournalEntry>,
    /// Whether further entries did not fit.
    pub more: bool,
}

impl JournalPage {
    pub const VERSION: u32 = 1;
    /// No page is larger than this as JSON.
    pub const MAX_BYTES: usize = 256 << 10;
}
