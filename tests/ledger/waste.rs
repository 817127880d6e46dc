//! The energy of the CPUs and GPUs that a job held and left idle. Each simulated CPU has 10 W of
//! idle power, and a simulated GPU draws 60 W idle and 400 W busy.

use std::collections::BTreeMap;

use jobwatt::internals::StepId::{Batch, Numbered};
use jobwatt::internals::journal::EntryContent;
use jobwatt::internals::{
    CgroupState, JobId, Ledger, LedgerState, Micros, PastCluster, PastClusterConfig, Sample,
    SimDevices, UnixMicros, record,
};
use serde_json::Value;

use super::gpu_sharing::{compute, with_gpus};
use crate::support::assert_near;
use crate::support::simulation::{BOOT_TIME, Simulation, first_job, known_idle};

/// In whole joules, because a RAPL counter rises in steps.
fn waste(node: &Simulation, job: u32, hardware: &str) -> Option<f64> {
    let series = format!("job_wasted_energy_joules_total job={job} hardware={hardware}");
    node.scrape().get(&series).map(f64::round)
}

/// Job 1 holds all 4 CPUs, and keeps each this busy.
fn with_job(busy: f64) -> Simulation {
    let mut node = Simulation::plain();
    node.start_job(1, "0-3");
    node.start_step(1, Batch, "0-3", busy);
    node
}

/// The node's GPU has been seen without a process, and is allocated to each of `jobs`.
fn with_held_gpu(jobs: &[u32]) -> Simulation {
    let mut node = with_gpus(1);
    node.run(1.0);
    for &job in jobs {
        node.start_job(job, &job.to_string());
        node.node.allocate_gpus(JobId(job), &[0]);
    }
    node
}

fn restart_after(node: &mut Simulation, seconds: u64) {
    node.ledger = Ledger::new(known_idle(), node.saved_state());
    node.node.advance(Micros::from_secs(seconds));
    node.sample(|_| {});
}

/// The CPU and GPU waste in each record so far.
fn recorded(node: &Simulation) -> Vec<[Option<f64>; 2]> {
    let of_record = |ended| {
        let record: Value = serde_json::from_str(&record::line(ended, "n").unwrap()).unwrap();
        let joules = |name| Some(record.get(name)?.as_f64().unwrap().round());
        ["cpu_waste_joules", "gpu_waste_joules"].map(joules)
    };
    node.ended.iter().map(of_record).collect()
}

#[test]
fn a_job_wastes_the_idle_energy_of_the_cpu_time_that_it_leaves_unused() {
    for (busy, right) in [(1.0, 0.0), (0.5, 200.0), (0.0, 400.0)] {
        let mut node = with_job(busy);
        node.run(10.0);
        assert_eq!(waste(&node, 1, "cpu"), Some(right));
        assert_eq!(waste(&node, 1, "gpu"), None);
        node.end_job(1);
        node.run(1.0);
        assert_eq!(recorded(&node), [[None, None], [Some(right), None]]);
    }
}

#[test]
fn cpu_waste_follows_the_load_and_pauses_while_the_job_is_suspended() {
    let mut node = with_job(0.0);
    node.start_step(1, Numbered(0), "0-3", 1.0);
    node.run(10.0);
    node.end_step(1, Numbered(0));
    node.start_step(1, Numbered(1), "0", 1.0);
    node.run(10.0);
    assert_eq!(waste(&node, 1, "cpu"), Some(10.0 * 30.0));
    node.node.set_state(JobId(1), CgroupState::Frozen);
    node.run(10.0);
    assert_eq!(waste(&node, 1, "cpu"), Some(10.0 * 30.0));
}

#[test]
fn cpu_time_that_comes_in_ticks_does_not_make_a_busy_job_wasteful() {
    let mut node = with_job(1.0);
    for sample in 0..200 {
        node.node.advance(Micros::from_millis(100));
        // At every second sample each of the 4 CPUs is a tick behind.
        let lag = Micros::from_millis(sample % 2 * 40);
        node.sample(|sample| first_job(sample).cgroup.cpu.as_mut().unwrap().total -= lag);
    }
    // That is one tick of 40 W. Without the carry it would be a hundred.
    let wasted = node.scrape().sum("job_wasted_energy_joules_total");
    assert_near(wasted, 0.4, 0.01);
}

#[test]
fn cpu_waste_waits_for_a_counter_that_cannot_be_read_even_over_a_restart() {
    for (busy, right) in [(1.0, 0.0), (0.5, 20.0 * 20.0)] {
        let mut node = with_job(busy);
        node.run(5.0);
        let before = waste(&node, 1, "cpu");
        for _ in 0..5 {
            node.spoilt_second(|sample| first_job(sample).cgroup.cpu = None);
        }
        assert_eq!(waste(&node, 1, "cpu"), before);
        restart_after(&mut node, 10);
        assert_eq!(waste(&node, 1, "cpu"), Some(right));
    }
}

#[test]
fn cpu_time_that_is_lost_in_a_reset_of_the_counter_is_no_waste() {
    let mut node = with_job(1.0);
    node.run(10.0);
    for _ in 0..5 {
        let lost = Micros::from_secs(42);
        node.spoilt_second(|sample| first_job(sample).cgroup.cpu.as_mut().unwrap().total -= lost);
    }
    assert_eq!(waste(&node, 1, "cpu"), Some(0.0));
}

#[test]
fn cpu_waste_is_unknown_without_rapl_or_without_cpu_time() {
    let no_rapl = |sample: &mut Sample| sample.zones.clear();
    let no_time = |sample: &mut Sample| first_job(sample).cgroup.cpu = None;
    for spoil in [no_rapl, no_time] {
        let mut node = Simulation::plain();
        node.node.start_job(JobId(1), &"0".parse().unwrap());
        (0..3).for_each(|_| _ = node.spoilt_second(spoil));
        assert_eq!(node.scrape().jobs(), ["1"]);
        assert_eq!(waste(&node, 1, "cpu"), None);
    }
}

#[test]
fn a_gpu_wastes_its_idle_power_for_the_time_that_it_is_not_busy() {
    // The first has no process, and the second has one that does nothing.
    for (percent, right) in [
        (None, 600.0),
        (Some(0), 600.0),
        (Some(50), 300.0),
        (Some(90), 60.0),
        (Some(100), 0.0),
    ] {
        let mut node = with_held_gpu(&[1]);
        node.start_step(1, Batch, "1", 1.0);
        if let Some(percent) = percent {
            node.node.devices.start(0, JobId(1), Batch, percent);
        }
        node.run(10.0);
        assert_eq!(waste(&node, 1, "gpu"), Some(right), "{percent:?}");
        node.end_job(1);
        node.run(1.0);
        assert_eq!(recorded(&node), [[None, None], [Some(0.0), Some(right)]]);
    }
}

#[test]
fn all_that_a_gpu_draws_while_it_is_0_percent_busy_is_waste() {
    let mut node = with_held_gpu(&[1]);
    // The process keeps the GPU at 94 W, as one does that only has a context.
    compute(&mut node, 1, Batch, 0, 10);
    for _ in 0..10 {
        node.spoilt_second(|it| it.devices[0].gpu.as_mut().unwrap().busy_percent = Some(0));
    }
    assert_eq!(waste(&node, 1, "gpu"), Some(940.0));
}

#[test]
fn the_work_just_before_a_reading_of_an_idle_gpu_is_no_waste() {
    for (job_ends, right) in [(false, 60.0), (true, 0.0)] {
        let mut node = with_held_gpu(&[1]);
        compute(&mut node, 1, Batch, 0, 100);
        node.run(3.5);
        match job_ends {
            true => node.end_job(1),
            false => node.end_step(1, Batch),
        }
        node.run(0.5);
        assert_eq!(waste(&node, 1, "gpu"), Some(right));
    }
}

#[test]
fn the_holders_of_one_gpu_share_its_waste_by_holding() {
    let mut node = with_held_gpu(&[1, 2]);
    compute(&mut node, 1, Batch, 0, 40);
    compute(&mut node, 2, Batch, 0, 10);
    node.run(10.0);
    assert_eq!([1, 2].map(|job| waste(&node, job, "gpu")), [Some(150.0); 2]);
}

#[test]
fn a_gpu_with_a_process_and_no_busy_time_has_unknown_waste() {
    let no_busy_time = |it: &mut Sample| it.devices[0].gpu.as_mut().unwrap().busy_percent = None;
    let mut node = with_held_gpu(&[1]);
    compute(&mut node, 1, Batch, 0, 50);
    (0..5).for_each(|_| _ = node.spoilt_second(no_busy_time));
    assert_eq!(waste(&node, 1, "gpu"), None);
    node.end_step(1, Batch);
    (0..5).for_each(|_| _ = node.spoilt_second(no_busy_time));
    assert_eq!(waste(&node, 1, "gpu"), Some(300.0));
}

#[test]
fn a_gpu_that_has_always_had_a_process_must_be_seen_idle_before_a_part_is_waste() {
    let mut node = Simulation::plain();
    node.node.devices = SimDevices::with_gpus(1);
    node.start_job(1, "0");
    compute(&mut node, 1, Batch, 0, 0);
    compute(&mut node, 1, Numbered(0), 0, 50);
    node.run(5.0);
    node.end_step(1, Numbered(0));
    node.run(1.0);
    assert_eq!(waste(&node, 1, "gpu"), None);
    node.run(2.0);
    compute(&mut node, 1, Numbered(1), 0, 50);
    node.run(10.0);
    assert_eq!(waste(&node, 1, "gpu"), Some(2.0 * 60.0 + 10.0 * 30.0));
}

#[test]
fn a_gpu_wastes_the_time_without_jobwatt_only_if_its_energy_shows_it_idle() {
    let mut node = with_held_gpu(&[1]);
    node.run(5.0);
    restart_after(&mut node, 20);
    assert_eq!(waste(&node, 1, "gpu"), Some(25.0 * 60.0));
    compute(&mut node, 1, Batch, 0, 100);
    node.node.advance(Micros::from_secs(19));
    node.node.end_step(JobId(1), Batch);
    restart_after(&mut node, 1);
    assert_eq!(waste(&node, 1, "gpu"), Some(25.0 * 60.0));
}

/// Returns the job's counters and the records, after two runs of 10 s that leave a CPU and a GPU
/// idle. `edit` changes the saved state in the middle of the first.
fn two_runs(edit: fn(&mut Value)) -> ([Option<f64>; 2], Vec<[Option<f64>; 2]>) {
    let mut node = with_held_gpu(&[1]);
    node.run(5.0);
    let mut state = serde_json::to_value(node.ledger.state()).unwrap();
    edit(&mut state);
    node.ledger = Ledger::new(
        known_idle(),
        serde_json::from_value::<LedgerState>(state).unwrap(),
    );
    node.run(5.0);
    node.end_job(1);
    node.run(600.0);
    node.start_job(1, "1");
    node.node.allocate_gpus(JobId(1), &[0]);
    node.run(10.0);
    node.end_job(1);
    node.run(1.0);
    (
        ["cpu", "gpu"].map(|it| waste(&node, 1, it)),
        recorded(&node),
    )
}

#[test]
fn the_counters_go_on_over_a_restart_and_a_requeue() {
    let (counters, records) = two_runs(|_| {});
    assert_eq!(counters, [Some(200.0), Some(1_200.0)]);
    assert_eq!(records, [[Some(100.0), Some(600.0)]; 2]);
}

#[test]
fn a_run_that_began_under_a_release_without_waste_has_none() {
    fn remove_waste(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|name, _| !name.contains("waste"));
                fields.values_mut().for_each(remove_waste);
            }
            Value::Array(elements) => elements.iter_mut().for_each(remove_waste),
            _ => {}
        }
    }
    let (counters, records) = two_runs(remove_waste);
    assert_eq!(counters, [None, None]);
    assert_eq!(records, [[None, None], [Some(100.0), Some(600.0)]]);
}

#[test]
fn the_made_up_past_has_a_few_wasteful_jobs_whose_rows_add_up_to_their_records() {
    let mut cluster = PastCluster::new(PastClusterConfig {
        nodes: 3,
        jobs_on_node: |_| 1,
        users: 12,
        accounts: 6,
        mean_run_seconds: 1_000,
        longest_wait_seconds: 60,
        start: BOOT_TIME,
        seed: 1,
    });
    cluster.advance_to(BOOT_TIME + UnixMicros::from_secs(2 * 86_400));
    let (mut of_rows, mut gpu_shares) = (BTreeMap::<_, [u64; 2]>::new(), Vec::new());
    for entry in cluster.take_entries().flat_map(|(_, entries)| entries) {
        match entry.content {
            EntryContent::Run(row) => {
                let [cpu, gpu] = of_rows.entry(row.run.start).or_default();
                *cpu += row.usage.cpu_waste.unwrap().0;
                *gpu += row.usage.gpu_waste.unwrap_or_default().0;
            }
            EntryContent::Record { run, record } if record.identity.step_id.is_none() => {
                let waste = [record.cpu_waste_joules, record.gpu_waste_joules];
                let microjoules = waste.map(|it| (it.unwrap_or(0.0) * 1e6).round() as u64);
                assert_eq!(of_rows.remove(&run.start), Some(microjoules));
                let gpu = record.gpu.and_then(|gpu| gpu.energy_joules);
                gpu_shares.extend(waste[1].zip(gpu).map(|(waste, energy)| waste / energy));
            }
            _ => {}
        }
    }
    assert!(gpu_shares.iter().all(|&share| share <= 1.0));
    let wasteful = gpu_shares.iter().filter(|&&share| share > 0.75).count();
    assert!(
        (1..gpu_shares.len() / 5).contains(&wasteful),
        "{gpu_shares:?}"
    );
}
