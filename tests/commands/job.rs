//! Runs `jobwatt job` on files of records and on a real exporter, and both it and `jobwatt report`
//! against a mock Prometheus that fails. A record is the line of JSON that a node writes when a
//! step, or one run of a job, ends. The tests with a real Prometheus are in `system/bills`.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::certificates::Certificates;
use crate::support::command_output::{CommandOutput, number};
use crate::support::exporter::{Exporter, PROGRAM, command};
use crate::support::mock_server;
use crate::support::tree::{SCOPE, Tree};
use crate::support::{assert_near, free_address, project_file};

pub fn jobwatt(arguments: &[&str]) -> CommandOutput {
    CommandOutput::of(command(PROGRAM).args(arguments))
}

/// The record of a run of job 7 on four CPUs, which are half busy at 2 GHz and draw 100 W. `start`
/// is in seconds after a fixed time, and `changes` has fields that replace the usual ones.
pub fn record(node: &str, start: f64, elapsed: f64, changes: Value) -> String {
    let mut record = json!({
        "version": 1, "kind": "job", "node": node, "job_id": 7, "sluid": null, "step_id": null,
        "start_time": 1.8e9 + start, "run": 1, "end_time": 1.8e9 + start + elapsed, "elapsed_seconds": elapsed,
        "cpus": 4, "energy_joules": {"package": {"active": 70.0 * elapsed, "idle": 30.0 * elapsed}, "dram": null},
        "cpu_seconds": {"user": 1.5 * elapsed, "system": 0.5 * elapsed}, "average_watts": 100.0,
        "average_frequency_hertz": 2e9, "measured_seconds": elapsed, "coverage": 1.0,
        "folded": false, "estimated": false, "cut_off": false,
    });
    record
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    format!("{record}\n")
}

/// Runs `jobwatt job` on a state folder whose file of records has these lines.
pub fn from_records(lines: &[String], arguments: &[&str]) -> CommandOutput {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("records.jsonl"), lines.concat()).unwrap();
    CommandOutput::of(
        command(PROGRAM)
            .args(["job", "--records"])
            .arg(folder.path())
            .args(arguments),
    )
}

#[test]
fn gpus_are_in_the_total_and_the_estimate_stands_beside_it() {
    let device_energy = |unmeasured: f64| {
        json!({
            "gpu": {"energy_joules": 1_440_000.0, "unmeasured_seconds": unmeasured},
            "platform_estimate": {"energy_joules": 2_700_000.0, "unmeasured_seconds": unmeasured},
        })
    };
    let lines = |unmeasured| {
        [
            record("a", 0.0, 3_600.0, device_energy(unmeasured)),
            record("b", 0.0, 3_600.0, json!({})),
        ]
    };
    from_records(&lines(1.0), &["7", "--price=2"]).assert(
        0,
        &[
            "0.6000 kWh (2,160,000 J)",
            "0.4000 kWh (1,440,000 J)",
            "600.0 W average",
            "an estimate for only 1 of 2 nodes: 0.7500 kWh, 1.50",
            "~0.7500",
            "package, by RAPL, and gpu (on 1 of 2 nodes)",
        ],
    );
    from_records(&lines(600.0), &["7"]).assert(
        1,
        &[
            "leaves out up to 00:10:00 on a in which a GPU was not measured",
            "the estimate is too low",
        ],
    );
}

#[test]
fn runs_and_nodes_are_added_up_and_priced() {
    let lines = [
        "\u{feff}".into(),
        record("a", 0.0, 3_600.0, json!({})).replace('\n', "\r\n\r\n"),
        record("b", 0.0, 3_600.0, json!({})),
        record("b", 0.0, 3_600.0, json!({})),
        record("a", 9_000.0, 1_800.0, json!({"run": 2})),
        record("a", 9_000.0, 900.0, json!({"kind": "step", "step_id": "0"})),
        record("a", 0.0, 60.0, json!({"job_id": 8})),
    ];
    let priced = [
        "7",
        "--pue=1.5",
        "--carbon-intensity=200",
        "--price=0.4 EUR",
    ];
    from_records(&lines, &priced).assert(
        0,
        &[
            "01:30:00 in 2 runs",
            "0.2500 kWh (900,000 J)",
            "166.7 W average, unknown peak",
            "50.0% of 4 CPUs",
            "2.00 GHz",
            "0.3750 kWh",
            "0.0750 kg CO2e",
            "0.150 EUR",
            "PUE 1.5, 200 g CO2e/kWh, a price of 0.4 EUR per kWh",
            "package, by RAPL",
            "0     00:15:00  0.02500  100.0 W",
        ],
    );
    assert_eq!(
        from_records(&lines, &["--json"])
            .json(0)
            .as_array()
            .unwrap()
            .len(),
        2
    );
    from_records(&lines, &["9"]).assert(2, &["the records have no ended job 9"]);
}

#[test]
fn an_id_that_comes_back_much_later_is_another_job() {
    let later = json!({"job_id": 9, "cpus": 2});
    let lines = [
        record("a", 0.0, 30.0, json!({"job_id": 9})),
        record("a", 40.0 * 86_400.0, 10.0, later),
    ];
    let listed = from_records(&lines, &["--json"]).json(0);
    let joules = [0, 1].map(|index| number(&listed[index]["total"]["energy_joules"]));
    assert_eq!(joules, [3_000.0, 1_000.0]);
    from_records(&lines, &["9"]).assert(1, &["(1,000 J)", "100.0% of 2 CPUs", "1 earlier job"]);
    let sooner = [0.0, 900.0].map(|start| record("a", start, 10.0, json!({})));
    from_records(&sooner, &["7"]).assert(1, &["in 2 runs", "may be of different jobs"]);
}

#[test]
fn efficiency_is_over_each_runs_own_cpus_and_a_list_of_ids_is_added_up() {
    let smaller = json!({"run": 2, "cpus": 1, "cpu_seconds": {"user": 5.0, "system": 0.0}});
    let lines = [
        record("a", 0.0, 10.0, json!({})),
        record("a", 60.0, 10.0, smaller),
        record("a", 0.0, 10.0, json!({"job_id": 8})),
    ];
    from_records(&lines, &["7"]).assert(0, &["50.0% of 1 CPU"]);
    from_records(&lines, &["7,8"]).assert(0, &["7,8: 2 jobs, added up", "(3,000 J)", "\n8  "]);
    from_records(&lines, &["7,9"]).assert(2, &["no ended job 9"]);
}

#[test]
fn what_a_record_marks_as_uncertain_reaches_the_reader() {
    for (changes, code, phrase) in [
        (
            json!({"estimated": true, "estimated_seconds": 12.0}),
            1,
            "are estimates for up to 00:00:12 on a",
        ),
        (
            json!({"estimated": true, "estimated_seconds": 0.2}),
            0,
            "100.0% of the time",
        ),
        (json!({"estimated": true}), 1, "was not watched"),
        (json!({"unconfined": true}), 1, "CPU efficiency   unknown"),
    ] {
        let lines = [record("a", 0.0, 60.0, changes)];
        from_records(&lines, &["7"]).assert(code, &[phrase]);
        from_records(&lines, &[]).assert(code, &[["\n7  ", "\n7* "][code as usize]]);
    }
}

/// The job ran for 24 s, during which the wall clock was set back or forward.
#[test]
fn a_step_of_the_wall_clock_changes_neither_time_nor_power() {
    for step in [-18, 600] {
        let end = 1_800_000_024 + step;
        let of_job = [
            ("start_time_seconds", 1_800_000_000),
            ("end_time_seconds", end),
            ("elapsed_seconds_total", 24),
            ("measured_seconds_total", 24),
            ("allocated_cpu_seconds_total", 8 * 24),
            ("cpu_seconds_total", 4 * 24),
            ("energy_joules_total", 91 * 24),
        ];
        let line = |(name, value)| format!("jobwatt_job_{name}{{slurm_job_id=\"7\"}} {value}\n");
        let scrape = String::from_iter(of_job.map(line));
        let url = mock_server::http(move |_| (200, scrape.clone().into()));
        jobwatt(&["job", "7", "--exporter", &url])
            .assert(0, &["00:00:24", "91.0 W average", "50.0% of 8 CPUs"]);
    }
}

#[test]
fn an_exporter_that_withholds_jobs_is_not_taken_to_have_none() {
    let scrape = "jobwatt_node_cpus 4\njobwatt_withheld_info{data=\"jobs\"} 1\n";
    let url = mock_server::http(move |_| (200, scrape.into()));
    for id in [&["7"][..], &[]] {
        jobwatt(&[&["job", "--exporter", &url], id].concat()).assert(2, &["PrivateData=jobs"]);
    }
}

#[test]
fn released_records_are_read() {
    let sample = project_file("tests/fixtures/formats/records-v1.jsonl");
    let job = jobwatt(&["job", "41", "--json", "--records", sample.to_str().unwrap()]).json(0);
    assert_eq!(
        (&job["steps"][1]["name"], &job["total"]["elapsed_seconds"]),
        (&json!("other"), &json!(10.0))
    );
}

#[test]
fn what_is_unknown_is_never_zero() {
    let unmetered =
        json!({"energy_joules": {"package": null, "dram": null}, "measured_seconds": 0});
    let output = from_records(
        &[record("n\x1b[2J", 0.0, 60.0, unmetered)],
        &["7", "--price=1"],
    );
    output.assert(
        1,
        &[
            "Energy           unknown",
            r"No energy was measured on n\u{1b}[2J",
        ],
    );
    assert!(!output.stdout.contains("Cost"));

    let half = record(
        "a",
        0.0,
        600.0,
        json!({"measured_seconds": 300, "cut_off": true}),
    );
    let lines = [half, "{\"version\":1,\"ki\n".into()];
    from_records(&lines, &["7"]).assert(
        1,
        &[
            "50.0% of the time",
            "1 damaged line",
            "last moments on a are lost",
        ],
    );
    let step = record("b", 0.0, 9.0, json!({"kind": "step", "step_id": "0"}));
    for id in [&["7"][..], &[]] {
        from_records(&[step.clone(), lines[1].clone()], id).assert(2, &["1 damaged line"]);
    }
    from_records(&[record("a", 0.0, 9.0, json!({})), step], &["7"]).assert(1, &["left out on b"]);
    let empty = TempDir::new().unwrap();
    jobwatt(&["job", "--records", empty.path().to_str().unwrap()]).assert(2, &["no records.jsonl"]);
    from_records(&lines[1..], &["7"]).assert(2, &["is a record"]);
    from_records(&[record("a", 0.0, 1.0, json!({"version": 2}))], &["7"])
        .assert(2, &["version 2", "newer jobwatt"]);
}

#[test]
fn the_exporter_lists_its_jobs_and_a_job_finds_itself() {
    let tree = Tree::new(1, 2);
    tree.add_jobs(2, 1);
    let exporter = Exporter::on(&tree, &["--node.name=n\"1", "--steps.min-age=0s"]);
    exporter.until("steps", |scrape| scrape.count("step_cpu_seconds_total") > 0);
    let run = |variables: &[(&str, &str)], arguments: &[&str]| {
        let mut command = command(PROGRAM);
        (command
            .arg("job")
            .args(arguments)
            .envs(variables.iter().copied()))
        .env("JOBWATT_EXPORTER", exporter.url("/metrics"))
        .env("JOBWATT_RECORDS", tree.path("state"));
        CommandOutput::of(&mut command)
    };
    // The fake RAPL counter stands still, so the jobs' energy is unknown.
    run(&[], &[]).assert(1, &["1*   running", "2*   running", "2 jobs marked *"]);
    let own = run(
        &[("SLURM_JOB_ID", "2"), ("SLURM_JOB_NUM_NODES", "3")],
        &["--json"],
    )
    .json(0);
    assert_eq!(own["so_far"], true);
    assert_eq!(
        [
            &own["job_id"],
            &own["coverage"]["allocated_nodes"],
            &own["nodes"][0]["name"]
        ],
        [&json!(2), &json!(3), &json!("n\"1")]
    );
    assert_near(number(&own["steps"][0]["cpu_seconds"]), 1.0, 1e-6);
    run(&[], &["3"]).assert(
        2,
        &[
            "the exporter has no job 3",
            "the records have no ended job 3",
        ],
    );
    run(&[], &["1_4"]).assert(2, &["--prometheus", "JobIDRaw"]);

    tree.remove(&format!("{SCOPE}/job_1"));
    exporter.until("the end", |scrape| scrape.count("job_end_time_seconds") > 0);
    assert_eq!(run(&[], &["1", "--json"]).json(1)["source"], "records");
    let elsewhere = format!("http://{}", free_address());
    let typed = run(
        &[("JOBWATT_PROMETHEUS", &elsewhere)],
        &["1", "--json", "--exporter", &exporter.address],
    );
    assert_eq!(typed.json(1)["source"], "exporter");
}

#[test]
fn wrong_values_are_refused_before_anything_is_asked() {
    let url = format!("--prometheus={}", mock_server::http(|_| unreachable!()));
    for (arguments, why) in [
        (&["job", "1\"} or up{"][..], "one job's id"),
        (&["job", "1.batch"], "without the step"),
        (&["job"], "give a job's id"),
        (&["job", "1", "--pue=0.5"], "from 1 to 5"),
        (&["job", "1", "--price=0,25"], "with a point"),
        (&["job", "1", "--price=250 EUR per MWh"], "one kWh"),
        (&["report", "--from=11/02/2026"], "2026-11-30"),
        (
            &["report", "--from=2020-02", "--to=2020-02-01"],
            "must be after",
        ),
        (
            &[
                "report",
                "--from=2020-02",
                "--to=2020-03",
                "--tls.ca-file=x",
            ],
            "not encrypted",
        ),
        (&["report", "--from=2000"], "five years"),
        (&["report", "--from=2999-01"], "in the future"),
    ] {
        jobwatt(&[arguments, &[&url]].concat()).assert(2, &[why]);
    }
    let output = jobwatt(&["report", "--prometheus=http://me:hunter2@127.0.0.1:1"]);
    output.assert(2, &["--auth.password-file"]);
    assert!(!output.stderr.contains("hunter2"));
}

/// Prometheus's answer when no series fits a query.
const EMPTY: &str = r#"{"status":"success","data":{"resultType":"vector","result":[]}}"#;

#[test]
fn a_prometheus_that_fails_is_said_plainly() {
    let answering = |status, body: &'static str| mock_server::http(move |_| (status, body.into()));
    let silent = mock_server::http(|_| {
        loop {
            std::thread::park()
        }
    });
    let too_many = r#"{"status":"error","error":"query would load too many samples"}"#;
    let partial = r#"{"status":"success","data":{"result":[]},"warnings":["store 2 is down"]}"#;
    for (url, why) in [
        (format!("http://{}", free_address()), "Connection refused"),
        (answering(200, "<html>"), "not that of Prometheus"),
        (answering(200, &EMPTY[..40]), "not that of Prometheus"),
        (answering(401, "Unauthorized"), "--auth.user"),
        (answering(422, too_many), "too many samples"),
        (answering(200, EMPTY), "retention"),
        (answering(200, partial), "store 2 is down"),
    ] {
        for question in [
            &["job", "7"][..],
            &["report", "--from=2020-01-01", "--to=2020-01-02"],
        ] {
            jobwatt(&[question, &["--prometheus", &url]].concat()).assert(2, &[why]);
        }
    }
    jobwatt(&["job", "7", "--prometheus", &silent, "--query.timeout=100ms"])
        .assert(2, &["no answer within 100ms"]);
}

#[test]
fn credentials_go_over_tls_and_into_no_message() {
    let certificates = Certificates::new();
    let url = mock_server::https(&certificates, |request| {
        match request.header("authorization") {
            Some("Basic bWU6cmlnaHQgd29yZA==" | "Bearer right word")
                if request.path == "/p/api/v1/query" =>
            {
                (200, EMPTY.into())
            }
            other => (403, format!("{other:?}").into()),
        }
    });
    let path = |name| {
        certificates
            .path(name)
            .into_os_string()
            .into_string()
            .unwrap()
    };
    let (authority, secret) = (format!("--tls.ca-file={}", path("ca.pem")), path("secret"));
    let ask = |flags: &[&str]| {
        jobwatt(&[&["job", "7", "--prometheus", &format!("{url}/p/")], flags].concat())
    };
    let logins = [
        &[
            "--auth.user=me",
            "--auth.password-file",
            &secret,
            &authority,
        ][..],
        &["--auth.token-file", &secret, &authority],
    ];
    ask(&[]).assert(2, &["--tls.ca-file"]);
    for login in logins {
        fs::write(&secret, "\u{feff}right word\r\n").unwrap();
        ask(login).assert(2, &["has nothing on job 7"]);
        fs::write(&secret, "mistakenly").unwrap();
        ask(login).assert(2, &["403", "[hidden]"]);
    }
}
