//! Meters that can be read and are of no use.

use crate::model::{Accounts, Condition, MeterFault, Problem, Source, Status};

/// Only the ledger can tell that a meter is of no use although every read succeeds.
pub fn note_meter_fault(accounts: &Accounts, sources: &mut [Status]) {
    let fault = accounts
        .meters
        .iter()
        .find_map(|m| Some((m.id.package, m.fault?)));
    let is_sound_rapl = |s: &&mut Status| s.source == Source::Rapl && s.condition == Condition::Up;
    if let (Some((package, fault)), Some(rapl)) = (fault, sources.iter_mut().find(is_sound_rapl)) {
        let what = match fault {
            MeterFault::Stuck => "has a counter that stands still",
            MeterFault::NoZone => "has no RAPL zone",
        };
        rapl.condition = Condition::Failing(Problem::new(
            format_args!("package {package} {what}"),
            "Its energy is unknown. Enable RAPL in the firmware; a virtual machine may only pretend to have it.",
        ));
    }
}
