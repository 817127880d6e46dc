//! Chooses the columns that have each row's start, its end and its value.

use std::collections::BTreeSet;

use anyhow::{Error, Result, anyhow, bail, ensure};

use super::options::{RateFileOptions, RateKind};
use super::table::CsvTable;
use super::words::{choices, has_word, quoted, words};
use super::written_time::TimeCell;
use super::{number, unit};

const START_WORDS: [&str; 9] = [
    "start",
    "from",
    "begin",
    "beginning",
    "von",
    "anfang",
    "beginn",
    "début",
    "fra",
];
const END_WORDS: [&str; 9] = [
    "end", "to", "until", "till", "ending", "bis", "ende", "fin", "til",
];
const PRICE_WORDS: [&str; 8] = [
    "price", "prices", "tariff", "preis", "prix", "pris", "prijs", "precio",
];

pub struct RateColumns {
    /// The column of dates, if the times are only times of day.
    pub date: Option<usize>,
    /// Its cells may have the end too.
    pub start: usize,
    pub end: Option<usize>,
    pub value: usize,
    /// The column in which [`RateFileOptions::rows`] looks.
    pub filter: Option<usize>,
}

/// A column whose first cells are times.
struct TimeColumn {
    index: usize,
    has_date: bool,
    /// Whether any is after midnight, which a spreadsheet may write as a bare date.
    has_clock: bool,
}

impl RateColumns {
    pub fn choose(table: &CsvTable, options: &RateFileOptions) -> Result<Self> {
        let times = time_columns(table);
        let is_end = |column: &&TimeColumn| has_word(&table.headings[column.index], &END_WORDS);
        let is_start = |column: &&TimeColumn| has_word(&table.headings[column.index], &START_WORDS);
        let (ends, others): (Vec<_>, Vec<_>) =
            (times.iter()).partition(|column| is_end(column) && !is_start(column));
        let (clocks, dates): (Vec<_>, Vec<_>) = others.iter().partition(|column| column.has_clock);
        let start = one_of(table, if clocks.is_empty() { &dates } else { &clocks })?;
        let ends_have_clock = ends.iter().any(|column| !column.has_date);
        let Some(start) = start.filter(|start| start.has_clock || !ends_have_clock) else {
            bail!("it has the end of each row's time, but not the start. Add a column `start`");
        };
        let date = match start.has_date {
            true => None,
            false => one_of(table, &dates)?,
        };
        let filter = options.rows.as_ref().map(|filter| {
            let all = Vec::from_iter(0..table.headings.len());
            named(table, &all, &filter.column, &options.flag("rows"))
        });
        let is_time = |index: &usize| times.iter().any(|column| column.index == *index);
        let rest = Vec::from_iter((0..table.headings.len()).filter(|index| !is_time(index)));
        Ok(Self {
            date: date.map(|column| column.index),
            start: start.index,
            end: one_of(table, &ends)?.map(|column| column.index),
            value: match &options.column {
                Some(name) => named(table, &rest, name, &options.flag("column"))?,
                None => value_column(table, &rest, options)?,
            },
            filter: filter.transpose()?,
        })
    }

    /// The text that may name the time zone.
    pub fn time_heading(&self, table: &CsvTable) -> String {
        let columns = self.date.into_iter().chain([self.start]);
        Vec::from_iter(columns.map(|column| table.headings[column].as_str())).join(" ")
    }

    /// Says that two lines disagree. If a column tells them apart, the file has several series.
    pub fn explain_conflict(
        &self,
        table: &CsvTable,
        lines: [usize; 2],
        options: &RateFileOptions,
    ) -> Error {
        let mut both = table.records().filter(|it| lines.contains(&it.line));
        let (Some(first), Some(second)) = (both.next(), both.next()) else {
            unreachable!("both lines were read from this table");
        };
        let [one, other] = [&first, &second].map(|record| quoted(record.get(self.value)));
        let conflict = format!(
            "lines {} and {} give different values for the same time, {one} and {other}",
            first.line, second.line
        );
        let labels_of = |column: usize| {
            let is_label = |cell: &str| {
                let is_count = cell.len() == 1;
                is_count || !(number::is_number(cell) || TimeCell::parse(cell).is_some())
            };
            let cells = [first.get(column), second.get(column)];
            (column != self.value && cells[0] != cells[1] && cells.into_iter().all(is_label))
                .then(|| BTreeSet::from_iter(table.records().map(|it| it.get(column).to_owned())))
                // Many numbers are more likely the hours of a day than series.
                .filter(|labels| labels.iter().filter(|it| number::is_number(it)).count() < 10)
                .map(|labels| (&table.headings[column], labels))
        };
        match (0..table.headings.len()).find_map(labels_of) {
            None => anyhow!(
                "{conflict}. Remove one of the rows, or give each its own date and time of day"
            ),
            Some((heading, labels)) => anyhow!(
                "{conflict}. Remove one of the rows, or choose a series with {}:{}",
                options.flag("rows"),
                choices(labels.iter().map(|label| format!("{heading}={label}")))
            ),
        }
    }
}

fn time_columns(table: &CsvTable) -> Vec<TimeColumn> {
    let column = |index: usize| {
        let cells = table.sample.iter().map(|record| record.get(index));
        let filled = cells.filter(|cell| cell.contains(char::is_numeric));
        let times = Vec::from_iter(filled.clone().filter_map(TimeCell::parse));
        (!times.is_empty() && times.len() * 2 >= filled.count()).then(|| TimeColumn {
            index,
            has_date: times.iter().any(|time| time.start.has_date()),
            has_clock: (times.iter()).any(|time| time.start.clock > 0 || !time.start.has_date()),
        })
    };
    (0..table.headings.len()).filter_map(column).collect()
}

/// Of several columns that could have the start, or the end, the one that says so. Of a time that
/// is given both locally and in UTC, it is the one in UTC.
fn one_of<'a>(table: &CsvTable, columns: &[&'a TimeColumn]) -> Result<Option<&'a TimeColumn>> {
    let heading = |column: &TimeColumn| &table.headings[column.index];
    let mut left = columns.to_vec();
    for wanted in [&START_WORDS[..], &["utc", "gmt"]] {
        if left.iter().any(|column| has_word(heading(column), wanted)) {
            left.retain(|column| has_word(heading(column), wanted));
        }
    }
    ensure!(
        left.len() <= 1,
        "it has several columns of times. Change the headings of those that count to `start` and `end`:{}",
        choices(left.iter().map(|column| heading(column)))
    );
    Ok(left.pop())
}

/// The column with this heading, this number, or else this part of a heading.
fn named(table: &CsvTable, columns: &[usize], name: &str, flag: &str) -> Result<usize> {
    let plain = |text: &str| words(text).join(" ");
    let wanted = plain(name);
    let tests: [&dyn Fn(usize) -> bool; 3] = [
        &|column| plain(&table.headings[column]) == wanted,
        &|column| name.parse() == Ok(column + 1),
        &|column| plain(&table.headings[column]).contains(&wanted),
    ];
    let matches = tests.map(|test| Vec::from_iter(columns.iter().copied().filter(|&it| test(it))));
    let list = |columns: &[usize]| choices(columns.iter().map(|&it| &table.headings[it]));
    let name = quoted(name);
    match matches.iter().find(|found| !found.is_empty()) {
        Some(found) if found.len() == 1 => Ok(found[0]),
        Some(found) => bail!(
            "{flag} {name} fits several columns. Give more of the heading, or the column's number:{}",
            list(found)
        ),
        None => bail!("{flag} {name} is none of its columns:{}", list(columns)),
    }
}

/// The only column of numbers, or the only one whose heading says that it has this kind of rate.
fn value_column(table: &CsvTable, columns: &[usize], options: &RateFileOptions) -> Result<usize> {
    let mut without_numbers = columns.to_vec();
    for record in table.records() {
        without_numbers.retain(|&column| !number::is_number(record.get(column)));
    }
    let is_rate = |column: &usize| {
        let heading = &table.headings[*column];
        unit::is_in_heading(heading, options.kind)
            || match options.kind {
                RateKind::Price => has_word(heading, &PRICE_WORDS),
                RateKind::Carbon => {
                    has_word(heading, &["intensity"])
                        || matches!(&*words(heading).concat(), "carbon" | "co2" | "co2e")
                }
            }
    };
    let has_numbers = |column: &usize| without_numbers.binary_search(column).is_err();
    let numbers = Vec::from_iter(columns.iter().copied().filter(has_numbers));
    let rates = Vec::from_iter(columns.iter().copied().filter(is_rate));
    let both = Vec::from_iter(rates.iter().copied().filter(has_numbers));
    let candidates = match (&both[..], &numbers[..], &rates[..]) {
        (&[column], _, _) | (_, &[column], []) | (_, [], &[column]) => return Ok(column),
        (_, [], _) => bail!("none of its columns has numbers"),
        ([], _, _) => columns,
        _ => &numbers,
    };
    bail!(
        "it has several columns of values. Give {} with one of these, or a part of it:{}",
        options.flag("column"),
        choices(candidates.iter().map(|&column| &table.headings[column]))
    )
}
