//! Works out whether a job used the GPUs and memory that it asked for.
//!
//! GPUs add up over the nodes of one *run* (one start of the job), and the job's figure is that of
//! its largest run. Memory does not add up: its limit is for each node, and nodes need not reach
//! their peaks at once. So the job's figure is that of its *fullest* node, which decides how much
//! it must ask for.

use serde::{Deserialize, Serialize};

use super::warnings::matters;
use super::waste::{GpuTime, WasteFigures};
use crate::model::{HostMemory, MeterKind};
use crate::query::{JobOnNode, JobUsage};

/// The fields' names are those in the JSON. An unknown figure is `None`, as all are for a step.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ResourceFigures {
    #[serde(flatten)]
    pub gpus: GpuCounts,
    /// The share of the time for which the GPUs that it held were busy.
    pub gpu_busy: Option<f64>,
    /// The most on one node's GPUs together.
    pub gpu_memory_peak_bytes: Option<u64>,
    pub memory_peak_bytes: Option<u64>,
    /// The limit on the node that had that peak.
    pub memory_limit_bytes: Option<u64>,
    #[serde(flatten)]
    pub waste: WasteFigures,
}

/// What one job did with GPUs, on all its nodes or on one.
#[derive(Clone, Copy)]
pub struct GpuUse {
    pub counts: GpuCounts,
    pub time: GpuTime,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct GpuCounts {
    #[serde(rename = "gpus_held")]
    pub held: Option<u32>,
    #[serde(rename = "gpus_used")]
    pub used: Option<u32>,
}

impl ResourceFigures {
    /// `uses` has an entry for each job.
    pub fn new<'a>(uses: &[GpuUse], nodes: impl Iterator<Item = &'a JobOnNode> + Clone) -> Self {
        let gpus = GpuCounts::sum(&Vec::from_iter(uses.iter().map(|it| it.counts)));
        let resources = nodes.clone().map(|node| node.resources);
        // The fullest node is the one that came closest to its limit. Without limits, it is the one
        // with the highest peak.
        let fullness = |memory: &HostMemory| {
            let both = memory.peak.zip(memory.limit);
            let millionths = both.map(|(peak, limit)| (peak as f64 / limit as f64 * 1e6) as u64);
            (millionths, memory.peak, memory.limit)
        };
        let fullest = resources.clone().map(|it| it.memory).max_by_key(fullness);
        Self {
            gpus,
            gpu_busy: GpuTime::busy_share(uses.iter().map(|it| it.time)),
            waste: WasteFigures::new(nodes, gpus),
            gpu_memory_peak_bytes: resources.filter_map(|it| it.gpu_memory_peak).max(),
            memory_peak_bytes: fullest.and_then(|memory| memory.peak),
            memory_limit_bytes: fullest.and_then(|memory| memory.limit),
        }
    }

    /// The peak of main memory as a fraction of its limit.
    pub fn memory_share(&self) -> Option<f64> {
        let limit = self.memory_limit_bytes.filter(|&limit| limit > 0)?;
        Some(self.memory_peak_bytes? as f64 / limit as f64)
    }
}

fn add_up(counts: impl Iterator<Item = Option<u32>>) -> Option<u32> {
    let sum: Option<u64> = counts.map(|count| count.map(u64::from)).sum();
    sum?.try_into().ok()
}

impl GpuCounts {
    /// `runs` has the nodes of each of the job's runs.
    pub fn of_job(job: &JobUsage, runs: &[Vec<&JobOnNode>]) -> Self {
        let counts = Self::new(runs, job.gpus_by_slurm);
        // Slurm's count includes the nodes that did not report the job, whose GPUs may have worked.
        let lacks_nodes = runs.iter().map(Vec::len).max() < job.allocated_nodes.or(Some(1));
        let is_unseen = lacks_nodes && job.gpus_by_slurm > counts.used;
        Self {
            used: counts.used.filter(|_| !is_unseen),
            ..counts
        }
    }

    /// Slurm's count is for the whole job, so it serves a node only if the job had no other.
    pub fn of_node(job: &JobUsage, node: &JobOnNode) -> Self {
        let by_slurm = job.gpus_by_slurm.filter(|_| job.allocated_nodes == Some(1));
        Self::new(&[vec![node]], by_slurm)
    }

    fn new(runs: &[Vec<&JobOnNode>], by_slurm: Option<u32>) -> Self {
        let in_largest_run = |count: fn(&JobOnNode) -> Option<u32>| {
            let sums = runs
                .iter()
                .map(|run| add_up(run.iter().copied().map(count)));
            sums.collect::<Option<Vec<_>>>()?.into_iter().max()
        };
        let held = in_largest_run(|node| node.resources.gpus_held).max(by_slurm);
        let seen = in_largest_run(|node| node.resources.gpus_used.or(Some(0)));
        // If the prolog has accounted for all of Slurm's GPUs, the other nodes gave the job none.
        let are_all_placed = |run: &[&JobOnNode]| {
            let by_prolog = add_up(run.iter().map(|node| node.resources.gpus_held.or(Some(0))));
            by_slurm.is_some() && by_prolog >= by_slurm
        };
        let saw_every_use_in = |run: &Vec<&JobOnNode>| {
            let needs_proof = held.is_some() && !are_all_placed(run);
            run.iter().all(|node| saw_every_use(node, needs_proof))
        };
        let is_known = match held {
            Some(_) if seen >= held => true,
            None if seen == Some(0) => false,
            _ => runs.iter().all(saw_every_use_in),
        };
        Self {
            held,
            used: seen.filter(|_| is_known),
        }
    }

    /// Adds up several jobs. Those without GPUs make no difference.
    fn sum(jobs: &[Self]) -> Self {
        let none_has_any = !jobs.iter().any(|job| job.has_any());
        let counted = jobs.iter().filter(|job| none_has_any || job.has_any());
        Self {
            held: add_up(counted.clone().map(|job| job.held)),
            used: add_up(counted.map(|job| job.used)),
        }
    }

    pub fn has_any(self) -> bool {
        self.held.max(self.used) > Some(0)
    }

    /// How many are known to have been held and never used.
    pub fn unused(self) -> u32 {
        (self.held.zip(self.used)).map_or(0, |(held, used)| held.saturating_sub(used))
    }
}

/// Whether the job can have used no GPU of the node beyond the node's count. `needs_proof` says
/// that the count will be set against the GPUs held. A node's silence then counts as 0 only if the
/// node was reading its GPUs.
fn saw_every_use(node: &JobOnNode, needs_proof: bool) -> bool {
    let (held, used) = (node.resources.gpus_held, node.resources.gpus_used);
    let was_charged = node.has_energy(MeterKind::Gpu);
    match used {
        _ if held.is_some() && used.or(Some(0)) >= held => true,
        _ if matters(node.totals.unmeasured_seconds(MeterKind::Gpu), node) => false,
        // A job pays for the GPUs that it holds, so without energy they were not being read.
        Some(used) => used > 0 || was_charged,
        // A release that did not count GPUs still charged for them.
        None => !was_charged && (node.reads_gpus || !needs_proof),
    }
}
