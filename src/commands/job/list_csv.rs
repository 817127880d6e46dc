//! Writes the answer of `jobwatt jobs` as CSV.

use super::list::JobOverview;
use super::list_output::{LineCell, state, waste_kwh};
use crate::commands::csv_text::{inert_text, to_csv};
use crate::commands::terminal::{JOULES_IN_A_KWH, in_utc};

/// An unknown figure is an empty cell, and a share is a fraction of 1.
pub fn csv(list: &JobOverview) -> csv::Result<String> {
    fn text(text: &Option<String>) -> Option<String> {
        text.as_deref().map(inert_text)
    }
    fn number(value: Option<f64>) -> Option<String> {
        value.map(|value| format!("{value:.6}"))
    }
    fn whole(value: Option<impl ToString>) -> Option<String> {
        value.map(|value| value.to_string())
    }
    fn time(seconds: Option<f64>) -> Option<String> {
        seconds.map(|seconds| in_utc(seconds as i64))
    }
    let columns: [(&str, LineCell); 28] = [
        ("id", |line| Some(inert_text(&line.id))),
        ("job_id", |line| whole(Some(line.job_id))),
        ("jobs", |line| whole(Some(line.job_count()))),
        ("cluster", |line| text(&line.cluster)),
        ("name", |line| text(&line.labels.name)),
        ("user", |line| text(&line.labels.user)),
        ("account", |line| text(&line.labels.account)),
        ("partition", |line| text(&line.labels.partition)),
        ("state", |line| Some(inert_text(&state(line)))),
        ("start_time", |line| time(line.start_time)),
        ("end_time", |line| time(line.end_time)),
        ("elapsed_seconds", |line| {
            number(line.figures.elapsed_seconds)
        }),
        ("energy_joules", |line| number(line.figures.energy_joules)),
        ("energy_kwh", |line| number(line.figures.energy_kwh)),
        ("gpu_kwh", |line| {
            number(Some(line.figures.gpu_joules()? / JOULES_IN_A_KWH))
        }),
        ("waste_kwh", |line| number(waste_kwh(line))),
        ("waste_is_partial", |line| {
            whole(Some(line.figures.resources.waste.waste_is_partial))
        }),
        ("facility_kwh", |line| number(line.cost.facility_kwh)),
        ("carbon_kg", |line| number(line.cost.carbon_kg)),
        ("cost", |line| number(line.cost.cost)),
        ("cpus", |line| whole(line.cpus)),
        ("cpu_efficiency", |line| number(line.figures.cpu_efficiency)),
        ("gpus_held", |line| whole(line.figures.resources.gpus.held)),
        ("gpus_used", |line| whole(line.figures.resources.gpus.used)),
        ("gpu_busy", |line| number(line.figures.resources.gpu_busy)),
        ("memory_peak_bytes", |line| {
            whole(line.figures.resources.memory_peak_bytes)
        }),
        ("memory_limit_bytes", |line| {
            whole(line.figures.resources.memory_limit_bytes)
        }),
        ("warnings", |line| {
            Some(inert_text(&line.warnings.join(" ")))
        }),
    ];
    // Every row has these, so that no cost can be pasted elsewhere without them.
    let assumed = [
        text(&list.assumptions.currency),
        text(&list.assumptions.in_words()),
    ];
    let titles = columns
        .iter()
        .map(|(title, _)| *title)
        .chain(["currency", "assuming"]);
    let row = |line| {
        let cells = columns
            .iter()
            .map(|(_, cell)| cell(line))
            .chain(assumed.clone());
        Vec::from_iter(cells.map(Option::unwrap_or_default))
    };
    to_csv(
        [Vec::from_iter(titles.map(String::from))]
            .into_iter()
            .chain(list.jobs.iter().map(row)),
    )
}
