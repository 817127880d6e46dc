//! The rows of one *run*, which is one start of a job, and the records that go with them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::RowOutput;
use super::amounts::Amounts;
use super::merged_steps::MergedSteps;
use super::open_row::OpenRow;
use super::timeline::RowInterval;
use crate::ledger::state::LedgerTotals;
use crate::ledger::usage::{AccountedJob, CONFINED_BY};
use crate::model::{
    CgroupKey, EndedUsage, JobId, Micros, RunIdentity, RunRow, RunRowUsage, Sluid, UnixMicros,
    Usage,
};

/// What the ledger knows of a run at one sample.
pub struct RunTotals {
    pub facts: RunFacts,
    pub start: UnixMicros,
    /// From its start to when it was last known to run, as times since boot.
    alive: Range<Micros>,
    pub amounts: Amounts,
}

#[derive(Clone, Copy, Debug)]
pub struct RunFacts {
    pub cgroup: CgroupKey,
    job: Option<JobId>,
    sluid: Option<Sluid>,
    cpus: u32,
    is_unconfined: bool,
}

impl RunTotals {
    /// `None` if the job has left only an empty cgroup.
    pub fn of_running(job: &AccountedJob, ledger: &LedgerTotals) -> Option<Self> {
        let usage = job.cgroup.usage_so_far.as_ref()?;
        let age = usage.age(ledger.cgroups_read_at.unwrap_or_default());
        Some(Self {
            facts: RunFacts {
                cgroup: job.cgroup.key,
                job: job.id,
                sluid: job.sluid,
                cpus: job.cpuset(ledger.cpus).count(),
                is_unconfined: job.unconfined && age >= CONFINED_BY,
            },
            start: usage.start.wall,
            alive: usage.start.boot..usage.start.boot + age,
            amounts: Amounts::of_run(&usage.total, age, usage.unwatched),
        })
    }

    pub fn of_ended(job: &EndedUsage) -> Self {
        Self {
            facts: RunFacts {
                cgroup: job.cgroup,
                job: job.job,
                sluid: job.sluid,
                cpus: job.cpus,
                is_unconfined: job.unconfined,
            },
            start: job.start,
            alive: job.start_since_boot..job.start_since_boot + job.elapsed,
            amounts: Amounts::of_run(&job.usage, job.elapsed, job.unwatched),
        }
    }
}

impl RunFacts {
    fn identity(self, start: UnixMicros) -> RunIdentity {
        RunIdentity {
            job_id: self.job.map(|id| id.0),
            sluid: self.sluid.map(|sluid| sluid.to_string()),
            start,
        }
    }

    fn row(self, start: UnixMicros, span: Range<UnixMicros>, amounts: Amounts) -> RowOutput {
        let usage = amounts.to_run();
        RowOutput::Run(RunRow {
            run: self.identity(start),
            from: span.start,
            to: span.end,
            usage: RunRowUsage {
                cpus: self.cpus,
                unconfined: usage.elapsed.times(self.is_unconfined.into()),
                ..usage
            },
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRows {
    start: UnixMicros,
    row: OpenRow,
    steps: MergedSteps,
    /// `None` until the ledger has shown the run since jobwatt started.
    #[serde(skip)]
    facts: Option<RunFacts>,
    /// Whether the ledger has shown it at the present sample.
    #[serde(skip)]
    pub is_current: bool,
}

impl RunRows {
    /// Its rows leave out the totals `closed`.
    pub fn new(start: UnixMicros, closed: Amounts) -> Self {
        Self {
            start,
            row: OpenRow::starting_at(closed),
            steps: MergedSteps::default(),
            facts: None,
            is_current: false,
        }
    }

    /// Fills in what is not saved. `saved` is the run in the ledger that was saved with it.
    pub fn resume(&mut self, saved: Option<RunTotals>) {
        self.row.latest = saved.as_ref().map_or(self.row.closed, |run| run.amounts);
        self.facts = saved.map(|run| run.facts);
    }

    /// `steps` are those of its steps that have ended in `interval`.
    pub fn advance(
        &mut self,
        run: &RunTotals,
        steps: &[&EndedUsage],
        interval: &RowInterval,
        out: &mut Vec<RowOutput>,
    ) {
        (self.facts, self.is_current) = (Some(run.facts), true);
        let (start, length) = (self.start, out.len());
        let mut emit = |span, amounts| out.push(run.facts.row(start, span, amounts));
        (self.row).advance(run.amounts, interval, interval.part(&run.alive), &mut emit);
        if out.len() > length {
            self.close_steps(run.facts, out);
        }
        for &step in steps {
            if !self.steps.add(step) {
                out.push(self.record(run.facts, step.clone()));
            }
        }
    }

    pub fn close(&mut self, out: &mut Vec<RowOutput>) {
        if let Some(facts) = self.facts {
            let start = self.start;
            (self.row).close(&mut |span, amounts| out.push(facts.row(start, span, amounts)));
            self.close_steps(facts, out);
        }
    }

    fn close_steps(&mut self, facts: RunFacts, out: &mut Vec<RowOutput>) {
        let merged = self.steps.take(facts.cgroup, facts.job, facts.sluid);
        out.extend(merged.map(|merged| self.record(facts, merged)));
    }

    pub fn record(&self, facts: RunFacts, ended: EndedUsage) -> RowOutput {
        RowOutput::Ended(facts.identity(self.start), Box::new(ended))
    }

    /// See [`super::OpenRows::start_over`].
    pub fn start_over(&self, later: &[&RunRow]) -> Option<Self> {
        let identity = self.facts?.identity(self.start);
        let own = Vec::from_iter(later.iter().filter(|row| row.run.is_same_run(&identity)));
        let known = match own.is_empty() {
            true => self.row.latest,
            false => self.row.closed,
        };
        let (mut usage, mut elapsed) = (Usage::default(), Micros::ZERO);
        for row in own.iter().map(|row| row.usage).chain([known.to_run()]) {
            usage.add_cpu(row.cpu.unwrap_or_default());
            elapsed += row.elapsed;
        }
        let closed = Amounts::of_run(&usage, elapsed, Micros::ZERO);
        Some(Self::new(self.start, closed))
    }
}
