//! What the *probes*, which read a node's kernel and hardware, hand to the *ledger*, which does the
//! accounting. A *sample* is one reading of all meters, CPUs and cgroups.
//!
//! RAPL's energy and CPU time are the kernel's raw running totals, so a lost sample loses none of
//! them, unless a counter wraps unnoticed meanwhile. `None` means that a value could not be read.
//! Points in time count from boot.

use super::{
    CgroupKey, CpuSet, CpuTime, DeviceReading, GpuAllocation, HostMemory, JobId, Kilohertz,
    Microjoules, Micros, Microwatts, Moment, Sluid, StepId, ZoneId,
};

#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub at: Moment,
    /// The time that the machine has spent suspended since boot.
    pub suspended: Micros,
    /// RAPL's energy counters.
    pub zones: Vec<ZoneReading>,
    /// GPUs, and whole-node meters such as a BMC's.
    pub devices: Vec<DeviceReading>,
    /// The online CPUs.
    pub cpus: Vec<CpuReading>,
    /// The memory traffic of each socket for which it is known. This is empty unless the site has
    /// turned on resctrl.
    pub traffic: Vec<SocketTraffic>,
    /// All of Slurm's cgroups. `None` if they could not be read, so that it is unknown which jobs
    /// there are.
    pub roots: Option<Vec<RootReading>>,
}

impl Sample {
    /// Whether the kernel has the wrong unit for the memory's energy, which the ledger corrects.
    pub fn has_wrong_dram_unit(&self) -> bool {
        (self.zones.iter().flat_map(|zone| zone.counter))
            .any(|counter| counter.true_range.is_some())
    }
}

/// An extra reading of the cgroups between two samples, taken as soon as one was made or removed.
#[derive(Clone, Debug)]
pub struct CgroupUpdate {
    pub at: Moment,
    pub roots: Vec<RootReading>,
}

/// One reading of a *zone*, which is what Linux calls one RAPL energy counter.
#[derive(Clone, Copy, Debug)]
pub struct ZoneReading {
    pub id: ZoneId,
    /// When this zone was read, which is a little after the sample began.
    pub at: Micros,
    pub counter: Option<EnergyCounter>,
    pub rating: PowerRating,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EnergyCounter {
    pub value: Microjoules,
    /// The largest value that the counter reaches before it wraps.
    pub range: Microjoules,
    /// The energy that `range` really stands for, if the kernel has the wrong unit for the counter.
    /// `value` stays as the kernel gives it, so that it can be compared with a value that any
    /// release of jobwatt has saved.
    pub true_range: Option<Microjoules>,
    /// When the counter began to count, if not at boot. Two values can be subtracted only if this
    /// is the same in both.
    pub origin: Option<Micros>,
}

/// What the hardware states about its own power.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PowerRating {
    /// The thermal design power, which turbo can exceed.
    pub tdp: Option<Microwatts>,
    /// The long-term power cap.
    pub limit: Option<Microwatts>,
    /// The highest short-term power that the zone states.
    pub peak: Option<Microwatts>,
}

/// One reading of a CPU, which is a hardware thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuReading {
    pub id: u32,
    pub package: Option<u32>,
    /// The lowest CPU id among the threads of its core.
    pub core: u32,
    /// Its busy time since boot.
    pub busy: Option<Micros>,
    /// Its mean clock rate while it was busy since the last sample.
    pub clock: Option<Kilohertz>,
    /// What its whole core drew since the last sample, by the core's own meter. Only AMD processors
    /// have one.
    pub core_power: Option<Microwatts>,
}

/// The reads and writes of memory that one socket's CPUs caused. All values are bytes per second,
/// as means over the whole time since the last sample.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SocketTraffic {
    pub package: u32,
    /// The traffic of all its CPUs, in jobs or not.
    pub total: u64,
    /// Each job's part of `total`, by the key of the job's cgroup. A job is left out if its traffic
    /// is not known for all of that time. One without a CPU on this socket need not be listed.
    pub by_job: Vec<(CgroupKey, u64)>,
}

/// One reading of a *root*, the cgroup under which one slurmd makes its jobs' cgroups.
#[derive(Clone, Debug)]
pub struct RootReading {
    pub key: CgroupKey,
    pub created: Micros,
    /// Whether `jobs` and `other_jobs` list every job, so that a job that is not listed has been removed.
    pub lists_every_job: bool,
    /// This includes the CPU time of all cgroups that have ever been under the root.
    pub cpu: Option<CpuTime>,
    /// The CPU time of Slurm's own cgroups beside the jobs', in which its daemons run.
    pub daemons_cpu: Option<CpuTime>,
    pub jobs: Vec<JobReading>,
    /// Jobs that were listed before and have not changed. They were read without their steps, only
    /// so that their CPU time can be subtracted from the root's. A sample has none.
    pub other_jobs: Vec<CgroupReading>,
}

#[derive(Clone, Debug)]
pub struct JobReading {
    /// Slurm 26.05 names a cgroup by its SLUID, Slurm's unique id for the job. The job id is then
    /// unknown until it has been found in the process title of a slurmstepd.
    pub id: Option<JobId>,
    pub sluid: Option<Sluid>,
    pub cgroup: CgroupReading,
    /// Whether its CPU time is a sum over its processes, because no cgroup counts it. Such a sum
    /// begins afresh when jobwatt restarts.
    pub summed: bool,
    /// Whether it has no cpuset of its own, and only inherits its parent's CPUs.
    pub unconfined: bool,
    /// The GPUs that Slurm allocated to it on this node, if jobwatt's prolog has said so.
    pub gpus: Option<GpuAllocation>,
    pub memory: HostMemory,
    /// This lists every step, so a step that is not listed has been removed.
    pub steps: Vec<StepReading>,
}

#[derive(Clone, Debug)]
pub struct StepReading {
    pub id: StepId,
    pub cgroup: CgroupReading,
    /// On which CPUs it ran since the last reading. This is empty unless that is known from cgroup
    /// v1's times for each CPU, or from perf counters for the step's cgroup.
    pub ran_on: Vec<TimeOnCpu>,
}

/// A step's time on one CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeOnCpu {
    pub cpu: u32,
    pub time: Micros,
    /// The clock rate while this step ran. On a CPU that it shares, that can differ from the CPU's
    /// mean.
    pub clock: Option<Kilohertz>,
}

#[derive(Clone, Debug)]
pub struct CgroupReading {
    pub key: CgroupKey,
    pub created: Micros,
    /// A parent is read before its children, so the children's CPU time can be slightly ahead.
    pub cpu: Option<CpuTime>,
    /// Its cpuset, or `None` where Slurm does not confine it.
    pub cpus: Option<CpuSet>,
    pub state: CgroupState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CgroupState {
    Running,
    /// Its processes are stopped, as after `scontrol suspend`.
    Frozen,
    /// It has no process.
    Empty,
    /// It has been removed. A cgroup that was made and removed before it could be read is listed
    /// only in this state.
    Gone,
}
