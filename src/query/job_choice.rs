//! Decides which jobs a user means by an id such as `4242` or `123_[0-3]`.
//!
//! An id can stand for a whole array or heterogeneous job, whose members each have a *raw id* of
//! their own (sacct's `JobIDRaw`). Slurm also uses ids again, and then the latest job is meant, as
//! in sacct. Only `jobwatt cluster`, which polls Slurm's controller, says which array a job is in.
//! A job that only nodes reported, and `jobwatt cluster` never saw, is *unlisted*.
//!
//! A *selection* is the user's whole list, and a *selector* is one item of it. A member's
//! *position* is the id of its array or heterogeneous job, with its index there: `123_4` has the
//! position 123, 4.

use std::collections::BTreeSet;

use super::job_selection::{JobPosition, JobSelector};
use super::job_usage::MAX_REQUEUE_WAIT;

/// A job that a selector may mean. Its times are Unix seconds, and the rest is of its latest run.
pub struct CandidateJob<'a> {
    pub id: u32,
    pub start: f64,
    pub end: f64,
    /// `None` if the job is unlisted.
    pub user: Option<&'a str>,
    pub array: Option<JobPosition>,
    pub het: Option<JobPosition>,
}

/// The indices in `jobs` of those that the selector means.
pub fn choose(selector: &JobSelector, jobs: &[CandidateJob]) -> Vec<usize> {
    let is_unlisted = |index: usize| jobs[index].user.is_none();
    // Whether the job is selected as a member of an array or a heterogeneous job.
    let is_member = |index: usize| selector.selects_position(jobs[index].array, jobs[index].het);
    let matches = |&index: &usize| selector.raw_id() == Some(jobs[index].id) || is_member(index);
    let mut newest_first = Vec::from_iter((0..jobs.len()).filter(matches));
    newest_first.sort_by(|&a, &b| jobs[b].start.total_cmp(&jobs[a].start));

    // An array's last element has the array's id as its raw id: the elements of array 100 may have
    // the raw ids 101, 102 and 100. If job 100 is unlisted, it could be that element, or a later
    // job that got the id again. It is taken for the element if it began less than a week
    // (`MAX_REQUEUE_WAIT`) after the next newest match ended, and no other match has the raw id
    // 100.
    let mut last_element = None;
    if let [newest, second, ..] = newest_first[..]
        && is_unlisted(newest)
        && jobs[newest].start - jobs[second].end < MAX_REQUEUE_WAIT
        && newest_first[1..]
            .iter()
            .all(|&other| jobs[other].id != jobs[newest].id)
    {
        last_element = Some(newest_first.remove(0));
    }
    let Some((&newest, &oldest)) = newest_first.first().zip(newest_first.last()) else {
        return Vec::new();
    };
    if !is_member(newest) {
        return vec![newest];
    }
    // The last element need not have been the last to start. So an unlisted match also counts as
    // that element if it began after the oldest match.
    let began_among_members =
        |&index: &usize| is_unlisted(index) && jobs[index].start > jobs[oldest].start;
    let last_element = last_element.or(newest_first.iter().copied().find(began_among_members));

    // Members of an earlier array with this id are left out. Those of another user are skipped. And
    // going back in time, the first index that comes up a second time ends the list.
    let mut positions = BTreeSet::new();
    (newest_first.into_iter())
        .filter(|&index| is_member(index) && jobs[index].user == jobs[newest].user)
        .take_while(|&index| positions.insert(jobs[index].array.or(jobs[index].het)))
        .chain(last_element)
        .collect()
}
