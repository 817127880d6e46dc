//! Runs the alerts' promtool cases on a VictoriaMetrics that is too old to have vmalert-tool. The
//! store evaluates every expression, and this file does vmalert's part, without the templates.
//!
//! All cases run at once. The label `cluster` keeps them apart, with the case's number before a colon.

use std::collections::{BTreeMap, BTreeSet};
use std::time::UNIX_EPOCH;

use serde_json::Value;
use tempfile::TempDir;

use super::case_files::{ALERT_TESTS, labels_of, read_test_file, seconds, values_of};
use crate::support::project_file;
use crate::support::prometheus::{Labels, Prometheus};
use crate::support::remote_write::{RemoteWrite, STALE, WrittenSeries};
use crate::support::shipped::{json_items, json_str, yaml};
use crate::support::store_kind::StoreKind;

type Samples = BTreeMap<Labels, f64>;

struct PlayedRule {
    rule: Value,
    /// The time since which each of an alerting rule's results has been there.
    active_since: BTreeMap<Labels, i64>,
    /// The recorded series or `ALERTS` of the last evaluation.
    written: Samples,
}

struct CasePlayer {
    store: Prometheus,
    /// Every series that the rules have written.
    seen: BTreeSet<Labels>,
}

fn label_map(labels: &Value) -> Labels {
    serde_json::from_value::<Option<_>>(labels.clone())
        .unwrap()
        .unwrap_or_default()
}

/// Gives the label `cluster` back the value that it has in the test file.
fn without_case(mut labels: Labels) -> Labels {
    let cluster = labels.remove("cluster").unwrap_or_default();
    if let Some((_, name)) = cluster.split_once(':').filter(|it| !it.1.is_empty()) {
        labels.insert("cluster".into(), name.into());
    }
    labels
}

impl CasePlayer {
    /// `clusters` is a regular expression for the label `cluster`.
    fn query(&self, query: &str, clusters: &str, time: i64) -> Samples {
        // The store caches which series a selector matches, and may miss new ones for 10 s. A
        // filter that changes with each new series avoids that.
        let filter = format!("{{cluster=~'{clusters}', unused!='{}'}}", self.seen.len());
        let parameters = [
            ("query", query),
            ("time", &time.to_string()),
            ("extra_filters[]", &filter),
            ("nocache", "1"),
        ];
        let data = self.store.api("query", &parameters).unwrap();
        let sample = |series: &Value| {
            let value = json_str(&series["value"][1]).parse().unwrap();
            (label_map(&series["metric"]), value)
        };
        json_items(&data["result"]).map(sample).collect()
    }

    fn write(&self, series: Vec<WrittenSeries>) {
        RemoteWrite::of(series).send_to(&self.store);
        self.store.flush();
    }

    /// Evaluates rules, none of which sees another's new results, and then writes those.
    fn evaluate(&mut self, rules: &mut [PlayedRule], time: i64) {
        let mut changes = Samples::new();
        for played in rules {
            let (rule, mut results) = (&played.rule, Samples::new());
            let (mut active_since, mut distinct) = (BTreeMap::new(), BTreeSet::new());
            for (mut labels, mut value) in self.query(json_str(&rule["expr"]), ".*", time) {
                labels.extend(label_map(&rule["labels"]));
                let name = rule["record"].as_str().unwrap_or("ALERTS");
                labels.insert("__name__".into(), name.into());
                assert!(distinct.insert(labels.clone()), "twice: {labels:?}");
                if let Some(alert) = rule["alert"].as_str() {
                    let since = *played.active_since.get(&labels).unwrap_or(&time);
                    active_since.insert(labels.clone(), since);
                    if time - since < seconds(&rule["for"]) {
                        continue;
                    }
                    labels.insert("alertname".into(), alert.into());
                    labels.insert("alertstate".into(), "firing".into());
                    value = 1.0;
                }
                results.insert(labels, value);
            }
            changes.extend(played.written.keys().map(|labels| (labels.clone(), STALE)));
            changes.extend(results.clone());
            (played.active_since, played.written) = (active_since, results);
        }
        self.seen.extend(changes.keys().cloned());
        let series = changes.into_iter().map(|(labels, value)| {
            let mut series = WrittenSeries::new(labels);
            series.push(time * 1_000, value);
            series
        });
        self.write(series.collect());
    }

    /// Returns what the check expects and what the store gives, if they differ.
    fn mismatch(&self, case: usize, check: &Value, start: i64) -> Option<(Samples, Samples)> {
        let (query, expected): (String, Samples) = match check["alertname"].as_str() {
            Some(alert) => {
                let query =
                    format!("group(ALERTS{{alertname='{alert}'}}) without (alertname, alertstate)");
                let alerts = json_items(&check["exp_alerts"]);
                let alerts = alerts.map(|alert| (label_map(&alert["exp_labels"]), 1.0));
                (query, alerts.collect())
            }
            None => {
                let sample = |it: &Value| (labels_of(&it["labels"]), it["value"].as_f64().unwrap());
                let samples = json_items(&check["exp_samples"]).map(sample);
                (json_str(&check["expr"]).into(), samples.collect())
            }
        };
        let time = start + seconds(&check["eval_time"]);
        let found = self.query(&query, &format!("{case}:.*"), time).into_iter();
        let found = Samples::from_iter(found.map(|(labels, value)| (without_case(labels), value)));
        (found != expected).then_some((expected, found))
    }
}

fn inputs(number: usize, case: &Value, start: i64) -> impl Iterator<Item = WrittenSeries> {
    json_items(&case["input_series"]).map(move |input| {
        let mut labels = labels_of(&input["series"]);
        let cluster = labels.entry("cluster".into()).or_default();
        cluster.insert_str(0, &format!("{number}:"));
        let mut series = WrittenSeries::new(labels);
        let times = (start..).step_by(seconds(&case["interval"]) as usize);
        for (value, time) in values_of(input, start).into_iter().zip(times) {
            value.inspect(|&value| series.push(time * 1_000, value));
        }
        series
    })
}

fn checks(case: &Value) -> impl Iterator<Item = &Value> {
    json_items(&case["alert_rule_test"]).chain(json_items(&case["promql_expr_test"]))
}

fn rules_in<'a>(files: impl IntoIterator<Item = &'a str>) -> Vec<PlayedRule> {
    let read = |name| yaml(&project_file("alerts").join(name));
    let files = Vec::from_iter(files.into_iter().map(read));
    let groups = files.iter().flat_map(|file| json_items(&file["groups"]));
    let rules = groups.flat_map(|group| json_items(&group["rules"]));
    Vec::from_iter(rules.map(|rule| PlayedRule {
        rule: rule.clone(),
        active_since: BTreeMap::new(),
        written: Samples::new(),
    }))
}

pub fn play_on(kind: StoreKind) {
    let data = TempDir::new().unwrap();
    let mut player = CasePlayer {
        store: Prometheus::writable(kind, data.path()),
        seen: BTreeSet::new(),
    };
    let start = (UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 / 86_400 - 2) * 86_400;
    let files = ALERT_TESTS.map(read_test_file);
    let cases = Vec::from_iter(files.iter().flat_map(|file| json_items(&file["tests"])));
    let numbered = cases.iter().enumerate();
    let series = (numbered.clone()).flat_map(|(number, case)| inputs(number, case, start));
    player.write(series.collect());

    let names = files
        .iter()
        .flat_map(|file| json_items(&file["rule_files"]));
    let mut names = BTreeSet::from_iter(names.map(json_str));
    let mut state = rules_in(names.take("state.rules.yml"));
    let mut others = rules_in(names);
    let all_checks = cases.iter().flat_map(|case| checks(case));
    let end = all_checks.map(|check| seconds(&check["eval_time"])).max();
    for time in (start..=start + end.unwrap()).step_by(60) {
        player.evaluate(&mut state, time);
        player.evaluate(&mut others, time);
    }

    let mut failures = Vec::new();
    for (number, case) in numbered {
        for check in checks(case) {
            if let Some((expected, found)) = player.mismatch(number, check, start) {
                let (name, time) = (&case["name"], &check["eval_time"]);
                failures.push(format!(
                    "{name} at {time}: {found:?} instead of {expected:?}"
                ));
            }
        }
    }
    assert!(failures.is_empty(), "{kind:?}:\n{}", failures.join("\n"));
}
