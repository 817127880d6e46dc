//! What a job or step has used.

use std::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Serialize};

use super::{
    CgroupKey, DeviceUsage, Estimate, GpuUsage, JobId, Kilocycles, Kilohertz, Microjoules, Micros,
    Microwatts, Sluid, StepId, UnixMicros,
};

/// The precise total and the part of it spent in the kernel, so that the modes always add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuTime {
    pub total: Micros,
    pub system: Micros,
}

impl CpuTime {
    pub fn user(self) -> Micros {
        self.total - self.system
    }

    /// What was added since `earlier`. Neither mode falls, even if the kernel's estimate did.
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parts {
    pub active: Microjoules,
    pub idle: Microjoules,
}

impl Parts {
    pub fn total(self) -> Microjoules {
        self.active + self.idle
    }
}

impl AddAssign for Parts {
    fn add_assign(&mut self, other: Self) {
        self.active += other.active;
        self.idle += other.idle;
    }
}

/// Two totals, each with the time that it covers, so that their rates are right across gaps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flow {
    /// Energy of the intervals in which every meter concerned was measured.
    pub energy: Microjoules,
    pub measured: Micros,
    pub cycles: Kilocycles,
    /// CPU time for which the clock rate is known.
    pub clocked: Micros,
}

/// With less CPU time than this, a clock rate is noise.
const MIN_CLOCKED: Micros = Micros::from_millis(100);

impl Flow {
    pub fn running_at(clock: Kilohertz, time: Micros) -> Self {
        Self {
            cycles: clock.during(time),
            clocked: time,
            ..Self::default()
        }
    }
    pub fn power(self) -> Option<Microwatts> {
        self.energy.per(self.measured)
    }

    pub fn frequency(self) -> Option<Kilohertz> {
        self.cycles
            .per(self.clocked)
            .filter(|_| self.clocked >= MIN_CLOCKED)
    }
}

impl AddAssign for Flow {
    fn add_assign(&mut self, other: Self) {
        self.energy += other.energy;
        self.measured += other.measured;
        self.cycles += other.cycles;
        self.clocked += other.clocked;
    }
}

impl SubAssign for Flow {
    fn sub_assign(&mut self, other: Self) {
        self.energy -= other.energy;
        self.measured -= other.measured;
        self.cycles -= other.cycles;
        self.clocked -= other.clocked;
    }
}

/// `None` is unknown, which is not the same as zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu: Option<CpuTime>,
    /// In the order of `Domain::SHARED`.
    pub energy: [Option<Parts>; 2],
    pub flow: Flow,
    /// Boxed, since there are several for each step and most nodes have no such meters.
    #[serde(default)]
    pub of_devices: Option<Box<DeviceUsage>>,
}

impl Usage {
    /// By RAPL.
    pub fn total_energy(&self) -> Option<Microjoules> {
        let known = self.energy.iter().flatten();
        known.map(|parts| parts.total()).reduce(|a, b| a + b)
    }

    pub fn gpu(&self) -> Option<GpuUsage> {
        self.of_devices.as_ref()?.gpu
    }

    pub fn estimate(&self) -> Estimate {
        let devices = self.of_devices.as_ref();
        devices.map(|devices| devices.estimate).unwrap_or_default()
    }

    pub fn devices(&mut self) -> &mut DeviceUsage {
        self.of_devices.get_or_insert_default()
    }

    pub fn gpu_energy(&self) -> Option<Microjoules> {
        self.gpu()?.known_energy()
    }

    pub fn add_cpu(&mut self, time: CpuTime) {
        *self.cpu.get_or_insert_default() += time;
    }
}

impl AddAssign<&Self> for Usage {
    fn add_assign(&mut self, other: &Self) {
        if let Some(time) = other.cpu {
            self.add_cpu(time);
        }
        for (ours, theirs) in self.energy.iter_mut().zip(other.energy) {
            if let Some(parts) = theirs {
                *ours.get_or_insert_default() += parts;
            }
        }
        self.flow += other.flow;
        if let Some(devices) = &other.of_devices {
            self.devices().add(devices);
        }
    }
}

/// The final account of one run of a job, or of one step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ended {
    pub cgroup: CgroupKey,
    pub job: Option<JobId>,
    pub sluid: Option<Sluid>,
    /// Counts from 1, and goes up when the job comes back.
    pub run: u32,
    /// `None` for the job itself.
    pub step: Option<StepId>,
    /// Whether a step's usage went to `other`.
    pub folded: bool,
    pub start: UnixMicros,
    pub end: UnixMicros,
    pub elapsed: Micros,
    pub cpus: u32,
    pub usage: Usage,
    /// Whether its last interval had to be shared with others, or could not be recovered.
    pub estimated: bool,
    /// The time for which its usage had to be guessed or shared.
    pub unwatched: Micros,
    /// Whether its job had no cpuset of its own.
    pub unconfined: bool,
    /// Whether it was closed at its last saved sample, because what followed is lost.
    pub cut_off: bool,
}
