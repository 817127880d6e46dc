//! A simulated node with a real store, and a stand-in for the cluster role that collects its
//! journal.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use jobwatt::internals::guard::ThreadProgress;
use jobwatt::internals::journal::{
    EntryContent, Journal, JournalCursor, JournalEntry, JournalPage,
};
use jobwatt::internals::{
    EncodedState, Ledger, LedgerConfig, LedgerSnapshot, LedgerState, Limits, Microjoules, Micros,
    NodeInfo, NodeRow, RunRow, SimNode, SourceStatus, Store, StoreConfig, UnixMicros,
};

use super::exporter::Exporter;
use super::simulation::{BOOT_TIME, Simulation, known_idle, plain_hardware};
use super::tree::Tree;
use super::wait_for;

/// The energy of the RAPL meters and the GPUs, which rows must add up to.
pub fn measured(ledger: &LedgerSnapshot) -> Microjoules {
    let rapl = ledger.meters.iter();
    let rapl = rapl.filter(|meter| meter.id.domain.attributed_index().is_some());
    let gpus = ledger.gpus.iter().map(|gpu| gpu.total);
    (rapl.map(|meter| meter.total).chain(gpus))
        .filter_map(|total| total.energy)
        .sum()
}

pub fn run_energy(row: &RunRow) -> Microjoules {
    let rapl = [row.usage.package, row.usage.dram].map(|it| it.map(|it| it.total()));
    rapl.into_iter().chain([row.usage.gpu]).flatten().sum()
}

pub fn node_energy(row: &NodeRow) -> Microjoules {
    let consumers = [row.system, row.unallocated, row.unidentified];
    let all = consumers.map(|it| [it.package, it.dram, it.gpu]);
    all.into_iter().flatten().flatten().sum()
}

/// A node of eight CPUs and a GPU, which boots at the start of a quarter hour.
pub struct StoredNode {
    pub tree: Tree,
    pub simulation: Simulation,
    /// `None` while jobwatt is down.
    store: Option<Store>,
    boots: u32,
    pub ledger_config: LedgerConfig,
    pub max_journal_size: u64,
}

impl StoredNode {
    pub fn new(max_journal_size: u64) -> Self {
        let mut node = Self {
            tree: Tree::new(1, 1),
            simulation: Simulation::plain(),
            store: None,
            boots: 0,
            ledger_config: known_idle(),
            max_journal_size,
        };
        node.boot(BOOT_TIME);
        node
    }

    fn boot(&mut self, wall: UnixMicros) {
        self.boots += 1;
        self.simulation.node = SimNode::boot(plain_hardware(2), wall).with_gpus(1);
        self.restart();
        self.pass(1);
    }

    /// The node is back a minute later. jobwatt is not told to stop.
    pub fn reboot(&mut self) {
        self.boot(self.simulation.node.now.wall + UnixMicros::from_secs(60));
    }

    pub fn kill(&mut self) {
        self.store = None;
    }

    /// Kills jobwatt if it runs, and starts it. Records are off, since the journal does not need
    /// them.
    pub fn restart(&mut self) {
        self.kill();
        let config = || StoreConfig {
            folder: self.tree.path("state"),
            max_records_size: 0,
            max_journal_size: self.max_journal_size,
            boot_id: Some(self.boots.to_string()),
            node: Arc::new(NodeInfo {
                name: "n0001".into(),
                ..NodeInfo::default()
            }),
        };
        // A process that another test is starting holds a copy of the last lock for a moment.
        let (store, state) = wait_for("the folder", || Store::open(config()).ok());
        self.store = Some(store);
        self.simulation.ledger = Ledger::new(self.ledger_config.clone(), state);
    }

    pub fn store(&self) -> &Store {
        self.store.as_ref().unwrap()
    }

    pub fn journal(&self) -> &Arc<Journal> {
        self.store().journal().unwrap()
    }

    pub fn ledger(&self) -> &LedgerState {
        self.simulation.ledger.state()
    }

    /// Lets time pass, and takes a sample without saving it.
    pub fn encode_after(&mut self, seconds: u64) -> EncodedState {
        self.simulation.node.advance(Micros::from_secs(seconds));
        self.simulation.sample(|_| {});
        let (ended, mut out) = (
            std::mem::take(&mut self.simulation.ended),
            EncodedState::default(),
        );
        (self.store()).encode(self.ledger(), &ended, &mut out, &mut Limits::default());
        out
    }

    /// Lets time pass, takes a sample and saves it. Returns the journal's status.
    pub fn pass(&mut self, seconds: u64) -> SourceStatus {
        let encoded = self.encode_after(seconds);
        let [.., journal] = self.store().write(&encoded, &ThreadProgress::default());
        journal
    }

    /// Takes a sample each minute.
    pub fn run_minutes(&mut self, minutes: u64) {
        (0..minutes).for_each(|_| _ = self.pass(60));
    }

    /// Closes the rows and saves, as a clean stop does. The journal can still be read afterwards.
    pub fn stop(&mut self) {
        self.store()
            .save_at_stop(&mut EncodedState::default(), |out| {
                (self.store()).encode(self.ledger(), &[], out, &mut Limits::default());
            });
    }

    pub fn measured(&self) -> Microjoules {
        measured(&self.simulation.ledger.snapshot())
    }

    /// The journal's files, oldest first.
    pub fn files(&self) -> Vec<PathBuf> {
        let listing = fs::read_dir(self.tree.path("state/journal"))
            .into_iter()
            .flatten();
        let mut files = Vec::from_iter(listing.map(|file| file.unwrap().path()));
        files.sort();
        files
    }
}

#[derive(Default)]
pub struct CollectedJournal {
    pub entries: Vec<JournalEntry>,
    pub cursor: Option<JournalCursor>,
}

impl CollectedJournal {
    pub fn of(journal: &Journal) -> Self {
        let mut collected = Self::default();
        collected.poll(journal);
        collected
    }

    /// Takes pages until there are no more, and returns how many entries came. An entry that comes
    /// again must be the same.
    pub fn poll(&mut self, journal: &Journal) -> usize {
        self.poll_with(|cursor| journal.page(cursor).unwrap().to_json().unwrap())
    }

    /// The same over HTTP.
    pub fn poll_exporter(&mut self, exporter: &Exporter) -> usize {
        self.poll_with(|cursor| {
            let query = cursor.map(|it| format!("journal={}&after={}", it.journal.0, it.sequence));
            let (status, body) = exporter.get(&format!("/journal?{}", query.unwrap_or_default()));
            assert_eq!(status, 200, "{body}");
            body.into()
        })
    }

    fn poll_with(&mut self, page_after: impl Fn(Option<JournalCursor>) -> Vec<u8>) -> usize {
        let mut count = 0;
        loop {
            let json = page_after(self.cursor);
            assert!(json.len() <= JournalPage::MAX_BYTES);
            let page: JournalPage = serde_json::from_slice(&json).unwrap();
            count += page.entries.len();
            let mut known = BTreeMap::new();
            for (index, entry) in self.entries.iter().enumerate() {
                known.insert((entry.cursor.journal.0, entry.cursor.sequence), index);
            }
            for entry in page.entries {
                self.cursor = Some(entry.cursor);
                match known.get(&(entry.cursor.journal.0, entry.cursor.sequence)) {
                    Some(&it) => {
                        assert_eq!(format!("{:?}", self.entries[it]), format!("{entry:?}"))
                    }
                    None => self.entries.push(entry),
                }
            }
            if !page.more {
                return count;
            }
        }
    }

    pub fn numbers(&self) -> Vec<u64> {
        self.entries.iter().map(|it| it.cursor.sequence).collect()
    }

    /// Whether each id has the entries from 1 on, and names the last entry of the id before.
    pub fn is_complete(&self) -> bool {
        let before = [None].into_iter();
        let before = before.chain(self.entries.iter().map(|entry| Some(entry.cursor)));
        before
            .zip(&self.entries)
            .all(|(before, entry)| match entry.content {
                EntryContent::Begin { previous, .. } => {
                    entry.cursor.sequence == 1 && previous == before
                }
                _ => before.map(JournalCursor::next) == Some(entry.cursor),
            })
    }

    /// The entries' contents, without the recovered rows that other rows include.
    pub fn counted(&self) -> impl Iterator<Item = &EntryContent> {
        let is_included = |recovered: &JournalEntry, after: JournalCursor| {
            let later = self
                .entries
                .iter()
                .filter(|it| it.cursor.has_reached(after.next()));
            later
                .map(|it| &it.content)
                .any(|it| match (it, &recovered.content) {
                    (EntryContent::Run(a), EntryContent::Run(b)) => a.run.is_same_run(&b.run),
                    (EntryContent::Node(_), EntryContent::Node(_)) => true,
                    _ => false,
                })
        };
        let counts =
            move |it: &&JournalEntry| it.recovered_after.is_none_or(|at| !is_included(it, at));
        self.entries.iter().filter(counts).map(|it| &it.content)
    }

    pub fn run_rows(&self) -> impl Iterator<Item = &RunRow> {
        self.counted().filter_map(|content| match content {
            EntryContent::Run(row) => Some(row),
            _ => None,
        })
    }

    pub fn node_rows(&self) -> impl Iterator<Item = &NodeRow> {
        self.counted().filter_map(|content| match content {
            EntryContent::Node(row) => Some(row),
            _ => None,
        })
    }

    pub fn energy(&self) -> Microjoules {
        (self
            .run_rows()
            .map(run_energy)
            .chain(self.node_rows().map(node_energy)))
        .sum()
    }

    /// Names each record `JOB.STEP` or `JOB.job`, with `!` behind it if it was cut off.
    pub fn records(&self) -> Vec<String> {
        let names = self.counted().filter_map(|content| {
            let EntryContent::Record { run, record } = content else {
                return None;
            };
            let step = record.identity.step_id.as_deref().unwrap_or("job");
            let mark = if record.cut_off { "!" } else { "" };
            Some(format!("{}.{step}{mark}", run.job_id?))
        });
        names.collect()
    }
}
