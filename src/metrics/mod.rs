//! The one catalogue of metrics. Every output, and `docs/metrics.md`, is made from it.

mod cluster;
mod device;
mod exporter;
mod job;
mod node;
mod process;
#[cfg(feature = "internals")]
pub mod reference;
mod slurm_job;
mod visibility;
mod withheld;

use std::fmt::Display;

use wildmatch::WildMatch;

use crate::model::{ClusterSnapshot, ProcessStats, PushStatus, Snapshot, Withheld};

/// A label called `job` would collide with Prometheus's own.
const JOB: &str = "slurm.job.id";
const NODE: &str = "slurm.node";

/// What a role publishes.
pub trait Subject: Sized + Send + Sync + 'static {
    /// OpenTelemetry's `service.name`, which becomes the label `job`.
    const SERVICE: &str;
    const SECTIONS: &[&[Metric<Self>]];

    fn process(&self) -> Option<ProcessStats>;

    fn push(&self) -> Option<&PushStatus>;

    fn withheld(&self) -> Option<&Withheld>;
}

impl Subject for Snapshot {
    const SERVICE: &str = "jobwatt";
    const SECTIONS: &[&[Metric]] = &[
        node::METRICS,
        job::METRICS,
        device::METRICS,
        exporter::METRICS,
        withheld::metrics(),
        process::metrics(),
    ];

    fn process(&self) -> Option<ProcessStats> {
        self.process
    }

    fn push(&self) -> Option<&PushStatus> {
        self.push.as_ref()
    }

    fn withheld(&self) -> Option<&Withheld> {
        self.withheld.as_ref()
    }
}

impl Subject for ClusterSnapshot {
    const SERVICE: &str = "jobwatt-cluster";
    const SECTIONS: &[&[Metric<Self>]] = &[
        cluster::METRICS,
        slurm_job::METRICS,
        visibility::METRICS,
        withheld::metrics(),
        process::metrics(),
    ];

    fn process(&self) -> Option<ProcessStats> {
        self.process
    }

    fn push(&self) -> Option<&PushStatus> {
        self.push.as_ref()
    }

    fn withheld(&self) -> Option<&Withheld> {
        self.withheld.as_ref()
    }
}

pub struct Metric<S = Snapshot> {
    /// In Prometheus.
    pub name: &'static str,
    /// In OpenTelemetry. With the unit and kind it translates to exactly `name`.
    pub otel_name: &'static str,
    pub unit: &'static str,
    pub kind: Kind,
    pub help: &'static str,
    /// In OpenTelemetry's spelling: Prometheus has underscores for the dots.
    pub labels: &'static [&'static str],
    pub visit: fn(&S, &mut Points),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Counter,
    Gauge,
}

type Sink<'a> = dyn FnMut(&[&dyn Display], f64) + 'a;

/// Receives a metric's points, with their label values in the order of its labels.
pub struct Points<'a>(pub &'a mut Sink<'a>);

impl Points<'_> {
    /// A value that is unknown has no point.
    fn put(&mut self, labels: &[&dyn Display], value: impl Into<Option<f64>>) {
        if let Some(value) = value.into() {
            (self.0)(labels, value);
        }
    }
}

impl<S> Metric<S> {
    pub fn is_by_job(&self) -> bool {
        self.labels.contains(&JOB)
    }

    pub fn is_current_power(&self) -> bool {
        self.otel_name.ends_with(".power")
    }

    /// A pushed series lives on for five minutes, in which these would mislead.
    pub fn ends_as_zero(&self) -> bool {
        let endings = [".power", ".power.average", ".flag", ".state", ".info"];
        endings
            .iter()
            .any(|ending| self.otel_name.ends_with(ending))
    }

    pub fn label_names(&self) -> impl Iterator<Item = String> {
        self.labels.iter().map(|label| label.replace('.', "_"))
    }
}

pub fn catalogue<S: Subject>() -> impl Iterator<Item = &'static Metric<S>> {
    S::SECTIONS.iter().copied().flatten()
}

/// What an output publishes.
#[derive(Clone, Debug)]
pub struct Selection {
    excluded: Vec<&'static str>,
    /// The value of a `cluster` label on every series.
    pub cluster: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "--metrics.exclude {0:?} matches no metric. Give a name from docs/metrics.md, with * for any text, such as 'jobwatt_step_*'"
)]
pub struct UselessPattern(String);

impl Selection {
    /// A pattern may leave out the `jobwatt_` in front. It may be for the other role, since both
    /// can share an environment file.
    pub fn new(patterns: &[String], cluster: Option<String>) -> Result<Self, UselessPattern> {
        let mut excluded = Vec::new();
        for pattern in patterns.iter().filter(|pattern| !pattern.trim().is_empty()) {
            let wild = WildMatch::new(pattern.trim());
            let names = catalogue::<Snapshot>().map(|metric| metric.name);
            let names = names.chain(catalogue::<ClusterSnapshot>().map(|metric| metric.name));
            let is_match = |name: &&str| {
                wild.matches(name) || wild.matches(name.trim_start_matches("jobwatt_"))
            };
            let before = excluded.len();
            excluded.extend(names.filter(is_match));
            if excluded.len() == before {
                return Err(UselessPattern(pattern.clone()));
            }
        }
        Ok(Self { excluded, cluster })
    }

    pub fn metrics<S: Subject>(&self) -> impl Iterator<Item = &'static Metric<S>> {
        catalogue().filter(|metric| !self.excluded.contains(&metric.name))
    }
}
