//! What counters gained, exactly. `increase()` extrapolates, and loses all that a series gained
//! before its first sample, which for a short job is everything.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::lives::{FALL, Samples, lives};
use super::nodes::Nodes;
use super::prometheus::{Prometheus, Span, is_any};
use super::{Result, Series};

const NODES_IN_A_QUERY: usize = 50;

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
    pub instances: Vec<String>,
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
        let least = self.summed("min_over_time", "", span, "")?.into_iter();
        let firsts = least.map(|series| (series.value(), series.labels));
        let firsts = firsts.map(|(value, labels)| (labels, value)).collect();
        let restarted = self.summed("resets", "", span, " > 0")?;
        let restarted = restarted.iter().map(|series| self.key(nodes, series));
        self.merged(nodes, span, &lasts, &firsts, &restarted.collect())
    }

    /// The last values in a span of those series whose `label` is one of `values`.
    pub fn last_values<'v>(
        &self,
        nodes: &Nodes,
        (label, values): (&str, impl IntoIterator<Item = &'v str>),
        span: Span,
    ) -> Result<HashMap<Key, f64>> {
        let mut lasts = Vec::new();
        for matcher in is_any(label, values) {
            lasts.extend(self.summed("last_over_time", &matcher, span, "")?);
        }
        let all = self.merged(nodes, span, &lasts, &HashMap::new(), &HashSet::new())?;
        Ok(all
            .into_iter()
            .map(|(key, seen)| (key, seen.last))
            .collect())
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

    /// Samples are read only for the few counters that started again, or whose series disagree.
    fn merged(
        &self,
        nodes: &Nodes,
        span: Span,
        lasts: &[Series],
        firsts: &HashMap<Labels, f64>,
        restarted: &HashSet<Key>,
    ) -> Result<BTreeMap<Key, Seen>> {
        let mut all = BTreeMap::<Key, Seen>::new();
        let mut doubtful = BTreeSet::new();
        for series in lasts {
            let (key, last) = (self.key(nodes, series), series.value());
            let first = firsts.get(&series.labels).copied().unwrap_or(last);
            let known = all.entry(key.clone()).or_insert(Seen {
                first,
                last,
                ..Seen::default()
            });
            let apart = (known.first - first).abs().max((known.last - last).abs());
            (known.first, known.last) = (known.first.min(first), known.last.max(last));
            known.instances.push(series.label("instance").into());
            if restarted.contains(&key) || apart > known.last * (1.0 - FALL) {
                doubtful.insert(key);
            }
        }
        let doubtful = Vec::from_iter(doubtful);
        let by_node = Vec::from_iter(doubtful.chunk_by(|a, b| a.node == b.node));
        for keys in by_node.chunks(NODES_IN_A_QUERY).map(<[_]>::concat) {
            let instances = keys.iter().flat_map(|key| &all[key].instances);
            let instances = is_any("instance", instances.map(String::as_str));
            let samples = self.samples(nodes, span, &instances, &keys)?;
            for key in &keys {
                let lives = lives(samples.get(key).into_iter().flat_map(BTreeMap::values));
                if let (Some((last, ended)), Some(seen)) = (lives.split_last(), all.get_mut(key)) {
                    (seen.first, seen.last) = (lives[0].first, last.last);
                    seen.lost = ended.iter().map(|life| life.last).sum();
                }
            }
        }
        Ok(all)
    }

    /// The parts of each series of those keys, and perhaps of a few others.
    fn samples(
        &self,
        nodes: &Nodes,
        span: Span,
        instances: &[String],
        keys: &[Key],
    ) -> Result<HashMap<Key, BTreeMap<Labels, Vec<Samples>>>> {
        let narrower = match self.kept.first() {
            Some(label) => is_any(label, keys.iter().map(|key| key.labels[0].as_str())),
            None => vec![String::new()],
        };
        let mut all = HashMap::<_, BTreeMap<_, Vec<_>>>::new();
        for instances in instances {
            for narrower in &narrower {
                let selection =
                    (self.prometheus).select(self.metric, &[self.matcher, instances, narrower]);
                for mut series in self.prometheus.samples(&selection, span)? {
                    let of_key = all.entry(self.key(nodes, &series)).or_default();
                    (series.labels).retain(|name, _| !self.summed.contains(&name.as_str()));
                    of_key
                        .entry(series.labels)
                        .or_default()
                        .push(series.samples);
                }
            }
        }
        Ok(all)
    }
}
