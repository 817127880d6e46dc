//! `jobwatt jobs --history.file`, and the states of jobs.

use jobwatt::internals::*;
use serde_json::json;

use super::*;
use crate::support::made_history::{run_entries, slurm_run};

fn add(history: &mut MadeHistory, job: SlurmJob, watts: u64) {
    let seconds = [job.start, job.end].map(|time| time.unwrap().seconds() as u64);
    history.add("n1", run_entries(job.id.0, seconds[0]..seconds[1], watts));
    history.poll(seconds[1], &[], &[job]);
}

/// Job 1 reaches into the day from the day before, 7 is an array of which one element failed, 20 was
/// requeued, and 30 ran on the next day.
fn some_jobs() -> MadeHistory {
    let mut history = three_days();
    let ended = |id, account, seconds, outcome| SlurmJob {
        outcome: Some(outcome),
        ..slurm_run(id, account, "n1", seconds)
    };
    add(&mut history, ended(1, "a", hours(20, 26), "TIMEOUT"), 10);
    for (id, index, outcome) in [(8, 0, "COMPLETED"), (9, 1, "FAILED"), (7, 2, "COMPLETED")] {
        add(
            &mut history,
            SlurmJob {
                array: Some((JobId(7), index)),
                ..ended(id, "a", hours(27, 28), outcome)
            },
            100,
        );
    }
    add(
        &mut history,
        ended(20, "b", hours(29, 30), "NODE_FAIL"),
        100,
    );
    add(
        &mut history,
        SlurmJob {
            partition: "gpu".into(),
            ..ended(20, "b", hours(31, 32), "CANCELLED")
        },
        100,
    );
    add(&mut history, slurm_run(30, "b", "n1", hours(50, 51)), 100);
    history
}

fn ids(list: &Value) -> Vec<&str> {
    list["jobs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|job| job["id"].as_str().unwrap())
        .collect()
}

#[test]
fn a_period_s_jobs_are_listed_whole_with_arrays_folded() {
    let history = some_jobs();
    history.run(&format!("jobs {NEXT_DAY} --price 2EUR")).assert(
        0,
        &[
            "Job      User    Account  State                  Start              Elapsed    kWh   Wasted  Cost EUR  CPUs busy",
            "20       b-user  b        CANCELLED              2026-11-03 05:00  02:00:00  0.200  unknown     0.400     100.0%",
            "7_[0-2]  a-user  a        2 COMPLETED, 1 FAILED  2026-11-03 03:00  01:00:00  0.300  unknown     0.600     100.0%",
            "1        a-user  a        TIMEOUT                2026-11-02 20:00  06:00:00  0.060  unknown     0.120     100.0%",
        ],
    );
    let list = history
        .run(&format!("jobs {NEXT_DAY} --price 2 --json"))
        .json(0);
    assert_eq!(ids(&list), ["20", "7_[0-2]", "1"]);
    for line in list["jobs"].as_array().unwrap() {
        let job = history
            .run(&format!(
                "job {} --price 2 --json",
                line["id"].as_str().unwrap()
            ))
            .json(0);
        for (name, figure) in job["total"].as_object().unwrap() {
            assert_eq!(&line[name], figure, "{name}");
        }
        assert_eq!(
            (&line["cost"], &line["cpus"], &job["final"]),
            (&job["cost"], &job["cpus"], &json!(true))
        );
    }
}

#[test]
fn the_list_is_filtered_sorted_and_cut() {
    let history = some_jobs();
    for (flags, expected, matched) in [
        ("--expand-arrays", &["20", "7_1", "7_0", "7_2", "1"][..], 5),
        ("--user a-user", &["7_[0-2]", "1"], 2),
        ("--account b --partition gpu", &["20"], 1),
        ("--sort energy", &["7_[0-2]", "20", "1"], 3),
        ("--sort elapsed --limit 1", &["1"], 3),
        ("--limit 2", &["20", "7_[0-2]"], 3),
    ] {
        let list = history
            .run(&format!("jobs {NEXT_DAY} --json {flags}"))
            .json(0);
        assert_eq!(
            (ids(&list), &list["matched"]),
            (expected.to_vec(), &json!(matched)),
            "{flags}"
        );
    }
    history
        .run(&format!("jobs {NEXT_DAY} --limit 2"))
        .assert(0, &["the first 2 of 3 lines"]);
    history
        .run(&format!("jobs {NEXT_DAY} --limit 2 --csv"))
        .assert(
            0,
            &["7_[0-2],7,3,,,a-user,a,batch,\"2 COMPLETED, 1 FAILED\",2026-11-03T03:00:00Z"],
        );
    history
        .run(&format!("jobs {NEXT_DAY} --user nobody"))
        .assert(1, &["No jobs were found", "called nobody"]);
    history
        .run("jobs --from 2026-11-04 --to 2026-11-05")
        .assert(0, &["30   ENDED"]);
}

#[test]
fn a_list_that_is_cut_unasked_says_so_and_a_small_job_is_not_shown_as_0() {
    let mut history = some_jobs();
    add(
        &mut history,
        slurm_run(40, "b", "n1", hours(52, 53).start..hours(52, 53).start + 1),
        100,
    );
    history
        .run("jobs --from 2026-11-04 --to 2026-11-05")
        .assert(0, &["<0.001", "0.100", "These jobs of b-user in b ran"]);
    let many = Vec::from_iter((100..1_101).map(|id| slurm_run(id, "a", "n9", hours(60, 61))));
    history.poll(hours(60, 61).end, &[], &many);
    let output = history.run("jobs --from 2026-11-04 --to 2026-11-05 --csv");
    assert_eq!((output.code, output.stdout.lines().count()), (1, 1_001));
    assert!(
        output.stderr.contains("the first 1,000 of 1,003 lines"),
        "{}",
        output.stderr
    );
}

#[test]
fn an_array_s_line_names_the_elements_that_it_adds_up() {
    let mut history = three_days();
    for (index, hour) in [(0, 1), (1, 30), (2, 30), (3, 30), (5, 31)] {
        let element = slurm_run(10 + index, "a", "n1", hours(hour, hour + 1));
        add(
            &mut history,
            SlurmJob {
                array: Some((JobId(10), index)),
                ..element
            },
            100,
        );
    }
    let list = history.run(&format!("jobs {NEXT_DAY} --json")).json(0);
    assert_eq!(ids(&list), ["10_[1-3,5]"]);
    let job = history.run("job 10_[1-3,5] --json").json(0);
    assert_eq!(
        [
            &list["jobs"][0]["energy_joules"],
            &job["total"]["energy_joules"]
        ],
        [1_440_000.0; 2]
    );
    assert_eq!(history.run("job 10,99 --json").json(1)["final"], false);
}

#[test]
fn a_user_whom_slurm_could_not_look_up_at_first_gets_the_job() {
    let mut history = three_days();
    for (id, unresolved) in [(1, "nobody"), (2, "1234")] {
        let ended = slurm_run(id, "a", "n1", hours(id.into(), u64::from(id) + 1));
        let running = SlurmJob {
            user: unresolved.into(),
            end: None,
            ..ended.clone()
        };
        history.poll(hours(id.into(), 9).start, &[], &[running]);
        add(&mut history, ended, 100);
    }
    assert_rows(
        &history
            .run(&format!("report --json {DAY} --by user"))
            .json(0)["rows"],
        &[("a-user", 200), ("unallocated", 240)],
    );
}

#[test]
fn a_job_without_an_owner_is_not_left_out_in_silence() {
    let mut history = some_jobs();
    history.add("n1", run_entries(50, hours(40, 41), 100));
    let warning = "no known owner, and are not listed";
    history
        .run(&format!("jobs {NEXT_DAY}"))
        .assert(1, &[warning]);
    history
        .run("jobs --from 2026-11-03 --to 2026-11-03T16:00")
        .assert(0, &["7_[0-2]"]);
    history.run("job 50").assert(0, &["note: Only nodes"]);

    history.poll(
        hours(40, 41).end,
        &[],
        &[slurm_run(50, "a", "n1", hours(40, 41))],
    );
    let list = history.run(&format!("jobs {NEXT_DAY} --json")).json(0);
    assert_eq!(ids(&list)[0], "50");
    assert_eq!(history.run("job 50 --json").json(0)["notes"], json!([]));
}

#[test]
fn reading_stops_at_its_deadline() {
    let history = some_jobs();
    let mut reader = HistoryReader::open(&history.path()).unwrap();
    let fails = |reader: &HistoryReader| (0..1_000).find_map(|_| reader.jobs_with_id(20).err());
    assert!(fails(&reader).is_none());
    reader.stop_at(std::time::Instant::now()).unwrap();
    assert!(fails(&reader).unwrap().is_past_deadline());
}

#[test]
fn a_job_is_final_only_once_slurm_and_all_its_nodes_have_reported_its_end() {
    let mut history = three_days();
    let ended = SlurmJob {
        nodes: Some(2),
        node_list: "n[1-2]".into(),
        outcome: Some("COMPLETED"),
        ..slurm_run(1, "a", "", hours(1, 2))
    };
    let progress = |history: &MadeHistory| {
        let job: Value = serde_json::from_str(&history.run("job 1 --json").stdout).unwrap();
        (
            job["state"].as_str().unwrap().to_owned(),
            job["final"].as_bool().unwrap(),
        )
    };
    history.poll(
        hours(1, 2).end - 1,
        &[],
        &[SlurmJob {
            end: None,
            outcome: None,
            ..ended.clone()
        }],
    );
    history.add("n1", run_entries(1, hours(1, 2), 100));
    assert_eq!(progress(&history), ("RUNNING".into(), false));
    history.poll(hours(1, 2).end, &[], &[ended]);
    assert_eq!(progress(&history), ("COMPLETED".into(), false));
    history
        .run(&format!("jobs {DAY}"))
        .assert(1, &["1 !", "1 job marked !"]);
    let mut rows = run_entries(1, hours(1, 2), 100);
    let record = rows.split_off(rows.len() - 1);
    history.add("n2", rows);
    assert_eq!(progress(&history), ("COMPLETED".into(), false));
    history.add("n2", record);
    assert_eq!(progress(&history), ("COMPLETED".into(), true));
}
