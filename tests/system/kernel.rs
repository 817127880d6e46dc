//! Runs jobwatt on real cgroups under hard conditions: very short steps, thousands of steps, lost
//! inotify events, `kill -9`, and a state folder that is full or read-only. The tests compare its
//! counters and its records (the JSON lines for ended jobs and steps) with the kernel's own counts.
//!
//! The tests make the cgroups themselves, so Slurm is not needed. The RAPL meter is simulated.

mod memory;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use jobwatt::internals::record;

use super::succeed;
use crate::sampler::history::collecting::add_stopping_node;
use crate::sampler::history::{collected, until_collected};
use crate::support::exporter::{Exporter, record_cpu_seconds, record_microjoules, records};
use crate::support::mock_journal::{MockJournal, MockNodes};
use crate::support::real_node::{
    SimulatedMeter, TestCgroups, command_with_default_sampling, metered_tree,
};
use crate::support::scrape::Scrape;
use crate::support::tree::{INTEL_RANGE, SCOPE, Tree};
use crate::support::{assert_near, wait_for};

/// Returns the first scrape that shows the job's end time.
#[track_caller]
fn until_job_ends(exporter: &Exporter, job: u32) -> Scrape {
    exporter.until("the job's end", |s| {
        s.get(&format!("job_end_time_seconds job={job}")).is_some()
    })
}

#[test]
#[ignore = "needs root; tests/run runs it"]
fn short_steps_and_jobs_get_their_cpu_seconds_within_2_percent() {
    for (version, cgroups) in TestCgroups::of_each_version() {
        let tree = metered_tree();
        let exporter = Exporter::start(&mut command_with_default_sampling(&tree, &cgroups.top));
        let _meter = SimulatedMeter::drive(&tree);
        let mut kernel_counts = BTreeMap::new();
        let batch = cgroups.spawn("job_1/step_batch", "read");
        for (step, seconds) in [0.1, 0.1, 0.25, 2.0, 0.1, 0.5, 0.15, 1.0, 0.1, 1.4, 0.3]
            .into_iter()
            .enumerate()
        {
            let count = cgroups.run_step(&format!("job_1/step_{step}"), seconds);
            kernel_counts.insert((1, Some(step.to_string())), count);
        }
        drop(batch);
        cgroups.remove("job_1/step_batch");
        kernel_counts.insert((1, None), cgroups.remove("job_1"));
        for job in 2..=5 {
            cgroups.run_step(&format!("job_{job}/step_batch"), 0.3);
            kernel_counts.insert((job, None), cgroups.remove(&format!("job_{job}")));
        }

        let scrape = until_job_ends(&exporter, 5);
        let (records, mut worst_error) = (records(&tree.path("state")), 0.0_f64);
        for ((job, step), kernel) in kernel_counts {
            let is_its_record = |r: &&serde_json::Value| {
                r["job_id"] == job && r["step_id"].as_str() == step.as_deref()
            };
            let record = records.iter().find(is_its_record).expect("a record");
            assert_near(record_cpu_seconds(record), kernel, kernel * 0.02);
            assert!(
                // A busy CPU draws 15 W, so this is a loose check that the energy was not lost.
                record_microjoules(record) as f64 / 1e6 > kernel * 10.0,
                "{record}"
            );
            worst_error = worst_error.max((record_cpu_seconds(record) / kernel - 1.0).abs());
            if step.is_none() {
                assert_near(
                    scrape.sum(&format!("job_cpu_seconds_total job={job}")),
                    kernel,
                    kernel * 0.02,
                );
            }
        }
        println!(
            "{version:?}: the worst of 11 steps and 5 jobs is {:.3}% off",
            worst_error * 100.0
        );
        assert_eq!(exporter.warnings(), [""; 0]);
    }
}

#[test]
#[ignore = "needs root; tests/run runs it"]
fn after_10000_tiny_steps_the_job_is_exact_and_nothing_is_left_behind() {
    for (version, cgroups) in TestCgroups::of_each_version() {
        let tree = metered_tree();
        let exporter = Exporter::start(&mut command_with_default_sampling(&tree, &cgroups.top));
        let _meter = SimulatedMeter::drive(&tree);
        let handles_before = exporter.cgroup_handles();
        let batch = cgroups.spawn("job_1/step_batch", "read");
        for step in 0..10_000 {
            let cgroup = format!("job_1/step_{step}");
            cgroups.spawn(&cgroup, ":").0.wait().unwrap();
            cgroups.remove(&cgroup);
        }
        drop(batch);
        cgroups.remove("job_1/step_batch");
        let kernel = cgroups.remove("job_1");

        let scrape = until_job_ends(&exporter, 1);
        // The tolerance is for rounding: jobwatt reads whole microseconds, from the job's cgroup
        // and from its parent.
        assert_near(scrape.sum("job_cpu_seconds_total"), kernel, 3e-6);
        assert_near(scrape.sum("step_cpu_seconds_total"), kernel, 3e-6);
        // Steps this short get no series of their own. Their usage goes to the made-up step
        // `other`.
        assert_eq!(scrape.steps(1), ["batch", "other"]);
        let records = records(&tree.path("state")).len();
        println!(
            "{version:?}: {kernel:.6} s, {records} records, {:.2} s for jobwatt",
            scrape.sum("process_cpu_seconds_total")
        );
        // Every step still gets a record, and so do the batch step and the job.
        assert_eq!(records, 10_002);
        assert_eq!(exporter.cgroup_handles(), handles_before);
    }
}

/// While jobwatt is frozen, the test overflows its inotify queue and then starts a second job,
/// whose event is therefore lost.
#[test]
#[ignore = "needs root; tests/run runs it"]
fn lost_events_lose_no_job() {
    let (tree, cgroups) = (metered_tree(), TestCgroups::of_newest_version());
    let _batch = cgroups.spawn("job_1/step_batch", "read");
    let exporter = Exporter::start(&mut command_with_default_sampling(&tree, &cgroups.top));
    let queue = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    exporter.signal(rustix::process::Signal::STOP);
    // Each round queues two events: one for making the cgroup and one for removing it.
    for _ in 0..queue.trim().parse::<u32>().unwrap() / 2 + 1 {
        fs::remove_dir(cgroups.mkdir("job_1/step_0")).unwrap();
    }
    let _second = cgroups.spawn("job_2/step_batch", "read");
    exporter.signal(rustix::process::Signal::CONT);
    assert_eq!(exporter.after_samples(2).jobs(), ["1", "2"]);
}

/// jobwatt runs in a user namespace of its own, where the limit on inotify watches can be set to 0
/// without affecting the rest of the machine.
#[test]
#[ignore = "needs root; tests/run runs it"]
fn without_watches_jobs_are_found_by_rescanning() {
    let (tree, cgroups) = (metered_tree(), TestCgroups::of_newest_version());
    let plain = command_with_default_sampling(&tree, &cgroups.top);
    let script = "echo 0 >/proc/sys/user/max_inotify_watches && exec \"$@\"";
    let mut limited = crate::support::exporter::command("/usr/bin/unshare");
    limited.args(["--map-root-user", "/bin/sh", "-c", script, "sh"]);
    let exporter = Exporter::start(limited.arg(plain.get_program()).args(plain.get_args()));
    let _meter = SimulatedMeter::drive(&tree);
    // The step lasts for more than two samples, so a rescan is sure to find it.
    cgroups.run_step("job_1/step_0", 2.5);
    let kernel = cgroups.remove("job_1");
    let scrape = until_job_ends(&exporter, 1);
    assert_near(scrape.sum("job_cpu_seconds_total"), kernel, 1e-5);
    assert!(scrape.sum("limit_hits_total limit=watches") > 0.0);
    assert_eq!(exporter.warnings().len(), 1, "{}", exporter.log());
}

/// Sets a flag when it is dropped. After a failed assertion this stops the threads that run jobs,
/// for which `thread::scope` would otherwise wait for ever.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Two threads run jobs while jobwatt is killed and restarted 30 times, or as often as the
/// environment variable `KILLS` says. No counter may ever fall, the energy must match the meter's
/// exactly, and every job and step must have exactly one record.
#[test]
#[ignore = "needs root; tests/run runs it"]
fn kill_9_at_random_moments_loses_and_doubles_nothing() {
    let kills = std::env::var("KILLS").map_or(30, |kills| kills.parse().unwrap());
    let (tree, cgroups) = (metered_tree(), TestCgroups::of_newest_version());
    let flags = [
        "--sample.interval=100ms",
        "--steps.min-age=200ms",
        "--ended.linger=1h",
    ];
    let start = || Exporter::start(command_with_default_sampling(&tree, &cgroups.top).args(flags));
    let mut last_values = BTreeMap::new();
    let mut assert_no_counter_fell = |scrape: &Scrape| {
        let is_saved = |name: &str| {
            name.starts_with("jobwatt_") && name.contains("_total") && !name.contains("limit_hits")
        };
        for (name, before) in &last_values {
            assert!(
                scrape.series.get(name) >= Some(before),
                "{name} fell from {before}"
            );
        }
        last_values.extend(
            scrape
                .series
                .clone()
                .into_iter()
                .filter(|(name, _)| is_saved(name)),
        );
    };

    let (mut exporter, done) = (start(), AtomicBool::new(false));
    let mut meter = SimulatedMeter::drive(&tree);
    let kernel: BTreeMap<u32, f64> = thread::scope(|scope| {
        let run_jobs = |first: u32| {
            let (mut random, mut kernel_counts) =
                (fastrand::Rng::with_seed(first.into()), Vec::new());
            for job in (first..).step_by(2).take_while(|_| !done.load(Relaxed)) {
                for step in 0..random.u32(2..5) {
                    cgroups.run_step(&format!("job_{job}/step_{step}"), 0.25 + random.f64() * 0.3);
                }
                kernel_counts.push((job, cgroups.remove(&format!("job_{job}"))));
            }
            kernel_counts
        };
        let stop = SetOnDrop(&done);
        // One thread uses the odd job ids, and the other the even ones.
        let job_threads = [1, 2].map(|first| scope.spawn(move || run_jobs(first)));
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..kills {
            let until = Instant::now() + Duration::from_micros(random.u64(0..400_000));
            while Instant::now() < until {
                assert_no_counter_fell(&exporter.scrape());
                sleep(
                    until
                        .saturating_duration_since(Instant::now())
                        .min(Duration::from_millis(30)),
                );
            }
            exporter.process.0.kill().unwrap();
            exporter.process.0.wait().unwrap();
            exporter = start();
            assert_no_counter_fell(&exporter.scrape());
        }
        drop(stop);
        job_threads
            .into_iter()
            .flat_map(|job_thread| job_thread.join().unwrap())
            .collect()
    });
    let drawn = meter.stop();
    let scrape = exporter.after_samples(3);
    assert_no_counter_fell(&scrape);
    assert_eq!(scrape.microjoules("rapl_energy_joules_total"), drawn);

    let records = records(&tree.path("state"));
    let name = |r: &serde_json::Value| {
        (
            r["job_id"].as_u64(),
            r["step_id"].as_str().map(String::from),
        )
    };
    let names: BTreeSet<_> = records.iter().map(name).collect();
    assert_eq!(names.len(), records.len(), "a record is doubled");
    assert!(
        records
            .iter()
            .all(|r| record::identity(r.to_string().as_bytes()).is_some())
    );
    let mut worst_error = 0.0_f64;
    for (&job, &seconds) in &kernel {
        let record = records
            .iter()
            .find(|r| name(r) == (Some(job.into()), None))
            .expect("a job's record is lost");
        assert_eq!(
            record_microjoules(record),
            scrape.microjoules(&format!("job_energy_joules_total job={job}"))
        );
        worst_error = worst_error.max((record_cpu_seconds(record) - seconds).abs());
        for step in scrape.steps(job).into_iter().filter(|step| step != "other") {
            assert!(
                names.contains(&(Some(job.into()), Some(step))),
                "a step's record is lost"
            );
        }
    }
    assert_eq!(
        scrape.microjoules("job_energy_joules_total"),
        scrape.microjoules("node_energy_joules_total consumer=jobs")
    );
    let used: f64 = kernel.values().sum();
    let counted = scrape.sum("job_cpu_seconds_total");
    assert_near(counted, used, used * 0.001);
    println!(
        "{kills} kills, {} jobs, {} records; the worst job is {worst_error:.4} s off, the sum {:.6} s",
        kernel.len(),
        records.len(),
        counted - used
    );
}

/// A tmpfs on the tree's state folder, which a test can fill or make read-only. Dropping this value
/// unmounts it.
struct StateTmpfs<'a>(&'a Tree);

impl StateTmpfs<'_> {
    /// Mounts or remounts the tmpfs with these options, and returns whether that worked.
    fn mount(&self, options: &str) -> bool {
        let mut mount = Command::new("mount");
        mount
            .args(["-t", "tmpfs", "-o", options, "tmpfs"])
            .arg(self.0.path("state"));
        mount.output().unwrap().status.success()
    }
}

impl Drop for StateTmpfs<'_> {
    fn drop(&mut self) {
        succeed(
            Command::new("umount")
                .arg("--lazy")
                .arg(self.0.path("state")),
        );
    }
}

#[test]
#[ignore = "needs root; tests/run runs it"]
fn a_history_on_a_full_disk_shows_and_keeps_the_page_of_a_node_that_is_gone() {
    let tree = metered_tree();
    fs::create_dir_all(tree.path("state")).unwrap();
    let disk = StateTmpfs(&tree);
    assert!(disk.mount("size=4m"));
    let (history, filler) = (tree.path("state/history.db"), tree.path("state/filler"));
    let (mut nodes, journal) = (MockNodes::new(), MockJournal::with_rows(3));
    let release = add_stopping_node(&mut nodes, &journal);
    let role = Exporter::start(nodes.cluster_role().arg("--history.file").arg(&history));
    fs::write(&filler, vec![0; 4 << 20]).unwrap_err();
    role.until("a full disk", |scrape| {
        scrape.sum("history_up") + scrape.sum("history_disk_free_bytes") == 0.0
    });
    release.send(()).unwrap();
    wait_for("the page", || journal.asked_after().pop());
    assert_eq!(collected(&history), [""; 0]);

    fs::remove_file(filler).unwrap();
    until_collected(&history, &["diskless=3"]);
    role.until_value("history_up", 1.0);
    let [warning] = &role.warnings()[..] else {
        panic!("{}", role.log());
    };
    assert!(warning.contains("is on a full disk"), "{warning}");
}

#[test]
#[ignore = "needs root; tests/run runs it"]
fn a_cluster_role_starts_on_a_full_disk_and_opens_its_history_later() {
    let tree = metered_tree();
    fs::create_dir_all(tree.path("state")).unwrap();
    let disk = StateTmpfs(&tree);
    assert!(disk.mount("size=4m"));
    let (history, filler) = (tree.path("state/history.db"), tree.path("state/filler"));
    let mut nodes = MockNodes::new();
    let journal = nodes.add_working("n1", "IDLE");
    // The first start has to create the file, and the second finds it.
    for entries in ["n1=4", "n1=7"] {
        journal.add_rows(3);
        fs::write(&filler, vec![0; 5 << 20]).unwrap_err();
        let mut role = Exporter::start(nodes.cluster_role().arg("--history.file").arg(&history));
        role.until_value("slurm_up", 1.0);
        role.until_value("history_up", 0.0);
        fs::remove_file(&filler).unwrap();
        role.until_value("history_up", 1.0);
        until_collected(&history, &[entries]);
        assert!(role.stop().success());
    }
}

/// While the state folder cannot be written, 99 jobs start and end, and jobwatt is then stopped or
/// killed. Once the folder works again, a new jobwatt must have all their records and all the
/// energy.
#[test]
#[ignore = "needs root; tests/run runs it"]
fn a_full_or_read_only_folder_shows_and_costs_no_record_and_no_counter() {
    for (full, crash) in [(true, false), (true, true), (false, false), (false, true)] {
        let tree = Tree::new(1, 2);
        tree.add_zone("intel-rapl:0", "package-0", INTEL_RANGE, 0);
        tree.mkdir("state");
        let folder = StateTmpfs(&tree);
        assert!(folder.mount("size=256k"));
        let mut exporter = Exporter::on(&tree, &[]);
        tree.set_energy("intel-rapl:0", 10_000_000);
        exporter.until_value("rapl_energy_joules_total", 10.0);

        if full {
            assert!(fs::write(tree.path("state/filler"), vec![0; 1 << 20]).is_err());
        } else {
            wait_for("a moment with no file open", || {
                folder.mount("remount,ro").then_some(())
            });
        }
        // These jobs make the saved state grow, so that it does not fit in the blocks that it
        // already has.
        (1..100).for_each(|job| tree.set_cpu_stat(&format!("{SCOPE}/job_{job}"), 0.0));
        exporter.until("the jobs", |scrape| scrape.jobs().len() == 99);
        exporter.until_value("source_up source=state", 0.0);
        (1..100).for_each(|job| tree.remove(&format!("{SCOPE}/job_{job}")));
        exporter.until("their ends", |s| s.count("job_end_time_seconds") == 99);
        tree.set_energy("intel-rapl:0", 20_000_000);
        exporter.until_value("rapl_energy_joules_total", 20.0);
        // Without the clean stop, dropping the exporter kills it.
        assert!(crash || exporter.stop().success());
        drop(exporter);

        assert!(folder.mount("remount,rw,size=8m"));
        let scrape = Exporter::on(&tree, &[]).scrape();
        assert_eq!(
            (
                scrape.sum("rapl_energy_joules_total"),
                scrape.sum("source_up source=state")
            ),
            (20.0, 1.0)
        );
        let records = records(&tree.path("state"));
        let jobs = BTreeSet::from_iter(records.iter().map(|record| record["job_id"].as_u64()));
        assert_eq!((records.len(), jobs.len()), (99, 99));
    }
}
