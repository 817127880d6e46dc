//! What one poll cannot tell: when a drain began, and which runs Slurm no longer lists.

use super::Answer;
use super::node_names::NodeNames;
use crate::model::{Listing, Micros, SlurmJob, SlurmNode, UnixMicros, flag};

#[derive(Clone, Debug)]
pub struct History {
    /// How long an ended job stays listed.
    pub linger: Micros,
    pub excluded: Vec<NodeNames>,
}

/// In a gap this long between two polls, a drained node may have run jobs unseen.
const OUTAGE: Micros = Micros::from_secs(600);
/// How far the controller's clock may be ahead of ours. It is half the shortest time limit.
const CLOCK_TOLERANCE: Micros = Micros::from_secs(30);

impl History {
    /// `earlier` is from the last poll that worked.
    pub fn listing(&self, answer: Answer, earlier: Option<&Listing>, now: UnixMicros) -> Listing {
        let Answer {
            method,
            mut nodes,
            mut jobs,
        } = answer;
        for node in &mut nodes.read {
            node.excluded = self.excluded.iter().any(|names| names.contains(&node.name));
            node.drain_start = drain_start(node, earlier, now);
        }
        jobs.read.retain(|job| !is_requeued(job, now));
        for job in &mut jobs.read {
            job.last_completing = job.completing.then_some(now);
        }
        if let Some(earlier) = earlier {
            remember(&mut jobs.read, &earlier.jobs.read, now);
        }
        // From the last poll, so that a job which ended during an outage is still listed once.
        let since = earlier.map_or(now, |earlier| earlier.at.min(now));
        jobs.read.retain(|job| {
            // One that took long to complete held its nodes past its stated end.
            let left_nodes = job.end.max(job.last_completing);
            job.next_run.is_some() || left_nodes.is_none_or(|at| since.since(at) <= self.linger)
        });
        Listing {
            at: now,
            method,
            nodes,
            jobs,
        }
    }
}

fn drain_start(node: &SlurmNode, earlier: Option<&Listing>, now: UnixMicros) -> Option<UnixMicros> {
    if !node.state.has(flag::DRAIN) {
        return None;
    }
    let stated = node.reason_time.filter(|_| node.reason.is_some());
    let before = earlier.and_then(|earlier| {
        let nodes = &earlier.nodes.read;
        let place = nodes.binary_search_by(|known| known.name.cmp(&node.name));
        Some((&nodes[place.ok()?], earlier))
    });
    let Some((before, earlier)) = before else {
        return Some(stated.unwrap_or(now));
    };
    // A reason can outlive its drain, so only a new one dates a new drain.
    let newly_stated = stated.filter(|_| stated != before.reason_time);
    let Some(start) = before.drain_start else {
        return Some(newly_stated.unwrap_or(now));
    };
    // A new reason is an edit, unless the node may have been back in service in between.
    let may_have_resumed =
        now.since(earlier.at) > OUTAGE || node.cpus_allocated > before.cpus_allocated;
    Some(newly_stated.filter(|_| may_have_resumed).unwrap_or(start))
}

/// A requeued job is `COMPLETING` until it has left its nodes, but its start and end are already a
/// forecast for the next run. That end is a whole time limit away, or missing.
fn is_requeued(job: &SlurmJob, now: UnixMicros) -> bool {
    job.completing && job.end.is_none_or(|end| end.since(now) > CLOCK_TOLERANCE)
}

/// Both lists are sorted by id.
fn remember(jobs: &mut Vec<SlurmJob>, earlier: &[SlurmJob], now: UnixMicros) {
    let listed = jobs.len();
    for published in earlier {
        let before = published.next_run.as_deref().unwrap_or(published);
        let end_is_published = published.next_run.is_none() && published.end.is_some();
        match jobs[..listed].binary_search_by_key(&before.id, |job| job.id) {
            Ok(place) if jobs[place].start == before.start => carry_over(before, &mut jobs[place]),
            Ok(_) if end_is_published => {}
            Ok(place) => {
                let by = jobs[place].start.map_or(now, |start| start.min(now));
                let next_run = std::mem::replace(&mut jobs[place], ended(before, by));
                jobs[place].next_run = Some(Box::new(next_run));
            }
            Err(_) => jobs.push(ended(before, now)),
        }
    }
    jobs.sort_by_key(|job| job.id);
}

/// Keeps what Slurm no longer says of the same run.
fn carry_over(before: &SlurmJob, job: &mut SlurmJob) {
    (job.nodes, job.cpus) = (job.nodes.or(before.nodes), job.cpus.or(before.cpus));
    job.last_completing = job.last_completing.or(before.last_completing);
    // A job that was requeued, changed and then cancelled has its old start and its new owner.
    if job.end.is_some() {
        job.account.clone_from(&before.account);
        job.partition.clone_from(&before.partition);
    }
}

/// A run that Slurm no longer lists, and that was over by this time.
fn ended(run: &SlurmJob, by: UnixMicros) -> SlurmJob {
    SlurmJob {
        end: run.end.or(Some(by).max(run.start)),
        completing: false,
        ..run.clone()
    }
}
