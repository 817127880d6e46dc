//! Makes up weeks of a cluster's past, as the entries of its nodes' journals and the runs that Slurm
//! lists. It has no hardware and no ledger: each run draws a steady power. That makes it fast enough
//! for a month of a thousand nodes. The same configuration always gives the same past.
//!
//! Each node is divided into *lanes*, in which one run follows another. `submissions` chooses the
//! jobs, `run` works out what one uses, and `writing` puts it all into a history.

mod run;
mod submissions;
mod writing;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::mem::take;
use std::ops::Range;

use crate::model::{Microjoules, Micros, NodeRow, OverheadEnergy, Slot, SlurmJob, UnixMicros};
use crate::sim::cluster::node_name;
use crate::store::journal::{EntryContent, JournalCursor, JournalEntry, JournalId};
use run::{Lane, PastRun};
use submissions::Submissions;

/// What a node's processors draw with nothing running.
const IDLE_WATTS: u64 = 96;
/// What its fans, disks and the rest draw.
const OTHER_WATTS: u64 = 120;
const SYSTEM_WATTS: u64 = 2;

#[derive(Clone, Debug)]
pub struct PastClusterConfig {
    pub nodes: usize,
    /// How many jobs the node with an index runs at a time: 1, 2 or 4.
    pub jobs_on_node: fn(usize) -> u32,
    pub users: usize,
    pub accounts: usize,
    pub mean_run_seconds: u64,
    /// A lane stays empty for up to this long at night, and for up to a minute by day.
    pub longest_wait_seconds: u64,
    pub start: UnixMicros,
    pub seed: u64,
}

/// The exact sums of the rows so far, in microjoules of RAPL and GPUs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PastTotals {
    pub by_account: BTreeMap<String, i128>,
    /// The energy that no job was charged.
    pub overhead: i128,
}

struct PastNode {
    name: String,
    last_entry: JournalCursor,
    /// The entries that have not been taken.
    entries: Vec<JournalEntry>,
    /// When its open row began.
    row_start: UnixMicros,
    /// The part of its idle energy that runs have been charged since then.
    idle_of_runs: Microjoules,
}

impl PastNode {
    fn add(&mut self, content: EntryContent) {
        self.last_entry.sequence += 1;
        self.entries.push(JournalEntry {
            cursor: self.last_entry,
            recovered_after: None,
            content,
        });
    }
}

pub struct PastCluster {
    now: UnixMicros,
    nodes: Vec<PastNode>,
    lanes: Vec<(Lane, Option<PastRun>)>,
    /// When each lane's run ends or its next one starts, with the lane's index.
    events: BinaryHeap<Reverse<(UnixMicros, usize)>>,
    submissions: Submissions,
    /// The runs that have ended since the last poll.
    ended: Vec<SlurmJob>,
    pub totals: PastTotals,
}

impl PastCluster {
    pub fn new(config: PastClusterConfig) -> Self {
        let (now, lanes) = (config.start, Lane::all(&config));
        let node = |index| {
            let mut node = PastNode {
                name: node_name(index, config.nodes),
                last_entry: JournalCursor {
                    journal: JournalId(index as u64 + 1),
                    sequence: 0,
                },
                entries: Vec::new(),
                row_start: now,
                idle_of_runs: Microjoules::ZERO,
            };
            let (at, previous) = (now, None);
            node.add(EntryContent::Begin { at, previous });
            node
        };
        let nodes = (0..config.nodes).map(node).collect();
        let mut submissions = Submissions::new(config);
        let first_start = |lane| Reverse((submissions.next_start(now), lane));
        Self {
            now,
            nodes,
            events: (0..lanes.len()).map(first_start).collect(),
            lanes: lanes.into_iter().map(|lane| (lane, None)).collect(),
            submissions,
            ended: Vec::new(),
            totals: PastTotals::default(),
        }
    }

    pub fn advance_to(&mut self, time: UnixMicros) {
        while self.now < time {
            let slot_end = Slot::containing(self.now).next().start();
            while let Some(&Reverse((at, lane))) = self.events.peek()
                && at < slot_end.min(time)
            {
                self.events.pop();
                self.now = at;
                let next = match self.end_run(lane) {
                    Some(job) => self.submissions.after_run(job),
                    None => self.start_run(lane),
                };
                self.events.push(Reverse((next.max(at), lane)));
            }
            self.now = slot_end.min(time);
            if self.now == slot_end {
                self.close_rows();
            }
        }
    }

    /// Ends every run and closes every row, so that another simulation can take over.
    pub fn stop(&mut self) {
        (0..self.lanes.len()).for_each(|lane| _ = self.end_run(lane));
        self.close_rows();
        self.events.clear();
    }

    /// The runs that have ended since the last call, and then those that are running.
    pub fn poll(&mut self) -> Vec<SlurmJob> {
        let running = self.lanes.iter().filter_map(|(_, run)| run.as_ref());
        let mut jobs = take(&mut self.ended);
        jobs.extend(running.map(|run| run.listed.clone()));
        jobs
    }

    /// Each node's name, and the entries that it has made since the last call.
    pub fn take_entries(&mut self) -> impl Iterator<Item = (&str, Vec<JournalEntry>)> {
        (self.nodes.iter_mut()).map(|node| (node.name.as_str(), take(&mut node.entries)))
    }

    /// Returns when the run will end.
    fn start_run(&mut self, index: usize) -> UnixMicros {
        let (lane, run) = &mut self.lanes[index];
        let (started, end) = self.submissions.start(lane, self.now);
        *run = Some(started);
        end
    }

    fn end_run(&mut self, index: usize) -> Option<SlurmJob> {
        self.close_row(index);
        let (lane, run) = &mut self.lanes[index];
        let run = run.take()?;
        for (position, node) in self.nodes[lane.nodes.clone()].iter_mut().enumerate() {
            for record in run.records(&node.name, position == 0, self.now) {
                node.add(record);
            }
        }
        let end = Some(whole_second(self.now));
        let outcome = Some("COMPLETED");
        self.ended.push(SlurmJob {
            end,
            outcome,
            ..run.listed
        });
        self.ended.last().cloned()
    }

    fn close_row(&mut self, index: usize) {
        let (lane, Some(run)) = &mut self.lanes[index] else {
            return;
        };
        let Some(row) = run.close_row(self.now) else {
            return;
        };
        let [package, dram] = [row.usage.package, row.usage.dram].map(Option::unwrap_or_default);
        let energy = package.total() + dram.total() + row.usage.gpu.unwrap_or_default();
        let of_account = self.totals.by_account.entry(run.listed.account.clone());
        *of_account.or_default() += i128::from(energy.0) * lane.nodes.len() as i128;
        for node in &mut self.nodes[lane.nodes.clone()] {
            node.idle_of_runs += package.idle;
            node.add(EntryContent::Run(row.clone()));
        }
    }

    fn close_rows(&mut self) {
        (0..self.lanes.len()).for_each(|lane| self.close_row(lane));
        for node in self.nodes.iter_mut().filter(|it| it.row_start < self.now) {
            let (from, to) = (node.row_start, self.now);
            let system = energy(SYSTEM_WATTS, to.since(from));
            let unallocated = energy(IDLE_WATTS, to.since(from)) - take(&mut node.idle_of_runs);
            let charged = |package, rest_of_node| OverheadEnergy {
                package: Some(package),
                dram: Some(Microjoules::ZERO),
                gpu: None,
                platform: Some(package + rest_of_node),
            };
            let unallocated_rest = Microjoules(unallocated.0 * OTHER_WATTS / IDLE_WATTS);
            node.add(EntryContent::Node(NodeRow {
                from,
                to,
                system: charged(system, Microjoules::ZERO),
                unallocated: charged(unallocated, unallocated_rest),
                unidentified: charged(Microjoules::ZERO, Microjoules::ZERO),
                ..NodeRow::default()
            }));
            node.row_start = to;
            self.totals.overhead += i128::from((system + unallocated).0);
        }
    }
}

fn energy(watts: u64, time: Micros) -> Microjoules {
    Microjoules(watts * time.0)
}

/// Slurm's times have no fractions.
fn whole_second(time: UnixMicros) -> UnixMicros {
    UnixMicros::from_secs(time.0 / 1_000_000)
}

/// The nodes with these indexes as Slurm writes them, such as `node[05-08]`.
fn node_list(indexes: &Range<usize>, nodes: usize) -> String {
    let [first, last] = [indexes.start, indexes.end - 1].map(|index| node_name(index, nodes));
    let number_at = first.find(|c: char| c.is_ascii_digit()).unwrap_or(0);
    let (prefix, number) = first.split_at(number_at);
    match first == last {
        true => last,
        false => format!("{prefix}[{number}-{}]", &last[number_at..]),
    }
}
