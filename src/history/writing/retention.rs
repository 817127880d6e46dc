//! Removes what is older than the site wants to keep. Closed periods stay.

use rusqlite::Result;

use super::HistoryBatch;
use crate::history::amounts::{SLOTS_IN_A_DAY, day_of};
use crate::history::error::{self, InFile};
use crate::history::sql::CachedSql;
use crate::model::{Micros, Slot, UnixMicros};

/// These bound one transaction, so that journals need not wait for long.
const RUNS_AT_ONCE: usize = 2_000;
const SLOTS_AT_ONCE: i64 = 16;

impl HistoryBatch<'_> {
    /// Removes a part of the days, in UTC, that ended over `age` ago. Returns whether more is left.
    pub fn remove_older_than(&mut self, age: Micros, now: UnixMicros) -> error::Result<bool> {
        // The nodes' clocks must agree that so much time has passed, or one wrong clock would empty
        // the history.
        let newest = self
            .db
            .value::<Slot>("SELECT max(slot) FROM node_usage", [])
            .in_file(self.path)?;
        let now = now.min(newest.map_or(UnixMicros::ZERO, |slot| slot.next().start()));
        let first_kept = day_of(Slot::containing(now - UnixMicros(age.0)));
        self.facts.kept_from = self.facts.kept_from.max(first_kept.start());
        self.remove_some().in_file(self.path)
    }

    fn remove_some(&self) -> Result<bool> {
        let (db, kept_from) = (self.db, self.facts.kept_from);
        let (first_kept, limit) = (Slot::containing(kept_from), RUNS_AT_ONCE as i64);
        // A run that reaches into the kept time stays whole, so that `job` is still right for it.
        let sql = "SELECT id FROM node_runs WHERE first_slot < ?1 AND last_slot < ?1 LIMIT ?2";
        let node_runs: Vec<i64> = db.all(sql, (first_kept, limit), |row| row.get(0))?;
        for id in &node_runs {
            db.run("DELETE FROM run_usage WHERE node_run = ?", [id])?;
            db.run("DELETE FROM steps WHERE node_run = ?", [id])?;
            db.run("DELETE FROM node_runs WHERE id = ?", [id])?;
        }
        let sql = "DELETE FROM runs WHERE (start, job_id) IN (
            SELECT start, job_id FROM runs WHERE start < ?1 AND last_seen < ?1 AND state != 0
                AND NOT EXISTS (SELECT 1 FROM node_runs WHERE job_id = runs.job_id AND run_start = runs.start)
            LIMIT ?2)";
        let runs = db.run(sql, (kept_from, limit))?;
        let mut has_more = node_runs.len().max(runs) == RUNS_AT_ONCE;
        for (table, which) in [("node_usage", "true"), ("totals", "slots = 1")] {
            let oldest =
                db.value::<i64>(&format!("SELECT min(slot) FROM {table} WHERE {which}"), [])?;
            let end = oldest.map_or(first_kept, |oldest| {
                Slot(oldest + SLOTS_AT_ONCE).min(first_kept)
            });
            db.run(
                &format!("DELETE FROM {table} WHERE {which} AND slot < ?"),
                [end],
            )?;
            has_more |= end < first_kept;
        }
        if !has_more {
            let sql = "DELETE FROM totals WHERE slots = ? AND slot < ?";
            db.run(sql, (SLOTS_IN_A_DAY, first_kept))?;
            db.run("DELETE FROM days WHERE slot < ?", [first_kept])?;
            for table in ["node_spans", "holes", "jobs_to_ask", "times_to_ask"] {
                db.run(&format!("DELETE FROM {table} WHERE end < ?"), [kept_from])?;
            }
        }
        Ok(has_more)
    }
}
