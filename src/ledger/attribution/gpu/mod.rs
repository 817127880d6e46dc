//! Charges each GPU's energy to the jobs and steps that hold it. Its input is a reading of each
//! GPU, with the processes on it.
//!
//! A job *holds* the GPUs that Slurm allocated to it, if jobwatt's prolog has said which they are.
//! Otherwise it holds a GPU from its first use of it until the job ends, or until it has no process
//! on the GPU and another job has one. In MIG mode, all this goes for each instance.
//!
//! All energy is also added up by the metrics' label `consumer`. The first value that fits is used:
//! - `jobs`: a job holds the GPU.
//! - `unidentified`: the processes on it are unknown, or one cannot be traced to its job.
//! - `system`: a process outside Slurm is on it.
//! - `unallocated`: nothing is on it. This includes the slices that are in no MIG instance.

mod accounted_gpu;
mod assignments;
mod resources;
mod sections;
mod shares;
mod waste;

use serde::{Deserialize, Serialize};

use super::payers::Payers;
use crate::ledger::interval::SampleInterval;
use crate::ledger::readings::RejectionCounts;
use crate::ledger::readings::device::DeviceMeter;
use crate::ledger::sorted::find_or_insert;
use crate::ledger::usage::{AccountedJob, all_jobs_mut};
use crate::model::{DeviceReading, DeviceView, Microjoules};
use accounted_gpu::AccountedGpu;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct GpuAttribution {
    /// Sorted by name.
    gpus: Vec<AccountedGpu>,
}

impl GpuAttribution {
    /// Charges the GPUs' energy to `payers`, which has the jobs and each consumer's total, and
    /// returns the sum. `readings` also has those of other meters. Readings that are impossible are
    /// counted in `rejections`.
    pub fn attribute(
        &mut self,
        readings: &[DeviceReading],
        payers: &mut Payers,
        interval: SampleInterval,
        rejections: &mut RejectionCounts,
    ) -> Microjoules {
        let of_gpus = || readings.iter().filter(|reading| reading.gpu.is_some());
        for reading in of_gpus() {
            let (name, new) = (
                |gpu: &AccountedGpu| gpu.meter.name.clone(),
                || AccountedGpu::new(reading),
            );
            find_or_insert(&mut self.gpus, reading.name.clone(), name, new);
        }
        if self.gpus.is_empty() {
            return Microjoules::ZERO;
        }
        // While a driver does not work, a GPU may be listed under a name that it loses later.
        if of_gpus().any(|reading| reading.value.is_some()) {
            let is_listed = |meter: &DeviceMeter| of_gpus().any(|it| it.name == meter.name);
            (self.gpus)
                .retain(|gpu| gpu.meter.totals.usage.energy.is_some() || is_listed(&gpu.meter));
        }
        // `usage_so_far` is `None` if the job has left only an empty cgroup.
        let jobs = all_jobs_mut(payers.roots).filter(|job| job.cgroup.usage_so_far.is_some());
        let mut jobs: Vec<&mut AccountedJob> = jobs.collect();
        resources::note_use(readings, &mut jobs);
        let mut total = Microjoules::ZERO;
        for gpu in &mut self.gpus {
            let reading = of_gpus().find(|reading| gpu.meter.is_next(reading));
            gpu.note_holders(&jobs);
            if reading.is_none() && !gpu.is_expected() {
                continue;
            }
            match gpu.meter.advance(reading, interval, rejections) {
                Some(span) => {
                    let state = reading.and_then(|reading| reading.gpu.as_ref());
                    gpu.charge(
                        span,
                        state,
                        &mut jobs,
                        payers.are_jobs_known,
                        payers.consumers,
                    );
                    total += span.energy.unwrap_or_default();
                }
                None => gpu.note_missing_reading(interval.end.boot, &mut jobs),
            }
            gpu.release_ended(&jobs);
        }
        total
    }

    pub fn is_empty(&self) -> bool {
        self.gpus.is_empty()
    }

    /// Unlike [`Self::is_empty`], this leaves out GPUs that are known only from the saved state.
    pub fn has_any(&self) -> bool {
        self.expected().next().is_some()
    }

    /// Marks as present each GPU of which `later` expects readings. This is needed while no cgroup
    /// can be read. `self` then gets no readings, which go to its copy `later`.
    pub fn copy_presence_from(&mut self, later: &Self) {
        for gpu in &mut self.gpus {
            let name = &gpu.meter.name;
            gpu.meter.is_present |= later.expected().any(|meter| meter.name == *name);
        }
    }

    /// Includes the GPUs that are known only from the saved state.
    pub fn meters(&self) -> impl Iterator<Item = &DeviceMeter> {
        self.gpus.iter().map(|gpu| &gpu.meter)
    }

    fn expected(&self) -> impl Iterator<Item = &DeviceMeter> {
        let expected = self.gpus.iter().filter(|gpu| gpu.is_expected());
        expected.map(|gpu| &gpu.meter)
    }

    /// Whether any GPU's energy is known.
    pub fn has_energy(&self) -> bool {
        self.expected().any(|it| it.totals.usage.energy.is_some())
    }

    /// The totals and power of each GPU, for publishing.
    pub fn views(&self) -> Vec<DeviceView> {
        self.expected().map(DeviceMeter::view).collect()
    }
}
