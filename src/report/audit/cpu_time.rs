//! CPU time against the allocation, against its own parts, and against what Slurm polled.

use super::POLL;
use super::columns::Field;
use super::finding::{Cause, Cell, Check, Finding};
use super::results::Results;
use super::row::{Figure, Kind, Row};

const USER_HZ: f64 = 100.0;
/// Elapsed is the difference of two whole seconds.
const ROUNDING: f64 = 2.0;
/// By default, the steps of a job that is cancelled may work for this long after its end.
const KILL_WAIT: f64 = 30.0;
const MARGIN: f64 = 1.05;
/// For figures that sacct adds up itself.
const MARGIN_OF_SUMS: f64 = 1.01;
/// Polls and the tasks' own accounts count slightly different processes.
const MARGIN_OF_POLLS: f64 = 1.1;
/// Eight threads to a core explain any smaller excess.
const LEAST_EXCESS_OF_TICKS: f64 = 8.0;
/// Where only the product of CPUs and elapsed time is known.
const MOST_CPUS: f64 = 1_024.0;

const STEPS_MISSING: &str = "has more CPU time than the steps that are listed with it, so the two could not be compared. Give all its steps";
const STEP_IN_DOUBT: &str =
    "could not be compared with its steps, since one of them has a cut id or a wrong CPU time";

/// A row's first fault. A step that is not confined may use all of `cpus_of_job`.
pub fn check(row: &Row, cpus_of_job: Option<f64>) -> Option<Finding> {
    against_allocation(row, cpus_of_job)
        .or_else(|| against_parts(row))
        .or_else(|| against_polls(row))
}

/// The check that the row has a figure for, and lacks another cell for.
pub fn unchecked(row: &Row) -> Option<(Check, Field)> {
    let figure = all_figures(row).find(|figure| !figure.is_zero())?;
    let average_alone = row.average_cpu.is_some_and(|average| !average.is_zero())
        && row.tasks.is_none()
        && row.usage_cpu.is_none();
    match allocation(row, None) {
        None => Some((Check::CpuTime, figure.field)),
        // A job's row never has NTasks.
        Some(_) if average_alone && row.kind != Kind::Job => {
            Some((Check::PolledCpuTime, Field::AveCpu))
        }
        Some(_) => None,
    }
}

fn all_figures(row: &Row) -> impl Iterator<Item = Figure> {
    let own = [row.total_cpu, row.user_cpu, row.system_cpu];
    (own.into_iter().chain(row.polled_cpu_times())).flatten()
}

/// `limit` and `right` are for the whole step, and are scaled to what the cell shows.
fn finding(row: &Row, figure: Figure, cause: Cause, limit: f64, right: Option<f64>) -> Finding {
    let tasks = row.tasks.filter(|_| figure.field == Field::AveCpu);
    let scale = |seconds| seconds / tasks.unwrap_or(1.0);
    let finding = row.keep(figure.field).finding(cause);
    finding.with(scale(figure.value), scale(limit), right.map(scale))
}

/// The CPU seconds that the row had, and its CPUs.
fn allocation(row: &Row, cpus_of_job: Option<f64>) -> Option<(f64, f64)> {
    match (row.cpus, row.elapsed) {
        (Some(cpus), Some(elapsed)) => {
            let cpus = cpus.max(cpus_of_job.unwrap_or(0.0));
            Some((cpus * elapsed, cpus))
        }
        (cpus, elapsed) => {
            let product = row.allocated_time?;
            let derived = elapsed
                .filter(|&time| time > 0.0)
                .map(|time| product / time);
            Some((product, cpus.or(derived).unwrap_or(MOST_CPUS)))
        }
    }
}

fn most_in((seconds, cpus): (f64, f64)) -> f64 {
    (seconds + cpus * ROUNDING) * MARGIN
}

fn against_allocation(row: &Row, cpus_of_job: Option<f64>) -> Option<Finding> {
    let (limit, cpus) = allocation(row, cpus_of_job)?;
    let overtime = match row.kind {
        Kind::Job | Kind::Other => KILL_WAIT * cpus,
        _ => 0.0,
    };
    let most = most_in((limit, cpus));
    let mut figures = all_figures(row).chain(row.cpu_time());
    let figure = figures.find(|figure| figure.value > most + overtime)?;
    let right = Some(figure.value / USER_HZ)
        .filter(|&right| right <= most && figure.value > most * LEAST_EXCESS_OF_TICKS);
    let cause = right.map_or(Cause::MoreCpus, |_| Cause::UserHz);
    Some(finding(row, figure, cause, limit, right))
}

fn is_above(one: Figure, other: Figure, margin: f64, seconds: f64) -> bool {
    one.least() > other.most() * margin + seconds
}

fn differ(one: Figure, other: Figure, margin: f64) -> bool {
    is_above(one, other, margin, ROUNDING) || is_above(other, one, margin, ROUNDING)
}

fn against_parts(row: &Row) -> Option<Finding> {
    let total = row.total_cpu?;
    let (Some(user), Some(system)) = (row.user_cpu, row.system_cpu) else {
        let part = row.user_cpu.or(row.system_cpu)?;
        return is_above(part, total, MARGIN_OF_SUMS, ROUNDING)
            .then(|| finding(row, total, Cause::CpuParts, part.value, None));
    };
    let sum = user.plus(system);
    if !differ(total, sum, MARGIN_OF_SUMS) {
        return None;
    }
    let bears_out_total = |polled: Figure| {
        !differ(polled, total, MARGIN_OF_POLLS) && differ(polled, sum, MARGIN_OF_POLLS)
    };
    Some(match row.polled_cpu_time().is_some_and(bears_out_total) {
        true if system.value > total.value => {
            finding(row, system, Cause::CpuParts, total.value, None)
        }
        true => {
            let right = total.value - system.value;
            finding(row, user, Cause::CpuParts, total.value, Some(right))
        }
        false => finding(row, total, Cause::CpuParts, sum.value, Some(sum.value)),
    })
}

fn against_polls(row: &Row) -> Option<Finding> {
    let [usage, average] = row.polled_cpu_times();
    // Without NTasks, AveCPU is only the least that the step used.
    let is_whole = |polled: Figure| polled.field != Field::AveCpu || row.tasks.is_some();
    let against_total = |polled: Figure| {
        let total = row.whole_cpu_time()?;
        if is_above(polled, total, MARGIN_OF_POLLS, ROUNDING) {
            let is_known = is_whole(polled) && total.field == Field::TotalCpu;
            let right = is_known.then_some(polled.value);
            return Some(finding(row, total, Cause::CpuTimeLost, polled.value, right));
        }
        let busy_cpus = (row.elapsed).map(|elapsed| total.value / elapsed.max(1.0));
        let cpus = [row.cpus, row.tasks, busy_cpus].into_iter().flatten();
        let since_last_poll = POLL * cpus.fold(1.0, f64::max);
        (is_whole(polled) && is_above(total, polled, MARGIN_OF_POLLS, since_last_poll)).then(|| {
            let right = Some(total.value);
            finding(row, polled, Cause::PollsMissed, total.value, right)
        })
    };
    usage.or(average).and_then(against_total).or_else(|| {
        let (usage, average) = (usage?, average.filter(|&average| is_whole(average))?);
        differ(usage, average, MARGIN_OF_POLLS).then(|| {
            let right = Some(usage.value);
            finding(row, average, Cause::AverageCpuTime, usage.value, right)
        })
    })
}

/// A job's CPU time, which sacct makes by adding up its steps'.
#[derive(Default)]
pub struct Sums {
    /// The job's own row, unless that has a finding already.
    own: Option<(Cell, Figure)>,
    has_own_row: bool,
    steps: Option<Figure>,
    /// What the steps' findings add to that sum, where they know the right value.
    correction: f64,
    /// A step has a finding, or an id so cut that it may be another job's.
    has_doubtful_step: bool,
    /// Kept only while the job has no row of its own.
    busiest_step: Option<(Cell, f64)>,
    of_extern: Option<(f64, f64)>,
    of_batch: Option<(f64, f64)>,
    may_have_several_nodes: bool,
    listed: Listed,
}

/// Which steps a table shows of a job.
#[derive(Default)]
struct Listed {
    has_batch: bool,
    has_extern: bool,
    numbered: u64,
    next_number: u64,
    has_unreadable: bool,
}

impl Listed {
    /// People often keep only a job's batch step, or only its numbered ones.
    fn seems_whole(&self) -> bool {
        self.has_batch
            && (self.has_extern || self.numbered > 0)
            && self.numbered == self.next_number
            && !self.has_unreadable
    }
}

impl Sums {
    pub fn miss_a_row(&mut self) {
        self.listed.has_unreadable = true;
    }

    pub fn add(&mut self, row: &Row, finding: Option<&Finding>) {
        let figure = row.cpu_time();
        let finding = finding.filter(|finding| {
            figure.is_some_and(|figure| row.cell(figure.field).0 == finding.column)
        });
        match row.kind {
            Kind::Job => {
                let figure = figure.filter(|_| finding.is_none());
                self.own = figure.map(|figure| (row.keep(figure.field), figure));
                self.has_own_row = true;
                return;
            }
            Kind::Batch => (self.listed.has_batch, self.of_batch) = (true, allocation(row, None)),
            Kind::Extern => {
                (self.listed.has_extern, self.of_extern) = (true, allocation(row, None))
            }
            Kind::Numbered(Some(number)) => {
                self.listed.numbered += 1;
                self.listed.next_number = self.listed.next_number.max(u64::from(number) + 1);
            }
            Kind::Numbered(None) | Kind::Other => self.miss_a_row(),
        }
        self.may_have_several_nodes |= row.nodes != Some(1.0);
        let Some(figure) = figure else {
            return self.miss_a_row();
        };
        self.steps = Some(self.steps.map_or(figure, |sum| sum.plus(figure)));
        if let Some(finding) = finding {
            self.has_doubtful_step = true;
            self.correction += (finding.right_value).map_or(0.0, |right| right - figure.value);
        }
        let is_busiest = (self.busiest_step.as_ref()).is_none_or(|(_, most)| figure.value > *most);
        if is_busiest && !self.has_own_row {
            self.busiest_step = Some((row.keep(figure.field), figure.value));
        }
        self.has_doubtful_step |= row.job.ends_with(b"+");
    }

    pub fn check(self, results: &mut Results) {
        let Some(steps) = self.steps else {
            return;
        };
        let Some((cell, own)) = &self.own else {
            return results.findings.extend(self.against_stand_in(steps));
        };
        let corrected = Figure {
            value: steps.value + self.correction,
            ..steps
        };
        if !differ(*own, steps, MARGIN_OF_SUMS)
            || self.correction != 0.0 && !differ(*own, corrected, MARGIN_OF_POLLS)
        {
            return;
        }
        let is_whole = self.listed.seems_whole();
        if self.has_doubtful_step {
            results.summary.skip_in_job(cell, STEP_IN_DOUBT);
        } else if is_whole || own.value < steps.value {
            let finding = cell.finding(Cause::StepsCpuTime);
            (results.findings).push(finding.with(own.value, steps.value, Some(steps.value)));
        } else {
            results.summary.skip_in_job(cell, STEPS_MISSING);
        }
    }

    /// Without the job's row, extern shows the allocation that the steps shared. On one node, so does batch.
    fn against_stand_in(&self, steps: Figure) -> Option<Finding> {
        let (cell, seconds) = self.busiest_step.as_ref()?;
        let of_batch = self.of_batch.filter(|_| !self.may_have_several_nodes);
        let (limit, cpus) = self.of_extern.or(of_batch)?;
        let is_over = steps.least() > most_in((limit, cpus)) + KILL_WAIT * cpus;
        (is_over && !self.has_own_row && !self.has_doubtful_step)
            .then(|| cell.finding(Cause::MoreCpus).with(*seconds, limit, None))
    }
}
