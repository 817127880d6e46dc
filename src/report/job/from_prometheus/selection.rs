//! Which jobs are meant. An id can stand for a whole array, and Slurm uses ids again.

use std::collections::{BTreeMap, BTreeSet};

use crate::query::node_runs::{NodeRun, NodeRuns, RunState};
use crate::query::prometheus::{Prometheus, Span, is_any};
use crate::query::run_owners::segments;
use crate::query::slurm_runs::{INFO, SlurmRun, SlurmRuns};
use crate::query::{JOB, Result};
use crate::report::job::facts::{EarlierJobs, LONGEST_WAIT};
use crate::report::job::wanted::{Selector, Wanted};

/// The runs of one job, among all that have had its id.
#[derive(Clone, Debug, Default)]
pub struct Job {
    pub id: u32,
    pub start: f64,
    pub end: f64,
    pub of_slurm: Vec<SlurmRun>,
    pub on_nodes: BTreeMap<String, Vec<NodeRun>>,
    pub earlier: Option<EarlierJobs>,
    /// When the next job with its id began.
    next: Option<f64>,
}

impl Job {
    fn labels(&self) -> Option<&SlurmRun> {
        self.of_slurm.last()
    }

    fn end_on_nodes(&self) -> f64 {
        let runs = self.on_nodes.values().flatten();
        let ends = runs.map(|run| {
            if run.state == RunState::Ended {
                run.end
            } else {
                f64::MAX
            }
        });
        ends.fold(f64::MIN, f64::max)
    }

    fn is_part_of(&self, selector: &Selector) -> bool {
        (self.labels()).is_some_and(|run| selector.takes_part(run.array, run.het))
    }

    /// The part of a span that is its own, if other jobs have had its id: from when, and until when.
    pub fn own_time(&self) -> (Option<i64>, Option<i64>) {
        let just_before = |time: f64| time as i64 - 1;
        (
            self.earlier.map(|_| just_before(self.start)),
            self.next.map(just_before),
        )
    }
}

/// Every raw id that may be meant.
pub fn candidates(
    prometheus: &Prometheus,
    wanted: &Wanted,
    span: Span,
) -> Result<BTreeSet<String>> {
    let (mut ids, mut wholes) = (BTreeSet::new(), BTreeSet::new());
    for (selector, _) in &wanted.0 {
        let id = selector.id().to_string();
        ids.extend(matches!(selector, Selector::Whole(_) | Selector::Raw(_)).then(|| id.clone()));
        wholes.extend((!matches!(selector, Selector::Raw(_))).then_some(id));
    }
    for (whole, part) in [
        ("slurm_array_job_id", "slurm_array_task_id"),
        ("slurm_het_job_id", "slurm_het_job_offset"),
    ] {
        let matchers = is_any(whole, wholes.iter().map(String::as_str));
        for info in prometheus.over_each("max_over_time", INFO, &matchers, span)? {
            let place = (info.label(whole).parse().ok()).zip(info.label(part).parse().ok());
            let [array, het] = ["array", "het"].map(|kind| place.filter(|_| whole.contains(kind)));
            if (wanted.0.iter()).any(|(selector, _)| selector.takes_part(array, het)) {
                ids.insert(info.label(JOB).into());
            }
        }
    }
    Ok(ids)
}

/// The jobs that have had each id, oldest first.
pub fn jobs(on_nodes: NodeRuns, of_slurm: SlurmRuns) -> Vec<Job> {
    let mut by_id = BTreeMap::<String, (Vec<_>, Vec<_>)>::new();
    for (id, runs) in of_slurm.jobs {
        by_id.entry(id).or_default().0 = runs;
    }
    for (key, runs) in on_nodes {
        (by_id.entry(key.job).or_default().1).push((key.node, runs));
    }
    let each = by_id.into_iter();
    let each =
        each.filter_map(|(id, runs)| Some(jobs_of_an_id(id.parse().ok()?, &runs.0, &runs.1)));
    each.flatten().collect()
}

fn jobs_of_an_id(id: u32, of_slurm: &[SlurmRun], on_nodes: &[(String, Vec<NodeRun>)]) -> Vec<Job> {
    // Each run by either account, with what the controller calls it.
    let listed = of_slurm.iter();
    let mut runs = Vec::from_iter(listed.map(|run| (run.start, run.until(), Some(run), None)));
    for (node, on_node) in on_nodes {
        let segments = segments(on_node, of_slurm);
        for parts in segments.chunk_by(|a, b| a.node_run == b.node_run) {
            runs.extend(parts.iter().enumerate().map(|(index, part)| {
                let start = if index == 0 {
                    part.node_run.start
                } else {
                    part.from
                };
                let run = NodeRun {
                    start,
                    end: part.to,
                    ..part.node_run.clone()
                };
                let listed = part.slurm_run.map(|place| &of_slurm[place]);
                (start, part.to, listed, Some((node, run)))
            }));
        }
    }
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));

    let (mut jobs, mut known) = (Vec::<Job>::new(), None::<&SlurmRun>);
    for (start, end, listed, on_node) in runs {
        let is_anothers = known.zip(listed).is_some_and(|(a, b)| {
            let users = [&a.owner.user, &b.owner.user];
            !users.contains(&&String::new()) && users[0] != users[1] || a.array != b.array
        });
        if (jobs.last()).is_none_or(|job| is_anothers || start - job.end > LONGEST_WAIT) {
            let count = jobs.len();
            let earlier = jobs.last_mut().map(|earlier| {
                earlier.next = Some(start);
                EarlierJobs {
                    count,
                    latest_start: earlier.start,
                    latest_end: earlier.end_on_nodes(),
                }
            });
            known = None;
            jobs.push(Job {
                id,
                start,
                earlier,
                ..Job::default()
            });
        }
        known = listed.or(known);
        let Some(job) = jobs.last_mut() else { continue };
        job.end = job.end.max(end);
        match on_node {
            Some((node, run)) => job.on_nodes.entry(node.clone()).or_default().push(run),
            None => job.of_slurm.extend(listed.cloned()),
        }
    }
    jobs
}

/// As in sacct, an id means the latest job that has had it. The answer has places in `jobs`.
pub fn chosen(selector: &Selector, jobs: &[Job]) -> Vec<usize> {
    let is_itself =
        |job: &Job| matches!(selector, Selector::Whole(id) | Selector::Raw(id) if *id == job.id);
    let meant = (0..jobs.len()).filter(|&it| is_itself(&jobs[it]) || jobs[it].is_part_of(selector));
    let mut meant = Vec::from_iter(meant);
    meant.sort_by(|&a, &b| jobs[b].start.total_cmp(&jobs[a].start));
    // An array's last element has the array's id, and may not have been listed yet, or ever.
    let unlisted = match meant[..] {
        [last, part, ..]
            if jobs[last].of_slurm.is_empty()
                && jobs[last].start - jobs[part].end < LONGEST_WAIT =>
        {
            let has_the_id = |&it: &usize| jobs[it].id == jobs[last].id;
            (!meant[1..].iter().any(has_the_id)).then(|| meant.remove(0))
        }
        _ => None,
    };
    let Some(latest) = meant.first().map(|&place| &jobs[place]) else {
        return meant;
    };
    if !latest.is_part_of(selector) {
        return meant[..1].into();
    }
    let user = |job: &Job| job.labels().map(|run| run.owner.user.clone());
    let first = meant.last().map_or(latest.start, |&it| jobs[it].start);
    let unlisted = unlisted.or(meant
        .iter()
        .copied()
        .find(|&it| jobs[it].of_slurm.is_empty() && jobs[it].start > first));
    meant.retain(|&it| jobs[it].is_part_of(selector) && user(&jobs[it]) == user(latest));
    // Going back in time, an index that comes a second time is that of an earlier array.
    let mut indices = BTreeSet::new();
    let is_new =
        |&place: &usize| indices.insert(jobs[place].labels().map(|it| it.array.or(it.het)));
    meant
        .into_iter()
        .take_while(is_new)
        .chain(unlisted)
        .collect()
}
