//! Finds the time zone of a file's times, in their heading or in the flag.

use anyhow::{Result, bail, ensure};
use jiff::tz::{Offset, TimeZone};

use super::options::{DateOrder, RateFileOptions};
use super::placing::{self, PlacedRow};
use super::rows::WrittenRow;
use super::words::{has_word, quoted};
use super::written_time::ZoneSuffix;

/// The names for winter and summer, and the rule, of the zones that Europe's markets name so.
const MARKET_ZONES: [(&str, &str, &str); 3] = [
    ("cet", "cest", "CET-1CEST,M3.5.0,M10.5.0/3"),
    ("eet", "eest", "EET-2EEST,M3.5.0/3,M10.5.0/4"),
    ("wet", "west", "WET0WEST,M3.5.0/1,M10.5.0"),
];

#[derive(Clone, Debug)]
pub struct NamedZone {
    pub name: String,
    pub rules: TimeZone,
}

impl NamedZone {
    /// Parses a name such as `Europe/Berlin`, or an offset such as `+01:00`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let name = text.trim();
        let rules = match ZoneSuffix::parse(&name.to_uppercase()) {
            Some(ZoneSuffix::Offset(seconds)) => {
                Offset::from_seconds(seconds as i32).map(TimeZone::fixed)
            }
            _ => TimeZone::get(name),
        };
        let rules = rules.map_err(|_| {
            "give UTC, an offset such as +01:00, or a name from /usr/share/zoneinfo such as Europe/Berlin"
        })?;
        let name = rules.iana_name().unwrap_or(name).into();
        Ok(Self { name, rules })
    }
}

/// A file's rows in Unix seconds, and the zone that was needed for that.
pub struct PlacedRows {
    pub rows: Vec<PlacedRow>,
    pub zone: Option<NamedZone>,
}

/// The zone that a heading names, and whether that is sure. `CET` alone is not: some publishers
/// mean it with summer time, and some without.
fn in_heading(heading: &str) -> Option<(NamedZone, bool)> {
    for (winter, summer, rule) in MARKET_ZONES {
        if has_word(heading, &[winter]) {
            let name = format!("{winter}/{summer}").to_uppercase();
            let rules = TimeZone::posix(rule).ok()?;
            return Some((NamedZone { name, rules }, has_word(heading, &[summer])));
        }
    }
    let mut parts = heading.split([' ', '(', ')', '[', ']', ',']);
    if let Some(zone) =
        parts.find_map(|part| NamedZone::parse(part).ok().filter(|_| part.contains('/')))
    {
        return Some((zone, true));
    }
    // In a heading such as `GMT/BST`, the other name is for summer time.
    if !has_word(heading, &["utc", "gmt"]) || has_word(heading, &["bst", "local"]) {
        return None;
    }
    let heading = heading.to_uppercase().replace("GMT", "UTC");
    let after = heading.split_once("UTC")?.1.replace(' ', "");
    let offset = after.split(|c: char| !(c.is_ascii_digit() || "+-:".contains(c)));
    let name = format!("UTC{}", String::from_iter(offset.take(1)));
    Some((NamedZone::parse(&name).ok()?, true))
}

/// The flag may settle what the heading leaves open, but not contradict it.
pub fn place(
    rows: &[WrittenRow],
    order: DateOrder,
    heading: &str,
    options: &RateFileOptions,
) -> Result<PlacedRows> {
    let flag = options.flag("time-zone");
    let in_zone = |zone: &NamedZone| placing::in_zone(rows, order, zone, &flag);
    let has_no_offset = |row: &&WrittenRow| {
        let times = [&row.time.start].into_iter();
        let mut times = times.chain(row.time.end.iter().filter(|end| end.has_date()));
        !times.all(|time| matches!(time.suffix, Some(ZoneSuffix::Offset(_))))
    };
    let Some(local) = rows.iter().find(has_no_offset) else {
        let (name, rules) = ("UTC".into(), TimeZone::UTC);
        let rows = in_zone(&NamedZone { name, rules })?;
        return Ok(PlacedRows { rows, zone: None });
    };
    let (stated, heading) = (in_heading(heading), quoted(heading));
    let (rows, zone) = match (&options.time_zone, stated) {
        (Some(given), stated) => {
            let rows = in_zone(given)?;
            if let Some((stated, true)) = stated {
                let agrees = |row: &PlacedRow| placing::offset_at(&stated, row.from) == row.offset;
                ensure!(
                    rows.iter().all(agrees),
                    "{flag} {} contradicts the heading {heading}. Correct one of them",
                    given.name
                );
            }
            (rows, given.clone())
        }
        (None, Some((stated, is_sure))) => {
            let rows = in_zone(&stated)?;
            // The middle of January 2000 is in winter.
            let winter = placing::offset_at(&stated, 948_000_000);
            let follows_a_change = |pair: &[PlacedRow]| {
                pair[0].offset != pair[1].offset && pair[0].from.abs_diff(pair[1].from) <= 3_600
            };
            ensure!(
                is_sure
                    || rows.iter().all(|row| row.offset == winter)
                    || rows.windows(2).any(follows_a_change),
                "the heading {heading} does not say whether the times follow summer time. Give {flag} with {} if they do, or with +{:02}:00",
                &stated.name[..3],
                winter / 3_600
            );
            (rows, stated)
        }
        (None, None) => bail!(
            "neither the heading {heading} nor line {} gives the time zone. Give {flag}, such as UTC or Europe/Berlin",
            local.line
        ),
    };
    let zone = Some(zone);
    Ok(PlacedRows { rows, zone })
}
