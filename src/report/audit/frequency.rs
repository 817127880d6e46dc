//! Clock rates that no processor has, and which of Slurm's faults made them.
//!
//! For each task, Slurm adds up CPU milliseconds times kilohertz in 32 bits. A wrapped sum can give
//! any low rate, including the few "megahertz" that also come of taking MHz for kHz.

use std::ops::Range;

use super::columns::Field;
use super::finding::{Cause, Cell, Finding};
use super::results::Results;
use super::row::{Figure, Kind, Row};
use crate::model::Kilohertz;

/// Slurm reads the clock that the driver has set, and the lowest known is 399 MHz, on AMD. A node's
/// own bound is lower, since it measures the effective rate, which throttling cuts further.
const LEAST: f64 = 390e6;
/// What real clocks look like when their megahertz are taken for kilohertz.
const MISTAKEN_UNIT: Range<f64> = LEAST / 1e3..7e6;
/// A rate at which a task's sum wraps about as early as it can.
const FAST: f64 = 5e9;
/// One node's clock differs by no more between steps whose CPU time is not known.
const ALIKE: f64 = 1.25;
/// So many low rates in a row do not have one value by chance.
const NO_CHANCE: usize = 3;

/// A rate under [`LEAST`].
struct Low {
    cell: Cell,
    hertz: Figure,
    seconds_of_a_task: Option<f64>,
    is_extern: bool,
}

impl Low {
    fn may_be_unit(&self) -> bool {
        MISTAKEN_UNIT.contains(&self.hertz.value)
    }

    /// Whether a task's sum at a true rate of `hertz` has not yet wrapped, if its CPU time is known.
    fn fits_in_32_bits(&self, hertz: f64) -> Option<bool> {
        (self.seconds_of_a_task).map(|seconds| seconds * hertz < f64::from(u32::MAX))
    }

    /// Slurm can lose a step's CPU time, so a 0 counts only where no other step has a sound rate.
    fn is_too_idle_to_wrap(&self, is_beside_sound_rate: bool) -> bool {
        let true_rate = match self.may_be_unit() {
            true => self.hertz.value * 1e3,
            false => FAST,
        };
        match self.seconds_of_a_task {
            None => self.is_extern,
            Some(0.0) => self.is_extern || !is_beside_sound_rate,
            Some(_) => self.fits_in_32_bits(true_rate) == Some(true),
        }
    }

    /// Equal work can wrap to the same value.
    fn repeats(&self, (hertz, seconds): (f64, Option<f64>)) -> bool {
        self.hertz.value == hertz && (seconds.is_none() || self.seconds_of_a_task != seconds)
    }

    fn key(&self) -> (f64, Option<f64>) {
        (self.hertz.value, self.seconds_of_a_task)
    }

    /// On a node whose rate of `mistaken` is in the wrong unit, the sum wraps a thousand times later.
    fn is_in_unit_of(&self, mistaken: f64) -> bool {
        let is_alike = (1.0 / ALIKE..ALIKE).contains(&(self.hertz.value / mistaken));
        self.hertz.value == mistaken || self.fits_in_32_bits(mistaken).unwrap_or(is_alike)
    }
}

#[derive(Default)]
pub struct Clocks {
    /// These two are of the present job.
    low: Vec<Low>,
    has_sound_rate: bool,
    /// The latest low rate, of any job, and the lines that have had its value without a break.
    latest: Option<(f64, Option<f64>)>,
    repeated_on: Vec<u64>,
}

impl Clocks {
    pub fn add(&mut self, row: &Row, results: &mut Results) {
        let Some(hertz) = row.hertz else {
            return;
        };
        let most = Kilohertz::MOST.hertz();
        if hertz.least() > most {
            let finding = row.keep(Field::Frequency).finding(Cause::FrequencySum);
            (results.findings).push(finding.with(hertz.value, most, None));
        } else if hertz.most() < LEAST {
            let times = [row.cpu_time(), row.polled_cpu_time()];
            let seconds = times.into_iter().flatten().map(|time| time.value);
            let seconds = seconds.reduce(f64::max);
            self.low.push(Low {
                cell: row.keep(Field::Frequency),
                hertz,
                seconds_of_a_task: seconds.map(|seconds| seconds / row.tasks.unwrap_or(1.0)),
                is_extern: row.kind == Kind::Extern,
            });
        } else {
            self.has_sound_rate = true;
        }
    }

    /// Judges the job's low rates, and forgets them.
    pub fn check(&mut self, results: &mut Results) {
        let all = std::mem::take(&mut self.low);
        let has_sound_rate = std::mem::take(&mut self.has_sound_rate);
        let is_idle = |low: &Low| low.is_too_idle_to_wrap(has_sound_rate);
        let is_everywhere = |first: &&Low| {
            all.iter().all(|low| low.hertz.value == first.hertz.value)
                && all[1..].iter().any(|low| low.repeats(first.key()))
        };
        let mistaken = (all.iter().find(|low| low.may_be_unit() && is_idle(low)))
            .or(all.first().filter(is_everywhere))
            .filter(|low| low.may_be_unit() && !has_sound_rate);
        for low in &all {
            let is_like_mistaken = mistaken.is_some_and(|it| low.is_in_unit_of(it.hertz.value));
            let cause = if low.may_be_unit() && (is_idle(low) || is_like_mistaken) {
                Cause::FrequencyUnit
            } else if is_idle(low) || low.hertz.value == 0.0 {
                Cause::FrequencyLow
            } else {
                Cause::FrequencyOverflow
            };
            let finding = low.cell.finding(cause);
            let mut finding = finding.with(low.hertz.value, LEAST, None);
            if cause == Cause::FrequencyUnit {
                blame_unit(&mut finding);
            }
            results.findings.push(finding);
            match low.may_be_unit() && !has_sound_rate {
                true => self.follow_repeats(low, results),
                false => self.latest = None,
            }
        }
    }

    fn follow_repeats(&mut self, low: &Low, results: &mut Results) {
        let is_settled = self.repeated_on.len() >= NO_CHANCE;
        let goes_on = (self.latest.replace(low.key()))
            .is_some_and(|last| low.repeats(last) || is_settled && low.hertz.value == last.0);
        if !goes_on {
            self.repeated_on.clear();
        } else if is_settled {
            return results.findings.last_mut().into_iter().for_each(blame_unit);
        }
        self.repeated_on.push(low.cell.line);
        if self.repeated_on.len() >= NO_CHANCE {
            let of_clocks = results.findings.iter_mut().rev().filter(|finding| {
                matches!(
                    finding.cause,
                    Cause::FrequencyOverflow | Cause::FrequencyUnit
                )
            });
            (of_clocks.take(NO_CHANCE))
                .filter(|finding| self.repeated_on.contains(&finding.line))
                .for_each(blame_unit);
        }
    }
}

fn blame_unit(finding: &mut Finding) {
    (finding.cause, finding.right_value) = (Cause::FrequencyUnit, Some(finding.value * 1e3));
}
