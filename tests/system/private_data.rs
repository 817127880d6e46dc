//! A real Slurm with `PrivateData=jobs`: jobwatt shows an ordinary user no more of a job than it does.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::lab::Lab;
use super::succeed;
use crate::private_data::assert_hides;
use crate::support::certificates::{Certificates, password_part};
use crate::support::client::Client;
use crate::support::exporter::{Exporter, PROGRAM, command, records};
use crate::support::mock_collector::MockCollector;
use crate::support::real_node::{Meter, command_on, metered_tree};
use crate::support::wait_for;

/// Too long to turn up by chance in a figure.
const JOB: &str = "64242424";
const ACCOUNT: &str = "secret-project";
const NOBODY: u32 = 65_534;

#[test]
#[ignore = "needs root and Slurm; tests/run runs it"]
fn an_ordinary_user_learns_nothing_of_a_job_from_either_port() {
    let extra = format!("PrivateData=jobs\nFirstJobId={JOB}");
    let lab = Lab::up(&[("SLURM_LAB_EXTRA_CONF", &extra)]);
    let (trees, ours) = ([metered_tree(), metered_tree()], Certificates::new());
    let _meters = trees.each_ref().map(Meter::drive);
    let collector = MockCollector::start("http/protobuf");
    let cluster_role = |program: &std::path::Path| {
        let mut role = command(program);
        role.args(["cluster", "--slurm.interval=200ms"])
            .env("PATH", std::env::var_os("PATH").unwrap());
        role
    };
    let start =
        |role: &mut Command| Exporter::listening(role.env("SLURM_CONF", lab.configuration()));
    let both = |tree, flags: &[String]| {
        [
            command_on(tree, "/sys/fs/cgroup".as_ref()),
            cluster_role(PROGRAM.as_ref()),
        ]
        .map(|mut role| start(role.args(flags)))
    };
    let by_default = both(&trees[0], &collector.flags());
    let config = ours.web_config(&password_part("secret", 4));
    let protected = both(
        &trees[1],
        &[format!("--web.config.file={}", config.display())],
    );

    let script = ["--account", ACCOUNT, "--wrap", "srun sleep 600"];
    succeed(lab.client("sbatch").args(script));
    let owner = format!("slurm_account=\"{ACCOUNT}\"");
    let step = format!("{{slurm_job_id=\"{JOB}\",slurm_step_id=\"0\"");
    for (role, series) in protected.iter().zip([&step, &owner]) {
        let stranger = Client::of(&role.address);
        let prometheus = stranger.logged_in("prometheus", "secret");
        let scrape = wait_for(series, || {
            Some(prometheus.get("/metrics").unwrap()).filter(|scrape| scrape.contains(series))
        });
        assert!(!scrape.contains("withheld"));
        assert_eq!(stranger.status(), Some(401));
    }
    for metric in ["step.", "slurm.job.info"] {
        wait_for(metric, || {
            let points = collector.after(1).points;
            points
                .into_iter()
                .find(|(name, _)| name.starts_with(metric) && name.contains(JOB))
        });
    }

    let squeue = || lab.client("squeue");
    assert!(succeed(&mut squeue()).contains(JOB));
    assert!(!succeed(squeue().uid(NOBODY).gid(NOBODY)).contains(JOB));
    let assert_nothing_is_shown = || {
        for role in &by_default {
            assert_hides(
                role,
                &[JOB, ACCOUNT, "slurm_job_id", "slurm_step_id", "slurm_user"],
            );
            assert_eq!(role.scrape().labels("withheld_info", "data"), ["jobs"]);
        }
    };
    assert_nothing_is_shown();

    // A cluster role whose user is no operator is shown no job either, and says why.
    let copy = lab.work().join("jobwatt");
    succeed(Command::new("cp").arg(PROGRAM).arg(&copy));
    let no_operator = start(cluster_role(&copy).uid(NOBODY).gid(NOBODY));
    no_operator.until_logged("adminlevel=operator", 1);
    drop(no_operator);

    succeed(lab.client("scancel").arg(JOB));
    wait_for("the job's record", || {
        let mut records = records(&trees[0].path("state")).into_iter();
        records.find(|record| record["job_id"] == JOB.parse::<u32>().unwrap())
    });
    assert_nothing_is_shown();

    // Both roles follow a reconfiguration.
    let conf = fs::read_to_string(lab.configuration()).unwrap();
    fs::write(lab.configuration(), conf.replace("PrivateData=jobs", "")).unwrap();
    succeed(lab.client("scontrol").arg("reconfigure"));
    for role in &by_default {
        role.until("the job", |scrape| scrape.text.contains(JOB));
    }
}
