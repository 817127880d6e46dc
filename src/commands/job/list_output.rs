//! Writes the answer of `jobwatt jobs` as a table or as CSV. The page of a user's jobs shows the
//! same table.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::list::{JobLine, JobOverview};
use super::tables::{gpus_busy, wasted_kwh};
use crate::commands::csv_text::{inert_text, to_csv};
use crate::commands::terminal::{self, JOULES_IN_A_KWH, UNKNOWN, count, in_utc, or_unknown};

/// A longer id or name is cut in the table, which must fit a terminal.
const MOST_CHARACTERS: usize = 24;

pub const ASK_FOR_THE_JOB: &str = "`jobwatt job ID` says why.";

/// The cells of the table. The first is the job's id.
pub struct JobTable {
    pub titles: Vec<String>,
    /// How many columns have text. Those after them have figures.
    pub text_columns: usize,
    pub rows: Vec<Vec<String>>,
}

type LineCell = fn(&JobLine) -> Option<String>;

impl JobTable {
    pub fn of(list: &JobOverview) -> Self {
        let varies = |cell: LineCell| BTreeSet::from_iter(list.jobs.iter().map(cell)).len() > 1;
        let any_has = |cell: LineCell| list.jobs.iter().any(|line| cell(line).is_some());
        let assumed = &list.assumptions;
        let has_price = assumed.price_per_kwh.is_some() || assumed.price_file.is_some();
        let has_carbon = assumed.carbon_grams_per_kwh.is_some() || assumed.carbon_file.is_some();
        let (user, account, cluster): (LineCell, LineCell, LineCell) = (
            |line| line.labels.user.clone(),
            |line| line.labels.account.clone(),
            |line| line.cluster.clone(),
        );
        let cost_title = assumed.with_currency("Cost".into());
        let texts: [(&str, LineCell, bool); 7] = [
            ("Job", |line| Some(id(line)), true),
            ("Cluster", cluster, varies(cluster)),
            ("Name", name, any_has(name)),
            ("User", user, varies(user)),
            ("Account", account, varies(account)),
            ("State", |line| Some(state(line)), true),
            ("Start", |line| minute(line.start_time?), true),
        ];
        let figures: [(&str, LineCell, bool); 8] = [
            (
                "Elapsed",
                |line| line.figures.elapsed_seconds.map(terminal::duration),
                true,
            ),
            (
                "kWh",
                |line| line.figures.energy_joules.map(terminal::kilowatt_hours),
                true,
            ),
            ("Wasted", |line| wasted_kwh(&line.figures), true),
            (
                &cost_title,
                |line| Some(terminal::significant(line.cost.cost?, 3)),
                has_price,
            ),
            (
                "kg CO2e",
                |line| Some(terminal::significant(line.cost.carbon_kg?, 3)),
                has_carbon,
            ),
            (
                "CPUs busy",
                |line| line.figures.cpu_efficiency.map(terminal::percent),
                true,
            ),
            (
                "GPUs busy",
                |line| gpus_busy(&line.figures).or(Some("-".into())),
                any_has(|line| gpus_busy(&line.figures)),
            ),
            ("Memory used", memory, any_has(memory)),
        ];
        let columns = || {
            texts
                .iter()
                .chain(&figures)
                .filter(|(.., is_shown)| *is_shown)
        };
        let row = |line| {
            Vec::from_iter(columns().map(|(_, cell, _)| cell(line).unwrap_or(UNKNOWN.into())))
        };
        Self {
            titles: columns().map(|(title, ..)| (*title).into()).collect(),
            text_columns: texts.iter().filter(|(.., is_shown)| *is_shown).count(),
            rows: list.jobs.iter().map(row).collect(),
        }
    }
}

/// An `!` marks a line that has warnings.
fn id(line: &JobLine) -> String {
    let mark = if line.warnings.is_empty() { "" } else { " !" };
    format!("{}{mark}", shortened(&line.id))
}

fn name(line: &JobLine) -> Option<String> {
    line.labels.name.as_deref().map(shortened)
}

fn shortened(text: &str) -> String {
    match text.chars().count() > MOST_CHARACTERS {
        true => text
            .chars()
            .take(MOST_CHARACTERS - 1)
            .chain(['…'])
            .collect(),
        false => text.into(),
    }
}

/// Such as `COMPLETED`, or `10 COMPLETED, 2 FAILED` for an array.
fn state(line: &JobLine) -> String {
    let states = line
        .states
        .iter()
        .map(|(state, count)| match line.job_count() {
            1 => state.clone(),
            _ => format!("{count} {state}"),
        });
    Vec::from_iter(states).join(", ")
}

fn minute(unix_seconds: f64) -> Option<String> {
    let time = Timestamp::from_second(unix_seconds as i64).ok()?;
    Some(
        time.to_zoned_datetime(TimeZone::system())
            .strftime("%Y-%m-%d %H:%M")
            .to_string(),
    )
}

/// The peak as a share of the limit, or in bytes where there is no limit.
fn memory(line: &JobLine) -> Option<String> {
    let resources = &line.figures.resources;
    let share = resources.memory_share().map(terminal::percent);
    share.or(resources.memory_peak_bytes.map(super::tables::bytes))
}

/// The sentences under the table.
pub fn footnotes(list: &JobOverview) -> Vec<String> {
    let local = |time: &str| {
        or_unknown(time.parse::<Timestamp>().ok(), |it| {
            terminal::date(it.as_second() as f64)
        })
    };
    let period = format!("from {} to {}", local(&list.from), local(&list.to));
    let is_running = list
        .jobs
        .iter()
        .any(|line| line.states.contains_key("RUNNING"));
    let lines = [
        Some(match list.jobs.is_empty() {
            true => format!("No such job ran {period}."),
            false => format!(
                "These jobs ran at some time {period}. Wasted is the kWh of CPUs and GPUs that were held and idle."
            ),
        }),
        is_running.then(|| "A running job's figures end at the last quarter hour.".into()),
        (list
            .assumptions
            .in_words()
            .filter(|_| !list.jobs.is_empty()))
        .map(|words| format!("Assuming {words}.")),
    ];
    lines.into_iter().flatten().collect()
}

/// Says that the list has been cut, if it has.
pub fn lines_left_out(list: &JobOverview) -> Option<String> {
    let [shown, all] = [list.jobs.len(), list.matched].map(|it| terminal::decimal(it as f64, 0));
    (list.matched > list.jobs.len()).then(|| format!("These are the first {shown} of {all} lines."))
}

/// The list's own warnings, and one for all lines that have any. `advice` says where to read those.
pub fn warnings(list: &JobOverview, advice: &str) -> Vec<String> {
    let marked = list
        .jobs
        .iter()
        .filter(|line| !line.warnings.is_empty())
        .count();
    let of_lines = (marked > 0).then(|| {
        format!(
            "The figures of {} marked ! are incomplete or estimated. {advice}",
            count(marked, "job")
        )
    });
    list.warnings.iter().cloned().chain(of_lines).collect()
}

pub fn table(list: &JobOverview) -> String {
    let JobTable {
        titles,
        text_columns,
        rows,
    } = JobTable::of(list);
    let table = match rows.is_empty() {
        true => String::new(),
        false => {
            terminal::table(
                &Vec::from_iter(titles.iter().map(String::as_str)),
                text_columns,
                rows,
            ) + "\n"
        }
    };
    let left_out = lines_left_out(list).map(|note| note + " Give --limit for more.");
    let notes = footnotes(list)
        .into_iter()
        .chain(left_out)
        .map(|note| terminal::escaped(&note) + "\n");
    table + &String::from_iter(notes) + &terminal::warnings(&warnings(list, ASK_FOR_THE_JOB))
}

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
        ("waste_kwh", |line| {
            number(Some(
                line.figures.resources.waste.waste_joules? / JOULES_IN_A_KWH,
            ))
        }),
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
