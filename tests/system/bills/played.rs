//! `jobwatt job` and `jobwatt report` are right, and the same on every store, for a cluster that was
//! scraped as the shipped configuration does it. Unlike the made-up histories, this one has
//! staleness markers, values with six decimals, GPUs, arrays and nodes that sleep.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use jobwatt::internals::cluster::{SimClusterConfig, TrueJob};
use serde_json::Value;

use super::answers::{AskedStore, check_and_compare};
use super::backfill::rfc3339;
use super::stores::LoadedStores;
use crate::support::assert_near;
use crate::support::command_output::number;
use crate::support::played_history::{HistoryPlan, PlayedHistory};
use crate::support::shipped::{json_items, json_str};
use crate::support::store_kind::StoreKind;

const NODES: usize = 8;
const MINUTES: u64 = 20;
/// A job's last figures are in the stores this many seconds after its end.
const SETTLED_SECONDS: u64 = 30;

/// Asks for `id`, which stands for `jobs`, and returns a line for each thing that is wrong.
fn faults_of_job(store: &AskedStore, id: &str, jobs: &[&TrueJob]) -> Vec<String> {
    let output = store.ask(&["job", id, "--json"]);
    let answer: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
    let sum = |of: fn(&TrueJob) -> f64| jobs.iter().map(|job| of(job)).sum::<f64>();
    let mut figures = vec![
        ("/total/energy_joules", sum(TrueJob::joules)),
        (
            "/total/cpu_seconds",
            sum(|job| job.usage.cpu.total.seconds()),
        ),
    ];
    if let [job] = jobs {
        figures.push(("/total/elapsed_seconds", job.elapsed_seconds() as f64));
        figures.push(("/runs", job.runs.len() as f64));
    }
    let mut faults = Vec::new();
    for (name, truth) in figures {
        let found = number(answer.pointer(name).unwrap());
        if (found - truth).abs() > truth * 0.01 {
            faults.push(format!("job {id} has {name} {found} for {truth}"));
        }
    }
    let has_peak = answer["total"]["peak_watts"].is_number();
    if output.code != 0 || answer["running"] != false || !has_peak {
        let (warnings, running) = (&answer["warnings"], &answer["running"]);
        faults.push(format!(
            "job {id}: {warnings}, running {running}, has a peak {has_peak}"
        ));
    }
    faults
}

fn faults_of_jobs(store: &AskedStore, history: &PlayedHistory) -> Vec<String> {
    let has_settled = |job: &&TrueJob| {
        history.start + job.runs.last().unwrap().seconds.end + SETTLED_SECONDS < history.end
    };
    let jobs = Vec::from_iter(history.ended_jobs.iter().filter(has_settled));
    let (mut faults, mut arrays) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for &job in &jobs {
        let id = match job.listed.array {
            Some((array, index)) => {
                arrays.entry(array).or_default().push(job);
                format!("{array}_{index}")
            }
            // A heterogeneous job's first component has the id of the whole.
            None => match job.listed.heterogeneous {
                Some((whole, offset)) => format!("{whole}+{offset}"),
                None => job.listed.id.to_string(),
            },
        };
        faults.extend(faults_of_job(store, &id, &[job]));
    }
    for (array, elements) in &arrays {
        let indices = elements
            .iter()
            .map(|job| job.listed.array.unwrap().1.to_string());
        let id = format!("{array}_[{}]", Vec::from_iter(indices).join(","));
        faults.extend(faults_of_job(store, &id, elements));
    }
    for (is_met, lack) in [
        (jobs.len() >= 30, "30 jobs"),
        (!arrays.is_empty(), "an array"),
        (jobs.iter().any(|job| job.runs.len() > 1), "a requeue"),
        (
            jobs.iter().any(|job| job.gpu_joules > 0.0),
            "a job with GPUs",
        ),
    ] {
        faults.extend((!is_met).then(|| format!("the history lacks {lack}")));
    }
    println!("{} jobs and {} arrays", jobs.len(), arrays.len());
    faults
}

fn faults_of_reports(store: &AskedStore, history: &PlayedHistory) -> Vec<String> {
    // Jobs that run when the history stops seem cut off, so the periods end well before that. The
    // second begins while some jobs run, and others that have ended are still published.
    let (end, mut faults) = (history.end - 200, Vec::new());
    for from in [history.start, (history.start + end) / 2] {
        let [from, to] = [from, end].map(|time| rfc3339(time as i64));
        for flag in [
            "--by=account",
            "--by=user",
            "--whole-node",
            "--report.slice=10m",
        ] {
            let output = store.ask(&["report", "--from", &from, "--to", &to, "--json", flag]);
            let bill: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
            let rows = json_items(&bill["rows"]).map(|row| number(&row["energy_joules"]));
            assert_near(rows.sum(), number(&bill["meter"]["energy_joules"]), 1.0);
            // Some nodes have no whole-node meter, which is a true doubt.
            let is_true = |warning: &&Value| {
                flag == "--whole-node" && json_str(warning).contains("rapl_only")
            };
            let warnings = json_items(&bill["warnings"]).filter(|warning| !is_true(warning));
            faults.extend(warnings.map(|warning| format!("from {from}, {flag}: {warning}")));
        }
    }
    faults
}

#[test]
#[ignore = "needs the stores; tests/run runs it"]
fn a_scraped_cluster_has_the_same_true_figures_in_every_store() {
    let stores = LoadedStores::empty(StoreKind::under_test());
    let all = Vec::from_iter(stores.all.iter().map(|(kind, store)| (*kind, store)));
    let plan = HistoryPlan {
        // The default, at which a node splits even a short job's energy to within a percent.
        sample_seconds: 1,
        ..HistoryPlan::new(SimClusterConfig::new(NODES), MINUTES)
    };
    let history = plan.play(&all);
    let faults = Mutex::new(BTreeSet::new());
    check_and_compare(&stores.all, |store| {
        let found = [faults_of_reports, faults_of_jobs]
            .map(|check| check(store, &history))
            .concat();
        found.iter().for_each(|fault| eprintln!("{fault}"));
        faults.lock().unwrap().extend(found);
    });
    assert_eq!(faults.into_inner().unwrap(), BTreeSet::new());
}
