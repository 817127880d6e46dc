//! A real OpenTelemetry Collector, from `tests/collector/build`.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::certificates::Certificates;
use super::exporter::{Process, http};
use super::{free_address, project_file, wait_for};

/// The addresses in `deploy/otel-collector.yml`: HTTP, gRPC, and what Prometheus scrapes.
const SAMPLE_ADDRESSES: [&str; 3] = ["localhost:4318", "localhost:4317", "localhost:8889"];

pub struct Collector {
    addresses: [String; 3],
    folder: TempDir,
    process: Option<Process>,
}

impl Collector {
    /// With the sample configuration, after `change`. It is not started yet.
    pub fn new(change: impl FnOnce(&str) -> String) -> Self {
        let mut configuration =
            change(&fs::read_to_string(project_file("deploy/otel-collector.yml")).unwrap());
        let (folder, addresses) = (
            TempDir::new().unwrap(),
            SAMPLE_ADDRESSES.map(|_| free_address()),
        );
        for (sample, ours) in SAMPLE_ADDRESSES.iter().zip(&addresses) {
            configuration = configuration.replace(sample, ours);
        }
        fs::write(folder.path().join("collector.yml"), configuration).unwrap();
        Self {
            addresses,
            folder,
            process: None,
        }
    }

    /// By taking the comment marks off the sample's lines for it.
    pub fn with_mutual_tls(certificates: &Certificates) -> Self {
        let collector = Self::new(|sample| sample.replace("# tls:", "tls:"));
        for name in ["ca.pem", "server.pem", "server.key"] {
            fs::copy(certificates.path(name), collector.folder.path().join(name)).unwrap();
        }
        collector
    }

    pub fn start(&mut self) {
        let program = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("collector/otelcol");
        let (log, mut collector) = (self.folder.path().join("log"), Command::new(program));
        collector
            .current_dir(&self.folder)
            .arg("--config=collector.yml")
            .stderr(File::create(&log).unwrap());
        let process = self.process.insert(Process(
            collector
                .spawn()
                .expect("tests/collector/build has not run"),
        ));
        for address in &self.addresses {
            wait_for("the Collector", || {
                assert!(
                    process.0.try_wait().unwrap().is_none(),
                    "{}",
                    fs::read_to_string(&log).unwrap()
                );
                TcpStream::connect(address).ok()
            });
        }
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn flags(&self, scheme: &str, protocol: &str) -> [String; 2] {
        let address = &self.addresses[usize::from(protocol == "grpc")];
        [
            format!("--otlp.endpoint={scheme}://{address}"),
            format!("--otlp.protocol={protocol}"),
        ]
    }

    pub fn scrape_address(&self) -> &str {
        &self.addresses[2]
    }

    pub fn scrape(&self) -> super::scrape::Scrape {
        let mut response = http()
            .get(format!("http://{}/metrics", self.scrape_address()))
            .call()
            .unwrap();
        super::scrape::Scrape::parse(
            response
                .body_mut()
                .with_config()
                .limit(1 << 30)
                .read_to_string()
                .unwrap(),
        )
    }
}
