//! Runs the files of `deploy/victoriametrics` on one machine: two agents, a store, vmalert and an
//! Alertmanager. Only their addresses, paths and durations are changed.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::exporter::{Process, http};
use crate::support::prometheus::{Prometheus, with_shorter_durations};
use crate::support::shipped::{files, json_items, json_str};
use crate::support::store_kind::StoreKind;
use crate::support::{free_address, mock_server, project_file, wait_for};

/// The durations in the environment files, and what stands for them. The two delays are shortened
/// less than the rest, because a sample takes 3 s to pass through an agent and become visible.
const SHORTER_FLAGS: [(&str, &str); 6] = [
    ("httpSDCheckInterval=30s", "httpSDCheckInterval=2s"),
    ("minScrapeInterval=15s", "minScrapeInterval=1s"),
    ("selfScrapeInterval=15s", "selfScrapeInterval=1s"),
    ("queryStep=5m", "queryStep=15s"),
    ("latencyOffset=30s", "latencyOffset=4s"),
    ("evalDelay=30s", "evalDelay=4s"),
];

/// The name of each alert that a receiver has been sent, in order.
pub type Inbox = Arc<Mutex<Vec<String>>>;

/// The files and addresses of one set-up. Each `start` method returns a process, which gets SIGKILL
/// when it is dropped.
pub struct Deployment {
    pub kind: StoreKind,
    pub store: Prometheus,
    pub administrators: Inbox,
    pub heartbeats: Inbox,
    agents: [String; 2],
    alertmanager: String,
    folder: TempDir,
}

/// Starts a webhook for Alertmanager, and returns its URL.
fn receiver(inbox: &Inbox) -> String {
    let inbox = inbox.clone();
    mock_server::http(move |request| {
        let message: Value = serde_json::from_slice(&request.body).unwrap();
        let name = json_str(&message["groupLabels"]["alertname"]);
        inbox.lock().unwrap().push(name.into());
        (200, Vec::new())
    })
}

impl Deployment {
    pub fn install(kind: StoreKind, cluster_role: &str) -> Self {
        let new = Self {
            kind,
            store: Prometheus::at(&free_address()),
            administrators: Inbox::default(),
            heartbeats: Inbox::default(),
            agents: [free_address(), free_address()],
            alertmanager: free_address(),
            folder: TempDir::new().unwrap(),
        };
        let local = [
            ("localhost:10307", cluster_role),
            ("localhost:8428", &new.store.address),
            ("127.0.0.1:8428", &new.store.address),
            ("127.0.0.1:8880", &free_address()),
            ("localhost:9093", &new.alertmanager),
            ("http://localhost:5001", &receiver(&new.administrators)),
            ("http://localhost:5002", &receiver(&new.heartbeats)),
            ("/etc/victoria-metrics/", ""),
            ("/usr/share/jobwatt/", ""),
            ("/var/lib/", ""),
        ];
        let read = |path| {
            let shipped = with_shorter_durations(&fs::read_to_string(path).unwrap());
            let changes = local.iter().chain(&SHORTER_FLAGS);
            changes.fold(shipped, |text, (old, new)| text.replace(old, new))
        };
        let write = |folder: &str, name: &std::ffi::OsStr, text: String| {
            let folder = new.folder.path().join(folder);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(name), text).unwrap();
        };
        for path in files("alerts", ".rules.yml") {
            write(
                "store/alerts",
                path.file_name().unwrap(),
                read(path.clone()),
            );
        }
        let mut shipped = files("deploy/victoriametrics", "");
        shipped.push(project_file("deploy/alertmanager.yml"));
        // Each folder stands for one machine.
        for path in &shipped {
            let (name, text) = (path.file_name().unwrap(), read(path.clone()));
            for (number, address) in new.agents.iter().enumerate() {
                let own = (text.replace("\nAGENT=0", &format!("\nAGENT={number}")))
                    .replace("127.0.0.1:8429", address)
                    .replace("localhost:8429", address);
                write(&format!("agent{number}"), name, own);
            }
            write("store", name, text);
        }
        new
    }

    fn spawn(&self, machine: &str, command: &mut Command) -> Process {
        let mut log = fs::File::options();
        let log = log.create(true).append(true);
        command.stderr(log.open(self.folder.path().join("log")).unwrap());
        command.current_dir(self.folder.path().join(machine));
        Process(command.spawn().unwrap())
    }

    /// Starts a program as its unit does, with the variables and the `ARGS` of its environment file.
    fn start(&self, machine: &str, program: &str, flags: &[&str]) -> Process {
        let script = format!(". ./{program}.env; exec \"$0\" $ARGS -loggerLevel=WARN \"$@\"");
        let mut shell = Command::new("sh");
        shell.args(["-a", "-f", "-c", &script]);
        shell.arg(self.kind.command(program).get_program());
        self.spawn(machine, shell.args(flags))
    }

    pub fn start_store(&self) -> Process {
        let store = self.start("store", "victoria-metrics", &[]);
        self.store.until("vector(1)");
        store
    }

    pub fn start_agent(&self, number: usize) -> Process {
        // This shortens a default of one minute, which Debian's release has no flag for.
        let flags: &[&str] = match self.kind {
            StoreKind::VictoriaMetrics => &["-remoteWrite.retryMaxInterval=3s"],
            _ => &[],
        };
        self.start(&format!("agent{number}"), "vmagent", flags)
    }

    pub fn start_vmalert(&self) -> Process {
        self.start("store", "vmalert", &["-remoteWrite.flushInterval=250ms"])
    }

    pub fn start_alertmanager(&self) -> Process {
        let mut server = Command::new("prometheus-alertmanager");
        server.args(["--config.file=alertmanager.yml", "--storage.path=sent"]);
        server.args(["--cluster.listen-address=", "--log.level=error"]);
        server.args(["--web.listen-address", &self.alertmanager]);
        self.spawn("store", &mut server)
    }

    /// Returns the nodes that an agent scrapes, whether they are on or powered down.
    pub fn nodes_of(&self, agent: usize) -> BTreeSet<String> {
        let url = format!("http://{}/api/v1/targets", self.agents[agent]);
        let mut answer = wait_for(&url, || http().get(&url).call().ok());
        let answer: Value = serde_json::from_reader(answer.body_mut().as_reader()).unwrap();
        let targets = json_items(&answer["data"]["activeTargets"]);
        let nodes = targets.filter_map(|target| target["labels"]["slurm_node"].as_str());
        nodes.map(String::from).collect()
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.folder.path().join("log"));
            eprint!("The log of {:?}:\n{}", self.kind, log.unwrap_or_default());
        }
    }
}
