//! The journal in the store: crashes, power cuts, damaged files, full disks, and its size.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use jobwatt::internals::StepId::{Batch, Extern, Numbered};
use jobwatt::internals::guard::ThreadProgress;
use jobwatt::internals::journal::{EntryContent, Journal, JournalCursor, JournalId};
use jobwatt::internals::{JobId, Ledger, Microjoules, Micros, SourceCondition};
use serde_json::Value;

use crate::support::journal::{CollectedJournal, StoredNode, measured};
use crate::support::simulation::{Simulation, known_idle};
use crate::support::{project_file, wait_for};

const DEFAULT_SIZE: u64 = 32 << 20;

/// Job 1 has run for a minute.
fn with_a_job(max_size: u64) -> StoredNode {
    let mut node = StoredNode::new(max_size);
    node.simulation.start_job(1, "0-1");
    node.simulation.start_step(1, Batch, "0-1", 0.5);
    node.run_minutes(1);
    node
}

fn read_state(node: &StoredNode) -> Vec<u8> {
    fs::read(node.tree.path("state/state.json")).unwrap()
}

fn put_back(node: &mut StoredNode, state: &[u8]) {
    node.kill();
    fs::write(node.tree.path("state/state.json"), state).unwrap();
}

#[test]
fn kills_at_any_point_and_reboots_lose_and_double_nothing() {
    for seed in 0..4 {
        let (mut random, mut node) = (fastrand::Rng::with_seed(seed), StoredNode::new(1 << 20));
        let (mut early, mut earlier_boots, mut runs) =
            (CollectedJournal::default(), Microjoules(0), 0);
        for _ in 0..250 {
            let (job, seconds) = (random.u32(0..4), random.u64(1..200));
            match random.u32(0..20) {
                0..6 => {
                    node.simulation.end_job(job);
                    node.simulation.start_job(job, &job.to_string());
                    node.simulation
                        .start_step(job, Batch, &job.to_string(), 0.7);
                    (node.simulation.node.devices).start(0, JobId(job), Batch, 20);
                    node.pass(seconds);
                    runs += 1;
                }
                6..8 => {
                    node.encode_after(seconds);
                    early.poll(node.journal());
                    node.restart();
                }
                8..11 => {
                    // The kill comes in the middle of an append.
                    let sizes = |node: &StoredNode| {
                        let file = node.files().pop().unwrap();
                        (fs::metadata(&file).unwrap().len(), file)
                    };
                    let before = sizes(&node);
                    node.pass(seconds * 5);
                    let (size, file) = sizes(&node);
                    let least = if file == before.1 { before.0 } else { 0 };
                    let file = fs::File::options().write(true).open(file).unwrap();
                    file.set_len(random.u64(least..=size)).unwrap();
                    node.restart();
                }
                11 => {
                    node.pass(seconds);
                    earlier_boots += node.measured();
                    if random.bool() {
                        node.stop();
                    }
                    node.reboot();
                }
                _ => _ = node.pass(seconds),
            }
            if random.bool() {
                early.poll(node.journal());
            }
        }
        (0..4).for_each(|job| node.simulation.end_job(job));
        node.pass(1);
        node.stop();
        early.poll(node.journal());
        for collected in [early, CollectedJournal::of(node.journal())] {
            assert!(collected.is_complete(), "seed {seed}");
            assert_eq!(collected.energy(), earlier_boots + node.measured());
            let records = collected.records();
            assert_eq!(records.iter().filter(|it| it.contains("job")).count(), runs);
        }
    }
}

#[test]
fn an_entry_is_served_only_once_its_state_is_saved_and_then_costs_no_read() {
    let mut node = with_a_job(DEFAULT_SIZE);
    let mut collected = CollectedJournal::of(node.journal());
    let encoded = node.encode_after(900);
    assert_eq!(collected.poll(node.journal()), 0);
    node.store().write(&encoded, &ThreadProgress::default());
    assert_eq!(collected.poll(node.journal()), 2);
    node.restart();
    let page = node.journal().page_from_memory(collected.cursor).unwrap();
    assert_eq!((page.last(), page.more), (None, false));
    for (path, mode) in [
        (&node.files()[0], 0o600),
        (&node.tree.path("state/journal"), 0o700),
    ] {
        assert_eq!(
            fs::metadata(path).unwrap().permissions().mode() & 0o777,
            mode
        );
    }
}

#[test]
fn a_power_cut_takes_a_new_id_and_counts_the_open_rows_once() {
    for are_files_lost in [true, false] {
        let mut node = with_a_job(DEFAULT_SIZE);
        let file = node.files().remove(0);
        let (state, lines, saved) = (read_state(&node), fs::read(&file).unwrap(), node.measured());
        node.run_minutes(14);
        node.simulation.end_job(1);
        node.pass(1);
        node.stop();
        let (mut early, all) = (CollectedJournal::of(node.journal()), node.measured());
        put_back(&mut node, &state);
        if are_files_lost {
            fs::write(&file, lines).unwrap();
        }
        node.reboot();
        // The cursor may be beyond all that the node still has under that id.
        assert_eq!(
            early.poll(node.journal()),
            if are_files_lost { 5 } else { 1 }
        );
        assert_eq!(early.energy(), all);
        let late = CollectedJournal::of(node.journal());
        assert!(late.is_complete());
        let expected = match are_files_lost {
            true => (saved, ["1.batch!", "1.job!"]),
            false => (all, ["1.batch", "1.job"]),
        };
        assert_eq!(
            (late.energy(), late.records()),
            (expected.0, expected.1.map(String::from).into())
        );
    }
}

#[test]
fn counters_that_start_over_without_a_reboot_double_no_cpu_time() {
    for minutes_lost in [2, 15] {
        let mut node = with_a_job(DEFAULT_SIZE);
        node.simulation.start_job(2, "2");
        node.pass(1);
        let checkpoint = node.tree.path("state/checkpoint.json");
        wait_for("the checkpoint", || checkpoint.exists().then_some(()));
        let state = read_state(&node);
        node.run_minutes(minutes_lost);
        put_back(&mut node, b"garbled");
        fs::write(checkpoint, state).unwrap();
        node.simulation.node.end_job(JobId(2));
        node.restart();
        node.run_minutes(2);
        node.restart();
        let used = node.simulation.node.roots()[0].jobs[0].cgroup.cpu.unwrap();
        node.simulation.end_job(1);
        node.pass(1);

        let collected = CollectedJournal::of(node.journal());
        assert!(collected.is_complete());
        assert_eq!(collected.records(), ["2.job!", "1.batch", "1.job"]);
        let rows = Vec::from_iter(collected.run_rows().filter(|it| it.run.job_id == Some(1)));
        assert!(rows.iter().all(|row| row.run == rows[0].run));
        let cpu: Micros = rows.iter().map(|it| it.usage.cpu.unwrap().total).sum();
        let elapsed: Micros = rows.iter().map(|it| it.usage.elapsed).sum();
        assert_eq!(
            (cpu, elapsed),
            (used.total, Micros::from_secs(181 + 60 * minutes_lost))
        );
        let unmeasured: Micros = rows.iter().map(|it| it.usage.rapl_unmeasured).sum();
        assert_eq!(
            unmeasured.seconds(),
            if minutes_lost == 2 { 180.0 } else { 122.0 }
        );
    }
}

#[test]
fn a_state_that_is_older_than_the_files_gives_no_number_twice() {
    let mut node = with_a_job(DEFAULT_SIZE);
    let state = read_state(&node);
    node.run_minutes(15);
    let mut collected = CollectedJournal::of(node.journal());
    let before = collected.energy();
    put_back(&mut node, &state);
    node.restart();
    node.run_minutes(20);
    node.stop();
    collected.poll(node.journal());
    assert!(collected.is_complete());
    assert_eq!(collected.energy(), before + node.measured());
}

#[test]
fn after_an_upgrade_or_a_time_without_a_journal_the_rows_start_at_the_totals() {
    let mut node = with_a_job(0);
    assert!(matches!(node.pass(1).condition, SourceCondition::Absent(_)));
    assert!(node.store().journal().is_none() && node.files().is_empty());
    // Without a journal, only the version differs from version 4.
    let state = String::from_utf8(read_state(&node)).unwrap();
    let before = node.measured();
    assert!(state.starts_with("{\"version\":5,") && !state.contains("journal"));
    put_back(&mut node, state.replacen('5', "4", 1).as_bytes());
    node.max_journal_size = DEFAULT_SIZE;
    node.restart();
    node.run_minutes(2);
    node.stop();
    let collected = CollectedJournal::of(node.journal());
    assert_eq!(collected.energy(), node.measured() - before);
    assert_eq!(
        collected.run_rows().next().unwrap().usage.elapsed.seconds(),
        120.0
    );
}

#[test]
fn damage_and_removed_files_show_as_jumps_and_the_journal_goes_on() {
    let mut node = with_a_job(32 << 10);
    node.run_minutes(8 * 60);
    let (all, files) = (CollectedJournal::of(node.journal()).numbers(), node.files());
    assert!(files.len() >= 3 && all[0] == 1);
    let lines = |index: usize| fs::read_to_string(&files[index]).unwrap();
    let mut first = Vec::from_iter(lines(0).lines().map(String::from));
    first[1] = first[1].replacen("\"idle\":1", "\"idle\":2", 1);
    first[3] = first[3].replacen("\"version\":1", "\"version\":2", 1);
    let newest = lines(files.len() - 1).lines().count();
    fs::write(&files[0], first.join("\n") + "\n").unwrap();
    fs::remove_file(files.last().unwrap()).unwrap();
    node.run_minutes(15);

    let kept = all[..all.len() - newest].iter().copied();
    let new = [1, 2].map(|it| all.len() as u64 + it);
    let expected = Vec::from_iter(kept.filter(|it| ![2, 4].contains(it)).chain(new));
    assert_eq!(CollectedJournal::of(node.journal()).numbers(), expected);
    node.restart();
    assert_eq!(CollectedJournal::of(node.journal()).numbers(), expected);

    node.tree.remove("state/journal");
    node.run_minutes(15);
    assert_eq!(
        CollectedJournal::of(node.journal()).numbers(),
        new.map(|it| it + 2)
    );
}

#[test]
fn a_file_that_cannot_be_read_is_reported_and_not_passed_over() {
    let mut node = with_a_job(DEFAULT_SIZE);
    let file = node.files().remove(0);
    fs::remove_file(&file).unwrap();
    fs::create_dir(&file).unwrap();
    let problem = node.journal().page(None).err().unwrap();
    assert!(problem.cause.contains(file.to_str().unwrap()));
    assert_eq!(node.pass(1).condition, SourceCondition::Failing(problem));
    fs::remove_dir(&file).unwrap();
    CollectedJournal::of(node.journal());
    assert_eq!(node.pass(1).condition, SourceCondition::Up);
}

#[test]
fn entries_that_cannot_be_written_are_served_from_memory_and_written_later() {
    for folder in ["state/journal", "state"] {
        let mut node = with_a_job(DEFAULT_SIZE);
        let mut early = CollectedJournal::of(node.journal());
        let (path, away) = (node.tree.path(folder), node.tree.path("away"));
        fs::rename(&path, &away).unwrap();
        fs::write(&path, "a file is in the way").unwrap();
        node.run_minutes(30);
        assert!(matches!(
            node.pass(1).condition,
            SourceCondition::Failing(_)
        ));
        assert_eq!(early.poll(node.journal()), 4);
        node.restart();
        node.run_minutes(15);
        assert_eq!(early.poll(node.journal()), 2);

        fs::remove_file(&path).unwrap();
        fs::rename(&away, &path).unwrap();
        assert_eq!(node.pass(1).condition, SourceCondition::Up);
        node.stop();
        let measured = node.measured();
        node.restart();
        early.poll(node.journal());
        for collected in [early, CollectedJournal::of(node.journal())] {
            assert!(collected.is_complete());
            assert_eq!(collected.energy(), measured);
        }
    }
}

#[test]
fn a_write_to_a_full_disk_is_reported_and_made_again() {
    let mut node = with_a_job(DEFAULT_SIZE);
    let mut early = CollectedJournal::of(node.journal());
    // Without its first file, the journal begins a second.
    fs::remove_file(&node.files()[0]).unwrap();
    let name = format!(
        "state/journal/00000002-{}-2.jsonl",
        early.cursor.unwrap().journal.0
    );
    std::os::unix::fs::symlink("/dev/full", node.tree.path(&name)).unwrap();
    let status = node.pass(900).condition;
    assert!(matches!(status, SourceCondition::Failing(it) if it.cause.contains("No space")));
    assert_eq!(early.poll(node.journal()), 2);
    assert_eq!(node.pass(1).condition, SourceCondition::Up);
    node.pass(1);
    node.restart();
    assert_eq!(CollectedJournal::of(node.journal()).numbers(), [2, 3]);
}

#[test]
fn a_folder_that_is_mounted_late_after_a_reboot_still_gives_its_open_rows() {
    let mut node = with_a_job(DEFAULT_SIZE);
    let (before, path, away) = (
        node.measured(),
        node.tree.path("state"),
        node.tree.path("away"),
    );
    fs::rename(&path, &away).unwrap();
    fs::write(&path, "a file is in the way").unwrap();
    node.reboot();
    let mut early = CollectedJournal::of(node.journal());
    fs::remove_file(&path).unwrap();
    fs::rename(&away, &path).unwrap();
    node.run_minutes(2);
    node.stop();
    early.poll(node.journal());
    assert_eq!(early.energy(), before + node.measured());
    assert_eq!(early.records(), ["1.batch!", "1.job!"]);
}

#[test]
fn the_oldest_files_go_first() {
    let mut node = with_a_job(16 << 10);
    node.run_minutes(12 * 60);
    let sizes = node
        .files()
        .into_iter()
        .map(|it| fs::metadata(it).unwrap().len());
    assert!((8 << 10..=16 << 10).contains(&sizes.sum::<u64>()));
    let numbers = CollectedJournal::of(node.journal()).numbers();
    assert!(
        numbers[0] > 1 && numbers.iter().copied().eq(numbers[0]..=97),
        "{numbers:?}"
    );
    // A cursor of an id that the node does not have starts at the oldest entry too.
    let mut stranger = CollectedJournal {
        cursor: Some(JournalCursor {
            journal: JournalId(1),
            sequence: 90,
        }),
        ..CollectedJournal::default()
    };
    assert_eq!(stranger.poll(node.journal()), numbers.len());
}

#[test]
fn without_files_the_newest_entries_are_kept_and_a_reboot_takes_a_new_id() {
    let (journal, mut node) = (Journal::in_memory(Default::default()), Simulation::plain());
    let add = |node: &Simulation| journal.release(journal.add_sample(node.ledger.state(), &[]));
    add(&node);
    node.start_job(1, "0");
    node.run(10.0);
    add(&node);
    journal.reboot(node.ledger.state());
    let before = measured(&node.ledger.snapshot());
    node.ledger = Ledger::new(known_idle(), Default::default());
    node.sample(|_| {});
    add(&node);
    let collected = CollectedJournal::of(&journal);
    assert!(collected.is_complete() && collected.energy() == before);

    for _ in 0..2 {
        node.node.advance(Micros::from_secs(30 * 86_400));
        node.sample(|_| {});
        add(&node);
    }
    add(&node);
    let numbers = CollectedJournal::of(&journal).numbers();
    assert!(numbers.len() == 10_000 && numbers[0] > 1);
}

/// Each job lasts an hour, has three steps and uses a GPU.
#[test]
fn the_default_size_holds_30_days_of_four_jobs_at_a_time() {
    let mut node = StoredNode::new(DEFAULT_SIZE);
    node.simulation.node.hardware.idle_watts[1] = Some(10.0);
    node.ledger_config.interval = Micros::from_secs(300);
    node.restart();
    for quarter in 0..30 * 96 {
        // Few ids and few saves keep the test short, and change no entry's size.
        let (job, cpus) = (10_000_000 + quarter % 4, (quarter % 4).to_string());
        node.simulation.end_job(job);
        node.simulation.start_job(job, &cpus);
        for step in [Extern, Batch, Numbered(0)] {
            node.simulation.start_step(job, step, &cpus, 0.3);
        }
        (node.simulation.node.devices).start(0, JobId(job), Numbered(0), 20);
        for _ in 0..3 {
            node.simulation.node.advance(Micros::from_secs(300));
            node.simulation.sample(|_| {});
            let ended = std::mem::take(&mut node.simulation.ended);
            node.journal().add_sample(node.ledger(), &ended);
        }
        if quarter % 24 == 23 {
            node.pass(0);
        }
    }
    let size = (node.files().into_iter()).map(|it| fs::metadata(it).unwrap().len());
    println!("30 days take {} bytes", size.sum::<u64>());
    let first = node.journal().page(None).unwrap();
    let page: Value = serde_json::from_slice(&first.to_json().unwrap()).unwrap();
    assert!(first.more && page["entries"][0]["content"]["begin"]["previous"].is_null());
    assert_eq!(page["entries"][0]["sequence"], 1);
    assert!(node.journal().last_released().sequence > 30 * 96 * 9);
}

/// The sample is never replaced. Every field that it has must be described.
#[test]
fn version_1_of_the_files_is_served_whole() {
    let sample = project_file("tests/fixtures/formats/journal-v1.jsonl");
    if !sample.exists() && std::env::var_os("UPDATE").is_some() {
        let mut node = StoredNode::new(DEFAULT_SIZE);
        node.simulation.node.hardware.idle_watts[1] = Some(10.0);
        node.simulation.start_job(1, "0-1");
        node.simulation.start_step(1, Batch, "0-1", 0.5);
        (node.simulation.node.devices).start(0, JobId(1), Batch, 50);
        (0..20).for_each(|_| _ = node.pass(1));
        node.reboot();
        node.simulation.node.now.wall.0 += 5_000_000;
        node.pass(1_000);
        fs::copy(node.files().pop().unwrap(), &sample).unwrap();
    }
    let text = fs::read_to_string(sample).unwrap();
    let entry = |line| serde_json::from_str::<Value>(line).unwrap()["entry"].take();
    let kept = Vec::from_iter(text.lines().map(entry));
    let mut node = StoredNode::new(0);
    let name = format!("state/journal/00000001-{}-1.jsonl", kept[0]["journal"]);
    node.tree.mkdir("state/journal");
    fs::write(node.tree.path(&name), &text).unwrap();
    node.max_journal_size = DEFAULT_SIZE;
    node.restart();
    node.pass(1);

    let mut collected = CollectedJournal::of(node.journal()).entries;
    let begin = collected.pop().unwrap().content;
    let last = collected.last().unwrap().cursor;
    assert!(matches!(begin, EntryContent::Begin { previous, .. } if previous == Some(last)));
    assert_eq!(
        serde_json::to_value(collected).unwrap(),
        Value::from(kept.clone())
    );
    let manual = fs::read_to_string(project_file("docs/reference/files.md")).unwrap();
    for content in kept
        .iter()
        .flat_map(|it| it["content"].as_object().unwrap().values())
    {
        for field in content.as_object().unwrap().keys() {
            assert!(
                manual.contains(&format!("`{field}`")),
                "{field} is not documented"
            );
        }
    }
}
