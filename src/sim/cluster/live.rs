//! The simulated cluster, running at the speed of the real clock.

use std::{io, thread};

use super::{Plan, SimCluster};
use crate::export::otlp::Pushes;
use crate::model::{ClusterSnapshot, Micros, UnixMicros};
use crate::probe::clock;
use crate::sampler::Latest;

/// In the past, which nobody scrapes.
const SECONDS_BETWEEN_OLD_SAMPLES: u64 = 10;

pub struct LiveCluster {
    pub cluster: Latest<ClusterSnapshot>,
    /// By name. A node that is off has no snapshot.
    pub nodes: Vec<(String, Latest)>,
}

impl LiveCluster {
    /// Samples are whole seconds apart. It runs for as long as anything reads it.
    pub fn start(plan: Plan, interval: Micros, pushes: &mut Pushes) -> io::Result<Self> {
        let (started, past) = (clock::now(), plan.past);
        let mut simulation = SimCluster::new(plan, started.wall - UnixMicros::from_secs(past));
        let cluster = pushes.add("controller");
        let add = |(name, _): (&str, _)| (name.to_owned(), pushes.add(name));
        let nodes: Vec<_> = simulation.nodes().map(add).collect();
        let live = Self {
            cluster: cluster.clone(),
            nodes: nodes.clone(),
        };
        let every = (interval.0 / Micros::from_secs(1).0).max(1);
        let run = move || {
            while cluster.has_readers() {
                let second = simulation.second + 1;
                if second < past {
                    let sampled = second.is_multiple_of(SECONDS_BETWEEN_OLD_SAMPLES);
                    simulation.tick(sampled);
                    // Slurm's part must remember the jobs that end.
                    sampled.then(|| simulation.poll());
                    continue;
                }
                let due = started.boot + Micros::from_secs(second - past);
                thread::sleep((due - clock::since_boot()).into());
                let sampled = (second - past).is_multiple_of(every);
                simulation.tick(sampled);
                if sampled {
                    for ((_, latest), (_, snapshot)) in nodes.iter().zip(simulation.nodes()) {
                        latest.publish(snapshot);
                    }
                    cluster.publish(Some(simulation.poll()));
                }
            }
        };
        thread::Builder::new()
            .name("simulation".into())
            .spawn(run)?;
        Ok(live)
    }
}
