//! The bill as a table and as CSV.

use super::rows::{Bill, Row};
use crate::report::cost;
use crate::report::show;

type Figure = fn(&Row) -> Option<f64>;

/// A row's figure as it is printed. The meter's is the sum of the rounded rows, so that they agree to the cent.
fn rounded(bill: &Bill, row: &Row, figure: Figure, places: usize) -> Option<f64> {
    let of = |row: &Row| figure(row).map(|value| show::rounded(value, places) + 0.0);
    match row.kind {
        "meter" => figure(row).map(|_| bill.rows.iter().filter_map(of).sum()),
        _ => of(row),
    }
}

fn doubts(row: &Row) -> String {
    Vec::<&str>::from_iter(row.doubts.iter().map(|&doubt| doubt.into())).join(" ")
}

pub fn table(bill: &Bill) -> String {
    let price = bill.assumptions.money("Cost".into());
    let columns: [(&str, Figure); 5] = [
        (
            if bill.estimate {
                "Estimated kWh"
            } else {
                "kWh"
            },
            |row| row.energy_kwh,
        ),
        ("On GPUs", |row| row.gpu_kwh),
        ("kWh with PUE", |row| row.cost.facility_kwh),
        ("kg CO2e", |row| row.cost.carbon_kg),
        (&price, |row| row.cost.cost),
    ];
    // The same places in every row, and enough of them for a test on one node.
    let places = |total: f64| (3.0 - total.abs().max(1e-6).log10().floor()).max(2.0) as usize;
    let columns = columns
        .into_iter()
        .filter_map(|(name, figure)| Some((name, figure, places(figure(&bill.meter)?))));
    let columns = Vec::from_iter(columns);
    let has_doubts = bill.rows.iter().any(|row| !row.doubts.is_empty());
    let meter = (bill.meter.energy_joules.unwrap_or(0.0)).max(f64::MIN_POSITIVE);
    let line = |row: &Row| {
        let name = row
            .name
            .clone()
            .unwrap_or_else(|| format!("({})", row.kind));
        let jobs = row
            .jobs
            .map_or(String::new(), |jobs| show::decimal(jobs as f64, 0));
        let share = show::or_unknown(row.energy_joules, |joules| show::percent(joules / meter));
        let figures = columns.iter().map(|&(_, figure, places)| {
            let value = rounded(bill, row, figure, places);
            show::or_unknown(value, |value| show::decimal(value, places))
        });
        let cells = [name, jobs, share].into_iter().chain(figures);
        cells.chain(has_doubts.then(|| doubts(row))).collect()
    };
    let title = ["Account", "User", "Partition"][bill.by as usize];
    let header = Vec::from_iter(
        [title, "Jobs", "Share"]
            .into_iter()
            .chain(columns.iter().map(|column| column.0))
            .chain(has_doubts.then_some("Doubts")),
    );
    format!(
        "{}\n{}{}",
        show::table(&header, 1, bill.rows.iter().chain([&bill.meter]).map(line)),
        facts(bill),
        show::warnings(&bill.warnings)
    )
}

fn facts(bill: &Bill) -> String {
    let [unmeasured, all, down] = [
        bill.unmeasured_node_hours,
        bill.node_hours,
        bill.down_node_hours,
    ]
    .map(|hours| show::decimal(hours, 1));
    let mut facts = vec![
        (
            "Cluster",
            bill.cluster.clone().unwrap_or("(no name)".into()),
        ),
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
    facts.extend((bill.down_node_hours > 0.0).then(|| ("Down", format!("{down} more node-hours"))));
    facts.extend(bill.assumptions.in_words().map(|words| ("Assuming", words)));
    facts.extend([
        ("Source", format!("{} at {}", bill.source, bill.location)),
        (
            "Created",
            format!("{} by jobwatt {}", bill.created, bill.jobwatt_version),
        ),
    ]);
    show::facts(&facts)
}

/// Every row has the period and the assumptions, so that none can be pasted without them.
pub fn csv(bill: &Bill) -> String {
    let header = "kind,name,jobs,energy_kwh,facility_kwh,carbon_kg,cost,from,to,domains,pue,carbon_grams_per_kwh,price_per_kwh,currency,unmeasured_node_hours,hours_without_data,gpu_kwh,doubts,down_node_hours,warnings,cluster,source,location,jobwatt_version,created\n";
    let number = |value: Option<f64>| value.map_or(String::new(), |value| format!("{value:.6}"));
    let given = |value: Option<f64>| value.map_or(String::new(), |value| value.to_string());
    let (assumed, domains) = (&bill.assumptions, text_cell(&bill.domains.join(" ")));
    let line = |row: &Row| {
        let figure = |figure: Figure| number(rounded(bill, row, figure, 6));
        let is_meter = row.kind == "meter";
        let cells = [
            row.kind.into(),
            text_cell(row.name.as_deref().unwrap_or_default()),
            given(row.jobs.map(|jobs| jobs as f64)),
            figure(|row| row.energy_kwh),
            figure(|row| row.cost.facility_kwh),
            figure(|row| row.cost.carbon_kg),
            figure(|row| row.cost.cost),
            bill.from.clone(),
            bill.to.clone(),
            domains.clone(),
            given(assumed.pue),
            given(assumed.carbon_grams_per_kwh),
            given(assumed.price_per_kwh),
            text_cell(assumed.currency.as_deref().unwrap_or_default()),
            number(is_meter.then_some(bill.unmeasured_node_hours)),
            number(is_meter.then_some(bill.hours_without_data)),
            figure(|row| row.gpu_kwh),
            doubts(row),
            number(is_meter.then_some(bill.down_node_hours)),
            text_cell(&if is_meter {
                bill.warnings.join(" ")
            } else {
                String::new()
            }),
            text_cell(bill.cluster.as_deref().unwrap_or_default()),
            bill.source.into(),
            text_cell(&bill.location),
            bill.jobwatt_version.into(),
            bill.created.clone(),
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
