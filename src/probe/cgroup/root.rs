//! One slurmd's tree and the jobs in it.

use std::collections::BTreeMap;
use std::path::Path;

use super::choice::{SETUP_TIME, has_task};
use super::directory::{Children, Identity, remaining_subdirectories};
use super::job::JobDirectory;
use super::layout::{Counter, Layout, Method};
use super::tracked::midpoint;
use super::watch::Watch;
use super::{Pass, STEADY_READ_ATTEMPTS, parse};
use crate::model::{CpuTime, Micros, Occupancy, RootReading};
use crate::probe::file::ReadError;

/// The safety net for events that never came.
const RELISTING: Micros = Micros::from_secs(20);
/// With more jobs than this, one of them always moves while the others are read.
const FEW_JOBS: usize = 8;
/// Slurm's own cgroups beside the jobs.
const HELPERS: [&str; 2] = ["system", "slurmd"];

pub struct RootDirectory {
    pub layout: Layout,
    identity: Identity,
    counter: Option<Counter>,
    helpers: BTreeMap<String, Counter>,
    jobs: Children<JobDirectory>,
    /// By the prefix of the jobs in it: none for the root, `uid_N/` on version 1.
    watches: BTreeMap<String, Option<Watch>>,
    relisting_due: Micros,
    /// Until it has been, a job that is not listed may well be there.
    was_listed: bool,
    /// Before version 21.08, Slurm makes the whole `cpuacct` tree only for its first task. A tree
    /// that was chosen for want of that one reports no job until it is clear that none is coming.
    is_provisional: bool,
    withheld_since: Option<Micros>,
}

/// Every directory that may be a job, by its path from the root. `visit` is called with each
/// parent's prefix before that parent is listed.
pub fn list_jobs(
    root: &Path,
    mut visit: impl FnMut(&str),
) -> Result<Vec<(String, u64)>, ReadError> {
    visit("");
    let mut listing = Vec::new();
    for (name, inode) in remaining_subdirectories(root)? {
        if parse::is_user_directory(&name) {
            let prefix = format!("{name}/");
            visit(&prefix);
            let jobs = remaining_subdirectories(&root.join(name))?.into_iter();
            listing.extend(jobs.map(|(job, inode)| (format!("{prefix}{job}"), inode)));
        } else {
            listing.push((name, inode));
        }
    }
    Ok(listing)
}

impl RootDirectory {
    pub fn open(layout: Layout, pass: &Pass) -> Option<Self> {
        Some(Self {
            identity: Identity::of(&layout.root, pass.now).ok()?,
            counter: layout.counter(Path::new("")),
            is_provisional: layout.method == Method::Processes
                && layout.controllers.cpuacct.is_none(),
            withheld_since: None,
            layout,
            helpers: BTreeMap::new(),
            jobs: Children::default(),
            watches: BTreeMap::new(),
            relisting_due: Micros::ZERO,
            was_listed: false,
        })
    }

    pub fn has_gone(&self) -> bool {
        self.identity.has_gone(&self.layout.root)
    }

    pub fn has_jobs(&self) -> bool {
        self.jobs.iter().len() > 0
    }

    /// Leaves out directories that have stayed behind empty.
    pub fn has_occupied_jobs(&self) -> bool {
        (self.jobs.iter()).any(|job| job.cgroup.state != Occupancy::Empty)
    }

    pub fn follow_up(&self) -> Option<Micros> {
        self.jobs.iter().filter_map(JobDirectory::follow_up).min()
    }

    /// Between samples only the jobs with news are read, unless one has gone: what it leaves
    /// behind shows only against all the others.
    pub fn read(&mut self, pass: &mut Pass) -> RootReading {
        for (prefix, watch) in &self.watches {
            self.jobs.hear(pass.watcher.take(watch.as_ref()), prefix);
            self.jobs.is_stale |= watch.is_none() && pass.is_sample;
        }
        self.jobs.is_stale |= pass.watcher.overflowed || pass.now.boot >= self.relisting_due;

        let mut reading = RootReading {
            key: self.identity.key,
            born: self.identity.born,
            whole: pass.is_sample || pass.watcher.overflowed,
            cpu: None,
            helpers: None,
            jobs: Vec::new(),
        };
        let mut was_read = Vec::new();
        if !reading.whole {
            self.list(pass);
            for job in self.jobs.iter_mut() {
                was_read.push(job.has_news(pass));
                if was_read.last() == Some(&true) {
                    job.read(&self.layout, pass);
                }
            }
            self.jobs.retire(|_, _, job| job.cgroup.is_gone);
            reading.whole = !self.jobs.gone.is_empty();
        }
        if reading.whole {
            (reading.cpu, reading.helpers) = self.read_all(pass);
            was_read = vec![true; self.jobs.iter().len()];
            reading.whole = self.was_listed;
        }
        if self.is_provisional && (self.has_jobs() || !self.jobs.gone.is_empty()) {
            if !self.is_confirmed(pass) {
                self.withhold_jobs(reading.whole, pass);
                return reading;
            }
            self.is_provisional = false;
        }

        for job in &mut self.jobs.gone {
            reading.jobs.push(job.last_reading(&self.layout, pass));
        }
        reading
            .jobs
            .reserve(was_read.iter().filter(|&&read| read).count());
        let read = self.jobs.iter_mut().zip(was_read).filter(|(_, read)| *read);
        reading
            .jobs
            .extend(read.map(|(job, _)| job.reading(&self.layout, pass)));
        self.jobs.forget_gone();
        reading
    }

    /// Whether a job has come so far that Slurm would have made a `cpuacct` tree for it.
    fn is_confirmed(&self, pass: &Pass) -> bool {
        let is_set_up = |job: &JobDirectory| {
            let since = self.withheld_since.unwrap_or(job.cgroup.identity.born);
            pass.now.boot - since >= SETUP_TIME
                || has_task(&self.layout, &job.cgroup.relative, pass)
        };
        !self.jobs.gone.is_empty() || self.jobs.iter().any(is_set_up)
    }

    /// A job that a whole reading leaves out begins after it, or it would count as found late.
    fn withhold_jobs(&mut self, is_whole: bool, pass: &Pass) {
        self.withheld_since.get_or_insert(pass.now.boot);
        if is_whole {
            (self.jobs.iter_mut()).for_each(|job| job.postpone_birth(pass.now.boot));
        }
    }

    /// Returns the root's own CPU time and its helpers'.
    fn read_all(&mut self, pass: &mut Pass) -> (Option<CpuTime>, Option<CpuTime>) {
        let mut before = self.read_counter(pass);
        let mut attempts = if self.jobs.iter().len() <= FEW_JOBS {
            STEADY_READ_ATTEMPTS
        } else {
            1
        };
        loop {
            self.list(pass);
            let helpers = self.read_helpers(pass);
            (self.jobs.iter_mut()).for_each(|job| job.read(&self.layout, pass));
            self.jobs.retire(|_, _, job| job.cgroup.is_gone);
            if self.jobs.gone.is_empty() {
                return (before, helpers);
            }
            let after = self.read_counter(pass);
            attempts -= 1;
            if after == before || attempts == 0 {
                return (midpoint(before, after), helpers);
            }
            before = after;
            self.jobs.is_stale = true;
        }
    }

    /// It serves only to recover the ends of jobs, which say so if it is missing.
    fn read_counter(&mut self, pass: &mut Pass) -> Option<CpuTime> {
        let result = self.counter.as_mut()?.read(&mut pass.reader);
        result
            .inspect_err(|error| pass.report_unless_gone(error))
            .ok()
    }

    fn read_helpers(&mut self, pass: &mut Pass) -> Option<CpuTime> {
        let mut sum = CpuTime::default();
        for counter in self.helpers.values_mut() {
            match counter.read(&mut pass.reader) {
                Ok(time) => sum += time,
                Err(error) if error.is_gone() => {}
                Err(error) => {
                    pass.report(&error);
                    return None;
                }
            }
        }
        Some(sum)
    }

    fn list(&mut self, pass: &mut Pass) {
        if !self.jobs.is_stale {
            return;
        }
        self.relisting_due = pass.now.boot + RELISTING;
        let layout = &self.layout;
        // Held until the new ones are in place, so that no event falls between them.
        let _earlier = std::mem::take(&mut self.watches);
        let listing = list_jobs(&layout.root, |prefix| {
            // Asked for anew, because a `uid_N` may have been removed and made again.
            let watch = pass.watch(&layout.root.join(prefix));
            self.watches.insert(prefix.into(), watch);
        });
        let listing = match listing {
            Ok(listing) => listing,
            Err(error) => return pass.report(&error),
        };
        self.was_listed = true;
        if layout.method != Method::Processes {
            for (name, _) in listing
                .iter()
                .filter(|(name, _)| HELPERS.contains(&name.as_str()))
            {
                if !self.helpers.contains_key(name) {
                    self.helpers
                        .extend(layout.counter(name.as_ref()).map(|c| (name.clone(), c)));
                }
            }
        }
        let open = |path: &str, sighting| JobDirectory::open(path, sighting, layout, pass);
        self.jobs
            .sync(listing, |job| job.cgroup.has_gone(layout), open);
        self.jobs.retire(|_, _, job| job.cgroup.is_gone);
    }
}
