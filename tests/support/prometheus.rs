//! A real Prometheus.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use regex_lite::{Captures, Regex};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::exporter::{Exporter, Process, http};
use super::shipped::{each, files, prometheus_flags, text};
use super::{free_address, project_file, wait_for};

/// How many times faster than shipped the rules and the sample configurations run.
const SPEED: u64 = 20;

pub type Labels = BTreeMap<String, String>;

pub struct Prometheus {
    /// `None` for one that runs by itself.
    process: Option<Process>,
    pub address: String,
    folder: TempDir,
}

/// Divides every duration by [`SPEED`], and changes nothing else.
pub fn shortened(shipped: &str) -> String {
    let duration =
        Regex::new(r"(for: |interval: |wait: |expiration: |offset |\[)(\d+)([smhd])\b").unwrap();
    let shorter = duration.replace_all(shipped, |found: &Captures| {
        let unit = [1, 60, 3_600, 86_400]["smhd".find(&found[3]).unwrap()];
        let seconds = found[2].parse::<u64>().unwrap() * unit;
        format!("{}{}s", &found[1], seconds.div_ceil(SPEED))
    });
    shorter.replace(" * 60 ", &format!(" * {} ", 60 / SPEED))
}

/// `deploy/prometheus.yml`, shortened, for a cluster role and perhaps an Alertmanager.
pub fn sample_configuration(cluster_role: &str, alertmanager: Option<&str>) -> String {
    let sample = fs::read_to_string(project_file("deploy/prometheus.yml")).unwrap();
    let alertmanagers = alertmanager.map_or("[]".into(), |address| format!("[\"{address}\"]"));
    (shortened(&sample).replace("localhost:10307", cluster_role))
        .replace("[\"localhost:9093\"]", &alertmanagers)
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprint!(
                "{}",
                fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
            );
        }
    }
}

impl Prometheus {
    #[allow(dead_code, reason = "only the fleet benchmark needs it")]
    pub fn at(address: &str) -> Self {
        Self {
            process: None,
            address: address.into(),
            folder: TempDir::new().unwrap(),
        }
    }

    pub fn start(configuration: &str) -> Self {
        Self::with_lookback(configuration, 300 / SPEED)
    }

    pub fn with_lookback(configuration: &str, seconds: u64) -> Self {
        Self::spawn(configuration, Path::new("data"), seconds)
    }

    /// Scrapes nothing, and returns once it answers.
    pub fn on_data(data: &Path, lookback_seconds: u64) -> Self {
        let prometheus = Self::spawn("", data, lookback_seconds);
        prometheus.until("vector(1)");
        prometheus
    }

    fn spawn(configuration: &str, data: &Path, seconds: u64) -> Self {
        let (folder, address) = (TempDir::new().unwrap(), free_address());
        for name in ["deploy", "alerts"] {
            fs::create_dir(folder.path().join(name)).unwrap();
        }
        // The samples have Prometheus scrape itself.
        let configuration = configuration.replace("localhost:9090", &address);
        fs::write(folder.path().join("deploy/prometheus.yml"), configuration).unwrap();
        let mut server = Command::new("prometheus");
        server
            .current_dir(&folder)
            .arg("--config.file=deploy/prometheus.yml");
        server.arg("--storage.tsdb.path").arg(data);
        server.args(prometheus_flags());
        server.args(["--log.level=error", "--web.listen-address", &address]);
        server.stderr(fs::File::create(folder.path().join("log")).unwrap());
        server.arg(format!("--query.lookback-delta={seconds}s"));
        Self {
            process: Some(Process(
                server.spawn().expect("prometheus is not installed"),
            )),
            address,
            folder,
        }
    }

    /// Returns once it has scraped.
    pub fn scraping(exporter: &Exporter) -> Self {
        let prometheus = Self::start(&format!(
            "scrape_configs: [{{job_name: jobwatt, scrape_interval: 1s, static_configs: [{{targets: ['{}']}}]}}]",
            exporter.address
        ));
        prometheus.until("up == 1");
        prometheus
    }

    /// Loads the shipped rules, shortened, once so many nodes report. Prometheus takes ten seconds
    /// to find its targets, and that cannot be shortened.
    pub fn load_rules(&self, nodes: usize, own_rules: &str) {
        self.until(&format!(
            "count(jobwatt_node_info) >= {nodes} and on () jobwatt_slurm_up == 1"
        ));
        let folder = self.folder.path().join("alerts");
        for file in files("alerts", ".rules.yml") {
            let rules = shortened(&fs::read_to_string(&file).unwrap());
            fs::write(folder.join(file.file_name().unwrap()), rules).unwrap();
        }
        fs::write(folder.join("own.rules.yml"), own_rules).unwrap();
        kill_process(
            Pid::from_child(&self.process.as_ref().unwrap().0),
            Signal::HUP,
        )
        .unwrap();
        self.until("slurm_node:jobwatt_state:info");
    }

    pub fn get(&self, path: &str, parameters: &[(&str, &str)]) -> Option<String> {
        let request = http().get(format!("http://{}/api/v1/{path}", self.address));
        let mut response = request
            .query_pairs(parameters.iter().copied())
            .call()
            .ok()?;
        response
            .body_mut()
            .with_config()
            .limit(1 << 30)
            .read_to_string()
            .ok()
    }

    /// `None` while it does not answer.
    pub fn api(&self, path: &str, parameters: &[(&str, &str)]) -> Option<Value> {
        let mut answer: Value = serde_json::from_str(&self.get(path, parameters)?).ok()?;
        assert_eq!(answer["status"], "success", "{parameters:?}: {answer}");
        Some(answer["data"].take())
    }

    pub fn series_at(&self, query: &str, time: Option<f64>) -> Option<BTreeMap<Labels, f64>> {
        let time = time.map_or(String::new(), |time| time.to_string());
        let data = self.api("query", &[("query", query), ("time", &time)])?;
        let one = |series: &Value| {
            let labels = serde_json::from_value(series["metric"].clone()).unwrap();
            (labels, text(&series["value"][1]).parse().unwrap())
        };
        Some(each(&data["result"]).map(one).collect())
    }

    pub fn series(&self, query: &str) -> BTreeMap<Labels, f64> {
        self.series_at(query, None).expect(query)
    }

    /// The values of an instant query.
    pub fn query(&self, query: &str) -> Option<Vec<f64>> {
        Some(self.series_at(query, None)?.into_values().collect())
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

    /// Each as `NodeDown node01`, with `(info)` after it if that is its severity.
    fn alerts(&self, query: &str) -> BTreeSet<String> {
        let describe = |labels: Labels| {
            let name = labels["alertname"].trim_start_matches("Jobwatt");
            let node = labels
                .get("slurm_node")
                .map_or(String::new(), |node| format!(" {node}"));
            let info = if labels["severity"] == "info" {
                " (info)"
            } else {
                ""
            };
            format!("{name}{node}{info}")
        };
        self.series(query).into_keys().map(describe).collect()
    }

    pub fn firing(&self) -> BTreeSet<String> {
        self.alerts("ALERTS{alertstate='firing', alertname=~'Jobwatt.*'}")
    }

    /// Also checks that every rule could be evaluated.
    pub fn ever_fired(&self) -> BTreeSet<String> {
        let groups = self.api("rules", &[]).unwrap();
        for rule in each(&groups["groups"]).flat_map(|group| each(&group["rules"])) {
            assert_eq!(rule["health"], "ok", "{rule}");
        }
        self.alerts("max_over_time(ALERTS{alertstate='firing', alertname=~'Jobwatt.*'}[1h])")
    }

    #[track_caller]
    pub fn until_firing(&self, alerts: &[&str]) {
        for alert in alerts {
            wait_for(alert, || self.firing().contains(*alert).then_some(()));
        }
    }
}
