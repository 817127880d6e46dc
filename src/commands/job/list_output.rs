//! Writes the answer of `jobwatt jobs` as a table. The page of a user's jobs shows the same table.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::list::{JobLine, JobOverview};
use super::tables::gpus_busy;
use crate::commands::terminal::{self, JOULES_IN_A_KWH, UNKNOWN, count, or_unknown};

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

pub type LineCell = fn(&JobLine) -> Option<String>;

struct TableColumn {
    title: String,
    cells: Vec<Option<String>>,
}

impl TableColumn {
    fn new(list: &JobOverview, title: &str, cell: impl Fn(&JobLine) -> Option<String>) -> Self {
        Self {
            title: title.into(),
            cells: list.jobs.iter().map(cell).collect(),
        }
    }

    /// All figures get the decimal places that give the largest three digits, so that they line up.
    /// `is_partial` says where a part of the figure is unknown.
    fn of_figures(
        list: &JobOverview,
        title: &str,
        figure: fn(&JobLine) -> Option<f64>,
        is_partial: fn(&JobLine) -> bool,
    ) -> Self {
        let largest = list
            .jobs
            .iter()
            .filter_map(figure)
            .map(f64::abs)
            .reduce(f64::max);
        let magnitude = largest
            .filter(|&it| it > 0.0)
            .map_or(0.0, f64::log10)
            .floor();
        let places = (2.0 - magnitude).clamp(3.0, 9.0) as usize;
        Self::new(list, title, |line| {
            let value = figure(line)?;
            Some(
                match value > 0.0 && terminal::rounded(value, places) == 0.0 && !is_partial(line) {
                    true => format!(
                        "<{}",
                        terminal::decimal(0.1_f64.powi(places as i32), places)
                    ),
                    false => {
                        terminal::at_least_if(is_partial(line), terminal::decimal(value, places))
                    }
                },
            )
        })
    }

    fn if_any_is_known(self) -> Option<Self> {
        self.cells.iter().any(Option::is_some).then_some(self)
    }

    fn if_it_varies(self) -> Option<Self> {
        (self.cells.windows(2).any(|pair| pair[0] != pair[1])).then_some(self)
    }
}

impl JobTable {
    pub fn of(list: &JobOverview) -> Self {
        let column = |title, cell: LineCell| TableColumn::new(list, title, cell);
        let figures = |title, figure| TableColumn::of_figures(list, title, figure, |_| false);
        let assumed = &list.assumptions;
        let has_price = assumed.price_per_kwh.is_some() || assumed.price_file.is_some();
        let has_carbon = assumed.carbon_grams_per_kwh.is_some() || assumed.carbon_file.is_some();
        let has_gpus = list
            .jobs
            .iter()
            .any(|line| gpus_busy(&line.figures).is_some());
        let cost_title = assumed.with_currency("Cost".into());
        let texts = [
            Some(column("Job", |line| Some(id(line)))),
            column("Cluster", |line| line.cluster.clone()).if_it_varies(),
            column("Name", name).if_any_is_known(),
            column("User", |line| line.labels.user.clone()).if_it_varies(),
            column("Account", |line| line.labels.account.clone()).if_it_varies(),
            Some(column("State", |line| Some(state(line)))),
            Some(column("Start", |line| minute(line.start_time?))),
        ];
        let text_columns = texts.iter().flatten().count();
        let figures = [
            Some(column("Elapsed", |line| {
                line.figures.elapsed_seconds.map(terminal::duration)
            })),
            Some(figures("kWh", |line| line.figures.energy_kwh)),
            Some(TableColumn::of_figures(list, "Wasted", waste_kwh, |line| {
                line.figures.resources.waste.waste_is_partial
            })),
            has_price.then(|| figures(&cost_title, |line| line.cost.cost)),
            has_carbon.then(|| figures("kg CO2e", |line| line.cost.carbon_kg)),
            Some(column("CPUs busy", |line| {
                line.figures.cpu_efficiency.map(terminal::percent)
            })),
            has_gpus.then(|| {
                column("GPUs busy", |line| {
                    gpus_busy(&line.figures).or(Some("-".into()))
                })
            }),
            column("Memory used", memory).if_any_is_known(),
        ];
        let columns = Vec::from_iter(texts.into_iter().chain(figures).flatten());
        let row = |index: usize| {
            Vec::from_iter(
                columns
                    .iter()
                    .map(|it| it.cells[index].clone().unwrap_or(UNKNOWN.into())),
            )
        };
        Self {
            titles: columns.iter().map(|column| column.title.clone()).collect(),
            text_columns,
            rows: (0..list.jobs.len()).map(row).collect(),
        }
    }
}

pub fn waste_kwh(line: &JobLine) -> Option<f64> {
    Some(line.figures.resources.waste.waste_joules? / JOULES_IN_A_KWH)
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
pub fn state(line: &JobLine) -> String {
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
    // These names have no column if every line has the same.
    let shared = |words: &str, name: fn(&JobLine) -> Option<&String>| match Vec::from_iter(
        BTreeSet::from_iter(list.jobs.iter().map(name)),
    )[..]
    {
        [Some(name)] => format!(" {words} {name}"),
        _ => String::new(),
    };
    let owner = shared("of", |line| line.labels.user.as_ref())
        + &shared("in", |line| line.labels.account.as_ref());
    let lines = [
        Some(match list.jobs.is_empty() {
            true => format!("No jobs were found {period}."),
            false => format!("These jobs{owner} ran at some time {period}."),
        }),
        (!list.jobs.is_empty())
            .then(|| "Wasted is the kWh of CPUs and GPUs that were held and idle.".into()),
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
