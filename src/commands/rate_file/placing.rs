//! Turns the rows' written times into Unix seconds, in a given time zone.
//!
//! *Wall seconds* count a date and a time of day from 1970 as if they were in UTC. Where summer
//! time begins they have no Unix time, and where it ends an hour of them has two.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use jiff::civil::date;
use jiff::tz::{AmbiguousOffset, Offset};

use super::options::DateOrder;
use super::rows::WrittenRow;
use super::written_time::{SECONDS_IN_A_DAY, WrittenTime, ZoneSuffix};
use super::zone::NamedZone;

const HOUR: i64 = 3_600;

pub struct PlacedRow {
    /// Its index among the written rows.
    pub index: usize,
    pub line: usize,
    pub from: i64,
    pub to: Option<i64>,
    /// The seconds by which the start was written ahead of UTC.
    pub offset: i64,
}

/// A row's start, before the order of the rows has been used.
struct WrittenStart<'a> {
    index: usize,
    row: &'a WrittenRow,
    wall: i64,
    /// The Unix times that it can be, earliest first.
    readings: Vec<i64>,
}

pub fn timestamp(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).expect("written dates are from 1970 to 2200")
}

pub fn offset_at(zone: &NamedZone, seconds: i64) -> i64 {
    zone.rules.to_offset(timestamp(seconds)).seconds().into()
}

fn wall_seconds(time: &WrittenTime, order: DateOrder) -> Option<i64> {
    let midnight = time.dates[order as usize]?.duration_since(date(1970, 1, 1));
    Some(midnight.as_secs() + time.clock)
}

/// The Unix times at which the zone's clocks show `wall`, and that fit the suffix.
fn readings(wall: i64, suffix: &Option<ZoneSuffix>, zone: &NamedZone) -> Vec<i64> {
    if let Some(ZoneSuffix::Offset(offset)) = suffix {
        return vec![wall - offset];
    }
    let written = Offset::UTC.to_datetime(timestamp(wall));
    let offsets = match zone.rules.to_ambiguous_timestamp(written).offset() {
        AmbiguousOffset::Unambiguous { offset } => vec![offset],
        AmbiguousOffset::Fold { before, after } => vec![before, after],
        AmbiguousOffset::Gap { .. } => Vec::new(),
    };
    let mut times = Vec::from_iter(offsets.iter().map(|it| wall - i64::from(it.seconds())));
    if let Some(ZoneSuffix::Abbreviation(name)) = suffix {
        times.retain(|&time| zone.rules.to_offset_info(timestamp(time)).abbreviation() == &**name);
    }
    times
}

/// A row in the repeated hour is left out if nothing tells which of the two it is for.
pub fn in_zone(
    rows: &[WrittenRow],
    order: DateOrder,
    zone: &NamedZone,
    flag: &str,
) -> Result<Vec<PlacedRow>> {
    let mut starts = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let wall = wall_seconds(&row.time.start, order).expect("the order fits every date");
        let readings = readings(wall, &row.time.start.suffix, zone);
        // Some publishers have an empty row for the hour that is skipped.
        ensure!(
            !readings.is_empty() || row.value.is_none(),
            "line {} has a time that the clocks of {} never show. Give the right zone with {flag}",
            row.line,
            zone.name
        );
        starts.push(WrittenStart {
            index,
            row,
            wall,
            readings,
        });
    }
    let directions = (starts.windows(2)).map(|pair| (pair[1].wall - pair[0].wall).signum());
    if directions.sum::<i64>() < 0 {
        starts.reverse();
    }
    let is_repeated = |start: &WrittenStart| start.readings.len() == 2;
    let in_one_repeated_hour = |one: &WrittenStart, next: &WrittenStart| {
        is_repeated(one) && is_repeated(next) && one.wall.abs_diff(next.wall) < HOUR as u64
    };
    let mut placed = Vec::new();
    for group in starts.chunk_by(in_one_repeated_hour) {
        let passes = match is_repeated(&group[0]) {
            true => passes(group),
            false => vec![0],
        };
        for (start, pass) in group.iter().zip(passes) {
            let Some(&from) = start.readings.get(pass) else {
                continue;
            };
            let end = start.row.time.end.as_ref();
            let to = end.map(|end| end_of(start, from, end, order, zone));
            if let (Some(None), Some(_)) = (to, &start.row.value) {
                bail!(
                    "line {} does not end after it starts. A row ends where the next begins",
                    start.row.line
                );
            }
            placed.push(PlacedRow {
                index: start.index,
                line: start.row.line,
                from,
                to: to.map(|to| to.unwrap_or(from)),
                offset: start.wall - from,
            });
        }
    }
    Ok(placed)
}

/// For the rows of a repeated hour, 0 for each that is in its first pass and 1 for each in its
/// second. The list is empty if the hour is there only once.
fn passes(group: &[WrittenStart]) -> Vec<usize> {
    let goes_back = |&at: &usize| group[at].wall <= group[at - 1].wall;
    let mut turns = Vec::from_iter((1..group.len()).filter(goes_back));
    let is_copy = |at: usize| {
        group[at].wall == group[at - 1].wall && group[at].row.value == group[at - 1].row.value
    };
    // A table that was sorted by time has the two rows of each time together.
    let is_pair = |same: &[WrittenStart]| same.len() == 2;
    let is_sorted = group.is_sorted_by_key(|start| start.wall);
    if is_sorted && group.chunk_by(|a, b| a.wall == b.wall).all(is_pair) {
        return Vec::from_iter((0..group.len()).map(|at| at % 2));
    }
    turns.retain(|&at| !is_copy(at));
    match turns[..] {
        [] => Vec::new(),
        [turn] => Vec::from_iter((0..group.len()).map(|at| usize::from(at >= turn))),
        // There are more than two rows for a time, which will be named as a conflict.
        _ => vec![0; group.len()],
    }
}

/// The earliest time after `from` that the written end can mean.
fn end_of(
    start: &WrittenStart,
    from: i64,
    end: &WrittenTime,
    order: DateOrder,
    zone: &NamedZone,
) -> Option<i64> {
    let by_clock = (end.clock - start.row.time.start.clock).rem_euclid(SECONDS_IN_A_DAY);
    let walls = match wall_seconds(end, order) {
        Some(wall) => vec![wall],
        None => {
            Vec::from_iter((-1..=1).map(|days| start.wall + by_clock + days * SECONDS_IN_A_DAY))
        }
    };
    let suffix = match (&end.suffix, &start.row.time.start.suffix) {
        (None, offset @ Some(ZoneSuffix::Offset(_))) if !end.has_date() => offset,
        (own, _) => own,
    };
    let mut ends = Vec::from_iter(walls.iter().flat_map(|&wall| readings(wall, suffix, zone)));
    // Publishers write the end of the last row before a change of the clocks as if there were no
    // change, and one puts it on the day before.
    let is_before_change = offset_at(zone, from) != offset_at(zone, from + by_clock);
    let is_near = |wall: &i64| (-SECONDS_IN_A_DAY..=HOUR).contains(&(wall - start.wall));
    let has_offset = matches!(suffix, Some(ZoneSuffix::Offset(_)));
    if is_before_change && by_clock <= HOUR && walls.iter().any(is_near) && !has_offset {
        ends.push(from + by_clock);
    }
    let to = ends.into_iter().filter(|&to| to > from).min()?;
    // An end such as 00:59 or 00:59:59 is the last minute or second that belongs to the row.
    Some(match to.rem_euclid(900) {
        840 if to - from > 60 => to + 60,
        899 => to + 1,
        _ => to,
    })
}
