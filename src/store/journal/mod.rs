//! A node's *journal*: the numbered entries that the cluster role collects for the history.

mod entry;

pub use entry::{EntryContent, JournalCursor, JournalEntry, JournalId, JournalPage};
