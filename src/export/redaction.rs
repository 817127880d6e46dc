//! The copy of a snapshot that a client gets while Slurm hides something from it. Every route
//! answers from that copy, so none can show what has been taken out.

use std::sync::Arc;

use crate::model::{
    ClusterSnapshot, Condition, Entries, Listing, Problem, PushStatus, Snapshot, Withheld,
};

pub trait Redact {
    fn without(&self, withheld: Withheld) -> Self;
}

impl Redact for Snapshot {
    fn without(&self, withheld: Withheld) -> Self {
        let mut copy = self.clone();
        copy.accounts.jobs.clear();
        // What all jobs have used is one job's figure whenever it is alone on the node.
        copy.accounts.consumers = Default::default();
        for status in &mut copy.sources {
            if let Condition::Failing(problem) = &mut status.condition {
                hide_cause(problem);
            }
            if let Some((_, problem)) = &mut status.fallback {
                hide_cause(problem);
            }
        }
        hide_refusal(&mut copy.push);
        copy.withheld = Some(withheld);
        copy
    }
}

impl Redact for ClusterSnapshot {
    fn without(&self, withheld: Withheld) -> Self {
        fn unless<T: Clone>(is_private: bool, entries: &Entries<T>) -> Entries<T> {
            match is_private {
                true => Entries::default(),
                false => entries.clone(),
            }
        }
        let mut copy = self.clone();
        copy.listing = self.listing.as_ref().map(|listing| {
            Arc::new(Listing {
                at: listing.at,
                method: listing.method.clone(),
                nodes: unless(withheld.data.nodes, &listing.nodes),
                jobs: unless(withheld.data.jobs, &listing.jobs),
            })
        });
        copy.problem.iter_mut().for_each(hide_cause);
        hide_refusal(&mut copy.push);
        copy.withheld = Some(withheld);
        copy
    }
}

/// A cause may have the path of a job's cgroup, or an excerpt of Slurm's answer. A remedy is fixed text.
fn hide_cause(problem: &mut Problem) {
    problem.cause = "The cause is withheld here, and is in jobwatt's log".into();
}

/// A collector may quote the series that it refuses.
fn hide_refusal(push: &mut Option<PushStatus>) {
    let problems = push.iter_mut().flat_map(|push| &mut push.problem);
    problems.for_each(hide_cause);
}
