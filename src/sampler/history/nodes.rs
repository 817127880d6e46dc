//! Which nodes' journals are collected, and how far each has got.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::lock;
use crate::model::{BaseState, NodeBehind, Problem, SlurmNode, flag};
use crate::store::journal::JournalCursor;

/// A node is behind once it has not been collected to its end for this many intervals.
const INTERVALS_UNTIL_BEHIND: u32 = 3;

/// One node whose journal is to be collected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JournalSource {
    /// The node's name in Slurm.
    pub node: String,
    /// Such as `https://node01:10306/journal`.
    pub url: String,
    pub expectation: NodeExpectation,
}

/// Whether a node should answer, going by its state in Slurm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeExpectation {
    Running,
    /// It is down, or on its way up or down. It is asked as often as a running node, since one that
    /// is stopping waits for that. But its silence is no fault.
    Unsure,
    /// It is powered down, and is asked rarely for as long as it is silent.
    Off,
}

impl NodeExpectation {
    fn of(node: &SlurmNode) -> Self {
        let doubts = [flag::NOT_RESPONDING, flag::POWERING_UP, flag::POWERING_DOWN];
        let has_doubt = doubts.into_iter().any(|flag| node.state.has(flag));
        if node.state.is_off() {
            Self::Off
        } else if has_doubt || matches!(node.state.base, BaseState::Down | BaseState::Unknown) {
            Self::Unsure
        } else {
            Self::Running
        }
    }
}

impl JournalSource {
    /// The nodes of `/targets` and `/targets/off`, at the same addresses.
    pub fn of_nodes(nodes: &[SlurmNode], is_https: bool, port: u16) -> Vec<Self> {
        let scheme = if is_https { "https" } else { "http" };
        let with_exporter = nodes.iter().filter(|node| node.has_exporter());
        let mut sources = Vec::from_iter(with_exporter.map(|node| Self {
            node: node.name.clone(),
            url: format!("{scheme}://{}/journal", node.exporter_address(port)),
            expectation: NodeExpectation::of(node),
        }));
        // One address has one journal. Several slurmds may share a machine, and a cloud node that
        // is off may still have the address that a running one has been given since.
        sources.sort_by_key(|source| source.expectation);
        let mut urls = HashSet::new();
        sources.retain(|source| urls.insert(source.url.clone()));
        sources
    }
}

pub struct NodeProgressTable {
    nodes: Mutex<BTreeMap<String, NodeProgress>>,
    behind_after: Duration,
}

#[derive(Default)]
struct NodeProgress {
    /// The last entry that has been committed.
    cursor: Option<JournalCursor>,
    /// When it was last collected to its end, or else began to be expected. It is `None` unless the
    /// node is expected to be running.
    waiting_since: Option<Instant>,
    problem: Option<Problem>,
}

impl NodeProgressTable {
    pub fn new(interval: Duration) -> Self {
        Self {
            nodes: Mutex::default(),
            behind_after: interval * INTERVALS_UNTIL_BEHIND,
        }
    }

    /// Takes the cursors that the history has stored, before any node is asked.
    pub fn begin_at(&self, cursors: HashMap<String, JournalCursor>) {
        for (node, cursor) in cursors {
            self.update(&node, |progress| progress.cursor = Some(cursor));
        }
    }

    fn update(&self, node: &str, change: impl FnOnce(&mut NodeProgress)) {
        change(lock(&self.nodes).entry(node.into()).or_default());
    }

    pub fn cursor(&self, node: &str) -> Option<JournalCursor> {
        lock(&self.nodes).get(node)?.cursor
    }

    pub fn move_cursor(&self, node: &str, cursor: JournalCursor) {
        self.update(node, |progress| progress.cursor = Some(cursor));
    }

    pub fn expect_running(&self, node: &str, is_expected: bool) {
        self.update(node, |progress| {
            let since = progress.waiting_since.unwrap_or_else(Instant::now);
            progress.waiting_since = is_expected.then_some(since);
        });
    }

    pub fn note_problem(&self, node: &str, problem: Problem) {
        self.update(node, |progress| progress.problem = Some(problem));
    }

    pub fn note_success(&self, node: &str, has_more: bool) {
        self.update(node, |progress| {
            progress.problem = None;
            if let Some(since) = progress.waiting_since.as_mut().filter(|_| !has_more) {
                *since = Instant::now();
            }
        });
    }

    pub fn nodes_behind(&self) -> Vec<NodeBehind> {
        let (nodes, now) = (lock(&self.nodes), Instant::now());
        let behind = nodes.iter().filter_map(|(name, progress)| {
            let time = now - progress.waiting_since?;
            (time > self.behind_after).then(|| NodeBehind {
                name: name.clone(),
                time: time.into(),
                problem: progress.problem.clone(),
            })
        });
        behind.collect()
    }
}
