//! Runs the store that is measured, and has it evaluate the shipped rules with their real durations.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::exporter::{Process, http};
use crate::support::prometheus::Prometheus;
use crate::support::shipped::prometheus_flags;
use crate::support::store_kind::StoreKind;
use crate::support::{free_address, project_file, wait_for};

pub struct FleetStore {
    pub kind: StoreKind,
    pub api: Prometheus,
    process: Process,
    vmalert: Option<Process>,
    folder: PathBuf,
}

impl FleetStore {
    /// Returns once the store answers. Prometheus may need minutes to read a kept history.
    pub fn start(kind: StoreKind, folder: &Path) -> Self {
        let address = free_address();
        fs::create_dir_all(folder).unwrap();
        let mut server;
        if kind.is_victoria_metrics() {
            server = kind.command("victoria-metrics");
            server.args(["-storageDataPath=data", "-retentionPeriod=100d"]);
            server.args(["-search.disableCache", "-loggerLevel=ERROR"]);
            server.args(["-httpListenAddr", &address]);
        } else {
            fs::write(folder.join("prometheus.yml"), "").unwrap();
            server = kind.command("prometheus");
            // Debian's defaults for these are the machine's own configuration and database.
            server.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
            server.args(prometheus_flags());
            server.args(["--web.enable-remote-write-receiver", "--log.level=error"]);
            server.args(["--web.listen-address", &address]);
        }
        let process = server.current_dir(folder).spawn();
        let mut process = Process(process.expect("the store is not installed"));
        let api = Prometheus::at(&address);
        while api.query("vector(1)").is_none() {
            assert!(process.0.try_wait().unwrap().is_none(), "{kind:?} ended");
            sleep(Duration::from_millis(200));
        }
        Self {
            kind,
            api,
            process,
            vmalert: None,
            folder: folder.into(),
        }
    }

    /// Returns the server that evaluates the rules. Alerts are sent nowhere.
    pub fn start_rules(&mut self) -> Prometheus {
        let rules = project_file("alerts/*.rules.yml");
        if !self.kind.is_victoria_metrics() {
            self.reconfigure(&json!({"rule_files": [rules]}).to_string());
            return Prometheus::at(&self.api.address);
        }
        fs::write(self.folder.join("notifier.yml"), "static_configs: []").unwrap();
        let (url, address) = (format!("http://{}", self.api.address), free_address());
        let mut vmalert = self.kind.command("vmalert");
        vmalert.arg("-rule").arg(rules);
        vmalert.args(["-datasource.url", &url, "-remoteWrite.url", &url]);
        vmalert.args(["-notifier.config=notifier.yml", "-loggerLevel=ERROR"]);
        vmalert.args(["-httpListenAddr", &address]);
        let process = vmalert.current_dir(&self.folder).spawn();
        self.vmalert = Some(Process(process.expect("vmalert is not installed")));
        let evaluator = Prometheus::at(&address);
        wait_for("vmalert to answer", || evaluator.api("rules", &[]));
        evaluator
    }

    /// Rules that went on would compete with the queries that are timed, and their samples would
    /// make Prometheus compact its head.
    pub fn stop_rules(&mut self) {
        if self.vmalert.take().is_none() {
            self.reconfigure("");
            let groups = || self.api.api("rules", &[]).unwrap()["groups"].take();
            wait_for("the rules to stop", || {
                (groups() == json!([])).then_some(())
            });
        }
    }

    fn reconfigure(&self, configuration: &str) {
        fs::write(self.folder.join("prometheus.yml"), configuration).unwrap();
        kill_process(Pid::from_child(&self.process.0), Signal::HUP).unwrap();
    }

    fn own_metric(&self, name: &str) -> f64 {
        let url = format!("http://{}/metrics", self.api.address);
        let mut answer = http().get(url).call().unwrap();
        let text = answer.body_mut().read_to_string().unwrap();
        let mut values = (text.lines()).filter_map(|it| it.strip_prefix(name)?.strip_prefix(' '));
        values.next().expect(name).parse().unwrap()
    }

    pub fn cpu_seconds(&self) -> f64 {
        self.own_metric("process_cpu_seconds_total")
    }

    pub fn print_size(&self) {
        let series = if self.kind.is_victoria_metrics() {
            let counts = self.api.api("series/count", &[]).unwrap();
            format!("{} series", counts[0])
        } else {
            let [oldest, newest] = ["min", "max"]
                .map(|end| self.own_metric(&format!("prometheus_tsdb_head_{end}_time_seconds")));
            let series = self.own_metric("prometheus_tsdb_head_series");
            let minutes = (newest - oldest) / 60.0;
            format!("{series} series of {minutes:.0} minutes in its head")
        };
        let mebibytes = self.own_metric("process_resident_memory_bytes") / f64::from(1 << 20);
        println!("\n{:?} has {series}, in {mebibytes:.0} MiB.", self.kind);
    }
}

impl Drop for FleetStore {
    fn drop(&mut self) {
        // A kill would lose the samples that VictoriaMetrics has only in memory.
        _ = kill_process(Pid::from_child(&self.process.0), Signal::TERM);
        _ = self.process.0.wait();
    }
}
