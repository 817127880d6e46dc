//! Adds up a job's *waste*, which is the energy of the CPUs and GPUs that it held and left idle, and
//! works out how busy it kept its GPUs. Nodes measure both.

use serde::{Deserialize, Serialize};

use super::resources::GpuCounts;
use super::warnings::matters;
use crate::model::MeterKind;
use crate::query::JobOnNode;

/// The fields' names are those in the JSON.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct WasteFigures {
    pub waste_joules: Option<f64>,
    pub cpu_waste_joules: Option<f64>,
    pub gpu_waste_joules: Option<f64>,
    /// Whether the waste of some CPUs or GPUs is unknown, so that the figure is too low.
    pub waste_is_partial: bool,
}

impl WasteFigures {
    pub fn new<'a>(nodes: impl Iterator<Item = &'a JobOnNode> + Clone, gpus: GpuCounts) -> Self {
        let sum = |kind, waste: fn(&JobOnNode) -> Option<f64>| {
            let is_missing =
                |node: &JobOnNode| node.totals.joules(kind) > Some(0.0) && waste(node).is_none();
            let known = nodes.clone().filter_map(waste).reduce(|a, b| a + b);
            (known, nodes.clone().any(is_missing))
        };
        // A node takes a job without a cpuset to hold all of its CPUs.
        let (of_cpus, lacks_cpus) = sum(MeterKind::Rapl, |node| {
            node.totals
                .cpu_waste_joules
                .filter(|_| !node.has_unknown_cpus())
        });
        let (of_gpus, lacks_gpus) = sum(MeterKind::Gpu, |node| node.totals.gpu_waste_joules);
        // Without a driver's busy time, a node sees waste only while a GPU has no process.
        let lacks_busy_time = nodes.clone().map(|node| &node.totals).any(|totals| {
            totals.gpu_busy_seconds.is_none()
                && totals.gpu_waste_joules < totals.joules(MeterKind::Gpu)
        });
        // Without the prolog, a job is not charged for a GPU that it never used.
        let by_prolog = nodes.filter_map(|node| node.resources.gpus_held);
        let lacks_unused =
            gpus.unused() > 0 && Some(by_prolog.fold(0, u32::saturating_add)) < gpus.held;
        let is_partial = lacks_cpus || lacks_gpus || lacks_busy_time || lacks_unused;
        let all = of_cpus.into_iter().chain(of_gpus).reduce(|a, b| a + b);
        // A part that is 0 says nothing about the whole.
        let all = all.filter(|&joules| joules > 0.0 || !is_partial);
        Self {
            waste_joules: all,
            cpu_waste_joules: of_cpus,
            gpu_waste_joules: of_gpus,
            waste_is_partial: is_partial && all.is_some(),
        }
    }
}

/// For how long one job held GPUs and kept them busy. The seconds are added up over the GPUs.
#[derive(Clone, Copy)]
pub enum GpuTime {
    NoGpus,
    Unknown,
    Known { held: f64, busy: f64 },
}

impl GpuTime {
    /// `elapsed` is `None` if it is unknown, or if some of the nodes that have the `gpus` are missing.
    pub fn new(nodes: &[&JobOnNode], gpus: GpuCounts, elapsed: Option<f64>) -> Self {
        let with_gpus = || nodes.iter().filter(|node| node.has_energy(MeterKind::Gpu));
        if !gpus.has_any() && with_gpus().next().is_none() {
            return Self::NoGpus;
        }
        let is_unmeasured =
            |node: &&JobOnNode| matters(node.totals.unmeasured_seconds(MeterKind::Gpu), node);
        let busy = match gpus.used {
            _ if nodes.iter().any(is_unmeasured) => None,
            Some(0) => Some(0.0),
            _ if with_gpus().next().is_none() => None,
            _ => with_gpus().map(|node| node.totals.gpu_busy_seconds).sum(),
        };
        let held =
            (gpus.held.max(gpus.used).zip(elapsed)).map(|(count, time)| f64::from(count) * time);
        (held.zip(busy)).map_or(Self::Unknown, |(held, busy)| Self::Known { held, busy })
    }

    /// `None` if no job has GPUs, or the time of any is unknown.
    pub fn busy_share(jobs: impl Iterator<Item = Self>) -> Option<f64> {
        let (mut all_held, mut all_busy) = (0.0, 0.0);
        for job in jobs {
            match job {
                Self::NoGpus => {}
                Self::Unknown => return None,
                Self::Known { held, busy } => {
                    (all_held, all_busy) = (all_held + held, all_busy + busy)
                }
            }
        }
        (all_held > 0.0).then(|| (all_busy / all_held).min(1.0))
    }
}
