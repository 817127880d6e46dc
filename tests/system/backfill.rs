//! Made-up histories in a real Prometheus, and asking `job` and `report` about them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::Value;
use tempfile::TempDir;

use super::succeed;
use crate::support::exporter::{PROGRAM, command};
use crate::support::prometheus::Prometheus;
use crate::support::said::Said;
use crate::support::shipped::each;

pub const MINUTE: i64 = 60;
pub const HOUR: i64 = 3_600;

/// Times are in seconds after `origin`, which is a recent midnight.
pub struct Backfill {
    pub origin: i64,
    series: BTreeMap<String, BTreeMap<i64, f64>>,
}

impl Backfill {
    pub fn new() -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        Self {
            origin: (now.as_secs() as i64 / (24 * HOUR) - 2) * 24 * HOUR,
            series: BTreeMap::new(),
        }
    }

    pub fn put(&mut self, series: String, at: i64, value: f64) {
        (self.series.entry(series).or_default()).insert(self.origin + at, value);
    }

    pub fn load(self, lookback_seconds: u64) -> Stored {
        let folder = TempDir::new().unwrap();
        let (text, data) = (folder.path().join("text"), folder.path().join("data"));
        let mut out = BufWriter::new(File::create(&text).unwrap());
        for (series, samples) in self.series {
            for (at, value) in samples {
                writeln!(out, "{series} {value} {at}").unwrap();
            }
        }
        writeln!(out, "# EOF").and_then(|()| out.flush()).unwrap();
        let backfill = ["tsdb", "create-blocks-from", "openmetrics"];
        succeed(Command::new("promtool").args(backfill).args([&text, &data]));
        Stored {
            prometheus: Prometheus::on_data(&data, lookback_seconds),
            origin: self.origin,
            _folder: folder,
        }
    }
}

pub struct Stored {
    prometheus: Prometheus,
    origin: i64,
    _folder: TempDir,
}

impl Stored {
    pub fn ask_all_clusters(&self, arguments: &[&str]) -> Said {
        let source = ["--prometheus", &self.prometheus.address];
        Said::by(command(PROGRAM).args(arguments).args(source))
    }

    pub fn ask(&self, cluster: &str, arguments: &[&str]) -> Said {
        self.ask_all_clusters(&[arguments, &["--cluster.name", cluster]].concat())
    }

    pub fn time(&self, at: i64) -> String {
        let time = UNIX_EPOCH + Duration::from_secs((self.origin + at) as u64);
        humantime::format_rfc3339(time).to_string()
    }

    pub fn report(&self, cluster: &str, period: Range<i64>, flags: &[&str]) -> Said {
        let [from, to] = [period.start, period.end].map(|at| self.time(at));
        self.ask(
            cluster,
            &[&["report", "--from", &from, "--to", &to], flags].concat(),
        )
    }
}

/// `Null` if the owner has no row.
pub fn row<'a>(bill: &'a Value, name: &str) -> &'a Value {
    let is_it = |row: &&Value| row["name"] == name || row["name"].is_null() && row["kind"] == name;
    each(&bill["rows"]).find(is_it).unwrap_or(&Value::Null)
}
