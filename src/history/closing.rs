//! Stores a period's figures for good, so that asking again gives the same ones.
//!
//! The rows of a closed period go on changing, as late journals arrive and owners are found. The
//! difference between those rows and what has been billed is a *correction*. It belongs to the
//! period that follows the last closed one, and is stored when that is closed in turn.
//!
//! The structs here are stored as JSON, so their field names never change.

use std::collections::BTreeMap;
use std::io::{self, BufReader, BufWriter, Write};
use std::ops::Range;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use rusqlite::types::Type;
use rusqlite::{Connection, TransactionBehavior};
use serde::{Deserialize, Serialize};

use super::amounts::{Payer, day_of};
use super::error::{HistoryError, InFile, Result};
use super::file;
use super::reading::{
    BillingTerms, HistoryReader, JobFiguresInPeriod, PayerFigures, PeriodFigures,
};
use super::sql::CachedSql;
use crate::model::readable::{date, in_utc};
use crate::model::{Assumptions, Slot, UnixMicros};

/// Fourteen hours, which is the furthest that any time zone is from UTC.
const SLOTS_BETWEEN_TIME_ZONES: i64 = 56;

/// A period's figures, with all that they depend on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Statement {
    /// In Unix seconds.
    pub created: i64,
    pub jobwatt_version: String,
    pub terms: BillingTerms,
    pub figures: PeriodFigures,
    pub corrections: Vec<Correction>,
}

/// What an earlier period's bill lacked or had too much, by that period's own terms.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Correction {
    /// The period that it corrects, in Unix seconds.
    pub period: Range<i64>,
    pub whole_node: bool,
    pub assumptions: Assumptions,
    /// Only `amounts` and `rated` are set.
    pub payers: BTreeMap<Payer, PayerFigures>,
}

#[derive(PartialEq)]
struct ClosedPeriod {
    slots: Range<Slot>,
    /// The history's revision when it was closed.
    revision: i64,
}

fn closed_periods(db: &Connection) -> rusqlite::Result<Vec<ClosedPeriod>> {
    db.all(
        "SELECT start, end, revision FROM closed_periods ORDER BY start",
        [],
        |row| {
            Ok(ClosedPeriod {
                slots: row.get(0)?..row.get(1)?,
                revision: row.get(2)?,
            })
        },
    )
}

fn in_words(slots: &Range<Slot>) -> String {
    let Range { start, end } = Slot::seconds_of(slots);
    let (from, to) = (date(start as f64), date(end as f64));
    format!(
        "{from} to {to} (--from {} --to {})",
        in_utc(start),
        in_utc(end)
    )
}

fn damaged(error: impl std::error::Error + Send + Sync + 'static) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(0, Type::Text, Box::new(error))
}

impl HistoryReader {
    /// The statement that was stored for exactly this period, if it is closed.
    pub fn closed_statement(&self, slots: &Range<Slot>) -> Result<Option<Statement>> {
        let sql = "SELECT statement FROM closed_periods WHERE start = ? AND end = ?";
        let parse =
            |row: &rusqlite::Row| serde_json::from_str(row.get_ref(0)?.as_str()?).map_err(damaged);
        self.db
            .first(sql, (slots.start, slots.end), parse)
            .in_file(&self.path)
    }

    /// The stored lines of a closed period's jobs, of the payers that are wanted.
    pub fn closed_jobs(
        &self,
        slots: &Range<Slot>,
        is_wanted: &dyn Fn(Payer) -> bool,
    ) -> Result<Vec<JobFiguresInPeriod>> {
        let sql = "SELECT jobs FROM closed_periods WHERE start = ? AND end = ?";
        let lines = self.db.first(sql, (slots.start, slots.end), |row| {
            let text = BufReader::new(GzDecoder::new(row.get_ref(0)?.as_blob()?));
            let lines =
                serde_json::Deserializer::from_reader(text).into_iter::<JobFiguresInPeriod>();
            let wanted =
                lines.filter(|line| line.as_ref().map_or(true, |line| is_wanted(line.payer)));
            wanted.map(|line| line.map_err(damaged)).collect()
        });
        Ok(lines.in_file(&self.path)?.unwrap_or_default())
    }

    /// The period's figures as they are now, whether or not it is closed.
    pub fn present_statement(
        &self,
        slots: &Range<Slot>,
        terms: BillingTerms,
        now: UnixMicros,
    ) -> Result<Statement> {
        Ok(Statement {
            created: now.seconds() as i64,
            jobwatt_version: env!("CARGO_PKG_VERSION").into(),
            figures: self.figures(slots, &terms, now)?,
            corrections: self.corrections_for(slots)?,
            terms,
        })
    }

    fn corrections_for(&self, slots: &Range<Slot>) -> Result<Vec<Correction>> {
        let closed = closed_periods(&self.db).in_file(&self.path)?;
        let Some(last) = closed.last().filter(|last| last.slots.end == slots.start) else {
            return Ok(Vec::new());
        };
        let mut corrections = Vec::new();
        for (index, period) in closed.iter().enumerate() {
            let sql = "SELECT max(revision) FROM days WHERE slot >= ? AND slot < ?";
            let changed = self
                .db
                .value::<i64>(sql, (day_of(period.slots.start), period.slots.end));
            // Whatever had changed when the last period was closed has been billed.
            let has_changed = changed.in_file(&self.path)? > Some(last.revision);
            if has_changed && period.slots.start.start() >= self.facts.kept_from {
                corrections.extend(self.correction_of(&period.slots, &closed[index + 1..])?);
            }
        }
        Ok(corrections)
    }

    fn correction_of(
        &self,
        slots: &Range<Slot>,
        later: &[ClosedPeriod],
    ) -> Result<Option<Correction>> {
        let Some(Statement { terms, figures, .. }) = self.closed_statement(slots)? else {
            return Ok(None);
        };
        let mut billed = Vec::from_iter(figures.payers);
        for period in later {
            let corrections = self
                .closed_statement(&period.slots)?
                .into_iter()
                .flat_map(|it| it.corrections);
            let of_this_period = corrections.filter(|it| it.period == Slot::seconds_of(slots));
            billed.extend(of_this_period.flat_map(|it| it.payers));
        }
        let mut payers = self.energy_by_payer(slots, &terms).in_file(&self.path)?;
        for (payer, billed) in billed {
            let difference = payers.entry(payer).or_default();
            difference.amounts += billed.amounts.negated();
            difference.rated += billed.rated.times(-1.0);
        }
        payers.retain(|_, difference| difference.amounts.microjoules(terms.whole_node) != 0);
        Ok((!payers.is_empty()).then(|| Correction {
            period: Slot::seconds_of(slots),
            whole_node: terms.whole_node,
            assumptions: terms.assumptions,
            payers: payers.into_iter().collect(),
        }))
    }

    /// A closed period, in words, that this one just misses being or following, as it does when the
    /// same month is asked for in another time zone.
    pub fn nearly_closed(&self, slots: &Range<Slot>, now: UnixMicros) -> Result<Option<String>> {
        let closed = closed_periods(&self.db).in_file(&self.path)?;
        let is_near = |a: Slot, b: Slot| (a.0 - b.0).abs() <= SLOTS_BETWEEN_TIME_ZONES;
        let is_nearly_it = |it: &&ClosedPeriod| {
            is_near(it.slots.start, slots.start)
                && is_near(it.slots.end, slots.end)
                && slots.end.start() <= now
        };
        let nearly_precedes =
            |it: &&ClosedPeriod| it.slots.end != slots.start && is_near(it.slots.end, slots.start);
        let missed = closed
            .iter()
            .find(is_nearly_it)
            .or(closed.last().filter(nearly_precedes));
        Ok(missed.map(|it| in_words(&it.slots)))
    }

    /// Refuses a period that cannot be closed, because it would bill some time twice or never.
    pub fn check_can_close(&self, slots: &Range<Slot>) -> Result<()> {
        let closed = closed_periods(&self.db).in_file(&self.path)?;
        let overlaps =
            |it: &&ClosedPeriod| it.slots.start < slots.end && slots.start < it.slots.end;
        if let Some(other) = closed.iter().find(overlaps) {
            let what = format!(
                "has the closed period {}, which overlaps this one",
                in_words(&other.slots)
            );
            let remedy = "Begin where the last closed period ends, and check that the time zone is the same. If that period is wrong, give it with --reopen.";
            return Err(HistoryError::new(&self.path, what, remedy));
        }
        if let Some(first) = closed
            .first()
            .filter(|first| slots.start < first.slots.start)
        {
            let what = format!("has the later closed period {}", in_words(&first.slots));
            let remedy = "Periods are closed in order. Keep this one's CSV instead.";
            return Err(HistoryError::new(&self.path, what, remedy));
        }
        if let Some(last) = closed.last().filter(|last| last.slots.end < slots.start) {
            let what = format!(
                "has not closed {}",
                in_words(&(last.slots.end..slots.start))
            );
            let remedy = "Close that first, or begin this period where the last closed one ends.";
            return Err(HistoryError::new(&self.path, what, remedy));
        }
        Ok(())
    }

    /// Stores a statement that this reader made. Whatever has arrived since it was opened is left
    /// for a correction.
    pub fn close(self, slots: &Range<Slot>, statement: &Statement, now: UnixMicros) -> Result<()> {
        self.check_can_close(slots)?;
        let jobs = self.job_figures(slots, &statement.terms, now, &|_| true)?;
        let jobs = compressed(&jobs).expect("writing to memory cannot fail");
        let statement = serde_json::to_string(statement).expect("a statement has only plain data");
        let values = (slots.start, slots.end, self.facts.revision, statement, jobs);
        self.change_closed_periods(|db| {
            db.run("INSERT INTO closed_periods VALUES (?, ?, ?, ?, ?)", values)
        })
    }

    /// Forgets the stored figures of the last closed period. Those of an earlier one cannot go,
    /// because later periods may hold its corrections.
    pub fn reopen(self, slots: &Range<Slot>) -> Result<()> {
        let last = closed_periods(&self.db).in_file(&self.path)?.pop();
        match last {
            Some(last) if last.slots == *slots && slots.start.start() < self.facts.kept_from => {
                let what = "no longer has all rows of that period, so it could not be closed again";
                return Err(HistoryError::new(&self.path, what, "It stays closed."));
            }
            Some(last) if last.slots == *slots => {}
            Some(last) => {
                let what = format!("has {} as its last closed period", in_words(&last.slots));
                return Err(HistoryError::new(
                    &self.path,
                    what,
                    "Only that one can be reopened.",
                ));
            }
            None => {
                let remedy = "Leave out --reopen.";
                return Err(HistoryError::new(
                    &self.path,
                    "has no closed period",
                    remedy,
                ));
            }
        }
        self.change_closed_periods(|db| {
            db.run("DELETE FROM closed_periods WHERE start = ?", [slots.start])
        })
    }

    fn change_closed_periods(
        self,
        change: impl FnOnce(&Connection) -> rusqlite::Result<usize>,
    ) -> Result<()> {
        let (path, db) = (&self.path, self.db);
        let seen = closed_periods(&db).in_file(path)?;
        drop(db);
        let mut db = file::open_to_write(path)?;
        let transaction =
            (db.transaction_with_behavior(TransactionBehavior::Immediate)).in_file(path)?;
        if closed_periods(&transaction).in_file(path)? != seen {
            let what = "has had a period closed or reopened meanwhile";
            return Err(HistoryError::new(path, what, "Run the command again."));
        }
        change(&transaction).in_file(path)?;
        transaction.commit().in_file(path)
    }
}

fn compressed(jobs: &[JobFiguresInPeriod]) -> io::Result<Vec<u8>> {
    let mut text = BufWriter::new(GzEncoder::new(Vec::new(), Compression::new(3)));
    for job in jobs {
        serde_json::to_writer(&mut text, job)?;
        writeln!(text)?;
    }
    text.into_inner()?.finish()
}
