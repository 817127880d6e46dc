//! Jobs go on running, starting and ending while jobwatt is held up in the middle of reading the
//! cgroups, as it is when it has to wait for a CPU.

use std::thread;

use jobwatt::internals::Micros;
use rustix::fs::{Mode, OFlags};

use super::cgroups::set;
use crate::support::in_process::InProcessExporter;
use crate::support::tree::{SCOPE, Tree};
use crate::support::{assert_near, wait_for};

/// Waits for a reader of the FIFO `file`, and lets it go on once `meanwhile` has returned.
fn when_opened(tree: &Tree, file: &str, meanwhile: impl FnOnce()) {
    // With these flags, a FIFO can be opened only once it has a reader.
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let open = || rustix::fs::open(tree.path(file), flags, Mode::empty()).ok();
    let _writer = wait_for("the file to be opened", open);
    meanwhile();
    tree.remove(file);
}

/// Runs `read`, and holds it up at its first opening of `file` until `meanwhile` has returned.
fn hold_up<T>(
    tree: &Tree,
    file: &str,
    meanwhile: impl FnOnce() + Send,
    read: impl FnOnce() -> T,
) -> T {
    tree.make_hang(file);
    thread::scope(|scope| {
        scope.spawn(|| when_opened(tree, file, meanwhile));
        read()
    })
}

/// Starts a new jobwatt from the saved state of `old`, a second later.
fn restart(tree: &Tree, old: &InProcessExporter) -> InProcessExporter {
    let state = rmp_serde::from_slice(&rmp_serde::to_vec(old.ledger.state()).unwrap()).unwrap();
    InProcessExporter::start(&tree.probe_config(), state, old.now + Micros::from_secs(1))
}

#[test]
fn a_job_that_ended_during_a_restart_loses_nothing_to_one_that_runs_on() {
    // The first file is read when a job is found, and the second after its counter.
    for file in ["cgroup.procs", "cpuset.cpus.effective"] {
        // The larger number is too many jobs to wait for the counters to stand still.
        for jobs in [3, 20] {
            let tree = Tree::new(1, 2);
            tree.add_jobs(jobs, 1);
            let old = InProcessExporter::new(&tree);
            let total = f64::from(jobs) + 0.5;
            set(&tree, &[("", total)]);
            tree.remove(&format!("{SCOPE}/job_2"));
            let run_on = || set(&tree, &[("", total + 0.25), ("job_3", 1.25)]);
            let file = format!("{SCOPE}/job_1/{file}");
            let scrape = hold_up(&tree, &file, run_on, || restart(&tree, &old)).after(1.0);
            assert_near(scrape.sum("job_cpu_seconds_total job=2"), 1.5, 1e-9);
            assert_near(scrape.sum("job_cpu_seconds_total"), total + 0.25, 1e-9);
        }
    }
}

/// Job 3 starts while the others are being opened, so it is opened after the root has been read.
#[test]
fn counters_that_move_while_a_restarted_jobwatt_reads_them_are_read_again() {
    let tree = Tree::new(1, 2);
    tree.add_jobs(2, 1);
    let old = InProcessExporter::new(&tree);
    set(&tree, &[("", 2.5)]);
    tree.remove(&format!("{SCOPE}/job_2"));
    let [first, second] = [1, 3].map(|job| format!("{SCOPE}/job_{job}/cgroup.procs"));
    let start = || {
        set(&tree, &[("job_3", 0.0)]);
        tree.make_hang(&second);
    };
    let run_on = || set(&tree, &[("", 2.75), ("job_3", 0.25)]);
    let mut new = thread::scope(|scope| {
        scope.spawn(|| when_opened(&tree, &second, run_on));
        hold_up(&tree, &first, start, || restart(&tree, &old))
    });
    assert_near(new.after(1.0).sum("job_cpu_seconds_total job=2"), 1.5, 1e-9);
}

#[test]
fn a_step_that_ended_during_a_restart_loses_nothing_to_one_that_runs_on() {
    let tree = Tree::new(1, 2);
    tree.add_jobs(1, 2);
    let old = InProcessExporter::new(&tree);
    set(&tree, &[("", 2.5), ("job_1", 2.5)]);
    tree.remove(&format!("{SCOPE}/job_1/step_1"));
    // The search for the job's oldest process stops after 16, before it gets to the step's file.
    tree.write(
        &format!("{SCOPE}/job_1/cgroup.procs"),
        "7\n".repeat(15) + "7",
    );
    let counters = [("", 2.75), ("job_1", 2.75), ("job_1/step_0", 1.25)];
    let file = format!("{SCOPE}/job_1/step_0/cgroup.procs");
    let run_on = || set(&tree, &counters);
    let scrape = hold_up(&tree, &file, run_on, || restart(&tree, &old)).after(1.0);
    assert_near(scrape.sum("step_cpu_seconds_total step=1"), 1.5, 1e-9);
    assert_eq!(scrape.steps(1), ["0", "1"]);
}

#[test]
fn a_job_that_ends_as_a_restarted_jobwatt_lists_it_has_one_record() {
    let tree = Tree::new(1, 2);
    tree.add_jobs(2, 0);
    let old = InProcessExporter::new(&tree);
    set(&tree, &[("", 0.5), ("job_2", 0.5)]);
    let end = || tree.remove(&format!("{SCOPE}/job_2"));
    let file = format!("{SCOPE}/job_1/cgroup.procs");
    let mut new = hold_up(&tree, &file, end, || restart(&tree, &old));
    assert_near(new.after(1.0).sum("job_cpu_seconds_total job=2"), 0.5, 1e-9);
    assert_eq!(new.ended.len(), 1);
}

/// The slurmd that was found second is read second, so its job starts after inotify's events
/// have been collected, but before its parent's counter is read.
#[test]
fn a_job_that_starts_during_a_sample_costs_the_next_one_to_end_nothing() {
    let tree = Tree::new(1, 2);
    let [first, second] =
        ["n1", "n2"].map(|node| format!("sys/fs/cgroup/system.slice/{node}_slurmstepd.scope"));
    let set = |cgroup: &str, seconds| tree.set_cpu_stat(&format!("{second}/{cgroup}"), seconds);
    tree.set_cpu_stat(&first, 0.0);
    let mut in_process = InProcessExporter::new(&tree);
    set("", 1.0);
    set("job_2", 1.0);
    in_process.pass(1.0);

    tree.set_cpu_stat(&format!("{first}/job_1"), 0.0);
    let start = || {
        set("", 1.25);
        set("job_3", 0.25);
    };
    let file = format!("{first}/job_1/cpuset.cpus.effective");
    hold_up(&tree, &file, start, || in_process.pass(1.0));
    in_process.pass(1.0);

    set("", 1.75);
    tree.remove(&format!("{second}/job_2"));
    let scrape = in_process.after(1.0);
    assert_near(scrape.sum("job_cpu_seconds_total job=2"), 1.5, 1e-9);
    assert_near(scrape.sum("job_cpu_seconds_total job=3"), 0.25, 1e-9);
}
