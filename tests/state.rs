//! Restarts, reboots, records, and state folders that go wrong.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use jobwatt::internals::guard::Pulse;
use jobwatt::internals::{
    Books, Encoded, Ended, Ledger, Limit, Limits, NodeInfo, StepId, Store, StoreConfig, record,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::command_line::{refusal, unprivileged};
use crate::support::exporter::{Exporter, PROGRAM, command_for, record_cpu_seconds, records};
use crate::support::scrape::Scrape;
use crate::support::simulation::{Simulation, known_idle};
use crate::support::tree::{INTEL_RANGE, SCOPE, Tree};
use crate::support::{assert_near, project_file, wait_for};

const ENERGY: &str = "rapl_energy_joules_total";

fn node_with_job() -> Tree {
    let tree = Tree::new(1, 2);
    tree.add_zone("intel-rapl:0", "package-0", INTEL_RANGE, 0);
    set_cpu(&tree, 1.0);
    tree
}

fn set_cpu(tree: &Tree, seconds: f64) {
    for cgroup in ["job_42/step_0", "job_42", ""] {
        tree.set_cpu_stat(&format!("{SCOPE}/{cgroup}"), seconds);
    }
}

/// Moves the meter to `joules`, and waits for the counter to show `served`.
#[track_caller]
fn draw(tree: &Tree, exporter: &Exporter, joules: u64, served: f64) -> Scrape {
    tree.set_energy("intel-rapl:0", joules * 1_000_000);
    exporter.until_value(ENERGY, served)
}

#[test]
fn a_kill_loses_neither_energy_nor_cpu_time() {
    let tree = node_with_job();
    let exporter = Exporter::on(&tree, &[]);
    let before = draw(&tree, &exporter, 10, 10.0);
    drop(exporter);
    tree.set_energy("intel-rapl:0", 25_000_000);
    set_cpu(&tree, 1.5);
    let after = Exporter::on(&tree, &[]).scrape();
    assert_eq!(after.sum(ENERGY), 25.0);
    assert_eq!(after.sum("job_energy_joules_total"), 25.0);
    assert_eq!(after.sum("job_cpu_seconds_total"), 1.5);
    assert_eq!(
        after.sum("job_start_time_seconds"),
        before.sum("job_start_time_seconds")
    );
    assert!(records(&tree.path("state")).is_empty());
}

#[test]
fn a_job_that_ends_while_jobwatt_is_down_gets_its_last_interval_and_one_record() {
    let tree = node_with_job();
    drop(Exporter::on(&tree, &[]));
    set_cpu(&tree, 1.5);
    tree.remove(&format!("{SCOPE}/job_42"));
    for _ in 0..3 {
        assert_eq!(
            Exporter::on(&tree, &[])
                .scrape()
                .sum("job_cpu_seconds_total"),
            1.5
        );
    }
    let records = records(&tree.path("state"));
    let kinds: Vec<_> = records
        .iter()
        .map(|r| (r["kind"].as_str().unwrap(), record_cpu_seconds(r)))
        .collect();
    assert_eq!(kinds, [("step", 1.5), ("job", 1.5)]);
    let mode = |name| fs::metadata(tree.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        ["state", "state/state.json", "state/records.jsonl"].map(mode),
        [0o700, 0o600, 0o600]
    );
}

#[test]
fn sigterm_saves_a_last_sample() {
    let tree = node_with_job();
    let mut exporter = Exporter::on(&tree, &["--sample.interval=30s"]);
    tree.remove(&format!("{SCOPE}/job_42"));
    assert!(exporter.stop().success());
    assert_eq!(records(&tree.path("state")).len(), 2);
    tree.remove("state/records.jsonl");
    Exporter::on(&tree, &[]).after_samples(1);
    assert!(
        records(&tree.path("state")).is_empty(),
        "archived records came back"
    );
}

#[test]
fn a_stopped_process_is_not_taken_for_a_hung_read() {
    let tree = node_with_job();
    let exporter = Exporter::on(&tree, &[]);
    exporter.signal(Signal::STOP);
    std::thread::sleep(std::time::Duration::from_millis(1_200));
    exporter.signal(Signal::CONT);
    draw(&tree, &exporter, 10, 10.0);
    assert_eq!(exporter.warnings(), [""; 0]);
}

#[test]
fn one_exporter_for_each_state_folder() {
    let tree = node_with_job();
    let first = Exporter::on(&tree, &[]);
    let message = refusal(&mut command_for(&tree, PROGRAM));
    assert!(
        message.contains("another jobwatt") && message.contains("--state.dir"),
        "{message}"
    );
    assert_eq!(first.after_samples(1).sum("source_up source=state"), 1.0);
}

#[test]
fn a_bad_state_file_is_set_aside_whole() {
    type Spoiler = fn(String) -> String;
    let spoilers: [(Spoiler, &str); 4] = [
        (|text| text[..text.len() / 2].into(), "truncated or garbled"),
        (|_| String::new(), "truncated or garbled"),
        (|text| text.replace("10000000", "90000000"), "checksum"),
        (|_| r#"{"version":2,"anything":[]}"#.into(), "version 2"),
    ];
    for (spoil, reason) in spoilers {
        let tree = node_with_job();
        draw(&tree, &Exporter::on(&tree, &[]), 10, 10.0);
        let file = tree.path("state/state.json");
        let bad = spoil(fs::read_to_string(&file).unwrap());
        fs::write(&file, &bad).unwrap();

        let exporter = Exporter::on(&tree, &[]);
        assert_eq!(
            draw(&tree, &exporter, 11, 1.0).sum("source_up source=state"),
            1.0
        );
        assert!(
            exporter.warnings()[0].contains(reason),
            "{}",
            exporter.log()
        );
        let files = fs::read_dir(tree.path("state")).unwrap().flatten();
        let aside = files.filter(|file| {
            file.file_name()
                .to_string_lossy()
                .starts_with("state.json.unread-")
        });
        assert_eq!(
            aside
                .map(|file| fs::read_to_string(file.path()).unwrap())
                .collect::<Vec<_>>(),
            [bad]
        );
    }
}

#[test]
fn state_that_could_not_be_kept_up_is_never_restored() {
    let tree = node_with_job();
    let set_mode =
        |mode| fs::set_permissions(tree.path("state"), Permissions::from_mode(mode)).unwrap();
    let exporter = Exporter::start(&mut unprivileged(&tree));
    draw(&tree, &exporter, 10, 10.0);
    set_mode(0o500);
    exporter.until_value("source_up source=state", 0.0);
    draw(&tree, &exporter, 20, 20.0);
    assert_eq!(exporter.warnings().len(), 1, "{}", exporter.log());
    drop(exporter);

    set_mode(0o700);
    let exporter = Exporter::start(&mut unprivileged(&tree));
    assert_eq!(exporter.scrape().sum(ENERGY), 0.0);
    draw(&tree, &exporter, 23, 3.0);
    drop(exporter);
    assert_eq!(
        Exporter::start(&mut unprivileged(&tree))
            .scrape()
            .sum(ENERGY),
        3.0
    );
}

#[test]
fn a_state_folder_that_is_unusable_at_first_is_taken_up_later() {
    let tree = node_with_job();
    tree.write("state", "a file is in the way");
    let exporter = Exporter::on(&tree, &[]);
    tree.remove(&format!("{SCOPE}/job_42"));
    let scrape = exporter.until_value("job_cpus", 0.0);
    assert_eq!(
        scrape.sum("source_up source=state") + scrape.sum("source_up source=records"),
        0.0
    );
    tree.remove("state");
    exporter.until_value("source_up source=records", 1.0);
    assert_eq!(records(&tree.path("state")).len(), 2);
}

#[test]
fn a_job_that_was_open_in_unusable_state_gets_one_record() {
    for still_running in [false, true] {
        let tree = node_with_job();
        let exporter = Exporter::on(&tree, &[]);
        wait_for("the checkpoint", || {
            tree.path("state/checkpoint.json").exists().then_some(())
        });
        drop(exporter);
        tree.write("state/state.json", "garbled");
        let running = still_running.then(|| Exporter::on(&tree, &[]));
        tree.remove(&format!("{SCOPE}/job_42"));
        running
            .unwrap_or_else(|| Exporter::on(&tree, &[]))
            .after_samples(2);
        let records = records(&tree.path("state"));
        assert_eq!(ids(&records), ["42.0", "42.job"]);
        assert_eq!(records[1]["cut_off"], !still_running);
    }
}

#[test]
fn a_tree_that_cannot_be_listed_at_a_restart_ends_no_job() {
    let tree = node_with_job();
    let set_mode =
        |mode| fs::set_permissions(tree.path(SCOPE), Permissions::from_mode(mode)).unwrap();
    drop(Exporter::start(&mut unprivileged(&tree)));
    set_mode(0o111);
    let exporter = Exporter::start(&mut unprivileged(&tree));
    assert_eq!(
        exporter.after_samples(2).sum("source_up source=cgroup"),
        0.0
    );
    set_mode(0o755);
    assert_eq!(
        exporter
            .until_value("source_up source=cgroup", 1.0)
            .sum("job_cpu_seconds_total"),
        1.0
    );
    assert!(records(&tree.path("state")).is_empty());
}

#[test]
fn a_folder_that_is_mounted_late_after_a_reboot_still_gives_its_records() {
    let (tree, node) = (Tree::new(1, 1), busy_node());
    save(
        &open(&tree, "first", "A", 1 << 20).0,
        node.ledger.books(),
        &[],
    );
    fs::rename(tree.path("state"), tree.path("unmounted")).unwrap();
    tree.write("state", "a file is in the way");
    let (store, books) = open(&tree, "second", "A", 1 << 20);
    save(&store, &books, &[]);
    tree.remove("state");
    fs::rename(tree.path("unmounted"), tree.path("state")).unwrap();
    let found = wait_for("the records", || {
        save(&store, &books, &[]);
        Some(records(&tree.path("state"))).filter(|records| !records.is_empty())
    });
    assert_eq!(ids(&found), ["42.batch", "42.0", "42.job"]);
}

#[test]
fn a_state_folder_that_hangs_stops_no_sample() {
    let tree = node_with_job();
    let exporter = Exporter::on(&tree, &[]);
    tree.make_hang("state/state.spare");
    exporter.until_value("source_up source=state", 0.0);
    draw(&tree, &exporter, 10, 10.0);
    drop(exporter);
    // It is the state file itself if it was swapped in before anyone opened it.
    for name in ["state/state.spare", "state/state.json"] {
        if !tree.path(name).is_file() {
            tree.remove(name);
        }
    }
    assert_eq!(Exporter::on(&tree, &[]).scrape().sum(ENERGY), 0.0);
}

fn open(tree: &Tree, boot: &str, cpu_model: &str, max_records_size: u64) -> (Store, Books) {
    let config = || StoreConfig {
        folder: tree.path("state"),
        max_records_size,
        boot_id: Some(boot.into()),
        node: Arc::new(NodeInfo {
            name: "n01".into(),
            cpu_model: cpu_model.into(),
            ..NodeInfo::default()
        }),
    };
    // A process that another test is starting holds a copy of the last lock for a moment.
    wait_for("the folder", || Store::open(config()).ok())
}

fn save(store: &Store, books: &Books, ended: &[Ended]) -> Limits {
    let (mut encoded, mut limits) = (Encoded::default(), Limits::default());
    store.encode(books, ended, &mut encoded, &mut limits);
    store.write(&encoded, &Pulse::default());
    limits
}

/// Idle power is learned, job 41 has ended, and job 42 is running.
fn busy_node() -> Simulation {
    let mut node = Simulation::new(Default::default(), Default::default());
    node.run(8.0);
    for (job, cpus) in [(41, "0-3"), (42, "30-33")] {
        node.start_job(job, cpus);
        node.start_step(job, StepId::Batch, cpus, 0.01);
        node.start_step(job, StepId::Numbered(0), cpus, 0.9);
    }
    node.run(0.5);
    node.end_step(41, StepId::Numbered(0));
    node.run(9.5);
    node.end_job(41);
    node.run(1.0);
    node
}

fn ids(records: &[Value]) -> Vec<String> {
    let id = |r: &Value| format!("{}.{}", r["job_id"], r["step_id"].as_str().unwrap_or("job"));
    records.iter().map(id).collect()
}

#[test]
fn a_reboot_closes_open_jobs_and_keeps_only_idle_power() {
    for (cpu_model, idle_is_kept) in [("A", true), ("B", false)] {
        let (tree, node) = (Tree::new(1, 1), busy_node());
        save(
            &open(&tree, "first", "A", 1 << 20).0,
            node.ledger.books(),
            &[],
        );

        let (store, books) = open(&tree, "second", cpu_model, 1 << 20);
        let mut rebooted = Simulation::new(Default::default(), Default::default());
        rebooted.ledger = Ledger::new(Default::default(), books);
        let scrape = rebooted.after(1.0);
        assert_eq!((scrape.sum(ENERGY), scrape.jobs().len()), (0.0, 0));
        assert_eq!(scrape.get("rapl_idle_power_watts").is_some(), idle_is_kept);

        save(&store, rebooted.ledger.books(), &[]);
        let records = records(&tree.path("state"));
        assert_eq!(ids(&records), ["42.batch", "42.0", "42.job"]);
        assert_eq!(records[2]["cut_off"], true);
        assert_eq!(records[2]["end_time"], node.node.now.wall.seconds());
        assert_near(record_cpu_seconds(&records[2]), 11.0 * 4.0 * 0.91, 1e-3);
    }
}

#[test]
fn after_a_power_cut_the_checkpoint_serves_and_doubles_no_record() {
    let (tree, mut node) = (Tree::new(1, 1), busy_node());
    let store = open(&tree, "first", "A", 1 << 20).0;
    save(&store, node.ledger.books(), &[]);
    wait_for("the checkpoint", || {
        tree.path("state/checkpoint.json").exists().then_some(())
    });
    node.ended.clear();
    node.end_step(42, StepId::Numbered(0));
    node.run(1.0);
    save(&store, node.ledger.books(), &node.ended);
    drop(store);
    tree.write("state/state.json", "\0\0\0");

    let (store, books) = open(&tree, "second", "A", 1 << 20);
    save(&store, &books, &[]);
    assert_eq!(
        ids(&records(&tree.path("state"))),
        ["42.0", "42.batch", "42.job"]
    );
}

#[test]
fn a_crash_at_any_byte_of_an_append_neither_loses_nor_doubles_a_record() {
    let (tree, node) = (Tree::new(1, 1), busy_node());
    save(
        &open(&tree, "boot", "A", 1 << 20).0,
        node.ledger.books(),
        &node.ended,
    );
    let (state, file) = (
        tree.path("state/state.json"),
        tree.path("state/records.jsonl"),
    );
    let (saved, whole) = (fs::read(&state).unwrap(), fs::read(&file).unwrap());
    let line_ends = (1..=whole.len()).filter(|&end| whole[end - 1] == b'\n');
    for written in (0..whole.len())
        .step_by(97)
        .chain(line_ends.flat_map(|end| [end - 1, end]))
    {
        fs::write(&state, &saved).unwrap();
        fs::write(&file, &whole[..written]).unwrap();
        let (store, books) = open(&tree, "boot", "A", 1 << 20);
        save(&store, &books, &[]);
        assert!(
            fs::read(&file).unwrap() == whole,
            "after a crash at byte {written}"
        );
    }
}

#[test]
fn records_stay_within_their_size_and_keep_the_newest() {
    let (tree, node) = (Tree::new(1, 1), busy_node());
    let store = open(&tree, "boot", "A", 16_384).0;
    let numbered = |run| Ended {
        run,
        ..node.ended[0].clone()
    };
    for batch in 0..10 {
        let ended: Vec<_> = (batch * 25..(batch + 1) * 25).map(numbered).collect();
        save(&store, node.ledger.books(), &ended);
        let size = |name| fs::metadata(tree.path(name)).map_or(0, |file| file.len());
        assert!(size("state/records.jsonl") + size("state/records.jsonl.1") <= 16_384);
    }
    let runs: Vec<_> = records(&tree.path("state"))
        .iter()
        .map(|r| r["run"].as_u64().unwrap())
        .collect();
    assert!(
        runs.len() > 15 && runs.iter().copied().eq(250 - runs.len() as u64..250),
        "{runs:?}"
    );
}

#[test]
fn records_that_cannot_be_written_wait_within_a_limit() {
    let (tree, node) = (Tree::new(1, 1), busy_node());
    tree.mkdir("state/records.jsonl");
    let store = open(&tree, "boot", "A", 64 << 20).0;
    let many = vec![node.ended[0].clone(); 10_000];
    assert!(!save(&store, node.ledger.books(), &many).contains(Limit::Records));
    assert!(save(&store, node.ledger.books(), &many).contains(Limit::Records));
    tree.remove("state/records.jsonl");
    save(&store, node.ledger.books(), &[]);
    assert_eq!(records(&tree.path("state")).len(), 10_000);
}

#[test]
fn records_can_be_turned_off() {
    let tree = node_with_job();
    let exporter = Exporter::on(&tree, &["--records.max-size=0"]);
    tree.remove(&format!("{SCOPE}/job_42"));
    assert_eq!(
        exporter
            .until_value("job_cpus", 0.0)
            .get("source_up source=records"),
        None
    );
    assert!(!tree.path("state/records.jsonl").exists());
}

/// The samples are what a release wrote for `busy_node`. They are never regenerated.
#[test]
fn version_1_of_the_state_opens_whole() {
    let (tree, mut node) = (Tree::new(1, 1), busy_node());
    tree.mkdir("state");
    fs::copy(
        project_file("tests/fixtures/formats/state-v1.json"),
        tree.path("state/state.json"),
    )
    .unwrap();
    let (store, books) = open(&tree, "boot", "A", 1 << 20);
    save(&store, &books, &[]);
    let kept = fs::read(project_file("tests/fixtures/formats/records-v1.jsonl")).unwrap();
    assert!(fs::read(tree.path("state/records.jsonl")).unwrap() == kept);

    node.ledger = Ledger::new(known_idle(), books);
    let scrape = Scrape::of(&crate::support::scrape::snapshot(
        node.ledger.accounts(),
        Vec::new(),
    ));
    assert_eq!(scrape.steps(41), ["batch", "other"]);
    assert_eq!(
        scrape.microjoules("job_energy_joules_total job=41"),
        70_086_552
    );
    assert_near(
        scrape.sum("job_cpu_seconds_total job=42"),
        11.0 * 4.0 * 0.91,
        1e-3,
    );
    assert_eq!(
        scrape.microjoules(ENERGY),
        893_717_988 + 884_477_961 + 121_976_496 + 121_206_493
    );
    assert_near(
        scrape.sum("rapl_idle_power_watts domain=dram package=0"),
        6.01,
        0.01,
    );
    let scrape = node.after(1.0);
    assert_near(
        scrape.sum("job_cpu_seconds_total job=42"),
        12.0 * 4.0 * 0.91,
        1e-3,
    );
    assert_eq!(scrape.sum("rapl_unmeasured_seconds_total"), 0.0);
}

#[test]
fn records_keep_every_field_of_version_1() {
    let kept = fs::read_to_string(project_file("tests/fixtures/formats/records-v1.jsonl")).unwrap();
    let manual = fs::read_to_string(project_file("docs/files.md")).unwrap();
    let ended = busy_node().ended;
    assert_eq!(kept.lines().count(), ended.len());
    for (kept, ended) in kept.lines().zip(ended) {
        let now: Value = serde_json::from_str(&record::line(&ended, "n01").unwrap()).unwrap();
        let kept: Value = serde_json::from_str(kept).unwrap();
        assert_eq!(now["version"], json!(1));
        for (field, value) in kept.as_object().unwrap() {
            assert_eq!(&now[field], value, "{field}");
            assert!(
                manual.contains(&format!("`{field}`")),
                "{field} is not documented"
            );
        }
    }
}
