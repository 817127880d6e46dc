//! Runs a simulated cluster on a thread of its own at the speed of the real clock, and publishes
//! its snapshots for the HTTP server and OTLP to read. A *snapshot* is all that one exporter shows
//! at one moment. The first `warm_up_seconds` of the configuration are simulated at full speed, and
//! not published.

use std::sync::Arc;
use std::{io, thread};

use super::config::SimClusterConfig;
use super::simulation::SimCluster;
use crate::export::journal::JournalRoute;
use crate::export::otlp::OtlpPushers;
use crate::export::routes::{HostedNode, RouteInputs};
use crate::model::{ClusterSnapshot, Micros, UnixMicros};
use crate::probe::clock;
use crate::sampler::SnapshotPublisher;
use crate::sim::demo_history::DemoHistory;

/// A cluster of more nodes than this takes the samples of its warm-up further apart, so that it
/// starts quickly. That blurs the moment at which a job wakes a socket, so a small one does not.
const LARGE_CLUSTER: usize = 64;
const WARM_UP_SAMPLE_SECONDS: u64 = 10;

pub struct LiveCluster {
    /// What `jobwatt cluster`, the exporter that polls Slurm's controller, would publish. A
    /// `RouteInputs` gives the HTTP server the latest snapshot and the status of OTLP pushes.
    pub cluster: RouteInputs<ClusterSnapshot>,
    pub nodes: Vec<HostedNode>,
    /// The time at which the nodes' journals begin, in the warm-up.
    pub first_sample: UnixMicros,
}

impl LiveCluster {
    /// Starts the thread, which runs until nothing can read its snapshots. `interval` is the time
    /// between samples, in which the nodes read their meters and cgroups. It is rounded down to
    /// whole seconds, but to no less than one. With a `history`, the nodes keep journals, and
    /// it is given every poll.
    pub fn start(
        mut config: SimClusterConfig,
        interval: Micros,
        history: Option<Arc<DemoHistory>>,
        pushes: &mut OtlpPushers,
    ) -> io::Result<Self> {
        let (started, warm_up) = (clock::now(), config.warm_up_seconds);
        let began = started.wall - UnixMicros::from_secs(warm_up);
        config.keeps_journals = history.is_some();
        let mut simulation = SimCluster::new(config, began);
        let (mut cluster, mut nodes) = (SnapshotPublisher::default(), Vec::new());
        let mut live = Self {
            cluster: RouteInputs {
                latest: cluster.latest(),
                push_status: pushes.add("controller", &mut cluster),
            },
            nodes: Vec::new(),
            first_sample: began + UnixMicros::from_secs(1),
        };
        for (name, journal) in simulation.journals() {
            let mut publisher = SnapshotPublisher::default();
            let inputs = RouteInputs {
                latest: publisher.latest(),
                push_status: pushes.add(name, &mut publisher),
            };
            live.nodes.push(HostedNode {
                name: name.to_owned(),
                inputs,
                journal: journal.map(JournalRoute::new),
            });
            nodes.push(publisher);
        }
        let sample_seconds = (interval.0 / Micros::from_secs(1).0).max(1);
        let is_large = nodes.len() > LARGE_CLUSTER;
        let poll = move |simulation: &mut SimCluster| {
            let mut snapshot = simulation.poll();
            if let Some((history, listing)) = history.as_ref().zip(snapshot.listing.clone()) {
                snapshot.history = history.add_poll(listing);
            }
            snapshot
        };
        let run = move || {
            while cluster.has_readers() {
                let second = simulation.second + 1;
                if second < warm_up {
                    let sampled = !is_large || second.is_multiple_of(WARM_UP_SAMPLE_SECONDS);
                    simulation.advance_one_second(sampled);
                    // Slurm is polled during the warm-up too, so that the first published snapshot
                    // can list jobs which ended in it.
                    sampled.then(|| poll(&mut simulation));
                    continue;
                }
                let due = started.boot + Micros::from_secs(second - warm_up);
                thread::sleep((due - clock::since_boot()).into());
                let sampled = (second - warm_up).is_multiple_of(sample_seconds);
                simulation.advance_one_second(sampled);
                if sampled {
                    for (publisher, (_, snapshot)) in nodes.iter().zip(simulation.nodes()) {
                        publisher.publish(snapshot);
                    }
                    cluster.publish(Some(poll(&mut simulation)));
                }
            }
        };
        thread::Builder::new()
            .name("simulation".into())
            .spawn(run)?;
        Ok(live)
    }
}
