//! Loads the shipped rules into a running store, and reads the alerts that they raise.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use regex_lite::Regex;
use rustix::process::{Pid, Signal, kill_process};

use super::vmalert::Vmalert;
use super::{Labels, Prometheus, with_shorter_durations};
use crate::support::shipped::{files, json_items, json_str};
use crate::support::wait_for;

/// Names an alert in the form of [`Prometheus::firing`].
fn short_name(labels: Labels) -> String {
    let mut name = labels["alertname"].trim_start_matches("Jobwatt").to_owned();
    if let Some(node) = labels.get("slurm_node") {
        name = format!("{name} {node}");
    }
    if labels["severity"] == "info" {
        name += " (info)";
    }
    name
}

impl Prometheus {
    /// Waits until the cluster role and at least `nodes` nodes have been scraped. Then loads the
    /// shipped rules with shorter durations, and `extra_rules`, which is the text of a rule file or
    /// empty.
    ///
    /// The rules are not loaded at the start, because Prometheus takes ten seconds to find its
    /// targets. That time cannot be shortened, and the shortened alerts for missing exporters would
    /// fire in it.
    pub fn load_rules(&self, nodes: usize, extra_rules: &str) {
        self.until(&format!(
            "count(jobwatt_node_info) >= {nodes} and on () jobwatt_slurm_up == 1"
        ));
        let folder = self.folder.path().join("alerts");
        for file in files("alerts", ".rules.yml") {
            let rules = with_shorter_durations(&fs::read_to_string(&file).unwrap());
            fs::write(folder.join(file.file_name().unwrap()), rules).unwrap();
        }
        fs::write(folder.join("own.rules.yml"), extra_rules).unwrap();
        if self.kind.is_victoria_metrics() {
            self.vmalert.get_or_init(|| Vmalert::beside(self));
        } else {
            let server = Pid::from_child(&self.process.as_ref().unwrap().0);
            kill_process(server, Signal::HUP).unwrap();
        }
        // A recording rule makes this series, so its arrival shows that the rules are running.
        self.until("slurm_node:jobwatt_state:info");
    }

    /// Runs a query on `ALERTS`, and names each alert as [`Self::firing`] does.
    fn alerts(&self, query: &str) -> BTreeSet<String> {
        self.series(query).into_keys().map(short_name).collect()
    }

    /// Returns jobwatt's alerts that are firing, each in a form such as `NodeDown node01`: the
    /// alert's name without `Jobwatt`, then its node if it has one, then `(info)` if that is its
    /// severity.
    pub fn firing(&self) -> BTreeSet<String> {
        self.alerts("ALERTS{alertstate='firing', alertname=~'Jobwatt.*'}")
    }

    /// Returns the description of each alert that is firing, by its name in [`Self::firing`].
    pub fn descriptions(&self) -> BTreeMap<String, String> {
        let active = self.api("alerts", &[]).unwrap();
        let firing = json_items(&active["alerts"]).filter(|alert| alert["state"] == "firing");
        let described = firing.map(|alert| {
            let labels = serde_json::from_value(alert["labels"].clone()).unwrap();
            let text = json_str(&alert["annotations"]["description"]);
            (short_name(labels), text.to_owned())
        });
        described.collect()
    }

    /// Returns jobwatt's alerts that have fired in the last hour, in the form of [`Self::firing`].
    /// It also asserts that no rule and no template has ever failed, because a broken rule never
    /// fires.
    pub fn ever_fired(&self) -> BTreeSet<String> {
        let groups = self.api("rules", &[]).unwrap();
        let rules = json_items(&groups["groups"]).flat_map(|group| json_items(&group["rules"]));
        assert!(rules.clone().count() > 0, "{groups}");
        for rule in rules {
            assert_eq!(rule["health"], "ok", "{:?}: {rule}", self.kind);
        }
        // A rule's health tells only of its last evaluation, and Prometheus's of no template.
        let failure = Regex::new(r#".*(Evaluating rule failed|templat|rule "\w).*"#).unwrap();
        if let Some(line) = failure.find(&self.log()) {
            panic!("{:?}: {}", self.kind, line.as_str());
        }
        self.alerts("max_over_time(ALERTS{alertstate='firing', alertname=~'Jobwatt.*'}[1h])")
    }

    /// Waits for each alert in turn to fire. The alerts are in the form of [`Self::firing`].
    #[track_caller]
    pub fn until_firing(&self, alerts: &[&str]) {
        for alert in alerts {
            wait_for(&format!("{alert} on {:?}", self.kind), || {
                self.firing().contains(*alert).then_some(())
            });
        }
    }
}
