//! Works out a run's *CPU waste*: its idle RAPL energy, times the share of its held CPU time that it
//! did not use. A job that holds 4 CPUs and keeps 1 busy wastes three quarters of its idle energy.
//!
//! CPU time can arrive later than the energy that it belongs to. A busy job must not look idle for
//! that, so intervals are kept *pending* until the job's counter has been read, and CPU time beyond
//! what the held CPUs can supply is carried forward.

use serde::{Deserialize, Serialize};

use super::cgroup::{AccountedCgroup, CgroupStatus};
use crate::ledger::interval::{KERNEL_CPU_TIME_LAG, SampleInterval};
use crate::model::{KnownEnergy, MeterKind, Microjoules, Micros, scale};

/// What a run has had in the intervals that are pending.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PendingWaste {
    idle: Microjoules,
    /// The number of CPUs held, multiplied by the time for which they were held.
    held: Micros,
    /// This includes what was carried forward.
    used: Micros,
    /// Whether some of the CPU time will never be known.
    lacks_cpu_time: bool,
}

impl PendingWaste {
    /// The pending intervals, with the present one, then count as no waste.
    pub fn note_lost_cpu_time(&mut self) {
        self.lacks_cpu_time = true;
    }

    /// Adds the waste to the present interval of the run in `cgroup`, whose energy must have been
    /// charged. `cpus` is how many it holds.
    pub fn add_interval(
        &mut self,
        cgroup: &mut AccountedCgroup,
        cpus: u32,
        interval: SampleInterval,
    ) {
        let is_up_to_date = cgroup.status == CgroupStatus::Ended
            || cgroup.counter.read_at() >= Some(interval.end.boot);
        let Some(run) = &mut cgroup.usage_so_far else {
            return;
        };
        let alive = run.time_alive_in(interval);
        let usage = &mut run.this_interval;
        let domains = usage.rapl.energy.by_domain().into_iter().flatten();
        self.idle += domains.map(|parts| parts.idle).sum();
        self.held += alive.times(cpus);
        // At jobwatt's first look at a running job, its CPU time is that of its whole past.
        self.used += match self.held.is_zero() {
            true => run.chargeable_cpu_time,
            false => usage.cpu.unwrap_or_default().total,
        };
        if !is_up_to_date {
            return;
        }
        let pending = std::mem::take(self);
        self.used = (pending.used - pending.held).min(KERNEL_CPU_TIME_LAG.times(cpus));
        let energy = (usage.energy(MeterKind::Rapl)).or(run.total.energy(MeterKind::Rapl));
        if energy.is_some() && usage.cpu.is_some() && !pending.lacks_cpu_time {
            let unused = pending.held - pending.used;
            let waste = scale(pending.idle.0, unused.0, pending.held.0.max(1));
            usage.cpu_waste.add_known(Some(Microjoules(waste)));
        }
    }
}
