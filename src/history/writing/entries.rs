//! Takes the entries of a node's journal, each exactly once, and notes the holes between them.

use rusqlite::{ErrorCode, Result};

use super::HistoryBatch;
use super::plausibility::check_entry;
use crate::history::amounts::{Amounts, Payer, meter_bits};
use crate::history::error::{self, InFile};
use crate::history::node_run::{NodeRun, micros};
use crate::history::spans::{SpanKind, add_span};
use crate::history::sql::CachedSql;
use crate::model::{Micros, NodeRow, Problem, RunRow, Slot, UnixMicros};
use crate::store::journal::{EntryContent, JournalCursor, JournalEntry};

/// The mark of a run or node whose recovered row has been taken. It is after every entry, so that
/// the row is not taken again if a second power cut makes the node recover it again.
const AFTER_ALL_ENTRIES: i64 = i64::MAX;

/// A row of the table `journals`.
struct KnownJournal {
    node: i64,
    last_sequence: i64,
    last_node_row: i64,
}

impl HistoryBatch<'_> {
    /// Takes one page that `node` served. The inner error is for a page that makes no sense. None
    /// of such a page is kept, and the batch can go on.
    pub fn add_entries(
        &mut self,
        node: &str,
        entries: &[JournalEntry],
    ) -> error::Result<std::result::Result<(), Problem>> {
        let refused = |why: &str| {
            Problem::new(
                format_args!("its journal has {why}"),
                "Check that jobwatt is what answers on that node's port, and read its log.",
            )
        };
        if let Err(why) = entries.iter().try_for_each(check_entry) {
            return Ok(Err(refused(why)));
        }
        let added = self.all_or_nothing(|batch| batch.add_page(node, entries));
        Ok(added.in_file(self.path)?.map_err(refused))
    }

    /// Undoes `changes` if they fail because of their figures, and then gives the reason.
    pub(super) fn all_or_nothing(
        &mut self,
        changes: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<std::result::Result<(), &'static str>> {
        self.sums.store_nodes(self.db)?;
        let (earlier_sums, facts) = (std::mem::take(&mut self.sums), self.facts.clone());
        self.db.run("SAVEPOINT page", [])?;
        let changed = changes(self).and_then(|()| self.sums.store_nodes(self.db));
        let new_sums = std::mem::replace(&mut self.sums, earlier_sums);
        let is_due_to_figures = |error: &rusqlite::Error| {
            matches!(error, rusqlite::Error::ToSqlConversionFailure(_))
                || error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation)
        };
        let outcome = match changed {
            Ok(()) => {
                self.sums.absorb(new_sums);
                Ok(())
            }
            Err(error) if is_due_to_figures(&error) => {
                self.db.run("ROLLBACK TO page", [])?;
                self.facts = facts;
                Err("more energy or time than a node can have used")
            }
            Err(error) => return Err(error),
        };
        self.db.run("RELEASE page", [])?;
        Ok(outcome)
    }

    fn add_page(&mut self, name: &str, entries: &[JournalEntry]) -> Result<()> {
        let Some(last) = entries.last() else {
            return Ok(());
        };
        let server = self.node_id(name)?;
        for same_id in entries.chunk_by(|a, b| a.cursor.journal == b.cursor.journal) {
            self.add_of_one_journal(server, same_id)?;
        }
        let (journal, sequence) = numbers(last.cursor);
        let sql = "UPDATE nodes SET journal = ?, sequence = ? WHERE id = ?";
        self.db.run(sql, (journal, sequence, server)).map(drop)
    }

    fn add_of_one_journal(&mut self, server: i64, entries: &[JournalEntry]) -> Result<()> {
        let (id, _) = numbers(entries[0].cursor);
        let mut journal = self.journal(id, server)?;
        let mut last_slot =
            (self.db).value("SELECT last_slot FROM nodes WHERE id = ?", [journal.node])?;
        for entry in entries {
            let (_, sequence) = numbers(entry.cursor);
            let missed = sequence - journal.last_sequence - 1;
            // Two of Slurm's nodes may have one address, and so serve the same journal. It stays the
            // first one's, and only that one can say that entries are lost.
            if missed < 0 || (missed > 0 && journal.node != server) {
                continue;
            }
            let (start, end) = times(&entry.content);
            self.note_hole(journal.node, last_slot, end, missed)?;
            match &entry.content {
                EntryContent::Begin { previous, .. } => {
                    let missed = self.finish_journal(*previous, journal.node)?;
                    self.note_hole(journal.node, last_slot, end, missed)?;
                }
                _ if self.is_removed(Slot::containing(start)) => {}
                EntryContent::Run(row) => self.add_run_row(journal.node, row, entry)?,
                EntryContent::Node(row) => {
                    if self.is_new_node_row(entry.recovered_after, journal.node)? {
                        self.add_node_row(journal.node, row)?;
                    }
                    journal.last_node_row = journal.last_node_row.max(sequence);
                }
                EntryContent::Record { run, record } => {
                    _ = self.add_record(journal.node, run, record)?
                }
            }
            (journal.last_sequence, last_slot) = (sequence, Some(Slot::containing(start)));
        }
        let sql = "UPDATE nodes SET last_slot = ? WHERE id = ?";
        self.db.run(sql, (last_slot, journal.node))?;
        self.save_journal(id, &journal)
    }

    fn journal(&self, id: i64, node_if_new: i64) -> Result<KnownJournal> {
        let sql = "SELECT node, last_sequence, last_node_row FROM journals WHERE id = ?";
        let stored = self.db.first(sql, [id], |row| row.try_into())?;
        let (node, last_sequence, last_node_row) = stored.unwrap_or((node_if_new, 0, 0));
        Ok(KnownJournal {
            node,
            last_sequence,
            last_node_row,
        })
    }

    fn save_journal(&self, id: i64, journal: &KnownJournal) -> Result<()> {
        let values = (
            id,
            journal.node,
            journal.last_sequence,
            journal.last_node_row,
        );
        self.db
            .run("REPLACE INTO journals VALUES (?, ?, ?, ?)", values)
            .map(drop)
    }

    /// Returns how many of the entries up to `last` never arrived.
    fn finish_journal(&self, last: Option<JournalCursor>, node: i64) -> Result<i64> {
        let Some((id, sequence)) = last.map(numbers) else {
            return Ok(0);
        };
        let mut journal = self.journal(id, node)?;
        let missed = sequence - journal.last_sequence;
        if missed <= 0 || journal.node != node {
            return Ok(0);
        }
        journal.last_sequence = sequence;
        self.save_journal(id, &journal)?;
        Ok(missed)
    }

    /// The lost entries are from the slot of the entry before them, until `end`.
    fn note_hole(
        &self,
        node: i64,
        last_slot: Option<Slot>,
        end: UnixMicros,
        entries: i64,
    ) -> Result<()> {
        // What a node dropped before the history began is not a loss of the history's.
        let since_first_poll = self.facts.first_poll.filter(|&first| first < end);
        if let Some(start) = last_slot.map(Slot::start).or(since_first_poll)
            && entries > 0
        {
            let sql = "INSERT INTO holes VALUES (?, ?, ?, ?)";
            self.db
                .run(sql, (node, start.min(end), start.max(end), entries))?;
        }
        Ok(())
    }

    fn add_run_row(&mut self, node: i64, row: &RunRow, entry: &JournalEntry) -> Result<()> {
        let slot = Slot::containing(row.from);
        let before = NodeRun::find_or_add(self.db, node, &row.run, slot)?;
        let mut run = before.clone();
        let (journal, sequence) = match entry.recovered_after.map(numbers) {
            Some((journal, saved_after)) => {
                if run.last_journal == Some(journal) && run.last_sequence > saved_after {
                    return Ok(());
                }
                (journal, AFTER_ALL_ENTRIES)
            }
            None => numbers(entry.cursor),
        };
        if run.last_journal.is_none() && run.has_ended {
            self.forget_imported_short_steps(&run)?;
        }
        (run.last_journal, run.last_sequence) = (Some(journal), sequence);
        run.job_id = run.job_id.or(row.run.job_id);
        let is_in_record = (run.topped_up_until).is_some_and(|end| row.from < end || row.to <= end);
        if !is_in_record {
            run.add_row(&row.usage);
            // A run that was cut off may turn out to have gone on.
            if !run.has_ended || (run.is_cut_off && row.to > run.end) {
                (run.end, run.has_ended, run.is_cut_off) = (row.to, false, false);
            }
        }
        if run.run_start.is_none() {
            self.find_owner(&mut run)?;
        }
        self.add_usage(&mut run, slot, Amounts::of_run(&row.usage), false)?;
        if is_in_record {
            self.top_up(&mut run)?;
        }
        run.save(self.db, &before)
    }

    fn is_new_node_row(&self, recovered_after: Option<JournalCursor>, node: i64) -> Result<bool> {
        let Some((id, saved_after)) = recovered_after.map(numbers) else {
            return Ok(true);
        };
        let mut journal = self.journal(id, node)?;
        let is_new = journal.last_node_row <= saved_after;
        journal.last_node_row = AFTER_ALL_ENTRIES;
        self.save_journal(id, &journal)?;
        Ok(is_new)
    }

    fn add_node_row(&mut self, node: i64, row: &NodeRow) -> Result<()> {
        let slot = Slot::containing(row.from);
        for (payer, energy) in [
            (Payer::SYSTEM, &row.system),
            (Payer::UNALLOCATED, &row.unallocated),
            (Payer::UNIDENTIFIED, &row.unidentified),
        ] {
            let amounts = Amounts::of_energy(energy);
            let meters = [energy.package, energy.dram, energy.gpu, energy.platform];
            let meters = meter_bits(meters.map(|energy| energy.is_some()));
            if meters != 0 {
                self.sums.add_to_payer(slot, payer, amounts);
                self.sums.add_to_node(slot, node, payer, &amounts, meters);
            }
        }
        // A row does not say when its unmeasured time was, and within a slot that does not matter.
        let measured_until = (row.to - UnixMicros(row.unmeasured.0)).max(row.from);
        // A clock that is set far forward, as after a boot with a stale date, skips times at which
        // the node may have run, so those are not taken as measured.
        let is_small_step = row.skipped <= Micros::from_secs(Slot::SECONDS as u64);
        let from = row.from - UnixMicros(if is_small_step { row.skipped.0 } else { 0 });
        add_span(
            self.db,
            node,
            SpanKind::Measured as i64,
            from..measured_until,
        )?;
        add_span(
            self.db,
            node,
            SpanKind::Unmeasured as i64,
            measured_until..row.to,
        )
    }
}

/// The journal's id and the sequence number, which have been checked to fit.
fn numbers(cursor: JournalCursor) -> (i64, i64) {
    (cursor.journal.0 as i64, cursor.sequence as i64)
}

/// From when until when the entry is.
fn times(content: &EntryContent) -> (UnixMicros, UnixMicros) {
    match content {
        EntryContent::Begin { at, .. } => (*at, *at),
        EntryContent::Run(row) => (row.from, row.to),
        EntryContent::Node(row) => (row.from, row.to),
        EntryContent::Record { record, .. } => {
            let end = UnixMicros(micros(record.end_time).0);
            (end, end)
        }
    }
}
