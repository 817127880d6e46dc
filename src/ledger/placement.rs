//! Where CPU time was spent and at what clock, for sharing active energy and for frequency.

use super::cpus::{Cpu, Cpus};
use super::share::Stake;
use super::split::Split;
use crate::model::{CpuSet, Flow, Micros};

/// Places time by how busy the CPUs of a set were. Returns the cycles that are known.
pub fn place_by_load(time: Micros, set: &CpuSet, cpus: &Cpus, row: &mut [Stake]) -> Flow {
    // One microsecond more, so that time spreads evenly where the ticks show none.
    let load = || cpus.among(set).map(|(_, cpu)| (cpu, cpu.busy.0 + 1));
    place(time, load, cpus, row)
}

/// Places time where the kernel says that it ran.
pub fn place_as_run(time: Micros, ran: &[(u32, Micros)], cpus: &Cpus, row: &mut [Stake]) -> Flow {
    let runs = || ran.iter().filter_map(|&(id, t)| Some((cpus.get(id)?, t.0)));
    place(time, runs, cpus, row)
}

fn place<I: Iterator<Item = (Cpu, u64)>>(
    time: Micros,
    weights: impl Fn() -> I,
    cpus: &Cpus,
    row: &mut [Stake],
) -> Flow {
    let mut flow = Flow::default();
    if time.is_zero() {
        return flow;
    }
    let total = weights().fold(0_u64, |sum, (_, weight)| sum.saturating_add(weight));
    let mut split = Split::new(time.0, total);
    for (cpu, weight) in weights() {
        let time = Micros(split.take(weight));
        let typical = || cpus.sockets[cpu.socket].typical_clock();
        let cycles = cpu.clock.unwrap_or_else(typical).during(time);
        row[cpu.socket].time += time;
        row[cpu.socket].cycles += cycles;
        if cpu.clock.is_some() {
            flow.cycles += cycles;
            flow.clocked += time;
        }
    }
    flow
}
