//! The start times that say which run of a counter a sample is from.

use std::collections::{BTreeMap, HashMap};

use super::counter_history::{Origin, is_same_time};
use super::prometheus::{Prometheus, Span, millis};
use super::{JOB, JOB_START, Result, Series};

pub const ACCOUNTING_START: &str = "node_accounting_start_time_seconds";
const PROCESS_START: &str = "process_start_time_seconds";
const SAMPLED: &str = "last_sample_time_seconds";
const OF_A_NODE: [&str; 3] = [ACCOUNTING_START, PROCESS_START, SAMPLED];

/// How much of a span is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Whole,
    LastSample,
}

impl Extent {
    /// The functions that give the first and last value of a series that rises.
    pub fn functions(self) -> (Option<&'static str>, &'static str) {
        match self {
            Self::Whole => (Some("min_over_time"), "max_over_time"),
            Self::LastSample => (None, "last_over_time"),
        }
    }
}

/// The least and greatest value of each gauge in a span, by its name, target and job.
#[derive(Debug, Default)]
pub struct OriginRanges(HashMap<(&'static str, String, String), (f64, f64)>);

/// What they say of one series.
pub struct OriginRange {
    /// `None` if it changed within the span.
    pub origin: Option<Origin>,
    pub sampled: Option<(f64, f64)>,
}

impl OriginRanges {
    pub fn add_nodes(
        &mut self,
        prometheus: &Prometheus,
        matchers: &[String],
        (span, extent): (Span, Extent),
    ) -> Result<()> {
        (OF_A_NODE.iter()).try_for_each(|name| self.add(prometheus, name, matchers, span, extent))
    }

    pub fn add_jobs(
        &mut self,
        prometheus: &Prometheus,
        matchers: &[String],
        (span, extent): (Span, Extent),
    ) -> Result<()> {
        self.add(prometheus, JOB_START, matchers, span, extent)
    }

    fn add(
        &mut self,
        prometheus: &Prometheus,
        metric: &'static str,
        matchers: &[String],
        span: Span,
        extent: Extent,
    ) -> Result<()> {
        let (first, last) = extent.functions();
        for function in first.into_iter().chain([last]) {
            for series in prometheus.over_each(function, metric, matchers, span)? {
                let (key, value) = (series.label(JOB).into(), series.value());
                let range = self.0.entry((metric, series.target(), key));
                let range = range.or_insert((value, value));
                *range = (range.0.min(value), range.1.max(value));
            }
        }
        Ok(())
    }

    pub fn of(&self, series: &Series) -> OriginRange {
        let target = series.target();
        let range = |metric, job: &str| self.0.get(&(metric, target.clone(), job.into())).copied();
        let ranges = [
            range(ACCOUNTING_START, ""),
            range(PROCESS_START, ""),
            range(JOB_START, series.label(JOB)),
        ];
        let is_steady = (ranges.iter().flatten()).all(|&(least, most)| is_same_time(least, most));
        let [accounting_start, process_start, job_start] = ranges.map(|range| Some(range?.0));
        OriginRange {
            origin: is_steady.then_some(Origin {
                accounting_start,
                process_start,
                job_start,
            }),
            sampled: range(SAMPLED, ""),
        }
    }

    pub fn first_job_start(&self, series: &Series) -> Option<f64> {
        let key = (JOB_START, series.target(), series.label(JOB).into());
        Some(self.0.get(&key)?.0)
    }
}

/// The samples of each gauge, by its name, target and job, and then by milliseconds.
#[derive(Debug, Default)]
pub struct OriginSamples(HashMap<(&'static str, String, String), BTreeMap<i64, f64>>);

impl OriginSamples {
    /// `jobs` is empty for a node's own counters.
    pub fn read(
        prometheus: &Prometheus,
        instances: &str,
        jobs: &[String],
        span: Span,
    ) -> Result<Self> {
        let of_nodes = OF_A_NODE.map(|metric| (metric, ""));
        let of_jobs = jobs.iter().map(|matcher| (JOB_START, matcher.as_str()));
        let mut all = Self::default();
        for (metric, matcher) in of_nodes.into_iter().chain(of_jobs) {
            let selection = prometheus.select(metric, &[instances, matcher]);
            for series in prometheus.samples(&selection, span)? {
                let samples = series.samples.iter();
                let samples = samples.map(|&(at, value)| (millis(at), value)).collect();
                (all.0).insert((metric, series.target(), series.label(JOB).into()), samples);
            }
        }
        Ok(all)
    }

    pub fn of(&self, target: &str, job: &str) -> TargetSamples<'_> {
        let samples = |metric, job: &str| self.0.get(&(metric, target.into(), job.into()));
        TargetSamples {
            starts: [
                samples(ACCOUNTING_START, ""),
                samples(PROCESS_START, ""),
                samples(JOB_START, job),
            ],
            sampled: samples(SAMPLED, ""),
        }
    }
}

pub struct TargetSamples<'a> {
    starts: [Option<&'a BTreeMap<i64, f64>>; 3],
    sampled: Option<&'a BTreeMap<i64, f64>>,
}

impl TargetSamples<'_> {
    /// Only the very same scrape will do: the one before may be from before a restart.
    pub fn origin_at(&self, millis: i64) -> Origin {
        let [accounting_start, process_start, job_start] =
            self.starts.map(|samples| samples?.get(&millis).copied());
        Origin {
            accounting_start,
            process_start,
            job_start,
        }
    }

    pub fn sampled_at(&self, millis: i64) -> Option<f64> {
        self.sampled?.get(&millis).copied()
    }

    /// Whether the node served a newer sample than the first scrape's and an older one than the second's.
    pub fn has_sample_between(&self, first: i64, second: i64) -> bool {
        let bounds = self.sampled_at(first).zip(self.sampled_at(second));
        (self.sampled.zip(bounds)).is_some_and(|(samples, (after, before))| {
            let mut between = samples.range(first..second);
            between.any(|(_, &sampled)| after < sampled && sampled < before)
        })
    }
}
