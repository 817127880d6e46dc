//! Saved state, records and the journal.

pub mod common;
pub mod failing_folder;
pub mod files;
pub mod journal;
pub mod restarts;
pub mod retention;
