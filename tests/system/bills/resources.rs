//! `jobwatt job` reads from real stores whether a job used the GPUs and memory that it asked
//! for, and says what its nodes' meters lacked.

use std::ops::Range;

use serde_json::json;

use super::backfill::{Backfill, Backfilled, row};
use super::scene::{JobRun, Scene, at};
use crate::commands::job_resources::resources;
use crate::support::store_kind::StoreKind;

const GIB: f64 = (1 << 30) as f64;

type Samples = Vec<(&'static str, &'static str, f64)>;

/// A job that holds two GPUs of a node with the prolog, and uses one.
fn with_prolog(node: &str, run: Option<&JobRun>, now: i64) -> Samples {
    let Some(run) = run else { return Vec::new() };
    let peak = if node == "n0" { 4.0 } else { 12.0 };
    vec![
        (
            "job_gpu_energy_joules_total",
            "",
            470.0 * run.seconds_by(now),
        ),
        ("job_gpus_held", "", 2.0),
        ("job_gpus_used", "", 1.0),
        ("job_gpu_memory_peak_bytes", "", 10.0 * GIB),
        ("job_memory_peak_bytes", "", peak * GIB),
        ("job_memory_limit_bytes", "", 16.0 * GIB),
    ]
}

/// A node that reads its GPUs, has no prolog, and sees no job use one.
fn with_idle_gpus(_: &str, run: Option<&JobRun>, now: i64) -> Samples {
    let energy = (
        "node_gpu_energy_joules_total",
        r#",consumer="unallocated""#,
        140.0 * now as f64,
    );
    Vec::from_iter(run.is_none().then_some(energy))
}

fn with_unread_gpus(_: &str, run: Option<&JobRun>, now: i64) -> Samples {
    let seconds = run.map(|run| run.seconds_by(now));
    Vec::from_iter(seconds.map(|it| ("job_unmeasured_seconds_total", r#",meter="gpu""#, it)))
}

fn with_corrected_dram(_: &str, run: Option<&JobRun>, now: i64) -> Samples {
    vec![match run {
        Some(run) => (
            "job_energy_joules_total",
            r#",domain="dram""#,
            40.0 * run.seconds_by(now),
        ),
        None => (
            "rapl_correction_factor",
            r#",domain="dram",package="0""#,
            3.989,
        ),
    }]
}

fn run_on(node: &'static str, time: Range<i64>) -> JobRun {
    JobRun {
        node,
        ..JobRun::new("a", 450.0, time)
    }
}

/// Each scene is listed with the GPUs that Slurm gave its job.
fn scenes() -> Backfill {
    let (early, late) = (at(6, 20)..at(7, 0), at(7, 2)..at(8, 0));
    let scene = |cluster, runs: Vec<JobRun>, extra_samples| Scene {
        nodes: vec!["n0".into(), "n1".into()],
        extra_samples,
        ..Scene::new(cluster, runs)
    };
    let usual = || vec![JobRun::usual()];
    let requeued = vec![run_on("n0", early.clone()), run_on("n1", late.clone())];
    let of_another_user = JobRun {
        user: "user2",
        ..run_on("n0", late)
    };
    let reused = vec![run_on("n0", early), of_another_user];
    let mut backfill = Backfill::new();
    for (scene, gpus) in [
        (scene("prolog", usual(), with_prolog), 2.0),
        (scene("requeued", requeued, with_prolog), 2.0),
        (scene("reused", reused, with_prolog), 2.0),
        (scene("idle", usual(), with_idle_gpus), 2.0),
        (scene("unwatched", usual(), |_, _, _| Vec::new()), 2.0),
        (scene("unread", usual(), with_unread_gpus), 2.0),
        (scene("corrected", usual(), with_corrected_dram), 0.0),
    ] {
        scene.write(&mut backfill);
        let labels = format!(
            r#"cluster="{}",instance="head",slurm_job_id="7""#,
            scene.cluster
        );
        for time in (scene.runs.iter()).flat_map(|run| run.time.clone().step_by(30)) {
            backfill.put(format!("jobwatt_slurm_job_gpus{{{labels}}}"), time, gpus);
        }
    }
    backfill
}

#[test]
#[ignore = "needs Prometheus and promtool; tests/run runs it"]
fn prometheus_tells_whether_a_job_used_what_it_asked_for() {
    scenes().check_on(StoreKind::under_test(), check_scenes);
}

fn check_scenes(stored: &Backfilled) {
    let only_held = [Some(2), None, None, None, None];
    for (cluster, code, expected) in [
        ("prolog", 0, [2, 1, 10, 4, 16].map(Some)),
        ("requeued", 0, [2, 1, 10, 12, 16].map(Some)),
        ("idle", 0, [Some(2), Some(0), None, None, None]),
        ("reused", 1, only_held),
        ("unwatched", 0, only_held),
        ("unread", 1, only_held),
    ] {
        let job = stored.ask(cluster, &["job", "7", "--json"]).json(code);
        assert_eq!(resources(&job["total"]), expected, "{cluster}");
    }
    let text = |cluster| stored.ask(cluster, &["job", "7"]);
    text("prolog").assert(
        0,
        &["never used 1 of them. Its energy includes the unused GPUs"],
    );
    text("idle").assert(
        0,
        &[
            "0 used, 2 held",
            "never used 2 of them. Its energy leaves out the unused GPUs on n0",
        ],
    );
    text("unread").assert(1, &[", 0.0% of the time", "The energy includes no GPU"]);
    let bill = (stored.report("unread", at(6, 0)..at(9, 0), &["--json"])).json(1);
    assert_eq!(row(&bill, "a")["doubts"], json!(["unmeasured"]));

    let corrected = text("corrected");
    corrected.assert(0, &["note: The kernel on n0 shows a quarter"]);
    assert!(!corrected.stdout.contains("\nGPU"), "{}", corrected.stdout);
}
