//! Reads and checks the period that `jobwatt report` covers, from `--from` and `--to`. All times
//! are Unix seconds. A time that is written without an offset is local time, as for sacct.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use crate::query::TimeRange;

const WEEK_SECONDS: i64 = 7 * 86_400;
const MAX_PERIOD_SECONDS: i64 = 5 * 366 * 86_400;

fn in_local_time(time: DateTime) -> Option<Timestamp> {
    Some(time.to_zoned_datetime(TimeZone::system()).ok()?.timestamp())
}

/// Parses a time, or `now`. A year, a month or a day stands for its start.
pub fn parse_time(text: &str) -> Result<i64, String> {
    let text = text.trim();
    let local = |text: &str| in_local_time(text.parse().ok()?);
    let parsed = if text.eq_ignore_ascii_case("now") {
        Some(Timestamp::now())
    } else if text.len() == "2026".len() {
        local(&format!("{text}-01-01"))
    } else if text.len() == "2026-11".len() {
        local(&format!("{text}-01"))
    } else {
        text.parse().ok().or_else(|| local(text))
    };
    let seconds = parsed.map(Timestamp::as_second);
    seconds.filter(|&seconds| seconds >= 0).ok_or_else(|| {
        "give a year, a month, a day or a time, as 2026, 2026-11, 2026-11-30, 2026-11-30T18:00 or now".into()
    })
}

/// The calendar month before the one that `now` is in.
fn last_month(now: i64) -> Option<TimeRange> {
    let now = Timestamp::from_second(now).ok()?;
    let this_month = now
        .to_zoned_datetime(TimeZone::system())
        .date()
        .first_of_month();
    let start_of = |day: Date| Some(in_local_time(day.into())?.as_second());
    Some(TimeRange {
        from: start_of(this_month.checked_sub(1.month()).ok()?)?,
        to: start_of(this_month)?,
    })
}

/// The period that `--from` and `--to` give, once it has been checked.
pub fn of_report(from: Option<i64>, to: Option<i64>, now: i64) -> Result<TimeRange, &'static str> {
    let period = match (from, to) {
        (Some(from), to) => TimeRange {
            from,
            to: to.unwrap_or(now),
        },
        (None, None) => last_month(now).ok_or("cannot tell which month it is. Give --from")?,
        (None, Some(_)) => return Err("give --from with --to"),
    };
    check(period, now).map(|()| period)
}

/// The same for `jobwatt jobs`, whose default is the week up to `to`.
pub fn of_job_list(
    from: Option<i64>,
    to: Option<i64>,
    now: i64,
) -> Result<TimeRange, &'static str> {
    // A job that began in the present second is included.
    let to = to.unwrap_or(now + 1);
    let period = TimeRange {
        from: from.unwrap_or((to.min(now) - WEEK_SECONDS).max(0)),
        to,
    };
    check(period, now + 1).map(|()| period)
}

/// Refuses a period if its part up to `now` is empty, or longer than five years.
fn check(period: TimeRange, now: i64) -> Result<(), &'static str> {
    match period.to.min(now) - period.from {
        _ if period.from >= now => Err("--from is in the future"),
        ..=0 => Err(
            "--to must be after --from. A period ends where --to begins: November is --from 2026-11 --to 2026-12",
        ),
        seconds if seconds > MAX_PERIOD_SECONDS => {
            Err("a period is at most five years. Ask for several, which add up")
        }
        _ => Ok(()),
    }
}
