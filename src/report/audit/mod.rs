//! `jobwatt audit`: the rows of sacct's output that cannot be true.

mod cells;
mod columns;
mod cpu_time;
mod energy;
mod finding;
mod frequency;
mod job;
mod layout;
mod lines;
pub mod output;
mod power;
mod results;
mod row;
mod steps;

use std::io::{self, Read};

use cells::Doubt;
use columns::Field;
pub use finding::{Check, Finding};
use job::Job;
use layout::{Cells, Layout, Shape};
use results::Results;
pub use results::{NotChecked, Summary};
use row::Row;

pub const COMMAND: &str = "sacct -P -o JobID,Start,Elapsed,NNodes,AllocCPUS,NTasks,TotalCPU,AveCPU,AveCPUFreq,ConsumedEnergyRaw";
/// Slurm polls every 30 s by default, so what it has polled may be off by that long.
const POLL: f64 = 30.0;
const LINES_BEFORE_A_HEADER: usize = 100;
/// Of a line before the header, enough to tell a row from a title.
const KEPT_OF_A_LINE: usize = 4_096;

const WRONG_SHAPE: &str = "does not have the header's columns. If a name or comment holds the delimiter or a line break, leave out its column";
const COLLAPSED: &str = "does not have one word for each column, and no padding shows which cell is empty. Its spaces have collapsed, as on a web page, or the line of dashes is gone. Use sacct -P";
const USELESS_TABLE: &str = "is in a table that has no columns to check";
const BEFORE_HEADER: &str = "comes before the header. Put the header first";
const LACKS_A_CELL: &str = "cannot be checked, since the row lacks its time, CPUs, tasks or nodes";

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error("cannot read it: {0}")]
    Read(io::Error),
    #[error(transparent)]
    Write(io::Error),
    #[error("line {0} is over 1 MiB long. Give sacct's table as text, not packed or as a workbook")]
    LongLine(u64),
    #[error(
        "none of its first {LINES_BEFORE_A_HEADER} lines is a header that names sacct's columns. Give the output of `{COMMAND}`, without --noheader or --json. Unpack an archive, and save a workbook as CSV"
    )]
    NoHeader,
    #[error("no check can be made with the columns of line {0}{1}. Give the output of `{COMMAND}`")]
    NoUsableColumns(u64, String),
    #[error("no row could be checked. {0}")]
    NothingReadable(String),
}

/// Hands on the findings in the order of their lines. No node can draw more than `max_watts`.
pub fn run(
    input: impl Read,
    max_watts: f64,
    mut found: impl FnMut(Finding) -> io::Result<()>,
) -> Result<Summary, AuditError> {
    let mut audit = Audit {
        max_watts,
        ..Audit::default()
    };
    let read = lines::each(input, |number, line| {
        audit.take(number, &layout::with_plain_spaces(line))?;
        (audit.results.hand_on_settled(&mut found)).map_err(AuditError::Write)
    });
    audit.job.finish(&mut audit.results);
    (audit.results.hand_on_all(&mut found)).map_err(AuditError::Write)?;
    read?;
    audit.finish()
}

#[derive(Default)]
struct Audit {
    max_watts: f64,
    layout: Option<Layout>,
    /// The line that came nearest to being a header.
    useless_header: Option<(u64, Layout)>,
    lines_before_header: Vec<(u64, Vec<u8>)>,
    has_had_table: bool,
    /// AllocTRES and TRESUsageInTot have energy on some clusters only.
    has_energy: bool,
    rows_read_in_full: usize,
    cells: Cells,
    job: Job,
    results: Results,
}

impl Audit {
    fn take(&mut self, number: u64, line: &[u8]) -> Result<(), AuditError> {
        if layout::is_filler(line) {
            if let Some(fixed) = self
                .layout
                .as_ref()
                .and_then(|known| known.underlined(line))
            {
                self.layout = Some(fixed);
            }
            return Ok(());
        }
        let Some(layout) = &self.layout else {
            return self.look_for_header(number, line);
        };
        let shape = layout.split(line, &mut self.cells);
        let row = match shape {
            Shape::Fits | Shape::Words => Some(Row::read(number, &layout.columns, &self.cells)),
            Shape::WrongCells | Shape::WrongWords => None,
        };
        // A name of two words and an empty cell leave as many words as columns, in the wrong places.
        let row = row
            .filter(|row| shape == Shape::Fits || !matches!(row.doubt, Some((_, Doubt::Strange))));
        // Several tables may follow each other. A header has no figure, and nearly no digit.
        let is_sound = row.as_ref().is_some_and(|row| row.doubt.is_none());
        let may_be_header = !is_sound && line.iter().filter(|b| b.is_ascii_digit()).count() < 2;
        if may_be_header
            && Layout::of_header(line)
                .is_some_and(|new| new.columns.known() > 1 || new.columns.count == 1)
        {
            self.job.finish(&mut self.results);
            self.layout = None;
            self.begin_table(number, line);
            return Ok(());
        }
        let summary = &mut self.results.summary;
        summary.rows += 1;
        let Some(mut row) = row else {
            let reason = match shape {
                Shape::WrongCells => WRONG_SHAPE,
                _ => COLLAPSED,
            };
            summary.skip(number, None, reason, line);
            self.job.miss_a_row();
            return Ok(());
        };
        self.job.place(&mut row, layout.may_hide_step_zero());
        match row.doubt {
            Some((field, doubt)) => {
                let (column, text) = row.cell(field);
                summary.skip(number, Some(column), reason(doubt), text);
            }
            None => self.rows_read_in_full += 1,
        }
        for (check, field) in [cpu_time::unchecked(&row), power::unchecked(&row)]
            .into_iter()
            .flatten()
        {
            let (column, text) = row.cell(field);
            if !check.can_run_on(&layout.columns) {
                summary.unchecked_columns.insert(column);
            } else if row.doubt.is_none() {
                summary.skip(number, Some(column), LACKS_A_CELL, text);
            }
        }
        self.has_energy |= row.joules.is_some_and(|joules| !joules.is_zero());
        self.job.take(&row, self.max_watts, &mut self.results);
        Ok(())
    }

    fn look_for_header(&mut self, number: u64, line: &[u8]) -> Result<(), AuditError> {
        self.begin_table(number, line);
        if self.layout.is_some() {
            return Ok(());
        }
        if self.has_had_table {
            self.results.summary.rows += 1;
            self.results.summary.skip(number, None, USELESS_TABLE, line);
            return Ok(());
        }
        let start = &line[..line.len().min(KEPT_OF_A_LINE)];
        self.lines_before_header.push((number, start.into()));
        match self.lines_before_header.len() < LINES_BEFORE_A_HEADER {
            true => Ok(()),
            false => Err(self.no_header()),
        }
    }

    fn begin_table(&mut self, number: u64, line: &[u8]) {
        let Some(layout) = Layout::of_header(line) else {
            return;
        };
        let (columns, summary) = (&layout.columns, &mut self.results.summary);
        let missing = Check::ALL
            .into_iter()
            .filter(|check| !check.can_run_on(columns));
        let missing = Vec::from_iter(missing);
        if missing.len() == Check::ALL.len() {
            let is_better = |(_, best): &(_, Layout)| best.columns.known() < columns.known();
            if self.useless_header.as_ref().is_none_or(is_better) {
                self.useless_header = Some((number, layout));
            }
            return;
        }
        summary.checks_not_made.extend(missing);
        (summary.ambiguous_columns).extend(columns.ambiguous.iter().cloned());
        // Sorting a table moves its header among the rows. A title has no figure in a row's place.
        for (number, line) in self.lines_before_header.drain(..) {
            let fits = matches!(
                layout.split(&line, &mut self.cells),
                Shape::Fits | Shape::Words
            );
            let row = Row::read(number, columns, &self.cells);
            if fits && row.doubt.is_none() && row.has_figure() {
                summary.rows += 1;
                summary.skip(number, None, BEFORE_HEADER, &line);
            }
        }
        self.has_had_table = true;
        self.has_energy |= columns.get(Field::Energy).is_some();
        (self.layout, self.useless_header) = (Some(layout), None);
    }

    fn no_header(&self) -> AuditError {
        let Some((number, layout)) = &self.useless_header else {
            return AuditError::NoHeader;
        };
        let cut = layout.columns.ambiguous.first();
        let cut = cut.map(|name| format!(", where {name:?} is cut too short to tell which it is"));
        AuditError::NoUsableColumns(*number, cut.unwrap_or_default())
    }

    fn finish(self) -> Result<Summary, AuditError> {
        if !self.has_had_table {
            return Err(self.no_header());
        }
        let mut summary = self.results.summary;
        if !self.has_energy {
            (summary.checks_not_made).extend([Check::Power, Check::Steps]);
            if summary.checks_not_made.len() == Check::ALL.len() && summary.causes.is_empty() {
                return Err(AuditError::NothingReadable(format!(
                    "Its column of TRES has no energy, or is cut short. Give the output of `{COMMAND}`"
                )));
            }
        }
        match summary.not_checked.first() {
            Some(first) if self.rows_read_in_full == 0 && summary.causes.is_empty() => {
                Err(AuditError::NothingReadable(output::not_checked(first)))
            }
            _ => Ok(summary),
        }
    }
}

fn reason(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::Cut => "is cut short. Use sacct -P",
        Doubt::Ambiguous => {
            "can be read in more than one way. Give sacct's own output, or import its columns as text"
        }
        Doubt::Strange => "is not a value that sacct writes there",
    }
}
