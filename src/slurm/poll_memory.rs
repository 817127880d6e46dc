//! Combines the answer to a poll of Slurm's controller with the previous listing, to make the next
//! listing: the nodes and jobs that jobwatt publishes.
//!
//! One poll cannot tell when a drain began, since Slurm gives only the time of the node's latest
//! reason. Nor can it tell of a run (one start of a job) that has ended and that Slurm has
//! forgotten or started again. Such a run is kept in the listing, with an end time, so that
//! Prometheus can scrape its end.

use super::node_names::NodeNames;
use super::poll::PollAnswer;
use crate::model::{Listing, Micros, SlurmJob, SlurmNode, UnixMicros, flag};

/// The settings for combining polls. What is remembered is in the previous `Listing`.
#[derive(Clone, Debug)]
pub struct PollMemory {
    /// How long an ended job stays listed, so that Prometheus can scrape its end.
    pub linger: Micros,
    /// The nodes that run no exporter, and so are not offered to Prometheus as scrape targets. They
    /// come from `--targets.exclude`.
    pub excluded: Vec<NodeNames>,
}

/// If two polls are further apart than this, a node may have been resumed and drained again in
/// between.
const OUTAGE: Micros = Micros::from_secs(600);
/// How far the controller's clock may be ahead of this host's. It is half of the shortest time
/// limit that a job can have. So in `is_requeued`, an end that is further ahead than this must be
/// Slurm's forecast for a next run.
const CLOCK_TOLERANCE: Micros = Micros::from_secs(30);

impl PollMemory {
    /// `earlier` is the listing from the last poll that succeeded.
    pub fn listing(
        &self,
        answer: PollAnswer,
        earlier: Option<&Listing>,
        now: UnixMicros,
    ) -> Listing {
        let PollAnswer {
            method,
            mut nodes,
            mut jobs,
        } = answer;
        // `read` is the list of the entries in Slurm's answer that could be understood.
        for node in &mut nodes.read {
            node.excluded = self.excluded.iter().any(|names| names.contains(&node.name));
            node.drain_start = drain_start(node, earlier, now);
        }
        jobs.read.retain(|job| !is_requeued(job, now));
        for job in &mut jobs.read {
            job.last_completing = job.completing.then_some(now);
        }
        if let Some(earlier) = earlier {
            keep_ended_runs(&mut jobs.read, &earlier.jobs.read, now);
        }
        // The time since a job's end is counted only up to the previous poll, so that a job which
        // ended while polls were failing is still listed once.
        let previous_poll = earlier.map_or(now, |earlier| earlier.at.min(now));
        jobs.read.retain(|job| {
            // A job that stayed `COMPLETING` for long held its nodes past the end that Slurm gives.
            let left_nodes = job.end.max(job.last_completing);
            job.next_run.is_some()
                || left_nodes.is_none_or(|at| previous_poll.since(at) <= self.linger)
        });
        Listing {
            at: now,
            method,
            nodes,
            jobs,
        }
    }
}

/// Returns when the node's present drain began, or `None` if the node has no `DRAIN` flag.
fn drain_start(node: &SlurmNode, earlier: Option<&Listing>, now: UnixMicros) -> Option<UnixMicros> {
    if !node.state.has(flag::DRAIN) {
        return None;
    }
    let reason_time = node.reason_time.filter(|_| node.reason.is_some());
    let before = earlier.and_then(|earlier| {
        let nodes = &earlier.nodes.read;
        let index = nodes.binary_search_by(|known| known.name.cmp(&node.name));
        Some((&nodes[index.ok()?], earlier))
    });
    let Some((before, earlier)) = before else {
        return Some(reason_time.unwrap_or(now));
    };
    // A node can keep its reason after a drain is over, so only a new reason gives a new drain's
    // start.
    let new_reason_time = reason_time.filter(|_| reason_time != before.reason_time);
    let Some(start) = before.drain_start else {
        return Some(new_reason_time.unwrap_or(now));
    };
    // The node was drained at the previous poll too. A new reason is then taken as an edit that
    // leaves the start alone, unless the node may have been back in service between the polls.
    let may_have_resumed =
        now.since(earlier.at) > OUTAGE || node.cpus_allocated > before.cpus_allocated;
    Some(
        new_reason_time
            .filter(|_| may_have_resumed)
            .unwrap_or(start),
    )
}

/// Whether a job is leaving its nodes because it was requeued, rather than because it has ended.
///
/// A requeued job is `COMPLETING` until it has left its nodes, but its start and end are already a
/// forecast for the next run. That end is a whole time limit away, or missing.
fn is_requeued(job: &SlurmJob, now: UnixMicros) -> bool {
    job.completing && job.end.is_none_or(|end| end.since(now) > CLOCK_TOLERANCE)
}

/// Adds to `jobs` each earlier run that Slurm has stopped listing, with an end time. If the job has
/// started again, the old run is listed for one more poll and holds the new one in `next_run`.
/// Both lists are sorted by id.
fn keep_ended_runs(jobs: &mut Vec<SlurmJob>, earlier: &[SlurmJob], now: UnixMicros) {
    let listed = jobs.len();
    for published in earlier {
        let before = published.next_run.as_deref().unwrap_or(published);
        let end_is_published = published.next_run.is_none() && published.end.is_some();
        match jobs[..listed].binary_search_by_key(&before.id, |job| job.id) {
            Ok(index) if jobs[index].start == before.start => carry_over(before, &mut jobs[index]),
            Ok(_) if end_is_published => {}
            Ok(index) => {
                let ended_by = jobs[index].start.map_or(now, |start| start.min(now));
                let next_run = std::mem::replace(&mut jobs[index], mark_ended(before, ended_by));
                jobs[index].next_run = Some(Box::new(next_run));
            }
            Err(_) => jobs.push(mark_ended(before, now)),
        }
    }
    jobs.sort_by_key(|job| job.id);
}

/// Fills in, from the previous poll, the facts about the same run that Slurm has stopped giving.
fn carry_over(before: &SlurmJob, job: &mut SlurmJob) {
    (job.nodes, job.cpus) = (job.nodes.or(before.nodes), job.cpus.or(before.cpus));
    job.gpus = job.gpus.or(before.gpus);
    job.outcome = job.outcome.or(before.outcome);
    job.last_completing = job.last_completing.or(before.last_completing);
    // A job that has shrunk or is completing lists only the nodes that it still holds.
    if !before.node_list.is_empty() {
        job.node_list.clone_from(&before.node_list);
    }
    // If a job is requeued, moved to another account or partition and then cancelled, Slurm lists
    // its old start with the new values. The run belongs to the old ones.
    if job.end.is_some() {
        job.account.clone_from(&before.account);
        job.partition.clone_from(&before.partition);
        job.qos.clone_from(&before.qos);
        job.sluid = before.sluid.or(job.sluid);
        // The TRES of an ended job may name only some types of GPU, or be what it asked for.
        job.gpus = before.gpus.or(job.gpus);
    }
}

/// Marks as ended a run that Slurm has stopped listing. If its end is not known, `ended_by` is
/// used.
fn mark_ended(run: &SlurmJob, ended_by: UnixMicros) -> SlurmJob {
    SlurmJob {
        end: run.end.or(Some(ended_by).max(run.start)),
        completing: false,
        ..run.clone()
    }
}
