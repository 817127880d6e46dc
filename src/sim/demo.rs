//! The node that `jobwatt demo` samples, running at the speed of the real clock.

use std::sync::{Mutex, PoisonError};

use super::node::{Hardware, SimNode};
use super::workload::{Mix, Workload};
use crate::ledger::Ledger;
use crate::model::{Kilohertz, Limits, Micros, NodeInfo, Source, Status, UnixMicros};
use crate::probe::guard::Pulse;
use crate::probe::{Observation, clock};
use crate::sampler::Node;

/// The demo starts with a past, so that there is something to see at once.
const IDLE_SECONDS: u64 = 10;
const PAST_SECONDS: u64 = 180;

pub struct Demo {
    simulation: Mutex<(SimNode, Workload)>,
    started: Micros,
}

impl Demo {
    pub fn info(name: String) -> NodeInfo {
        NodeInfo {
            name,
            cpu_model: "Simulated 32-core processor".into(),
            min_frequency: Some(Kilohertz(800_000)),
            max_frequency: Some(Kilohertz(3_500_000)),
            simulated: true,
        }
    }

    pub fn sources(node: &SimNode) -> Vec<Status> {
        let sources = [Source::Rapl, Source::Cgroup, Source::Cpu, Source::Frequency];
        let all = sources.iter().chain(node.devices.sources());
        all.map(|&source| Status::present(source, "simulated", None))
            .collect()
    }

    /// Plays the past into the ledger.
    pub fn new(ledger: &mut Ledger) -> Self {
        let now = clock::now();
        let booted = now.wall - UnixMicros(Micros::from_secs(PAST_SECONDS + 1).0);
        let mut node = SimNode::boot(Hardware::default(), booted).with_gpus(2);
        let mix = Mix {
            between_jobs: 10_000..50_000,
            step_length: 15_000..120_000,
        };
        let mut workload = Workload::new(mix, 4, 4_201);
        for second in 1..=PAST_SECONDS {
            match second {
                ..=IDLE_SECONDS => node.advance(Micros::from_secs(1)),
                _ => workload.run_until(&mut node, Micros::from_secs(second), |_, _| {}),
            }
            ledger.account(&node.sample());
        }
        Self {
            simulation: Mutex::new((node, workload)),
            started: now.boot,
        }
    }
}

impl Node for Demo {
    fn sample(&self, _: &Pulse) -> Observation {
        let mut simulation = self
            .simulation
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let (node, workload) = &mut *simulation;
        let now = Micros::from_secs(PAST_SECONDS + 1) + (clock::since_boot() - self.started);
        workload.run_until(node, now, |_, _| {});
        Observation {
            sample: node.sample(),
            sources: Self::sources(node),
            limits: Limits::default(),
            follow_up: None,
        }
    }
}
