//! jobwatt's reader (its *driver*) for Intel's discrete GPUs. It gives each GPU's energy counter,
//! from the GPU's *chip* (its directory in `/sys/class/hwmon`), and the jobs' processes on it, from
//! `/proc/<pid>/fdinfo`.
//!
//! The kernel has no list of a GPU's processes. So the jobs' open files are scanned for DRM
//! (graphics) devices every few seconds, and those that were found are read at each *sample*,
//! jobwatt's periodic reading of the whole node.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::drm;
use crate::model::{
    DeviceReading, DeviceValue, GpuLayout, GpuPart, GpuProcess, GpuState, Limit, Microjoules,
    Micros, Problem, ProcessOwner,
};
use crate::probe::devices::driver::{DeviceDriver, DriverReport};
use crate::probe::devices::hwmon::{Chip, ChipSearchTimer, chips, entries, numeric_name};
use crate::probe::devices::owners::OwnerLookup;
use crate::probe::file::read;
use crate::probe::paths::Paths;
use crate::probe::retry::RetryTimer;

/// The names of whole cards' chips, which are those of the kernel's drivers. The chips of a card's
/// tiles (its dies) have other names, so their energy is not counted a second time.
pub const CHIP_NAMES: [&str; 2] = ["i915", "xe"];
/// The files of the energy counter and the power limit, best first. The first pair is for the whole
/// card, and the second for its package, which is all that some `xe` cards have.
const CHANNELS: [(&str, &str); 2] = [
    ("energy1_input", "power1_max"),
    ("energy2_input", "power2_max"),
];
/// Finding new [`DrmClient`]s means reading every descriptor of every job's processes, which is too
/// costly for each second. This is a little under the default sample interval, so that no such sample
/// goes without.
const SCAN_INTERVAL: Micros = Micros::from_millis(4_500);
/// The most descriptors that are scanned in one process. A process opens its GPUs early, and
/// descriptors are listed from the lowest.
const MAX_SCANNED_DESCRIPTORS: usize = 1_024;
/// The longest time between two readings for which the energy can be trusted. The kernel notices a
/// wrap of the 32-bit counter only when it is read, and at 1 kW it wraps in 4 minutes.
const LONGEST_UNREAD: Micros = Micros::from_secs(120);

pub fn is_gpu(chip: &Chip) -> bool {
    CHIP_NAMES.contains(&chip.name.as_str()) && CHANNELS.iter().any(|(file, _)| chip.has(file))
}

/// One `open` of a GPU's device file, which several descriptors and processes may share.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DrmClient {
    /// The GPU's PCI address.
    address: String,
    id: u64,
}

/// What the kernel counts for a [`DrmClient`]. Older kernels count less.
pub struct DrmUsage {
    /// What the GPU's engines have done for it so far, in nanoseconds for `i915` and in cycles for
    /// `xe`.
    work: Option<u64>,
    /// The bytes that it has in the card's own memory.
    memory: Option<u64>,
}

fn parse_bytes(value: &str) -> Option<u64> {
    let (number, unit) = value.split_once(' ').unwrap_or((value, ""));
    let units = [("", 1), ("KiB", 1 << 10), ("MiB", 1 << 20)];
    let (_, bytes) = units.into_iter().find(|&(name, _)| name == unit)?;
    number.parse::<u64>().ok()?.checked_mul(bytes)
}

pub fn parse_fdinfo(text: &str) -> Option<(DrmClient, DrmUsage)> {
    let fields = || text.lines().filter_map(|line| line.split_once(':'));
    let field = |name| {
        fields()
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value.trim())
    };
    let is_work = |key: &str| {
        key.starts_with("drm-cycles-")
            || (key.starts_with("drm-engine-") && !key.starts_with("drm-engine-capacity-"))
    };
    let work = fields().filter(|(key, _)| is_work(key));
    let work = work.filter_map(|(_, value)| value.split_ascii_whitespace().next()?.parse().ok());
    // A card has a region of memory for each tile, which `i915` calls `local0` and `xe` `vram0`.
    let is_memory =
        |key: &str| key.starts_with("drm-resident-local") || key.starts_with("drm-resident-vram");
    let memory = fields().filter(|(key, _)| is_memory(key));
    let memory = memory.filter_map(|(_, value)| parse_bytes(value.trim()));
    let usage = DrmUsage {
        work: work.reduce(u64::saturating_add),
        memory: memory.reduce(u64::saturating_add),
    };
    let client = DrmClient {
        address: field("drm-pdev")?.into(),
        id: field("drm-client-id")?.parse().ok()?,
    };
    Some((client, usage))
}

/// Slurm allocates a card as a whole, because its tiles have no device files of their own.
fn layout_of(chip: &Chip) -> GpuLayout {
    let part = GpuPart {
        pci_address: chip.address(),
        device_files: drm::device_files(&chip.device),
        ..GpuPart::default()
    };
    GpuLayout {
        parts: vec![part],
        slices: None,
    }
}

struct ClientState {
    fdinfo: PathBuf,
    owner: ProcessOwner,
    /// The client's work at the last read, in the units of [`DrmUsage`].
    work: Option<u64>,
}

pub struct Intel {
    paths: Paths,
    /// Says when to look for chips again: once a minute, or sooner after a problem or without a
    /// GPU.
    search_timer: ChipSearchTimer,
    chips: Vec<(Chip, Arc<GpuLayout>)>,
    owners: OwnerLookup,
    clients: BTreeMap<DrmClient, ClientState>,
    /// Says when to scan the jobs' open files again.
    scan_timer: RetryTimer,
    /// Whether the last scan was refused access to a process's descriptors.
    is_denied: bool,
    /// Whether the last scan reached [`MAX_SCANNED_DESCRIPTORS`] in a process without having found
    /// a GPU there.
    was_cut_short: bool,
}

impl Intel {
    pub fn new(paths: &Paths) -> Self {
        Self {
            owners: OwnerLookup::new(paths.procfs.clone()),
            paths: paths.clone(),
            search_timer: ChipSearchTimer::default(),
            chips: Vec::new(),
            clients: BTreeMap::new(),
            scan_timer: RetryTimer::every(SCAN_INTERVAL),
            is_denied: false,
            was_cut_short: false,
        }
    }

    fn scan(&mut self) {
        (self.is_denied, self.was_cut_short) = (false, false);
        for process in entries(&self.paths.procfs) {
            if let Some(owner @ ProcessOwner::Job(..)) =
                numeric_name(&process).map(|pid| self.owners.owner_of(pid))
            {
                self.scan_process(&process, owner);
            }
        }
    }

    fn scan_process(&mut self, process: &Path, owner: ProcessOwner) {
        let (mut descriptors, mut has_gpu) = (entries(&process.join("fd")), false);
        for descriptor in descriptors.by_ref().take(MAX_SCANNED_DESCRIPTORS) {
            match (fs::read_link(&descriptor), numeric_name(&descriptor)) {
                (Ok(target), Some(number)) if target.starts_with("/dev/dri") => {
                    has_gpu = true;
                    let fdinfo = process.join(format!("fdinfo/{number}"));
                    if let Ok((client, _)) = read(&fdinfo, parse_fdinfo) {
                        self.clients.entry(client).or_insert(ClientState {
                            fdinfo,
                            owner,
                            work: None,
                        });
                    }
                }
                (Err(error), _) if error.kind() == ErrorKind::PermissionDenied => {
                    self.is_denied = true;
                    return;
                }
                _ => {}
            }
        }
        // A GPU library, such as Level Zero, opens all its GPUs at once. So if one was found, none
        // is among the descriptors that were not scanned, such as an MPI rank's many sockets.
        self.was_cut_short |= !has_gpu && descriptors.next().is_some();
    }

    /// Reads the known clients, and returns, by each GPU's address, the job and the utilisation of
    /// each client on it. Utilisation is the work since the last read, and only its ratio between
    /// clients matters. A client that has never done work is left out, because a GPU library opens
    /// every GPU that it sees.
    fn users(&mut self) -> BTreeMap<String, Vec<GpuProcess>> {
        let mut users = BTreeMap::<_, Vec<_>>::new();
        self.clients.retain(|client, state| {
            let Some((_, DrmUsage { work, memory })) = read(&state.fdinfo, parse_fdinfo)
                .ok()
                .filter(|(now, _)| now == client)
            else {
                return false;
            };
            let earlier = std::mem::replace(&mut state.work, work);
            // It is scaled down because it is later multiplied by a time, which could overflow.
            let utilisation = work
                .zip(earlier)
                .map_or(0, |(now, earlier)| now.saturating_sub(earlier) / 1_000);
            if work != Some(0) {
                users
                    .entry(client.address.clone())
                    .or_default()
                    .push(GpuProcess {
                        owner: state.owner,
                        utilisation,
                        part: 0,
                        memory,
                    });
            }
            true
        });
        users
    }
}

impl DeviceDriver for Intel {
    fn read(&mut self, report: &mut DriverReport) {
        let now = report.requested_at;
        if self.search_timer.restart_if_due(now) {
            self.chips = chips(&self.paths, &CHIP_NAMES)
                .into_iter()
                .filter(is_gpu)
                .map(|chip| (chip.clone(), Arc::new(layout_of(&chip))))
                .collect();
        }
        if self.scan_timer.restart_if_due(now) {
            self.scan();
        }

        let mut users = self.users();
        for (chip, layout) in &self.chips {
            let (energy_file, limit_file) = CHANNELS
                .into_iter()
                .find(|(file, _)| chip.has(file))
                .unwrap_or(CHANNELS[0]);
            let value = report
                .ok_or_note(chip.read(energy_file))
                .map(Microjoules)
                .map(DeviceValue::count);
            let (name, at) = (chip.address(), report.now());
            // If processes could not be scanned, finding no user means that the users are unknown.
            let users = Some(users.remove(&name).unwrap_or_default())
                .filter(|users| !(users.is_empty() && self.is_denied));
            let gpu = GpuState {
                limit: chip.power_limit(limit_file),
                busy_percent: None,
                users,
                longest_unread: Some(LONGEST_UNREAD),
                layout: layout.clone(),
                apu_cpus: None,
            };
            (report.readings).push(DeviceReading::of_gpu(name.into(), at, value, gpu));
        }
        self.search_timer.adjust_to(report);
        if self.was_cut_short {
            // This tells the site that the limit on scanned descriptors may have hidden a GPU's
            // user.
            report.limits.insert(Limit::GpuSearch);
        }
        if self.is_denied {
            report.note_problem(Problem::new(
                "cannot see which GPUs the jobs' processes have open, so no job is charged for them",
                "Give jobwatt CAP_SYS_PTRACE, or set --gpu.meters=off.",
            ));
        }
    }
}
