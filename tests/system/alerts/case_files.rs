//! Reads the promtool tests in `alerts/`, so that they can be run on VictoriaMetrics too.

use std::fs;

use regex_lite::Regex;
use serde_json::Value;

use crate::support::project_file;
use crate::support::prometheus::Labels;
use crate::support::remote_write::STALE;
use crate::support::shipped::json_str;

/// The files `alerts/NAME.test.yml` that test alerts. The others test the dashboards' series.
pub const ALERT_TESTS: [&str; 8] = [
    "devices", "faults", "gpus", "losses", "node", "privacy", "slurm", "stores",
];

/// The rules compare these series with `time()`, which starts at 0 only under promtool.
const CLOCK_SERIES: [&str; 2] = [
    "jobwatt_slurm_node_boot_time_seconds",
    "prometheus_tsdb_lowest_timestamp_seconds",
];

pub fn read_test_file(name: &str) -> Value {
    let text = fs::read_to_string(project_file(&format!("alerts/{name}.test.yml"))).unwrap();
    // YAML would read `0x40` as a hexadecimal number.
    let hexadecimal = Regex::new(r"values: (0x\d+)\}").unwrap();
    serde_saphyr::from_str(&hexadecimal.replace_all(&text, "values: '$1'}")).unwrap()
}

/// Parses a duration such as `5m`. An absent one is 0.
pub fn seconds(duration: &Value) -> i64 {
    let parsed = duration.as_str().map(humantime::parse_duration);
    parsed.map_or(0, |length| length.unwrap().as_secs() as i64)
}

/// Parses a series such as `name{label="value"}`.
pub fn labels_of(series: &Value) -> Labels {
    let series = json_str(series);
    let (name, rest) = series.split_once('{').unwrap_or((series, ""));
    let pair = Regex::new(r#"(\w+)=("(?:[^"\\]|\\.)*")"#).unwrap();
    let pairs = (pair.captures_iter(rest))
        .map(|found| (found[1].into(), serde_json::from_str(&found[2]).unwrap()));
    let name = (!name.is_empty()).then(|| ("__name__".into(), name.into()));
    pairs.chain(name).collect()
}

/// Expands an input series' values, for a test that begins at the Unix time `start`. A missing
/// sample is `None`.
pub fn values_of(input: &Value, start: i64) -> Vec<Option<f64>> {
    let is_clock = (CLOCK_SERIES.iter()).any(|name| json_str(&input["series"]).starts_with(name));
    let shift = if is_clock { start as f64 } else { 0.0 };
    let expand = |word: &str| {
        let (line, count) = word.split_once('x').unwrap_or((word, "0"));
        let (first, step) = line.split_once('+').unwrap_or((line, "0"));
        let count: usize = count.parse().unwrap();
        match first {
            "stale" => vec![Some(STALE)],
            "_" => vec![None; count.max(1)],
            _ => {
                let (first, step): (f64, f64) = (first.parse().unwrap(), step.parse().unwrap());
                Vec::from_iter((0..=count).map(|i| Some(shift + first + step * i as f64)))
            }
        }
    };
    let words = input["values"].as_str().unwrap().split_whitespace();
    words.flat_map(expand).collect()
}
