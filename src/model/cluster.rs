//! What the controller says of its nodes and jobs, frozen at one poll.

use std::sync::Arc;

use super::{
    Micros, Microwatts, Problem, ProcessStats, PushStatus, SlurmJob, UnixMicros, Withheld,
};

#[derive(Clone, Debug, Default)]
pub struct ClusterSnapshot {
    /// From the last poll that worked.
    pub listing: Option<Arc<Listing>>,
    /// Why the last poll failed, if it did.
    pub problem: Option<Problem>,
    pub polled: UnixMicros,
    pub poll_duration: Micros,
    pub process: Option<ProcessStats>,
    pub push: Option<PushStatus>,
    pub simulated: bool,
    /// Whether Slurm listed allocated nodes but no job, as it does to a user from whom it hides them.
    pub sees_no_jobs: bool,
    /// Only in the copy for a client that has not authenticated: what has been taken out of it.
    pub withheld: Option<Withheld>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    pub at: UnixMicros,
    /// How it was read, such as `scontrol_json` or `rest_v0.0.42`.
    pub method: String,
    pub nodes: Entries<SlurmNode>,
    pub jobs: Entries<SlurmJob>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entries<T> {
    pub read: Vec<T>,
    /// How many were left out, or have an unknown state, because they made no sense.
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
    /// What to say while `sees_no_jobs` holds.
    pub fn no_operator() -> Problem {
        Problem::new(
            "Slurm lists allocated nodes but no jobs, so no job's owner is known. Under PrivateData=jobs it shows other users' jobs only to an operator",
            "Make the cluster role's user one: sacctmgr add user jobwatt-cluster account=ACCOUNT adminlevel=operator",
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
    pub reason: Option<String>,
    pub reason_time: Option<UnixMicros>,
    pub drain_start: Option<UnixMicros>,
    pub boot_time: Option<UnixMicros>,
    pub cpus_allocated: Option<u32>,
    pub power: Option<Microwatts>,
    pub average_power: Option<Microwatts>,
    /// Whether the site says that it runs no exporter.
    pub excluded: bool,
}

impl SlurmNode {
    pub fn has_jobs(&self) -> bool {
        matches!(self.state.base, BaseState::Allocated | BaseState::Mixed)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeState {
    pub base: BaseState,
    /// In lower case, sorted. An open set: each Slurm release adds some.
    pub flags: Vec<String>,
}

/// The flags that the rules depend on.
pub mod flag {
    pub const DRAIN: &str = "drain";
    pub const FAIL: &str = "fail";
    pub const NOT_RESPONDING: &str = "not_responding";
    pub const POWERED_DOWN: &str = "powered_down";
    pub const POWERING_DOWN: &str = "powering_down";
    pub const POWERING_UP: &str = "powering_up";

    /// Published as 0 too.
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

    /// A node on its way down or up may be running, so it is not off.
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
