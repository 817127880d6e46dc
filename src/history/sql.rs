//! Short forms for running SQL, and the mapping between structs and rows.

use std::sync::Arc;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, OptionalExtension, Params, Result, Row, ToSql};

use super::amounts::{Payer, Total};
use crate::model::{Microjoules, Micros, Slot, UnixMicros};

/// Each method keeps its statement prepared, since the same few run millions of times.
pub trait CachedSql {
    /// Returns how many rows were changed.
    fn run(&self, sql: &str, params: impl Params) -> Result<usize>;

    fn first<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>>;

    fn each(
        &self,
        sql: &str,
        params: impl Params,
        visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()>;

    /// The first column of the first row, or `None` if there is no row or the value is NULL.
    fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.first(sql, params, |row| row.get(0))?.flatten())
    }

    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(sql, params, |row| read(row).map(|item| all.push(item)))?;
        Ok(all)
    }
}

impl CachedSql for Connection {
    fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.prepare_cached(sql)?.execute(params)
    }

    fn first<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.prepare_cached(sql)?.query_row(params, read).optional()
    }

    fn each(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.prepare_cached(sql)?;
        let mut rows = statement.query(params)?;
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }
}

/// Defines a struct whose fields are the first columns of a table, in the table's order. So
/// `SELECT *` reads it, and `VALUES (PLACEHOLDERS)` writes it.
macro_rules! table_row {
    (
        $(#[$about:meta])*
        pub struct $name:ident { $($(#[$about_field:meta])* pub $field:ident: $type:ty,)* }
    ) => {
        $(#[$about])*
        pub struct $name { $($(#[$about_field])* pub $field: $type,)* }

        #[allow(dead_code, reason = "not every table needs all of these")]
        impl $name {
            pub(in crate::history) const COLUMNS: &[&str] = &[$(stringify!($field)),*];

            pub(in crate::history) fn read(row: &rusqlite::Row) -> rusqlite::Result<Self> {
                Self::read_from_column(row, 0)
            }

            pub(in crate::history) fn read_from_column(row: &rusqlite::Row, first: usize) -> rusqlite::Result<Self> {
                let mut columns = first..;
                Ok(Self { $($field: row.get(columns.next().unwrap_or_default())?,)* })
            }

            pub(in crate::history) fn values(&self) -> Vec<&dyn rusqlite::ToSql> {
                vec![$(&self.$field),*]
            }

            pub(in crate::history) fn placeholders() -> String {
                vec!["?"; Self::COLUMNS.len()].join(", ")
            }
        }
    };
}
pub(super) use table_row;

/// Stores a type that wraps one integer. A value beyond SQLite's 63 bits is an error.
macro_rules! as_integer {
    ($($type:ident),*) => {$(
        impl ToSql for $type {
            fn to_sql(&self, parameter: Assign) -> Result<()> {
                let too_large = |error| rusqlite::Error::ToSqlConversionFailure(Box::new(error));
                i64::try_from(i128::from(self.0)).map_err(too_large)?.to_sql(parameter)
            }
        }

        impl FromSql for $type {
            fn column_result(value: ValueRef) -> FromSqlResult<Self> {
                let number = value.as_i64()?;
                let fitting = std::convert::TryInto::try_into(number).ok();
                fitting.map(Self).ok_or(FromSqlError::OutOfRange(number))
            }
        }
    )*};
}

as_integer!(Micros, UnixMicros, Microjoules, Slot, Payer, Total);

table_row! {
    /// The one row of the table `facts`, which `schema_v1.sql` describes.
    #[derive(Clone, Debug, PartialEq)]
    pub struct Facts {
        pub cluster: Option<Arc<str>>,
        pub first_poll: Option<UnixMicros>,
        pub last_poll: Option<UnixMicros>,
        pub kept_from: UnixMicros,
        pub longest_run: Micros,
        pub revision: i64,
    }
}

impl Facts {
    pub fn load(db: &Connection) -> Result<Self> {
        db.prepare_cached("SELECT * FROM facts")?
            .query_row([], Self::read)
    }

    pub fn save(&self, db: &Connection) -> Result<()> {
        let (columns, values) = (Self::COLUMNS.join(", "), Self::placeholders());
        let sql = format!("UPDATE facts SET ({columns}) = ({values})");
        db.run(&sql, &*self.values()).map(drop)
    }
}
