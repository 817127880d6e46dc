//! Everything that is published, frozen at one sample. Outputs read this and nothing else.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Check, Consumer, DeviceView, JobId, Kilohertz, Limit, MeterId, Microjoules, Micros, Microwatts,
    PushStatus, Rating, Source, Status, StepId, UnixMicros, Usage,
};

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub node: Arc<NodeInfo>,
    pub accounts: Accounts,
    pub sources: Vec<Status>,
    /// In the order of [`Limit::ALL`].
    pub limit_hits: [u64; Limit::ALL.len()],
    pub sample_duration: Micros,
    pub process: Option<ProcessStats>,
    pub push: Option<PushStatus>,
    /// Only in the copy for a client that has not authenticated: what has been taken out of it.
    pub withheld: Option<super::Withheld>,
}

/// Fixed at start.
#[derive(Clone, Debug, Default)]
pub struct NodeInfo {
    pub name: String,
    pub cpu_model: String,
    pub min_frequency: Option<Kilohertz>,
    pub max_frequency: Option<Kilohertz>,
    pub simulated: bool,
}

/// The ledger's part of a snapshot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Accounts {
    pub at: UnixMicros,
    /// When the counters last started from 0.
    pub started: Option<UnixMicros>,
    pub window: Micros,
    pub meters: Vec<MeterView>,
    pub gpus: Vec<DeviceView>,
    /// Whole-node meters, which overlap.
    pub platform: Vec<DeviceView>,
    /// The one of them that jobs' estimates are shares of.
    pub estimated_from: Option<Arc<str>>,
    /// In the order of [`Consumer::ALL`].
    pub consumers: [ConsumerView; Consumer::ALL.len()],
    pub power: Option<Microwatts>,
    pub average_power: Option<Microwatts>,
    pub frequency: Option<Kilohertz>,
    pub cpus: Option<u32>,
    pub busy: Option<Micros>,
    pub jobs: Vec<JobView>,
    /// In the order of [`Check::ALL`].
    pub implausible: [u64; Check::ALL.len()],
    /// The sources of CPU time, clock rates and cores' energy whose readings keep being left out.
    pub unusable: Vec<Source>,
}

impl Accounts {
    /// How idle power is known, going by the meter that knows least.
    pub fn idle_method(&self) -> Option<IdleMethod> {
        self.meters.iter().filter_map(|m| m.idle_method).min()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct MeterView {
    pub id: MeterId,
    pub energy: Option<Microjoules>,
    pub unmeasured: Micros,
    pub power: Option<Microwatts>,
    pub rating: Rating,
    pub idle_power: Option<Microwatts>,
    /// `None` for a domain that is not shared out.
    pub idle_method: Option<IdleMethod>,
    pub fault: Option<MeterFault>,
}

/// Why a package is unmeasured although no read has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MeterFault {
    Stuck,
    NoZone,
    OverCeiling {
        power: Microwatts,
        ceiling: Microwatts,
    },
    BeyondRange,
    MayWrap {
        after: Micros,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IdleMethod {
    BusyFraction,
    Estimated,
    Learned,
    Configured,
}

impl IdleMethod {
    pub fn name(self) -> &'static str {
        match self {
            Self::BusyFraction => "busy_fraction",
            Self::Estimated => "estimated",
            Self::Learned => "learned",
            Self::Configured => "configured",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ConsumerView {
    /// In the order of `Domain::SHARED`.
    pub energy: [Option<Microjoules>; 2],
    pub power: Option<Microwatts>,
    pub gpu_energy: Option<Microjoules>,
    pub estimate: Option<Microjoules>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobView {
    pub id: JobId,
    pub figures: Figures,
    pub cpus: u32,
    pub start: UnixMicros,
    pub end: Option<UnixMicros>,
    pub times: JobTimes,
    /// From its second run on.
    pub latest_run: Option<LatestRun>,
    pub steps: Vec<StepView>,
}

/// Over all of a job's runs on this node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobTimes {
    pub elapsed: Option<Micros>,
    /// CPUs held, times the time.
    pub allocated: Option<Micros>,
    /// What its RAPL energy leaves out.
    pub unmeasured: Micros,
    /// In which its usage had to be guessed or shared.
    pub unwatched: Micros,
    /// In which it had no cpuset of its own.
    pub unconfined: Micros,
}

/// Where a job's latest run began: in time, and on the job's counters of energy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LatestRun {
    pub number: u32,
    pub start: UnixMicros,
    pub earlier_rapl: Microjoules,
    pub earlier_gpu: Microjoules,
    pub earlier_estimate: Microjoules,
}

impl LatestRun {
    /// `total` is the usage of all runs, and `own` the part of it that is this run's.
    pub fn new(number: u32, start: UnixMicros, total: &Usage, own: &Usage) -> Self {
        let earlier = |of: fn(&Usage) -> Option<Microjoules>| {
            of(total).unwrap_or_default() - of(own).unwrap_or_default()
        };
        Self {
            number,
            start,
            earlier_rapl: earlier(Usage::total_energy),
            earlier_gpu: earlier(Usage::gpu_energy),
            earlier_estimate: earlier(|usage| usage.estimate().known_energy()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StepView {
    pub id: StepId,
    pub figures: Figures,
    pub ended: bool,
}

/// What jobs and steps have in common.
#[derive(Clone, Debug, PartialEq)]
pub struct Figures {
    pub usage: Usage,
    /// Over the window.
    pub power: Option<Microwatts>,
    /// Over the window.
    pub gpu_power: Option<Microwatts>,
    /// Over the window.
    pub frequency: Option<Kilohertz>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessStats {
    pub cpu: Micros,
    pub start: UnixMicros,
    pub resident_bytes: u64,
    pub virtual_bytes: u64,
    pub open_descriptors: u64,
    pub max_descriptors: Option<u64>,
}
