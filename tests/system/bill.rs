//! `jobwatt report` and `jobwatt job` against the truth, through a real Prometheus.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde_json::Value;
use tempfile::TempDir;

use super::two_days::{self, ACCOUNTS, DAY, JobTruth, NODES, Truths};
use crate::support::assert_near;
use crate::support::exporter::{PROGRAM, command};
use crate::support::prometheus::Prometheus;
use crate::support::said::{Said, number};
use crate::support::shipped::each;

struct Site {
    start: u64,
    prometheus: Prometheus,
    truths: Truths,
}

fn joules(bill: &Value, kind: &str, name: Option<&str>) -> f64 {
    let mut rows = each(&bill["rows"]).chain([&bill["meter"]]);
    number(
        &rows
            .find(|row| row["kind"] == kind && row["name"].as_str() == name)
            .unwrap()["energy_joules"],
    )
}

impl Site {
    fn ask(&self, arguments: &[&str]) -> Said {
        Said::by(
            command(PROGRAM)
                .args(arguments)
                .env("JOBWATT_PROMETHEUS", &self.prometheus.address),
        )
    }

    /// Its bounds are in seconds after the start.
    fn report(&self, from: i64, to: i64, flags: &[&str]) -> Said {
        let time = |offset| UNIX_EPOCH + Duration::from_secs(self.start.strict_add_signed(offset));
        let [from, to] =
            [from, to].map(|offset| humantime::format_rfc3339(time(offset)).to_string());
        self.ask(&[&["report", "--from", &from, "--to", &to], flags].concat())
    }

    /// The node without an exporter is over 1% of the node-hours, which is a warning.
    fn bill(&self, from: u64, to: u64, flags: &[&str]) -> Value {
        let bill = self
            .report(from as i64, to as i64, &[flags, &["--json"]].concat())
            .json(1);
        assert_eq!(each(&bill["warnings"]).count(), 1, "{}", bill["warnings"]);
        bill
    }

    fn accounts_are_within_half_a_percent(&self) -> Value {
        let began = Instant::now();
        let whole = self.bill(0, 2 * DAY, &[]);
        println!("two days took {:.1?}", began.elapsed());
        let days = [self.bill(0, DAY, &[]), self.bill(DAY, 2 * DAY, &[])];
        for account in ACCOUNTS {
            let jobs = || {
                self.truths
                    .jobs
                    .values()
                    .filter(|job| job.account == account)
            };
            let [first, both] = [0, 1].map(|day| jobs().map(|job| job.joules[day]).sum::<f64>());
            for (bill, truth) in [(&whole, both), (&days[0], first), (&days[1], both - first)] {
                let billed = joules(bill, "account", Some(account));
                print!("{:+.3}%  ", (billed / truth - 1.0) * 100.0);
                assert_near(billed, truth, truth * 0.005);
            }
            println!("{account}");
        }
        // At any moment, and with other slices.
        let pieces = [
            self.bill(0, 40_010, &["--report.slice=70m"]),
            self.bill(40_010, 2 * DAY, &["--report.slice=1d"]),
        ];
        for row in each(&whole["rows"]).chain([&whole["meter"]]) {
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
            (meter / self.truths.meter_joules - 1.0) * 100.0
        );
        assert_near(meter, self.truths.meter_joules, meter * 0.001);
        for by in ["--by=user", "--by=partition"] {
            let rows = self.bill(0, 2 * DAY, &[by])["rows"].take();
            assert_near(
                each(&rows).map(|row| number(&row["energy_joules"])).sum(),
                meter,
                1.0,
            );
        }
        // A reboot takes ten minutes, of which Prometheus's look-back hides one.
        let unmeasured = 48.0 + self.truths.reboots as f64 * 9.0 / 60.0;
        assert_near(number(&whole["unmeasured_node_hours"]), unmeasured, 0.5);
    }

    fn the_forms_and_the_warnings(&self) {
        let priced = ["--pue=1.3", "--carbon-intensity=230", "--price=0.25 EUR"];
        let table = self.report(0, DAY as i64, &priced);
        println!("{}", table.out);
        let worst = format!("most of all on {}", two_days::name(NODES - 1));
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
        assert!(csv.err.contains(&worst));
        self.report(-(DAY as i64), 3_600, &[])
            .assert(1, &["no data for 1-00:00:00", "retention"]);
        self.report(-9 * DAY as i64, -8 * DAY as i64, &[])
            .assert(2, &["retention"]);
        self.report(0, 3_600, &["--cluster.name=\"} or x{"])
            .assert(2, &["no node's energy"]);
    }

    fn jobs_are_found(&self, what: &str, is_meant: impl Fn(&JobTruth) -> bool) {
        let has_ended = |job: &JobTruth| {
            job.runs
                .last()
                .is_some_and(|run| run.1 < self.start + 2 * DAY - 600)
        };
        let jobs = self
            .truths
            .jobs
            .iter()
            .filter(|(_, job)| has_ended(job) && is_meant(job));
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
                truth.runs.iter().map(|run| run.1 - run.0).sum::<u64>(),
            );
            assert_near(
                number(&total["energy_joules"]),
                truth.joules[1],
                truth.joules[1] * 0.005 + lost * 160.0,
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
            assert_eq!(job["coverage"]["nodes"], truth.nodes[0].len());
        }
    }
}

#[test]
#[ignore = "needs Prometheus and promtool; tests/run runs it"]
fn two_days_of_100_nodes_are_billed_within_half_a_percent() {
    let today = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs()
        / DAY;
    let (start, folder) = ((today - 3) * DAY, TempDir::new().unwrap());
    let data = folder.path().join("data");
    let truths = two_days::simulate(start, &data);
    println!("{} jobs, {} reboots", truths.jobs.len(), truths.reboots);
    let prometheus = Prometheus::on_data(&data, 90);
    let site = Site {
        start,
        prometheus,
        truths,
    };

    let whole = site.accounts_are_within_half_a_percent();
    site.the_rows_add_up_to_the_meter(&whole);
    site.the_forms_and_the_warnings();
    let midnight = start + DAY;
    site.jobs_are_found("across midnight", |job| {
        job.runs
            .iter()
            .any(|run| run.0 < midnight && midnight < run.1)
    });
    site.jobs_are_found("shorter than a scrape interval", |job| {
        job.runs[0].1 - job.runs[0].0 < 60 && job.array_id.is_some()
    });
    site.jobs_are_found("requeued to the same nodes", |job| {
        job.nodes.len() == 2 && job.nodes[0] == job.nodes[1]
    });
    site.jobs_are_found("requeued to others", |job| {
        job.nodes.len() == 2 && job.nodes[0] != job.nodes[1]
    });
    site.jobs_are_found("that lost a node", |job| job.lost_a_node);
    site.jobs_are_found("on the node that is scraped twice", |job| {
        job.nodes[0].contains(&two_days::DOUBLED)
    });
    site.ask(&["job", "5"]).assert(2, &["has nothing on job 5"]);
}
