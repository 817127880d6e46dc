//! The store by itself: reboots, torn files, the size cap, and the released formats.

use std::fs;
use std::sync::Arc;

use jobwatt::internals::guard::ThreadProgress;
use jobwatt::internals::{
    EncodedState, EndedUsage, JobId, Ledger, LedgerState, Limits, MeterKind, Micros, NodeInfo,
    RaplEnergy, StepId, Store, StoreConfig, record,
};
use serde_json::{Value, json};

use crate::ledger::gpu_sharing::{compute, with_gpus};
use crate::store::common::{ENERGY, ids};
use crate::support::exporter::{record_cpu_seconds, records};
use crate::support::scrape::Scrape;
use crate::support::simulation::{Simulation, known_idle};
use crate::support::tree::Tree;
use crate::support::{assert_near, project_file, wait_for};

#[test]
fn a_folder_that_is_mounted_late_after_a_reboot_still_gives_its_records() {
    let (tree, node) = (Tree::new(1, 1), busy_node());
    save(
        &open(&tree, "first", "A", 1 << 20).0,
        node.ledger.state(),
        &[],
    );
    fs::rename(tree.path("state"), tree.path("unmounted")).unwrap();
    tree.write("state", "a file is in the way");
    let (store, ledger) = open(&tree, "second", "A", 1 << 20);
    save(&store, &ledger, &[]);
    tree.remove("state");
    fs::rename(tree.path("unmounted"), tree.path("state")).unwrap();
    let found = wait_for("the records", || {
        save(&store, &ledger, &[]);
        Some(records(&tree.path("state"))).filter(|records| !records.is_empty())
    });
    assert_eq!(ids(&found), ["42.batch", "42.0", "42.job"]);
}

pub fn open(
    tree: &Tree,
    boot: &str,
    cpu_model: &str,
    max_records_size: u64,
) -> (Store, LedgerState) {
    let config = || StoreConfig {
        folder: tree.path("state"),
        max_records_size,
        max_journal_size: 1 << 20,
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

pub fn save(store: &Store, ledger: &LedgerState, ended: &[EndedUsage]) {
    let (mut encoded, mut limits) = (EncodedState::default(), Limits::default());
    store.encode(ledger, ended, &mut encoded, &mut limits);
    store.write(&encoded, &ThreadProgress::default());
}

/// Idle power is learned, job 41 has ended, and job 42 is running.
pub fn busy_node() -> Simulation {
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

#[test]
fn a_reboot_closes_open_jobs_and_keeps_only_idle_power() {
    for (cpu_model, idle_is_kept) in [("A", true), ("B", false)] {
        let (tree, node) = (Tree::new(1, 1), busy_node());
        save(
            &open(&tree, "first", "A", 1 << 20).0,
            node.ledger.state(),
            &[],
        );

        let (store, ledger) = open(&tree, "second", cpu_model, 1 << 20);
        let mut rebooted = Simulation::new(Default::default(), Default::default());
        rebooted.ledger = Ledger::new(Default::default(), ledger);
        let scrape = rebooted.after(1.0);
        assert_eq!((scrape.sum(ENERGY), scrape.jobs().len()), (0.0, 0));
        assert_eq!(scrape.get("rapl_idle_power_watts").is_some(), idle_is_kept);

        save(&store, rebooted.ledger.state(), &[]);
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
    save(&store, node.ledger.state(), &[]);
    wait_for("the checkpoint", || {
        tree.path("state/checkpoint.json").exists().then_some(())
    });
    node.ended.clear();
    node.end_step(42, StepId::Numbered(0));
    node.run(1.0);
    save(&store, node.ledger.state(), &node.ended);
    drop(store);
    tree.write("state/state.json", "\0\0\0");

    let (store, ledger) = open(&tree, "second", "A", 1 << 20);
    save(&store, &ledger, &[]);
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
        node.ledger.state(),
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
        let (store, ledger) = open(&tree, "boot", "A", 1 << 20);
        save(&store, &ledger, &[]);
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
    let numbered = |run| EndedUsage {
        run,
        ..node.ended[0].clone()
    };
    for batch in 0..10 {
        let ended: Vec<_> = (batch * 25..(batch + 1) * 25).map(numbered).collect();
        save(&store, node.ledger.state(), &ended);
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
fn version_1_of_the_state_opens_whole() {
    assert_opens_whole("state-v1.json");
}

#[test]
fn version_2_of_the_state_opens_whole() {
    assert_opens_whole("state-v2.json");
}

fn open_sample(tree: &Tree, sample: &str) -> (Store, LedgerState) {
    tree.mkdir("state");
    fs::copy(
        project_file("tests/fixtures/formats").join(sample),
        tree.path("state/state.json"),
    )
    .unwrap();
    open(tree, "boot", "A", 1 << 20)
}

/// Each sample holds the ledger state that version 1 kept for `busy_node`. They are never
/// regenerated.
fn assert_opens_whole(sample: &str) {
    let (tree, mut node) = (Tree::new(1, 1), busy_node());
    let (store, ledger) = open_sample(&tree, sample);
    save(&store, &ledger, &[]);
    let kept = fs::read(project_file("tests/fixtures/formats/records-v1.jsonl")).unwrap();
    assert!(fs::read(tree.path("state/records.jsonl")).unwrap() == kept);

    node.ledger = Ledger::new(known_idle(), ledger);
    let scrape = Scrape::of(&crate::support::scrape::snapshot(
        node.ledger.snapshot(),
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

/// Job 7 has kept one of two GPUs busy for 5 s, under a BMC.
fn gpu_node() -> Simulation {
    let mut node = with_gpus(2);
    node.start_job(7, "0");
    compute(&mut node, 7, StepId::Batch, 0, 100);
    node.run(5.0);
    node
}

#[test]
fn a_state_with_gpus_and_a_whole_node_meter_opens_whole() {
    let (tree, mut node) = (Tree::new(1, 1), gpu_node());
    let (_, ledger) = open_sample(&tree, "state-v2-devices.json");
    node.ledger = Ledger::new(known_idle(), ledger);
    // The job is still charged for a GPU that it has stopped using, so its assignment was restored
    // too.
    node.node.devices.stop(JobId(7), None);
    let scrape = node.after(1.0);
    assert_eq!(scrape.sum("step_gpu_energy_joules_total job=7"), 2_060.0);
    assert_eq!(scrape.sum("job_gpu_busy_seconds_total job=7"), 5.0);
    assert_eq!(scrape.sum("gpu_energy_joules_total"), 2_060.0 + 6.0 * 60.0);
    assert_eq!(
        scrape.microjoules("node_platform_estimate_joules_total"),
        scrape.microjoules("platform_energy_joules_total")
    );
    assert!(scrape.sum("job_platform_estimate_joules_total job=7") > 2_060.0);
}

#[test]
fn records_keep_every_field_of_version_1() {
    let kept = fs::read_to_string(project_file("tests/fixtures/formats/records-v1.jsonl")).unwrap();
    let manual = fs::read_to_string(project_file("docs/reference/files.md")).unwrap();
    let ended = busy_node().ended;
    assert_eq!(kept.lines().count(), ended.len());
    for (kept, mut ended) in kept.lines().zip(ended) {
        let kept: Value = serde_json::from_str(kept).unwrap();
        // The format is pinned here, and not the weights and rounding of that release.
        let mut by_domain = ended.usage.rapl.energy.by_domain();
        for (parts, domain) in by_domain.iter_mut().zip(["package", "dram"]) {
            let joules = |part: &str| kept["energy_joules"][domain][part].as_f64().unwrap();
            let parts = parts.as_mut().unwrap();
            [parts.active.0, parts.idle.0] =
                ["active", "idle"].map(|it| (joules(it) * 1e6).round() as u64);
        }
        ended.usage.rapl.energy = RaplEnergy::new(by_domain, Default::default());
        let hertz = kept["average_frequency_hertz"].as_f64().unwrap();
        ended.usage.clock.time = Micros::from_secs(1);
        ended.usage.clock.cycles.0 = (hertz / 1e3) as u64;
        ended.usage.rapl.energy.fully_measured = ended.usage.energy(MeterKind::Rapl).unwrap();
        let now: Value = serde_json::from_str(&record::line(&ended, "n01").unwrap()).unwrap();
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
