//! CPU time added up from `/proc/<pid>/stat`, for jobs that have no counter in any cgroup.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use procfs::FromRead;

use super::watch::Watch;
use super::{Pass, parse};
use crate::model::{CgroupKey, CpuTime, JobId, Micros, Problem};
use crate::probe::clock::UserHz;
use crate::probe::file::{Permit, ReadError, read};

pub const HIDDEN_REMEDY: &str = "Run jobwatt in slurmd's PID namespace, with a /proc that is not mounted with hidepid, or in the group that hidepid exempts.";

pub struct Procfs {
    pub path: PathBuf,
    pub user_hz: UserHz,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Stat {
    parent: u32,
    pub started: Micros,
    is_zombie: bool,
    /// Also true of a task that has been forked and has not yet started its program.
    pub is_slurmstepd: bool,
    own: CpuTime,
    /// Of the children that it has reaped.
    reaped: CpuTime,
}

impl Stat {
    pub fn parse(text: &str, user_hz: UserHz) -> Option<Self> {
        // The crate slices between the brackets without checking their order or what follows.
        let text = text.trim();
        let (open, close) = (text.find(" (")?, text.rfind(')')?);
        if text.find('(')? != open + 1 || close < open || !text[close..].starts_with(") ") {
            return None;
        }
        let stat = procfs::process::Stat::from_read(text.as_bytes()).ok()?;
        let time = |user: u64, system: u64| CpuTime {
            total: user_hz.time(user.saturating_add(system)),
            system: user_hz.time(system),
        };
        Some(Self {
            parent: stat.ppid.try_into().ok()?,
            started: user_hz.time(stat.starttime),
            is_zombie: stat.state == 'Z',
            is_slurmstepd: stat.comm.starts_with("slurmstepd"),
            own: time(stat.utime, stat.stime),
            reaped: time(stat.cutime.try_into().ok()?, stat.cstime.try_into().ok()?),
        })
    }
}

impl Procfs {
    fn file(&self, pid: u32, name: &str) -> PathBuf {
        self.path.join(format!("{pid}/{name}"))
    }

    pub fn stat(&self, pid: u32) -> Result<Stat, ReadError> {
        read(&self.file(pid, "stat"), |text| {
            Stat::parse(text, self.user_hz)
        })
    }

    /// The job that a slurmstepd serves. No title is read unless the process is root's.
    pub fn job_of_stepd(&self, pid: u32) -> Option<JobId> {
        let is_root = |status: &str| parse::is_run_by_root(status).then_some(());
        read(&self.file(pid, "status"), is_root).ok()?;
        read(&self.file(pid, "cmdline"), parse::job_in_title).ok()
    }
}

struct Process {
    stat: Stat,
    /// The step whose time this is; for a slurmstepd, the step whose tasks it reaps.
    step: Option<CgroupKey>,
    exit_watch: Option<(OwnedFd, Permit)>,
}

/// The processes of one job, and its running totals, which never fall.
#[derive(Default)]
pub struct ProcessTable {
    processes: BTreeMap<u32, Process>,
    /// Time of processes that vanished in the last round, which their parents may yet show.
    unreaped: BTreeMap<Option<CgroupKey>, CpuTime>,
    pub steps: BTreeMap<CgroupKey, CpuTime>,
    pub total: CpuTime,
}

#[derive(Default)]
struct Gain {
    own: CpuTime,
    reaped: CpuTime,
    vanished: CpuTime,
}

impl ProcessTable {
    /// `members` has each process with the step whose cgroup it is in. Returns false if they are
    /// there but none can be read.
    pub fn update(
        &mut self,
        members: &BTreeMap<u32, Option<CgroupKey>>,
        watch: Option<&Watch>,
        pass: &mut Pass,
    ) -> bool {
        let stats = self.read_stats(members, pass);
        if stats.is_empty() && !members.is_empty() {
            return false;
        }
        let mut steps_of = members.clone();
        for (pid, stat) in &stats {
            // Under `freezer`, slurmstepd is in the job's cgroup, not in its step's.
            if let (Some(&Some(step)), Some(None)) = (members.get(pid), members.get(&stat.parent)) {
                steps_of.insert(stat.parent, Some(step));
            }
        }

        let mut gains: BTreeMap<_, Gain> = BTreeMap::new();
        let mut earlier = std::mem::take(&mut self.processes);
        for (&pid, &stat) in &stats {
            let same = |known: &Process| known.stat.started == stat.started;
            let known = earlier
                .get(&pid)
                .is_some_and(same)
                .then(|| earlier.remove(&pid));
            let mut process = known.flatten().unwrap_or(Process {
                stat: Stat::default(),
                step: None,
                exit_watch: None,
            });
            process.step = steps_of.get(&pid).copied().flatten().or(process.step);
            let gain = gains.entry(process.step).or_default();
            gain.own += stat.own.since(process.stat.own);
            gain.reaped += stat.reaped.since(process.stat.reaped);
            process.stat = stat;
            // A task's last interval is in its slurmstepd for only a few milliseconds.
            let grandparent = stats.get(&stat.parent).map(|parent| parent.parent);
            let is_task = grandparent.is_some_and(|pid| !members.contains_key(&pid));
            if is_task && process.exit_watch.is_none() {
                let permit = pass.reader.descriptors.take();
                let exit = |permit| Some((pass.watcher.watch_exit(pid, watch?)?, permit));
                process.exit_watch = permit.and_then(exit);
            }
            self.processes.insert(pid, process);
        }
        for process in earlier.into_values() {
            let vanished = &mut gains.entry(process.step).or_default().vanished;
            *vanished += process.stat.own;
            *vanished += process.stat.reaped;
        }
        self.book(gains);
        true
    }

    /// Parents come before their children, so that a child is never counted both alive and reaped.
    fn read_stats(
        &self,
        members: &BTreeMap<u32, Option<CgroupKey>>,
        pass: &mut Pass,
    ) -> BTreeMap<u32, Stat> {
        // One that has left the cgroup but is not reaped yet still holds its own time.
        let left = self
            .processes
            .keys()
            .filter(|pid| !members.contains_key(pid));
        let mut pids: Vec<_> = members.keys().chain(left).copied().collect();
        pids.sort_by_key(|pid| {
            self.processes
                .get(pid)
                .map_or(Micros(u64::MAX), |p| p.stat.started)
        });
        let mut stats = BTreeMap::new();
        for pid in pids {
            let known = self.processes.get(&pid).map(|process| process.stat);
            let stat = match pass.procfs.stat(pid) {
                Ok(stat) => Some(stat),
                Err(error) if error.is_gone() => None,
                Err(error) => {
                    pass.reader.findings.report(&error, HIDDEN_REMEDY);
                    known
                }
            };
            let belongs = |stat: &Stat| {
                members.contains_key(&pid)
                    || known.is_some_and(|k| k.started == stat.started && stat.is_zombie)
            };
            stats.extend(stat.filter(belongs).map(|stat| (pid, stat)));
        }
        stats
    }

    /// What a parent reaps was counted while the child lived, except for the child's last stretch.
    fn book(&mut self, gains: BTreeMap<Option<CgroupKey>, Gain>) {
        let unreaped = std::mem::take(&mut self.unreaped);
        for (step, mut gain) in gains {
            let reaped = gain
                .reaped
                .since(unreaped.get(&step).copied().unwrap_or_default());
            gain.own += reaped.since(gain.vanished);
            // An orphan is reaped outside the job, so the debt is kept for one round only.
            self.unreaped.insert(step, gain.vanished.since(reaped));
            self.total += gain.own;
            if let Some(step) = step {
                *self.steps.entry(step).or_default() += gain.own;
            }
        }
    }
}

pub fn hidden(what: &str) -> Problem {
    Problem::new(format_args!("{what} cannot be seen"), HIDDEN_REMEDY)
}
