//! What the default mode reads between two samples, because it would be lost by waiting.

use std::fs;

use jobwatt::internals::guard::ThreadProgress;
use jobwatt::internals::{Ledger, LedgerConfig, Micros, ProbeConfig, Probes, SamplingMode, clock};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::memory::set_vmstat;
use crate::support::in_process::InProcessExporter;
use crate::support::tree::{SCOPE, Tree};
use crate::support::{assert_near, wait_for};

fn default_mode(tree: &Tree) -> ProbeConfig {
    ProbeConfig {
        mode: SamplingMode::Adaptive,
        ..tree.probe_config_with_devices()
    }
}

/// Waits until the stand-in for NVML has been called this many more times.
fn wait_for_calls(tree: &Tree, count: u64) {
    fs::write(tree.path("nvml/calls"), "").unwrap();
    let calls = || fs::metadata(tree.path("nvml/calls")).unwrap().len();
    wait_for("calls to NVML", || (calls() >= count).then_some(()));
}

#[test]
fn a_process_on_an_unused_gpu_wakes_the_sampler() {
    let tree = Tree::new(1, 2);
    tree.add_nvidia(1);
    tree.add_task(70, 1, "0");
    let probes = Probes::new(&default_mode(&tree)).unwrap();
    probes.sample(clock::now(), &ThreadProgress::default());
    let is_woken = || {
        let mut descriptors = [PollFd::new(probes.gpu_process_fd(), PollFlags::IN)];
        poll(&mut descriptors, Some(&Timespec::default())).unwrap() == 1
    };
    wait_for_calls(&tree, 2);
    assert!(!is_woken());
    tree.set_nvml(0, "compute", 70);
    wait_for("the sampler to be woken", || is_woken().then_some(()));
}

#[test]
fn a_gpu_without_a_counter_is_charged_for_a_peak_between_two_samples() {
    let tree = Tree::new(1, 2);
    tree.add_nvidia(1);
    tree.remove("nvml/gpu0/energy");
    let probes = Probes::new(&default_mode(&tree)).unwrap();
    let mut ledger = Ledger::new(LedgerConfig::default(), Default::default());
    let mut sample_at_100_watts = || {
        tree.set_nvml(0, "power", 100_000);
        ledger.add_sample(
            &probes
                .sample(clock::now(), &ThreadProgress::default())
                .sample,
        );
        ledger.snapshot().gpus[0].power.unwrap_or_default().watts()
    };
    sample_at_100_watts();
    tree.set_nvml(0, "power", 500_000);
    // That is more than two whole readings make.
    wait_for_calls(&tree, 20);
    let watts = sample_at_100_watts();
    assert!((300.0..500.0).contains(&watts), "{watts}");
}

#[test]
fn a_young_jobs_memory_is_read_between_samples_and_an_old_ones_is_not() {
    let tree = Tree::new(1, 2);
    tree.set_cpu_stat(SCOPE, 0.0);
    set_vmstat(&tree, 0, 0);
    let mut exporter = InProcessExporter::with(&default_mode(&tree));
    let set_memory = |bytes: u64| {
        let stat = format!("anon {bytes}\nfile 0\nshmem 0\npgfault 0");
        tree.write(&format!("{SCOPE}/job_1/memory.stat"), stat);
        tree.write(&format!("{SCOPE}/job_1/memory.current"), bytes);
    };
    tree.add_jobs(1, 1);
    set_memory(1_000);
    let sample_due = exporter.now + SamplingMode::STEADY_INTERVAL;
    exporter.update_cgroups(0.0);
    let began = exporter.now;
    while let Some(due) = exporter.next_update.filter(|&due| due < sample_due) {
        let is_in_peak = (1.5..3.5).contains(&(due - began).seconds());
        set_memory(if is_in_peak { 9_000 } else { 1_000 });
        exporter.update_cgroups((due - exporter.now + Micros(2)).seconds());
    }
    set_memory(1_000);
    let scrape = exporter.after((sample_due - exporter.now).seconds());
    assert_eq!(scrape.sum("job_memory_peak_bytes"), 9_000.0);
    (0..6).for_each(|_| exporter.pass(5.0));
    assert_eq!(exporter.next_update, None);
}

#[test]
fn a_jobs_end_leaves_the_cpu_time_of_the_other_jobs_to_their_steps() {
    let tree = Tree::new(1, 8);
    tree.add_jobs(2, 2);
    let mut exporter = InProcessExporter::with(&default_mode(&tree));
    // This lets the inspections of new cgroups pass.
    (0..2).for_each(|_| exporter.pass(5.0));
    for (cgroup, seconds) in [
        ("", 4.0 + 3.0 + 1.5),
        ("/job_2", 5.0),
        ("/job_2/step_1", 4.0),
    ] {
        tree.set_cpu_stat(&format!("{SCOPE}{cgroup}"), seconds);
    }
    tree.remove(&format!("{SCOPE}/job_1"));
    exporter.update_cgroups(3.0);
    // Job 2's counter now stands still, which must not hide what its step did before.
    let scrape = exporter.after(2.0);
    assert_near(scrape.sum("job_cpu_seconds_total job=1"), 3.5, 1e-6);
    assert_near(scrape.sum("step_cpu_seconds_total job=2 step=1"), 4.0, 1e-6);
    assert_near(scrape.sum("step_cpu_seconds_total job=2"), 5.0, 1e-6);
}

#[test]
fn a_gpu_that_is_idle_at_both_samples_is_busy_for_what_it_did_in_between() {
    let tree = Tree::new(1, 2);
    tree.add_nvidia(1);
    tree.set_nvml(0, "busy", 0);
    tree.set_nvml(0, "busy_samples", "0 100 100 1 0");
    let probes = Probes::new(&default_mode(&tree)).unwrap();
    let busy_percent = || {
        let sample = probes
            .sample(clock::now(), &ThreadProgress::default())
            .sample;
        sample.devices[0].gpu.as_ref().unwrap().busy_percent
    };
    assert_eq!(busy_percent(), Some(0));
    std::thread::sleep(std::time::Duration::from_secs(2));
    tree.set_nvml(0, "energy", 987_754_321);
    assert_eq!(busy_percent(), Some(41));
}
