//! Whether an array may have elements that are left out. Only the cluster role ties them together.

use super::selection::Job;
use crate::query::Result;
use crate::query::prometheus::{Prometheus, Span};
use crate::report::job::wanted::Selector;

/// An element that has ended stays listed for this long, by default.
const LINGER: i64 = 300;
/// Prometheus gives at most 11,000 points, which at one a minute is a little more.
const LONGEST_QUERY: i64 = 7 * 86_400;

/// `jobs` are those that were found for the selector.
pub fn warning(
    prometheus: &Prometheus,
    selector: &Selector,
    jobs: &[&Job],
    now: i64,
) -> Result<Option<String>> {
    let (id, first) = (selector.id(), jobs.iter().map(|job| job.start as i64).min());
    let Some((first, last)) = first.zip(jobs.iter().map(|job| job.end as i64).max()) else {
        return Ok(None);
    };
    let runs = jobs.iter().flat_map(|job| &job.of_slurm);
    let lowest_index = runs.filter_map(|run| Some(run.array?.1)).min();
    match (selector, lowest_index) {
        (Selector::Whole(_), None) if jobs.iter().all(|job| job.of_slurm.is_empty()) => {
            let withheld = prometheus.withheld(Span::before(last + 60, last - first + 120))?;
            Ok(withheld.map(|why| {
                format!("It is not known whether job {id} is only one part of an array or a heterogeneous job. {why}")
            }))
        }
        (Selector::Elements(_, ranges), _)
            if ranges.iter().all(|it| it.0 == it.1) && ranges.len() == jobs.len() =>
        {
            Ok(None)
        }
        (_, Some(lowest)) => {
            // Elements start in the order of their indices, and the last has the array's id.
            let has_last = jobs.iter().any(|job| job.id == id);
            let span = Span {
                from: if lowest > 1 {
                    first - LINGER
                } else {
                    first + LINGER
                },
                to: if has_last { last } else { last + 2 * LINGER }.min(now),
            };
            Ok(was_away(prometheus, span)?.then(|| {
                format!("The cluster role was not scraped, or could not reach Slurm, for part of the time of array {id}. Elements that ran only then are left out.")
            }))
        }
        _ => Ok(None),
    }
}

/// Whether there were five minutes in which no poll is known to have worked.
fn was_away(prometheus: &Prometheus, span: Span) -> Result<bool> {
    let up = prometheus.select("slurm_up", &[]);
    let polls = format!("max(max_over_time({up}[{}s])) == 1", LINGER - 60);
    for from in (span.from..=span.to).step_by(LONGEST_QUERY as usize) {
        let to = (from + LONGEST_QUERY).min(span.to);
        let worked = prometheus.every(60, &polls, Span { from, to })?;
        if worked.first().map_or(0, |it| it.samples.len() as i64) <= (to - from) / 60 {
            return Ok(true);
        }
    }
    Ok(false)
}
