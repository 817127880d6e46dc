//! Applies prices and carbon intensities from files to jobs' energy, quarter hour by quarter hour.

use std::collections::BTreeSet;
use std::ops::Range;

use super::figures::UsageFigures;
use crate::commands::cost;
use crate::model::{Assumptions, RatedEnergy, Slot, VaryingRates};
use crate::query::{JobUsage, SlotEnergy};

#[derive(Debug, thiserror::Error)]
#[error(
    "a file for --price or --carbon-intensity needs --history.file, because only the history has a job's energy for each quarter hour. Give that, or a number"
)]
pub struct RatesNeedHistory;

/// The energy of some jobs together, with the rates applied.
#[derive(Default)]
pub struct RatedJobs {
    pub measured: RatedEnergy,
    pub whole_node: RatedEnergy,
    /// These name only the gaps in which the jobs used energy.
    pub warnings: Vec<String>,
}

impl RatedJobs {
    pub fn new(
        jobs: &[JobUsage],
        total: &UsageFigures,
        assumptions: &Assumptions,
        rates: &VaryingRates,
    ) -> Result<Self, RatesNeedHistory> {
        let (mut rated, mut used) = (Self::default(), BTreeSet::new());
        if rates.is_empty() {
            return Ok(rated);
        }
        let mut in_slots = SlotEnergy::default();
        for job in jobs {
            for (&slot, energy) in job.energy_by_slot.as_ref().ok_or(RatesNeedHistory)? {
                let SlotEnergy {
                    measured_joules,
                    whole_node_joules,
                } = *energy;
                rated.measured += rates.apply(slot, measured_joules);
                rated.whole_node += rates.apply(slot, whole_node_joules);
                in_slots.measured_joules += measured_joules;
                in_slots.whole_node_joules += whole_node_joules;
                used.extend((measured_joules != 0.0 || whole_node_joules != 0.0).then_some(slot));
            }
        }
        rated.warnings = cost::gap_warnings_in(assumptions, rates, &joined(used));
        let lacks_slots = [
            mark_rest(
                &mut rated.measured,
                total.energy_joules,
                in_slots.measured_joules,
            ),
            mark_rest(
                &mut rated.whole_node,
                total.whole_node_estimate_joules,
                in_slots.whole_node_joules,
            ),
        ];
        if lacks_slots.contains(&true) {
            rated.warnings.push("The history does not say in which quarter hours all of the energy was used, so a file's values cannot be applied. Give a number.".into());
        }
        Ok(rated)
    }
}

/// Counts the part of a total that is in no quarter hour as energy without a rate. Returns whether
/// there is more of that than rounding explains.
fn mark_rest(rated: &mut RatedEnergy, total: Option<f64>, in_slots: f64) -> bool {
    let rest = total.map_or(0.0, |total| (total - in_slots).abs());
    let matters = rest > 1.0 + in_slots * 1e-6;
    if matters {
        rated.price.joules_without_rate += rest;
        rated.carbon.joules_without_rate += rest;
    }
    matters
}

/// The Unix seconds of each unbroken series of quarter hours.
fn joined(slots: BTreeSet<Slot>) -> Vec<Range<i64>> {
    let slots = Vec::from_iter(slots);
    let series = slots.chunk_by(|one, next| one.next() == *next);
    let seconds = |slots: &[Slot]| slots[0].seconds().start..slots[slots.len() - 1].seconds().end;
    series.map(seconds).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn energy_that_is_in_no_quarter_hour_has_no_cost() {
        let mut rated = RatedEnergy::default();
        assert!(!mark_rest(&mut rated, Some(1e9), 1e9 + 0.01));
        assert_eq!(rated.price.if_complete(), Some(0.0));
        assert!(mark_rest(&mut rated, Some(1e9), 0.9e9));
        assert_eq!(rated.price.if_complete(), None);
    }
}
