//! A closed period keeps its figures, and what arrives later is billed once, as a correction.

use jobwatt::internals::{Micros, UnixMicros};

use super::*;
use crate::support::assert_near;
use crate::support::command_output::number;
use crate::support::made_history::{run_entries, slurm_run};

const THIRD_DAY: &str = "--from 2026-11-04 --to 2026-11-05";

#[test]
fn late_rows_and_late_owners_are_corrected_once_at_the_closed_price() {
    let mut history = three_days();
    history.add_job(1, "a", "n1", hours(1, 2), 100);
    history.add("n1", run_entries(2, hours(3, 4), 200));
    let closed = history
        .run(&format!("report --json {DAY} --close --price 2"))
        .json(1);
    assert_rows(
        &closed["rows"],
        &[("a", 100), ("unknown", 200), ("unallocated", 240)],
    );
    let lines = history.run(&format!("report --csv {DAY} --by job")).stdout;

    history.poll(
        hours(0, 30).end,
        &[],
        &[slurm_run(2, "b", "n1", hours(3, 4))],
    );
    history.add_job(3, "a", "n1", hours(5, 6), 50);
    assert_eq!(report(&history, 1), closed);
    assert_eq!(
        history.run(&format!("report --csv {DAY} --by job")).stdout,
        lines
    );
    history
        .run(&format!("report {DAY} --price 3"))
        .assert(1, &["not by those that you gave", "price of 2 per kWh"]);

    let next = history
        .run(&format!("report --json {NEXT_DAY} --close --price 5"))
        .json(0);
    assert_rows(&next["rows"], &[("unallocated", 240)]);
    let correction = &next["corrections"][0];
    assert_rows(
        &correction["rows"],
        &[("unknown", -200), ("a", 50), ("b", 200)],
    );
    assert_eq!(correction["from"], closed["from"]);
    assert_near(number(&correction["rows"][2]["cost"]), 0.4, 1e-12);
    history
        .run(&format!("report --csv {NEXT_DAY} --account b"))
        .assert(
            0,
            &["correction,b,,0.200000,,,0.400000,2026-11-02T00:00:00Z"],
        );
    history.run(&format!("report {NEXT_DAY}")).assert(
        0,
        &["Corrections to the closed period 2026-11-02", "-0.2000"],
    );

    let third = |history: &MadeHistory| history.run(&format!("report --json {THIRD_DAY}")).json(0);
    assert_eq!(third(&history)["corrections"], serde_json::json!([]));
    history.add_job(4, "b", "n1", hours(23, 25), 10);
    let corrections = &third(&history)["corrections"];
    assert_rows(&corrections[0]["rows"], &[("b", 10)]);
    assert_rows(&corrections[1]["rows"], &[("b", 10)]);
    assert_near(number(&corrections[1]["rows"][0]["cost"]), 0.05, 1e-12);
}

#[test]
fn no_time_can_be_closed_twice_or_left_out() {
    let history = three_days();
    history
        .run(&format!("report {DAY} --close"))
        .assert(0, &["Closed  "]);
    history
        .run(&format!("report {DAY} --close"))
        .assert(0, &["Closed  "]);
    history
        .run("report --from 2026-11-02T12:00 --to 2026-11-04 --close")
        .assert(2, &["overlaps this one"]);
    history
        .run(&format!("report {THIRD_DAY} --close"))
        .assert(2, &["has not closed 2026-11-03"]);
    history
        .run("report --from 2026-11-03 --close")
        .assert(2, &["over for two minutes"]);
    history
        .run("report --from 2026-10 --to 2026-11 --close")
        .assert(2, &["closed in order"]);
    for days in [["02", "03"], ["03", "04"]] {
        let [from, to] = days.map(|day| format!("2026-11-{day}T00:00-01:00"));
        history
            .run(&format!("report --from {from} --to {to}"))
            .assert(1, &["Use the time zone in which it was closed"]);
    }
}

#[test]
fn only_the_last_closed_period_can_be_reopened() {
    let history = three_days();
    for period in [DAY, NEXT_DAY] {
        history
            .run(&format!("report {period} --close --price 9"))
            .assert(0, &[]);
    }
    history
        .run(&format!("report {DAY} --reopen"))
        .assert(2, &["Only that one can be reopened"]);
    history
        .run(&format!("report {NEXT_DAY} --reopen"))
        .assert(0, &["Created  "]);
    history
        .run(&format!("report {NEXT_DAY} --close --price 1"))
        .assert(0, &["price of 1 per kWh"]);
}

#[test]
fn retention_keeps_closed_periods_and_whole_jobs() {
    let mut history = three_days();
    history.add_job(1, "a", "n1", hours(1, 2), 100);
    history.add_job(2, "a", "n1", hours(23, 25), 100);
    let closed = history
        .run(&format!("report --json {DAY} --close --by job"))
        .json(0);
    // The cluster role's clock is ten years ahead, but the nodes' rows end after 72 hours.
    let (age, now) = (
        Micros::from_secs(42 * HOUR),
        UnixMicros::from_secs(hours(0, 87_600).end),
    );
    while history
        .writer
        .write(|batch| batch.remove_older_than(age, now))
        .unwrap()
    {}
    history
        .run(&format!("report {DAY} --reopen"))
        .assert(2, &["It stays closed"]);
    history.add_job(3, "a", "n1", hours(5, 6), 100);

    assert_eq!(
        history
            .run(&format!("report --json {DAY} --by job"))
            .json(0),
        closed
    );
    let next = history.run(&format!("report --json {NEXT_DAY}")).json(0);
    assert_rows(&next["rows"], &[("a", 100), ("unallocated", 240)]);
    assert_eq!(next["corrections"], serde_json::json!([]));
    history
        .run("report --from 2026-11-02 --to 2026-11-04")
        .assert(1, &["does not cover 24.0 hours"]);
    for gone in ["job 1", "job 3"] {
        history.run(gone).assert(2, &["has no job"]);
    }
    assert_eq!(
        history.run("job 2 --json").json(0)["total"]["energy_joules"],
        720_000.0
    );
}

#[test]
fn a_period_stays_spread_and_cannot_be_closed_again_at_another_price() {
    let mut history = three_days();
    history.add_job(1, "a", "n1", hours(1, 2), 100);
    let closed = history.run(&format!(
        "report --json {DAY} --close --spread-overhead --price 25"
    ));
    assert!(closed.stderr.contains("closed for all jobs"), "{closed:?}");
    assert_rows(&closed.json(0)["rows"], &[("a", 340)]);
    assert_eq!(report(&history, 0), closed.json(0));
    history
        .run(&format!(
            "report {DAY} --close --spread-overhead --price 0.25"
        ))
        .assert(2, &["closed already", "--reopen"]);
    history.run("report --reopen").assert(
        2,
        &["--from 2026-11-02T00:00:00Z --to 2026-11-03T00:00:00Z"],
    );
}
