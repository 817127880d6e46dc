//! The kernel: files in, samples out. Probes go by what directories hold, so a tree of plain files
//! can stand in for a node.

pub mod cgroup;
pub mod clock;
pub mod cpu;
pub mod devices;
pub mod energy;
mod fallback;
mod file;
pub mod frequency;
pub mod guard;
pub mod machine;
pub mod needs;
pub mod perf;
pub mod process;

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::model::{CpuReading, Limits, Look, Micros, Moment, Sample, Source, Status};
use cgroup::CgroupProbe;
use clock::UserHz;
use cpu::CpuProbe;
use devices::Devices;
use energy::Rapl;
use fallback::Ladder;
pub use file::Budget;
use frequency::FrequencyMethod;
use guard::{Guarded, Pulse, hang};
use machine::Processor;
use perf::{KernelPerf, Perf};

/// A sample that takes longer was stalled midway, so its cgroups are not as they were at its time.
const LONGEST_SAMPLE: Micros = Micros::from_secs(5);

#[derive(Clone, Debug)]
pub struct Paths {
    pub sysfs: PathBuf,
    pub procfs: PathBuf,
    pub cgroupfs: PathBuf,
}

impl Paths {
    fn cpus(&self) -> PathBuf {
        self.sysfs.join("devices/system/cpu")
    }
}

/// Where probes find the machine, and what they may use.
#[derive(Clone)]
pub struct Access {
    pub paths: Paths,
    pub is_amd: bool,
    pub user_hz: UserHz,
    pub descriptors: Budget,
    pub perf: Arc<dyn Perf>,
    /// The best to try.
    pub frequency: FrequencyMethod,
    pub core_meters: bool,
    pub devices: devices::Choice,
}

impl Access {
    /// To everything that the machine has.
    pub fn new(paths: Paths, processor: &Processor, descriptors: Budget) -> Self {
        Self {
            paths,
            is_amd: processor.is_amd,
            user_hz: UserHz::of_this_machine(),
            descriptors,
            perf: Arc::new(KernelPerf),
            frequency: FrequencyMethod::default(),
            core_meters: true,
            devices: devices::Choice::default(),
        }
    }
}

/// A sample, and how taking it went.
#[derive(Clone, Debug)]
pub struct Observation {
    pub sample: Sample,
    pub sources: Vec<Status>,
    pub limits: Limits,
    /// When a new cgroup should be looked at again.
    pub follow_up: Option<Micros>,
}

/// All probes together.
pub struct Kernel {
    energy: Rapl,
    devices: Devices,
    cpus: Guarded<CpuProbe>,
    /// Without their times, for while `/proc/stat` hangs.
    last_cpus: Mutex<Vec<CpuReading>>,
    frequency: Guarded<Ladder>,
    cores: Guarded<Ladder>,
    cgroups: Guarded<CgroupProbe>,
    bell: Arc<OwnedFd>,
}

impl Kernel {
    pub fn new(access: &Access) -> io::Result<Self> {
        let cgroups = CgroupProbe::new(access)?;
        Ok(Self {
            energy: Rapl::new(access),
            devices: Devices::new(access),
            cpus: Guarded::new(CpuProbe::new(access)),
            last_cpus: Mutex::default(),
            frequency: Guarded::new(frequency::ladder(access)),
            cores: Guarded::new(energy::cores::ladder(access)),
            bell: cgroups.bell(),
            cgroups: Guarded::new(cgroups),
        })
    }

    /// Becomes readable when [`Self::look`] has something to do.
    pub fn bell(&self) -> &OwnedFd {
        &self.bell
    }

    fn last_cpus(&self) -> MutexGuard<'_, Vec<CpuReading>> {
        self.last_cpus
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn sample(&self, at: Moment, pulse: &Pulse) -> Observation {
        let hung = |source, what| Status::present(source, "none", Some(hang(what)));
        let mut limits = Limits::default();
        let (began, suspended) = (clock::since_boot(), clock::suspended());
        self.devices.ask(at.boot, pulse);
        let (zones, rapl) = self.energy.read(at.boot, pulse, &mut limits);

        let (mut cpus, cpu) = match self.cpus.with(pulse, |probe| probe.read(at.boot)) {
            Some((cpus, findings)) => {
                limits.extend(findings.limits);
                let untimed = cpus.iter().map(|&cpu| CpuReading { busy: None, ..cpu });
                self.last_cpus().splice(.., untimed);
                (
                    cpus,
                    Status::present(Source::Cpu, "proc_stat", findings.problem),
                )
            }
            None => (
                self.last_cpus().clone(),
                hung(Source::Cpu, "reading /proc/stat"),
            ),
        };
        let cores = (self.cores)
            .with(pulse, |ladder| ladder.read(&mut cpus, at.boot, &mut limits))
            .unwrap_or_else(|| hung(Source::CoreEnergy, "reading the cores' meters"));
        let frequency = (self.frequency)
            .with(pulse, |ladder| ladder.read(&mut cpus, at.boot, &mut limits))
            .unwrap_or_else(|| hung(Source::Frequency, "reading clock rates"));
        let ((roots, cgroup), step_clocks, follow_up) = (self.cgroups)
            .with(pulse, |probe| {
                let sample = probe.sample(at, &cpus, &mut limits);
                (sample, probe.step_clocks(), probe.follow_up())
            })
            .unwrap_or_else(|| ((None, hung(Source::Cgroup, "reading cgroups")), None, None));
        let roots = roots.filter(|_| clock::since_boot() - began <= LONGEST_SAMPLE);
        let frequency =
            fallback::topped(frequency, FrequencyMethod::AperfCgroup.name(), step_clocks);

        let mut sources = vec![rapl, cgroup, cpu, frequency, cores];
        let devices = self
            .devices
            .collect(at.boot, pulse, &mut sources, &mut limits);
        Observation {
            sample: Sample {
                at,
                suspended,
                zones,
                devices,
                cpus,
                roots,
            },
            sources,
            limits,
            follow_up,
        }
    }

    /// Reads the cgroups that have changed, and says when to look again. `None` if they hang.
    pub fn look(&self, at: Moment, pulse: &Pulse) -> Option<(Look, Option<Micros>)> {
        self.cgroups.with(pulse, |probe| {
            let roots = probe.look(at);
            (Look { at, roots }, probe.follow_up())
        })
    }
}
