//! The settings of a simulated cluster: its size, its load, and how it drains nodes and saves
//! power.

use std::ops::Range;

use super::fault::InjectedFault;
use crate::ledger::LedgerConfig;

/// All lengths of time are in seconds.
#[derive(Clone, Debug)]
pub struct SimClusterConfig {
    pub nodes: usize,
    /// The seed of all random choices.
    pub seed: u64,
    /// The wrong figures to show on purpose, so that alerts fire: the first on the first node, and
    /// so on.
    pub faults: Vec<InjectedFault>,
    /// The settings of each node's accounting.
    pub ledger_config: LedgerConfig,
    /// The fraction of all CPUs that users want, at a given second of the simulation.
    pub demand: fn(u64) -> f64,
    /// The range from which the length of each step is drawn.
    pub step_length: Range<u64>,
    /// Whether an administrator drains a node now and then.
    pub drains: bool,
    /// How long a node is idle before Slurm powers it down.
    pub idle_before_sleep: u64,
    /// How long a node takes to power down.
    pub shutdown: u64,
    /// How long a node takes to power up.
    pub boot: u64,
    /// How much time `jobwatt demo` simulates before it follows the real clock, so that there is
    /// something to see at once.
    pub warm_up_seconds: u64,
    /// Whether each node keeps a journal in memory.
    pub keeps_journals: bool,
}

impl SimClusterConfig {
    pub fn new(nodes: usize) -> Self {
        Self {
            nodes,
            // With this one, the first minutes of 32 nodes have jobs of every kind.
            seed: 54,
            faults: Vec::new(),
            ledger_config: LedgerConfig::default(),
            demand: |second| 0.55 + 0.3 * (second as f64 / 200.0).sin(),
            step_length: 20..150,
            drains: true,
            idle_before_sleep: 90,
            shutdown: 20,
            boot: 45,
            warm_up_seconds: 180,
            keeps_journals: false,
        }
    }
}
