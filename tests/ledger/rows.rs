//! The journal's rows: they add up to the meters and to the records, and follow the wall clock.

use std::collections::BTreeMap;

use jobwatt::internals::StepId::{Batch, Numbered};
use jobwatt::internals::{
    CgroupUpdate, Consumer, CpuSet, EndedUsage, Hardware, JobId, Kilohertz, Ledger, LedgerState,
    MeterKind, Microjoules, Micros, NodeRow, OpenRows, RootReading, RowOutput, RunRow, Sample,
    SimNode, Slot, Sluid, StepId, StepLoad, UnixMicros,
};
use proptest::prelude::*;

use super::properties::{self, Event, seeded};
use crate::support::journal::{measured, node_energy, run_energy};
use crate::support::simulation::{BOOT_TIME, Simulation, known_idle, plain_hardware};

struct NodeWithRows {
    sim: Simulation,
    rows: OpenRows,
    out: Vec<RowOutput>,
}

impl NodeWithRows {
    /// The first sample is 1 s into a quarter hour.
    fn on(node: SimNode) -> Self {
        let (ledger, ended) = (
            Ledger::new(known_idle(), LedgerState::default()),
            Vec::new(),
        );
        let mut node = Self {
            sim: Simulation {
                node,
                ledger,
                ended,
            },
            rows: OpenRows::default(),
            out: Vec::new(),
        };
        node.pass(1);
        node
    }

    fn plain() -> Self {
        Self::on(SimNode::boot(plain_hardware(1), BOOT_TIME))
    }

    fn sample(&mut self, spoil: impl FnOnce(&mut Sample)) {
        self.sim.sample(spoil);
        let ended = std::mem::take(&mut self.sim.ended);
        (self.out).extend(self.rows.advance(self.sim.ledger.state(), &ended));
    }

    fn pass(&mut self, seconds: u64) {
        self.sim.node.advance(Micros::from_secs(seconds));
        self.sample(|_| {});
    }

    fn run(&mut self, seconds: u64) {
        (0..seconds).for_each(|_| self.pass(1));
    }

    fn restart(&mut self) {
        let state = self.sim.saved_state();
        let saved = rmp_serde::to_vec(&self.rows).unwrap();
        self.rows = (rmp_serde::from_slice::<OpenRows>(&saved).unwrap()).resume(&state);
        self.sim.ledger = Ledger::new(known_idle(), state);
    }

    fn close(&mut self) {
        self.out.extend(self.rows.close());
    }

    fn runs(&self) -> impl Iterator<Item = &RunRow> {
        self.out.iter().filter_map(|it| match it {
            RowOutput::Run(row) => Some(row),
            _ => None,
        })
    }

    fn nodes(&self) -> impl Iterator<Item = &NodeRow> {
        self.out.iter().filter_map(|it| match it {
            RowOutput::Node(row) => Some(row),
            _ => None,
        })
    }

    fn ended(&self) -> impl Iterator<Item = &EndedUsage> {
        self.out.iter().filter_map(|it| match it {
            RowOutput::Ended(_, ended) => Some(&**ended),
            _ => None,
        })
    }

    fn energy(&self) -> Microjoules {
        (self
            .runs()
            .map(run_energy)
            .chain(self.nodes().map(node_energy)))
        .sum()
    }

    /// Each row's start and end in seconds since boot, and its joules.
    fn run_table(&self) -> Vec<(i64, i64, f64)> {
        let line = |row: &RunRow| (second(row.from), second(row.to), joules(run_energy(row)));
        self.runs().map(line).collect()
    }

    fn node_table(&self) -> Vec<(i64, i64, f64)> {
        let line = |row: &NodeRow| (second(row.from), second(row.to), joules(node_energy(row)));
        self.nodes().map(line).collect()
    }
}

/// A RAPL counter rises in steps of 61 µJ.
fn joules(energy: Microjoules) -> f64 {
    (energy.joules() * 1e3).round() / 1e3
}

fn second(time: UnixMicros) -> i64 {
    (time.0 as i64 - BOOT_TIME.0 as i64) / 1_000_000
}

#[test]
fn an_interval_over_a_quarter_hours_end_is_divided_over_the_time_that_each_run_was_alive() {
    let mut node = NodeWithRows::plain();
    node.run(889);
    node.sim.node.advance(Micros::from_secs(8));
    // The job holds half of the idle 40 W.
    node.sim.start_job(1, "0-1");
    node.pass(12);
    node.sim.node.advance(Micros::from_secs(1));
    node.sim.end_job(1);
    node.pass(1);
    assert_eq!(node.run_table(), [(898, 900, 40.0), (900, 911, 220.0)]);
    // The node's 560 J of those 20 s are divided evenly.
    assert_eq!(node.node_table(), [(1, 900, 889.0 * 40.0 + 280.0)]);
    assert!(matches!(node.out.last(), Some(RowOutput::Ended(run, _)) if second(run.start) == 898));
    let row = node.runs().last().unwrap().usage;
    assert_eq!(
        (row.cpus, row.elapsed, row.dram),
        (2, Micros::from_secs(11), None)
    );
}

#[test]
fn hours_without_jobwatt_get_their_own_rows_and_count_as_unmeasured() {
    let mut node = NodeWithRows::plain();
    node.sim.start_job(1, "0");
    node.sim.start_step(1, Batch, "0", 0.5);
    node.run(9);
    node.restart();
    node.pass(3 * 3_600 - 10);
    assert_eq!((node.runs().count(), node.nodes().count()), (12, 12));
    let whole = Micros::from_secs(900);
    for (run, own) in node.runs().zip(node.nodes()).skip(1) {
        assert_eq!(
            [run.usage.elapsed, run.usage.rapl_unmeasured, own.unmeasured],
            [whole; 3]
        );
        assert_eq!(run.usage.cpu.unwrap().total.seconds().round(), 450.0);
    }
}

#[test]
fn without_rapl_all_time_is_unmeasured_and_no_energy_is_zero() {
    let mut node = NodeWithRows::on(SimNode::boot(
        Hardware {
            idle_watts: [None; 2],
            ..plain_hardware(1)
        },
        BOOT_TIME,
    ));
    node.run(10);
    node.close();
    let row = node.nodes().next().unwrap();
    assert_eq!(
        (row.unmeasured.seconds(), row.unallocated),
        (10.0, Default::default())
    );
}

#[test]
fn a_step_of_the_clock_moves_the_rows_and_spreads_no_energy() {
    const YEAR_2099: i64 = 4_070_908_800 - 1_800_000_000;
    for to in [3_700, -1_700, YEAR_2099, 100 - 1_800_000_000] {
        let mut node = NodeWithRows::plain();
        node.run(10);
        node.sim.node.now.wall.0 = BOOT_TIME.0.strict_add_signed(to * 1_000_000);
        node.run(5);
        node.close();
        assert_eq!(node.node_table(), [(1, 11, 400.0), (to, to + 5, 200.0)]);
        let skipped = Vec::from_iter(node.nodes().map(|row| row.skipped.seconds() as i64));
        assert_eq!(skipped, [0, (to - 11).max(0)]);
    }
}

#[test]
fn a_clock_that_jumps_at_every_sample_makes_few_rows() {
    let mut node = NodeWithRows::plain();
    node.sim.start_job(1, "0");
    for second in 0..1_700 {
        node.sim.node.now.wall = UnixMicros::from_secs([0, 4_070_908_800][second % 2]);
        node.pass(1);
    }
    node.close();
    assert!(node.out.len() <= 32, "{}", node.out.len());
    assert_eq!(joules(node.energy()), 1_700.0 * 40.0);
}

#[test]
fn rows_that_begin_late_leave_out_what_was_counted_before() {
    let mut node = NodeWithRows::plain();
    node.sim.start_job(1, "0");
    node.sim.run(100.0);
    node.rows = OpenRows::starting_at(node.sim.ledger.state());
    node.run(10);
    node.close();
    assert_eq!(node.run_table(), [(101, 111, 100.0)]);
    assert_eq!(node.node_table(), [(101, 111, 300.0)]);
}

#[test]
fn a_flood_of_steps_makes_one_record_for_each_quarter_hour_and_keeps_their_usage() {
    for (seconds, records) in [(1, 2), (3, 202)] {
        let mut node = NodeWithRows::plain();
        node.sim.start_job(1, "0");
        for step in 0..1_500 / seconds {
            node.sim.start_step(1, Numbered(step), "0", 1.0);
            node.run(seconds.into());
            node.sim.end_step(1, Numbered(step));
            if step == 100 {
                node.pass(0);
                node.restart();
            }
        }
        node.sim.end_job(1);
        node.pass(1);
        let (steps, job): (Vec<_>, Vec<_>) = node.ended().partition(|it| it.step.is_some());
        let merged = steps
            .iter()
            .filter(|it| it.step == Some(StepId::Other) && it.folded);
        assert_eq!((steps.len(), merged.count()), (records, 2));
        let cpu = |ended: &&EndedUsage| ended.usage.cpu.unwrap().total;
        assert_eq!(steps.iter().map(cpu).sum::<Micros>(), cpu(&job[0]));
    }
}

#[derive(Clone, Debug)]
enum RowEvent {
    Ledger(Event),
    UseGpu(u32, usize),
    Down(u64),
    SetClock(i64),
    Stall,
    Stop,
    /// Samples without cgroups, for this many seconds.
    NoCgroups(u64),
}

fn row_event() -> impl Strategy<Value = RowEvent> {
    prop_oneof![
        40 => properties::event(2).prop_map(RowEvent::Ledger),
        3 => (0..4_u32, 0..2_usize).prop_map(|(job, gpu)| RowEvent::UseGpu(job, gpu)),
        1 => (900..9_000_u64).prop_map(RowEvent::Down),
        1 => prop_oneof![-3_000..3_000_i64, -100_000_000..100_000_000_000_i64].prop_map(RowEvent::SetClock),
        1 => Just(RowEvent::Stall),
        1 => Just(RowEvent::Stop),
        1 => (1..90_u64).prop_map(RowEvent::NoCgroups),
    ]
}

/// Gives each job a SLUID, by which alone job 3 is known. A second slurmd runs job 0 as well.
fn with_two_slurmds(roots: &mut Vec<RootReading>) {
    let mut second = roots[0].clone();
    second.key.0 += 1_000_000;
    second.jobs.retain(|job| job.id == Some(JobId(0)));
    for job in &mut second.jobs {
        job.cgroup.key.0 += 1_000_000;
        (job.steps.iter_mut()).for_each(|step| step.cgroup.key.0 += 1_000_000);
    }
    roots.push(second);
    for job in roots.iter_mut().flat_map(|root| &mut root.jobs) {
        job.sluid = Sluid::parse(&format!("s{:013}", job.cgroup.key.0));
        job.id = job.id.filter(|id| id.0 != 3);
    }
}

fn play(events: &[RowEvent]) -> NodeWithRows {
    let hardware = Hardware {
        cpus_per_socket: 4,
        ..Hardware::default()
    };
    let mut node = NodeWithRows::on(SimNode::boot(hardware, BOOT_TIME).with_gpus(2));
    let cpus = |mask: u8| CpuSet::from_iter((0..8).filter(|cpu| mask >> cpu & 1 == 1));
    let ending = (0..4).map(Event::EndJob).chain([Event::Sample(Vec::new())]);
    for event in events.iter().cloned().chain(ending.map(RowEvent::Ledger)) {
        let sim = &mut node.sim.node;
        match event {
            RowEvent::Ledger(Event::StartJob(job, mask)) => {
                sim.end_job(JobId(job));
                sim.start_job(JobId(job), &cpus(mask));
            }
            RowEvent::Ledger(Event::StartStep(job, step, mask, busy)) => {
                let (cpus, clock) = (cpus(mask), Kilohertz(2_500_000));
                sim.start_step(JobId(job), step, StepLoad { cpus, busy, clock });
            }
            RowEvent::Ledger(Event::EndStep(job, step)) => sim.end_step(JobId(job), step),
            RowEvent::Ledger(Event::EndJob(job)) => _ = sim.end_job(JobId(job)),
            RowEvent::Ledger(Event::SetState(job, state)) => sim.set_state(JobId(job), state),
            RowEvent::Ledger(Event::SetOnline(cpu, online)) => sim.set_online(cpu, online),
            RowEvent::Ledger(Event::Wait(millis)) => sim.advance(Micros::from_millis(millis)),
            RowEvent::Ledger(Event::CgroupUpdate) => {
                let (at, mut roots) = (sim.now, sim.roots());
                with_two_slurmds(&mut roots);
                (node.sim.ledger).add_cgroup_update(&CgroupUpdate { at, roots });
            }
            RowEvent::Ledger(Event::Sample(faults)) => {
                sim.advance(Micros::from_millis(100));
                node.sample(|sample| {
                    with_two_slurmds(sample.roots.as_mut().unwrap());
                    (faults.iter()).for_each(|&fault| properties::spoil(sample, fault));
                });
            }
            RowEvent::Ledger(Event::Restart) | RowEvent::Stop | RowEvent::Down(_) => {
                sim.advance(Micros::from_millis(100));
                node.sample(|sample| with_two_slurmds(sample.roots.as_mut().unwrap()));
                match event {
                    RowEvent::Stop => node.close(),
                    RowEvent::Down(seconds) => node.sim.node.advance(Micros::from_secs(seconds)),
                    _ => {}
                }
                node.restart();
            }
            RowEvent::UseGpu(job, gpu) => sim.devices.start(gpu, JobId(job), Batch, 70),
            RowEvent::SetClock(millis) => {
                sim.now.wall.0 = sim.now.wall.0.strict_add_signed(millis * 1_000);
            }
            RowEvent::Stall => node.sim.ledger.note_stall(),
            RowEvent::NoCgroups(seconds) => {
                for _ in 0..seconds.div_ceil(10) {
                    node.sim.node.advance(Micros::from_secs(10));
                    node.sample(|sample| sample.roots = None);
                }
            }
        }
    }
    node.close();
    node
}

/// Each run's rows come before its record, and add up to it.
fn assert_rows_add_up_to_records(out: &[RowOutput]) {
    let mut open = BTreeMap::<_, Vec<&RunRow>>::new();
    for output in out {
        let (run, ended) = match output {
            RowOutput::Run(row) => {
                open.entry(&row.run.sluid).or_default().push(row);
                continue;
            }
            RowOutput::Ended(run, ended) if ended.step.is_none() => (run, ended),
            _ => continue,
        };
        let rows = open.remove(&run.sluid).unwrap_or_default();
        assert!(rows.iter().all(|row| row.run.is_same_run(run)));
        let sum = |of: fn(&RunRow) -> Option<u64>| rows.iter().filter_map(|it| of(it)).sum::<u64>();
        let energy = |kind| ended.usage.energy(kind).unwrap_or_default().0;
        let cpu = ended.usage.cpu.unwrap_or_default();
        let in_rows = [
            sum(|row| Some(run_energy(row).0)),
            sum(|row| Some(row.usage.gpu?.0)),
            sum(|row| Some(row.usage.platform?.0)),
            sum(|row| Some(row.usage.cpu?.total.0)),
            sum(|row| Some(row.usage.cpu?.system.0)),
            sum(|row| Some(row.usage.elapsed.0)),
            sum(|row| Some(row.usage.rapl_unmeasured.0)),
            sum(|row| Some(row.usage.estimated.0)),
            sum(|row| Some(row.usage.cpu_waste?.0)),
            sum(|row| Some(row.usage.gpu_waste?.0)),
        ];
        let in_record = [
            energy(MeterKind::Rapl) + energy(MeterKind::Gpu),
            energy(MeterKind::Gpu),
            energy(MeterKind::Platform),
            cpu.total.0,
            cpu.system.0,
            ended.elapsed.0,
            ended.usage.rapl.unmeasured.0,
            ended.unwatched.0,
            ended.usage.cpu_waste.unwrap_or_default().0,
            ended.usage.gpu_waste().unwrap_or_default().0,
        ];
        properties::assert_waste_is_a_part_of_the_energy(&ended.usage);
        assert_eq!(in_rows, in_record, "{rows:#?} {ended:#?}");
    }
    assert!(open.is_empty(), "{open:?}");
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn rows_add_up_to_the_meters_and_the_records(
        events in proptest::collection::vec(row_event(), 1..120),
    ) {
        let node = play(&events);
        let ledger = node.sim.ledger.snapshot();
        prop_assert_eq!(node.energy(), measured(&ledger));
        assert_rows_add_up_to_records(&node.out);

        let of_runs = node.runs().filter_map(|row| row.usage.platform);
        let overhead = node.nodes().flat_map(|it| [it.system, it.unallocated, it.unidentified]);
        let charged = |it: Consumer| ledger.consumers[it as usize].energy[MeterKind::Platform];
        prop_assert_eq!(
            of_runs.chain(overhead.filter_map(|it| it.platform)).sum::<Microjoules>(),
            Consumer::ALL.into_iter().filter_map(charged).sum::<Microjoules>()
        );

        let of_node = || node.nodes().map(|row| (row.from, row.to));
        for (from, to) in of_node().chain(node.runs().map(|row| (row.from, row.to))) {
            prop_assert!(from <= to && to <= Slot::containing(from).next().start());
        }
        // The node's rows leave no gap that `skipped` does not explain.
        for (before, row) in node.nodes().zip(node.nodes().skip(1)) {
            prop_assert_eq!(row.from.since(before.to), row.skipped);
        }
        if !events.iter().any(|event| matches!(event, RowEvent::SetClock(_))) {
            let covered: Micros = of_node().map(|(from, to)| to.since(from)).sum();
            prop_assert_eq!(covered, node.sim.node.now.boot - Micros::from_secs(1));
        }
    }
}
