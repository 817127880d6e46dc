//! Formats figures and tables for the commands to print. The formats for plain numbers, times and
//! lists are re-exported from `model::readable`, where the `query` module can use them too.
//!
//! Text is always made with its colour codes. The code that prints it takes them out if the output
//! is not a terminal.

use std::fmt::{Display, Write};

use anstyle::{AnsiColor, Style};
use comfy_table::{CellAlignment, Table, presets};

pub use crate::model::readable::*;

pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const JOULES_IN_A_KWH: f64 = 3.6e6;

/// `text` between the codes that turn `style` on and off.
pub fn styled(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Formats to `figures` significant figures. Digits before the point are never dropped.
pub fn significant(value: f64, figures: i32) -> String {
    match value == 0.0 {
        true => "0".into(),
        false => decimal(
            value,
            (figures - 1 - value.abs().log10().floor() as i32).clamp(0, 9) as usize,
        ),
    }
}

pub fn kilowatt_hours(joules: f64) -> String {
    significant(joules / JOULES_IN_A_KWH, 4)
}

/// Marks a figure of which a part is unknown.
pub fn at_least_if(is_partial: bool, figure: String) -> String {
    match is_partial {
        true => format!("≥{figure}"),
        false => figure,
    }
}

/// The text without its colour codes.
pub fn plain(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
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

/// Formats a table with a bold header. The first `text_columns` columns are aligned left, and the
/// rest right.
pub fn table(
    header: &[&str],
    text_columns: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header.iter().map(|title| escaped(title)));
    for row in rows {
        table.add_row(row.iter().map(|cell| escaped(cell)));
    }
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index >= text_columns {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    let text = table.trim_fmt();
    let (header, body) = text.split_once('\n').unwrap_or((&text, ""));
    format!("{}\n{body}\n", styled(BOLD, header))
}

/// Formats each name and value on a line of its own, with the values aligned.
pub fn name_value_lines(pairs: &[(&str, String)]) -> String {
    let width = pairs.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    pairs.iter().fold(String::new(), |mut text, (name, value)| {
        let name = styled(BOLD, format_args!("{name:width$}"));
        _ = writeln!(text, "{name}  {}", escaped(value));
        text
    })
}

/// Formats each warning on a line of its own, after a blank line. Without warnings, the text is
/// empty.
pub fn warnings(warnings: &[String]) -> String {
    let line = |warning: &String| format!("{} {}\n", styled(WARNING, "warning:"), escaped(warning));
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
    fn control_characters_are_escaped() {
        assert_eq!(escaped("é\x1b[2J\n\u{202e}"), r"é\u{1b}[2J\n\u{202e}");
    }
}
