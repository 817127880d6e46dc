//! Has a store evaluate the shipped recording rules over a past time, with a range query for each,
//! and writes the results back to it. Times are in milliseconds.
//!
//! A rule that reads its own series sees only what it gave in earlier slices of the history.

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::Regex;
use serde_json::Value;

use super::super::prometheus::{Labels, Prometheus};
use super::super::remote_write::{RemoteWrite, STALE, WrittenSeries};
use super::super::shipped::{files, json_items, json_str, yaml};
use super::super::store_kind::StoreKind;
use super::{millis, phase};

struct BackfilledRule {
    name: String,
    expression: String,
    labels: Labels,
    interval: i64,
    next_evaluation: i64,
    /// The series that the last evaluation gave.
    current: BTreeSet<Labels>,
}

pub struct RuleBackfill<'a> {
    kind: StoreKind,
    store: &'a Prometheus,
    /// Each rule comes after those whose series it reads.
    rules: Vec<BackfilledRule>,
}

impl<'a> RuleBackfill<'a> {
    /// `is_wanted` chooses the rules by the names that they record.
    pub fn new(
        kind: StoreKind,
        store: &'a Prometheus,
        start_second: u64,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Self {
        let files: Vec<_> = files("alerts", ".rules.yml").iter().map(yaml).collect();
        let mut waiting = Vec::new();
        for group in files.iter().flat_map(|file| json_items(&file["groups"])) {
            let interval = millis(&group["interval"]).expect("a group has no interval");
            let first = start_second as i64 * 1_000 + phase(json_str(&group["name"]), interval);
            let recording = json_items(&group["rules"])
                .filter(|rule| rule["record"].as_str().is_some_and(&is_wanted));
            waiting.extend(recording.map(|rule| BackfilledRule {
                name: json_str(&rule["record"]).into(),
                expression: json_str(&rule["expr"]).into(),
                labels: serde_json::from_value(rule["labels"].clone()).unwrap_or_default(),
                interval,
                next_evaluation: first,
                current: BTreeSet::new(),
            }));
        }
        let mut rules = Vec::new();
        while !waiting.is_empty() {
            let is_ready = |rule: &BackfilledRule| !waiting.iter().any(|other| rule.reads(other));
            let ready = waiting.iter().position(is_ready);
            rules.push(waiting.remove(ready.expect("some recording rules read each other")));
        }
        Self { kind, store, rules }
    }

    /// Makes the evaluations that are due before `end_second`.
    pub fn record_until(&mut self, end_second: u64) {
        let flush = || {
            if self.kind.is_victoria_metrics() {
                self.store.flush();
            }
        };
        flush();
        for rule in &mut self.rules {
            let due = rule.next_evaluation..end_second as i64 * 1_000;
            let times = Vec::from_iter(due.step_by(rule.interval as usize));
            if let Some(last) = times.last() {
                rule.next_evaluation = last + rule.interval;
                // In a range query, this release's `or on` fills the gaps of a series on its left
                // with values from its right, whatever their labels. vmalert would never see that.
                let is_stepped =
                    self.kind == StoreKind::DebianVictoriaMetrics && rule.has_or_with_matching();
                let queries = times.chunks(if is_stepped { 1 } else { times.len() });
                let results: Vec<_> =
                    (queries.flat_map(|times| rule.evaluate(self.store, times))).collect();
                if !results.is_empty() {
                    RemoteWrite::of(results).send_to(self.store);
                    flush();
                }
            }
        }
    }
}

impl BackfilledRule {
    fn reads(&self, other: &Self) -> bool {
        let is_boundary = |letter: char| !letter.is_alphanumeric() && !"_:".contains(letter);
        let mut words = self.expression.split(is_boundary);
        other.name != self.name && words.any(|word| word == other.name)
    }

    fn has_or_with_matching(&self) -> bool {
        let operator = Regex::new(r"\bor\s+(on|ignoring)\b").unwrap();
        operator.is_match(&self.expression)
    }

    fn evaluate(&mut self, store: &Prometheus, times: &[i64]) -> Vec<WrittenSeries> {
        let seconds = |millis: i64| (millis as f64 / 1e3).to_string();
        let (first, last, step) = (times[0], times[times.len() - 1], self.interval);
        // VictoriaMetrics remembers for 10 seconds which series a selector matches, and would miss
        // new ones. A filter that it has not seen, and that matches everything, prevents that.
        let new_filter = format!("{{played!=\"{}\"}}", fastrand::u64(..));
        let parameters = [
            ("query", &*self.expression),
            ("start", &seconds(first)),
            ("end", &seconds(last)),
            ("step", &seconds(step)),
            ("nocache", "1"),
            ("extra_filters[]", &new_filter),
        ];
        let answer = store.api("query_range", &parameters).expect(&self.name);
        // Series that have ended need a stale marker, even if the answer leaves them out.
        let mut results: BTreeMap<Labels, BTreeMap<i64, f64>> = (self.current.iter())
            .map(|labels| (labels.clone(), BTreeMap::new()))
            .collect();
        for series in json_items(&answer["result"]) {
            let mut labels: Labels = serde_json::from_value(series["metric"].clone()).unwrap();
            labels.extend(self.labels.clone());
            labels.insert("__name__".into(), self.name.clone());
            let point = |point: &Value| {
                let time = (point[0].as_f64().unwrap() * 1e3 - first as f64) / step as f64;
                let value: f64 = json_str(&point[1]).parse().unwrap();
                (times[time.round() as usize], value)
            };
            let points = json_items(&series["values"]).map(point);
            results.entry(labels).or_default().extend(points);
        }
        let with_stale_markers = |(labels, values): (Labels, BTreeMap<i64, f64>)| {
            let mut is_current = self.current.remove(&labels);
            let mut series = WrittenSeries::new(labels.clone());
            for time in times {
                if let Some(&value) = values.get(time).or(is_current.then_some(&STALE)) {
                    series.push(*time, value);
                }
                is_current = values.contains_key(time);
            }
            self.current.extend(is_current.then_some(labels));
            series
        };
        results.into_iter().map(with_stale_markers).collect()
    }
}
