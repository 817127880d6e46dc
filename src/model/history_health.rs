//! How the cluster role's job history is doing, for its metrics and its status page.

use super::{Micros, Problem};

/// A figure is `None` while it is unknown, and in a copy from which it is withheld.
#[derive(Clone, Debug, Default)]
pub struct HistoryHealth {
    /// Why the history cannot be written or read, if so.
    pub problem: Option<Problem>,
    pub bytes: Option<u64>,
    /// What the cluster role's user may still write to the history's file system.
    pub free_bytes: Option<u64>,
    /// The places at which entries of a node's journal were gone before they were collected.
    pub holes: Option<u64>,
    /// How many entries those holes are known to have had.
    pub lost_entries: Option<u64>,
    pub runs_without_owner: Option<u64>,
    /// The nodes' energy in this calendar month, by this machine's time zone.
    pub month_joules: Option<f64>,
    pub month_joules_of_jobs: Option<f64>,
    /// The outcome of the last question to sacct, or `None` if there has been no need for one.
    pub sacct: Option<Result<(), Problem>>,
    /// Sorted by name.
    pub nodes_behind: Vec<NodeBehind>,
}

/// A node that Slurm has as running, and whose journal has not been collected to its end lately.
#[derive(Clone, Debug)]
pub struct NodeBehind {
    pub name: String,
    pub time: Micros,
    /// `None` if the node answers, and waits for the history or has much to catch up.
    pub problem: Option<Problem>,
}
