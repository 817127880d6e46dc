//! The structs of the ledger and the journal are saved by position, so a change to their shape must
//! raise the version in `store/state.rs`. These tests fail if it does not.
//!
//! After raising the version, run `UPDATE=1 cargo test saved_shape`. That writes a sample of the
//! new version to `tests/fixtures/formats`, and beside it the same state with its field names. A
//! sample is never replaced. After only renaming a field, the same command updates the names.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs;

use jobwatt::internals::StepId::Batch;
use jobwatt::internals::journal::SavedJournal;
use jobwatt::internals::state::SavedState;
use jobwatt::internals::{
    CgroupKey, CgroupState, CgroupUpdate, GpuLayout, GpuPart, Hardware, HostMemory, JobId, Ledger,
    LedgerConfig, LedgerState, Micros, Microwatts, Sample, SimDevices, Sluid, record,
};
use serde_json::Value;

use crate::support::journal::StoredNode;
use crate::support::simulation::{Simulation, first_job, plain_hardware};
use crate::support::{assert_golden, project_file};

fn encode(ledger: &LedgerState, journal: Option<&SavedJournal>) -> String {
    let state = SavedState {
        journal: journal.map(Cow::Borrowed),
        boot_id: Some("boot".into()),
        cpu_model: "A".into(),
        unwritten: Cow::default(),
        ledger: Cow::Borrowed(ledger),
    };
    let mut text = String::new();
    state.encode(&mut Vec::new(), &mut text).unwrap();
    text
}

/// A state in which every field has a value somewhere.
fn state_with_every_field() -> LedgerState {
    let config = LedgerConfig {
        linger: Micros::from_secs(5),
        ..LedgerConfig::default()
    };
    let hardware = |sockets| Hardware {
        idle_watts: [Some(40.0), Some(5.0)],
        counts_traffic: true,
        ..plain_hardware(sockets)
    };
    // An earlier boot learned the idle power of a second socket, which this boot lacks.
    let mut earlier_boot = Simulation::new(hardware(2), config.clone());
    earlier_boot.node.hardware.system_load = 0.1;
    earlier_boot.run(2.0);
    earlier_boot.node.hardware.system_load = 0.0;
    earlier_boot.start_job(1, "0");
    earlier_boot.start_step(1, Batch, "0", 1.0);
    earlier_boot.run(7.0);
    let mut node = Simulation::new(hardware(1), config.clone());
    node.ledger = Ledger::new(config, earlier_boot.saved_state().start_over());
    node.node.devices = SimDevices::with_gpus(1);
    node.sample(|_| {});

    // Job 1 ends and is only remembered. Job 2 is requeued, and its second run goes on.
    let with_rare_values = |sample: &mut Sample| {
        sample.zones[0].counter.as_mut().unwrap().origin = Some(Micros(1));
        sample.cpus[0].core_power = Some(Microwatts::from_watts(5));
        first_job(sample).sluid = Sluid::parse("s5C5MAPFAQ3F00");
    };
    for (job, cpus, ends) in [(1, "0-3", true), (2, "0", true), (2, "0", false)] {
        node.node.start_job(JobId(job), &cpus.parse().unwrap());
        node.node.allocate_gpus(JobId(job), &[0]);
        let (peak, limit) = (Some(3 << 30), Some(8 << 30));
        node.node.set_memory(JobId(job), HostMemory { peak, limit });
        node.spoilt_second(with_rare_values);
        node.start_step(job, Batch, cpus, 1.0);
        node.node.devices.start(0, JobId(job), Batch, 50);
        (0..12).for_each(|_| _ = node.spoilt_second(with_rare_values));
        if ends {
            node.end_job(job);
        }
    }
    // Job 3 lingers. A second root appears and goes missing.
    node.start_job(3, "1");
    node.spoilt_second(|sample| {
        with_rare_values(sample);
        let roots = sample.roots.as_mut().unwrap();
        roots.push(roots[0].clone());
        roots[1].key = CgroupKey(1_000);
        roots[1].jobs.remove(0);
    });
    node.end_job(3);
    node.spoilt_second(|sample| {
        with_rare_values(sample);
        let instance = GpuPart {
            slices: 3,
            ..GpuPart::default()
        };
        let (parts, slices) = (vec![instance], Some(7));
        sample.devices[0].gpu.as_mut().unwrap().layout = GpuLayout { parts, slices }.into();
    });
    // Job 4 has no process, and job 2 has CPU time that no sample has charged yet.
    node.start_job(4, "2");
    node.node.advance(Micros::from_millis(100));
    node.node.set_state(JobId(4), CgroupState::Empty);
    let (at, mut roots) = (node.node.now, node.node.roots());
    // The root's counter falls, so its reading is rejected.
    roots[0].cpu = Some(Default::default());
    node.ledger.add_cgroup_update(&CgroupUpdate { at, roots });
    node.saved_state()
}

/// A journal in which every field has a value somewhere.
fn journal_with_every_field() -> SavedJournal {
    let mut node = StoredNode::new(1 << 20);
    node.reboot();
    node.simulation.start_job(1, "0");
    node.simulation.node.devices.start(0, JobId(1), Batch, 50);
    node.run_minutes(13);
    node.simulation.start_step(1, Batch, "0", 1.0);
    node.simulation.node.advance(Micros::from_secs(1));
    node.simulation.end_step(1, Batch);
    node.pass(60);
    let saved = fs::read(node.tree.path("state/state.json")).unwrap();
    SavedState::decode(&saved)
        .unwrap()
        .journal
        .unwrap()
        .into_owned()
}

/// The name of the present version's sample, without its extension.
fn sample_name() -> String {
    let file: Value = serde_json::from_str(&encode(&LedgerState::default(), None)).unwrap();
    format!("tests/fixtures/formats/state-v{}", file["version"])
}

/// The sample's text, and the state that is read from it.
fn sample() -> (String, SavedState<'static>) {
    let path = project_file(&format!("{}.json", sample_name()));
    if !path.exists() && std::env::var_os("UPDATE").is_some() {
        fs::write(
            &path,
            encode(&state_with_every_field(), Some(&journal_with_every_field())),
        )
        .unwrap();
    }
    let text = fs::read_to_string(&path).expect("a sample of the present version");
    let state =
        SavedState::decode(text.as_bytes()).expect("the shape changes only with the version");
    (text, state)
}

/// Notes for each field name whether any field of that name has a value.
fn note_fields(value: &Value, has_value: &mut BTreeMap<String, bool>) {
    for (name, field) in value.as_object().into_iter().flatten() {
        let is_empty = field.is_null() || field.as_array().is_some_and(Vec::is_empty);
        *has_value.entry(name.clone()).or_default() |= !is_empty;
        note_fields(field, has_value);
    }
    for element in value.as_array().into_iter().flatten() {
        note_fields(element, has_value);
    }
}

#[test]
fn the_saved_shape_is_that_of_the_present_versions_sample() {
    let (text, state) = sample();
    assert!(
        encode(&state.ledger, state.journal.as_deref()) == text,
        "the shape changes only with the version"
    );
    // Two fields of one type that swap places give the same bytes, but other values by name.
    let by_name = serde_json::to_string_pretty(&(&state.ledger, &state.journal)).unwrap() + "\n";
    assert_golden(&format!("{}.by-name.json", sample_name()), &by_name);

    // A struct that is absent from the sample could change unnoticed.
    let mut has_value = BTreeMap::new();
    note_fields(&serde_json::from_str(&by_name).unwrap(), &mut has_value);
    has_value.retain(|_, has_value| !*has_value);
    assert!(
        has_value.is_empty(),
        "the sample lacks {:?}",
        has_value.keys()
    );
}

#[test]
fn version_4_opens_whole_and_without_a_journal() {
    let saved = fs::read(project_file("tests/fixtures/formats/state-v4.json")).unwrap();
    let state = SavedState::decode(&saved).unwrap();
    let by_name = serde_json::to_string_pretty(&state.ledger).unwrap() + "\n";
    assert_golden("tests/fixtures/formats/state-v4.by-name.json", &by_name);
    assert!(state.journal.is_none());
}

/// The demo of the release that wrote version 2 saved this state, with jobs open on CPUs and GPUs
/// under a whole-node meter. The records are those that the last reader of that shape made of it.
#[test]
fn a_released_state_of_version_2_gives_the_same_records_after_its_conversion() {
    let read = |name| fs::read_to_string(project_file("tests/fixtures/formats").join(name));
    let saved = read("state-v2-demo.json").unwrap();
    let state = SavedState::decode(saved.as_bytes()).unwrap();
    let ended = state.ledger.into_owned().close_all();
    let lines = ended
        .iter()
        .map(|it| record::line(it, "demo").unwrap() + "\n");
    assert_eq!(
        String::from_iter(lines),
        read("state-v2-demo.records.jsonl").unwrap()
    );
}
