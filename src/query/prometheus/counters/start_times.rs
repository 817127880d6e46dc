//! Fetches from Prometheus the gauges that show whether a counter was reset, that is, started again
//! from 0.
//!
//! Every scrape of a node has four kinds of time. The *accounting start* is when the node's
//! counters started from 0, and has nothing to do with Slurm's accounting. The *process start* is
//! the exporter's. Each job has a *job start*. The *sample time* is when the exporter last read its
//! meters.
//!
//! They are fetched in two ways. [`StartTimeRanges`] is cheap and tells whether they changed at
//! all. [`StartTimeSamples`] has their values in each scrape.
//!
//! A *target* is one source of scrapes. A node has two if it is scraped and also pushes over OTLP.
//!
//! A job's counters normally begin from 0 with the node's. The exception is a *left-over* job: one
//! whose last values the node could not push before it rebooted, and pushes afterwards. The times
//! of the node that come with them are of another boot, and say nothing about the job's counters.

use std::collections::{BTreeMap, HashMap};

use crate::query::error::Result;
use crate::query::prometheus::api::Prometheus;
use crate::query::prometheus::gauges::{
    ACCOUNTING_START, GaugeExtremes, JOB_END, JOB_START, ValueRange, value_ranges,
};
use crate::query::prometheus::rounding::is_later;
use crate::query::prometheus::times::to_millis;
use crate::query::series::{JOB_ID, TimeSeries};
use crate::query::time_range::TimeRange;

const PROCESS_START: &str = "process_start_time_seconds";
const SAMPLE_TIME: &str = "last_sample_time_seconds";
const JOB_POWER: &str = "job_power_watts";
const NODE_GAUGES: [&str; 3] = [ACCOUNTING_START, PROCESS_START, SAMPLE_TIME];

/// The start times in one scrape, in Unix seconds. A site may not have stored all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StartTimes {
    /// Changes exactly when the node's counters are reset. Release 0.1.0 did not publish it.
    pub accounting: Option<f64>,
    /// Changes when the exporter restarts. The node's counters can be reset only at a restart. Most
    /// restarts do not reset them, because the exporter restores its saved state.
    pub process: Option<f64>,
    /// The job's start, if the counter is a job's or a step's. It changes when the job's counters
    /// are reset.
    pub job: Option<f64>,
}

impl StartTimes {
    /// Whether the job is older than the node's counters. It is then either left over, or was found
    /// running by an exporter that had no saved state.
    fn has_job_from_before_accounting(self) -> bool {
        (self.accounting.zip(self.job)).is_some_and(|(accounting, job)| is_later(accounting, job))
    }
}

/// Which of Prometheus's samples in a range of time are asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SampleChoice {
    All,
    LastOnly,
}

/// Identifies one series of one of the gauges. `job` is empty for a gauge of the node.
#[derive(Debug, PartialEq, Eq, Hash)]
struct GaugeKey {
    metric: &'static str,
    target: String,
    job: String,
}

impl GaugeKey {
    fn new(metric: &'static str, target: &str, job: &str) -> Self {
        Self {
            metric,
            target: target.into(),
            job: job.into(),
        }
    }

    fn of(metric: &'static str, series: &TimeSeries) -> Self {
        Self::new(metric, &series.target(), series.label(JOB_ID))
    }
}

/// The least and the greatest value of each gauge in a range of time.
#[derive(Debug, Default)]
pub struct StartTimeRanges {
    ranges: HashMap<GaugeKey, ValueRange>,
    /// The series of the accounting start. Targets that run release 0.1.0 have none.
    pub accounting_starts: Vec<TimeSeries>,
}

impl StartTimeRanges {
    /// Fetches the gauges of the nodes that fit any of the matchers.
    pub fn read_nodes(
        &mut self,
        prometheus: &Prometheus,
        matchers: &[String],
        range: TimeRange,
        choice: SampleChoice,
    ) -> Result<()> {
        for metric in NODE_GAUGES {
            let extremes = read_gauge(prometheus, metric, matchers, range, choice)?;
            self.add(metric, &extremes);
            if metric == ACCOUNTING_START {
                self.accounting_starts = extremes.greatest;
            }
        }
        Ok(())
    }

    /// Fetches the starts of the jobs that fit any of the matchers.
    pub fn read_jobs(
        &mut self,
        prometheus: &Prometheus,
        matchers: &[String],
        range: TimeRange,
        choice: SampleChoice,
    ) -> Result<()> {
        self.add_jobs(&read_gauge(prometheus, JOB_START, matchers, range, choice)?);
        Ok(())
    }

    /// Takes jobs' starts that have been fetched already.
    pub fn add_jobs(&mut self, job_starts: &GaugeExtremes) {
        self.add(JOB_START, job_starts);
    }

    fn add(&mut self, metric: &'static str, extremes: &GaugeExtremes) {
        let ranges = value_ranges(extremes.both(), |series| GaugeKey::of(metric, series));
        self.ranges.extend(ranges);
    }

    fn get(&self, metric: &'static str, target: &str, job: &str) -> Option<ValueRange> {
        (self.ranges.get(&GaugeKey::new(metric, target, job))).copied()
    }

    /// The start times that go with a counter's series, or `None` if any of them changed or
    /// the job may be left over.
    pub fn constant_for(&self, counter: &TimeSeries) -> Option<StartTimes> {
        let target = counter.target();
        let ranges = [
            self.get(ACCOUNTING_START, &target, ""),
            self.get(PROCESS_START, &target, ""),
            self.get(JOB_START, &target, counter.label(JOB_ID)),
        ];
        let is_constant = ranges.iter().flatten().all(|range| range.is_constant());
        let [accounting, process, job] = ranges.map(|range| Some(range?.least));
        let starts = StartTimes {
            accounting,
            process,
            job,
        };
        (is_constant && !starts.has_job_from_before_accounting()).then_some(starts)
    }

    /// The first and the last sample time of the exporter that a counter's series is from.
    pub fn sample_times_for(&self, counter: &TimeSeries) -> Option<ValueRange> {
        self.get(SAMPLE_TIME, &counter.target(), "")
    }

    pub fn first_job_start_for(&self, counter: &TimeSeries) -> Option<f64> {
        Some(self.ranges.get(&GaugeKey::of(JOB_START, counter))?.least)
    }
}

fn read_gauge(
    prometheus: &Prometheus,
    metric: &str,
    matchers: &[String],
    range: TimeRange,
    choice: SampleChoice,
) -> Result<GaugeExtremes> {
    match choice {
        SampleChoice::All => GaugeExtremes::read(prometheus, metric, matchers, range),
        SampleChoice::LastOnly => Ok(GaugeExtremes {
            least: Vec::new(),
            greatest: prometheus.over_time("last_over_time", metric, matchers, range)?,
        }),
    }
}

/// A gauge's value in each scrape, by the scrape's timestamp in milliseconds.
type ValuesByScrape = BTreeMap<i64, f64>;

fn value_in(values: Option<&ValuesByScrape>, scrape: i64) -> Option<f64> {
    values?.get(&scrape).copied()
}

/// Every stored value of the gauges in a range of time.
#[derive(Debug, Default)]
pub struct StartTimeSamples(HashMap<GaugeKey, ValuesByScrape>);

impl StartTimeSamples {
    /// `instances` is a matcher for the nodes. `jobs` are matchers for the jobs, and is empty if
    /// only the nodes' own counters are being read.
    pub fn read(
        prometheus: &Prometheus,
        instances: &str,
        jobs: &[String],
        range: TimeRange,
    ) -> Result<Self> {
        let mut all = Self::default();
        for metric in NODE_GAUGES {
            all.add(metric, prometheus.raw_samples(metric, &[instances], range)?);
        }
        for matcher in jobs {
            let read = |metric| prometheus.raw_samples(metric, &[instances, matcher], range);
            let starts = read(JOB_START)?;
            if starts.iter().any(|series| all.may_be_left_over(series)) {
                all.add(JOB_END, read(JOB_END)?);
                all.add(JOB_POWER, read(JOB_POWER)?);
            }
            all.add(JOB_START, starts);
        }
        Ok(all)
    }

    fn add(&mut self, metric: &'static str, all: Vec<TimeSeries>) {
        for series in all {
            let values = (series.samples.iter()).map(|&(at, value)| (to_millis(at), value));
            self.0
                .insert(GaugeKey::of(metric, &series), values.collect());
        }
    }

    fn may_be_left_over(&self, job_start: &TimeSeries) -> bool {
        let node = self.of_target(&job_start.target(), "");
        job_start.samples.iter().any(|&(at, start)| {
            let starts = StartTimes {
                job: Some(start),
                ..node.stored_in(to_millis(at))
            };
            starts.has_job_from_before_accounting()
        })
    }

    /// `job` is empty for a node's own counter.
    pub fn of_target(&self, target: &str, job: &str) -> TargetStartTimes<'_> {
        let values = |metric, job| self.0.get(&GaugeKey::new(metric, target, job));
        TargetStartTimes {
            accounting: values(ACCOUNTING_START, ""),
            process: values(PROCESS_START, ""),
            job: values(JOB_START, job),
            job_end: values(JOB_END, job),
            job_power: values(JOB_POWER, job),
            sample_time: values(SAMPLE_TIME, ""),
        }
    }
}

/// Every stored value of one target's gauges, with the job start of at most one job. A scrape is
/// named by its timestamp in milliseconds.
pub struct TargetStartTimes<'a> {
    accounting: Option<&'a ValuesByScrape>,
    process: Option<&'a ValuesByScrape>,
    job: Option<&'a ValuesByScrape>,
    /// This and `job_power` are fetched only if the job may be left over.
    job_end: Option<&'a ValuesByScrape>,
    job_power: Option<&'a ValuesByScrape>,
    sample_time: Option<&'a ValuesByScrape>,
}

impl TargetStartTimes<'_> {
    /// The start times in this very scrape. An earlier scrape's will not do if this one lacks
    /// them, because a reset may lie in between.
    pub fn in_scrape(&self, scrape: i64) -> StartTimes {
        let starts = self.stored_in(scrape);
        match self.is_left_over(scrape) {
            true => StartTimes {
                job: starts.job,
                ..StartTimes::default()
            },
            false => starts,
        }
    }

    fn stored_in(&self, scrape: i64) -> StartTimes {
        StartTimes {
            accounting: value_in(self.accounting, scrape),
            process: value_in(self.process, scrape),
            job: value_in(self.job, scrape),
        }
    }

    /// A left-over job ended before the node's counters began. If the reboot cut it off, it has no
    /// end, and is known by the power of 0 with which it was saved.
    fn is_left_over(&self, scrape: i64) -> bool {
        let starts = self.stored_in(scrape);
        starts.has_job_from_before_accounting()
            && match value_in(self.job_end, scrape) {
                Some(end) => starts.accounting.is_some_and(|at| is_later(at, end)),
                None => value_in(self.job_power, scrape) == Some(0.0),
            }
    }

    /// The sample time in this scrape, by the node's clock. A left-over job's values were read
    /// before the accounting start, which is the nearest time that is known.
    pub fn sample_time(&self, scrape: i64) -> Option<f64> {
        match self.is_left_over(scrape) {
            true => value_in(self.accounting, scrape),
            false => value_in(self.sample_time, scrape),
        }
    }

    /// Whether the target has another scrape between the scrapes `first` and `second`. It counts
    /// only if its sample time is between theirs too, since otherwise it only repeats the same
    /// reading of the meters.
    pub fn has_scrape_between(&self, first: i64, second: i64) -> bool {
        let bounds = self.sample_time(first).zip(self.sample_time(second));
        (self.sample_time.zip(bounds)).is_some_and(|(sample_times, (after, before))| {
            let mut between = sample_times.range(first..second);
            between.any(|(_, &sampled)| is_later(sampled, after) && is_later(before, sampled))
        })
    }
}
