//! Finding hwmon's chips by name. Their numbers change from boot to boot.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::Answer;
use crate::model::{Micros, Microwatts};
use crate::probe::Paths;
use crate::probe::file::{ReadError, read, value};

const SEARCH_INTERVAL: Micros = Micros::from_secs(60);
const SEARCH_INTERVAL_WHILE_FAILING: Micros = Micros::from_secs(5);

#[derive(Clone, Debug)]
pub struct Chip {
    pub name: String,
    /// Where its files are.
    pub folder: PathBuf,
    pub device: PathBuf,
}

impl Chip {
    pub fn has(&self, file: &str) -> bool {
        self.folder.join(file).exists()
    }

    pub fn read<T: FromStr>(&self, file: &str) -> Result<T, ReadError> {
        read(&self.folder.join(file), value)
    }

    pub fn of_device<T: FromStr>(&self, file: &str) -> Option<T> {
        read(&self.device.join(file), value).ok()
    }

    /// 0 means that there is none.
    pub fn limit(&self, file: &str) -> Option<Microwatts> {
        self.read(file)
            .ok()
            .filter(|&limit| limit > 0)
            .map(Microwatts)
    }

    /// Such as `0000:c1:00.0` or `ACPI000D:00`.
    pub fn address(&self) -> String {
        self.device
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into()
    }
}

/// What a folder holds, or nothing if it cannot be listed.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// A folder's name as a number.
pub fn number(path: &Path) -> Option<u32> {
    path.file_name()?.to_str()?.parse().ok()
}

/// In the order of their devices' addresses.
pub fn chips(paths: &Paths) -> Vec<Chip> {
    let chip = |top: PathBuf| {
        let device = top.join("device");
        // Older drivers keep their files with the device.
        let named =
            |folder: &PathBuf| Some((read(&folder.join("name"), value).ok()?, folder.clone()));
        let (name, folder) = named(&top).or_else(|| named(&device))?;
        let is_wanted = ["power_meter", "amdgpu", "i915", "xe"].contains(&String::as_str(&name));
        is_wanted.then(|| Chip {
            name,
            folder,
            device: fs::canonicalize(&device).unwrap_or(top),
        })
    };
    let mut all = Vec::from_iter(entries(&paths.sysfs.join("class/hwmon")).filter_map(chip));
    all.sort_by_key(Chip::address);
    all
}

/// When to look for a source's chips again.
#[derive(Default)]
pub struct Searches {
    last: Option<Micros>,
    is_failing: bool,
}

impl Searches {
    pub fn is_due(&mut self, now: Micros) -> bool {
        let interval = if self.is_failing {
            SEARCH_INTERVAL_WHILE_FAILING
        } else {
            SEARCH_INTERVAL
        };
        let is_due = self.last.is_none_or(|last| now - last >= interval);
        if is_due {
            self.last = Some(now);
        }
        is_due
    }

    pub fn note(&mut self, answer: &Answer) {
        self.is_failing = answer.problem.is_some() || answer.readings.is_empty();
    }
}
