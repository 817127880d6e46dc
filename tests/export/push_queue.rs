//! Which ended jobs and steps wait for an OTLP collector, through an outage of any length.

use std::sync::Arc;

use jobwatt::internals::StepId::Numbered;
use jobwatt::internals::otlp::PushStatusHandle;
use jobwatt::internals::otlp::queue::PushQueue;
use jobwatt::internals::{JobId, LedgerConfig, Micros, Snapshot, SnapshotPublisher};

use crate::support::scrape::{Scrape, snapshot};
use crate::support::simulation::{Simulation, known_idle, plain_hardware};

/// A simulated node whose snapshots go to a push queue.
struct Node {
    simulation: Simulation,
    publisher: SnapshotPublisher,
    queue: Arc<PushQueue<Snapshot>>,
    status: PushStatusHandle,
}

impl Node {
    fn new() -> Self {
        Self::with_max_ended(2_000)
    }

    fn with_max_ended(max_ended: usize) -> Self {
        let config = LedgerConfig {
            max_ended,
            linger: Micros::from_secs(2),
            min_step_age: Micros::ZERO,
            ..known_idle()
        };
        let (mut publisher, status) = (
            SnapshotPublisher::default(),
            PushStatusHandle::new("a collector"),
        );
        Self {
            simulation: Simulation::new(plain_hardware(1), config),
            queue: PushQueue::subscribe(&mut publisher, status.clone()),
            publisher,
            status,
        }
    }

    fn pass(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.simulation.run(1.0);
            self.publisher.publish(Some(snapshot(
                self.simulation.ledger.snapshot(),
                Vec::new(),
            )));
        }
    }

    /// Runs a step on one CPU for a second.
    fn run_step(&mut self, job: u32, step: u32) {
        self.simulation.start_step(job, Numbered(step), "0", 1.0);
        self.pass(1);
        self.simulation.end_step(job, Numbered(step));
    }

    fn run_job(&mut self, job: u32) {
        self.simulation.start_job(job, "0");
        self.run_step(job, 0);
        self.simulation.end_job(job);
    }

    fn snapshot_to_push(&self) -> Scrape {
        Scrape::of(&*self.queue.snapshot_to_push(usize::MAX).unwrap())
    }

    fn deliver(&self) {
        self.queue
            .mark_delivered(self.queue.snapshot_to_push(usize::MAX).unwrap());
    }
}

#[test]
fn only_final_values_that_were_not_delivered_wait() {
    let mut node = Node::new();
    node.run_job(1);
    node.pass(1);
    node.simulation.start_job(2, "0");
    node.run_step(2, 0);
    // Job 1 has ended by now, and job 2's step is seen running.
    node.deliver();
    node.pass(9);
    let waiting = node.snapshot_to_push();
    assert_eq!(
        (waiting.jobs(), waiting.steps(2)),
        (vec!["2".into()], vec!["0".into()])
    );
    assert_eq!(
        (
            waiting.sum("step_cpu_seconds_total"),
            waiting.sum("step_power_watts")
        ),
        (1.0, 0.0)
    );
    node.deliver();
    assert!(node.snapshot_to_push().steps(2).is_empty());
}

#[test]
fn what_ends_during_a_push_is_not_taken_for_delivered() {
    let mut node = Node::new();
    node.run_job(1);
    let under_way = node.queue.snapshot_to_push(usize::MAX).unwrap();
    node.pass(9);
    node.queue.mark_delivered(under_way);
    assert_eq!(
        node.snapshot_to_push().count("job_end_time_seconds job=1"),
        1
    );
}

#[test]
fn the_runs_of_a_job_that_comes_back_are_pushed_one_after_another() {
    // The job leaves the snapshots between its runs, or is still in them.
    for wait in [9, 1] {
        let mut node = Node::new();
        for _ in 0..3 {
            node.run_job(1);
            node.pass(wait);
        }
        for runs in [1.0, 2.0, 3.0] {
            let pushed = node.snapshot_to_push();
            assert_eq!(pushed.sum("job_cpu_seconds_total"), runs);
            assert_eq!(pushed.steps(1), ["0"]);
            node.deliver();
        }
    }
}

#[test]
fn a_later_run_does_not_overtake_one_that_has_to_wait_for_its_turn() {
    let mut node = Node::new();
    (1..=4).for_each(|job| node.run_job(job));
    node.pass(9);
    node.run_job(4);
    let pushed = Scrape::of(&*node.queue.snapshot_to_push(1).unwrap());
    assert_eq!(pushed.jobs(), ["1", "4"]);
    assert_eq!(pushed.sum("job_cpu_seconds_total job=4"), 1.0);
}

#[test]
fn a_simulated_node_keeps_its_jobs_while_it_is_off() {
    let mut node = Node::new();
    node.run_job(1);
    node.pass(9);
    node.run_job(2);
    node.pass(1);
    node.publisher.publish(None);
    let failed_push = node.queue.take_snapshot_before_power_down().unwrap();
    assert_eq!(Scrape::of(&*failed_push).jobs(), ["1", "2"]);
    node.simulation = Node::new().simulation;
    node.pass(1);
    assert_eq!(node.snapshot_to_push().jobs(), ["1", "2"]);
}

#[test]
fn past_the_bound_steps_go_first_and_then_the_oldest_jobs() {
    let mut node = Node::new();
    let mut run_until = |jobs: std::ops::RangeInclusive<u32>| {
        jobs.for_each(|job| node.run_job(job));
        node.pass(9);
        let pushed = node.queue.snapshot_to_push(usize::MAX).unwrap();
        let jobs = &pushed.ledger.jobs;
        let steps: usize = jobs.iter().map(|job| job.steps.len()).sum();
        (jobs[0].id, jobs.len(), steps, node.status.get().dropped)
    };
    assert_eq!(run_until(1..=5_100), (JobId(1), 5_100, 4_900, 200));
    assert_eq!(run_until(5_101..=10_100), (JobId(101), 10_000, 0, 10_200));
}

#[test]
fn final_values_wait_even_where_nothing_may_linger() {
    let mut node = Node::with_max_ended(0);
    node.run_job(1);
    node.pass(9);
    let waiting = node.snapshot_to_push();
    assert_eq!(
        (
            waiting.count("job_end_time_seconds"),
            waiting.sum("step_power_watts")
        ),
        (1, 0.0)
    );
}

#[test]
fn a_long_wait_is_made_up_a_few_jobs_at_a_time() {
    let mut node = Node::new();
    (1..=10).for_each(|job| node.run_job(job));
    // This one's end is delivered at once, while its step has to wait for its turn.
    node.simulation.start_job(11, "0");
    node.run_step(11, 0);
    node.pass(9);
    node.simulation.end_job(11);
    let mut steps = Vec::new();
    for _ in 0..5 {
        node.pass(1);
        let pushed = node.queue.snapshot_to_push(5).unwrap();
        steps.push(Scrape::of(&*pushed).count("step_power_watts"));
        node.queue.mark_delivered(pushed);
        node.pass(9);
    }
    assert_eq!(steps, [3, 3, 3, 2, 0]);
}
