//! Slurm's jobs and steps, from cgroup v1 or v2.

mod choice;
mod directory;
mod job;
mod layout;
pub mod parse;
mod processes;
mod root;
mod search;
mod step;
mod tracked;
mod watch;

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Access;
use super::fallback::Unusable;
use super::file::{Budget, Permit, ReadError, Reader};
use super::frequency::{FrequencyMethod, StepClocks};
use crate::model::{
    CpuReading, Limit, Limits, Micros, Moment, Problem, RootReading, Source, Status,
};
use layout::{Controllers, Layout, Method};
pub use processes::HIDDEN_REMEDY;
use processes::Procfs;
#[cfg(feature = "internals")]
pub use processes::Stat;
use root::RootDirectory;
use search::Found;
use watch::{Watch, Watcher};

const MAX_JOBS: usize = 8_192;
const MAX_STEPS: usize = 32_768;
const MAX_STEPS_PER_JOB: usize = 4_096;
const STEADY_READ_ATTEMPTS: usize = 3;
const SEARCH_INTERVAL: Micros = Micros::from_secs(60);
const SEARCH_INTERVAL_WHILE_BLIND: Micros = Micros::from_secs(5);

/// What reading cgroups needs, and what it finds wrong.
struct Pass {
    now: Moment,
    /// When the pass before this one began.
    previous: Micros,
    /// Whether this is for a sample, or a look between two.
    is_sample: bool,
    is_first: bool,
    /// Whether CPUs have come online or gone since the last sample, which changes cpusets.
    has_new_cpus: bool,
    reader: Reader,
    watcher: Watcher,
    procfs: Procfs,
    jobs: Budget,
    steps: Budget,
    clocks: Option<StepClocks>,
}

impl Pass {
    fn report(&mut self, error: &ReadError) {
        let remedy = match error.is_denied() {
            true => "Run jobwatt as a user who can read Slurm's cgroups.",
            false => "That figure is left out until it can be read. Check --path.cgroupfs.",
        };
        self.reader.findings.report(error, remedy);
    }

    fn report_unless_gone(&mut self, error: &ReadError) {
        if !error.is_gone() {
            self.report(error);
        }
    }

    fn admit(&mut self, permit: Option<Permit>, limit: Limit) -> Option<Permit> {
        if permit.is_none() {
            self.reader.findings.limits.insert(limit);
        }
        permit
    }

    fn watch(&mut self, directory: &Path) -> Option<Watch> {
        self.watcher
            .watch(directory, &mut self.reader.findings.limits)
    }
}

pub struct CgroupProbe {
    mount: PathBuf,
    pass: Pass,
    found: Found,
    /// On the places where a tree may appear.
    watches: Vec<Watch>,
    search_due: Micros,
    roots: Vec<RootDirectory>,
    online: usize,
}

impl CgroupProbe {
    pub fn new(access: &Access) -> io::Result<Self> {
        let (path, user_hz) = (access.paths.procfs.clone(), access.user_hz);
        let counts_steps = access.frequency == FrequencyMethod::AperfCgroup;
        Ok(Self {
            mount: access.paths.cgroupfs.clone(),
            pass: Pass {
                now: Moment::default(),
                previous: Micros::ZERO,
                is_sample: true,
                is_first: true,
                has_new_cpus: false,
                reader: Reader::new(access.descriptors.clone()),
                watcher: Watcher::new()?,
                procfs: Procfs { path, user_hz },
                jobs: Budget::new(MAX_JOBS),
                steps: Budget::new(MAX_STEPS),
                clocks: counts_steps.then(|| StepClocks::new(access)),
            },
            found: Found::default(),
            watches: Vec::new(),
            search_due: Micros::ZERO,
            roots: Vec::new(),
            online: 0,
        })
    }

    /// Becomes readable when [`Self::look`] has something to do.
    pub fn bell(&self) -> Arc<OwnedFd> {
        self.pass.watcher.bell()
    }

    /// When to look even if the bell has not rung.
    pub fn follow_up(&self) -> Option<Micros> {
        self.roots.iter().filter_map(RootDirectory::follow_up).min()
    }

    /// Reads what has changed.
    pub fn look(&mut self, now: Moment) -> Vec<RootReading> {
        self.begin(now, false);
        let mut roots = self.read();
        roots.retain(|root| root.whole || !root.jobs.is_empty());
        roots
    }

    /// Reads everything. There are no readings if it is unknown which jobs there are.
    pub fn sample(
        &mut self,
        now: Moment,
        cpus: &[CpuReading],
        limits: &mut Limits,
    ) -> (Option<Vec<RootReading>>, Status) {
        self.begin(now, true);
        self.pass.has_new_cpus = std::mem::replace(&mut self.online, cpus.len()) != cpus.len();
        if let Some(clocks) = &mut self.pass.clocks {
            clocks.prepare(
                self.found.v2.first().map(|root| root.as_path()),
                cpus,
                now.boot,
            );
        }
        let roots = self.read();
        if let Some(error) = self.found.unsearched.as_ref().filter(|_| roots.is_empty()) {
            self.pass.report_unless_gone(error);
        }
        let findings = std::mem::take(&mut self.pass.reader.findings);
        limits.extend(findings.limits);
        let blind = findings.problem.is_some() && !roots.iter().any(|root| root.whole);

        let busiest = self.roots.iter().max_by_key(|root| root.has_jobs());
        let status = match (busiest, findings.problem) {
            (None, None) => Status::absent(Source::Cgroup, self.absence()),
            (root, problem) => {
                let method = root.map_or("none", |root| root.layout.method.name());
                Status::present(Source::Cgroup, method, problem)
            }
        };
        ((!blind).then_some(roots), status)
    }

    /// Whether steps have clock counters of their own, if that could be tried. Ask once a sample.
    pub(super) fn step_clocks(&mut self) -> Option<Result<(), Unusable>> {
        self.pass.clocks.as_mut()?.state()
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

    fn begin(&mut self, now: Moment, is_sample: bool) {
        self.pass.previous = self.pass.now.boot;
        (self.pass.now, self.pass.is_sample) = (now, is_sample);
        let watcher = &mut self.pass.watcher;
        watcher.listen();
        let changes = self
            .watches
            .iter()
            .filter_map(|watch| watcher.take(Some(watch)));
        let mut names = changes
            .flat_map(|changes| [changes.made, changes.removed])
            .flatten();
        let stale = names.any(|name| search::may_hold_slurm(&name)) || watcher.overflowed;
        if stale || (is_sample && now.boot >= self.search_due) {
            self.search();
            self.choose_roots();
        } else if is_sample && !self.found.v1.is_empty() {
            self.choose_roots();
        }
    }

    fn read(&mut self) -> Vec<RootReading> {
        let readings = self.roots.iter_mut().map(|root| root.read(&mut self.pass));
        let readings = readings.collect();
        (self.pass.is_first, self.pass.has_new_cpus) = (false, false);
        readings
    }

    fn search(&mut self) {
        // Twice, if the first made new watches: a tree may have appeared before they were in place.
        for _ in 0..2 {
            let found = search::search(&self.mount, &mut self.pass.reader.findings.limits);
            let earlier = std::mem::replace(&mut self.found, found);
            let places = self.found.worth_watching.iter();
            self.watches = places.filter_map(|place| self.pass.watch(place)).collect();
            if earlier.worth_watching == self.found.worth_watching {
                break;
            }
        }
        // A root that a failed search did not reach is still there.
        self.roots.retain(|root| !root.has_gone());
        let blind = (self.found.v1.is_empty() && self.found.v2.is_empty())
            || self.found.unsearched.is_some()
            || self.watches.len() < self.found.worth_watching.len();
        let wait = if blind {
            SEARCH_INTERVAL_WHILE_BLIND
        } else {
            SEARCH_INTERVAL
        };
        self.search_due = self.pass.now.boot + wait;
    }

    fn choose_roots(&mut self) {
        let v2 = self.found.v2.iter().map(|root| Layout {
            method: Method::V2,
            root: root.clone(),
            controllers: Controllers::default(),
        });
        let v1 = self.found.v1.values().filter_map(|trees| {
            let current = self
                .roots
                .iter()
                .find(|root| trees.contains(&root.layout.root));
            choice::choose(trees, current, &self.pass)
        });
        for layout in v2.chain(v1).collect::<Vec<_>>() {
            // One slurmd's jobs are read from one of its trees only.
            self.roots.retain(|root| {
                root.layout.root == layout.root || !layout.controllers.contains(&root.layout.root)
            });
            match self
                .roots
                .iter_mut()
                .find(|root| root.layout.root == layout.root)
            {
                Some(root) => root.layout.controllers = layout.controllers,
                None => self.roots.extend(RootDirectory::open(layout, &self.pass)),
            }
        }
    }
}
