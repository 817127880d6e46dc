//! The job history of `jobwatt demo --nodes`, and the made-up past that it begins with.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use jobwatt::internals::*;
use tempfile::TempDir;

use crate::support::command_output::{CommandOutput, number};
use crate::support::exporter::{Exporter, PROGRAM, command};
use crate::support::made_history::{MadeHistory, at};
use crate::support::wait_for;

fn run_on(file: &Path, arguments: &[&str]) -> CommandOutput {
    let mut jobwatt = command(PROGRAM);
    CommandOutput::of(jobwatt.args(arguments).arg("--history.file").arg(file))
}

#[test]
fn the_demo_has_last_month_s_bill_and_then_its_live_jobs() {
    let temporary = TempDir::new().unwrap();
    let mut demo = command(PROGRAM);
    let mut demo = Exporter::start(
        demo.args(["demo", "--nodes=1"])
            .env("TMPDIR", temporary.path()),
    );
    demo.until_logged("the history is ready", 1);
    let log = demo.log();
    let logged = log.split_once("jobwatt report --history.file \"").unwrap();
    let file = Path::new(logged.1.split_once('"').unwrap().0);
    assert!(file.starts_with(&temporary));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o77, 0);

    run_on(file, &["report"]).assert(0, &["demo (simulated)", "physics", "genomics"]);
    // This is the first live job, whose energy only its node's journal has.
    let job = wait_for("a live job's energy", || {
        let job = run_on(file, &["job", "4201", "--json"]);
        (job.code == 0).then(|| job.json(0))
    });
    assert!(number(&job["total"]["energy_joules"]) > 0.0, "{job:#}");
    assert!(job["user"].as_str().unwrap().starts_with("user"));
    wait_for("the status page to show the history", || {
        demo.get("/").1.contains("Energy this month").then_some(())
    });
    assert!(demo.warnings().is_empty(), "{}", demo.log());

    assert!(demo.stop().success());
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
}

#[test]
fn the_demo_replaces_only_a_demo_s_history() {
    let real = MadeHistory::new(None);
    let (file, folder) = (real.path(), real.folder);
    drop(real.writer);
    let before = fs::read(&file).unwrap();
    run_on(&file, &["demo", "--nodes=1"]).assert(2, &["is not a demo's history"]);
    assert_eq!(fs::read(&file).unwrap(), before);

    let file = folder.path().join("demo/history.db");
    for _ in 0..2 {
        let mut demo = command(PROGRAM);
        demo.args(["demo", "--nodes=1", "--history.days=1", "--state.dir"]);
        let mut demo = Exporter::start(demo.arg(folder.path()));
        demo.until_logged("the history is ready", 1);
        run_on(&file, &["demo", "--nodes=1"]).assert(2, &["is in use"]);
        assert!(demo.stop().success());
    }
    let refusal = HistoryWriter::open(&file, None).err().unwrap();
    assert!(refusal.to_string().contains("demo (simulated)"));
}

#[test]
fn a_made_up_past_is_billed_exactly_and_without_a_doubt() {
    let mut history = MadeHistory::new(None);
    let start = UnixMicros::from_secs(at("2026-11-02T00:00"));
    let mut cluster = PastCluster::new(PastClusterConfig {
        nodes: 8,
        jobs_on_node: |_| 4,
        users: 12,
        accounts: 6,
        mean_run_seconds: 3_000,
        longest_wait_seconds: 3_600,
        start,
        seed: 1,
    });
    let [day, hour] = [86_400, 3_600].map(UnixMicros::from_secs);
    (cluster.write_until(&mut history.writer, start + day, hour)).unwrap();

    let bill = history.run("report --json --from 2026-11-02 --to 2026-11-03");
    let mut billed = PastTotals::default();
    for row in bill.json(0)["rows"].as_array().unwrap() {
        let energy = i128::from(row["energy_microjoules"].as_i64().unwrap());
        match row["name"].as_str() {
            Some(account) => _ = billed.by_account.insert(account.into(), energy),
            None => billed.overhead += energy,
        }
    }
    assert_eq!(billed.by_account.len(), 6);
    assert_eq!(billed, cluster.totals);
}
