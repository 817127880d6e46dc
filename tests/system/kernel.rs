//! Real cgroups that come and go, crashes, and file systems that fill up. The meter is simulated.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use jobwatt::internals::record;

use super::succeed;
use crate::support::exporter::{Exporter, record_cpu_seconds, record_microjoules, records};
use crate::support::real_node::{Cgroups, Meter, command_on, metered_tree};
use crate::support::scrape::Scrape;
use crate::support::tree::{INTEL_RANGE, SCOPE, Tree};
use crate::support::{assert_near, wait_for};

#[track_caller]
fn ended(exporter: &Exporter, job: u32) -> Scrape {
    exporter.until("the job's end", |s| {
        s.get(&format!("job_end_time_seconds job={job}")).is_some()
    })
}

#[test]
#[ignore = "needs root; tests/run runs it"]
fn short_steps_and_jobs_get_their_cpu_seconds_within_2_percent() {
    for (version, cgroups) in Cgroups::each() {
        let tree = metered_tree();
        let exporter = Exporter::start(&mut command_on(&tree, &cgroups.top));
        let _meter = Meter::drive(&tree);
        let mut counts = BTreeMap::new();
        let batch = cgroups.spawn("job_1/step_batch", "read");
        for (step, seconds) in [0.1, 0.1, 0.25, 2.0, 0.1, 0.5, 0.15, 1.0, 0.1, 1.4, 0.3]
            .into_iter()
            .enumerate()
        {
            let count = cgroups.run_step(&format!("job_1/step_{step}"), seconds);
            counts.insert((1, Some(step.to_string())), count);
        }
        drop(batch);
        cgroups.remove("job_1/step_batch");
        counts.insert((1, None), cgroups.remove("job_1"));
        for job in 2..=5 {
            cgroups.run_step(&format!("job_{job}/step_batch"), 0.3);
            counts.insert((job, None), cgroups.remove(&format!("job_{job}")));
        }

        let scrape = ended(&exporter, 5);
        let (records, mut worst) = (records(&tree.path("state")), 0.0_f64);
        for ((job, step), kernel) in counts {
            let is_it = |r: &&serde_json::Value| {
                r["job_id"] == job && r["step_id"].as_str() == step.as_deref()
            };
            let record = records.iter().find(is_it).expect("a record");
            assert_near(record_cpu_seconds(record), kernel, kernel * 0.02);
            assert!(
                record_microjoules(record) as f64 / 1e6 > kernel * 10.0,
                "{record}"
            );
            worst = worst.max((record_cpu_seconds(record) / kernel - 1.0).abs());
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
            worst * 100.0
        );
        assert_eq!(exporter.warnings(), [""; 0]);
    }
}

#[test]
#[ignore = "needs root; tests/run runs it"]
fn after_10000_tiny_steps_the_job_is_exact_and_nothing_is_left_behind() {
    for (version, cgroups) in Cgroups::each() {
        let tree = metered_tree();
        let exporter = Exporter::start(&mut command_on(&tree, &cgroups.top));
        let _meter = Meter::drive(&tree);
        let at_rest = exporter.handles();
        let batch = cgroups.spawn("job_1/step_batch", "read");
        for step in 0..10_000 {
            let cgroup = format!("job_1/step_{step}");
            cgroups.spawn(&cgroup, ":").0.wait().unwrap();
            cgroups.remove(&cgroup);
        }
        drop(batch);
        cgroups.remove("job_1/step_batch");
        let kernel = cgroups.remove("job_1");

        let scrape = ended(&exporter, 1);
        // jobwatt counts in whole microseconds, for the job and for its parent.
        assert_near(scrape.sum("job_cpu_seconds_total"), kernel, 3e-6);
        assert_near(scrape.sum("step_cpu_seconds_total"), kernel, 3e-6);
        assert_eq!(scrape.steps(1), ["batch", "other"]);
        let records = records(&tree.path("state")).len();
        println!(
            "{version:?}: {kernel:.6} s, {records} records, {:.2} s for jobwatt",
            scrape.sum("process_cpu_seconds_total")
        );
        assert_eq!(records, 10_002);
        assert_eq!(exporter.handles(), at_rest);
    }
}

/// While jobwatt is stopped, the kernel's queue of events overflows.
#[test]
#[ignore = "needs root; tests/run runs it"]
fn lost_events_lose_no_job() {
    let (tree, cgroups) = (metered_tree(), Cgroups::each().pop().unwrap().1);
    let _batch = cgroups.spawn("job_1/step_batch", "read");
    let exporter = Exporter::start(&mut command_on(&tree, &cgroups.top));
    let queue = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    exporter.signal(rustix::process::Signal::STOP);
    for _ in 0..queue.trim().parse::<u32>().unwrap() / 2 + 1 {
        fs::remove_dir(cgroups.mkdir("job_1/step_0")).unwrap();
    }
    let _second = cgroups.spawn("job_2/step_batch", "read");
    exporter.signal(rustix::process::Signal::CONT);
    assert_eq!(exporter.after_samples(2).jobs(), ["1", "2"]);
}

/// In a user namespace of its own, whose limit on watches is not the machine's.
#[test]
#[ignore = "needs root; tests/run runs it"]
fn without_watches_jobs_are_found_by_rescanning() {
    let (tree, cgroups) = (metered_tree(), Cgroups::each().pop().unwrap().1);
    let plain = command_on(&tree, &cgroups.top);
    let script = "echo 0 >/proc/sys/user/max_inotify_watches && exec \"$@\"";
    let mut limited = crate::support::exporter::command("/usr/bin/unshare");
    limited.args(["--map-root-user", "/bin/sh", "-c", script, "sh"]);
    let exporter = Exporter::start(limited.arg(plain.get_program()).args(plain.get_args()));
    let _meter = Meter::drive(&tree);
    cgroups.run_step("job_1/step_0", 2.5);
    let kernel = cgroups.remove("job_1");
    let scrape = ended(&exporter, 1);
    assert_near(scrape.sum("job_cpu_seconds_total"), kernel, 1e-5);
    assert!(scrape.sum("limit_hits_total limit=watches") > 0.0);
    assert_eq!(exporter.warnings().len(), 1, "{}", exporter.log());
}

/// Sets its flag when dropped, so that a failed assertion does not wait for a helper for ever.
struct RaiseOnDrop<'a>(&'a AtomicBool);

impl Drop for RaiseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// `KILLS=200` is the long form.
#[test]
#[ignore = "needs root; tests/run runs it"]
fn kill_9_at_random_moments_loses_and_doubles_nothing() {
    let kills = std::env::var("KILLS").map_or(30, |kills| kills.parse().unwrap());
    let (tree, cgroups) = (metered_tree(), Cgroups::each().pop().unwrap().1);
    let flags = [
        "--sample.interval=100ms",
        "--steps.min-age=200ms",
        "--ended.linger=1h",
    ];
    let start = || Exporter::start(command_on(&tree, &cgroups.top).args(flags));
    let mut served = BTreeMap::new();
    let mut check = |scrape: &Scrape| {
        let is_saved = |name: &str| {
            name.starts_with("jobwatt_") && name.contains("_total") && !name.contains("limit_hits")
        };
        for (name, before) in &served {
            assert!(
                scrape.series.get(name) >= Some(before),
                "{name} fell from {before}"
            );
        }
        served.extend(
            scrape
                .series
                .clone()
                .into_iter()
                .filter(|(name, _)| is_saved(name)),
        );
    };

    let (mut exporter, done) = (start(), AtomicBool::new(false));
    let mut meter = Meter::drive(&tree);
    let kernel: BTreeMap<u32, f64> = thread::scope(|scope| {
        let run_jobs = |first: u32| {
            let (mut random, mut counts) = (fastrand::Rng::with_seed(first.into()), Vec::new());
            for job in (first..).step_by(2).take_while(|_| !done.load(Relaxed)) {
                for step in 0..random.u32(2..5) {
                    cgroups.run_step(&format!("job_{job}/step_{step}"), 0.25 + random.f64() * 0.3);
                }
                counts.push((job, cgroups.remove(&format!("job_{job}"))));
            }
            counts
        };
        let stop = RaiseOnDrop(&done);
        let lanes = [1, 2].map(|first| scope.spawn(move || run_jobs(first)));
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..kills {
            let until = Instant::now() + Duration::from_micros(random.u64(0..400_000));
            while Instant::now() < until {
                check(&exporter.scrape());
                sleep(
                    until
                        .saturating_duration_since(Instant::now())
                        .min(Duration::from_millis(30)),
                );
            }
            exporter.process.0.kill().unwrap();
            exporter.process.0.wait().unwrap();
            exporter = start();
            check(&exporter.scrape());
        }
        drop(stop);
        lanes
            .into_iter()
            .flat_map(|lane| lane.join().unwrap())
            .collect()
    });
    let drawn = meter.stop();
    let scrape = exporter.after_samples(3);
    check(&scrape);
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
    let mut worst = 0.0_f64;
    for (&job, &seconds) in &kernel {
        let record = records
            .iter()
            .find(|r| name(r) == (Some(job.into()), None))
            .expect("a job's record is lost");
        assert_eq!(
            record_microjoules(record),
            scrape.microjoules(&format!("job_energy_joules_total job={job}"))
        );
        worst = worst.max((record_cpu_seconds(record) - seconds).abs());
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
    assert_near(scrape.sum("job_cpu_seconds_total"), used, used * 0.001);
    println!(
        "{kills} kills, {} jobs, {} records; the worst job is {worst:.4} s off",
        kernel.len(),
        records.len()
    );
}

/// A small file system of the test's own, as the state folder.
struct Mounted<'a>(&'a Tree);

impl Mounted<'_> {
    fn mount(&self, options: &str) -> bool {
        let mut mount = Command::new("mount");
        mount
            .args(["-t", "tmpfs", "-o", options, "tmpfs"])
            .arg(self.0.path("state"));
        mount.output().unwrap().status.success()
    }
}

impl Drop for Mounted<'_> {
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
fn a_full_or_read_only_folder_shows_and_costs_no_record_and_no_counter() {
    for (full, crash) in [(true, false), (true, true), (false, false), (false, true)] {
        let tree = Tree::new(1, 2);
        tree.add_zone("intel-rapl:0", "package-0", INTEL_RANGE, 0);
        tree.mkdir("state");
        let folder = Mounted(&tree);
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
        // With these the state grows, and needs more room.
        (1..100).for_each(|job| tree.set_cpu_stat(&format!("{SCOPE}/job_{job}"), 0.0));
        exporter.until("the jobs", |scrape| scrape.jobs().len() == 99);
        exporter.until_value("source_up source=state", 0.0);
        (1..100).for_each(|job| tree.remove(&format!("{SCOPE}/job_{job}")));
        exporter.until("their ends", |s| s.count("job_end_time_seconds") == 99);
        tree.set_energy("intel-rapl:0", 20_000_000);
        exporter.until_value("rapl_energy_joules_total", 20.0);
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
