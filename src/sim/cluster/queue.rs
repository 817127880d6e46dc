//! The jobs that wait for nodes in the simulated Slurm: those that were requeued, and the elements
//! of arrays. Slurm's answer about a pending job is of no use to jobwatt, so none is listed.

use fastrand::Rng;

use super::config::SimClusterConfig;
use super::job::ScheduledJob;
use super::node::{BLOCKS, ClusterNode, is_shared};
use super::request::NodeShare;

/// A partition of all nodes, to which a requeued job is moved once in a while.
const OTHER_PARTITION: &str = "long";

struct PendingJob {
    job: ScheduledJob,
    /// The second before which it cannot start.
    eligible: u64,
    /// Whether it prefers the nodes of its last run to others, rather than the reverse.
    returns: bool,
}

#[derive(Default)]
pub struct JobQueue {
    pending: Vec<PendingJob>,
}

impl JobQueue {
    /// Adds a job that can start as soon as there is room.
    pub fn push(&mut self, job: ScheduledJob) {
        self.pending.push(PendingJob {
            job,
            eligible: 0,
            returns: false,
        });
    }

    /// Adds a job that was interrupted at this `second`.
    pub fn requeue(
        &mut self,
        mut job: ScheduledJob,
        second: u64,
        random: &mut Rng,
        config: &SimClusterConfig,
    ) {
        // Most waits are short. Some let an idle node power down, and some outlast the time for
        // which the exporters publish an ended job.
        let least_wait = match random.u8(..6) {
            0 => config.idle_before_sleep + config.shutdown,
            1 => config.ledger_config.linger.seconds() as u64,
            _ => 0,
        };
        if random.u8(..5) == 0 {
            job.truth.listed.partition = OTHER_PARTITION.into();
        }
        self.pending.push(PendingJob {
            job,
            eligible: second + least_wait + random.u64(3..25),
            returns: random.bool(),
        });
    }

    /// For each of `count` nodes, whether a requeued job wants to return to it.
    pub fn awaited_nodes(&self, count: usize) -> Vec<bool> {
        let mut awaited = vec![false; count];
        for pending in self.pending.iter().filter(|pending| pending.returns) {
            (pending.job.node_indexes.iter()).for_each(|&index| awaited[index] = true);
        }
        awaited
    }

    /// Gives nodes to each eligible job for which there is room, and moves it to `allocated`.
    pub fn allocate(
        &mut self,
        nodes: &mut [ClusterNode],
        second: u64,
        allocated: &mut Vec<ScheduledJob>,
    ) {
        let awaited = self.awaited_nodes(nodes.len());
        for mut pending in std::mem::take(&mut self.pending) {
            let is_eligible = pending.eligible <= second;
            match is_eligible.then(|| pending.choose_nodes(nodes, &awaited)) {
                Some(Some(chosen)) => {
                    pending.job.allocate(nodes, chosen);
                    allocated.push(pending.job);
                }
                _ => self.pending.push(pending),
            }
        }
    }
}

impl PendingJob {
    /// Returns a node for each of the job's shares, or `None` if there is no room.
    fn choose_nodes(&self, nodes: &[ClusterNode], awaited: &[bool]) -> Option<Vec<usize>> {
        let (request, mut chosen) = (&self.job.request, Vec::new());
        for &NodeShare { blocks, gpus } in &request.shares {
            let fits = |&index: &usize| {
                let node = &nodes[index];
                // A job that takes a whole node gets all its GPUs, so they must not be too many.
                let has_gpus = match blocks {
                    BLOCKS => node.free_gpus() == gpus,
                    _ => node.free_gpus() >= gpus,
                };
                is_shared(index) == request.is_shared()
                    && node.takes_jobs()
                    && node.free_blocks() >= blocks
                    && has_gpus
                    && !chosen.contains(&index)
            };
            let dislike = |&index: &usize| {
                let is_preferred = self.job.node_indexes.contains(&index) == self.returns;
                (!is_preferred, awaited[index], !nodes[index].is_on())
            };
            let best = (0..nodes.len()).filter(fits).min_by_key(dislike)?;
            chosen.push(best);
        }
        Some(chosen)
    }
}
