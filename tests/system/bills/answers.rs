//! Runs `jobwatt job` and `jobwatt report` on several stores, and checks that all answer alike.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::stores::on_each;
use crate::support::command_output::CommandOutput;
use crate::support::exporter::{PROGRAM, command};
use crate::support::prometheus::Prometheus;
use crate::support::store_kind::StoreKind;

/// These members of an answer say where and when it was asked for.
const CIRCUMSTANCES: [&str; 2] = ["location", "created"];

/// One store, with the exit code and the JSON of each command that was run on it.
pub struct AskedStore<'a> {
    store: &'a Prometheus,
    answers: Mutex<BTreeMap<String, Value>>,
}

impl AskedStore<'_> {
    pub fn ask(&self, arguments: &[&str]) -> CommandOutput {
        let source = ["--prometheus", &self.store.address];
        let output = CommandOutput::of(command(PROGRAM).args(arguments).args(source));
        let json: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        let answer = json!({"code": output.code, "json": json});
        (self.answers.lock().unwrap()).insert(arguments.join(" "), answer);
        output
    }
}

/// Runs `check` on each store, and then compares the answers that it got.
pub fn check_and_compare(stores: &[(StoreKind, Prometheus)], check: impl Fn(&AskedStore) + Sync) {
    let answers = on_each(stores, |store| {
        let answers = Mutex::default();
        let asked = AskedStore { store, answers };
        check(&asked);
        json!(asked.answers.into_inner().unwrap())
    });
    let (first_kind, first) = &answers[0];
    let mut differences = Vec::new();
    for (kind, other) in &answers[1..] {
        let place = format!("{first_kind:?} and {kind:?}");
        compare(&place, first, other, &mut differences);
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn compare(place: &str, a: &Value, b: &Value, differences: &mut Vec<String>) {
    match (a, b) {
        (Value::Object(a), Value::Object(b)) if a.keys().eq(b.keys()) => {
            for name in a
                .keys()
                .filter(|name| !CIRCUMSTANCES.contains(&name.as_str()))
            {
                compare(&format!("{place}, {name}"), &a[name], &b[name], differences);
            }
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            for (index, (a, b)) in a.iter().zip(b).enumerate() {
                compare(&format!("{place}[{index}]"), a, b, differences);
            }
        }
        _ if a == b || is_same_but_for_rounding(place, a, b) => {}
        _ => differences.push(format!("{place}: {a} and {b}")),
    }
}

/// VictoriaMetrics moves a Unix time by up to 2 ms. That carries over to a length of time, and to
/// what is divided by one.
fn is_same_but_for_rounding(place: &str, a: &Value, b: &Value) -> bool {
    let is_energy = place.ends_with("joules") || place.ends_with("kwh");
    (a.as_f64().zip(b.as_f64())).is_some_and(|(a, b)| {
        let tolerance = match is_energy {
            true => 1e-5 + a.abs() * 1e-9,
            false => (a.abs() * 1e-4)
                .min(1.0)
                .max(if place.ends_with("seconds") {
                    0.005
                } else {
                    0.0
                }),
        };
        (a - b).abs() <= tolerance
    })
}
