//! Adds up a period for each job, from the rows of its runs. A job that was requeued under another
//! owner has a line for each owner.

use std::collections::HashMap;
use std::ops::Range;

use rusqlite::Result;
use serde::{Deserialize, Serialize};

use super::HistoryReader;
use super::period::{BillingTerms, PayerFigures, RunOfJob, span_of};
use crate::history::amounts::{Amounts, Payer};
use crate::history::error::{self, InFile};
use crate::history::run::{StoredRun, StoredRunState};
use crate::history::sql::CachedSql;
use crate::model::{Slot, UnixMicros};

/// A closed period stores this as JSON, so its field names never change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobFiguresInPeriod {
    /// The raw id. It is 0 for runs that are known only by a SLUID.
    pub job_id: u32,
    /// Such as `123_4` or `123+1`, if sacct does not show the raw id.
    pub sacct_id: Option<String>,
    pub payer: Payer,
    /// The start of its first run in the period, and when its last run there ended or was last seen.
    pub start: UnixMicros,
    pub last_seen: UnixMicros,
    pub has_ended: bool,
    pub figures: PayerFigures,
}

impl JobFiguresInPeriod {
    fn of_run(run: &StoredRun) -> Self {
        Self {
            job_id: run.job_id,
            sacct_id: run.array_name().or(run.het_name()),
            payer: run.owner,
            start: run.start,
            last_seen: run.last_seen,
            has_ended: run.state == StoredRunState::Ended,
            figures: PayerFigures::default(),
        }
    }

    fn as_run(&self) -> RunOfJob {
        RunOfJob {
            job_id: self.job_id,
            start: self.start,
            end: self.last_seen,
            payer: self.payer,
        }
    }
}

impl HistoryReader {
    /// The jobs of the payers that are wanted, by id. Each payer's jobs add up to its figures.
    pub fn job_figures(
        &self,
        slots: &Range<Slot>,
        terms: &BillingTerms,
        now: UnixMicros,
        is_wanted: &dyn Fn(Payer) -> bool,
    ) -> error::Result<Vec<JobFiguresInPeriod>> {
        let mut lines = (self.figures_by_run(slots, terms, now, is_wanted)).in_file(&self.path)?;
        lines.sort_unstable_by_key(|line| (line.job_id, line.payer, line.start));
        lines.dedup_by(|later, line| {
            let is_same =
                later.payer == line.payer && self.is_same_job(&line.as_run(), &later.as_run());
            if is_same {
                line.figures += later.figures;
                line.last_seen = line.last_seen.max(later.last_seen);
                line.has_ended = later.has_ended;
            }
            is_same
        });
        lines.iter_mut().for_each(|line| line.figures.jobs = 1);
        Ok(lines)
    }

    fn figures_by_run(
        &self,
        slots: &Range<Slot>,
        terms: &BillingTerms,
        now: UnixMicros,
        is_wanted: &dyn Fn(Payer) -> bool,
    ) -> Result<Vec<JobFiguresInPeriod>> {
        let (_, unreported) = self.coverage(&span_of(slots), now)?;
        let slots = &self.kept_part(slots);
        let line_of_run = |key: (UnixMicros, u32)| {
            let sql = "SELECT * FROM runs WHERE start = ? AND job_id = ?";
            let run = self.db.first(sql, key, |row| {
                StoredRun::read_as_of(row, self.facts.last_poll)
            })?;
            Result::<_>::Ok(run.as_ref().map(JobFiguresInPeriod::of_run))
        };
        let (mut lines, mut line_numbers) = (Vec::new(), HashMap::new());
        self.each_run(slots, &unreported, |run| {
            let key = (run.span.start, run.job_id);
            if is_wanted(run.payer)
                && let Some(line) = line_of_run(key)?
            {
                line_numbers.insert(key, lines.len());
                lines.push(JobFiguresInPeriod {
                    figures: run.times,
                    ..line
                });
            }
            Ok(())
        })?;

        let earliest = Slot::containing(slots.start.start() - UnixMicros(self.facts.longest_run.0));
        let sql =
            "SELECT owner, id, has_whole_node, ifnull(job_id, 0), run_start, start, end, has_ended
            FROM node_runs WHERE first_slot >= ?1 AND first_slot < ?3 AND last_slot >= ?2";
        self.db
            .each(sql, (earliest, slots.start, slots.end), |row| {
                let payer = row.get(0)?;
                if !is_wanted(payer) {
                    return Ok(());
                }
                let figures = self.figures_of_node_run(row.get(1)?, row.get(2)?, slots, terms)?;
                let job_id = row.get(3)?;
                let key = row
                    .get::<_, Option<UnixMicros>>(4)?
                    .map(|start| (start, job_id));
                if let Some(&number) = key.and_then(|key| line_numbers.get(&key)) {
                    lines[number].figures += figures;
                } else if figures.amounts != Amounts::default() {
                    // Slurm's run is unknown, or is outside the period by Slurm's clock.
                    let line =
                        key.map(line_of_run)
                            .transpose()?
                            .flatten()
                            .unwrap_or(JobFiguresInPeriod {
                                job_id,
                                sacct_id: None,
                                payer,
                                start: row.get(5)?,
                                last_seen: row.get(6)?,
                                has_ended: row.get(7)?,
                                figures,
                            });
                    lines.push(JobFiguresInPeriod { figures, ..line });
                }
                Ok(())
            })?;
        Ok(lines)
    }

    fn figures_of_node_run(
        &self,
        id: i64,
        has_whole_node: bool,
        slots: &Range<Slot>,
        terms: &BillingTerms,
    ) -> Result<PayerFigures> {
        let mut figures = PayerFigures::default();
        let sql = "SELECT * FROM run_usage WHERE node_run = ? AND slot >= ? AND slot < ?";
        self.db.each(sql, (id, slots.start, slots.end), |row| {
            let amounts = Amounts::read_from_column(row, 3)?.as_billed(has_whole_node);
            let joules = amounts.microjoules(terms.whole_node) as f64 / 1e6;
            figures.amounts += amounts;
            figures.rated += terms.rates.apply(row.get(1)?, joules);
            Ok(())
        })?;
        Ok(figures)
    }
}
