//! The interface between the commands and the places where jobs' usage (CPU time and energy) is
//! kept: the history, Prometheus, a running exporter, or a node's files of ended jobs.
//!
//! A new place implements [`JobSource`] to serve `jobwatt job`, and [`PeriodSource`] if it can also
//! serve `jobwatt report`. An error is a message for the user, with its remedy.

use anyhow::Result;

use super::job_selection::JobSelection;
use super::job_usage::JobUsage;
use super::period_usage::{PeriodRequest, PeriodUsage};

pub trait JobSource {
    /// Finds what the selected jobs used. Finding none of them is an error. If only some are
    /// missing, a source either fails too or names them in a warning.
    fn find_jobs(&self, selection: &JobSelection) -> Result<FoundJobs>;
}

pub trait PeriodSource {
    /// Adds up what each owner (an account, user or partition) used in a period. Finding no energy
    /// at all is an error. A long period is read in pieces, and `progress` is told how far that is:
    /// `(3, 8)` means that 3 of 8 pieces have been read.
    fn period_usage(
        &self,
        request: &PeriodRequest,
        progress: &mut dyn FnMut(usize, usize),
    ) -> Result<PeriodUsage>;
}

#[derive(Debug)]
pub struct FoundJobs {
    /// There is at least one.
    pub jobs: Vec<JobUsage>,
    /// Warnings about the answer as a whole. Each job has its own as well.
    pub warnings: Vec<String>,
}

impl FromIterator<JobUsage> for FoundJobs {
    fn from_iter<T: IntoIterator<Item = JobUsage>>(jobs: T) -> Self {
        Self {
            jobs: jobs.into_iter().collect(),
            warnings: Vec::new(),
        }
    }
}
