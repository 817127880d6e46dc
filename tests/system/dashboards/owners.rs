//! Checks the figures by account and by user against `jobwatt report` and the simulation.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use super::assert_close;
use super::job_figures::sacct_id;
use super::viewer::HistoryViewer;
use crate::support::command_output::{CommandOutput, number};
use crate::support::exporter::{PROGRAM, command};
use crate::support::shipped::{json_items, json_str};

/// What a counter of each job on each node has counted in the whole history, from its raw samples.
fn counted(viewer: &HistoryViewer, selector: &str) -> BTreeMap<[String; 2], f64> {
    let (query, end) = (format!("{selector}[1h]"), viewer.history.end.to_string());
    let answer = viewer
        .store
        .api("query", &[("query", &query), ("time", &end)]);
    let mut totals = BTreeMap::new();
    for series in json_items(&answer.unwrap()["result"]) {
        let key =
            ["instance", "slurm_job_id"].map(|label| json_str(&series["metric"][label]).into());
        let values =
            json_items(&series["values"]).map(|it| json_str(&it[1]).parse::<f64>().unwrap());
        let values = Vec::from_iter(values.filter(|value| value.is_finite()));
        // After a reboot, a counter starts from 0.
        let before_falls = values.windows(2).filter(|pair| pair[1] < 0.999 * pair[0]);
        *totals.entry(key).or_default() +=
            before_falls.map(|pair| pair[0]).sum::<f64>() + values.last().unwrap();
    }
    totals
}

pub fn accounts_and_users_have_the_energy_of_the_report(viewer: &mut HistoryViewer) {
    let period = [viewer.history.start, viewer.history.end];
    let [from, to] = period
        .map(|at| humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(at)).to_string());
    for (dashboard, by, column) in [("cluster", "account", "Account"), ("user", "user", "User")] {
        let flags = [
            "--by",
            by,
            "--from",
            &from,
            "--to",
            &to,
            "--prometheus",
            &viewer.store.address,
        ];
        let output = CommandOutput::of(command(PROGRAM).args(["report", "--json"]).args(flags));
        let report = output.json(output.code);
        let title = format!("Energy by {by}");
        let shown = viewer.panels(&viewer.url(dashboard, ""), &[&title]);
        let owners =
            Vec::from_iter(json_items(&report["rows"]).filter(|row| row["name"].is_string()));
        assert!(owners.len() >= 4);
        for right in &owners {
            let row = shown.table(&title).row(column, json_str(&right["name"]));
            let error = row.cell("Energy").number() / number(&right["energy_kwh"]) - 1.0;
            assert!(error.abs() < 0.001, "{} is {error} off", right["name"]);
        }
        assert_eq!(shown.table(&title).rows().len(), owners.len());
    }
}

pub fn waste_is_what_the_jobs_held_and_did_not_use(viewer: &mut HistoryViewer) {
    let titles = [
        "CPU efficiency",
        "Unused CPUs",
        "GPUs busy",
        "Idle GPUs",
        "Time covered",
    ];
    let shown = viewer.panels(&viewer.url("user", ""), &titles);
    let hours = |name| counted(viewer, name).values().sum::<f64>() / 3_600.0;
    let held_cpus = hours("jobwatt_job_allocated_cpu_seconds_total");
    let elapsed = counted(viewer, "jobwatt_job_elapsed_seconds_total");
    let gpus = counted(viewer, "jobwatt_job_gpus_held").into_iter();
    let held_gpus = gpus.map(|(job, gpus)| gpus * elapsed[&job]).sum::<f64>() / 3_600.0;
    for (share, unused, held, busy) in [
        (
            "CPU efficiency",
            "Unused CPUs",
            held_cpus,
            hours("jobwatt_job_cpu_seconds_total"),
        ),
        (
            "GPUs busy",
            "Idle GPUs",
            held_gpus,
            hours("jobwatt_job_gpu_busy_seconds_total"),
        ),
    ] {
        assert!(busy > 0.1 && busy < 0.95 * held);
        assert_close(share, shown.stat(share).number(), busy / held);
        assert_close(unused, shown.stat(unused).number(), held - busy);
    }
    assert_eq!(shown.stat("Time covered").number(), 1.0);

    // Half of this range is from before the store had any data.
    let [start, end] = [viewer.history.start, viewer.history.end].map(|second| second * 1_000);
    let url = format!("/d/jobwatt-user?from={}&to={end}", start - (end - start));
    let covered = viewer.panels(&url, &["Time covered"]).stat("Time covered");
    assert!((0.45..=0.55).contains(&covered.number()), "{covered:?}");
}

pub fn a_user_finds_their_jobs(viewer: &mut HistoryViewer) {
    let history = viewer.history.clone();
    let user = &history.ended_jobs[0].listed.user;
    let shown = viewer.open("user", &format!("var-user={user}"));
    let table = shown.table("Jobs");
    assert!(table.texts("User").iter().all(|shown| shown == user));
    let is_final = |end: f64| end < history.end as f64 - 30.0;
    let mut theirs = Vec::from_iter(history.ended_jobs.iter());
    theirs.retain(|job| job.listed.user == *user && is_final(job.listed.end.unwrap().seconds()));
    assert!(theirs.len() >= 10);
    for job in theirs {
        let (id, held) = (sacct_id(job), job.cpu_seconds_held() as f64);
        let cell = |column| table.row("Job", &id).cell(column);
        assert_eq!(cell("Partition").text, job.listed.partition, "{id}");
        assert_close(&id, cell("Energy").number() * 3.6e6, job.joules());
        assert_close(
            &id,
            cell("CPU efficiency").number(),
            job.usage.cpu.total.seconds() / held,
        );
        assert_close(
            &id,
            cell("Memory of limit").number(),
            job.memory_peak as f64 / job.memory_limit as f64,
        );
        assert_eq!(
            cell("GPUs held").numeric,
            job.listed.gpus.map(f64::from),
            "{id}"
        );
        assert_eq!(
            cell("GPUs busy").numeric.map(|share| share > 0.0),
            job.listed.gpus.map(|_| job.gpus_used > 0),
            "{id}"
        );
    }
}

pub fn cost_and_carbon_follow_from_what_is_typed(viewer: &mut HistoryViewer) {
    // Each case has what is typed, in a URL's encoding, and the cost and grams for a kWh.
    let cases = [
        ("", None, None),
        ("var-price=0.25&var-carbon=230", Some(0.25), Some(230.0)),
        (
            "var-price=%200%2C25%20EUR&var-carbon=010&var-pue=1%2C5",
            Some(0.375),
            Some(15.0),
        ),
        ("var-price=-0.02&var-carbon=1%2C000", Some(-0.02), None),
        ("var-price=1%22)%20or%20vector(1&var-carbon=%5C", None, None),
        ("var-price=1&var-carbon=1&var-pue=0.5", None, None),
    ];
    for (typed, price, grams) in cases {
        let shown = viewer.panels(&viewer.url("user", typed), &["Energy", "Cost", "Carbon"]);
        for (title, factor) in [("Cost", price), ("Carbon", grams)] {
            match factor {
                Some(factor) => assert_close(
                    typed,
                    shown.stat(title).number(),
                    factor * shown.stat("Energy").number(),
                ),
                None => assert!(shown.stat(title).text.starts_with("needs"), "{typed}"),
            }
        }
    }
}
