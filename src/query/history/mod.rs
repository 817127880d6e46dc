//! Answers `jobwatt job` and `jobwatt report` from the *history*, the SQLite file that a cluster
//! role keeps. There is one file for each cluster.
//!
//! `jobs` finds single jobs, `period` reads and closes a period, and `grouping` makes the rows of a
//! bill out of the period's figures.

mod grouping;
mod jobs;
mod period;

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use crate::history::HistoryReader;
use crate::model::readable::first_few;

const SOURCE: &str = "history";

pub struct HistoryFiles {
    pub paths: Vec<PathBuf>,
    /// If this is set, only the file of this cluster is read. It is empty for one without a name.
    pub cluster: Option<String>,
}

impl HistoryFiles {
    /// Opens the files that are to be read. There is at least one.
    fn open(&self) -> Result<Vec<HistoryReader>> {
        let histories = self.paths.iter().map(|path| HistoryReader::open(path));
        let mut histories = histories.collect::<Result<Vec<_>, _>>()?;
        let name = |history: &HistoryReader| history.cluster().unwrap_or_default().to_owned();
        let mut by_cluster = HashMap::new();
        for history in &histories {
            if let Some(other) = by_cluster.insert(name(history), history.path()) {
                bail!(
                    "{other:?} and {:?} have the same cluster name, so their energy could count twice. Give one history for each cluster, and give each cluster role a --cluster.name",
                    history.path()
                );
            }
        }
        if let Some(wanted) = &self.cluster {
            let names = first_few(
                histories
                    .iter()
                    .map(|history| format!("{:?}", name(history))),
            );
            histories.retain(|history| name(history) == *wanted);
            ensure!(
                !histories.is_empty(),
                "no history is that of the cluster {wanted:?}, only of {names}. Change or leave out --cluster.name"
            );
        }
        Ok(histories)
    }
}

fn location<'a>(histories: impl IntoIterator<Item = &'a HistoryReader>) -> String {
    let paths = histories
        .into_iter()
        .map(|history| history.path().to_string_lossy());
    Vec::from_iter(paths).join(", ")
}
