//! Measures how much of a node's active energy (that above its floor) is charged to the wrong job,
//! by jobwatt and by three simpler ways of sharing, the *baselines*. It runs random mixes of jobs
//! on a simulated node, where the true energy of each job is known. Unlike the measured tables, it
//! has jobs that share cores, span sockets and come in bursts.

mod mix;
mod physics;
mod probes;

use fastrand::Rng;
use jobwatt::internals::schedule::SampleSchedule;
use jobwatt::internals::{
    CgroupUpdate, Consumer, Ledger, LedgerConfig, LedgerState, Micros, SamplingMode,
};

use mix::{JobMix, MixFeatures, SYSTEM, UNALLOCATED};
use physics::{CORES, CORES_PER_SOCKET, CPUS, NodePhysics, SlicePower, Thread, socket_of};
use probes::{Sensors, SimulatedProbes};

/// The aim for jobwatt's error, as a fraction of the error of sharing by CPU time.
const TARGET: f64 = 0.25;
/// The tests fail above this fraction, which is just over what is reached.
const REGRESSION_LIMIT: f64 = 0.31;
/// The same for the error that includes the floor's.
const REGRESSION_LIMIT_WITH_FLOOR: f64 = 0.34;
/// A node learns for this long, and is then scored for as long again.
const SECONDS: usize = 900;
const SLICES_A_SECOND: usize = 8;
/// A node is idle between its boot and its first job.
const IDLE_SECONDS: f64 = 15.0;
const MIXES: u64 = 100;
const MIXES_OF_ONE_FEATURE: u64 = 20;

const INTEL: Sensors = Sensors {
    core_meters: false,
    cpu_clocks: true,
    step_clocks: true,
    traffic: false,
};
const AMD: Sensors = Sensors {
    core_meters: true,
    ..INTEL
};

/// The percentage of the active energy that is misplaced by jobwatt's split of it, by jobwatt with
/// the error of its floor counted in, and by each baseline: sharing by CPU time, sharing by
/// allocated CPUs, and charging every job for the whole node.
type MisplacedPercent = [f64; 5];

/// What jobwatt's result is compared with. Each list has joules by payer, which is a job, `SYSTEM`
/// or `UNALLOCATED`.
#[derive(Default)]
struct Reference {
    /// The true active energy.
    active: Vec<f64>,
    /// The true idle energy of the CPUs that the payer held. The baselines are assumed to know it.
    idle: Vec<f64>,
    /// The active energy that each baseline charges.
    baselines: [Vec<f64>; 3],
}

impl Reference {
    /// Adds one slice of time, in which each payer truly drew `watts` above the floor.
    fn add(&mut self, mix: &JobMix, power: &SlicePower, threads: &[Thread], watts: &[f64]) {
        let all = [&mut self.active, &mut self.idle].into_iter();
        all.chain(&mut self.baselines)
            .for_each(|joules| joules.resize(mix.payers, 0.0));
        let seconds = 1.0 / SLICES_A_SECOND as f64;
        let active = watts.iter().sum::<f64>() * seconds;
        (self.active.iter_mut().zip(watts)).for_each(|(joules, watts)| *joules += watts * seconds);

        let mut holders = [0_u32; CPUS];
        (mix.jobs.iter().flat_map(|job| &job.held)).for_each(|&cpu| holders[cpu] += 1);
        let idle = power.base.map(|[package, dram]| (package + dram) * seconds);
        let idle = |cpu| idle[socket_of(cpu)] / (CPUS / CORES * CORES_PER_SOCKET) as f64;
        let free = (0..CPUS).filter(|&cpu| holders[cpu] == 0);
        self.idle[UNALLOCATED] += free.map(idle).sum::<f64>();

        let [by_time, by_cpus, whole_node] = &mut self.baselines;
        let busy: f64 = threads.iter().map(|thread| thread.busy).sum();
        (threads.iter()).for_each(|thread| by_time[thread.payer] += active * thread.busy / busy);
        let allocated: u32 = holders.iter().sum();
        for job in &mix.jobs {
            let share = |&cpu: &usize| idle(cpu) / f64::from(holders[cpu]);
            self.idle[job.payer] += job.held.iter().map(share).sum::<f64>();
            by_cpus[job.payer] += active * job.held.len() as f64 / f64::from(allocated);
            whole_node[job.payer] += active;
        }
    }

    /// Adds up what payers were charged beyond their true energy. `jobwatt` has each payer's active
    /// and idle joules.
    fn misplaced(&self, jobwatt: &[[f64; 2]]) -> MisplacedPercent {
        let excess = |charged: &[f64]| {
            let excesses = charged
                .iter()
                .zip(&self.active)
                .map(|(charged, truth)| (charged - truth).max(0.0));
            100.0 * excesses.sum::<f64>() / self.active.iter().sum::<f64>()
        };
        // The baselines divide the true active energy, so jobwatt's shares are scaled to that too.
        let all_active: f64 = jobwatt.iter().map(|[active, _]| active).sum();
        let factor = self.active.iter().sum::<f64>() / all_active;
        let split = Vec::from_iter(jobwatt.iter().map(|[active, _]| active * factor));
        let bills = jobwatt.iter().zip(&self.idle);
        let with_floor = Vec::from_iter(bills.map(|([active, idle], truth)| active + idle - truth));
        let [by_time, by_cpus, whole_node] = &self.baselines;
        [&split, &with_floor, by_time, by_cpus, whole_node].map(|joules| excess(joules))
    }
}

fn simulate(
    mode: SamplingMode,
    sensors: Sensors,
    features: MixFeatures,
    idle_seconds: f64,
    seed: u64,
) -> MisplacedPercent {
    let mut random = Rng::with_seed(seed);
    let physics = NodePhysics::draw(&mut random, !sensors.core_meters);
    let mut mix = JobMix::new(features, random.u64(..), idle_seconds);
    let mut probes = SimulatedProbes::new(mode, sensors, random.u64(..));
    let config = LedgerConfig {
        interval: mode.interval(),
        linger: Micros::from_secs(2 * SECONDS as u64),
        ..LedgerConfig::default()
    };
    let (mut ledger, mut reference) = (
        Ledger::new(config, LedgerState::default()),
        Reference::default(),
    );
    let mut schedule = SampleSchedule::new(mode);
    let sample_if_due = |probes: &mut SimulatedProbes,
                         mix: &JobMix,
                         ledger: &mut Ledger,
                         schedule: &mut SampleSchedule| {
        let at = probes.moment();
        if at.boot >= schedule.next_sample() {
            ledger.add_sample(&probes.sample(&mix.jobs));
            schedule.note_sample(schedule.kind_at(at.boot), at, at.boot);
        }
    };
    sample_if_due(&mut probes, &mix, &mut ledger, &mut schedule);
    let mut charged_while_learning = Vec::new();
    for slice in 1..=2 * SECONDS * SLICES_A_SECOND {
        let now = slice as f64 / SLICES_A_SECOND as f64;
        mix.schedule(now);
        if probes.follow_jobs(&mix.jobs) {
            let (at, roots) = (probes.moment(), probes.roots(&mix.jobs, false));
            ledger.add_cgroup_update(&CgroupUpdate { at, roots });
            if let Some(change) = ledger.significant_change() {
                schedule.note_change(change, ledger.is_node_shared(), at.boot);
            }
            sample_if_due(&mut probes, &mix, &mut ledger, &mut schedule);
        }
        let (threads, mut watts) = (mix.threads(now), vec![0.0; mix.payers]);
        let draw = physics.run(&threads, &mut watts);
        probes.pass(1.0 / SLICES_A_SECOND as f64, &threads, &draw);
        reference.add(&mix, &draw, &threads, &watts);
        sample_if_due(&mut probes, &mix, &mut ledger, &mut schedule);
        if slice == SECONDS * SLICES_A_SECOND {
            charged_while_learning = charged(&ledger, mix.payers);
            reference = Reference::default();
        }
    }
    let mut joules = charged(&ledger, mix.payers);
    (joules.iter_mut().zip(charged_while_learning))
        .for_each(|(all, before)| *all = [all[0] - before[0], all[1] - before[1]]);
    reference.misplaced(&joules)
}

/// The active and the idle joules that jobwatt publishes for each payer.
fn charged(ledger: &Ledger, payers: usize) -> Vec<[f64; 2]> {
    let (snapshot, mut joules) = (ledger.snapshot(), vec![[0.0; 2]; payers]);
    for job in &snapshot.jobs {
        for parts in job.usage.total.rapl.energy.by_domain().iter().flatten() {
            joules[job.id.0 as usize][0] += parts.active.joules();
            joules[job.id.0 as usize][1] += parts.idle.joules();
        }
    }
    // The system holds no CPU, and nothing runs on those that are unallocated.
    for (consumer, payer, part) in [
        (Consumer::System, SYSTEM, 0),
        (Consumer::Unidentified, SYSTEM, 0),
        (Consumer::Unallocated, UNALLOCATED, 1),
    ] {
        let energy = snapshot.consumers[consumer as usize].rapl_by_domain;
        joules[payer][part] += energy.iter().flatten().map(|e| e.joules()).sum::<f64>();
    }
    joules
}

/// Prints the mean errors as a table row, and returns jobwatt's two as fractions of that of sharing
/// by CPU time.
fn row(name: &str, results: &[MisplacedPercent]) -> [f64; 2] {
    let mean = |model: usize| results.iter().map(|r| r[model]).sum::<f64>() / results.len() as f64;
    let [ours, with_floor, by_time, by_cpus, whole_node] = [0, 1, 2, 3, 4].map(mean);
    let (worst, ratio) = (
        results.iter().map(|r| r[0]).fold(0.0, f64::max),
        ours / by_time,
    );
    println!(
        "| {name} | {ours:.1} ({worst:.1}) | {with_floor:.1} | {by_time:.1} | {by_cpus:.1} | {whole_node:.0} | {ratio:.2} |"
    );
    [ratio, with_floor / by_time]
}

/// Prints the table, and returns whether the result is good enough. Only a benchmark has all rows.
pub fn run(mode: SamplingMode, seed: u64, is_benchmark: bool) -> bool {
    let first = seed * MIXES;
    let random_mixes = |sensors, idle_seconds| -> Vec<_> {
        let features = |seed: u64| MixFeatures::draw(&mut Rng::with_seed(!seed));
        let mix = |seed| simulate(mode, sensors, features(seed), idle_seconds, seed);
        (first..first + MIXES).map(mix).collect()
    };
    println!(
        "| Trials | jobwatt | With its floor's error | CPU time | Allocated CPUs | Whole node | jobwatt ÷ CPU time |"
    );
    println!("|---|---|---|---|---|---|---|");
    let [intel, amd] = [INTEL, AMD].map(|sensors| random_mixes(sensors, IDLE_SECONDS));
    let [ratio, ratio_with_floor] = row("**All**", &[&intel[..], &amd].concat());
    row("Intel", &intel);
    row("AMD, with core meters", &amd);

    if is_benchmark {
        let with_traffic = Sensors {
            traffic: true,
            ..INTEL
        };
        row(
            "Intel, with memory traffic",
            &random_mixes(with_traffic, IDLE_SECONDS),
        );
        let cpu_clocks = Sensors {
            step_clocks: false,
            ..INTEL
        };
        let no_clocks = Sensors {
            cpu_clocks: false,
            ..cpu_clocks
        };
        row(
            "Intel, without each step's clock rate",
            &random_mixes(cpu_clocks, IDLE_SECONDS),
        );
        row(
            "Intel, without any clock rate",
            &random_mixes(no_clocks, IDLE_SECONDS),
        );
        row("Intel, never seen asleep", &random_mixes(INTEL, 0.0));
        let plain = MixFeatures::default();
        for (name, sensors, features) in [
            (
                "Intel, jobs differ only in their code",
                INTEL,
                MixFeatures {
                    hot_and_cool: true,
                    ..plain
                },
            ),
            (
                "AMD, jobs differ only in their code",
                AMD,
                MixFeatures {
                    hot_and_cool: true,
                    ..plain
                },
            ),
            (
                "Intel, jobs differ only in clock rate",
                INTEL,
                MixFeatures {
                    clocks: true,
                    ..plain
                },
            ),
            (
                "Intel, jobs differ only in SMT",
                INTEL,
                MixFeatures { smt: true, ..plain },
            ),
        ] {
            let mix = |seed| simulate(mode, sensors, features, IDLE_SECONDS, seed);
            row(
                name,
                &(first..first + MIXES_OF_ONE_FEATURE)
                    .map(mix)
                    .collect::<Vec<_>>(),
            );
        }
    }
    if ratio > TARGET {
        println!("\nThe target of {TARGET} is missed.");
    }
    let limit = if is_benchmark {
        TARGET
    } else {
        REGRESSION_LIMIT
    };
    ratio <= limit && ratio_with_floor <= REGRESSION_LIMIT_WITH_FLOOR
}
