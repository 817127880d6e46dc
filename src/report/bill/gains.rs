//! The energy of jobs and nodes in one slice after another. Each joule is booked to the slice in
//! which Prometheus first saw it, so none is billed twice.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};

use crate::query::counters::{Counter, Key, Seen};
use crate::query::nodes::Nodes;
use crate::query::prometheus::{Prometheus, Span};
use crate::query::{JOB, Result};

const HOUR: i64 = 3_600;
/// How far back a counter's last value is looked for. Nearly all are found at once.
const LOOK_BACK: [i64; 4] = [HOUR / 4, 24 * HOUR, 7 * 24 * HOUR, 32 * 24 * HOUR];

pub type Gains = Vec<(Key, f64)>;

/// A node's counter, which has been counting since some unknown time.
pub struct NodeCounter<'a> {
    counter: Counter<'a>,
    last: HashMap<Key, f64>,
    /// Nodes that nothing is known of before the latest slice.
    pub new_nodes: HashSet<String>,
    /// What was gained in gaps that began well before the first slice.
    pub carried_in: f64,
}

impl<'a> NodeCounter<'a> {
    pub fn new(counter: Counter<'a>) -> Self {
        Self {
            counter,
            last: HashMap::new(),
            new_nodes: HashSet::new(),
            carried_in: 0.0,
        }
    }

    pub fn gains(&mut self, nodes: &Nodes, slice: Span) -> Result<Gains> {
        let seen = self.counter.seen(nodes, slice)?;
        for seconds in LOOK_BACK {
            let missing = seen.iter().filter(|(key, _)| !self.last.contains_key(key));
            let instances = missing.flat_map(|(_, seen)| &seen.instances);
            let instances = ("instance", instances.map(String::as_str));
            let found =
                (self.counter).last_values(nodes, instances, Span::before(slice.from, seconds))?;
            for (key, value) in found {
                if let (Some(seen), Entry::Vacant(last)) = (seen.get(&key), self.last.entry(key)) {
                    last.insert(value);
                    if seconds > LOOK_BACK[0] {
                        self.carried_in += seen.gain_since(value) - seen.gain_since(seen.first);
                    }
                }
            }
        }
        self.new_nodes.clear();
        let gain = |(key, seen): (Key, Seen)| {
            let earlier = self.last.insert(key.clone(), seen.last);
            self.new_nodes
                .extend(earlier.is_none().then(|| key.node.clone()));
            (key, seen.gain_since(earlier.unwrap_or(seen.first)))
        };
        Ok(seen.into_iter().map(gain).collect())
    }
}

/// Jobs' counters, which start from 0. Only those of the latest slice are kept.
pub struct JobCounter<'a> {
    counter: Counter<'a>,
    last: HashMap<Key, f64>,
}

impl<'a> JobCounter<'a> {
    pub fn new(
        prometheus: &'a Prometheus,
        metric: &'static str,
        summed: &'static [&'static str],
    ) -> Self {
        Self {
            counter: Counter {
                prometheus,
                metric,
                matcher: "",
                kept: &[JOB],
                summed,
            },
            last: HashMap::new(),
        }
    }

    pub fn gains(
        &mut self,
        nodes: &Nodes,
        new_nodes: &HashSet<String>,
        slice: Span,
    ) -> Result<Gains> {
        let seen = self.counter.seen(nodes, slice)?;
        let mut earlier = std::mem::take(&mut self.last);
        if seen.is_empty() {
            return Ok(Vec::new());
        }
        let mut missing = self.started_before(nodes, slice)?;
        missing.retain(|key, _| seen.contains_key(key) && !earlier.contains_key(key));
        // The second time for jobs that have come back to a node after a long wait.
        for is_thorough in [false, true] {
            let oldest = missing.values().copied().min().unwrap_or(slice.from);
            let seconds = if is_thorough {
                slice.from - oldest + 60
            } else {
                LOOK_BACK[0]
            };
            let ids = (JOB, missing.keys().map(|key| key.labels[0].as_str()));
            let found =
                (self.counter).last_values(nodes, ids, Span::before(slice.from, seconds))?;
            earlier.extend(
                found
                    .into_iter()
                    .filter(|(key, _)| missing.remove(key).is_some()),
            );
        }
        let first_samples = match new_nodes.is_empty() {
            true => HashMap::new(),
            false => self.first_samples(nodes, slice)?,
        };
        let gain = |(key, seen): (Key, Seen)| {
            // What an old job used before its node's first sample may be from any time.
            let first_sample = first_samples.get(&key.node).unwrap_or(&i64::MAX);
            let is_undated = new_nodes.contains(&key.node)
                && missing.get(&key).is_some_and(|start| start <= first_sample);
            let earlier = earlier
                .get(&key)
                .copied()
                .or(is_undated.then_some(seen.first));
            self.last.insert(key.clone(), seen.last);
            (key, seen.gain_since(earlier.unwrap_or(0.0)))
        };
        Ok(seen.into_iter().map(gain).collect())
    }

    /// By each node's own clock, as its jobs' starts are.
    fn first_samples(&self, nodes: &Nodes, slice: Span) -> Result<HashMap<String, i64>> {
        let prometheus = self.counter.prometheus;
        let selection = prometheus.select("last_sample_time_seconds", &[]);
        let mut firsts = HashMap::new();
        for series in prometheus.over("min_over_time", &selection, slice)? {
            let known = firsts.entry(nodes.name(&series).into()).or_insert(i64::MAX);
            *known = (series.value() as i64).min(*known);
        }
        Ok(firsts)
    }

    /// With a margin, since a node's clock may be ahead of Prometheus's.
    fn started_before(&self, nodes: &Nodes, slice: Span) -> Result<BTreeMap<Key, i64>> {
        let prometheus = self.counter.prometheus;
        let (starts, range) = (
            prometheus.select("job_start_time_seconds", &[]),
            slice.range(),
        );
        let query = format!(
            "min_over_time({starts}[{range}]) < {}",
            slice.from + LOOK_BACK[0]
        );
        let older = prometheus.at(&query, slice.to)?;
        Ok((older
            .iter()
            .map(|start| (self.counter.key(nodes, start), start.value() as i64)))
        .collect())
    }
}
