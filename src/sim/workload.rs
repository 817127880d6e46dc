//! A seeded stream of jobs, each a batch script that runs steps one after another.

use std::ops::Range;

use fastrand::Rng;

use super::node::{Load, SimNode};
use crate::model::{CpuSet, CpuTime, JobId, Kilohertz, Micros, StepId};

/// CPUs are allocated in this many equal blocks.
const BLOCKS: usize = 8;

/// Lengths of time, in milliseconds.
#[derive(Clone, Debug)]
pub struct Mix {
    pub between_jobs: Range<u64>,
    pub step_length: Range<u64>,
}

#[derive(Clone, Debug)]
pub struct Workload {
    mix: Mix,
    random: Rng,
    blocks: [Option<JobId>; BLOCKS],
    running: Vec<Script>,
    next_id: u32,
    next_arrival: Micros,
}

#[derive(Clone, Debug)]
struct Script {
    id: JobId,
    cpus: CpuSet,
    steps: Range<u32>,
    step_ends: Micros,
}

impl Workload {
    pub fn new(mix: Mix, seed: u64, first_id: u32) -> Self {
        Self {
            mix,
            random: Rng::with_seed(seed),
            blocks: [None; BLOCKS],
            running: Vec::new(),
            next_id: first_id,
            next_arrival: Micros::ZERO,
        }
    }

    /// Runs the node up to a time. `changed` is called after each start and end, with the id and
    /// true CPU time of the job that ended, if one did.
    pub fn run_until(
        &mut self,
        node: &mut SimNode,
        until: Micros,
        mut changed: impl FnMut(&SimNode, Option<(JobId, CpuTime)>),
    ) {
        loop {
            let ends = self
                .running
                .iter()
                .map(|script| script.step_ends)
                .zip((0..).map(Some));
            let (at, script) = ends.fold((self.next_arrival, None), std::cmp::min);
            node.advance(at.min(until) - node.now.boot);
            if at > until {
                return;
            }
            let ended = match script {
                Some(index) => self.end_step(index, node),
                None => {
                    self.submit(node);
                    None
                }
            };
            changed(node, ended);
        }
    }

    fn submit(&mut self, node: &mut SimNode) {
        let wait = Micros::from_millis(self.random.u64(self.mix.between_jobs.clone()));
        self.next_arrival = node.now.boot + wait;
        let (id, wanted) = (JobId(self.next_id), [1, 1, 1, 2, 3][self.random.usize(..5)]);
        let size = node.hardware.sockets * node.hardware.cpus_per_socket / BLOCKS as u32;
        let free = (0..)
            .zip(&mut self.blocks)
            .filter(|(_, holder)| holder.is_none());
        let take = |(block, holder): (u32, &mut Option<JobId>)| {
            *holder = Some(id);
            block * size..(block + 1) * size
        };
        let cpus: CpuSet = free.take(wanted).flat_map(take).collect();
        if cpus.is_empty() {
            return;
        }
        self.next_id += 1;
        node.start_job(id, &cpus);
        for (step, busy) in [(StepId::Extern, 0.0), (StepId::Batch, 0.001)] {
            let (cpus, clock) = (cpus.clone(), Kilohertz(2_500_000));
            node.start_step(id, step, Load { cpus, busy, clock });
        }
        self.running.push(Script {
            id,
            cpus,
            steps: 0..self.random.u32(1..4),
            step_ends: Micros::ZERO,
        });
        self.start_step(self.running.len() - 1, node);
    }

    fn start_step(&mut self, index: usize, node: &mut SimNode) {
        let script = &mut self.running[index];
        let length = Micros::from_millis(self.random.u64(self.mix.step_length.clone()));
        script.step_ends = node.now.boot + length;
        let load = Load {
            cpus: script.cpus.clone(),
            // Most codes keep their CPUs busy; some wait for I/O, and some waste them.
            busy: [0.99, 0.98, 0.95, 0.6, 0.1][self.random.usize(..5)],
            clock: Kilohertz(self.random.u64(22..32) * 100_000),
        };
        let step = StepId::Numbered(script.steps.start);
        node.start_step(script.id, step, load);
        // A GPU goes with a socket, so the jobs there share it.
        let socket = script
            .cpus
            .iter()
            .next()
            .map(|cpu| (cpu / node.hardware.cpus_per_socket) as usize);
        if let Some(gpu) =
            socket.filter(|&gpu| gpu < node.devices.gpus() && !script.id.0.is_multiple_of(3))
        {
            node.devices.start(gpu, script.id, step, 45);
        }
    }

    fn end_step(&mut self, index: usize, node: &mut SimNode) -> Option<(JobId, CpuTime)> {
        let Script { id, steps, .. } = &mut self.running[index];
        let id = *id;
        node.end_step(id, StepId::Numbered(steps.next()?));
        if steps.start < steps.end {
            self.start_step(index, node);
            return None;
        }
        self.running.remove(index);
        self.blocks = self.blocks.map(|holder| holder.filter(|&job| job != id));
        Some((id, node.end_job(id)?.cpu))
    }
}
