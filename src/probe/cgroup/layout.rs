//! Knows which file holds each fact about a job or step under cgroup v1 and v2, so that other code
//! need not. A cgroup's path goes in, relative to the directory under which its slurmd makes jobs'
//! cgroups. Its CPU time, cpuset or state comes out. On cgroup v1 a slurmd has such a directory in
//! each hierarchy, and each is called a *tree* here.

use std::path::{Path, PathBuf};

use super::memory_files::{MemoryFiles, V1_NAMES, V2_NAMES};
use super::parse;
use super::pids::collect_pids;
use super::procfs::Procfs;
use crate::model::{CgroupState, CpuSet, CpuTime, Micros};
use crate::probe::file::{FileReader, KeptOpenFile, ReadError, optional, parse_value, read};

/// How many cgroups below a job or step to search for a process. Slurm makes one for each task.
const MAX_SEARCHED_CGROUPS: usize = 1_024;
/// `cpuacct.stat` counts in ticks of this length, so it is not read for a smaller increase.
const STAT_TICK: Micros = Micros::from_millis(10);

/// One slurmd's directories in the cgroup v1 hierarchies. Each exists only if the Slurm plugin that
/// makes it is in use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct V1Trees {
    pub cpuacct: Option<PathBuf>,
    pub freezer: Option<PathBuf>,
    pub cpuset: Option<PathBuf>,
    /// Where the `memory` tree would be. It is never listed, so it need not exist.
    pub memory: Option<PathBuf>,
}

impl V1Trees {
    /// The tree in which to find jobs and their processes if `cpuacct` is not in use.
    pub fn process_tree(&self) -> Option<&PathBuf> {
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

/// Where CPU time is read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuTimeMethod {
    /// Cgroup v2's `cpu.stat`.
    V2,
    /// Cgroup v1's `cpuacct` controller.
    Cpuacct,
    /// The sum over a job's processes. This is for cgroup v1 with `jobacct_gather/linux`, which
    /// makes no `cpuacct` directories.
    Processes,
}

impl CpuTimeMethod {
    /// The `method` label of `jobwatt_source_info`.
    pub fn name(self) -> &'static str {
        match self {
            Self::V2 => "v2",
            Self::Cpuacct => "v1",
            Self::Processes => "v1_processes",
        }
    }
}

#[derive(Clone, Debug)]
pub struct CgroupLayout {
    pub method: CpuTimeMethod,
    /// The slurmd's directory in which jobs are listed. On cgroup v1 it is one of `v1_trees`.
    pub root: PathBuf,
    /// Empty on cgroup v2.
    pub v1_trees: V1Trees,
}

impl CgroupLayout {
    /// A cgroup's counter of CPU time, or `None` if CPU time is added up from processes.
    pub fn counter(&self, relative: &Path) -> Option<CpuTimeFiles> {
        let file = |name| KeptOpenFile::new(self.root.join(relative).join(name));
        match self.method {
            CpuTimeMethod::V2 => Some(CpuTimeFiles::V2(file("cpu.stat"))),
            CpuTimeMethod::Cpuacct => Some(CpuTimeFiles::V1 {
                usage: file("cpuacct.usage"),
                stat: file("cpuacct.stat"),
                last: None,
            }),
            CpuTimeMethod::Processes => None,
        }
    }

    /// Where a job's memory is counted, if the memory controller is in use.
    pub fn memory(&self, job: &Path) -> Option<MemoryFiles> {
        let (root, names) = match self.method {
            CpuTimeMethod::V2 => (&self.root, &V2_NAMES),
            _ => (self.v1_trees.memory.as_ref()?, &V1_NAMES),
        };
        let directory = root.join(job);
        Some(MemoryFiles { directory, names })
    }

    /// The CPUs that a cgroup may use, from the first of its files that names any. `None` if none
    /// does, which means that it has its parent's.
    pub fn cpus(&self, relative: &Path, is_step: bool) -> Result<Option<CpuSet>, ReadError> {
        let (root, files): (_, &[&str]) = match (self.method, &self.v1_trees.cpuset) {
            // A step's tasks are under `user`. The step's own directory has all of the job's CPUs,
            // for slurmstepd.
            (CpuTimeMethod::V2, _) if is_step => (
                &self.root,
                &[
                    "user/cpuset.cpus.effective",
                    "user/cpuset.cpus",
                    "cpuset.cpus.effective",
                ],
            ),
            (CpuTimeMethod::V2, _) => (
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
            match optional(read(&root.join(relative).join(file), parse_value::<CpuSet>))? {
                Some(cpus) if !cpus.is_empty() => return Ok(Some(cpus)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Whether Slurm gave a job a cpuset. On cgroup v2, [`Self::cpus`] cannot tell: a job without
    /// one shows its parent's CPUs as effective, just like a job that was given the whole node.
    pub fn has_own_cpus(&self, job: &Path) -> bool {
        let cpus = |file| read(&self.root.join(job).join(file), parse_value::<CpuSet>);
        let own = || cpus("cpuset.cpus").or_else(|_| cpus("cpuset.cpus.effective"));
        self.method != CpuTimeMethod::V2 || own().is_ok_and(|cpus| !cpus.is_empty())
    }

    /// Whether a cgroup is running, frozen or empty. It counts as running unless a file says
    /// otherwise.
    pub fn state(&self, relative: &Path, is_step: bool) -> Result<CgroupState, ReadError> {
        if self.method == CpuTimeMethod::V2 {
            let events = |file| optional(read(&self.root.join(relative).join(file), parse::events));
            // Slurm freezes a step's tasks, but not its slurmstepd.
            let tasks = if is_step {
                events("user/cgroup.events")?
            } else {
                None
            };
            return match tasks.filter(|&state| state != CgroupState::Empty) {
                Some(state) => Ok(state),
                None => Ok(events("cgroup.events")?.unwrap_or(CgroupState::Running)),
            };
        }
        let mut listed = false;
        for root in self.v1_trees.all() {
            let mut pids = Vec::new();
            listed |= collect_pids(
                &root.join(relative),
                1,
                &mut { MAX_SEARCHED_CGROUPS },
                &mut pids,
            )?;
            if !pids.is_empty() {
                return self.freezer_state(relative);
            }
        }
        Ok(if listed {
            CgroupState::Empty
        } else {
            CgroupState::Running
        })
    }

    /// A cheap check, in one read, that a step which was running still is. False proves nothing,
    /// and means that [`Self::state`] must be asked. `state_file` keeps the file open between
    /// calls.
    pub fn is_surely_running(
        &self,
        relative: &Path,
        state_file: &mut Option<KeptOpenFile>,
        reader: &mut FileReader,
    ) -> bool {
        let (root, file, parse): (_, _, fn(&str) -> _) = match (self.method, &self.v1_trees.freezer)
        {
            (CpuTimeMethod::V2, _) => (&self.root, "user/cgroup.events", |text| {
                Some(parse::events(text)? == CgroupState::Running)
            }),
            // `freezer.state` does not show that a step has emptied. With `cpuacct` the caller
            // notices anyway, because a process uses CPU time to exit, which moves the counter. A
            // sum over processes counts in clock ticks and may not move, so this check cannot be
            // used.
            (CpuTimeMethod::Processes, _) => return false,
            (_, Some(freezer)) => (freezer, "freezer.state", |text| {
                Some(text.trim() == "THAWED")
            }),
            // Without the `freezer` hierarchy, nothing can be frozen.
            (_, None) => return true,
        };
        let state_file =
            state_file.get_or_insert_with(|| KeptOpenFile::new(root.join(relative).join(file)));
        state_file.read(reader, parse).unwrap_or(false)
    }

    fn freezer_state(&self, relative: &Path) -> Result<CgroupState, ReadError> {
        let Some(freezer) = &self.v1_trees.freezer else {
            return Ok(CgroupState::Running);
        };
        let file = freezer.join(relative).join("freezer.state");
        Ok(
            match optional(read(&file, parse_value::<String>))?.as_deref() {
                Some("FROZEN" | "FREEZING") => CgroupState::Frozen,
                _ => CgroupState::Running,
            },
        )
    }

    /// When the oldest of a cgroup's processes started, as a time since boot. Only a few are
    /// checked. That dates the cgroup, because a step's slurmstepd is as old as the step.
    pub fn oldest_process_start(&self, relative: &Path, procfs: &Procfs) -> Option<Micros> {
        let mut pids = Vec::new();
        for root in self.v1_trees.all().chain([&self.root]) {
            let enough = pids.len() + 16;
            _ = collect_pids(
                &root.join(relative),
                enough,
                &mut { MAX_SEARCHED_CGROUPS },
                &mut pids,
            );
        }
        pids.sort_unstable();
        let stats = pids
            .iter()
            .take(32)
            .filter_map(|&pid| procfs.stat(pid).ok());
        stats.map(|stat| stat.started).min()
    }
}

/// The files that hold a cgroup's counter of CPU time, which includes the cgroups below it.
pub enum CpuTimeFiles {
    V2(KeptOpenFile),
    V1 {
        usage: KeptOpenFile,
        stat: KeptOpenFile,
        /// The result at the last read of `stat`, which gives only the ratio of user to system time.
        last: Option<CpuTime>,
    },
}

impl CpuTimeFiles {
    pub fn read(&mut self, reader: &mut FileReader) -> Result<CpuTime, ReadError> {
        match self {
            Self::V2(stat) => stat.read(reader, parse::cpu_stat),
            Self::V1 { usage, stat, last } => {
                let total = usage.read(reader, parse::cpuacct_usage)?;
                match last.filter(|last| (last.total..last.total + STAT_TICK).contains(&total)) {
                    Some(last) => Ok(CpuTime { total, ..last }),
                    None => {
                        let time = stat.read(reader, |text| parse::cpuacct_stat(text, total))?;
                        Ok(*last.insert(time))
                    }
                }
            }
        }
    }
}
