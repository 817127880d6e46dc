//! One row's energy, against what its nodes can draw and against its other columns of energy.

use super::POLL;
use super::columns::Field;
use super::finding::{Cause, Check, Finding};
use super::row::{Figure, Row};

const MARGIN: f64 = 1.1;
/// A busy node draws at most this many times what it does when idle.
const BUSY_OVER_IDLE: f64 = 8.0;
/// A row that is shorter may have fallen between Slurm's readings.
pub const SURELY_POLLED: f64 = 4.0 * POLL;

/// What some nodes drew in some time.
#[derive(Clone, Copy)]
pub struct Energy {
    pub joules: Figure,
    pub elapsed: f64,
    /// How many rows it is the sum of. Each may lack a poll.
    pub rows: f64,
}

impl Energy {
    pub fn new(joules: Figure, elapsed: f64) -> Self {
        Self {
            joules,
            elapsed,
            rows: 1.0,
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            joules: self.joules.plus(other.joules),
            elapsed: self.elapsed + other.elapsed,
            rows: self.rows + other.rows,
        }
    }

    /// Whether it is more than the nodes of `other` can have drawn. Nothing is known of the time
    /// that `other` does not cover, so they may have been far busier then.
    pub fn exceeds(self, other: Self) -> bool {
        let uncovered = (self.elapsed - other.elapsed).max(0.0);
        let allowed_seconds = POLL * other.rows + BUSY_OVER_IDLE * uncovered;
        let margin = MARGIN + allowed_seconds / other.elapsed.max(1.0);
        self.joules.least() > other.joules.most() * margin
    }

    pub fn agrees_with(self, other: Self) -> bool {
        !self.exceeds(other) && !other.exceeds(self)
    }

    /// The joules of so many seconds at its mean power, unless it is rounded too far to tell.
    pub fn joules_in(self, seconds: f64) -> Option<f64> {
        let is_exact = self.joules.most() <= self.joules.value * MARGIN;
        is_exact.then(|| (self.joules.value * seconds / self.elapsed.max(1.0)).round())
    }
}

/// The check that the row has a figure for, and lacks another cell for.
pub fn unchecked(row: &Row) -> Option<(Check, Field)> {
    let joules = row.joules.filter(|joules| !joules.is_zero())?;
    let is_bounded = row.elapsed.is_some() && row.nodes.or(row.cpus).is_some();
    (!is_bounded).then_some((Check::Power, joules.field))
}

pub fn check(row: &Row, max_watts: f64) -> Option<Finding> {
    let elapsed = row.elapsed?;
    against_nodes(row, elapsed, max_watts).or_else(|| against_tres(row, elapsed))
}

fn against_nodes(row: &Row, elapsed: f64, max_watts: f64) -> Option<Finding> {
    let figure = row.joules.filter(|joules| !joules.is_zero())?;
    let joules = figure.least();
    // A node has at least one CPU.
    let most = (row.nodes.or(row.cpus)).map(|nodes| nodes * max_watts * (elapsed + POLL));
    let is_near = |mark: f64| (figure.value - mark).abs() < mark * 2e-3 + figure.error;
    let (cause, limit) = match most {
        _ if joules > u64::MAX as f64 / 2.0 => (Cause::NoValue, most.unwrap_or(0.0)),
        Some(most) if joules > most && is_near(u32::MAX.into()) => (Cause::NoValue, most),
        Some(most) if joules > most => (Cause::CounterJump, most),
        _ if elapsed > SURELY_POLLED && figure.most() < elapsed => (Cause::CounterStuck, elapsed),
        _ => return None,
    };
    let finding = row.keep(figure.field).finding(cause);
    Some(finding.with(figure.value, limit, None))
}

fn against_tres(row: &Row, elapsed: f64) -> Option<Finding> {
    let (own, of_tres) = (row.joules?, row.tres_joules?);
    let may_be_unread = own.is_zero() && elapsed <= SURELY_POLLED;
    if may_be_unread || Energy::new(own, elapsed).agrees_with(Energy::new(of_tres, elapsed)) {
        return None;
    }
    // Nothing in the row tells which of two readings is the right one.
    let right = own.is_zero().then_some(of_tres.value);
    let finding = row.keep(own.field).finding(Cause::EnergyColumns);
    Some(finding.with(own.value, of_tres.value, right))
}
