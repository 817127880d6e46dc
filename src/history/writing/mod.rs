//! Adds to the history. Everything happens in a [`HistoryBatch`], which is one transaction, and
//! nothing is remembered between batches, so that another program may write in between.
//!
//! `entries` takes a node's journal, after `plausibility` has checked it, and `records` its records.
//! `polls` takes what Slurm's controller lists, and `questions` what sacct says. `owners` joins the
//! two sides, `sums` keeps the totals that reports read, and `retention` removes what is old.

mod entries;
mod owners;
mod plausibility;
mod polls;
mod questions;
mod records;
mod retention;
mod sums;

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use rusqlite::{Connection, TransactionBehavior};

use super::amounts::{Payer, SLOTS_IN_A_DAY};
use super::error::{HistoryError, InFile, Result};
use super::file;
use super::reading::totals_by_payer;
use super::sql::{CachedSql, Facts};
use crate::model::{Consumer, Slot, UnixMicros};
use crate::store::journal::{JournalCursor, JournalId};
pub use questions::OwnerQuestion;
use sums::PendingSums;

pub struct HistoryWriter {
    path: PathBuf,
    db: Connection,
    /// Closing any descriptor of a file releases the process's POSIX locks on it, which SQLite
    /// relies on. So this comes after `db`, and is dropped after it.
    _cluster_role_lock: Option<File>,
}

pub struct HistoryBatch<'a> {
    path: &'a Path,
    db: &'a Connection,
    facts: Facts,
    sums: PendingSums,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HistoryStatus {
    pub bytes: u64,
    pub holes: u64,
    pub lost_entries: u64,
    /// The runs on nodes, since the month's start, whose owner is not known.
    pub runs_without_owner: u64,
    /// `None` if no node has reported energy in the month.
    pub month_joules: Option<f64>,
    pub month_joules_of_jobs: Option<f64>,
}

impl HistoryWriter {
    /// Opens the history for a cluster role, and creates it if there is none.
    pub fn open(path: &Path, cluster: Option<&str>) -> Result<Self> {
        file::create_if_missing(path)?;
        drop(file::open_to_read(path)?);
        let lock = File::open(path).map_err(|error| file::inaccessible(path, &error))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                let remedy = "Stop that one, or give each cluster role a file of its own.";
                return Err(HistoryError::new(
                    path,
                    "is in use by another cluster role",
                    remedy,
                ));
            }
            Err(TryLockError::Error(error)) => return Err(file::inaccessible(path, &error)),
        }
        let mut writer = Self::open_existing(path)?;
        writer._cluster_role_lock = Some(lock);
        let stored = Facts::load(&writer.db).in_file(path)?.cluster;
        match (stored, cluster.filter(|name| !name.is_empty())) {
            (Some(stored), given) if Some(&*stored) != given => {
                let remedy =
                    "Give that name as --cluster.name, or give this cluster a file of its own.";
                let what = format_args!("is that of the cluster {stored:?}");
                return Err(HistoryError::new(path, what, remedy));
            }
            (None, Some(given)) => writer.write(|batch| {
                batch.facts.cluster = Some(given.into());
                Ok(())
            })?,
            _ => {}
        }
        writer.ask_everything_again()?;
        Ok(writer)
    }

    /// Opens it for a command, whether or not a cluster role has it open too.
    pub fn open_existing(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.into(),
            db: file::open_to_write(path)?,
            _cluster_role_lock: None,
        })
    }

    /// Where to go on reading each node's journal, by the node's name.
    pub fn cursors(&self) -> Result<HashMap<String, JournalCursor>> {
        let sql = "SELECT name, journal, sequence FROM nodes WHERE journal IS NOT NULL";
        let cursors = self.db.all(sql, [], |row| {
            let cursor = JournalCursor {
                journal: JournalId(row.get::<_, i64>(1)? as u64),
                sequence: row.get::<_, i64>(2)? as u64,
            };
            Ok((row.get(0)?, cursor))
        });
        Ok(cursors.in_file(&self.path)?.into_iter().collect())
    }

    /// Makes the changes in one transaction. If that fails, none is kept.
    pub fn write<T>(&mut self, changes: impl FnOnce(&mut HistoryBatch) -> Result<T>) -> Result<T> {
        let path = &self.path;
        let transaction = self
            .db
            .transaction_with_behavior(TransactionBehavior::Immediate);
        let transaction = transaction.in_file(path)?;
        let facts = Facts::load(&transaction).in_file(path)?;
        let mut batch = HistoryBatch {
            path,
            db: &transaction,
            facts: facts.clone(),
            sums: PendingSums::default(),
        };
        let outcome = changes(&mut batch)?;
        batch.sums.store(batch.db, &mut batch.facts).in_file(path)?;
        if batch.facts != facts {
            batch.facts.save(batch.db).in_file(path)?;
        }
        transaction.commit().in_file(path)?;
        Ok(outcome)
    }

    pub fn status(&self, month_start: UnixMicros) -> Result<HistoryStatus> {
        self.read_status(Slot::containing(month_start))
            .in_file(&self.path)
    }

    /// How many of the runs without an owner began at `time` or later.
    pub fn runs_without_owner_since(&self, time: UnixMicros) -> Result<u64> {
        let sql = "SELECT count(*) FROM node_runs INDEXED BY node_runs_without_owner
            WHERE owner = 0 AND start >= ?";
        let count = self.db.value::<i64>(sql, [time]).in_file(&self.path)?;
        Ok(count.unwrap_or(0) as u64)
    }

    fn read_status(&self, first: Slot) -> rusqlite::Result<HistoryStatus> {
        let number = |sql: &str| (self.db.value::<f64>(sql, [])).map(|it| it.unwrap_or(0.0) as u64);
        let month = totals_by_payer(&self.db, &(first..Slot(first.0 + 32 * SLOTS_IN_A_DAY)))?;
        let joules = |counts: fn(&Payer) -> bool| {
            let counted = month.iter().filter(|(payer, _)| counts(payer));
            let sum: i128 = counted.map(|(_, amounts)| amounts.microjoules(false)).sum();
            let is_known = month.values().any(|amounts| amounts.rows_with_energy.0 > 0);
            is_known.then_some(sum as f64 / 1e6)
        };
        let without_owner = "SELECT count(*) FROM node_runs INDEXED BY node_runs_without_owner
            WHERE owner = 0 AND last_slot >= ?";
        let without_owner = self.db.value::<i64>(without_owner, [first])?;
        Ok(HistoryStatus {
            bytes: file::bytes(&self.path),
            holes: number("SELECT count(*) FROM holes")?,
            lost_entries: number("SELECT total(entries) FROM holes")?,
            runs_without_owner: without_owner.unwrap_or(0) as u64,
            month_joules: joules(|_| true),
            month_joules_of_jobs: joules(|payer| payer.consumer() == Consumer::Jobs),
        })
    }
}

impl HistoryBatch<'_> {
    fn node_id(&self, name: &str) -> rusqlite::Result<i64> {
        if let Some(id) = self
            .db
            .value("SELECT id FROM nodes WHERE name = ?", [name])?
        {
            return Ok(id);
        }
        self.db.run("INSERT INTO nodes (name) VALUES (?)", [name])?;
        Ok(self.db.last_insert_rowid())
    }

    /// Whether retention has removed that slot, so that nothing may be added to it.
    fn is_removed(&self, slot: Slot) -> bool {
        slot.start() < self.facts.kept_from
    }
}
