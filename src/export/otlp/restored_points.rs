//! Reads and writes the format of `undelivered.jsonl`, and holds what was read from it.
//!
//! Values of jobs and steps that an OTLP collector has not received are kept in this file while
//! jobwatt restarts. Its first line gives the format's version, and each further line is a point:
//! one value of one time series. A point is stored under the names of its metric and labels. Those
//! names never change, so a later release of jobwatt can send it. `docs/reference/files.md`
//! describes the file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io::{self, BufRead, Write};

use serde::{Deserialize, Serialize};

use super::queue::drop_excess;
use super::resendable::{EntryKey, Resendable};
use super::series_key::SeriesKey;
use crate::metrics::{JOB, Metric, Published, STEP};
use crate::model::{JobId, UnixMicros};

const VERSION: u64 = 1;

/// Names a job or one of its steps as a point's labels do, in one *run* (start of the job).
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobLabelValues {
    job: JobId,
    /// The run's start, or 0 if that is not known.
    run: UnixMicros,
    /// `None` for the job itself.
    step: Option<String>,
}

impl From<EntryKey> for JobLabelValues {
    fn from(key: EntryKey) -> Self {
        Self {
            job: key.job,
            run: key.run,
            step: key.step.map(|step| step.to_string()),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct VersionLine {
    version: u64,
}

#[derive(Serialize, Deserialize)]
struct PointLine {
    /// The metric's OpenTelemetry name.
    metric: String,
    labels: BTreeMap<String, String>,
    /// The number is stored as text, because the JSON reader may round its last digit.
    value: String,
    /// The start of the job's run, in Unix microseconds, or 0 if the line lacks it.
    #[serde(default)]
    run: u64,
}

impl PointLine {
    fn new<S>(metric: &Metric<S>, labels: impl Iterator<Item = impl Display>, value: f64) -> Self {
        let labels = metric.labels.iter().zip(labels);
        let labels = labels.map(|(name, value)| (name.to_string(), value.to_string()));
        Self {
            metric: metric.otel_name.into(),
            labels: labels.filter(|(_, value)| !value.is_empty()).collect(),
            value: value.to_string(),
            run: 0,
        }
    }

    fn job_or_step(&self) -> Option<JobLabelValues> {
        Some(JobLabelValues {
            job: JobId(self.labels.get(JOB)?.parse().ok()?),
            run: UnixMicros(self.run),
            step: self.labels.get(STEP).cloned(),
        })
    }
}

/// The points that an earlier process saved and that are still to be delivered, by job and step. A
/// `SeriesKey` is a metric's index in the list `metrics`, with the values of its labels.
#[derive(Clone, Default)]
pub struct RestoredPoints(BTreeMap<JobLabelValues, Vec<(SeriesKey, f64)>>);

impl RestoredPoints {
    /// Adds the points in `file`. Damaged lines cause an error, but the other lines are still
    /// added.
    pub fn read<S>(&mut self, file: impl BufRead, metrics: &[&Metric<S>]) -> io::Result<()> {
        let mut lines = file.split(b'\n');
        let first_line = lines.next().transpose()?.unwrap_or_default();
        let VersionLine { version } = serde_json::from_slice(&first_line)?;
        if version != VERSION {
            return Err(io::Error::other(format!(
                "it has format version {version}, and this jobwatt reads {VERSION}"
            )));
        }
        let mut damaged = 0;
        for line in lines {
            damaged += usize::from(self.add_line(&line?, metrics).is_none());
        }
        match damaged {
            0 => Ok(()),
            _ => Err(io::Error::other(format!(
                "{damaged} of its lines are damaged"
            ))),
        }
    }

    /// Returns `None` if the line is damaged. A point is skipped if its metric is not in `metrics`,
    /// as when `--metrics.exclude` has changed since the file was written.
    fn add_line<S>(&mut self, line: &[u8], metrics: &[&Metric<S>]) -> Option<()> {
        let line: PointLine = serde_json::from_slice(line).ok()?;
        let (job_or_step, value) = (line.job_or_step()?, line.value.parse().ok()?);
        if let Some(index) = metrics.iter().position(|m| m.otel_name == line.metric) {
            let label = |name: &&str| line.labels.get(*name).map_or("", String::as_str);
            let series = SeriesKey::new(index, metrics[index].labels.iter().map(label));
            self.0.entry(job_or_step).or_default().push((series, value));
        }
        Some(())
    }

    /// Writes a whole file. The restored points come first. Then come this process's own values,
    /// from `snapshots`, for the jobs and steps in `undelivered` and the steps of those jobs.
    pub fn write<S: Resendable>(
        &self,
        snapshots: &[S],
        undelivered: &BTreeSet<EntryKey>,
        metrics: &[&Metric<S>],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        write_line(out, &VersionLine { version: VERSION })?;
        for (key, points) in &self.0 {
            for (series, value) in points {
                let line =
                    PointLine::new(metrics[series.metric_index], series.label_values(), *value);
                write_line(
                    out,
                    &PointLine {
                        run: key.run.0,
                        ..line
                    },
                )?;
            }
        }
        let is_undelivered =
            |key: &EntryKey| undelivered.contains(key) || undelivered.contains(&key.without_step());
        let mut written = Ok(());
        for snapshot in snapshots {
            let keys = snapshot
                .keys()
                .filter(is_undelivered)
                .map(JobLabelValues::from);
            let runs = BTreeMap::from_iter(keys.map(|key| ((key.job, key.step), key.run)));
            let published = Published::new(snapshot, None);
            for metric in metrics.iter().filter(|metric| metric.has_job_label()) {
                // A job's present power will be out of date by the time that the file is sent, so
                // it is saved as 0.
                let is_zeroed = metric.is_current_power();
                metric.for_each_point(&published, |labels, value| {
                    let value = if is_zeroed { 0.0 } else { value };
                    let line = PointLine::new(metric, labels.iter(), value);
                    let run = line
                        .job_or_step()
                        .and_then(|it| runs.get(&(it.job, it.step)));
                    if let Some(run) = run.filter(|_| written.is_ok()) {
                        written = write_line(out, &PointLine { run: run.0, ..line });
                    }
                });
            }
        }
        written
    }

    /// The number of jobs and steps, not of points.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Also removes the job's or step's points whose run is not known, as it may be this one.
    pub fn remove(&mut self, key: EntryKey) {
        for run in [key.run, UnixMicros(0)] {
            self.0.remove(&EntryKey { run, ..key }.into());
        }
    }

    /// Each job with each of its runs, sorted. A pair may be repeated.
    pub fn runs(&self) -> impl Iterator<Item = (JobId, UnixMicros)> {
        self.0.keys().map(|key| (key.job, key.run))
    }

    /// The earliest run of each job.
    pub fn first_runs(&self) -> BTreeMap<JobId, UnixMicros> {
        let mut first_runs = BTreeMap::new();
        for (job, run) in self.runs() {
            first_runs.entry(job).or_insert(run);
        }
        first_runs
    }

    /// Only a limited number of jobs and steps may wait for the collector. This drops the excess,
    /// and returns how many it dropped. Steps are dropped before jobs, and the lowest ids first.
    pub fn drop_excess(&mut self) -> usize {
        drop_excess(&mut self.0, |key| key.step.is_some())
    }

    /// The `count` jobs and steps with the lowest ids. A job's runs share its series, so only its
    /// earliest run is among them.
    fn first_keys(&self, count: usize) -> Vec<JobLabelValues> {
        let first_runs = self.first_runs();
        let keys = self.0.keys().filter(|key| key.run == first_runs[&key.job]);
        keys.take(count).cloned().collect()
    }

    /// Returns the points of [`Self::first_keys`], sorted by series.
    pub fn first(&self, count: usize) -> Vec<(SeriesKey, f64)> {
        let keys = self.first_keys(count);
        let mut points = Vec::from_iter(keys.iter().flat_map(|key| &self.0[key]).cloned());
        points.sort_by(|(a, _), (b, _)| a.cmp(b));
        points
    }

    /// Removes what [`Self::first`] returns for the same `count`.
    pub fn remove_first(&mut self, count: usize) {
        for key in self.first_keys(count) {
            self.0.remove(&key);
        }
    }
}

fn write_line(out: &mut dyn Write, line: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, line)?;
    out.write_all(b"\n")
}
