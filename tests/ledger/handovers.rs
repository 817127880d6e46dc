//! Which starts and ends call for an extra sample, and that such a sample loses nothing by not being
//! published.

use jobwatt::internals::NodeChange::{JobStartedOrEnded, StepStartedOrEnded};
use jobwatt::internals::{Hardware, LedgerConfig, Micros, SimDevices, StepId};

use crate::support::simulation::{Simulation, known_idle, plain_hardware};

/// A node whose job 1 holds 60 CPUs, and whose job 2 holds one.
fn large_and_small_job() -> Simulation {
    let hardware = Hardware {
        cpus_per_socket: 64,
        ..plain_hardware(1)
    };
    let mut node = Simulation::new(hardware, known_idle());
    node.start_job(1, "0-59");
    node.start_job(2, "60");
    node.run(2.5);
    node
}

#[test]
fn a_change_calls_for_a_sample_if_it_concerns_much_of_the_node_or_the_node_has_gpus() {
    let mut node = large_and_small_job();
    assert_eq!(node.ledger.significant_change(), None);
    for step in 0..3 {
        node.start_step(2, StepId::Numbered(step), "60", 0.1);
    }
    node.end_job(2);
    assert_eq!(node.ledger.significant_change(), None);
    node.start_step(1, StepId::Numbered(0), "0-59", 1.0);
    assert_eq!(node.ledger.significant_change(), Some(StepStartedOrEnded));
    node.run(1.0);
    assert_eq!(node.ledger.significant_change(), None);
    node.end_job(1);
    assert_eq!(node.ledger.significant_change(), Some(JobStartedOrEnded));

    let mut node = large_and_small_job();
    node.node.devices = SimDevices::with_gpus(1);
    node.run(2.0);
    node.end_job(2);
    assert_eq!(node.ledger.significant_change(), Some(JobStartedOrEnded));
}

#[test]
fn final_values_are_kept_until_a_sample_with_them_has_been_published() {
    let no_lingering = LedgerConfig {
        linger: Micros::ZERO,
        ..known_idle()
    };
    let no_room = LedgerConfig {
        max_ended: 0,
        ..known_idle()
    };
    for config in [no_lingering, no_room] {
        let mut node = Simulation::new(plain_hardware(1), config);
        node.start_job(1, "0");
        node.run(2.0);
        node.ledger.note_published();
        node.end_job(1);
        assert_eq!(node.after(4.0).count("job_end_time_seconds"), 1);
        node.ledger.note_published();
        assert_eq!(node.after(1.0).count("job_end_time_seconds"), 0);
    }
}
