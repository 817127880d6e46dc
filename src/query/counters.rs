//! What counters gained, exactly. `increase()` extrapolates, and loses all that a series gained
//! before its first sample, which for a short job is everything.

use std::collections::{BTreeMap, HashMap};

use super::nodes::Nodes;
use super::prometheus::{Prometheus, Span, is_any};
use super::{Result, Series};

/// Two targets for one node are a scrape apart, so only a fall below this share is a new start.
const FALL: f64 = 0.9;

pub struct Counter<'a> {
    pub prometheus: &'a Prometheus,
    pub metric: &'static str,
    pub matcher: &'a str,
    /// The labels that are kept apart, besides the node.
    pub kept: &'static [&'static str],
    /// Those that are added up.
    pub summed: &'static [&'static str],
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub node: String,
    /// In the order of [`Counter::kept`].
    pub labels: Vec<String>,
}

/// A counter in one span.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub instance: String,
    pub first: f64,
    pub last: f64,
    /// What it had reached each time that it started again from 0.
    lost: f64,
}

impl Seen {
    pub fn total(&self) -> f64 {
        self.last + self.lost
    }

    /// `earlier` is its last value before the span.
    pub fn gain_since(&self, earlier: f64) -> f64 {
        match self.first < earlier * FALL {
            true => self.total(),
            false => (self.total() - earlier).max(0.0),
        }
    }
}

type Labels = BTreeMap<String, String>;

impl Counter<'_> {
    pub fn seen(&self, nodes: &Nodes, span: Span) -> Result<BTreeMap<Key, Seen>> {
        let lasts = self.summed("last_over_time", "", span, "")?;
        if lasts.is_empty() {
            return Ok(BTreeMap::new());
        }
        let by_labels = |series: Series| (series.value(), series.labels);
        let least = self
            .summed("min_over_time", "", span, "")?
            .into_iter()
            .map(by_labels);
        let mut firsts: HashMap<_, _> = least
            .map(|(value, labels)| (labels, (value, 0.0)))
            .collect();
        firsts.extend(self.restarts(span)?);

        let mut all = BTreeMap::<Key, Seen>::new();
        for series in lasts {
            let last = series.value();
            let (first, lost) = firsts.get(&series.labels).copied().unwrap_or((last, 0.0));
            let seen = Seen {
                instance: series.label("instance").into(),
                first,
                last,
                lost,
            };
            let known = all.entry(self.key(nodes, &series)).or_insert(seen.clone());
            let first = known.first.min(first);
            if seen.total() > known.total() {
                *known = seen;
            }
            known.first = first;
        }
        Ok(all)
    }

    /// The last values in a span of those series whose `label` is one of `values`.
    pub fn last_values<'v>(
        &self,
        nodes: &Nodes,
        (label, values): (&str, impl IntoIterator<Item = &'v str>),
        span: Span,
    ) -> Result<HashMap<Key, f64>> {
        let mut all = HashMap::new();
        for matcher in is_any(label, values) {
            for series in self.summed("last_over_time", &matcher, span, "")? {
                let known = all.entry(self.key(nodes, &series)).or_insert(0.0);
                *known = series.value().max(*known);
            }
        }
        Ok(all)
    }

    pub fn key(&self, nodes: &Nodes, series: &Series) -> Key {
        Key {
            node: nodes.name(series).into(),
            labels: self
                .kept
                .iter()
                .map(|name| series.label(name).into())
                .collect(),
        }
    }

    fn summed(
        &self,
        function: &str,
        matcher: &str,
        span: Span,
        filter: &str,
    ) -> Result<Vec<Series>> {
        let selection = self
            .prometheus
            .select(self.metric, &[self.matcher, matcher]);
        let (summed, range) = (self.summed.join(","), span.range());
        let query = format!("sum without ({summed}) ({function}({selection}[{range}])){filter}");
        self.prometheus.at(&query, span.to)
    }

    /// The first value and what was lost, for the few that started again: only their samples are read.
    fn restarts(&self, span: Span) -> Result<HashMap<Labels, (f64, f64)>> {
        let restarted = self.summed("resets", "", span, " > 0")?;
        let mut found = HashMap::new();
        let mut by_instance = BTreeMap::<_, Vec<_>>::new();
        for series in &restarted {
            by_instance
                .entry(series.label("instance"))
                .or_default()
                .push(series);
        }
        for (instance, restarted) in by_instance {
            let instance = is_any("instance", [instance]).concat();
            let narrower = match self.kept.first() {
                Some(label) => is_any(label, restarted.iter().map(|series| series.label(label))),
                None => vec![String::new()],
            };
            let mut parts = HashMap::<Labels, Vec<_>>::new();
            for matcher in narrower {
                let selection =
                    (self.prometheus).select(self.metric, &[self.matcher, &instance, &matcher]);
                for Series {
                    mut labels,
                    samples,
                } in self.prometheus.samples(&selection, span)?
                {
                    labels.retain(|name, _| {
                        name != "__name__" && !self.summed.contains(&name.as_str())
                    });
                    parts.entry(labels).or_default().push(samples);
                }
            }
            found.extend(
                parts
                    .into_iter()
                    .map(|(labels, parts)| (labels, first_and_lost(&parts))),
            );
        }
        Ok(found)
    }
}

/// When one part falls all have started again, even one that has already passed its old value.
fn first_and_lost(parts: &[Vec<(f64, f64)>]) -> (f64, f64) {
    let falls = parts.iter().flat_map(|part| part.windows(2));
    let mut falls = Vec::from_iter(
        falls
            .filter(|pair| pair[1].1 < pair[0].1)
            .map(|pair| pair[1].0),
    );
    falls.sort_by(f64::total_cmp);
    falls.dedup();
    let has_fallen =
        |pair: &&[(f64, f64)]| falls.iter().any(|&at| pair[0].0 < at && at <= pair[1].0);
    let pairs = parts.iter().flat_map(|part| part.windows(2));
    (
        parts
            .iter()
            .filter_map(|part| part.first())
            .map(|first| first.1)
            .sum(),
        pairs.filter(has_fallen).map(|pair| pair[0].1).sum(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_that_hides_its_restart_is_counted() {
        let fell = vec![(0.0, 10.0), (1.0, 90.0), (2.0, 5.0)];
        let hid = vec![(0.0, 1.0), (1.0, 2.0), (2.0, 3.0)];
        assert_eq!(first_and_lost(&[fell, hid]), (11.0, 92.0));
    }
}
