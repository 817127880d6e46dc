//! Works out how long each row's value holds, and joins the rows into a table without overlaps.
//!
//! A row that has no end does not simply last until the next one, since that would fill a gap. It
//! lasts as long as the file's rows do: some minutes, an hour, a day or a month.

use anyhow::{Result, bail};
use jiff::tz::Offset;
use jiff::{Span, ToSpan};

use super::placing::{PlacedRow, timestamp};
use super::written_time::SECONDS_IN_A_DAY;
use super::zone::PlacedRows;
use crate::model::{RateRow, RateTable};

const HOUR: i64 = 3_600;
/// The lengths that rows without an end can have, in seconds, apart from days and months.
const LENGTHS: [i64; 6] = [60, 300, 600, 900, 1_800, HOUR];
/// Rows that are further apart than others of their file could be shorter rows with some missing.
/// They count as longer only if they go on for half a day, or if the file begins with several.
const SECONDS_TO_BE_LONGER: i64 = 12 * HOUR;
const FIRST_ROWS_TO_BE_LONGER: usize = 3;

/// A row that has a value, and its line.
pub type RateOnLine = (RateRow, usize);

/// `rates` has the value of each written row. Those without one still show how long rows are.
pub fn of_rows(placed: &PlacedRows, rates: &[Option<f64>]) -> Result<Vec<RateOnLine>> {
    let mut starts = Vec::from_iter(placed.rows.iter().filter(|row| row.to.is_none()));
    starts.sort_by_key(|row| row.from);
    starts.dedup_by_key(|row| row.from);
    let ends = match starts[..] {
        [] => Vec::new(),
        _ => match calendar_ends(&starts, placed).or_else(|| clock_ends(&starts)) {
            Some(ends) => ends,
            None => bail!(
                "it does not say how long each value holds, from line {} on. Add a column `end`, or have a row for each quarter hour, half hour, hour, day or month",
                starts[0].line
            ),
        },
    };
    let span = |row: &PlacedRow| {
        let (from, value) = (row.from, rates[row.index]?);
        let to = (row.to).unwrap_or_else(|| ends[starts.partition_point(|it| it.from < from)]);
        Some((RateRow { from, to, value }, row.line))
    };
    Ok(placed.rows.iter().filter_map(span).collect())
}

/// The ends of rows that are days or months, if they are.
fn calendar_ends(starts: &[&PlacedRow], placed: &PlacedRows) -> Option<Vec<i64>> {
    let wall = |row: &PlacedRow| row.from + row.offset;
    let date = |row: &PlacedRow| Offset::UTC.to_datetime(timestamp(wall(row))).date();
    if starts.iter().any(|row| wall(row) % SECONDS_IN_A_DAY != 0) {
        return None;
    }
    let length: Span = match starts.iter().all(|row| date(row).day() == 1) {
        true => 1.month(),
        false => 1.day(),
    };
    let (mut ends, mut any_meet) = (Vec::new(), false);
    for (at, row) in starts.iter().enumerate() {
        let last = date(row).checked_add(length).ok()?;
        let next = starts.get(at + 1).filter(|next| date(next) == last);
        any_meet |= next.is_some();
        ends.push(match (next, &placed.zone) {
            (Some(next), _) => next.from,
            (None, Some(zone)) => (zone.rules.to_timestamp(last.into()).ok()?).as_second(),
            (None, None) => row.from + last.duration_since(date(row)).as_secs(),
        });
    }
    any_meet.then_some(ends)
}

/// The ends of rows that are an hour or a part of one, if they are.
fn clock_ends(starts: &[&PlacedRow]) -> Option<Vec<i64>> {
    let mut steps = Vec::from_iter(starts.windows(2).map(|pair| pair[1].from - pair[0].from));
    let shortest = steps.iter().copied().min()?;
    if !LENGTHS.contains(&shortest) || steps.iter().any(|step| step % shortest != 0) {
        return None;
    }
    // The last row goes with those before it.
    steps.push(0);
    let mut lengths = vec![shortest; starts.len()];
    for length in LENGTHS.into_iter().filter(|&length| length > shortest) {
        let mut first = 0;
        for stretch in steps.chunk_by(|a, b| a % length == 0 && b % length == 0) {
            let rows = stretch.iter().filter(|&&step| step == length).count();
            if rows as i64 * length >= SECONDS_TO_BE_LONGER
                || (first == 0 && rows >= FIRST_ROWS_TO_BE_LONGER)
            {
                lengths[first..first + stretch.len()].fill(length);
            }
            first += stretch.len();
        }
    }
    Some(Vec::from_iter(
        (starts.iter().zip(lengths)).map(|(row, length)| row.from + length),
    ))
}

/// Rows may overlap where they agree. The error has the lines of two that do not.
pub fn into_table(mut spans: Vec<RateOnLine>) -> Result<RateTable, [usize; 2]> {
    spans.sort_by_key(|(row, _)| row.from);
    let (mut rows, mut last_line) = (Vec::<RateRow>::new(), 0);
    for (mut row, line) in spans {
        if let Some(last) = rows.last().filter(|last| last.to > row.from) {
            if last.value != row.value {
                return Err([last_line, line]);
            }
            row.from = last.to;
        }
        if row.from < row.to {
            rows.push(row);
            last_line = line;
        }
    }
    Ok(RateTable(rows))
}
