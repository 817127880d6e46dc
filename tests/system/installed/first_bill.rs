//! Runs the commands of `docs/guide/history.md` as they are written, on the installed package.

use std::fs;

use serde_json::Value;

use super::{Lab, sh, succeed};
use crate::support::assert_near;
use crate::support::command_output::number;

/// A warning does not end the script. The wait for the job ends as soon as the history has it.
const BEFORE: &str = r#"
sudo() { "$@"; }
jobwatt() { command jobwatt "$@" || (($? == 1)); }
sleep() {
    local end=$((SECONDS + $1))
    until ((SECONDS > end)) || command jobwatt job "$id" --json | tee job.json | tr -d ' \n' |
        grep '"user":"root".*"running":false.*"energy_joules":[0-9]' | grep -qv 'not been collected'
    do command sleep 1; done
}
"#;

/// Sets the machine's clock forward, so this must be the last thing that the test does.
const NEXT_MONTH: &str = r#"date -s "$(date -d "$(date +%Y-%m-01) next month" +%F) 00:05""#;

pub fn follow_the_guide(lab: &Lab) {
    let guide = fs::read_to_string("/usr/share/doc/jobwatt/docs/guide/history.md").unwrap();
    let blocks = guide.split("```sh\n").skip(1);
    let mut steps = Vec::from_iter(blocks.map(|rest| rest.split("```").next().unwrap()));
    assert_eq!(steps.len(), 7);
    steps.insert(3, NEXT_MONTH);
    steps.insert(7, "mkdir node1 && cp /var/lib/jobwatt/records.jsonl node1");
    sh(&format!(
        "printf 'SLURM_CONF={}\\nJOBWATT_HISTORY_INTERVAL=1s\\nJOBWATT_SLURM_INTERVAL=2s\\n' >>/etc/jobwatt/cluster.env",
        lab.slurm_conf().display()
    ));
    succeed(lab.client("scancel").arg("--user=root"));
    let script = format!("{BEFORE}{}", steps.join("\n"));
    let mut shell = lab.client("bash");
    let output = succeed(
        shell
            .env("SBATCH_PARTITION", "shared")
            .args(["-ec", &script]),
    );
    println!("{output}");
    assert!(output.contains("Closed  ") && output.contains("of which 0 added"));

    let file = |name| lab.work_folder().join(name);
    let job: Value = serde_json::from_slice(&fs::read(file("job.json")).unwrap()).unwrap();
    let lines = fs::read_to_string(file("jobs.csv")).unwrap();
    let start = format!("job,{},", job["job_id"]);
    let line = lines
        .lines()
        .find(|line| line.starts_with(&start))
        .expect(&lines);
    let cost: f64 = line.split(',').nth(6).unwrap().parse().unwrap();
    let kwh = number(&job["total"]["energy_kwh"]);
    assert!(kwh > 1e-5, "{job}");
    assert_near(cost, kwh * 1.3 * 0.25, 1e-6);
    let from_backup = "jobwatt report --csv --by job --history.file history-*.db || true";
    let again = succeed(lab.client("sh").args(["-c", from_backup]));
    assert!(
        again.contains(&line[..line.find(",history,").unwrap()]),
        "{again}"
    );
}
