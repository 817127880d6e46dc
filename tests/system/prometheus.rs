//! A real Prometheus, and its linter.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::succeed;
use crate::exposition::full_snapshot;
use crate::support::exporter::{Exporter, PROGRAM, Process, command, http};
use crate::support::scrape::Scrape;
use crate::support::{project_file, wait_for};

pub struct Prometheus {
    _process: Process,
    address: String,
    _folder: TempDir,
}

impl Prometheus {
    /// Returns once it has scraped.
    pub fn scraping(exporter: &Exporter) -> Self {
        let folder = TempDir::new().unwrap();
        let config = format!(
            "scrape_configs: [{{job_name: jobwatt, scrape_interval: 1s, static_configs: [{{targets: ['{}']}}]}}]",
            exporter.address
        );
        fs::write(folder.path().join("prometheus.yml"), config).unwrap();
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .to_string();
        let mut server = Command::new("prometheus");
        server
            .current_dir(&folder)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        server.args(["--log.level=error", "--web.listen-address", &address]);
        let prometheus = Self {
            _process: Process(server.spawn().expect("prometheus is not installed")),
            address,
            _folder: folder,
        };
        prometheus.until("up == 1");
        prometheus
    }

    /// The values of an instant query.
    pub fn query(&self, query: &str) -> Option<Vec<f64>> {
        let request = http().get(format!("http://{}/api/v1/query", self.address));
        let body = request
            .query("query", query)
            .call()
            .ok()?
            .body_mut()
            .read_to_string()
            .ok()?;
        let answer: Value = serde_json::from_str(&body).ok()?;
        assert_ne!(answer["errorType"], "bad_data", "{answer}");
        let value = |series: &Value| series["value"][1].as_str()?.parse().ok();
        answer["data"]["result"]
            .as_array()?
            .iter()
            .map(value)
            .collect()
    }

    #[track_caller]
    pub fn value(&self, query: &str) -> f64 {
        match self.query(query).as_deref() {
            Some(&[value]) => value,
            other => panic!("{query} gave {other:?}"),
        }
    }

    #[track_caller]
    pub fn until(&self, query: &str) {
        wait_for(query, || {
            self.query(query).filter(|values| !values.is_empty())
        });
    }
}

#[test]
#[ignore = "needs promtool; tests/run runs it"]
fn promtool_finds_nothing_wrong() {
    let demo = Exporter::start(command(PROGRAM).args(["demo", "--cluster.name=c"]));
    let folder = TempDir::new().unwrap();
    for scrape in [Scrape::of(&full_snapshot()), demo.scrape()] {
        let file = folder.path().join("scrape");
        fs::write(&file, scrape.text).unwrap();
        succeed(
            Command::new("promtool")
                .args(["check", "metrics"])
                .stdin(File::open(file).unwrap()),
        );
    }
}

#[test]
#[ignore = "needs Prometheus; tests/run runs it"]
fn the_documented_queries_return_data() {
    let demo = Exporter::start(command(PROGRAM).arg("demo"));
    let prometheus = Prometheus::scraping(&demo);
    let manual = fs::read_to_string(project_file("docs/metrics.md")).unwrap();
    let examples = manual
        .split("```promql")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let queries: Vec<_> = examples
        .lines()
        .filter(|line| line.contains("jobwatt_"))
        .collect();
    assert_eq!(queries.len(), 3);
    let job = &demo.scrape().jobs()[0];
    queries
        .iter()
        .for_each(|query| prometheus.until(&query.replace("4242", job)));
}
