//! Checks on every kind of store that each of the demo's faults raises its own alert.

use std::collections::BTreeSet;

use regex_lite::Regex;

use super::{FAULT_ALERTS, side_by_side};
use crate::support::exporter::{Exporter, PROGRAM, command};
use crate::support::prometheus::{Prometheus, shipped_configuration};
use crate::support::store_kind::StoreKind;

/// Patterns for the descriptions of [`FAULT_ALERTS`].
const FAULT_TEXTS: [&str; 5] = [
    "^Slurm shows 27042 W for node01, which is impossible",
    r"^On node02, jobs or steps get [23]\.\d times the energy",
    r"^A job on node03 uses [45]\d\.\d times the CPU time",
    r"^node04 shows a clock rate of 296kHz\.$",
    "^node05 is drained, yet it was given a job. Reason: testing power saving$",
];

const IDLE_GPU: (&str, &str) = (
    "GpuIdle node06",
    r"^Job \d+ of \w+ uses only 1 of the GPUs that it holds on node06\.$",
);

fn fired_above_info(store: &Prometheus) -> BTreeSet<String> {
    let mut alerts = store.ever_fired();
    alerts.retain(|alert| !alert.ends_with("(info)"));
    alerts
}

/// This cluster has a name, and those in `healthy` have none.
#[test]
#[ignore = "needs the stores; tests/run runs it"]
fn the_demo_s_faults_raise_their_alerts_and_its_death_one_more() {
    let flags = [
        "--nodes=8",
        "--fault=all,idle-gpu",
        "--cluster.name=alpha",
        "--history.days=0",
    ];
    let mut demo = Exporter::start(command(PROGRAM).arg("demo").args(flags));
    let configuration = shipped_configuration(&demo.address, None);
    let start = |kind| Prometheus::live(kind, &configuration, &[]);
    let stores = Vec::from_iter(StoreKind::under_test().into_iter().map(start));
    let expected = Vec::from_iter(FAULT_ALERTS.into_iter().zip(FAULT_TEXTS).chain([IDLE_GPU]));
    let mut names = BTreeSet::from_iter(expected.iter().map(|&(name, _)| name.to_owned()));

    side_by_side(&stores, |store| {
        store.load_rules(4, "");
        for &(alert, pattern) in &expected {
            store.until_firing(&[alert]);
            let text = &store.descriptions()[alert];
            let is_right = Regex::new(pattern).unwrap().is_match(text);
            assert!(is_right, "{:?}: {text}", store.kind);
        }
        assert_eq!(fired_above_info(store), names, "{:?}", store.kind);

        // Prometheus was started with the shipped flags. It must have taken the retention from
        // them, and must scrape those of its own series that `JobwattRetentionTooShort` uses.
        if !store.kind.is_victoria_metrics() {
            let running = store.api("status/runtimeinfo", &[]).unwrap();
            assert_eq!(running["storageRetention"], "100d");
            store.until(
                "prometheus_tsdb_lowest_timestamp_seconds and prometheus_tsdb_time_retentions_total == 0",
            );
        }
    });

    // The demo serves the cluster role and every node, so all of them vanish together. That must
    // raise one alert, and not one for each node.
    demo.stop();
    names.insert("ClusterExporterMissing".into());
    side_by_side(&stores, |store| {
        store.until_firing(&["ClusterExporterMissing"]);
        // This waits until the alert is 35 s old. By then, any alert about a silent node would have
        // fired.
        store.until("ALERTS{alertname='JobwattClusterExporterMissing'} offset 35s");
        assert_eq!(fired_above_info(store), names, "{:?}", store.kind);
        // The nodes' last states are carried forward.
        let firing = store.firing();
        let is_carried = firing.contains("NodePoweredDown node05 (info)");
        assert!(is_carried, "{:?}: {firing:?}", store.kind);
    });
}
