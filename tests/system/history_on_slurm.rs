//! Bills jobs of a real Slurm from the job history, with no Prometheus. The expected usage comes
//! from the node's records, and the expected owners from `sacct`.
//!
//! The node is treated as diskless: it is stopped 2 s after the last job, and its state is removed.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use jobwatt::internals::{HistoryKeeper, Listing, UnixMicros, clock};
use serde_json::Value;

use super::billing_on_slurm::{ExpectedRun, TASK, assert_usage, expected_runs};
use super::lab::Lab;
use crate::sampler::history::{query, settings};
use crate::support::command_output::{CommandOutput, number};
use crate::support::exporter::{Exporter, PROGRAM, command, records};
use crate::support::mock_journal::MockJournal;
use crate::support::real_node::{SimulatedMeter, command_with_real_proc, metered_tree};
use crate::support::shipped::{json_items, json_str};
use crate::support::{assert_near, mock_server, wait_for};

const ARRAY_SIZE: usize = 4;
/// The requeued job runs once in each of the first three.
const ACCOUNTS: [&str; 6] = ["missed", "before", "after", "array", "short", "last"];

fn cluster_role(lab: &Lab, node_address: &str, history: &Path) -> Command {
    let mut role = command(PROGRAM);
    role.env("PATH", std::env::var_os("PATH").unwrap())
        .env("SLURM_CONF", lab.slurm_conf())
        .args(["cluster", "--slurm.interval=1s"])
        .env("JOBWATT_HISTORY_INTERVAL", "6s")
        .args([
            "--slurm.job-labels=account",
            "--targets.exclude=ghost*,sleepy*",
        ])
        .args(["--targets.port", node_address.rsplit(':').next().unwrap()])
        .arg("--history.file")
        .arg(history);
    role
}

/// Leaves a history whose cluster role was stopped ten minutes ago.
fn stopped_history(file: &Path) {
    let at = clock::now().wall - UnixMicros::from_secs(600);
    let keeper = HistoryKeeper::start(settings(file)).unwrap();
    (keeper.feed()).add_poll(
        at,
        Arc::new(Listing {
            at,
            ..Listing::default()
        }),
        false,
    );
    keeper.stop();
}

impl Lab {
    /// Requeues a job that is running, and waits until its next run, in `account`, has used CPU time.
    fn requeue_into(&self, account: &str, job: u32, restarts: u32) {
        let (id, which_job) = (job.to_string(), format!("job={job}"));
        self.run("scontrol", &["requeuehold", &id]);
        // If it were still completing, Slurm would change the account of its last run too.
        wait_for("the job to wait", || {
            let state = self.run("squeue", &["--noheader", "--format=%T", "--jobs", &id]);
            (state.trim() == "PENDING").then_some(())
        });
        self.run(
            "scontrol",
            &["update", &which_job, &format!("account={account}")],
        );
        self.run("scontrol", &["release", &id]);
        self.run("scontrol", &["update", &which_job, "starttime=now"]);
        self.until_task_ran(job, restarts);
    }
}

#[track_caller]
fn ask(history: &Path, arguments: &[&str]) -> Value {
    let mut jobwatt = command(PROGRAM);
    jobwatt
        .args(arguments)
        .args(["--json", "--history.file"])
        .arg(history);
    let output = CommandOutput::of(&mut jobwatt);
    assert_ne!(output.code, 2, "{}", output.stderr);
    output.json(output.code)
}

fn check_job(history: &Path, id: u32, runs: &[&ExpectedRun]) -> Value {
    let answer = ask(history, &["job", &id.to_string()]);
    assert_usage(&answer["total"], runs);
    assert_eq!(answer["running"], false, "{answer}");
    assert_eq!(answer["warnings"], Value::Array(Vec::new()), "{answer}");
    answer
}

/// The history asks for a job's id only a minute after its run. So this has a stand-in node report
/// an older run under the id, and looks for the job's three runs in a new history.
fn check_question_about_an_id(lab: &Lab, job: u32) {
    let journal = MockJournal::with_rows(0);
    journal.add_run(job, clock::now().wall.0 / 1_000_000 - 3_600);
    let (address, history) = (
        mock_server::http(journal.handler()),
        lab.work_folder().join("new.db"),
    );
    let _role = Exporter::start(
        cluster_role(lab, &address, &history).env("JOBWATT_HISTORY_INTERVAL", "100ms"),
    );
    let sql = format!(
        "SELECT account FROM runs JOIN owners ON owners.id = owner WHERE job_id = {job} ORDER BY start"
    );
    wait_for("sacct's answer", || {
        (query(&history, &sql) == ACCOUNTS[..3]).then_some(())
    });
}

#[test]
#[ignore = "needs root, Slurm with slurmdbd and MariaDB; tests/run runs it"]
fn job_and_report_from_the_history_agree_with_the_node_s_records() {
    let tree = metered_tree();
    let (state, history) = (tree.path("state"), tree.path("history.db"));
    let mut node = Exporter::start(&mut command_with_real_proc(
        &tree,
        Path::new("/sys/fs/cgroup"),
    ));
    let _meter = SimulatedMeter::drive(&tree);
    let lab = Lab::up(&[("SLURM_LAB_ACCOUNTS", &ACCOUNTS.join(","))]);
    fs::write(lab.work_folder().join("task"), TASK).unwrap();

    // No poll can see this job's first run, so only sacct knows its account.
    stopped_history(&history);
    let requeued = lab.submit("missed", 300, &["--requeue"]);
    lab.until_task_ran(requeued, 0);
    lab.requeue_into("before", requeued, 1);
    wait_for("slurmdbd", || {
        lab.owners()
            .get(&requeued)
            .filter(|runs| runs.len() == 2)
            .map(drop)
    });
    let mut role = Exporter::start(&mut cluster_role(&lab, &node.address, &history));
    role.until_value("history_sacct_up", 1.0);

    let array = lab.submit("array", 1, &[&format!("--array=1-{ARRAY_SIZE}")]);
    let short = lab.submit("short", 1, &[]);
    lab.requeue_into("after", requeued, 2);
    lab.run("scancel", &[&requeued.to_string()]);
    lab.until_no_job_is("pending,running,completing");

    let last = lab.submit("last", 0, &[]);
    lab.until_no_job_is("pending,running,completing");
    std::thread::sleep(Duration::from_secs(2));
    assert!(node.stop().success());
    let runs = expected_runs(&lab, &state, ARRAY_SIZE + 5);
    assert!(
        records(&state)
            .iter()
            .any(|record| record["job_id"] == last)
    );
    fs::remove_dir_all(&state).unwrap();
    assert!(
        node.log()
            .contains("for the cluster role to collect the journal")
    );
    assert_eq!(node.warnings(), [""; 0]);
    assert_eq!(role.warnings(), [""; 0]);
    role.until("the last job's end", |scrape| {
        scrape.count(&format!("slurm_job_end_time_seconds job={last}")) == 1
    });
    assert!(role.stop().success());

    let of_job = |job: u32| Vec::from_iter(runs.iter().filter(|run| run.job == job));
    let of_account = |name: &str| Vec::from_iter(runs.iter().filter(|run| run.account == name));
    let accounts = Vec::from_iter(of_job(requeued).iter().map(|run| &*run.account));
    assert_eq!(accounts, ACCOUNTS[..3]);
    for job in [requeued, short, last] {
        assert_eq!(
            check_job(&history, job, &of_job(job))["runs"],
            of_job(job).len()
        );
    }
    let answer = check_job(&history, array, &of_account("array"));
    assert_eq!(json_items(&answer["parts"]).count(), ARRAY_SIZE, "{answer}");
    for part in json_items(&answer["parts"]) {
        assert_usage(part, &of_job(number(&part["job_id"]) as u32));
    }
    let owners = "SELECT DISTINCT concat_ws(' ', user, partition, qos) FROM energy_by_run";
    assert_eq!(query(&history, owners), ["root shared normal"]);

    let slot = jobwatt::internals::Slot::containing(clock::now().wall);
    let [from, to] = [slot.seconds().start - 1_800, slot.seconds().end]
        .map(|second| jiff::Timestamp::from_second(second).unwrap().to_string());
    let bill = ask(
        &history,
        &["report", "--by", "account", "--from", &from, "--to", &to],
    );
    // The period begins before the history, and has not ended. Nothing else may be amiss.
    let is_about_period = |warning: &Value| {
        let starts = ["The history does not cover", "The period has not ended"];
        starts
            .iter()
            .any(|start| json_str(warning).starts_with(start))
    };
    assert!(json_items(&bill["warnings"]).all(is_about_period), "{bill}");
    let mut billed = Vec::new();
    for row in json_items(&bill["rows"]) {
        let name = json_str(&row["name"]);
        if !["system", "unallocated", "unidentified"].contains(&json_str(&row["kind"])) {
            let recorded = of_account(name).iter().map(|run| run.joules).sum();
            assert_near(number(&row["energy_joules"]), recorded, 1e-3);
            assert_eq!(row["jobs"], of_account(name).len(), "{row}");
            billed.push(name);
        }
    }
    assert!(ACCOUNTS.iter().all(|name| billed.contains(name)), "{bill}");
    assert_eq!(query(&history, "SELECT node FROM journal_holes"), [""; 0]);

    check_question_about_an_id(&lab, requeued);
}
