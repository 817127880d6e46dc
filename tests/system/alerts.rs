//! The shipped rules and sample configurations under promtool, Prometheus and Alertmanager.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};

use jobwatt::internals::cluster::{LiveCluster, Plan};
use jobwatt::internals::otlp::Pushes;
use jobwatt::internals::routes::ClusterRoutes;
use jobwatt::internals::server::Server;
use jobwatt::internals::{Micros, Selection};
use serde_json::Value;
use tempfile::TempDir;

use super::succeed;
use crate::support::exporter::{Exporter, PROGRAM, Process, command};
use crate::support::prometheus::{Prometheus, sample_configuration, shortened};
use crate::support::shipped::{each, files, text};
use crate::support::{free_address, mock_server, project_file, wait_for};

#[test]
#[ignore = "needs promtool and amtool; tests/run runs it"]
fn the_rules_pass_their_unit_tests() {
    let promtool = || Command::new("promtool");
    let samples = ["deploy/prometheus.yml", "deploy/prometheus-otlp.yml"];
    succeed(
        promtool()
            .args(["check", "config"])
            .args(samples.map(project_file)),
    );
    succeed(
        promtool()
            .args(["test", "rules"])
            .args(files("alerts", ".test.yml")),
    );
    succeed(
        Command::new("amtool")
            .arg("check-config")
            .arg(project_file("deploy/alertmanager.yml")),
    );
}

pub const FAULT_ALERTS: [&str; 5] = [
    "SlurmPowerImplausible node01",
    "EnergyNotConserved node02",
    "CpuTimeImplausible node03",
    "FrequencyImplausible node04",
    "DrainedNodeAllocated node05",
];

#[test]
#[ignore = "needs Prometheus; tests/run runs it"]
fn the_demo_s_faults_raise_their_alerts_and_its_death_one_more() {
    let mut demo = Exporter::start(command(PROGRAM).args(["demo", "--nodes=8", "--fault=all"]));
    let prometheus = Prometheus::start(&sample_configuration(&demo.address, None));
    prometheus.load_rules(4, "");
    prometheus.until_firing(&FAULT_ALERTS);
    let serious = |mut alerts: BTreeSet<String>| {
        alerts.retain(|alert| !alert.ends_with("(info)"));
        alerts
    };
    assert_eq!(
        serious(prometheus.ever_fired()),
        FAULT_ALERTS.map(String::from).into()
    );

    // It runs with the shipped flags, and scrapes what the alert on its retention needs.
    let running = prometheus.api("status/runtimeinfo", &[]).unwrap();
    assert_eq!(running["storageRetention"], "100d");
    prometheus.until(
        "prometheus_tsdb_lowest_timestamp_seconds and prometheus_tsdb_time_retentions_total == 0",
    );

    demo.stop();
    prometheus.until_firing(&["ClusterExporterMissing"]);
    // Longer than any alert on a node that does not report would take.
    prometheus.until("ALERTS{alertname='JobwattClusterExporterMissing'} offset 35s");
    let mut raised = serious(prometheus.ever_fired());
    raised.retain(|alert| !FAULT_ALERTS.contains(&alert.as_str()));
    assert_eq!(raised, ["ClusterExporterMissing".to_owned()].into());
}

/// With the sample configuration, shortened.
struct Alertmanager {
    address: String,
    sent: Arc<Mutex<BTreeSet<String>>>,
    _running: (Process, TempDir),
}

impl Alertmanager {
    fn start() -> Self {
        let sent = Arc::new(Mutex::new(BTreeSet::new()));
        let inbox = sent.clone();
        let webhook = mock_server::http(move |request| {
            let message: Value = serde_json::from_slice(&request.body).unwrap();
            let names =
                each(&message["alerts"]).map(|alert| text(&alert["labels"]["alertname"]).into());
            inbox.lock().unwrap().extend(names);
            (200, Vec::new())
        });
        let (folder, address) = (TempDir::new().unwrap(), free_address());
        let sample = fs::read_to_string(project_file("deploy/alertmanager.yml")).unwrap();
        let configuration = shortened(&sample).replace("http://localhost:5001", &webhook);
        fs::write(folder.path().join("alertmanager.yml"), configuration).unwrap();
        let mut server = Command::new("prometheus-alertmanager");
        server
            .current_dir(&folder)
            .args(["--config.file=alertmanager.yml", "--storage.path=data"]);
        server.args([
            "--cluster.listen-address=",
            "--log.level=error",
            "--web.listen-address",
            &address,
        ]);
        Self {
            _running: (Process(server.spawn().unwrap()), folder),
            address,
            sent,
        }
    }
}

/// Serves a simulated cluster from this process, and returns its address.
fn serve(plan: Plan) -> String {
    // The rules on these are tested elsewhere, and 800 nodes' worth would slow the test down.
    let excluded = [
        "step_*",
        "job_*frequency*",
        "limit_hits_total",
        "source_info",
    ]
    .map(String::from);
    let selection = Selection::new(&excluded, None).unwrap();
    let live = LiveCluster::start(
        plan,
        Micros::from_secs(1),
        &mut Pushes::new(None, selection.clone()),
    )
    .unwrap();
    let routes = ClusterRoutes::hosting(live.cluster, live.nodes, selection);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    // As deep a queue as the program's.
    rustix::net::listen(&listener, 4_096).unwrap();
    listener.set_nonblocking(true).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let server = Server::new(Box::new(routes), None);
    std::thread::spawn(move || {
        runtime.block_on(async { server.serve(listener.try_into().unwrap(), None).await })
    });
    address
}

/// Another exporter's alert for a node while it sleeps, and one for a host that is not in Slurm,
/// which shows that this Alertmanager does send.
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
    let cluster = serve(Plan {
        // Each state lasts longer than the delay of any alert that could mistake it.
        demand: |second| f64::from(!(40..100).contains(&second)),
        step_length: 4..6,
        drains: false,
        idle_before_sleep: 11,
        shutdown: 5,
        boot: 15,
        past: 12,
        config: jobwatt::internals::Config {
            linger: Micros::from_secs(5),
            ..Default::default()
        },
        ..Plan::new(800)
    });
    let alertmanager = Alertmanager::start();
    let sample = sample_configuration(&cluster, Some(&alertmanager.address));
    // The longest interval that the rules allow.
    let prometheus =
        Prometheus::start(&sample.replace("scrape_interval: 1s", "scrape_interval: 3s"));
    prometheus.load_rules(800, OTHER_ALERTS);
    prometheus.until("count(ALERTS{alertname='JobwattNodePoweredDown'}) == 800 and on () absent(up{job='jobwatt'})");
    prometheus.until("count(instance:jobwatt_node_sampling:info) == 800");
    prometheus.until("count(min_over_time(instance:jobwatt_node_sampling:info[10s]) and instance:jobwatt_node_sampling:info offset 30s) == 800");

    let sleepers = (1..=800).map(|node| format!("NodePoweredDown node{node:03} (info)"));
    let (fired, sleepers) = (prometheus.ever_fired(), BTreeSet::from_iter(sleepers));
    assert!(fired == sleepers, "{:?}", &fired ^ &sleepers);
    let sent = wait_for("a message", || {
        Some(alertmanager.sent.lock().unwrap().clone()).filter(|sent| !sent.is_empty())
    });
    assert_eq!(sent, ["StorageDown".to_owned()].into());
}
