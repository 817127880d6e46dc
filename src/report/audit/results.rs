//! What an audit has found, and what it could not check.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::Serialize;

use super::finding::{Cause, Cell, Check, Finding};
use crate::model::text;

/// So many findings wait, since later rows can still change their likely cause.
const HELD_BACK: usize = 256;

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub rows: usize,
    pub causes: BTreeMap<Cause, usize>,
    /// For want of their columns or rows.
    pub checks_not_made: BTreeSet<Check>,
    /// The table has figures in these, and lacks the columns to check them with.
    pub unchecked_columns: BTreeSet<&'static str>,
    pub ambiguous_columns: BTreeSet<String>,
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
    /// A check of figures that the table does not have leaves nothing in it unchecked.
    pub fn is_clean(&self) -> bool {
        self.causes.is_empty()
            && self.not_checked.is_empty()
            && self.unchecked_columns.is_empty()
            && self.ambiguous_columns.is_empty()
    }

    pub(super) fn skip(
        &mut self,
        line: u64,
        column: Option<&'static str>,
        reason: &'static str,
        text: &[u8],
    ) {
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

    /// For a row that could not be compared with the other rows of its job.
    pub(super) fn skip_in_job(&mut self, cell: &Cell, reason: &'static str) {
        self.skip(cell.line, Some("JobID"), reason, &cell.id);
    }
}

#[derive(Default)]
pub struct Results {
    pub findings: Vec<Finding>,
    /// So many of them are of finished jobs, and in order.
    settled: usize,
    pub summary: Summary,
}

type Receiver<'a> = &'a mut dyn FnMut(Finding) -> io::Result<()>;

impl Results {
    /// Call it when the rows so far can have no further finding.
    pub fn settle(&mut self) {
        self.findings[self.settled..].sort_by_key(|finding| finding.line);
        self.settled = self.findings.len();
    }

    pub fn hand_on_settled(&mut self, receiver: Receiver) -> io::Result<()> {
        match self.settled < 2 * HELD_BACK {
            true => Ok(()),
            false => self.hand_on(self.settled - HELD_BACK, receiver),
        }
    }

    pub fn hand_on_all(&mut self, receiver: Receiver) -> io::Result<()> {
        self.settle();
        self.hand_on(self.settled, receiver)
    }

    fn hand_on(&mut self, count: usize, receiver: Receiver) -> io::Result<()> {
        self.settled -= count;
        self.findings.drain(..count).try_for_each(|finding| {
            *self.summary.causes.entry(finding.cause).or_default() += 1;
            receiver(finding)
        })
    }
}
