//! Runs a Prometheus 3 to whose own OTLP receiver jobwatt pushes, without a Collector.

use std::fs;
use std::process::Command;

use super::{Prometheus, with_shorter_durations};
use crate::support::exporter::Process;
use crate::support::project_file;
use crate::support::store_kind::StoreKind;

impl Prometheus {
    /// Starts Prometheus 3 with `deploy/prometheus-otlp-receiver.yml`, shorter durations and further
    /// `flags`. Returns once it takes pushes.
    pub fn receiving_otlp(flags: &[&str]) -> Self {
        let shipped = project_file("deploy/prometheus-otlp-receiver.yml");
        let configuration = with_shorter_durations(&fs::read_to_string(shipped).unwrap());
        let flags = [&["--web.enable-otlp-receiver"], flags].concat();
        let prometheus = Self::live(StoreKind::Prometheus3, &configuration, &flags);
        prometheus.until("vector(1)");
        prometheus
    }

    pub fn otlp_endpoint(&self) -> String {
        format!("http://{}/api/v1/otlp", self.address)
    }

    /// The flags that make jobwatt push here, as often as the shortened configurations scrape.
    pub fn push_flags(&self) -> [String; 2] {
        [
            format!("--otlp.endpoint={}", self.otlp_endpoint()),
            "--otlp.interval=1s".into(),
        ]
    }

    /// Kills the server, runs `outage`, and starts the server again on the same data and port.
    /// Returns once it answers.
    pub fn killed_during(&mut self, outage: impl FnOnce()) {
        let process = self.process.take().unwrap();
        let words = fs::read_to_string(format!("/proc/{}/cmdline", process.0.id())).unwrap();
        drop(process);
        outage();
        let mut words = words.split_terminator('\0');
        let mut server = Command::new(words.next().unwrap());
        let log = (fs::File::options().append(true)).open(self.folder.path().join("log"));
        server.args(words).current_dir(&self.folder);
        self.process = Some(Process(server.stderr(log.unwrap()).spawn().unwrap()));
        self.until("vector(1)");
    }
}
