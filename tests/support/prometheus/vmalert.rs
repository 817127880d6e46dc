//! Runs the vmalert that evaluates the rules for a VictoriaMetrics and writes the results back.

use std::fs;

use serde_json::json;

use super::{LATENCY, LOOKBACK_SECONDS, Prometheus, SPEED_UP};
use crate::support::exporter::Process;
use crate::support::free_address;
use crate::support::shipped::yaml;
use crate::support::store_kind::StoreKind;

/// The name of vmalert's log in the store's folder.
pub const LOG: &str = "vmalert.log";

pub struct Vmalert {
    /// The `host:port` of its HTTP API.
    pub address: String,
    _process: Process,
}

impl Vmalert {
    /// Starts vmalert on the rule files in the store's folder. Its flags only shorten durations, so
    /// the rules are tested under its defaults.
    pub fn beside(store: &Prometheus) -> Self {
        let (folder, address) = (store.folder.path(), free_address());
        // Alerts go where the store's configuration tells a Prometheus to send them.
        let alerting = &yaml(&folder.join("deploy/prometheus.yml"))["alerting"];
        let notifier = json!({
            "static_configs": alerting["alertmanagers"][0]["static_configs"],
            "alert_relabel_configs": alerting["alert_relabel_configs"],
        });
        fs::write(folder.join("notifier.yml"), notifier.to_string()).unwrap();

        let url = format!("http://{}", store.address);
        let mut vmalert = store.kind.command("vmalert");
        vmalert.args(["-rule=alerts/*.rules.yml", "-notifier.config=notifier.yml"]);
        vmalert.args(["-datasource.url", &url, "-remoteWrite.url", &url]);
        vmalert.args(["-httpListenAddr", &address, "-loggerLevel=ERROR"]);
        vmalert.arg(format!("-datasource.queryStep={LOOKBACK_SECONDS}s"));
        vmalert.arg(format!("-remoteWrite.flushInterval={}ms", 5_000 / SPEED_UP));
        if store.kind == StoreKind::VictoriaMetrics {
            vmalert.arg(format!("-rule.evalDelay={LATENCY}"));
        }
        vmalert.stderr(fs::File::create(folder.join(LOG)).unwrap());
        let process = vmalert.current_dir(folder).spawn();
        Self {
            address,
            _process: Process(process.expect("vmalert is not installed")),
        }
    }
}
