//! What the built program pushes, and what it does when a collector fails.

use std::collections::BTreeSet;

use crate::export::web_config::protected;
use crate::slurm::listings::text_node;
use crate::support::certificates::{Certificates, MUTUAL_TLS, TLS};
use crate::support::controller::FakeCommands;
use crate::support::exporter::{Exporter, PROGRAM, command, command_for};
use crate::support::mock_collector::{Answer, MockCollector, PROTOCOLS, Received};
use crate::support::tree::{SCOPE, Tree};
use crate::support::wait_for;

pub const JOB_CPU: &str = "job.cpu cpu.mode=user slurm.job.id=7";
pub const STEP_CPU: &str = "step.cpu cpu.mode=user slurm.job.id=7 slurm.step.id=0";

/// Runs job 7 for 0.5 CPU seconds, and returns once it has left the scrape.
pub fn run_short_job(tree: &Tree, exporter: &Exporter) {
    let job = format!("{SCOPE}/job_7");
    for seconds in [0.0, 0.5] {
        for cgroup in [SCOPE, &job, &format!("{job}/step_0")] {
            tree.set_cpu_stat(cgroup, seconds);
        }
        exporter.until_value("step_cpu_seconds_total job=7 step=0", seconds);
    }
    tree.remove(&job);
    exporter.until("job 7 to go", |scrape| scrape.jobs().is_empty());
}

/// A node that has Slurm's cgroup but no jobs.
pub fn empty_slurm_tree() -> Tree {
    let tree = Tree::new(1, 2);
    tree.set_cpu_stat(SCOPE, 0.0);
    tree
}

#[test]
fn a_collector_that_fails_is_counted_and_logged_once_and_loses_no_job() {
    let cases = PROTOCOLS.into_iter().flat_map(|protocol| {
        let unavailable = if protocol == "grpc" {
            "Unavailable"
        } else {
            "503"
        };
        [
            (
                protocol,
                Answer::RejectPart,
                "it rejected 3 points: too old",
            ),
            (
                protocol,
                Answer::Refuse,
                "not allowed with [hidden] [hidden]",
            ),
            (protocol, Answer::Unavailable, unavailable),
            (protocol, Answer::Hang, "no answer within 1s"),
        ]
    });
    for (protocol, answer, words) in cases {
        let (tree, collector) = (empty_slurm_tree(), MockCollector::start(protocol));
        collector.inbox().answer = answer;
        let mut node = command_for(&tree, PROGRAM);
        node.args(collector.flags()).args([
            if answer == Answer::Hang {
                "--otlp.timeout=1s"
            } else {
                "--otlp.timeout=1m"
            },
            "--ended.linger=0s",
            "--steps.min-age=0s",
        ]);
        node.env(
            "OTEL_EXPORTER_OTLP_HEADERS",
            "Authorization=Bearer%20s3cret-of-this-site",
        );
        let node = Exporter::start(node.arg("--log.level=trace"));
        run_short_job(&tree, &node);
        let failed = node.until("failures", |scrape| {
            scrape.sum("otlp_exports_total result=failure") >= 2.0
        });
        assert_eq!(failed.sum("otlp_exports_total result=success"), 0.0);
        let page = node.get("/").1;

        collector.inbox().answer = Answer::Accept;
        collector.until(JOB_CPU, 0.45);
        collector.until(STEP_CPU, 0.45);
        wait_for("job 7 to leave the pushes", || {
            let pushed = collector.after(1).points;
            pushed
                .iter()
                .all(|(series, _)| series != JOB_CPU)
                .then_some(())
        });
        let [warning] = &node.warnings()[..] else {
            panic!("{}", node.log());
        };
        assert!(
            warning.contains(words) && page.contains("The last push failed"),
            "{warning}"
        );
        assert!(!(page + &node.log() + &failed.text).contains("s3cret"));
    }
}

/// The collector is played by an exporter that asks for a client certificate. Over HTTP, its refusal
/// arrives after the client has finished the handshake.
#[test]
fn a_failure_of_tls_gets_the_remedy_for_certificates_over_both_protocols() {
    let (ours, theirs) = (Certificates::new(), Certificates::new());
    let (_tree, server) = protected(&ours, &format!("{TLS}{MUTUAL_TLS}"));
    for protocol in PROTOCOLS {
        for authority in [&ours, &theirs] {
            let mut demo = command(PROGRAM);
            demo.args(["demo", "--otlp.interval=100ms", "--otlp.protocol", protocol])
                .arg(format!("--otlp.endpoint=https://{}", server.address))
                .arg("--otlp.ca-file")
                .arg(authority.path("ca.pem"));
            let demo = Exporter::start(&mut demo);
            demo.until_logged("cannot push", 1);
            assert!(
                demo.log().contains("Check --otlp.ca-file"),
                "{}",
                demo.log()
            );
        }
    }
}

#[test]
fn a_request_is_tried_again() {
    for protocol in PROTOCOLS {
        let collector = MockCollector::start(protocol);
        collector.inbox().next = vec![Answer::Unavailable; 2];
        let demo = Exporter::start(command(PROGRAM).arg("demo").args(collector.flags()));
        let scrape = demo.until("a push", |scrape| scrape.sum("otlp_exports_total") > 0.0);
        assert_eq!(scrape.sum("otlp_exports_total result=failure"), 0.0);
        let inbox = collector.inbox();
        assert!(inbox.received[0].points == inbox.received[2].points);
    }
}

#[test]
fn a_collector_that_hangs_delays_no_sample_and_not_the_exit() {
    for protocol in PROTOCOLS {
        let (tree, collector) = (empty_slurm_tree(), MockCollector::start(protocol));
        collector.inbox().answer = Answer::Hang;
        let mut node = command_for(&tree, PROGRAM);
        let mut node = Exporter::start(node.args(collector.flags()).arg("--otlp.timeout=5m"));
        wait_for("a request", || {
            collector.inbox().received.first().map(|_| ())
        });
        assert_eq!(node.after_samples(5).sum("otlp_exports_total"), 0.0);
        assert!(node.stop().success() && node.log().contains("without a last push"));
        assert_eq!(collector.inbox().received.len(), 2);
    }
}

#[test]
fn the_last_push_has_the_last_sample_and_ends_the_power() {
    for protocol in PROTOCOLS {
        let collector = MockCollector::start(protocol);
        let mut demo = command(PROGRAM);
        demo.args(["demo", "--sample.interval=30s", "--otlp.interval=5m"])
            .args(&collector.flags()[..2]);
        let mut demo = Exporter::start(&mut demo);
        let before = demo.scrape();
        assert!(demo.stop().success());
        let last = |series| *collector.values(series).last().unwrap();
        assert!(last("last_sample_time") > before.sum("last_sample_time_seconds"));
        assert!(before.sum("node_power_watts") > 0.0 && last("node.power") == 0.0);
    }
}

#[test]
fn a_flag_reason_or_power_that_goes_away_is_pushed_once_as_zero_even_after_an_outage() {
    let collector = MockCollector::start("grpc");
    let node =
        text_node("n1", "IDLE+PLANNED", "   Reason=a \"b\"\n").replace("Watts=0", "Watts=180");
    let slurm = FakeCommands::new(node);
    let role = Exporter::start(slurm.cluster_role().args(collector.flags()));
    let ended = [
        ("slurm.node.flag flag=planned slurm.node=n1", 1.0),
        ("slurm.node.reason.info reason=a \"b\" slurm.node=n1", 1.0),
        ("slurm.node.power slurm.node=n1", 180.0),
    ];
    ended
        .iter()
        .for_each(|&(series, value)| collector.until(series, value));
    collector.inbox().answer = Answer::Refuse;
    slurm.write("nodes", text_node("n1", "IDLE", ""));
    role.until("the change", |scrape| {
        scrape.count("slurm_node_reason_info") == 0
    });
    collector.after(2);
    collector.inbox().answer = Answer::Accept;
    collector.after(4);
    for (series, value) in ended {
        let values = collector.values(series);
        assert_eq!(values[values.len() - 2..], [value, 0.0], "{series}");
    }
}

#[test]
fn a_series_that_a_silent_collector_may_have_taken_is_ended_too() {
    let collector = MockCollector::start("http/protobuf");
    collector.inbox().answer = Answer::Hang;
    let slurm = FakeCommands::new(text_node("n1", "IDLE+PLANNED", ""));
    let role = Exporter::start(
        slurm
            .cluster_role()
            .args(collector.flags())
            .arg("--otlp.timeout=1s"),
    );
    collector.after(1);
    slurm.write("nodes", text_node("n1", "IDLE", ""));
    role.until("the change", |scrape| scrape.count("slurm_node_flag") == 6);
    collector.inbox().answer = Answer::Accept;
    collector.until("slurm.node.flag flag=planned slurm.node=n1", 0.0);
}

#[test]
fn the_account_of_a_job_that_ran_during_an_outage_arrives() {
    let (collector, slurm) = (
        MockCollector::start("grpc"),
        FakeCommands::new(text_node("n1", "IDLE", "")),
    );
    collector.inbox().answer = Answer::Refuse;
    slurm.set_jobs("7|RUNNING|7|N/A|1|1|1700000000|N/A|n1|u|main|phys|");
    let flags = ["--ended.linger=0s", "--slurm.job-labels=account"];
    let role = Exporter::start(slurm.cluster_role().args(collector.flags()).args(flags));
    slurm.set_jobs("");
    role.until("job 7 to go", |scrape| {
        scrape.count("slurm_job_info") == 0 && scrape.sum("otlp_exports_total") > 0.0
    });
    collector.inbox().answer = Answer::Accept;
    collector.after(4);
    // The series' final 0 comes later, when there has been time to scrape this 1.
    assert_eq!(
        collector.values("slurm.job.info slurm.account=phys slurm.job.id=7"),
        [1.0]
    );
}

#[test]
fn requests_stay_under_a_mebibyte_and_no_series_is_lost_or_sent_twice() {
    let (collector, slurm) = (
        MockCollector::start("http/protobuf"),
        FakeCommands::new(text_node("n1", "IDLE", "")),
    );
    let long = "🔌".repeat(300);
    let job =
        |id| format!("{id}|RUNNING|{id}|N/A|1|1|1700000000|N/A|n1|{long}|{long}|{long}|{long}|\n");
    slurm.set_jobs((1..=2_500).map(job).collect::<String>());
    let flags = [
        "--slurm.interval=5m",
        "--otlp.interval=5m",
        "--slurm.job-labels=user,account,partition,name",
    ];
    let mut role = Exporter::start(
        slurm
            .cluster_role()
            .args(&collector.flags()[..2])
            .args(flags)
            .arg("--otlp.compression=none"),
    );
    let scraped = role.scrape().series.len();
    assert!(role.stop().success());

    let received = std::mem::take(&mut collector.inbox().received);
    assert!(received.iter().all(|request| request.bytes < 1 << 20));
    // The timer may have begun a push before the last one.
    let is_first = |request: &Received| {
        request
            .points
            .iter()
            .any(|(series, _)| series.starts_with("slurm.node.state"))
    };
    let last_push = &received[received.iter().rposition(is_first).unwrap()..];
    let series: Vec<_> = last_push
        .iter()
        .flat_map(|request| &request.points)
        .map(|(series, _)| series)
        .collect();
    assert_eq!(
        (series.len(), BTreeSet::from_iter(&series).len()),
        (scraped, scraped)
    );
    assert!(scraped > 10_000);
}

/// `jobwatt job` joins a job's series by their timestamps, and may ask while a push is under way.
#[test]
fn a_push_of_many_requests_has_one_timestamp_and_ends_with_the_jobs_starts() {
    let (tree, collector) = (Tree::new(1, 2), MockCollector::start("http/protobuf"));
    tree.add_jobs(300, 1);
    let mut node = command_for(&tree, PROGRAM);
    node.args(&collector.flags()[..2]).arg("--otlp.interval=5m");
    let mut node = Exporter::start(&mut node);
    node.until("the jobs", |scrape| scrape.jobs().len() == 300);
    assert!(node.stop().success());

    let received = std::mem::take(&mut collector.inbox().received);
    // The timer may have begun a push before the last one.
    let is_first = |request: &Received| {
        (request.points.iter()).any(|(series, _)| series.starts_with("node.info"))
    };
    let push = &received[received.iter().rposition(is_first).unwrap()..];
    assert!(push.len() > 2);
    let times = BTreeSet::from_iter(push.iter().flat_map(|request| &request.times));
    assert_eq!(times.len(), 1, "{times:?}");
    let starts_in = |request: &Received| {
        let series = request.points.iter().map(|(series, _)| series);
        (series.filter(|series| series.starts_with("job.start_time"))).count()
    };
    let from_first_start = push.iter().skip_while(|request| starts_in(request) == 0);
    for request in from_first_start.skip(1) {
        assert_eq!(starts_in(request), request.points.len());
    }
    assert_eq!(push.iter().map(starts_in).sum::<usize>(), 300);
}

#[test]
fn the_flag_for_compression_wins_over_opentelemetry_s_variable() {
    for (flag, variable, encoding) in [("none", "gzip", None), ("gzip", "gzip", Some("gzip"))] {
        let collector = MockCollector::start("http/protobuf");
        let mut demo = command(PROGRAM);
        demo.args(["demo", "--otlp.compression", flag])
            .args(collector.flags())
            .env("OTEL_EXPORTER_OTLP_COMPRESSION", variable);
        let _demo = Exporter::start(&mut demo);
        let request = collector.after(1);
        let sent = request.headers.get("content-encoding");
        assert_eq!(sent.map(String::as_str), encoding);
        assert!(!request.points.is_empty());
    }
}
