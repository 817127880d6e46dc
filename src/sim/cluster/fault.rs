//! Figures that Slurm has got wrong. The ledger refuses to make them, so they are written over its
//! results, for the alerts to find.

use crate::model::{Accounts, Figures, Kilohertz, Microjoules, Microwatts, scale};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// `CurrentWatts=180 AveWatts=27042`.
    AveragePower,
    /// 11,907 J for a step that used 3,850.
    TaskEnergy,
    /// Ticks taken for seconds.
    CpuTime,
    /// `AveCPUFreq=296K` at 2.5 GHz.
    Frequency,
    /// `State=ALLOCATED+DRAIN+POWER`.
    DrainedNodeWoken,
}

impl Fault {
    pub fn named(name: &str) -> Result<&'static [Self], &'static str> {
        use Fault::*;
        Ok(match name.trim().to_ascii_lowercase().as_str() {
            "average-power" => &[AveragePower],
            "task-energy" => &[TaskEnergy],
            "cpu-time" => &[CpuTime],
            "frequency" => &[Frequency],
            "drained-node-woken" => &[DrainedNodeWoken],
            "all" => &[
                AveragePower,
                TaskEnergy,
                CpuTime,
                Frequency,
                DrainedNodeWoken,
            ],
            _ => {
                return Err(
                    "give average-power, task-energy, cpu-time, frequency, drained-node-woken or all",
                );
            }
        })
    }

    /// How busy the node's one job keeps its CPUs.
    pub(super) fn busy(self) -> f64 {
        match self {
            // The node then draws 180 W.
            Self::AveragePower => 0.287,
            Self::TaskEnergy | Self::DrainedNodeWoken => 0.0,
            Self::CpuTime => 0.463,
            Self::Frequency => 1.0,
        }
    }

    pub(super) fn slurm_watts(self) -> Option<[Option<Microwatts>; 2]> {
        let watts = [180, 27_042].map(|watts| Some(Microwatts::from_watts(watts)));
        (self == Self::AveragePower).then_some(watts)
    }

    pub(super) fn spoil(self, accounts: &mut Accounts) {
        for job in &mut accounts.jobs {
            let steps = job.steps.iter_mut().map(|step| &mut step.figures);
            (steps.chain([&mut job.figures])).for_each(|figures| self.spoil_figures(figures));
        }
    }

    fn spoil_figures(self, figures: &mut Figures) {
        let usage = &mut figures.usage;
        match self {
            Self::TaskEnergy => {
                let grown = |right| scale(right, 11_907, 3_850);
                for parts in usage.energy.iter_mut().flatten() {
                    parts.active = Microjoules(grown(parts.active.0));
                    parts.idle = Microjoules(grown(parts.idle.0));
                }
                figures.power = figures.power.map(|power| Microwatts(grown(power.0)));
            }
            Self::CpuTime => {
                if let Some(cpu) = &mut usage.cpu {
                    (cpu.total, cpu.system) = (cpu.total.times(100), cpu.system.times(100));
                }
            }
            Self::Frequency => usage.flow.cycles = Kilohertz(296).during(usage.flow.clocked),
            Self::AveragePower | Self::DrainedNodeWoken => {}
        }
    }
}
