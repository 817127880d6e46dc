//! Jobs that an OTLP collector has not received survive a restart or crash of the exporter.

use std::fs;
use std::process::Command;

use crate::cli::command_line::unprivileged;
use crate::export::pushes::{JOB_CPU, STEP_CPU, empty_slurm_tree, run_short_job};
use crate::slurm::listings::text_node;
use crate::store::failing_folder::{block_in_fallback, remove_fallback, set_mode};
use crate::support::controller::FakeCommands;
use crate::support::exporter::{Exporter, PROGRAM, command_for};
use crate::support::mock_collector::{Answer, MockCollector};
use crate::support::tree::{SCOPE, Tree};
use crate::support::{project_file, wait_for};

const FILE: &str = "state/undelivered.jsonl";

fn failing_collector() -> MockCollector {
    let collector = MockCollector::start("http/protobuf");
    collector.inbox().answer = Answer::Refuse;
    collector
}

fn start(mut command: Command, collector: &MockCollector) -> Exporter {
    let flags = ["--ended.linger=0s", "--steps.min-age=0s"];
    Exporter::start(command.args(collector.flags()).args(flags))
}

fn node(tree: &Tree, collector: &MockCollector) -> Exporter {
    start(command_for(tree, PROGRAM), collector)
}

/// Makes the collector accept pushes, and returns once nothing is left to deliver.
fn deliver_all(tree: &Tree, collector: &MockCollector) {
    collector.inbox().answer = Answer::Accept;
    collector.after(3);
    wait_for("the file to go", || {
        (!tree.path(FILE).exists()).then_some(())
    });
}

#[test]
fn a_job_that_waits_is_delivered_once_after_stops_or_crashes() {
    for crash in [false, true] {
        let (tree, collector) = (empty_slurm_tree(), failing_collector());
        let mut exporter = node(&tree, &collector);
        run_short_job(&tree, &exporter);
        for _ in 0..2 {
            if crash {
                let has_job = |text: &String| text.contains("jobwatt.job.end_time");
                wait_for("a save", || {
                    fs::read_to_string(tree.path(FILE)).ok().filter(has_job)
                });
            } else {
                assert!(exporter.stop().success());
                assert!(exporter.log().contains("2 ended jobs and steps wait"));
            }
            drop(exporter);
            exporter = node(&tree, &collector);
        }
        deliver_all(&tree, &collector);
        assert_eq!(exporter.scrape().sum("otlp_dropped_total"), 0.0);
        assert!(exporter.stop().success());
        let _exporter = node(&tree, &collector);
        collector.after(2);
        assert_eq!(collector.values(JOB_CPU), [0.45]);
        assert_eq!(collector.values(STEP_CPU), [0.45]);
    }
}

#[test]
fn a_job_that_was_running_is_sent_as_it_was_only_if_nothing_newer_is_known() {
    for (reboot, seconds) in [(true, 0.45), (false, 0.9)] {
        let (tree, collector) = (empty_slurm_tree(), failing_collector());
        let job = format!("{SCOPE}/job_7");
        tree.set_cpu_stat(&job, 0.5);
        assert!(node(&tree, &collector).stop().success());
        if reboot {
            tree.remove(&job);
            tree.write("proc/sys/kernel/random/boot_id", "second-boot");
        } else {
            tree.set_cpu_stat(&job, 1.0);
        }
        let _exporter = node(&tree, &collector);
        deliver_all(&tree, &collector);
        let mut values = collector.values(JOB_CPU);
        values.dedup();
        assert_eq!(values, [seconds]);
    }
}

#[test]
fn with_a_read_only_folder_a_job_waits_in_the_fallback_or_is_counted_as_dropped() {
    for (is_full, dropped) in [(false, 0.0), (true, 2.0)] {
        let (tree, collector) = (empty_slurm_tree(), failing_collector());
        let mut exporter = start(unprivileged(&tree), &collector);
        if is_full {
            block_in_fallback(&tree, "undelivered.jsonl");
        }
        set_mode(&tree.path("state"), 0o500);
        run_short_job(&tree, &exporter);
        assert!(exporter.stop().success());
        let loss = "2 ended jobs and steps that waited for the collector are lost";
        assert_eq!(exporter.log().contains(loss), is_full);

        set_mode(&tree.path("state"), 0o700);
        let exporter = start(unprivileged(&tree), &collector);
        deliver_all(&tree, &collector);
        assert_eq!(exporter.scrape().sum("otlp_dropped_total"), dropped);
        assert_eq!(collector.values(JOB_CPU).len(), usize::from(!is_full));
        drop(exporter);
        remove_fallback(&tree);
    }
}

#[test]
fn the_cluster_role_keeps_an_account_across_a_restart_with_or_without_a_folder() {
    for has_folder in [true, false] {
        let (folder, collector) = (tempfile::tempdir().unwrap(), failing_collector());
        let slurm = FakeCommands::new(text_node("n1", "IDLE", ""));
        let role = || {
            let mut role = slurm.cluster_role();
            role.envs(has_folder.then(|| ("STATE_DIRECTORY", folder.path())));
            let flags = ["--ended.linger=0s", "--slurm.job-labels=account"];
            Exporter::start(role.args(collector.flags()).args(flags))
        };
        slurm.set_jobs("7|RUNNING|7|N/A|1|1|1700000000|N/A|n1|u|main|phys|");
        let mut first = role();
        slurm.set_jobs("");
        assert!(first.stop().success());
        assert_eq!(folder.path().join("undelivered.jsonl").exists(), has_folder);
        let mut second = role();
        collector.inbox().answer = Answer::Accept;
        collector.after(3);
        assert!(second.stop().success());
        let account = "slurm.job.info slurm.account=phys slurm.job.id=7";
        assert_eq!(collector.values(account), [1.0]);
    }
}

#[test]
fn the_cluster_role_delivers_each_run_of_a_requeued_job_with_its_own_account() {
    let runs = [
        (1_700_000_000.0, "a"),
        (1_700_000_200.0, "b"),
        (1_700_000_400.0, "c"),
    ];
    for (restart_before, delivers_at_stop) in [("", false), ("c", false), ("c", true)] {
        let (folder, collector) = (tempfile::tempdir().unwrap(), failing_collector());
        let slurm = FakeCommands::new(text_node("n1", "IDLE", ""));
        let mut role: Option<Exporter> = None;
        for (start, account) in runs {
            if account == restart_before {
                assert!(role.take().unwrap().stop().success());
            }
            slurm.set_jobs(format!(
                "7|RUNNING|7|N/A|1|1|{start}|N/A|n1|u|main|{account}|"
            ));
            let role = role.get_or_insert_with(|| {
                let mut role = slurm.cluster_role();
                role.env("STATE_DIRECTORY", folder.path());
                let interval = if delivers_at_stop { "5m" } else { "100ms" };
                role.args(&collector.flags()[..2]);
                role.args(["--otlp.interval", interval, "--slurm.job-labels=account"]);
                Exporter::start(&mut role)
            });
            wait_for("the run to be listed", || {
                (role.scrape().sum("slurm_job_start_time_seconds") == start).then_some(())
            });
        }
        collector.inbox().answer = Answer::Accept;
        if delivers_at_stop {
            assert!(role.as_mut().unwrap().stop().success());
        }
        let start = "slurm.job.start_time slurm.job.id=7";
        collector.until(start, runs[2].0);
        let mut starts = collector.values(start);
        starts.dedup();
        assert_eq!(starts, runs.map(|(start, _)| start));
        for (run_start, account) in runs {
            let info = format!("slurm.job.info slurm.account={account} slurm.job.id=7");
            let inbox = collector.inbox();
            let points = inbox.received.iter().map(|received| &received.points);
            for points in points.filter(|points| points.contains(&(start.into(), run_start))) {
                let infos = points
                    .iter()
                    .filter(|(name, _)| name.starts_with("slurm.job.info"));
                assert_eq!(Vec::from_iter(infos), [&(info.clone(), 1.0)]);
            }
        }
    }
}

/// The fixture is what a released version wrote, so it is never regenerated.
#[test]
fn version_1_opens_whole_and_damage_is_counted() {
    let sample = fs::read_to_string(project_file("tests/fixtures/formats/undelivered-v1.jsonl"));
    let sample = sample.unwrap();
    let newer = sample.replace(r#"{"version":1}"#, r#"{"version":2}"#);
    for (text, is_sent, log_message) in [
        (sample.clone(), true, None),
        (sample + "{\"metric\":", true, Some("1 of its lines")),
        (newer, false, Some("format version 2")),
    ] {
        let (tree, collector) = (empty_slurm_tree(), failing_collector());
        tree.write(FILE, text.trim_end());
        let exporter = node(&tree, &collector);
        deliver_all(&tree, &collector);
        for (series, value) in [
            (JOB_CPU, 0.45),
            (STEP_CPU, 0.45),
            ("job.end_time slurm.job.id=7", 1_700_000_012.345_678),
        ] {
            let sent = Vec::from_iter(is_sent.then_some(value));
            assert_eq!(collector.values(series), sent);
        }
        let dropped = exporter.scrape().sum("otlp_dropped_total");
        assert_eq!(dropped, f64::from(u8::from(log_message.is_some())));
        assert!(log_message.is_none_or(|words| exporter.log().contains(words)));
    }
}
