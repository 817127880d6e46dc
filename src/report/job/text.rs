//! A job's summary, and the list of a node's jobs, for a terminal.

use super::figures::Figures;
use super::summary::{OwnersShare, Part, Summary};
use crate::report::cost;
use crate::report::show::{self, UNKNOWN, or_unknown};

const PLOT_WIDTH: usize = 60;
const PLOT_HEIGHT: usize = 4;
/// Most steps use none, which is not the same as unknown.
const ON_GPUS: &str = "On GPUs";

type Column = (&'static str, fn(&Figures) -> Option<String>);

/// With a mark if it is approximate.
fn about(figures: &Figures, text: String) -> String {
    if figures.approximate {
        format!("~{text}")
    } else {
        text
    }
}

const COLUMNS: [Column; 9] = [
    ("Elapsed", |f| {
        Some(about(f, show::duration(f.elapsed_seconds?)))
    }),
    ("kWh", |f| f.energy_joules.map(show::kilowatt_hours)),
    (ON_GPUS, |f| {
        f.joules_by_domain
            .get(cost::GPU)
            .copied()
            .map(show::kilowatt_hours)
    }),
    ("Whole node", |f| {
        Some(format!(
            "~{}",
            show::kilowatt_hours(f.whole_node_estimate_joules?)
        ))
    }),
    ("Average", |f| Some(about(f, show::watts(f.average_watts?)))),
    ("Peak", |f| f.peak_watts.map(show::watts)),
    ("CPU time", |f| f.cpu_seconds.map(show::duration)),
    ("Efficiency", |f| {
        Some(about(f, show::percent(f.cpu_efficiency?)))
    }),
    ("Clock", |f| f.frequency_hertz.map(show::gigahertz)),
];

/// A column that the source cannot fill at all is left out, but for the energy.
fn table(leading: &[&str], rows: &[(Vec<String>, &Figures)]) -> String {
    let is_known = |(name, cell): &&Column| {
        *name == "kWh" || rows.iter().any(|(_, figures)| cell(figures).is_some())
    };
    let columns = Vec::from_iter(COLUMNS.iter().filter(is_known));
    let header = Vec::from_iter(
        leading
            .iter()
            .copied()
            .chain(columns.iter().map(|column| column.0)),
    );
    let row = |(names, figures): &(Vec<String>, &Figures)| {
        let cells = columns.iter().map(|(name, cell)| {
            cell(figures).unwrap_or_else(|| if *name == ON_GPUS { "-" } else { UNKNOWN }.into())
        });
        names.iter().cloned().chain(cells).collect()
    };
    show::table(&header, leading.len(), rows.iter().map(row))
}

fn parts<'a>(name: &str, parts: impl IntoIterator<Item = &'a Part>) -> String {
    let rows = Vec::from_iter(
        parts
            .into_iter()
            .map(|part| (vec![part.name.clone()], &part.figures)),
    );
    match rows.is_empty() {
        true => String::new(),
        false => format!("\n{}", table(&[name], &rows)),
    }
}

pub fn list(jobs: &[Summary]) -> String {
    let row = |job: &'_ Summary| {
        let state = if job.running { "running" } else { "ended" };
        let mark = if job.warnings.is_empty() { "" } else { "*" };
        vec![format!("{}{mark}", job.job_id), state.into()]
    };
    table(
        &["Job", "State"],
        &Vec::from_iter(jobs.iter().map(|job| (row(job), &job.total))),
    )
}

/// What follows the last page of a list.
pub fn end_of_list(jobs: usize, doubtful: usize) -> String {
    match (jobs, doubtful) {
        (0, _) => "There are no jobs.\n".into(),
        (_, 0) => String::new(),
        _ => show::warnings(&[format!(
            "The figures of {} marked * are incomplete or estimated. `jobwatt job ID` says why.",
            show::count(doubtful, "job")
        )]),
    }
}

fn owners(job: &Summary) -> String {
    let row = |share: &OwnersShare| {
        let names = [&share.user, &share.account, &share.partition];
        let names = names.map(|name| name.clone().unwrap_or(UNKNOWN.into()));
        [&names[..], &[show::kilowatt_hours(share.energy_joules)]].concat()
    };
    let header = ["User", "Account", "Partition", "kWh"];
    match job.owners.is_empty() {
        true => String::new(),
        false => format!("\n{}", show::table(&header, 3, job.owners.iter().map(row))),
    }
}

pub fn job(job: &Summary) -> String {
    let (owner, total) = (&job.owner, &job.total);
    let id = match (
        &job.selection,
        owner.array_id.as_ref().or(owner.het_id.as_ref()),
    ) {
        (Some(asked), _) => format!("{asked}: {}, added up", show::count(job.parts.len(), "job")),
        (None, Some(place)) => format!("{place} ({})", job.job_id),
        (None, None) => job.job_id.to_string(),
    };
    let energy = |joules| {
        format!(
            "{} kWh ({} J)",
            show::kilowatt_hours(joules),
            show::decimal(joules, 0)
        )
    };
    let power = format!(
        "{} average, {} peak",
        or_unknown(total.average_watts, show::watts),
        or_unknown(total.peak_watts, show::watts)
    );
    let efficiency = |share| {
        let cpus = job
            .cpus
            .map_or("its CPUs".into(), |cpus| show::count(cpus as usize, "CPU"));
        format!("{} of {cpus}", show::percent(share))
    };
    let facts = [
        ("Job", Some(id)),
        ("Name", owner.name.clone()),
        ("User", owner.user.clone()),
        ("Account", owner.account.clone()),
        ("Partition", owner.partition.clone()),
        ("Start", Some(or_unknown(job.start_time, show::date))),
        (
            "End",
            Some(if job.running {
                "still running".into()
            } else {
                or_unknown(job.end_time, show::date)
            }),
        ),
        ("Elapsed", Some(elapsed(job))),
        ("Energy", Some(or_unknown(total.energy_joules, energy))),
        (
            ON_GPUS,
            total.joules_by_domain.get(cost::GPU).copied().map(energy),
        ),
        ("Power", Some(power)),
        (
            "CPU time",
            Some(or_unknown(total.cpu_seconds, show::duration)),
        ),
        (
            "CPU efficiency",
            Some(or_unknown(total.cpu_efficiency, efficiency)),
        ),
        (
            "Effective clock",
            Some(or_unknown(total.frequency_hertz, show::gigahertz)),
        ),
        (
            "With PUE",
            job.cost
                .facility_kwh
                .map(|kwh| format!("{} kWh", show::significant(kwh, 4))),
        ),
        (
            "Carbon",
            job.cost
                .carbon_kg
                .map(|kg| format!("{} kg CO2e", show::significant(kg, 3))),
        ),
        (
            "Cost",
            job.cost
                .cost
                .map(|cost| job.assumptions.money(show::significant(cost, 3))),
        ),
        ("Whole node", whole_node(job)),
        ("Assuming", job.assumptions.in_words()),
        ("Coverage", Some(coverage(job))),
        ("Domains", Some(domains(job))),
        (
            "Source",
            Some(format!("{} at {}", job.source, job.location)),
        ),
    ];
    let facts = Vec::from_iter(
        facts
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let sections = [
        show::facts(&facts),
        plot(job).unwrap_or_default(),
        owners(job),
        parts("Job", job.parts.iter().map(|job| &job.part)),
        parts("Step", &job.steps),
        parts("Node", &job.nodes),
        show::warnings(&job.warnings),
    ];
    sections.concat()
}

fn whole_node(job: &Summary) -> Option<String> {
    let estimate = job.whole_node_estimate.as_ref()?;
    let cost = &estimate.cost;
    let figures = [
        Some(format!(
            "{} kWh",
            show::kilowatt_hours(estimate.energy_joules)
        )),
        cost.facility_kwh
            .map(|kwh| format!("{} kWh with PUE", show::significant(kwh, 4))),
        cost.carbon_kg
            .map(|kg| format!("{} kg CO2e", show::significant(kg, 3))),
        cost.cost
            .map(|cost| job.assumptions.money(show::significant(cost, 3))),
    ];
    let all = job
        .coverage
        .allocated_nodes
        .unwrap_or(0)
        .max(job.nodes.len())
        .max(job.coverage.nodes);
    Some(format!(
        "an estimate{}: {}",
        match estimate.nodes < all {
            true => format!(" for only {} of {all} nodes", estimate.nodes),
            false => String::new(),
        },
        Vec::from_iter(figures.into_iter().flatten()).join(", "),
    ))
}

fn elapsed(job: &Summary) -> String {
    let elapsed = or_unknown(job.total.elapsed_seconds, show::duration);
    match job.runs {
        _ if !job.parts.is_empty() => format!("{elapsed} in which any of them ran"),
        0 | 1 => elapsed,
        runs => format!("{elapsed} in {runs} runs, which are added up"),
    }
}

fn coverage(job: &Summary) -> String {
    let coverage = &job.coverage;
    let nodes = match coverage.allocated_nodes {
        Some(all) => format!("{} of {}", coverage.nodes, show::count(all, "node")),
        None => format!(
            "{} (any others are not known here)",
            show::count(coverage.nodes, "node")
        ),
    };
    let notes = [
        (!job.parts.is_empty()).then(|| "counted for each job".into()),
        (coverage.time).map(|share| format!("{} of the time", show::percent(share))),
        (coverage.estimated_seconds >= 0.5).then(|| {
            format!(
                "{} of it estimated",
                show::duration(coverage.estimated_seconds)
            )
        }),
    ];
    Vec::from_iter([nodes].into_iter().chain(notes.into_iter().flatten())).join(", ")
}

fn domains(job: &Summary) -> String {
    let most = job.coverage.domains.values().copied().max().unwrap_or(0);
    let named = job
        .coverage
        .domains
        .iter()
        .rev()
        .map(|(domain, &nodes)| match nodes == most {
            true => domain.clone(),
            false => format!("{domain} (on {nodes} of {most} nodes)"),
        });
    cost::coverage_of(&Vec::from_iter(named))
}

/// Mean power in each column, from 0 up. Where there are no samples there is nothing.
fn plot(job: &Summary) -> Option<String> {
    let (first, last) = (job.power_watts.first()?.0, job.power_watts.last()?.0);
    let gaps = job.power_watts.windows(2).map(|pair| pair[1].0 - pair[0].0);
    let step = gaps.reduce(f64::min)?;
    let slots = ((last - first) / step).round() as usize + 1;
    let width = slots.min(PLOT_WIDTH);
    let mut columns = vec![(0.0, 0.0); width];
    for &(at, watts) in &job.power_watts {
        let column =
            &mut columns[(((at - first) / step).round() as usize * width / slots).min(width - 1)];
        *column = (column.0 + watts, column.1 + 1.0);
    }
    let means = Vec::from_iter(
        columns
            .iter()
            .map(|&(sum, count)| sum / f64::max(count, 1.0)),
    );
    let top = means
        .iter()
        .copied()
        .reduce(f64::max)
        .filter(|&top| top > 0.0)?;
    let line = |row: usize| {
        let block = |mean: &f64| {
            let eighths = (mean / top * (PLOT_HEIGHT * 8) as f64).round() as usize;
            [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][eighths.saturating_sub(row * 8).min(8)]
        };
        let label = if row + 1 == PLOT_HEIGHT {
            show::watts(top)
        } else {
            String::new()
        };
        format!(
            "{label:>10} │{}\n",
            String::from_iter(means.iter().map(block)).trim_end()
        )
    };
    let lines = String::from_iter((0..PLOT_HEIGHT).rev().map(line));
    Some(format!(
        "\n{lines}{:>10} └{} {}\n",
        "0 W",
        "─".repeat(width),
        show::duration(last - first)
    ))
}
