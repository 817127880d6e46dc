//! On random histories of a cluster, each figure of `jobwatt report` and `jobwatt job` is right or
//! comes with a warning. A *harmless* history loses no information, so there no figure may be wrong
//! and no command may warn.
//!
//! The histories come from 48 fixed seeds. The variable `HISTORIES=0..500` chooses other seeds.

use std::sync::Mutex;

use serde_json::Value;

use super::backfill::{Backfill, Backfilled, MINUTE, row};
use super::random_history::{ACCOUNTS, HistoryTruth, LENGTH, simulate};
use super::stores::{in_parallel, kinds_for_long_test};
use crate::support::command_output::CommandOutput;
use crate::support::shipped::json_items;

/// A figure is right if it is within this share of the truth.
const TOLERANCE: f64 = 0.001;
/// The end of the period that is billed.
const END: i64 = LENGTH + 5 * MINUTE;

/// How many figures came out in each acceptable way, and a description of each that did not.
#[derive(Debug, Default)]
struct Tally {
    right: usize,
    right_and_warned: usize,
    wrong_and_warned: usize,
    failures: Vec<String>,
}

/// If the command could not answer at all, the JSON is `Null` and its error counts as the warning.
fn json_and_warnings(output: &CommandOutput) -> (Value, Vec<String>) {
    let json: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
    let warnings = match output.code {
        2 => vec![output.stderr.clone()],
        _ => Vec::from_iter(json_items(&json["warnings"]).map(Value::to_string)),
    };
    assert_eq!(warnings.is_empty(), output.code == 0, "{output:?}");
    (json, warnings)
}

impl Tally {
    fn add(&mut self, other: Self) {
        self.right += other.right;
        self.right_and_warned += other.right_and_warned;
        self.wrong_and_warned += other.wrong_and_warned;
        self.failures.extend(other.failures);
    }

    /// `what` names the figure, for the message if it is not acceptable.
    fn add_figure(
        &mut self,
        what: &str,
        history: &HistoryTruth,
        (figure, truth): (&Value, f64),
        warnings: &[String],
    ) {
        let excess = figure.as_f64().unwrap_or(0.0) - truth;
        let is_right = excess.abs() <= truth * TOLERANCE;
        // A warning excuses a figure that is too high only if it says that shares were guessed.
        let may_be_high = warnings
            .iter()
            .any(|warning| warning.contains("split_by_time") || warning.contains("are estimates"));
        let failure = match (is_right, warnings.is_empty()) {
            (_, false) if history.is_harmless => "warns for nothing",
            (true, true) => return self.right += 1,
            (true, false) => return self.right_and_warned += 1,
            (false, true) => "is wrong in silence",
            (false, false) if excess > 0.0 && !may_be_high => "counts something twice",
            (false, false) => return self.wrong_and_warned += 1,
        };
        let (events, first) = (&history.events, history.is_of_first_release);
        (self.failures).push(format!(
            "{what} {failure}: {figure} for {truth}, {events:?}, first release {first}, {warnings:?}"
        ));
    }

    fn check_history(&mut self, stored: &Backfilled, seed: u64, history: &HistoryTruth) {
        let cluster = seed.to_string();
        let report =
            |period, slice| json_and_warnings(&stored.report(&cluster, period, &["--json", slice]));
        // Reports on the two sides of any moment must add up to the report on the whole.
        let cut = LENGTH / 3 + seed as i64 * 137 % (LENGTH / 3);
        let pieces = [-MINUTE..cut, cut..END].map(|period| report(period, "--report.slice=3h").0);
        for slice in ["--report.slice=3h", "--report.slice=25m"] {
            let (bill, warnings) = report(-MINUTE..END, slice);
            for account in ACCOUNTS {
                let truth = history
                    .joules_by_account
                    .get(account)
                    .copied()
                    .unwrap_or(0.0);
                let what = format!("history {seed}, {slice}, account {account}");
                self.add_figure(
                    &what,
                    history,
                    (&row(&bill, account)["energy_joules"], truth),
                    &warnings,
                );
                let joules = |bill| row(bill, account)["energy_joules"].as_f64().unwrap_or(0.0);
                let (whole, added) = (joules(&bill), pieces.iter().map(joules).sum::<f64>());
                if history.is_harmless && (whole - added).abs() > 1.0 {
                    self.failures.push(format!(
                        "{what}: {whole} J, and {added} J when cut at {cut}"
                    ));
                }
            }
        }
        for (id, truth) in &history.jobs {
            let (job, mut warnings) =
                json_and_warnings(&stored.ask(&cluster, &["job", &id.to_string(), "--json"]));
            warnings.retain(|warning| {
                !(truth.has_reused_id && warning.contains("latest job with this id"))
            });
            let what = format!("history {seed}, job {id}");
            for (name, truth) in [
                ("energy_joules", truth.joules),
                ("cpu_seconds", truth.cpu_seconds),
            ] {
                self.add_figure(
                    &format!("{what}, {name}"),
                    history,
                    (&job["total"][name], truth),
                    &warnings,
                );
            }
            if history.is_harmless {
                let step = (&job["steps"][0]["cpu_seconds"], truth.cpu_seconds);
                self.add_figure(&format!("{what}, its step"), history, step, &warnings);
                let waste = (&job["total"]["waste_joules"], truth.waste_joules);
                self.add_figure(&format!("{what}, waste"), history, waste, &warnings);
                self.add_figure(
                    &format!("{what}, runs"),
                    history,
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
    let tally = Mutex::new(Tally::default());
    // Each batch of histories shares one store, in which each is a cluster.
    for seeds in seeds.chunks(48) {
        let mut backfill = Backfill::new();
        let all = Vec::from_iter(
            seeds
                .iter()
                .map(|&seed| (seed, simulate(seed, &mut backfill))),
        );
        backfill.check_on(kinds_for_long_test(), |stored| {
            in_parallel(&all, |(seed, history)| {
                let mut own = Tally::default();
                own.check_history(stored, *seed, history);
                tally.lock().unwrap().add(own);
            });
        });
    }
    let mut tally = tally.into_inner().unwrap();
    let failures = std::mem::take(&mut tally.failures);
    println!("{tally:?}");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(tally.right > tally.wrong_and_warned && tally.wrong_and_warned > 0);
}
