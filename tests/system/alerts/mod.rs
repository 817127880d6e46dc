//! Runs the shipped alert rules and configuration files on every kind of store, and under the real
//! Alertmanager.
//!
//! Where a store runs live, every duration in the shipped files is divided by 20, so the tests take
//! minutes.

mod alertmanager;
mod case_files;
mod case_player;
mod cases;
mod faults;
mod healthy;

/// The alerts that `jobwatt demo --fault=all` must raise. It puts one fault on each of its first
/// five nodes.
pub const FAULT_ALERTS: [&str; 5] = [
    "SlurmPowerImplausible node01",
    "EnergyNotConserved node02",
    "CpuTimeImplausible node03",
    "FrequencyImplausible node04",
    "DrainedNodeAllocated node05",
];

/// Runs `check` on each item in a thread of its own, so that their waits overlap.
fn side_by_side<T: Sync>(items: &[T], check: impl Fn(&T) + Sync) {
    std::thread::scope(|scope| {
        for item in items {
            scope.spawn(|| check(item));
        }
    });
}
