//! Writes the *bill* of `jobwatt report`, which is a period's energy by owner, as CSV.

use std::sync::Arc;

use super::rows::{Bill, BillCorrection, BillRow, RowFigure};
use super::text::filter_in_words;
use crate::commands::csv_text::{inert_text, to_csv};
use crate::commands::terminal::in_utc;
use crate::model::RateFile;

/// The decimal places of figures.
const CSV_PLACES: usize = 6;

pub fn csv(bill: &Bill) -> csv::Result<String> {
    let header = csv_cells(bill, &bill.meter, None).map(|(title, _)| title.to_owned());
    let corrections =
        (bill.corrections.iter()).flat_map(|it| it.rows.iter().map(move |row| (row, Some(it))));
    let rows = bill.all_rows().map(|row| (row, None)).chain(corrections);
    let rows = rows.map(|(row, correction)| csv_cells(bill, row, correction).map(|(_, cell)| cell));
    to_csv([header].into_iter().chain(rows))
}

/// Each column's title, and the row's cell in it. An unknown figure is an empty cell. Every row has
/// the period and the assumed PUE, carbon intensity and price, so that no row can be pasted
/// elsewhere without them. The row of a `correction` has those of the period that it corrects.
fn csv_cells(
    bill: &Bill,
    row: &BillRow,
    correction: Option<&BillCorrection>,
) -> [(&'static str, String); 41] {
    let fixed =
        |value: Option<f64>| value.map_or(String::new(), |value| format!("{value:.CSV_PLACES$}"));
    let figure = |figure: RowFigure| fixed(bill.rounded(row, figure, CSV_PLACES));
    let as_given = |value: Option<f64>| value.map_or(String::new(), |value| value.to_string());
    let text = |text: &Option<String>| inert_text(text.as_deref().unwrap_or_default());
    let label = |text: &Option<Arc<str>>| inert_text(text.as_deref().unwrap_or_default());
    let file = |file: &Option<RateFile>| {
        text(
            &file
                .as_ref()
                .map(|it| format!("{} (SHA-256 {})", it.path, it.sha256)),
        )
    };
    let (kind, name, from, to, assumed) = match correction {
        Some(it) => (
            "correction",
            Some(row.title()),
            &it.from,
            &it.to,
            &it.assumptions,
        ),
        None => (
            &*row.kind,
            row.name.clone(),
            &bill.from,
            &bill.to,
            &bill.assumptions,
        ),
    };
    let (labels, is_meter) = (&row.labels, row.is_sum());
    let for_meter_only = |hours: f64| fixed(is_meter.then_some(hours));
    [
        ("kind", inert_text(kind)),
        ("name", text(&name)),
        ("jobs", as_given(row.jobs.map(|jobs| jobs as f64))),
        ("energy_kwh", figure(|row| row.energy_kwh)),
        ("facility_kwh", figure(|row| row.cost.facility_kwh)),
        ("carbon_kg", figure(|row| row.cost.carbon_kg)),
        ("cost", figure(|row| row.cost.cost)),
        ("from", from.clone()),
        ("to", to.clone()),
        ("domains", inert_text(&bill.domains.join(" "))),
        ("pue", as_given(assumed.pue)),
        (
            "carbon_grams_per_kwh",
            as_given(assumed.carbon_grams_per_kwh),
        ),
        ("price_per_kwh", as_given(assumed.price_per_kwh)),
        ("currency", text(&assumed.currency)),
        (
            "unmeasured_node_hours",
            for_meter_only(bill.unmeasured_node_hours),
        ),
        (
            "hours_without_data",
            for_meter_only(bill.hours_without_data),
        ),
        ("gpu_kwh", figure(|row| row.gpu_kwh)),
        ("doubts", row.caveat_codes()),
        ("down_node_hours", for_meter_only(bill.down_node_hours)),
        ("warnings", text(&is_meter.then(|| bill.warnings.join(" ")))),
        (
            "cluster",
            text(
                &labels
                    .cluster
                    .as_deref()
                    .map(String::from)
                    .or(bill.cluster.clone()),
            ),
        ),
        ("source", inert_text(&bill.source)),
        ("location", inert_text(&bill.location)),
        ("jobwatt_version", inert_text(&bill.jobwatt_version)),
        ("created", inert_text(&bill.created)),
        ("closed", bill.closed.to_string()),
        ("filter", text(&bill.filter.as_ref().map(filter_in_words))),
        ("account", label(&labels.account)),
        ("user", label(&labels.user)),
        ("partition", label(&labels.partition)),
        ("qos", label(&labels.qos)),
        ("job_id", as_given(labels.job_id.map(f64::from))),
        (
            "start_time",
            labels.start_time.map(in_utc).unwrap_or_default(),
        ),
        ("end_time", labels.end_time.map(in_utc).unwrap_or_default()),
        ("overhead_kwh", figure(|row| row.overhead_kwh)),
        (
            "energy_microjoules",
            row.energy_microjoules
                .map(|it| it.to_string())
                .unwrap_or_default(),
        ),
        ("price_file", file(&assumed.price_file)),
        ("carbon_file", file(&assumed.carbon_file)),
        ("waste_kwh", figure(|row| row.waste_kwh)),
        ("waste_is_partial", row.waste_is_partial.to_string()),
        ("restricted", bill.restricted.to_string()),
    ]
}
