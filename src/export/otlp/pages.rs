//! Cutting a snapshot's points into requests. The SDK sends all that it is given in one, and
//! silently merges an instrument's series past its limit.

use std::fmt::Display;

use opentelemetry::KeyValue;

use super::endings::Series;
use crate::metrics::{Metric, Points};

/// A request takes about 2 kB of memory for each point while it is made.
pub const MAX_POINTS: usize = 500;
/// Leaves half of 1 MiB for the resource, the names and the last point.
const MAX_BYTES: usize = 512 << 10;
/// More than protobuf adds to a point, or to a label.
const FRAMING: usize = 48;

pub struct Point {
    pub labels: Vec<KeyValue>,
    pub value: f64,
}

/// By the metric's place in the list that is pushed.
pub type Page = Vec<Vec<Point>>;

pub struct Pages<'a, S: 'static> {
    pub snapshot: &'a S,
    pub metrics: &'a [&'static Metric<S>],
    pub cluster: Option<&'a str>,
    /// Sorted. From before a restart.
    pub restored: &'a [(Series, f64)],
    /// Sorted. Each is pushed as 0.
    pub gone: &'a [Series],
    /// Whether the exporter is stopping, so that its power gauges go away.
    pub last: bool,
    /// The metric to go on with, and how many of its points have been taken.
    pub next: (usize, usize),
}

impl<S> Iterator for Pages<'_, S> {
    type Item = Page;

    fn next(&mut self) -> Option<Page> {
        let mut page = Page::from_iter(self.metrics.iter().map(|_| Vec::new()));
        let (mut count, mut bytes) = (0, 0);
        while let Some(metric) = self.metrics.get(self.next.0) {
            let (place, taken) = (self.next.0, &mut self.next.1);
            let mut seen = 0;
            let mut add = |values: &[&dyn Display], value| {
                seen += 1;
                if seen > *taken && count < MAX_POINTS && bytes < MAX_BYTES {
                    let labels = labels(metric, values, self.cluster, &mut bytes);
                    let value = if self.last && metric.is_current_power() {
                        0.0
                    } else {
                        value
                    };
                    page[place].push(Point { labels, value });
                    (count, *taken) = (count + 1, seen);
                }
            };
            (metric.visit)(self.snapshot, &mut Points(&mut add));
            let restored = of_metric(self.restored, place, |(series, _)| series);
            let restored = restored.iter().map(|(series, value)| (series, *value));
            let gone = of_metric(self.gone, place, |series| series);
            for (series, value) in restored.chain(gone.iter().map(|series| (series, 0.0))) {
                let values: Vec<_> = series.labels().collect();
                add(
                    &Vec::from_iter(values.iter().map(|value| value as &dyn Display)),
                    value,
                );
            }
            if seen > self.next.1 {
                break;
            }
            self.next = (place + 1, 0);
        }
        (count > 0).then_some(page)
    }
}

fn of_metric<T>(sorted: &[T], place: usize, series: fn(&T) -> &Series) -> &[T] {
    let start = |place| sorted.partition_point(|item| series(item).place < place);
    &sorted[start(place)..start(place + 1)]
}

/// Adds their size to `bytes`. As in a scrape, an empty one is left out.
fn labels<S>(
    metric: &Metric<S>,
    values: &[&dyn Display],
    cluster: Option<&str>,
    bytes: &mut usize,
) -> Vec<KeyValue> {
    let own = metric
        .labels
        .iter()
        .zip(values)
        .map(|(&name, value)| (name, value.to_string()));
    let all = own.chain(cluster.map(|name| ("cluster", name.into())));
    *bytes += FRAMING;
    let label = |(name, value): (&'static str, String)| {
        *bytes += FRAMING + name.len() + value.len();
        KeyValue::new(name, value)
    };
    all.filter(|(_, value)| !value.is_empty())
        .map(label)
        .collect()
}
