//! Takes each row's times and value from the table's records, and passes over the other records.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use super::columns::RateColumns;
use super::number;
use super::options::RateFileOptions;
use super::table::{CsvRecord, CsvTable};
use super::words::{choices, quoted, words};
use super::written_time::{self, TimeCell};

/// A row as the file has it. What it means depends on the other rows.
pub struct WrittenRow {
    pub line: usize,
    /// Its start has a date.
    pub time: TimeCell,
    /// `None` if it is missing.
    pub value: Option<String>,
}

pub fn read(
    table: &CsvTable,
    columns: &RateColumns,
    options: &RateFileOptions,
) -> Result<Vec<WrittenRow>> {
    let (mut rows, mut other_series) = (Vec::new(), BTreeSet::new());
    let heading = &table.headings[columns.value];
    for record in table.records() {
        let (line, value) = (record.line, record.get(columns.value));
        let is_heading = |column| words(record.get(column)) == words(&table.headings[column]);
        let time = match time_of(&record, columns) {
            Ok(time) => time,
            // Where files were joined, a header with another zone or unit must not be passed over.
            Err(_) if is_heading(columns.start) && is_heading(columns.value) => continue,
            Err(_) if is_heading(columns.start) || is_heading(columns.value) => bail!(
                "line {line} is a header that differs from the first. Join only files with the same columns"
            ),
            // These are a note and a total.
            Err(_) if number::is_missing(value) => continue,
            Err(text) if number::is_number(value) && !text.contains(char::is_numeric) => continue,
            Err(text) => bail!(
                "line {line}: {} is not a time. {}",
                quoted(&text),
                written_time::ADVICE
            ),
        };
        ensure!(
            record.width() <= table.headings.len(),
            "line {line} has more cells than the header. If its numbers have commas, put them in quotes, or separate the cells with semicolons"
        );
        if let (Some(column), Some(filter)) = (columns.filter, &options.rows)
            && record.get(column).to_lowercase() != filter.value.to_lowercase()
        {
            other_series.insert(record.get(column).to_owned());
            continue;
        }
        let value = (!number::is_missing(value)).then(|| value.to_owned());
        rows.push(WrittenRow { line, time, value });
    }
    ensure!(
        !rows.is_empty() || other_series.is_empty(),
        "no row has the value that {} asks for. That column has:{}",
        options.flag("rows"),
        choices(other_series)
    );
    ensure!(
        rows.iter().any(|row| row.value.is_some()),
        "no row has both a time and a value in the column {}",
        quoted(heading)
    );
    Ok(rows)
}

/// The error is the text that is not a time.
fn time_of(record: &CsvRecord, columns: &RateColumns) -> Result<TimeCell, String> {
    let parse = |column| TimeCell::parse(record.get(column)).ok_or(record.get(column));
    let mut time = parse(columns.start)?;
    if let Some(column) = columns.date {
        time.start.dates = parse(column)?.start.dates;
    }
    if !time.start.has_date() {
        return Err(record.get(columns.date.unwrap_or(columns.start)).into());
    }
    if let Some(column) = columns.end {
        // A row without its end cannot be passed over like a total.
        let with_start = |end| format!("{} - {end}", record.get(columns.start));
        time.end = Some(parse(column).map_err(with_start)?.start);
    }
    Ok(time)
}
