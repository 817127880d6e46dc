//! Runs jobs on a real Slurm whose GRES are stand-in GPUs, with the shipped prolog and epilog.
//!
//! The GPUs are device files with nothing behind them, and the library of `tests/nvml`. In each
//! test, Slurm's configuration is such that no GPU's index is its minor.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::Value;

use super::lab::Lab;
use super::succeed;
use crate::support::command_output::CommandOutput;
use crate::support::devices::LIBRARY;
use crate::support::exporter::{Exporter, PROGRAM, command, records};
use crate::support::real_node::{SimulatedMeter, command_with_default_sampling, metered_tree};
use crate::support::tree::Tree;
use crate::support::{assert_near, project_file, wait_for};

/// What each GPU draws, by its minor.
const WATTS: [f64; 4] = [400.0, 70.0, 30.0, 20.0];
const NOBODY: u32 = 65_534;

/// Writes a site's own prolog or epilog, which runs the shipped one, and returns slurm.conf's line.
fn hook(tree: &Tree, name: &str) -> String {
    let (folder, shipped) = (
        tree.path("gpus"),
        project_file("packaging/slurm").join(name),
    );
    tree.write(
        name,
        format!("#!/bin/sh\nJOBWATT_GPU_ALLOCATIONS={folder:?} {shipped:?}"),
    );
    fs::set_permissions(tree.path(name), Permissions::from_mode(0o755)).unwrap();
    format!("{name}={}\n", tree.path(name).display())
}

/// In `gres_conf`, `@` stands for a device file's path without its minor.
fn lab_with_gpus(tree: &Tree, gres: &str, gres_conf: &str) -> (Lab, Exporter) {
    tree.add_nvidia(WATTS.len());
    for (minor, watts) in WATTS.into_iter().enumerate() {
        tree.remove(&format!("nvml/gpu{minor}/energy"));
        tree.set_nvml(minor, "power", watts * 1e3);
        let file = tree.path(&format!("card{minor}"));
        succeed(
            Command::new("mknod")
                .arg(file)
                .args(["c", "195", &minor.to_string()]),
        );
    }
    let gres_conf = gres_conf.replace('@', tree.path("card").to_str().unwrap());
    let lab = Lab::up(&[
        ("SLURM_LAB_GRES", gres),
        ("SLURM_LAB_GRES_CONF", &gres_conf),
        (
            "SLURM_LAB_EXTRA_CONF",
            &(hook(tree, "prolog") + &hook(tree, "epilog")),
        ),
    ]);
    let mut node = command_with_default_sampling(tree, "/sys/fs/cgroup".as_ref());
    node.env("JOBWATT_GPU_NVML_LIBRARY", tree.path(LIBRARY));
    let exporter = Exporter::start(node.env("JOBWATT_GPU_ALLOCATIONS", tree.path("gpus")));
    exporter.after_samples(2);
    (lab, exporter)
}

fn record_of(tree: &Tree, job: u32) -> Value {
    wait_for("the job's record", || {
        let mut records = records(&tree.path("state")).into_iter();
        records.find(|record| record["job_id"] == job && record["kind"] == "job")
    })
}

fn gpu_watts(record: &Value) -> f64 {
    record["gpu"]["energy_joules"].as_f64().unwrap() / record["elapsed_seconds"].as_f64().unwrap()
}

#[test]
#[ignore = "needs root and Slurm; tests/run runs it"]
fn a_job_pays_for_the_gpus_that_it_holds_and_for_no_others() {
    let tree = metered_tree();
    let _meter = SimulatedMeter::drive(&tree);
    let (lab, exporter) = lab_with_gpus(&tree, "gpu:4", "Name=gpu File=@[1,0,3,2]");

    // Job 1 holds two GPUs and uses one. Job 2, an ordinary user's, holds none and tries
    // to disown or claim some.
    let script = format!(
        "echo $$ >{:?}; sleep 8; : >{0:?}",
        tree.path("nvml/gpu0/compute")
    );
    succeed(
        lab.client("sbatch")
            .args(["-p", "shared", "--gres=gpu:2", "--wrap", &script]),
    );
    let mut cluster = command(PROGRAM);
    (cluster.args(["cluster", "--slurm.interval=500ms"]))
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("SLURM_CONF", lab.slurm_conf());
    let cluster = Exporter::start(&mut cluster);
    cluster.until_value("slurm_job_gpus job=1", 2.0);
    let forged = [
        ("SLURM_JOB_GPUS", "0,1"),
        ("CUDA_VISIBLE_DEVICES", "GPU-2,GPU-3"),
        ("JOBWATT_GPU_ALLOCATIONS", "/nowhere"),
    ];
    let mut srun = lab.client("srun");
    succeed(
        srun.uid(NOBODY)
            .gid(NOBODY)
            .envs(forged)
            .args(["-p", "shared", "sleep", "4"]),
    );
    let [first, second] = [1, 2].map(|job| record_of(&tree, job));
    assert_near(gpu_watts(&first), WATTS[0] + WATTS[1], 4.0);
    assert_eq!([&first["gpus_held"], &first["gpus_used"]], [2, 1]);
    assert_eq!(
        (&second["gpu"], &second["gpus_held"]),
        (&Value::Null, &0.into())
    );

    assert_eq!(
        cluster.scrape().labels("slurm_job_gpus", "slurm_job_id"),
        ["1"]
    );

    // Job 3 is a bare srun that is over within a sample's time.
    succeed(lab.client("srun").args(["--gres=gpu:1", "sleep", "0.3"]));
    assert_near(gpu_watts(&record_of(&tree, 3)), WATTS[1], 0.7);
    assert_eq!(exporter.scrape().sum("source_up source=gpu_prolog"), 1.0);
    wait_for("the epilogs", || {
        fs::read_dir(tree.path("gpus"))
            .unwrap()
            .next()
            .is_none()
            .then_some(())
    });

    let shown =
        CommandOutput::of(command(PROGRAM).args(["job", "1", "--exporter", &exporter.url("/")]));
    assert!(shown.stdout.contains("2 held"), "{}", shown.stdout);

    // With the prolog's folder unusable, a job still runs and the node is not drained.
    tree.remove("gpus");
    tree.write("gpus", "");
    succeed(lab.client("srun").args(["--gres=gpu:1", "true"]));
    exporter.until_value("source_up source=gpu_prolog", 0.0);
    wait_for("an idle node", || {
        let state = succeed(lab.client("sinfo").args(["-h", "-p", "main", "-o", "%T"]));
        (state.trim() == "idle").then_some(())
    });
}

#[test]
#[ignore = "needs root and Slurm; tests/run runs it"]
fn with_gpus_of_two_types_a_job_pays_for_those_that_slurm_names_and_those_that_it_uses() {
    let tree = metered_tree();
    let _meter = SimulatedMeter::drive(&tree);
    let gres_conf = "Name=gpu Type=big File=@[0-1]\nName=gpu Type=small File=@[2-3]";
    let (lab, _exporter) = lab_with_gpus(&tree, "gpu:small:2,gpu:big:2", gres_conf);
    succeed(lab.client("srun").args(["--gres=gpu:big:2", "sleep", "2"]));
    assert_near(gpu_watts(&record_of(&tree, 1)), WATTS[0] + WATTS[1], 4.0);

    // Slurm names only one type to the prolog, so the number of GPUs held is unknown.
    let on = |minor| tree.path(&format!("nvml/gpu{minor}/compute"));
    let script = format!("echo $$ | tee {:?} {:?}; sleep 8", on(0), on(2));
    succeed(
        lab.client("srun")
            .args(["--gres=gpu:big:1,gpu:small:1", "sh", "-c", &script]),
    );
    let both = record_of(&tree, 2);
    assert_near(gpu_watts(&both), WATTS[0] + WATTS[2], 20.0);
    assert_eq!(
        (&both["gpus_held"], &both["gpus_used"]),
        (&Value::Null, &2.into())
    );
}
