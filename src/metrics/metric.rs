//! What an entry in the catalogue of metrics consists of, and how an output (a scrape or an OTLP
//! push) reads its values.
//!
//! An entry does not store values. Its `visit` function goes through a snapshot, which has all the
//! figures after one reading of a node or one poll of Slurm, and reports a point for each time
//! series: label values and a number.

use std::fmt::Display;
use std::ops::Deref;

use crate::model::{ProcessStats, PushStatus, Snapshot, Withheld};

/// The label for a job's id. A label called `job` would collide with Prometheus's own.
pub const JOB: &str = "slurm.job.id";
pub const STEP: &str = "slurm.step.id";
pub const NODE: &str = "slurm.node";

/// The snapshot of one of jobwatt's two roles: the exporter on a node, or the one that polls Slurm.
pub trait ExporterSnapshot: Sized + Send + Sync + 'static {
    /// OpenTelemetry's `service.name`, which Prometheus makes the label `job`.
    const SERVICE: &str;
    /// The metrics that only this role has, in the order of a scrape. Each section has its heading
    /// in `docs/reference/metrics.md`.
    const SECTIONS: &[(&str, &[Metric<Self>])];

    fn process(&self) -> Option<ProcessStats>;

    /// What was removed from this copy of the snapshot, if anything. Slurm's `PrivateData` can hide
    /// jobs or nodes from a client that has not authenticated.
    fn withheld(&self) -> Option<&Withheld>;
}

/// All that an output publishes: a snapshot, to which it dereferences, and how OTLP pushes have
/// gone.
pub struct Published<'a, S> {
    snapshot: &'a S,
    /// `None` if no OTLP collector is configured.
    pub push_status: Option<&'a PushStatus>,
}

impl<'a, S> Published<'a, S> {
    pub fn new(snapshot: &'a S, push_status: Option<&'a PushStatus>) -> Self {
        Self {
            snapshot,
            push_status,
        }
    }
}

impl<S> Deref for Published<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        self.snapshot
    }
}

/// One metric family, read from a snapshot of type `S`, which by default is a node's.
pub struct Metric<S = Snapshot> {
    /// The name in Prometheus.
    pub name: &'static str,
    /// The name in OpenTelemetry. Prometheus's OTLP translation, which adds suffixes for the unit
    /// and the kind, turns it into exactly `name`.
    pub otel_name: &'static str,
    /// The unit in OpenTelemetry's notation, such as `J`, or `{cpu}` for a count of CPUs.
    pub unit: &'static str,
    pub kind: MetricKind,
    pub help: &'static str,
    /// The label names in OpenTelemetry's spelling. Prometheus has underscores for the dots.
    pub labels: &'static [&'static str],
    /// Reports each of the metric's points to the sink.
    pub visit: fn(&Published<S>, &mut PointSink),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricKind {
    Counter,
    Gauge,
}

type ReceivePoint<'a> = dyn FnMut(&[&dyn Display], f64) + 'a;

/// Passes the points of one metric on to an output.
pub struct PointSink<'a>(&'a mut ReceivePoint<'a>);

impl PointSink<'_> {
    /// `label_values` are in the order of the metric's `labels`. A value of `None` is unknown, and
    /// its series is left out rather than published as 0.
    pub fn put(&mut self, label_values: &[&dyn Display], value: impl Into<Option<f64>>) {
        if let Some(value) = value.into() {
            (self.0)(label_values, value);
        }
    }
}

impl<S> Metric<S> {
    /// Calls `receive` with the label values and the value of each of the metric's series.
    pub fn for_each_point(
        &self,
        published: &Published<S>,
        mut receive: impl FnMut(&[&dyn Display], f64),
    ) {
        (self.visit)(published, &mut PointSink(&mut receive));
    }

    pub fn has_job_label(&self) -> bool {
        self.labels.contains(&JOB)
    }

    /// Whether the metric is the power being drawn now (over `--power.window`), as opposed to a
    /// long-term average or a limit.
    pub fn is_current_power(&self) -> bool {
        self.otel_name.ends_with(".power")
    }

    /// Whether a series that disappears must be pushed once more as 0. Prometheus shows a pushed
    /// series' last value for five more minutes, which would mislead for a power or a state.
    pub fn needs_final_zero(&self) -> bool {
        let suffixes = [".power", ".power.average", ".flag", ".state", ".info"];
        (suffixes.iter()).any(|suffix| self.otel_name.ends_with(suffix))
    }

    /// The label names in Prometheus's spelling.
    pub fn label_names(&self) -> impl Iterator<Item = String> {
        self.labels.iter().map(|label| label.replace('.', "_"))
    }
}

/// Pairs a point's label values with their names, and adds the `cluster` label if there is one.
/// Labels with an empty value are left out, since Prometheus treats them as absent.
pub fn label_pairs<'a>(
    names: impl Iterator<Item = &'a str>,
    values: &[&dyn Display],
    cluster: Option<&str>,
) -> impl Iterator<Item = (&'a str, String)> {
    let own = names.zip(values.iter().map(ToString::to_string));
    own.chain(cluster.map(|name| ("cluster", name.into())))
        .filter(|(_, value)| !value.is_empty())
}
