//! The state that all the code which reads cgroups shares: the current time, the inotify watcher,
//! the limits on jobs and steps, and the problems met so far.
//!
//! One context lasts as long as jobwatt follows Slurm's cgroups. It serves both for samples, which
//! read every job, and for cgroup updates between samples, which read only the
//! jobs that have changed.

use std::io;
use std::path::Path;

use super::paging::VmStat;
use super::procfs::Procfs;
use super::watch::{DirectoryWatch, DirectoryWatcher};
use crate::model::{CpuSet, Limit, Micros, Moment, SamplingMode};
use crate::probe::config::{FrequencyMethod, ProbeConfig};
use crate::probe::file::{FileReader, ReadError};
use crate::probe::frequency::StepClocks;
use crate::probe::hotplug::OnlineCpus;
use crate::probe::permits::{Permit, PermitPool};

const MAX_JOBS: usize = 8_192;
const MAX_STEPS: usize = 32_768;

pub struct ReadContext {
    /// When the current sample or update began.
    pub now: Moment,
    /// The time since boot at which the previous sample or update began.
    pub previous: Micros,
    /// False during a cgroup update.
    pub is_sample: bool,
    /// Whether this is the first read since jobwatt started.
    pub is_first: bool,
    pub online: OnlineCpus,
    /// Whether the online CPUs have changed since the last sample, which changes cpusets.
    pub has_hotplug: bool,
    pub mode: SamplingMode,
    /// The CPUs of the steps that have ended lately.
    pub handed_over: CpuSet,
    pub reader: FileReader,
    pub watcher: DirectoryWatcher,
    pub procfs: Procfs,
    pub vmstat: VmStat,
    /// Each job that is kept track of holds one permit, so their number is bounded.
    pub job_permits: PermitPool,
    /// The same for steps.
    pub step_permits: PermitPool,
    /// The perf counters that measure each step's clock rate. `None` if `--frequency.source` rules
    /// them out.
    pub clocks: Option<StepClocks>,
}

impl ReadContext {
    pub fn new(config: &ProbeConfig) -> io::Result<Self> {
        let counts_steps = config.frequency == FrequencyMethod::AperfCgroup;
        Ok(Self {
            now: Moment::default(),
            previous: Micros::ZERO,
            is_sample: true,
            is_first: true,
            online: OnlineCpus::default(),
            has_hotplug: false,
            mode: config.mode,
            handed_over: CpuSet::default(),
            reader: FileReader::new(config.descriptors.clone()),
            watcher: DirectoryWatcher::new()?,
            procfs: Procfs {
                path: config.paths.procfs.clone(),
                user_hz: config.user_hz,
            },
            vmstat: VmStat::new(&config.paths.procfs),
            job_permits: PermitPool::new(MAX_JOBS),
            step_permits: PermitPool::new(MAX_STEPS),
            clocks: counts_steps.then(|| StepClocks::new(config)),
        })
    }

    /// Notes a failed read. At the next sample, jobwatt reports that its reading of cgroups is
    /// failing.
    pub fn report(&mut self, error: &ReadError) {
        let remedy = match error.is_denied() {
            true => "Run jobwatt as a user who can read Slurm's cgroups.",
            false => "That figure is left out until it can be read. Check --path.cgroupfs.",
        };
        self.reader.issues.report(error, remedy);
    }

    pub fn report_unless_gone(&mut self, error: &ReadError) {
        if !error.is_gone() {
            self.report(error);
        }
    }

    /// Returns `permit` unchanged. If it is `None`, the pool had none left, and `limit` is noted as
    /// reached for the log and the metrics.
    pub fn permit_or_note(&mut self, permit: Option<Permit>, limit: Limit) -> Option<Permit> {
        if permit.is_none() {
            self.reader.issues.limits.insert(limit);
        }
        permit
    }

    pub fn watch(&mut self, directory: &Path) -> Option<DirectoryWatch> {
        self.watcher
            .watch(directory, &mut self.reader.issues.limits)
    }
}
