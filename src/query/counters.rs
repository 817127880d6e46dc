//! What counters gained in one span after another, exactly. `increase()` extrapolates, takes every
//! fall for a restart, and loses all that a series gained before its first sample.
//!
//! Most counters only rise, so their least and greatest values are enough. Samples are read for the rest.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::counter_history::{CounterHistory, Gains, Part, Reading, Rules, Values};
use super::nodes::Nodes;
use super::origins::{Extent, OriginRanges, OriginSamples};
use super::prometheus::{Prometheus, Span, is_any, millis};
use super::{FIRST_SCRAPE, JOB, Result, STEP, Series};

const NODES_IN_A_QUERY: usize = 20;
const DAY: i64 = 86_400;
/// How far back a counter's earlier value is looked for at first. Nearly all are found at once.
const RECENT: i64 = 900;
const LONG_AGO: [i64; 3] = [DAY, 7 * DAY, 32 * DAY];
/// Two targets for one node are a scrape apart. Past this share they may show different boots.
const TARGETS_APART: f64 = 0.1;

/// A family of counters, without `jobwatt_`.
#[derive(Clone, Copy, Debug)]
pub struct Counter {
    pub metric: &'static str,
    /// The labels whose series are kept apart, besides the node, the job and the step.
    pub parts: &'static [&'static str],
    /// Those that are added up.
    pub summed: &'static [&'static str],
}

impl Counter {
    pub const fn new(
        metric: &'static str,
        parts: &'static [&'static str],
        summed: &'static [&'static str],
    ) -> Self {
        Self {
            metric,
            parts,
            summed,
        }
    }
}

/// `job` and `step` are empty where a counter has no such label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub node: String,
    pub job: String,
    pub step: String,
}

impl Key {
    pub fn of(nodes: &Nodes, series: &Series) -> Self {
        Self {
            node: nodes.name(series).into(),
            job: series.label(JOB).into(),
            step: series.label(STEP).into(),
        }
    }

    /// The key of the job that a step belongs to.
    pub fn without_step(&self) -> Self {
        Self {
            step: String::new(),
            ..self.clone()
        }
    }
}

/// What all counters that are read for one span have in common.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub prometheus: &'a Prometheus,
    pub nodes: &'a Nodes,
    pub span: Span,
    /// Together they choose the series. One that is empty chooses all.
    pub matchers: &'a [String],
    pub origins: &'a OriginRanges,
    /// Jobs on a node whose gains are needed scrape by scrape, because they ran there more than once.
    pub detailed: &'a HashSet<Key>,
    /// Nodes that nothing is stored of before the span.
    pub new_nodes: &'a HashSet<String>,
}

/// One series in a span.
struct Extremes {
    series: Series,
    least: f64,
    has_fallen: bool,
}

type ByKey<T> = BTreeMap<Key, Vec<T>>;

/// Which gains count.
#[derive(Clone, Copy, Debug)]
pub enum Counted {
    /// All since the counter started from 0, even if that is before the span.
    All,
    /// Those after this time, which is within the span. The counters must be `detailed`.
    After(f64),
    /// Those of a period that begins with the first span. Earlier values are looked up.
    InPeriod { from: i64 },
}

pub struct CounterReader {
    counter: Counter,
    counted: Counted,
    histories: HashMap<Key, CounterHistory>,
    /// The nodes of the latest span that this counter has no earlier value for.
    pub new_nodes: HashSet<String>,
}

impl CounterReader {
    pub fn new(counter: Counter, counted: Counted) -> Self {
        Self {
            counter,
            counted,
            histories: HashMap::new(),
            new_nodes: HashSet::new(),
        }
    }

    pub fn gains(&mut self, scope: Scope) -> Result<BTreeMap<Key, Gains>> {
        let extremes = self.extremes(scope, Extent::Whole)?;
        // Jobs are too many to keep. One that comes back is looked up again.
        (self.histories).retain(|key, _| key.job.is_empty() || extremes.contains_key(key));
        if let Counted::InPeriod { .. } = self.counted {
            self.look_back(scope, &extremes)?;
        }
        let unknown = (extremes.keys()).filter(|key| !self.histories.contains_key(key));
        self.new_nodes = unknown.map(|key| key.node.clone()).collect();
        self.observe_all(scope, &extremes)
    }

    fn observe(&mut self, scope: Scope, key: &Key, readings: &[Reading]) -> Gains {
        let first = readings.first().map(|it| it.origin).unwrap_or_default();
        let is_job = !key.job.is_empty();
        let began = if is_job {
            first.job_start
        } else {
            first.accounting_start
        };
        let is_young = match self.counted {
            Counted::InPeriod { from } => began.is_some_and(|at| at >= from as f64 - FIRST_SCRAPE),
            Counted::All | Counted::After(_) => true,
        };
        let rules = Rules {
            // A job that was in none of its node's earlier scrapes had used nothing then.
            starts_from_zero: is_young || is_job && !scope.new_nodes.contains(&key.node),
            may_start_again_unannounced: !key.step.is_empty()
                && scope.detailed.contains(&key.without_step()),
        };
        let (history, mut gains) = (
            self.histories.entry(key.clone()).or_default(),
            Gains::default(),
        );
        let mut earlier = Gains::default();
        for reading in readings {
            let is_earlier = matches!(self.counted, Counted::After(time) if reading.time() <= time);
            history.observe(
                reading,
                rules,
                if is_earlier { &mut earlier } else { &mut gains },
            );
        }
        // A counter that went back may still be below its highest value.
        gains.fallen += earlier.fallen;
        gains
    }

    /// Learns the values before the span of the counters that may have had any.
    fn look_back(&mut self, scope: Scope, extremes: &ByKey<Extremes>) -> Result<()> {
        let from = scope.span.from;
        let job_start = |all: &Vec<Extremes>| {
            let starts = (all.iter()).filter_map(|it| scope.origins.first_job_start(&it.series));
            starts.reduce(f64::min).map(|start| start as i64)
        };
        // With a margin, since a node's clock may be ahead of Prometheus's.
        let mut missing = Vec::from_iter(
            (extremes.iter()).filter(|(_, all)| job_start(all).is_none_or(|at| at < from + RECENT)),
        );
        let oldest_job = missing.iter().filter_map(|(_, all)| job_start(all)).min();
        let further = match oldest_job {
            Some(start) => Vec::from_iter((from - start > RECENT).then_some(from - start + 60)),
            None => LONG_AGO.into(),
        };
        let further = further.into_iter().map(|back| (back, Extent::LastSample));
        for (seconds, extent) in [(RECENT, Extent::Whole)].into_iter().chain(further) {
            missing.retain(|(key, _)| !self.histories.contains_key(key));
            let series = || missing.iter().flat_map(|(_, all)| *all);
            let [instances, jobs] = ["instance", JOB]
                .map(|label| is_any(label, series().map(|it| it.series.label(label))));
            let is_job = missing.iter().any(|(key, _)| !key.job.is_empty());
            let mut earlier = Scope {
                span: Span::before(from, seconds),
                matchers: if is_job { &jobs } else { &instances },
                ..scope
            };
            let mut found = self.extremes(earlier, extent)?;
            found.retain(|key, _| extremes.contains_key(key) && !self.histories.contains_key(key));
            if found.is_empty() {
                continue;
            }
            let (mut origins, asked) = (OriginRanges::default(), (earlier.span, extent));
            if is_job {
                origins.add_jobs(scope.prometheus, &jobs, asked)?;
            }
            if !is_job || extent == Extent::Whole {
                origins.add_nodes(scope.prometheus, &instances, asked)?;
            }
            earlier.origins = &origins;
            if extent == Extent::LastSample {
                // Nothing more recent was found.
                earlier.span.to -= RECENT;
            }
            self.observe_all(earlier, &found)?;
        }
        Ok(())
    }

    fn extremes(&self, scope: Scope, extent: Extent) -> Result<ByKey<Extremes>> {
        let ask = |function: &str, filter: &str| {
            let (summed, range) = (self.counter.summed.join(","), scope.span.range());
            let mut all = Vec::new();
            for matcher in scope.matchers {
                let selection = scope.prometheus.select(self.counter.metric, &[matcher]);
                let query = format!("sum without ({summed}) ({function}({selection}[{range}]))");
                all.extend(scope.prometheus.at(&(query + filter), scope.span.to)?);
            }
            Result::Ok(all)
        };
        let (first, last) = extent.functions();
        let greatest = ask(last, "")?;
        let (mut least, mut fallen) = (HashMap::new(), HashSet::new());
        if let Some(first) = first.filter(|_| !greatest.is_empty()) {
            for series in ask(first, "")? {
                let value = series.value();
                least.insert(series.labels, value);
            }
            fallen.extend(ask("resets", " > 0")?.into_iter().map(|it| it.labels));
        }
        let mut all = ByKey::new();
        for series in greatest {
            let of_key = all.entry(Key::of(scope.nodes, &series)).or_default();
            of_key.push(Extremes {
                least: (least.get(&series.labels).copied()).unwrap_or(series.value()),
                has_fallen: fallen.contains(&series.labels),
                series,
            });
        }
        Ok(all)
    }

    fn part(&self, series: &Series) -> Part {
        let labels = self.counter.parts.iter();
        labels.map(|name| series.label(name).into()).collect()
    }

    fn observe_all(
        &mut self,
        scope: Scope,
        extremes: &ByKey<Extremes>,
    ) -> Result<BTreeMap<Key, Gains>> {
        let (mut all, mut unsteady) = (BTreeMap::new(), Vec::new());
        for (key, of_key) in extremes {
            let readings = self.first_and_last(scope, key, of_key);
            match readings.filter(|_| !scope.detailed.contains(&key.without_step())) {
                Some(readings) => _ = all.insert(key.clone(), self.observe(scope, key, &readings)),
                None => unsteady.push((key, of_key)),
            }
        }
        let by_node = Vec::from_iter(unsteady.chunk_by(|a, b| a.0.node == b.0.node));
        for keys in by_node.chunks(NODES_IN_A_QUERY).map(<[_]>::concat) {
            let series = keys.iter().flat_map(|(_, of_key)| *of_key);
            let instances = is_any("instance", series.map(|it| it.series.label("instance")));
            let (wanted, mut read) = (keys.iter().map(|&(key, _)| key).collect(), ByKey::new());
            for instances in &instances {
                self.add_samples(scope, instances, &wanted, &mut read)?;
            }
            for (key, mut readings) in read {
                readings.sort_by(|a, b| a.scraped.total_cmp(&b.scraped));
                let gains = self.observe(scope, &key, &readings);
                all.insert(key, gains);
            }
        }
        Ok(all)
    }

    /// `None` if they do not tell what happened in between.
    fn first_and_last(&self, scope: Scope, key: &Key, all: &[Extremes]) -> Option<[Reading; 2]> {
        let (mut first, mut last) = (Values::new(), Values::new());
        let range = scope.origins.of(&all.first()?.series);
        let (origin, mut sampled) = (range.origin?, range.sampled);
        for extremes in all {
            let range = scope.origins.of(&extremes.series);
            if extremes.has_fallen || range.origin != Some(origin) {
                return None;
            }
            sampled = (sampled.zip(range.sampled)).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
            let (part, greatest) = (self.part(&extremes.series), extremes.series.value());
            for (values, value) in [(&mut first, extremes.least), (&mut last, greatest)] {
                let known = values.entry(part.clone()).or_insert(value);
                if (*known - value).abs() > greatest * TARGETS_APART {
                    return None;
                }
                *known = known.max(value);
            }
        }
        if (self.histories.get(key)).is_some_and(|history| history.is_above(&first)) {
            return None;
        }
        let reading = |scraped: i64, sampled, values| Reading {
            scraped: scraped as f64,
            sampled,
            origin,
            values,
            follows_absence: false,
        };
        let (earliest, latest) = sampled.unzip();
        Some([
            reading(scope.span.from, earliest, first),
            reading(scope.span.to, latest, last),
        ])
    }

    fn add_samples(
        &self,
        scope: Scope,
        instances: &str,
        wanted: &BTreeSet<&Key>,
        all: &mut ByKey<Reading>,
    ) -> Result<()> {
        let ids = wanted.iter().map(|key| key.job.as_str());
        let jobs = is_any(JOB, ids.filter(|id| !id.is_empty()));
        let mut scrapes = BTreeMap::<(Key, String), BTreeMap<i64, Values>>::new();
        let matchers = jobs.iter().map(String::as_str);
        for matcher in matchers.chain(jobs.is_empty().then_some("")) {
            let selection = (scope.prometheus).select(self.counter.metric, &[instances, matcher]);
            for series in scope.prometheus.samples(&selection, scope.span)? {
                let (key, part) = (Key::of(scope.nodes, &series), self.part(&series));
                if !wanted.contains(&key) {
                    continue;
                }
                let of_target = scrapes.entry((key, series.target())).or_default();
                for (at, value) in series.samples {
                    let values = of_target.entry(millis(at)).or_default();
                    *values.entry(part.clone()).or_default() += value;
                }
            }
        }
        let times = || scrapes.values().flat_map(BTreeMap::keys);
        let Some((first, last)) = times().min().zip(times().max()) else {
            return Ok(());
        };
        let stored = Span {
            from: first / 1_000 - 1,
            to: last / 1_000 + 1,
        };
        let origins = OriginSamples::read(scope.prometheus, instances, &jobs, stored)?;
        for ((key, target), of_target) in scrapes {
            let (origins, mut before) = (origins.of(&target, &key.job), None);
            let reading = |(at, values): (i64, Values)| Reading {
                scraped: at as f64 / 1e3,
                sampled: origins.sampled_at(at),
                origin: origins.origin_at(at),
                values,
                follows_absence: (before.replace(at))
                    .is_some_and(|before| origins.has_sample_between(before, at)),
            };
            (all.entry(key).or_default()).extend(of_target.into_iter().map(reading));
        }
        Ok(())
    }
}
