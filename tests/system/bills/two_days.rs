//! Checks `jobwatt report` and `jobwatt job` against what jobs really used, on two simulated days
//! of 100 nodes in a real store.

use std::time::Instant;

use serde_json::Value;

use super::answers::{AskedStore, check_and_compare};
use super::backfill::{midnight, rfc3339};
use super::stores::{StoreLoader, in_parallel, kinds_for_long_test};
use super::two_day_cluster::{
    self, ACCOUNTS, ClusterTruth, DAY, JobTruth, NODE_SCRAPED_TWICE, NODES, node_name,
};
use crate::support::assert_near;
use crate::support::command_output::{CommandOutput, number};
use crate::support::shipped::json_items;

/// A store that holds the two days, and the truth about them.
struct Site<'a> {
    /// The Unix time at which the first day begins.
    start: u64,
    store: &'a AskedStore<'a>,
    truth: &'a ClusterTruth,
}

/// The energy in the report's row of this kind and name.
fn joules(bill: &Value, kind: &str, name: Option<&str>) -> f64 {
    let mut rows = json_items(&bill["rows"]).chain([&bill["meter"]]);
    number(
        &rows
            .find(|row| row["kind"] == kind && row["name"].as_str() == name)
            .unwrap()["energy_joules"],
    )
}

impl Site<'_> {
    fn ask(&self, arguments: &[&str]) -> CommandOutput {
        self.store.ask(arguments)
    }

    /// `from` and `to` are in seconds after the start of the first day.
    fn report(&self, from: i64, to: i64, flags: &[&str]) -> CommandOutput {
        let [from, to] = [from, to].map(|offset| rfc3339(self.start as i64 + offset));
        self.ask(&[&["report", "--from", &from, "--to", &to], flags].concat())
    }

    /// A report as JSON. It must have exactly one warning, which is for the node without an
    /// exporter.
    fn bill(&self, from: u64, to: u64, flags: &[&str]) -> Value {
        let bill = self
            .report(from as i64, to as i64, &[flags, &["--json"]].concat())
            .json(1);
        assert_eq!(
            json_items(&bill["warnings"]).count(),
            1,
            "{}",
            bill["warnings"]
        );
        bill
    }

    fn accounts_are_within_half_a_percent(&self) -> Value {
        let began = Instant::now();
        let whole = self.bill(0, 2 * DAY, &[]);
        println!("two days took {:.1?}", began.elapsed());
        let days = [self.bill(0, DAY, &[]), self.bill(DAY, 2 * DAY, &[])];
        for account in ACCOUNTS {
            let jobs = || {
                self.truth
                    .jobs
                    .values()
                    .filter(|job| job.account == account)
            };
            let [first, both] =
                [0, 1].map(|day| jobs().map(|job| job.joules_by_end_of_day[day]).sum::<f64>());
            for (bill, truth) in [(&whole, both), (&days[0], first), (&days[1], both - first)] {
                let billed = joules(bill, "account", Some(account));
                print!("{:+.3}%  ", (billed / truth - 1.0) * 100.0);
                assert_near(billed, truth, truth * 0.005);
            }
            println!("{account}");
        }
        // Reports add up wherever the period is cut, and whatever the length of their slices.
        let pieces = [
            self.bill(0, 40_010, &["--report.slice=70m"]),
            self.bill(40_010, 2 * DAY, &["--report.slice=1d"]),
        ];
        for row in json_items(&whole["rows"]).chain([&whole["meter"]]) {
            let of = |bill| joules(bill, row["kind"].as_str().unwrap(), row["name"].as_str());
            assert_near(days.iter().map(of).sum(), of(&whole), 1.0);
            assert_near(pieces.iter().map(of).sum(), of(&whole), 1.0);
        }
        whole
    }

    fn the_rows_add_up_to_the_meter(&self, whole: &Value) {
        let meter = joules(whole, "meter", None);
        println!(
            "meter {:+.3}%",
            (meter / self.truth.meter_joules - 1.0) * 100.0
        );
        assert_near(meter, self.truth.meter_joules, meter * 0.001);
        for by in ["--by=user", "--by=partition"] {
            let rows = self.bill(0, 2 * DAY, &[by])["rows"].take();
            assert_near(
                json_items(&rows)
                    .map(|row| number(&row["energy_joules"]))
                    .sum(),
                meter,
                1.0,
            );
        }
        // A reboot takes ten minutes, of which the wait for a scrape hides two.
        let unmeasured = 48.0 + self.truth.reboots as f64 * 8.0 / 60.0;
        assert_near(number(&whole["unmeasured_node_hours"]), unmeasured, 0.5);
    }

    fn the_table_and_the_csv_have_names_prices_and_warnings(&self) {
        let priced = ["--pue=1.3", "--carbon-intensity=230", "--price=0.25 EUR"];
        let table = self.report(0, DAY as i64, &priced);
        println!("{}", table.stdout);
        let worst = format!("most of all on {}", node_name(NODES - 1));
        table.assert(
            1,
            &[
                "\nsystem ",
                "\n(system) ",
                "PUE 1.3, 230 g CO2e/kWh",
                &worst,
            ],
        );
        let csv = self.report(0, 3_600, &[&priced[..], &["--csv"]].concat());
        csv.assert(
            1,
            &[
                "\naccount,\"'=cmd|\"\"a,b\"\"\\\",",
                ",package dram,1.3,230,0.25,EUR,",
            ],
        );
        assert!(csv.stderr.contains(&worst));
        self.report(-(DAY as i64), 3_600, &[])
            .assert(1, &["no data for 1-00:00:00", "retention"]);
        self.report(-9 * DAY as i64, -8 * DAY as i64, &[])
            .assert(2, &["retention"]);
        self.report(0, 3_600, &["--cluster.name=\"} or x{"])
            .assert(2, &["no node's energy"]);
    }

    /// Checks `jobwatt job` on up to eight ended jobs that meet the condition, which `what`
    /// describes.
    fn jobs_are_found(&self, what: &str, condition: impl Fn(&JobTruth) -> bool) {
        let has_ended = |job: &JobTruth| {
            job.runs
                .last()
                .is_some_and(|run| run.end < self.start + 2 * DAY - 600)
        };
        let jobs = self
            .truth
            .jobs
            .iter()
            .filter(|(_, job)| has_ended(job) && condition(job));
        let jobs = Vec::from_iter(jobs);
        println!("{} jobs {what}", jobs.len());
        assert!(!jobs.is_empty());
        for (id, truth) in jobs.into_iter().take(8) {
            let id = truth.array_id.clone().unwrap_or(id.to_string());
            let job = self
                .ask(&["job", &id, "--json"])
                .json(truth.lost_a_node.into());
            // A node that crashes takes up to a scrape interval of its job's 160 W with it.
            let lost = if truth.lost_a_node { 60.0 } else { 0.0 };
            let (total, elapsed) = (
                &job["total"],
                truth
                    .runs
                    .iter()
                    .map(|run| run.end - run.start)
                    .sum::<u64>(),
            );
            assert_near(
                number(&total["energy_joules"]),
                truth.joules_by_end_of_day[1],
                truth.joules_by_end_of_day[1] * 0.005 + lost * 160.0,
            );
            assert_near(
                number(&total["elapsed_seconds"]),
                elapsed as f64,
                1.0 + lost,
            );
            assert_eq!(
                (&job["runs"], &job["account"]),
                (&truth.runs.len().into(), &truth.account.into()),
                "{id}"
            );
            assert_eq!(job["coverage"]["nodes"], truth.nodes_of_runs[0].len());
        }
    }
}

#[test]
#[ignore = "needs Prometheus and promtool; tests/run runs it"]
fn two_days_of_100_nodes_are_billed_within_half_a_percent() {
    let start = midnight(3) as u64;
    let (stores, truth) = two_day_cluster::simulate(start, StoreLoader::new(kinds_for_long_test()));
    println!("{} jobs, {} reboots", truth.jobs.len(), truth.reboots);
    let truth = &truth;
    check_and_compare(&stores.all, |store| {
        let site = Site {
            start,
            store,
            truth,
        };
        in_parallel(&[check_reports, check_jobs], |check| check(&site));
    });
}

fn check_reports(site: &Site) {
    let whole = site.accounts_are_within_half_a_percent();
    site.the_rows_add_up_to_the_meter(&whole);
}

fn check_jobs(site: &Site) {
    site.the_table_and_the_csv_have_names_prices_and_warnings();
    let first_midnight = site.start + DAY;
    site.jobs_are_found("across midnight", |job| {
        job.runs
            .iter()
            .any(|run| run.start < first_midnight && first_midnight < run.end)
    });
    site.jobs_are_found("shorter than a scrape interval", |job| {
        job.runs[0].end - job.runs[0].start < 60 && job.array_id.is_some()
    });
    site.jobs_are_found("requeued to the same nodes", |job| {
        job.nodes_of_runs.len() == 2 && job.nodes_of_runs[0] == job.nodes_of_runs[1]
    });
    site.jobs_are_found("requeued to others", |job| {
        job.nodes_of_runs.len() == 2 && job.nodes_of_runs[0] != job.nodes_of_runs[1]
    });
    site.jobs_are_found("that lost a node", |job| job.lost_a_node);
    site.jobs_are_found("on the node that is scraped twice", |job| {
        job.nodes_of_runs[0].contains(&NODE_SCRAPED_TWICE)
    });
    site.ask(&["job", "5"]).assert(2, &["has nothing on job 5"]);
}
