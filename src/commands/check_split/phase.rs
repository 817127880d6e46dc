//! Runs one phase of `jobwatt check-split`: starts its loads, samples the node, and takes the
//! means.
//!
//! The loads are threads of this process, which are shown as two jobs to the *ledger* (the
//! exporter's accounting) and to the code that measures memory traffic. So the check makes no
//! cgroup, and an exporter that runs beside it counts them as work outside any job.

use anyhow::{Context, Result, bail, ensure};

use super::loads::{LoadKind, RunningLoad};
use crate::ledger::{Ledger, LedgerConfig, LedgerState};
use crate::model::{
    CgroupKey, CgroupReading, CgroupState, CpuSet, CpuTime, Domain, JobId, JobReading,
    LedgerSnapshot, Limits, Micros, Microwatts, RootReading, Sample, Source, SourceStatus, Usage,
};
use crate::probe::guard::ThreadProgress;
use crate::probe::resctrl::TrafficProbe;
use crate::probe::{Probes, clock};

/// The number of sample intervals that are measured in each phase.
pub const SAMPLES: u64 = 10;
/// The samples at a phase's start, which are not used because clocks and temperature are still
/// changing.
const WARM_UP_SAMPLES: u64 = 2;

/// The CPUs of each load, in the order of [`LoadKind::ALL`], or `None` for one that does not run.
pub type PhaseLoads<'a> = [Option<&'a CpuSet>; 2];

/// The means over one phase. Each pair but `meters` has a value for each load.
#[derive(Clone, Default)]
pub struct PhaseMeans {
    /// The power of the package and of its DRAM. `None` if there is no such meter, or it failed.
    pub meters: [Option<Microwatts>; 2],
    /// The power above the floor that jobwatt charged to each load.
    pub load_watts: [f64; 2],
    /// The number of CPUs that each load kept busy.
    pub busy: [f64; 2],
    /// The number of CPUs that everything else on the node kept busy.
    pub others_busy: f64,
    /// The bytes per second that each load read from memory, by its own count.
    pub own_bandwidth: [f64; 2],
    /// The same by resctrl, if that knew them in every interval.
    pub resctrl_bandwidth: [Option<f64>; 2],
}

impl PhaseMeans {
    pub fn all_busy(&self) -> f64 {
        self.busy.iter().sum()
    }
}

pub struct PhaseRunner {
    /// These read the node. One reading of its energy counters (RAPL), CPUs and cgroups is a
    /// *sample*.
    pub probes: Probes,
    /// This is apart from `probes`, because it must follow the loads and not Slurm's jobs.
    pub traffic: Option<TrafficProbe>,
    /// The package that is measured.
    pub package: u32,
    /// The time between samples.
    pub interval: Micros,
    /// For RAPL, clock rates and each other input: by which method it was read at the latest
    /// sample, and whether that worked.
    pub sources: Vec<SourceStatus>,
}

/// The running totals at one sample.
struct PhasePoint {
    sample: Sample,
    ledger: LedgerSnapshot,
    bytes_read: [u64; 2],
}

impl PhaseRunner {
    /// Runs the loads with a new ledger, and measures them. `floors` are those of the package and
    /// of its DRAM, if known. `pause` sleeps, and ends the phase if it fails.
    pub fn run(
        &mut self,
        cpus: PhaseLoads,
        floors: [Option<Microwatts>; 2],
        pause: &mut impl FnMut(Micros) -> Result<()>,
    ) -> Result<PhaseMeans> {
        let start = |index: usize| {
            let load = cpus[index].map(|cpus| RunningLoad::start(LoadKind::ALL[index], cpus));
            (load.transpose())
                .context("cannot start a pinned thread. Run the check outside any job or container")
        };
        let loads = [start(0)?, start(1)?];
        let config = LedgerConfig {
            idle_power: floors,
            ..LedgerConfig::default()
        };
        let mut ledger = Ledger::new(config, LedgerState::default());
        let mut points = Vec::new();
        for index in 0..=WARM_UP_SAMPLES + SAMPLES {
            if index > 0 {
                pause(self.interval)?;
            }
            let sample = self.sample(&loads);
            let bytes_read =
                (loads.each_ref()).map(|l| l.as_ref().map_or(0, RunningLoad::bytes_read));
            ledger.add_sample(&sample);
            points.push(PhasePoint {
                sample,
                ledger: ledger.snapshot(),
                bytes_read,
            });
        }
        self.means(&points[WARM_UP_SAMPLES as usize..])
    }

    fn sample(&mut self, loads: &[Option<RunningLoad>; 2]) -> Sample {
        let observed = self.probes.sample(clock::now(), &ThreadProgress::default());
        let mut sample = observed.sample;
        sample.roots = Some(vec![as_jobs(loads)]);
        self.sources = observed.sources;
        if let Some(probe) = &mut self.traffic {
            let (now, roots) = (sample.at.boot, sample.roots.as_deref());
            let (traffic, status) = probe.read(now, &sample.cpus, roots, &mut Limits::default());
            sample.traffic = traffic;
            self.sources.retain(|s| s.source != Source::MemoryTraffic);
            self.sources.push(status);
        }
        sample
    }

    fn means(&self, points: &[PhasePoint]) -> Result<PhaseMeans> {
        let [first, .., last] = points else {
            bail!("too few samples were taken");
        };
        let (before, after) = (&first.ledger, &last.ledger);
        let time = last.sample.at.boot - first.sample.at.boot;
        // The power of the package and of its DRAM. A meter that missed any of the time has none.
        let meters = Domain::ATTRIBUTED.map(|domain| {
            let [before, after] = [before, after].map(|snapshot| {
                let mut meters = snapshot.meters.iter();
                meters.find(|m| (m.id.domain, m.id.package) == (domain, self.package))
            });
            let (before, after) = before
                .zip(after)
                .filter(|(b, a)| b.total.unmeasured == a.total.unmeasured)?;
            (after.total.energy? - before.total.energy?).per(time)
        });
        ensure!(
            meters[0].is_some_and(|power| !power.is_zero()),
            "there is no RAPL to check with: the counter of package {} stands still or fails. A virtual machine may only pretend to have one",
            self.package
        );
        // For each load, the increase per second of one of its totals.
        let rates = |of: fn(&Usage) -> f64| {
            [0, 1].map(|id| {
                let total = |snapshot: &LedgerSnapshot| {
                    let job = snapshot.jobs.iter().find(|job| job.id == JobId(id));
                    job.map_or(0.0, |job| of(&job.usage.total))
                };
                (total(after) - total(before)) / time.seconds()
            })
        };
        let busy = rates(|usage| usage.cpu.unwrap_or_default().total.seconds());
        let all_busy = after.busy.unwrap_or_default() - before.busy.unwrap_or_default();
        Ok(PhaseMeans {
            meters,
            // `active` is the energy above the floor.
            load_watts: rates(|usage| {
                let domains = usage.rapl.energy.by_domain();
                domains.iter().flatten().map(|p| p.active.joules()).sum()
            }),
            busy,
            others_busy: all_busy.seconds() / time.seconds() - busy[0] - busy[1],
            own_bandwidth: [0, 1].map(|load| {
                (last.bytes_read[load] - first.bytes_read[load]) as f64 / time.seconds()
            }),
            resctrl_bandwidth: [0, 1]
                .map(|load| Some(self.resctrl_bytes(points, CgroupKey(load))? / time.seconds())),
        })
    }

    /// The bytes of one load between the first and the last of `points`.
    fn resctrl_bytes(&self, points: &[PhasePoint], load: CgroupKey) -> Option<f64> {
        let in_interval = |pair: &[PhasePoint]| {
            let (before, after) = (&pair[0].sample, &pair[1].sample);
            let socket = after.traffic.iter().find(|t| t.package == self.package)?;
            let (_, bandwidth) = socket.by_job.iter().find(|(key, _)| *key == load)?;
            Some(*bandwidth as f64 * (after.at.boot - before.at.boot).seconds())
        };
        points.windows(2).map(in_interval).sum()
    }
}

/// Describes the running loads as a cgroup tree, in which each is a job whose id and key are its
/// index. The tree lists every job, and has no cgroups for Slurm's daemons.
fn as_jobs(loads: &[Option<RunningLoad>; 2]) -> RootReading {
    let job = |index: usize| {
        let load = loads[index].as_ref()?;
        Some(JobReading {
            id: Some(JobId(index as u32)),
            sluid: None,
            cgroup: CgroupReading {
                key: CgroupKey(index as u64),
                created: Micros::ZERO,
                cpu: Some(CpuTime {
                    total: load.cpu_time(),
                    ..CpuTime::default()
                }),
                cpus: Some(load.cpus.clone()),
                state: CgroupState::Running,
            },
            summed: false,
            unconfined: false,
            gpus: None,
            memory: Default::default(),
            steps: Vec::new(),
        })
    };
    RootReading {
        key: CgroupKey(0),
        created: Micros::ZERO,
        lists_every_job: true,
        other_jobs: Vec::new(),
        cpu: None,
        daemons_cpu: None,
        jobs: [0, 1].into_iter().filter_map(job).collect(),
    }
}
