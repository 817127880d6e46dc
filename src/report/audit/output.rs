//! Findings, written as they come: there may be millions, so columns have fixed widths.

use std::io::{self, Write};

use anstyle::Style;

use super::{Check, Finding, NotChecked, Summary};
use crate::report::show::{self, BAD, BOLD, GOOD, paint, plain};

pub struct Output<W> {
    out: W,
    is_json: bool,
    has_colour: bool,
    has_begun: bool,
}

impl<W: Write> Output<W> {
    pub fn new(out: W, is_json: bool, has_colour: bool) -> Self {
        Self {
            out,
            is_json,
            has_colour,
            has_begun: false,
        }
    }

    pub fn finding(&mut self, finding: &Finding) -> io::Result<()> {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        if self.is_json {
            writeln!(
                self.out,
                "{}",
                if is_first { "{\"findings\":[" } else { "," }
            )?;
            return Ok(serde_json::to_writer(&mut self.out, finding)?);
        }
        if is_first {
            let header = [
                "Line",
                "JobID",
                "Column",
                "Shown",
                "Right value",
                "Likely cause",
            ];
            let bold = self.style(BOLD);
            write!(self.out, "{bold}")?;
            self.line(header)?;
            writeln!(self.out, "{bold:#}")?;
        }
        let right = show::or_unknown(finding.right_value, |value| match finding.check {
            Check::CpuTime | Check::CpuSums | Check::PolledCpuTime => show::duration(value),
            Check::Frequency => show::gigahertz(value),
            Check::Power | Check::Steps => format!("about {value} J"),
        });
        let (number, cause) = (finding.line.to_string(), finding.cause.words().0);
        let (id, shown) = (plain(&finding.job_id), plain(&finding.shown));
        self.line([&number, &id, finding.column, &shown, &right, cause])?;
        self.out.write_all(b"\n")
    }

    /// Taking colour out again, as other commands do, would take a tenth of the time.
    fn style(&self, style: Style) -> Style {
        if self.has_colour { style } else { Style::new() }
    }

    /// `format!` pads one character at a time.
    fn line(&mut self, cells: [&str; 6]) -> io::Result<()> {
        // Each cell's width, whether it is aligned right, and the gap after it.
        const COLUMNS: [(usize, bool, usize); 6] = [
            (8, true, 2),
            (18, false, 1),
            (17, false, 1),
            (13, true, 2),
            (13, true, 2),
            (0, false, 0),
        ];
        const SPACES: [u8; 19] = [b' '; 19];
        for (cell, (width, is_right, gap)) in cells.into_iter().zip(COLUMNS) {
            let padding = width.saturating_sub(cell.chars().count());
            let before = if is_right { padding } else { 0 };
            for piece in [
                &SPACES[..before],
                cell.as_bytes(),
                &SPACES[..padding - before + gap],
            ] {
                self.out.write_all(piece)?;
            }
        }
        Ok(())
    }

    pub fn summary(mut self, summary: &Summary) -> io::Result<()> {
        match self.is_json {
            true => {
                let opening = if self.has_begun {
                    "\n"
                } else {
                    "{\"findings\":["
                };
                let summary = serde_json::to_string(summary)?;
                writeln!(self.out, "{opening}],\"summary\":{summary}}}")?;
            }
            false => self.summary_text(summary)?,
        }
        self.out.flush()
    }

    fn summary_text(&mut self, summary: &Summary) -> io::Result<()> {
        let rows = show::count(summary.rows, "row");
        let verdict = match summary.causes.values().sum() {
            0 => paint(
                self.style(GOOD),
                format_args!("No impossible value found in {rows}."),
            ),
            found => {
                let found = show::count(found, "impossible value");
                format!(
                    "\n{}",
                    paint(self.style(BAD), format_args!("{found} in {rows}."))
                )
            }
        };
        writeln!(self.out, "{verdict}")?;
        for (cause, &count) in &summary.causes {
            let ((short, long), count) = (cause.words(), show::decimal(count as f64, 0));
            writeln!(
                self.out,
                "  {count} × {}: {long}",
                paint(self.style(BOLD), short)
            )?;
        }
        for check in &summary.checks_not_made {
            writeln!(
                self.out,
                "Not checked: {}, which needs {}.",
                check.name(),
                check.needs()
            )?;
        }
        for name in &summary.ambiguous_columns {
            writeln!(
                self.out,
                "Not used: the column {name:?}, which is cut too short to tell which it is."
            )?;
        }
        let columns = summary.unchecked_columns.iter().map(|name| {
            format!("The figures in {name} could not be checked in full. Add the columns that are named above.")
        });
        let warnings = Vec::from_iter(columns.chain(summary.not_checked.iter().map(not_checked)));
        let warnings = show::warnings(&warnings);
        match self.has_colour {
            true => write!(self.out, "{warnings}"),
            false => write!(self.out, "{}", anstream::adapter::strip_str(&warnings)),
        }
    }
}

pub fn not_checked(group: &NotChecked) -> String {
    format!(
        "{} could not be checked in full. The first is line {}, where {}{:?} {}.",
        show::count(group.rows, "row"),
        group.first_line,
        group
            .column
            .map_or(String::new(), |name| format!("{name} ")),
        group.first_text,
        group.reason
    )
}
