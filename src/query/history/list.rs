//! Finds the jobs that ran in a period, for `jobwatt jobs`. As in sacct, a job that reaches beyond
//! the period is listed with all of its usage, and an array has only the elements that ran in the period.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;

use super::period::unknown_names;
use super::usage::usage_of;
use super::{HistoryFiles, location};
use crate::history::{HistoryReader, ListedRun};
use crate::model::{Slot, UnixMicros};
use crate::query::caveats::TOLERATED_SHARE;
use crate::query::job_usage::JobUsage;
use crate::query::period_usage::OwnerFilter;
use crate::query::time_range::TimeRange;

pub struct JobListRequest {
    pub period: TimeRange,
    pub filter: OwnerFilter,
    /// Whether a name in the filter that no job has ever had gets a warning.
    pub checks_names: bool,
    /// Whether the elements of an array make one line together.
    pub folds_arrays: bool,
    /// If this is set, only so many of each history's lines are read: those that began last.
    pub newest: Option<usize>,
}

/// What a list consists of, apart from its lines.
pub struct ListedJobs {
    pub location: String,
    /// How many lines there are, whether or not they were read.
    pub lines: usize,
    pub warnings: Vec<String>,
}

/// Slurm uses ids again, so an array is told from an earlier one by its user too.
#[derive(PartialEq, Eq, Hash)]
enum LineKey {
    Job(u32, Arc<str>),
    Array(u32, Arc<str>),
}

impl HistoryFiles {
    /// Calls `visit` for each line, with the cluster's name and the line's jobs.
    pub fn list_jobs(
        &self,
        request: &JobListRequest,
        mut visit: impl FnMut(Option<&str>, Vec<JobUsage>) -> Result<()>,
    ) -> Result<ListedJobs> {
        let (histories, mut all) = (self.open()?, 0);
        let mistyped = unknown_names(&histories, &request.filter).filter(|_| request.checks_names);
        let mut warnings = Vec::from_iter(mistyped);
        let TimeRange { from, to } = request.period;
        let slots = Slot::containing_second(from)..Slot::containing_second(to - 1).next();
        let mut lacks_owners = false;
        for history in &histories {
            lacks_owners |= history.share_without_owner(&slots)? > TOLERATED_SHARE;
            let mut lines = self.runs_by_line(history, request)?;
            all += lines.len();
            lines.truncate(request.newest.unwrap_or(usize::MAX));
            let runs = lines.iter().map(Vec::len).sum();
            self.limits.check_count(runs, |most| most.in_a_list)?;
            for runs in lines {
                let jobs = jobs_of(history, &runs)?;
                if request.folds_arrays && runs[0].array_id.is_some() {
                    visit(history.cluster(), jobs)?;
                    continue;
                }
                // Two jobs of one user have had this id.
                all += jobs.len().saturating_sub(1);
                for job in jobs {
                    visit(history.cluster(), vec![job])?;
                }
            }
        }
        if lacks_owners {
            warnings.push("Some jobs of this period have no known owner, and are not listed. The cluster role fills in owners from sacct, and its status page says if it cannot.".into());
        }
        Ok(ListedJobs {
            location: location(&histories),
            lines: all,
            warnings,
        })
    }

    /// The line whose first run began last comes first.
    fn runs_by_line(
        &self,
        history: &HistoryReader,
        request: &JobListRequest,
    ) -> Result<Vec<Vec<ListedRun>>> {
        let [from, to] = [request.period.from, request.period.to]
            .map(|second| UnixMicros::from_secs(second.max(0) as u64));
        let (mut by_key, mut count, mut checked) = (HashMap::<_, Vec<_>>::new(), 0, Ok(()));
        history.each_run_in(from..to, |run| {
            let Some(owner) = history
                .owner(run.owner)
                .filter(|it| request.filter.allows(it))
            else {
                return true;
            };
            let key = match run.array_id.filter(|_| request.folds_arrays) {
                Some(id) => LineKey::Array(id, owner.user.clone()),
                None => LineKey::Job(run.job_id, owner.user.clone()),
            };
            by_key
                .entry(key)
                .or_insert_with(|| Vec::with_capacity(1))
                .push(run);
            count += 1;
            checked = self.limits.check_count(count, |most| most.in_a_report);
            checked.is_ok()
        })?;
        checked?;
        let mut lines = Vec::from_iter(by_key.into_values());
        lines.sort_unstable_by_key(|runs| {
            std::cmp::Reverse(runs.last().map(|first| (first.start, first.job_id)))
        });
        Ok(lines)
    }
}

/// The jobs that these runs belong to.
fn jobs_of(history: &HistoryReader, runs: &[ListedRun]) -> Result<Vec<JobUsage>> {
    let listed = BTreeSet::from_iter(runs.iter().map(|run| (run.job_id, run.start)));
    let mut jobs = Vec::new();
    for id in BTreeSet::from_iter(runs.iter().map(|run| run.job_id)) {
        for job in history.jobs_with_id(id)? {
            if job.runs.iter().any(|run| listed.contains(&(id, run.start))) {
                jobs.push(usage_of(history, &job)?);
            }
        }
    }
    Ok(jobs)
}
