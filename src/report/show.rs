//! Figures and tables as text. Colour is always written, and taken out again on the way to a pipe.

use std::fmt::{Display, Write};

use anstyle::{AnsiColor, Style};
use comfy_table::{CellAlignment, Table, presets};
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub const UNKNOWN: &str = "unknown";
pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const JOULES_IN_A_KWH: f64 = 3.6e6;

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Text from outside, on one line, with nothing that a terminal would obey.
pub fn plain(text: &str) -> String {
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

pub fn rounded(value: f64, places: usize) -> f64 {
    let scale = 10_f64.powi(places as i32);
    Some((value * scale).round() / scale)
        .filter(|it| it.is_finite())
        .unwrap_or(value)
}

/// With its thousands marked.
pub fn decimal(value: f64, places: usize) -> String {
    // Adding 0 takes the sign off what a negative price rounds to nothing.
    let mut text = format!("{:.places$}", rounded(value, places) + 0.0);
    let mut at = text.find('.').unwrap_or(text.len());
    while at > 3 + usize::from(text.starts_with('-')) {
        at -= 3;
        text.insert(at, ',');
    }
    text
}

/// To so many figures, but never fewer than its whole part has.
pub fn significant(value: f64, figures: i32) -> String {
    match value == 0.0 {
        true => "0".into(),
        false => decimal(
            value,
            (figures - 1 - value.abs().log10().floor() as i32).clamp(0, 9) as usize,
        ),
    }
}

/// `1 job` or `2,000 jobs`.
pub fn count(number: usize, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", decimal(number as f64, 0))
}

pub fn kilowatt_hours(joules: f64) -> String {
    significant(joules / JOULES_IN_A_KWH, 4)
}

pub fn watts(watts: f64) -> String {
    format!("{} W", decimal(watts, usize::from(watts < 1e3)))
}

pub fn gigahertz(hertz: f64) -> String {
    format!("{:.2} GHz", hertz / 1e9)
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

/// As Slurm writes it: `[DAYS-]HH:MM:SS`.
pub fn duration(seconds: f64) -> String {
    let seconds = seconds.round() as u64;
    let (days, hours, minutes) = (seconds / 86_400, seconds / 3_600 % 24, seconds / 60 % 60);
    let clock = format!("{hours:02}:{minutes:02}:{:02}", seconds % 60);
    match days {
        0 => clock,
        days => format!("{days}-{clock}"),
    }
}

/// In local time.
pub fn date(unix_seconds: f64) -> String {
    or_unknown(Timestamp::from_second(unix_seconds as i64).ok(), |time| {
        let local = time.to_zoned_datetime(TimeZone::system());
        local.strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
    })
}

/// The first few of what may be thousands.
pub fn some_of<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 5;
    let names = Vec::from_iter(names.into_iter().map(|name| plain(name.as_ref())));
    match names.len().saturating_sub(SHOWN) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..SHOWN].join(", ")),
    }
}

/// The first `text_columns` are aligned left, and the rest right.
pub fn table(
    header: &[&str],
    text_columns: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.iter().map(|cell| plain(cell)));
    }
    for (place, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if place >= text_columns {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    let text = table.trim_fmt();
    let (header, body) = text.split_once('\n').unwrap_or((&text, ""));
    format!("{}\n{body}\n", paint(BOLD, header))
}

/// Names and values, one pair a line.
pub fn facts(pairs: &[(&str, String)]) -> String {
    let width = pairs.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    pairs.iter().fold(String::new(), |mut text, (name, value)| {
        let name = paint(BOLD, format_args!("{name:width$}"));
        _ = writeln!(text, "{name}  {}", plain(value));
        text
    })
}

/// What makes a result less than whole.
pub fn warnings(warnings: &[String]) -> String {
    let line = |warning: &String| format!("{} {}\n", paint(DOUBTFUL, "warning:"), plain(warning));
    let lines: String = warnings.iter().map(line).collect();
    match lines.is_empty() {
        true => lines,
        false => format!("\n{lines}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_written_for_reading() {
        assert_eq!(decimal(-123_456.78, 1), "-123,456.8");
        assert_eq!(kilowatt_hours(3_850.0), "0.001069");
        assert_eq!(kilowatt_hours(3.6e11), "100,000");
        assert_eq!(duration(147_587.0), "1-16:59:47");
    }

    #[test]
    fn a_terminal_is_given_no_orders() {
        assert_eq!(plain("é\x1b[2J\n\u{202e}"), r"é\u{1b}[2J\n\u{202e}");
    }
}
