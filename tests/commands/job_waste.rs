//! `jobwatt job` shows waste and how busy GPUs were, and gives only advice that its figures support.

use serde_json::{Value, json};

use super::job::{from_records, record};
use crate::support::assert_near;

const GIB: u64 = 1 << 30;

/// An hour with 64 CPUs, of which it keeps `busy` at work. 30 of its 100 W are idle energy.
fn job(busy: f64, more: Value) -> Vec<String> {
    let mut fields = json!({
        "cpus": 64, "cpu_seconds": {"user": busy * 3_600.0, "system": 0.0},
        "cpu_waste_joules": 108_000.0 * (1.0 - busy / 64.0),
    });
    (fields.as_object_mut().unwrap()).extend(more.as_object().unwrap().clone());
    vec![record("a", 0.0, 3_600.0, fields)]
}

/// The GPUs draw 60 W each while they are idle.
fn gpus(held: u32, used: u32, busy_hours: f64) -> Value {
    let waste = (f64::from(held) - busy_hours) * 3_600.0 * 60.0;
    json!({
        "gpu": {"energy_joules": waste + busy_hours * 3_600.0 * 300.0, "unmeasured_seconds": 0.0, "busy_seconds": busy_hours * 3_600.0},
        "gpus_held": held, "gpus_used": used, "gpu_waste_joules": waste,
    })
}

fn advice(lines: &[String], code: i32) -> Vec<String> {
    serde_json::from_value(from_records(lines, &["7", "--json"]).json(code)["advice"].clone())
        .unwrap()
}

#[test]
fn a_busy_gpu_and_an_idle_one_look_different() {
    let of_35_seconds = |busy: f64, waste: f64| {
        let gpu =
            json!({"energy_joules": 7_827.0, "unmeasured_seconds": 0.0, "busy_seconds": busy});
        [record(
            "a",
            0.0,
            35.3,
            json!({"gpu": gpu, "gpus_used": 1, "gpu_waste_joules": waste, "cpu_waste_joules": 500.0}),
        )]
    };
    from_records(&of_35_seconds(31.1, 252.0), &["7"])
        .assert(0, &["1 used, unknown held, busy for 88.1% of the time"]);
    from_records(&of_35_seconds(0.0, 7_827.0), &["7"]).assert(
        0,
        &[
            "busy for 0.0% of the time",
            "73.3% of the energy, on CPUs and GPUs",
        ],
    );
    let total = &from_records(&of_35_seconds(31.1, 252.0), &["7", "--json"]).json(0)["total"];
    assert_near(total["gpu_busy"].as_f64().unwrap(), 31.1 / 35.3, 1e-6);
    assert_eq!(
        [
            &total["waste_joules"],
            &total["cpu_waste_joules"],
            &total["gpu_waste_joules"]
        ],
        [752.0, 500.0, 252.0]
    );
}

#[test]
fn what_was_not_measured_is_not_shown_as_no_waste() {
    let old = [record("a", 0.0, 60.0, json!({}))];
    from_records(&old, &["7"]).assert(0, &["Wasted           unknown"]);
    let without_busy_time = json!({"gpu": {"energy_joules": 9_000.0, "unmeasured_seconds": 0.0}, "gpus_held": 1, "gpus_used": 1, "gpu_waste_joules": 0.0});
    let lines = job(32.0, without_busy_time);
    from_records(&lines, &["7"]).assert(0, &["Wasted           ≥0.01500 kWh"]);
    assert_eq!(
        from_records(&lines, &["7", "--json"]).json(0)["total"]["gpu_busy"],
        Value::Null
    );
}

#[test]
fn advice_quotes_the_figures_and_has_at_most_two_lines() {
    let cpus = "It held 64 CPUs and kept 4 busy on average.";
    let memory = json!({"memory_peak_bytes": 3 * GIB, "memory_limit_bytes": 256 * GIB});
    let mut everything = gpus(4, 1, 0.8);
    everything
        .as_object_mut()
        .unwrap()
        .extend(memory.as_object().unwrap().clone());
    for (lines, expected) in [
        (job(4.0, json!({})), &[cpus][..]),
        (
            job(64.0, memory.clone()),
            &["It had 256.0 GiB of memory on a node and used at most 3.0 GiB."],
        ),
        (
            job(64.0, gpus(2, 0, 0.0)),
            &["It held 2 GPUs, busy for 0% of the time. Ask for none"],
        ),
        (
            job(4.0, everything),
            &[
                "It held 4 GPUs, busy for 20% of the time. Ask for only as many",
                cpus,
            ],
        ),
    ] {
        let advice = advice(&lines, 0);
        let is_expected = advice
            .iter()
            .zip(expected)
            .all(|(line, start)| line.starts_with(start));
        assert!(is_expected && advice.len() == expected.len(), "{advice:?}");
    }
    from_records(&job(4.0, json!({})), &["7"]).assert(0, &[&format!("\nadvice: {cpus}")]);
}

#[test]
fn a_job_that_may_be_in_the_right_gets_no_advice() {
    for (why, lines, code) in [
        ("one process on each core", job(32.0, json!({})), 0),
        ("its CPUs wait for busy GPUs", job(4.0, gpus(4, 4, 3.6)), 0),
        ("it has one core", job(0.1, json!({"cpus": 2})), 0),
        (
            "it has little memory",
            job(
                64.0,
                json!({"memory_peak_bytes": 1, "memory_limit_bytes": 4 * GIB}),
            ),
            0,
        ),
        (
            "it is too short to judge",
            vec![record("a", 0.0, 50.0, json!({"cpus": 64}))],
            0,
        ),
        (
            "its CPUs are not known",
            job(4.0, json!({"unconfined": true})),
            1,
        ),
        ("its end is lost", job(4.0, json!({"cut_off": true})), 1),
    ] {
        assert_eq!(advice(&lines, code), [""; 0], "{why}");
    }
}
