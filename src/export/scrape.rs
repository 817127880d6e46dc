//! Prometheus's text format.

use std::fmt::Display;
use std::io::Write;

use prometheus::proto::{self, LabelPair, MetricFamily, MetricType};
use prometheus::{Encoder, TextEncoder};

use crate::metrics::{Kind, Metric, Points, Selection, Subject};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// One family at a time, which takes an eighth of the memory of all at once.
pub fn write<S: Subject>(
    snapshot: &S,
    selection: &Selection,
    out: &mut impl Write,
) -> prometheus::Result<()> {
    for metric in selection.metrics() {
        let family = family(metric, snapshot, selection.cluster.as_deref());
        if !family.get_metric().is_empty() {
            TextEncoder.encode(&[family], out)?;
        }
    }
    Ok(())
}

fn family<S>(metric: &Metric<S>, snapshot: &S, cluster: Option<&str>) -> MetricFamily {
    let names: Vec<_> = metric.label_names().collect();
    let mut series = Vec::new();
    let mut add = |values: &[&dyn Display], value| {
        let own = names
            .iter()
            .zip(values)
            .filter_map(|(name, value)| label(name, value));
        let labels = own.chain(cluster.and_then(|name| label("cluster", &name)));
        series.push(point(metric.kind, labels.collect(), value));
    };
    (metric.visit)(snapshot, &mut Points(&mut add));

    let mut family = MetricFamily::default();
    family.set_name(metric.name.into());
    family.set_help(metric.help.into());
    family.set_field_type(match metric.kind {
        Kind::Counter => MetricType::COUNTER,
        Kind::Gauge => MetricType::GAUGE,
    });
    family.set_metric(series);
    family
}

/// To Prometheus an empty label is the same as none.
fn label(name: &str, value: &dyn Display) -> Option<LabelPair> {
    let value = Some(value.to_string()).filter(|value| !value.is_empty())?;
    let mut pair = LabelPair::default();
    pair.set_name(name.into());
    pair.set_value(value);
    Some(pair)
}

fn point(kind: Kind, labels: Vec<LabelPair>, value: f64) -> proto::Metric {
    let mut point = proto::Metric::from_label(labels);
    match kind {
        Kind::Counter => {
            let mut counter = proto::Counter::default();
            counter.set_value(value);
            point.set_counter(counter);
        }
        Kind::Gauge => {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value);
            point.set_gauge(gauge);
        }
    }
    point
}
