//! Plays measured runs through the real ledger. A *mix* is some runs side by side on one socket,
//! each as a job with its own cores. The socket draws its floor plus the sum of their costs.

use fastrand::Rng;
use jobwatt::internals::{
    CgroupKey, CgroupReading, CgroupState, CgroupUpdate, CpuReading, CpuTime, Domain,
    EnergyCounter, JobId, JobReading, Kilohertz, Ledger, LedgerConfig, LedgerState, Microjoules,
    Micros, Microwatts, Moment, PowerRating, RaplMeterId, RaplMeterView, RootReading, Sample,
    SamplingMode, SocketTraffic, UnixMicros, ZoneId, ZoneReading,
};

use super::tables::{MeasuredMachine, SoloRun, Watts};

/// Samples are as far apart as by default. A mix changes at a sample, as jobs of this size do.
const INTERVAL: Micros = SamplingMode::STEADY_INTERVAL;
/// Each mix runs for this many samples.
pub const SAMPLES_IN_A_MIX: u64 = 6;
/// The standard deviation of the meters' error, as a fraction. It is drawn once for each mix, so
/// that it does not average out over the mix's samples.
const METER_NOISE: f64 = 0.01;
/// The microjoules at which a RAPL counter wraps.
const RANGE: u64 = 262_143_328_850;

/// Which of a table's columns the ledger is shown, beyond CPU time, clock rates and RAPL.
#[derive(Clone, Copy, Default)]
pub struct ShownColumns {
    pub bytes: bool,
    pub core_meters: bool,
}

/// The mean watts that the ledger charged to one job.
#[derive(Clone, Copy)]
pub struct ChargedWatts {
    pub active: Watts,
    pub idle: Watts,
}

impl ChargedWatts {
    pub fn total(self) -> f64 {
        self.active.iter().chain(&self.idle).sum()
    }
}

#[derive(Clone)]
struct PlayedJob {
    id: u32,
    run: SoloRun,
    first_core: u32,
    start: Micros,
}

#[derive(Clone)]
pub struct PlayedNode<'a> {
    machine: &'a MeasuredMachine,
    shown: ShownColumns,
    ledger: Ledger,
    now: Micros,
    joules: Watts,
    busy: Vec<Micros>,
    jobs_cpu_time: Micros,
    jobs: Vec<PlayedJob>,
    last_id: u32,
}

impl<'a> PlayedNode<'a> {
    /// A node that has just booted, and whose ledger knows nothing.
    pub fn boot(machine: &'a MeasuredMachine, shown: ShownColumns) -> Self {
        let config = LedgerConfig {
            interval: INTERVAL,
            linger: Micros::ZERO,
            ..LedgerConfig::default()
        };
        let mut node = Self {
            machine,
            shown,
            ledger: Ledger::new(config, LedgerState::default()),
            now: Micros::from_secs(1),
            joules: [0.0; 2],
            busy: vec![Micros::ZERO; machine.cores as usize],
            jobs_cpu_time: Micros::ZERO,
            jobs: Vec::new(),
            last_id: 0,
        };
        node.sample();
        node
    }

    /// Lets the node sleep for ten seconds, if its table says what it then draws.
    pub fn sleep(&mut self) {
        if let Some(watts) = self.machine.asleep {
            self.replace_jobs(&[]);
            (0..2).for_each(|_| self.pass_an_interval(watts));
        }
    }

    /// Runs a mix in place of the last one, and returns what each of its jobs was charged. With
    /// `noise`, the meters are a little off.
    pub fn play(&mut self, mix: &[&SoloRun], noise: Option<&mut Rng>) -> Vec<ChargedWatts> {
        self.replace_jobs(mix);
        // The sum of twelve uniform numbers is close to normal, with a standard deviation of 1.
        let normal = |random: &mut Rng| (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
        let factor = 1.0 + METER_NOISE * noise.map_or(0.0, normal);
        let watts = [0, 1].map(|domain| {
            let costs: f64 = mix.iter().map(|run| run.cost[domain]).sum();
            (self.machine.floor[domain] + costs) * factor
        });
        // Real jobs last far longer than six samples, so the first, which has no bytes, is not
        // scored.
        self.pass_an_interval(watts);
        let first = self.ledger.snapshot();
        (1..SAMPLES_IN_A_MIX).for_each(|_| self.pass_an_interval(watts));
        let snapshots = [first, self.ledger.snapshot()];
        let charged = |job: &PlayedJob| {
            let [first, last] = snapshots.each_ref().map(|snapshot| {
                let view = snapshot.jobs.iter().find(|view| view.id == JobId(job.id));
                let parts = view.unwrap().usage.total.rapl.energy.by_domain();
                parts.map(Option::unwrap_or_default)
            });
            let watts = |energy: Microjoules| {
                energy.joules() / (SAMPLES_IN_A_MIX - 1) as f64 / INTERVAL.seconds()
            };
            ChargedWatts {
                active: [0, 1].map(|domain| watts(last[domain].active - first[domain].active)),
                idle: [0, 1].map(|domain| watts(last[domain].idle - first[domain].idle)),
            }
        };
        self.jobs.iter().map(charged).collect()
    }

    /// What the ledger publishes of the package's meter, and of the DRAM's if there is one.
    pub fn meters(&self) -> Vec<RaplMeterView> {
        self.ledger.snapshot().meters
    }

    fn replace_jobs(&mut self, mix: &[&SoloRun]) {
        self.jobs.clear();
        let mut first_core = 0;
        for &run in mix {
            self.last_id += 1;
            self.jobs.push(PlayedJob {
                id: self.last_id,
                run: run.clone(),
                first_core,
                start: self.now,
            });
            first_core += run.cores;
        }
        let (at, roots) = (self.moment(), self.roots());
        self.ledger.add_cgroup_update(&CgroupUpdate { at, roots });
    }

    fn pass_an_interval(&mut self, watts: Watts) {
        self.now += INTERVAL;
        self.joules = [0, 1].map(|domain| self.joules[domain] + watts[domain] * INTERVAL.seconds());
        let cores = self.jobs.iter().map(|job| job.run.cores).sum();
        self.jobs_cpu_time += INTERVAL.times(cores);
        (self.busy[..cores as usize].iter_mut()).for_each(|busy| *busy += INTERVAL);
        self.sample();
    }

    fn moment(&self) -> Moment {
        Moment {
            boot: self.now,
            wall: UnixMicros(self.now.0),
        }
    }

    fn roots(&self) -> Vec<RootReading> {
        let cpu_time = |total| {
            let system = Micros::ZERO;
            Some(CpuTime { total, system })
        };
        let job = |job: &PlayedJob| JobReading {
            id: Some(JobId(job.id)),
            sluid: None,
            cgroup: CgroupReading {
                key: CgroupKey(job.id.into()),
                created: job.start,
                cpu: cpu_time((self.now - job.start).times(job.run.cores)),
                cpus: Some((job.first_core..job.first_core + job.run.cores).collect()),
                state: CgroupState::Running,
            },
            summed: false,
            unconfined: false,
            gpus: None,
            memory: Default::default(),
            steps: Vec::new(),
        };
        vec![RootReading {
            key: CgroupKey(0),
            created: Micros::ZERO,
            lists_every_job: true,
            other_jobs: Vec::new(),
            cpu: cpu_time(self.jobs_cpu_time),
            daemons_cpu: cpu_time(Micros::ZERO),
            jobs: self.jobs.iter().map(job).collect(),
        }]
    }

    fn cpu(&self, id: u32) -> CpuReading {
        let job = self
            .jobs
            .iter()
            .find(|job| id < job.first_core + job.run.cores);
        let run = job.map(|job| &job.run);
        let core_watts = run.map_or(0.0, |run| run.core_meter_watts / f64::from(run.cores));
        CpuReading {
            id,
            package: Some(0),
            core: id,
            busy: Some(self.busy[id as usize]),
            clock: run.map(|run| Kilohertz((run.gigahertz * 1e6) as u64)),
            core_power: (self.shown.core_meters).then_some(Microwatts((core_watts * 1e6) as u64)),
        }
    }

    fn zone(&self, index: usize) -> ZoneReading {
        let domain = Domain::ATTRIBUTED[index];
        ZoneReading {
            id: ZoneId {
                meter: RaplMeterId { domain, package: 0 },
                die: 0,
            },
            at: self.now,
            counter: Some(EnergyCounter {
                value: Microjoules((self.joules[index] * 1e6) as u64 % RANGE),
                range: Microjoules(RANGE),
                true_range: None,
                origin: None,
            }),
            rating: PowerRating::default(),
        }
    }

    fn traffic(&self) -> SocketTraffic {
        let of_job = |job: &PlayedJob| {
            let bytes = job.run.gigabytes_per_second * 1e9;
            (CgroupKey(job.id.into()), bytes as u64)
        };
        // resctrl has no figure for the interval in which a job starts.
        let is_counted = |job: &&PlayedJob| self.now - job.start > INTERVAL;
        SocketTraffic {
            package: 0,
            total: self.jobs.iter().map(|job| of_job(job).1).sum(),
            by_job: self.jobs.iter().filter(is_counted).map(of_job).collect(),
        }
    }

    fn sample(&mut self) {
        let domains = 1 + usize::from(self.machine.has_dram_meter);
        let sample = Sample {
            at: self.moment(),
            zones: (0..domains).map(|index| self.zone(index)).collect(),
            cpus: (0..self.machine.cores).map(|id| self.cpu(id)).collect(),
            traffic: Vec::from_iter(self.shown.bytes.then(|| self.traffic())),
            roots: Some(self.roots()),
            ..Sample::default()
        };
        self.ledger.add_sample(&sample);
    }
}
