//! Takes a journal up again from a saved state.
//!
//! If the ledger goes on from its saved totals, the journal keeps its id. Otherwise the saved state
//! may be older than entries that have been served, so the journal takes a new id. The rows that
//! were open in the old state are then *recovered*: they are closed under the new id, with a mark
//! by which the history can tell whether it has them already.

use super::entry::{EntryContent, JournalCursor, JournalEntry};
use super::files::JournalSegment;
use super::saved::SavedJournal;
use super::{Journal, JournalState};
use crate::ledger::{LedgerState, OpenRows, RowOutput};
use crate::model::RunIdentity;
use crate::store::lock::lock;

/// What is known of the jobs that were running in a state that the ledger does not go on from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SavedJobs {
    /// A reboot has ended them.
    Ended,
    /// They may still run, and the ledger has yet to look.
    Unchecked,
    /// They may still run, and the ledger has been counting them for a while.
    CountedAnew,
}

impl JournalState {
    /// The segments from the one that has `cursor` on, unless they end with it.
    fn segments_beyond(&self, cursor: JournalCursor) -> &[JournalSegment] {
        let segments = &self.segments;
        let reached = segments.iter().rposition(|it| cursor.has_reached(it.first));
        let start = reached.or_else(|| {
            segments
                .iter()
                .position(|it| it.first.journal == cursor.journal)
        });
        let ends_with_it = self.last_in_files().is_none_or(|it| cursor.has_reached(it));
        (start.filter(|_| !ends_with_it)).map_or(&[], |start| &segments[start..])
    }

    pub(super) fn last_in_files(&self) -> Option<JournalCursor> {
        self.segments.iter().rev().find_map(JournalSegment::end)
    }

    /// A crash leaves some entries both in the saved state and in a file.
    pub(super) fn drop_written(&mut self) {
        let last = self.last_in_files();
        let is_written = |entry| last.is_some_and(|last| last.has_reached(entry));
        if let Some(index) = (self.saved.waiting.iter()).rposition(|it| is_written(it.cursor)) {
            self.saved.waiting.drain(..=index);
        }
    }
}

impl Journal {
    /// Whether the files have entries that were made after `saved`, which is thus out of date.
    pub fn is_ahead_of(&self, saved: &SavedJournal) -> bool {
        !lock(&self.state).segments_beyond(saved.last).is_empty()
    }

    /// Goes on with `ledger`, which has the latest totals. Without a saved journal, as after an
    /// upgrade, the rows start at those totals.
    pub fn resume(&self, saved: Option<SavedJournal>, ledger: &LedgerState) {
        let state = &mut *lock(&self.state);
        let Some(mut saved) = saved else {
            state.saved.rows = OpenRows::starting_at(ledger);
            return;
        };
        saved.rows = saved.rows.resume(ledger);
        (state.released_through, state.saved) = (saved.last.sequence, saved);
        state.drop_written();
    }

    /// Takes over what is left of `saved`, which was saved with `ledger`, and whose totals are not
    /// going to be used. It reads the files that were written since.
    pub fn recover(&self, saved: Option<SavedJournal>, ledger: &LedgerState, jobs: SavedJobs) {
        let last = saved.as_ref().map(|saved| saved.last);
        let (mut rows, later) = match saved {
            Some(saved) if self.has_taken_over(&saved) => return,
            Some(saved) => {
                let later = self.entries_after(saved.last);
                self.take_waiting(&saved, &later);
                (saved.rows.resume(ledger), later)
            }
            None => (OpenRows::starting_at(ledger), Vec::new()),
        };
        let state = &mut *lock(&self.state);
        // These are the entries in which the rows that were open may have been closed.
        let is_sequel = |cursor: JournalCursor| Some(cursor.journal) == last.map(|it| it.journal);
        let sequel = Vec::from_iter(later.iter().filter_map(|entry| {
            is_sequel(entry.recovered_after.unwrap_or(entry.cursor)).then_some(&entry.content)
        }));
        let later_rows = Vec::from_iter(sequel.iter().filter_map(|content| match content {
            EntryContent::Run(row) => Some(row),
            _ => None,
        }));
        // Without a saved journal, no row has the runs' past, so their first rows are to have it.
        if jobs == SavedJobs::Unchecked && last.is_some() {
            state.saved.rows = rows.start_over(&later_rows);
        }

        let has_later_row = |run| later_rows.iter().any(|row| row.run.is_same_run(run));
        let closed = rows.close();
        for output in &closed {
            let was_closed = match output {
                RowOutput::Node(_) => sequel.iter().any(|it| matches!(it, EntryContent::Node(_))),
                RowOutput::Run(row) => has_later_row(&row.run),
                RowOutput::Ended(run, _) => has_later_row(run),
            };
            if !was_closed {
                state.recovered.push((last, self.content(output.clone())));
            }
        }

        let mut ledger = ledger.clone();
        let cut_off = ledger.close_all();
        for output in rows.advance(&ledger, &cut_off) {
            let RowOutput::Ended(run, ended) = &output else {
                continue;
            };
            if has_record(&later, run, ended.step.map(|step| step.to_string())) {
                continue;
            }
            match jobs {
                SavedJobs::Ended => state.recovered.push((None, self.content(output))),
                SavedJobs::Unchecked => state.held.push((ended.cgroup, self.content(output))),
                SavedJobs::CountedAnew => {}
            }
        }
    }

    fn has_taken_over(&self, saved: &SavedJournal) -> bool {
        let (own, id) = (&lock(&self.state).saved, saved.last.journal);
        own.last.journal == id || own.recovered_ids.contains(&id)
    }

    /// The entries in the files that follow `cursor`. A file that cannot be read is passed over,
    /// because the mark on a recovered row keeps it from being counted twice.
    fn entries_after(&self, cursor: JournalCursor) -> Vec<JournalEntry> {
        let segments = lock(&self.state).segments_beyond(cursor).to_vec();
        let texts = segments.into_iter().flat_map(|it| self.read_segment(it));
        let later = texts.flatten().filter(|it| !cursor.has_reached(it.cursor));
        later
            .flat_map(|it| serde_json::from_str(&it.json))
            .collect()
    }

    /// Puts the entries that waited in `saved` before this journal's own.
    fn take_waiting(&self, saved: &SavedJournal, later: &[JournalEntry]) {
        let state = &mut *lock(&self.state);
        state.saved.note_recovered(saved);
        if later.is_empty() {
            state.previous = Some(saved.last);
            for entry in saved.waiting.iter().rev() {
                state.saved.waiting.push_front(entry.clone());
            }
            state.drop_written();
        }
    }
}

/// Whether one of `entries` is the record of this run, or of this step of it.
fn has_record(entries: &[JournalEntry], of_run: &RunIdentity, step: Option<String>) -> bool {
    entries.iter().any(|entry| match &entry.content {
        EntryContent::Record { run, record } => {
            let own_step = &record.identity.step_id;
            run.is_same_run(of_run) && (own_step.is_none() || *own_step == step)
        }
        _ => false,
    })
}
