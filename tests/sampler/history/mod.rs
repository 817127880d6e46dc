//! A cluster role that keeps the job history, with stand-ins for Slurm and the nodes.

pub mod collecting;
pub mod credentials;
pub mod looking_after;
pub mod owners;

use std::path::Path;
use std::time::Duration;

use jobwatt::internals::{HistorySettings, NodeCredentials};
use rusqlite::Connection;

use crate::support::wait_for;

/// Returns the rows of a query whose one column is text.
pub fn query(file: &Path, sql: &str) -> Vec<String> {
    let db = Connection::open(file).unwrap();
    let mut statement = db.prepare(sql).unwrap();
    let rows = statement.query_map([], |row| row.get(0)).unwrap();
    rows.map(Result::unwrap).collect()
}

/// Each node that the history has energy of, as `NAME=KWH`.
pub fn collected(file: &Path) -> Vec<String> {
    let sql = "SELECT format('%s=%g', node, sum(system_joules) / 3.6e6) FROM energy_by_node
        GROUP BY node ORDER BY node";
    query(file, sql)
}

#[track_caller]
pub fn until_collected(file: &Path, expected: &[&str]) {
    wait_for(&expected.join(" "), || {
        (collected(file) == expected).then_some(())
    });
}

/// For a history that is kept in the test's own process.
pub fn settings(file: &Path) -> HistorySettings {
    HistorySettings {
        file: file.into(),
        cluster: None,
        interval: Duration::from_millis(100),
        retention: None,
        credentials: NodeCredentials::default(),
        sacct: None,
    }
}
