//! The least and the greatest value that a gauge had in a range of time.
//!
//! Most gauges that are read here hold a Unix time, such as a job's start. If the least and the
//! greatest value are equal, the gauge never changed, and its samples need not be fetched.

use std::collections::HashMap;
use std::hash::Hash;

use super::api::Prometheus;
use super::rounding::is_same_time;
use crate::query::error::Result;
use crate::query::series::TimeSeries;
use crate::query::time_range::TimeRange;

/// The gauge, without its prefix `jobwatt_`, of when a job first started on a node. A requeue to
/// the same node does not change it.
pub const JOB_START: &str = "job_start_time_seconds";
pub const JOB_END: &str = "job_end_time_seconds";
/// The gauge of when a node's counters began from 0. Release 0.1.0 did not publish it.
pub const ACCOUNTING_START: &str = "node_accounting_start_time_seconds";

#[derive(Clone, Copy, Debug)]
pub struct ValueRange {
    pub least: f64,
    pub greatest: f64,
}

impl ValueRange {
    pub fn of(value: f64) -> Self {
        Self {
            least: value,
            greatest: value,
        }
    }

    pub fn union(self, other: Self) -> Self {
        Self {
            least: self.least.min(other.least),
            greatest: self.greatest.max(other.greatest),
        }
    }

    /// Whether a gauge that holds a time never changed.
    pub fn is_constant(self) -> bool {
        is_same_time(self.least, self.greatest)
    }
}

/// Groups series by `key_of`, and returns the range of each group's values.
pub fn value_ranges<'a, K: Eq + Hash>(
    all: impl IntoIterator<Item = &'a TimeSeries>,
    key_of: impl Fn(&TimeSeries) -> K,
) -> HashMap<K, ValueRange> {
    let mut ranges = HashMap::new();
    for series in all {
        let value = ValueRange::of(series.value());
        let range = ranges.entry(key_of(series)).or_insert(value);
        *range = range.union(value);
    }
    ranges
}

/// Each series of a gauge twice: once with its least value, and once with its greatest.
pub struct GaugeExtremes {
    pub least: Vec<TimeSeries>,
    pub greatest: Vec<TimeSeries>,
}

impl GaugeExtremes {
    pub fn read(
        prometheus: &Prometheus,
        metric: &str,
        matchers: &[String],
        range: TimeRange,
    ) -> Result<Self> {
        let least = prometheus.over_time("min_over_time", metric, matchers, range)?;
        let greatest = match least.is_empty() {
            true => Vec::new(),
            false => prometheus.over_time("max_over_time", metric, matchers, range)?,
        };
        Ok(Self { least, greatest })
    }

    pub fn both(&self) -> impl Iterator<Item = &TimeSeries> {
        self.least.iter().chain(&self.greatest)
    }
}
