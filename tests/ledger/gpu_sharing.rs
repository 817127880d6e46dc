//! Who pays for a GPU, and for a whole node. A simulated GPU draws 60 W idle and 400 W busy.

use jobwatt::internals::StepId::{Batch, Numbered, Other};
use jobwatt::internals::{
    DeviceValue, JobId, Kilohertz, Ledger, MeterKind, Microjoules, Micros, Microwatts, Sample,
    SimDevices, StepId, StepLoad, record,
};

use crate::support::assert_near;
use crate::support::simulation::{Simulation, known_idle, plain_hardware};

pub fn with_gpus(count: usize) -> Simulation {
    let mut node = Simulation::plain();
    node.node.devices = SimDevices::with_gpus(count);
    node.run(1.0);
    node
}

/// Starts a step that uses no CPU and keeps a GPU this many percent busy.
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
fn steps_split_their_jobs_share_and_short_ones_go_to_other() {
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
    let scrape = node.spoilt_second(silent);
    for level in ["", "job_", "step_"] {
        assert_eq!(scrape.sum(&format!("{level}gpu_power_watts")), 400.0);
    }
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

    // What was read before the hang says nothing of the time since.
    node.spoilt_second(|sample| {
        let gpu = &mut sample.devices[0];
        gpu.at -= Micros::from_secs(10);
        gpu.value = Some(DeviceValue::count(Microjoules(
            1_660_000_000 + 6 * 400_000_000,
        )));
    });
    let scrape = node.after(2.0);
    assert_eq!(scrape.sum("job_gpu_energy_joules_total"), 2_000.0);
    assert_eq!(scrape.sum("job_gpu_power_watts"), 400.0);
}

#[test]
fn a_record_has_gpu_energy_that_was_charged_without_any_measured_time() {
    let mut node = with_gpus(1);
    node.start_job(1, "0");
    compute(&mut node, 1, Batch, 0, 50);
    node.run(2.0);

    // Job 2's directory has a later timestamp than its step's, so only the step has GPU time.
    let load = StepLoad {
        cpus: "1".parse().unwrap(),
        busy: 0.0,
        clock: Kilohertz(2_000_000),
    };
    node.node.start_job(JobId(2), &load.cpus);
    node.node.start_step(JobId(2), Batch, load);
    node.node.devices.start(0, JobId(2), Batch, 50);
    node.spoilt_second(|sample| {
        sample.roots.as_mut().unwrap()[0].jobs[1].cgroup.created = sample.at.boot;
    });
    node.end_job(2);
    let scrape = node.spoilt_second(|sample| sample.devices[0].value = None);

    let ended = node.ended.iter().find(|it| it.step.is_none()).unwrap();
    assert_eq!(ended.job, Some(JobId(2)));
    let measured = ended.usage.by(MeterKind::Gpu).unwrap().measured;
    assert_eq!(measured, Micros::ZERO);
    let written = record::read(record::line(ended, "n01").unwrap().as_bytes()).unwrap();
    assert_eq!(written.gpu.unwrap().energy_joules, Some(200.0));
    assert_eq!(
        scrape.sum("node_gpu_energy_joules_total consumer=jobs"),
        scrape.sum("job_gpu_energy_joules_total job=1") + 200.0
    );
}

fn restart(node: &mut Simulation) {
    node.ledger = Ledger::new(known_idle(), node.saved_state());
}

#[test]
fn the_time_of_a_restart_is_paid_by_how_long_each_lived() {
    let mut node = with_gpus(2);
    for (job, cpus) in [(1, "0"), (2, "1")] {
        node.start_job(job, cpus);
    }
    compute(&mut node, 1, Batch, 0, 100);
    compute(&mut node, 2, Batch, 0, 1);
    compute(&mut node, 2, Numbered(0), 1, 0);
    node.run(3.0);
    node.end_step(2, Numbered(0));
    let before = node.after(1.0);
    restart(&mut node);
    node.node.advance(Micros::from_secs(39));
    node.node.devices.start(1, JobId(2), Batch, 0);
    let after = node.spoilt_second(|_| {});
    let increase = |selector: &str| after.sum(selector) - before.sum(selector);
    // Who is busy now says nothing of those 40 s.
    assert_near(increase("job_gpu_energy_joules_total job=1"), 8_000.0, 0.01);
    assert_near(
        increase("job_gpu_energy_joules_total job=2"),
        8_000.0 + 2_400.0,
        0.01,
    );
}

#[test]
fn a_step_pays_nothing_for_the_part_of_a_restart_before_it_began() {
    let mut node = with_gpus(1);
    node.start_job(1, "0");
    node.run(1.0);
    restart(&mut node);
    node.node.advance(Micros::from_secs(35));
    let load = StepLoad {
        cpus: "0".parse().unwrap(),
        busy: 0.5,
        clock: Kilohertz(2_000_000),
    };
    node.node.start_step(JobId(1), Numbered(0), load);
    node.node.devices.start(0, JobId(1), Numbered(0), 0);
    node.node.advance(Micros::from_secs(4));
    let scrape = node.spoilt_second(|_| {});
    assert_near(scrape.sum("job_gpu_energy_joules_total"), 2_400.0, 0.01);
    assert_near(scrape.sum("step_gpu_energy_joules_total"), 300.0, 0.01);
}

#[test]
fn devices_that_are_dead_after_a_restart_leave_their_jobs_unmeasured() {
    let mut node = with_gpus(1);
    for (job, cpus) in [(1, "0"), (2, "1")] {
        node.start_job(job, cpus);
        compute(&mut node, job, Batch, 0, 50);
    }
    node.run(3.0);
    restart(&mut node);
    let silent = |node: &mut Simulation, seconds| {
        let scrapes = (0..seconds).map(|_| node.spoilt_second(|sample| sample.devices.clear()));
        scrapes.reduce(|_, last| last).unwrap()
    };
    silent(&mut node, 4);
    node.end_job(2);
    let scrape = silent(&mut node, 16);
    for meter in ["gpu", "platform"] {
        for (job, seconds) in [(1, 20.0), (2, 4.0)] {
            let selector = format!("job_unmeasured_seconds_total meter={meter} job={job}");
            assert_near(scrape.sum(&selector), seconds, 0.01);
        }
    }
    assert_eq!(scrape.sum("gpu_unmeasured_seconds_total"), 20.0);
    // Their source may have been turned off.
    node.end_job(1);
    silent(&mut node, 310);
    restart(&mut node);
    assert_eq!(
        silent(&mut node, 1).count("gpu_unmeasured_seconds_total"),
        0
    );
}

#[test]
fn late_answers_of_the_gpus_move_nothing_between_estimates() {
    let mut node = with_gpus(2);
    node.start_job(1, "0");
    compute(&mut node, 1, Batch, 0, 100);
    let mut pair = |is_late: bool| {
        let meter = |sample: &mut Sample| {
            sample.devices[2].value = Some(DeviceValue::Power(Microwatts::from_watts(600)));
        };
        node.spoilt_second(|sample| {
            meter(sample);
            sample
                .devices
                .retain(|device| device.gpu.is_none() || !is_late);
        });
        (node.spoilt_second(meter)).sum("job_platform_estimate_joules_total")
    };
    let estimates = [false, false, false, true, false, false, false, false].map(&mut pair);
    let steady = estimates[2] - estimates[1];
    assert_near(estimates[7] - estimates[2], 5.0 * steady, 0.01);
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
    let mut state = node.saved_state();
    let closed = state.close_all();
    assert!(
        closed.len() == 2
            && closed
                .iter()
                .all(|run| run.usage.energy(MeterKind::Gpu).unwrap().joules() == 1_200.0)
    );
    node.ledger = Ledger::new(known_idle(), state.start_over());
    assert_eq!(node.after(1.0).sum("gpu_energy_joules_total"), 0.0);
}

#[test]
fn a_jobs_estimate_is_its_own_energy_and_its_cpus_share_of_the_rest() {
    // An estimate is never under what was measured.
    for (meter, first, second) in [(1_000, 410.0 + 122.5, 30.0 + 245.0), (255, 410.0, 30.0)] {
        let mut node = with_gpus(2);
        node.start_job(1, "0");
        compute(&mut node, 1, Batch, 0, 100);
        node.start_job(2, "1-2");
        node.start_step(2, Batch, "1-2", 0.5);
        // RAPL has 50 W, and the GPUs 460 W.
        let read = |sample: &mut Sample| {
            sample.devices[2].value = Some(DeviceValue::Power(Microwatts::from_watts(meter)))
        };
        let [_, before, after] = [0, 1, 2].map(|_| node.spoilt_second(read));
        let increase = |selector: &str| after.sum(selector) - before.sum(selector);
        assert_near(
            increase("job_platform_estimate_joules_total job=1"),
            first,
            0.01,
        );
        assert_near(
            increase("job_platform_estimate_joules_total job=2"),
            second,
            0.01,
        );
        assert_near(
            increase("node_platform_estimate_joules_total"),
            (increase("rapl_energy_joules_total") + increase("gpu_energy_joules_total"))
                .max(meter as f64),
            1e-6,
        );
        assert_near(increase("job_energy_joules_total job=1"), 10.0, 0.01);
    }
}

#[test]
fn an_estimate_keeps_what_rapl_and_gpus_measured_while_the_meter_is_silent() {
    // In mid-job, and from before the meter has ever worked.
    for silent in [4..23, 0..19] {
        let mut node = Simulation::plain();
        node.node.devices = SimDevices::with_gpus(1);
        let second = |node: &mut Simulation, works: bool| {
            let power = works.then_some(DeviceValue::Power(Microwatts::from_watts(600)));
            node.spoilt_second(|sample| sample.devices[1].value = power)
        };
        let before = second(&mut node, silent.start > 0);
        node.start_job(1, "0-3");
        compute(&mut node, 1, Batch, 0, 100);
        let seconds = (0..28).map(|at| second(&mut node, !silent.contains(&at)));
        let after = seconds.reduce(|_, last| last).unwrap();
        // RAPL and the GPU have 440 W. The meter's first reading after the silence is only a
        // baseline.
        let (estimate, right) = ("platform_estimate_joules_total", 20.0 * 440.0 + 8.0 * 600.0);
        assert_near(after.sum(&format!("job_{estimate}")), right, 0.1);
        assert_near(after.sum(&format!("node_{estimate}")), right, 0.1);
        assert_eq!(before.get(&format!("node_{estimate}")), None);
        assert_eq!(
            after.sum("job_unmeasured_seconds_total meter=platform"),
            20.0
        );
    }
}

#[test]
fn processes_that_exit_between_two_distant_samples_still_share_by_their_use() {
    let mut config = known_idle();
    config.interval = Micros::from_secs(5);
    let mut node = Simulation::new(plain_hardware(1), config);
    node.node.devices = SimDevices::with_gpus(1);
    node.run(1.0);
    for (job, percent) in [(1, 90), (2, 10)] {
        node.start_job(job, "0");
        compute(&mut node, job, Batch, 0, percent);
    }
    node.run(1.0);
    node.node.advance(Micros::from_secs(4));
    (1..=2).for_each(|job| node.node.devices.stop(JobId(job), None));
    let scrape = node.spoilt_second(|_| {});
    let of_job = |job| scrape.sum(&format!("job_gpu_energy_joules_total job={job}"));
    assert_near(of_job(1), 0.9 * (5.0 * 400.0 + 60.0), 0.01);
    assert_near(of_job(2), 0.1 * (5.0 * 400.0 + 60.0), 0.01);
}
