//! Submits jobs to a real Slurm, and checks what `jobwatt job` and `jobwatt report` say about them.
//! Those commands read a real Prometheus that has the shipped configuration, at its real intervals.
//!
//! The jobs are an array, a short job, jobs that are cancelled, and a job that is requeued and
//! moved to another account and partition. The expected usage comes from the node's records (its
//! JSON lines for ended jobs), and the expected accounts and partitions come from `sacct`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use jiff::Timestamp;
use serde_json::Value;

use super::lab::Lab;
use super::succeed;
use crate::support::command_output::{CommandOutput, number};
use crate::support::exporter::{
    Exporter, PROGRAM, command, record_cpu_seconds, record_microjoules, records,
};
use crate::support::prometheus::Prometheus;
use crate::support::real_node::{SimulatedMeter, command_with_real_proc, metered_tree};
use crate::support::shipped::{json_items, json_str};
use crate::support::{assert_near, project_file, wait_for};

/// The script that every job runs. It uses a little CPU time, makes a file to show that it has done
/// so, and then sleeps for the seconds in its argument.
pub(super) const TASK: &str = r#"#!/bin/sh
head -c 20M /dev/zero | sha1sum
touch "ready.$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}"
sleep "$1"
"#;
const ARRAY_SIZE: usize = 12;
/// How many jobs are started and then cancelled at once, in each round. A job that is cancelled
/// alone is a case of its own, because it leaves Slurm's cgroup hierarchies with no job in them.
const CANCELLED_BATCH_SIZES: [usize; 11] = [1, 1, 1, 1, 1, 1, 1, 1, 14, 14, 14];
/// Slurm accounts: one for each kind of job, and two for the requeued job, which moves from
/// `before` to `after`.
const ACCOUNTS: &str = "array,before,after,short,cancelled";
/// The tolerance, in joules or seconds. Only rounding may make a figure differ from the records,
/// which hold whole microjoules and microseconds.
const ROUNDING: f64 = 1e-3;

/// The ids of the jobs that the test submitted.
struct SubmittedJobs {
    array: u32,
    requeued: u32,
    short: u32,
    cancelled: Vec<u32>,
}

impl Lab {
    /// Runs a Slurm command that must succeed, and returns its output.
    pub(super) fn run(&self, program: &str, arguments: &[&str]) -> String {
        succeed(self.client(program).args(arguments))
    }

    /// Submits a job that runs [`TASK`] and sleeps for `seconds`, and returns its id.
    pub(super) fn submit(&self, account: &str, seconds: u32, extra_flags: &[&str]) -> u32 {
        let mut sbatch = self.client("sbatch");
        sbatch.args(["--parsable", "--partition=shared", "--account", account]);
        sbatch.arg(format!("--wrap=srun sh task {seconds}"));
        succeed(sbatch.args(extra_flags)).trim().parse().unwrap()
    }

    /// Waits until [`TASK`] has used its CPU time, in the run that follows `restarts` requeues of
    /// the job.
    pub(super) fn until_task_ran(&self, job: u32, restarts: u32) {
        let file = self.work_folder().join(format!("ready.{job}.{restarts}"));
        wait_for("a task", || file.exists().then_some(()));
    }

    /// Waits until no job is in any of these comma-separated states.
    pub(super) fn until_no_job_is(&self, states: &str) {
        let listed = || self.run("squeue", &["--noheader", "--states", states]);
        wait_for("jobs to end", || listed().is_empty().then_some(()));
    }

    /// Runs all the test's jobs to their ends.
    fn run_jobs(&self, cluster_role: &Exporter) -> SubmittedJobs {
        fs::write(self.work_folder().join("task"), TASK).unwrap();
        let requeued = self.submit("before", 300, &["--requeue"]);
        let array = self.submit("array", 2, &[&format!("--array=1-{ARRAY_SIZE}")]);
        let short = self.submit("short", 5, &[]);
        self.until_task_ran(requeued, 0);
        // The cluster role must see the job in its first account before the job is requeued.
        cluster_role.until_value("slurm_job_info slurm_account=before", 1.0);
        let (id, which_job) = (requeued.to_string(), format!("job={requeued}"));
        self.run("scontrol", &["requeuehold", &id]);
        let others = format!("--jobs={array},{short}");
        wait_for("the array", || {
            (self.run("squeue", &["--noheader", &others]).is_empty()).then_some(())
        });

        let mut cancelled = Vec::new();
        for count in CANCELLED_BATCH_SIZES {
            let jobs = Vec::from_iter((0..count).map(|_| self.submit("cancelled", 300, &[])));
            jobs.iter().for_each(|&job| self.until_task_ran(job, 0));
            succeed(self.client("scancel").args(jobs.iter().map(u32::to_string)));
            self.until_no_job_is("running,completing");
            cancelled.extend(jobs);
        }

        // The requeued job is moved only now. If it had still been completing, Slurm would have
        // changed the account of its first run in the database too.
        let update = ["update", &which_job, "account=after", "partition=main"];
        self.run("scontrol", &update);
        self.run("scontrol", &["release", &id]);
        self.run("scontrol", &["update", &which_job, "starttime=now"]);
        self.until_task_ran(requeued, 1);
        self.run("scancel", &[&id]);
        self.until_no_job_is("running,completing");
        SubmittedJobs {
            array,
            requeued,
            short,
            cancelled,
        }
    }

    /// Returns, for each job, the account and partition of each of its runs in `sacct`, oldest
    /// first.
    pub(super) fn owners(&self) -> BTreeMap<u32, Vec<[String; 2]>> {
        let flags = ["--allocations", "--duplicates", "--noheader", "--parsable2"];
        let format = ["--format=JobIDRaw,Account,Partition"];
        let mut owners: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for row in self.run("sacct", &[&flags[..], &format].concat()).lines() {
            let cells = Vec::from_iter(row.split('|'));
            let runs = owners.entry(cells[0].parse().unwrap()).or_default();
            runs.push([cells[1].into(), cells[2].into()]);
        }
        owners
    }
}

/// One start of a job, with its account and partition from `sacct` and its usage from the node's
/// record.
pub(super) struct ExpectedRun {
    pub job: u32,
    pub account: String,
    partition: String,
    pub joules: f64,
    cpu_seconds: f64,
}

/// Waits until `sacct` lists `count` runs, and pairs each with its record in the node's state
/// folder.
pub(super) fn expected_runs(lab: &Lab, state: &Path, count: usize) -> Vec<ExpectedRun> {
    let owners = wait_for("slurmdbd", || {
        Some(lab.owners()).filter(|owners| owners.values().flatten().count() == count)
    });
    let mut records = records(state);
    records.retain(|record| record["kind"] == "job");
    let recorded = |job: u32| Vec::from_iter(records.iter().filter(|r| r["job_id"] == job));
    let mut runs = Vec::new();
    for (job, owners) in owners {
        let records = recorded(job);
        assert_eq!(records.len(), owners.len(), "runs of {job}: {records:#?}");
        runs.extend(
            (records.iter().zip(owners)).map(|(record, [account, partition])| ExpectedRun {
                job,
                account,
                partition,
                joules: record_microjoules(record) as f64 / 1e6,
                cpu_seconds: record_cpu_seconds(record),
            }),
        );
    }
    assert_eq!(records.len(), count);
    runs
}

/// Runs a jobwatt command against Prometheus, and returns its JSON answer. The command must exit
/// with 0 and give no warning.
#[track_caller]
fn run_jobwatt(prometheus: &Prometheus, arguments: &[&str]) -> Value {
    let source = ["--prometheus", &prometheus.address, "--json"];
    let answer = CommandOutput::of(command(PROGRAM).args(arguments).args(source)).json(0);
    assert_eq!(
        answer["warnings"],
        Value::Array(Vec::new()),
        "{arguments:?}"
    );
    answer
}

/// Asserts that the usage in an answer is the sum of these runs, and that its CPU efficiency is
/// above 0 and at most 1.
#[track_caller]
pub(super) fn assert_usage(usage: &Value, runs: &[&ExpectedRun]) {
    assert!(!runs.is_empty(), "{usage}");
    let joules: f64 = runs.iter().map(|run| run.joules).sum();
    let cpu_seconds: f64 = runs.iter().map(|run| run.cpu_seconds).sum();
    for (name, allowed) in [
        ("energy_joules", joules - ROUNDING..=joules + ROUNDING),
        (
            "cpu_seconds",
            cpu_seconds - ROUNDING..=cpu_seconds + ROUNDING,
        ),
        ("cpu_efficiency", f64::MIN_POSITIVE..=1.0),
    ] {
        let is_right = usage[name]
            .as_f64()
            .is_some_and(|figure| allowed.contains(&figure));
        assert!(
            is_right,
            "job {}: {name} is not in {allowed:?}: {usage}",
            runs[0].job
        );
    }
}

/// Checks `jobwatt job` for each single job, for the whole array, and for four of its elements.
fn check_jobs(prometheus: &Prometheus, jobs: &SubmittedJobs, runs: &[ExpectedRun]) {
    let of_job = |job: u32| Vec::from_iter(runs.iter().filter(|run| run.job == job));
    let of_account = |name: &str| Vec::from_iter(runs.iter().filter(|run| run.account == name));
    for &job in jobs.cancelled.iter().chain([&jobs.short, &jobs.requeued]) {
        let answer = run_jobwatt(prometheus, &["job", &job.to_string()]);
        assert_usage(&answer["total"], &of_job(job));
        assert_eq!(answer["runs"], of_job(job).len(), "{answer}");
        assert_eq!(answer["running"], false, "{answer}");
    }

    let array = run_jobwatt(prometheus, &["job", &jobs.array.to_string()]);
    assert_usage(&array["total"], &of_account("array"));
    assert_eq!(json_items(&array["parts"]).count(), ARRAY_SIZE, "{array}");
    for part in json_items(&array["parts"]) {
        assert_usage(part, &of_job(number(&part["job_id"]) as u32));
    }
    let some = run_jobwatt(prometheus, &["job", &format!("{}_[1-4]", jobs.array)]);
    let elements =
        json_items(&some["parts"]).flat_map(|part| of_job(number(&part["job_id"]) as u32));
    assert_eq!(elements.clone().count(), 4, "{some}");
    assert_usage(&some["total"], &Vec::from_iter(elements));
}

/// Checks that `jobwatt report`, by account or by partition, bills each of them for exactly its
/// runs.
fn check_report(prometheus: &Prometheus, period: [Timestamp; 2], by: &str, runs: &[ExpectedRun]) {
    let mut expected: BTreeMap<&str, (usize, f64)> = BTreeMap::new();
    for run in runs {
        let owner = match by {
            "account" => &run.account,
            _ => &run.partition,
        };
        let (jobs, joules) = expected.entry(owner).or_default();
        (*jobs, *joules) = (*jobs + 1, *joules + run.joules);
    }
    let [from, to] = period.map(|time| time.to_string());
    let bill = run_jobwatt(
        prometheus,
        &["report", "--by", by, "--from", &from, "--to", &to],
    );
    for row in json_items(&bill["rows"]) {
        let billed = number(&row["energy_joules"]);
        if let Some((jobs, joules)) = expected.remove(json_str(&row["name"])) {
            println!(
                "{:<12} {jobs:2} jobs, recorded {joules:9.3} J, billed {billed:9.3} J",
                json_str(&row["name"])
            );
            assert_near(billed, joules, ROUNDING);
            assert_eq!(row["jobs"], jobs, "{row}");
        } else if !["system", "unallocated", "unidentified"].contains(&json_str(&row["kind"])) {
            assert_near(billed, 0.0, ROUNDING);
        }
    }
    assert!(expected.is_empty(), "no rows for {expected:?}: {bill}");
}

/// Returns the next whole second, for the start or end of a report's period.
fn next_second() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second() + 1).unwrap()
}

#[test]
#[ignore = "needs root, Slurm with slurmdbd, MariaDB and Prometheus; tests/run runs it"]
fn job_and_report_agree_with_the_node_s_records() {
    let tree = metered_tree();
    let node = Exporter::start(&mut command_with_real_proc(
        &tree,
        Path::new("/sys/fs/cgroup"),
    ));
    let _meter = SimulatedMeter::drive(&tree);
    let lab = Lab::up(&[("SLURM_LAB_ACCOUNTS", ACCOUNTS)]);
    // These nodes have no exporter. Unless Slurm has them down, the report warns that their energy
    // is missing.
    let repair = [
        "update",
        "nodename=ghost[1-4]",
        "state=down",
        "reason=repair",
    ];
    lab.run("scontrol", &repair);

    let mut cluster_role = command(PROGRAM);
    cluster_role
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("SLURM_CONF", lab.slurm_conf());
    let port = node.address.rsplit(':').next().unwrap();
    let cluster_role = Exporter::start(cluster_role.args([
        "cluster",
        "--slurm.interval=5s",
        "--targets.port",
        port,
    ]));
    let shipped = fs::read_to_string(project_file("deploy/prometheus.yml")).unwrap();
    let configuration = (shipped.replace("localhost:10307", &cluster_role.address))
        .replace("[\"localhost:9093\"]", "[]");
    let prometheus = Prometheus::with_lookback(&configuration, 300);
    prometheus.until("jobwatt_node_info and on () jobwatt_slurm_up == 1");

    let from = next_second();
    let jobs = lab.run_jobs(&cluster_role);
    // The two are the short job and the requeued job.
    let ids = ARRAY_SIZE + 2 + jobs.cancelled.len();
    let requeued = format!("slurm_job_id='{}'", jobs.requeued);
    // These waits are for Prometheus to have the requeued job's second run and its new account, and
    // the end of every job from both the node and the cluster role.
    for query in [
        format!(
            "jobwatt_job_run_start_time_seconds{{{requeued}}} and jobwatt_job_end_time_seconds"
        ),
        "jobwatt_slurm_job_info{slurm_account='after'}".into(),
        format!("count(jobwatt_job_end_time_seconds) == {ids}"),
        format!("count(jobwatt_slurm_job_end_time_seconds) == {ids}"),
    ] {
        prometheus.until(&query);
    }
    let to = next_second();
    prometheus.until(&format!("vector(time()) > {}", to.as_second()));

    // There is one more run than there are jobs, because the requeued job ran twice.
    let runs = expected_runs(&lab, &tree.path("state"), ids + 1);
    let moved = runs.iter().filter(|run| run.job == jobs.requeued);
    assert_eq!(
        Vec::from_iter(moved.map(|run| [&*run.account, &*run.partition])),
        [["before", "shared"], ["after", "main"]]
    );
    assert_eq!(node.warnings(), [""; 0]);
    let starts = format!("changes(jobwatt_slurm_job_start_time_seconds{{{requeued}}}[1h])");
    assert_eq!(prometheus.value(&starts), 1.0);

    check_jobs(&prometheus, &jobs, &runs);
    for by in ["account", "partition"] {
        check_report(&prometheus, [from, to], by, &runs);
    }
}
