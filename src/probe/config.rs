//! The settings that all probes (the modules that read the kernel) share: where the kernel's files
//! are, which sources to read, and how many file descriptors may be kept open. The command line
//! fills them in, and tests replace some.

use std::path::Path;
use std::sync::Arc;

use super::affinity::isolated_cpus;
use super::clock::UserHz;
use super::devices::DeviceConfig;
use super::machine::Processor;
use super::paths::Paths;
use super::perf::{KernelPerf, Perf, PerfEvent, PerfGroup};
use super::permits::PermitPool;
use super::resctrl::{GroupWriter, KernelGroupWriter};
use super::unusable::Unusable;
use crate::model::{CpuSet, SamplingMode};
use crate::slurm::conf_file::SlurmConf;

#[derive(Clone)]
pub struct ProbeConfig {
    pub paths: Paths,
    pub is_amd: bool,
    /// The ticks per second in which `/proc` counts CPU time.
    pub user_hz: UserHz,
    /// Counts out the file descriptors that probes may keep open between their periodic readings.
    pub descriptors: PermitPool,
    /// Opens perf counters, through the kernel or a test's stand-in.
    pub perf: Arc<dyn Perf>,
    /// The best method for clock rates that may be tried. Worse ones are its fallbacks.
    pub frequency: FrequencyMethod,
    /// Whether to read the energy meter of each core, where cores have one.
    pub core_meters: bool,
    /// Whether to measure each job's memory traffic, which takes writing to resctrl.
    pub memory_traffic: bool,
    /// Changes resctrl's groups, through the kernel or a test's stand-in.
    pub resctrl: Arc<dyn GroupWriter>,
    /// Which GPUs and meters for the whole node to read.
    pub devices: DeviceConfig,
    pub mode: SamplingMode,
    /// The CPUs whose clock counters and core meters are never opened or read.
    pub isolated: CpuSet,
    /// If this is set, the process moves to Slurm's specialised cores and off isolated CPUs.
    pub affinity_from: Option<SlurmConf>,
}

impl ProbeConfig {
    /// Settings with which each sample reads every source that the node has, apart from its
    /// management controller (BMC) and resctrl.
    pub fn new(paths: Paths, processor: &Processor, descriptors: PermitPool) -> Self {
        Self {
            mode: SamplingMode::Fixed(SamplingMode::FAST_INTERVAL),
            isolated: isolated_cpus(&paths),
            affinity_from: None,
            paths,
            is_amd: processor.is_amd,
            user_hz: UserHz::of_this_machine(),
            descriptors,
            perf: Arc::new(KernelPerf),
            frequency: FrequencyMethod::default(),
            core_meters: true,
            memory_traffic: false,
            resctrl: Arc::new(KernelGroupWriter),
            devices: DeviceConfig::default(),
        }
    }

    /// Starts counting `events` on one CPU: all the time, or only while a task of `cgroup` is on
    /// it. Returns `None` if the CPU is offline.
    pub(super) fn open_perf_group(
        &self,
        events: &[PerfEvent],
        cpu: u32,
        cgroup: Option<&Path>,
    ) -> Result<Option<PerfGroup>, Unusable> {
        PerfGroup::open(&*self.perf, &self.descriptors, events, cpu, cgroup)
    }
}

/// A way of measuring clock rates. A better method compares as less than a worse one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum FrequencyMethod {
    /// x86's APERF register, which counts the cycles that a CPU really ran. It is read by perf for
    /// each step's cgroup.
    #[default]
    AperfCgroup,
    /// The ratio of APERF to MPERF, which counts at a fixed rate. They are read by perf for each
    /// CPU.
    Aperf,
    /// A like pair of counters from ACPI's CPPC (Collaborative Processor Performance Control),
    /// which Arm servers have.
    Cppc,
    /// The momentary rate that the cpufreq driver shows.
    Cpufreq,
    /// Clock rates are not measured.
    None,
}

impl FrequencyMethod {
    pub const ALL: [Self; 5] = [
        Self::AperfCgroup,
        Self::Aperf,
        Self::Cppc,
        Self::Cpufreq,
        Self::None,
    ];

    /// Its name in `--frequency.source` and in the `method` label of `jobwatt_source_info`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::AperfCgroup => "aperf_cgroup",
            Self::Aperf => "aperf",
            Self::Cppc => "cppc",
            Self::Cpufreq => "cpufreq",
            Self::None => "none",
        }
    }
}
