//! AMD's GPUs: power from hwmon, and the processes that compute on them from KFD.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::hwmon::{Chip, Searches, chips, entries, number};
use super::owners::Owners;
use super::{Answer, Meters};
use crate::model::{DeviceReading, GpuState, GpuUser, Metered, Microwatts, Problem};
use crate::probe::Paths;
use crate::probe::file::{ReadError, read, value};

const POWER_FILES: [&str; 2] = ["power1_average", "power1_input"];
const MI300A: &str = "0x74a0";

/// An APU's sensor contains its processor, which RAPL has counted. Only APUs have a north bridge's voltage.
pub fn is_gpu(chip: &Chip) -> bool {
    let is_apu =
        || chip.has("in1_input") || chip.of_device::<String>("device").as_deref() == Some(MI300A);
    chip.name == "amdgpu" && POWER_FILES.iter().any(|file| chip.has(file)) && !is_apu()
}

/// Some list a file that they cannot read, or that stays 0.
fn power(chip: &Chip) -> Result<Microwatts, ReadError> {
    let [first, second] = POWER_FILES.map(|file| move || chip.read(file).map(Microwatts));
    match first() {
        Ok(power) if !power.is_zero() => Ok(power),
        Err(error) if error.is_gone() => second(),
        otherwise => second().or(otherwise),
    }
}

struct Gpu {
    name: String,
    /// The one that has the sensor comes first.
    dies: Vec<Chip>,
    /// KFD has one for each partition of each die.
    kfd_ids: Vec<u32>,
}

pub struct Amd {
    paths: Paths,
    kfd: PathBuf,
    searches: Searches,
    gpus: Vec<Gpu>,
    /// Why a node of KFD could not be matched to its GPU.
    unmapped: Option<Problem>,
    owners: Owners,
}

/// A node's id, and its PCI address without the function, in which partitions differ.
fn kfd_node(folder: &Path) -> Result<Option<(u32, String)>, ReadError> {
    let address = |text: &str| {
        let field = |name| {
            text.lines()
                .find_map(|line| value::<u32>(line.strip_prefix(name)?))
        };
        let (location, domain) = (field("location_id ")?, field("domain ").unwrap_or(0));
        Some(format!(
            "{domain:04x}:{:02x}:{:02x}.",
            location >> 8,
            (location >> 3) & 0x1f
        ))
    };
    Ok(match read(&folder.join("gpu_id"), value)? {
        // A processor.
        0 => None,
        id => Some((id, read(&folder.join("properties"), address)?)),
    })
}

impl Amd {
    pub fn new(paths: Paths) -> Self {
        Self {
            kfd: paths.sysfs.join("class/kfd/kfd"),
            owners: Owners::new(paths.procfs.clone()),
            searches: Searches::default(),
            gpus: Vec::new(),
            unmapped: None,
            paths,
        }
    }

    fn search(&mut self) {
        let mut dies = chips(&self.paths);
        dies.retain(|chip| chip.name == "amdgpu");
        let serial = |chip: &Chip| {
            chip.of_device::<String>("serial_number")
                .filter(|serial| !serial.is_empty())
        };
        let (metered, silent): (Vec<_>, Vec<_>) = dies
            .into_iter()
            .partition(|die| power(die).is_ok_and(|power| !power.is_zero()));
        let mut cards = Vec::from_iter(metered.into_iter().map(|die| vec![die]));
        // One die of an MI250 has the sensor for both.
        for die in silent {
            match cards
                .iter_mut()
                .find(|card| serial(&die).is_some() && serial(&card[0]) == serial(&die))
            {
                Some(card) => card.push(die),
                None => cards.push(vec![die]),
            }
        }
        self.unmapped = None;
        let node = |folder: PathBuf| {
            let explain = |error| {
                Problem::new(
                    format_args!("{error}, so no job is charged for that GPU"),
                    "KFD answers only to a cgroup that may use the GPU. Give the service DeviceAllow=char-226 rw.",
                )
            };
            kfd_node(&folder)
                .map_err(|error| self.unmapped = Some(explain(error)))
                .ok()?
        };
        let nodes = Vec::from_iter(entries(&self.kfd.join("topology/nodes")).filter_map(node));
        let gpu = |dies: Vec<Chip>| {
            let own = nodes
                .iter()
                .filter(|(_, address)| dies.iter().any(|die| die.address().starts_with(address)));
            let unique = dies[0]
                .of_device::<String>("unique_id")
                .and_then(|id| u64::from_str_radix(&id, 16).ok());
            Gpu {
                name: unique
                    .filter(|&id| id != 0)
                    .map_or_else(|| dies[0].address(), |id| format!("GPU-{id:016x}")),
                kfd_ids: own.map(|&(id, _)| id).collect(),
                dies,
            }
        };
        let mut found = Vec::from_iter(cards.into_iter().filter(|dies| is_gpu(&dies[0])).map(gpu));
        // One that fails cannot give its id, and keeps the name that it had.
        for gpu in &mut found {
            let address = gpu.dies[0].address();
            if let Some(known) = self
                .gpus
                .iter()
                .find(|known| known.dies.iter().any(|die| die.address() == address))
            {
                gpu.name.clone_from(&known.name);
            }
        }
        let mut names = BTreeSet::new();
        for gpu in &mut found {
            if !names.insert(gpu.name.clone()) {
                gpu.name = gpu.dies[0].address();
            }
        }
        self.gpus = found;
    }

    /// For each process, the GPUs on which it has a queue. It has every GPU open that it can see.
    fn queues(&self) -> BTreeMap<u32, BTreeSet<u32>> {
        let of_process = |folder: PathBuf| {
            let queues = entries(&folder.join("queues"));
            Some((
                number(&folder)?,
                queues
                    .filter_map(|queue| read(&queue.join("gpuid"), value).ok())
                    .collect(),
            ))
        };
        entries(&self.kfd.join("proc"))
            .filter_map(of_process)
            .collect()
    }
}

impl Meters for Amd {
    fn read(&mut self, answer: &mut Answer) {
        if self.searches.is_due(answer.now()) {
            self.search();
        }
        let queues = self.queues();
        for gpu in &self.gpus {
            let (power, at) = (
                answer.of_file(power(&gpu.dies[0])).map(Metered::Power),
                answer.now(),
            );
            let on_it = queues
                .iter()
                .filter(|(_, ids)| gpu.kfd_ids.iter().any(|id| ids.contains(id)));
            let pids = Vec::from_iter(on_it.map(|(&pid, _)| pid));
            let user = |&pid: &u32| -> GpuUser {
                let occupied = |id| {
                    read(
                        &self.kfd.join(format!("proc/{pid}/stats_{id}/cu_occupancy")),
                        value::<u32>,
                    )
                    .ok()
                };
                // The driver reads the GPU's registers for it, which is worth it only for a split.
                let ids = gpu.kfd_ids.iter().filter(|_| pids.len() > 1);
                self.owners
                    .user(pid, ids.filter_map(occupied).map(u64::from).sum())
            };
            let users = Some(pids.iter().map(user).collect()).filter(|_| !gpu.kfd_ids.is_empty());
            let busy = gpu
                .dies
                .iter()
                .filter_map(|die| die.of_device::<u32>("gpu_busy_percent"));
            let state = GpuState {
                limit: gpu.dies[0].limit("power1_cap"),
                busy_percent: busy.filter(|&percent| percent <= 100).max(),
                users,
                longest_unread: None,
            };
            answer.readings.push(DeviceReading {
                name: gpu.name.as_str().into(),
                at,
                value: power,
                gpu: Some(state),
            });
        }
        if let Some(problem) = &self.unmapped {
            answer.report(problem.clone());
        }
        self.searches.note(answer);
        self.owners.report_hidden(answer);
    }
}
