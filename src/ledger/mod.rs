//! The ledger does jobwatt's accounting. Samples go in, each of which is one periodic reading of
//! the node's energy meters, CPUs and cgroups. Out come snapshots of the totals for each job and
//! step, and the final usage of those that have ended. It does no I/O and reads no clock, and its
//! totals are integers, so a replay always gives the same result.
//!
//! Each sample passes through three folders, in the order that `state.rs` shows:
//! - `readings` turns raw counters into increases, and rejects those that cannot be right;
//! - `usage` follows the cgroups of jobs and steps, and keeps their totals;
//! - `attribution` charges each meter's energy to them.
//!
//! A fourth, `learning`, finds out how each socket's power depends on its load. A fifth, `rows`,
//! divides the totals into quarter hours for the node's journal.
//!
//! `docs/reference/accounting.md` gives the rules. Every field under [`LedgerState`] that is not
//! marked `#[serde(skip)]` is saved to disk, where it is identified by its position and not by its
//! name. To add, remove or move such a field, raise the format's version, as `store/state.rs`
//! describes.

mod attribution;
mod cgroup_wait;
mod config;
mod handovers;
mod interval;
mod learning;
mod readings;
mod rows;
mod sorted;
mod split;
mod state;
mod usage;
mod window;

use crate::model::{CgroupUpdate, LedgerSnapshot, NodeChange, Sample};
use cgroup_wait::CgroupWait;

pub use config::LedgerConfig;
pub use interval::{MAX_SAMPLE_DELAY, STALL_THRESHOLD};
pub use rows::{OpenRows, RowOutput};
pub use state::{LedgerState, SampleOutcome};

#[derive(Clone, Debug)]
pub struct Ledger {
    config: LedgerConfig,
    state: LedgerState,
    /// This is set for up to a minute while no cgroup can be read. `state` then takes no samples,
    /// so that it can charge the whole wait to jobs once cgroups are back. Meanwhile a copy of the
    /// state in here takes the samples and supplies the gauges. If the wait lasts too long, the
    /// copy replaces `state`.
    wait: Option<Box<CgroupWait>>,
}

impl Ledger {
    pub fn new(config: LedgerConfig, state: LedgerState) -> Self {
        Self {
            config,
            state,
            wait: None,
        }
    }

    /// What has to be saved for accounting to go on after a restart. Save it right after a sample.
    pub fn state(&self) -> &LedgerState {
        &self.state
    }

    /// Tells the ledger that jobwatt was stalled, that is, stopped or given no CPU for a while. The
    /// samples alone may not show it: if they are 30 s apart, a stall of 10 s can fall between two
    /// of them.
    pub fn note_stall(&mut self) {
        self.state.note_stall();
    }

    /// Tells the ledger that clients can see its last sample. Once this has been called, an ended
    /// job or step is kept until its final values have been published.
    pub fn note_published(&mut self) {
        self.state.note_published();
    }

    /// A start or end since the last sample for which the meters should be read now.
    pub fn significant_change(&self) -> Option<NodeChange> {
        self.state
            .significant_change()
            .filter(|_| self.wait.is_none())
    }

    /// Whether more than one job has run since the last sample.
    pub fn is_node_shared(&self) -> bool {
        self.state.is_node_shared()
    }

    /// Takes CPU times that were read between two samples, when a cgroup was made or removed.
    /// The energy for that CPU time is charged at the next sample.
    pub fn add_cgroup_update(&mut self, update: &CgroupUpdate) {
        self.state.add_cgroup_update(update, &self.config);
        if let Some(wait) = &mut self.wait {
            wait.add_cgroup_update(update, &self.config);
        }
    }

    /// Charges the energy since the last sample. If the sample has no cgroups (`roots` is `None`),
    /// that is put off for up to a minute in the hope that they can be read again: see
    /// `cgroup_wait.rs`.
    pub fn add_sample(&mut self, sample: &Sample) -> SampleOutcome {
        let mut ended_while_waiting = Vec::new();
        self.wait = match self.wait.take() {
            Some(wait) if wait.has_expired(sample) => {
                (self.state, ended_while_waiting) = wait.give_up();
                None
            }
            _ if sample.roots.is_some() => None,
            wait => wait.or_else(|| CgroupWait::begin(&self.state, sample)),
        };
        if let Some(wait) = &mut self.wait {
            wait.add_sample(sample, &mut self.state, &self.config);
            return SampleOutcome::default();
        }
        let mut outcome = self.state.add_sample(sample, &self.config);
        outcome.ended.splice(..0, ended_while_waiting);
        outcome
    }

    pub fn snapshot(&self) -> LedgerSnapshot {
        let snapshot = self.state.snapshot(&self.config);
        match &self.wait {
            Some(wait) => wait.with_current_gauges(snapshot, &self.config),
            None => snapshot,
        }
    }
}
