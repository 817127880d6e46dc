//! Turns CPU time into *work*, the weight by which a processor package's active energy is shared
//! among jobs. *Active* energy is what the package uses above its floor.
//!
//! Work is CPU time, multiplied by a factor for the clock rate and by the hardware thread's share
//! of its core. It has no unit, since only ratios on one socket matter. Each socket learns its own
//! factor for the clock rate. The cost of a second thread comes from published measurements, which
//! `docs/reference/accounting.md` cites.

use crate::ledger::learning::{ClockCurve, ClockTerms};
use crate::model::{Microjoules, Micros, scale};

/// Fractions here are in thousandths, so this is one whole core or one fully busy CPU.
pub const THOUSAND: u64 = 1_000;
/// What a core with two busy threads draws, in thousandths of what it draws with one.
const TWO_THREADS: u64 = 1_100;
/// The work in a microsecond at the clock rate at which the curve is 1.
const NOMINAL_WORK_RATE: u64 = 100_000;

/// The work that a thread does in a microsecond, if it has its core to itself. `clock` describes
/// its clock rate.
pub fn work_rate_at(curve: ClockCurve, clock: ClockTerms) -> u64 {
    (curve.relative_power(clock) * NOMINAL_WORK_RATE as f64) as u64
}

/// How busy a core's other threads were while one thread ran, in thousandths of a CPU. `own` and
/// `others` are the busy times in an interval of this `length`.
///
/// Threads that were about equally busy are taken to have run at the same moments, as the ranks of
/// one job do. Any others are taken to be independent.
pub fn siblings_busy(own: Micros, others: Micros, length: Micros) -> u64 {
    let independent = scale(others.0, THOUSAND, length.0.max(1));
    let (less, more) = (own.min(others), own.max(others));
    match !less.is_zero() && less.times(5) >= more.times(4) {
        true => independent.max(scale(less.0, THOUSAND, own.0)),
        false => independent,
    }
}

/// What a thread costs, in thousandths of what it would cost alone on its core. `siblings_busy` is
/// how busy the core's other threads were, added up, in thousandths of a CPU. Threads that run at
/// the same time share the core's cost equally. With one fully busy sibling, for example, the core
/// costs 1,100 and the thread 550.
pub fn core_share(siblings_busy: u64) -> u64 {
    match siblings_busy {
        ..=THOUSAND => THOUSAND - siblings_busy * (THOUSAND - TWO_THREADS / 2) / THOUSAND,
        _ => {
            let core = THOUSAND * THOUSAND + (TWO_THREADS - THOUSAND) * siblings_busy;
            core / (THOUSAND + siblings_busy)
        }
    }
}

pub fn work(time: Micros, work_rate: u64, core_share: u64) -> u64 {
    time.0.saturating_mul(work_rate * core_share / THOUSAND)
}

/// An amount of work, and the energy that the cores' own meters showed for it. AMD's processors
/// have such meters.
#[derive(Clone, Copy, Debug, Default)]
pub struct EnergyPerWork {
    pub energy: Microjoules,
    pub work: u64,
}

impl EnergyPerWork {
    /// The energy for another amount of work. It is 0 where cores have no meters.
    pub fn energy_of(self, work: u64) -> Microjoules {
        match self.work {
            0 => Microjoules::ZERO,
            measured_work => Microjoules(scale(self.energy.0, work, measured_work)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_further_thread_adds_a_tenth_of_a_core() {
        let core = |threads| threads * core_share((threads - 1) * THOUSAND);
        assert_eq!([1, 2, 4].map(core), [1_000, 1_100, 1_300]);
    }

    #[test]
    fn threads_that_work_in_the_same_bursts_share_their_core_throughout() {
        let busy = |own, others| siblings_busy(Micros(own), Micros(others), Micros(100));
        assert_eq!(
            [busy(40, 40), busy(40, 10), busy(100, 90)],
            [1_000, 100, 900]
        );
    }
}
