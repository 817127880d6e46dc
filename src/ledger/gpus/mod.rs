//! The node's GPUs, and the books of their energy.

mod holds;
mod shares;

use serde::{Deserialize, Serialize};

use super::device::Device;
use super::job::Job;
use super::root::Root;
use super::{Rejections, Tick, find_or_insert};
use crate::model::{Consumer, DeviceReading, DeviceView, Microjoules, Micros};
use holds::Hold;

/// A driver lists a process for a moment after it has exited.
const PASSING: Micros = Micros::from_secs(5);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gpus {
    /// Sorted by name.
    all: Vec<Gpu>,
    /// In the order of `Consumer::ALL`.
    consumers: [Microjoules; Consumer::ALL.len()],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Gpu {
    device: Device,
    /// Sorted by job.
    holds: Vec<Hold>,
    /// Since jobwatt started.
    #[serde(skip)]
    was_held: bool,
    /// For how long all its energy has been `unidentified`.
    #[serde(skip)]
    unidentified_for: Micros,
}

impl Gpu {
    /// Otherwise its source may have been turned off at a restart.
    fn is_expected(&self) -> bool {
        self.device.is_present || self.was_held
    }
}

impl Gpus {
    /// Adds each job's and step's share to its fresh usage, and returns what all GPUs drew.
    pub fn share(
        &mut self,
        readings: &[DeviceReading],
        roots: &mut [Root],
        knows_jobs: bool,
        tick: Tick,
        rejections: &mut Rejections,
    ) -> Microjoules {
        let readings = || readings.iter().filter(|reading| reading.gpu.is_some());
        for reading in readings() {
            let new = || Gpu {
                device: Device::new(reading),
                holds: Vec::new(),
                was_held: false,
                unidentified_for: Micros::ZERO,
            };
            let name = |gpu: &Gpu| gpu.device.name.clone();
            find_or_insert(&mut self.all, reading.name.clone(), name, new);
        }
        if self.all.is_empty() {
            return Microjoules::ZERO;
        }
        let jobs = roots.iter_mut().flat_map(|root| &mut root.jobs);
        let mut jobs: Vec<&mut Job> = jobs.filter(|job| job.cgroup.account.is_some()).collect();
        let mut drawn = Microjoules::ZERO;
        for gpu in &mut self.all {
            let reading = readings().find(|reading| gpu.device.is_followed_by(reading));
            gpu.was_held |= !gpu.holds.is_empty();
            if reading.is_none() && !gpu.is_expected() {
                continue;
            }
            let state = reading.and_then(|reading| reading.gpu.as_ref());
            match gpu.device.advance(reading, tick, rejections) {
                Some(stretch) => {
                    let users = state.and_then(|state| state.users.as_deref());
                    let outside = holds::follow(&mut gpu.holds, users, stretch, &jobs, knows_jobs);
                    let busy_percent = state.and_then(|state| state.busy_percent);
                    let paid = shares::pay(&gpu.holds, stretch, busy_percent, &mut jobs);
                    let energy = stretch.energy.unwrap_or_default();
                    self.consumers[Consumer::Jobs as usize] += paid;
                    self.consumers[outside as usize] += energy - paid;
                    drawn += energy;
                    let is_unidentified = outside == Consumer::Unidentified && gpu.holds.is_empty();
                    gpu.unidentified_for = match is_unidentified && stretch.energy.is_some() {
                        true => gpu.unidentified_for + stretch.length(),
                        false => Micros::ZERO,
                    };
                    if gpu.unidentified_for > PASSING {
                        shares::doubt(stretch, &mut jobs);
                    }
                }
                None => shares::wait(&gpu.holds, gpu.device.read_at, tick, &mut jobs),
            }
            holds::release_ended(&mut gpu.holds, &jobs);
        }
        drawn
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn expect_those_of(&mut self, other: &Self) {
        for gpu in &mut self.all {
            let name = &gpu.device.name;
            gpu.device.is_present |= other.expected().any(|device| device.name == *name);
        }
    }

    fn expected(&self) -> impl Iterator<Item = &Device> {
        let expected = self.all.iter().filter(|gpu| gpu.is_expected());
        expected.map(|gpu| &gpu.device)
    }

    pub fn views(&self) -> Vec<DeviceView> {
        self.expected().map(Device::view).collect()
    }

    pub fn consumed_by(&self, consumer: usize) -> Option<Microjoules> {
        let is_read = self.expected().any(|device| device.energy.is_some());
        is_read.then_some(self.consumers[consumer])
    }
}
