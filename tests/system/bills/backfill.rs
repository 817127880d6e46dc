//! Loads made-up samples into real stores, and runs `jobwatt job` and `jobwatt report` on them.
//!
//! Times are in seconds after the *origin*, which is a recent midnight (UTC), so that the samples
//! are in the past and within the stores' retention.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::Value;
use tempfile::NamedTempFile;

use super::answers::{AskedStore, check_and_compare};
use super::stores::StoreLoader;
use crate::support::command_output::CommandOutput;
use crate::support::shipped::json_items;
use crate::support::store_kind::StoreKind;

pub const MINUTE: i64 = 60;
pub const HOUR: i64 = 3_600;

/// The Unix time of the midnight that began the day so many days before today.
pub fn midnight(days_ago: i64) -> i64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    (now.as_secs() as i64 / (24 * HOUR) - days_ago) * 24 * HOUR
}

pub fn rfc3339(unix_seconds: i64) -> String {
    let time = UNIX_EPOCH + Duration::from_secs(unix_seconds as u64);
    humantime::format_rfc3339(time).to_string()
}

/// Samples that are being collected for the stores.
pub struct Backfill {
    /// In Unix seconds.
    pub origin: i64,
    /// Each series' values by Unix time in milliseconds. A series is written as in a scrape, with its labels.
    series: BTreeMap<String, BTreeMap<i64, f64>>,
}

impl Backfill {
    pub fn new() -> Self {
        Self {
            origin: midnight(2),
            series: BTreeMap::new(),
        }
    }

    pub fn put(&mut self, series: String, at: i64, value: f64) {
        self.put_at_millis(series, at * 1_000, value);
    }

    pub fn put_at_millis(&mut self, series: String, at: i64, value: f64) {
        (self.series.entry(series).or_default()).insert(self.origin * 1_000 + at, value);
    }

    /// Loads the samples into these stores, and runs `check` on each. All must answer alike.
    pub fn check_on(self, kinds: Vec<StoreKind>, check: impl Fn(&Backfilled) + Sync) {
        let mut out = BufWriter::new(NamedTempFile::new().unwrap());
        for (series, samples) in self.series {
            for (at, value) in samples {
                // The last digit keeps a store that truncates from losing a millisecond.
                writeln!(out, "{series} {value} {}.{:03}2", at / 1_000, at % 1_000).unwrap();
            }
        }
        writeln!(out, "# EOF").unwrap();
        let (loader, origin) = (StoreLoader::new(kinds), self.origin);
        loader.add(out.into_inner().unwrap().path());
        check_and_compare(&loader.finish().all, |store| {
            check(&Backfilled { store, origin })
        });
    }
}

/// A running store that has the samples.
pub struct Backfilled<'a> {
    store: &'a AskedStore<'a>,
    origin: i64,
}

impl Backfilled<'_> {
    /// Runs jobwatt on this store, without `--cluster.name`.
    pub fn ask_all_clusters(&self, arguments: &[&str]) -> CommandOutput {
        self.store.ask(arguments)
    }

    pub fn ask(&self, cluster: &str, arguments: &[&str]) -> CommandOutput {
        self.ask_all_clusters(&[arguments, &["--cluster.name", cluster]].concat())
    }

    /// A time as `--from` and `--to` take it.
    pub fn time(&self, at: i64) -> String {
        rfc3339(self.origin + at)
    }

    pub fn report(&self, cluster: &str, period: Range<i64>, flags: &[&str]) -> CommandOutput {
        let [from, to] = [period.start, period.end].map(|at| self.time(at));
        let report = ["report", "--from", &from, "--to", &to];
        self.ask(cluster, &[&report, flags].concat())
    }
}

/// The row of a report's JSON that has this owner, or else this kind. `Null` if there is none.
pub fn row<'a>(bill: &'a Value, name: &str) -> &'a Value {
    let has_name =
        |row: &&Value| row["name"] == name || row["name"].is_null() && row["kind"] == name;
    json_items(&bill["rows"])
        .find(has_name)
        .unwrap_or(&Value::Null)
}
