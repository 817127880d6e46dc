//! Adds up a period for each *payer*: each owner, the unknown owner, and the three consumers other
//! than jobs. Energy comes from the stored sums, and jobs are counted from Slurm's runs.
//!
//! A closed period stores these structs as JSON, so their field names never change.

use std::collections::{BTreeMap, HashMap};
use std::ops::{AddAssign, Range};

use rusqlite::{Connection, Result};
use serde::{Deserialize, Serialize};

use super::HistoryReader;
use super::coverage::{NodeCoverage, UnreportedTimes};
use crate::history::amounts::{Amounts, METER_NAMES, Payer, SLOTS_IN_A_DAY, Total, day_of};
use crate::history::error::{self, InFile};
use crate::history::run::StoredRunState;
use crate::history::spans::{Span, overlap};
use crate::history::sql::CachedSql;
use crate::model::{
    Assumptions, Consumer, LONGEST_REQUEUE_WAIT, RatedEnergy, Slot, UnixMicros, VaryingRates,
};

/// All that a bill's figures depend on, besides the history and the period.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BillingTerms {
    /// Whether shares of whole-node meters are billed, where nodes have such meters.
    pub whole_node: bool,
    /// Whether the energy that no job used is shared among the owners.
    pub spread_overhead: bool,
    pub assumptions: Assumptions,
    pub rates: VaryingRates,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PeriodFigures {
    pub payers: BTreeMap<Payer, PayerFigures>,
    /// The payers of each job that had several, because it was requeued. Such a job is in no payer's
    /// `jobs`, so that it counts once in a row that has more than one of them.
    pub shared_jobs: Vec<Vec<Payer>>,
    /// Out of `package`, `dram`, `gpu` and `platform`, those that any node had on the period's days.
    pub meters: Vec<String>,
    pub coverage: NodeCoverage,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PayerFigures {
    pub amounts: Amounts,
    pub rated: RatedEnergy,
    pub jobs: u64,
    /// The time that Slurm gave to the jobs, added up over nodes.
    pub node_time: Total,
    /// The part of that for which their nodes' journals are missing.
    pub unreported: Total,
}

impl AddAssign for PayerFigures {
    fn add_assign(&mut self, other: Self) {
        self.amounts += other.amounts;
        self.rated += other.rated;
        self.jobs += other.jobs;
        self.node_time.0 += other.node_time.0;
        self.unreported.0 += other.unreported.0;
    }
}

/// One of Slurm's runs that reaches into a period.
pub(super) struct RunInPeriod {
    pub job_id: u32,
    pub payer: Payer,
    pub span: Span,
    /// Only `node_time` and `unreported` are set.
    pub times: PayerFigures,
}

/// What it takes to tell which runs are of one job.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RunOfJob {
    pub job_id: u32,
    pub start: UnixMicros,
    pub end: UnixMicros,
    pub payer: Payer,
}

pub(super) fn span_of(slots: &Range<Slot>) -> Span {
    slots.start.start()..slots.end.start()
}

/// Whole days are read from the days' sums, and the slots at either end from the slots' sums.
pub fn totals_by_payer(db: &Connection, slots: &Range<Slot>) -> Result<HashMap<Payer, Amounts>> {
    let first_day = day_of(Slot(slots.start.0 + SLOTS_IN_A_DAY - 1)).min(slots.end);
    let end_of_days = day_of(slots.end).max(first_day);
    let mut totals = HashMap::<Payer, Amounts>::new();
    for part in [
        (1, slots.start, first_day),
        (SLOTS_IN_A_DAY, first_day, end_of_days),
        (1, end_of_days, slots.end),
    ] {
        let sql = "SELECT * FROM totals WHERE slots = ? AND slot >= ? AND slot < ?";
        db.each(sql, part, |row| {
            *totals.entry(row.get(2)?).or_default() += Amounts::read_from_column(row, 3)?;
            Ok(())
        })?;
    }
    Ok(totals)
}

impl HistoryReader {
    pub fn figures(
        &self,
        slots: &Range<Slot>,
        terms: &BillingTerms,
        now: UnixMicros,
    ) -> error::Result<PeriodFigures> {
        self.read_figures(slots, terms, now).in_file(&self.path)
    }

    /// The share of the jobs' energy in these slots that has no known owner. It covers everybody's
    /// jobs, whatever this reader is restricted to.
    pub fn share_without_owner(&self, slots: &Range<Slot>) -> error::Result<f64> {
        let totals = totals_by_payer(&self.db, &self.kept_part(slots)).in_file(&self.path)?;
        let energy_of = |is_counted: fn(Payer) -> bool| -> i128 {
            let counted = totals.iter().filter(|&(&payer, _)| is_counted(payer));
            counted.map(|(_, it)| it.microjoules(false)).sum()
        };
        let of_jobs = energy_of(|payer| payer.consumer() == Consumer::Jobs);
        Ok(energy_of(|payer| payer == Payer::UNKNOWN_OWNER) as f64 / of_jobs.max(1) as f64)
    }

    fn read_figures(
        &self,
        slots: &Range<Slot>,
        terms: &BillingTerms,
        now: UnixMicros,
    ) -> Result<PeriodFigures> {
        let (coverage, unreported) = self.coverage(&span_of(slots), now)?;
        let slots = &self.kept_part(slots);
        let mut payers = self.energy_by_payer(slots, terms)?;
        let mut runs = Vec::new();
        self.each_run(slots, &unreported, |run| {
            *payers.entry(run.payer).or_default() += run.times;
            runs.push(RunOfJob {
                job_id: run.job_id,
                start: run.span.start,
                end: run.span.end,
                payer: run.payer,
            });
            Ok(())
        })?;
        let sql =
            "SELECT ifnull(job_id, 0), start, end FROM node_runs INDEXED BY node_runs_without_owner
            WHERE owner = 0 AND last_slot >= ? AND first_slot < ?";
        self.db.each(sql, (slots.start, slots.end), |row| {
            let (job_id, start, end) = row.try_into()?;
            runs.push(RunOfJob {
                job_id,
                start,
                end,
                payer: Payer::UNKNOWN_OWNER,
            });
            Ok(())
        })?;
        runs.sort_unstable();

        let mut shared_jobs = Vec::new();
        for job in runs.chunk_by(|a, b| self.is_same_job(a, b)) {
            if job.iter().all(|run| run.payer == job[0].payer) {
                payers.entry(job[0].payer).or_default().jobs += 1;
            } else {
                shared_jobs.push(job.iter().map(|run| run.payer).collect());
            }
        }
        Ok(PeriodFigures {
            payers: payers.into_iter().collect(),
            shared_jobs,
            meters: self.meters(slots)?,
            coverage,
        })
    }

    /// Retention may not have finished removing the rest.
    pub(super) fn kept_part(&self, slots: &Range<Slot>) -> Range<Slot> {
        Slot::containing(self.facts.kept_from).clamp(slots.start, slots.end)..slots.end
    }

    /// Only `amounts` and `rated` are set.
    pub(in crate::history) fn energy_by_payer(
        &self,
        slots: &Range<Slot>,
        terms: &BillingTerms,
    ) -> Result<HashMap<Payer, PayerFigures>> {
        let figures = |(payer, amounts)| {
            (
                payer,
                PayerFigures {
                    amounts,
                    ..PayerFigures::default()
                },
            )
        };
        let mut payers =
            HashMap::from_iter(totals_by_payer(&self.db, slots)?.into_iter().map(figures));
        if terms.rates.is_empty() {
            return Ok(payers);
        }
        let sql = "SELECT payer, (rapl + gpu + rest_of_node * ?) / 1e6 FROM totals WHERE slots = 1 AND slot = ?";
        for slot in (slots.start.0..slots.end.0).map(Slot) {
            let for_one_joule = terms.rates.apply(slot, 1.0);
            self.db.each(sql, (terms.whole_node, slot), |row| {
                payers.entry(row.get(0)?).or_default().rated += for_one_joule.times(row.get(1)?);
                Ok(())
            })?;
        }
        Ok(payers)
    }

    pub(super) fn each_run(
        &self,
        slots: &Range<Slot>,
        unreported: &UnreportedTimes,
        mut visit: impl FnMut(RunInPeriod) -> Result<()>,
    ) -> Result<()> {
        let period = span_of(slots);
        let earliest = period.start - UnixMicros(self.facts.longest_run.0);
        let sql = "SELECT start, job_id, last_seen, state, owner, nodes, node_list FROM runs
            WHERE start >= ?1 AND start < ?3 AND (last_seen > ?2 OR start >= ?2 OR state = 0)";
        self.db
            .each(sql, (earliest, period.start, period.end), |row| {
                if !self.may_show(row.get(4)?) {
                    return Ok(());
                }
                let mut span: Span = row.get(0)?..row.get(2)?;
                if row.get::<_, StoredRunState>(3)? == StoredRunState::Running {
                    span.end = span.end.max(self.facts.last_poll.unwrap_or_default());
                    if span.end < period.start {
                        return Ok(());
                    }
                }
                let nodes = row.get::<_, Option<u32>>(5)?.unwrap_or(1);
                let (job_id, node_list) = (row.get(1)?, row.get_ref(6)?.as_str()?);
                let unreported = self.unreported_of_run(unreported, job_id, node_list, &span)?;
                let times = PayerFigures {
                    node_time: overlap(&span, &period).times(nodes).into(),
                    unreported: unreported.into(),
                    ..PayerFigures::default()
                };
                visit(RunInPeriod {
                    job_id,
                    payer: row.get(4)?,
                    span,
                    times,
                })
            })
    }

    /// Slurm uses ids again, which shows in another user or in a long wait.
    pub(super) fn is_same_job(&self, earlier: &RunOfJob, later: &RunOfJob) -> bool {
        let user = |run: &RunOfJob| self.owner(run.payer).map(|owner| &owner.user);
        earlier.job_id == later.job_id
            && later.start.since(earlier.end) <= LONGEST_REQUEUE_WAIT
            && user(earlier) == user(later)
    }

    fn meters(&self, slots: &Range<Slot>) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT meters FROM days WHERE slot >= ? AND slot < ?";
        let of_days: Vec<u8> = self
            .db
            .all(sql, (day_of(slots.start), slots.end), |row| row.get(0))?;
        let is_present = |(_, bit): &(&str, u8)| of_days.iter().any(|bits| bits >> bit & 1 == 1);
        let present = METER_NAMES.into_iter().zip(0..).filter(is_present);
        Ok(present.map(|(name, _)| name.into()).collect())
    }
}
