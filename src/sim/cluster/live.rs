//! The simulated cluster, running at the speed of the real clock.

use std::sync::Arc;
use std::{io, thread};

use tokio::sync::watch;

use super::{Plan, SimCluster};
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
    pub fn start(plan: Plan, interval: Micros) -> io::Result<Self> {
        let (started, past) = (clock::now(), plan.past);
        let mut simulation = SimCluster::new(plan, started.wall - UnixMicros::from_secs(past));
        let (publish, cluster) = watch::channel(None);
        let channel = |(name, _): (&str, _)| {
            let (publish, latest) = watch::channel(None);
            (publish, (name.to_owned(), latest))
        };
        let (senders, nodes): (Vec<_>, _) = simulation.nodes().map(channel).unzip();
        let every = (interval.0 / Micros::from_secs(1).0).max(1);
        let run = move || {
            while !publish.is_closed() {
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
                    for (sender, (_, snapshot)) in senders.iter().zip(simulation.nodes()) {
                        sender.send_replace(snapshot.map(Arc::new));
                    }
                    publish.send_replace(Some(Arc::new(simulation.poll())));
                }
            }
        };
        thread::Builder::new()
            .name("simulation".into())
            .spawn(run)?;
        Ok(Self { cluster, nodes })
    }
}
