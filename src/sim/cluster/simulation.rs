//! Advances a simulated cluster a second at a time. At any second, it gives what each node's
//! exporter would publish, and what `jobwatt cluster` would publish after polling Slurm. Either is
//! called a *snapshot*.

use std::sync::Arc;

use super::config::SimClusterConfig;
use super::fault::InjectedFault;
use super::names::node_name;
use super::node::ClusterNode;
use super::scheduler::SimScheduler;
use crate::model::{ClusterSnapshot, Entries, Listing, Snapshot, UnixMicros};
use crate::sim::hardware::Hardware;
use crate::sim::past::state_after_service;
use crate::slurm::PollAnswer;
use crate::slurm::poll_memory::PollMemory;
use crate::store::journal::Journal;

pub struct SimCluster {
    config: SimClusterConfig,
    /// The wall-clock time at second 0.
    began: UnixMicros,
    /// The seconds that have been simulated.
    pub second: u64,
    nodes: Vec<ClusterNode>,
    scheduler: SimScheduler,
    /// The nodes and jobs of the last poll. The next poll learns from it when each node's drain
    /// began, and which jobs have ended.
    listing: Option<Arc<Listing>>,
}

impl SimCluster {
    pub fn new(config: SimClusterConfig, began: UnixMicros) -> Self {
        let learned = state_after_service(&Hardware::default());
        let node = |index: usize| {
            let name = node_name(index, config.nodes);
            let fault = config.faults.get(index).copied();
            // Every eighth node has GPUs, and so do a few of the nodes that jobs share.
            let has_gpus = match fault {
                None => index % 8 == 2 || index % 32 == 8,
                Some(fault) => fault == InjectedFault::IdleGpu,
            };
            let gpus = if has_gpus { 4 } else { 0 };
            ClusterNode::new(name, fault, gpus, learned.clone(), &config, began)
        };
        Self {
            nodes: (0..config.nodes).map(node).collect(),
            scheduler: SimScheduler::new(config.seed),
            config,
            began,
            second: 0,
            listing: None,
        }
    }

    fn now(&self) -> UnixMicros {
        self.began + UnixMicros::from_secs(self.second)
    }

    /// Lets a second pass. If `sampled` is true, each node's exporter takes a sample, which is one
    /// reading of its meters, CPUs and cgroups.
    pub fn advance_one_second(&mut self, sampled: bool) {
        self.second += 1;
        let now = self.now();
        for node in &mut self.nodes {
            node.advance_one_second(self.second, now, sampled, &self.config);
        }
        (self.scheduler).advance_one_second(&mut self.nodes, self.second, now, &self.config);
    }

    /// Each node's name, and the snapshot that its exporter serves. That is `None` while the node
    /// is off.
    pub fn nodes(&self) -> impl Iterator<Item = (&str, Option<Snapshot>)> {
        (self.nodes.iter()).map(|node| (node.name(), node.snapshot()))
    }

    /// Each node's name, and its journal if it keeps one.
    pub fn journals(&self) -> impl Iterator<Item = (&str, Option<Arc<Journal>>)> {
        (self.nodes.iter()).map(|node| (node.name(), node.journal.clone()))
    }

    /// Polls the simulated Slurm, as `jobwatt cluster` would.
    pub fn poll(&mut self) -> ClusterSnapshot {
        let answer = PollAnswer {
            method: "simulated".into(),
            nodes: Entries {
                read: self.nodes.iter().map(ClusterNode::as_listed).collect(),
                unreadable: 0,
            },
            jobs: Entries {
                read: self.scheduler.as_listed(),
                unreadable: 0,
            },
        };
        // `linger` is how long an ended job stays listed, and no node is excluded from scraping.
        let history = PollMemory {
            linger: self.config.ledger_config.linger,
            excluded: Vec::new(),
        };
        let earlier = self.listing.as_deref();
        self.listing = Some(Arc::new(history.listing(answer, earlier, self.now())));
        ClusterSnapshot {
            listing: self.listing.clone(),
            polled: self.now(),
            simulated: true,
            ..ClusterSnapshot::default()
        }
    }

    /// The jobs that ended for good in the last second. A job that was requeued is not among them.
    #[cfg(feature = "internals")]
    pub fn just_ended(&self) -> &[super::TrueJob] {
        &self.scheduler.just_ended
    }
}
