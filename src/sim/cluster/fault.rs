//! Five wrong figures from Slurm's bug tracker, which `jobwatt demo --fault` shows on simulated
//! nodes so that users can see the alerts fire. jobwatt's accounting would never compute them, so
//! they are written over its results (the `LedgerSnapshot`) or into what the simulated Slurm
//! reports. A sixth fault is a user's, and its figures are right: a job that leaves GPUs idle.

use crate::model::{
    Kilohertz, LedgerSnapshot, Microjoules, Microwatts, RaplEnergy, UsageView, scale,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InjectedFault {
    /// Slurm shows `CurrentWatts=180 AveWatts=27042`.
    AveragePower,
    /// A step that used 3,850 J shows 11,907 J, as when energy is counted for each task.
    TaskEnergy,
    /// CPU time is 100 times too high, as when ticks are taken for seconds.
    CpuTime,
    /// A CPU that runs at 2.5 GHz shows 296 kHz.
    Frequency,
    /// A drained node that is powered down is given a job: `State=ALLOCATED+DRAIN+POWER`.
    DrainedNodeWoken,
    /// A job holds four GPUs and uses one.
    IdleGpu,
}

impl InjectedFault {
    /// The faults that a value of `--fault` names.
    pub fn named(name: &str) -> Result<&'static [Self], &'static str> {
        use InjectedFault::*;
        Ok(match name.trim().to_ascii_lowercase().as_str() {
            "average-power" => &[AveragePower],
            "task-energy" => &[TaskEnergy],
            "cpu-time" => &[CpuTime],
            "frequency" => &[Frequency],
            "drained-node-woken" => &[DrainedNodeWoken],
            "idle-gpu" => &[IdleGpu],
            "all" => &[
                AveragePower,
                TaskEnergy,
                CpuTime,
                Frequency,
                DrainedNodeWoken,
            ],
            _ => {
                return Err(
                    "give average-power, task-energy, cpu-time, frequency, drained-node-woken, all or idle-gpu",
                );
            }
        })
    }

    /// The fraction of the time for which the faulty node's only job keeps its CPUs busy.
    pub(super) fn busy(self) -> f64 {
        match self {
            // The node then draws 180 W.
            Self::AveragePower => 0.176,
            Self::TaskEnergy | Self::DrainedNodeWoken => 0.0,
            Self::CpuTime => 0.463,
            Self::Frequency | Self::IdleGpu => 1.0,
        }
    }

    /// The current and the average power that Slurm shows for the node, if this fault changes them.
    pub(super) fn slurm_watts(self) -> Option<[Option<Microwatts>; 2]> {
        let watts = [180, 27_042].map(|watts| Some(Microwatts::from_watts(watts)));
        (self == Self::AveragePower).then_some(watts)
    }

    /// Writes the wrong figure into every job and step.
    pub(super) fn apply(self, snapshot: &mut LedgerSnapshot) {
        for job in &mut snapshot.jobs {
            let steps = job.steps.iter_mut().map(|step| &mut step.usage);
            (steps.chain([&mut job.usage])).for_each(|view| self.apply_to_usage(view));
        }
    }

    fn apply_to_usage(self, view: &mut UsageView) {
        let usage = &mut view.total;
        match self {
            Self::TaskEnergy => {
                let grown = |correct| scale(correct, 11_907, 3_850);
                let mut by_domain = usage.rapl.energy.by_domain();
                for parts in by_domain.iter_mut().flatten() {
                    parts.active = Microjoules(grown(parts.active.0));
                    parts.idle = Microjoules(grown(parts.idle.0));
                }
                usage.rapl.energy = RaplEnergy::new(by_domain, usage.rapl.energy.fully_measured);
                view.rapl_power = view.rapl_power.map(|power| Microwatts(grown(power.0)));
            }
            Self::CpuTime => {
                if let Some(cpu) = &mut usage.cpu {
                    (cpu.total, cpu.system) = (cpu.total.times(100), cpu.system.times(100));
                }
            }
            Self::Frequency => usage.clock.cycles = Kilohertz(296).during(usage.clock.time),
            Self::AveragePower | Self::DrainedNodeWoken | Self::IdleGpu => {}
        }
    }
}
