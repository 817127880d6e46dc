//! The real probes and ledger over a tree of plain files, on a simulated clock.

use jobwatt::internals::clock::{self, UserHz};
use jobwatt::internals::guard::Pulse;
use jobwatt::internals::{
    Access, Books, Condition, Config, Ended, Kernel, Ledger, Limits, Micros, Moment, Problem,
    Source, Status,
};

use super::scrape::{Scrape, snapshot};
use super::tree::Tree;

pub struct Rig {
    kernel: Kernel,
    pub ledger: Ledger,
    pub now: Micros,
    pub ended: Vec<Ended>,
    pub limits: Limits,
    sources: Vec<Status>,
}

impl Rig {
    /// Takes the first sample. Every step gets a series, however young.
    pub fn new(tree: &Tree) -> Self {
        Self::with(&tree.access())
    }

    pub fn with(access: &Access) -> Self {
        Self::start(access, Books::default(), Micros::from_secs(100_000))
    }

    pub fn resume(tree: &Tree, user_hz: UserHz, books: Books, now: Micros) -> Self {
        Self::start(
            &Access {
                user_hz,
                ..tree.access()
            },
            books,
            now,
        )
    }

    pub fn start(access: &Access, books: Books, now: Micros) -> Self {
        let config = Config {
            min_step_age: Micros::ZERO,
            ..Config::default()
        };
        let mut rig = Self {
            kernel: Kernel::new(access).unwrap(),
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
        let (look, _) = self.kernel.look(at, &Pulse::default()).unwrap();
        self.ledger.observe(&look);
    }

    /// Lets time pass, and samples.
    pub fn pass(&mut self, seconds: f64) {
        let at = self.advance(seconds);
        let mut observed = self.kernel.sample(at, &Pulse::default());
        (observed.sample.zones.iter_mut()).for_each(|zone| zone.at = at.boot);
        (observed.sample.devices.iter_mut()).for_each(|device| device.at = at.boot);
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

    pub fn status(&self, source: Source) -> &Status {
        self.sources.iter().find(|s| s.source == source).unwrap()
    }

    pub fn failure(&self, source: Source) -> Option<&Problem> {
        match &self.status(source).condition {
            Condition::Failing(problem) => Some(problem),
            _ => None,
        }
    }
}
