//! Checks the shipped Prometheus rules and Grafana dashboards by reading them, with no Prometheus
//! or Grafana. They must agree with jobwatt's list of metrics, with the manual and with each other.
//! `system::alerts` and `system::dashboards` run the same files on a real Prometheus.

mod units;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use jobwatt::internals::{ClusterSnapshot, ExporterSnapshot, Limit, Snapshot, catalogue};
use regex_lite::Regex;
use serde_json::Value;

use crate::support::project_file;
use crate::support::shipped::{
    dashboards, files, json_items, json_str, panels, prometheus_flags, rules, yaml,
};

/// The units that a panel may use, by Grafana's names for them. Add any other of Grafana's units
/// when a panel needs it.
const ALLOWED_UNITS: [&str; 15] = [
    "watt",
    "kwatth",
    "hertz",
    "s",
    "percentunit",
    "none",
    "bytes",
    "massg",
    "dthms",
    "cpm",
    "string",
    "bool_yes_no",
    "dateTimeAsIso",
    "suffix:CPU-hours",
    "suffix:GPU-hours",
];

/// Returns the name of every metric that jobwatt can publish from a node's or a cluster's snapshot.
fn metric_names<S: ExporterSnapshot>() -> BTreeSet<String> {
    catalogue::<S>().map(|metric| metric.name.into()).collect()
}

/// Returns each PromQL query in a dashboard, with the panel that it belongs to.
fn queries(dashboard: &Value) -> impl Iterator<Item = (&Value, &str)> {
    panels(dashboard)
        .flat_map(|panel| json_items(&panel["targets"]).map(move |t| (panel, json_str(&t["expr"]))))
}

#[test]
fn every_series_that_is_asked_for_exists() {
    let (rules, dashboards) = (rules(), dashboards());
    let mut known = &metric_names::<Snapshot>() | &metric_names::<ClusterSnapshot>();

    known.extend(rules.iter().map(|rule| json_str(&rule["record"]).into()));
    let asked = rules.iter().map(|rule| json_str(&rule["expr"]));
    let variables = (dashboards.iter()).flat_map(|it| json_items(&it["templating"]["list"]));
    let asked = asked
        .chain(dashboards.iter().flat_map(queries).map(|(_, query)| query))
        .chain(variables.map(|variable| json_str(&variable["query"])));
    let name_pattern = Regex::new(r#"__name__=~"([^"]*)""#).unwrap();
    let (quoted, name) = (
        Regex::new("\"[^\"]*\"").unwrap(),
        Regex::new(r"[\w:]*jobwatt[\w:]*").unwrap(),
    );
    let scrape_only = Regex::new(r#"\bup\b|\bjob=~?"[^$]"#).unwrap();
    for query in asked {
        let without_strings = quoted.replace_all(query, "");
        for name in name.find_iter(&without_strings) {
            assert!(known.contains(name.as_str()), "{}", name.as_str());
        }
        for found in name_pattern.captures_iter(query) {
            let pattern = Regex::new(&format!("^(?:{})$", &found[1])).unwrap();
            let matching = known.iter().filter(|name| pattern.is_match(name));
            assert!(matching.count() > 1, "{} is not several series", &found[1]);
        }
        // The rules and dashboards must also work where nodes push over OTLP. There, a node has no
        // `up` series, and a query cannot rely on a fixed value of the label `job`.
        assert!(!scrape_only.is_match(query), "{query}");
    }
}

/// Each alert needs a section in the manual, a promtool test in which it fires, and one in which it
/// does not.
#[test]
fn every_alert_is_explained_and_tested_both_ways() {
    let manual = fs::read_to_string(project_file("docs/alerts.md")).unwrap();
    let suites: Vec<_> = files("alerts", ".test.yml").iter().map(yaml).collect();
    let tests = suites.iter().flat_map(|suite| json_items(&suite["tests"]));
    let checks = tests.flat_map(|test| json_items(&test["alert_rule_test"]));
    for rule in rules() {
        let (name, annotations) = (json_str(&rule["alert"]), &rule["annotations"]);
        // A rule without an alert's name is a recording rule, which the manual need only mention.
        if name.is_empty() {
            assert!(
                manual.contains(&format!("`{}`", json_str(&rule["record"]))),
                "{rule}"
            );
            continue;
        }
        assert!(
            name.starts_with("Jobwatt") && manual.contains(&format!("\n### {name}\n")),
            "{name}"
        );
        assert!(["critical", "warning", "info"].contains(&json_str(&rule["labels"]["severity"])));
        assert!(
            !json_str(&annotations["summary"]).is_empty()
                && json_str(&annotations["description"]).contains("{{")
        );
        assert_eq!(
            annotations["runbook_url"],
            format!("docs/alerts.md#{}", name.to_lowercase())
        );
        let matching = checks.clone().filter(|check| check["alertname"] == name);
        let fires: BTreeSet<_> = matching
            .map(|check| json_items(&check["exp_alerts"]).count() > 0)
            .collect();
        assert_eq!(
            fires.len(),
            2,
            "{name} needs a test that fires and one that stays quiet"
        );
    }
}

/// Returns the shipped alerting rule with this name.
fn alert(name: &str) -> Value {
    let mut rules = rules().into_iter();
    rules.find(|rule| rule["alert"] == name).expect(name)
}

/// The alert's description is a template with one branch for each of jobwatt's internal limits.
/// Each branch must name every setting that jobwatt's own message about that limit names.
#[test]
fn every_limit_has_its_remedy_in_the_alert() {
    let alert = alert("JobwattLimitReached");
    let branch = Regex::new(r#"eq \$labels.limit "(\w+)" \}\}([^{]+)"#).unwrap();
    let branches = branch.captures_iter(json_str(&alert["annotations"]["description"]));
    let remedies =
        BTreeMap::from_iter(branches.map(|found| (found[1].to_owned(), found[2].to_owned())));
    assert_eq!(remedies.len(), Limit::ALL.len());
    let setting = Regex::new(r"--[\w.-]*\w|\w+=[\w/]+|LimitNOFILE|fs\.inotify").unwrap();
    for limit in Limit::ALL {
        let name = limit.name();
        let remedy = remedies.get(name).expect(name);
        for setting in setting.find_iter(limit.consequence()) {
            assert!(
                remedy.contains(setting.as_str()),
                "{}: {remedy}",
                limit.name()
            );
        }
    }
}

/// A bill for last month needs up to two months of data, and the shipped retention must leave
/// another month to spare. Every file that states the retention must state the same one.
#[test]
fn prometheus_is_told_everywhere_to_keep_last_month_and_more() {
    const DAYS_IN_TWO_MONTHS: u32 = 62;
    let [flag] = &prometheus_flags()[..] else {
        panic!("there is more than the retention");
    };
    let days = flag.strip_prefix("--storage.tsdb.retention.time=").unwrap();
    assert!(days.strip_suffix('d').unwrap().parse::<u32>().unwrap() >= DAYS_IN_TWO_MONTHS + 31);

    let compose = yaml(&project_file("compose.yml"));
    assert!(json_items(&compose["services"]["prometheus"]["command"]).any(|word| word == flag));
    let alert = alert("JobwattRetentionTooShort");
    assert!(json_str(&alert["annotations"]["description"]).contains(flag));
    let manual = fs::read_to_string(project_file("docs/guide/retention.md")).unwrap();
    assert!(manual.contains(flag));

    // The shipped configurations drop most of Prometheus's own series. They must keep those that
    // the alert uses.
    let asked = Regex::new(r"prometheus_\w+").unwrap();
    for configuration in [
        "deploy/prometheus.yml",
        "deploy/prometheus-otlp.yml",
        "deploy/prometheus-otlp-receiver.yml",
    ] {
        assert!(
            fs::read_to_string(project_file(configuration))
                .unwrap()
                .contains(flag)
        );
        let configuration = yaml(&project_file(configuration));
        let own_job = json_items(&configuration["scrape_configs"])
            .find(|job| job["job_name"] == "prometheus");
        let kept = json_str(&own_job.unwrap()["metric_relabel_configs"][0]["regex"]);
        let kept = Regex::new(&format!("^({kept})$")).unwrap();
        for name in asked.find_iter(json_str(&alert["expr"])) {
            assert!(kept.is_match(name.as_str()), "{}", name.as_str());
        }
    }
}

/// Applies the rules of Grafana's dashboard-linter, which are written again here so that the test
/// needs no other program. Returns each violation as the rule's name and the panel's title. The
/// title is empty if the rule is about the whole dashboard.
///
/// The rule named `cluster` is this project's: every selector must follow the dashboard's
/// `$cluster`.
fn lint_violations(dashboard: &Value) -> Vec<(String, &str)> {
    let mut violations = Vec::new();
    let mut require = |is_met: bool, rule: &str, panel| {
        violations.extend((!is_met).then(|| (rule.to_owned(), panel)))
    };
    let variables = json_items(&dashboard["templating"]["list"]);
    let is_templated = |owner: &Value| owner["datasource"]["uid"] == "${datasource}";
    let sources: Vec<_> = variables
        .clone()
        .filter(|v| v["type"] == "datasource")
        .collect();
    let is_usual = |v: &Value| {
        v["name"] == "datasource" && v["label"] == "Data source" && v["query"] == "prometheus"
    };
    require(
        matches!(sources[..], [source] if is_usual(source)),
        "template-datasource-rule",
        "",
    );
    for (name, label) in [("job", "Job"), ("instance", "Instance")] {
        let is_usual = |v: &Value| {
            v["label"] == label && v["multi"] == true && v["allValue"] == ".+" && is_templated(v)
        };
        require(
            variables.clone().any(|v| v["name"] == name && is_usual(v)),
            &format!("template-{name}-rule"),
            "",
        );
    }
    for variable in variables.filter(|v| v["type"] == "query") {
        require(
            // In Grafana, 2 means "reload the values when the time range changes".
            variable["refresh"] == 2,
            "template-on-time-change-reload-rule",
            "",
        );
        require(
            (["label_values(", "query_result("].iter())
                .any(|function| json_str(&variable["query"]).starts_with(function)),
            "template-label-promql-rule",
            "",
        );
    }
    require(dashboard["editable"] == false, "uneditable-dashboard", "");

    for panel in panels(dashboard) {
        let (title, fields) = (json_str(&panel["title"]), &panel["fieldConfig"]);
        require(
            is_templated(panel) && json_items(&panel["targets"]).all(is_templated),
            "panel-datasource-rule",
            title,
        );
        require(
            !title.is_empty() && !json_str(&panel["description"]).is_empty(),
            "panel-title-description-rule",
            title,
        );
        require(
            json_items(&panel["targets"]).count() > 0,
            "panel-no-targets-rule",
            title,
        );
        let overridden =
            json_items(&fields["overrides"]).flat_map(|o| json_items(&o["properties"]));
        let units = overridden
            .filter(|p| p["id"] == "unit")
            .map(|p| &p["value"]);
        require(
            units
                .chain([&fields["defaults"]["unit"]])
                .all(|unit| ALLOWED_UNITS.contains(&json_str(unit))),
            "panel-units-rule",
            title,
        );
    }
    // This matches a PromQL selector. Its groups are the function around it, the metric's name, the
    // label matchers and the range.
    let selector =
        Regex::new(r#"(?:(\w+)\()?(?:\{__name__=~")?([\w:]*(?:jobwatt|ALERTS)[\w:]*(?:\([\w|]+\)\??[\w:]*)?)([{"](?:\$\{[^}]*\}|[^}])*\})?(\[[^\]]*\])?"#)
            .unwrap();
    for (panel, query) in queries(dashboard) {
        for found in selector.captures_iter(query) {
            let [function, name, matchers, range] =
                [1, 2, 3, 4].map(|i| found.get(i).map_or("", |m| m.as_str()));
            let (title, is_rate) = (
                json_str(&panel["title"]),
                ["rate", "irate"].contains(&function),
            );
            require(matchers.contains(r#"cluster="$cluster""#), "cluster", title);
            for label in ["job", "instance"] {
                let matches = matchers.contains(&format!(r#"{label}=~"${label}""#));
                require(matches, &format!("target-{label}-rule"), title);
            }
            require(
                !is_rate || range == "[$__rate_interval]",
                "target-rate-interval-rule",
                title,
            );
            require(
                !name.ends_with("_total") || is_rate || function == "increase",
                "target-counter-agg-rule",
                title,
            );
        }
    }
    violations
}

/// A dashboard may break a rule only if `dashboards/.lint` excludes it and gives a reason. An
/// exclusion that no dashboard needs is a failure too.
#[test]
fn the_dashboards_keep_the_linter_s_rules() {
    let exclusions = &yaml(&project_file("dashboards/.lint"))["exclusions"];
    let mut used_exclusions = BTreeSet::new();
    for dashboard in dashboards() {
        for (rule, panel) in lint_violations(&dashboard) {
            let (exclusion, title) = (&exclusions[&rule], &dashboard["title"]);
            let covers = |e: &Value| {
                e["dashboard"] == *title && (e["panel"].is_null() || e["panel"] == panel)
            };
            let is_covered =
                exclusion["entries"].is_null() || json_items(&exclusion["entries"]).any(covers);
            assert!(
                exclusion["reason"].is_string() && is_covered,
                "{title}, {panel}: {rule}"
            );
            used_exclusions.insert(rule);
        }
    }
    assert_eq!(
        used_exclusions,
        exclusions.as_object().unwrap().keys().cloned().collect()
    );
}

#[test]
fn the_dashboards_link_to_each_other_by_variables_that_exist() {
    let all = dashboards();
    let link = Regex::new(r"/d/([\w-]+)\?(?:var-(\w+)=)?").unwrap();
    for dashboard in &all {
        let mut linked_dashboards = BTreeSet::from([json_str(&dashboard["uid"])]);
        for found in link.captures_iter(&dashboard.to_string()) {
            let other = all.iter().find(|other| other["uid"] == found[1]).unwrap();
            let has = |name| json_items(&other["templating"]["list"]).any(|v| v["name"] == name);
            assert!(
                found.get(2).is_none_or(|name| has(name.as_str())),
                "{}",
                &found[0]
            );
            linked_dashboards.insert(json_str(&other["uid"]));
        }
        // There are four dashboards, and each must link to all the others.
        assert_eq!(linked_dashboards.len(), 4);
    }
}

/// VictoriaMetrics refuses a query of more than 16 KiB, unless a flag allows it.
#[test]
fn queries_for_a_full_list_of_jobs_are_short_enough_for_victoria_metrics() {
    let ids = |count| vec!["12345678"; count].join("|");
    for dashboard in dashboards() {
        let counts = [
            ("listed", 100),
            ("largest", 50),
            ("wasteful", 50),
            ("raw", 25),
            ("requeued", 10),
        ];
        for (panel, query) in queries(&dashboard) {
            let fill = |query: String, (name, count)| {
                query.replace(&format!("${{{name}_ids:pipe}}"), &ids(count))
            };
            let length = counts.into_iter().fold(query.to_owned(), fill).len();
            assert!(length < 16 * 1_024 - 500, "{}: {length}", panel["title"]);
        }
    }
}
