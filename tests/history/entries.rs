//! Entries that come twice, never, out of an old state, or from a node that answers nonsense.

use jobwatt::internals::journal::{EntryContent, JournalCursor, JournalEntry, JournalId};
use jobwatt::internals::*;
use serde_json::json;

use super::*;
use crate::support::made_history::{record_of, run_entries, slurm_run};

fn with_owner(history: &mut MadeHistory, seconds: std::ops::Range<u64>) {
    history.poll(seconds.end, &[], &[slurm_run(1, "a", "n1", seconds)]);
}

#[test]
fn taking_entries_twice_or_from_a_second_name_changes_nothing() {
    let mut history = three_days();
    let entries = history.number("n1", run_entries(1, hours(1, 2), 100));
    for (node, page) in [
        ("n1", &entries[..3]),
        ("n1", &entries[..]),
        ("alias", &entries[..]),
    ] {
        history.offer(node, page).unwrap();
    }
    with_owner(&mut history, hours(1, 2));
    assert_rows(
        &report(&history, 0)["rows"],
        &[("a", 100), ("unallocated", 240)],
    );
    assert_eq!(
        history.writer.cursors().unwrap()["alias"],
        entries[4].cursor
    );
}

#[test]
fn a_hole_is_reported_and_a_record_restores_its_runs_energy() {
    let mut history = MadeHistory::new(None);
    history.add("n1", node_entries(hours(0, 1), 10));
    let mut run = run_entries(1, hours(1, 5), 100);
    let rest = run.split_off(8);
    history.number("n1", run);
    history.number("n1", node_entries(hours(1, 3), 10));
    history.add("n1", rest);
    history.add("n1", node_entries(hours(3, 24), 10));
    with_owner(&mut history, hours(1, 5));

    let bill = report(&history, 1);
    assert_rows(&bill["rows"], &[("a", 400), ("unallocated", 220)]);
    assert_eq!(
        bill["rows"][0]["doubts"],
        json!(["unreported", "from_records"])
    );
    assert!(
        bill["warnings"][0]
            .as_str()
            .unwrap()
            .contains("n1 lost 16 lines"),
        "{bill}"
    );
    let in_hole = history.run("report --json --from 2026-11-02T01:00 --to 2026-11-02T02:00");
    assert_rows(&in_hole.json(1)["rows"], &[("a", 100)]);
    let status = history
        .writer
        .status(UnixMicros::from_secs(hours(0, 0).start))
        .unwrap();
    assert_eq!(
        (
            status.holes,
            status.lost_entries,
            status.month_joules_of_jobs
        ),
        (1, 16, Some(1_440_000.0))
    );
}

/// The entries with which a node begins after a power cut, when its saved state has half of the
/// quarter hour from 01:00 still open.
fn recovered(journal: u64, saved_after: JournalCursor) -> Vec<JournalEntry> {
    let open = hours(1, 1).start..hours(1, 1).start + 360;
    let begin = EntryContent::Begin {
        at: UnixMicros::from_secs(hours(0, 2).end),
        previous: Some(saved_after),
    };
    let rows = [
        run_entries(1, open.clone(), 400).remove(0),
        node_entries(open, 40).remove(0),
    ];
    let entry = |(content, sequence)| JournalEntry {
        cursor: JournalCursor {
            journal: JournalId(journal),
            sequence,
        },
        recovered_after: (sequence > 1).then_some(saved_after),
        content,
    };
    [begin]
        .into_iter()
        .chain(rows)
        .zip(1..)
        .map(entry)
        .collect()
}

#[test]
fn a_recovered_row_counts_once_and_only_if_the_whole_row_never_came() {
    let quarter = hours(1, 1).start..hours(1, 1).start + 900;
    for (was_served, expected) in [
        (false, [("a", 40), ("unallocated", 44)]),
        (true, [("a", 100), ("unallocated", 50)]),
    ] {
        let mut history = MadeHistory::new(None);
        history.add("n1", node_entries(hours(0, 1), 40));
        let saved_after = history.cursors["n1"];
        if was_served {
            history.add("n1", vec![run_entries(1, quarter.clone(), 400).remove(0)]);
            history.add("n1", node_entries(quarter.clone(), 40));
        }
        // A second power cut makes the node recover the same state again.
        for journal in [7, 8] {
            history
                .offer("n1", &recovered(journal, saved_after))
                .unwrap();
        }
        with_owner(&mut history, quarter.clone());
        assert_rows(&report(&history, 1)["rows"], &expected);
    }
}

#[test]
fn entries_that_a_power_cut_took_before_they_were_served_are_a_hole() {
    let mut history = MadeHistory::new(None);
    history.add("n1", node_entries(hours(0, 1), 40));
    history.number("n1", run_entries(5, hours(0, 1), 100));
    history
        .offer("n1", &recovered(7, history.cursors["n1"]))
        .unwrap();
    history
        .run(&format!("report {DAY}"))
        .assert(1, &["n1 lost 5 lines"]);
}

#[test]
fn a_page_of_nonsense_is_refused_whole_and_harms_no_other() {
    let mut history = three_days();
    let spoilers: [fn(&mut RunRow); 5] = [
        |row| row.usage.gpu = Some(Microjoules(u64::MAX)),
        |row| row.usage.gpu = Some(Microjoules(1 << 55)),
        |row| row.usage.elapsed = Micros(u64::MAX),
        |row| row.to = UnixMicros(row.to.0 + 1),
        |row| row.run.job_id = None,
    ];
    for (id, spoil) in (1..).zip(spoilers) {
        let mut bad = run_entries(99, hours(1, 2), 100);
        let EntryContent::Run(row) = &mut bad[3] else {
            panic!()
        };
        spoil(row);
        let (bad, good) = (
            history.number("bad", bad),
            history.number("n1", run_entries(id, hours(1, 2), 100)),
        );
        let outcomes = history.writer.write(|batch| {
            Ok([
                batch.add_entries("n1", &good[..2])?,
                batch.add_entries("bad", &bad)?,
                batch.add_entries("n1", &good)?,
            ])
        });
        assert_eq!(
            outcomes.unwrap().map(|outcome| outcome.is_ok()),
            [true, false, true],
            "{id}"
        );
    }
    assert_rows(
        &report(&history, 1)["rows"],
        &[("unknown", 500), ("unallocated", 240)],
    );
    assert!(!history.writer.cursors().unwrap().contains_key("bad"));
}

#[test]
fn imported_records_count_once_whenever_the_journal_comes() {
    for imports_first in [true, false] {
        let mut history = three_days();
        // The node got its journal in the middle of job 2.
        let records = [
            record_of(1, "n1", hours(1, 2), 100),
            record_of(2, "n1", hours(22, 26), 100),
        ];
        let text = format!("\u{feff}{}\r\n\r\n{}\r\n", records[0], records[1]);
        std::fs::write(history.folder.path().join("old.jsonl"), text).unwrap();
        let import = |history: &MadeHistory, new: &str| {
            history
                .run("import-records old.jsonl")
                .assert(0, &["2 runs", new])
        };
        if imports_first {
            import(&history, "2 added");
        }
        history.add("n1", run_entries(2, hours(22, 26), 100).split_off(4));
        if !imports_first {
            import(&history, "1 added");
        }
        import(&history, "0 added");
        history.poll(
            hours(0, 30).end,
            &[],
            &[
                slurm_run(1, "a", "n1", hours(1, 2)),
                slurm_run(2, "b", "n1", hours(22, 26)),
            ],
        );
        assert_rows(
            &report(&history, 1)["rows"],
            &[("b", 200), ("a", 100), ("unallocated", 240)],
        );
        let next = history.run(&format!("report --json {NEXT_DAY}")).json(0);
        assert_rows(&next["rows"], &[("b", 200), ("unallocated", 240)]);
        assert_eq!(
            history.run("job 2 --json").json(0)["total"]["energy_joules"],
            1_440_000.0
        );
    }
}

#[test]
fn the_records_of_every_release_are_imported_as_job_reads_them() {
    let history = MadeHistory::new(None);
    let samples =
        std::fs::read_dir(crate::support::project_file("tests/fixtures/formats")).unwrap();
    let samples = samples.map(|file| file.unwrap().path().display().to_string());
    let samples = Vec::from_iter(samples.filter(|path| path.contains("/records")));
    assert!(!samples.is_empty());
    for sample in samples {
        let history = MadeHistory::new(None);
        history
            .run(&format!("import-records {sample}"))
            .assert(0, &[]);
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_jobwatt"));
        let listed = crate::support::command_output::CommandOutput::of(command.env_clear().args([
            "job",
            "--json",
            "--records",
            &sample,
        ]));
        for job in serde_json::from_str::<Vec<Value>>(&listed.stdout).unwrap() {
            let imported: Value =
                serde_json::from_str(&history.run(&format!("job --json {}", job["job_id"])).stdout)
                    .unwrap();
            let figures = |job: &Value| {
                let rows = [&job["total"]]
                    .into_iter()
                    .chain(job["steps"].as_array().unwrap());
                let figures = rows.flat_map(|row| {
                    ["energy_joules", "cpu_seconds", "elapsed_seconds"]
                        .map(|name| row[name].as_f64())
                });
                Vec::from_iter(figures.map(|figure| figure.map(|it| format!("{it:.4}"))))
            };
            assert_eq!(figures(&imported), figures(&job), "{sample}");
        }
    }
    std::fs::write(history.folder.path().join("other.txt"), "not a record\n").unwrap();
    history
        .run("import-records other.txt")
        .assert(2, &["is a record"]);
}

#[test]
fn a_run_is_not_imported_again_under_its_nodes_host_name() {
    let mut history = three_days();
    history.add_job(1, "a", "n1", hours(1, 2), 100);
    history.poll(hours(0, 3).end, &["n1"], &[]);
    let record = record_of(1, "host1", hours(1, 2), 100).to_string();
    std::fs::write(history.folder.path().join("old.jsonl"), record).unwrap();
    history
        .run("import-records old.jsonl")
        .assert(1, &["0 added", "no node called host1"]);
    assert_rows(
        &report(&history, 0)["rows"],
        &[("a", 100), ("unallocated", 240)],
    );
}

#[test]
fn only_a_small_step_of_a_nodes_clock_counts_as_measured_time() {
    for (skipped, unmeasured_hours) in [(900, 0.0), (2 * HOUR, 2.0)] {
        let (mut history, day) = (MadeHistory::new(None), hours(0, 24));
        history.poll(day.start, &["n1"], &[]);
        history.add("n1", node_entries(hours(0, 1), 10));
        let mut rest = node_entries(hours(0, 1).end + skipped..day.end, 10);
        let EntryContent::Node(row) = &mut rest[0] else {
            panic!()
        };
        row.skipped = Micros::from_secs(skipped);
        history.add("n1", rest);
        let bill = report(&history, (unmeasured_hours > 0.0).into());
        assert_eq!(bill["unmeasured_node_hours"], unmeasured_hours);
    }
}
