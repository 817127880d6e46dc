//! Times the shipped rules, as the store evaluates them or as instant queries.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::median;
use crate::support::prometheus::Prometheus;
use crate::support::shipped::{files, json_items, json_str, yaml};

/// The limit for a group's evaluation time, as a fraction of its interval.
const MAX_GROUP_LOAD: f64 = 0.1;
const SLOWEST_RULES_SHOWN: usize = 12;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct GroupedRule {
    group: String,
    interval_seconds: u64,
    /// Two rules of a group may have the same name.
    position: usize,
    name: String,
}

pub struct RuleTime {
    rule: GroupedRule,
    seconds: f64,
}

/// The seconds that each evaluation of each rule took, by the evaluation's time.
#[derive(Default)]
pub struct ObservedEvaluations(BTreeMap<GroupedRule, BTreeMap<String, f64>>);

impl ObservedEvaluations {
    /// Notes each rule's last evaluation, or prints why it failed.
    pub fn observe(&mut self, evaluator: &Prometheus) {
        for group in json_items(&evaluator.api("rules", &[]).unwrap()["groups"]) {
            for (position, rule) in json_items(&group["rules"]).enumerate() {
                if rule["health"] == "err" {
                    eprintln!("{} failed: {}", rule["name"], rule["lastError"]);
                }
                let key = GroupedRule {
                    group: json_str(&group["name"]).into(),
                    interval_seconds: group["interval"].as_f64().unwrap() as u64,
                    position,
                    name: json_str(&rule["name"]).into(),
                };
                let evaluations = self.0.entry(key).or_default();
                let seconds = rule["evaluationTime"].as_f64().unwrap();
                // vmalert calls a rule healthy before it has evaluated it.
                if rule["health"] == "ok" && seconds > 0.0 {
                    evaluations.insert(json_str(&rule["lastEvaluation"]).into(), seconds);
                }
            }
        }
    }

    /// Returns `None` unless every rule has been evaluated.
    pub fn medians(self) -> Option<Vec<RuleTime>> {
        let time = |(rule, evaluations): (_, BTreeMap<_, _>)| {
            let seconds = (!evaluations.is_empty()).then(|| median(evaluations.into_values()))?;
            Some(RuleTime { rule, seconds })
        };
        let times: Option<Vec<_>> = self.0.into_iter().map(time).collect();
        times.filter(|times| !times.is_empty())
    }
}

/// A rule's time is the median of three queries. It has the sending of the results in place of
/// their storing.
pub fn time_as_queries(store: &Prometheus, unix_second: u64) -> Vec<RuleTime> {
    let (mut times, at) = (Vec::new(), unix_second.to_string());
    let files: Vec<_> = files("alerts", ".rules.yml").iter().map(yaml).collect();
    for group in files.iter().flat_map(|file| json_items(&file["groups"])) {
        let interval = humantime::parse_duration(json_str(&group["interval"])).unwrap();
        for (position, rule) in json_items(&group["rules"]).enumerate() {
            let name = json_str(rule.get("record").unwrap_or(&rule["alert"]));
            let time = |_| {
                let began = Instant::now();
                let answer = store.get(
                    "query",
                    &[("query", json_str(&rule["expr"])), ("time", &at)],
                );
                let (seconds, answer) = (began.elapsed().as_secs_f64(), answer.expect(name));
                assert!(
                    answer.starts_with(r#"{"status":"success""#),
                    "{name}: {answer}"
                );
                seconds
            };
            times.push(RuleTime {
                seconds: median((0..3).map(time)),
                rule: GroupedRule {
                    group: json_str(&group["name"]).into(),
                    interval_seconds: interval.as_secs(),
                    position,
                    name: name.into(),
                },
            });
        }
    }
    times
}

/// Prints the groups and the slowest rules, and returns whether each group is within
/// [`MAX_GROUP_LOAD`].
pub fn report(how: &str, mut times: Vec<RuleTime>) -> bool {
    let mut groups = BTreeMap::<_, f64>::new();
    for RuleTime { rule, seconds } in &times {
        *groups
            .entry((&rule.group, rule.interval_seconds))
            .or_default() += seconds;
    }
    println!("\n| Rule group, {how} | Interval, s | Seconds | Share |\n|---|---|---|---|");
    let (mut sum, mut highest) = (0.0, 0.0_f64);
    for ((name, interval), seconds) in groups {
        let load = seconds / interval as f64;
        println!(
            "| {name} | {interval} | {seconds:.3} | {:.2}% |",
            load * 100.0
        );
        (sum, highest) = (sum + load, highest.max(load));
    }
    println!("\nThe shares add up to {:.2}%.", sum * 100.0);
    times.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    println!("\n| Slowest rules | Group | Seconds |\n|---|---|---|");
    for RuleTime { rule, seconds } in times.iter().take(SLOWEST_RULES_SHOWN) {
        println!("| {} | {} | {seconds:.3} |", rule.name, rule.group);
    }
    highest < MAX_GROUP_LOAD
}
