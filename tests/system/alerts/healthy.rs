//! Checks on simulated clusters that ordinary work and power saving notify nobody.

use std::collections::BTreeSet;

use jobwatt::internals::cluster::SimClusterConfig;
use jobwatt::internals::otlp::OtlpPushers;
use jobwatt::internals::{MetricSelection, Micros};

use super::alertmanager::Alertmanager;
use super::side_by_side;
use crate::support::prometheus::{Prometheus, shipped_configuration};
use crate::support::served_cluster::serve_cluster;
use crate::support::store_kind::StoreKind;

fn serve_simulated_cluster(config: SimClusterConfig, excluded: &[String]) -> String {
    let selection = MetricSelection::new(excluded, None).unwrap();
    serve_cluster(
        config,
        selection.clone(),
        &mut OtlpPushers::new(None, selection),
    )
}

/// Two alerts that stand for other exporters'. `SleeperDown` is about a node that Slurm has powered
/// down, so Alertmanager must inhibit it. `StorageDown` fires later and is about a host outside
/// Slurm, so it must be sent. Its arrival shows that Alertmanager works, and that `SleeperDown` has
/// had time to arrive.
const OTHER_ALERTS: &str = r#"
groups:
  - name: others
    interval: 3s
    rules:
      - alert: SleeperDown
        expr: group(slurm_node:jobwatt_flag:info{slurm_node="node800", flag="powered_down"})
        for: 9s
        labels: {instance: "node800.example.org:9100", severity: critical}
      - alert: StorageDown
        expr: group(max_over_time(ALERTS{alertname="SleeperDown", alertstate="firing"}[1h]))
        for: 9s
        labels: {instance: "storage1:9100", severity: critical}
"#;

#[test]
#[ignore = "needs Prometheus and Alertmanager; tests/run runs it"]
fn eight_hundred_nodes_sleep_and_wake_and_nobody_is_told() {
    // Other tests cover the rules that use these metrics, and their series for 800 nodes would slow
    // this test down.
    let excluded = [
        "step_*",
        "job_*frequency*",
        "limit_hits_total",
        "source_info",
    ]
    .map(String::from);
    let config = SimClusterConfig {
        // Jobs want every CPU, except from second 40 to second 100, when they want none. Each power
        // state then lasts longer than the delay of any alert that could mistake it for a fault.
        demand: |second| f64::from(!(40..100).contains(&second)),
        step_length: 4..6,
        drains: false,
        idle_before_sleep: 11,
        shutdown: 5,
        boot: 15,
        warm_up_seconds: 12,
        ledger_config: jobwatt::internals::LedgerConfig {
            linger: Micros::from_secs(5),
            ..Default::default()
        },
        ..SimClusterConfig::new(800)
    };
    let cluster = serve_simulated_cluster(config, &excluded);
    let alertmanager = Alertmanager::start();
    let shipped = shipped_configuration(&cluster, Some(&alertmanager.address));
    // 3 s stands for one minute, which is the longest scrape interval that the rules allow.
    let prometheus =
        Prometheus::start(&shipped.replace("scrape_interval: 1s", "scrape_interval: 3s"));
    prometheus.load_rules(800, OTHER_ALERTS);
    // The three waits are for all nodes to be off, to be back, and to have been back for 30 s.
    prometheus.until("count(ALERTS{alertname='JobwattNodePoweredDown'}) == 800 and on () absent(up{job='jobwatt'})");
    prometheus.until("count(instance:jobwatt_node_sampling:info) == 800");
    prometheus.until("count(min_over_time(instance:jobwatt_node_sampling:info[10s]) and instance:jobwatt_node_sampling:info offset 30s) == 800");

    let powered_down = (1..=800).map(|node| format!("NodePoweredDown node{node:03} (info)"));
    let (fired, powered_down) = (prometheus.ever_fired(), BTreeSet::from_iter(powered_down));
    assert!(fired == powered_down, "{:?}", &fired ^ &powered_down);
    let sent = alertmanager.until_sent(|sent| !sent.is_empty());
    assert_eq!(Vec::from_iter(sent.keys()), ["StorageDown"]);
}

#[test]
#[ignore = "needs the stores and Alertmanager; tests/run runs it"]
fn a_busy_cluster_that_saves_power_tells_only_of_its_drained_nodes() {
    let config = SimClusterConfig {
        // The warm-up is quick while the nodes sleep, so they are busy only when one is to be drained.
        demand: |second| match second {
            0..16 | 735..767 => 0.9,
            1_000.. if second % 80 < 40 => 0.9,
            _ => 0.0,
        },
        step_length: 4..12,
        idle_before_sleep: 11,
        shutdown: 5,
        boot: 15,
        // By then, one of 17 nodes has been drained for so long that it sleeps, and a second is
        // drained and on. They stay so for eight minutes.
        warm_up_seconds: 1_000,
        ledger_config: jobwatt::internals::LedgerConfig {
            linger: Micros::from_secs(15),
            ..Default::default()
        },
        ..SimClusterConfig::new(17)
    };
    let cluster = serve_simulated_cluster(config, &[]);
    side_by_side(&StoreKind::under_test(), |&kind| {
        let alertmanager = Alertmanager::start();
        let configuration = shipped_configuration(&cluster, Some(&alertmanager.address));
        let store = Prometheus::live(kind, &configuration, &[]);
        store.load_rules(1, "");

        let (mut alerts, mut texts) = (BTreeSet::new(), BTreeSet::new());
        for (operator, severity, state) in [("and", " (info)", " and asleep"), ("unless", "", "")] {
            let nodes = store.series(&format!(
                "jobwatt_slurm_node_reason_info {operator} on (slurm_node) \
                 jobwatt_slurm_node_flag{{flag='powered_down'}} == 1"
            ));
            assert_eq!(nodes.len(), 1, "{kind:?}: {nodes:?}");
            let labels = nodes.keys().next().unwrap();
            let (node, reason) = (&labels["slurm_node"], &labels["reason"]);
            alerts.insert(format!("NodeDrained {node}{severity}"));
            texts.insert(format!("{node} is drained{state}. Reason: {reason}"));
        }

        // A node has slept, and has since been back for so long that the alerts have judged it.
        store.until(
            "count_over_time(instance:jobwatt_node_sampling:info[10s]) > 3 \
             and on (slurm_node) max_over_time(ALERTS{alertname='JobwattNodePoweredDown'}[1h] offset 30s) \
             and on (slurm_node) count_over_time(slurm_node:jobwatt_state:info{state=~'allocated|mixed'}[20s]) \
             unless on (slurm_node) ALERTS{alertname='JobwattNodePoweredDown'}",
        );
        store.until("slurm_node:jobwatt_state:info offset 70s");
        for kind_of_job in ["job_gpus_held", "slurm_job_info{slurm_array_job_id!=''}"] {
            store.until(&format!("count_over_time(jobwatt_{kind_of_job}[1h])"));
        }
        store.until("max_over_time(jobwatt_slurm_job_start_time_seconds[1h]) - min_over_time(jobwatt_slurm_job_start_time_seconds[1h]) >= 1");

        let mut fired = store.ever_fired();
        fired.retain(|alert| !alert.starts_with("NodePoweredDown "));
        assert_eq!(fired, alerts, "{kind:?}");
        let sent = alertmanager.until_sent(|sent| sent.values().any(|all| all.is_superset(&texts)));
        assert_eq!(
            sent,
            [("JobwattNodeDrained".into(), texts)].into(),
            "{kind:?}"
        );
    });
}
