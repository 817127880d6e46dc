//! Stand-ins for the nodes and for Slurm, which serve what the generator makes after the history's
//! end. Slurm follows the real clock. The journals follow a clock that the benchmark sets, so that it
//! need not wait for a quarter hour's end.

use std::fmt::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use jobwatt::internals::journal::{EntryContent, JournalEntry, JournalPage};
use jobwatt::internals::*;
use serde_json::json;

use crate::support::controller::FakeCommands;
use crate::support::mock_server::{self, Request};

/// How long Slurm's controller lists an ended job.
const MIN_JOB_AGE: UnixMicros = UnixMicros::from_secs(300);
/// It prints the lines of the file `runs` that fit `--starttime`, `--endtime` and `--jobs`.
const SACCT: &str = r#"from=0 to=0 jobs=
for flag; do case $flag in
--starttime=*) from=${flag#*uts};; --endtime=*) to=${flag#*uts};; --jobs=*) jobs=,${flag#*=},;;
esac; done
awk -F '|' -v from="$from" -v to="$to" -v jobs="$jobs" \
    '$7 < to && ($8 == "Unknown" || $8 >= from) && (jobs == "" || index(jobs, "," $1 ","))' runs"#;

#[derive(Default)]
struct ServedJournal {
    first_sequence: u64,
    /// Each entry as JSON, with the time at which the node made it.
    entries: Vec<(UnixMicros, String)>,
    /// The last entry that the cluster role has said it has, which it does only after the commit.
    committed: AtomicU64,
}

impl ServedJournal {
    fn add(&mut self, entry: &JournalEntry) {
        let made = match &entry.content {
            EntryContent::Begin { at, .. } => *at,
            EntryContent::Run(row) => row.to,
            EntryContent::Node(row) => row.to,
            EntryContent::Record { .. } => self.entries.last().map(|it| it.0).unwrap_or_default(),
        };
        self.first_sequence = entry.cursor.sequence - self.entries.len() as u64;
        (self.entries).push((made, serde_json::to_string(entry).unwrap()));
    }

    fn made_by(&self, time: UnixMicros) -> usize {
        self.entries.partition_point(|entry| entry.0 <= time)
    }

    fn page(&self, request: &Request, time: UnixMicros) -> String {
        let query = JournalQuery::parse(request.path.split_once('?').unwrap().1).unwrap();
        let after = query.after.unwrap().sequence;
        self.committed.store(after, Relaxed);
        let left = &self.entries[(after + 1 - self.first_sequence) as usize..self.made_by(time)];
        let mut bytes = 100;
        let fitting = left.iter().map(|entry| &*entry.1).take_while(|json| {
            bytes += json.len() + 1;
            bytes < JournalPage::MAX_BYTES
        });
        let fitting = Vec::from_iter(fitting);
        let (entries, more) = (fitting.join(","), fitting.len() < left.len());
        format!(r#"{{"version":1,"entries":[{entries}],"more":{more}}}"#)
    }
}

pub struct ClusterStandIns {
    slurm: FakeCommands,
    /// It keeps other programs from being given the nodes' port.
    reserved: TcpListener,
    runs: Vec<SlurmJob>,
    journals: Vec<Arc<ServedJournal>>,
    journal_clock: Arc<AtomicU64>,
}

impl ClusterStandIns {
    /// Advances the generator through the period, and calls `watch` with it after each quarter hour.
    pub fn new(
        cluster: &mut PastCluster,
        period: std::ops::Range<UnixMicros>,
        mut watch: impl FnMut(UnixMicros, &PastCluster),
    ) -> Self {
        let empty = |(name, _): (&str, _)| (name.to_owned(), ServedJournal::default());
        let mut journals = Vec::from_iter(cluster.take_entries().map(empty));
        for slot in Slot::containing(period.start).0..Slot::containing(period.end).0 {
            let end = Slot(slot).next().start();
            cluster.advance_to(end);
            watch(end, cluster);
            for ((_, entries), (_, journal)) in cluster.take_entries().zip(&mut journals) {
                entries.iter().for_each(|entry| journal.add(entry));
            }
        }
        let mut stand_ins = Self {
            slurm: FakeCommands::new(""),
            reserved: TcpListener::bind("127.0.0.1:0").unwrap(),
            runs: cluster.poll(),
            journals: Vec::new(),
            journal_clock: Arc::default(),
        };
        let serve = |(name, journal)| stand_ins.serve(name, journal);
        let nodes = Vec::from_iter(journals.into_iter().map(serve));
        let slurm = &stand_ins.slurm;
        slurm.write("nodes", json!({ "nodes": nodes }).to_string());
        slurm.write("scontrol.sh", "cat nodes");
        slurm.write("sacct.sh", SACCT);
        stand_ins
    }

    /// Serves the journal at a loopback address of its own, and returns the node as Slurm lists it.
    fn serve(&mut self, name: String, journal: ServedJournal) -> serde_json::Value {
        let address = Ipv4Addr::from_bits(0x7f01_0001 + self.journals.len() as u32);
        let (journal, clock) = (Arc::new(journal), self.journal_clock.clone());
        self.journals.push(journal.clone());
        let listener = TcpListener::bind((address, self.port())).unwrap();
        mock_server::http_on(listener, move |request| {
            let page = journal.page(&request, UnixMicros(clock.load(Relaxed)));
            (200, page.into())
        });
        json!({"name": name, "address": address, "state": ["ALLOCATED"]})
    }

    fn port(&self) -> u16 {
        self.reserved.local_addr().unwrap().port()
    }

    /// `jobwatt cluster` with its default intervals.
    pub fn cluster_role(&self) -> Command {
        let mut role = self.slurm.cluster_role();
        role.env_remove("JOBWATT_SLURM_INTERVAL");
        role.arg(format!("--targets.port={}", self.port()));
        role
    }

    pub fn set_journal_clock(&self, time: UnixMicros) {
        self.journal_clock.store(time.0, Relaxed);
    }

    /// Whether every entry that the nodes had made by that time is known to be committed.
    pub fn is_collected(&self, time: UnixMicros) -> bool {
        (self.journals.iter())
            .all(|it| it.committed.load(Relaxed) + 1 >= it.first_sequence + it.made_by(time) as u64)
    }

    pub fn entries_made_by(&self, time: UnixMicros) -> usize {
        self.journals.iter().map(|it| it.made_by(time)).sum()
    }

    /// Makes squeue and sacct show the jobs as they are now.
    pub fn update_slurm(&self) {
        let (now, mut squeue, mut sacct) = (clock::now().wall, String::new(), String::new());
        let mut listed = std::collections::HashSet::new();
        // The controller lists only a job's latest run.
        for run in self.runs.iter().rev().filter(|run| run.start <= Some(now)) {
            let (id, start, nodes) = (run.id, run.start.unwrap().seconds(), &run.node_list);
            let end = run.end.filter(|&end| end <= now);
            let state = end.map_or("RUNNING", |_| "COMPLETED");
            let end_or = |word: &str| end.map_or(word.into(), |end| end.seconds().to_string());
            let (shown_id, index) = match run.array {
                Some((array, index)) => (format!("{array}_{index}"), index.to_string()),
                None => (id.to_string(), "N/A".into()),
            };
            let size = format!("{}|{}", run.nodes.unwrap(), run.cpus.unwrap());
            let (user, account, partition, qos) =
                (&run.user, &run.account, &run.partition, &run.qos);
            let (accounted_end, listed_end) = (end_or("Unknown"), end_or("N/A"));
            _ = writeln!(
                sacct,
                "{id}|{shown_id}|{user}|{account}|{partition}|{qos}|{start}|{accounted_end}|{state}|{size}||{nodes}"
            );
            if listed.insert(id) && end.is_none_or(|end| end + MIN_JOB_AGE > now) {
                _ = writeln!(
                    squeue,
                    "{id}|{state}|{shown_id}|{index}|{size}|{start}|{listed_end}|{nodes}|{user}|{partition}|{account}|{qos}||"
                );
            }
        }
        self.slurm.set_jobs(squeue);
        self.slurm.write("runs", sacct);
    }
}
