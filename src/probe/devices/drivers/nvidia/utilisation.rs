//! Follows how busy a GPU is and how much each process uses it, from the samples that NVML takes at its own pace.

use std::collections::BTreeMap;

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::Sampling;
use nvml_wrapper::enums::device::SampleValue;

use crate::model::{Micros, UnixMicros};
use crate::probe::clock;

/// NVML's present figure covers the last second at most, and costs much less than its samples.
const SHORTEST_AVERAGED: Micros = Micros::from_secs(2);

#[derive(Default)]
pub struct BusyTime {
    read_at: Option<UnixMicros>,
}

impl BusyTime {
    /// The percentage of the time since the last call for which the GPU was busy. It is rounded up,
    /// so that 0 means that the GPU did nothing.
    pub fn percent(&mut self, device: &Device) -> Option<u32> {
        let now = clock::now().wall;
        let since = (self.read_at.replace(now)).filter(|&at| now.since(at) >= SHORTEST_AVERAGED);
        let present = || Some(device.utilization_rates().ok()?.gpu).filter(|&it| it <= 100);
        since
            .and_then(|since| mean_since(device, since))
            .or_else(present)
    }
}

/// Returns `None` for a GPU that keeps no samples.
fn mean_since(device: &Device, since: UnixMicros) -> Option<u32> {
    let samples = device.samples(Sampling::GpuUtilization, since.0).ok()?;
    let percents = Vec::from_iter(samples.iter().filter_map(|sample| match sample.value {
        SampleValue::U32(percent @ ..=100) if sample.timestamp > since.0 => Some(percent),
        _ => None,
    }));
    let (sum, count) = (percents.iter().sum::<u32>(), percents.len() as u32);
    (count > 0).then(|| sum.div_ceil(count))
}

#[derive(Default)]
pub struct ProcessUtilisation {
    /// NVML's timestamp of the newest sample that has been used.
    newest_sample_time: u64,
    by_pid: BTreeMap<u32, u64>,
}

impl ProcessUtilisation {
    /// The process's mean use of the GPU's multiprocessors, in hundredths of a percent.
    pub fn of(&self, pid: u32) -> u64 {
        self.by_pid.get(&pid).copied().unwrap_or(0)
    }

    pub fn update(&mut self, device: &Device, busy_percent: Option<u32>) {
        let mut samples = device
            .process_utilization_stats(self.newest_sample_time)
            .unwrap_or_default();
        samples
            .retain(|sample| sample.timestamp > self.newest_sample_time && sample.sm_util <= 100);
        // A busy GPU may have no new sample. The last values are then kept.
        if samples.is_empty() && busy_percent.is_some_and(|percent| percent > 0) {
            return;
        }
        // By process id, the sum and the number of its samples.
        let mut sums = BTreeMap::<u32, (u64, u64)>::new();
        for sample in samples {
            let (sum, count) = sums.entry(sample.pid).or_default();
            (*sum, *count) = (*sum + u64::from(sample.sm_util), *count + 1);
            self.newest_sample_time = self.newest_sample_time.max(sample.timestamp);
        }
        self.by_pid = sums
            .into_iter()
            .map(|(pid, (sum, count))| (pid, sum * 100 / count))
            .collect();
    }
}
