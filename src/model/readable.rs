//! Formats numbers, times and lists of names for people to read, in a message or in a table.

use jiff::Timestamp;
use jiff::tz::TimeZone;

pub const UNKNOWN: &str = "unknown";

/// Makes text from outside safe to print on one line. Control characters, and characters that break
/// lines or change the direction of text, are written as escapes.
pub fn escaped(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match character.is_control() || reorders {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

pub fn or_unknown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.into(), show)
}

/// Rounds to `places` decimals. A value too large to be scaled is returned unchanged.
pub fn rounded(value: f64, places: usize) -> f64 {
    let scale = 10_f64.powi(places as i32);
    Some((value * scale).round() / scale)
        .filter(|it| it.is_finite())
        .unwrap_or(value)
}

/// Formats with `places` decimals, and commas between thousands.
pub fn decimal(value: f64, places: usize) -> String {
    // Adding 0 turns -0 into 0, for a small negative price that rounds to nothing.
    let mut text = format!("{:.places$}", rounded(value, places) + 0.0);
    let mut at = text.find('.').unwrap_or(text.len());
    while at > 3 + usize::from(text.starts_with('-')) {
        at -= 3;
        text.insert(at, ',');
    }
    text
}

/// `1 job` or `2,000 jobs`.
pub fn count(number: usize, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", decimal(number as f64, 0))
}

/// Formats a duration as Slurm does: `[DAYS-]HH:MM:SS`.
pub fn duration(seconds: f64) -> String {
    let seconds = seconds.round() as u64;
    let (days, hours, minutes) = (seconds / 86_400, seconds / 3_600 % 24, seconds / 60 % 60);
    let clock = format!("{hours:02}:{minutes:02}:{:02}", seconds % 60);
    match days {
        0 => clock,
        days => format!("{days}-{clock}"),
    }
}

/// Formats a Unix time in the local time zone.
pub fn date(unix_seconds: f64) -> String {
    or_unknown(Timestamp::from_second(unix_seconds as i64).ok(), |time| {
        let local = time.to_zoned_datetime(TimeZone::system());
        local.strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
    })
}

/// Formats a Unix time as RFC 3339, in UTC.
pub fn in_utc(unix_seconds: i64) -> String {
    or_unknown(Timestamp::from_second(unix_seconds).ok(), |time| {
        time.to_string()
    })
}

/// Lists the first five names, and says how many more there are.
pub fn first_few<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 5;
    let names = Vec::from_iter(names.into_iter().map(|name| escaped(name.as_ref())));
    match names.len().saturating_sub(SHOWN) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..SHOWN].join(", ")),
    }
}
