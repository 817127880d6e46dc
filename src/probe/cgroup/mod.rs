//! Reads Slurm's jobs and steps from cgroup v1 or v2, and gives the CPU time, cpuset and state of
//! each, and each job's memory.
//!
//! This reader, the cgroup *probe*, searches the cgroup mount for trees. A *tree* is the set of
//! cgroups in which one slurmd keeps its jobs, and its root is their top directory. On cgroup v1 a
//! slurmd has a tree in each hierarchy, and jobs are listed from only one of them. Each
//! [`RootReading`] has the jobs of one tree.
//!
//! At each sample (jobwatt's periodic reading of the whole node) every job is read. Between
//! samples, inotify tells when a cgroup is made or removed, and a *cgroup update* reads only what
//! has changed, so that short steps are seen.

mod children;
mod context;
mod directory;
mod job;
mod layout;
mod memory;
mod memory_files;
mod paging;
pub mod parse;
mod pids;
mod processes;
mod procfs;
mod root;
mod search;
mod step;
mod tasks;
mod tracked;
mod v1_tree;
mod watch;

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use super::config::ProbeConfig;
use super::retry::RetryTimer;
use super::unusable::Unusable;
use crate::model::{
    CpuReading, CpuSet, Limits, Micros, Moment, Problem, RootReading, Source, SourceStatus,
};
use context::ReadContext;
use layout::{CgroupLayout, CpuTimeMethod, V1Trees};
pub use procfs::HIDDEN_REMEDY;
#[cfg(feature = "internals")]
pub use procfs::PidStat;
use root::RootDirectory;
use search::SlurmTrees;
use watch::DirectoryWatch;

const SEARCH_INTERVAL: Micros = Micros::from_secs(60);
/// Used while no tree has been found, or while a search or a watch has failed.
const SHORT_SEARCH_INTERVAL: Micros = Micros::from_secs(5);

pub struct CgroupProbe {
    /// Where cgroups are mounted.
    mount: PathBuf,
    context: ReadContext,
    /// The result of the last search.
    found: SlurmTrees,
    /// The inotify watches on the directories in which a tree may appear.
    watches: Vec<DirectoryWatch>,
    search_timer: RetryTimer,
    roots: Vec<RootDirectory>,
}

impl CgroupProbe {
    pub fn new(config: &ProbeConfig) -> io::Result<Self> {
        Ok(Self {
            mount: config.paths.cgroupfs.clone(),
            context: ReadContext::new(config)?,
            found: SlurmTrees::default(),
            watches: Vec::new(),
            search_timer: RetryTimer::default(),
            roots: Vec::new(),
        })
    }

    /// Becomes readable when [`Self::update`] has something to read.
    pub fn change_fd(&self) -> Arc<OwnedFd> {
        self.context.watcher.change_fd()
    }

    /// The time since boot at which to call [`Self::update`] even if nothing has changed. It is set
    /// while Slurm may still be setting up a new cgroup, or if a job's figures cannot wait.
    pub fn next_update(&self) -> Option<Micros> {
        self.roots
            .iter()
            .filter_map(RootDirectory::next_update)
            .min()
    }

    /// The CPUs of the steps that have ended since the last call.
    pub fn take_handed_over_cpus(&mut self) -> CpuSet {
        std::mem::take(&mut self.context.handed_over)
    }

    /// A cgroup update: between samples, reads the jobs that have changed. A reading with no jobs
    /// is dropped, unless it has `lists_every_job` and so shows that all have gone.
    pub fn update(&mut self, now: Moment) -> Vec<RootReading> {
        self.begin(now, false);
        let mut roots = self.read();
        roots.retain(|root| root.lists_every_job || !root.jobs.is_empty());
        roots
    }

    /// Reads every job. The readings are `None` if there was a problem and no tree's jobs could be
    /// listed in full. The status says whether reading cgroups works. If one of jobwatt's own
    /// limits was reached, such as that on the number of jobs, it is added to `limits`. The `skipped`
    /// CPUs are not interrupted.
    pub fn sample(
        &mut self,
        now: Moment,
        cpus: &[CpuReading],
        skipped: &CpuSet,
        limits: &mut Limits,
    ) -> (Option<Vec<RootReading>>, SourceStatus) {
        self.begin(now, true);
        // A CPU that has gone online or offline changes the cpusets.
        self.context.has_hotplug = self.context.online.update(cpus);
        // These are the perf counters that measure each step's clock rate.
        if let Some(clocks) = &mut self.context.clocks {
            clocks.begin_sample(
                self.found.v2.first().map(|root| root.as_path()),
                self.context.online.set(),
                skipped,
                now.boot,
            );
        }
        let roots = self.read();
        if let Some(error) = self.found.first_error.as_ref().filter(|_| roots.is_empty()) {
            self.context.report_unless_gone(error);
        }
        let issues = std::mem::take(&mut self.context.reader.issues);
        limits.extend(issues.limits);
        let jobs_unknown =
            issues.problem.is_some() && !roots.iter().any(|root| root.lists_every_job);

        // The status names the *method* by which CPU time is read, such as `v2`. With several
        // roots, it takes that of one that has jobs.
        let representative = self.roots.iter().max_by_key(|root| root.has_jobs());
        let status = match (representative, issues.problem) {
            (None, None) => SourceStatus::absent(Source::Cgroup, self.absence()),
            (root, problem) => {
                let method = root.map_or("none", |root| root.layout.method.name());
                SourceStatus::present(Source::Cgroup, method, problem)
            }
        };
        ((!jobs_unknown).then_some(roots), status)
    }

    /// Returns whether the perf counters that measure each step's clock rate work, or `None` if
    /// they are turned off or could not be tried. Call it once after each sample.
    pub(super) fn end_step_clocks_sample(&mut self) -> Option<Result<(), Unusable>> {
        self.context.clocks.as_mut()?.end_sample()
    }

    fn absence(&self) -> Problem {
        Problem::new(
            format_args!(
                "there is no Slurm cgroup under {:?}, so no job is seen",
                self.mount
            ),
            "On cgroup v1 this is normal until the first job. Otherwise start slurmd with ProctrackType=proctrack/cgroup, or set --path.cgroupfs.",
        )
    }

    /// Begins a sample or an update: collects inotify's events, and searches for trees if that is
    /// due.
    fn begin(&mut self, now: Moment, is_sample: bool) {
        self.context.previous = self.context.now.boot;
        (self.context.now, self.context.is_sample) = (now, is_sample);
        let watcher = &mut self.context.watcher;
        watcher.collect_changes();
        let changes = self
            .watches
            .iter()
            .filter_map(|watch| watcher.take_changes(Some(watch)));
        let mut names = changes
            .flat_map(|changes| [changes.made, changes.removed])
            .flatten();
        let trees_may_have_changed =
            names.any(|name| search::may_hold_slurm(&name)) || watcher.overflowed;
        if trees_may_have_changed || (is_sample && self.search_timer.is_due(now.boot)) {
            self.search();
            self.choose_roots();
        } else if is_sample && !self.found.v1.is_empty() {
            self.choose_roots();
        }
    }

    fn read(&mut self) -> Vec<RootReading> {
        let readings = self
            .roots
            .iter_mut()
            .map(|root| root.read(&mut self.context));
        let readings = readings.collect();
        (self.context.is_first, self.context.has_hotplug) = (false, false);
        readings
    }

    fn search(&mut self) {
        // If the search finds new places to watch it is repeated, because a tree may have appeared
        // before the watches were in place.
        for _ in 0..2 {
            let found = search::search(&self.mount, &mut self.context.reader.issues.limits);
            let earlier = std::mem::replace(&mut self.found, found);
            let places = self.found.worth_watching.iter();
            self.watches = places
                .filter_map(|place| self.context.watch(place))
                .collect();
            if earlier.worth_watching == self.found.worth_watching {
                break;
            }
        }
        // A root is dropped only if its directory has gone, because a search that failed may have
        // missed it.
        self.roots.retain(|root| !root.has_gone());
        let may_miss_a_tree = (self.found.v1.is_empty() && self.found.v2.is_empty())
            || self.found.first_error.is_some()
            || self.watches.len() < self.found.worth_watching.len();
        let wait = if may_miss_a_tree {
            SHORT_SEARCH_INTERVAL
        } else {
            SEARCH_INTERVAL
        };
        self.search_timer = RetryTimer::waiting(wait, self.context.now.boot);
    }

    /// Opens a root for each v2 tree, and for one v1 tree of each slurmd: `cpuacct` if Slurm uses
    /// it, and otherwise `freezer` or `cpuset`.
    fn choose_roots(&mut self) {
        let v2 = self.found.v2.iter().map(|root| CgroupLayout {
            method: CpuTimeMethod::V2,
            root: root.clone(),
            v1_trees: V1Trees::default(),
        });
        let v1 = self.found.v1.values().filter_map(|trees| {
            let current = self
                .roots
                .iter()
                .find(|root| trees.contains(&root.layout.root));
            v1_tree::choose(trees, current, &self.context)
        });
        for layout in v2.chain(v1).collect::<Vec<_>>() {
            // One slurmd's jobs are read from one of its trees only.
            self.roots.retain(|root| {
                root.layout.root == layout.root || !layout.v1_trees.contains(&root.layout.root)
            });
            match self
                .roots
                .iter_mut()
                .find(|root| root.layout.root == layout.root)
            {
                Some(root) => root.layout.v1_trees = layout.v1_trees,
                None => self
                    .roots
                    .extend(RootDirectory::open(layout, &self.context)),
            }
        }
    }
}
