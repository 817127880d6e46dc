//! `jobwatt check-split`: how well this hardware's energy is split between two jobs.
//!
//! The loads are threads of this process, shown to the real ledger as two jobs. So the check makes
//! no cgroup, and an exporter that runs beside it books them as `system`.

mod loads;
mod verdict;

use std::collections::BTreeMap;
use std::thread::sleep;

use anyhow::{Context, Result, bail, ensure};
use rustix::thread::sched_getaffinity;

use crate::ledger::{Books, Config, Ledger};
use crate::model::{
    Accounts, CgroupKey, CgroupReading, Condition, CpuReading, CpuSet, CpuTime, Domain, JobId,
    JobReading, Micros, Microwatts, Occupancy, RootReading, Sample, Source, Status, Usage,
};
use crate::probe::guard::Pulse;
use crate::probe::{Kernel, clock};
use loads::{Kind, Load};
pub use verdict::Verdict;
use verdict::{Phase, Row};

const KINDS: [Kind; 2] = [Kind::Arithmetic, Kind::Memory];
/// Samples in each phase, after those in which clocks and temperature settle.
const SAMPLES: u64 = 10;
const SETTLING_SAMPLES: u64 = 2;

pub struct SplitCheck {
    kernel: Kernel,
    package: u32,
    cpus: [CpuSet; 2],
    interval: Micros,
    sources: Vec<Status>,
}

impl SplitCheck {
    /// Fails if this node cannot be checked.
    pub fn prepare(kernel: Kernel, phase: Micros) -> Result<Self> {
        let first = kernel.sample(clock::now(), &Pulse::default());
        let rapl = first.sources.iter().find(|s| s.source == Source::Rapl);
        if let Some(Condition::Absent(why) | Condition::Failing(why)) = rapl.map(|s| &s.condition) {
            bail!("there is no RAPL to check with: {why}");
        }
        let jobs = first.sample.roots.iter().flatten().flat_map(|r| &r.jobs);
        ensure!(
            jobs.into_iter()
                .all(|job| job.cgroup.state == Occupancy::Empty),
            "Slurm jobs are running here, which would spoil the check and be slowed by it. Drain the node first"
        );
        let (package, cpus) = choose_cpus(&first.sample)?;
        Ok(Self {
            kernel,
            package,
            cpus,
            interval: Micros(phase.0 / SAMPLES),
            sources: first.sources,
        })
    }

    /// `announce` is told of each phase as it begins.
    pub fn run(mut self, announce: impl Fn(&str)) -> Result<Verdict> {
        announce("idle");
        let idle = self.phase([false; 2], [None; 2])?;
        let mut alone = Vec::new();
        for (index, kind) in KINDS.into_iter().enumerate() {
            announce(&format!("{} alone", kind.name()));
            alone.push(self.phase([index == 0, index == 1], idle.meters)?);
        }
        announce("both together");
        let together = self.phase([true; 2], idle.meters)?;
        let row = |index: usize| Row {
            name: KINDS[index].name(),
            cpus: self.cpus[index].clone(),
            alone: alone[index].watts() - idle.watts(),
            together: together.jobs[index],
            busy: together.busy[index],
        };
        Verdict::new(
            self.package,
            [row(0), row(1)],
            [&idle, &alone[0], &alone[1], &together],
            &self.sources,
        )
    }

    fn phase(&mut self, running: [bool; 2], idle_power: [Option<Microwatts>; 2]) -> Result<Phase> {
        let start =
            |index: usize| running[index].then(|| Load::start(KINDS[index], &self.cpus[index]));
        let [first, second] = [0, 1].map(|index| start(index).transpose());
        let cannot = "cannot start a pinned thread. Run the check outside any job or container";
        let loads = [first.context(cannot)?, second.context(cannot)?];
        let config = Config {
            idle_power,
            ..Config::default()
        };
        let mut ledger = Ledger::new(config, Books::default());
        let mut accounts = Vec::new();
        for _ in 0..=SETTLING_SAMPLES + SAMPLES {
            let mut observed = self.kernel.sample(clock::now(), &Pulse::default());
            observed.sample.roots = Some(vec![self.as_jobs(&loads)]);
            ledger.account(&observed.sample);
            accounts.push((observed.sample.at.boot, ledger.accounts()));
            self.sources = observed.sources;
            sleep(self.interval.into());
        }
        let [(began, before), .., (ended, after)] = &accounts[SETTLING_SAMPLES as usize..] else {
            bail!("too few samples were taken");
        };
        self.measure(before, after, *ended - *began)
    }

    fn as_jobs(&self, loads: &[Option<Load>; 2]) -> RootReading {
        let job = |index: usize| {
            let total = loads[index].as_ref()?.cpu_time();
            Some(JobReading {
                id: Some(JobId(index as u32)),
                sluid: None,
                cgroup: CgroupReading {
                    key: CgroupKey(index as u64),
                    born: Micros::ZERO,
                    cpu: Some(CpuTime {
                        total,
                        ..CpuTime::default()
                    }),
                    cpus: Some(self.cpus[index].clone()),
                    state: Occupancy::Running,
                },
                summed: false,
                unconfined: false,
                steps: Vec::new(),
            })
        };
        RootReading {
            key: CgroupKey(0),
            born: Micros::ZERO,
            whole: true,
            cpu: None,
            helpers: None,
            jobs: [0, 1].into_iter().filter_map(job).collect(),
        }
    }

    fn measure(&self, before: &Accounts, after: &Accounts, time: Micros) -> Result<Phase> {
        let meters = Domain::SHARED.map(|domain| {
            let [before, after] = [before, after].map(|accounts| {
                let mut meters = accounts.meters.iter();
                meters.find(|m| (m.id.domain, m.id.package) == (domain, self.package))
            });
            let (before, after) = before
                .zip(after)
                .filter(|(b, a)| b.unmeasured == a.unmeasured)?;
            (after.energy? - before.energy?).per(time)
        });
        ensure!(
            meters[0].is_some_and(|power| !power.is_zero()),
            "there is no RAPL to check with: the counter of package {} stands still or fails. A virtual machine may only pretend to have one",
            self.package
        );
        let rates = |of: fn(&Usage) -> f64| {
            [0, 1].map(|id| {
                let total = |accounts: &Accounts| {
                    let job = accounts.jobs.iter().find(|job| job.id == JobId(id));
                    job.map_or(0.0, |job| of(&job.figures.usage))
                };
                (total(after) - total(before)) / time.seconds()
            })
        };
        let busy = rates(|usage| usage.cpu.unwrap_or_default().total.seconds());
        let all_busy = after.busy.unwrap_or_default() - before.busy.unwrap_or_default();
        Ok(Phase {
            meters,
            jobs: rates(|usage| {
                usage
                    .energy
                    .iter()
                    .flatten()
                    .map(|p| p.active.joules())
                    .sum()
            }),
            busy,
            others_busy: all_busy.seconds() / time.seconds() - busy[0] - busy[1],
        })
    }
}

/// One thread on each of a quarter of a package's cores, for each load. With more, the turbo
/// clock would differ too much between alone and together.
fn choose_cpus(sample: &Sample) -> Result<(u32, [CpuSet; 2])> {
    let allowed = sched_getaffinity(None).context("cannot tell on which CPUs this may run")?;
    let is_usable = |cpu: &&CpuReading| {
        let id = cpu.id as usize;
        cpu.core == cpu.id && id < rustix::thread::CpuSet::MAX_CPU && allowed.is_set(id)
    };
    let mut packages: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
    for cpu in sample.cpus.iter().filter(is_usable) {
        let package = cpu.package.unwrap_or(0);
        packages.entry(package).or_default().push(cpu.id);
    }
    let (package, cores) = (packages.into_iter().find(|(_, cores)| cores.len() >= 2))
        .context("the check needs two cores of one package. Run it outside any job or container")?;
    // From the end, because the first CPUs take the most interrupts.
    let mut sets = cores.rchunks((cores.len() / 4).max(1));
    let sets = [(); 2].map(|()| sets.next().into_iter().flatten().copied().collect());
    Ok((package, sets))
}
