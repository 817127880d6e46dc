//! Runs Alertmanager with the shipped configuration, and keeps what it sends.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::exporter::Process;
use crate::support::prometheus::with_shorter_durations;
use crate::support::shipped::{json_items, json_str};
use crate::support::{free_address, mock_server, project_file, wait_for};

pub type Messages = BTreeMap<String, BTreeSet<String>>;

/// A real Alertmanager with the shipped configuration, whose notifications go to a webhook in this
/// process.
pub struct Alertmanager {
    pub address: String,
    /// The descriptions that the webhook has been sent, by the names of their alerts.
    sent: Arc<Mutex<Messages>>,
    _running: (Process, TempDir),
}

impl Alertmanager {
    pub fn start() -> Self {
        let sent = Arc::new(Mutex::new(Messages::new()));
        let inbox = sent.clone();
        let webhook = mock_server::http(move |request| {
            let message: Value = serde_json::from_slice(&request.body).unwrap();
            let mut inbox = inbox.lock().unwrap();
            for alert in json_items(&message["alerts"]) {
                let name = json_str(&alert["labels"]["alertname"]);
                let text = json_str(&alert["annotations"]["description"]);
                inbox.entry(name.into()).or_default().insert(text.into());
            }
            (200, Vec::new())
        });
        let (folder, address) = (TempDir::new().unwrap(), free_address());
        let shipped = fs::read_to_string(project_file("deploy/alertmanager.yml")).unwrap();
        let configuration =
            with_shorter_durations(&shipped).replace("http://localhost:5001", &webhook);
        fs::write(folder.path().join("alertmanager.yml"), configuration).unwrap();
        let mut server = Command::new("prometheus-alertmanager");
        server
            .current_dir(&folder)
            .args(["--config.file=alertmanager.yml", "--storage.path=data"]);
        server.args([
            "--cluster.listen-address=",
            "--log.level=error",
            "--web.listen-address",
            &address,
        ]);
        Self {
            _running: (Process(server.spawn().unwrap()), folder),
            address,
            sent,
        }
    }

    /// Waits until what has been sent satisfies `is_complete`, and returns it.
    pub fn until_sent(&self, is_complete: impl Fn(&Messages) -> bool) -> Messages {
        wait_for("Alertmanager's messages", || {
            Some(self.sent.lock().unwrap().clone()).filter(&is_complete)
        })
    }
}
