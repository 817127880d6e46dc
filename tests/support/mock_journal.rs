//! Stand-ins for the nodes from which a cluster role collects journals.

use std::mem::ManuallyDrop;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use jobwatt::internals::{Slot, clock};
use serde_json::{Value, json};

use super::controller::FakeCommands;
use super::mock_server::{self, Handler, Request};

const ENTRIES_IN_A_PAGE: usize = 100;

/// A journal that a test appends to. Clones share it.
#[derive(Clone)]
pub struct MockJournal {
    id: u64,
    entries: Arc<Mutex<Vec<Value>>>,
    /// The `after` of each request, or 0.
    asked_after: Arc<Mutex<Vec<usize>>>,
}

impl MockJournal {
    /// It begins with `rows` rows of 1 kWh each.
    pub fn with_rows(rows: usize) -> Self {
        let journal = Self {
            id: fastrand::u64(1..1 << 53),
            entries: Arc::default(),
            asked_after: Arc::default(),
        };
        journal.add_rows(rows);
        journal
    }

    pub fn add(&self, content: Value) {
        let mut entries = self.entries.lock().unwrap();
        let sequence = entries.len() + 1;
        entries.push(json!({"journal": self.id, "sequence": sequence, "content": content}));
    }

    /// Adds rows in which the node used 1 kWh apart from its jobs, in this quarter hour.
    pub fn add_rows(&self, rows: usize) {
        let at = Slot::containing(clock::now().wall).start().0;
        for _ in 0..rows {
            let system = json!({"package": 3_600_000_000_000_u64});
            self.add(json!({"node":
                {"from": at, "to": at + 1, "system": system, "unallocated": {}, "unidentified": {}}}));
        }
    }

    /// Adds a row in which a job used 1 J, in the second after the Unix time `start`.
    pub fn add_run(&self, job_id: u32, start: u64) {
        self.add_row_of_run(job_id, start, start);
    }

    /// The same for the second after `from`.
    pub fn add_row_of_run(&self, job_id: u32, start: u64, from: u64) {
        let (start, from) = (start * 1_000_000, from * 1_000_000);
        self.add(json!({"run": {
            "run": {"job_id": job_id, "start": start}, "from": from, "to": from + 1_000_000,
            "gpu": 1_000_000, "elapsed": 1_000_000, "cpus": 1}}));
    }

    pub fn asked_after(&self) -> Vec<usize> {
        self.asked_after.lock().unwrap().clone()
    }

    pub fn answer(&self, request: &Request) -> (u16, Vec<u8>) {
        let mut parameters = request.path.split(['?', '&']);
        let after = parameters.find_map(|pair| pair.strip_prefix("after="));
        let after = after.map_or(0, |number| number.parse().unwrap());
        let entries = self.entries.lock().unwrap();
        let end = entries.len().min(after + ENTRIES_IN_A_PAGE);
        let page =
            json!({"version": 1, "entries": entries[after..end], "more": end < entries.len()});
        self.asked_after.lock().unwrap().push(after);
        (200, page.to_string().into())
    }

    pub fn handler(&self) -> impl Handler + use<> {
        let journal = self.clone();
        move |request| journal.answer(&request)
    }
}

/// A fake Slurm whose nodes each have a loopback address of their own, and all the same port.
pub struct MockNodes {
    pub slurm: FakeCommands,
    /// It keeps other tests from being given the port. It is never closed, since the nodes are not.
    reserved: ManuallyDrop<TcpListener>,
    /// Each node's name and state.
    nodes: Vec<(String, String)>,
}

impl MockNodes {
    pub fn new() -> Self {
        Self {
            slurm: FakeCommands::new(""),
            reserved: ManuallyDrop::new(TcpListener::bind("127.0.0.1:0").unwrap()),
            nodes: Vec::new(),
        }
    }

    fn port(&self) -> u16 {
        self.reserved.local_addr().unwrap().port()
    }

    /// Adds a node, and returns its port for the test to serve.
    pub fn listener(&mut self, name: &str, state: &str) -> TcpListener {
        self.nodes.push((name.into(), String::new()));
        self.set_state(name, state);
        TcpListener::bind((format!("127.0.0.{}", self.nodes.len() + 1), self.port())).unwrap()
    }

    pub fn add(&mut self, name: &str, state: &str, handler: impl Handler) {
        mock_server::http_on(self.listener(name, state), handler);
    }

    /// Adds a node whose journal has one row.
    pub fn add_working(&mut self, name: &str, state: &str) -> MockJournal {
        let journal = MockJournal::with_rows(1);
        self.add(name, state, journal.handler());
        journal
    }

    pub fn set_state(&mut self, name: &str, state: &str) {
        let node = self.nodes.iter_mut().find(|(known, _)| known == name);
        node.unwrap().1 = state.into();
        let listed = (self.nodes.iter().zip(2..)).map(|((name, state), host)| {
            json!({"name": name, "address": format!("127.0.0.{host}"), "state": Vec::from_iter(state.split('+'))})
        });
        let nodes = json!({"nodes": Vec::from_iter(listed)});
        self.slurm.write("nodes", nodes.to_string());
    }

    pub fn history_file(&self) -> PathBuf {
        self.slurm.path("history.db")
    }

    /// Returns a `jobwatt cluster` that asks these nodes every 100 ms.
    pub fn cluster_role(&self) -> Command {
        let mut role = self.slurm.cluster_role();
        role.env("JOBWATT_HISTORY_FILE", self.history_file())
            .env("JOBWATT_HISTORY_INTERVAL", "100ms")
            .env("JOBWATT_TARGETS_PORT", self.port().to_string());
        role
    }
}
