//! A job's rows against each other's energy.
//!
//! Slurm books whole nodes to every step. So the job's row and extern both hold all that the job's
//! nodes drew, batch holds the first node's, and each numbered step its own nodes' while it ran.

use super::finding::{Cause, Check};
use super::power::{Energy, SURELY_POLLED};
use super::results::Results;
use super::row::{Kind, Row};
use super::steps::{self, Reading, Sequence};

/// How near a job's row must be to a sum of its steps for that sum to be named as the cause.
const NEAR: f64 = 0.02;

const NO_WHOLE: &str = "has no energy of its job, extern or batch step to be compared with. Give the job's rows together, once it has ended";
const BATCH_ALONE: &str = "could be compared only with batch, which may be one node of several. Give the job's own row, and the column NNodes";
const IN_PARTS: &str = "is in a job of over 50,000 rows, whose steps' energy was added up in parts";

#[derive(Default)]
pub struct Readings {
    own: Option<Reading>,
    of_extern: Option<Reading>,
    of_batch: Option<Reading>,
    steps: Vec<Reading>,
    /// Of the whole job, from its own row or extern.
    nodes: Option<f64>,
    cpus: Option<f64>,
}

impl Readings {
    /// A row that is impossible by itself is not compared again.
    pub fn add(&mut self, row: &Row, is_possible: bool) {
        if matches!(row.kind, Kind::Job | Kind::Extern) {
            (self.nodes, self.cpus) = (self.nodes.or(row.nodes), self.cpus.or(row.cpus));
        }
        // Slurm writes 0 for a step that it has no reading of.
        let has_reading = row.kind == Kind::Job || row.joules.is_some_and(|it| !it.is_zero());
        if !has_reading || !is_possible {
            return;
        }
        match row.kind {
            Kind::Job => self.own = Reading::of(row),
            Kind::Extern => self.of_extern = Reading::of(row),
            Kind::Batch => self.of_batch = Reading::of(row),
            Kind::Numbered(_) => self.steps.extend(Reading::of(row)),
            Kind::Other => {}
        }
    }

    /// Checks the steps so far, and forgets them.
    pub fn check_part(&mut self, results: &mut Results) {
        if let Some(first) = self.steps.first() {
            results.summary.skip_in_job(&first.cell, IN_PARTS);
            let job = self.compare();
            job.check_steps(job.most_credible(), results);
        }
        self.steps.clear();
    }

    pub fn check(self, results: &mut Results) {
        if self.of_extern.is_none() && self.of_batch.is_none() && self.steps.is_empty() {
            return;
        }
        let job = self.compare();
        let whole = job.most_credible();
        job.check_missing_energy(whole, results);
        if job.check_own_row_alone(results) {
            return;
        }
        if let Some(whole) = whole {
            job.check_whole_rows(whole, results);
        }
        job.check_steps(whole, results);
    }

    fn compare(&self) -> Comparison<'_> {
        let rows = self.steps.iter().chain(&self.of_batch);
        let nodes = (self.nodes).or_else(|| rows.filter_map(|row| row.nodes).reduce(f64::max));
        let has_all_nodes = |row: &&Reading| match nodes {
            Some(_) => row.nodes == nodes,
            None => row.cpus.is_some() && row.cpus == self.cpus,
        };
        let batch_on_all_nodes = self.of_batch.as_ref().map(|batch| Energy {
            joules: batch.energy.joules.times(nodes.unwrap_or(1.0)),
            ..batch.energy
        });
        Comparison {
            rows: self,
            nodes,
            own: self.own.as_ref().filter(|own| !own.energy.joules.is_zero()),
            whole_batch: self.of_batch.as_ref().filter(has_all_nodes),
            batch_on_all_nodes,
            covering: Sequence::heaviest(self.steps.iter().filter(has_all_nodes).collect()),
        }
    }
}

struct Comparison<'a> {
    rows: &'a Readings,
    nodes: Option<f64>,
    /// The job's row, unless it is 0.
    own: Option<&'a Reading>,
    /// Batch, if the job has no other node.
    whole_batch: Option<&'a Reading>,
    /// Nodes differ, so this can settle a dispute but cannot raise one.
    batch_on_all_nodes: Option<Energy>,
    /// Steps that ran one after another on all the job's nodes.
    covering: Option<Sequence<'a>>,
}

impl<'a> Comparison<'a> {
    /// Of the rows for the whole job, the one that most others bear out. The job's own loses a tie,
    /// and gets no support from the steps, since some releases make it their sum.
    fn most_credible(&self) -> Option<&'a Reading> {
        let of_extern = self.rows.of_extern.as_ref();
        let [own, outer] = [self.own, of_extern].map(|row| row.map(|row| row.energy));
        let steps = self.covering.as_ref();
        let candidates = [
            (self.own, [outer, self.batch_on_all_nodes], None),
            (self.whole_batch, [outer, own], steps),
            (of_extern, [own, self.batch_on_all_nodes], steps),
        ];
        let with_support = candidates.into_iter().filter_map(|(row, others, steps)| {
            let row = row?;
            let steps = steps.filter(|steps| steps.fills(row.energy));
            let others = others.into_iter().flatten().chain(steps.map(|it| it.sum));
            let support = others.filter(|&other| row.energy.agrees_with(other));
            Some((support.count(), row))
        });
        (with_support.max_by_key(|&(support, _)| support)).map(|(_, row)| row)
    }

    /// A job's row is 0 while it runs, but batch and extern have their energy only once it has ended.
    fn check_missing_energy(&self, whole: Option<&Reading>, results: &mut Results) {
        let ended = whole.or(self.rows.of_batch.as_ref());
        if let (Some(own), None, Some(ended)) = (&self.rows.own, self.own, ended)
            && own.energy.elapsed > SURELY_POLLED
        {
            let right = whole.and_then(Reading::exact_joules);
            let finding = own.finding(Cause::RowsDisagree, ended.energy, right);
            results.findings.push(finding);
        }
    }

    /// Where only the job's row is for all its nodes, the steps and batch must judge it.
    /// Returns whether it is wrong.
    fn check_own_row_alone(&self, results: &mut Results) -> bool {
        let (Some(own), None, None) = (self.own, &self.rows.of_extern, self.whole_batch) else {
            return false;
        };
        let batch_bears_out = |energy| {
            self.batch_on_all_nodes
                .is_some_and(|batch| batch.agrees_with(energy))
        };
        let steps = self.covering.as_ref();
        let is_wrong = |steps: &&Sequence| {
            let is_low = steps.sum.exceeds(own.energy) && batch_bears_out(steps.sum);
            (is_low || own.energy.exceeds(steps.sum)) && !batch_bears_out(own.energy)
        };
        let steps_bear_out =
            steps.is_some_and(|it| it.fills(own.energy) && it.sum.agrees_with(own.energy));
        let finding = match (steps.filter(is_wrong), &self.rows.of_batch) {
            (Some(steps), _) => {
                let right = steps.sum.joules_in(own.energy.elapsed);
                let right = right.filter(|_| steps.fills(own.energy));
                own.finding(self.cause_of_own_row(own), steps.sum, right)
            }
            (_, Some(batch)) if batch.energy.exceeds(own.energy) && !steps_bear_out => {
                own.finding(Cause::RowsDisagree, batch.energy, None)
            }
            _ => return false,
        };
        results.findings.push(finding);
        true
    }

    fn check_whole_rows(&self, whole: &Reading, results: &mut Results) {
        let differs = |row: &&Reading| !row.energy.agrees_with(whole.energy);
        let mut report = |row: &Reading, cause, right| {
            (results.findings).push(row.finding(cause, whole.energy, right));
        };
        if let Some(own) = self.own.filter(differs) {
            report(own, self.cause_of_own_row(own), whole.exact_joules());
        }
        let steps = [self.rows.of_extern.as_ref(), self.whole_batch];
        for step in steps.into_iter().flatten().filter(differs) {
            report(step, Cause::RowsDisagree, whole.exact_joules());
        }
        if let (Some(batch), None) = (&self.rows.of_batch, self.whole_batch)
            && batch.energy.exceeds(whole.energy)
        {
            report(batch, Cause::RowsDisagree, None);
        }
    }

    fn cause_of_own_row(&self, own: &Reading) -> Cause {
        let joules = |row: &Reading| row.energy.joules.value;
        let [outer, batch] =
            [&self.rows.of_extern, &self.rows.of_batch].map(|row| row.as_ref().map_or(0.0, joules));
        let steps: f64 = self.rows.steps.iter().map(joules).sum();
        let sums = [0.0, outer, batch, outer + batch].map(|rest| rest + steps);
        let is_near = |sum: f64| (sum / joules(own) - 1.0).abs() < NEAR;
        match sums.into_iter().chain([outer + batch]).any(is_near) {
            true => Cause::StepsAddedUp,
            false => Cause::RowsDisagree,
        }
    }

    fn check_steps(&self, whole: Option<&Reading>, results: &mut Results) {
        let steps = &self.rows.steps;
        if let Some(whole) = whole {
            let nodes = self.nodes.unwrap_or(1.0);
            return steps::check(steps, self.covering.as_ref(), whole.energy, nodes, results);
        }
        let reason = match self.batch_on_all_nodes {
            Some(batch) if steps::fit_into(steps, batch) => return,
            Some(_) => BATCH_ALONE,
            None => NO_WHOLE,
        };
        for step in steps {
            results.summary.checks_not_made.insert(Check::Steps);
            results.summary.skip_in_job(&step.cell, reason);
        }
    }
}
