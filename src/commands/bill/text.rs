//! Writes the *bill* of `jobwatt report`, which is a period's energy by owner, as a table for a
//! terminal. Corrections of earlier periods follow it, each in a table of its own.

use std::sync::Arc;

use super::rows::{Bill, BillRow, RowFigure};
use crate::commands::{cost, terminal};
use crate::model::Assumptions;
use crate::query::{Grouping, OwnerFilter, TimeRange};

const WASTE: &str = "Wasted";

/// The decimal places for a whole column: two at least, and enough to give its total four digits,
/// so that the bill for a few minutes on one node is not all zeros.
fn places_for(total: f64) -> usize {
    (3.0 - total.abs().max(1e-6).log10().floor()).max(2.0) as usize
}

pub fn table(bill: &Bill) -> String {
    let mut text = rows_as_table(bill, &Vec::from_iter(bill.all_rows()), &bill.assumptions);
    for correction in &bill.corrections {
        let rows = Vec::from_iter(&correction.rows);
        text += &format!(
            "\nCorrections to the closed period {}, which are not in the total:\n{}",
            period_in_words(correction.period),
            rows_as_table(bill, &rows, &correction.assumptions)
        );
    }
    format!(
        "{text}\n{}{}",
        notes(bill),
        terminal::warnings(&bill.warnings)
    )
}

/// `rows` are the bill's own, with the meter's last, or those of a correction.
fn rows_as_table(bill: &Bill, rows: &[&BillRow], assumptions: &Assumptions) -> String {
    let total = rows.last().filter(|row| row.is_sum());
    let columns = figure_columns(bill, rows, assumptions);
    let has_caveats = rows.iter().any(|row| !row.caveats.is_empty());
    let (keys, is_by_job) = (key_columns(bill, rows), bill.groupings[0] == Grouping::Job);
    let has_jobs = total.is_some() && !is_by_job;
    let total_joules = total.map(|row| row.energy_joules.unwrap_or(0.0).max(f64::MIN_POSITIVE));
    let line = |row: &&BillRow| {
        let is_of_owner = row.kind == bill.groupings[0].name();
        let other_keys = keys[1..].iter().map(|&key| match label(row, key) {
            Some(name) => name.to_string(),
            None if is_of_owner => terminal::UNKNOWN.into(),
            None => String::new(),
        });
        let jobs = (row.jobs).map_or(String::new(), |jobs| terminal::decimal(jobs as f64, 0));
        let share = total_joules.map(|total| {
            terminal::or_unknown(
                row.energy_joules.map(|joules| joules / total),
                terminal::percent,
            )
        });
        let figures = columns.iter().map(|(title, figure, places)| {
            terminal::or_unknown(bill.rounded(row, *figure, *places), |value| {
                let is_partial = title == WASTE && row.waste_is_partial;
                terminal::at_least_if(is_partial, terminal::decimal(value, *places))
            })
        });
        let caveats = has_caveats.then(|| row.caveat_codes());
        let cells = [row.title()]
            .into_iter()
            .chain(other_keys)
            .chain(has_jobs.then_some(jobs));
        cells.chain(share).chain(figures).chain(caveats).collect()
    };
    let mut header = Vec::from_iter(keys.iter().map(|&key| title(key)));
    header.extend(has_jobs.then_some("Jobs"));
    header.extend(total.map(|_| "Share"));
    header.extend(columns.iter().map(|(title, ..)| title.as_str()));
    header.extend(has_caveats.then_some("Doubts"));
    terminal::table(&header, keys.len(), rows.iter().map(line))
}

/// A job's row also shows whose the job is.
fn key_columns(bill: &Bill, rows: &[&BillRow]) -> Vec<Grouping> {
    if bill.groupings[0] != Grouping::Job {
        return bill.groupings.clone();
    }
    let mut clusters = rows.iter().filter_map(|row| row.labels.cluster.as_ref());
    let has_several_clusters =
        (clusters.next()).is_some_and(|first| clusters.any(|it| it != first));
    let owner = [
        Grouping::Job,
        Grouping::User,
        Grouping::Account,
        Grouping::Partition,
    ];
    owner
        .into_iter()
        .chain(has_several_clusters.then_some(Grouping::Cluster))
        .collect()
}

fn title(key: Grouping) -> &'static str {
    match key {
        Grouping::Account => "Account",
        Grouping::User => "User",
        Grouping::Partition => "Partition",
        Grouping::Qos => "QOS",
        Grouping::Cluster => "Cluster",
        Grouping::Job => "Job",
    }
}

fn label(row: &BillRow, key: Grouping) -> Option<&Arc<str>> {
    match key {
        Grouping::Account => row.labels.account.as_ref(),
        Grouping::User => row.labels.user.as_ref(),
        Grouping::Partition => row.labels.partition.as_ref(),
        Grouping::Qos => row.labels.qos.as_ref(),
        Grouping::Cluster => row.labels.cluster.as_ref(),
        Grouping::Job => None,
    }
}

/// Each column's title, its figure and its decimal places. One in which no row has a figure is left
/// out, unless the user asked for it.
fn figure_columns(
    bill: &Bill,
    rows: &[&BillRow],
    assumptions: &Assumptions,
) -> Vec<(String, RowFigure, usize)> {
    // An estimated bill has shares of whole-node meters, such as BMCs'. Any other has what RAPL and
    // GPUs measured, and its *domains* say which parts of the nodes that covers.
    let energy_title = if bill.estimate {
        "Estimated kWh"
    } else {
        "kWh"
    };
    let cost_title = assumptions.with_currency("Cost".into());
    let columns: [(&str, RowFigure, bool); 7] = [
        (energy_title, |row| row.energy_kwh, true),
        ("On GPUs", |row| row.gpu_kwh, false),
        (WASTE, |row| row.waste_kwh, false),
        ("Overhead", |row| row.overhead_kwh, false),
        ("kWh with PUE", |row| row.cost.facility_kwh, false),
        (
            "kg CO2e",
            |row| row.cost.carbon_kg,
            assumptions.carbon_file.is_some(),
        ),
        (
            &cost_title,
            |row| row.cost.cost,
            assumptions.price_file.is_some(),
        ),
    ];
    let with_places = |(title, figure, is_asked_for): (&str, RowFigure, bool)| {
        let largest = rows
            .iter()
            .filter_map(|row| figure(row))
            .map(f64::abs)
            .reduce(f64::max);
        let largest = largest.or(is_asked_for.then_some(0.0))?;
        // One job is a small part of the total, and must not be all zeros.
        let least = if bill.groupings[0] == Grouping::Job {
            4
        } else {
            0
        };
        Some((title.into(), figure, places_for(largest).max(least)))
    };
    columns.into_iter().filter_map(with_places).collect()
}

fn period_in_words(period: TimeRange) -> String {
    let [from, to] = [period.from, period.to].map(|time| terminal::date(time as f64));
    format!("{from} to {to}")
}

pub(super) fn filter_in_words(filter: &OwnerFilter) -> String {
    let lists = [
        ("account", &filter.accounts),
        ("user", &filter.users),
        ("partition", &filter.partitions),
    ];
    let given = lists.into_iter().filter(|(_, names)| !names.is_empty());
    Vec::from_iter(given.map(|(what, names)| format!("{what} {}", names.join(" or "))))
        .join(", and ")
}

/// The lines under the table, which say what the figures cover and where they are from.
fn notes(bill: &Bill) -> String {
    let hours = |hours| terminal::decimal(hours, 1);
    let domains = match bill.estimate {
        true => "whole nodes, by their own meters: each share is an estimate".into(),
        false => cost::describe_domains(&bill.domains),
    };
    let (unmeasured, all) = (hours(bill.unmeasured_node_hours), hours(bill.node_hours));
    let mut lines = vec![
        (
            "Cluster",
            bill.cluster.clone().unwrap_or("(no name)".into()),
        ),
        ("Period", period_in_words(bill.period)),
        ("Domains", domains),
        ("Unmeasured", format!("{unmeasured} of {all} node-hours")),
    ];
    if bill.down_node_hours > 0.0 {
        lines.push((
            "Down",
            format!("{} more node-hours", hours(bill.down_node_hours)),
        ));
    }
    lines.extend(
        bill.filter
            .as_ref()
            .map(|filter| ("Only", filter_in_words(filter))),
    );
    lines.extend(
        bill.restricted
            .then(|| ("Only", "the jobs that Slurm lets you see".into())),
    );
    lines.extend(bill.assumptions.in_words().map(|words| ("Assuming", words)));
    lines.push(("Source", format!("{} at {}", bill.source, bill.location)));
    lines.push((
        if bill.closed { "Closed" } else { "Created" },
        format!("{} by jobwatt {}", bill.created, bill.jobwatt_version),
    ));
    terminal::name_value_lines(&lines)
}
