//! What a job or step has used: CPU time, clock cycles, and energy by each kind of meter. The kinds
//! are RAPL, GPUs, and whole-node meters such as a BMC's (`platform`).
//!
//! A [`Usage`] holds only integers that add up, so the same type serves for the time between two
//! samples (readings of the node) and for a whole job. `None` is unknown, which is never the same
//! as 0.

use std::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Serialize};

use super::{
    CgroupKey, JobId, JobResources, Kilocycles, Kilohertz, KnownEnergy, MeterKind, MeterUsage,
    Microjoules, Micros, Microwatts, RaplEnergy, Sluid, StepId, UnixMicros,
};

/// A cgroup's CPU time. The kernel counts the total precisely but only estimates how it divides
/// into user and system time, so user time is derived here and the two always add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuTime {
    pub total: Micros,
    pub system: Micros,
}

impl CpuTime {
    pub fn user(self) -> Micros {
        self.total - self.system
    }

    /// The increase since `earlier`. Neither user nor system time is negative in it, even if the
    /// kernel's estimate of one of them fell.
    pub fn since(self, earlier: Self) -> Self {
        let total = self.total - earlier.total;
        let system = (self.system - earlier.system).min(total);
        Self { total, system }
    }
}

impl AddAssign for CpuTime {
    fn add_assign(&mut self, other: Self) {
        self.total += other.total;
        self.system += other.system;
    }
}

/// With less CPU time than this, a clock rate is mostly noise and is not published.
const MIN_TIME_FOR_FREQUENCY: Micros = Micros::from_millis(100);

/// Clock cycles and the CPU time in which they ran, which together give the mean clock rate.
/// CPU time whose clock rate is unknown is in neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClockTotals {
    pub cycles: Kilocycles,
    pub time: Micros,
}

impl ClockTotals {
    pub fn running_at(clock: Kilohertz, time: Micros) -> Self {
        let cycles = clock.during(time);
        Self { cycles, time }
    }

    /// The mean clock rate, however little time it rests on.
    pub fn mean(self) -> Option<Kilohertz> {
        self.cycles.per(self.time)
    }

    /// The mean clock rate, if it rests on enough time to be published.
    pub fn frequency(self) -> Option<Kilohertz> {
        self.mean().filter(|_| self.time >= MIN_TIME_FOR_FREQUENCY)
    }
}

impl AddAssign for ClockTotals {
    fn add_assign(&mut self, other: Self) {
        self.cycles += other.cycles;
        self.time += other.time;
    }
}

impl SubAssign for ClockTotals {
    fn sub_assign(&mut self, other: Self) {
        self.cycles -= other.cycles;
        self.time -= other.time;
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu: Option<CpuTime>,
    pub clock: ClockTotals,
    /// The RAPL energy, with the time that was measured and the time that was not. The latter is
    /// filled in, as elapsed minus measured time, only in a job's published totals and in an
    /// [`EndedUsage`]. It is 0 elsewhere.
    pub rapl: MeterUsage<RaplEnergy>,
    /// This is boxed because most nodes have only RAPL, and every step has several `Usage`s.
    devices: Option<Box<DeviceUsage>>,
    /// The part of a job's idle RAPL energy that is for CPUs which it held and left idle.
    #[serde(default)]
    pub cpu_waste: Option<Microjoules>,
}

/// Usage by GPUs and whole-node meters. A kind is `None` if the job has had nothing to do with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct DeviceUsage {
    gpu: Option<MeterUsage>,
    platform: Option<MeterUsage>,
    gpu_busy: Option<Micros>,
    #[serde(default)]
    gpu_waste: Option<Microjoules>,
}

impl Usage {
    /// The usage by one kind of meter. It is `None` for GPUs if the job or step has never used one,
    /// and for whole-node meters if it has no share of one. It is never `None` for RAPL.
    pub fn by(&self, kind: MeterKind) -> Option<MeterUsage> {
        match kind {
            MeterKind::Rapl => Some(self.rapl.without_parts()),
            MeterKind::Gpu => self.devices.as_ref()?.gpu,
            MeterKind::Platform => self.devices.as_ref()?.platform,
        }
    }

    pub fn energy(&self, kind: MeterKind) -> Option<Microjoules> {
        self.by(kind)?.energy
    }

    /// The mean power by RAPL over the time that was measured.
    pub fn average_rapl_power(&self) -> Option<Microwatts> {
        self.rapl.energy.fully_measured.per(self.rapl.measured)
    }

    /// A job's share of the time for which its GPUs were busy, added up over the GPUs.
    pub fn gpu_busy(&self) -> Option<Micros> {
        self.devices.as_ref()?.gpu_busy
    }

    /// The part of a job's GPU energy that its GPUs used while they were not busy.
    pub fn gpu_waste(&self) -> Option<Microjoules> {
        self.devices.as_ref()?.gpu_waste
    }

    pub fn gpu_mut(&mut self) -> &mut MeterUsage {
        self.devices_mut().gpu.get_or_insert_default()
    }

    pub fn platform_mut(&mut self) -> &mut MeterUsage {
        self.devices_mut().platform.get_or_insert_default()
    }

    pub fn add_cpu(&mut self, time: CpuTime) {
        *self.cpu.get_or_insert_default() += time;
    }

    pub fn add_gpu_busy(&mut self, time: Micros) {
        *self.devices_mut().gpu_busy.get_or_insert_default() += time;
    }

    pub fn add_gpu_waste(&mut self, energy: Option<Microjoules>) {
        if energy.is_some() {
            self.devices_mut().gpu_waste.add_known(energy);
        }
    }

    pub fn forget_waste(&mut self) {
        self.cpu_waste = None;
        if let Some(devices) = &mut self.devices {
            devices.gpu_waste = None;
        }
    }

    fn devices_mut(&mut self) -> &mut DeviceUsage {
        self.devices.get_or_insert_default()
    }
}

impl AddAssign<&Self> for Usage {
    fn add_assign(&mut self, other: &Self) {
        if let Some(time) = other.cpu {
            self.add_cpu(time);
        }
        self.clock += other.clock;
        self.rapl += other.rapl;
        if let Some(gpu) = other.by(MeterKind::Gpu) {
            *self.gpu_mut() += gpu;
        }
        if let Some(platform) = other.by(MeterKind::Platform) {
            *self.platform_mut() += platform;
        }
        if let Some(time) = other.gpu_busy() {
            self.add_gpu_busy(time);
        }
        self.cpu_waste.add_known(other.cpu_waste);
        self.add_gpu_waste(other.gpu_waste());
    }
}

/// The final usage of a step, or of one run (one start) of a job. It is saved on the node as one
/// line of JSON, called a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndedUsage {
    pub cgroup: CgroupKey,
    /// For a job, this is `cgroup` again.
    pub job_cgroup: CgroupKey,
    /// `None` if the cgroup was named by a SLUID, Slurm's unique id, and the job id was never
    /// found.
    pub job: Option<JobId>,
    pub sluid: Option<Sluid>,
    /// The number of the run on this node. It is 1 for the first, and rises with each requeue.
    pub run: u32,
    /// `None` for the job itself.
    pub step: Option<StepId>,
    /// Whether a step's usage was published under the made-up step id `other` instead of its own,
    /// as that of very short steps is.
    pub folded: bool,
    pub start: UnixMicros,
    pub start_since_boot: Micros,
    pub end: UnixMicros,
    /// This is taken on a clock that cannot jump, so it may differ from `end - start`.
    pub elapsed: Micros,
    /// The size of its cpuset, or of the node if it had none.
    pub cpus: u32,
    pub usage: Usage,
    /// All of these are unknown for a step.
    pub resources: JobResources,
    /// Whether its start, or the CPU time that it used after its last reading, had to be guessed.
    pub estimated: bool,
    /// The time for which its usage had to be guessed, mostly because jobwatt was down or stalled.
    pub unwatched: Micros,
    /// Whether its job had no cpuset of its own.
    pub unconfined: bool,
    /// Whether it ends at the last sample that jobwatt saved instead of at its real end, because
    /// the node rebooted or what was saved later was lost.
    pub cut_off: bool,
}
