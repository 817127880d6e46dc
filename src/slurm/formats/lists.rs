//! Collects the nodes and jobs that a parser has read from an answer of scontrol, squeue or
//! slurmrestd, by rules that are the same for every format.
//!
//! An entry that makes no sense is counted as unreadable and affects no other. Only if no entry
//! makes sense is the answer an error. The finished lists are sorted and have no name or id twice.

use crate::model::{Entries, NodeState, Problem, SlurmJob, SlurmNode};
use crate::slurm::poll::JobLabels;
use crate::slurm::problems::{garbled, no_nodes, too_large};

const MAX_NODES: usize = 100_000;
/// Pending jobs are not kept, so they do not count toward this limit.
pub const MAX_JOBS: usize = 500_000;

#[derive(Default)]
pub struct NodeList {
    entries: Entries<SlurmNode>,
    /// Whether any node's state could be read.
    any_state: bool,
    /// Whether any node's state was in the form of slurmrestd's API v0.0.36, which leaves out flags
    /// such as `DRAIN`.
    any_state_without_flags: bool,
}

impl NodeList {
    /// If `state` is `None`, the node is listed with an unknown state and counted as unreadable.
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

    pub fn count_unreadable(&mut self) {
        self.entries.unreadable += 1;
    }

    pub fn note_state_without_flags(&mut self) {
        self.any_state_without_flags = true;
    }

    pub fn finish(mut self) -> Result<Entries<SlurmNode>, Problem> {
        if self.any_state_without_flags && !self.any_state {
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

/// Slurm's many job states, grouped by whether the job holds nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobPhase {
    /// The job has not started, or waits to start again.
    Waiting,
    Running,
    /// The job has ended or was requeued, and still holds some of its nodes.
    Completing,
    Ended,
}

impl JobPhase {
    /// Reads a state that is one word. The words not listed here, such as `SUSPENDED`, belong to
    /// jobs that hold their nodes.
    pub fn from_word(word: &str) -> Self {
        match word.to_ascii_uppercase().as_str() {
            "PENDING" | "REQUEUED" | "REQUEUE_HOLD" | "REQUEUE_FED" | "RESV_DEL_HOLD"
            | "SPECIAL_EXIT" | "REVOKED" | "REQUEUED_CRON" | "EXPEDITING" => Self::Waiting,
            // The job is on no node yet, and Slurm sets its start anew once its nodes have powered
            // up.
            "CONFIGURING" => Self::Waiting,
            "COMPLETED" | "CANCELLED" | "FAILED" | "TIMEOUT" | "NODE_FAIL" | "PREEMPTED"
            | "BOOT_FAIL" | "DEADLINE" | "OUT_OF_MEMORY" | "STAGE_OUT" => Self::Ended,
            "COMPLETING" => Self::Completing,
            _ => Self::Running,
        }
    }

    /// Reads a base state followed by flags, which is the form of API v0.0.40 and later. Returns
    /// `None` if there is no word.
    pub fn from_words<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<Self> {
        let base = Self::from_word(words.next()?);
        Some(words.fold(base, |phase, flag| match (phase, flag) {
            (Self::Running, "CONFIGURING") => Self::Waiting,
            (Self::Running | Self::Ended, "COMPLETING") => Self::Completing,
            _ => phase,
        }))
    }
}

pub struct JobList {
    entries: Entries<SlurmJob>,
    /// The facts about a job, such as its user, that the site publishes. `strip` erases the others.
    labels: JobLabels,
    /// Whether any job had an id and a state, even a job that was then left out.
    any_readable: bool,
}

impl JobList {
    pub fn new(labels: JobLabels) -> Self {
        Self {
            entries: Entries::default(),
            labels,
            any_readable: false,
        }
    }

    /// Leaves out a job that has not started. That includes a job which has ended without nodes,
    /// because it was cancelled while it waited.
    pub fn add(
        &mut self,
        mut job: SlurmJob,
        phase: JobPhase,
        has_nodes: bool,
    ) -> Result<(), Problem> {
        self.any_readable = true;
        if phase == JobPhase::Waiting || (phase == JobPhase::Ended && !has_nodes) {
            return Ok(());
        }
        if self.entries.read.len() >= MAX_JOBS {
            return Err(too_large("it lists over 500,000 jobs that have started"));
        }
        // The end that Slurm gives for a running job is only when its time limit will be reached.
        job.end.take_if(|_| phase == JobPhase::Running);
        job.completing = phase == JobPhase::Completing;
        if job.completing {
            // Slurm counts only the nodes and CPUs that the job still holds, which is not its size.
            (job.nodes, job.cpus) = (None, None);
            job.node_list.clear();
        }
        self.entries.read.push(self.labels.strip(job));
        Ok(())
    }

    pub fn count_unreadable(&mut self) {
        self.entries.unreadable += 1;
    }

    pub fn finish(mut self) -> Result<Entries<SlurmJob>, Problem> {
        if self.entries.unreadable > 0 && !self.any_readable {
            return Err(garbled("no job in it has an id and a state"));
        }
        let jobs = &mut self.entries.read;
        let listed = jobs.len();
        jobs.sort_unstable_by_key(|job| job.id);
        // If an id is listed twice, both entries are dropped, because nothing says which is true.
        let twice = jobs.windows(2).filter(|pair| pair[0].id == pair[1].id);
        let twice: Vec<_> = twice.map(|pair| pair[0].id).collect();
        jobs.retain(|job| twice.binary_search(&job.id).is_err());
        self.entries.unreadable += listed - jobs.len();
        Ok(self.entries)
    }
}
