//! What one poll cannot tell: when a drain began, and which jobs Slurm has already forgotten.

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
        if let Some(earlier) = earlier {
            remember(&mut jobs.read, earlier, now);
        }
        // From the last poll, so that a job which ended during an outage is still listed once.
        let since = earlier.map_or(now, |earlier| earlier.at.min(now));
        (jobs.read).retain(|job| job.end.is_none_or(|end| since.since(end) <= self.linger));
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

/// Both lists are sorted by id.
fn remember(jobs: &mut Vec<SlurmJob>, earlier: &Listing, now: UnixMicros) {
    let listed = jobs.len();
    for before in &earlier.jobs.read {
        match jobs[..listed].binary_search_by_key(&before.id, |job| job.id) {
            Ok(place) if jobs[place].start == before.start => {
                let job = &mut jobs[place];
                (job.nodes, job.cpus) = (job.nodes.or(before.nodes), job.cpus.or(before.cpus));
                // One that took long to complete held its nodes past its stated end.
                job.end = job.end.map(|end| end.max(before.end.unwrap_or(earlier.at)));
            }
            Ok(_) => {}
            Err(_) => jobs.push(SlurmJob {
                end: before.end.or(Some(now)),
                ..before.clone()
            }),
        }
    }
    jobs.sort_by_key(|job| job.id);
}
