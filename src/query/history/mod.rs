//! Answers `jobwatt job` and `jobwatt report` from the *history*, the SQLite file that a cluster
//! role keeps. There is one file for each cluster.
//!
//! `jobs` finds single jobs, `list` those of a period, and `usage` says what each used. `period` reads and closes a period, and `grouping` makes the rows of a
//! bill out of the period's figures.

mod grouping;
mod jobs;
mod list;
mod period;
mod usage;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail, ensure};

use crate::history::HistoryReader;
use crate::model::VisibleJobs;
use crate::model::readable::{decimal, first_few};
pub use list::JobListRequest;

pub const SOURCE: &str = "history";

pub struct HistoryFiles {
    pub paths: Vec<PathBuf>,
    /// If this is set, only the file of this cluster is read. It is empty for one without a name.
    pub cluster: Option<String>,
    pub limits: ReadingLimits,
}

/// What the one who asks may see, and how much at once. The default is everything.
#[derive(Clone, Debug, Default)]
pub struct ReadingLimits {
    /// Any other job is treated as if it did not exist.
    pub visible: Option<VisibleJobs>,
    pub hides_nodes: bool,
    /// The most jobs that are read one by one for an answer, and the most that are added up.
    pub most_jobs: Option<MostJobs>,
    pub deadline: Option<Instant>,
    /// What answers name as their source, in place of the file's path.
    pub location: Option<&'static str>,
}

#[derive(Clone, Copy, Debug)]
pub struct MostJobs {
    /// For an answer that has a line for each.
    pub with_a_line: usize,
    /// For a list, which may fold many into one line or sort many to show a few.
    pub in_a_list: usize,
    pub in_a_report: usize,
}

/// The errors that a caller has to tell from others.
#[derive(Debug, thiserror::Error)]
pub enum HistoryRefusal {
    #[error(
        "the history {location} has no job {selection}. It has a job within a minute of its start, while `jobwatt cluster` runs"
    )]
    NoSuchJob { location: String, selection: String },
    #[error("that is over {} jobs or parts of jobs, which is more than are read at once. Ask for a shorter time or fewer jobs, or run the command with --history.file", decimal(*.0 as f64, 0))]
    TooManyJobs(usize),
}

impl ReadingLimits {
    /// `limit` picks the limit that applies.
    fn check_count(&self, jobs: usize, limit: fn(MostJobs) -> usize) -> Result<(), HistoryRefusal> {
        match self.most_jobs.map(limit) {
            Some(most) if jobs > most => Err(HistoryRefusal::TooManyJobs(most)),
            _ => Ok(()),
        }
    }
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
        for history in &mut histories {
            if let Some(visible) = &self.limits.visible {
                history.restrict_to(visible);
            }
            if let Some(location) = self.limits.location {
                history.location = location.into();
            }
            if let Some(deadline) = self.limits.deadline {
                history.stop_at(deadline)?;
            }
        }
        Ok(histories)
    }
}

fn location<'a>(histories: impl IntoIterator<Item = &'a HistoryReader>) -> String {
    let paths = histories
        .into_iter()
        .map(|history| history.location.as_str());
    Vec::from_iter(paths).join(", ")
}
