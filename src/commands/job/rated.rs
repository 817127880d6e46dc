//! Applies prices and carbon intensities from files to jobs' energy, quarter hour by quarter hour.

use std::collections::BTreeSet;
use std::ops::Range;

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
        assumptions: &Assumptions,
        rates: &VaryingRates,
    ) -> Result<Self, RatesNeedHistory> {
        let (mut rated, mut used) = (Self::default(), BTreeSet::new());
        if rates.is_empty() {
            return Ok(rated);
        }
        for job in jobs {
            for (&slot, energy) in job.energy_by_slot.as_ref().ok_or(RatesNeedHistory)? {
                let SlotEnergy {
                    measured_joules,
                    whole_node_joules,
                } = *energy;
                rated.measured += rates.apply(slot, measured_joules);
                rated.whole_node += rates.apply(slot, whole_node_joules);
                used.extend((measured_joules != 0.0 || whole_node_joules != 0.0).then_some(slot));
            }
        }
        rated.warnings = cost::gap_warnings_in(assumptions, rates, &joined(used));
        Ok(rated)
    }
}

/// The Unix seconds of each unbroken series of quarter hours.
fn joined(slots: BTreeSet<Slot>) -> Vec<Range<i64>> {
    let slots = Vec::from_iter(slots);
    let series = slots.chunk_by(|one, next| one.next() == *next);
    let seconds = |slots: &[Slot]| slots[0].seconds().start..slots[slots.len() - 1].seconds().end;
    series.map(seconds).collect()
}
