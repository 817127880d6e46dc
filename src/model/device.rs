//! Readings of *devices*, which are all meters other than the processors' own RAPL counters: GPUs,
//! and meters for a whole node, such as its BMC. jobwatt's drivers produce these readings, and its
//! accounting turns them into energy.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{CpuSet, GpuLayout, JobCgroupName, Microjoules, Micros, Microwatts, StepId};

/// How good a whole-node ("platform") meter is for estimating each job's share of the node's
/// energy. It depends on the driver that reads the meter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlatformRank {
    /// Of the meters that work, the one with the lowest order is used.
    pub order: u8,
    pub coverage: MeterCoverage,
}

/// What a whole-node meter measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MeterCoverage {
    /// All that the node draws.
    WholeNode,
    /// The processors, their memory and the GPUs, but not the rest of the node.
    CpusAndGpus,
    /// The processors and their memory, so the GPUs' energy has to be added to it.
    CpusOnly,
}

/// A device gives either a counter of energy or its present power.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceValue {
    /// The driver has corrected for the hardware's counter wrapping around. `origin` changes when
    /// the counter starts afresh, so two values can be subtracted only if it is the same in both.
    Count {
        energy: Microjoules,
        origin: u64,
    },
    Power(Microwatts),
}

impl DeviceValue {
    pub fn count(energy: Microjoules) -> Self {
        Self::Count { energy, origin: 0 }
    }
}

/// One reading of one device. A device that has no new reading is left out of a sample, jobwatt's
/// periodic reading of the whole node.
#[derive(Clone, Debug)]
pub struct DeviceReading {
    /// Its name in the metrics: the value of the label `gpu`, or of `meter` for a whole-node meter.
    pub name: Arc<str>,
    /// The time since boot at which this device was read.
    pub at: Micros,
    /// `None` if the read failed.
    pub value: Option<DeviceValue>,
    /// `None` for a whole-node meter.
    pub gpu: Option<GpuState>,
    /// `None` for a GPU, and for a whole-node meter that is published but never used to estimate
    /// jobs' shares.
    pub rank: Option<PlatformRank>,
    /// If the value is a mean power over a time that the meter states, that time.
    pub averaged_over: Option<Micros>,
    /// If the value is a power, and the device has also been read between samples, the mean of all
    /// those readings.
    pub mean_power: Option<MeanPower>,
}

/// A device's mean power from an earlier reading, at the time `since`, up to the present one.
#[derive(Clone, Copy, Debug)]
pub struct MeanPower {
    pub since: Micros,
    pub power: Microwatts,
}

impl DeviceReading {
    pub fn of_whole_node(
        name: &str,
        rank: Option<PlatformRank>,
        at: Micros,
        value: Option<DeviceValue>,
    ) -> Self {
        Self {
            name: name.into(),
            at,
            value,
            gpu: None,
            rank,
            averaged_over: None,
            mean_power: None,
        }
    }

    pub fn of_gpu(name: Arc<str>, at: Micros, value: Option<DeviceValue>, gpu: GpuState) -> Self {
        Self {
            name,
            at,
            value,
            gpu: Some(gpu),
            rank: None,
            averaged_over: None,
            mean_power: None,
        }
    }

    /// Whether the device's counter can have risen by this much in this time. Counters are updated
    /// in steps, so an increase may include a little earlier time.
    pub fn is_possible_increase(&self, energy: Microjoules, time: Micros) -> bool {
        energy <= self.ceiling().during(time + Micros::from_millis(200))
    }

    /// The most power that such a device can credibly draw.
    pub fn ceiling(&self) -> Microwatts {
        Microwatts::from_watts(if self.gpu.is_some() { 5_000 } else { 50_000 })
    }
}

/// What a GPU's driver says of it besides its energy.
#[derive(Clone, Debug, Default)]
pub struct GpuState {
    /// Its power cap.
    pub limit: Option<Microwatts>,
    pub busy_percent: Option<u32>,
    /// The processes on the GPU, or `None` if they are unknown.
    pub users: Option<Vec<GpuProcess>>,
    /// If two readings are further apart than this, the hardware's counter may have wrapped
    /// unnoticed.
    pub longest_unread: Option<Micros>,
    pub layout: Arc<GpuLayout>,
    /// For the GPU of an APU, which shares a package and a RAPL meter with CPUs, those CPUs. The
    /// set is empty if they are unknown.
    pub apu_cpus: Option<CpuSet>,
}

/// One process on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuProcess {
    pub owner: ProcessOwner,
    /// How much it used the GPU, in any unit that is the same for all processes there. It is 0
    /// where the driver does not say.
    pub utilisation: u64,
    /// The id of the part of the GPU that it is on, in the GPU's [`GpuLayout`]. A process that is
    /// on several parts is listed once for each.
    pub part: u32,
    /// The bytes that it has on that part, if the driver says.
    pub memory: Option<u64>,
}

/// Whom a process belongs to, going by its cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessOwner {
    /// The step is `None` if the process is in none that is known.
    Job(JobCgroupName, Option<StepId>),
    /// The process is outside Slurm's jobs.
    System,
    Unknown,
}
