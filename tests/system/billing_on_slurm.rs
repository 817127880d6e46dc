//! Jobs of every shape go from `sbatch` to `jobwatt job` and `jobwatt report`, on a real Slurm and
//! under the shipped Prometheus configuration at its real pace. The node's records are the truth.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use jiff::Timestamp;
use serde_json::Value;

use super::lab::Lab;
use super::succeed;
use crate::support::exporter::{
    Exporter, PROGRAM, command, record_cpu_seconds, record_microjoules, records,
};
use crate::support::prometheus::Prometheus;
use crate::support::real_node::{Meter, command_on, metered_tree};
use crate::support::said::{Said, number};
use crate::support::shipped::{each, text};
use crate::support::{assert_near, project_file, wait_for};

/// Uses a little CPU time, says so, and waits.
const TASK: &str = r#"#!/bin/sh
head -c 20M /dev/zero | sha1sum
touch "ready.$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}"
sleep "$1"
"#;
const ARRAY_SIZE: usize = 12;
/// A job that is cancelled alone leaves Slurm's hierarchies with no other job in them.
const CANCELLED_TOGETHER: [usize; 11] = [1, 1, 1, 1, 1, 1, 1, 1, 14, 14, 14];
const ACCOUNTS: &str = "array,before,after,short,cancelled";
/// Records have microjoules and microseconds.
const ROUNDING: f64 = 1e-3;

/// What was submitted.
struct Jobs {
    array: u32,
    requeued: u32,
    short: u32,
    cancelled: Vec<u32>,
}

impl Lab {
    fn ask(&self, program: &str, arguments: &[&str]) -> String {
        succeed(self.client(program).args(arguments))
    }

    fn submit(&self, account: &str, seconds: u32, more: &[&str]) -> u32 {
        let mut sbatch = self.client("sbatch");
        sbatch.args(["--parsable", "--partition=shared", "--account", account]);
        sbatch.arg(format!("--wrap=srun sh task {seconds}"));
        succeed(sbatch.args(more)).trim().parse().unwrap()
    }

    fn until_ready(&self, job: u32, restarts: u32) {
        let file = self.work().join(format!("ready.{job}.{restarts}"));
        wait_for("a task", || file.exists().then_some(()));
    }

    fn until_none(&self, states: &str) {
        let listed = || self.ask("squeue", &["--noheader", "--states", states]);
        wait_for("jobs to end", || listed().is_empty().then_some(()));
    }

    fn run_every_shape(&self, role: &Exporter) -> Jobs {
        fs::write(self.work().join("task"), TASK).unwrap();
        let requeued = self.submit("before", 300, &["--requeue"]);
        let array = self.submit("array", 2, &[&format!("--array=1-{ARRAY_SIZE}")]);
        let short = self.submit("short", 5, &[]);
        self.until_ready(requeued, 0);
        role.until_value("slurm_job_info slurm_account=before", 1.0);
        let (id, change) = (requeued.to_string(), format!("job={requeued}"));
        self.ask("scontrol", &["requeuehold", &id]);
        let others = format!("--jobs={array},{short}");
        wait_for("the array", || {
            (self.ask("squeue", &["--noheader", &others]).is_empty()).then_some(())
        });

        let mut cancelled = Vec::new();
        for count in CANCELLED_TOGETHER {
            let jobs = Vec::from_iter((0..count).map(|_| self.submit("cancelled", 300, &[])));
            jobs.iter().for_each(|&job| self.until_ready(job, 0));
            succeed(self.client("scancel").args(jobs.iter().map(u32::to_string)));
            self.until_none("running,completing");
            cancelled.extend(jobs);
        }

        // While it was still completing, this would have changed its first run in Slurm's database.
        let update = ["update", &change, "account=after", "partition=main"];
        self.ask("scontrol", &update);
        self.ask("scontrol", &["release", &id]);
        self.ask("scontrol", &["update", &change, "starttime=now"]);
        self.until_ready(requeued, 1);
        self.ask("scancel", &[&id]);
        self.until_none("running,completing");
        Jobs {
            array,
            requeued,
            short,
            cancelled,
        }
    }

    /// Each job's runs in the accounting database, oldest first, as their accounts and partitions.
    fn owners(&self) -> BTreeMap<u32, Vec<[String; 2]>> {
        let flags = ["--allocations", "--duplicates", "--noheader", "--parsable2"];
        let format = ["--format=JobIDRaw,Account,Partition"];
        let mut owners: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for row in self.ask("sacct", &[&flags[..], &format].concat()).lines() {
            let cells = Vec::from_iter(row.split('|'));
            let runs = owners.entry(cells[0].parse().unwrap()).or_default();
            runs.push([cells[1].into(), cells[2].into()]);
        }
        owners
    }
}

/// One run, by the node's record and Slurm's database.
struct Run {
    job: u32,
    account: String,
    partition: String,
    joules: f64,
    cpu_seconds: f64,
}

fn runs(lab: &Lab, state: &Path, count: usize) -> Vec<Run> {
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
            (records.iter().zip(owners)).map(|(record, [account, partition])| Run {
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

/// The answer must come with exit code 0 and no warning.
#[track_caller]
fn ask(prometheus: &Prometheus, arguments: &[&str]) -> Value {
    let source = ["--prometheus", &prometheus.address, "--json"];
    let answer = Said::by(command(PROGRAM).args(arguments).args(source)).json(0);
    assert_eq!(
        answer["warnings"],
        Value::Array(Vec::new()),
        "{arguments:?}"
    );
    answer
}

#[track_caller]
fn assert_figures(figures: &Value, runs: &[&Run]) {
    assert!(!runs.is_empty(), "{figures}");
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
        let is_right = figures[name]
            .as_f64()
            .is_some_and(|figure| allowed.contains(&figure));
        assert!(
            is_right,
            "job {}: {name} is not in {allowed:?}: {figures}",
            runs[0].job
        );
    }
}

fn check_jobs(prometheus: &Prometheus, jobs: &Jobs, runs: &[Run]) {
    let of_job = |job: u32| Vec::from_iter(runs.iter().filter(|run| run.job == job));
    let of_account = |name: &str| Vec::from_iter(runs.iter().filter(|run| run.account == name));
    for &job in jobs.cancelled.iter().chain([&jobs.short, &jobs.requeued]) {
        let answer = ask(prometheus, &["job", &job.to_string()]);
        assert_figures(&answer["total"], &of_job(job));
        assert_eq!(answer["runs"], of_job(job).len(), "{answer}");
        assert_eq!(answer["running"], false, "{answer}");
    }

    let array = ask(prometheus, &["job", &jobs.array.to_string()]);
    assert_figures(&array["total"], &of_account("array"));
    assert_eq!(each(&array["parts"]).count(), ARRAY_SIZE, "{array}");
    for part in each(&array["parts"]) {
        assert_figures(part, &of_job(number(&part["job_id"]) as u32));
    }
    let some = ask(prometheus, &["job", &format!("{}_[1-4]", jobs.array)]);
    let elements = each(&some["parts"]).flat_map(|part| of_job(number(&part["job_id"]) as u32));
    assert_eq!(elements.clone().count(), 4, "{some}");
    assert_figures(&some["total"], &Vec::from_iter(elements));
}

fn check_report(prometheus: &Prometheus, period: [Timestamp; 2], by: &str, runs: &[Run]) {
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
    let bill = ask(
        prometheus,
        &["report", "--by", by, "--from", &from, "--to", &to],
    );
    for row in each(&bill["rows"]) {
        let billed = number(&row["energy_joules"]);
        if let Some((jobs, joules)) = expected.remove(text(&row["name"])) {
            println!(
                "{:<12} {jobs:2} jobs, recorded {joules:9.3} J, billed {billed:9.3} J",
                text(&row["name"])
            );
            assert_near(billed, joules, ROUNDING);
            assert_eq!(row["jobs"], jobs, "{row}");
        } else if !["system", "unallocated", "unidentified"].contains(&text(&row["kind"])) {
            assert_near(billed, 0.0, ROUNDING);
        }
    }
    assert!(expected.is_empty(), "no rows for {expected:?}: {bill}");
}

fn next_second() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second() + 1).unwrap()
}

#[test]
#[ignore = "needs root, Slurm with slurmdbd, MariaDB and Prometheus; tests/run runs it"]
fn job_and_report_agree_with_the_node_s_records() {
    let tree = metered_tree();
    let node = Exporter::start(&mut command_on(&tree, Path::new("/sys/fs/cgroup")));
    let _meter = Meter::drive(&tree);
    let lab = Lab::up(&[("SLURM_LAB_ACCOUNTS", ACCOUNTS)]);
    let repair = [
        "update",
        "nodename=ghost[1-4]",
        "state=down",
        "reason=repair",
    ];
    lab.ask("scontrol", &repair);

    let mut role = command(PROGRAM);
    role.env("PATH", std::env::var_os("PATH").unwrap())
        .env("SLURM_CONF", lab.configuration());
    let port = node.address.rsplit(':').next().unwrap();
    let role =
        Exporter::start(role.args(["cluster", "--slurm.interval=5s", "--targets.port", port]));
    let shipped = fs::read_to_string(project_file("deploy/prometheus.yml")).unwrap();
    let configuration =
        (shipped.replace("localhost:10307", &role.address)).replace("[\"localhost:9093\"]", "[]");
    let prometheus = Prometheus::with_lookback(&configuration, 300);
    prometheus.until("jobwatt_node_info and on () jobwatt_slurm_up == 1");

    let from = next_second();
    let jobs = lab.run_every_shape(&role);
    let ids = ARRAY_SIZE + 2 + jobs.cancelled.len();
    let requeued = format!("slurm_job_id='{}'", jobs.requeued);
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

    let runs = runs(&lab, &tree.path("state"), ids + 1);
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
