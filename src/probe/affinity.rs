//! Keeps jobwatt's own threads off the CPUs on which jobs compute, as far as the node allows.
//!
//! Slurm confines slurmd to the node's specialised cores (`CoreSpecCount` or `CpuSpecList`), so
//! slurmd's affinity names them as the kernel numbers them. jobwatt only ever narrows the affinity
//! that it was started with, so a site's own `CPUAffinity=` holds.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Pid;
use rustix::thread::{CpuSet as AffinityMask, sched_getaffinity, sched_setaffinity};
use tracing::{info, warn};

use super::cgroup::parse::is_run_by_root;
use super::file::{parse_value, read};
use super::paths::Paths;
use super::retry::RetryTimer;
use crate::model::{CpuReading, CpuSet, Micros};
use crate::slurm::conf_file::SlurmConf;

/// The CPUs that the kernel's command line sets apart, with `nohz_full=` or `isolcpus=`.
pub fn isolated_cpus(paths: &Paths) -> CpuSet {
    // Without such CPUs, `nohz_full` is missing, empty or `(null)`.
    let list = |file| read(&paths.cpus().join(file), parse_value::<CpuSet>).unwrap_or_default();
    list("nohz_full").union(&list("isolated"))
}

pub struct OwnAffinity {
    procfs: PathBuf,
    slurm_conf: SlurmConf,
    /// The CPUs that jobwatt was started with.
    inherited: CpuSet,
    isolated: CpuSet,
    current: CpuSet,
    slurmd: Option<SlurmdProcess>,
    check_timer: RetryTimer,
}

#[derive(Clone, PartialEq)]
struct SlurmdProcess {
    pid: u32,
    cpus: CpuSet,
}

impl SlurmdProcess {
    /// Any user can give a process slurmd's name, so only root's are believed.
    fn read(procfs: &Path, pid: u32) -> Option<Self> {
        let file = |name| procfs.join(format!("{pid}/{name}"));
        read(&file("comm"), |name| {
            (name.trim_end() == "slurmd").then_some(())
        })
        .ok()?;
        let parse = |status: &str| {
            let mut lines = status.lines().filter(|_| is_run_by_root(status));
            parse_value(lines.find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?)
        };
        let cpus = read(&file("status"), parse).ok()?;
        Some(Self { pid, cpus })
    }

    /// Under systemd, newer releases of slurmd write no PID file.
    fn find(procfs: &Path) -> Option<Self> {
        let entries = fs::read_dir(procfs).ok()?.flatten();
        let mut pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.find_map(|pid| Self::read(procfs, pid))
    }
}

impl OwnAffinity {
    /// Returns `None` if the kernel does not give the present affinity, as with over 1,024 CPUs.
    pub fn new(paths: &Paths, slurm_conf: SlurmConf) -> Option<Self> {
        let mask = sched_getaffinity(None).ok()?;
        let allowed = (0..AffinityMask::MAX_CPU).filter(|&cpu| mask.is_set(cpu));
        let inherited: CpuSet = allowed.map(|cpu| cpu as u32).collect();
        Some(Self {
            procfs: paths.procfs.clone(),
            slurm_conf,
            current: inherited.clone(),
            inherited,
            isolated: isolated_cpus(paths),
            slurmd: None,
            check_timer: RetryTimer::default(),
        })
    }

    /// Looks at slurmd once a minute, since it can start after jobwatt or be reconfigured.
    pub fn update(&mut self, now: Micros, online: &[CpuReading]) {
        let is_first = self.check_timer.is_unused();
        if !self.check_timer.restart_if_due(now) {
            return;
        }
        let known = (self.slurmd.as_ref()).and_then(|it| SlurmdProcess::read(&self.procfs, it.pid));
        // While slurmd is stopped, its jobs run on, so its last CPUs are kept.
        let found = known.or_else(|| SlurmdProcess::find(&self.procfs));
        if !is_first && (found.is_none() || found == self.slurmd) {
            return;
        }
        self.slurmd = found;
        let online: CpuSet = online.iter().map(|cpu| cpu.id).collect();
        let allowed = self.inherited.without(&self.isolated);
        let preferred = allowed.intersection(&self.specialised_cpus(&online));
        let choices = [preferred, allowed, self.inherited.clone()];
        let chosen = choices.into_iter().find(|cpus| !cpus.is_empty());
        if let Some(cpus) = chosen.filter(|cpus| *cpus != self.current) {
            match set_for_all_threads(&cpus) {
                Ok(()) => info!("jobwatt's own threads now run on CPUs {cpus}"),
                Err(error) => warn!(
                    "cannot move jobwatt to CPUs {cpus}: {error}. Allow it sched_setaffinity, or set CPUAffinity= in its unit."
                ),
            }
            self.current = cpus;
        }
    }

    /// The set is empty if there are none.
    fn specialised_cpus(&self, online: &CpuSet) -> CpuSet {
        let Some(slurmd) = &self.slurmd else {
            return CpuSet::default();
        };
        let others = online.without(&slurmd.cpus);
        match others.is_empty() || self.slurm_conf.keeps_slurmd_off_specialised_cores() {
            true => others,
            false => slurmd.cpus.clone(),
        }
    }
}

/// Threads that start later inherit the affinity.
fn set_for_all_threads(cpus: &CpuSet) -> anyhow::Result<()> {
    let mut mask = AffinityMask::new();
    cpus.iter().for_each(|cpu| mask.set(cpu as usize));
    sched_setaffinity(None, &mask)?;
    // The second pass finds a thread that was started during the first.
    for _ in 0..2 {
        for thread in procfs::process::Process::myself()?.tasks()?.flatten() {
            // This fails only for a thread that has just ended.
            _ = sched_setaffinity(Pid::from_raw(thread.tid), &mask);
        }
    }
    Ok(())
}
