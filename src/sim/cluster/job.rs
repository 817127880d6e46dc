//! One job of the simulated cluster. Once it has been given nodes, it runs its steps on them one
//! after another, until the last has ended or it is interrupted. It adds up what it really uses.

use fastrand::Rng;

use super::config::SimClusterConfig;
use super::node::{BLOCK_CPUS, ClusterNode};
use super::request::JobRequest;
use super::truth::{TrueJob, TrueRun};
use crate::model::{HostMemory, JobId, Kilohertz, StepId, UnixMicros};
use crate::sim::hardware::NOMINAL_CLOCK;
use crate::sim::node::{StepLoad, TrueUsage};

const MEMORY_BYTES_PER_CPU: u64 = 2 << 30;
/// About one run in this many is interrupted, and its job requeued.
const RUNS_FOR_EACH_REQUEUE: u8 = 6;
const MOST_RUNS: usize = 3;

pub struct ScheduledJob {
    pub request: JobRequest,
    pub truth: TrueJob,
    /// The indexes of the nodes of its present run, or of its last one while it is requeued. They
    /// are in the order of the request's shares.
    pub node_indexes: Vec<usize>,
    /// `None` until all its nodes are up, and between runs.
    running: Option<RunningStep>,
    /// The number of the step in the middle of which this run is interrupted.
    interrupted_step: Option<u32>,
}

#[derive(Clone, Copy)]
struct RunningStep {
    /// The second at which the run started.
    run_start: u64,
    number: u32,
    /// The second at which the step ends or is interrupted.
    end: u64,
}

/// What has become of a job in a second.
pub enum JobProgress {
    HoldsNodes,
    Interrupted,
    Finished,
}

impl ScheduledJob {
    pub fn new(id: JobId, request: JobRequest) -> Self {
        let gpus_used = (request.shares.iter()).map(|share| share.gpus.min(request.most_gpus_used));
        let cpus = request.shares[0].blocks as u64 * u64::from(BLOCK_CPUS);
        Self {
            truth: TrueJob {
                listed: request.as_listed(id),
                usage: TrueUsage::default(),
                gpu_joules: 0.0,
                gpus_used: gpus_used.sum::<usize>() as u32,
                memory_peak: 0,
                memory_limit: cpus * MEMORY_BYTES_PER_CPU,
                runs: Vec::new(),
            },
            request,
            node_indexes: Vec::new(),
            running: None,
            interrupted_step: None,
        }
    }

    pub fn id(&self) -> JobId {
        self.truth.listed.id
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Gives the job its shares of the `chosen` nodes. Those that are off then power up.
    pub fn allocate(&mut self, nodes: &mut [ClusterNode], chosen: Vec<usize>) {
        for (&index, &share) in chosen.iter().zip(&self.request.shares) {
            nodes[index].allocate(self.id(), share);
        }
        let names = Vec::from_iter(chosen.iter().map(|&index| nodes[index].name()));
        self.truth.listed.node_list = names.join(",");
        self.node_indexes = chosen;
    }

    /// Starts a run if the job's nodes are up, or moves on from the running step if that is due.
    pub fn advance_one_second(
        &mut self,
        nodes: &mut [ClusterNode],
        second: u64,
        now: UnixMicros,
        random: &mut Rng,
        config: &SimClusterConfig,
    ) -> JobProgress {
        let (run_start, number) = match self.running {
            None if self.node_indexes.iter().all(|&index| nodes[index].is_on()) => {
                self.start_run(nodes, now, random);
                (second, 0)
            }
            Some(step) if step.end <= second => {
                if self.interrupted_step == Some(step.number) {
                    self.end_run(nodes, step.run_start, second);
                    return JobProgress::Interrupted;
                }
                for &index in &self.node_indexes {
                    nodes[index]
                        .change(|node| node.end_step(self.id(), StepId::Numbered(step.number)));
                }
                if step.number + 1 == self.request.steps {
                    self.end_run(nodes, step.run_start, second);
                    self.truth.listed.end = Some(now);
                    self.truth.listed.outcome = Some("COMPLETED");
                    return JobProgress::Finished;
                }
                (step.run_start, step.number + 1)
            }
            _ => return JobProgress::HoldsNodes,
        };
        let length = random.u64(config.step_length.clone());
        // The job on a node with an injected fault never ends.
        let end = match nodes[self.node_indexes[0]].fault {
            Some(_) => u64::MAX,
            None if self.interrupted_step == Some(number) => second + length.div_ceil(2),
            None => second + length,
        };
        self.running = Some(RunningStep {
            run_start,
            number,
            end,
        });
        self.start_step(nodes, number, random);
        JobProgress::HoldsNodes
    }

    /// Creates the job's cgroups, with an extern step on each node and a batch step on the first.
    fn start_run(&mut self, nodes: &mut [ClusterNode], now: UnixMicros, random: &mut Rng) {
        let id = self.id();
        self.truth.listed.start = Some(now);
        // Slurm requeues a heterogeneous job's components only together, which is not simulated.
        let can_be_requeued =
            self.truth.listed.heterogeneous.is_none() && self.truth.runs.len() + 1 < MOST_RUNS;
        self.interrupted_step = (can_be_requeued && random.u8(..RUNS_FOR_EACH_REQUEUE) == 0)
            .then(|| random.u32(..self.request.steps));
        for &index in &self.node_indexes {
            let (cpus, gpus) = (nodes[index].cpus_of(id), nodes[index].gpus_of(id));
            let batch = (index == self.node_indexes[0]).then_some((StepId::Batch, 0.001));
            self.truth.gpu_joules -= nodes[index].gpu_joules(id);
            nodes[index].change(|node| {
                node.start_job(id, &cpus);
                if node.devices.gpus() > 0 {
                    node.allocate_gpus(id, &gpus);
                }
                for (step, busy) in [(StepId::Extern, 0.0)].into_iter().chain(batch) {
                    let (cpus, clock) = (cpus.clone(), NOMINAL_CLOCK);
                    node.start_step(id, step, StepLoad { cpus, busy, clock });
                }
            });
        }
    }

    fn start_step(&mut self, nodes: &mut [ClusterNode], number: u32, random: &mut Rng) {
        let (id, step) = (self.id(), StepId::Numbered(number));
        // Most programs keep their CPUs busy; some wait for I/O, and some waste them.
        let busy = [0.99, 0.98, 0.95, 0.9, 0.6, 0.04][random.usize(..6)];
        // Jobs that share a node all run at one clock rate, so that the right split of their energy
        // does not depend on how much more jobwatt charges for a higher clock rate.
        let clock = match self.request.is_shared() {
            true => NOMINAL_CLOCK,
            false => Kilohertz(random.u64(22..32) * 100_000),
        };
        let fault = nodes[self.node_indexes[0]].fault;
        let (busy, clock) = fault.map_or((busy, clock), |fault| (fault.busy(), NOMINAL_CLOCK));
        let gpu_busy_percent = random.u32(70..99);
        let limit = self.truth.memory_limit;
        for (rank, &index) in (0..).zip(&self.node_indexes) {
            // Each step needs more memory than the one before, and each node less.
            let tenths = 10 - u64::from(self.request.steps - 1 - number) - rank;
            let peak = limit / 1_000 * self.request.memory_percent * tenths;
            self.truth.memory_peak = self.truth.memory_peak.max(peak);
            let (peak, limit) = (Some(peak), Some(limit));
            let (cpus, gpus) = (nodes[index].cpus_of(id), nodes[index].gpus_of(id));
            nodes[index].change(|node| {
                node.start_step(id, step, StepLoad { cpus, busy, clock });
                node.set_memory(id, HostMemory { peak, limit });
                for &gpu in gpus.iter().take(self.request.most_gpus_used) {
                    node.devices.start(gpu, id, step, gpu_busy_percent);
                }
            });
        }
    }

    /// Takes the job off its nodes, with any steps that still run.
    fn end_run(&mut self, nodes: &mut [ClusterNode], start: u64, end: u64) {
        let (id, truth) = (self.id(), &mut self.truth);
        for &index in &self.node_indexes {
            let node = &mut nodes[index];
            truth.gpu_joules += node.gpu_joules(id);
            node.release(id);
            let used = node.change(|node| node.end_job(id));
            let used = used.flatten().unwrap_or_default();
            truth.usage.cpu += used.cpu;
            truth.usage.joules += used.joules;
        }
        let name = |&index: &usize| nodes[index].name().to_owned();
        truth.runs.push(TrueRun {
            seconds: start..end,
            nodes: self.node_indexes.iter().map(name).collect(),
            partition: truth.listed.partition.clone(),
        });
        self.running = None;
    }
}
