//! Sources that can be read and are of no use.

use crate::model::{Accounts, Condition, MeterFault, MeterId, Problem, Source, Status};

/// Only the ledger can tell that a source is of no use although every read succeeds.
pub fn note_meter_fault(accounts: &Accounts, sources: &mut [Status]) {
    let up = sources.iter_mut().filter(|s| s.condition == Condition::Up);
    for status in up {
        let problem = match status.source {
            Source::Rapl => (accounts.meters.iter()).find_map(|m| Some(of_rapl(m.id, m.fault?))),
            source if accounts.unusable.contains(&source) => Some(of_cpus(source)),
            _ => None,
        };
        if let Some(problem) = problem {
            status.condition = Condition::Failing(problem);
        }
    }
}

fn of_rapl(MeterId { domain, package }: MeterId, fault: MeterFault) -> Problem {
    let enable = "Its energy is unknown. Enable RAPL in the firmware; a virtual machine may only pretend to have it.";
    let update = "Its energy is unknown. The firmware may state a wrong unit or range: update it, and compare with turbostat.";
    let zone = format!("the {} zone of package-{package}", domain.name());
    match fault {
        MeterFault::Stuck => Problem::new(
            format_args!("package {package} has a counter that stands still"),
            enable,
        ),
        MeterFault::NoZone => {
            Problem::new(format_args!("package {package} has no RAPL zone"), enable)
        }
        MeterFault::OverCeiling { power, ceiling } => Problem::new(
            format_args!(
                "{zone} implies {:.0} W, over its ceiling of {:.0} W, so its readings are left out",
                power.watts(),
                ceiling.watts()
            ),
            update,
        ),
        MeterFault::BeyondRange => Problem::new(
            format_args!("{zone} reads more than its own range, so its readings are left out"),
            update,
        ),
        MeterFault::MayWrap { after } => Problem::new(
            format_args!(
                "{zone} could wrap unseen in {:.1} s, which is less than the time between samples",
                after.seconds()
            ),
            "Its energy is unknown. Lower --sample.interval.",
        ),
    }
}

fn of_cpus(source: Source) -> Problem {
    let (cause, remedy) = match source {
        Source::Frequency => (
            "every clock rate is under 50 MHz or over 7 GHz, and is left out",
            "Check the cpufreq driver, and update the firmware.",
        ),
        Source::CoreEnergy => (
            "every core's meter implies over 100 W, and is left out",
            "Update the firmware, or give --power.core-meters=off.",
        ),
        Source::Cgroup => (
            "a cgroup's CPU time keeps falling, or rising faster than the CPUs can run",
            "That time is left out. Check that --path.cgroupfs and --path.procfs are of the same machine.",
        ),
        _ => (
            "a CPU's busy time keeps falling, or rising faster than the clock",
            "CPU time outside Slurm is unknown. Check that --path.procfs is the kernel's own, and not a container's imitation.",
        ),
    };
    Problem::new(cause, remedy)
}
