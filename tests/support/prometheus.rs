//! Runs a real Prometheus on a free loopback port, and queries it.
//!
//! The shipped alerts take minutes to fire. So that tests need not wait that long, this file can
//! divide every duration in the shipped rules and configuration files by [`SPEED_UP`].

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use regex_lite::{Captures, Regex};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::exporter::{Exporter, Process, http};
use super::shipped::{files, json_items, json_str, prometheus_flags};
use super::store_kind::StoreKind;
use super::{free_address, project_file, wait_for};

/// The factor by which durations in the shipped rules and configuration files are divided.
const SPEED_UP: u64 = 20;

/// A series' labels by name. The metric's name is the label `__name__`.
pub type Labels = BTreeMap<String, String>;

/// A Prometheus server. If it was started here, dropping this value kills it, and prints its log if
/// the test is failing.
pub struct Prometheus {
    /// `None` if somebody else started the server.
    process: Option<Process>,
    /// The `host:port` of the server's HTTP API.
    pub address: String,
    folder: TempDir,
}

/// Divides the durations in a shipped rule or configuration file by [`SPEED_UP`], rounding up to
/// whole seconds. Nothing else in the text changes.
pub fn with_shorter_durations(shipped: &str) -> String {
    let duration =
        Regex::new(r"(for: |interval: |wait: |expiration: |offset |\[)(\d+)([smhd])\b").unwrap();
    let shorter = duration.replace_all(shipped, |found: &Captures| {
        let unit = [1, 60, 3_600, 86_400]["smhd".find(&found[3]).unwrap()];
        let seconds = found[2].parse::<u64>().unwrap() * unit;
        format!("{}{}s", &found[1], seconds.div_ceil(SPEED_UP))
    });
    // A rule that compares timestamps writes its minutes as `N * 60` seconds.
    shorter.replace(" * 60 ", &format!(" * {} ", 60 / SPEED_UP))
}

/// Returns `deploy/prometheus.yml` with shorter durations. `cluster_role` is the address of the
/// `jobwatt cluster` or `jobwatt demo` that lists the nodes to scrape, and `alertmanager` is the
/// address to which alerts are sent, if any.
pub fn shipped_configuration(cluster_role: &str, alertmanager: Option<&str>) -> String {
    let shipped = fs::read_to_string(project_file("deploy/prometheus.yml")).unwrap();
    let alertmanagers = alertmanager.map_or("[]".into(), |address| format!("[\"{address}\"]"));
    (with_shorter_durations(&shipped).replace("localhost:10307", cluster_role))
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
    /// Queries a Prometheus that is already running at `address`.
    #[allow(dead_code, reason = "only the fleet benchmark needs it")]
    pub fn at(address: &str) -> Self {
        Self {
            process: None,
            address: address.into(),
            folder: TempDir::new().unwrap(),
        }
    }

    /// Starts Prometheus with the text of a configuration file, and returns before it answers. Its
    /// lookback, normally five minutes, is divided by [`SPEED_UP`] too.
    pub fn start(configuration: &str) -> Self {
        Self::with_lookback(configuration, 300 / SPEED_UP)
    }

    /// Like [`Self::start`], with the given `--query.lookback-delta`. That is the time for which a
    /// series' last value still counts as current.
    pub fn with_lookback(configuration: &str, seconds: u64) -> Self {
        Self::spawn(configuration, Path::new("data"), seconds)
    }

    /// Starts a Prometheus that scrapes nothing and serves the existing database in the folder
    /// `data`. Returns once it answers queries.
    pub fn on_data(data: &Path, lookback_seconds: u64) -> Self {
        let prometheus = Self::spawn("", data, lookback_seconds);
        prometheus.until("vector(1)");
        prometheus
    }

    /// Starts a store that scrapes nothing, has no rules and takes remote writes at
    /// `/api/v1/write`. `data` is its folder, which is made if need be. Returns once it answers.
    pub fn writable(kind: StoreKind, data: &Path) -> Self {
        let (folder, address) = (TempDir::new().unwrap(), free_address());
        let mut server;
        if kind.is_victoria_metrics() {
            server = kind.command("victoria-metrics");
            server.arg("-storageDataPath").arg(data);
            server.args(["-retentionPeriod=100d", "-loggerLevel=ERROR"]);
            server.args(["-httpListenAddr", &address]);
        } else {
            fs::write(folder.path().join("prometheus.yml"), "").unwrap();
            server = kind.command("prometheus");
            server.arg("--storage.tsdb.path").arg(data);
            server.args(["--config.file=prometheus.yml", "--log.level=error"]);
            server.args(prometheus_flags());
            server.arg("--web.enable-remote-write-receiver");
            server.args(["--web.listen-address", &address]);
        }
        server.stderr(fs::File::create(folder.path().join("log")).unwrap());
        let process = server.current_dir(&folder).spawn();
        let store = Self {
            process: Some(Process(process.expect("the store is not installed"))),
            address,
            folder,
        };
        store.until("vector(1)");
        store
    }

    fn spawn(configuration: &str, data: &Path, lookback_seconds: u64) -> Self {
        let (folder, address) = (TempDir::new().unwrap(), free_address());
        // The folders mirror the repository's, because the shipped configuration names its rule
        // files by relative paths.
        for name in ["deploy", "alerts"] {
            fs::create_dir(folder.path().join(name)).unwrap();
        }
        // The shipped configurations make Prometheus scrape itself, at its default port.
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
        server.arg(format!("--query.lookback-delta={lookback_seconds}s"));
        Self {
            process: Some(Process(
                server.spawn().expect("prometheus is not installed"),
            )),
            address,
            folder,
        }
    }

    /// Starts a Prometheus that scrapes one exporter every second, and waits for the first scrape.
    pub fn scraping(exporter: &Exporter) -> Self {
        let prometheus = Self::start(&format!(
            "scrape_configs: [{{job_name: jobwatt, scrape_interval: 1s, static_configs: [{{targets: ['{}']}}]}}]",
            exporter.address
        ));
        prometheus.until("up == 1");
        prometheus
    }

    /// Waits until the cluster role and at least `nodes` nodes have been scraped. Then loads the
    /// shipped rules with shorter durations, and `extra_rules`, which is the text of a rule file or
    /// empty.
    ///
    /// The rules are not loaded at the start, because Prometheus takes ten seconds to find its
    /// targets. That time cannot be shortened, and the shortened alerts for missing exporters would
    /// fire in it.
    pub fn load_rules(&self, nodes: usize, extra_rules: &str) {
        self.until(&format!(
            "count(jobwatt_node_info) >= {nodes} and on () jobwatt_slurm_up == 1"
        ));
        let folder = self.folder.path().join("alerts");
        for file in files("alerts", ".rules.yml") {
            let rules = with_shorter_durations(&fs::read_to_string(&file).unwrap());
            fs::write(folder.join(file.file_name().unwrap()), rules).unwrap();
        }
        fs::write(folder.join("own.rules.yml"), extra_rules).unwrap();
        kill_process(
            Pid::from_child(&self.process.as_ref().unwrap().0),
            Signal::HUP,
        )
        .unwrap();
        // A recording rule makes this series, so its arrival shows that the rules are running.
        self.until("slurm_node:jobwatt_state:info");
    }

    /// Requests `/api/v1/PATH` and returns the body, or `None` if Prometheus does not answer.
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

    /// Requests `/api/v1/PATH` and returns the answer's `data` member, or `None` while Prometheus
    /// is still starting. Panics if Prometheus reports an error, as for an invalid query.
    pub fn api(&self, path: &str, parameters: &[(&str, &str)]) -> Option<Value> {
        let mut answer: Value = serde_json::from_str(&self.get(path, parameters)?).ok()?;
        assert_eq!(answer["status"], "success", "{parameters:?}: {answer}");
        Some(answer["data"].take())
    }

    /// Runs an instant query at a Unix time, or at the present if `time` is `None`. Returns each
    /// series' labels and value, or `None` while Prometheus is still starting.
    pub fn series_at(&self, query: &str, time: Option<f64>) -> Option<BTreeMap<Labels, f64>> {
        let time = time.map_or(String::new(), |time| time.to_string());
        let data = self.api("query", &[("query", query), ("time", &time)])?;
        let labels_and_value = |series: &Value| {
            let labels = serde_json::from_value(series["metric"].clone()).unwrap();
            (labels, json_str(&series["value"][1]).parse().unwrap())
        };
        Some(json_items(&data["result"]).map(labels_and_value).collect())
    }

    /// Runs an instant query, and returns each series' labels and value.
    pub fn series(&self, query: &str) -> BTreeMap<Labels, f64> {
        self.series_at(query, None).expect(query)
    }

    /// Runs an instant query, and returns only the values, or `None` while Prometheus is still
    /// starting.
    pub fn query(&self, query: &str) -> Option<Vec<f64>> {
        Some(self.series_at(query, None)?.into_values().collect())
    }

    /// Runs an instant query that must return exactly one series, and returns its value.
    #[track_caller]
    pub fn value(&self, query: &str) -> f64 {
        match self.query(query).as_deref() {
            Some(&[value]) => value,
            other => panic!("{query} gave {other:?}"),
        }
    }

    /// Waits until an instant query returns at least one series.
    #[track_caller]
    pub fn until(&self, query: &str) {
        wait_for(query, || {
            self.query(query).filter(|values| !values.is_empty())
        });
    }

    /// Runs a query on `ALERTS`, and describes each alert as [`Self::firing`] does.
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

    /// Returns jobwatt's alerts that are firing, each in a form such as `NodeDown node01`: the
    /// alert's name without `Jobwatt`, then its node if it has one, then `(info)` if that is its
    /// severity.
    pub fn firing(&self) -> BTreeSet<String> {
        self.alerts("ALERTS{alertstate='firing', alertname=~'Jobwatt.*'}")
    }

    /// Returns jobwatt's alerts that have fired in the last hour, in the form of [`Self::firing`].
    /// It also asserts that every rule can be evaluated, because a broken rule never fires.
    pub fn ever_fired(&self) -> BTreeSet<String> {
        let groups = self.api("rules", &[]).unwrap();
        for rule in json_items(&groups["groups"]).flat_map(|group| json_items(&group["rules"])) {
            assert_eq!(rule["health"], "ok", "{rule}");
        }
        self.alerts("max_over_time(ALERTS{alertstate='firing', alertname=~'Jobwatt.*'}[1h])")
    }

    /// Waits for each alert in turn to fire. The alerts are in the form of [`Self::firing`].
    #[track_caller]
    pub fn until_firing(&self, alerts: &[&str]) {
        for alert in alerts {
            wait_for(alert, || self.firing().contains(*alert).then_some(()));
        }
    }
}
