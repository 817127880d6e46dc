//! Who pays for a GPU in MIG mode. It draws 700 W, and has 7 slices: 3 in instance 1, 2 in instance
//! 5, 1 in instance 9, and 1 in none.

use std::sync::Arc;

use jobwatt::internals::{
    DeviceValue, GpuAllocation, GpuLayout, GpuPart, GpuPartId, GpuProcess, GpuState, JobCgroupName,
    JobId, Ledger, Microwatts, ProcessOwner, Sample,
};

use super::gpu_sharing::with_gpus;
use crate::support::scrape::Scrape;
use crate::support::simulation::{Simulation, known_idle};

fn job(id: u32) -> ProcessOwner {
    ProcessOwner::Job(JobCgroupName::Id(JobId(id)), None)
}

/// Returns the node after a second in which these processes were on these instances, and in which
/// job 3 was allocated `of_job_3`.
fn second(node: &mut Simulation, users: &[(ProcessOwner, u32)], of_job_3: Option<u32>) -> Scrape {
    node.spoilt_second(|sample: &mut Sample| {
        let instance = |(id, slices)| GpuPart {
            id,
            slices,
            ..GpuPart::default()
        };
        let process = |&(owner, part)| GpuProcess {
            owner,
            utilisation: 0,
            part,
            memory: None,
        };
        let gpu = &mut sample.devices[0];
        gpu.value = Some(DeviceValue::Power(Microwatts::from_watts(700)));
        gpu.gpu = Some(GpuState {
            users: Some(users.iter().map(process).collect()),
            layout: Arc::new(GpuLayout {
                parts: [(1, 3), (5, 2), (9, 1)].map(instance).into(),
                slices: Some(7),
            }),
            ..GpuState::default()
        });
        let id = |part| {
            Arc::from([GpuPartId {
                gpu: gpu.name.clone(),
                part,
            }])
        };
        sample.roots.as_mut().unwrap()[0].jobs[2].gpus = of_job_3.map(|part| GpuAllocation {
            parts: id(part),
            is_complete: true,
        });
    })
}

/// The watts of jobs 1 to 3, and of `system`, `unallocated` and `unidentified`, after `earlier` has
/// been on the GPU for a second.
fn watts(
    earlier: &[(ProcessOwner, u32)],
    users: &[(ProcessOwner, u32)],
    of_job_3: Option<u32>,
) -> ([f64; 3], [f64; 3]) {
    let mut node = with_gpus(1);
    (1..=3).for_each(|id| node.start_job(id, &id.to_string()));
    let before = second(&mut node, earlier, of_job_3);
    let after = second(&mut node, users, of_job_3);
    let joules = |scrape: &Scrape, selector: &str| scrape.get(selector).unwrap_or_default();
    let increase = |selector: String| joules(&after, &selector) - joules(&before, &selector);
    (
        [1, 2, 3].map(|id| increase(format!("job_gpu_energy_joules_total job={id}"))),
        ["system", "unallocated", "unidentified"]
            .map(|it| increase(format!("node_gpu_energy_joules_total consumer={it}"))),
    )
}

#[test]
fn a_job_pays_for_the_size_of_its_instances_and_unused_slices_are_unallocated() {
    assert_eq!(
        watts(&[], &[(job(1), 9)], None),
        ([100.0, 0.0, 0.0], [0.0, 600.0, 0.0])
    );
    assert_eq!(
        watts(&[], &[(job(1), 1), (job(1), 9), (job(2), 5)], None),
        ([400.0, 200.0, 0.0], [0.0, 100.0, 0.0])
    );
}

#[test]
fn an_instance_is_held_and_shared_as_a_whole_gpu_is() {
    // Job 1 pauses on its instance, job 2 begins on another, and job 3 never uses its own.
    assert_eq!(
        watts(&[(job(1), 1)], &[(job(2), 9)], Some(5)),
        ([300.0, 100.0, 200.0], [0.0, 100.0, 0.0])
    );
    assert_eq!(
        watts(
            &[],
            &[(job(1), 1), (job(2), 1), (ProcessOwner::System, 5)],
            None
        ),
        ([150.0, 150.0, 0.0], [200.0, 200.0, 0.0])
    );
}

#[test]
fn a_process_on_an_unknown_instance_makes_the_spare_slices_unidentified() {
    assert_eq!(
        watts(&[], &[(job(1), 13)], None),
        ([0.0; 3], [0.0, 600.0, 100.0])
    );
}

#[test]
fn a_job_pays_for_only_its_instance_while_the_driver_cannot_describe_the_gpu_after_a_restart() {
    let mut node = with_gpus(1);
    (1..=3).for_each(|id| node.start_job(id, &id.to_string()));
    (0..3).for_each(|_| _ = second(&mut node, &[(job(1), 9)], None));
    node.ledger = Ledger::new(known_idle(), node.saved_state());
    let scrape = node.spoilt_second(|sample| {
        sample.devices[0].value = Some(DeviceValue::Power(Microwatts::from_watts(700)));
        sample.devices[0].gpu = Some(GpuState::default());
    });
    assert_eq!(scrape.sum("job_gpu_energy_joules_total"), 300.0);
}

#[test]
fn an_instance_wastes_its_share_only_while_it_has_no_process() {
    let mut node = with_gpus(1);
    (1..=3).for_each(|id| node.start_job(id, &id.to_string()));
    let mut waste = || {
        let scrape = second(&mut node, &[(job(1), 1)], Some(5));
        let of_job = |id| {
            scrape.get(&format!(
                "job_wasted_energy_joules_total job={id} hardware=gpu"
            ))
        };
        [1, 3].map(of_job)
    };
    assert_eq!([(); 3].map(|()| waste())[2], [None, Some(2.0 * 200.0)]);
}
