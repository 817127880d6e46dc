//! Checks the played history, on which the tests of dashboards and the fleet benchmark rest, against
//! real scrapes and against what the simulated jobs really used.

use std::collections::BTreeSet;
use std::thread;

use jobwatt::internals::cluster::{InjectedFault, SimClusterConfig};
use regex_lite::Regex;
use tempfile::TempDir;

use crate::support::exporter::{Exporter, PROGRAM, command};
use crate::support::played_history::HistoryPlan;
use crate::support::prometheus::{Labels, Prometheus, shipped_configuration};
use crate::support::store_kind::StoreKind;
use crate::support::{assert_near, wait_for};

const NODES: usize = 16;

/// Describes each scraped series by its scrape job, its metric and the names of its labels.
fn shapes(store: &Prometheus) -> Option<BTreeSet<String>> {
    let selector = "{job=~'jobwatt.*', __name__!~'.*:.*'}";
    let series = store.api("series", &[("match[]", selector)])?;
    let series: Vec<Labels> = serde_json::from_value(series).unwrap();
    let shape = |it: &Labels| format!("{} {} {:?}", it["job"], it["__name__"], it.keys());
    Some(series.iter().map(shape).collect())
}

fn assert_same_shapes(cluster_name: Option<&str>) {
    let mut demo = command(PROGRAM);
    demo.args(["demo", &format!("--nodes={NODES}"), "--sample.interval=5s"]);
    // The faulty node is always powered down, so every scrape job has a target at all times.
    demo.arg("--fault=drained-node-woken");
    // A played cluster has no job history, and so none of its series.
    demo.arg("--history.days=0");
    let cluster = SimClusterConfig {
        faults: vec![InjectedFault::DrainedNodeWoken],
        ..SimClusterConfig::new(NODES)
    };
    let demo = Exporter::start(demo.args(cluster_name.map(|it| format!("--cluster.name={it}"))));
    // An interval is also the request's timeout, and a busy machine needs more than a second.
    let configuration = shipped_configuration(&demo.address, None);
    let intervals = Regex::new(r"interval: \d+s").unwrap();
    let scraping = Prometheus::start(&intervals.replace_all(&configuration, "interval: 10s"));

    let (kind, folder) = (StoreKind::DebianPrometheus, TempDir::new().unwrap());
    let store = Prometheus::writable(kind, folder.path());
    let plan = HistoryPlan {
        cluster_name: cluster_name.map(String::from),
        ..HistoryPlan::new(cluster, 4)
    };
    plan.play(&[(kind, &store)]);
    let played = shapes(&store).unwrap();
    assert!(played.len() > 50, "{played:#?}");

    let mut differences = Vec::new();
    wait_for("the played series to be scraped, and no others", || {
        let scraped = shapes(&scraping)?;
        let latest = Vec::from_iter(scraped.symmetric_difference(&played).cloned());
        if latest != differences {
            eprintln!("Only scraped or only played: {latest:#?}");
            differences = latest;
        }
        differences.is_empty().then_some(())
    });
}

#[test]
#[ignore = "needs Prometheus; tests/run runs it"]
fn it_has_the_metrics_and_labels_of_real_scrapes() {
    thread::scope(|scope| {
        scope.spawn(|| assert_same_shapes(Some("demo")));
        assert_same_shapes(None);
    });
}

#[test]
#[ignore = "needs the stores; tests/run runs it"]
fn every_store_gets_the_jobs_usage_and_the_recorded_series_and_their_ends() {
    let (kinds, folder) = (StoreKind::under_test(), TempDir::new().unwrap());
    let start = |&kind| Prometheus::writable(kind, &folder.path().join(format!("{kind:?}")));
    let servers: Vec<_> = kinds.iter().map(start).collect();
    let stores = Vec::from_iter(kinds.into_iter().zip(&servers));
    let history = HistoryPlan::new(SimClusterConfig::new(NODES), 20).play(&stores);
    let has_lingered = |end: u64| history.start + end + 60 < history.end;
    let jobs = history.ended_jobs.iter();
    let jobs: Vec<_> = jobs
        .filter(|job| job.runs.len() == 1 && has_lingered(job.runs[0].seconds.end))
        .collect();
    assert!(jobs.len() > 20);

    for (kind, store) in stores {
        eprintln!("{kind:?}");
        let values = |query: &str, time: u64| {
            Vec::from_iter(
                store
                    .series_at(query, Some(time as f64))
                    .unwrap()
                    .into_values(),
            )
        };
        for job in &jobs {
            let selector = format!("{{slurm_job_id='{}'}}", job.listed.id);
            let query = format!("sum(max_over_time(jobwatt_job_cpu_seconds_total{selector}[1h]))");
            let seconds = job.usage.cpu.total.seconds();
            assert_near(values(&query, history.end)[0], seconds, seconds / 1_000.0);
        }
        // Nodes change their states and scrape jobs all the time, so without stale markers some
        // would be counted twice.
        for time in (history.start + 120..=history.end).step_by(60) {
            let states = values("slurm_node:jobwatt_state:info", time);
            assert_eq!(states.len(), NODES);
            let scraped = values("scrape_samples_post_metric_relabeling", time);
            let current = values("{job=~'jobwatt.*', __name__=~'jobwatt_.*'}", time);
            assert_eq!(current.len() as f64, scraped.iter().sum::<f64>());
        }
        // This rule reads one of a later file, which reads others.
        assert!(!values("slurm_node:jobwatt_power_watts:max", history.end).is_empty());
    }
}
