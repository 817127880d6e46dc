//! Meters beyond RAPL: GPUs, and those for a whole node.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{JobName, Microjoules, Micros, Microwatts, StepId};

/// The label `meter` of each whole-node meter.
pub mod platform {
    pub const CRAY: &str = "cray";
    pub const ACPI: &str = "acpi";
    pub const IPMI: &str = "ipmi";
    pub const GRACE_MODULE: &str = "grace_module";
    pub const GRACE: &str = "grace";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Metered {
    /// It never wraps. Counts of two origins cannot be compared.
    Count {
        energy: Microjoules,
        origin: u64,
    },
    Power(Microwatts),
}

impl Metered {
    pub fn count(energy: Microjoules) -> Self {
        Self::Count { energy, origin: 0 }
    }
}

/// A device that has nothing new to say is not listed in a sample.
#[derive(Clone, Debug)]
pub struct DeviceReading {
    pub name: Arc<str>,
    /// Taken next to this device's read.
    pub at: Micros,
    pub value: Option<Metered>,
    /// `None` for a whole-node meter.
    pub gpu: Option<GpuState>,
}

impl DeviceReading {
    pub fn of_node(name: &str, at: Micros, value: Option<Metered>) -> Self {
        Self {
            name: name.into(),
            at,
            value,
            gpu: None,
        }
    }

    /// Whether a counter can have gained this much in this time. Counters are updated in steps,
    /// so a reading may hold a little more than its own interval.
    pub fn can_gain(&self, energy: Microjoules, time: Micros) -> bool {
        energy <= self.ceiling().during(time + Micros::from_millis(200))
    }

    /// The most that it can credibly draw.
    pub fn ceiling(&self) -> Microwatts {
        Microwatts::from_watts(if self.gpu.is_some() { 5_000 } else { 50_000 })
    }
}

#[derive(Clone, Debug, Default)]
pub struct GpuState {
    pub limit: Option<Microwatts>,
    pub busy_percent: Option<u32>,
    /// One for each process on it. `None` when that is unknown.
    pub users: Option<Vec<GpuUser>>,
    /// Past this, its driver may have missed a wrap.
    pub longest_unread: Option<Micros>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuUser {
    pub owner: Owner,
    /// In any unit that is the same for the whole device. 0 where the driver does not say.
    pub utilisation: u64,
}

/// Whose a process is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Job(JobName, Option<StepId>),
    System,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeviceView {
    pub name: Arc<str>,
    pub energy: Option<Microjoules>,
    pub unmeasured: Micros,
    pub power: Option<Microwatts>,
    pub limit: Option<Microwatts>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceUsage {
    pub gpu: Option<GpuUsage>,
    pub estimate: Estimate,
}

impl DeviceUsage {
    pub fn add(&mut self, other: &Self) {
        if let Some(gpu) = other.gpu {
            self.gpu.get_or_insert_default().add(gpu);
        }
        self.estimate.energy += other.estimate.energy;
        self.estimate.unmeasured += other.estimate.unmeasured;
    }
}

/// What a job or step has had of GPUs. Its times are not multiplied by their number, but for `busy`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuUsage {
    pub energy: Microjoules,
    /// In which it held a GPU that was measured.
    pub measured: Micros,
    /// In which it held one that was not.
    pub unmeasured: Micros,
    pub busy: Option<Micros>,
}

impl GpuUsage {
    pub fn known_energy(self) -> Option<Microjoules> {
        (!self.measured.is_zero()).then_some(self.energy)
    }

    /// For another GPU, during the same time.
    pub fn add_beside(&mut self, other: Self) {
        let times = (
            self.measured.max(other.measured),
            self.unmeasured.max(other.unmeasured),
        );
        self.add(other);
        (self.measured, self.unmeasured) = times;
    }

    pub fn add(&mut self, other: Self) {
        self.energy += other.energy;
        self.measured += other.measured;
        self.unmeasured += other.unmeasured;
        if let Some(busy) = other.busy {
            *self.busy.get_or_insert_default() += busy;
        }
    }
}

/// A job's estimated share of a whole-node meter. Without one it stays 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Estimate {
    pub energy: Microjoules,
    pub unmeasured: Micros,
}

impl Estimate {
    pub fn known_energy(self) -> Option<Microjoules> {
        Some(self.energy).filter(|energy| !energy.is_zero())
    }
}
