//! The simulated cluster: its ledgers arrive at each job's true energy, and the demo shows each
//! injected fault.

use std::collections::{BTreeMap, BTreeSet};

use jobwatt::internals::cluster::{SimCluster, SimClusterConfig, TrueJob};
use jobwatt::internals::{Consumer, JobId, JobView, MeterKind, Micros, UnixMicros};
use serde_json::Value;

use crate::support::assert_near;
use crate::support::exporter::{Exporter, PROGRAM, command};
use crate::support::scrape::Scrape;

/// The last that the exporters published about a job.
#[derive(Default)]
struct PublishedJob {
    /// The end of each run that the cluster role listed, by its start.
    runs: BTreeMap<UnixMicros, Option<UnixMicros>>,
    /// By the node's name and the time at which its counters started from 0.
    parts: BTreeMap<(String, Option<UnixMicros>), JobView>,
}

impl PublishedJob {
    fn assert_is(&self, truth: &TrueJob) {
        let parts = || self.parts.values();
        let sum = |figure: fn(&JobView) -> Option<f64>| parts().filter_map(figure).sum::<f64>();
        let rapl = sum(|job| Some(job.usage.total.energy(MeterKind::Rapl)?.joules()));
        assert_near(rapl, truth.usage.joules, truth.usage.joules / 100.0);
        let gpus = sum(|job| Some(job.usage.total.energy(MeterKind::Gpu)?.joules()));
        assert_near(gpus, truth.gpu_joules, truth.gpu_joules / 1_000.0);
        let held = sum(|job| Some(job.times.allocated?.seconds()));
        assert_eq!(held, truth.cpu_seconds_held() as f64);
        let peak = parts().filter_map(|job| job.resources.memory.peak).max();
        assert_eq!(peak, Some(truth.memory_peak));
        assert!(parts().all(|job| job.resources.memory.limit == Some(truth.memory_limit)));
        let has_gpu_memory = parts().any(|job| job.resources.gpu_memory_peak > Some(0));
        assert_eq!(has_gpu_memory, truth.gpus_used > 0);
        assert_eq!(self.runs.len(), truth.runs.len());
        let length = |(start, end): (&UnixMicros, &Option<UnixMicros>)| end.unwrap().since(*start);
        let listed: Micros = self.runs.iter().map(length).sum();
        assert_eq!(listed, Micros::from_secs(truth.elapsed_seconds()));
    }
}

#[test]
fn for_an_hour_nodes_sleep_wake_and_drain_and_each_job_gets_its_true_energy() {
    // With this seed, a requeued job returns to a node that has powered down meanwhile.
    let config = SimClusterConfig {
        seed: 7,
        ..SimClusterConfig::new(16)
    };
    let mut cluster = SimCluster::new(config, UnixMicros::from_secs(1_800_000_000));
    let (mut flags, mut jobs) = (BTreeSet::new(), 0);
    let (mut components, mut returns_after_sleep) = (0, 0);
    let mut published = BTreeMap::<JobId, PublishedJob>::new();
    for _ in 0..3_600 {
        let ended = cluster.just_ended().to_vec();
        cluster.advance_one_second(true);
        let polled = cluster.poll();
        flags.extend(polled.nodes().flat_map(|node| node.state.flags.clone()));
        for listed in polled.jobs() {
            let runs = &mut published.entry(listed.id).or_default().runs;
            runs.insert(listed.start.unwrap(), listed.end);
        }
        // A node publishes an ended run for far longer than ten seconds.
        let is_scraped = !ended.is_empty() || cluster.second.is_multiple_of(10);
        let scraped = is_scraped.then(|| cluster.nodes()).into_iter().flatten();
        for node in scraped.filter_map(|(_, node)| node) {
            let lost = node.ledger.consumers[Consumer::Unidentified as usize].rapl_by_domain[0];
            assert_eq!(lost.unwrap_or_default().0, 0);
            for job in node.ledger.jobs {
                let parts = &mut published.entry(job.id).or_default().parts;
                parts.insert((node.node.name.clone(), node.ledger.started), job);
            }
        }
        for truth in ended {
            let id = truth.listed.id;
            published[&id].assert_is(&truth);
            let listed = polled.jobs().find(|job| job.id == id).unwrap();
            assert_eq!(listed.end.unwrap().seconds(), polled.polled.seconds() - 1.0);
            assert!(!listed.name.is_empty());
            if let Some((leader, offset)) = listed.heterogeneous {
                assert_eq!(leader.0 + offset, id.0);
                components += 1;
            }
            let parts = &published[&id].parts;
            let nodes = BTreeSet::from_iter(parts.keys().map(|(node, _)| node));
            returns_after_sleep += parts.len() - nodes.len();
            jobs += 1;
        }
    }
    assert!(
        jobs > 200 && components > 1 && returns_after_sleep > 0,
        "{jobs} {components} {returns_after_sleep}"
    );
    let expected = [
        "drain",
        "not_responding",
        "powered_down",
        "powering_down",
        "powering_up",
    ];
    assert_eq!(Vec::from_iter(flags), expected);
}

#[test]
fn the_demo_serves_each_node_that_its_targets_name() {
    let demo = Exporter::start(command(PROGRAM).args([
        "demo",
        "--nodes=16",
        "--fault=all",
        "--history.days=0",
    ]));
    let node = |name: &str| Scrape::parse(demo.get(&format!("/nodes/{name}/metrics")).1);
    let targets: Value = serde_json::from_str(&demo.get("/targets").1).unwrap();
    assert_eq!(targets[0]["targets"][0], demo.address);
    assert_eq!(
        targets[0]["labels"]["__metrics_path__"],
        "/nodes/node01/metrics"
    );
    assert!(
        demo.get("/").1.contains("Simulated") && demo.get("/nodes/node01/").1.contains("Simulated")
    );

    let slurm = demo.scrape();
    assert_eq!(
        slurm.sum("slurm_node_power_average_watts slurm_node=node01"),
        27_042.0
    );
    assert_near(node("node01").sum("node_power_watts"), 180.0, 1.0);
    let grown = node("node02");
    assert_near(
        grown.sum("job_power_watts") / grown.sum("node_power_watts"),
        11_907.0 / 3_850.0,
        0.01,
    );
    let ticks = node("node03");
    assert_near(
        ticks.sum("job_cpu_seconds_total") / ticks.sum("node_cpu_busy_seconds_total"),
        100.0,
        1.0,
    );
    assert_near(
        node("node04").sum("step_cpu_frequency_average_hertz step=0"),
        296e3,
        1.0,
    );
    assert_eq!(
        slurm.sum("slurm_node_state slurm_node=node05 state=allocated"),
        1.0
    );
    assert_eq!(slurm.sum("slurm_node_flag slurm_node=node05"), 2.0);
    assert_eq!(demo.get("/nodes/node05/metrics").0, 503);
}

#[test]
fn faults_need_nodes() {
    for (flags, words) in [
        (&["--fault=cpu-time"][..], "--nodes"),
        (&["--nodes=3", "--fault=all"], "--nodes 5"),
        (&["--nodes=3", "--fault=x"], "average-power"),
        (&["--nodes=0"], "1..=2000"),
    ] {
        let output = command(PROGRAM).arg("demo").args(flags).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(words),
            "{flags:?}"
        );
    }
}
