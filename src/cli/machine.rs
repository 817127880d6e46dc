//! The flags that say where this machine's kernel is, and which of its counters to use.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use crate::probe::devices::Choice;
use crate::probe::frequency::FrequencyMethod;
use crate::probe::machine::Processor;
use crate::probe::{Access, Paths, process};

#[derive(Debug, Args)]
pub struct MachineFlags {
    /// Where sysfs is mounted
    #[arg(long = "path.sysfs", env = "JOBWATT_PATH_SYSFS", value_name = "DIR")]
    #[arg(default_value = "/sys")]
    sysfs: PathBuf,

    /// Where procfs is mounted
    #[arg(long = "path.procfs", env = "JOBWATT_PATH_PROCFS", value_name = "DIR")]
    #[arg(default_value = "/proc")]
    procfs: PathBuf,

    /// Where cgroups are mounted [default: <sysfs>/fs/cgroup]
    #[arg(
        long = "path.cgroupfs",
        env = "JOBWATT_PATH_CGROUPFS",
        value_name = "DIR"
    )]
    cgroupfs: Option<PathBuf>,

    /// The best source of clock rates to try: auto, aperf_cgroup, aperf, cppc, cpufreq or none
    #[arg(
        long = "frequency.source",
        env = "JOBWATT_FREQUENCY_SOURCE",
        value_name = "SOURCE"
    )]
    #[arg(default_value = "auto", value_parser = frequency_method)]
    frequency: FrequencyMethod,

    /// Whether to read each core's own energy meter, where there is one
    #[arg(long = "power.core-meters", env = "JOBWATT_POWER_CORE_METERS")]
    #[arg(default_value = "auto", value_parser = ["auto", "off"], ignore_case = true, value_name = "WHEN")]
    core_meters: String,
}

/// Meters beyond RAPL.
#[derive(Debug, Args)]
pub struct DeviceFlags {
    /// Whether to read NVIDIA's, AMD's and Intel's GPUs, where there are any
    #[arg(long = "gpu.meters", env = "JOBWATT_GPU_METERS")]
    #[arg(default_value = "auto", value_parser = ["auto", "off"], ignore_case = true, value_name = "WHEN")]
    gpu_meters: String,

    /// NVIDIA's library [default: libnvidia-ml.so.1, if the driver is loaded]
    #[arg(
        long = "gpu.nvml-library",
        env = "JOBWATT_GPU_NVML_LIBRARY",
        value_name = "FILE"
    )]
    nvml_library: Option<PathBuf>,

    /// Whether to read ACPI's, Grace's and Cray's meters for the whole node, where there are any
    #[arg(long = "platform.meters", env = "JOBWATT_PLATFORM_METERS")]
    #[arg(default_value = "auto", value_parser = ["auto", "off"], ignore_case = true, value_name = "WHEN")]
    platform_meters: String,

    /// Ask the BMC for the node's power through this device, such as /dev/ipmi0
    #[arg(long = "platform.ipmi", env = "JOBWATT_PLATFORM_IPMI", value_name = "DEVICE", value_parser = device)]
    ipmi: Option<PathBuf>,
}

/// So that `true` or `on` is not taken for a device that this node lacks.
fn device(text: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(text))
        .filter(|path| path.is_absolute())
        .ok_or("give the device's whole path, such as /dev/ipmi0")
}

impl DeviceFlags {
    pub fn choice(self) -> Choice {
        Choice {
            gpus: self.gpu_meters.eq_ignore_ascii_case("auto"),
            platform: self.platform_meters.eq_ignore_ascii_case("auto"),
            nvml: self.nvml_library,
            ipmi: self.ipmi,
            ..Choice::default()
        }
    }
}

fn frequency_method(text: &str) -> Result<FrequencyMethod, String> {
    let named = FrequencyMethod::ALL.map(|method| (method.name(), method));
    let mut all = named
        .into_iter()
        .chain([("auto", FrequencyMethod::default())]);
    let found = all.find(|(name, _)| name.eq_ignore_ascii_case(&text.trim().replace('-', "_")));
    let names = || named.map(|(name, _)| name).join(", ");
    found
        .map(|(_, method)| method)
        .ok_or_else(|| format!("give auto, or one of {}", names()))
}

impl MachineFlags {
    pub fn access(self, devices: Choice) -> Result<(Access, Processor)> {
        let (frequency, core_meters) = (
            self.frequency,
            self.core_meters.eq_ignore_ascii_case("auto"),
        );
        let paths = self.paths()?;
        let processor = Processor::read(&paths);
        let access = Access {
            frequency,
            core_meters,
            devices,
            ..Access::new(paths, &processor, process::descriptor_budget())
        };
        Ok((access, processor))
    }

    fn paths(self) -> Result<Paths> {
        let given = [
            ("sysfs", Some(&self.sysfs)),
            ("procfs", Some(&self.procfs)),
            ("cgroupfs", self.cgroupfs.as_ref()),
        ];
        for (flag, path) in given
            .into_iter()
            .filter_map(|(flag, path)| Some((flag, path?)))
        {
            ensure!(
                path.is_dir(),
                "--path.{flag} {path:?} is not a directory. Give the place where {flag} is mounted"
            );
        }
        Ok(Paths {
            cgroupfs: self
                .cgroupfs
                .unwrap_or_else(|| self.sysfs.join("fs/cgroup")),
            sysfs: self.sysfs,
            procfs: self.procfs,
        })
    }
}
