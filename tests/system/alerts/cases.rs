//! Runs the cases in `alerts/*.test.yml` on every kind of store.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::case_files::{ALERT_TESTS, read_test_file, values_of};
use super::case_player;
use crate::support::project_file;
use crate::support::shipped::{files, json_str};
use crate::support::store_kind::StoreKind;
use crate::system::succeed;

/// The Unix time at which vmalert-tool begins each case.
const VMALERT_TOOL_START: i64 = 946_684_800;

fn under_promtool(kind: StoreKind) {
    let promtool = || kind.command("promtool");
    let configurations = ["deploy/prometheus.yml", "deploy/prometheus-otlp.yml"].map(project_file);
    succeed(promtool().args(["check", "config"]).args(configurations));
    if kind == StoreKind::Prometheus3 {
        let receiver = project_file("deploy/prometheus-otlp-receiver.yml");
        succeed(promtool().args(["check", "config"]).arg(receiver));
    }
    let tests = files("alerts", ".test.yml");
    succeed(promtool().args(["test", "rules"]).args(tests));
}

/// Rewrites one of promtool's test files for vmalert-tool. No expectation changes.
fn for_vmalert_tool(mut file: Value) -> Value {
    for path in file["rule_files"].as_array_mut().unwrap() {
        let absolute = project_file("alerts").join(json_str(path));
        *path = absolute.to_str().into();
    }
    for case in file["tests"].as_array_mut().unwrap() {
        if let Some(checks) = case.as_object_mut().unwrap().remove("promql_expr_test") {
            case["metricsql_expr_test"] = checks;
        }
        for input in case["input_series"].as_array_mut().unwrap() {
            let word = |value: Option<f64>| match value {
                None => "_".into(),
                Some(value) if value.is_nan() => "stale".into(),
                Some(value) => value.to_string(),
            };
            let words = values_of(input, VMALERT_TOOL_START).into_iter().map(word);
            input["values"] = Vec::from_iter(words).join(" ").into();
        }
    }
    file
}

fn under_vmalert_tool(kind: StoreKind) {
    let folder = TempDir::new().unwrap();
    let mut tool = kind.command("vmalert-tool");
    tool.args(["unittest", "--disableAlertgroupLabel"]);
    for name in ALERT_TESTS {
        let path = folder.path().join(name);
        fs::write(&path, for_vmalert_tool(read_test_file(name)).to_string()).unwrap();
        tool.arg("--files").arg(path);
    }
    succeed(&mut tool);
}

#[test]
#[ignore = "needs the stores and amtool; tests/run runs it"]
fn the_rules_pass_their_unit_tests() {
    super::side_by_side(&StoreKind::under_test(), |&kind| match kind {
        StoreKind::DebianPrometheus | StoreKind::Prometheus3 => under_promtool(kind),
        StoreKind::VictoriaMetrics => under_vmalert_tool(kind),
        StoreKind::DebianVictoriaMetrics => case_player::play_on(kind),
    });
    let routes = project_file("deploy/alertmanager.yml");
    succeed(Command::new("amtool").arg("check-config").arg(routes));
}
