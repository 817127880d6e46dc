//! Runs jobs on a real Slurm, and checks the CPU time and energy that reach a real Prometheus
//! against the kernel's counts and the meter's. It uses whichever cgroup version Slurm finds on
//! this machine.
//!
//! The RAPL meter and the CPUs' clock rates are simulated. The meter follows the machine's real
//! load.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use super::lab::Lab;
use super::succeed;
use crate::support::command_output::{CommandOutput, number};
use crate::support::exporter::{
    Exporter, PROGRAM, Process, command, record_cpu_seconds, record_microjoules, records,
};
use crate::support::prometheus::Prometheus;
use crate::support::real_node::{
    SimulatedMeter, command_with_default_sampling, kernel_cpu_seconds, metered_tree,
};
use crate::support::shipped::json_items;
use crate::support::{assert_near, wait_for};

/// A task that keeps one CPU busy for the seconds in its argument. It then writes the CPU time that
/// it and its children used to a file `times.JOB.STEP.PID`.
const BURN_SCRIPT: &str = r#"#!/bin/bash
timeout "$1" sha1sum /dev/zero
times >"times.$SLURM_JOB_ID.${SLURM_STEP_ID:-batch}.$$"
"#;

/// A batch script with four steps, the last two of which overlap. The time that it writes for the
/// batch step includes that of the `srun` commands themselves.
const STEPS_SCRIPT: &str = "#!/bin/bash
timeout 4.3 sha1sum /dev/zero
srun -n1 ./burn 5.4
srun -n2 ./burn 4.7
srun --overlap -n1 ./burn 7.2 &
srun --overlap -n2 ./burn 8.5
wait
times >times.$SLURM_JOB_ID.batch.$$
";

/// CPU seconds by job id and step id. The step id is empty for a job's own total.
type CpuSeconds = BTreeMap<(String, String), f64>;

impl Lab {
    /// Starts Slurm with `JobAcctGatherType=jobacct_gather/PLUGIN`, and puts both scripts in its
    /// work folder.
    fn with_scripts(gather_plugin: &str) -> Self {
        let lab = Self::up(&[("SLURM_LAB_GATHER", gather_plugin)]);
        fs::write(lab.work_folder().join("burn"), BURN_SCRIPT).unwrap();
        fs::write(lab.work_folder().join("steps"), STEPS_SCRIPT).unwrap();
        succeed(lab.client("chmod").args(["+x", "burn"]));
        lab
    }

    /// Submits a job and waits for its end. Meanwhile it reads the cgroups of all jobs and steps
    /// every 10 ms, because Slurm removes them as they end. Returns the last value read from each.
    fn run_job(&self, arguments: &[&str]) -> CpuSeconds {
        let mut sbatch = Process(
            self.client("sbatch")
                .args(["--wait", "--quiet"])
                .args(arguments)
                .spawn()
                .unwrap(),
        );
        let parent = Path::new(match is_v2() {
            true => "/sys/fs/cgroup/system.slice/lab1_slurmstepd.scope",
            false => "/sys/fs/cgroup/cpuacct/slurm_lab1/uid_0",
        });
        let children = |parent: &Path, prefix: &'static str| {
            let entries = fs::read_dir(parent).into_iter().flatten().flatten();
            entries.filter_map(move |e| {
                Some((
                    e.file_name().to_str()?.strip_prefix(prefix)?.to_owned(),
                    e.path(),
                ))
            })
        };
        let mut counts = BTreeMap::new();
        loop {
            for (job, path) in children(parent, "job_") {
                for (step, path) in children(&path, "step_").chain([(String::new(), path.clone())])
                {
                    counts.extend(
                        kernel_cpu_seconds(&path).map(|count| ((job.clone(), step), count)),
                    );
                }
            }
            if let Some(status) = sbatch.0.try_wait().unwrap() {
                assert!(status.success());
                return counts;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Adds up, for each step, the CPU time that its tasks wrote to their `times` files.
    fn task_times(&self) -> CpuSeconds {
        let mut times = BTreeMap::new();
        for file in fs::read_dir(self.work_folder()).unwrap().flatten() {
            let name = file.file_name().into_string().unwrap();
            if let ["times", job, step, _] = name.split('.').collect::<Vec<_>>()[..] {
                let seconds = |time: &str| {
                    let (minutes, seconds) = time.trim_end_matches('s').split_once('m').unwrap();
                    minutes.parse::<f64>().unwrap() * 60.0 + seconds.parse::<f64>().unwrap()
                };
                let total: f64 = fs::read_to_string(file.path())
                    .unwrap()
                    .split_whitespace()
                    .map(seconds)
                    .sum();
                *times.entry((job.into(), step.into())).or_default() += total;
            }
        }
        times
    }
}

/// Returns whether this machine uses cgroup v2 alone, in which case Slurm does too.
fn is_v2() -> bool {
    Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

/// Asserts that `jobwatt job 1` gives the same figures from Prometheus, from the exporter, and from
/// the records in the state folder.
fn assert_job_command_agrees(prometheus: &Prometheus, exporter: &Exporter, state: &Path) {
    let sources = [
        ["--prometheus", &prometheus.address],
        ["--exporter", &exporter.address],
        ["--records", state.to_str().unwrap()],
    ];
    let ask = |source: &[&str]| CommandOutput::of(command(PROGRAM).args(["job", "1"]).args(source));
    println!("{}", ask(&sources[0]).stdout);
    let [from_prometheus, others @ ..] =
        sources.map(|source| ask(&[&source[..], &["--json"]].concat()).json(0));
    // The job has its batch step and four others. `other` is jobwatt's step for leftover usage.
    assert_eq!(
        json_items(&from_prometheus["steps"])
            .filter(|step| step["name"] != "extern" && step["name"] != "other")
            .count(),
        5
    );
    let batch_seconds = |job: &serde_json::Value| number(&job["steps"][0]["elapsed_seconds"]);
    assert_near(
        batch_seconds(&from_prometheus),
        batch_seconds(&others[1]),
        batch_seconds(&from_prometheus) / 4.0,
    );
    for other in others {
        for (figure, tolerance) in [
            ("energy_joules", 1e-5),
            ("cpu_seconds", 1e-5),
            ("elapsed_seconds", 0.05),
            ("average_watts", 0.01),
            ("frequency_hertz", 1e3),
        ] {
            assert_near(
                number(&other["total"][figure]),
                number(&from_prometheus["total"][figure]),
                tolerance,
            );
        }
        for step in json_items(&from_prometheus["steps"]).filter(|step| step["name"] != "other") {
            let same = json_items(&other["steps"])
                .find(|same| same["name"] == step["name"])
                .unwrap();
            assert_near(
                number(&same["energy_joules"]),
                number(&step["energy_joules"]),
                1e-5,
            );
        }
    }
}

/// Runs a job of several steps and an array of three, and checks every job's and step's figures.
/// `method` is how jobwatt must say that it reads cgroups, and `tolerance` is the relative error
/// allowed in CPU time.
fn run_and_check_jobs(gather_plugin: &str, method: &str, tolerance: f64) {
    let tree = metered_tree();
    // jobwatt starts before Slurm, so it has to notice Slurm's cgroups when they appear.
    let exporter = Exporter::start(&mut command_with_default_sampling(
        &tree,
        Path::new("/sys/fs/cgroup"),
    ));
    let mut meter = SimulatedMeter::drive(&tree);
    let prometheus = Prometheus::scraping(&exporter);
    let lab = Lab::with_scripts(gather_plugin);
    let mut counts = lab.run_job(&["-n2", "steps"]);
    counts.extend(lab.run_job(&["--array=1-3", "--wrap=./burn 4.6"]));
    // On cgroup v1, jobacct_gather/linux makes no cpuacct cgroups, so the tasks' own reports are
    // the reference.
    if method == "v1_processes" {
        counts = lab.task_times();
    }
    prometheus.until("count(jobwatt_job_end_time_seconds) == 4");
    assert_eq!(
        prometheus.value(&format!(
            "jobwatt_source_info{{source='cgroup',method='{method}'}}"
        )),
        1.0
    );
    assert_eq!(exporter.warnings(), [""; 0]);

    // The extern steps use too little CPU time to compare. That leaves five steps of the first job
    // and the array's three batch steps.
    counts.retain(|(_, step), _| step != "extern");
    assert_eq!(
        counts.keys().filter(|(_, step)| !step.is_empty()).count(),
        8,
        "{counts:?}"
    );
    for ((job, step), kernel) in counts {
        let (level, labels) = match step.as_str() {
            "" => ("job", format!("slurm_job_id='{job}'")),
            step => (
                "step",
                format!("slurm_job_id='{job}',slurm_step_id='{step}'"),
            ),
        };
        let step_or_job_value =
            |name| prometheus.value(&format!("sum(jobwatt_{level}_{name}{{{labels}}})"));
        let (seconds, joules) = (
            step_or_job_value("cpu_seconds_total"),
            step_or_job_value("energy_joules_total"),
        );
        let error = (seconds / kernel - 1.0) * 100.0;
        println!(
            "{job}.{step:<5} kernel {kernel:7.3} s, jobwatt {seconds:7.3} s ({error:+.3}%), {joules:6.1} J"
        );
        assert_near(seconds, kernel, kernel * tolerance);
        // A busy CPU adds 15 W to the simulated meter, and holding it costs a share of the idle 20
        // W. So this is a loose lower bound.
        assert!(joules > seconds * 15.0 * 0.7, "{joules} J");
        assert_near(step_or_job_value("cpu_frequency_average_hertz"), 2.5e9, 1e6);
        assert_eq!(step_or_job_value("power_watts"), 0.0);
    }

    assert_job_command_agrees(&prometheus, &exporter, &tree.path("state"));

    let drawn_joules = meter.stop() as f64 / 1e6;
    prometheus.until(&format!(
        "abs(jobwatt_rapl_energy_joules_total - {drawn_joules}) < 1e-4"
    ));
    assert_near(
        prometheus.value("sum(jobwatt_node_energy_joules_total)"),
        drawn_joules,
        1e-4,
    );
    let jobs = prometheus.value("sum(jobwatt_job_energy_joules_total)");
    assert_near(
        prometheus.value("jobwatt_node_energy_joules_total{consumer='jobs'}"),
        jobs,
        1e-6,
    );
    assert!(prometheus.value("sum(jobwatt_step_energy_joules_total)") <= jobs + 1e-6);
    assert_eq!(
        prometheus.value("sum(jobwatt_implausible_readings_total)"),
        0.0
    );
    println!("meter {drawn_joules:.6} J, of which jobs {jobs:.6} J");

    let records = records(&tree.path("state"));
    let job_records: Vec<_> = records
        .iter()
        .filter(|record| record["kind"] == "job")
        .collect();
    let lines: Vec<_> = records.iter().map(ToString::to_string).collect();
    assert_eq!(
        (job_records.len(), records.len()),
        // Each of the four jobs also has an extern and a batch step, and the first has four more
        // steps.
        (4, 16),
        "{}",
        lines.join("\n")
    );
    assert_near(
        job_records
            .iter()
            .map(|job| record_microjoules(job))
            .sum::<u64>() as f64,
        jobs * 1e6,
        1.0,
    );
}

#[test]
#[ignore = "needs root, Slurm and Prometheus; tests/run runs it"]
fn steps_are_within_half_a_percent_and_energy_adds_up() {
    run_and_check_jobs("cgroup", if is_v2() { "v2" } else { "v1" }, 0.005);
}

#[test]
#[ignore = "needs root, Slurm and Prometheus; tests/run runs it"]
fn under_jobacct_gather_linux_steps_are_within_2_percent() {
    run_and_check_jobs("linux", if is_v2() { "v2" } else { "v1_processes" }, 0.02);
}

#[test]
#[ignore = "needs root and Slurm; tests/run runs it"]
fn a_job_is_followed_through_suspension_and_requeue() {
    let (tree, lab) = (metered_tree(), Lab::with_scripts("cgroup"));
    let _meter = SimulatedMeter::drive(&tree);
    succeed(
        lab.client("sbatch")
            .args(["-n1", "--requeue", "--wrap=srun ./burn 300"]),
    );
    wait_for("the step", || {
        succeed(lab.client("squeue").args(["--steps", "--noheader"]))
            .contains("1.0")
            .then_some(())
    });
    let exporter = Exporter::start(&mut command_with_default_sampling(
        &tree,
        Path::new("/sys/fs/cgroup"),
    ));
    let scontrol = |arguments: &[&str]| succeed(lab.client("scontrol").args(arguments));
    let running = exporter.until("the step", |s| {
        s.get("step_cpu_seconds_total step=0") > Some(1.0)
    });
    let cpus = running.sum("job_cpus");

    // A suspended job holds no CPUs, so it is charged no idle energy, but it has not ended.
    scontrol(&["suspend", "1"]);
    let suspended = exporter.until_value("job_cpus", 0.0);
    let later = exporter.after_samples(3);
    let idle = "job_energy_joules_total part=idle";
    assert_eq!(
        (later.sum(idle), later.get("job_end_time_seconds")),
        (suspended.sum(idle), None)
    );
    scontrol(&["resume", "1"]);
    exporter.until_value("job_cpus", cpus);

    // The second run continues the first run's series, and keeps its start time.
    scontrol(&["requeue", "1"]);
    let first_run = exporter.until("the end", |scrape| {
        scrape.get("job_end_time_seconds").is_some()
    });
    let again = wait_for("the second run", || {
        // Slurm delays a requeued job's start. This lifts the delay, and fails harmlessly if the
        // job is not pending yet.
        _ = lab
            .client("scontrol")
            .args(["update", "job=1", "starttime=now"])
            .output();
        Some(exporter.after_samples(1))
            .filter(|scrape| scrape.get("job_end_time_seconds").is_none())
    });
    let used = first_run.sum("job_cpu_seconds_total");
    assert!(again.sum("job_cpu_seconds_total") >= used);
    assert_eq!(
        again.sum("job_start_time_seconds"),
        running.sum("job_start_time_seconds")
    );
    let records = records(&tree.path("state"));
    assert_near(
        record_cpu_seconds(records.iter().find(|r| r["kind"] == "job").unwrap()),
        used,
        1e-6,
    );
}
