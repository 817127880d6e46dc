//! On seeded histories in a real Prometheus, `report` and `job` are right or warn.
//! `HISTORIES=0..500` tries others.

use serde_json::Value;

use super::backfill::{Backfill, MINUTE, Stored, row};
use super::random_history::{ACCOUNTS, LENGTH, Truths, simulate};
use crate::support::said::Said;
use crate::support::shipped::each;

const TOLERANCE: f64 = 0.001;
const END: i64 = LENGTH + 5 * MINUTE;

#[derive(Debug, Default)]
struct Tally {
    right: usize,
    right_and_warned: usize,
    wrong_and_warned: usize,
    faults: Vec<String>,
}

/// With its warnings, and without any if it could not answer at all.
fn answer(said: &Said) -> (Value, Vec<String>) {
    let json: Value = serde_json::from_str(&said.out).unwrap_or_default();
    let warnings = match said.code {
        2 => vec![said.err.clone()],
        _ => Vec::from_iter(each(&json["warnings"]).map(Value::to_string)),
    };
    assert_eq!(warnings.is_empty(), said.code == 0, "{said:?}");
    (json, warnings)
}

impl Tally {
    fn judge(
        &mut self,
        what: &str,
        truths: &Truths,
        (figure, truth): (&Value, f64),
        warnings: &[String],
    ) {
        let excess = figure.as_f64().unwrap_or(0.0) - truth;
        let is_right = excess.abs() <= truth * TOLERANCE;
        // A warning excuses a figure that is too high only if it says that shares were guessed.
        let may_be_high = warnings
            .iter()
            .any(|it| it.contains("split_by_time") || it.contains("are estimates"));
        let fault = match (is_right, warnings.is_empty()) {
            (_, false) if truths.is_harmless => "warns for nothing",
            (true, true) => return self.right += 1,
            (true, false) => return self.right_and_warned += 1,
            (false, true) => "is wrong in silence",
            (false, false) if excess > 0.0 && !may_be_high => "counts something twice",
            (false, false) => return self.wrong_and_warned += 1,
        };
        let (events, first) = (&truths.events, truths.is_of_first_release);
        (self.faults).push(format!(
            "{what} {fault}: {figure} for {truth}, {events:?}, first release {first}, {warnings:?}"
        ));
    }

    fn check(&mut self, stored: &Stored, seed: u64, truths: &Truths) {
        let cluster = seed.to_string();
        let report = |period, slice| answer(&stored.report(&cluster, period, &["--json", slice]));
        let cut = LENGTH / 3 + seed as i64 * 137 % (LENGTH / 3);
        let pieces = [-MINUTE..cut, cut..END].map(|period| report(period, "--report.slice=3h").0);
        for slice in ["--report.slice=3h", "--report.slice=25m"] {
            let (bill, warnings) = report(-MINUTE..END, slice);
            for account in ACCOUNTS {
                let truth = truths.by_account.get(account).copied().unwrap_or(0.0);
                let what = format!("history {seed}, {slice}, account {account}");
                self.judge(
                    &what,
                    truths,
                    (&row(&bill, account)["energy_joules"], truth),
                    &warnings,
                );
                let joules = |bill| row(bill, account)["energy_joules"].as_f64().unwrap_or(0.0);
                let (whole, added) = (joules(&bill), pieces.iter().map(joules).sum::<f64>());
                if truths.is_harmless && (whole - added).abs() > 1.0 {
                    self.faults.push(format!(
                        "{what}: {whole} J, and {added} J when cut at {cut}"
                    ));
                }
            }
        }
        for (id, truth) in &truths.jobs {
            let (job, mut warnings) =
                answer(&stored.ask(&cluster, &["job", &id.to_string(), "--json"]));
            warnings.retain(|it| !(truth.has_reused_id && it.contains("latest job with this id")));
            let what = format!("history {seed}, job {id}");
            for (name, truth) in [
                ("energy_joules", truth.joules),
                ("cpu_seconds", truth.cpu_seconds),
            ] {
                self.judge(
                    &format!("{what}, {name}"),
                    truths,
                    (&job["total"][name], truth),
                    &warnings,
                );
            }
            if truths.is_harmless {
                let step = (&job["steps"][0]["cpu_seconds"], truth.cpu_seconds);
                self.judge(&format!("{what}, its step"), truths, step, &warnings);
                self.judge(
                    &format!("{what}, runs"),
                    truths,
                    (&job["runs"], truth.runs as f64),
                    &warnings,
                );
            }
        }
    }
}

#[test]
#[ignore = "needs Prometheus and promtool; tests/run runs it"]
fn figures_are_within_a_thousandth_or_warn_and_harmless_histories_never_warn() {
    let seeds = std::env::var("HISTORIES").unwrap_or("0..48".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let seeds = Vec::from_iter(first.parse::<u64>().unwrap()..end.parse().unwrap());
    let mut tally = Tally::default();
    for seeds in seeds.chunks(48) {
        let mut backfill = Backfill::new();
        let all = Vec::from_iter(
            seeds
                .iter()
                .map(|&seed| (seed, simulate(seed, &mut backfill))),
        );
        let stored = backfill.load(300);
        for (seed, truths) in &all {
            tally.check(&stored, *seed, truths);
        }
    }
    let faults = std::mem::take(&mut tally.faults);
    println!("{tally:?}");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(tally.right > tally.wrong_and_warned && tally.wrong_and_warned > 0);
}
