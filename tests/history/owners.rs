//! Joining what nodes saw to Slurm's runs, and what is asked of sacct.

use jobwatt::internals::*;

use super::*;
use crate::support::made_history::{run_entries, slurm_run};

/// Plays sacct, which knows `runs`, until nothing is left to ask at that Unix second. Returns the
/// questions.
fn answer(history: &mut MadeHistory, second: u64, runs: &[SlurmJob]) -> Vec<OwnerQuestion> {
    let (now, mut asked) = (UnixMicros::from_secs(second), Vec::new());
    while let Some(question) = history.writer.owner_question(now).unwrap() {
        let is_asked_for = |run: &&SlurmJob| {
            (question.job_ids.is_empty() || question.job_ids.contains(&run.id))
                && run.start <= Some(question.to)
                && run.end >= Some(question.from)
        };
        let found = Vec::from_iter(runs.iter().filter(is_asked_for).cloned());
        history
            .writer
            .write(|batch| batch.add_accounted(&question, &found, now))
            .unwrap();
        asked.push(question);
        assert!(asked.len() < 100);
    }
    asked
}

#[test]
fn a_run_that_the_polls_missed_is_never_billed_to_the_next_runs_owner() {
    let mut history = three_days();
    let second = hours(1, 2).end + 3..hours(1, 3).end + 3;
    history.add("n1", run_entries(1, hours(1, 2), 100));
    history.add_job(1, "b", "n1", second.clone(), 300);
    assert_rows(
        &report(&history, 1)["rows"],
        &[("b", 300), ("unknown", 100), ("unallocated", 240)],
    );
    let accounted = [
        slurm_run(1, "a", "n1", hours(1, 2)),
        slurm_run(1, "b", "n1", second),
    ];
    answer(&mut history, hours(0, 4).end, &accounted);
    assert_rows(
        &report(&history, 0)["rows"],
        &[("b", 300), ("a", 100), ("unallocated", 240)],
    );
    assert_eq!(answer(&mut history, hours(0, 999).end, &accounted), []);
}

#[test]
fn a_run_that_was_last_seen_running_does_not_take_the_next_run() {
    let mut history = three_days();
    let running = SlurmJob {
        end: None,
        ..slurm_run(1, "a", "n1", hours(1, 2))
    };
    history.poll(hours(1, 2).start + 60, &[], &[running]);
    history.add("n1", run_entries(1, hours(1, 2), 100));
    history.add("n1", run_entries(1, hours(3, 4), 300));
    history.poll(hours(0, 5).end, &[], &[]);
    assert_rows(
        &report(&history, 1)["rows"],
        &[("a", 100), ("unknown", 300), ("unallocated", 240)],
    );
}

#[test]
fn steady_polls_leave_sacct_alone() {
    let (mut history, start) = (MadeHistory::new(None), hours(1, 1).start);
    history.poll(start - 10, &[], &[]);
    history.add("n1", run_entries(1, start..start + 1, 100));
    assert_eq!(answer(&mut history, start + 15, &[]), []);
    history.poll(start + 20, &[], &[slurm_run(1, "a", "n1", start..start)]);
    assert_eq!(answer(&mut history, start + 9_999, &[]), []);
    assert_eq!(history.run("job 1 --json").json(0)["account"], "a");
}

#[test]
fn a_job_that_only_sacct_knows_of_shows_as_unreported() {
    let mut history = three_days();
    history.poll(hours(0, 12).end, &[], &[]);
    let asked = answer(
        &mut history,
        hours(0, 12).end,
        &[slurm_run(1, "a", "diskless", hours(7, 8))],
    );
    assert_eq!(asked.len(), 4);
    history
        .run(&format!("report {DAY}"))
        .assert(1, &["The energy of a is marked unreported"]);
}

#[test]
fn a_node_whose_clock_is_off_gets_an_owner_only_where_there_is_no_doubt() {
    let mut history = three_days();
    let runs = [
        slurm_run(1, "a", "n1", hours(1, 2)),
        slurm_run(2, "a", "n1", hours(1, 2)),
        slurm_run(2, "b", "n1", hours(3, 4)),
    ];
    history.add("n1", run_entries(1, hours(6, 7), 100));
    history.add("n1", run_entries(2, hours(6, 7), 300));
    let asked: usize = (8..400)
        .map(|hour| answer(&mut history, hours(0, hour).end, &runs).len())
        .sum();
    assert_rows(
        &report(&history, 1)["rows"],
        &[("a", 100), ("unknown", 300), ("unallocated", 240)],
    );
    assert_eq!(asked, 11);
    // The questions never end, so an owner that sacct shows only weeks later is still found.
    answer(
        &mut history,
        hours(0, 999).end,
        &[slurm_run(2, "c", "n1", hours(6, 7))],
    );
    assert_eq!(
        serde_json::from_str::<Value>(&history.run(&format!("report --json {DAY}")).stdout)
            .unwrap()["rows"][0]["name"],
        "c"
    );
}

#[test]
fn a_resized_job_stays_one_run() {
    let mut history = three_days();
    history.add("n1", run_entries(1, hours(1, 4), 100));
    let running = SlurmJob {
        end: None,
        ..slurm_run(1, "a", "n1", hours(1, 4))
    };
    history.poll(hours(0, 3).end, &[], &[running]);
    history.poll(hours(0, 5).end, &[], &[]);
    answer(
        &mut history,
        hours(0, 6).end,
        &[slurm_run(1, "a", "n1", hours(2, 4))],
    );
    assert_eq!(history.run("job 1 --json").json(0)["runs"], 1);
}

#[test]
fn a_node_whose_clock_is_ahead_does_not_give_its_run_to_the_next_one_on_another_node() {
    let mut history = three_days();
    let runs = [
        slurm_run(1, "a", "n1", hours(1, 2)),
        slurm_run(1, "b", "n2", hours(3, 4)),
    ];
    history.add("n1", run_entries(1, hours(3, 4), 100));
    history.add("n2", run_entries(1, hours(3, 4), 300));
    for hour in 5..8 {
        answer(&mut history, hours(0, hour).end, &runs);
    }
    assert_rows(
        &report(&history, 1)["rows"],
        &[("b", 300), ("a", 100), ("unallocated", 240)],
    );
}

#[test]
fn a_job_that_is_requeued_to_another_slurmd_of_one_machine_has_both_owners() {
    let mut history = three_days();
    history.add_job(1, "a", "n1", hours(1, 2), 100);
    history.add("n1", run_entries(1, hours(3, 4), 300));
    let second = slurm_run(1, "b", "alias", hours(3, 4));
    history.poll(hours(3, 4).end, &[], &[second]);
    assert_rows(
        &report(&history, 1)["rows"],
        &[("b", 300), ("a", 100), ("unallocated", 240)],
    );
}

#[test]
fn a_run_that_is_known_only_by_its_sluid_finds_its_job() {
    let (mut history, sluid) = (three_days(), "s5C5MAPFAQ3F00");
    let mut entries = run_entries(1, hours(1, 2), 100);
    entries.pop();
    for entry in &mut entries {
        let journal::EntryContent::Run(row) = entry else {
            panic!()
        };
        (row.run.job_id, row.run.sluid) = (None, Some(sluid.into()));
    }
    history.add("n1", entries);
    history.poll(
        hours(0, 3).end,
        &[],
        &[SlurmJob {
            sluid: Sluid::parse(sluid),
            ..slurm_run(1, "a", "n1", hours(1, 2))
        }],
    );
    assert_rows(
        &report(&history, 0)["rows"],
        &[("a", 100), ("unallocated", 240)],
    );
}
