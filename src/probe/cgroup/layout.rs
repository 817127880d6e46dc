//! Where each fact about a job or step is, under cgroup v1 and v2.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::directory::remaining_subdirectories;
use super::{Pass, parse};
use crate::model::{CpuSet, CpuTime, Micros, Occupancy};
use crate::probe::file::{Fault, KeptFile, ReadError, Reader, optional, read, value};

/// How many cgroups to look in for a sign of life. Slurm makes one for each task.
const SEARCH_FOR_PROCESS: usize = 1_024;

/// One slurmd's directories on cgroup v1. Each exists only if the plugin that makes it is in use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Controllers {
    pub cpuacct: Option<PathBuf>,
    pub freezer: Option<PathBuf>,
    pub cpuset: Option<PathBuf>,
}

impl Controllers {
    /// Where jobs are found when `cpuacct` has none.
    pub fn fallback(&self) -> Option<&PathBuf> {
        self.freezer.as_ref().or(self.cpuset.as_ref())
    }

    pub fn contains(&self, root: &Path) -> bool {
        self.all().any(|tree| tree == root)
    }

    fn all(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.freezer, &self.cpuset, &self.cpuacct]
            .into_iter()
            .flatten()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    V2,
    Cpuacct,
    /// Version 1 with `jobacct_gather/linux`, which makes no `cpuacct` directories.
    Processes,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::V2 => "v2",
            Self::Cpuacct => "v1",
            Self::Processes => "v1_processes",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub method: Method,
    /// The tree in which jobs are found.
    pub root: PathBuf,
    /// Empty on version 2.
    pub controllers: Controllers,
}

impl Layout {
    pub fn counter(&self, relative: &Path) -> Option<Counter> {
        let file = |name| KeptFile::new(self.root.join(relative).join(name));
        match self.method {
            Method::V2 => Some(Counter::V2(file("cpu.stat"))),
            Method::Cpuacct => Some(Counter::V1 {
                usage: file("cpuacct.usage"),
                stat: file("cpuacct.stat"),
                last: None,
            }),
            Method::Processes => None,
        }
    }

    /// `None` if it has no cpuset of its own, and so has its parent's.
    pub fn cpus(&self, relative: &Path, is_step: bool) -> Result<Option<CpuSet>, ReadError> {
        let (root, files): (_, &[&str]) = match (self.method, &self.controllers.cpuset) {
            // A step's own directory has all of the job's CPUs, for slurmstepd.
            (Method::V2, _) if is_step => (
                &self.root,
                &[
                    "user/cpuset.cpus.effective",
                    "user/cpuset.cpus",
                    "cpuset.cpus.effective",
                ],
            ),
            (Method::V2, _) => (
                &self.root,
                &[
                    "cpuset.cpus.effective",
                    "cpuset.cpus",
                    "../cpuset.cpus.effective",
                ],
            ),
            (_, Some(cpuset)) => (cpuset, &["cpuset.effective_cpus", "cpuset.cpus", "cpus"]),
            (_, None) => return Ok(None),
        };
        for file in files {
            match optional(read(&root.join(relative).join(file), value::<CpuSet>))? {
                Some(cpus) if !cpus.is_empty() => return Ok(Some(cpus)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Whether the CPUs that were found for a job are its own. On version 2 a job that was given
    /// none shows its parent's as effective, just like one that was given the whole node.
    pub fn has_own_cpus(&self, job: &Path) -> bool {
        let cpus = |file| read(&self.root.join(job).join(file), value::<CpuSet>);
        let own = || cpus("cpuset.cpus").or_else(|_| cpus("cpuset.cpus.effective"));
        self.method != Method::V2 || own().is_ok_and(|cpus| !cpus.is_empty())
    }

    /// Without a file that says otherwise, it is running.
    pub fn occupancy(&self, relative: &Path, is_step: bool) -> Result<Occupancy, ReadError> {
        if self.method == Method::V2 {
            let events = |file| optional(read(&self.root.join(relative).join(file), parse::events));
            // Slurm freezes a step's tasks, but not its slurmstepd.
            let tasks = if is_step {
                events("user/cgroup.events")?
            } else {
                None
            };
            return match tasks.filter(|&state| state != Occupancy::Empty) {
                Some(state) => Ok(state),
                None => Ok(events("cgroup.events")?.unwrap_or(Occupancy::Running)),
            };
        }
        let mut listed = false;
        for root in self.controllers.all() {
            let mut pids = Vec::new();
            listed |= collect_pids(
                &root.join(relative),
                1,
                &mut { SEARCH_FOR_PROCESS },
                &mut pids,
            )?;
            if !pids.is_empty() {
                return self.freezer_state(relative);
            }
        }
        Ok(if listed {
            Occupancy::Empty
        } else {
            Occupancy::Running
        })
    }

    /// Whether a step's tasks are surely not frozen. `kept` is the file that says so.
    pub fn is_thawed(
        &self,
        relative: &Path,
        kept: &mut Option<KeptFile>,
        reader: &mut Reader,
    ) -> bool {
        let (root, file, parse): (_, _, fn(&str) -> _) =
            match (self.method, &self.controllers.freezer) {
                (Method::V2, _) => (&self.root, "user/cgroup.events", |text| {
                    Some(parse::events(text)? == Occupancy::Running)
                }),
                // Too coarse a counter to show that a step has emptied, which this file does not say.
                (Method::Processes, _) => return false,
                (_, Some(freezer)) => (freezer, "freezer.state", |text| {
                    Some(text.trim() == "THAWED")
                }),
                (_, None) => return true,
            };
        let kept = kept.get_or_insert_with(|| KeptFile::new(root.join(relative).join(file)));
        kept.read(reader, parse).unwrap_or(false)
    }

    fn freezer_state(&self, relative: &Path) -> Result<Occupancy, ReadError> {
        let Some(freezer) = &self.controllers.freezer else {
            return Ok(Occupancy::Running);
        };
        let file = freezer.join(relative).join("freezer.state");
        Ok(match optional(read(&file, value::<String>))?.as_deref() {
            Some("FROZEN" | "FREEZING") => Occupancy::Frozen,
            _ => Occupancy::Running,
        })
    }

    /// When the oldest of a few of its processes began. slurmstepd is as old as its step.
    pub fn oldest_process(&self, relative: &Path, pass: &Pass) -> Option<Micros> {
        let mut pids = Vec::new();
        for root in self.controllers.all().chain([&self.root]) {
            let enough = pids.len() + 16;
            _ = collect_pids(
                &root.join(relative),
                enough,
                &mut { SEARCH_FOR_PROCESS },
                &mut pids,
            );
        }
        pids.sort_unstable();
        let stats = pids
            .iter()
            .take(32)
            .filter_map(|&pid| pass.procfs.stat(pid).ok());
        stats.map(|stat| stat.started).min()
    }
}

/// The processes directly in a cgroup, or `None` if it has gone.
pub fn own_pids(directory: &Path) -> Result<Option<Vec<u32>>, ReadError> {
    optional(read(&directory.join("cgroup.procs"), parse::pids))
}

/// Gathers processes from a cgroup and those below it, until there are `enough`. Returns whether
/// any of them had a list. Each cgroup below `top` takes one from `nested`.
pub fn collect_pids(
    top: &Path,
    enough: usize,
    nested: &mut usize,
    pids: &mut Vec<u32>,
) -> Result<bool, ReadError> {
    let mut listed = false;
    let mut waiting = vec![top.to_owned()];
    while let Some(directory) = waiting.pop() {
        let own = own_pids(&directory)?;
        listed |= own.is_some();
        pids.extend(own.into_iter().flatten());
        if pids.len() >= enough {
            break;
        }
        // A directory has two links, and one more for each below it: this saves listing a crowd.
        let links = std::fs::metadata(&directory).map_or(0, |directory| directory.nlink());
        let too_many = || ReadError::new(top, Fault::TooMany);
        let below = match links {
            2 => continue,
            _ if links > *nested as u64 + 2 => return Err(too_many()),
            _ => remaining_subdirectories(&directory)?,
        };
        *nested = nested.checked_sub(below.len()).ok_or_else(too_many)?;
        waiting.extend(below.into_iter().map(|(name, _)| directory.join(name)));
    }
    Ok(listed)
}

/// A cgroup's CPU time, descendants included.
pub enum Counter {
    V2(KeptFile),
    V1 {
        usage: KeptFile,
        stat: KeptFile,
        last: Option<CpuTime>,
    },
}

impl Counter {
    pub fn read(&mut self, reader: &mut Reader) -> Result<CpuTime, ReadError> {
        match self {
            Self::V2(stat) => stat.read(reader, parse::cpu_stat),
            Self::V1 { usage, stat, last } => {
                let total = usage.read(reader, parse::cpuacct_usage)?;
                let time = match last.filter(|last| last.total == total) {
                    Some(unmoved) => unmoved,
                    None => stat.read(reader, |text| parse::cpuacct_stat(text, total))?,
                };
                Ok(*last.insert(time))
            }
        }
    }
}
