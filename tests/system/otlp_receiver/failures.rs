//! What a node does when the receiver refuses its pushes, and what a restart of the node's exporter
//! leaves in Prometheus.

use jobwatt::internals::clock;
use serde_json::json;

use super::push_by_hand;
use crate::export::pushes::{empty_slurm_tree, run_short_job};
use crate::support::exporter::{Exporter, PROGRAM, command, command_for};
use crate::support::prometheus::Prometheus;
use crate::support::store_kind::StoreKind;
use crate::support::tree::{SCOPE, Tree};

const JOB_CPU: &str = "jobwatt_job_cpu_seconds_total{slurm_job_id='7'}";

fn node(tree: &Tree, prometheus: &Prometheus) -> Exporter {
    let mut node = command_for(tree, PROGRAM);
    node.args(["--node.name=n1", "--ended.linger=1s", "--steps.min-age=0s"]);
    Exporter::start(node.args(prometheus.push_flags()))
}

#[test]
#[ignore = "needs Prometheus 3; tests/run runs it"]
fn a_missing_flag_or_path_gets_its_remedy() {
    let prometheus = Prometheus::live(StoreKind::Prometheus3, "", &[]);
    prometheus.until("vector(1)");
    for endpoint in [
        prometheus.otlp_endpoint(),
        format!("http://{}", prometheus.address),
    ] {
        let mut demo = command(PROGRAM);
        demo.args([
            "demo",
            "--otlp.interval=100ms",
            "--otlp.endpoint",
            &endpoint,
        ]);
        let demo = Exporter::start(&mut demo);
        demo.until_logged("cannot push", 1);
        let remedy = "is at /api/v1/otlp, and needs Prometheus 3 with --web.enable-otlp-receiver";
        assert!(demo.log().contains(remedy), "{}", demo.log());
    }
}

/// For one sample that is out of order, Prometheus answers 400 and stores none of the request.
#[test]
#[ignore = "needs Prometheus 3; tests/run runs it"]
fn a_job_that_ends_after_the_clock_was_set_back_arrives_when_the_clock_has_caught_up() {
    let (tree, prometheus) = (empty_slurm_tree(), Prometheus::receiving_otlp(&[]));
    let node = node(&tree, &prometheus);
    prometheus.until("jobwatt_node_info");
    // The node would have pushed this sample if its clock had been 10 s ahead until now.
    let ahead = clock::now().wall.0 + 10_000_000;
    let point = json!({"timeUnixNano": (ahead * 1_000).to_string(), "asDouble": 0});
    let name = "jobwatt.last_sample_time";
    let metric = json!({"name": name, "unit": "s", "gauge": {"dataPoints": [point]}});
    push_by_hand(&prometheus, &[metric]);
    run_short_job(&tree, &node);
    prometheus.until(&format!("sum({JOB_CPU}) == 0.5"));
    prometheus.until("jobwatt_job_end_time_seconds{slurm_job_id='7'}");
    let [warning] = &node.warnings()[..] else {
        panic!("{}", node.log());
    };
    assert!(
        warning.contains("out of order sample") && warning.contains("this machine's clock"),
        "{warning}"
    );
}

/// With this feature, Prometheus stores a 0 at the start time of each counter that has one.
#[test]
#[ignore = "needs Prometheus 3; tests/run runs it"]
fn a_restart_does_not_reset_a_counter_even_if_prometheus_inserts_zeros() {
    let feature = "--enable-feature=created-timestamp-zero-ingestion";
    let (tree, prometheus) = (empty_slurm_tree(), Prometheus::receiving_otlp(&[feature]));
    for seconds in [0.5, 0.6] {
        let mut node = node(&tree, &prometheus);
        for cgroup in [SCOPE, &format!("{SCOPE}/job_7")] {
            tree.set_cpu_stat(cgroup, seconds);
        }
        prometheus.until(&format!("sum({JOB_CPU}) > {seconds} - 0.01"));
        assert!(node.stop().success());
    }
    assert_eq!(
        prometheus.value(&format!("sum(resets({JOB_CPU}[1h]))")),
        0.0
    );
}
