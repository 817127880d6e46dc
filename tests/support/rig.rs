//! The real probes and ledger over a tree of plain files, on a simulated clock.

use jobwatt::internals::cgroup::CgroupProbe;
use jobwatt::internals::clock::{self, UserHz};
use jobwatt::internals::guard::Pulse;
use jobwatt::internals::machine::Processor;
use jobwatt::internals::{
    Books, Budget, Condition, Config, Ended, Kernel, Ledger, Limits, Look, Micros, Moment, Paths,
    Problem, Source, Status,
};

use super::scrape::{Scrape, snapshot};
use super::tree::Tree;

pub struct Rig {
    kernel: Kernel,
    /// Apart from the kernel, so that it runs on the simulated clock too.
    cgroups: CgroupProbe,
    pub ledger: Ledger,
    pub now: Micros,
    pub ended: Vec<Ended>,
    pub limits: Limits,
    sources: Vec<Status>,
}

impl Rig {
    /// Takes the first sample. Every step gets a series, however young.
    pub fn new(tree: &Tree) -> Self {
        Self::resume(
            tree,
            UserHz(100),
            Books::default(),
            Micros::from_secs(100_000),
        )
    }

    pub fn resume(tree: &Tree, user_hz: UserHz, books: Books, now: Micros) -> Self {
        let (paths, descriptors) = (tree.paths(), Budget::new(200));
        let without_cgroups = Paths {
            cgroupfs: tree.path("nowhere"),
            ..tree.paths()
        };
        let config = Config {
            min_step_age: Micros::ZERO,
            ..Config::default()
        };
        let processor = Processor::read(&paths);
        let mut rig = Self {
            kernel: Kernel::new(&without_cgroups, &processor, user_hz, descriptors.clone())
                .unwrap(),
            cgroups: CgroupProbe::new(&paths, user_hz, descriptors).unwrap(),
            ledger: Ledger::new(config, books),
            now,
            ended: Vec::new(),
            limits: Limits::default(),
            sources: Vec::new(),
        };
        rig.pass(0.0);
        rig
    }

    fn advance(&mut self, seconds: f64) -> Moment {
        self.now += Micros((seconds * 1e6) as u64);
        let (boot, wall) = (self.now, clock::now().wall);
        Moment { boot, wall }
    }

    /// Lets time pass, and looks at what has changed.
    pub fn look(&mut self, seconds: f64) {
        let at = self.advance(seconds);
        let roots = self.cgroups.look(at);
        self.ledger.observe(&Look { at, roots });
    }

    /// Lets time pass, and samples.
    pub fn pass(&mut self, seconds: f64) {
        let at = self.advance(seconds);
        let mut observed = self.kernel.sample(&Pulse::default());
        let (roots, status) = self.cgroups.sample(at, &mut self.limits);
        (observed.sample.at, observed.sample.roots) = (at, roots);
        observed
            .sample
            .zones
            .iter_mut()
            .for_each(|zone| zone.at = at.boot);
        observed
            .sources
            .retain(|status| status.source != Source::Cgroup);
        observed.sources.push(status);
        self.sources = observed.sources;
        self.limits.extend(observed.limits);
        self.ended
            .extend(self.ledger.account(&observed.sample).ended);
    }

    pub fn scrape(&self) -> Scrape {
        let scrape = Scrape::of(&snapshot(self.ledger.accounts(), self.sources.clone()));
        scrape.assert_balanced();
        scrape
    }

    pub fn after(&mut self, seconds: f64) -> Scrape {
        self.pass(seconds);
        self.scrape()
    }

    pub fn failure(&self, source: Source) -> Option<&Problem> {
        match &self
            .sources
            .iter()
            .find(|status| status.source == source)?
            .condition
        {
            Condition::Failing(problem) => Some(problem),
            _ => None,
        }
    }
}
