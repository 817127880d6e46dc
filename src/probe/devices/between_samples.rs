//! What a driver's thread does between two samples in the default mode. A GPU's energy counter loses
//! nothing by waiting, but two things would be lost, and so are looked at every second:
//!
//! - the power of a GPU that has no counter, whose mean then goes into the next sample;
//! - a short process on a GPU that no job is using, for which the sampler is woken.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use super::driver::{DeviceDriver, DriverReport};
use crate::model::{
    DeviceReading, DeviceValue, MeanPower, Microjoules, Micros, Microwatts, ProcessOwner,
    SamplingMode,
};
use crate::probe::clock;

pub struct GpuWatch {
    /// An eventfd on which the sampler sleeps.
    wake_sampler: Arc<OwnedFd>,
    /// The GPUs' readings in the last sample.
    sampled: Vec<DeviceReading>,
    /// By the GPU's name.
    integrals: BTreeMap<Arc<str>, PowerIntegral>,
    has_woken_sampler: bool,
}

/// A GPU's energy from the last sample to its latest reading of power.
struct PowerIntegral {
    since: Micros,
    energy: Microjoules,
    latest_at: Micros,
    latest: Microwatts,
}

impl PowerIntegral {
    fn add(&mut self, at: Micros, power: Microwatts) {
        self.energy += Microwatts(self.latest.0.midpoint(power.0)).during(at - self.latest_at);
        (self.latest_at, self.latest) = (at, power);
    }
}

fn credible_power(reading: &DeviceReading) -> Option<Microwatts> {
    match reading.value? {
        DeviceValue::Power(power) if !power.is_zero() && power <= reading.ceiling() => Some(power),
        _ => None,
    }
}

/// The jobs and steps that have a process on a GPU.
fn owners(reading: &DeviceReading) -> impl Iterator<Item = ProcessOwner> {
    let users = reading
        .gpu
        .iter()
        .flat_map(|gpu| gpu.users.iter().flatten());
    (users.map(|user| user.owner)).filter(|owner| matches!(owner, ProcessOwner::Job(..)))
}

impl GpuWatch {
    pub fn new(wake_sampler: Arc<OwnedFd>) -> Self {
        Self {
            wake_sampler,
            sampled: Vec::new(),
            integrals: BTreeMap::new(),
            has_woken_sampler: false,
        }
    }

    /// Adds the mean powers to a sample's report, and begins a new interval.
    pub fn finish_interval(&mut self, report: &mut DriverReport) {
        let mut earlier = std::mem::take(&mut self.integrals);
        self.sampled.clear();
        for reading in report.readings.iter_mut().filter(|it| it.gpu.is_some()) {
            self.sampled.push(reading.clone());
            let Some(power) = credible_power(reading) else {
                continue;
            };
            if let Some(mut integral) = earlier.remove(&reading.name) {
                integral.add(reading.at, power);
                let since = integral.since;
                let mean = integral.energy.per(reading.at - since);
                reading.mean_power = mean.map(|power| MeanPower { since, power });
            }
            let integral = PowerIntegral {
                since: reading.at,
                energy: Microjoules::ZERO,
                latest_at: reading.at,
                latest: power,
            };
            self.integrals.insert(reading.name.clone(), integral);
        }
        self.has_woken_sampler = false;
    }

    /// An APU's GPU has no meter, but its processes decide who pays for the package.
    fn needs_readings(&self) -> bool {
        let mut gpus = self.sampled.iter().flat_map(|reading| &reading.gpu);
        !self.integrals.is_empty() || gpus.any(|gpu| gpu.apu_cpus.is_some())
    }

    /// The time until [`Self::check`] is due, or `None` if there is nothing to watch.
    pub fn time_until_check(&self, driver: &dyn DeviceDriver) -> Option<Duration> {
        if !self.needs_readings() && (self.has_woken_sampler || !driver.has_unused_gpu()) {
            return None;
        }
        let (now, second) = (clock::now(), SamplingMode::FAST_INTERVAL);
        let mut due = now.next_wall_boundary(second, now.boot + Micros(second.0 / 2));
        // A sample's request comes at that moment, and must not have to wait.
        if due == now.next_wall_boundary(SamplingMode::STEADY_INTERVAL, due) {
            due += second;
        }
        Some((due - now.boot).into())
    }

    pub fn check(&mut self, driver: &mut dyn DeviceDriver) {
        let has_new_process = match self.needs_readings() {
            true => self.read(driver),
            false => driver.has_new_process(),
        };
        if has_new_process && !std::mem::replace(&mut self.has_woken_sampler, true) {
            _ = rustix::io::write(&self.wake_sampler, &1_u64.to_ne_bytes());
        }
    }

    /// Returns whether a job or step is on a GPU on which it was not at the last sample. Problems
    /// are left for the next sample to meet and report.
    fn read(&mut self, driver: &mut dyn DeviceDriver) -> bool {
        let mut report = DriverReport::new(clock::since_boot());
        driver.read(&mut report);
        for reading in &report.readings {
            let integral = self.integrals.get_mut(&reading.name);
            if let Some((integral, power)) = integral.zip(credible_power(reading)) {
                integral.add(reading.at, power);
            }
        }
        report.readings.iter().any(|reading| {
            let sampled = self.sampled.iter().filter(|it| it.name == reading.name);
            owners(reading).any(|owner| !sampled.clone().flat_map(owners).any(|it| it == owner))
        })
    }
}
