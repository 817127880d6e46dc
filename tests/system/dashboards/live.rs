//! Compares the Job dashboard with `jobwatt job` while every store takes in the running demo: each
//! kind by scraping it, and Prometheus 3 also by its own OTLP receiver.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use jobwatt::internals::UnixMicros;
use jobwatt::internals::cluster::{SimCluster, SimClusterConfig, TrueJob};

use super::job_figures::{Comparison, fifty_jobs, job_variable, sacct_id};
use super::{named, run_checks};
use crate::support::exporter::{Exporter, PROGRAM, command};
use crate::support::grafana::{RenderRequest, Renderer};
use crate::support::prometheus::{Prometheus, shipped_configuration};
use crate::support::store_kind::StoreKind;

const NODES: usize = 32;
const SECONDS: u64 = 330;

/// The jobs that end while the demo is watched. The simulation is deterministic, so this plays it
/// again. The first 30 s are left out, in which the stores look for their targets.
fn ending_jobs() -> Vec<TrueJob> {
    let config = SimClusterConfig::new(NODES);
    let watched = config.warm_up_seconds + 30..config.warm_up_seconds + SECONDS;
    let (mut cluster, mut ended) = (SimCluster::new(config, UnixMicros::ZERO), Vec::new());
    while cluster.second < watched.end {
        cluster.advance_one_second(false);
        if watched.contains(&cluster.second) {
            ended.extend_from_slice(cluster.just_ended());
        }
    }
    ended
}

struct LiveViewer {
    renderer: Renderer,
    store: String,
    ended: Arc<Vec<TrueJob>>,
}

fn fifty_jobs_have_the_figures_of_the_command(viewer: &mut LiveViewer) {
    let mut comparison = Comparison::default();
    for job in fifty_jobs(&viewer.ended) {
        let id = sacct_id(job);
        let url = format!("/d/jobwatt-job?{}", job_variable(&id));
        let request = RenderRequest::new(&viewer.store, &url).scrape_seconds(1);
        comparison.add(&mut viewer.renderer, request, &id);
    }
    comparison.assert_agreement("50 jobs");
}

#[test]
#[ignore = "needs the stores, Node.js and Chromium, and ten minutes; tests/run runs it by name"]
fn the_job_dashboard_agrees_with_the_command_on_every_store() {
    let receiver = Prometheus::receiving_otlp(&[]);
    let nodes = format!("--nodes={NODES}");
    let mut demo = Exporter::start(
        command(PROGRAM)
            .args(["demo", &nodes, "--history.days=0"])
            .args(receiver.push_flags()),
    );
    let configuration = shipped_configuration(&demo.address, None);
    let scraping = |kind| {
        (
            format!("{kind:?}"),
            Prometheus::live(kind, &configuration, &[]),
        )
    };
    let mut stores = Vec::from_iter(StoreKind::under_test().into_iter().map(scraping));
    stores.push(("Prometheus3 by OTLP".into(), receiver));
    let ended = Arc::new(ending_jobs());

    // The demo follows the real clock. The extra seconds are for the last scrapes.
    sleep(Duration::from_secs(SECONDS + 15));
    demo.stop();

    let addresses = Vec::from_iter(
        stores
            .iter()
            .map(|(name, store)| (name.clone(), store.address.clone())),
    );
    let open = |store: &String| LiveViewer {
        renderer: Renderer::start(),
        store: store.clone(),
        ended: ended.clone(),
    };
    run_checks(
        &addresses,
        open,
        &named![fifty_jobs_have_the_figures_of_the_command],
    );
}
