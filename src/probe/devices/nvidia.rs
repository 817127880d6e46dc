//! NVIDIA's GPUs, through the driver's own library, which is loaded only where there is a driver.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::owners::Owners;
use super::{Answer, Meters};
use crate::model::{DeviceReading, GpuState, Metered, Microjoules, Micros, Microwatts, Problem};
use crate::probe::Paths;

const LIBRARY: &str = "libnvidia-ml.so.1";
/// Only a library that is opened afresh finds a GPU that has come back.
const REOPENING: Micros = Micros::from_secs(60);

pub fn has_driver(paths: &Paths) -> bool {
    paths.procfs.join("driver/nvidia").exists()
}

pub struct Nvidia {
    paths: Paths,
    library: Option<PathBuf>,
    opened: Option<(Result<Nvml, NvmlError>, Micros)>,
    has_lost_a_gpu: bool,
    /// By index, which holds for as long as the library is open.
    gpus: BTreeMap<u32, Gpu>,
    owners: Owners,
}

#[derive(Default)]
struct Gpu {
    uuid: String,
    /// The driver's time for the newest sample of utilisation.
    sampled_at: u64,
    /// By process.
    utilisation: BTreeMap<u32, u64>,
}

fn explain(what: &str, error: &NvmlError) -> Problem {
    let remedy = match error {
        NvmlError::LibloadingError(_) => {
            "For GPUs' energy, install the NVIDIA driver's utilities, or give their libnvidia-ml.so.1 as --gpu.nvml-library."
        }
        NvmlError::GpuLost | NvmlError::ResetRequired => {
            "Look for an Xid in the kernel log. Drain the node and reset the GPU, or reboot."
        }
        NvmlError::LibRmVersionMismatch => {
            "The driver was updated under the running kernel. Reboot the node."
        }
        NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound => {
            "Update the NVIDIA driver to 510 or later."
        }
        _ => {
            "Check that nvidia-smi works, and that jobwatt may open /dev/nvidia*. It is tried again."
        }
    };
    let cause = match error {
        NvmlError::LibloadingError(error) => error.to_string(),
        NvmlError::GpuLost => "it has fallen off the bus".into(),
        _ => error.to_string(),
    };
    Problem::new(format_args!("{what}: {cause}"), remedy)
}

impl Nvidia {
    pub fn new(paths: Paths, library: Option<PathBuf>) -> Self {
        Self {
            library,
            opened: None,
            has_lost_a_gpu: false,
            gpus: BTreeMap::new(),
            owners: Owners::new(paths.procfs.clone()),
            paths,
        }
    }

    fn reopen_if_due(&mut self, now: Micros) {
        let is_due = |(nvml, at): &(Result<_, _>, Micros)| {
            (nvml.is_err() || self.has_lost_a_gpu) && now - *at >= REOPENING
        };
        if self.opened.as_ref().is_none_or(is_due) {
            self.opened = None;
            self.gpus.clear();
            let path = self.library.as_deref().unwrap_or(LIBRARY.as_ref());
            self.opened = Some((Nvml::builder().lib_path(path.as_os_str()).init(), now));
        }
    }
}

impl Meters for Nvidia {
    fn read(&mut self, answer: &mut Answer) {
        self.reopen_if_due(answer.now());
        let nvml = match &self.opened {
            Some((Ok(nvml), _)) => nvml,
            Some((Err(error), _)) => {
                // One that was named for a driver that is there should be there too.
                let is_expected = self.library.is_some() && has_driver(&self.paths);
                answer.is_absent = matches!(error, NvmlError::LibloadingError(_)) && !is_expected;
                return answer.report(explain("cannot open NVML", error));
            }
            None => return,
        };
        let count = nvml
            .device_count()
            .map_err(|error| answer.report(explain("cannot count NVIDIA's GPUs", &error)));
        self.has_lost_a_gpu = count.is_err();
        if count == Ok(0) {
            (answer.is_absent, self.has_lost_a_gpu) = (true, true);
            answer.report(Problem::new(
                "NVML finds no GPU",
                "If this node has one, check that nvidia-smi shows it.",
            ));
        }
        for index in 0..count.unwrap_or(0) {
            let gpu = self.gpus.entry(index).or_default();
            let read = nvml
                .device_by_index(index)
                .and_then(|device| gpu.read(&device, &mut self.owners, answer));
            if let Err(error) = read {
                self.has_lost_a_gpu = true;
                let name = if gpu.uuid.is_empty() {
                    format!("GPU {index}")
                } else {
                    gpu.uuid.clone()
                };
                answer.report(explain(&format!("cannot read {name}"), &error));
            }
        }
        self.owners.report_hidden(answer);
    }
}

impl Gpu {
    fn read(
        &mut self,
        device: &Device,
        owners: &mut Owners,
        answer: &mut Answer,
    ) -> Result<(), NvmlError> {
        if self.uuid.is_empty() {
            self.uuid = device.uuid()?;
        }
        // Without a value, its users still learn that their energy is incomplete.
        let (value, outcome) = match measure(device) {
            Ok(value) => (Some(value), Ok(())),
            Err(error @ NvmlError::GpuLost) => return Err(error),
            Err(error) => (None, Err(error)),
        };
        let at = answer.now();
        let busy_percent = device
            .utilization_rates()
            .ok()
            .map(|rates| rates.gpu)
            .filter(|&percent| percent <= 100);
        let pids = processes(device).map_err(|error| {
            answer.report(explain(
                &format!("cannot list the processes on {}", self.uuid),
                &error,
            ))
        });
        if pids.as_ref().is_ok_and(|pids| !pids.is_empty()) {
            self.follow_utilisation(device, busy_percent);
        }
        let mut user = |pid| owners.user(pid, self.utilisation.get(&pid).copied().unwrap_or(0));
        let users = pids
            .ok()
            .map(|pids| pids.into_iter().map(&mut user).collect());
        let limit = device
            .enforced_power_limit()
            .ok()
            .filter(|&limit| limit > 0)
            .map(milliwatts);
        let gpu = Some(GpuState {
            limit,
            busy_percent,
            users,
            longest_unread: None,
        });
        answer.readings.push(DeviceReading {
            name: self.uuid.as_str().into(),
            at,
            value,
            gpu,
        });
        outcome
    }

    fn follow_utilisation(&mut self, device: &Device, busy_percent: Option<u32>) {
        let mut samples = device
            .process_utilization_stats(self.sampled_at)
            .unwrap_or_default();
        samples.retain(|sample| sample.timestamp > self.sampled_at && sample.sm_util <= 100);
        // The driver takes samples at its own pace, so a busy GPU may have no new one.
        if samples.is_empty() && busy_percent.is_some_and(|percent| percent > 0) {
            return;
        }
        let mut sums = BTreeMap::<u32, (u64, u64)>::new();
        for sample in samples {
            let (sum, count) = sums.entry(sample.pid).or_default();
            (*sum, *count) = (*sum + u64::from(sample.sm_util), *count + 1);
            self.sampled_at = self.sampled_at.max(sample.timestamp);
        }
        self.utilisation = sums
            .into_iter()
            .map(|(pid, (sum, count))| (pid, sum * 100 / count))
            .collect();
    }
}

fn milliwatts(value: u32) -> Microwatts {
    Microwatts(u64::from(value) * 1_000)
}

/// Before Volta there is no counter, and some later GPUs refuse it at times.
fn measure(device: &Device) -> Result<Metered, NvmlError> {
    match device.total_energy_consumption() {
        Ok(millijoules) => {
            let microjoules = millijoules.checked_mul(1_000).ok_or(NvmlError::NoData)?;
            Ok(Metered::count(Microjoules(microjoules)))
        }
        Err(error) => match (device.power_usage(), error) {
            (Ok(power), _) => Ok(Metered::Power(milliwatts(power))),
            (Err(error), NvmlError::NotSupported) | (_, error) => Err(error),
        },
    }
}

fn processes(device: &Device) -> Result<BTreeSet<u32>, NvmlError> {
    let listed = |device: &Device| {
        let mut all = device.running_compute_processes()?;
        all.extend(device.mps_running_compute_processes().unwrap_or_default());
        all.extend(device.running_graphics_processes().unwrap_or_default());
        Ok(BTreeSet::from_iter(all.iter().map(|process| process.pid)))
    };
    match listed(device) {
        // Under MIG only root may ask the whole GPU, but anyone may ask its instances.
        Err(NvmlError::NoPermission) => (0..device.mig_device_count()?)
            .filter_map(|index| device.mig_device_by_index(index).ok())
            .map(|instance| listed(&instance))
            .reduce(|all, more| Ok(&all? | &more?))
            .unwrap_or(Err(NvmlError::NoPermission)),
        whole => whole,
    }
}
