//! Parses a cell that has a time, or a start and an end, in the spellings of publishers and
//! spreadsheets. The order of day and month and the time zone are left open, since they depend on
//! the rest of the file.

use jiff::civil::{Date, Time};
use jiff::fmt::strtime::BrokenDownTime;

pub const ADVICE: &str = "Write times as 2026-11-30 18:00 or 30.11.2026 18:00";
pub const SECONDS_IN_A_DAY: i64 = 86_400;

const DATES_WITH_NAMES: [&str; 6] = [
    "%b %d, %Y",
    "%B %d, %Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
];

#[derive(Clone, Debug)]
pub struct TimeCell {
    pub start: WrittenTime,
    pub end: Option<WrittenTime>,
}

#[derive(Clone, Debug)]
pub struct WrittenTime {
    /// The date if the day comes first, and if the month does. They are equal if the spelling
    /// leaves no choice, and both are `None` for a bare time of day.
    pub dates: [Option<Date>; 2],
    /// The time of day in seconds, up to 24:00.
    pub clock: i64,
    pub suffix: Option<ZoneSuffix>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ZoneSuffix {
    /// Seconds ahead of UTC.
    Offset(i64),
    /// Such as `CEST`.
    Abbreviation(Box<str>),
}

impl TimeCell {
    pub fn parse(cell: &str) -> Option<Self> {
        if cell.len() > 100 {
            return None;
        }
        let text = cell.to_uppercase().replace('–', " - ");
        let text = Vec::from_iter(text.split_whitespace()).join(" ");
        // Only after a date such as 2026-11-30 does `-01:00` mean an offset.
        let is_iso = text.bytes().take_while(u8::is_ascii_digit).count() == 4;
        let tight_dash = (text.find(':').filter(|_| !is_iso))
            .and_then(|colon| Some(colon + text[colon..].find('-')?))
            .filter(|&dash| text[..dash].ends_with(char::is_numeric));
        let halves =
            (text.split_once(" - ")).or(tight_dash.map(|dash| (&text[..dash], &text[dash + 1..])));
        Some(match halves {
            Some((start, end)) => Self {
                start: WrittenTime::parse(start)?,
                end: Some(WrittenTime::parse(end)?),
            },
            None => Self {
                start: WrittenTime::parse(&text)?,
                end: None,
            },
        })
    }
}

impl WrittenTime {
    pub fn has_date(&self) -> bool {
        self.dates != [None; 2]
    }

    /// `text` is in upper case.
    fn parse(text: &str) -> Option<Self> {
        let date = date_in_digits(text).or_else(|| date_with_name(text));
        let (dates, rest) = date.unwrap_or(([None; 2], text));
        let rest = rest.trim_start_matches(['T', ' ', ',']);
        let (digits, rest) = split_while(rest, |c| c.is_ascii_digit() || ":.".contains(c));
        let rest = rest.trim_start();
        let half = ["AM", "PM"].into_iter().find(|half| rest.starts_with(half));
        let clock = match (digits, date) {
            ("", Some(_)) => 0,
            // Without a date, 12.30 is a number.
            (_, None) if !digits.contains(':') => return None,
            _ => clock(digits, half)?,
        };
        let suffix = match rest[half.map_or(0, str::len)..].trim_matches([' ', '(', ')']) {
            "" => None,
            name => Some(ZoneSuffix::parse(name)?),
        };
        Some(Self {
            dates,
            clock,
            suffix,
        })
    }
}

impl ZoneSuffix {
    /// Parses `Z`, `UTC`, `+01:00`, `UTC+1` or `CEST`.
    pub fn parse(text: &str) -> Option<Self> {
        let (name, offset) = split_while(text, |c| c.is_ascii_uppercase());
        match (name, offset) {
            ("Z" | "UTC" | "GMT", "") => Some(Self::Offset(0)),
            ("" | "UTC" | "GMT", _) => {
                let (sign, digits) = offset.trim_start().split_at_checked(1)?;
                let has_one_digit = digits.len() == 1 || digits.find(':') == Some(1);
                let offset = format!("{sign}{}{digits}", if has_one_digit { "0" } else { "" });
                let parsed = (["%:z", "%z", "%:::z"].iter())
                    .find_map(|format| BrokenDownTime::parse(format, &offset).ok()?.offset());
                Some(Self::Offset(parsed?.seconds().into()))
            }
            (_, "") if (3..=5).contains(&name.len()) => Some(Self::Abbreviation(name.into())),
            _ => None,
        }
    }
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

fn is_likely(date: &Date) -> bool {
    (1970..2200).contains(&date.year())
}

/// The date at the start of `text`, and the rest.
fn date_in_digits(text: &str) -> Option<([Option<Date>; 2], &str)> {
    let (written, rest) = split_while(text, |c| c.is_ascii_digit() || "./-".contains(c));
    let date = |year: &str, month: &str, day: &str| {
        let century = if year.len() == 2 { 2000 } else { 0 };
        let year = year.parse::<i16>().ok()? + century;
        (Date::new(year, month.parse().ok()?, day.parse().ok()?).ok()).filter(is_likely)
    };
    let dates = match Vec::from_iter(written.split(['.', '/', '-']))[..] {
        [year, month, day] if year.len() == 4 => [date(year, month, day); 2],
        [year, month] if year.len() == 4 && written.contains('-') => [date(year, month, "1"); 2],
        // No country puts the month first between points.
        [day, month, year] if written.contains('.') => [date(year, month, day); 2],
        [first, second, year] => [date(year, second, first), date(year, first, second)],
        _ => return None,
    };
    (dates != [None; 2]).then_some((dates, rest))
}

fn date_with_name(text: &str) -> Option<([Option<Date>; 2], &str)> {
    DATES_WITH_NAMES.iter().find_map(|format| {
        let (parsed, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
        let date = parsed.to_date().ok().filter(is_likely)?;
        Some(([Some(date); 2], text.get(length..)?))
    })
}

/// `half` is `AM` or `PM`.
fn clock(digits: &str, half: Option<&str>) -> Option<i64> {
    let formats: &[&str] = match (digits, half) {
        ("24:00" | "24:00:00", None) => return Some(SECONDS_IN_A_DAY),
        (_, None) => &["%H:%M:%S%.f", "%H:%M", "%H.%M.%S", "%H.%M"],
        (_, Some(_)) => &["%I:%M:%S%p", "%I:%M%p"],
    };
    let text = [digits, half.unwrap_or_default()].concat();
    let time = (formats.iter()).find_map(|format| Time::strptime(format, &text).ok())?;
    Some(time.duration_since(Time::midnight()).as_secs())
}
