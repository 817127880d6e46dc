//! Steps that ran one after another cannot have used more than their nodes drew in the whole job.
//! Slurm books the whole node to every step, so steps that overlap may.

use std::ops::Range;

use super::checks::POLL;
use super::columns::Field;
use super::finding::{Cause, Finding};
use super::row::{Kind, Row};

/// A job with more is checked in parts.
const MAX_STEPS: usize = 50_000;
const MAX_CELL: usize = 64;
/// The energy of a shorter step depends on when Slurm happened to poll.
const SHORTEST_STEP: f64 = 10.0;
const MARGIN: f64 = 1.1;
/// The share of a job that its steps must fill for its mean power to be theirs.
const FILLED: f64 = 0.8;

#[derive(Clone, Copy)]
struct Use {
    joules: f64,
    elapsed: f64,
    nodes: Option<f64>,
}

struct Step {
    line: u64,
    /// Both in `Job::text`.
    id: Range<usize>,
    shown: Range<usize>,
    start: Option<f64>,
    used: Use,
}

/// The job whose rows are being read. sacct lists a job's steps straight after it.
#[derive(Default)]
pub struct Job {
    id: Vec<u8>,
    pub cpus: Option<f64>,
    nodes: Option<f64>,
    own: Option<Use>,
    batch: Option<Use>,
    outside: Option<Use>,
    steps: Vec<Step>,
    text: Vec<u8>,
    column: &'static str,
    /// The line and id of a step of a job that is wrong unless its steps overlapped.
    pub undecided: Option<(u64, Vec<u8>)>,
}

impl Job {
    /// Moves on to the row's job, if that is another.
    pub fn turn_to(&mut self, row: &Row, findings: &mut Vec<Finding>) {
        let cut = row.job.strip_suffix(b"+");
        if cut.is_some_and(|start| self.id.starts_with(start)) {
            // It may be a step of any row before it that begins so.
            self.cpus = self.cpus.into_iter().chain(row.cpus).reduce(f64::max);
        } else if row.kind == Kind::Job || !self.has(row) {
            self.check_steps(findings);
            row.job.clone_into(&mut self.id);
            let is_job = row.kind == Kind::Job || cut.is_some();
            (self.cpus, self.nodes) = (row.cpus.filter(|_| is_job), row.nodes.filter(|_| is_job));
            (self.own, self.batch, self.outside) = (None, None, None);
        } else if self.steps.len() >= MAX_STEPS {
            self.check_steps(findings);
        }
    }

    pub fn has(&self, row: &Row) -> bool {
        row.job == self.id && !row.job.is_empty()
    }

    pub fn add(&mut self, row: &Row) {
        let (Some((joules, Field::Energy)), Some(elapsed @ SHORTEST_STEP..)) =
            (row.joules, row.elapsed)
        else {
            return;
        };
        let used = Use {
            joules,
            elapsed,
            nodes: row.nodes,
        };
        match row.kind {
            Kind::Job => self.own = Some(used),
            Kind::Batch => self.batch = Some(used),
            Kind::Extern => self.outside = Some(used),
            Kind::Numbered => {
                let (column, shown) = row.cell(Field::Energy);
                let [id, shown] = [row.id, shown].map(|cell| {
                    let start = self.text.len();
                    self.text.extend(cell.iter().take(MAX_CELL));
                    start..self.text.len()
                });
                self.column = column;
                self.steps.push(Step {
                    line: row.line,
                    id,
                    shown,
                    start: row.start,
                    used,
                });
            }
            Kind::Other => {}
        }
    }

    pub fn check_steps(&mut self, findings: &mut Vec<Finding>) {
        // The job's own row is the last choice, since some releases make it the sum of the steps.
        let batch = self.batch.filter(|_| self.nodes == Some(1.0));
        if let Some(whole) = self.outside.or(batch).or(self.own) {
            self.keep_consecutive(whole);
            self.compare_with(whole, findings);
        }
        self.steps.clear();
        self.text.clear();
    }

    fn keep_consecutive(&mut self, whole: Use) {
        if self.steps.iter().all(|step| step.start.is_some()) {
            let start = |step: &Step| step.start.unwrap_or_default();
            self.steps.sort_by(|a, b| start(a).total_cmp(&start(b)));
            let mut free_at = f64::MIN;
            self.steps.retain(|step| {
                let is_after = start(step) >= free_at;
                if is_after {
                    free_at = start(step) + step.used.elapsed - 1.0;
                }
                is_after
            });
        } else if self.steps.len() > 1 {
            // Without their times: they fill the job, and draw too differently to have shared it.
            let watts = || self.steps.iter().map(|step| step.used.watts_of_a_node());
            let differ = watts().fold(0.0, f64::max) > 1.5 * watts().fold(f64::MAX, f64::min);
            let fill = self.total(|used| used.elapsed) >= whole.elapsed * FILLED;
            if fill && !differ && self.exceed(whole) {
                let first = &self.steps[0];
                self.undecided = Some((first.line, self.text[first.id.clone()].into()));
            }
            if !(fill && differ) {
                self.steps.clear();
            }
        }
    }

    fn total(&self, figure: fn(Use) -> f64) -> f64 {
        self.steps.iter().map(|step| figure(step.used)).sum()
    }

    /// Whether the steps fit into the job's time, but not into its energy.
    fn exceed(&self, whole: Use) -> bool {
        self.total(|used| used.joules) > whole.joules * (MARGIN + POLL / whole.elapsed)
            && self.total(|used| used.elapsed) <= whole.elapsed + self.steps.len() as f64
    }

    fn compare_with(&self, whole: Use, findings: &mut Vec<Finding>) {
        if !self.exceed(whole) {
            return;
        }
        let elapsed = self.total(|used| used.elapsed);
        let mean = whole.watts_of_a_node();
        let highest =
            (self.steps.iter().map(|step| step.used.watts_of_a_node())).fold(0.0, f64::max);
        let is_high = |step: &&Step| step.used.watts_of_a_node() >= highest.min(mean * 1.25);
        for step in self.steps.iter().filter(is_high) {
            let cell = (self.column, &self.text[step.shown.clone()]);
            let right = step.used.joules * mean / step.used.watts_of_a_node();
            let right = (elapsed >= whole.elapsed * FILLED).then_some(right.round());
            let finding = Finding::new(
                step.line,
                &self.text[step.id.clone()],
                cell,
                Cause::TaskCount,
            );
            findings.push(finding.with(step.used.joules, whole.joules, right));
        }
    }
}

impl Use {
    fn watts_of_a_node(self) -> f64 {
        self.joules / self.elapsed / self.nodes.unwrap_or(1.0)
    }
}
