//! From which of a slurmd's version 1 trees its jobs are read.
//!
//! Slurm makes a job's `cpuacct` directory after the others and removes it before them, and either
//! gap can last for any time. A job that was read from two trees would be counted twice, so a
//! missing directory alone proves nothing. A running task does: slurmstepd holds each task back
//! until it is in `cpuacct`, and the kernel keeps a directory that has a process in it.

use std::path::Path;

use super::directory::{Identity, remaining_subdirectories};
use super::layout::{Controllers, Layout, Method, collect_pids};
use super::root::{RootDirectory, list_jobs};
use super::{Pass, parse};
use crate::model::{Micros, StepId};

/// Where no task can be seen, a job that is this old is taken to have all its directories.
pub const SETUP_TIME: Micros = Micros::from_secs(3);
/// How many of a step's processes, and of the cgroups in it, to look through for a task.
const SEARCH_FOR_TASK: usize = 16;

/// `cpuacct`, unless it is missing or was left behind by a plugin that is no longer in use.
/// `current` is the tree that has been read so far.
pub fn choose(trees: &Controllers, current: Option<&RootDirectory>, pass: &Pass) -> Option<Layout> {
    let layout = |method, root: &Path| Layout {
        method,
        root: root.into(),
        controllers: trees.clone(),
    };
    let processes = trees.fallback().map(|root| layout(Method::Processes, root));
    let Some(cpuacct) = trees.cpuacct.as_deref() else {
        return processes;
    };
    let is_unused = |processes: &Layout| match current.map(|root| (root, &root.layout)) {
        Some((root, read)) if read.method == Method::Cpuacct && root.has_occupied_jobs() => false,
        // slurmd makes `freezer` first, so a choice made without `cpuacct` in sight does not stand.
        Some((_, read))
            if read.method == Method::Processes && read.controllers.cpuacct.is_some() =>
        {
            !jobs(cpuacct).any(|job| !first_pids(&cpuacct.join(job)).is_empty())
        }
        _ => jobs(&processes.root).any(|job| runs_outside(cpuacct, processes, &job, pass)),
    };
    (processes.filter(is_unused)).or_else(|| Some(layout(Method::Cpuacct, cpuacct)))
}

/// Their paths from the root.
fn jobs(root: &Path) -> impl Iterator<Item = String> + use<> {
    let listing = list_jobs(root, |_| {}).unwrap_or_default().into_iter();
    (listing.map(|(path, _)| path)).filter(|path| parse::job_at(path).is_some())
}

fn runs_outside(cpuacct: &Path, processes: &Layout, job: &str, pass: &Pass) -> bool {
    let is_missing = || cpuacct.join(job).try_exists().is_ok_and(|exists| !exists);
    // Before and after, since the job may begin or end while its tasks are looked for.
    is_missing() && has_task(processes, job.as_ref(), pass) && is_missing()
}

/// Whether one of a job's tasks has been let go by its slurmstepd.
pub fn has_task(processes: &Layout, job: &Path, pass: &Pass) -> bool {
    let job = processes.root.join(job);
    // The processes of `extern` are not held back, and may be a prolog or an epilog.
    let has_tasks = |name: &str| parse::step_name(name).is_some_and(|step| step != StepId::Extern);
    let steps = remaining_subdirectories(&job).unwrap_or_default();
    let steps = steps.iter().filter(|(name, _)| has_tasks(name));
    let mut pids = steps.flat_map(|(name, _)| first_pids(&job.join(name)));
    // Under `hidepid`. In `cpuset`, but not in `freezer`, a step's process may be its slurmstepd.
    let is_likely_task = || {
        let identity = Identity::of(&job, pass.now);
        processes.controllers.freezer.is_some()
            && identity.is_ok_and(|identity| pass.now.boot - identity.born >= SETUP_TIME)
    };
    pids.any(|pid| match pass.procfs.stat(pid) {
        Ok(stat) => !stat.is_slurmstepd,
        Err(_) => is_likely_task(),
    })
}

/// What cannot be listed is no evidence. Reading the job reports it.
fn first_pids(cgroup: &Path) -> Vec<u32> {
    let mut pids = Vec::new();
    _ = collect_pids(cgroup, SEARCH_FOR_TASK, &mut { SEARCH_FOR_TASK }, &mut pids);
    pids.truncate(SEARCH_FOR_TASK);
    pids
}
