//! The points of jobs and steps that an earlier process could not deliver, and their file's format.
//!
//! They are kept by the names of metrics and labels, which never change, so any later version can
//! send them. `docs/files.md` describes the file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io::{self, BufRead, Write};

use serde::{Deserialize, Serialize};

use super::endings::Series;
use crate::metrics::{Metric, Points};
use crate::model::{JobId, StepId};
use crate::sampler::MAX_UNDELIVERED;

const VERSION: u64 = 1;
const JOB: &str = "slurm.job.id";
const STEP: &str = "slurm.step.id";

/// A job, or one of its steps.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    job: u32,
    step: Option<String>,
}

impl Owner {
    pub fn new((job, step): (JobId, Option<StepId>)) -> Self {
        Self {
            job: job.0,
            step: step.map(|step| step.to_string()),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Header {
    version: u64,
}

#[derive(Serialize, Deserialize)]
struct Line {
    metric: String,
    labels: BTreeMap<String, String>,
    /// As text, because the JSON reader may round a number's last digit.
    value: String,
}

impl Line {
    fn new<S>(metric: &Metric<S>, labels: impl Iterator<Item = impl Display>, value: f64) -> Self {
        let labels = metric.labels.iter().zip(labels);
        let labels = labels.map(|(name, value)| (name.to_string(), value.to_string()));
        Self {
            metric: metric.otel_name.into(),
            labels: labels.filter(|(_, value)| !value.is_empty()).collect(),
            value: value.to_string(),
        }
    }

    fn owner(&self) -> Option<Owner> {
        Some(Owner {
            job: self.labels.get(JOB)?.parse().ok()?,
            step: self.labels.get(STEP).cloned(),
        })
    }
}

#[derive(Clone, Default)]
pub struct Backlog(BTreeMap<Owner, Vec<(Series, f64)>>);

impl Backlog {
    /// Adds what is sound in a file, even if it fails for the rest.
    pub fn read<S>(&mut self, file: impl BufRead, metrics: &[&Metric<S>]) -> io::Result<()> {
        let mut lines = file.split(b'\n');
        let header = lines.next().transpose()?.unwrap_or_default();
        let Header { version } = serde_json::from_slice(&header)?;
        if version != VERSION {
            return Err(io::Error::other(format!(
                "it has format version {version}, and this jobwatt reads {VERSION}"
            )));
        }
        let mut damaged = 0;
        for line in lines {
            damaged += usize::from(self.add(&line?, metrics).is_none());
        }
        match damaged {
            0 => Ok(()),
            _ => Err(io::Error::other(format!(
                "{damaged} of its lines are damaged"
            ))),
        }
    }

    /// `None` if it is damaged. A metric that has been excluded since is left out.
    fn add<S>(&mut self, line: &[u8], metrics: &[&Metric<S>]) -> Option<()> {
        let line: Line = serde_json::from_slice(line).ok()?;
        let (owner, value) = (line.owner()?, line.value.parse().ok()?);
        if let Some(place) = metrics.iter().position(|m| m.otel_name == line.metric) {
            let label = |name: &&str| line.labels.get(*name).map_or("", String::as_str);
            let series = Series::new(place, metrics[place].labels.iter().map(label));
            self.0.entry(owner).or_default().push((series, value));
        }
        Some(())
    }

    /// Writes these points, and those that `owners` have in a snapshot.
    pub fn write<S>(
        &self,
        (snapshot, owners): (&S, &BTreeSet<Owner>),
        metrics: &[&Metric<S>],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        write_line(out, &Header { version: VERSION })?;
        for (series, value) in self.0.values().flatten() {
            let line = Line::new(metrics[series.place], series.labels(), *value);
            write_line(out, &line)?;
        }
        let mut written = Ok(());
        for metric in metrics.iter().filter(|metric| metric.is_by_job()) {
            let mut put = |labels: &[&dyn Display], value| {
                // By the time that it is sent, it is no longer current.
                let value = if metric.is_current_power() {
                    0.0
                } else {
                    value
                };
                let line = Line::new(metric, labels.iter(), value);
                if written.is_ok() && line.owner().is_some_and(|owner| owners.contains(&owner)) {
                    written = write_line(out, &line);
                }
            };
            (metric.visit)(snapshot, &mut Points(&mut put));
        }
        written
    }

    /// In jobs and steps.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn remove(&mut self, owner: &Owner) {
        self.0.remove(owner);
    }

    /// Drops what is past the bound, steps first and then the lowest ids. Returns how many.
    pub fn trim(&mut self) -> usize {
        let excess = self.len().saturating_sub(MAX_UNDELIVERED);
        let mut owners = Vec::from_iter(self.0.keys().filter(|_| excess > 0).cloned());
        owners.sort_by_key(|owner| owner.step.is_none());
        owners[..excess].iter().for_each(|owner| self.remove(owner));
        excess
    }

    /// The points of so many jobs and steps, sorted.
    pub fn first(&self, count: usize) -> Vec<(Series, f64)> {
        let mut points = Vec::from_iter(self.0.values().take(count).flatten().cloned());
        points.sort_by(|a, b| a.0.cmp(&b.0));
        points
    }

    pub fn remove_first(&mut self, count: usize) {
        for _ in 0..count.min(self.len()) {
            self.0.pop_first();
        }
    }
}

fn write_line(out: &mut dyn Write, line: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, line)?;
    out.write_all(b"\n")
}
