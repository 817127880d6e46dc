//! Steps that ran one after another cannot have used more than their nodes drew in the whole job,
//! nor far less if they fill it. Slurm books the whole node to every step, so steps that overlap may
//! add up to more.

use super::POLL;
use super::finding::{Cause, Cell, Finding};
use super::power::Energy;
use super::results::Results;
use super::row::Row;

/// A shorter step may have been booked the energy of a whole poll.
const SHORTEST_STEP: f64 = 10.0;
/// The share of a job that its steps must fill for its mean power to be theirs.
const FILLED: f64 = 0.8;
/// A step whose power is this many times the job's mean, or that part of it, stands out.
const STANDS_OUT: f64 = 1.25;
/// Steps that draw this many times as much as each other did not share their nodes.
const NOT_SHARED: f64 = 1.5;

const MAY_OVERLAP: &str = "and the steps after it used more energy than their job, unless they overlapped. Add the column Start, as sacct writes it";

/// One row's energy.
#[derive(Clone)]
pub struct Reading {
    pub cell: Cell,
    pub energy: Energy,
    pub nodes: Option<f64>,
    pub cpus: Option<f64>,
    tasks: Option<f64>,
    start: Option<f64>,
}

impl Reading {
    pub fn of(row: &Row) -> Option<Self> {
        let energy = Energy::new(row.joules?, row.elapsed?);
        Some(Self {
            cell: row.keep(energy.joules.field),
            energy,
            nodes: row.nodes,
            cpus: row.cpus,
            tasks: row.tasks,
            start: row.start,
        })
    }

    pub fn finding(&self, cause: Cause, limit: Energy, right: Option<f64>) -> Finding {
        let finding = self.cell.finding(cause);
        finding.with(self.energy.joules.value, limit.joules.value, right)
    }

    pub fn exact_joules(&self) -> Option<f64> {
        self.energy.joules_in(self.energy.elapsed.max(1.0))
    }

    fn node_seconds(&self) -> f64 {
        self.energy.elapsed.max(1.0) * self.nodes.unwrap_or(1.0)
    }

    fn watts_of_a_node(&self) -> f64 {
        self.energy.joules.least() / self.node_seconds()
    }
}

/// Steps that ran one after another.
pub struct Sequence<'a> {
    steps: Vec<&'a Reading>,
    pub sum: Energy,
}

impl<'a> Sequence<'a> {
    fn of(steps: Vec<&'a Reading>) -> Option<Self> {
        let sum = steps.iter().map(|step| step.energy).reduce(Energy::plus)?;
        Some(Self { steps, sum })
    }

    /// Of all the sets of steps that are known not to overlap, the one with the most energy.
    pub fn heaviest(mut steps: Vec<&'a Reading>) -> Option<Self> {
        let joules = |step: &Reading| step.energy.joules.most();
        if steps.len() < 2 || steps.iter().any(|step| step.start.is_none()) {
            let heaviest = (steps.into_iter()).max_by(|a, b| joules(a).total_cmp(&joules(b)));
            return Self::of(Vec::from_iter(heaviest));
        }
        let start = |step: &Reading| step.start.unwrap_or_default();
        // Times are whole seconds, so the next step may seem to start one early.
        let end = |step: &Reading| start(step) + step.energy.elapsed - 1.0;
        steps.sort_by(|a, b| end(a).total_cmp(&end(b)));
        let ended_before =
            |last: usize| steps[..last].partition_point(|it| end(it) <= start(steps[last]));
        // The most energy that each number of the first steps can give.
        let mut most = vec![0.0];
        for (place, step) in steps.iter().enumerate() {
            let with_it = most[ended_before(place)] + joules(step);
            most.push(with_it.max(most[place]));
        }
        let (mut chosen, mut count) = (Vec::new(), steps.len());
        while count > 0 {
            count -= 1;
            if most[count + 1] > most[count] {
                chosen.push(steps[count]);
                count = ended_before(count);
            }
        }
        Self::of(chosen)
    }

    pub fn fills(&self, whole: Energy) -> bool {
        self.sum.elapsed >= whole.elapsed * FILLED
    }

    fn lowest_and_highest_watts(&self) -> (f64, f64) {
        let watts = self.steps.iter().map(|step| step.watts_of_a_node());
        watts.fold((f64::MAX, 0.0), |(low, high), watts| {
            (low.min(watts), high.max(watts))
        })
    }
}

/// Leaves out of a short step's energy what one poll explains.
fn beyond_a_poll(steps: &[Reading], whole: Energy) -> Vec<Reading> {
    let of_a_poll = whole.joules.most() / whole.elapsed.max(1.0) * POLL * NOT_SHARED;
    let mut steps = steps.to_vec();
    steps.retain_mut(|step| {
        if step.energy.elapsed < SHORTEST_STEP {
            step.energy.joules.error += of_a_poll;
        }
        step.energy.joules.least() > 0.0
    });
    steps
}

/// Whether all the steps together fit into the job's time, but not into its energy.
fn exceeding_if_consecutive(steps: &[Reading], whole: Energy) -> Option<Sequence<'_>> {
    Sequence::of(steps.iter().collect())
        .filter(|all| all.sum.elapsed <= whole.elapsed + all.sum.rows && all.sum.exceeds(whole))
}

pub fn fit_into(steps: &[Reading], whole: Energy) -> bool {
    let mut results = Results::default();
    check(steps, None, whole, 1.0, &mut results);
    results.findings.is_empty() && results.summary.is_clean()
}

/// `covering` are those that ran on all the job's `nodes`, which drew `whole`.
pub fn check(
    steps: &[Reading],
    covering: Option<&Sequence>,
    whole: Energy,
    nodes: f64,
    results: &mut Results,
) {
    let job = Job { whole, nodes };
    if let Some(low) = covering.filter(|covering| whole.exceeds(covering.sum)) {
        let most = (job.mean_watts() / STANDS_OUT).max(low.lowest_and_highest_watts().0);
        for step in (low.steps.iter()).filter(|step| step.watts_of_a_node() <= most) {
            (results.findings).push(job.finding(step, low, Cause::RowsDisagree));
        }
        return;
    }
    let all = steps.iter().map(|step| step.energy.joules.least());
    if all.sum::<f64>() <= whole.joules.most() {
        return;
    }
    let steps = beyond_a_poll(steps, whole);
    let mut high = Sequence::heaviest(steps.iter().collect()).filter(|it| it.sum.exceeds(whole));
    if steps.len() > 1
        && steps.iter().any(|step| step.start.is_none())
        && let Some(all) = exceeding_if_consecutive(&steps, whole)
    {
        let (lowest, highest) = all.lowest_and_highest_watts();
        match all.fills(whole) && highest > NOT_SHARED * lowest {
            true => high = Some(all),
            false => results.summary.skip_in_job(&steps[0].cell, MAY_OVERLAP),
        }
    }
    let Some(high) = high else {
        return;
    };
    let least = (job.mean_watts() * STANDS_OUT).min(high.lowest_and_highest_watts().1);
    let mut lines = Vec::from_iter(high.steps.iter().map(|step| step.cell.line));
    lines.sort_unstable();
    for step in &steps {
        let cause = match step.tasks {
            Some(tasks) if tasks <= step.nodes.unwrap_or(1.0) => Cause::RowsDisagree,
            _ => Cause::TaskCount,
        };
        if lines.binary_search(&step.cell.line).is_ok() {
            if step.watts_of_a_node() >= least {
                results.findings.push(job.finding(step, &high, cause));
            }
        } else if let Some(alone) = Sequence::of(vec![step]).filter(|it| it.sum.exceeds(whole)) {
            results.findings.push(job.finding(step, &alone, cause));
        }
    }
}

struct Job {
    whole: Energy,
    nodes: f64,
}

impl Job {
    fn mean_watts(&self) -> f64 {
        self.whole.joules.value / self.whole.elapsed.max(1.0) / self.nodes
    }

    fn finding(&self, step: &Reading, among: &Sequence, cause: Cause) -> Finding {
        let right = self.whole.joules_in(step.node_seconds() / self.nodes);
        step.finding(cause, self.whole, right.filter(|_| among.fills(self.whole)))
    }
}
