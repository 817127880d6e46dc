//! What one row says that cannot be true. Each bound is wide enough for sacct's rounding.

use super::columns::Field;
use super::finding::{Cause, Finding};
use super::row::{Kind, Row};
use crate::model::Kilohertz;

const USER_HZ: f64 = 100.0;
/// Elapsed is the difference of two whole seconds.
const ROUNDING: f64 = 2.0;
/// By default, the steps of a job that is cancelled may work for this long after its end.
const KILL_WAIT: f64 = 30.0;
const MARGIN: f64 = 1.05;
/// Eight threads to a core explain any smaller excess.
const LEAST_EXCESS_OF_TICKS: f64 = 8.0;
/// Where only the product of CPUs and elapsed time is known.
const MOST_CPUS: f64 = 1_024.0;
/// Slurm polls every 30 s by default, so a shorter step's energy may be that of a whole poll.
pub const POLL: f64 = 30.0;

fn finding(row: &Row, field: Field, cause: Cause) -> Finding {
    Finding::new(row.line, row.id, row.cell(field), cause)
}

/// A step that is not confined may use all of `cpus_of_job`.
pub fn cpu_time(row: &Row, cpus_of_job: Option<f64>) -> Option<Finding> {
    let (limit, cpus) = match (row.cpus, row.elapsed) {
        (Some(cpus), Some(elapsed)) => {
            let cpus = cpus.max(cpus_of_job.unwrap_or(0.0));
            (cpus * elapsed, cpus)
        }
        (cpus, elapsed) => {
            let product = row.allocated_time?;
            let derived = elapsed
                .filter(|&time| time > 0.0)
                .map(|time| product / time);
            (product, cpus.or(derived).unwrap_or(MOST_CPUS))
        }
    };
    let overtime = match row.kind {
        Kind::Job | Kind::Other => KILL_WAIT * cpus,
        _ => 0.0,
    };
    let most = (limit + cpus * ROUNDING) * MARGIN;
    let mut times = row.cpu_times.into_iter().flatten();
    let (seconds, field) = times.find(|&(seconds, _)| seconds > most + overtime)?;
    let right = Some(seconds / USER_HZ)
        .filter(|&right| right <= most && seconds > most * LEAST_EXCESS_OF_TICKS);
    let cause = right.map_or(Cause::MoreCpus, |_| Cause::UserHz);
    Some(finding(row, field, cause).with(seconds, limit, right))
}

pub fn frequency(row: &Row) -> Option<Finding> {
    let is_possible = |hertz: f64| Kilohertz((hertz / 1e3) as u64).is_possible();
    let hertz = row.hertz.filter(|&hertz| !is_possible(hertz))?;
    let (least, most) = (Kilohertz::LEAST.hertz(), Kilohertz::MOST.hertz());
    // At a true rate of 1000 times this, the sum of milliseconds times kilohertz had not yet wrapped.
    let cannot_have_wrapped = |(seconds, _)| seconds * 1e3 * hertz < f64::from(u32::MAX);
    let is_megahertz =
        (4e5..7e6).contains(&hertz) && row.cpu_times[0].is_some_and(cannot_have_wrapped);
    let (cause, limit, right) = match hertz > most {
        true => (Cause::FrequencySum, most, None),
        false if is_megahertz => (Cause::FrequencyUnit, least, Some(hertz * 1e3)),
        false => (Cause::FrequencyOverflow, least, None),
    };
    Some(finding(row, Field::Frequency, cause).with(hertz, limit, right))
}

pub fn power(row: &Row, max_watts: f64) -> Option<Finding> {
    let ((joules, field), elapsed) = (row.joules?, row.elapsed?);
    // A node has at least one CPU.
    let most = (row.nodes.or(row.cpus)).map(|nodes| nodes * max_watts * (elapsed + POLL));
    let is_near = |mark: f64| (joules / mark - 1.0).abs() < 2e-3;
    let (cause, limit) = match most {
        _ if joules > u64::MAX as f64 / 2.0 => (Cause::NoValue, most.unwrap_or(0.0)),
        Some(most) if joules > most && is_near(u32::MAX.into()) => (Cause::NoValue, most),
        Some(most) if joules > most => (Cause::CounterJump, most),
        _ if elapsed > 4.0 * POLL && joules < elapsed => (Cause::CounterStuck, elapsed),
        _ => return None,
    };
    Some(finding(row, field, cause).with(joules, limit, None))
}
