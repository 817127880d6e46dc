//! Takes the records of ended runs and steps, from a journal or from an import.
//!
//! A run's record may have energy that its rows lack: the rows fell into a hole, or the run began
//! before its node had a journal. That energy *tops up* the rows. It is spread evenly over the time
//! that they leave out, and is marked as being from the record.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use rusqlite::Result;

use super::HistoryBatch;
use super::plausibility::{check_identity, check_record};
use crate::history::amounts::{Amounts, Total};
use crate::history::error::{self, InFile};
use crate::history::node_run::{NodeRun, StoredStep, micros, usage_of};
use crate::history::spans::{SpanKind, add_span, overlap};
use crate::history::sql::CachedSql;
use crate::model::{EnergyParts, RunIdentity, Slot, UnixMicros};
use crate::store::record::Record;

impl HistoryBatch<'_> {
    /// Imports the record of a run and those of its `steps`. Returns whether the history lacked any
    /// of its energy. The inner error says what makes the record impossible.
    pub fn import(
        &mut self,
        record: &Record,
        steps: &[Record],
    ) -> error::Result<std::result::Result<bool, &'static str>> {
        let identity = RunIdentity {
            job_id: record.identity.job_id,
            sluid: record.identity.sluid.clone(),
            start: UnixMicros(micros(record.identity.start_time).0),
        };
        let checked = steps.iter().chain([record]).try_for_each(check_record);
        if let Err(why) = checked.and(check_identity(&identity)) {
            return Ok(Err(why));
        }
        let end = UnixMicros(micros(record.end_time).0);
        if self.is_removed(Slot::containing(end)) {
            return Ok(Ok(false));
        }
        let mut is_new = false;
        let imported = self.all_or_nothing(|batch| {
            let node = match batch.node_of_same_run(&identity, record)? {
                Some(node) => node,
                None => batch.node_id(&record.node)?,
            };
            let run;
            (run, is_new) = batch.add_record(node, &identity, record)?;
            // A journal has the short steps of a run added up, which must not count twice.
            for step in steps
                .iter()
                .filter(|step| !step.folded || run.last_journal.is_none())
            {
                batch.add_record(node, &identity, step)?;
            }
            // The job's energy is known for that time, but not the rest of the node's.
            add_span(
                batch.db,
                node,
                SpanKind::Unmeasured as i64,
                identity.start..end,
            )
        });
        Ok(imported.in_file(self.path)?.map(|()| is_new))
    }

    /// Whether Slurm has listed other nodes, but never one of this name.
    pub fn is_foreign_node(&self, name: &str) -> error::Result<bool> {
        let sql = "SELECT max(name = ?) FROM nodes WHERE slurm_state_since IS NOT NULL";
        Ok(self.db.value(sql, [name]).in_file(self.path)? == Some(false))
    }

    /// A record has the node's host name, and a journal Slurm's name for the node. Where those differ,
    /// a run that the journal has delivered is known by its times and energy.
    fn node_of_same_run(&self, identity: &RunIdentity, record: &Record) -> Result<Option<i64>> {
        let sql = "SELECT node FROM node_runs
            WHERE job_id = ?1 AND start = ?2 AND end = ?3 AND package IS ?4 AND last_journal IS NOT NULL
                AND NOT EXISTS (SELECT 1 FROM nodes WHERE name = ?5 AND (journal OR slurm_state_since) IS TRUE)";
        let (end, package) = (
            micros(record.end_time),
            usage_of(record).package.map(EnergyParts::total),
        );
        self.db.value(
            sql,
            (identity.job_id, identity.start, end, package, &record.node),
        )
    }

    /// Takes the record of the run or of one of its steps. Returns the run, and whether the record
    /// topped it up.
    pub(super) fn add_record(
        &mut self,
        node: i64,
        identity: &RunIdentity,
        record: &Record,
    ) -> Result<(NodeRun, bool)> {
        let slot = Slot::containing(UnixMicros(micros(record.end_time).0));
        let before = NodeRun::find_or_add(self.db, node, identity, slot)?;
        let mut run = before.clone();
        run.job_id = run.job_id.or(identity.job_id);
        let mut has_more = false;
        match &record.identity.step_id {
            Some(step) => self.add_step(&StoredStep::new(run.id, step, record))?,
            None => has_more = run.add_record(record),
        }
        // The run's end can change which of Slurm's runs fits it best.
        if run.run_start.is_none() || run.end != before.end || run.has_ended != before.has_ended {
            self.find_owner(&mut run)?;
        }
        if has_more {
            run.topped_up_until = Some(run.end);
            self.top_up(&mut run)?;
        }
        run.save(self.db, &before)?;
        Ok((run, has_more))
    }

    /// A step has two records if one was cut off although the step went on. The longer is kept.
    fn add_step(&self, step: &StoredStep) -> Result<()> {
        static ADD: LazyLock<String> = LazyLock::new(|| {
            let (columns, values) = (StoredStep::COLUMNS, StoredStep::placeholders());
            let figures = &columns[3..];
            format!(
                "INSERT INTO steps VALUES ({values}) ON CONFLICT DO UPDATE SET ({}) = (excluded.{})
                WHERE excluded.elapsed > elapsed",
                figures.join(", "),
                figures.join(", excluded."),
            )
        });
        self.db.run(&ADD, &*step.values()).map(drop)
    }

    pub(super) fn forget_imported_short_steps(&self, run: &NodeRun) -> Result<()> {
        let sql = "DELETE FROM steps WHERE node_run = ? AND step = ?";
        self.db.run(sql, (run.id, StoredStep::OTHER)).map(drop)
    }

    /// Makes the run's usage by slot add up to its totals.
    pub(super) fn top_up(&mut self, run: &mut NodeRun) -> Result<()> {
        let end = run.topped_up_until.unwrap_or(run.end);
        let span = end - UnixMicros(run.elapsed.0)..end;
        let slots = (Slot::containing(span.start).0..=Slot::containing(end).0).map(Slot);
        let time_in =
            |slot: Slot| i128::from(overlap(&span, &(slot.start()..slot.next().start())).0);
        let mut time_left_out = BTreeMap::from_iter(slots.map(|slot| (slot, time_in(slot))));
        let mut lacking = run.amounts();
        for (slot, is_from_record, amounts) in self.usage_of(run)? {
            if is_from_record {
                self.add_usage(run, slot, amounts.negated(), true)?;
                continue;
            }
            lacking += amounts.negated();
            time_left_out
                .entry(slot)
                .and_modify(|time| *time -= amounts.elapsed.0);
        }
        let sql = "DELETE FROM run_usage WHERE node_run = ? AND is_from_record";
        self.db.run(sql, [run.id])?;

        let lacking = Amounts {
            rest_of_node: lacking.rest_of_node,
            rows_with_energy: Total(0),
            ..lacking.map(|amount| amount.max(0))
        };
        if lacking == Amounts::default() && run.last_journal.is_some() {
            return Ok(());
        }
        time_left_out.retain(|_, time| *time > 0);
        if time_left_out.is_empty() {
            time_left_out.insert(Slot::containing(end), 1);
        }
        let (all_time, mut time_so_far) = (time_left_out.values().sum::<i128>(), 0);
        for (slot, time) in time_left_out {
            // Each share is a difference of rounded running sums, so that the shares add up exactly.
            let share_of =
                |amount| amount * (time_so_far + time) / all_time - amount * time_so_far / all_time;
            let mut share = lacking.map(share_of);
            (share.rows_with_energy, share.from_record) =
                (run.amounts().rows_with_energy, share.elapsed);
            self.add_usage(run, slot, share, true)?;
            time_so_far += time;
        }
        Ok(())
    }
}
