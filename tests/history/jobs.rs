//! `jobwatt job --history.file`.

use jobwatt::internals::*;
use serde_json::json;

use super::*;
use crate::support::made_history::{run_entries, slurm_run};

#[test]
fn a_requeued_job_has_each_owners_energy_and_a_reused_id_is_another_job() {
    let mut history = three_days();
    history.add_job(1, "old", "n1", hours(0, 1), 500);
    history.add_job(1, "a", "n1", hours(2, 3), 100);
    history.add("n2", run_entries(1, hours(4, 6), 100));
    history.poll(
        hours(4, 6).end,
        &[],
        &[SlurmJob {
            account: "b".into(),
            ..slurm_run(1, "a", "n2", hours(4, 6))
        }],
    );
    let job = history.run("job 1 --json").json(1);
    let total = [
        "energy_joules",
        "elapsed_seconds",
        "average_watts",
        "cpu_efficiency",
    ]
    .map(|name| job["total"][name].clone());
    assert_eq!(total, [1_080_000.0, 10_800.0, 100.0, 1.0]);
    assert_eq!(
        (&job["runs"], &job["account"], &job["running"]),
        (&json!(2), &json!("b"), &json!(false))
    );
    assert_eq!(
        [
            &job["owners"][0]["energy_joules"],
            &job["owners"][1]["energy_joules"]
        ],
        [360_000.0, 720_000.0]
    );
    assert_eq!(job["warnings"].as_array().unwrap().len(), 1);
    history
        .run("job 1")
        .assert(1, &["It leaves out 1 earlier job"]);
}

#[test]
fn an_array_is_found_by_its_id_or_by_elements() {
    let mut history = three_days();
    for (raw_id, index) in [(8, 0), (9, 1), (7, 2)] {
        history.add(
            "n1",
            run_entries(raw_id, hours(1, 2), 100 + u64::from(index)),
        );
        let element = SlurmJob {
            array: Some((JobId(7), index)),
            ..slurm_run(raw_id, "a", "n1", hours(1, 2))
        };
        history.poll(hours(1, 2).end, &[], &[element]);
    }
    for (selection, watts) in [("7", 303.0), ("7_[1-2]", 203.0), ("8", 100.0)] {
        let job = history.run(&format!("job {selection} --json")).json(0);
        assert_eq!(
            job["total"]["energy_joules"],
            watts * 3_600.0,
            "{selection}"
        );
    }
    history.run("job 8,77").assert(1, &["has no job 77"]);
    history.run("job 77").assert(2, &["has no job 77"]);
    history
        .run(&format!("report {DAY} --by job"))
        .assert(0, &["7_1 "]);
}

#[test]
fn a_job_says_how_far_the_history_has_it() {
    let mut history = three_days();
    let mut rows = run_entries(1, hours(1, 3), 100);
    rows.truncate(4);
    history.add("n1", rows);
    let run = slurm_run(1, "a", "n1", hours(1, 3));
    history.poll(
        hours(1, 2).end + 60,
        &[],
        &[SlurmJob {
            end: None,
            ..run.clone()
        }],
    );
    history.run("job 1").assert(
        1,
        &["still running, and the history has its usage only until 2026-11-02 02:00"],
    );
    history.poll(hours(1, 3).end, &[], &[run]);
    history
        .run("job 1")
        .assert(1, &["its last usage on n1 has not been collected"]);
}

#[test]
fn a_new_job_of_which_only_a_step_has_ended_is_not_taken_for_unmeasured() {
    let (mut history, start) = (three_days(), hours(1, 1).start);
    let mut step = run_entries(1, start..start + 60, 100).split_off(1);
    let journal::EntryContent::Record { record, .. } = &mut step[0] else {
        panic!()
    };
    record.identity.step_id = Some("0".into());
    history.add("n1", step);
    history.poll(
        start + 90,
        &[],
        &[SlurmJob {
            end: None,
            ..slurm_run(1, "a", "n1", start..start)
        }],
    );
    let job = history.run("job 1 --json").json(0);
    assert_eq!(
        [&job["running"], &job["total"]["energy_joules"]],
        [&json!(true), &Value::Null]
    );
}
