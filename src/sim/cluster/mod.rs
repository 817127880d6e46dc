//! Simulated nodes under a simulated Slurm, a second at a time. The same plan gives the same jobs.

mod fault;
mod live;
mod member;
mod scheduler;

use std::ops::Range;
use std::sync::Arc;

pub use fault::Fault;
pub use live::LiveCluster;

use crate::ledger::Config;
use crate::model::{ClusterSnapshot, Entries, Listing, Snapshot, UnixMicros};
use crate::slurm::Answer;
use crate::slurm::history::History;
use member::Member;
use scheduler::Scheduler;

/// Lengths of time are in seconds.
#[derive(Clone, Debug)]
pub struct Plan {
    pub nodes: usize,
    /// Each takes one of the first nodes.
    pub faults: Vec<Fault>,
    pub config: Config,
    /// The share of the CPUs that users want, by the second.
    pub demand: fn(u64) -> f64,
    pub step_length: Range<u64>,
    pub drains: bool,
    pub idle_before_sleep: u64,
    pub shutdown: u64,
    pub boot: u64,
    /// Played before the start, so that there is something to see at once.
    pub past: u64,
}

impl Plan {
    pub fn new(nodes: usize) -> Self {
        Self {
            nodes,
            faults: Vec::new(),
            config: Config::default(),
            demand: |second| 0.55 + 0.3 * (second as f64 / 200.0).sin(),
            step_length: 20..150,
            drains: true,
            idle_before_sleep: 90,
            shutdown: 20,
            boot: 45,
            past: 180,
        }
    }
}

pub struct SimCluster {
    plan: Plan,
    began: UnixMicros,
    pub second: u64,
    members: Vec<Member>,
    scheduler: Scheduler,
    listing: Option<Arc<Listing>>,
}

impl SimCluster {
    pub fn new(plan: Plan, began: UnixMicros) -> Self {
        let digits = plan.nodes.to_string().len().max(2);
        let member = |index: usize| {
            let name = format!("node{:0digits$}", index + 1);
            let fault = plan.faults.get(index).copied();
            let gpus = if index % 8 == 2 && fault.is_none() {
                4
            } else {
                0
            };
            Member::new(name, fault, gpus, &plan, began)
        };
        Self {
            members: (0..plan.nodes).map(member).collect(),
            scheduler: Scheduler::new(),
            plan,
            began,
            second: 0,
            listing: None,
        }
    }

    fn now(&self) -> UnixMicros {
        self.began + UnixMicros::from_secs(self.second)
    }

    /// Lets a second pass. Each node's exporter then takes a sample if `sampled`.
    pub fn tick(&mut self, sampled: bool) {
        self.second += 1;
        let now = self.now();
        for member in &mut self.members {
            member.tick(self.second, now, sampled, &self.plan);
        }
        (self.scheduler).tick(&mut self.members, self.second, now, &self.plan);
    }

    /// Each node's name, and what its exporter serves if it is on.
    pub fn nodes(&self) -> impl Iterator<Item = (&str, Option<Snapshot>)> {
        (self.members.iter()).map(|member| (member.name(), member.snapshot()))
    }

    pub fn poll(&mut self) -> ClusterSnapshot {
        let answer = Answer {
            method: "simulated".into(),
            nodes: Entries {
                read: self.members.iter().map(Member::as_listed).collect(),
                unreadable: 0,
            },
            jobs: Entries {
                read: self.scheduler.as_listed(),
                unreadable: 0,
            },
        };
        let history = History {
            linger: self.plan.config.linger,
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

    /// The jobs that ended in the last second, and what each really used on all its nodes.
    #[cfg(feature = "internals")]
    pub fn just_ended(&self) -> &[(crate::model::JobId, super::node::Truth)] {
        &self.scheduler.just_ended
    }
}
