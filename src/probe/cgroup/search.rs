//! Finding Slurm's trees, wherever they are under the cgroup mount.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::directory::remaining_subdirectories;
use super::layout::Controllers;
use super::parse;
use crate::model::{Limit, Limits};
use crate::probe::file::ReadError;

/// A slurmd in a Kubernetes pod is about seven levels down.
const MAX_DEPTH: usize = 16;
const MAX_DIRECTORIES: usize = 20_000;
/// Version 1 hierarchies that hold nothing of use, though Slurm has directories in some.
const OTHER_CONTROLLERS: [&str; 12] = [
    "blkio",
    "cpu",
    "devices",
    "hugetlb",
    "memory",
    "misc",
    "net_cls",
    "net_prio",
    "perf_event",
    "pids",
    "rdma",
    "systemd",
];

#[derive(Debug, Default)]
pub struct Found {
    pub v2: Vec<PathBuf>,
    /// By path below the controller's mount.
    pub v1: BTreeMap<PathBuf, Controllers>,
    /// Where a tree is likely to appear.
    pub worth_watching: Vec<PathBuf>,
    /// The first directory that could not be listed.
    pub unsearched: Option<ReadError>,
}

/// Whether a directory of this name, made or removed, calls for a new search.
pub fn may_hold_slurm(name: &str) -> bool {
    parse::is_v1_root(name) || parse::is_v2_root(name) || name.ends_with(".slice")
}

pub fn search(mount: &Path, limits: &mut Limits) -> Found {
    let mut found = Found::default();
    let owner = match fs::metadata(mount) {
        Ok(mount) => mount.uid(),
        Err(error) => {
            found.unsearched = Some(ReadError::new(mount, error));
            return found;
        }
    };
    let mut waiting = VecDeque::from([(mount.to_owned(), 0)]);
    let mut room = MAX_DIRECTORIES;
    while let Some((directory, depth)) = waiting.pop_front() {
        // A user with a delegated subtree could make up jobs in it.
        let metadata = fs::metadata(&directory).ok();
        let Some(metadata) = metadata.filter(|m| m.uid() == 0 || m.uid() == owner) else {
            continue;
        };
        let is_root = found.note(mount, &directory);
        if !is_root
            && (depth <= 1 || (depth == 2 && directory.extension() == Some("slice".as_ref())))
        {
            found.worth_watching.push(directory.clone());
        }
        // Two links mean no subdirectories, which saves listing most of the tree.
        if metadata.nlink() == 2 {
            continue;
        }
        let below = remaining_subdirectories(&directory).unwrap_or_else(|error| {
            found.unsearched.get_or_insert(error);
            Vec::new()
        });
        for (name, _) in below {
            // A slurmd that was reconfigured in a container may have nested a tree in its own.
            let wanted = match depth {
                _ if is_root => name == "slurmd" || name == "system",
                0 => !name
                    .split(',')
                    .all(|name| OTHER_CONTROLLERS.contains(&name)),
                _ => true,
            };
            if wanted && (depth >= MAX_DEPTH || room == 0) {
                limits.insert(Limit::Search);
            } else if wanted {
                room -= 1;
                waiting.push_back((directory.join(name), depth + 1));
            }
        }
    }
    found.worth_watching.sort_unstable();
    found.worth_watching.dedup();
    found
}

impl Found {
    /// Returns whether the directory is one of Slurm's trees.
    fn note(&mut self, mount: &Path, directory: &Path) -> bool {
        let name = directory.file_name().and_then(|name| name.to_str());
        let is_root = match name {
            Some(name) if parse::is_v2_root(name) => {
                self.v2.push(directory.into());
                true
            }
            Some(name) if parse::is_v1_root(name) => self.note_v1(mount, directory),
            _ => false,
        };
        if is_root && directory != mount {
            self.worth_watching
                .extend(directory.parent().map(PathBuf::from));
        }
        is_root
    }

    fn note_v1(&mut self, mount: &Path, directory: &Path) -> bool {
        let mut below = directory.strip_prefix(mount).unwrap_or(directory).iter();
        let hierarchy = below
            .next()
            .and_then(|name| name.to_str())
            .unwrap_or_default();
        let is_v2 = directory.join("cgroup.controllers").exists();
        let has = |controller, file| {
            let named = hierarchy.split(',').any(|name| name == controller);
            (named || (!is_v2 && directory.join(file).exists())).then(|| directory.to_owned())
        };
        let cpuacct = has("cpuacct", "cpuacct.usage");
        let freezer = has("freezer", "freezer.state");
        let cpuset = has("cpuset", "cpuset.cpus");
        if cpuacct.is_none() && freezer.is_none() && cpuset.is_none() {
            return false;
        }
        let place = match below.as_path() {
            top if top.as_os_str().is_empty() => hierarchy.as_ref(),
            below => below,
        };
        let controllers = self.v1.entry(place.into()).or_default();
        controllers.cpuacct = controllers.cpuacct.take().or(cpuacct);
        controllers.freezer = controllers.freezer.take().or(freezer);
        controllers.cpuset = controllers.cpuset.take().or(cpuset);
        true
    }
}
