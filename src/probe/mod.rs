//! Reads the kernel and device drivers, and gives samples of raw counters. A sample is one reading
//! of everything. No energy is attributed to jobs here.
//!
//! A probe is the code that reads one source, such as RAPL (the processors' energy counters, each
//! of which is a *zone*), the CPUs, Slurm's cgroups or the *devices*, which are GPUs and meters for
//! the whole node. A *root* is the cgroup that holds one slurmd's jobs.
//!
//! Probes go by what directories hold, never by file system type or kernel version, so a tree of
//! plain files can stand in for a node. If a probe hangs, the sampling thread is replaced, and
//! [`SkipIfStuck`] makes the new thread pass over that probe. The thread's `progress` is how the
//! hang is noticed.

mod affinity;
pub mod capabilities;
pub mod cgroup;
pub mod clock;
mod config;
pub mod counter_schedule;
pub mod cpu;
pub mod devices;
pub mod energy;
mod fallback;
mod file;
pub mod frequency;
pub mod gpu_allocations;
pub mod guard;
mod hotplug;
pub mod machine;
mod paths;
pub mod perf;
mod permits;
pub mod process;
pub mod resctrl;
mod retry;
mod stuck_counters;
mod unusable;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::model::{
    CgroupUpdate, CpuReading, CpuSet, Limits, Micros, Moment, Problem, RootReading, Sample,
    SocketTraffic, Source, SourceStatus,
};
use affinity::OwnAffinity;
use cgroup::CgroupProbe;
pub use config::ProbeConfig;
use counter_schedule::CounterSchedule;
use cpu::CpuProbe;
use devices::DeviceProbe;
use energy::RaplProbe;
use fallback::FallbackChain;
use gpu_allocations::GpuAllocationProbe;
use guard::{SkipIfStuck, ThreadProgress, hang_problem};
pub use paths::Paths;
#[cfg(feature = "internals")]
pub use permits::PermitPool;
use resctrl::TrafficProbe;

/// A sample that takes longer was stalled midway. Its cgroups are then left out, because they were
/// read long after the sample's timestamp.
const LONGEST_SAMPLE: Micros = Micros::from_secs(5);

/// A sample, with the status of each source that went into it.
#[derive(Clone, Debug)]
pub struct Observation {
    pub sample: Sample,
    pub sources: Vec<SourceStatus>,
    /// Which of jobwatt's own limits were reached, such as that on the number of jobs.
    pub limits: Limits,
    /// The time since boot at which to call [`Probes::update_cgroups`] even if nothing has changed.
    pub next_update: Option<Micros>,
}

/// All probes together.
pub struct Probes {
    rapl: RaplProbe,
    devices: DeviceProbe,
    cpus: SkipIfStuck<CpuProbe>,
    /// The CPUs of the last good read, without their busy times. They stand in while `/proc/stat`
    /// hangs.
    last_cpus: Mutex<Vec<CpuReading>>,
    /// Says which CPUs the next two may interrupt. Nothing is read under this lock.
    counter_schedule: Mutex<CounterSchedule>,
    /// Fills in each CPU's clock rate. A chain uses the best of several methods that works.
    frequency: SkipIfStuck<FallbackChain>,
    /// Fills in the power of each CPU's core. Only some processors have a meter in each core.
    cores: SkipIfStuck<FallbackChain>,
    cgroups: SkipIfStuck<CgroupProbe>,
    /// This can hang, because Slurm's configuration may be on a shared file system.
    gpu_allocations: SkipIfStuck<GpuAllocationProbe>,
    /// The error is the source's status while it is turned off.
    traffic: Result<SkipIfStuck<TrafficProbe>, SourceStatus>,
    /// Whether the last sample was taken without `traffic`, because that hung.
    has_skipped_traffic: AtomicBool,
    /// This too reads Slurm's configuration.
    affinity: SkipIfStuck<Option<OwnAffinity>>,
    change_fd: Arc<OwnedFd>,
}

impl Probes {
    pub fn new(config: &ProbeConfig) -> io::Result<Self> {
        let cgroups = CgroupProbe::new(config)?;
        Ok(Self {
            rapl: RaplProbe::new(config),
            devices: DeviceProbe::new(&config.paths, &config.devices, config.mode)?,
            counter_schedule: Mutex::new(CounterSchedule::new(
                config.mode,
                config.isolated.clone(),
            )),
            affinity: SkipIfStuck::new(
                (config.affinity_from.clone())
                    .and_then(|conf| OwnAffinity::new(&config.paths, conf)),
            ),
            cpus: SkipIfStuck::new(CpuProbe::new(config)),
            last_cpus: Mutex::default(),
            frequency: SkipIfStuck::new(frequency::chain(config)),
            cores: SkipIfStuck::new(energy::cores::chain(config)),
            traffic: (TrafficProbe::new(config).map(SkipIfStuck::new))
                .ok_or_else(resctrl::turned_off),
            has_skipped_traffic: AtomicBool::new(false),
            change_fd: cgroups.change_fd(),
            cgroups: SkipIfStuck::new(cgroups),
            gpu_allocations: SkipIfStuck::new(GpuAllocationProbe::new(
                &config.devices.gpu_allocations,
            )),
        })
    }

    /// Becomes readable when [`Self::update_cgroups`] has something to do.
    pub fn change_fd(&self) -> &OwnedFd {
        &self.change_fd
    }

    /// An eventfd that is written to when a GPU has a new process between two samples.
    pub fn gpu_process_fd(&self) -> &OwnedFd {
        self.devices.gpu_process_fd()
    }

    fn counter_schedule(&self) -> MutexGuard<'_, CounterSchedule> {
        (self.counter_schedule.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    fn last_cpus(&self) -> MutexGuard<'_, Vec<CpuReading>> {
        self.last_cpus
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads every source once. `at` becomes the sample's timestamp.
    pub fn sample(&self, at: Moment, progress: &ThreadProgress) -> Observation {
        // A source's status names the method by which it is read, which is `none` for one that
        // hangs.
        let hung = |source, what| SourceStatus::present(source, "none", Some(hang_problem(what)));
        let mut limits = Limits::default();
        let (began, suspended) = (clock::since_boot(), clock::suspended());
        // Devices are read on threads of their own meanwhile, and collected at the end.
        self.devices.request(at.boot, progress);
        let (zones, rapl) = self.rapl.read(at.boot, progress, &mut limits);

        let (mut cpus, cpu) = match self.cpus.with(progress, |probe| probe.read(at.boot)) {
            Some((cpus, issues)) => {
                limits.extend(issues.limits);
                let without_times = cpus.iter().map(|&cpu| CpuReading { busy: None, ..cpu });
                self.last_cpus().splice(.., without_times);
                (
                    cpus,
                    SourceStatus::present(Source::Cpu, "proc_stat", issues.problem),
                )
            }
            None => (
                self.last_cpus().clone(),
                hung(Source::Cpu, "reading /proc/stat"),
            ),
        };
        let handed_over = (self.cgroups).with(progress, CgroupProbe::take_handed_over_cpus);
        let skipped = match progress.is_abandoned() {
            true => CpuSet::default(),
            false => {
                (self.counter_schedule()).begin_sample(at, &cpus, &handed_over.unwrap_or_default())
            }
        };
        let cores = (self.cores)
            .with(progress, |chain| {
                chain.read(&mut cpus, at.boot, &skipped, &mut limits)
            })
            .unwrap_or_else(|| hung(Source::CoreEnergy, "reading the cores' meters"));
        let frequency = (self.frequency)
            .with(progress, |chain| {
                chain.read(&mut cpus, at.boot, &skipped, &mut limits)
            })
            .unwrap_or_else(|| hung(Source::Frequency, "reading clock rates"));
        if !progress.is_abandoned() {
            self.counter_schedule().end_sample(&mut cpus);
        }
        let ((roots, cgroup), step_counters, next_update) = (self.cgroups)
            .with(progress, |probe| {
                let sample = probe.sample(at, &cpus, &skipped, &mut limits);
                (sample, probe.end_step_clocks_sample(), probe.next_update())
            })
            .unwrap_or_else(|| ((None, hung(Source::Cgroup, "reading cgroups")), None, None));
        let mut roots = roots.filter(|_| clock::since_boot() - began <= LONGEST_SAMPLE);
        // Clock rates are also measured for each step, by perf counters that are read with the
        // cgroups. `step_counters` says whether those work.
        let frequency = frequency::status_with_steps(frequency, step_counters);
        let (traffic, memory) = self
            .read_traffic(at.boot, &cpus, roots.as_deref(), progress, &mut limits)
            .unwrap_or_else(|| (Vec::new(), hung(Source::MemoryTraffic, "using resctrl")));

        let mut sources = vec![rapl, cgroup, cpu, frequency, cores, memory];
        let devices = self
            .devices
            .collect(at.boot, progress, &mut sources, &mut limits);
        let allocations = (self.gpu_allocations)
            .with(progress, |probe| {
                probe.sample(roots.as_deref_mut(), &devices)
            })
            .unwrap_or_else(|| Some(hung(Source::GpuProlog, "reading Slurm's configuration")));
        sources.extend(allocations);
        self.affinity.with(progress, |affinity| {
            affinity.iter_mut().for_each(|it| it.update(at.boot, &cpus));
        });
        Observation {
            sample: Sample {
                traffic,
                at,
                suspended,
                zones,
                devices,
                cpus,
                roots,
            },
            sources,
            limits,
            next_update,
        }
    }

    /// Returns `None` if resctrl hangs.
    fn read_traffic(
        &self,
        now: Micros,
        cpus: &[CpuReading],
        roots: Option<&[RootReading]>,
        progress: &ThreadProgress,
        limits: &mut Limits,
    ) -> Option<(Vec<SocketTraffic>, SourceStatus)> {
        let traffic = match &self.traffic {
            Ok(traffic) => traffic,
            Err(turned_off) => return Some((Vec::new(), turned_off.clone())),
        };
        let has_skipped = self.has_skipped_traffic.swap(true, Relaxed);
        let read = traffic.with(progress, |probe| {
            if has_skipped {
                probe.skip_interval();
            }
            probe.read(now, cpus, roots, limits)
        })?;
        self.has_skipped_traffic.store(false, Relaxed);
        Some(read)
    }

    /// Removes the resctrl groups and logs out of the BMC, since groups and sessions would outlive
    /// the process. Call it after the last sample. Returns why a session may have been left open.
    pub fn stop(&self, progress: &ThreadProgress) -> Vec<Problem> {
        if let Ok(traffic) = &self.traffic {
            traffic.with(progress, TrafficProbe::stop);
        }
        self.devices.stop()
    }

    /// Between samples, reads the cgroups that have changed. The second value is the time since
    /// boot at which to call it again even without a change. Returns
    /// `None` if reading cgroups hangs.
    pub fn update_cgroups(
        &self,
        at: Moment,
        progress: &ThreadProgress,
    ) -> Option<(CgroupUpdate, Option<Micros>)> {
        let (mut roots, next_update) =
            (self.cgroups).with(progress, |probe| (probe.update(at), probe.next_update()))?;
        (self.gpu_allocations).with(progress, |probe| probe.update(&mut roots));
        (!progress.is_abandoned()).then_some((CgroupUpdate { at, roots }, next_update))
    }
}
