//! Finds in Prometheus the jobs that a user may mean by an id such as `4242` or `123_[0-3]`. Each
//! member of an array or of a heterogeneous job has a *raw id* of its own.

use std::collections::BTreeSet;

use super::job_runs::JobRuns;
use crate::query::error::Result;
use crate::query::job_choice::{self, CandidateJob};
use crate::query::job_selection::{JobSelection, JobSelector};
use crate::query::prometheus::api::Prometheus;
use crate::query::prometheus::matchers::label_is_any;
use crate::query::prometheus::runs::{JOB_INFO, array_position, het_position};
use crate::query::series::JOB_ID;
use crate::query::time_range::TimeRange;

/// Every raw id that the selection may mean.
pub fn candidate_ids(
    prometheus: &Prometheus,
    selection: &JobSelection,
    range: TimeRange,
) -> Result<BTreeSet<String>> {
    let raw_ids = selection.selectors().filter_map(JobSelector::raw_id);
    let mut ids = BTreeSet::from_iter(raw_ids.map(|id| id.to_string()));
    // A `Raw` selector means one job alone. Any other may name an array or a heterogeneous job,
    // whose members are found by the labels of `JOB_INFO`.
    let parents =
        (selection.selectors()).filter(|selector| !matches!(selector, JobSelector::Raw(_)));
    let parent_ids = Vec::from_iter(parents.map(|selector| selector.id().to_string()));
    for parent_label in ["slurm_array_job_id", "slurm_het_job_id"] {
        let matchers = label_is_any(parent_label, parent_ids.iter().map(String::as_str));
        for info in prometheus.over_time("max_over_time", JOB_INFO, &matchers, range)? {
            let (array, het) = (array_position(&info), het_position(&info));
            if (selection.selectors()).any(|selector| selector.selects_position(array, het)) {
                ids.insert(info.label(JOB_ID).into());
            }
        }
    }
    Ok(ids)
}

/// The indices in `jobs` of those that the selector means.
pub fn choose(selector: &JobSelector, jobs: &[JobRuns]) -> Vec<usize> {
    let candidates = jobs.iter().map(|job| {
        // `slurm_runs` has one entry for each start of the job that `jobwatt cluster` saw.
        let latest = job.slurm_runs.last();
        CandidateJob {
            id: job.id,
            start: job.start,
            end: job.end,
            user: latest.map(|run| run.owner.user.as_str()),
            array: latest.and_then(|run| run.array),
            het: latest.and_then(|run| run.het),
        }
    });
    job_choice::choose(selector, &Vec::from_iter(candidates))
}
