//! The time that a report covers, and its slices.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use crate::query::prometheus::Span;

const LONGEST: i64 = 5 * 366 * 86_400;

/// Unix seconds. Without an offset it is local time, as for sacct.
pub fn moment(text: &str) -> Result<i64, String> {
    let text = text.trim();
    let local = |time: DateTime| Some(time.to_zoned_datetime(TimeZone::system()).ok()?.timestamp());
    let parsed = match text.len() {
        _ if text.eq_ignore_ascii_case("now") => Some(Timestamp::now()),
        4 => format!("{text}-01-01").parse().ok().and_then(local),
        7 => format!("{text}-01").parse().ok().and_then(local),
        _ => text.parse().ok().or_else(|| local(text.parse().ok()?)),
    };
    (parsed
        .map(Timestamp::as_second)
        .filter(|&second| second >= 0))
    .ok_or_else(|| {
        "give a year, a month, a day or a time, as 2026, 2026-11, 2026-11-30, 2026-11-30T18:00 or now".into()
    })
}

/// The calendar month before this one.
pub fn last_month(now: i64) -> Option<Span> {
    let today = Timestamp::from_second(now)
        .ok()?
        .to_zoned_datetime(TimeZone::system())
        .date();
    let start = |day: Date| {
        Some(
            day.to_zoned_datetime(TimeZone::system())
                .ok()?
                .timestamp()
                .as_second(),
        )
    };
    Some(Span {
        from: start(today.first_of_month().checked_sub(1.month()).ok()?)?,
        to: start(today.first_of_month())?,
    })
}

pub fn check(period: Span, now: i64) -> Result<(), &'static str> {
    match period.to.min(now) - period.from {
        _ if period.from >= now => Err("--from is in the future"),
        ..=0 => Err(
            "--to must be after --from. A period ends where --to begins: November is --from 2026-11 --to 2026-12",
        ),
        length if length > LONGEST => {
            Err("a report covers at most five years. Make several, which add up")
        }
        _ => Ok(()),
    }
}

/// They end at multiples of their length, so that reports on parts of a period ask what the whole does.
pub fn slices(period: Span, length: i64) -> Vec<Span> {
    let starts = (period.from / length * length..period.to).step_by(length as usize);
    let slice = |start: i64| Span {
        from: start.max(period.from),
        to: (start + length).min(period.to),
    };
    starts.map(slice).collect()
}
