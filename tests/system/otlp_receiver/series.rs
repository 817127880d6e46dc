//! With its default settings, the receiver stores the series of a scrape, and the rules work on them.

use std::collections::{BTreeMap, BTreeSet};

use jobwatt::internals::{
    ClusterSnapshot, ExporterSnapshot, MetricKind, Snapshot, catalogue, clock,
};
use serde_json::json;

use super::{attribute, prometheus_scraping, push_by_hand};
use crate::support::exporter::{Exporter, PROGRAM, command};
use crate::support::prometheus::{Labels, Prometheus};
use crate::support::wait_for;
use crate::system::alerts::FAULT_ALERTS;

/// The demo lacks some metrics, so this pushes one point of each that the catalogue has.
#[test]
#[ignore = "needs Prometheus 3; tests/run runs it"]
fn every_metric_and_label_gets_the_name_that_it_has_in_a_scrape() {
    fn check<S: ExporterSnapshot>() {
        let (prometheus, now) = (Prometheus::receiving_otlp(&[]), clock::now().wall);
        let (mut metrics, mut expected) = (Vec::new(), BTreeSet::new());
        for metric in catalogue::<S>() {
            let attributes = Vec::from_iter(metric.labels.iter().map(|name| attribute(name, "x")));
            let points = [json!({
                "attributes": attributes, "timeUnixNano": (now.0 * 1_000).to_string(), "asDouble": 1,
            })];
            let mut pushed = json!({"name": metric.otel_name, "unit": metric.unit});
            match metric.kind {
                MetricKind::Gauge => pushed["gauge"] = json!({"dataPoints": points}),
                MetricKind::Counter => {
                    pushed["sum"] = json!({
                        "dataPoints": points, "isMonotonic": true, "aggregationTemporality": 2,
                    });
                }
            }
            metrics.push(pushed);
            let mut labels = Labels::from_iter(metric.label_names().map(|name| (name, "x".into())));
            let added = [
                ("__name__", metric.name),
                ("job", "jobwatt"),
                ("instance", "n1"),
            ];
            labels.extend(added.map(|(name, value)| (name.into(), value.into())));
            expected.insert(labels);
        }
        push_by_hand(&prometheus, &metrics);
        let stored = prometheus.series_at("{job='jobwatt'}", Some(now.seconds() + 1.0));
        let stored = BTreeSet::from_iter(stored.unwrap().into_keys());
        assert!(stored == expected, "{:#?}", &stored ^ &expected);
    }
    check::<Snapshot>();
    check::<ClusterSnapshot>();
}

/// Every series of jobwatt's, without the labels that depend on how it got to Prometheus.
fn stored_series(prometheus: &Prometheus) -> BTreeMap<Labels, f64> {
    // A push cannot include itself in the count of pushes.
    let query = "{__name__=~'jobwatt_.*', __name__!='jobwatt_otlp_exports_total'}";
    let all = prometheus.series_at(query, None).unwrap_or_default();
    let comparable = |(mut labels, value): (Labels, f64)| {
        if labels["job"] == "jobwatt-cluster" {
            // This is an address if it is scraped, and a host name if it pushes.
            labels.remove("instance");
        } else if labels["__name__"] != "jobwatt_node_info" {
            // Service discovery adds this to a node's series.
            labels.remove("slurm_node");
        }
        (labels, value)
    };
    all.into_iter().map(comparable).collect()
}

#[test]
#[ignore = "needs Prometheus 3; tests/run runs it"]
fn a_cluster_has_the_same_series_and_values_either_way() {
    let pushed_to = Prometheus::receiving_otlp(&[]);
    let mut demo = command(PROGRAM);
    // The long interval keeps the values still while the two servers are compared.
    demo.args([
        "demo",
        "--nodes=8",
        "--history.days=0",
        "--cluster.name=c1",
        "--sample.interval=30s",
    ]);
    let demo = Exporter::start(demo.args(pushed_to.push_flags()));
    let scraping = prometheus_scraping(&demo.address);
    let count = wait_for("the same series", || {
        let (scraped, mut pushed) = (stored_series(&scraping), stored_series(&pushed_to));
        // A series that has ended may be left with its final 0.
        pushed.retain(|labels, value| *value != 0.0 || scraped.contains_key(labels));
        (!scraped.is_empty() && scraped == pushed).then_some(scraped.len())
    });
    assert!(count > 1_000, "{count}");
    assert!(demo.warnings().is_empty(), "{}", demo.log());
}

#[test]
#[ignore = "needs Prometheus 3; tests/run runs it"]
fn the_demo_s_faults_raise_their_alerts() {
    let prometheus = Prometheus::receiving_otlp(&[]);
    let mut demo = command(PROGRAM);
    demo.args(["demo", "--nodes=8", "--fault=all", "--history.days=0"]);
    let _demo = Exporter::start(demo.args(prometheus.push_flags()));
    prometheus.load_rules(4, "");
    prometheus.until_firing(&FAULT_ALERTS);
    let mut fired = prometheus.ever_fired();
    fired.retain(|alert| !alert.ends_with("(info)"));
    assert_eq!(fired, FAULT_ALERTS.map(String::from).into());
}
