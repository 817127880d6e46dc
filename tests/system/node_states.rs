//! A real Slurm's nodes are drained, downed and powered down and up, under the shipped rules.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::lab::Lab;
use super::succeed;
use crate::support::exporter::{Exporter, PROGRAM, command};
use crate::support::prometheus::{Prometheus, sample_configuration};
use crate::support::real_node::{Meter, command_on, metered_tree};
use crate::support::wait_for;

const REST_URL: &str = "http://127.0.0.1:26819";
const REASON: &str = "bad DIMM [slot=A1] State=IDLE \"x\\\nsecond line";

#[test]
#[ignore = "needs root, Slurm, slurmrestd and Prometheus; tests/run runs it"]
fn the_right_alerts_and_no_others_through_commands_and_slurmrestd() {
    let tree = metered_tree();
    let node = Exporter::start(
        command_on(&tree, Path::new("/sys/fs/cgroup")).arg("--node.name=not-its-name"),
    );
    let _meter = Meter::drive(&tree);
    let lab = Lab::up(&[("SLURM_LAB_REST", "1")]);
    let run = |program, arguments: &[&str]| succeed(lab.client(program).args(arguments));
    let set = |node: &str, state: &str, more: &[&str]| {
        let change = [
            "update",
            &format!("nodename={node}"),
            &format!("state={state}"),
        ];
        run("scontrol", &[&change, more].concat());
    };
    let token = lab.work().join("token");
    fs::write(&token, run("scontrol", &["token"])).unwrap();

    let rest = [
        "--slurm.rest-url",
        REST_URL,
        "--slurm.token-file",
        token.to_str().unwrap(),
    ];
    let roles = [&[][..], &rest].map(|flags| {
        let mut role = command(PROGRAM);
        role.env("PATH", std::env::var_os("PATH").unwrap())
            .env("SLURM_CONF", lab.configuration());
        role.args([
            "cluster",
            "--slurm.interval=1s",
            "--slurm.job-labels=account,array,name",
        ]);
        let port = node.address.rsplit(':').next().unwrap();
        Exporter::start(role.args(["--targets.port", port]).args(flags))
    });
    let watchers = roles
        .each_ref()
        .map(|role| Prometheus::start(&sample_configuration(&role.address, None)));
    watchers
        .iter()
        .for_each(|prometheus| prometheus.load_rules(1, ""));
    let mut expected = BTreeSet::new();
    let mut expect = |alerts: &[&str]| {
        watchers
            .iter()
            .for_each(|prometheus| prometheus.until_firing(alerts));
        expected.extend(alerts.iter().map(|alert| alert.to_string()));
    };
    let both_until = |query: &str| {
        watchers
            .iter()
            .for_each(|prometheus| prometheus.until(query))
    };
    expect(&[
        "NodePoweredDown sleepy1 (info)",
        "NodePoweredDown sleepy2 (info)",
        "NodePoweredDown sleepy3 (info)",
    ]);

    // The array's first element runs as job 2, and has ended before any poll.
    run(
        "sbatch",
        &[
            "--wait",
            "--array=7-8",
            "--account=short",
            "--job-name=a|b\nc",
            "--wrap=true",
        ],
    );
    run("sbatch", &["--account=long", "--wrap=sleep 1000"]);
    both_until(
        "jobwatt_job_cpus and on (slurm_job_id) jobwatt_slurm_job_info{slurm_job_id='2', slurm_array_job_id='1', slurm_array_task_id='7', slurm_account='short', slurm_job_name='a|b\\nc'}",
    );
    both_until("slurm_account:jobwatt_job_power_watts:sum{slurm_account='long'} > 0");

    set("lab1", "drain", &["reason=patching"]);
    both_until("slurm_node:jobwatt_flag:info{slurm_node='lab1', flag='drain'}");
    set("ghost1", "drain", &[&format!("reason={REASON}")]);
    set("ghost2", "down", &["reason=no power"]);
    set("sleepy2", "drain", &["reason=fan"]);
    set("sleepy3", "down", &["reason=down while asleep"]);
    expect(&[
        "NodeDraining lab1",
        "NodeDrained ghost1",
        "NodeDown ghost2",
        "NodeDrained sleepy2 (info)",
    ]);
    for prometheus in &watchers {
        assert!(
            !prometheus.firing().contains("NodeDrained lab1"),
            "it is only draining"
        );
        let alerts = prometheus.api("alerts", &[]).unwrap().to_string();
        let text = serde_json::to_string(&format!("ghost1 is drained. Reason: {REASON}")).unwrap();
        assert!(alerts.contains(&text), "{alerts}");
        assert!(
            alerts.contains("still has jobs. Reason: patching"),
            "{alerts}"
        );
    }
    let of_slurm = |role: &Exporter| {
        let mut series = role.scrape().series;
        series.retain(|name, _| {
            name.starts_with("jobwatt_slurm_node") || name.starts_with("jobwatt_slurm_job")
        });
        series
    };
    wait_for("both ways to read the same", || {
        (of_slurm(&roles[0]) == of_slurm(&roles[1])).then_some(())
    });

    run("scancel", &["3"]);
    expect(&["NodeDrained lab1"]);
    set("lab1", "resume", &[]);
    both_until("absent(ALERTS{slurm_node='lab1'})");

    // Neither has a slurmd, so neither comes up.
    set("sleepy2", "power_up", &[]);
    run(
        "sbatch",
        &[
            "--partition=sleepy",
            "--nodelist=sleepy1",
            "--no-requeue",
            "--wrap=true",
        ],
    );
    both_until("slurm_node:jobwatt_flag:info{slurm_node='sleepy1', flag='powering_up'}");
    // This release of Slurm loses the reason as it powers a node up.
    expect(&[
        "DrainedNodePoweredUp sleepy2",
        "NodeDrainedWithoutReason sleepy2",
    ]);
    expect(&["NodeResumeFailed sleepy1", "NodeResumeFailed sleepy2"]);

    // The lab's SuspendProgram switches nothing off.
    set("lab1", "power_down", &[]);
    expect(&[
        "NodePoweredDown lab1 (info)",
        "PoweredDownNodeDrawsPower lab1",
    ]);
    expect(&["NodeNotResponding ghost3", "NodeNotResponding ghost4"]);
    for prometheus in &watchers {
        assert_eq!(prometheus.ever_fired(), expected);
    }
}
