//! Intel's discrete GPUs: energy from hwmon, and the processes on them from DRM's `fdinfo`.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::hwmon::{Chip, Searches, chips, entries, number};
use super::owners::Owners;
use super::{Answer, Meters};
use crate::model::{
    DeviceReading, GpuState, GpuUser, Limit, Metered, Microjoules, Micros, Owner, Problem,
};
use crate::probe::Paths;
use crate::probe::file::read;

/// The whole card, or where `xe` has no such sensor, its package. Tiles are chips of another name.
const CHANNELS: [(&str, &str); 2] = [
    ("energy1_input", "power1_max"),
    ("energy2_input", "power2_max"),
];
/// Only a look at every descriptor of every job's processes finds a new client.
const SCAN_INTERVAL: Micros = Micros::from_secs(5);
/// A process opens its GPUs early, and descriptors are listed from the lowest.
const DESCRIPTORS_IN_A_PROCESS: usize = 1_024;
/// The driver extends a counter of 32 bits only when it is read, and that wraps in 4 minutes at 1 kW.
const LONGEST_UNREAD: Micros = Micros::from_secs(120);

pub fn is_gpu(chip: &Chip) -> bool {
    ["i915", "xe"].contains(&chip.name.as_str()) && CHANNELS.iter().any(|(file, _)| chip.has(file))
}

/// One opening of a GPU, which several descriptors and processes may share.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Client {
    address: String,
    id: u64,
}

/// With its engines' work so far, in nanoseconds or cycles, where the driver counts it.
pub fn parse_fdinfo(text: &str) -> Option<(Client, Option<u64>)> {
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
    let client = Client {
        address: field("drm-pdev")?.into(),
        id: field("drm-client-id")?.parse().ok()?,
    };
    Some((client, work.reduce(u64::saturating_add)))
}

struct Opened {
    fdinfo: PathBuf,
    owner: Owner,
    work: Option<u64>,
}

pub struct Intel {
    paths: Paths,
    searches: Searches,
    chips: Vec<Chip>,
    owners: Owners,
    clients: BTreeMap<Client, Opened>,
    scan_due: Micros,
    is_denied: bool,
    /// Whether the last scan gave up on a process before it had found a GPU there.
    was_cut_short: bool,
}

impl Intel {
    pub fn new(paths: Paths) -> Self {
        Self {
            owners: Owners::new(paths.procfs.clone()),
            paths,
            searches: Searches::default(),
            chips: Vec::new(),
            clients: BTreeMap::new(),
            scan_due: Micros::ZERO,
            is_denied: false,
            was_cut_short: false,
        }
    }

    fn scan(&mut self) {
        (self.is_denied, self.was_cut_short) = (false, false);
        for process in entries(&self.paths.procfs) {
            if let Some(owner @ Owner::Job(..)) = number(&process).map(|pid| self.owners.of(pid)) {
                self.scan_process(&process, owner);
            }
        }
    }

    fn scan_process(&mut self, process: &Path, owner: Owner) {
        let (mut descriptors, mut has_gpu) = (entries(&process.join("fd")), false);
        for descriptor in descriptors.by_ref().take(DESCRIPTORS_IN_A_PROCESS) {
            match (fs::read_link(&descriptor), number(&descriptor)) {
                (Ok(target), Some(number)) if target.starts_with("/dev/dri") => {
                    has_gpu = true;
                    let fdinfo = process.join(format!("fdinfo/{number}"));
                    if let Ok((client, _)) = read(&fdinfo, parse_fdinfo) {
                        self.clients.entry(client).or_insert(Opened {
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
        // A runtime opens all its GPUs at once, so an MPI rank's many sockets hide none.
        self.was_cut_short |= !has_gpu && descriptors.next().is_some();
    }

    /// By address. A runtime opens every GPU that it sees, so one on which it has done nothing is not in use.
    fn users(&mut self) -> BTreeMap<String, Vec<GpuUser>> {
        let mut users = BTreeMap::<_, Vec<_>>::new();
        self.clients.retain(|client, opened| {
            let Some((_, work)) = read(&opened.fdinfo, parse_fdinfo)
                .ok()
                .filter(|(now, _)| now == client)
            else {
                return false;
            };
            let earlier = std::mem::replace(&mut opened.work, work);
            // In thousands, since the ledger multiplies it by a time.
            let utilisation = work
                .zip(earlier)
                .map_or(0, |(now, earlier)| now.saturating_sub(earlier) / 1_000);
            if work != Some(0) {
                users
                    .entry(client.address.clone())
                    .or_default()
                    .push(GpuUser {
                        owner: opened.owner,
                        utilisation,
                    });
            }
            true
        });
        users
    }
}

impl Meters for Intel {
    fn read(&mut self, answer: &mut Answer) {
        let now = answer.asked.0;
        if self.searches.is_due(now) {
            self.chips = chips(&self.paths).into_iter().filter(is_gpu).collect();
        }
        if now >= self.scan_due {
            self.scan_due = now + SCAN_INTERVAL;
            self.scan();
        }

        let mut users = self.users();
        for chip in &self.chips {
            let (energy, limit) = CHANNELS
                .into_iter()
                .find(|(file, _)| chip.has(file))
                .unwrap_or(CHANNELS[0]);
            let value = answer
                .of_file(chip.read(energy))
                .map(Microjoules)
                .map(Metered::count);
            let (name, at) = (chip.address(), answer.now());
            let users = Some(users.remove(&name).unwrap_or_default())
                .filter(|users| !(users.is_empty() && self.is_denied));
            let gpu = Some(GpuState {
                limit: chip.limit(limit),
                busy_percent: None,
                users,
                longest_unread: Some(LONGEST_UNREAD),
            });
            answer.readings.push(DeviceReading {
                name: name.into(),
                at,
                value,
                gpu,
            });
        }
        self.searches.note(answer);
        if self.was_cut_short {
            answer.limits.insert(Limit::GpuSearch);
        }
        if self.is_denied {
            answer.report(Problem::new(
                "cannot see which GPUs the jobs' processes have open, so no job is charged for them",
                "Give jobwatt CAP_SYS_PTRACE, or set --gpu.meters=off.",
            ));
        }
    }
}
