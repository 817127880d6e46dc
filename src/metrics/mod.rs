//! The one catalogue of metrics. Every output, and `docs/metrics.md`, is made from it.

mod exporter;
mod job;
mod node;
#[cfg(feature = "internals")]
pub mod reference;

use std::fmt::Display;

use wildmatch::WildMatch;

use crate::model::Snapshot;

#[cfg_attr(
    not(feature = "internals"),
    expect(dead_code, reason = "no output uses OpenTelemetry's names")
)]
pub struct Metric {
    /// In Prometheus.
    pub name: &'static str,
    /// In OpenTelemetry. With the unit and kind it translates to exactly `name`.
    pub otel_name: &'static str,
    pub unit: &'static str,
    pub kind: Kind,
    pub help: &'static str,
    /// In OpenTelemetry's spelling: Prometheus has underscores for the dots.
    pub labels: &'static [&'static str],
    pub visit: fn(&Snapshot, &mut Points),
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

impl Metric {
    pub fn label_names(&self) -> impl Iterator<Item = String> {
        self.labels.iter().map(|label| label.replace('.', "_"))
    }
}

pub const SECTIONS: [(&str, &[Metric]); 3] = [
    ("Node", node::METRICS),
    ("Jobs and steps", job::METRICS),
    ("The exporter", exporter::METRICS),
];

pub fn catalogue() -> impl Iterator<Item = &'static Metric> {
    SECTIONS.into_iter().flat_map(|(_, metrics)| metrics)
}

/// What an output publishes.
pub struct Selection {
    pub metrics: Vec<&'static Metric>,
    /// The value of a `cluster` label on every series.
    pub cluster: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "--metrics.exclude {0:?} matches no metric. Give a name from docs/metrics.md, with * for any text, such as 'jobwatt_step_*'"
)]
pub struct UselessPattern(String);

impl Selection {
    /// A pattern may leave out the `jobwatt_` in front.
    pub fn new(excluded: &[String], cluster: Option<String>) -> Result<Self, UselessPattern> {
        let is_match = |pattern: &str, metric: &Metric| {
            let (pattern, short) = (
                WildMatch::new(pattern.trim()),
                metric.name.strip_prefix("jobwatt_"),
            );
            pattern.matches(metric.name) || short.is_some_and(|name| pattern.matches(name))
        };
        let patterns = || excluded.iter().filter(|pattern| !pattern.trim().is_empty());
        if let Some(useless) = patterns().find(|p| !catalogue().any(|m| is_match(p, m))) {
            return Err(UselessPattern(useless.clone()));
        }
        let wanted = catalogue().filter(|metric| !patterns().any(|p| is_match(p, metric)));
        let metrics = wanted.collect();
        Ok(Self { metrics, cluster })
    }
}
