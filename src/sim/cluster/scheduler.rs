//! The simulated Slurm. Each second, it gives nodes to the jobs in its queue, takes seeded random
//! jobs until the cluster is as full as the configured demand, and advances the jobs that have
//! nodes. CPUs are allocated in *blocks*, each an eighth of a node.

use fastrand::Rng;

use super::arrays::SimArrays;
use super::config::SimClusterConfig;
use super::drains::DrainSchedule;
use super::job::{JobProgress, ScheduledJob};
use super::node::{BLOCKS, ClusterNode, IDLE_SECONDS_AFTER_BOOT, is_shared};
use super::queue::JobQueue;
use super::request::{JobRequest, NodeShare};
use super::truth::TrueJob;
use crate::model::{JobId, Micros, SlurmJob, UnixMicros};

/// How long Slurm lists a job that has ended: its `MinJobAge`.
const ENDED_JOBS_KEPT: Micros = Micros::from_secs(300);
/// Of the requests for one node, about one in this many is an array.
const REQUESTS_FOR_EACH_ARRAY: u8 = 10;

pub struct SimScheduler {
    random: Rng,
    last_id: u32,
    arrays: SimArrays,
    queue: JobQueue,
    /// The jobs that have nodes.
    allocated: Vec<ScheduledJob>,
    ended: Vec<SlurmJob>,
    drains: DrainSchedule,
    /// The jobs that ended for good in the last second.
    pub just_ended: Vec<TrueJob>,
}

impl SimScheduler {
    pub fn new(seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            last_id: 4_200,
            arrays: SimArrays::default(),
            queue: JobQueue::default(),
            allocated: Vec::new(),
            ended: Vec::new(),
            drains: DrainSchedule::default(),
            just_ended: Vec::new(),
        }
    }

    /// The running and ended jobs, sorted by id. As when jobwatt reads a real Slurm's answer, a job
    /// that is pending or whose nodes are powering up is left out. So a requeued job vanishes
    /// without an end time, and comes back with a new start time.
    pub fn as_listed(&self) -> Vec<SlurmJob> {
        let running = self.allocated.iter().filter(|job| job.is_running());
        let jobs = running.map(|job| &job.truth.listed).chain(&self.ended);
        let mut jobs: Vec<_> = jobs.cloned().collect();
        jobs.sort_by_key(|job| job.id);
        jobs
    }

    pub fn advance_one_second(
        &mut self,
        nodes: &mut [ClusterNode],
        second: u64,
        now: UnixMicros,
        config: &SimClusterConfig,
    ) {
        // Nodes stay idle at first, so that jobwatt learns their idle power.
        if second < IDLE_SECONDS_AFTER_BOOT {
            return;
        }
        // Each node with an injected fault gets one job, which holds all of it.
        if second == IDLE_SECONDS_AFTER_BOOT {
            for index in 0..config.faults.len() {
                let mut request = self.random_request(nodes, &[index], BLOCKS);
                request.most_gpus_used = 1;
                self.allocate(nodes, request, vec![index]);
            }
        }
        let demand = (config.demand)(second);
        if demand > 0.0 {
            (self.arrays).queue_waves(second, &mut self.queue, || next_id(&mut self.last_id));
            self.queue.allocate(nodes, second, &mut self.allocated);
            for shared in [true, false] {
                self.submit(nodes, shared, demand);
            }
        }
        self.advance_jobs(nodes, second, now, config);
        if config.drains {
            (self.drains).advance_one_second(nodes, second, now, &mut self.random);
        }
    }

    /// Submits jobs to the shared or the exclusive nodes, until the fraction `demand` of their CPUs
    /// is held. Nodes are filled from the first, so that the last ones stay idle and power down.
    /// Those to which a requeued job wants to return are taken only if there are no others.
    fn submit(&mut self, nodes: &mut [ClusterNode], shared: bool, demand: f64) {
        let is_in_partition =
            |&index: &usize| is_shared(index) == shared && nodes[index].fault.is_none();
        let mut partition_nodes: Vec<_> = (0..nodes.len()).filter(is_in_partition).collect();
        let free_blocks: usize = partition_nodes
            .iter()
            .map(|&index| nodes[index].free_blocks())
            .sum();
        let all_blocks = partition_nodes.len() * BLOCKS;
        let mut wanted_blocks = demand * all_blocks as f64 - (all_blocks - free_blocks) as f64;
        let awaited = self.queue.awaited_nodes(nodes.len());
        partition_nodes.retain(|&index| nodes[index].takes_jobs());
        partition_nodes.sort_by_key(|&index| (awaited[index], !nodes[index].is_on()));
        let first_new_job = self.allocated.len();
        while wanted_blocks > 0.0 {
            let (node_count, blocks) = match shared {
                true => (1, [1, 1, 2, 4][self.random.usize(..4)]),
                false => ([1, 1, 2, 2, 4][self.random.usize(..5)], BLOCKS),
            };
            let fitting = partition_nodes
                .iter()
                .filter(|&&index| nodes[index].free_blocks() >= blocks);
            let chosen: Vec<_> = fitting.take(node_count).copied().collect();
            if chosen.is_empty() {
                break;
            }
            let request = self.random_request(nodes, &chosen, blocks);
            if node_count == 1 && self.random.u8(..REQUESTS_FOR_EACH_ARRAY) == 0 {
                let id = next_id(&mut self.last_id);
                let elements = self.arrays.submit(id, request, &mut self.random);
                wanted_blocks -= (elements * blocks) as f64;
            } else {
                wanted_blocks -= (chosen.len() * blocks) as f64;
                self.allocate(nodes, request, chosen);
            }
        }
        if let [leader, second, ..] = &mut self.allocated[first_new_job..]
            && !shared
            && leader.id().0 + 1 == second.id().0
            && (leader.node_indexes.iter().chain(&second.node_indexes))
                .all(|&index| nodes[index].is_on())
        {
            make_heterogeneous(&mut leader.truth.listed, &mut second.truth.listed);
        }
    }

    /// A request for `blocks` blocks on each of the `chosen` nodes, and for a GPU with every two
    /// blocks where one is free.
    fn random_request(
        &mut self,
        nodes: &[ClusterNode],
        chosen: &[usize],
        blocks: usize,
    ) -> JobRequest {
        let share = |&index: &usize| NodeShare {
            blocks,
            gpus: blocks.div_ceil(2).min(nodes[index].free_gpus()),
        };
        JobRequest::random(chosen.iter().map(share).collect(), &mut self.random)
    }

    fn allocate(&mut self, nodes: &mut [ClusterNode], request: JobRequest, chosen: Vec<usize>) {
        let mut job = ScheduledJob::new(next_id(&mut self.last_id), request);
        job.allocate(nodes, chosen);
        self.allocated.push(job);
    }

    fn advance_jobs(
        &mut self,
        nodes: &mut [ClusterNode],
        second: u64,
        now: UnixMicros,
        config: &SimClusterConfig,
    ) {
        self.just_ended.clear();
        (self.ended).retain(|job| job.end.is_some_and(|end| now.since(end) <= ENDED_JOBS_KEPT));
        let random = &mut self.random;
        for mut job in std::mem::take(&mut self.allocated) {
            match job.advance_one_second(nodes, second, now, random, config) {
                JobProgress::HoldsNodes => self.allocated.push(job),
                JobProgress::Interrupted => self.queue.requeue(job, second, random, config),
                JobProgress::Finished => {
                    if let Some((array, _)) = job.truth.listed.array {
                        self.arrays.element_finished(array, second, random);
                    }
                    self.ended.push(job.truth.listed.clone());
                    self.just_ended.push(job.truth);
                }
            }
        }
    }
}

fn next_id(last_id: &mut u32) -> JobId {
    *last_id += 1;
    JobId(*last_id)
}

/// Makes two jobs that start together the components of one heterogeneous job.
fn make_heterogeneous(leader: &mut SlurmJob, second: &mut SlurmJob) {
    second.user.clone_from(&leader.user);
    second.account.clone_from(&leader.account);
    leader.heterogeneous = Some((leader.id, 0));
    second.heterogeneous = Some((leader.id, 1));
}
