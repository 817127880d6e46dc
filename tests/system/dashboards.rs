//! The dashboards' queries on a real Prometheus, and their JSON against Grafana's published types.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use jobwatt::internals::cluster::{Fault, Plan, SimCluster};
use jobwatt::internals::{JobId, Truth, UnixMicros};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::exporter::{Exporter, PROGRAM, command};
use crate::support::prometheus::{Prometheus, sample_configuration};
use crate::support::shipped::{dashboards, each, text};
use crate::support::variables::Variables;
use crate::support::{assert_near, project_file, wait_for};

/// Whether it has a number that can be drawn.
fn has_data(prometheus: &Prometheus, query: &str, over_time: bool) -> bool {
    if !over_time {
        return prometheus
            .series(query)
            .values()
            .any(|value| value.is_finite());
    }
    let now = prometheus.value("vector(time())");
    let (start, end) = ((now - 300.0).to_string(), now.to_string());
    let data = prometheus.api(
        "query_range",
        &[
            ("query", query),
            ("start", &start),
            ("end", &end),
            ("step", "2"),
        ],
    );
    let points = |series| {
        each(Value::get(series, "values").unwrap())
            .map(|point| text(&point[1]).parse::<f64>().unwrap())
    };
    each(&data.unwrap()["result"])
        .flat_map(points)
        .any(f64::is_finite)
}

/// The demo's jobs that end within so many seconds of its start, from a run of the same plan.
fn truth(plan: Plan, seconds: u64) -> BTreeMap<JobId, Truth> {
    let (last, mut ended) = (plan.past + seconds, BTreeMap::new());
    let mut cluster = SimCluster::new(plan, UnixMicros::ZERO);
    while cluster.second < last {
        cluster.tick(false);
        ended.extend(cluster.just_ended().iter().copied());
    }
    ended
}

#[test]
#[ignore = "needs Prometheus; tests/run runs it"]
fn every_query_has_data_and_job_totals_are_true() {
    let flags = [
        "demo",
        "--nodes=32",
        "--fault=drained-node-woken",
        "--cluster.name=demo",
    ];
    let demo = Exporter::start(command(PROGRAM).args(flags));
    let prometheus = Prometheus::start(&sample_configuration(&demo.address, None));
    prometheus.load_rules(1, "");
    let faults = vec![Fault::DrainedNodeWoken];
    let truth = truth(
        Plan {
            faults,
            ..Plan::new(32)
        },
        60,
    );

    // One that Prometheus has seen running on several nodes, with GPUs on one, and then ending.
    let seen = "count by (slurm_job_id) (jobwatt_job_end_time_seconds and jobwatt_job_cpus offset 15s > 0) > 1 and on (slurm_job_id) jobwatt_job_gpu_energy_joules_total";
    let job = wait_for("a job to end", || {
        prometheus.series(seen).into_keys().next()
    });
    let job = JobId(job["slurm_job_id"].parse().unwrap());
    let node = prometheus
        .series("topk(1, jobwatt_job_gpu_power_watts)")
        .into_keys()
        .next()
        .unwrap();
    let all = dashboards();
    let mut asked = 0;
    for dashboard in &all {
        // Only a node with a flag has a line for one.
        let nodes = [&*node["slurm_node"], "node01"];
        let variables = Variables::choose(&prometheus, dashboard, nodes[0], job);
        for (title, query, over_time) in variables.queries(dashboard) {
            let query = match query.starts_with("slurm_node:jobwatt_flag:info") {
                true => query.replace(nodes[0], nodes[1]),
                false => query,
            };
            wait_for(&format!("{title}: {query}"), || {
                has_data(&prometheus, &query, over_time).then_some(())
            });
            asked += 1;
        }
    }

    let dashboard = all
        .iter()
        .find(|dashboard| dashboard["uid"] == "jobwatt-job")
        .unwrap();
    let mut worst: f64 = 0.0;
    for (&job, truth) in &truth {
        let of_job = format!("{{slurm_job_id='{job}'}}");
        prometheus.until(&format!("count(max_over_time(jobwatt_job_end_time_seconds{of_job}[1h])) == max(max_over_time(jobwatt_slurm_job_nodes{of_job}[1h]))"));
        let queries = Variables::choose(&prometheus, dashboard, "", job).queries(dashboard);
        let first = |panel: &str| {
            let (_, query, _) = queries.iter().find(|(title, ..)| title == panel).unwrap();
            prometheus.series(query).values().sum::<f64>()
        };
        for panel in ["Energy", "Nodes", "Steps"] {
            let error = (first(panel) * 3.6e6 / truth.joules - 1.0).abs();
            assert!(error < 0.01, "{panel} of job {job} is {error} off");
            worst = worst.max(error);
        }
        assert_near(
            first("CPU time"),
            truth.cpu.total.seconds(),
            truth.cpu.total.seconds() / 100.0,
        );
        assert_eq!(first("Nodes covered"), 1.0);
    }
    assert!(truth.len() >= 10);
    println!(
        "{asked} queries have data; of {} jobs the worst is {:.3}% off",
        truth.len(),
        worst * 100.0
    );
}

fn passes_type_check(dashboards: &[Value]) -> Result<(), String> {
    let schema = project_file("tests/dashboard-schema");
    let folder = TempDir::with_prefix_in("checked", schema.join("node_modules")).unwrap();
    let list = serde_json::to_string_pretty(dashboards).unwrap();
    let source = format!(
        "import type {{ DashboardFile }} from '../../types';\nexport const all: DashboardFile[] = {list};\n"
    );
    fs::write(folder.path().join("all.ts"), source).unwrap();
    let mut compiler = Command::new(schema.join("node_modules/.bin/tsc"));
    compiler.args([
        "--noEmit",
        "--strict",
        "--skipLibCheck",
        "--module",
        "preserve",
        "--target",
        "es2022",
    ]);
    let output = compiler.arg(folder.path().join("all.ts")).output().unwrap();
    (output.status.success().then_some(())).ok_or(String::from_utf8_lossy(&output.stdout).into())
}

#[test]
#[ignore = "needs Node.js, and `npm ci` in tests/dashboard-schema; tests/run runs it"]
fn the_json_fits_grafana_s_types() {
    let all = dashboards();
    passes_type_check(&all).unwrap_or_else(|errors| panic!("{errors}"));
    for (right, wrong) in [
        ("\"gridPos\"", "\"gridPosition\""),
        ("\"bottom\"", "\"below\""),
        ("\"fillOpacity\"", "\"opacity\""),
    ] {
        let spoilt = serde_json::from_str(&all[0].to_string().replacen(right, wrong, 1)).unwrap();
        assert!(passes_type_check(&[spoilt]).is_err(), "{wrong}");
    }
}
