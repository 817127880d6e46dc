//! Users who submit jobs, a controller that places them, and an administrator who drains nodes.

use std::collections::VecDeque;
use std::ops::Range;

use fastrand::Rng;

use super::Plan;
use super::member::{BLOCK_CPUS, BLOCKS, Drain, Member, SETTLING};
use crate::model::{JobId, Kilohertz, Micros, SlurmJob, StepId, UnixMicros};
use crate::sim::node::{Load, NOMINAL_CLOCK, Truth};

const ACCOUNTS: [&str; 4] = ["physics", "chemistry", "climate", "genomics"];
const USERS: usize = 12;
const REASONS: [&str; 4] = [
    "memory errors on DIMM A1",
    "health check: scratch is not mounted",
    "link errors on ib0",
    "firmware update",
];
const FIRST_DRAIN: u64 = 15;
const DRAIN_LENGTH: u64 = 1_500;
const NODES_FOR_EACH_DRAIN: usize = 16;
/// Slurm's `MinJobAge`.
const ENDED_JOBS_KEPT: Micros = Micros::from_secs(300);

/// Every fourth node is shared between jobs. They all run at one clock there, so that each job's
/// true energy does not depend on how a model weighs clocks.
fn is_shared(index: usize) -> bool {
    index.is_multiple_of(4)
}

struct Job {
    listed: SlurmJob,
    members: Vec<usize>,
    shared: bool,
    steps: Range<u32>,
    /// `None` until all its nodes are up.
    step_ends: Option<u64>,
}

pub struct Scheduler {
    random: Rng,
    next_id: u32,
    jobs: Vec<Job>,
    ended: Vec<SlurmJob>,
    /// Oldest first: the node, and when it is repaired.
    drains: VecDeque<(usize, u64)>,
    pub just_ended: Vec<(JobId, Truth)>,
}

impl Scheduler {
    pub fn new() -> Self {
        Self {
            random: Rng::with_seed(7),
            next_id: 4_201,
            jobs: Vec::new(),
            ended: Vec::new(),
            drains: VecDeque::new(),
            just_ended: Vec::new(),
        }
    }

    /// Sorted by id. A job whose nodes are still powering up has not started.
    pub fn as_listed(&self) -> Vec<SlurmJob> {
        let jobs = self.jobs.iter().map(|job| &job.listed).chain(&self.ended);
        let mut jobs: Vec<_> = jobs.filter(|job| job.start.is_some()).cloned().collect();
        jobs.sort_by_key(|job| job.id);
        jobs
    }

    pub fn tick(&mut self, members: &mut [Member], second: u64, now: UnixMicros, plan: &Plan) {
        if second < SETTLING {
            return;
        }
        if second == SETTLING {
            for index in 0..plan.faults.len() {
                self.place(members, vec![index], BLOCKS);
            }
        }
        for shared in [true, false] {
            self.submit(members, shared, (plan.demand)(second));
        }
        self.just_ended.clear();
        (self.ended).retain(|job| job.end.is_some_and(|end| now.since(end) <= ENDED_JOBS_KEPT));
        let mut jobs = std::mem::take(&mut self.jobs);
        jobs.retain_mut(|job| self.run(job, members, second, now, plan));
        self.jobs = jobs;
        if plan.drains {
            self.drain(members, second, now);
        }
    }

    /// Fills a partition up to the demand, from its first nodes on, so that its last ones sleep.
    fn submit(&mut self, members: &mut [Member], shared: bool, demand: f64) {
        let is_ours = |&index: &usize| is_shared(index) == shared && members[index].fault.is_none();
        let mut ours: Vec<_> = (0..members.len()).filter(is_ours).collect();
        let free: usize = ours.iter().map(|&index| members[index].free_blocks()).sum();
        let all = ours.len() * BLOCKS;
        let mut wanted = demand * all as f64 - (all - free) as f64;
        ours.retain(|&index| members[index].takes_jobs());
        ours.sort_by_key(|&index| !members[index].is_on());
        let first = self.jobs.len();
        while wanted > 0.0 {
            let (nodes, blocks) = match shared {
                true => (1, [1, 1, 2, 4][self.random.usize(..4)]),
                false => ([1, 1, 2, 2, 4][self.random.usize(..5)], BLOCKS),
            };
            let fitting = ours
                .iter()
                .filter(|&&index| members[index].free_blocks() >= blocks);
            let chosen: Vec<_> = fitting.take(nodes).copied().collect();
            if chosen.is_empty() {
                break;
            }
            wanted -= (chosen.len() * blocks) as f64;
            self.place(members, chosen, blocks);
        }
        if let [leader, second, ..] = &mut self.jobs[first..]
            && !shared
            && (leader.members.iter().chain(&second.members)).all(|&index| members[index].is_on())
        {
            make_heterogeneous(&mut leader.listed, &mut second.listed);
        }
    }

    fn place(&mut self, members: &mut [Member], chosen: Vec<usize>, blocks: usize) {
        let (id, user) = (JobId(self.next_id), self.random.usize(..USERS));
        self.next_id += 1;
        chosen
            .iter()
            .for_each(|&index| members[index].allocate(id, blocks));
        let shared = blocks < BLOCKS;
        self.jobs.push(Job {
            listed: SlurmJob {
                user: format!("user{:02}", user + 1),
                account: ACCOUNTS[user % ACCOUNTS.len()].into(),
                partition: if shared { "shared" } else { "batch" }.into(),
                nodes: Some(chosen.len() as u32),
                cpus: Some((chosen.len() * blocks) as u32 * BLOCK_CPUS),
                ..SlurmJob::new(id)
            },
            members: chosen,
            shared,
            steps: 0..self.random.u32(1..4),
            step_ends: None,
        });
    }

    /// Returns whether the job goes on.
    fn run(
        &mut self,
        job: &mut Job,
        members: &mut [Member],
        second: u64,
        now: UnixMicros,
        plan: &Plan,
    ) -> bool {
        let id = job.listed.id;
        match job.step_ends {
            None if job.members.iter().all(|&index| members[index].is_on()) => {
                job.listed.start = Some(now);
                start(job, members);
            }
            Some(end) if end <= second => {
                let step = StepId::Numbered(job.steps.start);
                job.steps.start += 1;
                for &index in &job.members {
                    members[index].change(|node| node.end_step(id, step));
                }
            }
            _ => return true,
        }
        if job.steps.is_empty() {
            self.just_ended.push((id, end(job, members)));
            job.listed.end = Some(now);
            self.ended.push(job.listed.clone());
            return false;
        }

        let fault = members[job.members[0]].fault;
        let length = self.random.u64(plan.step_length.clone());
        job.step_ends = Some(fault.map_or(second + length, |_| u64::MAX));
        // Most codes keep their CPUs busy; some wait for I/O, and some waste them.
        let busy = [0.99, 0.98, 0.95, 0.9, 0.6, 0.04][self.random.usize(..6)];
        let clock = match job.shared {
            true => NOMINAL_CLOCK,
            false => Kilohertz(self.random.u64(22..32) * 100_000),
        };
        let (busy, clock) = fault.map_or((busy, clock), |fault| (fault.busy(), NOMINAL_CLOCK));
        for &index in &job.members {
            let cpus = members[index].cpus_of(id);
            let (step, load) = (
                StepId::Numbered(job.steps.start),
                Load { cpus, busy, clock },
            );
            members[index].change(|node| {
                node.start_step(id, step, load);
                (0..node.devices.gpus()).for_each(|gpu| node.devices.start(gpu, id, step, 90));
            });
        }
        true
    }

    fn drain(&mut self, members: &mut [Member], second: u64, now: UnixMicros) {
        if let Some(&(index, _)) = self.drains.front().filter(|&&(_, until)| until <= second) {
            members[index].drain = None;
            self.drains.pop_front();
        }
        let spacing = DRAIN_LENGTH / members.len().div_ceil(NODES_FOR_EACH_DRAIN) as u64;
        let is_due =
            (second.checked_sub(FIRST_DRAIN)).is_some_and(|s| s.is_multiple_of(spacing + 1));
        if !is_due {
            return;
        }
        let is_sound = |m: &Member| m.is_on() && m.drain.is_none() && m.fault.is_none();
        let sound: Vec<_> = (0..members.len())
            .filter(|&i| is_sound(&members[i]))
            .collect();
        // A very small cluster cannot spare one.
        if sound.len() >= 4 {
            let index = sound[self.random.usize(..sound.len())];
            let reason = REASONS[self.random.usize(..REASONS.len())];
            members[index].drain = Some(Drain { reason, at: now });
            self.drains.push_back((index, second + DRAIN_LENGTH));
        }
    }
}

/// Two jobs that start together become the components of one.
fn make_heterogeneous(leader: &mut SlurmJob, second: &mut SlurmJob) {
    second.user.clone_from(&leader.user);
    second.account.clone_from(&leader.account);
    leader.heterogeneous = Some((leader.id, 0));
    second.heterogeneous = Some((leader.id, 1));
}

fn start(job: &Job, members: &mut [Member]) {
    let id = job.listed.id;
    for &index in &job.members {
        let cpus = members[index].cpus_of(id);
        let batch = (index == job.members[0]).then_some((StepId::Batch, 0.001));
        members[index].change(|node| {
            node.start_job(id, &cpus);
            for (step, busy) in [(StepId::Extern, 0.0)].into_iter().chain(batch) {
                let (cpus, clock) = (cpus.clone(), NOMINAL_CLOCK);
                node.start_step(id, step, Load { cpus, busy, clock });
            }
        });
    }
}

fn end(job: &Job, members: &mut [Member]) -> Truth {
    let (id, mut total) = (job.listed.id, Truth::default());
    for &index in &job.members {
        let member = &mut members[index];
        member.blocks = member.blocks.map(|holder| holder.filter(|&job| job != id));
        let used = member
            .change(|node| node.end_job(id))
            .flatten()
            .unwrap_or_default();
        total.cpu += used.cpu;
        total.joules += used.joules;
    }
    total
}
