//! The table of drivers. A driver is the code that reads one family of GPUs or of whole-node
//! meters, such as BMCs. Flags and names call the latter `platform`.
//!
//! To add one, write a file here that implements [`DeviceDriver`], and give it an entry in
//! [`DRIVERS`]. Its thread, its `jobwatt_source_up` series, its check in `jobwatt doctor`, the help
//! of flags, the capabilities that jobwatt keeps and the choice among whole-node meters all follow
//! from the entry.

mod acpi;
mod amd;
pub mod cray;
mod drm;
pub mod intel;
pub mod ipmi;
mod nvidia;
pub mod redfish;

use rustix::thread::CapabilitySet;

use crate::model::MeterCoverage::{CpusAndGpus, CpusOnly, WholeNode};
use crate::model::{MeterCoverage, Micros, PlatformRank, Source};
use crate::probe::devices::config::DeviceConfig;
use crate::probe::devices::driver::DeviceDriver;
use crate::probe::devices::hwmon::{self, Chip};
use crate::probe::paths::Paths;

/// A sample is jobwatt's periodic reading of the whole node.
const EVERY_SAMPLE: Micros = Micros::ZERO;

/// In the order in which `doctor` and the help texts list them.
pub static DRIVERS: &[DriverEntry] = &[
    DriverEntry {
        name: "nvml",
        enabled_by: EnabledBy::GpuMeters("NVIDIA"),
        hwmon_chips: &[],
        is_present: |node| node.config.nvml.is_some() || nvidia::has_kernel_driver(node.paths),
        open: |node| Box::new(nvidia::Nvidia::new(node.paths, node.config.nvml.clone())),
        ranked_meters: &[ranked(5, nvidia::MODULE_METER, CpusAndGpus)],
        read_interval: EVERY_SAMPLE,
        capabilities: CapabilitySet::empty(),
    },
    DriverEntry {
        name: "amdgpu",
        enabled_by: EnabledBy::GpuMeters("AMD"),
        hwmon_chips: &[amd::CHIP_NAME],
        is_present: |node| node.chips.iter().any(amd::is_gpu),
        open: |node| Box::new(amd::Amd::new(node.paths)),
        ranked_meters: &[],
        read_interval: EVERY_SAMPLE,
        capabilities: CapabilitySet::empty(),
    },
    DriverEntry {
        name: "intel_gpu",
        enabled_by: EnabledBy::GpuMeters("Intel"),
        hwmon_chips: &intel::CHIP_NAMES,
        is_present: |node| node.chips.iter().any(intel::is_gpu),
        open: |node| Box::new(intel::Intel::new(node.paths)),
        // The driver follows the links in other users' `/proc/<pid>/fd`.
        capabilities: CapabilitySet::SYS_PTRACE,
        ranked_meters: &[],
        read_interval: EVERY_SAMPLE,
    },
    DriverEntry {
        name: "acpi",
        enabled_by: EnabledBy::PlatformMeters("ACPI"),
        hwmon_chips: &[acpi::CHIP_NAME],
        is_present: |node| node.chips.iter().any(acpi::is_ordinary_meter),
        open: |node| Box::new(acpi::Acpi::ordinary(node.paths)),
        ranked_meters: &[ranked(2, acpi::FIRST_METER, WholeNode)],
        read_interval: EVERY_SAMPLE,
        capabilities: CapabilitySet::empty(),
    },
    DriverEntry {
        name: "grace",
        enabled_by: EnabledBy::PlatformMeters("Grace"),
        hwmon_chips: &[acpi::CHIP_NAME],
        is_present: |node| node.chips.iter().any(acpi::is_grace_meter),
        open: |node| Box::new(acpi::Acpi::grace(node.paths)),
        ranked_meters: &[
            ranked(6, acpi::GRACE_MODULE_METER, CpusAndGpus),
            ranked(7, acpi::GRACE_METER, CpusOnly),
        ],
        read_interval: EVERY_SAMPLE,
        capabilities: CapabilitySet::empty(),
    },
    DriverEntry {
        name: "cray",
        enabled_by: EnabledBy::PlatformMeters("Cray"),
        hwmon_chips: &[],
        is_present: |node| cray::directory(node.paths).exists(),
        open: |node| Box::new(cray::Cray::new(node.paths)),
        ranked_meters: &[ranked(1, cray::METER, WholeNode)],
        read_interval: EVERY_SAMPLE,
        capabilities: CapabilitySet::empty(),
    },
    DriverEntry {
        name: "ipmi",
        enabled_by: EnabledBy::OwnFlag,
        hwmon_chips: &[],
        is_present: |node| node.config.ipmi.is_some(),
        open: |node| {
            Box::new(ipmi::Dcmi::new(
                node.config.ipmi.clone().unwrap_or_default(),
            ))
        },
        ranked_meters: &[ranked(3, ipmi::METER, WholeNode)],
        // Each request to a BMC keeps a kernel thread polling.
        read_interval: Micros::from_secs(5),
        capabilities: CapabilitySet::empty(),
    },
    DriverEntry {
        name: "redfish",
        enabled_by: EnabledBy::OwnFlag,
        hwmon_chips: &[],
        is_present: |node| node.config.redfish.is_some(),
        open: |node| {
            let config = node.config.redfish.clone();
            Box::new(redfish::Redfish::new(config.expect("it is present")))
        },
        ranked_meters: &[ranked(4, redfish::METER, WholeNode)],
        read_interval: redfish::POLL_INTERVAL,
        capabilities: CapabilitySet::empty(),
    },
];

pub struct DriverEntry {
    /// The `source` label, which also names the driver's thread and its check in `doctor`. The
    /// names of a driver's whole-node meters begin with it.
    pub name: &'static str,
    enabled_by: EnabledBy,
    /// The names of the hwmon chips that `is_present` looks for. Chips of other names are not
    /// listed.
    hwmon_chips: &'static [&'static str],
    /// Whether the node has such a device. It runs on the thread that takes the samples, and so
    /// must not wake or wait for hardware.
    is_present: fn(&NodeHardware) -> bool,
    /// Makes the driver, which does nothing until its first read.
    pub(super) open: fn(&NodeHardware) -> Box<dyn DeviceDriver>,
    /// The driver's whole-node meters that may be divided among jobs, as an estimate of each job's
    /// share of the node's energy. Any others are only published.
    ranked_meters: &'static [RankedMeter],
    /// The shortest time between two reads.
    pub(super) read_interval: Micros,
    /// What the driver needs besides `CAP_DAC_READ_SEARCH`, which jobwatt always keeps.
    pub capabilities: CapabilitySet,
}

/// The flag that turns a driver on and off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum EnabledBy {
    /// `--gpu.meters`, whose help lists the driver under this name.
    GpuMeters(&'static str),
    /// `--platform.meters`, whose help lists the driver under this name.
    PlatformMeters(&'static str),
    /// The driver has a flag of its own, such as `--platform.ipmi`, that says where its meter is.
    /// `is_present` checks whether that was given.
    OwnFlag,
}

struct RankedMeter {
    /// The `meter` label.
    name: &'static str,
    rank: PlatformRank,
}

/// The working meter with the lowest `order` is the one that is divided among jobs. Meters that see
/// more of the node, or see it more exactly, have a lower `order`.
const fn ranked(order: u8, name: &'static str, coverage: MeterCoverage) -> RankedMeter {
    let rank = PlatformRank { order, coverage };
    RankedMeter { name, rank }
}

impl DriverEntry {
    pub fn source(&self) -> Source {
        Source::Driver(self.name)
    }

    /// Whether it reads GPUs. Otherwise it reads whole-node meters.
    pub fn reads_gpus(&self) -> bool {
        matches!(self.enabled_by, EnabledBy::GpuMeters(_))
    }
}

/// The rank of the whole-node meter with this `meter` label, or `None` if it is only published.
pub fn platform_rank(meter: &str) -> Option<PlatformRank> {
    let mut meters = DRIVERS.iter().flat_map(|driver| driver.ranked_meters);
    Some(meters.find(|known| known.name == meter)?.rank)
}

/// The `meter` labels of the meters that measure all that a node draws, best first.
pub fn whole_node_meters() -> Vec<&'static str> {
    let mut meters = Vec::from_iter(DRIVERS.iter().flat_map(|driver| driver.ranked_meters));
    meters.retain(|meter| meter.rank.coverage == WholeNode);
    meters.sort_by_key(|meter| meter.rank.order);
    meters.into_iter().map(|meter| meter.name).collect()
}

/// The help of `--gpu.meters`.
pub fn gpu_meters_help() -> String {
    let makers = possessives(|flag| match flag {
        EnabledBy::GpuMeters(maker) => Some(maker),
        _ => None,
    });
    format!("Whether to read {makers} GPUs, where there are any")
}

/// The help of `--platform.meters`.
pub fn platform_meters_help() -> String {
    let makers = possessives(|flag| match flag {
        EnabledBy::PlatformMeters(maker) => Some(maker),
        _ => None,
    });
    format!("Whether to read {makers} meters for the whole node, where there are any")
}

/// Lists the names that `name_under` picks from the table as "A's, B's and C's".
fn possessives(name_under: fn(EnabledBy) -> Option<&'static str>) -> String {
    let names = DRIVERS
        .iter()
        .filter_map(|driver| name_under(driver.enabled_by));
    let list = Vec::from_iter(names.map(|name| format!("{name}'s"))).join(", ");
    match list.rsplit_once(", ") {
        Some((others, last)) => format!("{others} and {last}"),
        None => list,
    }
}

/// What an entry looks at to tell whether its devices are there.
pub struct NodeHardware<'a> {
    paths: &'a Paths,
    config: &'a DeviceConfig,
    /// The hwmon chips, listed once for all entries.
    chips: Vec<Chip>,
}

impl<'a> NodeHardware<'a> {
    pub fn list(paths: &'a Paths, config: &'a DeviceConfig) -> Self {
        let wanted = DRIVERS.iter().flat_map(|driver| driver.hwmon_chips);
        Self {
            paths,
            config,
            chips: hwmon::chips(paths, &Vec::from_iter(wanted.copied())),
        }
    }

    /// The drivers that are turned on and have a device on this node.
    pub fn drivers(&self) -> impl Iterator<Item = &'static DriverEntry> {
        DRIVERS.iter().filter(|driver| {
            let is_enabled = match driver.enabled_by {
                EnabledBy::GpuMeters(_) => self.config.gpus,
                EnabledBy::PlatformMeters(_) => self.config.platform,
                EnabledBy::OwnFlag => true,
            };
            is_enabled && (driver.is_present)(self)
        })
    }
}
