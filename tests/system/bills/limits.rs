//! `jobwatt job` and `jobwatt report` work where the stores' rules differ: on the edge of a range,
//! in the last seconds before the present, and at the limits on a query's size.

use serde_json::json;

use super::backfill::{Backfill, Backfilled, HOUR};
use crate::support::command_output::number;
use crate::support::played_history::unix_now;
use crate::support::store_kind::StoreKind;
use crate::support::{assert_near, wait_for};

const ARRAY_ID: i64 = 12_345_000;
const ELEMENTS: i64 = 600;

/// A node that draws 100 W, and is scraped for the last time `late` milliseconds after 03:00, where
/// two of a report's slices meet.
fn write_node_that_stops(backfill: &mut Backfill, late: i64) {
    let labels = format!(r#"cluster="late-{late}",instance="n",slurm_node="n""#);
    for at in (HOUR..=3 * HOUR).step_by(60) {
        let energy = r#"consumer="system",domain="package""#;
        for (series, value) in [
            (format!("jobwatt_node_info{{{labels}}}"), 1),
            (
                format!("jobwatt_node_energy_joules_total{{{labels},{energy}}}"),
                100 * at,
            ),
        ] {
            backfill.put_at_millis(series, at * 1_000 + late, value as f64);
        }
    }
}

fn no_sample_is_lost_or_doubled_between_slices(stored: &Backfilled) {
    for late in 0..3 {
        let bill = stored.report(
            &format!("late-{late}"),
            2 * HOUR - 30..4 * HOUR,
            &["--json"],
        );
        let joules = number(&bill.json(1)["meter"]["energy_joules"]);
        assert_eq!(joules, 100.0 * 3_660.0, "{late} ms late");
    }
}

/// Writes a job that draws 100 W for a minute from `start`, on a node with a long name, and is
/// scraped three times. It is the element of the array with this index.
fn write_element(backfill: &mut Backfill, cluster: &str, index: i64, start: i64) {
    let job = format!(
        r#"cluster="{cluster}",slurm_job_id="{}""#,
        ARRAY_ID + (index + 1) % ELEMENTS
    );
    let node = format!(r#"{job},instance="node{index:04}.compute.hpc.example.org:10306""#);
    let head = format!(r#"{job},instance="head""#);
    let position = format!(r#",slurm_array_job_id="{ARRAY_ID}",slurm_array_task_id="{index}""#);
    let unix_start = backfill.origin + start;
    for seconds in [20, 40, 60] {
        let mut put = |metric, target: &str, labels: &str, value: i64| {
            let series = format!("jobwatt_{metric}{{{target}{labels}}}");
            backfill.put(series, start + seconds, value as f64);
        };
        put("slurm_up", &format!(r#"cluster="{cluster}""#), "", 1);
        put("slurm_job_info", &head, &position, 1);
        put("slurm_job_nodes", &head, "", 1);
        put("slurm_job_start_time_seconds", &head, "", unix_start);
        put("job_start_time_seconds", &node, "", unix_start);
        put(
            "job_energy_joules_total",
            &node,
            r#",domain="package""#,
            100 * seconds,
        );
        put("job_measured_seconds_total", &node, "", seconds);
        put(
            "job_power_watts",
            &node,
            "",
            if seconds < 60 { 100 } else { 0 },
        );
        if seconds == 60 {
            put("job_end_time_seconds", &node, "", unix_start + 60);
        }
    }
}

fn large_and_old_arrays_are_within_the_limits_on_a_query(stored: &Backfilled) {
    for (cluster, elements) in [("large", ELEMENTS), ("old", 12)] {
        let array = format!("{ARRAY_ID}_[0-{}]", elements - 1);
        let output = stored.ask(cluster, &["job", &array, "--json"]);
        assert!(output.code < 2, "{}", output.stderr);
        let total = &output.json(output.code)["total"];
        assert_near(
            number(&total["energy_joules"]),
            6_000.0 * elements as f64,
            1e-6,
        );
    }
}

#[test]
#[ignore = "needs the stores and promtool; tests/run runs it"]
fn edges_of_ranges_and_long_queries_lose_nothing() {
    let mut backfill = Backfill::new();
    (0..3).for_each(|late| write_node_that_stops(&mut backfill, late));
    for index in 0..ELEMENTS {
        write_element(&mut backfill, "large", index, HOUR);
    }
    for index in 0..12 {
        write_element(&mut backfill, "old", index, -85 * 24 * HOUR);
    }
    backfill.check_on(StoreKind::under_test(), |stored| {
        no_sample_is_lost_or_doubled_between_slices(stored);
        large_and_old_arrays_are_within_the_limits_on_a_query(stored);
    });
}

/// VictoriaMetrics hides its last 30 s by default. The job ends 10 s after the samples are made, so
/// that it is within those 30 s even if the stores are slow to start.
#[test]
#[ignore = "needs the stores and promtool; tests/run runs it"]
fn a_job_that_has_just_ended_is_whole() {
    let mut backfill = Backfill::new();
    let end = unix_now() + 10;
    let start = end as i64 - 60 - backfill.origin;
    write_element(&mut backfill, "recent", 0, start);
    backfill.check_on(StoreKind::under_test(), |stored| {
        wait_for("the job's end", || (unix_now() > end).then_some(()));
        let job = stored
            .ask("recent", &["job", &format!("{ARRAY_ID}_0"), "--json"])
            .json(0);
        let total = &job["total"];
        assert_eq!(
            [&total["energy_joules"], &total["peak_watts"]],
            [&json!(6_000.0), &json!(100.0)]
        );
    });
}
