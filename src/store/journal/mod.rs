//! A node's *journal*: the numbered entries that the cluster role collects for the history. An
//! entry is a row of usage, which the ledger's `rows` makes, or the record of an ended job or step.
//!
//! A new entry first *waits* in memory, and is saved with the node's state. It is then *released*:
//! it may be served, and is appended to a file. So a crash can neither lose an entry nor give its
//! number to another. While the files cannot be written, entries go on waiting, and are served from
//! memory.

mod entry;
mod files;
pub mod line;
mod page;
mod recovery;
mod saved;

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::lock::lock;
use super::record::Record;
use crate::ledger::{LedgerState, RowOutput};
use crate::model::{CgroupKey, EndedUsage, NodeInfo, Problem};
use crate::probe::clock;
pub use entry::{EntryContent, JournalCursor, JournalEntry, JournalId, JournalPage};
use files::{JournalFiles, JournalSegment};
pub use page::EncodedPage;
pub use recovery::SavedJobs;
use saved::EntryText;
pub use saved::SavedJournal;

/// This many entries are more than fill a file.
const APPEND_BATCH: usize = 1_000;

pub struct Journal {
    node: Arc<NodeInfo>,
    /// Whether the kernel has been seen to have the wrong unit for the memory's energy.
    pub(super) is_dram_corrected: AtomicBool,
    files: Option<JournalFiles>,
    /// No file is touched under this lock, so a disk that hangs leaves it free.
    state: Mutex<JournalState>,
}

struct JournalState {
    saved: SavedJournal,
    /// The entries of the present id are released up to this number. Those of earlier ids all are.
    released_through: u64,
    /// The files, oldest first. Their entries come before those that wait.
    segments: Vec<JournalSegment>,
    /// Whether `segments` is what the folder was found to hold.
    is_listed: bool,
    /// The last entry of the id before, if a saved state has told it.
    previous: Option<JournalCursor>,
    /// What has been recovered from an older state, and gets its numbers at the next sample. The
    /// cursor is each entry's `recovered_after`.
    recovered: Vec<(Option<JournalCursor>, EntryContent)>,
    /// The cut-off records of an older state, which count only if their cgroups are gone.
    held: Vec<(CgroupKey, EntryContent)>,
    /// Why the last page that needed a file could not be made.
    read_problem: Option<Problem>,
}

impl JournalState {
    fn released(&self) -> impl Iterator<Item = &EntryText> {
        self.saved.waiting.iter().take_while(|entry| {
            let JournalCursor { journal, sequence } = entry.cursor;
            journal != self.saved.last.journal || sequence <= self.released_through
        })
    }
}

impl Journal {
    /// A journal without files, for a simulated node. It keeps the last 10,000 entries.
    pub fn in_memory(node: Arc<NodeInfo>) -> Self {
        Self {
            node,
            is_dram_corrected: AtomicBool::new(false),
            files: None,
            state: Mutex::new(JournalState {
                saved: SavedJournal::with_new_id(),
                released_through: 0,
                segments: Vec::new(),
                is_listed: false,
                previous: None,
                recovered: Vec::new(),
                held: Vec::new(),
                read_problem: None,
            }),
        }
    }

    /// It does no I/O. The files are looked at by [`Self::list_files`].
    pub(super) fn in_folder(node: Arc<NodeInfo>, state_folder: &Path, max_size: u64) -> Self {
        Self {
            files: Some(JournalFiles::new(state_folder, max_size)),
            ..Self::in_memory(node)
        }
    }

    fn content(&self, output: RowOutput) -> EntryContent {
        match output {
            RowOutput::Run(row) => EntryContent::Run(row),
            RowOutput::Node(row) => EntryContent::Node(row),
            RowOutput::Ended(run, ended) => {
                let is_dram_corrected = self.is_dram_corrected.load(Relaxed);
                let record = Box::new(Record::new(&ended, &self.node.name, is_dram_corrected));
                EntryContent::Record { run, record }
            }
        }
    }

    /// Call this after each sample, with what has `ended` in it. It does no I/O. Returns the number
    /// of the last entry, for [`Self::release`].
    pub fn add_sample(&self, ledger: &LedgerState, ended: &[EndedUsage]) -> u64 {
        let state = &mut *lock(&self.state);
        // The limit is applied first, so even a larger burst loses nothing if it can be written.
        state.saved.trim();
        if state.saved.last.sequence == 0 {
            let at = (state.saved.rows.next_start(ledger)).unwrap_or_else(|| clock::now().wall);
            let previous = state.previous.or(state.last_in_files());
            state.saved.push(None, EntryContent::Begin { at, previous });
        }
        for (recovered_after, content) in std::mem::take(&mut state.recovered) {
            state.saved.push(recovered_after, content);
        }
        if let Some(open) = state.held.first().and_then(|_| ledger.unfinished_cgroups()) {
            for (cgroup, content) in std::mem::take(&mut state.held) {
                if !open.contains(&cgroup) {
                    state.saved.push(None, content);
                }
            }
        }
        for output in state.saved.rows.advance(ledger, ended) {
            state.saved.push(None, self.content(output));
        }
        state.saved.last.sequence
    }

    /// Closes the open rows, as jobwatt stops. Returns the number of the last entry.
    pub fn close_rows(&self) -> u64 {
        let saved = &mut lock(&self.state).saved;
        for output in saved.rows.close() {
            saved.push(None, self.content(output));
        }
        saved.last.sequence
    }

    /// Lets the entries up to this number be served and written. No restart may be able to give
    /// their numbers to other entries.
    pub fn release(&self, through: u64) {
        let state = &mut *lock(&self.state);
        state.released_through = state.released_through.max(through);
    }

    /// Drops all but so many of the entries in memory, for a simulated node.
    pub fn keep_last(&self, entries: usize) {
        let waiting = &mut lock(&self.state).saved.waiting;
        waiting.drain(..waiting.len().saturating_sub(entries));
    }

    /// Takes a new id, for a simulated node that has rebooted. `ledger` has its last totals.
    pub fn reboot(&self, ledger: &LedgerState) {
        let mut state = lock(&self.state);
        let saved = std::mem::replace(&mut state.saved, SavedJournal::with_new_id());
        state.released_through = 0;
        drop(state);
        self.recover(Some(saved), ledger, SavedJobs::Ended);
    }

    /// The last entry that may be served under the present id.
    pub fn last_released(&self) -> JournalCursor {
        let state = lock(&self.state);
        JournalCursor {
            sequence: state.released_through,
            ..state.saved.last
        }
    }

    /// Calls `save` with what has to be saved with the ledger.
    pub(super) fn with_saved<T>(&self, save: impl FnOnce(&SavedJournal) -> T) -> T {
        save(&lock(&self.state).saved)
    }

    pub(super) fn has_waiting(&self) -> bool {
        !lock(&self.state).saved.waiting.is_empty()
    }

    /// Finds out which files there are. Call it whenever the state folder has been opened. After a
    /// failure, [`Self::append`] tries again and reports it.
    pub(super) fn list_files(&self) -> io::Result<()> {
        lock(&self.state).is_listed = false;
        let segments = self.files.as_ref().map(JournalFiles::list).transpose()?;
        let state = &mut *lock(&self.state);
        (state.segments, state.is_listed) = (segments.unwrap_or_default(), true);
        state.drop_written();
        Ok(())
    }

    /// Moves the released entries to the files, and removes the oldest files beyond the limit.
    /// Returns what is wrong with the files, if anything. Only one thread at a time may call it.
    pub(super) fn append(&self) -> Option<Problem> {
        let Err(error) = self.append_to(self.files.as_ref()?) else {
            return lock(&self.state).read_problem.clone();
        };
        Some(Problem::new(
            format_args!("cannot write the journal: {error}"),
            "Free some space or repair the permissions. Meanwhile the last 10,000 entries wait with the saved state, and can be collected.",
        ))
    }

    fn append_to(&self, files: &JournalFiles) -> io::Result<()> {
        if !lock(&self.state).is_listed {
            self.list_files()?;
        }
        loop {
            let state = lock(&self.state);
            let (newest, excess) = (
                state.segments.last().copied(),
                files.excess(&state.segments),
            );
            let entries = Vec::from_iter(state.released().take(APPEND_BATCH).cloned());
            drop(state);
            if let Some(oldest) = excess {
                files.remove(&oldest)?;
                lock(&self.state).segments.remove(0);
                continue;
            }
            if entries.is_empty() {
                return Ok(());
            }
            let written = files.append(newest, &entries)?;
            let state = &mut *lock(&self.state);
            state.segments.pop_if(|it| it.number == written.number);
            state.segments.push(written);
            state.drop_written();
        }
    }
}
