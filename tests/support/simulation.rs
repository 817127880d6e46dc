//! The ledger on a simulated node, sampled every simulated second.

use jobwatt::internals::{
    Books, Config, Ended, Hardware, JobId, Kilohertz, Ledger, Load, Look, Micros, Microwatts,
    Sample, SimNode, StepId, UnixMicros,
};

use super::scrape::{Scrape, snapshot};

pub const BOOT_TIME: UnixMicros = UnixMicros(1_800_000_000_000_000);

pub struct Simulation {
    pub node: SimNode,
    pub ledger: Ledger,
    pub ended: Vec<Ended>,
}

/// Round numbers: 40 W for an idle package of four CPUs, 10 W for a busy CPU, and no dram zone.
pub fn plain_hardware(sockets: u32) -> Hardware {
    Hardware {
        sockets,
        cpus_per_socket: 4,
        idle_watts: [Some(40.0), None],
        busy_watts: [10.0, 0.0],
        system_load: 0.0,
    }
}

pub fn known_idle() -> Config {
    Config {
        idle_power: [Some(Microwatts::from_watts(40)), None],
        ..Config::default()
    }
}

impl Simulation {
    pub fn new(hardware: Hardware, config: Config) -> Self {
        let mut simulation = Self {
            node: SimNode::boot(hardware, BOOT_TIME),
            ledger: Ledger::new(config, Books::default()),
            ended: Vec::new(),
        };
        simulation.node.advance(Micros::from_secs(1));
        simulation.sample(|_| {});
        simulation
    }

    pub fn plain() -> Self {
        Self::new(plain_hardware(1), known_idle())
    }

    pub fn start_job(&mut self, job: u32, cpus: &str) {
        self.node.start_job(JobId(job), &cpus.parse().unwrap());
        self.look();
    }

    pub fn start_step(&mut self, job: u32, step: StepId, cpus: &str, busy: f64) {
        self.start_step_at(job, step, cpus, busy, 2.5);
    }

    pub fn start_step_at(&mut self, job: u32, step: StepId, cpus: &str, busy: f64, gigahertz: f64) {
        let (cpus, clock) = (cpus.parse().unwrap(), Kilohertz((gigahertz * 1e6) as u64));
        self.node
            .start_step(JobId(job), step, Load { cpus, busy, clock });
        self.look();
    }

    pub fn end_step(&mut self, job: u32, step: StepId) {
        self.node.end_step(JobId(job), step);
        self.look();
    }

    pub fn end_job(&mut self, job: u32) {
        self.node.end_job(JobId(job));
        self.look();
    }

    pub fn look(&mut self) {
        let (at, roots) = (self.node.now, self.node.roots());
        self.ledger.observe(&Look { at, roots });
    }

    /// Samples now. `spoil` may change what the ledger is told.
    pub fn sample(&mut self, spoil: impl FnOnce(&mut Sample)) {
        let mut sample = self.node.sample();
        spoil(&mut sample);
        self.ended.extend(self.ledger.account(&sample).ended);
    }

    /// Lets time pass, with a sample at each whole second.
    pub fn run(&mut self, seconds: f64) {
        let until = self.node.now.boot + Micros((seconds * 1e6).round() as u64);
        while self.node.now.boot < until {
            let next = Micros::from_secs(self.node.now.boot.0 / 1_000_000 + 1);
            self.node.advance(next.min(until) - self.node.now.boot);
            if self.node.now.boot == next {
                self.sample(|_| {});
            }
        }
    }

    /// Lets a second pass, and takes a spoilt sample.
    pub fn spoilt_second(&mut self, spoil: impl FnOnce(&mut Sample)) -> Scrape {
        self.node.advance(Micros::from_secs(1));
        self.sample(spoil);
        self.scrape()
    }

    pub fn scrape(&self) -> Scrape {
        let scrape = Scrape::of(&snapshot(self.ledger.accounts(), Vec::new()));
        scrape.assert_balanced();
        scrape
    }

    pub fn after(&mut self, seconds: f64) -> Scrape {
        self.run(seconds);
        self.scrape()
    }
}
