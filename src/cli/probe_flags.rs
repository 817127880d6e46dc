//! The flags that say where sysfs, procfs and cgroups are mounted and which energy meters to read.
//! They become the settings of the *probes*, the code that reads the kernel and the *devices*.
//! Devices are GPUs and meters for the whole node, and the flags call the latter `platform`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::redfish_flags::RedfishFlags;
use crate::probe::devices::{self, DeviceConfig};
use crate::probe::frequency::FrequencyMethod;
use crate::probe::machine::Processor;
use crate::probe::{Paths, ProbeConfig, gpu_allocations, process};

#[derive(Debug, Args)]
pub struct PathFlags {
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
}

#[derive(Debug, Args)]
pub struct ProbeFlags {
    #[command(flatten)]
    paths: PathFlags,

    /// The first method to try for clock rates: auto, aperf_cgroup, aperf, cppc, cpufreq or none.
    /// If it fails, the later ones are tried
    #[arg(
        long = "frequency.source",
        env = "JOBWATT_FREQUENCY_SOURCE",
        value_name = "SOURCE"
    )]
    #[arg(default_value = "auto", value_parser = frequency_method)]
    frequency: FrequencyMethod,

    /// Whether to read the energy meter of each core, on processors that have them
    #[arg(long = "power.core-meters", env = "JOBWATT_POWER_CORE_METERS")]
    #[arg(default_value = "auto", value_parser = ["auto", "off"], ignore_case = true, value_name = "WHEN")]
    core_meters: String,

    /// Whether to read the clock counters and core meters of nohz_full and isolated CPUs, which
    /// interrupts them
    #[arg(long = "sample.isolated-cpus", env = "JOBWATT_SAMPLE_ISOLATED_CPUS")]
    #[arg(default_value = "off", value_parser = ["on", "off"], ignore_case = true, value_name = "WHEN")]
    isolated_cpus: String,

    /// Whether to measure each job's memory traffic, by making monitoring groups in
    /// <sysfs>/fs/resctrl
    #[arg(long = "memory.traffic", env = "JOBWATT_MEMORY_TRAFFIC")]
    #[arg(default_value = "off", value_parser = ["on", "off"], ignore_case = true, value_name = "WHEN")]
    memory_traffic: String,
}

/// The flags for GPUs and whole-node meters.
#[derive(Debug, Args)]
pub struct DeviceFlags {
    #[arg(help = devices::gpu_meters_help())]
    #[arg(long = "gpu.meters", env = "JOBWATT_GPU_METERS")]
    #[arg(default_value = "auto", value_parser = ["auto", "off"], ignore_case = true, value_name = "WHEN")]
    gpu_meters: String,

    /// The path of NVIDIA's NVML library [default: libnvidia-ml.so.1, if the driver is loaded]
    #[arg(
        long = "gpu.nvml-library",
        env = "JOBWATT_GPU_NVML_LIBRARY",
        value_name = "FILE"
    )]
    nvml_library: Option<PathBuf>,

    /// The folder in which jobwatt's prolog says which GPUs each job holds
    #[arg(
        long = "gpu.allocations",
        env = "JOBWATT_GPU_ALLOCATIONS",
        value_name = "DIR"
    )]
    #[arg(default_value = gpu_allocations::DEFAULT_FOLDER)]
    gpu_allocations: PathBuf,

    #[arg(help = devices::platform_meters_help())]
    #[arg(long = "platform.meters", env = "JOBWATT_PLATFORM_METERS")]
    #[arg(default_value = "auto", value_parser = ["auto", "off"], ignore_case = true, value_name = "WHEN")]
    platform_meters: String,

    /// Ask the BMC for the node's power through this device, such as /dev/ipmi0
    #[arg(long = "platform.ipmi", env = "JOBWATT_PLATFORM_IPMI", value_name = "DEVICE", value_parser = device)]
    ipmi: Option<PathBuf>,

    #[command(flatten)]
    redfish: RedfishFlags,
}

/// Requires an absolute path, so that `true` or `on` is not taken for a device that this node
/// lacks.
fn device(text: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(text))
        .filter(|path| path.is_absolute())
        .ok_or("give the device's whole path, such as /dev/ipmi0")
}

impl DeviceFlags {
    pub fn device_config(self) -> Result<DeviceConfig> {
        Ok(DeviceConfig {
            gpus: self.gpu_meters.eq_ignore_ascii_case("auto"),
            platform: self.platform_meters.eq_ignore_ascii_case("auto"),
            nvml: self.nvml_library,
            gpu_allocations: self.gpu_allocations,
            ipmi: self.ipmi,
            redfish: self.redfish.redfish_config()?,
            ..DeviceConfig::default()
        })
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

impl ProbeFlags {
    /// The probes' settings, and the processor that they were chosen for. Fails if a mount point is
    /// not a directory.
    pub fn probe_config(self, devices: DeviceConfig) -> Result<(ProbeConfig, Processor)> {
        let (frequency, core_meters) = (
            self.frequency,
            self.core_meters.eq_ignore_ascii_case("auto"),
        );
        let paths = self.paths.paths()?;
        let processor = Processor::read(&paths);
        let mut probe_config = ProbeConfig {
            frequency,
            core_meters,
            memory_traffic: self.memory_traffic.eq_ignore_ascii_case("on"),
            devices,
            ..ProbeConfig::new(paths, &processor, process::descriptor_permits())
        };
        if self.isolated_cpus.eq_ignore_ascii_case("on") {
            probe_config.isolated = Default::default();
        }
        Ok((probe_config, processor))
    }
}

impl PathFlags {
    /// Fails if a mount point is not a directory.
    pub fn paths(self) -> Result<Paths> {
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
