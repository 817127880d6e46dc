//! Writes the tables of `jobwatt job`: those of a job's steps, nodes and parts, and the list of a
//! node's jobs. A figure that is approximate or an estimate has a `~` before it.

use super::figures::UsageFigures;
use super::summary::{JobSummary, NamedFigures};
use crate::commands::terminal::{self, UNKNOWN, or_unknown};

pub const ENERGY: &str = "kWh";
pub const ON_GPUS: &str = "On GPUs";
const GPUS_USED: &str = "GPUs used";
const GPUS_BUSY: &str = "GPUs busy";

/// A column's title, and the function that gives its cell if the figure is known.
type FigureColumn = (&'static str, fn(&UsageFigures) -> Option<String>);

const COLUMNS: [FigureColumn; 13] = [
    ("Elapsed", |row| {
        Some(marked_if_approximate(
            row,
            terminal::duration(row.elapsed_seconds?),
        ))
    }),
    (ENERGY, |row| {
        row.energy_joules.map(terminal::kilowatt_hours)
    }),
    (ON_GPUS, |row| gpu_energy(row, terminal::kilowatt_hours)),
    ("Wasted", wasted_kwh),
    ("Whole node", |row| {
        let kwh = terminal::kilowatt_hours(row.whole_node_estimate_joules?);
        Some(format!("~{kwh}"))
    }),
    ("Average", |row| {
        Some(marked_if_approximate(
            row,
            terminal::watts(row.average_watts?),
        ))
    }),
    ("Peak", |row| row.peak_watts.map(terminal::watts)),
    ("CPU time", |row| row.cpu_seconds.map(terminal::duration)),
    ("Efficiency", |row| {
        Some(marked_if_approximate(
            row,
            terminal::percent(row.cpu_efficiency?),
        ))
    }),
    ("Clock", |row| row.frequency_hertz.map(terminal::gigahertz)),
    (GPUS_USED, |row| {
        let gpus = Some(row.resources.gpus).filter(|gpus| gpus.has_any())?;
        let of_held = gpus.held.map(|held| format!(" of {held}"));
        Some(or_unknown(gpus.used, |used| used.to_string()) + &of_held.unwrap_or_default())
    }),
    (GPUS_BUSY, gpus_busy),
    ("Memory", |row| {
        let share = (row.resources.memory_share()).map(|share| format!(" ({:.0}%)", share * 100.0));
        Some(bytes(row.resources.memory_peak_bytes?) + &share.unwrap_or_default())
    }),
];

/// `None` if the row has had nothing to do with GPUs.
pub fn gpu_energy(row: &UsageFigures, show: impl FnOnce(f64) -> String) -> Option<String> {
    let joules = row.gpu_joules();
    (joules.is_some() || row.gpu_unmeasured_seconds > 0.0).then(|| or_unknown(joules, show))
}

pub fn wasted_kwh(row: &UsageFigures) -> Option<String> {
    let waste = &row.resources.waste;
    let kwh = terminal::kilowatt_hours(waste.waste_joules?);
    Some(terminal::at_least_if(waste.waste_is_partial, kwh))
}

/// `None` if the row is not known to have had GPUs.
pub fn gpus_busy(row: &UsageFigures) -> Option<String> {
    let resources = &row.resources;
    (resources.gpus.has_any()).then(|| or_unknown(resources.gpu_busy, terminal::percent))
}

/// The units are powers of 1,024, as in Slurm's `--mem`.
pub fn bytes(bytes: u64) -> String {
    let mebibytes = bytes as f64 / f64::from(1 << 20);
    match mebibytes < 1_024.0 {
        true => format!("{} MiB", terminal::decimal(mebibytes, 1)),
        false => format!("{} GiB", terminal::decimal(mebibytes / 1_024.0, 1)),
    }
}

/// Puts a `~` before the text if the row is a step whose elapsed time was not recorded, and was
/// worked out from its energy and mean power.
fn marked_if_approximate(row: &UsageFigures, text: String) -> String {
    match row.approximate {
        true => format!("~{text}"),
        false => text,
    }
}

/// Each row has some names, under `name_titles`, and then its figures. A column that is unknown in
/// every row is left out, unless it is the energy.
fn figures_table(name_titles: &[&str], rows: &[(Vec<String>, &UsageFigures)]) -> String {
    let is_shown = |(title, cell): &FigureColumn| {
        let is_known = |figures: &UsageFigures| match *title {
            GPUS_BUSY => figures.resources.gpu_busy.is_some(),
            _ => cell(figures).is_some(),
        };
        *title == ENERGY || rows.iter().any(|(_, figures)| is_known(figures))
    };
    let columns = Vec::from_iter(COLUMNS.into_iter().filter(is_shown));
    let titles = columns.iter().map(|&(title, _)| title);
    let header = Vec::from_iter(name_titles.iter().copied().chain(titles));
    let line = |(names, figures): &(Vec<String>, &UsageFigures)| {
        let cells = columns.iter().map(|&(title, cell)| {
            // Most steps use no GPU, which is not the same as unknown.
            let missing = if [ON_GPUS, GPUS_USED, GPUS_BUSY].contains(&title) {
                "-"
            } else {
                UNKNOWN
            };
            cell(figures).unwrap_or_else(|| missing.into())
        });
        names.iter().cloned().chain(cells).collect()
    };
    terminal::table(&header, name_titles.len(), rows.iter().map(line))
}

/// The table of steps, nodes or jobs after a blank line, or nothing if there are no rows.
pub fn section<'a>(title: &str, rows: impl IntoIterator<Item = &'a NamedFigures>) -> String {
    let rows = Vec::from_iter((rows.into_iter()).map(|row| (vec![row.name.clone()], &row.figures)));
    match rows.is_empty() {
        true => String::new(),
        false => format!("\n{}", figures_table(&[title], &rows)),
    }
}

/// One line for each job. A `*` after the id marks a job that has warnings.
pub fn list(jobs: &[JobSummary]) -> String {
    let rows = jobs.iter().map(|job| {
        let state = if job.running { "running" } else { "ended" };
        let mark = if job.warnings.is_empty() { "" } else { "*" };
        (
            vec![format!("{}{mark}", job.job_id), state.into()],
            &job.total,
        )
    });
    figures_table(&["Job", "State"], &Vec::from_iter(rows))
}

/// The note that ends a list: that it has no jobs, or how many of them are marked `*`.
pub fn end_of_list(jobs: usize, jobs_with_warnings: usize) -> String {
    match (jobs, jobs_with_warnings) {
        (0, _) => "There are no jobs.\n".into(),
        (_, 0) => String::new(),
        _ => terminal::warnings(&[format!(
            "The figures of {} marked * are incomplete or estimated. `jobwatt job ID` says why.",
            terminal::count(jobs_with_warnings, "job")
        )]),
    }
}
