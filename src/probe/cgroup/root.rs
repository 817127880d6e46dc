//! Follows a root, which is the cgroup directory in which one slurmd keeps its jobs. Each read
//! gives a [`RootReading`], with the jobs and the CPU time of the root itself and of Slurm's
//! daemons (`daemons_cpu`).
//!
//! Slurm removes a job's cgroup before jobwatt can read it for the last time, but all its CPU time
//! stays in the root's counter. The accounting code recovers the unread part by subtracting the
//! other jobs and the daemons from that counter. So when a job has gone, all of those are read
//! together. A reading is called *whole* if it lists every job. Each sample (jobwatt's periodic
//! reading of the whole node) asks for a whole one.

use std::collections::BTreeMap;
use std::path::Path;

use super::children::ChildCgroups;
use super::context::ReadContext;
use super::directory::{CgroupIdentity, subdirectories_or_empty};
use super::job::JobDirectory;
use super::layout::{CgroupLayout, CpuTimeFiles, CpuTimeMethod};
use super::parse;
use super::tasks::{SETUP_TIME, has_task};
use super::tracked::{STEADY_READ_ATTEMPTS, midpoint};
use super::watch::DirectoryWatch;
use crate::model::{CgroupState, CpuTime, Micros, RootReading};
use crate::probe::file::ReadError;
use crate::probe::retry::RetryTimer;

/// The jobs are listed at least this often, in case an inotify event was missed.
const RELIST_INTERVAL: Micros = Micros::from_secs(20);
/// With more jobs than this, `read_all` does not wait for the root's counter to stand still,
/// because some job always uses CPU time while the others are read.
const FEW_JOBS: usize = 8;
/// The cgroups of Slurm's own daemons, which are beside the jobs.
const DAEMON_CGROUPS: [&str; 2] = ["system", "slurmd"];

pub struct RootDirectory {
    pub layout: CgroupLayout,
    identity: CgroupIdentity,
    /// The files that count the root's CPU time. `None` where CPU time is added up from processes.
    counter: Option<CpuTimeFiles>,
    /// By the cgroup's name.
    daemons: BTreeMap<String, CpuTimeFiles>,
    jobs: ChildCgroups<JobDirectory>,
    /// An inotify watch on each directory that holds jobs, by its path prefix: empty for the root,
    /// and `uid_N/` on cgroup v1. `None` if it could not be watched.
    watches: BTreeMap<String, Option<DirectoryWatch>>,
    relist_timer: RetryTimer,
    /// Whether a listing has ever succeeded. Until then, a job that is not known may still be
    /// there.
    was_listed: bool,
    /// Whether this root may yet be replaced by one in cgroup v1's `cpuacct` hierarchy. The slurmd
    /// has no directory there so far, but Slurm before 21.08 makes it only when the first task
    /// starts. A job must not be counted under both roots. So jobs are *withheld*, left out of
    /// readings, until it is clear that no such directory is coming.
    is_provisional: bool,
    /// When a job was first withheld for that reason.
    withheld_since: Option<Micros>,
}

/// Lists each directory that may be a job, as its path from `root` and its inode number. `visit` is
/// called with each parent's path prefix before that parent is listed.
pub fn list_jobs(
    root: &Path,
    mut visit: impl FnMut(&str),
) -> Result<Vec<(String, u64)>, ReadError> {
    visit("");
    let mut listing = Vec::new();
    for (name, inode) in subdirectories_or_empty(root)? {
        if parse::is_user_directory(&name) {
            let prefix = format!("{name}/");
            visit(&prefix);
            let jobs = subdirectories_or_empty(&root.join(name))?.into_iter();
            listing.extend(jobs.map(|(job, inode)| (format!("{prefix}{job}"), inode)));
        } else {
            listing.push((name, inode));
        }
    }
    Ok(listing)
}

impl RootDirectory {
    pub fn open(layout: CgroupLayout, context: &ReadContext) -> Option<Self> {
        Some(Self {
            identity: CgroupIdentity::of(&layout.root, context.now).ok()?,
            counter: layout.counter(Path::new("")),
            is_provisional: layout.method == CpuTimeMethod::Processes
                && layout.v1_trees.cpuacct.is_none(),
            withheld_since: None,
            layout,
            daemons: BTreeMap::new(),
            jobs: ChildCgroups::default(),
            watches: BTreeMap::new(),
            relist_timer: RetryTimer::every(RELIST_INTERVAL),
            was_listed: false,
        })
    }

    pub fn has_gone(&self) -> bool {
        self.identity.has_gone(&self.layout.root)
    }

    pub fn has_jobs(&self) -> bool {
        self.jobs.iter().len() > 0
    }

    /// Whether a job has processes. Directories that were left behind empty do not count.
    pub fn has_occupied_jobs(&self) -> bool {
        (self.jobs.iter()).any(|job| job.cgroup.state != CgroupState::Empty)
    }

    /// The earliest time since boot at which a new job or step is due to be read again, without
    /// waiting for a sample.
    pub fn next_update(&self) -> Option<Micros> {
        self.jobs.iter().filter_map(JobDirectory::next_update).min()
    }

    /// At a sample, reads every job. Between samples, reads only the jobs that have changed, unless
    /// a job has gone.
    pub fn read(&mut self, context: &mut ReadContext) -> RootReading {
        for (prefix, watch) in &self.watches {
            self.jobs
                .add_changes(context.watcher.take_changes(watch.as_ref()), prefix);
            self.jobs.needs_listing |= watch.is_none() && context.is_sample;
        }
        self.jobs.needs_listing |=
            context.watcher.overflowed || self.relist_timer.is_due(context.now.boot);

        let mut reading = RootReading {
            key: self.identity.key,
            created: self.identity.created,
            lists_every_job: context.is_sample || context.watcher.overflowed,
            cpu: None,
            daemons_cpu: None,
            jobs: Vec::new(),
            other_jobs: Vec::new(),
        };
        if !reading.lists_every_job {
            self.list(context);
            for job in self.jobs.iter_mut() {
                if job.has_changes(context) {
                    job.read(&self.layout, context);
                }
            }
            self.jobs.mark_gone_if(|_, _, job| job.cgroup.is_gone);
            reading.lists_every_job = !self.jobs.gone.is_empty();
        }
        if reading.lists_every_job {
            (reading.cpu, reading.daemons_cpu) = self.read_all(context);
            reading.lists_every_job = self.was_listed;
        }
        if self.is_provisional && (self.has_jobs() || !self.jobs.gone.is_empty()) {
            if !self.is_confirmed(context) {
                self.withhold_jobs(reading.lists_every_job, context);
                return reading;
            }
            self.is_provisional = false;
        }

        for job in &mut self.jobs.gone {
            reading.jobs.push(job.last_reading(&self.layout, context));
        }
        if context.is_sample {
            reading.jobs.reserve(self.jobs.iter().len());
        }
        for job in self.jobs.iter_mut() {
            if job.was_read_whole {
                reading.jobs.push(job.reading(&self.layout, context));
            } else if reading.lists_every_job {
                reading.other_jobs.push(job.cgroup.reading(false, context));
            }
        }
        self.jobs.forget_gone();
        reading
    }

    /// Whether a job has come so far that Slurm would have made a `cpuacct` directory for it by
    /// now.
    fn is_confirmed(&self, context: &ReadContext) -> bool {
        let is_set_up = |job: &JobDirectory| {
            let since = self.withheld_since.unwrap_or(job.cgroup.identity.created);
            context.now.boot - since >= SETUP_TIME
                || has_task(&self.layout, &job.cgroup.relative, context)
        };
        !self.jobs.gone.is_empty() || self.jobs.iter().any(is_set_up)
    }

    /// Notes that the jobs are withheld. A whole reading without them says that they do not exist
    /// yet. So their times of creation are moved forward to now, or the accounting code would later
    /// take them for jobs that it had missed.
    fn withhold_jobs(&mut self, is_whole: bool, context: &ReadContext) {
        self.withheld_since.get_or_insert(context.now.boot);
        if is_whole {
            (self.jobs.iter_mut())
                .for_each(|job| job.set_created_no_earlier_than(context.now.boot));
        }
    }

    /// Reads every job, and returns the CPU time of the root and of the daemons. If a job may have
    /// gone, the reads are repeated until the root's counter is the same before and after, up to a
    /// few times.
    fn read_all(&mut self, context: &mut ReadContext) -> (Option<CpuTime>, Option<CpuTime>) {
        // Jobs and steps may have ended before jobwatt started, and only its saved state shows
        // that. They would lose what the others use while being opened, which is slow. So all are
        // opened before the counters are read together.
        let may_follow_restart = context.is_first && self.counter.is_some();
        if may_follow_restart {
            self.list(context);
            (self.jobs.iter_mut()).for_each(|job| job.read(&self.layout, context));
        }
        let mut before = self.read_counter(context);
        let mut attempts = if self.jobs.iter().len() <= FEW_JOBS {
            STEADY_READ_ATTEMPTS
        } else {
            1
        };
        loop {
            // The root's counter may include a job whose event is still waiting. Unless that job is
            // listed, its time is first taken for no job's, and later from the next job to end.
            self.jobs.needs_listing |= context.watcher.has_waiting_events();
            self.list(context);
            let daemons = self.read_daemons(context);
            let needs_all_steps = context.is_sample || context.watcher.overflowed;
            for job in self.jobs.iter_mut() {
                if needs_all_steps
                    || job.was_read_whole
                    || !job.read_without_steps(&self.layout, context)
                {
                    job.read(&self.layout, context);
                }
            }
            self.jobs.mark_gone_if(|_, _, job| job.cgroup.is_gone);
            let has_lost_job = !self.jobs.gone.is_empty();
            if !has_lost_job && !may_follow_restart {
                return (before, daemons);
            }
            let after = self.read_counter(context);
            attempts -= 1;
            if after == before || attempts == 0 {
                // The midpoint can be ahead of the jobs, and if none has gone, the difference would
                // be taken for the time of an unknown job.
                let after = if has_lost_job { after } else { before };
                return (midpoint(before, after), daemons);
            }
            before = after;
            self.jobs.needs_listing = true;
        }
    }

    /// The root's CPU time. It serves only to recover the unread CPU time of removed jobs, so a
    /// missing file is not reported.
    fn read_counter(&mut self, context: &mut ReadContext) -> Option<CpuTime> {
        let result = self.counter.as_mut()?.read(&mut context.reader);
        result
            .inspect_err(|error| context.report_unless_gone(error))
            .ok()
    }

    fn read_daemons(&mut self, context: &mut ReadContext) -> Option<CpuTime> {
        let mut sum = CpuTime::default();
        for counter in self.daemons.values_mut() {
            match counter.read(&mut context.reader) {
                Ok(time) => sum += time,
                Err(error) if error.is_gone() => {}
                Err(error) => {
                    context.report(&error);
                    return None;
                }
            }
        }
        Some(sum)
    }

    /// Lists the jobs, if the list may be out of date.
    fn list(&mut self, context: &mut ReadContext) {
        if !self.jobs.needs_listing {
            return;
        }
        self.relist_timer.restart(context.now.boot);
        let layout = &self.layout;
        // The old watches are kept until the new ones are in place, so that no event is lost in
        // between.
        let _earlier = std::mem::take(&mut self.watches);
        let listing = list_jobs(&layout.root, |prefix| {
            // The watch is asked for again each time, because a `uid_N` may have been removed and
            // made anew.
            let watch = context.watch(&layout.root.join(prefix));
            self.watches.insert(prefix.into(), watch);
        });
        let listing = match listing {
            Ok(listing) => listing,
            Err(error) => return context.report(&error),
        };
        self.was_listed = true;
        if layout.method != CpuTimeMethod::Processes {
            for (name, _) in listing
                .iter()
                .filter(|(name, _)| DAEMON_CGROUPS.contains(&name.as_str()))
            {
                if !self.daemons.contains_key(name) {
                    self.daemons.extend(
                        layout
                            .counter(name.as_ref())
                            .map(|counter| (name.clone(), counter)),
                    );
                }
            }
        }
        let open = |path: &str, found_by| JobDirectory::open(path, found_by, layout, context);
        self.jobs
            .sync(listing, |job| job.cgroup.has_gone(layout), open);
        self.jobs.mark_gone_if(|_, _, job| job.cgroup.is_gone);
    }
}
