//! The built program, running.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::project_file;
use super::scrape::Scrape;
use super::tree::Tree;
use super::wait_for;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_jobwatt");

/// A child process that does not outlive its test.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub struct Exporter {
    pub process: Process,
    pub address: String,
    log: NamedTempFile,
}

pub fn http() -> ureq::Agent {
    let config = ureq::Agent::config_builder().http_status_as_error(false);
    config.proxy(None).build().into()
}

/// On a free loopback port and with no `PrivateData`, whatever the environment and the machine say.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("SLURM_CONF", project_file("tests/fixtures/slurm.conf"))
        .env("JOBWATT_WEB_LISTEN_ADDRESS", "127.0.0.1:0");
    command.stdin(Stdio::null());
    command
}

/// For a tree of plain files, sampled quickly. Flags override these settings.
pub fn command_for(tree: &Tree, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = command(program);
    (command.env("JOBWATT_PATH_SYSFS", tree.path("sys")))
        .env("JOBWATT_PATH_PROCFS", tree.path("proc"))
        .env("JOBWATT_STATE_DIR", tree.path("state"))
        .env("JOBWATT_SAMPLE_INTERVAL", "100ms");
    command
}

impl Exporter {
    pub fn on(tree: &Tree, flags: &[&str]) -> Self {
        Self::start(command_for(tree, PROGRAM).args(flags))
    }

    /// Returns once it is ready.
    pub fn start(command: &mut Command) -> Self {
        let exporter = Self::listening(command);
        wait_for("jobwatt to be ready", || {
            (exporter.get("/-/ready").0 == 200).then_some(())
        });
        exporter
    }

    pub fn listening(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let mut process = Process(command.stderr(log.reopen().unwrap()).spawn().unwrap());
        let address = wait_for("jobwatt to listen", || {
            let text = fs::read_to_string(&log).unwrap();
            assert!(process.0.try_wait().unwrap().is_none(), "it exited: {text}");
            let url = text.split_once("listening on ")?.1.split_once("/\n")?.0;
            Some(url.split_once("://")?.1.to_owned())
        });
        Self {
            process,
            address,
            log,
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        let mut response = http().get(self.url(path)).call().unwrap();
        let body = response
            .body_mut()
            .with_config()
            .limit(1 << 30)
            .read_to_string();
        (response.status().as_u16(), body.unwrap())
    }

    pub fn scrape(&self) -> Scrape {
        let (status, text) = self.get("/metrics");
        assert_eq!(status, 200, "{text}");
        let scrape = Scrape::parse(text);
        // Without jobs there is no split by consumer either.
        if scrape.count("withheld_info data=jobs") == 0 {
            scrape.assert_balanced();
        }
        scrape
    }

    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(&Scrape) -> bool) -> Scrape {
        wait_for(what, || Some(self.scrape()).filter(&holds))
    }

    #[track_caller]
    pub fn until_value(&self, selector: &str, value: f64) -> Scrape {
        self.until(&format!("{selector} = {value}"), |s| {
            s.get(selector) == Some(value)
        })
    }

    /// A scrape of a sample that is at least `count` later than the current one.
    pub fn after_samples(&self, count: usize) -> Scrape {
        let time = |scrape: &Scrape| scrape.sum("last_sample_time_seconds");
        (0..count).fold(self.scrape(), |last, _| {
            self.until("a sample", |s| time(s) != time(&last))
        })
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    pub fn until_logged(&self, words: &str, times: usize) {
        wait_for(words, || {
            (self.log().matches(words).count() >= times).then_some(())
        });
    }

    pub fn warnings(&self) -> Vec<String> {
        let log = self.log();
        log.lines()
            .filter(|line| line.contains("WARN"))
            .map(String::from)
            .collect()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.0), signal).unwrap();
    }

    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        wait_for("jobwatt to exit", || self.process.0.try_wait().unwrap())
    }

    fn proc_path(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.process.0.id())
    }

    /// Open cgroup files and inotify watches.
    pub fn handles(&self) -> (usize, usize) {
        let entries = |name| {
            fs::read_dir(self.proc_path(name))
                .unwrap()
                .flatten()
                .map(|e| e.path())
        };
        let targets = entries("fd").flat_map(fs::read_link);
        let files = targets.filter(|target| target.to_string_lossy().contains("cgroup"));
        let details = entries("fdinfo").flat_map(fs::read_to_string);
        (
            files.count(),
            details
                .map(|text| text.matches("inotify wd:").count())
                .sum(),
        )
    }
}

/// Oldest first. A line that is still being written is left out.
pub fn records(state_folder: &Path) -> Vec<Value> {
    let files = ["records.jsonl.1", "records.jsonl"].map(|name| state_folder.join(name));
    let text: String = files.iter().flat_map(fs::read_to_string).collect();
    let lines = text
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    lines
        .map(|line| serde_json::from_str(line).expect(line))
        .collect()
}

pub fn record_cpu_seconds(record: &Value) -> f64 {
    let mode = |mode| record["cpu_seconds"][mode].as_f64().unwrap();
    mode("user") + mode("system")
}

pub fn record_microjoules(record: &Value) -> u64 {
    let domains = record["energy_joules"].as_object().unwrap().values();
    let parts = domains
        .filter_map(Value::as_object)
        .flat_map(|parts| parts.values());
    parts
        .map(|joules| (joules.as_f64().unwrap() * 1e6).round() as u64)
        .sum()
}
