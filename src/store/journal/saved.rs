//! The part of a journal that is saved with the node's state at each sample. It is saved by
//! position, as the ledger is, so a change to its shape must raise the version in `store/state.rs`.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::entry::{EntryContent, JournalCursor, JournalEntry, JournalId};
use crate::ledger::OpenRows;

/// How many entries may wait while their file cannot be written.
const MAX_WAITING: usize = 10_000;
const MAX_RECOVERED_IDS: usize = 8;

/// An entry as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EntryText {
    pub cursor: JournalCursor,
    pub json: Arc<str>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedJournal {
    /// The present id, and the number of its last entry, which is 0 before the first.
    pub(super) last: JournalCursor,
    /// The ids whose open rows this journal has taken over. A state that cannot be overwritten is
    /// found again at each start, and must not be taken twice.
    pub(super) recovered_ids: VecDeque<JournalId>,
    pub(super) rows: OpenRows,
    /// The entries that may not be in a file yet, oldest first. Some may be of earlier ids.
    pub(super) waiting: VecDeque<EntryText>,
}

impl SavedJournal {
    pub(super) fn with_new_id() -> Self {
        // This generator is seeded by the kernel, so nodes that boot from one image differ.
        let random = ring::rand::generate(&ring::rand::SystemRandom::new());
        let bits = random.map_or_else(|_| fastrand::u64(..), |it| u64::from_ne_bytes(it.expose()));
        Self {
            last: JournalCursor {
                journal: JournalId(bits >> 11),
                sequence: 0,
            },
            recovered_ids: VecDeque::new(),
            rows: OpenRows::default(),
            waiting: VecDeque::new(),
        }
    }

    pub(super) fn push(&mut self, recovered_after: Option<JournalCursor>, content: EntryContent) {
        self.last = self.last.next();
        let entry = JournalEntry {
            cursor: self.last,
            recovered_after,
            content,
        };
        let json = serde_json::to_string(&entry).expect("an entry has only strings as keys");
        self.waiting.push_back(EntryText {
            cursor: self.last,
            json: json.into(),
        });
    }

    /// Drops the oldest entries beyond the limit, which are the likeliest to have been collected.
    pub(super) fn trim(&mut self) {
        let excess = self.waiting.len().saturating_sub(MAX_WAITING);
        self.waiting.drain(..excess);
    }

    pub(super) fn note_recovered(&mut self, older: &Self) {
        let ids = older.recovered_ids.iter().chain([&older.last.journal]);
        self.recovered_ids.extend(ids);
        let excess = self.recovered_ids.len().saturating_sub(MAX_RECOVERED_IDS);
        self.recovered_ids.drain(..excess);
    }
}
