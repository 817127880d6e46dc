//! What can be checked of the rules and dashboards without running them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use jobwatt::internals::{ClusterSnapshot, Limit, Snapshot, Subject, catalogue};
use regex_lite::Regex;
use serde_json::Value;

use crate::support::project_file;
use crate::support::shipped::{
    dashboards, each, files, panels, prometheus_flags, rules, text, yaml,
};

/// Of Grafana's units, those that the dashboards have use for.
const UNITS: [&str; 12] = [
    "watt",
    "kwatth",
    "hertz",
    "s",
    "percentunit",
    "none",
    "short",
    "cpm",
    "string",
    "bool_yes_no",
    "dateTimeFromNow",
    "dateTimeAsLocal",
];

fn names<S: Subject>() -> BTreeSet<String> {
    catalogue::<S>().map(|metric| metric.name.into()).collect()
}

fn queries(dashboard: &Value) -> impl Iterator<Item = (&Value, &str)> {
    panels(dashboard)
        .flat_map(|panel| each(&panel["targets"]).map(move |t| (panel, text(&t["expr"]))))
}

#[test]
fn every_series_that_is_asked_for_exists() {
    let (rules, dashboards) = (rules(), dashboards());
    let mut known = &names::<Snapshot>() | &names::<ClusterSnapshot>();

    known.extend(rules.iter().map(|rule| text(&rule["record"]).into()));
    let asked = rules.iter().map(|rule| text(&rule["expr"]));
    let asked = asked.chain(dashboards.iter().flat_map(queries).map(|(_, query)| query));
    let (quoted, name) = (
        Regex::new("\"[^\"]*\"").unwrap(),
        Regex::new(r"[\w:]*jobwatt[\w:]*").unwrap(),
    );
    let foreign = Regex::new(r#"\bup\b|\bjob=~?"[^$]"#).unwrap();
    for query in asked {
        let bare = quoted.replace_all(query, "");
        for name in name.find_iter(&bare) {
            assert!(known.contains(name.as_str()), "{}", name.as_str());
        }
        // Neither exists in the same form over OTLP.
        assert!(!foreign.is_match(query), "{query}");
    }
}

#[test]
fn every_alert_is_explained_and_tested_both_ways() {
    let manual = fs::read_to_string(project_file("docs/alerts.md")).unwrap();
    let suites: Vec<_> = files("alerts", ".test.yml").iter().map(yaml).collect();
    let tests = suites.iter().flat_map(|suite| each(&suite["tests"]));
    let checks = tests.flat_map(|test| each(&test["alert_rule_test"]));
    for rule in rules() {
        let (name, notes) = (text(&rule["alert"]), &rule["annotations"]);
        if name.is_empty() {
            assert!(
                manual.contains(&format!("`{}`", text(&rule["record"]))),
                "{rule}"
            );
            continue;
        }
        assert!(
            name.starts_with("Jobwatt") && manual.contains(&format!("\n### {name}\n")),
            "{name}"
        );
        assert!(["critical", "warning", "info"].contains(&text(&rule["labels"]["severity"])));
        assert!(!text(&notes["summary"]).is_empty() && text(&notes["description"]).contains("{{"));
        assert_eq!(
            notes["runbook_url"],
            format!("docs/alerts.md#{}", name.to_lowercase())
        );
        let own = checks.clone().filter(|check| check["alertname"] == name);
        let fires: BTreeSet<_> = own
            .map(|check| each(&check["exp_alerts"]).count() > 0)
            .collect();
        assert_eq!(
            fires.len(),
            2,
            "{name} needs a test that fires and one that stays quiet"
        );
    }
}

fn alert(name: &str) -> Value {
    let mut rules = rules().into_iter();
    rules.find(|rule| rule["alert"] == name).expect(name)
}

#[test]
fn every_limit_has_its_remedy_in_the_alert() {
    let alert = alert("JobwattLimitReached");
    let branch = Regex::new(r#"eq \$labels.limit "(\w+)" \}\}([^{]+)"#).unwrap();
    let branches = branch.captures_iter(text(&alert["annotations"]["description"]));
    let texts =
        BTreeMap::from_iter(branches.map(|found| (found[1].to_owned(), found[2].to_owned())));
    assert_eq!(texts.len(), Limit::ALL.len());
    let setting = Regex::new(r"--[\w.-]*\w|\w+=[\w/]+|LimitNOFILE|fs\.inotify").unwrap();
    for limit in Limit::ALL {
        let name = limit.name();
        let remedy = texts.get(name).expect(name);
        for setting in setting.find_iter(limit.consequence()) {
            assert!(
                remedy.contains(setting.as_str()),
                "{}: {remedy}",
                limit.name()
            );
        }
    }
}

#[test]
fn prometheus_is_told_everywhere_to_keep_last_month_and_more() {
    const TWO_MONTHS: u32 = 62;
    let [flag] = &prometheus_flags()[..] else {
        panic!("there is more than the retention");
    };
    let days = flag.strip_prefix("--storage.tsdb.retention.time=").unwrap();
    assert!(days.strip_suffix('d').unwrap().parse::<u32>().unwrap() >= TWO_MONTHS + 31);

    let compose = yaml(&project_file("compose.yml"));
    assert!(each(&compose["services"]["prometheus"]["command"]).any(|word| word == flag));
    let alert = alert("JobwattRetentionTooShort");
    assert!(text(&alert["annotations"]["description"]).contains(flag));
    let manual = fs::read_to_string(project_file("docs/retention.md")).unwrap();
    assert!(manual.contains(flag));

    // The samples keep only some of Prometheus's own series.
    let asked = Regex::new(r"prometheus_\w+").unwrap();
    for sample in ["deploy/prometheus.yml", "deploy/prometheus-otlp.yml"] {
        assert!(
            fs::read_to_string(project_file(sample))
                .unwrap()
                .contains(flag)
        );
        let sample = yaml(&project_file(sample));
        let own = each(&sample["scrape_configs"]).find(|job| job["job_name"] == "prometheus");
        let kept = text(&own.unwrap()["metric_relabel_configs"][0]["regex"]);
        let kept = Regex::new(&format!("^({kept})$")).unwrap();
        for name in asked.find_iter(text(&alert["expr"])) {
            assert!(kept.is_match(name.as_str()), "{}", name.as_str());
        }
    }
}

/// The rules of Grafana's dashboard-linter that a dashboard breaks, with the panel that does.
fn broken_rules(dashboard: &Value) -> Vec<(String, &str)> {
    let mut broken = Vec::new();
    let mut need =
        |holds: bool, rule: &str, panel| broken.extend((!holds).then(|| (rule.to_owned(), panel)));
    let variables = each(&dashboard["templating"]["list"]);
    let is_templated = |owner: &Value| owner["datasource"]["uid"] == "${datasource}";
    let sources: Vec<_> = variables
        .clone()
        .filter(|v| v["type"] == "datasource")
        .collect();
    let is_usual = |v: &Value| {
        v["name"] == "datasource" && v["label"] == "Data source" && v["query"] == "prometheus"
    };
    need(
        matches!(sources[..], [source] if is_usual(source)),
        "template-datasource-rule",
        "",
    );
    for (name, label) in [("job", "Job"), ("instance", "Instance")] {
        let is_usual = |v: &Value| {
            v["label"] == label && v["multi"] == true && v["allValue"] == ".+" && is_templated(v)
        };
        need(
            variables.clone().any(|v| v["name"] == name && is_usual(v)),
            &format!("template-{name}-rule"),
            "",
        );
    }
    for variable in variables.filter(|v| v["type"] == "query") {
        need(
            variable["refresh"] == 2,
            "template-on-time-change-reload-rule",
            "",
        );
        need(
            text(&variable["query"]).starts_with("label_values("),
            "template-label-promql-rule",
            "",
        );
    }
    need(dashboard["editable"] == false, "uneditable-dashboard", "");

    for panel in panels(dashboard) {
        let (title, fields) = (text(&panel["title"]), &panel["fieldConfig"]);
        need(
            is_templated(panel) && each(&panel["targets"]).all(is_templated),
            "panel-datasource-rule",
            title,
        );
        need(
            !title.is_empty() && !text(&panel["description"]).is_empty(),
            "panel-title-description-rule",
            title,
        );
        need(
            each(&panel["targets"]).count() > 0,
            "panel-no-targets-rule",
            title,
        );
        let overridden = each(&fields["overrides"]).flat_map(|o| each(&o["properties"]));
        let units = overridden
            .filter(|p| p["id"] == "unit")
            .map(|p| &p["value"]);
        need(
            units
                .chain([&fields["defaults"]["unit"]])
                .all(|unit| UNITS.contains(&text(unit))),
            "panel-units-rule",
            title,
        );
    }
    let selector =
        Regex::new(r"(?:(\w+)\()?([\w:]*(?:jobwatt|ALERTS)[\w:]*)(\{[^}]*\})?(\[[^\]]*\])?")
            .unwrap();
    for (panel, query) in queries(dashboard) {
        for found in selector.captures_iter(query) {
            let [function, name, matchers, range] =
                [1, 2, 3, 4].map(|i| found.get(i).map_or("", |m| m.as_str()));
            let (title, is_rate) = (text(&panel["title"]), ["rate", "irate"].contains(&function));
            need(matchers.contains(r#"cluster="$cluster""#), "cluster", title);
            for label in ["job", "instance"] {
                let matches = matchers.contains(&format!(r#"{label}=~"${label}""#));
                need(matches, &format!("target-{label}-rule"), title);
                let is_of_a_node =
                    name.starts_with("jobwatt_") && !name.starts_with("jobwatt_slurm_");
                need(matches || !is_of_a_node, label, title);
            }
            need(
                !is_rate || range == "[$__rate_interval]",
                "target-rate-interval-rule",
                title,
            );
            need(
                !name.ends_with("_total") || is_rate || function == "increase",
                "target-counter-agg-rule",
                title,
            );
        }
    }
    broken
}

#[test]
fn the_dashboards_keep_the_linter_s_rules() {
    let exclusions = &yaml(&project_file("dashboards/.lint"))["exclusions"];
    let mut needed = BTreeSet::new();
    for dashboard in dashboards() {
        for (rule, panel) in broken_rules(&dashboard) {
            let (exclusion, title) = (&exclusions[&rule], &dashboard["title"]);
            let covers = |e: &Value| {
                e["dashboard"] == *title && (e["panel"].is_null() || e["panel"] == panel)
            };
            let is_covered =
                exclusion["entries"].is_null() || each(&exclusion["entries"]).any(covers);
            assert!(
                exclusion["reason"].is_string() && is_covered,
                "{title}, {panel}: {rule}"
            );
            needed.insert(rule);
        }
    }
    assert_eq!(
        needed,
        exclusions.as_object().unwrap().keys().cloned().collect()
    );
}

#[test]
fn the_dashboards_link_to_each_other_by_variables_that_exist() {
    let all = dashboards();
    let link = Regex::new(r"/d/([\w-]+)\?(?:var-(\w+)=)?").unwrap();
    for dashboard in &all {
        let mut reached = BTreeSet::from([text(&dashboard["uid"])]);
        for found in link.captures_iter(&dashboard.to_string()) {
            let other = all.iter().find(|other| other["uid"] == found[1]).unwrap();
            let has = |name| each(&other["templating"]["list"]).any(|v| v["name"] == name);
            assert!(
                found.get(2).is_none_or(|name| has(name.as_str())),
                "{}",
                &found[0]
            );
            reached.insert(text(&other["uid"]));
        }
        assert_eq!(reached.len(), 3);
    }
}
