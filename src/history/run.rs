//! A run, one start of a job, as Slurm has it.

use std::sync::Arc;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, Result, ToSql};

use super::amounts::Payer;
use super::sql::{CachedSql, table_row};
use crate::model::UnixMicros;

/// A name that Slurm did not give is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    pub user: Arc<str>,
    pub account: Arc<str>,
    pub partition: Arc<str>,
    pub qos: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredRunState {
    /// It was running at the last poll.
    Running = 0,
    Ended = 1,
    /// Slurm's controller no longer lists it, and sacct has not said when it ended.
    EndUnknown = 2,
}

table_row! {
    #[derive(Clone, Debug, PartialEq)]
    pub struct StoredRun {
        pub start: UnixMicros,
        pub job_id: u32,
        /// Its end if that is known, and otherwise a time at which it was still running.
        pub last_seen: UnixMicros,
        pub state: StoredRunState,
        pub owner: Payer,
        pub nodes: Option<u32>,
        pub node_list: String,
        pub cpus: Option<u32>,
        pub gpus: Option<u32>,
        pub array_id: Option<u32>,
        pub array_index: Option<u32>,
        pub het_id: Option<u32>,
        pub het_offset: Option<u32>,
        pub sluid: Option<String>,
        pub name: Option<String>,
        pub outcome: Option<String>,
    }
}

impl StoredRun {
    /// Reads a row. A running job's row is not written again at each poll, so `last_poll` is when
    /// it was last seen.
    pub(super) fn read_as_of(row: &rusqlite::Row, last_poll: Option<UnixMicros>) -> Result<Self> {
        let mut run = Self::read(row)?;
        if run.state == StoredRunState::Running {
            run.last_seen = run.last_seen.max(last_poll.unwrap_or_default());
        }
        Ok(run)
    }

    /// All runs that have had this id, oldest first.
    pub(super) fn with_id(
        db: &Connection,
        job_id: u32,
        last_poll: Option<UnixMicros>,
    ) -> Result<Vec<Self>> {
        let sql = "SELECT * FROM runs WHERE job_id = ? ORDER BY start";
        db.all(sql, [job_id], |row| Self::read_as_of(row, last_poll))
    }

    /// Such as `123_4`, for an element of an array.
    pub fn array_name(&self) -> Option<String> {
        Some(format!("{}_{}", self.array_id?, self.array_index?))
    }

    /// Such as `123+1`, for a component of a heterogeneous job.
    pub fn het_name(&self) -> Option<String> {
        Some(format!("{}+{}", self.het_id?, self.het_offset?))
    }
}

impl ToSql for StoredRunState {
    fn to_sql(&self, parameter: Assign) -> Result<()> {
        (*self as i64).to_sql(parameter)
    }
}

impl FromSql for StoredRunState {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        match value.as_i64()? {
            0 => Ok(Self::Running),
            1 => Ok(Self::Ended),
            2 => Ok(Self::EndUnknown),
            other => Err(FromSqlError::OutOfRange(other)),
        }
    }
}
