//! The figures of a row as a plain list, so that one piece of code subtracts and divides them all,
//! for a run (one start of a job) and for the node. The list is saved, so its order never changes.

use std::array::from_fn;

use serde::{Deserialize, Serialize};

use crate::model::{
    CpuTime, EnergyParts, MeterKind, Microjoules, Micros, NodeRow, OverheadEnergy, RunRowUsage,
    Usage, scale,
};

const COUNT: usize = 16;

/// Each is in microjoules or microseconds, and `None` is unknown.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Amounts([Option<u64>; COUNT]);

impl Amounts {
    /// Combines each amount that `self` knows with its counterpart, which is 0 if it is unknown.
    fn with(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        let other = |index: usize| other.0[index].unwrap_or(0);
        Self(from_fn(|index| Some(combine(self.0[index]?, other(index)))))
    }

    pub fn since(self, earlier: Self) -> Self {
        self.with(earlier, u64::saturating_sub)
    }

    /// The totals after `part` of the time `whole`, in which they rose steadily from `earlier`.
    pub fn on_the_way_from(self, earlier: Self, part: Micros, whole: Micros) -> Self {
        self.with(earlier, |now, earlier| {
            earlier.min(now) + scale(now.saturating_sub(earlier), part.0, whole.0)
        })
    }

    pub fn raise_to(&mut self, other: Self) {
        self.0 = from_fn(|index| self.0[index].max(other.0[index]));
    }

    pub fn is_zero(&self) -> bool {
        self.0.iter().flatten().all(|&amount| amount == 0)
    }

    /// User and system time are kept instead of their sum, so that no rounding can make the system
    /// time the larger.
    pub fn of_run(usage: &Usage, elapsed: Micros, estimated: Micros) -> Self {
        let [package, dram] = usage.rapl.energy.by_domain();
        let (gpu, platform) = (usage.by(MeterKind::Gpu), usage.by(MeterKind::Platform));
        Self([
            package.map(|parts| parts.active.0),
            package.map(|parts| parts.idle.0),
            dram.map(|parts| parts.active.0),
            dram.map(|parts| parts.idle.0),
            gpu.and_then(|gpu| Some(gpu.energy?.0)),
            platform.and_then(|platform| Some(platform.energy?.0)),
            usage.cpu.map(|cpu| cpu.user().0),
            usage.cpu.map(|cpu| cpu.system.0),
            usage.gpu_busy().map(|busy| busy.0),
            Some(elapsed.0),
            Some((elapsed - usage.rapl.measured).0),
            gpu.map(|gpu| gpu.unmeasured.0),
            platform.map(|platform| platform.unmeasured.0),
            Some(estimated.0),
            usage.cpu_waste.map(|waste| waste.0),
            usage.gpu_waste().map(|waste| waste.0),
        ])
    }

    /// Leaves `cpus` and `unconfined` at 0, because they are not totals.
    pub fn to_run(self) -> RunRowUsage {
        let energy = |index: usize| self.0[index].map(Microjoules);
        let time = |index: usize| Micros(self.0[index].unwrap_or(0));
        let parts = |index| {
            let (active, idle) = (energy(index)?, energy(index + 1)?);
            Some(EnergyParts { active, idle })
        };
        RunRowUsage {
            package: parts(0),
            dram: parts(2),
            gpu: energy(4),
            platform: energy(5),
            cpu: self.0[6].map(|_| CpuTime {
                total: time(6) + time(7),
                system: time(7),
            }),
            gpu_busy: self.0[8].map(Micros),
            elapsed: time(9),
            rapl_unmeasured: time(10),
            gpu_unmeasured: time(11),
            platform_unmeasured: time(12),
            estimated: time(13),
            cpu_waste: energy(14),
            gpu_waste: energy(15),
            ..RunRowUsage::default()
        }
    }

    /// `consumers` are `system`, `unallocated` and `unidentified`.
    pub fn of_node(consumers: [OverheadEnergy; 3], unmeasured: Micros) -> Self {
        let energies = consumers.map(|it| [it.package, it.dram, it.gpu, it.platform]);
        let energies = energies.as_flattened().iter().map(|it| it.map(|it| it.0));
        let mut all = energies.chain([Some(unmeasured.0)]);
        Self(from_fn(|_| all.next().flatten()))
    }

    /// Leaves `from`, `to` and `skipped` at 0.
    pub fn to_node(self) -> NodeRow {
        let energy = |index: usize| self.0[index].map(Microjoules);
        let consumer = |first| OverheadEnergy {
            package: energy(first),
            dram: energy(first + 1),
            gpu: energy(first + 2),
            platform: energy(first + 3),
        };
        NodeRow {
            system: consumer(0),
            unallocated: consumer(4),
            unidentified: consumer(8),
            unmeasured: Micros(self.0[12].unwrap_or(0)),
            ..NodeRow::default()
        }
    }
}
