//! Makes the copy of a snapshot that an HTTP client without a password or certificate gets while
//! Slurm's `PrivateData` hides jobs or nodes. A snapshot is all that one sample of a node, or one
//! poll of Slurm, found. Every HTTP route answers from the copy, so no route can show what has been
//! removed. A node's `ledger` is its totals of energy and CPU time, and its `sources` say whether
//! each thing that jobwatt reads or writes works.

use std::sync::Arc;

use crate::model::{
    ClusterSnapshot, Entries, HistoryHealth, Listing, PrivateData, Problem, PushStatus, Snapshot,
    SourceCondition, Withheld,
};

pub trait Redact {
    /// Returns a copy without the data that `withheld` names. The copy keeps `withheld`, so that
    /// outputs can say what is missing.
    fn without(&self, withheld: Withheld) -> Self;
}

impl Redact for Snapshot {
    fn without(&self, withheld: Withheld) -> Self {
        let mut copy = self.clone();
        copy.ledger.jobs.clear();
        // The split of the node's energy between jobs and the rest goes too, because the jobs'
        // total reveals a job that runs alone.
        copy.ledger.consumers = Default::default();
        for status in &mut copy.sources {
            if let SourceCondition::Failing(problem) = &mut status.condition {
                hide_cause(problem);
            }
            // This is the reason why a better way of reading the source is not in use.
            if let Some((_, problem)) = &mut status.fallback {
                hide_cause(problem);
            }
        }
        copy.withheld = Some(withheld);
        copy
    }
}

impl Redact for ClusterSnapshot {
    fn without(&self, withheld: Withheld) -> Self {
        fn empty_if<T: Clone>(is_private: bool, entries: &Entries<T>) -> Entries<T> {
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
                nodes: empty_if(withheld.data.nodes, &listing.nodes),
                jobs: empty_if(withheld.data.jobs, &listing.jobs),
            })
        });
        copy.problem.iter_mut().for_each(hide_cause);
        if let Some(history) = &mut copy.history {
            hide_in_history(history, withheld.data);
        }
        copy.withheld = Some(withheld);
        copy
    }
}

fn hide_in_history(history: &mut HistoryHealth, hidden: PrivateData) {
    // The jobs' part of the energy says something of both.
    history.month_joules_of_jobs = None;
    if hidden.jobs {
        history.runs_without_owner = None;
    }
    if hidden.nodes {
        history.month_joules = None;
        history.nodes_behind.clear();
    }
    let of_nodes = (history.nodes_behind.iter_mut()).flat_map(|node| &mut node.problem);
    let of_sacct = (history.sacct.iter_mut()).filter_map(|outcome| outcome.as_mut().err());
    (history.problem.iter_mut().chain(of_sacct).chain(of_nodes)).for_each(hide_cause);
}

/// A problem is a cause and a remedy. The cause may contain the path of a job's cgroup, or an
/// excerpt of Slurm's answer. The remedy is fixed text, so it can stay.
fn hide_cause(problem: &mut Problem) {
    problem.cause = "The cause is withheld here, and is in jobwatt's log".into();
}

/// An OTLP collector's error may quote the series that it refused, with their jobs' labels.
pub fn hide_push_failure(status: &mut PushStatus) {
    status.problem.iter_mut().for_each(hide_cause);
}
