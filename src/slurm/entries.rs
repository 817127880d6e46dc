//! Collecting nodes and jobs, whichever format they came in. One bad entry affects no other.

use super::stream::{garbled, too_large};
use crate::model::{Entries, NodeState, Problem, SlurmJob, SlurmNode};

const MAX_NODES: usize = 100_000;
/// Pending jobs do not count.
const MAX_JOBS: usize = 500_000;

#[derive(Default)]
pub struct Nodes {
    entries: Entries<SlurmNode>,
    any_state: bool,
    flagless: bool,
}

impl Nodes {
    pub fn add(&mut self, mut node: SlurmNode, state: Option<NodeState>) -> Result<(), Problem> {
        if self.entries.read.len() >= MAX_NODES {
            return Err(garbled("it lists over 100,000 nodes"));
        }
        self.any_state |= state.is_some();
        self.entries.unreadable += usize::from(state.is_none());
        node.state = state.unwrap_or_default();
        node.address.take_if(|address| *address == node.name);
        node.reason.take_if(|reason| reason.is_empty());
        self.entries.read.push(node);
        Ok(())
    }

    pub fn skip(&mut self) {
        self.entries.unreadable += 1;
    }

    pub fn note_state_without_flags(&mut self) {
        self.flagless = true;
    }

    pub fn finish(mut self) -> Result<Entries<SlurmNode>, Problem> {
        if self.flagless && !self.any_state {
            return Err(Problem::new(
                "its states have no flags, as in v0.0.36, so a drain would not show",
                "Use v0.0.37 or later, or scontrol.",
            ));
        }
        if self.entries.unreadable > 0 && !self.any_state {
            return Err(garbled("no node in it has a name and a state"));
        }
        if self.entries.read.is_empty() {
            return Err(no_nodes());
        }
        let nodes = &mut self.entries.read;
        let listed = nodes.len();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        nodes.dedup_by(|a, b| a.name == b.name);
        self.entries.unreadable += listed - nodes.len();
        Ok(self.entries)
    }
}

pub fn no_nodes() -> Problem {
    Problem::new(
        "it lists no nodes",
        "With PrivateData=nodes, run jobwatt as a Slurm operator.",
    )
}

/// What is published of a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobLabels {
    pub user: bool,
    pub account: bool,
    pub partition: bool,
    /// Also the labels that tie a heterogeneous job's components together.
    pub array: bool,
    pub name: bool,
}

impl JobLabels {
    #[cfg(feature = "internals")]
    pub const ALL: Self = Self {
        user: true,
        account: true,
        partition: true,
        array: true,
        name: true,
    };

    /// What is not wanted is not kept, so that no output can show it.
    pub fn strip(self, mut job: SlurmJob) -> SlurmJob {
        for (wanted, text) in [
            (self.user, &mut job.user),
            (self.account, &mut job.account),
            (self.partition, &mut job.partition),
            (self.name, &mut job.name),
        ] {
            if !wanted {
                *text = String::new();
            }
        }
        if !self.array {
            (job.array, job.heterogeneous) = (None, None);
        }
        job
    }
}

/// Where a job is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Waiting,
    Running,
    Completing,
    Ended,
}

impl Phase {
    /// From one word of a job's state. Any other word belongs to a job that holds its nodes.
    pub fn of(word: &str) -> Self {
        match word.to_ascii_uppercase().as_str() {
            "PENDING" | "REQUEUED" | "REQUEUE_HOLD" | "REQUEUE_FED" | "RESV_DEL_HOLD"
            | "SPECIAL_EXIT" | "REVOKED" | "REQUEUED_CRON" | "EXPEDITING" => Self::Waiting,
            // No node has the job yet, and Slurm sets its start anew once they have powered up.
            "CONFIGURING" => Self::Waiting,
            "COMPLETED" | "CANCELLED" | "FAILED" | "TIMEOUT" | "NODE_FAIL" | "PREEMPTED"
            | "BOOT_FAIL" | "DEADLINE" | "OUT_OF_MEMORY" | "STAGE_OUT" => Self::Ended,
            "COMPLETING" => Self::Completing,
            _ => Self::Running,
        }
    }

    /// From API v0.0.40 a state is a base state followed by flags.
    pub fn of_words<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<Self> {
        let base = Self::of(words.next()?);
        Some(words.fold(base, |phase, flag| match (phase, flag) {
            (Self::Running, "CONFIGURING") => Self::Waiting,
            (Self::Running | Self::Ended, "COMPLETING") => Self::Completing,
            _ => phase,
        }))
    }
}

pub struct Jobs {
    entries: Entries<SlurmJob>,
    labels: JobLabels,
    any_sound: bool,
}

impl Jobs {
    pub fn new(labels: JobLabels) -> Self {
        Self {
            entries: Entries::default(),
            labels,
            any_sound: false,
        }
    }

    /// A job that was cancelled while it waited has ended without ever having nodes.
    pub fn add(&mut self, mut job: SlurmJob, phase: Phase, has_nodes: bool) -> Result<(), Problem> {
        self.any_sound = true;
        if phase == Phase::Waiting || (phase == Phase::Ended && !has_nodes) {
            return Ok(());
        }
        if self.entries.read.len() >= MAX_JOBS {
            return Err(too_large("it lists over 500,000 jobs that have started"));
        }
        // A running job's end is its time limit.
        job.end.take_if(|_| phase == Phase::Running);
        job.completing = phase == Phase::Completing;
        if job.completing {
            // Slurm counts only what the job still holds.
            (job.nodes, job.cpus) = (None, None);
        }
        self.entries.read.push(self.labels.strip(job));
        Ok(())
    }

    pub fn skip(&mut self) {
        self.entries.unreadable += 1;
    }

    pub fn finish(mut self) -> Result<Entries<SlurmJob>, Problem> {
        if self.entries.unreadable > 0 && !self.any_sound {
            return Err(garbled("no job in it has an id and a state"));
        }
        let jobs = &mut self.entries.read;
        let listed = jobs.len();
        jobs.sort_unstable_by_key(|job| job.id);
        // Of two entries for one id, nothing says which is true.
        let twice = jobs.windows(2).filter(|pair| pair[0].id == pair[1].id);
        let twice: Vec<_> = twice.map(|pair| pair[0].id).collect();
        jobs.retain(|job| twice.binary_search(&job.id).is_err());
        self.entries.unreadable += listed - jobs.len();
        Ok(self.entries)
    }
}
