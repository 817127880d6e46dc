//! What a probe saw: raw running totals, with `None` wherever it saw nothing.

use super::{
    CgroupKey, CpuSet, CpuTime, DeviceReading, JobId, Kilohertz, Microjoules, Micros, Microwatts,
    Moment, Sluid, StepId, ZoneId,
};

#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub at: Moment,
    /// Time spent suspended since boot.
    pub suspended: Micros,
    pub zones: Vec<ZoneReading>,
    pub devices: Vec<DeviceReading>,
    /// The online CPUs.
    pub cpus: Vec<CpuReading>,
    /// Every Slurm cgroup tree, whole. `None` when it is unknown which jobs there are.
    pub roots: Option<Vec<RootReading>>,
}

/// The cgroups that changed between two samples, read as soon as they did.
#[derive(Clone, Debug)]
pub struct Look {
    pub at: Moment,
    pub roots: Vec<RootReading>,
}

#[derive(Clone, Copy, Debug)]
pub struct ZoneReading {
    pub id: ZoneId,
    /// Taken next to this zone's read.
    pub at: Micros,
    pub counter: Option<EnergyCounter>,
    pub rating: Rating,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EnergyCounter {
    pub value: Microjoules,
    /// The largest value before it wraps.
    pub range: Microjoules,
    /// When it began to count, if not at boot. Readings of two origins cannot be compared.
    pub origin: Option<Micros>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rating {
    pub tdp: Option<Microwatts>,
    /// The long-term cap.
    pub limit: Option<Microwatts>,
    /// The highest short-term figure that the zone states.
    pub peak: Option<Microwatts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuReading {
    pub id: u32,
    pub package: Option<u32>,
    /// The lowest CPU among the threads of its core.
    pub core: u32,
    /// Busy time since boot.
    pub busy: Option<Micros>,
    /// The clock rate while it ran since the last sample.
    pub clock: Option<Kilohertz>,
    /// What its whole core drew since the last sample, by the core's own meter.
    pub core_power: Option<Microwatts>,
}

/// The directory in which one slurmd keeps its jobs.
#[derive(Clone, Debug)]
pub struct RootReading {
    pub key: CgroupKey,
    pub born: Micros,
    /// Whether `jobs` lists every job, so that one which is not listed has gone.
    pub whole: bool,
    pub cpu: Option<CpuTime>,
    /// Slurm's own cgroups beside the jobs.
    pub helpers: Option<CpuTime>,
    pub jobs: Vec<JobReading>,
}

#[derive(Clone, Debug)]
pub struct JobReading {
    /// Unknown for a SLUID directory until its slurmstepd has been seen.
    pub id: Option<JobId>,
    pub sluid: Option<Sluid>,
    pub cgroup: CgroupReading,
    /// Whether its CPU time is a sum over processes, which begins afresh when jobwatt restarts.
    pub summed: bool,
    /// Whether it was seen to have no cpuset of its own, so that its CPUs are only its parent's.
    pub unconfined: bool,
    /// Every step: one which is not listed has gone.
    pub steps: Vec<StepReading>,
}

#[derive(Clone, Debug)]
pub struct StepReading {
    pub id: StepId,
    pub cgroup: CgroupReading,
    /// Where it ran since the last reading, if cgroup v1 or its own counters say.
    pub ran_on: Vec<Run>,
}

/// A step's time on one CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub cpu: u32,
    pub time: Micros,
    /// The step's own, which on a shared CPU is not the CPU's.
    pub clock: Option<Kilohertz>,
}

#[derive(Clone, Debug)]
pub struct CgroupReading {
    pub key: CgroupKey,
    pub born: Micros,
    /// A parent is read before its children.
    pub cpu: Option<CpuTime>,
    /// `None` where Slurm does not confine it.
    pub cpus: Option<CpuSet>,
    pub state: Occupancy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupancy {
    Running,
    Frozen,
    Empty,
    /// Removed. A cgroup that came and went before it could be read is listed only like this.
    Gone,
}
