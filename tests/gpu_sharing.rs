//! Who pays for a GPU, and for a whole node. A simulated GPU draws 60 W idle and 400 W busy.

use jobwatt::internals::StepId::{Batch, Numbered, Other};
use jobwatt::internals::{Books, JobId, Ledger, Metered, Microwatts, Sample, SimDevices, StepId};

use crate::support::assert_near;
use crate::support::simulation::{Simulation, known_idle};

pub fn with_gpus(count: usize) -> Simulation {
    let mut node = Simulation::plain();
    node.node.devices = SimDevices::with_gpus(count);
    node.run(1.0);
    node
}

pub fn compute(node: &mut Simulation, job: u32, step: StepId, gpu: usize, percent: u32) {
    node.start_step(job, step, "0", 0.0);
    node.node.devices.start(gpu, JobId(job), step, percent);
}

#[test]
fn a_job_pays_from_its_first_use_until_it_ends_or_another_takes_over() {
    let mut node = with_gpus(1);
    node.start_job(1, "0");
    node.start_job(2, "1");
    assert_eq!(node.after(3.0).get("job_gpu_energy_joules_total"), None);
    compute(&mut node, 1, Numbered(0), 0, 100);
    node.run(5.0);
    node.end_step(1, Numbered(0));
    let scrape = node.after(20.0);
    assert_eq!(scrape.sum("job_gpu_power_watts job=1"), 60.0);
    assert_eq!(scrape.sum("step_gpu_energy_joules_total job=1"), 2_000.0);
    assert_eq!(scrape.sum("step_gpu_power_watts job=1"), 0.0);

    compute(&mut node, 2, Batch, 0, 100);
    node.run(2.5);
    node.end_job(2);
    let scrape = node.after(2.5);
    assert_eq!(scrape.sum("job_gpu_energy_joules_total job=1"), 3_200.0);
    assert_eq!(scrape.get("job_gpu_power_watts job=1"), None);
    // Of its last second, whose mean is 230 W, it lived through half.
    assert_eq!(
        scrape.sum("job_gpu_energy_joules_total job=2"),
        800.0 + 115.0
    );
    assert_eq!(
        scrape.sum("node_gpu_energy_joules_total consumer=unallocated"),
        180.0 + 115.0 + 120.0
    );
    assert_eq!(scrape.sum("job_gpu_busy_seconds_total job=1"), 5.0);
}

#[test]
fn steps_split_their_job_s_share_and_short_ones_go_to_other() {
    let mut node = with_gpus(2);
    node.start_job(1, "0");
    compute(&mut node, 1, Numbered(0), 0, 75);
    compute(&mut node, 1, Numbered(1), 0, 25);
    compute(&mut node, 1, Numbered(2), 1, 100);
    node.run(1.0);
    node.end_step(1, Numbered(2));
    let scrape = node.after(3.0);
    for (step, joules) in [(Numbered(0), 1_200.0), (Numbered(1), 400.0), (Other, 400.0)] {
        assert_eq!(
            scrape.sum(&format!("step_gpu_energy_joules_total step={step}")),
            joules
        );
    }
    assert_eq!(scrape.sum("job_gpu_energy_joules_total"), 2_180.0);
}

#[test]
fn a_late_answer_loses_nothing_and_a_long_silence_is_unmeasured() {
    let mut node = with_gpus(1);
    node.start_job(1, "0");
    compute(&mut node, 1, Batch, 0, 100);
    let silent = |sample: &mut Sample| sample.devices.clear();
    node.run(2.0);
    assert_eq!(node.spoilt_second(silent).sum("gpu_power_watts"), 400.0);
    let scrape = node.after(1.0);
    assert_eq!(scrape.sum("job_gpu_energy_joules_total"), 1_600.0);
    assert_eq!(scrape.sum("job_gpu_power_watts"), 400.0);

    let scrape = (0..15)
        .map(|_| node.spoilt_second(silent))
        .reduce(|_, last| last)
        .unwrap();
    assert_eq!(scrape.get("gpu_power_watts"), None);
    assert_eq!(scrape.sum("job_unmeasured_seconds_total meter=gpu"), 15.0);
    assert_eq!(
        scrape.sum("job_unmeasured_seconds_total meter=platform"),
        5.0
    );
}

#[test]
fn a_requeued_job_resumes_and_a_reboot_closes_it() {
    let mut node = with_gpus(1);
    for _ in 0..2 {
        node.end_job(1);
        node.run(5.0);
        node.start_job(1, "0");
        compute(&mut node, 1, Batch, 0, 100);
        node.run(3.0);
    }
    assert_eq!(node.scrape().sum("job_gpu_energy_joules_total"), 2_400.0);
    let mut books: Books =
        rmp_serde::from_slice(&rmp_serde::to_vec(node.ledger.books()).unwrap()).unwrap();
    let closed = books.close_all();
    assert!(
        closed.len() == 2
            && closed
                .iter()
                .all(|run| run.usage.gpu_energy().unwrap().joules() == 1_200.0)
    );
    node.ledger = Ledger::new(known_idle(), books.start_over());
    assert_eq!(node.after(1.0).sum("gpu_energy_joules_total"), 0.0);
}

#[test]
fn a_job_s_estimate_is_its_own_energy_and_its_cpus_share_of_the_rest() {
    for (meter, first, second) in [(1_000, 410.0 + 122.5, 30.0 + 245.0), (255, 205.0, 15.0)] {
        let mut node = with_gpus(2);
        node.start_job(1, "0");
        compute(&mut node, 1, Batch, 0, 100);
        node.start_job(2, "1-2");
        node.start_step(2, Batch, "1-2", 0.5);
        // RAPL has 50 W, and the GPUs 460 W.
        let read = |sample: &mut Sample| {
            sample.devices[2].value = Some(Metered::Power(Microwatts::from_watts(meter)))
        };
        let [before, after] = [0, 1].map(|_| node.spoilt_second(read));
        let gain = |selector: &str| after.sum(selector) - before.sum(selector);
        assert_near(
            gain("job_platform_estimate_joules_total job=1"),
            first,
            0.01,
        );
        assert_near(
            gain("job_platform_estimate_joules_total job=2"),
            second,
            0.01,
        );
        assert_near(
            gain("node_platform_estimate_joules_total"),
            meter as f64,
            1e-6,
        );
        assert_near(gain("job_energy_joules_total job=1"), 10.0, 0.01);
    }
}
