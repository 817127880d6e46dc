//! Runs a real Prometheus or VictoriaMetrics on a free loopback port, and queries it.
//!
//! The shipped alerts take minutes to fire. So that tests need not wait that long, this file can
//! divide every duration in the shipped rules and configuration files by [`SPEED_UP`].

mod receiver;
mod rules;
mod vmalert;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::OnceLock;

use regex_lite::{Captures, Regex};
use serde_json::Value;
use tempfile::TempDir;

use self::vmalert::Vmalert;
use super::exporter::{Exporter, Process, http};
use super::shipped::{json_items, json_str, prometheus_flags};
use super::store_kind::StoreKind;
use super::{free_address, project_file, wait_for};

/// The factor by which durations in the shipped rules and configuration files are divided.
const SPEED_UP: u64 = 20;

/// The time for which a series' last value still counts as current. It is normally five minutes.
const LOOKBACK_SECONDS: u64 = 300 / SPEED_UP;

/// How far behind the present VictoriaMetrics and vmalert evaluate, normally 30 s. It is shortened
/// less than other durations, because a new sample takes up to 2 s to become visible.
const LATENCY: &str = "3s";

/// A series' labels by name. The metric's name is the label `__name__`.
pub type Labels = BTreeMap<String, String>;

/// A server with Prometheus's query API. If it was started here, dropping this value kills it, and
/// prints its log if the test is failing.
pub struct Prometheus {
    pub kind: StoreKind,
    /// Evaluates the rules for VictoriaMetrics, once they are loaded.
    vmalert: OnceLock<Vmalert>,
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
            eprint!("The log of {:?}:\n{}", self.kind, self.log());
        }
    }
}

impl Prometheus {
    /// Queries a Prometheus that is already running at `address`.
    #[allow(dead_code, reason = "only the fleet benchmark needs it")]
    pub fn at(address: &str) -> Self {
        Self {
            kind: StoreKind::DebianPrometheus,
            vmalert: OnceLock::new(),
            process: None,
            address: address.into(),
            folder: TempDir::new().unwrap(),
        }
    }

    /// Starts Debian's Prometheus as [`Self::live`] does.
    pub fn start(configuration: &str) -> Self {
        Self::live(StoreKind::DebianPrometheus, configuration, &[])
    }

    /// Starts a store with the text of a Prometheus configuration file and further `flags`, and
    /// returns before it answers. The store's own durations are divided by [`SPEED_UP`].
    /// VictoriaMetrics scrapes by itself, and [`Self::load_rules`] starts a vmalert for it.
    pub fn live(kind: StoreKind, configuration: &str, flags: &[&str]) -> Self {
        let own = if kind.is_victoria_metrics() {
            vec![
                "-promscrape.config=deploy/prometheus.yml".into(),
                // It would refuse the keys for rules and alerts, and `refresh_interval`.
                "-promscrape.config.strictParse=false".into(),
                format!("-promscrape.httpSDCheckInterval={}s", 60 / SPEED_UP),
                format!("-search.latencyOffset={LATENCY}"),
            ]
        } else {
            vec![format!("--query.lookback-delta={LOOKBACK_SECONDS}s")]
        };
        let own = own.iter().map(String::as_str);
        let flags = Vec::from_iter(own.chain(flags.iter().copied()));
        Self::spawn(kind, configuration, Path::new("data"), &flags)
    }

    /// Like [`Self::start`], with the given `--query.lookback-delta`. That is the time for which a
    /// series' last value still counts as current.
    pub fn with_lookback(configuration: &str, seconds: u64) -> Self {
        Self::debian(configuration, Path::new("data"), seconds)
    }

    /// Starts a store that scrapes nothing, has no rules and takes remote writes at
    /// `/api/v1/write`. `data` is its folder, which is made if need be. Returns once it answers.
    pub fn writable(kind: StoreKind, data: &Path) -> Self {
        let flags: &[&str] = if kind.is_victoria_metrics() {
            &[]
        } else {
            &["--web.enable-remote-write-receiver"]
        };
        let store = Self::spawn(kind, "", data, flags);
        store.until("vector(1)");
        store
    }

    fn debian(configuration: &str, data: &Path, lookback_seconds: u64) -> Self {
        let flag = format!("--query.lookback-delta={lookback_seconds}s");
        Self::spawn(StoreKind::DebianPrometheus, configuration, data, &[&flag])
    }

    fn spawn(kind: StoreKind, configuration: &str, data: &Path, flags: &[&str]) -> Self {
        let (folder, address) = (TempDir::new().unwrap(), free_address());
        // The folders mirror the repository's, because the shipped configuration names its rule
        // files by relative paths.
        for name in ["deploy", "alerts"] {
            fs::create_dir(folder.path().join(name)).unwrap();
        }
        // The shipped configurations make Prometheus scrape itself, at its default port.
        let configuration = configuration.replace("localhost:9090", &address);
        fs::write(folder.path().join("deploy/prometheus.yml"), configuration).unwrap();
        let mut server;
        if kind.is_victoria_metrics() {
            server = kind.command("victoria-metrics");
            server.arg("-storageDataPath").arg(data);
            server.args(["-retentionPeriod=100d", "-loggerLevel=ERROR"]);
            server.args(["-httpListenAddr", &address]);
        } else {
            server = kind.command("prometheus");
            server.arg("--storage.tsdb.path").arg(data);
            // A rule or a template that fails is logged as a warning.
            server.args(["--config.file=deploy/prometheus.yml", "--log.level=warn"]);
            server.args(prometheus_flags());
            server.args(["--web.listen-address", &address]);
        }
        server.stderr(fs::File::create(folder.path().join("log")).unwrap());
        let process = server.args(flags).current_dir(&folder).spawn();
        Self {
            kind,
            vmalert: OnceLock::new(),
            process: Some(Process(process.expect("the store is not installed"))),
            address,
            folder,
        }
    }

    /// Makes VictoriaMetrics show the samples that it has taken in, which otherwise takes seconds.
    pub fn flush(&self) {
        let url = format!("http://{}/internal/force_flush", self.address);
        assert!(http().get(url).call().unwrap().status().is_success());
    }

    /// Returns what the server and its vmalert have logged.
    fn log(&self) -> String {
        let read = |name| fs::read_to_string(self.folder.path().join(name)).unwrap_or_default();
        read("log") + &read(vmalert::LOG)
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

    /// Requests `/api/v1/PATH` and returns the body, or `None` if Prometheus does not answer.
    pub fn get(&self, path: &str, parameters: &[(&str, &str)]) -> Option<String> {
        let address = match self.vmalert.get() {
            Some(vmalert) if ["rules", "alerts"].contains(&path) => &vmalert.address,
            _ => &self.address,
        };
        let request = http().get(format!("http://{address}/api/v1/{path}"));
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
        wait_for(&format!("{query} on {:?}", self.kind), || {
            self.query(query).filter(|values| !values.is_empty())
        });
    }
}
