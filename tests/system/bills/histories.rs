//! `jobwatt report` and `jobwatt job` bill nothing twice when a node's labels change, it reboots,
//! or its series have gaps. Each case is a cluster of one node, whose series are written by hand
//! and loaded into real stores. Times are in seconds after the start of the report's period.

use std::ops::Range;

use super::backfill::{Backfill, Backfilled, HOUR};
use crate::support::assert_near;
use crate::support::command_output::number;
use crate::support::store_kind::StoreKind;

/// The power of every RAPL counter that rises.
const WATTS: i64 = 200;
/// A boot so long before the period that billing a whole counter would show.
const OLD_BOOT: i64 = -2_000 * HOUR;

struct HistoryWriter {
    backfill: Backfill,
}

impl HistoryWriter {
    fn put(&mut self, metric: &str, labels: &str, at: i64, value: i64) {
        let series = format!("jobwatt_{metric}{{slurm_node=\"n\",{labels}}}");
        self.backfill.put(series, at, value as f64);
    }

    /// Writes a node that booted at `boot`, and is scraped each minute of `scraped`. All its energy
    /// in that RAPL domain goes to that consumer.
    fn node(
        &mut self,
        labels: &str,
        (consumer, domain): (&str, &str),
        boot: i64,
        scraped: Range<i64>,
    ) {
        for at in scraped.step_by(60) {
            self.put("node_info", labels, at, 1);
            self.put(
                "last_sample_time_seconds",
                labels,
                at,
                self.backfill.origin + at,
            );
            for name in ["jobs", "system"] {
                let labels = format!("{labels},consumer=\"{name}\",domain=\"{domain}\"");
                let joules = i64::from(name == consumer) * WATTS * (at - boot).max(0);
                self.put("node_energy_joules_total", &labels, at, joules);
            }
        }
    }

    /// Writes one run of job 7, from its first scrape until five minutes after its end.
    fn job(&mut self, labels: &str, user: &str, run: Range<i64>) {
        let labels = format!("{labels},slurm_job_id=\"7\"");
        for at in (run.start + 60..run.end + 300).step_by(60) {
            let time = at.min(run.end) - run.start;
            let [energy, info] = [r#"domain="package""#, &format!("slurm_user=\"{user}\"")]
                .map(|more| format!("{labels},{more}"));
            self.put("job_energy_joules_total", &energy, at, WATTS * time);
            self.put("slurm_job_info", &info, at, 1);
            self.put("job_measured_seconds_total", &labels, at, time);
            self.put(
                "job_start_time_seconds",
                &labels,
                at,
                self.backfill.origin + run.start,
            );
            if at >= run.end {
                self.put(
                    "job_end_time_seconds",
                    &labels,
                    at,
                    self.backfill.origin + run.end,
                );
            }
        }
    }

    /// Gives job 7 GPUs that draw twice [`WATTS`], and a whole-node estimate of four times
    /// [`WATTS`]. The node's `unallocated` draws as much again by each.
    fn gpus_and_whole_node_meter(&mut self, labels: &str, run: Range<i64>, scraped: Range<i64>) {
        let of_job = format!("{labels},slurm_job_id=\"7\"");
        for at in scraped.step_by(60) {
            let used = WATTS * (at.clamp(run.start, run.end) - run.start);
            let is_listed = at > run.start && at < run.end + 300;
            for (family, power, factor) in [
                ("gpu_energy", "gpu_power", 2),
                ("platform_estimate", "power", 4),
            ] {
                for (consumer, joules) in [("jobs", used), ("unallocated", WATTS * (at - OLD_BOOT))]
                {
                    self.put(
                        &format!("node_{family}_joules_total"),
                        &format!("{labels},consumer=\"{consumer}\""),
                        at,
                        joules * factor,
                    );
                }
                if is_listed {
                    self.put(
                        &format!("job_{family}_joules_total"),
                        &of_job,
                        at,
                        used * factor,
                    );
                    let watts = WATTS * if power == "power" { 1 } else { 2 };
                    self.put(&format!("job_{power}_watts"), &of_job, at, watts);
                }
            }
            self.put(
                "source_info",
                &format!("{labels},source=\"platform_estimate\""),
                at,
                1,
            );
        }
    }
}

fn write_histories(history: &mut HistoryWriter) {
    let on =
        |cluster: &str, instance: &str| format!("cluster=\"{cluster}\",instance=\"{instance}\"");
    let (system, end) = (("system", "package"), 9 * HOUR + 1);
    // The node comes back from a reboot at another address.
    history.node(&on("address", "a"), system, OLD_BOOT, -HOUR..HOUR + 1);
    history.node(&on("address", "b"), system, HOUR, HOUR + 60..end);

    // The node is both scraped and pushed, and the two see its reboot at different times.
    history.node(&on("pushed", "a"), system, OLD_BOOT, -HOUR..61);
    history.node(&on("pushed", "b"), system, OLD_BOOT, -HOUR..1);
    history.node(&on("pushed", "a"), system, 60, 120..end);
    history.node(&on("pushed", "b"), system, 60, 140..end);

    // The series of dram is missing for five hours, while that of package goes on.
    history.node(&on("domain", "a"), system, OLD_BOOT, -HOUR..end);
    for scraped in [-HOUR..2 * HOUR, 7 * HOUR..end] {
        history.node(&on("domain", "a"), ("system", "dram"), OLD_BOOT, scraped);
    }

    // A gap of five hours ends just after the period begins.
    for scraped in [-6 * HOUR..-5 * HOUR + 1, 60..end] {
        history.node(&on("gap", "a"), system, OLD_BOOT, scraped);
    }

    // The node is first scraped within the period.
    history.node(&on("fresh", "a"), ("jobs", "package"), 120, 60..end);
    history.job(&on("fresh", "a"), "first", 120..9 * HOUR);

    history.node(&on("gpus", "a"), ("jobs", "package"), OLD_BOOT, -HOUR..end);
    history.job(&on("gpus", "a"), "first", -HOUR..9 * HOUR);
    history.gpus_and_whole_node_meter(&on("gpus", "a"), -HOUR..9 * HOUR, -HOUR..end + 240);

    // Another user's job gets the same id.
    history.job(&on("reused", "a"), "first", 0..HOUR);
    history.job(&on("reused", "b"), "second", 2 * HOUR..4 * HOUR);
}

#[test]
#[ignore = "needs Prometheus and promtool; tests/run runs it"]
fn new_labels_reboots_and_gaps_bill_nothing_twice() {
    let mut history = HistoryWriter {
        backfill: Backfill::new(),
    };
    write_histories(&mut history);
    history
        .backfill
        .check_on(StoreKind::under_test(), check_histories);
}

fn check_histories(stored: &Backfilled) {
    let ask = |cluster, arguments: &[&str]| stored.ask(cluster, &[arguments, &["--json"]].concat());
    let [from, to] = [0, 9 * HOUR].map(|at| stored.time(at));
    let bill = |cluster| {
        ask(
            cluster,
            &["report", "--by=user", "--from", &from, "--to", &to],
        )
    };
    let joules_in_an_hour = (WATTS * HOUR) as f64;

    for (cluster, code, hours) in [
        ("address", 0, 9.0),
        ("pushed", 0, 9.0),
        ("domain", 0, 18.0),
        ("gap", 1, 14.0),
    ] {
        let meter = number(&bill(cluster).json(code)["meter"]["energy_joules"]);
        assert_near(meter, hours * joules_in_an_hour, 1.0);
    }
    bill("gap").assert(1, &["began before the period"]);
    let first = number(&bill("fresh").json(0)["rows"][0]["energy_joules"]);
    assert_near(first, (WATTS * (9 * HOUR - 120)) as f64, 1.0);

    let whole_node_report = [
        "report",
        "--by=user",
        "--from",
        &from,
        "--to",
        &to,
        "--whole-node",
    ];
    let (measured, whole) = (
        bill("gpus").json(0),
        ask("gpus", &whole_node_report).json(0),
    );
    let job = ask("gpus", &["job", "7"]).json(0);
    for (figure, hours) in [
        (number(&measured["rows"][0]["energy_joules"]), 27.0),
        (number(&measured["rows"][0]["gpu_kwh"]) * 3.6e6, 18.0),
        (number(&measured["meter"]["energy_joules"]), 45.0),
        (number(&measured["meter"]["gpu_kwh"]) * 3.6e6, 36.0),
        (number(&whole["rows"][0]["energy_joules"]), 36.0),
        (number(&whole["meter"]["energy_joules"]), 72.0),
        (number(&job["total"]["energy_joules"]), 30.0),
        (number(&job["whole_node_estimate"]["energy_joules"]), 40.0),
    ] {
        assert_near(figure, hours * joules_in_an_hour, 1.0);
    }
    assert!(whole["estimate"] == true && measured["estimate"] == false);
    assert_eq!(number(&job["nodes"][0]["peak_watts"]), 3.0 * WATTS as f64);
    ask("fresh", &whole_node_report).assert(2, &["No node has a whole-node meter"]);

    let reused = ask("reused", &["job", "7"]);
    reused.assert(1, &["latest job with this id"]);
    assert_near(
        number(&reused.json(1)["total"]["energy_joules"]),
        2.0 * joules_in_an_hour,
        1.0,
    );
}
