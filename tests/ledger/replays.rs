//! Seeded simulations of a node, replayed against golden files of their scrapes and records.
//!
//! A change that is not meant to alter any figure leaves the golden files as they are. After a
//! change that is, run `UPDATE=1 cargo test replays` and read the difference.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fmt::Write;
use std::fs;

use fastrand::Rng;
use jobwatt::internals::devices::platform_rank;
use jobwatt::internals::state::SavedState;
use jobwatt::internals::{
    CgroupState, CgroupUpdate, DeviceReading, DeviceValue, Domain, EndedUsage, Hardware, JobId,
    Ledger, LedgerConfig, Microjoules, Micros, ProcessOwner, Sample, SimDevices, SimNode, StepId,
    Workload, WorkloadTiming, record,
};
use regex_lite::Regex;

use crate::support::scrape::{Scrape, snapshot};
use crate::support::simulation::Simulation;
use crate::support::{assert_golden, project_file};

const SECONDS: u64 = 600;
/// The exporter restarts at the first of these seconds, and is down until the second.
const RESTARTS: [(u64, u64); 3] = [(150, 151), (300, 304), (420, 455)];
/// The restart at which an earlier version saved the states in `fixtures/replays`.
const UPGRADE: u64 = 300;
const REBOOT: u64 = 540;
const FULL_SCRAPES: [u64; 3] = [UPGRADE - 1, 500, SECONDS];
/// The workload leaves these CPUs to the job that is requeued.
const SPARE_CPUS: &str = "16-19";
const REQUEUED_JOB: u32 = 7;

#[derive(Clone, Copy)]
struct Scenario {
    name: &'static str,
    seed: u64,
    gpus: usize,
    /// The whole-node meters that the node has besides its BMC, which comes with the GPUs.
    more_meters: bool,
    /// One sample in this many has a reading that fails or is wrong.
    one_fault_in: Option<u32>,
    /// Whether its sockets have a step from sleep to their floor, and count memory traffic. The
    /// scenarios without one have a state that an earlier version saved.
    has_wake_step: bool,
}

const SCENARIOS: [Scenario; 5] = [
    Scenario {
        name: "cpus",
        seed: 1,
        gpus: 0,
        more_meters: false,
        one_fault_in: None,
        has_wake_step: false,
    },
    Scenario {
        name: "gpus",
        seed: 2,
        gpus: 2,
        more_meters: false,
        one_fault_in: None,
        has_wake_step: false,
    },
    Scenario {
        name: "faulty-meters",
        seed: 3,
        gpus: 2,
        more_meters: true,
        one_fault_in: Some(20),
        has_wake_step: false,
    },
    Scenario {
        name: "faulty-cpus",
        seed: 4,
        gpus: 0,
        more_meters: true,
        one_fault_in: Some(30),
        has_wake_step: false,
    },
    Scenario {
        name: "floor-and-traffic",
        seed: 5,
        gpus: 0,
        more_meters: false,
        one_fault_in: Some(60),
        has_wake_step: true,
    },
];

struct Replay {
    scenario: Scenario,
    simulation: Simulation,
    workload: Workload,
    random: Rng,
    /// The kind of fault that is going on, and the second at which it ends.
    fault: (u32, u64),
}

fn config() -> LedgerConfig {
    LedgerConfig {
        linger: Micros::from_secs(20),
        max_steps_per_job: 4,
        ..LedgerConfig::default()
    }
}

fn hardware(scenario: Scenario) -> Hardware {
    let hardware = Hardware {
        cpus_per_socket: 10,
        counts_traffic: scenario.has_wake_step,
        ..Hardware::default()
    };
    match scenario.has_wake_step {
        true => hardware,
        false => Hardware {
            idle_watts: [Some(42.0), Some(6.0)],
            wake_watts: [0.0; 2],
            busy_watts: [4.2, 0.35],
            traffic_watts: [0.0; 2],
            ..hardware
        },
    }
}

fn workload(seed: u64, first_id: u32) -> Workload {
    let mix = WorkloadTiming {
        between_jobs: 5_000..45_000,
        step_length: 200..50_000,
    };
    Workload::new(mix, seed, first_id)
}

impl Replay {
    fn new(scenario: Scenario) -> Self {
        let mut simulation = Simulation::new(hardware(scenario), config());
        simulation.node.devices = SimDevices::with_gpus(scenario.gpus);
        Self {
            scenario,
            simulation,
            workload: workload(scenario.seed, 100),
            random: Rng::with_seed(scenario.seed),
            fault: (0, 0),
        }
    }

    /// Runs the node for one second, and lets the ledger see it unless the exporter is down.
    fn advance(&mut self, second: u64, is_down: bool) {
        let Simulation { node, ledger, .. } = &mut self.simulation;
        let until = node.now.boot + Micros::from_secs(1);
        if second < 12 {
            node.advance(Micros::from_secs(1));
        } else {
            self.workload.run_until(node, until, |node, _| {
                if !is_down {
                    let (at, roots) = (node.now, node.roots());
                    ledger.add_cgroup_update(&CgroupUpdate { at, roots });
                }
            });
        }
        if !is_down {
            self.run_script(second);
            self.sample(second);
        }
    }

    /// One job runs three times, across the restarts, and is suspended once. A CPU goes offline.
    fn run_script(&mut self, second: u64) {
        let (simulation, job) = (&mut self.simulation, JobId(REQUEUED_JOB));
        match second {
            100 | 200 | 290 => {
                simulation.start_job(REQUEUED_JOB, SPARE_CPUS);
                simulation.start_step(REQUEUED_JOB, StepId::Batch, SPARE_CPUS, 0.8);
                if self.scenario.gpus > 0 {
                    simulation.node.devices.start(1, job, StepId::Batch, 30);
                }
            }
            190 | 280 | 490 => simulation.end_job(REQUEUED_JOB),
            320 => simulation.node.set_state(job, CgroupState::Frozen),
            335 => simulation.node.set_state(job, CgroupState::Running),
            360 | 380 => simulation.node.set_online(19, second == 380),
            _ => {}
        }
    }

    fn sample(&mut self, second: u64) {
        let random = &mut self.random;
        if (self.scenario.one_fault_in).is_some_and(|samples| random.u32(..samples) == 0) {
            self.fault = (random.u32(..10), second + [1, 1, 3, 15][random.usize(..4)]);
        }
        let fault = (second < self.fault.1).then_some(self.fault.0);
        let (more_meters, drawn) = (
            self.scenario.more_meters,
            self.simulation.node.true_energy(),
        );
        self.simulation.sample(|sample| {
            if more_meters {
                add_whole_node_meters(sample, drawn, second);
            }
            if let Some(fault) = fault {
                spoil(sample, fault);
            }
        });
    }

    fn saved_state(&self) -> Vec<u8> {
        let state = SavedState {
            journal: None,
            boot_id: None,
            cpu_model: "Simulated".into(),
            unwritten: Cow::Owned(VecDeque::new()),
            ledger: Cow::Borrowed(self.simulation.ledger.state()),
        };
        let mut text = String::new();
        state.encode(&mut Vec::new(), &mut text).unwrap();
        text.into_bytes()
    }

    fn restart_from(&mut self, state: &[u8]) {
        let state = SavedState::decode(state).unwrap();
        self.simulation.ledger = Ledger::new(config(), state.ledger.into_owned());
    }

    fn reboot(&mut self) {
        let simulation = &mut self.simulation;
        let mut state = simulation.ledger.state().clone();
        simulation.ended.extend(state.close_all());
        simulation.ledger = Ledger::new(config(), state.start_over());
        simulation.node = SimNode::boot(hardware(self.scenario), simulation.node.now.wall)
            .with_gpus(self.scenario.gpus);
        self.workload = workload(self.scenario.seed + 10, 500);
    }
}

/// RAPL's `psys` is there throughout. Cray's counter, which is preferred, appears later.
fn add_whole_node_meters(sample: &mut Sample, drawn: Microjoules, second: u64) {
    let whole = drawn + Microjoules(sample.at.boot.0 * 900);
    let mut zone = sample.zones[0];
    zone.id.meter.domain = Domain::Psys;
    zone.rating = Default::default();
    if let Some(counter) = &mut zone.counter {
        counter.value = Microjoules(whole.0 % counter.range.0);
    }
    sample.zones.push(zone);
    if second >= 230 && second.is_multiple_of(2) {
        let count = Some(DeviceValue::count(whole));
        (sample.devices).push(DeviceReading::of_whole_node(
            "cray",
            platform_rank("cray"),
            sample.at.boot,
            count,
        ));
    }
}

fn spoil(sample: &mut Sample, fault: u32) {
    let gpu = sample.devices.first_mut().and_then(|gpu| gpu.gpu.as_mut());
    match (fault, gpu) {
        (0, _) => sample.zones[0].counter = None,
        (1, _) => sample.zones[3].counter = None,
        (2, _) => sample.roots = None,
        (3, Some(gpu)) => gpu.users = None,
        (4, Some(gpu)) => {
            (gpu.users.iter_mut().flatten()).for_each(|user| user.owner = ProcessOwner::Unknown)
        }
        (5, _) => (sample.devices.iter_mut().take(1)).for_each(|device| device.value = None),
        (6, _) => sample.devices.retain(|device| device.gpu.is_some()),
        (7, _) => sample.cpus.iter_mut().for_each(|cpu| cpu.clock = None),
        (8, _) => sample.devices.clear(),
        _ => (sample.roots.iter_mut().flatten())
            .flat_map(|root| &mut root.jobs)
            .for_each(|job| job.cgroup.cpu = None),
    }
}

/// Values only, in sorted order, so that neither help texts nor the way of writing numbers count.
fn values_of(scrape: &Scrape) -> String {
    let series = scrape.series.iter();
    series
        .filter(|(name, _)| !name.starts_with("jobwatt_build_info"))
        .map(|(name, value)| format!("{name} {value}\n"))
        .collect()
}

/// Returns the scrapes and the records. With `upgrade_from`, that state replaces the replay's own
/// at the restart at `UPGRADE`.
fn play(scenario: Scenario, upgrade_from: Option<&[u8]>) -> (String, String) {
    let mut replay = Replay::new(scenario);
    let (mut scrapes, mut checksum) = (String::new(), crc32fast::Hasher::new());
    for second in 1..=SECONDS {
        let is_down = (RESTARTS.iter()).any(|&(stop, start)| second > stop && second < start);
        replay.advance(second, is_down);
        if is_down {
            continue;
        }
        let values = values_of(&replay.simulation.scrape());
        checksum.update(values.as_bytes());
        if FULL_SCRAPES.contains(&second) {
            write!(scrapes, "# The scrape at {second} s\n{values}").unwrap();
        }
        if second.is_multiple_of(20) {
            let sum = std::mem::take(&mut checksum).finalize();
            writeln!(
                scrapes,
                "# CRC-32 of each second's scrape, to {second} s: {sum}"
            )
            .unwrap();
        }
        if RESTARTS.iter().any(|&(stop, _)| second == stop) {
            let own = replay.saved_state();
            replay.restart_from(upgrade_from.filter(|_| second == UPGRADE).unwrap_or(&own));
        }
        if second == REBOOT {
            replay.reboot();
        }
    }
    let line = |ended: &EndedUsage| record::line(ended, "n01").unwrap() + "\n";
    (scrapes, replay.simulation.ended.iter().map(line).collect())
}

fn fixture(scenario: Scenario, kind: &str) -> String {
    format!("tests/fixtures/replays/{}.{kind}", scenario.name)
}

#[test]
fn scrapes_and_records_equal_the_golden_files() {
    for scenario in SCENARIOS {
        let (scrapes, records) = play(scenario, None);
        assert_golden(&fixture(scenario, "prom"), &scrapes);
        assert_golden(&fixture(scenario, "jsonl"), &records);
    }
}

fn released_states() -> impl Iterator<Item = (Scenario, Vec<u8>)> {
    let scenarios = SCENARIOS.into_iter().filter(|it| !it.has_wake_step);
    scenarios.map(|it| {
        (
            it,
            fs::read(project_file(&fixture(it, "state-v3.json"))).unwrap(),
        )
    })
}

/// Each golden file has every series that the earlier rules published from that state.
#[test]
fn a_released_state_opens_with_every_value_that_it_had() {
    for (scenario, state) in released_states() {
        let mut replay = Replay::new(scenario);
        replay.restart_from(&state);
        let ledger = replay.simulation.ledger.snapshot();
        let values = values_of(&Scrape::of(&snapshot(ledger, Vec::new())));
        let expected =
            fs::read_to_string(project_file(&fixture(scenario, "state-v3.prom"))).unwrap();
        assert!(expected.contains("jobwatt_job_energy_joules_total"));
        for line in expected.lines() {
            assert!(
                values.lines().any(|it| it == line),
                "{}: {line}",
                scenario.name
            );
        }
    }
}

/// The earlier version divided RAPL's energy by other rules, so the shares differ. But they balance
/// at every scrape, and everything that does not follow from them is the same.
#[test]
fn a_node_that_is_upgraded_in_mid_job_loses_nothing() {
    let follows_from_the_split = Regex::new(
        "^#|^jobwatt_((job|step)_power|(job|step|node)_(energy|platform_estimate|earlier_runs))|floor|clock_(exponent|curve)",
    )
    .unwrap();
    // That version did not count these, so they lack what came before the upgrade.
    let new = ["_gpus_used", "_gpu_memory_peak", "_wasted_energy"];
    let is_new = |line: &str| new.iter().any(|name| line.contains(name));
    let rest_of = |(scrapes, records): (String, String)| {
        let lines = scrapes
            .lines()
            .filter(|it| !follows_from_the_split.is_match(it) && !is_new(it));
        let without_shares = |line: &str| {
            let mut record: serde_json::Value = serde_json::from_str(line).unwrap();
            for share in [
                "/energy_joules",
                "/average_watts",
                "/platform_estimate/energy_joules",
            ] {
                record.pointer_mut(share).map(serde_json::Value::take);
            }
            (record.as_object_mut().unwrap()).retain(|name, _| !name.ends_with("_waste_joules"));
            record.to_string()
        };
        Vec::from_iter((lines.map(String::from)).chain(records.lines().map(without_shares)))
    };
    for (scenario, state) in released_states() {
        let [upgraded, restarted] = [Some(&state[..]), None].map(|it| rest_of(play(scenario, it)));
        assert_eq!(upgraded.len(), restarted.len());
        (upgraded.iter().zip(&restarted)).for_each(|(a, b)| assert_eq!(a, b, "{}", scenario.name));
    }
}
