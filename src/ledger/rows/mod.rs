//! Turns the ledger's running totals into the rows of the node's *journal*: what each run (one
//! start of a job), and the node apart from its jobs, used in each quarter hour of UTC.
//!
//! A row is closed at the end of its quarter hour, at its run's end, when the wall clock is set and
//! when jobwatt stops. A sample interval that spans quarter hours is divided by time, for a run
//! over the time that it was alive. Usage that the ledger learns of late goes into the open row.
//!
//! [`OpenRows`] is saved beside the ledger, by position as the ledger is.

mod amounts;
mod merged_steps;
mod node_rows;
mod open_row;
mod run_rows;
mod timeline;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::state::{LedgerState, LedgerTotals};
use super::usage::all_jobs;
use crate::model::{CgroupKey, EndedUsage, NodeRow, RunIdentity, RunRow, UnixMicros};
use amounts::Amounts;
use node_rows::NodeRows;
use run_rows::{RunRows, RunTotals};
use timeline::RowTimeline;

/// Something for the journal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RowOutput {
    Run(RunRow),
    Node(NodeRow),
    /// The final usage of this run, which follows its last row, or that of one of its steps.
    Ended(RunIdentity, Box<EndedUsage>),
}

/// The default is for a ledger that has had no sample yet.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OpenRows {
    timeline: Option<RowTimeline>,
    node: NodeRows,
    /// By the job's cgroup.
    runs: BTreeMap<CgroupKey, RunRows>,
}

fn running<'a>(ledger: &'a LedgerTotals) -> impl Iterator<Item = RunTotals> + 'a {
    all_jobs(ledger.roots).filter_map(|job| RunTotals::of_running(job, ledger))
}

impl OpenRows {
    /// Rows that leave out all that `ledger` has counted so far.
    pub fn starting_at(ledger: &LedgerState) -> Self {
        let ledger = &ledger.totals();
        let rows_of = |run: RunTotals| {
            let (cgroup, mut rows) = (run.facts.cgroup, RunRows::new(run.start, run.amounts));
            rows.resume(Some(run));
            (cgroup, rows)
        };
        Self {
            timeline: ledger.sampled_at.map(RowTimeline::starting_at),
            node: NodeRows::starting_at(ledger),
            runs: running(ledger).map(rows_of).collect(),
        }
    }

    /// Makes rows that were read from a file ready for use. `ledger` was saved with them.
    pub fn resume(mut self, ledger: &LedgerState) -> Self {
        let ledger = &ledger.totals();
        self.node.resume(ledger);
        let mut saved = BTreeMap::from_iter(running(ledger).map(|run| (run.facts.cgroup, run)));
        for (cgroup, rows) in &mut self.runs {
            rows.resume(saved.remove(cgroup));
        }
        self
    }

    /// When the interval begins that [`Self::advance`] is about to take from `ledger`.
    pub fn next_start(&self, ledger: &LedgerState) -> Option<UnixMicros> {
        let last = self.timeline.as_ref().map(|timeline| timeline.at);
        Some(last.or(ledger.totals().sampled_at)?.wall)
    }

    /// Call this after each sample, with what has `ended` in it. Returns what has been closed. The
    /// node's rows come last.
    pub fn advance(&mut self, state: &LedgerState, ended: &[EndedUsage]) -> Vec<RowOutput> {
        let (ledger, mut out) = (&state.totals(), Vec::new());
        let Some(now) = ledger.sampled_at else {
            return out;
        };
        match &self.timeline {
            // The ledger takes no samples while it waits for cgroups.
            Some(timeline) if timeline.at.boot == now.boot && ended.is_empty() => return out,
            // The demo's ledger has had samples before its journal sees one.
            None if ledger.started != Some(now.wall) => *self = Self::starting_at(state),
            _ => {}
        }
        let timeline = self.timeline.get_or_insert(RowTimeline::starting_at(now));
        let interval = &timeline.advance(now);
        if let Some(skipped) = interval.after_break {
            out = self.close();
            self.node.skipped = skipped;
        }

        // A step is listed before its run. A cgroup can hold one run after another, so the runs
        // that have ended come first.
        let mut steps = BTreeMap::<_, Vec<_>>::new();
        let new_rows = |run: &RunTotals| RunRows::new(run.start, Amounts::default());
        for usage in ended {
            if usage.step.is_some() {
                steps.entry(usage.job_cgroup).or_default().push(usage);
                continue;
            }
            let run = RunTotals::of_ended(usage);
            let mut rows = (self.runs.remove(&usage.cgroup)).unwrap_or_else(|| new_rows(&run));
            let steps = steps.remove(&usage.cgroup).unwrap_or_default();
            rows.advance(&run, &steps, interval, &mut out);
            rows.close(&mut out);
            out.push(rows.record(run.facts, usage.clone()));
        }
        for run in running(ledger) {
            let rows = (self.runs.entry(run.facts.cgroup)).or_insert_with(|| new_rows(&run));
            let steps = steps.remove(&run.facts.cgroup).unwrap_or_default();
            rows.advance(&run, &steps, interval, &mut out);
        }
        // What the ledger does not have are the runs that have ended while counters started over.
        if ledger.cgroups_read_at.is_some() {
            self.runs.retain(|_, rows| {
                if !rows.is_current {
                    rows.close(&mut out);
                }
                std::mem::take(&mut rows.is_current)
            });
        }
        self.node.advance(ledger, interval, &mut out);
        out
    }

    /// Closes every row at the last sample. The next sample opens new ones.
    pub fn close(&mut self) -> Vec<RowOutput> {
        let mut out = Vec::new();
        (self.runs.values_mut()).for_each(|rows| rows.close(&mut out));
        self.node.close(&mut out);
        out
    }

    /// Returns the rows for a ledger that starts from 0 without a reboot. That ledger finds the
    /// whole elapsed and CPU time of the runs that go on, so their new rows leave out what these
    /// rows have had. `later` are the rows that are known to have been closed since the last
    /// sample.
    pub fn start_over(&self, later: &[&RunRow]) -> Self {
        let runs = self.runs.iter();
        Self {
            runs: (runs.filter_map(|(key, rows)| Some((*key, rows.start_over(later)?)))).collect(),
            ..Self::default()
        }
    }
}
