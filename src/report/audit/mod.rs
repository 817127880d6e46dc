//! `jobwatt audit`: the rows of sacct's output that cannot be true.

mod cells;
mod checks;
mod columns;
mod finding;
mod layout;
mod lines;
pub mod output;
mod row;
mod steps;

use std::collections::BTreeMap;
use std::io::{self, Read};

use serde::Serialize;

use crate::model::text;
use cells::Doubt;
use columns::Field;
pub use finding::{Cause, Check, Finding};
use layout::{Cells, Layout};
use row::{Kind, Row};
use steps::Job;

pub const COMMAND: &str =
    "sacct -P -o JobID,Start,Elapsed,NNodes,AllocCPUS,NTasks,TotalCPU,AveCPUFreq,ConsumedEnergyRaw";
const LINES_BEFORE_A_HEADER: usize = 100;
const WRONG_SHAPE: &str = "does not have the header's columns. If a name or comment holds the delimiter, leave out its column";
const USELESS_TABLE: &str = "is in a table that has no columns to check";
const MAY_OVERLAP: &str = "and the steps after it used more energy than their job, unless they overlapped. Add the column Start";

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

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub rows: usize,
    pub causes: BTreeMap<Cause, usize>,
    /// For want of their columns.
    pub checks_not_made: Vec<Check>,
    pub ambiguous_columns: Vec<String>,
    pub not_checked: Vec<NotChecked>,
}

/// Rows that could not be checked, or not fully, for one reason.
#[derive(Debug, Serialize)]
pub struct NotChecked {
    pub rows: usize,
    pub column: Option<&'static str>,
    pub reason: &'static str,
    pub first_line: u64,
    pub first_text: String,
}

impl Summary {
    pub fn is_clean(&self) -> bool {
        self.causes.is_empty() && self.not_checked.is_empty()
    }

    fn leave_out(&mut self, checks: impl IntoIterator<Item = Check>) {
        self.checks_not_made.extend(checks);
        self.checks_not_made.sort_by_key(|&check| check as usize);
        self.checks_not_made.dedup();
    }

    fn skip(&mut self, line: u64, column: Option<&'static str>, reason: &'static str, text: &[u8]) {
        let mut known = self.not_checked.iter_mut();
        match known.find(|known| (known.column, known.reason) == (column, reason)) {
            Some(known) => known.rows += 1,
            None => self.not_checked.push(NotChecked {
                rows: 1,
                column,
                reason,
                first_line: line,
                first_text: text::excerpt(text).chars().take(60).collect(),
            }),
        }
    }
}

/// Hands on each finding as soon as it is made. No node can draw more than `max_watts`.
pub fn run(
    input: impl Read,
    max_watts: f64,
    mut found: impl FnMut(Finding) -> io::Result<()>,
) -> Result<Summary, AuditError> {
    let mut audit = Audit {
        max_watts,
        ..Audit::default()
    };
    let mut hand_on = |audit: &mut Audit| {
        if let Some((line, id)) = audit.job.undecided.take() {
            audit.summary.skip(line, Some("JobID"), MAY_OVERLAP, &id);
        }
        audit.findings.drain(..).try_for_each(|finding| {
            *audit.summary.causes.entry(finding.cause).or_default() += 1;
            found(finding).map_err(AuditError::Write)
        })
    };
    lines::each(input, |number, line| {
        audit.take(number, line)?;
        hand_on(&mut audit)
    })?;
    audit.job.check_steps(&mut audit.findings);
    hand_on(&mut audit)?;
    audit.finish()
}

#[derive(Default)]
struct Audit {
    max_watts: f64,
    layout: Option<Layout>,
    /// The line that came nearest to being a header.
    useless_header: Option<(u64, Layout)>,
    lines_before_header: usize,
    has_had_table: bool,
    /// AllocTRES has energy on some clusters only.
    can_check_power: bool,
    cells: Cells,
    job: Job,
    findings: Vec<Finding>,
    summary: Summary,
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
            self.lines_before_header += 1;
            self.begin_table(number, line);
            if self.layout.is_none() && self.has_had_table {
                self.summary.rows += 1;
                self.summary.skip(number, None, USELESS_TABLE, line);
            } else if self.lines_before_header >= LINES_BEFORE_A_HEADER {
                return Err(self.no_header());
            }
            return Ok(());
        };
        let row = (layout.split(line, &mut self.cells))
            .then(|| Row::read(number, &layout.columns, &self.cells));
        // Several tables may follow each other. A header has no figure, and nearly no digit.
        let is_sound = row.as_ref().is_some_and(|row| row.doubt.is_none());
        let may_be_header = !is_sound && line.iter().filter(|b| b.is_ascii_digit()).count() < 2;
        if may_be_header
            && Layout::of_header(line)
                .is_some_and(|new| new.columns.known() > 1 || new.columns.count == 1)
        {
            self.job.check_steps(&mut self.findings);
            self.layout = None;
            self.begin_table(number, line);
            return Ok(());
        }
        self.summary.rows += 1;
        let Some(mut row) = row else {
            self.summary.skip(number, None, WRONG_SHAPE, line);
            return Ok(());
        };
        if row.kind == Kind::Job && self.job.has(&row) && layout.may_hide_step_zero() {
            row.kind = Kind::Other;
            row.doubt.get_or_insert((Field::JobId, Doubt::Ambiguous));
        }
        self.can_check_power |= row.joules.is_some();
        if let Some((field, doubt)) = row.doubt {
            let (column, text) = row.cell(field);
            self.summary.skip(number, Some(column), reason(doubt), text);
        }
        self.job.turn_to(&row, &mut self.findings);
        let power = checks::power(&row, self.max_watts);
        if power.is_none() {
            self.job.add(&row);
        }
        self.findings.extend(checks::cpu_time(&row, self.job.cpus));
        self.findings.extend(checks::frequency(&row));
        self.findings.extend(power);
        Ok(())
    }

    fn begin_table(&mut self, number: u64, line: &[u8]) {
        let Some(layout) = Layout::of_header(line) else {
            return;
        };
        let columns = &layout.columns;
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
        self.summary.leave_out(missing);
        self.summary
            .ambiguous_columns
            .clone_from(&columns.ambiguous);
        self.has_had_table = true;
        self.can_check_power |= columns.get(Field::Energy).is_some();
        (self.layout, self.useless_header, self.lines_before_header) = (Some(layout), None, 0);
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
        let mut summary = self.summary;
        if !self.can_check_power {
            summary.leave_out([Check::Power]);
            if summary.checks_not_made.len() == Check::ALL.len() && summary.causes.is_empty() {
                return Err(AuditError::NothingReadable(format!(
                    "AllocTRES has no energy, or is cut short. Give the output of `{COMMAND}`"
                )));
            }
        }
        let skipped: usize = summary.not_checked.iter().map(|group| group.rows).sum();
        match summary.not_checked.first() {
            Some(first) if skipped == summary.rows && summary.causes.is_empty() => {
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
