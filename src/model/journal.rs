//! The rows of a node's *journal*: what each run (one start of a job), and the node apart from its
//! jobs, used in one quarter hour or a part of one. `docs/reference/files.md` describes them.
//!
//! These structs are written to disk and sent as JSON, so their field names never change. Energy is
//! in microjoules and times are in microseconds. `None` is unknown, or a meter that the node lacks.
//! The rows of any span of time add up to what the node's RAPL meters and GPUs measured in it.

use serde::{Deserialize, Serialize};

use super::{CpuTime, EnergyParts, Microjoules, Micros, UnixMicros};

/// Tells a run from every other on its node. It has at least one of `job_id` and `sluid`. If it has
/// a `sluid`, its first rows may lack the `job_id` that its later rows have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunIdentity {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_id: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sluid: Option<String>,
    /// When its cgroup was made, as in its record's `start_time`.
    pub start: UnixMicros,
}

impl RunIdentity {
    pub fn is_same_run(&self, other: &Self) -> bool {
        (self.start, &self.sluid) == (other.start, &other.sluid)
            && (self.sluid.is_some() || self.job_id == other.job_id)
    }
}

/// What one run used from `from` to `to`. The row belongs to the quarter hour that contains `from`,
/// and `to` is not after that quarter hour's end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunRow {
    pub run: RunIdentity,
    pub from: UnixMicros,
    pub to: UnixMicros,
    #[serde(flatten)]
    pub usage: RunRowUsage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunRowUsage {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub package: Option<EnergyParts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dram: Option<EnergyParts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<Microjoules>,
    /// Its estimated share of a meter for the whole node, which contains the three above.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub platform: Option<Microjoules>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<CpuTime>,
    /// Its share of the time for which its GPUs were busy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_busy: Option<Micros>,
    /// The part of `package` and `dram` that is for CPUs which it held and left idle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_waste: Option<Microjoules>,
    /// The part of `gpu` that its GPUs used while they were idle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_waste: Option<Microjoules>,
    /// How long it ran, by a clock that cannot jump.
    pub elapsed: Micros,
    /// The size of its cpuset, or of the node if it had none.
    pub cpus: u32,
    /// The parts of `elapsed` for which some or all of each meter's energy is missing.
    #[serde(skip_serializing_if = "Micros::is_zero")]
    pub rapl_unmeasured: Micros,
    #[serde(skip_serializing_if = "Micros::is_zero")]
    pub gpu_unmeasured: Micros,
    #[serde(skip_serializing_if = "Micros::is_zero")]
    pub platform_unmeasured: Micros,
    /// The time for which its usage had to be guessed, mostly because jobwatt was down or stalled.
    #[serde(skip_serializing_if = "Micros::is_zero")]
    pub estimated: Micros,
    /// The time in which it had no cpuset of its own.
    #[serde(skip_serializing_if = "Micros::is_zero")]
    pub unconfined: Micros,
}

/// The node's energy from `from` to `to` that no run was charged. It lies in one quarter hour, as a
/// [`RunRow`] does. Each begins where the one before ended, unless the node's clock was set or its
/// counters started from 0. So the times without such a row are those that the journal lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRow {
    pub from: UnixMicros,
    pub to: UnixMicros,
    /// The time in which one of the node's RAPL meters or GPUs went unmeasured. On a node without
    /// RAPL that is all of it.
    #[serde(default, skip_serializing_if = "Micros::is_zero")]
    pub unmeasured: Micros,
    /// How far the node's clock was set forward just before `from`. No time passed in that gap.
    #[serde(default, skip_serializing_if = "Micros::is_zero")]
    pub skipped: Micros,
    pub system: OverheadEnergy,
    pub unallocated: OverheadEnergy,
    pub unidentified: OverheadEnergy,
}

/// What one consumer other than the jobs was charged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OverheadEnergy {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub package: Option<Microjoules>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dram: Option<Microjoules>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<Microjoules>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub platform: Option<Microjoules>,
}
