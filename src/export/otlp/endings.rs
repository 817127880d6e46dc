//! Which series have gone away, and are owed a last value of 0.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::time::Duration;

use tokio::time::Instant;

use crate::metrics::{Metric, Points};

/// Once this many zeros are owed, a new series is remembered only if its push is delivered.
const MAX_OWED: usize = 1_000;
/// A job that ran during an outage is pushed once, and a Collector shows only the last value. Its
/// account must stand for long enough to be scraped from there.
const LATE_ENDING: (&str, Duration) = ("jobwatt.slurm.job.info", Duration::from_secs(120));
/// No label value has it.
const SEPARATOR: char = '\0';

/// A metric's place in the list that is pushed, and the label values of one of its series.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series {
    pub place: usize,
    labels: Box<str>,
}

impl Series {
    pub fn new(place: usize, values: impl Iterator<Item = impl Display>) -> Self {
        let mut labels = String::new();
        values.for_each(|label| _ = write!(labels, "{label}{SEPARATOR}"));
        let labels = labels.into();
        Self { place, labels }
    }

    pub fn labels(&self) -> impl Iterator<Item = &str> {
        self.labels.split(SEPARATOR)
    }
}

#[derive(Default)]
pub struct Endings {
    /// Those that the collector may hold with a value other than 0, even if it never said so.
    standing: BTreeMap<Series, Seen>,
    /// Sorted.
    owed: Vec<Series>,
    /// The new series of the latest push, if there was no room for them.
    unconfirmed: Vec<(Series, Seen)>,
}

struct Seen {
    at: Instant,
    as_zero: bool,
}

impl Endings {
    /// Call it before a snapshot is pushed, with the `restored` points that go with it. Returns
    /// the series to push as 0 too, sorted.
    pub fn owed<S>(
        &mut self,
        snapshot: &S,
        restored: &[(Series, f64)],
        metrics: &[&Metric<S>],
    ) -> &[Series] {
        let (at, has_room) = (Instant::now(), self.owed.len() < MAX_OWED);
        self.unconfirmed.clear();
        for (place, metric) in metrics.iter().enumerate().filter(|(_, m)| m.ends_as_zero()) {
            let mut note = |series: Series, value| {
                let seen = Seen {
                    at,
                    as_zero: value == 0.0,
                };
                match self.standing.get_mut(&series) {
                    Some(known) => *known = seen,
                    None if seen.as_zero => {}
                    None if has_room => _ = self.standing.insert(series, seen),
                    None => self.unconfirmed.push((series, seen)),
                }
            };
            for (series, value) in restored.iter().filter(|(series, _)| series.place == place) {
                note(series.clone(), *value);
            }
            let mut put = |values: &[&dyn Display], value| {
                note(Series::new(place, values.iter()), value);
            };
            (metric.visit)(snapshot, &mut Points(&mut put));
        }
        let is_due = |(series, seen): &(&Series, &Seen)| match metrics[series.place].otel_name {
            name if name == LATE_ENDING.0 => at - seen.at >= LATE_ENDING.1,
            _ => seen.at != at,
        };
        self.owed = (self.standing.iter().filter(is_due))
            .map(|(series, _)| series.clone())
            .collect();
        &self.owed
    }

    /// The snapshot and the zeros have arrived.
    pub fn settle(&mut self) {
        let paid = std::mem::take(&mut self.owed);
        (self.standing).retain(|series, seen| !seen.as_zero && paid.binary_search(series).is_err());
        self.standing.extend(self.unconfirmed.drain(..));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::Kind;

    /// A snapshot is the ids of the jobs that draw power.
    const POWER: Metric<Vec<usize>> = Metric {
        name: "job_power_watts",
        otel_name: "job.power",
        unit: "W",
        kind: Kind::Gauge,
        help: "",
        labels: &["job"],
        visit: |jobs, points| jobs.iter().for_each(|job| (points.0)(&[job], 5.0)),
    };

    #[test]
    fn past_the_limit_a_series_that_was_delivered_still_gets_its_zero() {
        let mut endings = Endings::default();
        let push = |endings: &mut Endings, jobs: Vec<usize>| {
            let owed = endings.owed(&jobs, &[], &[&POWER]).iter();
            Vec::from_iter(owed.flat_map(Series::labels).flat_map(str::parse::<usize>))
        };
        push(&mut endings, (0..MAX_OWED).collect());
        for jobs in [vec![], vec![5_000], vec![5_001]] {
            assert_eq!(push(&mut endings, jobs).len(), MAX_OWED);
        }
        endings.settle();
        assert_eq!(push(&mut endings, vec![]), [5_001]);
    }
}
