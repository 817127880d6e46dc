//! What a history must have, going by the ledgers' own totals.
//!
//! A journal's rows close at each quarter hour and at a run's end. If a sample is taken exactly then,
//! the closed rows add up to the ledger's totals at that sample. So a loss can be told from two such
//! *marks*, without any figure of the journal's.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use jobwatt::internals::journal::{EntryContent, JournalEntry};
use jobwatt::internals::{CgroupKey, Consumer, EndedUsage, Ledger, MeterKind, Microjoules};

use super::{ROLES, SLOT, Tick, time_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Charged {
    /// An index into the scheduler's runs.
    Run(usize),
    Overhead(&'static str),
}

/// The microjoules of RAPL and GPUs, and those that `--whole-node` bills.
pub type BothEnergies = [i64; 2];

fn both(energy: impl Fn(MeterKind) -> Option<Microjoules>) -> BothEnergies {
    let of = |kind| energy(kind).map(|energy| energy.0 as i64);
    let metered = of(MeterKind::Rapl).unwrap_or(0) + of(MeterKind::Gpu).unwrap_or(0);
    [metered, of(MeterKind::Platform).unwrap_or(metered)]
}

/// A ledger's totals at some point of one boot.
#[derive(Clone, Default)]
pub struct LedgerMark {
    /// The tick at whose end `open` was read.
    pub tick: Tick,
    /// How many runs had ended.
    ended: usize,
    open: BTreeMap<Charged, BothEnergies>,
}

#[derive(Default)]
pub struct BootTotals {
    first_tick: Tick,
    pub runs: HashMap<CgroupKey, usize>,
    ended: Vec<(Charged, BothEnergies)>,
    /// At the last sample that was taken at a tick's end.
    pub latest: LedgerMark,
    /// What the closed rows have. It is too low if a quarter hour ended between two samples.
    pub closed: LedgerMark,
    closings: Vec<LedgerMark>,
    /// What `closed` was when each role last had the whole journal.
    collected: [LedgerMark; ROLES],
}

impl BootTotals {
    pub fn new(first_tick: Tick) -> Self {
        Self {
            first_tick,
            ..Self::default()
        }
    }

    fn of_runs(&self, ended: &[EndedUsage]) -> Vec<(Charged, BothEnergies)> {
        let total = |run: &EndedUsage| {
            let energy = both(|kind| run.usage.energy(kind));
            (Charged::Run(self.runs[&run.cgroup]), energy)
        };
        let runs = ended.iter().filter(|it| it.step.is_none());
        runs.map(total).collect()
    }

    /// Takes a sample whose state has been saved. `tick` is set if it was taken at a tick's end.
    pub fn add_sample(&mut self, ledger: &Ledger, ended: &[EndedUsage], tick: Option<Tick>) {
        self.ended.extend(self.of_runs(ended));
        self.closed.ended = self.ended.len();
        let Some(tick) = tick else {
            return;
        };
        let (running, consumers) = (
            ledger.state().clone().close_all(),
            ledger.snapshot().consumers,
        );
        let overhead = [
            Consumer::System,
            Consumer::Unallocated,
            Consumer::Unidentified,
        ]
        .map(|it| {
            let energy = both(|kind| consumers[it as usize].energy[kind]);
            (Charged::Overhead(it.name()), energy)
        });
        self.latest = LedgerMark {
            tick,
            ended: self.ended.len(),
            open: self.of_runs(&running).into_iter().chain(overhead).collect(),
        };
        if tick.is_multiple_of(SLOT) {
            self.note_rows_closed();
        }
    }

    pub fn note_rows_closed(&mut self) {
        self.closed = self.latest.clone();
        self.closings.push(self.latest.clone());
    }

    pub fn note_collected(&mut self, role: usize) {
        self.collected[role] = self.closed.clone();
    }

    /// The highest value of each total in any of the marks.
    fn highest<'a>(
        &self,
        marks: impl IntoIterator<Item = &'a LedgerMark>,
    ) -> BTreeMap<Charged, BothEnergies> {
        let mut highest = BTreeMap::<_, BothEnergies>::new();
        for mark in marks {
            let ended = self.ended[..mark.ended].iter().copied();
            for (charged, energy) in ended.chain(mark.open.clone()) {
                let known = highest.entry(charged).or_default();
                *known = energy.max(*known);
            }
        }
        highest
    }

    /// Whether the role has more than `mark`.
    pub fn has_collected_beyond(&self, role: usize, mark: &LedgerMark) -> bool {
        self.highest([&self.collected[role], mark]) != self.highest([mark])
    }
}

/// What one role's history must have.
pub struct ExpectedHistory {
    pub energy: BTreeMap<Charged, BothEnergies>,
    /// By node and tick.
    pub ticks: Vec<Vec<NodeTick>>,
    pub holes: Vec<Range<Tick>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct NodeTick {
    /// Whether the role's last poll had the node as on.
    pub seemed_on: bool,
    pub has_rows: bool,
    /// Whether jobwatt was not running, so that the rows lack the energy.
    pub is_unwatched: bool,
}

impl ExpectedHistory {
    pub fn new(nodes: usize, last_tick: Tick) -> Self {
        Self {
            energy: BTreeMap::new(),
            ticks: vec![vec![NodeTick::default(); last_tick as usize + 2]; nodes],
            holes: Vec::new(),
        }
    }

    fn add(&mut self, sign: i64, totals: impl IntoIterator<Item = (Charged, BothEnergies)>) {
        for (charged, energy) in totals {
            let sum = self.energy.entry(charged).or_default();
            *sum = [0, 1].map(|index| sum[index] + sign * energy[index]);
        }
    }

    /// Adds what is left of a boot: what the role has collected, and what is `on_disk`. Returns
    /// whether that is less than the ledger had.
    pub fn add_boot(
        &mut self,
        (role, node): (usize, usize),
        boot: &BootTotals,
        on_disk: &[LedgerMark],
    ) -> bool {
        let marks = on_disk.iter().chain([&boot.collected[role]]);
        let (kept, last_tick) = (boot.highest(marks.clone()), marks.map(|it| it.tick).max());
        for tick in boot.first_tick + 1..=last_tick.unwrap() {
            self.ticks[node][tick as usize].has_rows = true;
        }
        let has_loss = kept != boot.highest([&boot.latest]);
        self.add(1, kept);
        has_loss
    }

    /// Takes away what the node has dropped since the role last collected it. `held` only tells where
    /// the journal begins. A run whose record is left loses nothing.
    pub fn add_hole(&mut self, role: usize, boot: &BootTotals, held: &[JournalEntry]) {
        let (mut records, mut first_row) = (0, None);
        for entry in held {
            match &entry.content {
                EntryContent::Node(row) => first_row = first_row.or(Some(row.from)),
                EntryContent::Record { record, .. } => {
                    records += usize::from(record.identity.step_id.is_none());
                }
                _ => {}
            }
        }
        let is_end = |mark: &&LedgerMark| Some(time_of(mark.tick)) == first_row;
        let (start, end) = (&boot.collected[role], boot.closings.iter().find(is_end));
        let end = end.unwrap();
        let overhead = (end.open.clone().into_iter())
            .filter(|(charged, _)| matches!(charged, Charged::Overhead(_)));
        let runs = boot.ended[start.ended..boot.ended.len() - records].iter();
        for (charged, energy) in runs.copied().chain(overhead) {
            self.add(-1, [(charged, energy)]);
            self.add(1, start.open.get(&charged).map(|&had| (charged, had)));
        }
        self.holes.push(start.tick + 1..end.tick + 1);
    }
}
