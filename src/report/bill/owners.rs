//! Whom jobs are billed to, as the cluster role has published it.

use std::collections::HashMap;

use super::Grouping;
use crate::query::prometheus::{Prometheus, Span, is_any};
use crate::query::{JOB, Result};

/// The controller is polled, so a job may be listed a little before or after its energy is seen.
const NEAR: i64 = 600;
/// For the jobs that ran while the cluster role was away.
const FAR: i64 = 86_400;

/// By job id. A job without that label is left out.
pub fn of_jobs(
    prometheus: &Prometheus,
    by: Grouping,
    jobs: &[&str],
    slice: Span,
) -> Result<HashMap<String, String>> {
    let mut owners = HashMap::new();
    if !jobs.is_empty() {
        owners = listed(prometheus, by, "", slice, NEAR)?;
    }
    let missing = jobs
        .iter()
        .copied()
        .filter(|&job| !owners.contains_key(job));
    for matcher in is_any(JOB, missing) {
        owners.extend(listed(prometheus, by, &matcher, slice, FAR)?);
    }
    owners.retain(|_, owner| !owner.is_empty());
    Ok(owners)
}

/// A job that has had several goes to the one that it had for longest.
fn listed(
    prometheus: &Prometheus,
    by: Grouping,
    matcher: &str,
    slice: Span,
    margin: i64,
) -> Result<HashMap<String, String>> {
    let span = Span::before(slice.to + margin, slice.to - slice.from + 2 * margin);
    let (infos, label) = (
        prometheus.select("slurm_job_info", &[matcher]),
        format!("slurm_{}", by.name()),
    );
    let query = format!(
        "max by ({JOB}, {label}) (sum_over_time({infos}[{}])) > 0",
        span.range()
    );
    let mut all = prometheus.at(&query, span.to)?;
    all.sort_by(|a, b| (a.value().total_cmp(&b.value())).then(a.labels.cmp(&b.labels)));
    Ok((all
        .iter()
        .map(|info| (info.label(JOB).into(), info.label(&label).into())))
    .collect())
}
