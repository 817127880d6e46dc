//! Grouping, filtering and spreading, and what a bill says of its gaps.

use jobwatt::internals::journal::EntryContent;
use jobwatt::internals::*;
use serde_json::{Value, json};

use super::*;
use crate::support::assert_near;
use crate::support::command_output::number;
use crate::support::made_history::{run_entries, slurm_run};

/// Job 1 is requeued from account a into b, and job 3 runs over midnight.
fn busy_day() -> MadeHistory {
    let mut history = three_days();
    history.add_job(1, "a", "n1", hours(1, 2), 100);
    let requeued = SlurmJob {
        user: "a-user".into(),
        qos: "high".into(),
        ..slurm_run(1, "b", "n1", hours(3, 5))
    };
    history.add("n1", run_entries(1, hours(3, 5), 100));
    history.poll(hours(3, 5).end, &[], &[requeued]);
    history.add_job(2, "b", "n1", hours(6, 7), 300);
    history.add_job(3, "a", "n1", hours(22, 27), 100);
    history
}

fn with(history: &MadeHistory, flags: &str) -> Value {
    history.run(&format!("report --json {DAY} {flags}")).json(0)
}

fn column(bill: &Value, field: &str) -> Value {
    bill["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row[field].clone())
        .collect()
}

#[test]
fn each_run_is_billed_to_its_own_owner_and_periods_add_up() {
    let history = busy_day();
    let bill = report(&history, 0);
    assert_rows(
        &bill["rows"],
        &[("b", 500), ("a", 300), ("unallocated", 240)],
    );
    assert_eq!(column(&bill, "jobs"), json!([2, 2, 0, null, null, null]));
    assert_eq!(
        (&bill["source"], &bill["node_hours"]),
        (&json!("history"), &json!(24.0))
    );
    assert_near(number(&bill["meter"]["energy_kwh"]), 1.04, 1e-12);
    let next = history.run(&format!("report --json {NEXT_DAY}")).json(0);
    assert_rows(&next["rows"], &[("a", 300), ("unallocated", 240)]);
    // This has slots before and after a whole day, and its ends are rounded down to quarter hours.
    let both = history
        .run("report --json --from 2026-11-02T06:10 --to 2026-11-04T01:14")
        .json(0);
    assert_rows(
        &both["rows"],
        &[("a", 500), ("b", 300), ("unallocated", 430)],
    );
    assert_eq!(
        [&both["from"], &both["to"]],
        ["2026-11-02T06:00:00Z", "2026-11-04T01:00:00Z"]
    );
}

#[test]
fn a_bill_can_be_grouped_by_qos_or_by_two_keys() {
    let history = busy_day();
    let by_qos = with(&history, "--by qos");
    assert_rows(
        &by_qos["rows"],
        &[("normal", 600), ("high", 200), ("unallocated", 240)],
    );
    let by_two = with(&history, "--by account,user");
    assert_rows(
        &by_two["rows"],
        &[("b", 300), ("b", 200), ("a", 300), ("unallocated", 240)],
    );
    assert_eq!(column(&by_two, "user")[1], "a-user");
    // The requeued job counts once for its user, although it had two owners.
    assert_eq!(with(&history, "--by user")["rows"][0]["jobs"], 2);
    for wrong in ["job,user", "user,user", "user,account,qos"] {
        history
            .run(&format!("report {DAY} --by {wrong}"))
            .assert(2, &["give --by one key, or two"]);
    }
}

#[test]
fn the_lines_of_jobs_trace_each_total() {
    let history = busy_day();
    let all = with(&history, "--by job");
    assert_rows(
        &all["rows"],
        &[
            ("1", 100),
            ("1", 200),
            ("2", 300),
            ("3", 200),
            ("unallocated", 240),
        ],
    );
    let of_b = with(&history, "--by job --account b");
    assert_rows(&of_b["rows"], &[("1", 200), ("2", 300)]);
    assert_eq!(of_b["meter"]["kind"], "total");
    assert_eq!(
        of_b["meter"]["energy_microjoules"],
        report(&history, 0)["rows"][0]["energy_microjoules"]
    );
    assert_rows(
        &with(&history, "--user a-user --partition batch")["rows"],
        &[("a", 300), ("b", 200)],
    );
    assert_rows(&with(&history, "--account a --user b-user")["rows"], &[]);
    history
        .run(&format!("report {DAY} --account a,bb"))
        .assert(1, &["partition called bb."]);
    let csv = history.run(&format!("report --csv {DAY} --by job --account b"));
    csv.assert(
        0,
        &[
            "job,2,1,0.300000,",
            "account b,b,b-user,batch,normal,2,2026-11-02T06:00:00Z,2026-11-02T07:00:00Z",
        ],
    );
    history.run(&format!("report {DAY} --by job")).assert(
        0,
        &["2               b-user  b        batch       28.8%  0.3000"],
    );
}

#[test]
fn spread_overhead_adds_up_to_the_meter_and_is_the_same_under_a_filter() {
    let history = busy_day();
    let spread = with(&history, "--spread-overhead --price 1");
    assert_rows(&spread["rows"], &[("b", 650), ("a", 390)]);
    assert_near(number(&spread["rows"][0]["overhead_kwh"]), 0.15, 1e-12);
    assert_near(number(&spread["rows"][0]["cost"]), 0.65, 1e-12);
    assert_eq!(
        spread["meter"]["energy_microjoules"],
        report(&history, 0)["meter"]["energy_microjoules"]
    );
    assert_rows(
        &with(&history, "--spread-overhead --by job --account b")["rows"],
        &[("1", 260), ("2", 390)],
    );
    let idle_day = history.run("report --json --from 2026-11-04 --to 2026-11-05 --spread-overhead");
    assert_rows(&idle_day.json(0)["rows"], &[("unallocated", 240)]);
}

#[test]
fn a_silent_node_marks_only_the_owners_that_ran_on_it() {
    let mut history = three_days();
    history.add_job(1, "a", "n1", hours(1, 2), 100);
    history.poll(hours(12, 18).start, &["n2"], &[]);
    history.poll(
        hours(12, 18).end,
        &[],
        &[slurm_run(2, "b", "n[1-2]", hours(13, 14))],
    );
    let bill = report(&history, 1);
    assert_eq!(column(&bill, "doubts")[0], json!([]));
    assert_eq!(
        (
            &bill["rows"][1]["doubts"],
            &bill["rows"][1]["energy_joules"]
        ),
        (&json!(["unreported"]), &Value::Null)
    );
    assert_eq!(
        [&bill["node_hours"], &bill["unmeasured_node_hours"]],
        [30.0, 6.0]
    );
    let of_b = history
        .run(&format!("report --json {DAY} --account b"))
        .json(1);
    assert_eq!(of_b["meter"]["energy_joules"], Value::Null);
}

#[test]
fn a_job_that_came_and_went_while_jobwatt_was_down_is_unreported() {
    let mut history = MadeHistory::new(None);
    let mut rows = node_entries(hours(0, 24), 10);
    for row in &mut rows[4..12] {
        let jobwatt::internals::journal::EntryContent::Node(row) = row else {
            panic!()
        };
        row.unmeasured = row.to.since(row.from);
    }
    history.add("n1", rows);
    history.add_job(1, "seen", "n1", hours(1, 5), 100);
    let unseen = slurm_run(2, "unseen", "n1", hours(1, 2));
    let without_steps = slurm_run(3, "idle", "n1", hours(4, 5));
    history.poll(hours(0, 6).end, &[], &[unseen, without_steps]);
    let bill = report(&history, 1);
    let [names, doubts] = ["name", "doubts"].map(|name| column(&bill, name));
    assert_eq!(
        json!([names[0], names[1], names[2]]),
        json!(["seen", "unseen", null])
    );
    assert_eq!(json!([doubts[0], doubts[1]]), json!([[], ["unreported"]]));
}

#[test]
fn a_period_that_the_history_lacks_is_named() {
    let history = three_days();
    history
        .run("report --from 2026-11-01 --to 2026-11-03")
        .assert(
            1,
            &[
                "The history does not cover 24.0 hours",
                "begin about 2026-11-02 00:00",
            ],
        );
    history
        .run("report --from 2026-11-04 --to 2026-11-06")
        .assert(1, &["It lacks 1-00:00:00 from 2026-11-05 00:00"]);
    history
        .run("report --from 2026-10 --to 2026-11")
        .assert(2, &["has no node's energy", "--from YYYY-MM"]);
    history
        .run("report --from 2026-11-02T01:01 --to 2026-11-02T01:09")
        .assert(2, &["quarter hours"]);
    history
        .run(&format!("report {DAY} --whole-node"))
        .assert(2, &["no node had a whole-node meter"]);
}

#[test]
fn whole_nodes_are_billed_where_they_have_a_meter() {
    let mut history = three_days();
    history.add_job(1, "a", "n1", hours(1, 2), 100);
    let mut entries = run_entries(2, hours(1, 2), 100);
    for entry in &mut entries {
        if let EntryContent::Run(row) = entry {
            row.usage.platform = Some(Microjoules(150 * 900_000_000));
        }
    }
    history.add("n2", entries);
    history.add("n2", node_entries(hours(1, 2), 0));
    history.poll(
        hours(1, 2).end,
        &[],
        &[slurm_run(2, "b", "n2", hours(1, 2))],
    );
    let bill = history
        .run(&format!("report --json {DAY} --whole-node"))
        .json(1);
    assert_rows(
        &bill["rows"],
        &[("b", 150), ("a", 100), ("unallocated", 240)],
    );
    assert_eq!(
        [&bill["rows"][0]["doubts"], &bill["rows"][1]["doubts"]],
        [&json!([]), &json!(["rapl_only"])]
    );
}

#[test]
fn several_clusters_add_up_but_one_is_never_read_twice() {
    let [east, west] = [("east", 100), ("west", 200)].map(|(name, watts)| {
        let mut history = MadeHistory::new(Some(name));
        history.poll(hours(0, 0).start, &[], &[]);
        history.add("n1", node_entries(hours(0, 24), 0));
        history.add_job(1, "a", "n1", hours(1, 2), watts);
        history
    });
    let also = |other: &MadeHistory| format!("--history.file {}", other.path().display());
    let both = with(&east, &also(&west));
    assert_rows(&both["rows"], &[("a", 300)]);
    assert_eq!(
        (&both["rows"][0]["jobs"], &both["cluster"]),
        (&json!(2), &json!("west, east"))
    );
    assert_rows(
        &with(&east, &format!("{} --by cluster", also(&west)))["rows"],
        &[("west", 200), ("east", 100)],
    );
    east.run(&format!("report {DAY} {}", also(&east)))
        .assert(2, &["could count twice"]);
    east.run(&format!("job 1 {}", also(&west)))
        .assert(2, &["Choose one with --cluster.name"]);
    let job = east
        .run(&format!("job 1 --json --cluster.name west {}", also(&west)))
        .json(0);
    assert_eq!(job["total"]["energy_joules"], 720_000.0);
}

#[test]
fn a_sum_beyond_64_bits_is_exact() {
    let mut history = MadeHistory::new(None);
    history.poll(hours(0, 0).start, &[], &[]);
    // Eight nodes of a megawatt draw 2.88 GWh in 15 days. SQLite's sum() ends at 2.56.
    for node in 0..8 {
        history.add(&format!("n{node}"), node_entries(hours(0, 360), 1_000_000));
    }
    let csv = history.run("report --csv --from 2026-11-02 --to 2026-11-17");
    csv.assert(0, &["meter,,,2880000.000000,", ",10368000000000000000,"]);
}

#[test]
fn what_only_the_history_can_do_is_refused_for_prometheus() {
    for flags in [
        "--by=qos",
        "--by=account,user",
        "--account=a",
        "--spread-overhead",
        "--close",
    ] {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_jobwatt"));
        let url = format!("--prometheus=http://{}", crate::support::free_address());
        let output = crate::support::command_output::CommandOutput::of(
            command.env_clear().args(["report", &url, flags]),
        );
        output.assert(2, &["needs --history.file"]);
    }
}

#[test]
fn a_filter_keeps_jobs_that_lack_the_name_that_is_grouped_by() {
    let mut history = three_days();
    history.add_job(1, "", "n1", hours(1, 2), 100);
    let bill = history
        .run(&format!("report --json {DAY} --user=-user"))
        .json(1);
    assert_rows(&bill["rows"], &[("unknown", 100)]);
}

#[test]
fn rows_from_before_the_first_poll_do_not_make_that_time_look_complete() {
    let mut history = MadeHistory::new(None);
    history.add_job(1, "a", "n1", hours(0, 1), 100);
    history.poll(hours(0, 99).end, &[], &[]);
    let bill = report(&history, 1);
    assert_eq!(bill["hours_without_data"], 1.0);
    assert_eq!(
        column(&bill, "energy_joules"),
        json!([360_000.0, 0.0, null, null, null])
    );
}

#[test]
fn rows_that_are_not_due_yet_are_named_as_such_and_not_as_missing() {
    let now = clock::now().wall.0 / 1_000_000;
    // The node has every quarter hour that ended a minute ago or earlier.
    let (mut history, from, until) = (
        MadeHistory::new(None),
        (now - HOUR) / 900 * 900,
        (now - 60) / 900 * 900,
    );
    history.poll(from, &["n1"], &[]);
    history.add("n1", node_entries(from..until, 10));
    let from = jiff::Timestamp::from_second(from as i64).unwrap();
    let bill = history.run(&format!("report --json --from {from}")).json(1);
    let [warning] = &bill["warnings"].as_array().unwrap()[..] else {
        panic!("{bill}")
    };
    assert!(
        warning.as_str().unwrap().contains("complete only until"),
        "{warning}"
    );
}
