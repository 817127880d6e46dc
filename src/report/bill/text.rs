//! The bill as a table and as CSV.

use super::rows::{Bill, Row};
use crate::report::cost;
use crate::report::show;

type Figure = fn(&Row) -> Option<f64>;

pub fn table(bill: &Bill) -> String {
    let price = bill.assumptions.money("Cost".into());
    let columns: [(&str, Figure); 5] = [
        (
            if bill.estimate {
                "Estimated kWh"
            } else {
                "kWh"
            },
            |row| Some(row.energy_kwh),
        ),
        ("On GPUs", |row| row.gpu_kwh),
        ("kWh with PUE", |row| row.cost.facility_kwh),
        ("kg CO2e", |row| row.cost.carbon_kg),
        (&price, |row| row.cost.cost),
    ];
    // The same places in every row, and enough of them for a test on one node.
    let places = |total: f64| (3.0 - total.max(1e-6).log10().floor()).max(2.0) as usize;
    let columns = columns
        .into_iter()
        .filter_map(|(name, figure)| Some((name, figure, places(figure(&bill.meter)?))));
    let columns = Vec::from_iter(columns);
    let line = |row: &Row| {
        let name = row
            .name
            .clone()
            .unwrap_or_else(|| format!("({})", row.kind));
        let jobs = row
            .jobs
            .map_or(String::new(), |jobs| show::decimal(jobs as f64, 0));
        let share =
            show::percent(row.energy_joules / bill.meter.energy_joules.max(f64::MIN_POSITIVE));
        let figures = columns.iter().map(|&(_, figure, places)| {
            show::or_unknown(figure(row), |value| show::decimal(value, places))
        });
        [name, jobs, share].into_iter().chain(figures).collect()
    };
    let title = ["Account", "User", "Partition"][bill.by as usize];
    let header = Vec::from_iter(
        [title, "Jobs", "Share"]
            .into_iter()
            .chain(columns.iter().map(|column| column.0)),
    );
    let [unmeasured, all] =
        [bill.unmeasured_node_hours, bill.node_hours].map(|hours| show::decimal(hours, 1));
    let mut facts = vec![
        ("Period", bill.period.map(show::date).join(" to ")),
        (
            "Domains",
            match bill.estimate {
                true => "whole nodes, by their own meters: each share is an estimate".into(),
                false => cost::coverage_of(&bill.domains),
            },
        ),
        ("Unmeasured", format!("{unmeasured} of {all} node-hours")),
    ];
    facts.extend(bill.assumptions.in_words().map(|words| ("Assuming", words)));
    format!(
        "{}\n{}{}",
        show::table(&header, 1, bill.rows.iter().chain([&bill.meter]).map(line)),
        show::facts(&facts),
        show::warnings(&bill.warnings)
    )
}

/// Every row has the period and the assumptions, so that none can be pasted without them.
pub fn csv(bill: &Bill) -> String {
    let header = "kind,name,jobs,energy_kwh,facility_kwh,carbon_kg,cost,from,to,domains,pue,carbon_grams_per_kwh,price_per_kwh,currency,unmeasured_node_hours,hours_without_data,gpu_kwh\n";
    let figure = |value: Option<f64>| value.map_or(String::new(), |value| format!("{value:.6}"));
    let given = |value: Option<f64>| value.map_or(String::new(), |value| value.to_string());
    let (assumed, domains) = (&bill.assumptions, text_cell(&bill.domains.join(" ")));
    let line = |row: &Row| {
        let cells = [
            row.kind.into(),
            text_cell(row.name.as_deref().unwrap_or_default()),
            given(row.jobs.map(|jobs| jobs as f64)),
            figure(Some(row.energy_kwh)),
            figure(row.cost.facility_kwh),
            figure(row.cost.carbon_kg),
            figure(row.cost.cost),
            bill.from.clone(),
            bill.to.clone(),
            domains.clone(),
            given(assumed.pue),
            given(assumed.carbon_grams_per_kwh),
            given(assumed.price_per_kwh),
            text_cell(assumed.currency.as_deref().unwrap_or_default()),
            figure((row.kind == "meter").then_some(bill.unmeasured_node_hours)),
            figure((row.kind == "meter").then_some(bill.hours_without_data)),
            figure(row.gpu_kwh),
        ];
        cells.join(",") + "\n"
    };
    header.to_owned() + &String::from_iter(bill.rows.iter().chain([&bill.meter]).map(line))
}

/// A spreadsheet would run a cell that begins like a formula.
fn text_cell(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) {
        "'"
    } else {
        ""
    };
    let text = format!("{guard}{}", show::plain(text));
    match text.contains([',', ';', '"']) {
        true => format!("\"{}\"", text.replace('"', "\"\"")),
        false => text,
    }
}
