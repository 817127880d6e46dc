//! Reads the history. A [`HistoryReader`] sees one moment of it, whatever is written meanwhile.
//!
//! `period` adds up a period for each payer, `period_jobs` for each job, and `coverage` finds what
//! the period lacks. `job` looks up single jobs, and finds those of a period.

mod coverage;
mod job;
mod period;
mod period_jobs;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use rusqlite::Connection;

use super::amounts::Payer;
use super::error::{InFile, Result};
use super::file;
use super::run::Owner;
use super::sql::{CachedSql, Facts};
use crate::model::{UnixMicros, VisibleJobs};
pub use coverage::rows_due_until;
pub use job::{ListedRun, NodeRunWithUsage, StoredJob};
pub(super) use period::totals_by_payer;
pub use period::{BillingTerms, PayerFigures, PeriodFigures};
pub use period_jobs::JobFiguresInPeriod;

/// SQLite takes some microseconds for so many of its steps.
const STEPS_BETWEEN_CHECKS: i32 = 1_000;

pub struct HistoryReader {
    pub(super) path: PathBuf,
    pub(super) db: Connection,
    pub(super) facts: Facts,
    /// Only the owners whose jobs may be shown, if `is_restricted`.
    owners: HashMap<Payer, Owner>,
    is_restricted: bool,
}

impl HistoryReader {
    pub fn open(path: &Path) -> Result<Self> {
        let db = file::open_to_read(path)?;
        let read = || {
            db.execute_batch("BEGIN")?;
            let owners = db.all("SELECT * FROM owners", [], |row| {
                let name = |column| row.get::<_, Arc<str>>(column);
                let owner = Owner {
                    user: name(1)?,
                    account: name(2)?,
                    partition: name(3)?,
                    qos: name(4)?,
                };
                Ok((row.get(0)?, owner))
            })?;
            Ok((Facts::load(&db)?, owners.into_iter().collect()))
        };
        let (facts, owners) = read().in_file(path)?;
        Ok(Self {
            path: path.into(),
            db,
            facts,
            owners,
            is_restricted: false,
        })
    }

    /// Makes it find no other jobs than these, as if there were none. A run whose owner is unknown
    /// may be anybody's, so it is hidden too.
    pub fn restrict_to(&mut self, visible: &VisibleJobs) {
        (self.owners).retain(|_, owner| visible.contains(&owner.user, &owner.account));
        self.is_restricted = true;
    }

    /// Makes every reading fail from that time on.
    pub fn stop_at(&mut self, deadline: Instant) -> Result<()> {
        let is_late = move || Instant::now() >= deadline;
        (self
            .db
            .progress_handler(STEPS_BETWEEN_CHECKS, Some(is_late)))
        .in_file(&self.path)
    }

    pub fn may_show(&self, payer: Payer) -> bool {
        !self.is_restricted || self.owners.contains_key(&payer)
    }

    /// Writes a whole copy of the history to a new file.
    pub fn back_up(path: &Path, copy: &Path) -> Result<()> {
        file::back_up(&file::open_to_read(path)?, copy)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `None` if the cluster has no name.
    pub fn cluster(&self) -> Option<&str> {
        self.facts.cluster.as_deref()
    }

    /// The same name, to be shared by many rows.
    pub fn cluster_name(&self) -> Option<&Arc<str>> {
        self.facts.cluster.as_ref()
    }

    pub fn last_poll(&self) -> Option<UnixMicros> {
        self.facts.last_poll
    }

    pub fn owners(&self) -> impl Iterator<Item = &Owner> {
        self.owners.values()
    }

    /// `None` for an unknown owner, and for the consumers other than jobs.
    pub fn owner(&self, payer: Payer) -> Option<&Owner> {
        self.owners.get(&payer)
    }
}
