//! What slurmctld says of its nodes and jobs, frozen at one poll. `jobwatt cluster`, which messages
//! call the *cluster role*, runs once for the whole cluster and makes a [`ClusterSnapshot`] at each
//! poll. Its metrics, status page and list of nodes to scrape are made from that alone.

use std::sync::Arc;

use super::{
    HistoryHealth, Micros, Microwatts, Problem, ProcessStats, SlurmJob, UnixMicros, Withheld,
};

#[derive(Clone, Debug, Default)]
pub struct ClusterSnapshot {
    /// The nodes and jobs from the last poll that worked.
    pub listing: Option<Arc<Listing>>,
    /// Why the last poll failed, if it did.
    pub problem: Option<Problem>,
    /// When the last poll was made, whether or not it worked.
    pub polled: UnixMicros,
    pub poll_duration: Micros,
    /// What jobwatt's own process uses, such as CPU time and memory.
    pub process: Option<ProcessStats>,
    /// Whether the cluster is simulated by `jobwatt demo`.
    pub simulated: bool,
    /// Whether Slurm listed allocated nodes but no job, as it does to a user from whom
    /// `PrivateData` hides the jobs.
    pub sees_no_jobs: bool,
    /// `None` without `--history.file`.
    pub history: Option<HistoryHealth>,
    /// This is set only in the copy that HTTP clients without a password or certificate get. It
    /// says what was left out of that copy because of Slurm's `PrivateData`.
    pub withheld: Option<Withheld>,
}

/// The nodes and jobs that Slurm listed at one poll.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    pub at: UnixMicros,
    /// How Slurm was asked, such as `scontrol_json` or `rest_v0.0.42`.
    pub method: String,
    pub nodes: Entries<SlurmNode>,
    pub jobs: Entries<SlurmJob>,
}

/// The nodes or the jobs in one of Slurm's answers.
#[derive(Clone, Debug, PartialEq)]
pub struct Entries<T> {
    pub read: Vec<T>,
    /// How many entries could not be understood. They were left out, or have an unknown state.
    pub unreadable: usize,
}

impl<T> Default for Entries<T> {
    fn default() -> Self {
        Self {
            read: Vec::new(),
            unreadable: 0,
        }
    }
}

impl ClusterSnapshot {
    /// The problem to report while `sees_no_jobs` is set.
    pub fn hidden_jobs_problem() -> Problem {
        Problem::new(
            "Slurm lists allocated nodes but no jobs, so no job's owner is known. Under PrivateData=jobs it shows other users' jobs only to an operator",
            "Make the cluster role's user an operator: sacctmgr add user jobwatt-cluster account=ACCOUNT adminlevel=operator",
        )
    }

    pub fn nodes(&self) -> impl Iterator<Item = &SlurmNode> {
        self.listing.iter().flat_map(|listing| &listing.nodes.read)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &SlurmJob> {
        self.listing.iter().flat_map(|listing| &listing.jobs.read)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlurmNode {
    pub name: String,
    /// `NodeAddr`, where it differs from the name.
    pub address: Option<String>,
    pub state: NodeState,
    /// Why the node is down or drained.
    pub reason: Option<String>,
    pub reason_time: Option<UnixMicros>,
    /// When the node began to drain, if it is draining or drained.
    pub drain_start: Option<UnixMicros>,
    pub boot_time: Option<UnixMicros>,
    pub cpus_allocated: Option<u32>,
    /// Slurm's own `CurrentWatts`.
    pub power: Option<Microwatts>,
    /// Slurm's own `AveWatts`.
    pub average_power: Option<Microwatts>,
    /// Whether the site has said, with `--targets.exclude`, that this node runs no jobwatt.
    pub excluded: bool,
}

impl SlurmNode {
    pub fn has_jobs(&self) -> bool {
        matches!(self.state.base, BaseState::Allocated | BaseState::Mixed)
    }

    /// Whether the node exists and is meant to run an exporter.
    pub fn has_exporter(&self) -> bool {
        !self.excluded && self.state.base != BaseState::Future
    }

    /// The `HOST:PORT` of its exporter.
    pub fn exporter_address(&self, port: u16) -> String {
        match self.address.as_ref().unwrap_or(&self.name) {
            host if host.contains(':') => format!("[{host}]:{port}"),
            host => format!("{host}:{port}"),
        }
    }
}

/// A state such as `IDLE+DRAIN` is one base state and any number of flags.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeState {
    pub base: BaseState,
    /// The flags are in lower case and sorted. They are text, because each Slurm release adds some.
    pub flags: Vec<String>,
}

/// The flags that jobwatt's own code and alerts depend on.
pub mod flag {
    pub const DRAIN: &str = "drain";
    pub const FAIL: &str = "fail";
    pub const NOT_RESPONDING: &str = "not_responding";
    pub const POWERED_DOWN: &str = "powered_down";
    pub const POWERING_DOWN: &str = "powering_down";
    pub const POWERING_UP: &str = "powering_up";

    /// These are published for every node, as 0 if they are not set. Other flags have a series only
    /// while set.
    pub const CORE: [&str; 6] = [
        DRAIN,
        FAIL,
        NOT_RESPONDING,
        POWERED_DOWN,
        POWERING_DOWN,
        POWERING_UP,
    ];
}

impl NodeState {
    pub fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|set| set == flag)
    }

    pub fn set(&mut self, flag: &str) {
        if let Err(place) = self.flags.binary_search_by(|set| set.as_str().cmp(flag)) {
            self.flags.insert(place, flag.into());
        }
    }

    /// Whether the node is powered down. A node that is on its way down or up may be running, so it
    /// does not count.
    pub fn is_off(&self) -> bool {
        let changing = self.has(flag::POWERING_UP) || self.has(flag::POWERING_DOWN);
        self.has(flag::POWERED_DOWN) && !changing
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BaseState {
    Idle,
    Mixed,
    Allocated,
    Down,
    Future,
    #[default]
    Unknown,
}

impl BaseState {
    pub const ALL: [Self; 6] = [
        Self::Idle,
        Self::Mixed,
        Self::Allocated,
        Self::Down,
        Self::Future,
        Self::Unknown,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Mixed => "mixed",
            Self::Allocated => "allocated",
            Self::Down => "down",
            Self::Future => "future",
            Self::Unknown => "unknown",
        }
    }
}
