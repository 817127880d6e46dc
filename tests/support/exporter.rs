//! Starts the built jobwatt program as a child process, and reads its HTTP answers, its log and its
//! records (the JSON lines that it writes for ended jobs and steps).
//!
//! The program gets none of the test's environment and listens on a free loopback port, so tests
//! can run in parallel. It is killed when its [`Exporter`] is dropped.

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

/// The path of the jobwatt binary that Cargo built for this test run.
pub const PROGRAM: &str = env!("CARGO_BIN_EXE_jobwatt");

/// A child process that is killed when this value is dropped, so that it cannot outlive its test.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// A running jobwatt that serves HTTP: a node's exporter, `jobwatt cluster` or `jobwatt demo`.
pub struct Exporter {
    pub process: Process,
    /// The `host:port` on which the program listens.
    pub address: String,
    /// The file that receives the program's standard error.
    log: NamedTempFile,
}

/// How many cgroup files a process has open, and how many inotify watches it has.
#[derive(Debug, PartialEq)]
pub struct CgroupHandles {
    pub open_files: usize,
    pub inotify_watches: usize,
}

/// Returns an HTTP client that uses no proxy, and that returns 4xx and 5xx answers as answers
/// instead of errors.
pub fn http() -> ureq::Agent {
    let config = ureq::Agent::config_builder().http_status_as_error(false);
    config.proxy(None).build().into()
}

/// Prepares a command for `program`, which is [`PROGRAM`], a copy of it, or a wrapper such as
/// `setpriv`.
///
/// The environment holds only three settings: listen on a free loopback port, read a slurm.conf
/// without `PrivateData` instead of this machine's, and sample every second so that tests are quick.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("SLURM_CONF", project_file("tests/fixtures/slurm.conf"))
        .env("JOBWATT_SAMPLE_INTERVAL", "1s")
        .env("JOBWATT_WEB_LISTEN_ADDRESS", "127.0.0.1:0");
    command.stdin(Stdio::null());
    command
}

/// Like [`command`], but jobwatt reads the fake `/sys` and `/proc` in `tree`, keeps its state in
/// the tree's `state` folder, and samples every 100 ms. These settings are environment variables,
/// so a test's flags override them.
pub fn command_for(tree: &Tree, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = command(program);
    (command.env("JOBWATT_PATH_SYSFS", tree.path("sys")))
        .env("JOBWATT_PATH_PROCFS", tree.path("proc"))
        .env("JOBWATT_STATE_DIR", tree.path("state"))
        .env("JOBWATT_SAMPLE_INTERVAL", "100ms");
    command
}

impl Exporter {
    /// Starts a node's exporter on the fake `/sys` and `/proc` in `tree`, and waits until it is
    /// ready.
    pub fn on(tree: &Tree, flags: &[&str]) -> Self {
        Self::start(command_for(tree, PROGRAM).args(flags))
    }

    /// Starts the command, and waits until `/-/ready` answers 200.
    pub fn start(command: &mut Command) -> Self {
        let exporter = Self::listening(command);
        wait_for("jobwatt to be ready", || {
            (exporter.get("/-/ready").0 == 200).then_some(())
        });
        exporter
    }

    /// Starts the command, and waits only until it logs the address on which it listens. Use this
    /// when a plain request for `/-/ready` cannot succeed, as with TLS or a password.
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

    /// Returns the plain HTTP URL of `path`, which begins with `/`.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Requests `path`, and returns the answer's status code and body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut response = http().get(self.url(path)).call().unwrap();
        let body = response
            .body_mut()
            .with_config()
            .limit(1 << 30)
            .read_to_string();
        (response.status().as_u16(), body.unwrap())
    }

    /// Requests and parses `/metrics`. Every scrape is also checked for energy that does not add
    /// up.
    pub fn scrape(&self) -> Scrape {
        let (status, text) = self.get("/metrics");
        assert_eq!(status, 200, "{text}");
        let scrape = Scrape::parse(text);
        // When `PrivateData` hides the jobs, the series that divide the node's energy between jobs
        // and the rest are hidden too, so there is nothing to add up.
        if scrape.count("withheld_info data=jobs") == 0 {
            scrape.assert_balanced();
        }
        scrape
    }

    /// Scrapes until `condition` is true, and returns that scrape. `what` names the wait if it
    /// fails.
    #[track_caller]
    pub fn until(&self, what: &str, condition: impl Fn(&Scrape) -> bool) -> Scrape {
        wait_for(what, || Some(self.scrape()).filter(&condition))
    }

    /// Scrapes until the series that match `selector` add up to exactly `value`. [`Scrape`]
    /// explains selectors.
    #[track_caller]
    pub fn until_value(&self, selector: &str, value: f64) -> Scrape {
        self.until(&format!("{selector} = {value}"), |s| {
            s.get(selector) == Some(value)
        })
    }

    /// Waits until jobwatt has published at least `count` new samples, and returns a scrape of the
    /// last.
    pub fn after_samples(&self, count: usize) -> Scrape {
        let time = |scrape: &Scrape| scrape.sum("last_sample_time_seconds");
        (0..count).fold(self.scrape(), |last, _| {
            self.until("a sample", |s| time(s) != time(&last))
        })
    }

    /// Returns everything that the program has logged so far.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Waits until `words` occurs at least `times` times in the log.
    #[track_caller]
    pub fn until_logged(&self, words: &str, times: usize) {
        wait_for(words, || {
            (self.log().matches(words).count() >= times).then_some(())
        });
    }

    /// Returns the lines that the program has logged at the level `WARN`.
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

    /// Stops the program cleanly with SIGTERM, as systemd would, and waits for it to exit.
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        wait_for("jobwatt to exit", || self.process.0.try_wait().unwrap())
    }

    fn proc_path(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.process.0.id())
    }

    /// Counts the kernel resources that the program holds for cgroups, so that a test can find
    /// leaks.
    pub fn cgroup_handles(&self) -> CgroupHandles {
        let entries = |name| {
            fs::read_dir(self.proc_path(name))
                .unwrap()
                .flatten()
                .map(|e| e.path())
        };
        let targets = entries("fd").flat_map(fs::read_link);
        let files = targets.filter(|target| target.to_string_lossy().contains("cgroup"));
        let details = entries("fdinfo").flat_map(fs::read_to_string);
        CgroupHandles {
            open_files: files.count(),
            inotify_watches: details
                .map(|text| text.matches("inotify wd:").count())
                .sum(),
        }
    }
}

/// Reads the records in a state folder, oldest first, including those in the rotated file. A last
/// line that jobwatt is still writing is left out.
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

/// Returns a record's user and system CPU time together.
pub fn record_cpu_seconds(record: &Value) -> f64 {
    let mode = |mode| record["cpu_seconds"][mode].as_f64().unwrap();
    mode("user") + mode("system")
}

/// Returns a record's RAPL energy: the active and idle parts of every domain, added up. The sum is
/// an integer so that it can be compared exactly.
pub fn record_microjoules(record: &Value) -> u64 {
    let domains = record["energy_joules"].as_object().unwrap().values();
    let parts = domains
        .filter_map(Value::as_object)
        .flat_map(|parts| parts.values());
    parts
        .map(|joules| (joules.as_f64().unwrap() * 1e6).round() as u64)
        .sum()
}
