//! What the simulated users submit: jobs with random owners, names and habits.

use fastrand::Rng;

use super::names::{ACCOUNTS, JOB_NAMES, USERS, account_name, user_name};
use super::node::{BLOCK_CPUS, BLOCKS};
use crate::model::{JobId, SlurmJob};

/// What a job needs on one node.
#[derive(Clone, Copy, Debug)]
pub struct NodeShare {
    pub blocks: usize,
    pub gpus: usize,
}

/// All that stays the same from one run of a job to the next, and among an array's elements.
#[derive(Clone, Debug)]
pub struct JobRequest {
    user: usize,
    name: &'static str,
    /// One for each node.
    pub shares: Vec<NodeShare>,
    pub steps: u32,
    /// The most GPUs that its steps use on a node, however many it holds.
    pub most_gpus_used: usize,
    /// The percentage of its memory limit that its largest step can use.
    pub memory_percent: u64,
}

impl JobRequest {
    pub fn random(shares: Vec<NodeShare>, random: &mut Rng) -> Self {
        Self {
            user: random.usize(..USERS),
            name: JOB_NAMES[random.usize(..JOB_NAMES.len())],
            shares,
            steps: random.u32(1..4),
            most_gpus_used: match random.u8(..10) {
                0 => 0,
                1 | 2 => 1,
                _ => usize::MAX,
            },
            // Most jobs ask for too much.
            memory_percent: [4, 12, 35, 60, 90][random.usize(..5)],
        }
    }

    /// Whether it takes only part of a node.
    pub fn is_shared(&self) -> bool {
        self.shares[0].blocks < BLOCKS
    }

    /// The job as Slurm lists it, but for its times.
    pub fn as_listed(&self, id: JobId) -> SlurmJob {
        let blocks: usize = self.shares.iter().map(|share| share.blocks).sum();
        let gpus: usize = self.shares.iter().map(|share| share.gpus).sum();
        SlurmJob {
            user: user_name(self.user),
            account: account_name(self.user % ACCOUNTS.len()),
            partition: if self.is_shared() { "shared" } else { "batch" }.into(),
            qos: "normal".into(),
            name: self.name.into(),
            nodes: Some(self.shares.len() as u32),
            cpus: Some(blocks as u32 * BLOCK_CPUS),
            gpus: (gpus > 0).then_some(gpus as u32),
            ..SlurmJob::new(id)
        }
    }
}
