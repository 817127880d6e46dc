//! The kernel: files in, samples out. Probes go by what directories hold, so a tree of plain files
//! can stand in for a node.

pub mod cgroup;
pub mod clock;
pub mod cpu;
pub mod energy;
mod file;
mod frequency;
pub mod guard;
pub mod machine;
pub mod process;

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::model::{CpuReading, Limits, Look, Micros, Sample, Source, Status};
use cgroup::CgroupProbe;
use clock::UserHz;
use cpu::CpuProbe;
use energy::Powercap;
pub use file::Budget;
use frequency::FrequencyProbe;
use guard::{Guarded, Pulse, hang};
use machine::Processor;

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
    energy: Powercap,
    cpus: Guarded<CpuProbe>,
    /// Without their times, for while `/proc/stat` hangs.
    last_cpus: Mutex<Vec<CpuReading>>,
    frequency: Guarded<FrequencyProbe>,
    cgroups: Guarded<CgroupProbe>,
    bell: Arc<OwnedFd>,
}

impl Kernel {
    pub fn new(
        paths: &Paths,
        processor: &Processor,
        user_hz: UserHz,
        descriptors: Budget,
    ) -> io::Result<Self> {
        let cgroups = CgroupProbe::new(paths, user_hz, descriptors.clone())?;
        Ok(Self {
            energy: Powercap::new(paths, processor.is_amd, descriptors.clone()),
            cpus: Guarded::new(CpuProbe::new(paths, user_hz, descriptors.clone())),
            last_cpus: Mutex::default(),
            frequency: Guarded::new(FrequencyProbe::new(paths, descriptors)),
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

    pub fn sample(&self, pulse: &Pulse) -> Observation {
        let hung = |source, what| Status::present(source, "none", Some(hang(what)));
        let mut limits = Limits::default();
        let (at, suspended) = (clock::now(), clock::suspended());
        let (zones, rapl) = self.energy.read(pulse, &mut limits);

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
        let frequency = (self.frequency)
            .with(pulse, |probe| probe.read(&mut cpus, at.boot, &mut limits))
            .unwrap_or_else(|| hung(Source::Frequency, "reading clock rates"));
        let ((roots, cgroup), follow_up) = (self.cgroups)
            .with(pulse, |probe| {
                (probe.sample(at, &mut limits), probe.follow_up())
            })
            .unwrap_or_else(|| ((None, hung(Source::Cgroup, "reading cgroups")), None));

        Observation {
            sample: Sample {
                at,
                suspended,
                zones,
                cpus,
                roots,
            },
            sources: vec![rapl, cgroup, cpu, frequency],
            limits,
            follow_up,
        }
    }

    /// Reads the cgroups that have changed, and says when to look again. `None` if they hang.
    pub fn look(&self, pulse: &Pulse) -> Option<(Look, Option<Micros>)> {
        self.cgroups.with(pulse, |probe| {
            let at = clock::now();
            let roots = probe.look(at);
            (Look { at, roots }, probe.follow_up())
        })
    }
}
