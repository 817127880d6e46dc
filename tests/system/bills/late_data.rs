//! `jobwatt report` and `jobwatt job` are right, or say that they are not, when a node's series
//! reach the store late: after an outage of the receiver of its pushes, or after a boot.

use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use super::backfill::{Backfill, Backfilled, row};
use super::scene::at;
use crate::support::command_output::number;
use crate::support::store_kind::StoreKind;

const PERIOD: Range<i64> = at(6, 0)..at(7, 0);
/// What job 7 draws, and what the node draws besides.
const WATTS: f64 = 100.0;

/// Writes the series of a cluster with the one node `n0` and the one job 7, at one time.
struct Moment<'a> {
    backfill: &'a mut Backfill,
    cluster: &'static str,
    now: i64,
}

impl Moment<'_> {
    fn put(&mut self, instance: &str, metric: &str, labels: &str, value: f64) {
        let cluster = self.cluster;
        let series =
            format!(r#"jobwatt_{metric}{{cluster="{cluster}",instance="{instance}"{labels}}}"#);
        self.backfill.put(series, self.now, value);
    }

    fn unix(&self, time: i64) -> f64 {
        (self.backfill.origin + time) as f64
    }

    /// Slurm has the node as awake, and lists this run of the job.
    fn controller(&mut self, run: Option<Range<i64>>) {
        self.put("head", "slurm_up", "", 1.0);
        let flag = r#",slurm_node="n0",flag="powered_down""#;
        self.put("head", "slurm_node_flag", flag, 0.0);
        let Some(run) = run else { return };
        let id = r#",slurm_job_id="7""#;
        self.put(
            "head",
            "slurm_job_info",
            &format!(r#"{id},slurm_account="a""#),
            1.0,
        );
        self.put("head", "slurm_job_nodes", id, 1.0);
        self.put(
            "head",
            "slurm_job_start_time_seconds",
            id,
            self.unix(run.start),
        );
        if self.now >= run.end {
            self.put("head", "slurm_job_end_time_seconds", id, self.unix(run.end));
        }
    }

    /// The node's counters began at `booted`, and the job has run for `job_seconds` since.
    fn node(&mut self, booted: i64, job_seconds: i64) {
        self.put("n0", "node_info", r#",slurm_node="n0""#, 1.0);
        self.put("n0", "last_sample_time_seconds", "", self.unix(self.now));
        self.put("n0", "process_start_time_seconds", "", self.unix(booted));
        self.put(
            "n0",
            "node_accounting_start_time_seconds",
            "",
            self.unix(booted),
        );
        for (consumer, seconds) in [("jobs", job_seconds), ("system", self.now - booted)] {
            let labels = format!(r#",consumer="{consumer}",domain="package""#);
            self.put(
                "n0",
                "node_energy_joules_total",
                &labels,
                WATTS * seconds as f64,
            );
        }
    }

    fn of_job(&mut self, metric: &str, labels: &str, value: f64) {
        self.put(
            "n0",
            metric,
            &format!(r#",slurm_job_id="7"{labels}"#),
            value,
        );
    }

    fn job(&mut self, start: i64, seconds: i64, watts: f64) {
        let seconds = seconds as f64;
        self.of_job("job_start_time_seconds", "", self.unix(start));
        self.of_job(
            "job_energy_joules_total",
            r#",domain="package""#,
            WATTS * seconds,
        );
        self.of_job("job_power_watts", "", watts);
        for metric in ["cpu", "measured", "elapsed"] {
            self.of_job(&format!("job_{metric}_seconds_total"), "", seconds);
        }
    }
}

fn write(
    backfill: &mut Backfill,
    cluster: &'static str,
    times: Range<i64>,
    scrape: impl Fn(&mut Moment, i64),
) {
    for now in times.step_by(15) {
        scrape(
            &mut Moment {
                backfill,
                cluster,
                now,
            },
            now,
        );
    }
}

fn bill(stored: &Backfilled, cluster: &str, period: Range<i64>, slice: &str) -> Value {
    let output = stored.report(cluster, period, &["--json", "--report.slice", slice]);
    serde_json::from_str(&output.stdout).expect(&output.stderr)
}

/// The job runs from 06:10 to 06:28. The node's pushes fail from 06:26 to 06:32, and it reboots at
/// 06:29. Its first push that works has what it saved of the job.
fn write_reboot(backfill: &mut Backfill, cluster: &'static str, has_end: bool) {
    let run = at(6, 10)..at(6, 28);
    write(backfill, cluster, at(5, 50)..at(7, 10), |moment, now| {
        moment.controller((run.start..at(6, 35)).contains(&now).then(|| run.clone()));
        if now < at(6, 26) {
            moment.node(at(1, 0), (now - run.start).max(0));
            if now >= run.start {
                moment.job(run.start, now - run.start, WATTS);
            }
        } else if now >= at(6, 32) {
            moment.node(at(6, 29), 0);
        }
        if now == at(6, 32) {
            moment.job(run.start, run.end - run.start, 0.0);
            if has_end {
                moment.of_job("job_end_time_seconds", "", moment.unix(run.end));
            }
        }
    });
}

fn a_job_that_is_pushed_after_a_reboot_is_billed_once(stored: &Backfilled) {
    let seconds = 18.0 * 60.0;
    for cluster in ["ended", "cut-off"] {
        // A slice of ten minutes begins between the reboot and the push.
        for slice in ["3h", "10m"] {
            let bill = bill(stored, cluster, PERIOD, slice);
            let joules = number(&row(&bill, "a")["energy_joules"]);
            assert_eq!(joules, WATTS * seconds, "{cluster} {slice}");
        }
        let job = stored.ask(cluster, &["job", "7", "--json"]).stdout;
        let total = &serde_json::from_str::<Value>(&job).unwrap()["total"];
        let figures = ["energy_joules", "cpu_seconds"].map(|name| number(&total[name]));
        assert_eq!(figures, [WATTS * seconds, seconds], "{cluster}");
    }
}

/// Slurm has the node as awake from 06:10, and it is first scraped at 06:11:15.
fn write_boot(backfill: &mut Backfill, cluster: &'static str, exporter_started: i64) {
    write(backfill, cluster, at(6, 10)..at(7, 10), |moment, now| {
        moment.controller(None);
        if now > at(6, 11) {
            moment.node(exporter_started, 0);
        }
    });
}

fn a_node_is_measured_from_the_start_of_its_counters(stored: &Backfilled) {
    for (cluster, minutes) in [("found-late", 0.0), ("started-late", 1.0)] {
        let bill = bill(stored, cluster, at(6, 10)..PERIOD.end, "3h");
        let hours = ["node_hours", "unmeasured_node_hours"].map(|name| number(&bill[name]));
        assert_eq!(
            hours.map(|hours| (hours * 60.0).round()),
            [50.0, minutes],
            "{cluster}"
        );
    }
}

/// The job runs for 15 s from `start`, and again from 30 s after it. Only the second run is listed.
fn write_lost_run(backfill: &mut Backfill, start: i64) {
    let second = start + 30..start + 45;
    write(
        backfill,
        "lost-run",
        start - 300..second.end + 1,
        |moment, now| {
            let seconds = (now - start).clamp(0, 15) + (now - second.start).clamp(0, 15);
            moment.node(start - 3_600, seconds);
            moment.controller((now >= second.end).then(|| second.clone()));
            if now >= second.end {
                moment.job(start, seconds, 0.0);
                moment.of_job("job_run_start_time_seconds", "", moment.unix(second.start));
                moment.of_job(
                    "job_earlier_runs_energy_joules",
                    r#",meter="rapl""#,
                    WATTS * 15.0,
                );
                moment.of_job("job_end_time_seconds", "", moment.unix(second.end));
            }
        },
    );
}

fn a_recent_run_that_can_never_be_listed_gets_a_warning(stored: &Backfilled, start: i64) {
    let output = stored.report("lost-run", start - 60..start + 46, &["--json"]);
    output.assert(1, &["of the jobs' energy has no known account"]);
    for name in ["a", "unknown"] {
        assert_eq!(
            number(&row(&output.json(1), name)["energy_joules"]),
            WATTS * 15.0
        );
    }
}

#[test]
#[ignore = "needs Prometheus and promtool; tests/run runs it"]
fn series_that_arrive_late_give_the_right_figure_or_a_warning() {
    let mut backfill = Backfill::new();
    write_reboot(&mut backfill, "ended", true);
    write_reboot(&mut backfill, "cut-off", false);
    write_boot(&mut backfill, "found-late", at(6, 10) - 5);
    write_boot(&mut backfill, "started-late", at(6, 11) + 5);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let just_now = now.as_secs() as i64 - backfill.origin - 50;
    write_lost_run(&mut backfill, just_now);
    backfill.check_on(StoreKind::under_test(), |stored| {
        a_recent_run_that_can_never_be_listed_gets_a_warning(stored, just_now);
        a_job_that_is_pushed_after_a_reboot_is_billed_once(stored);
        a_node_is_measured_from_the_start_of_its_counters(stored);
    });
}
