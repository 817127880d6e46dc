//! For any mix of jobs, wraps, restarts and read errors, the shares add up to the meters and no
//! counter falls.

use std::collections::BTreeMap;

use jobwatt::internals::{
    CgroupState, Consumer, CpuSet, Domain, EndedUsage, Hardware, JobId, Kilohertz, Ledger,
    LedgerConfig, LedgerSnapshot, MeterKind, Microjoules, Micros, Microwatts, Sample, StepId,
    StepLoad, Usage,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::scrape::{Scrape, snapshot};
use crate::support::simulation::Simulation;

const CPUS: u32 = 8;

#[derive(Clone, Debug)]
pub enum Event {
    StartJob(u32, u8),
    StartStep(u32, StepId, u8, f64),
    EndStep(u32, StepId),
    EndJob(u32),
    SetState(u32, CgroupState),
    SetOnline(u32, bool),
    Wait(u64),
    CgroupUpdate,
    Sample(Vec<(Fault, usize, u64)>),
    Restart,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    ZoneUnread,
    ZoneMissing,
    ZoneGarbled,
    CgroupsUnread,
    CounterUnread,
    CounterGarbled,
    StepUnlisted,
    JobUnnamed,
    Unconfined,
    BusyUnread,
    BusyGarbled,
    ClockGarbled,
    TopologyUnknown,
    TrafficGarbled,
    TrafficUnread,
}

fn fault() -> impl Strategy<Value = (Fault, usize, u64)> {
    use Fault::*;
    let kinds = vec![
        ZoneUnread,
        ZoneMissing,
        ZoneGarbled,
        CgroupsUnread,
        CounterUnread,
        CounterGarbled,
        StepUnlisted,
        JobUnnamed,
        Unconfined,
        BusyUnread,
        BusyGarbled,
        ClockGarbled,
        TopologyUnknown,
        TrafficGarbled,
        TrafficUnread,
    ];
    let value = (any::<u64>(), 0..64_u32).prop_map(|(bits, shift)| bits >> shift);
    (proptest::sample::select(kinds), 0..1_000_usize, value)
}

pub fn event(most_faults: usize) -> impl Strategy<Value = Event> {
    let job = || 0..4_u32;
    let step = || {
        let named = proptest::sample::select(vec![StepId::Batch, StepId::Extern, StepId::Other]);
        prop_oneof![named, (0..4_u32).prop_map(StepId::Numbered)]
    };
    let state = proptest::sample::select(vec![
        CgroupState::Running,
        CgroupState::Frozen,
        CgroupState::Empty,
    ]);
    prop_oneof![
        3 => (job(), 1..=255_u8).prop_map(|(job, cpus)| Event::StartJob(job, cpus)),
        6 => (job(), step(), 1..=255_u8, 0.0..1.0).prop_map(|(j, s, c, b)| Event::StartStep(j, s, c, b)),
        3 => (job(), step()).prop_map(|(job, step)| Event::EndStep(job, step)),
        1 => job().prop_map(Event::EndJob),
        1 => (job(), state).prop_map(|(job, state)| Event::SetState(job, state)),
        1 => (1..CPUS, any::<bool>()).prop_map(|(cpu, online)| Event::SetOnline(cpu, online)),
        6 => (1..3_000_u64).prop_map(Event::Wait),
        // Long enough to wrap a counter, or to be too long to measure.
        2 => (100_000..700_000_u64).prop_map(Event::Wait),
        3 => Just(Event::CgroupUpdate),
        8 => proptest::collection::vec(fault(), 0..=most_faults).prop_map(Event::Sample),
        1 => Just(Event::Restart),
    ]
}

pub fn spoil(sample: &mut Sample, (fault, pick, value): (Fault, usize, u64)) {
    let zones = sample.zones.len().max(1);
    let zone = sample.zones.get_mut(pick % zones);
    let cpus = sample.cpus.len();
    let cpu = &mut sample.cpus[pick % cpus];
    let mut root = sample.roots.as_mut().map(|roots| &mut roots[0]);
    let mut counters = Vec::new();
    if let Some(root) = &mut root {
        let jobs = root.jobs.len().max(1);
        match (fault, root.jobs.get_mut(pick % jobs)) {
            (Fault::StepUnlisted, Some(job)) => _ = job.steps.pop(),
            (Fault::JobUnnamed, Some(job)) => job.id = None,
            (Fault::Unconfined, Some(job)) => job.cgroup.cpus = None,
            _ => {}
        }
        counters.push(&mut root.cpu);
        for job in &mut root.jobs {
            counters.push(&mut job.cgroup.cpu);
            counters.extend(job.steps.iter_mut().map(|step| &mut step.cgroup.cpu));
        }
    }
    let count = counters.len().max(1);
    match (fault, zone, counters.get_mut(pick % count)) {
        (Fault::ZoneUnread, Some(zone), _) => zone.counter = None,
        (Fault::ZoneGarbled, Some(zone), _) => {
            zone.counter.iter_mut().for_each(|c| c.value.0 = value)
        }
        (Fault::ZoneMissing, Some(_), _) => _ = sample.zones.remove(pick % zones),
        (Fault::CounterUnread, _, Some(counter)) => **counter = None,
        (Fault::CounterGarbled, _, Some(Some(time))) => time.total.0 = value,
        (Fault::CgroupsUnread, ..) => sample.roots = None,
        (Fault::BusyUnread, ..) => cpu.busy = None,
        (Fault::BusyGarbled, ..) => cpu.busy = Some(Micros(value)),
        (Fault::ClockGarbled, ..) => cpu.clock = Some(Kilohertz(value)),
        (Fault::TopologyUnknown, ..) => cpu.package = None,
        (Fault::TrafficGarbled, ..) => {
            let rates = sample.traffic.iter_mut().flat_map(|socket| {
                let jobs = socket.by_job.iter_mut().map(|(_, bytes)| bytes);
                jobs.chain([&mut socket.total])
            });
            rates
                .skip(pick % 5)
                .take(1)
                .for_each(|bytes| *bytes = value);
        }
        (Fault::TrafficUnread, ..) => {
            (sample.traffic.iter_mut()).for_each(|it| _ = it.by_job.pop())
        }
        _ => {}
    }
}

fn energy(usage: &Usage, domain: usize) -> Microjoules {
    usage.rapl.energy.by_domain()[domain]
        .unwrap_or_default()
        .total()
}

#[track_caller]
pub fn assert_waste_is_a_part_of_the_energy(usage: &Usage) {
    let domains = usage.rapl.energy.by_domain().into_iter().flatten();
    let idle = domains.map(|parts| parts.idle).reduce(|sum, it| sum + it);
    assert!(usage.cpu_waste <= idle, "{usage:?}");
    assert!(
        usage.gpu_waste() <= usage.energy(MeterKind::Gpu),
        "{usage:?}"
    );
}

#[track_caller]
pub fn assert_energy_adds_up(totals: &LedgerSnapshot) {
    for job in &totals.jobs {
        assert_waste_is_a_part_of_the_energy(&job.usage.total);
    }
    for (index, domain) in Domain::ATTRIBUTED.into_iter().enumerate() {
        let meters = totals
            .meters
            .iter()
            .filter(|meter| meter.id.domain == domain);
        let measured: Microjoules = meters.filter_map(|meter| meter.total.energy).sum();
        let charged: Microjoules = totals
            .consumers
            .iter()
            .filter_map(|c| c.rapl_by_domain[index])
            .sum();
        assert_eq!(charged, measured);
        for job in &totals.jobs {
            let steps: Microjoules = job
                .steps
                .iter()
                .map(|s| energy(&s.usage.total, index))
                .sum();
            assert!(steps <= energy(&job.usage.total, index), "{job:?}");
        }
    }
}

/// Returns the records, and the CPU time that jobs really used.
fn play(events: &[Event], config: &LedgerConfig) -> (Vec<EndedUsage>, Micros) {
    let hardware = Hardware {
        cpus_per_socket: CPUS / 2,
        busy_watts: [60.0, 15.0],
        idle_watts: [Some(200.0), Some(60.0)],
        counts_traffic: true,
        ..Hardware::default()
    };
    let mut node = Simulation::new(hardware, config.clone());
    let cpus = |mask: u8| {
        (0..CPUS)
            .filter(|cpu| mask >> cpu & 1 == 1)
            .collect::<CpuSet>()
    };
    let (mut counters, mut used) = (BTreeMap::new(), Micros::ZERO);
    let ending = (0..4).map(Event::EndJob).chain([Event::Sample(Vec::new())]);
    for event in events.iter().cloned().chain(ending) {
        match event {
            Event::StartJob(job, mask) => {
                used += node.node.end_job(JobId(job)).unwrap_or_default().cpu.total;
                node.start_job(job, &cpus(mask).to_string());
                node.node.set_traffic(JobId(job), f64::from(job));
            }
            Event::StartStep(job, step, mask, busy) => {
                let (cpus, clock) = (cpus(mask), Kilohertz(2_500_000));
                node.node
                    .start_step(JobId(job), step, StepLoad { cpus, busy, clock });
            }
            Event::EndStep(job, step) => node.node.end_step(JobId(job), step),
            Event::EndJob(job) => {
                used += node.node.end_job(JobId(job)).unwrap_or_default().cpu.total
            }
            Event::SetState(job, state) => node.node.set_state(JobId(job), state),
            Event::SetOnline(cpu, online) => node.node.set_online(cpu, online),
            Event::Wait(millis) => node.node.advance(Micros::from_millis(millis)),
            Event::CgroupUpdate => node.update_cgroups(),
            Event::Restart => {
                node.sample(|_| {});
                let saved = node.saved_state();
                node.ledger = Ledger::new(config.clone(), saved);
            }
            Event::Sample(faults) => {
                node.sample(|sample| faults.iter().for_each(|&fault| spoil(sample, fault)));
                let totals = node.ledger.snapshot();
                assert_energy_adds_up(&totals);
                let series = Scrape::of(&snapshot(totals, Vec::new())).series;
                for (name, value) in series
                    .into_iter()
                    .filter(|(name, _)| name.contains("_total"))
                {
                    let before = counters.insert(name.clone(), value);
                    assert!(
                        before <= Some(value),
                        "{name} fell from {before:?} to {value}"
                    );
                }
            }
        }
    }

    let totals = node.ledger.snapshot();
    for domain in 0..2 {
        let jobs = node.ended.iter().filter(|ended| ended.step.is_none());
        let recorded: Microjoules = jobs.map(|job| energy(&job.usage, domain)).sum();
        let charged = totals.consumers[Consumer::Jobs as usize].rapl_by_domain[domain];
        assert_eq!(
            recorded,
            charged.unwrap_or_default(),
            "the records add up to what jobs drew"
        );
    }
    (node.ended, used)
}

fn config() -> impl Strategy<Value = LedgerConfig> {
    (proptest::option::of(0..400_u64), 0..3_u64, 0..3_usize).prop_map(|(idle, age, steps)| {
        LedgerConfig {
            idle_power: [idle.map(Microwatts::from_watts), None],
            min_step_age: Micros::from_secs(age),
            max_steps_per_job: steps,
            // A series that has gone may begin again from 0, which is no fall.
            linger: Micros(u64::MAX),
            ..LedgerConfig::default()
        }
    })
}

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(20_261_225),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn energy_adds_up_and_no_counter_falls(
        events in proptest::collection::vec(event(3), 1..150),
        config in config(),
    ) {
        play(&events, &config);
    }

    #[test]
    fn without_faults_jobs_never_get_more_cpu_time_than_they_used_nor_steps_more_than_jobs(
        events in proptest::collection::vec(event(0), 1..150),
        config in config(),
    ) {
        let (ended, used) = play(&events, &config);
        let total = |of_steps: bool| -> Micros {
            let records = ended.iter().filter(|ended| ended.step.is_some() == of_steps);
            records.map(|ended| ended.usage.cpu.unwrap_or_default().total).sum()
        };
        prop_assert!(total(true) <= total(false) && total(false) <= used);
    }
}
