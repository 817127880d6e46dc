//! Limits on the allocations and system calls of a sample on a node where no job starts or ends.
//! They are counts, so a busy test machine cannot change them.

use std::fs;
use std::sync::Arc;

use jobwatt::internals::guard::ThreadProgress;
use jobwatt::internals::{
    EncodedState, Ledger, LedgerConfig, Limits, Micros, Moment, PermitPool, ProbeConfig, Probes,
    Store, StoreConfig, clock,
};

use crate::probe::memory::set_vmstat;
use crate::support::assert_near;
use crate::support::in_process::InProcessExporter;
use crate::support::tree::{INTEL_RANGE, SCOPE, Tree};

const JOBS: [u32; 2] = [10, 60];
const WARM_UP_SAMPLES: u64 = 130;
const SAMPLES: u64 = 60;
/// Where the traced process marks the start and the end of a sample.
const MARKS: [&str; 2] = ["/sample-begins", "/sample-ends"];

/// Samples a node whose jobs each have three steps, one of them working. After the warm-up, `each`
/// is given a function that takes one sample.
fn sample_steadily(jobs: u32, mut each: impl FnMut(&mut dyn FnMut())) {
    let tree = Tree::new(1, 8);
    tree.add_zone("intel-rapl:0", "package-0", INTEL_RANGE, 0);
    tree.add_jobs(jobs, 3);
    for job in 1..=jobs {
        tree.write(&format!("{SCOPE}/job_{job}/cpuset.cpus.effective"), "0-7");
        tree.write(
            &format!("{SCOPE}/job_{job}/step_0/user/cgroup.events"),
            "populated 1",
        );
        // A real `memory.stat` has about 70 lines.
        let stat =
            "anon 9\nfile 9\nshmem 0\npgfault 9\n".to_owned() + &"inactive_file 0\n".repeat(66);
        for (file, text) in [
            ("stat", &*stat),
            ("current", "18"),
            ("peak", "18"),
            ("max", "max"),
            ("high", "max"),
        ] {
            tree.write(&format!("{SCOPE}/job_{job}/memory.{file}"), text);
        }
    }
    set_vmstat(&tree, 0, 0);
    let descriptors = PermitPool::new(500);
    let probes = Probes::new(&ProbeConfig {
        descriptors,
        ..tree.probe_config()
    })
    .unwrap();
    let (store, state) = Store::open(StoreConfig {
        folder: tree.path("state"),
        max_records_size: 1 << 20,
        max_journal_size: 1 << 20,
        boot_id: None,
        node: Arc::default(),
    })
    .unwrap();
    let (mut ledger, mut encoded) = (
        Ledger::new(LedgerConfig::default(), state),
        EncodedState::default(),
    );
    let (start, progress) = (clock::now(), ThreadProgress::default());
    for second in 0..WARM_UP_SAMPLES + SAMPLES {
        // In place, as the kernel's files change.
        let counters = (1..=jobs)
            .flat_map(|job| [(format!("job_{job}"), 3), (format!("job_{job}/step_2"), 1)]);
        for (cgroup, seconds) in counters {
            let text = format!(
                "usage_usec {}\nsystem_usec 0\n",
                seconds * 1_000_000 + second * 1_000
            );
            fs::write(tree.path(&format!("{SCOPE}/{cgroup}/cpu.stat")), text).unwrap();
        }
        let mut sample = || {
            let boot = start.boot + Micros::from_secs(second);
            let outcome =
                ledger.add_sample(&probes.sample(Moment { boot, ..start }, &progress).sample);
            store.encode(
                ledger.state(),
                &outcome.ended,
                &mut encoded,
                &mut Limits::default(),
            );
            store.write(&encoded, &progress);
            assert_eq!(ledger.snapshot().jobs.len(), jobs as usize);
        };
        if second < WARM_UP_SAMPLES {
            sample()
        } else {
            each(&mut sample)
        }
    }
}

/// From the totals with few and with many jobs, works out what one sample costs for each job, and
/// for the node itself.
fn cost_per_job_and_node(totals: [u64; 2]) -> (f64, f64) {
    let [few, many] = totals.map(|total| total as f64 / SAMPLES as f64);
    let job = (many - few) / f64::from(JOBS[1] - JOBS[0]);
    println!(
        "{job:.2} for each job, and {:.1} for the node",
        few - job * f64::from(JOBS[0])
    );
    (job, few - job * f64::from(JOBS[0]))
}

#[test]
fn a_steady_sample_makes_few_allocations_for_each_job() {
    let (job, node) = cost_per_job_and_node(JOBS.map(|jobs| {
        let mut total = 0;
        sample_steadily(jobs, |sample| {
            total += allocation_counter::measure(sample).count_total
        });
        total
    }));
    assert!((1.0..3.5).contains(&job) && node < 60.0, "{job}, {node}");
}

#[test]
#[ignore = "only the next test runs it, under strace"]
fn traced() {
    let jobs = std::env::var("TRACED_JOBS").map_or(1, |jobs| jobs.parse().unwrap());
    sample_steadily(jobs, |sample| {
        assert!(fs::metadata(MARKS[0]).is_err());
        sample();
        assert!(fs::metadata(MARKS[1]).is_err());
    });
}

/// Two reads are the job's counter and the working step's. A plain file takes a `stat` as well.
#[test]
#[ignore = "needs strace; tests/run runs it"]
fn a_steady_sample_makes_few_system_calls_for_each_job() {
    let (job, node) = cost_per_job_and_node(JOBS.map(|jobs| {
        let mut strace = std::process::Command::new("strace");
        strace
            .args(["--follow-forks", "--quiet=all"])
            .arg(std::env::current_exe().unwrap());
        strace.args(["--ignored", "--exact", "effort::traced"]);
        let output = strace
            .env("TRACED_JOBS", jobs.to_string())
            .output()
            .unwrap();
        assert!(output.status.success());
        let trace = String::from_utf8_lossy(&output.stderr);
        let calls = |rest: &str| rest.split(MARKS[1]).next().unwrap().lines().count() as u64 - 2;
        trace.split(MARKS[0]).skip(1).map(calls).sum()
    }));
    assert!((4.0..5.5).contains(&job) && node < 40.0, "{job}, {node}");
}

/// Idle steps are not read while the working one explains its job's time.
#[test]
fn an_idle_step_that_wakes_is_credited_at_once() {
    let tree = Tree::new(1, 2);
    tree.add_jobs(1, 3);
    let mut in_process = InProcessExporter::new(&tree);
    let mut steps = [1.0; 3];
    for second in 0..40 {
        steps[2] += 0.5;
        if second % 7 == 6 {
            steps[second % 2] += 0.000_001;
        }
        for (step, &seconds) in steps.iter().enumerate() {
            tree.set_cpu_stat(&format!("{SCOPE}/job_1/step_{step}"), seconds);
        }
        if second == 9 {
            // A garbled reading must not hide them afterwards.
            tree.set_cpu_stat(&format!("{SCOPE}/job_1"), 1e6);
            in_process.pass(0.5);
        }
        tree.set_cpu_stat(&format!("{SCOPE}/job_1"), steps.iter().sum());
        let scrape = in_process.after(1.0);
        for (step, &seconds) in steps.iter().enumerate() {
            assert_near(
                scrape.sum(&format!("step_cpu_seconds_total step={step}")),
                seconds,
                1e-7,
            );
        }
    }
}

#[test]
fn cpus_that_come_online_and_steps_that_thaw_quietly_are_noticed_soon() {
    let tree = Tree::new(1, 4);
    tree.add_jobs(1, 2);
    let set = |file: &str, text| tree.write(&format!("{SCOPE}/job_1/{file}"), text);
    let freeze =
        |text| (0..2).for_each(|step| set(&format!("step_{step}/user/cgroup.events"), text));
    set("cpuset.cpus.effective", "0-1");
    tree.set_busy_ticks(&[0; 2]);
    tree.add_zone("intel-rapl:0", "package-0", INTEL_RANGE, 0);
    let (mut in_process, mut joules) = (InProcessExporter::new(&tree), 0);
    let mut after = |seconds| {
        for _ in 0..seconds {
            joules += 40;
            tree.set_energy("intel-rapl:0", joules * 1_000_000_u64);
            in_process.pass(1.0);
        }
        in_process.scrape()
    };
    after(200);
    tree.set_busy_ticks(&[0; 4]);
    set("cpuset.cpus.effective", "0-3");
    assert_eq!(after(1).sum("job_cpus"), 4.0);

    freeze("populated 1\nfrozen 1");
    assert_eq!(after(5).sum("job_cpus"), 0.0);
    freeze("populated 1\nfrozen 0");
    assert_near(after(16).sum("step_power_watts step=1"), 20.0, 0.01);
}
