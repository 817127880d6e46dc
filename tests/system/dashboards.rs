//! Checks the shipped Grafana dashboards without running Grafana. Every query must return data from
//! a real Prometheus that scrapes a simulated cluster, and the job dashboard's totals must match
//! the simulation's. The dashboards' JSON must also fit Grafana's published TypeScript types.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use jobwatt::internals::cluster::{InjectedFault, SimCluster, SimClusterConfig};
use jobwatt::internals::{JobId, TrueUsage, UnixMicros};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::exporter::{Exporter, PROGRAM, command};
use crate::support::prometheus::{Prometheus, shipped_configuration};
use crate::support::shipped::{dashboards, json_items, json_str};
use crate::support::variables::{PanelQuery, Variables};
use crate::support::{assert_near, project_file, wait_for};

/// Returns whether a query gives at least one finite number that Grafana could draw. A range query
/// covers the last five minutes.
fn has_data(prometheus: &Prometheus, query: &str, is_range: bool) -> bool {
    if !is_range {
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
        json_items(Value::get(series, "values").unwrap())
            .map(|point| json_str(&point[1]).parse::<f64>().unwrap())
    };
    json_items(&data.unwrap()["result"])
        .flat_map(points)
        .any(f64::is_finite)
}

/// Returns the exact usage of the demo's jobs that end within `seconds` of its start. The
/// simulation is deterministic, so this plays it again with the same settings.
fn true_usage(config: SimClusterConfig, seconds: u64) -> BTreeMap<JobId, TrueUsage> {
    let (last, mut ended) = (config.warm_up_seconds + seconds, BTreeMap::new());
    let mut cluster = SimCluster::new(config, UnixMicros::ZERO);
    while cluster.second < last {
        cluster.advance_one_second(false);
        ended.extend(
            cluster
                .just_ended()
                .iter()
                .map(|job| (job.listed.id, job.usage)),
        );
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
    let prometheus = Prometheus::start(&shipped_configuration(&demo.address, None));
    prometheus.load_rules(1, "");
    let faults = vec![InjectedFault::DrainedNodeWoken];
    let truth = true_usage(
        SimClusterConfig {
            faults,
            ..SimClusterConfig::new(32)
        },
        60,
    );

    // To fill every panel of the job dashboard, a job must have been seen running on several nodes,
    // have used a GPU, and have ended.
    let suitable_jobs = "count by (slurm_job_id) (jobwatt_job_end_time_seconds and jobwatt_job_cpus offset 15s > 0) > 1 and on (slurm_job_id) jobwatt_job_gpu_energy_joules_total";
    let job = wait_for("a job to end", || {
        prometheus.series(suitable_jobs).into_keys().next()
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
        // The panel of Slurm's node flags is empty for a healthy node, so its query is asked about
        // node01, which the demo's fault has drained.
        let nodes = [&*node["slurm_node"], "node01"];
        let variables = Variables::choose(&prometheus, dashboard, nodes[0], job);
        for PanelQuery {
            panel_title: title,
            promql: query,
            is_range,
        } in variables.queries(dashboard)
        {
            let query = match query.starts_with("slurm_node:jobwatt_flag:info") {
                true => query.replace(nodes[0], nodes[1]),
                false => query,
            };
            wait_for(&format!("{title}: {query}"), || {
                has_data(&prometheus, &query, is_range).then_some(())
            });
            asked += 1;
        }
    }

    let dashboard = all
        .iter()
        .find(|dashboard| dashboard["uid"] == "jobwatt-job")
        .unwrap();
    let mut worst_error: f64 = 0.0;
    for (&job, truth) in &truth {
        let of_job = format!("{{slurm_job_id='{job}'}}");
        // This waits until every node of the job has reported its end.
        prometheus.until(&format!("count(max_over_time(jobwatt_job_end_time_seconds{of_job}[1h])) == max(max_over_time(jobwatt_slurm_job_nodes{of_job}[1h]))"));
        let queries = Variables::choose(&prometheus, dashboard, "", job).queries(dashboard);
        let first_query_total = |panel: &str| {
            let query = queries
                .iter()
                .find(|query| query.panel_title == panel)
                .unwrap();
            prometheus.series(&query.promql).values().sum::<f64>()
        };
        for panel in ["Energy", "Nodes", "Steps"] {
            // The panels show kWh, each of which is 3.6e6 J.
            let error = (first_query_total(panel) * 3.6e6 / truth.joules - 1.0).abs();
            assert!(error < 0.01, "{panel} of job {job} is {error} off");
            worst_error = worst_error.max(error);
        }
        assert_near(
            first_query_total("CPU time"),
            truth.cpu.total.seconds(),
            truth.cpu.total.seconds() / 100.0,
        );
        assert_eq!(first_query_total("Nodes covered"), 1.0);
    }
    assert!(truth.len() >= 10);
    println!(
        "{asked} queries have data; of {} jobs the worst is {:.3}% off",
        truth.len(),
        worst_error * 100.0
    );
}

/// Compiles the dashboards as TypeScript constants of Grafana's dashboard type. The error is the
/// compiler's output.
fn type_check(dashboards: &[Value]) -> Result<(), String> {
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
    type_check(&all).unwrap_or_else(|errors| panic!("{errors}"));
    // The check must be able to fail, so a dashboard with a wrong key or value has to be refused.
    for (right, wrong) in [
        ("\"gridPos\"", "\"gridPosition\""),
        ("\"bottom\"", "\"below\""),
        ("\"fillOpacity\"", "\"opacity\""),
    ] {
        let corrupted =
            serde_json::from_str(&all[0].to_string().replacen(right, wrong, 1)).unwrap();
        assert!(type_check(&[corrupted]).is_err(), "{wrong}");
    }
}
