//! Runs the real probes and the real ledger in the test's own process, on a tree of plain files
//! that stands in for /sys and /proc. Time passes only when the test says so.

use jobwatt::internals::clock::{self, UserHz};
use jobwatt::internals::guard::ThreadProgress;
use jobwatt::internals::{
    EndedUsage, Ledger, LedgerConfig, LedgerState, Limits, Micros, Moment, ProbeConfig, Probes,
    Problem, Source, SourceCondition, SourceStatus, UnixMicros,
};

use super::scrape::{Scrape, snapshot};
use super::tree::Tree;

/// A node's exporter without its threads and its HTTP server. The test decides when it samples.
pub struct InProcessExporter {
    probes: Probes,
    pub ledger: Ledger,
    pub now: Micros,
    /// If this is set, the wall clock shows the time since boot. Otherwise it is the real one.
    pub has_own_wall_clock: bool,
    /// When the probes last asked for the next cgroup update.
    pub next_update: Option<Micros>,
    /// Every job and step that has ended so far.
    pub ended: Vec<EndedUsage>,
    pub limits: Limits,
    sources: Vec<SourceStatus>,
}

impl InProcessExporter {
    /// Takes the first sample. Every step gets a series, however young.
    pub fn new(tree: &Tree) -> Self {
        Self::with(&tree.probe_config())
    }

    /// Sets the floor to 0 W, so that all energy follows the CPU time.
    pub fn without_floor(mut self) -> Self {
        let config = LedgerConfig {
            idle_power: [Some(Default::default()); 2],
            ..LedgerConfig::default()
        };
        self.ledger = Ledger::new(config, self.ledger.state().clone());
        self
    }

    pub fn with(probe_config: &ProbeConfig) -> Self {
        Self::start(
            probe_config,
            LedgerState::default(),
            Micros::from_secs(100_000),
        )
    }

    /// Starts from a saved state, as after a restart of jobwatt.
    pub fn resume(tree: &Tree, user_hz: UserHz, state: LedgerState, now: Micros) -> Self {
        Self::start(
            &ProbeConfig {
                user_hz,
                ..tree.probe_config()
            },
            state,
            now,
        )
    }

    pub fn start(probe_config: &ProbeConfig, state: LedgerState, now: Micros) -> Self {
        let config = LedgerConfig {
            interval: probe_config.mode.interval(),
            min_step_age: Micros::ZERO,
            ..LedgerConfig::default()
        };
        let mut in_process = Self {
            probes: Probes::new(probe_config).unwrap(),
            ledger: Ledger::new(config, state),
            now,
            has_own_wall_clock: false,
            next_update: None,
            ended: Vec::new(),
            limits: Limits::default(),
            sources: Vec::new(),
        };
        in_process.pass(0.0);
        in_process
    }

    fn advance(&mut self, seconds: f64) -> Moment {
        self.now += Micros((seconds * 1e6) as u64);
        let boot = self.now;
        let wall = match self.has_own_wall_clock {
            true => UnixMicros(boot.0),
            false => clock::now().wall,
        };
        Moment { boot, wall }
    }

    /// Lets time pass, and then reads only the cgroups that have changed, as the sampler does
    /// between two samples.
    pub fn update_cgroups(&mut self, seconds: f64) {
        let at = self.advance(seconds);
        let (update, next_update) = self
            .probes
            .update_cgroups(at, &ThreadProgress::default())
            .unwrap();
        self.next_update = next_update;
        self.ledger.add_cgroup_update(&update);
    }

    /// Lets time pass, and then takes a sample.
    pub fn pass(&mut self, seconds: f64) {
        let at = self.advance(seconds);
        let mut observed = self.probes.sample(at, &ThreadProgress::default());
        (observed.sample.zones.iter_mut()).for_each(|zone| zone.at = at.boot);
        (observed.sample.devices.iter_mut()).for_each(|device| device.at = at.boot);
        (self.sources, self.next_update) = (observed.sources, observed.next_update);
        self.limits.extend(observed.limits);
        self.ended
            .extend(self.ledger.add_sample(&observed.sample).ended);
    }

    pub fn scrape(&self) -> Scrape {
        let scrape = Scrape::of(&snapshot(self.ledger.snapshot(), self.sources.clone()));
        scrape.assert_balanced();
        scrape
    }

    /// Lets time pass, takes a sample, and returns the scrape.
    pub fn after(&mut self, seconds: f64) -> Scrape {
        self.pass(seconds);
        self.scrape()
    }

    pub fn status(&self, source: Source) -> &SourceStatus {
        self.sources.iter().find(|s| s.source == source).unwrap()
    }

    pub fn failure(&self, source: Source) -> Option<&Problem> {
        match &self.status(source).condition {
            SourceCondition::Failing(problem) => Some(problem),
            _ => None,
        }
    }
}
