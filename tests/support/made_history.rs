//! Makes a history by hand, without any node or Slurm, and runs `job` and `report` on it.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;

use jobwatt::internals::journal::{EntryContent, JournalCursor, JournalEntry, JournalId};
use jobwatt::internals::*;
use tempfile::TempDir;

use super::command_output::CommandOutput;

/// The Unix seconds of a time such as `2026-11-02T06:00`, in UTC.
pub fn at(time: &str) -> u64 {
    let time: jiff::Timestamp = format!("{time}Z").parse().unwrap();
    time.as_second() as u64
}

/// A run of one CPU on `node`, which has ended. Its user is named after its account.
pub fn slurm_run(id: u32, account: &str, node: &str, seconds: Range<u64>) -> SlurmJob {
    SlurmJob {
        user: format!("{account}-user"),
        account: account.into(),
        partition: "batch".into(),
        qos: "normal".into(),
        node_list: node.into(),
        nodes: Some(1),
        cpus: Some(1),
        start: Some(UnixMicros::from_secs(seconds.start)),
        end: Some(UnixMicros::from_secs(seconds.end)),
        ..SlurmJob::new(JobId(id))
    }
}

/// Cuts Unix seconds at each quarter hour.
fn by_slot(seconds: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let starts = (seconds.start / 900 * 900..seconds.end).step_by(900);
    starts.map(move |start| start.max(seconds.start)..(start + 900).min(seconds.end))
}

fn energy(watts: u64, seconds: &Range<u64>) -> Microjoules {
    Microjoules(watts * (seconds.end - seconds.start) * 1_000_000)
}

fn identity(id: u32, start: u64) -> RunIdentity {
    RunIdentity {
        job_id: Some(id),
        sluid: None,
        start: UnixMicros::from_secs(start),
    }
}

/// The rows of a run that draws `watts` and keeps one CPU busy, and then its record.
pub fn run_entries(id: u32, seconds: Range<u64>, watts: u64) -> Vec<EntryContent> {
    let row = |part: Range<u64>| {
        let elapsed = Micros::from_secs(part.end - part.start);
        EntryContent::Run(RunRow {
            run: identity(id, seconds.start),
            from: UnixMicros::from_secs(part.start),
            to: UnixMicros::from_secs(part.end),
            usage: RunRowUsage {
                package: Some(EnergyParts {
                    active: energy(watts, &part),
                    idle: Microjoules::ZERO,
                }),
                cpu: Some(CpuTime {
                    total: elapsed,
                    system: Micros::ZERO,
                }),
                elapsed,
                cpus: 1,
                ..RunRowUsage::default()
            },
        })
    };
    let record = EntryContent::Record {
        run: identity(id, seconds.start),
        record: serde_json::from_value(record_of(id, "", seconds.clone(), watts)).unwrap(),
    };
    by_slot(seconds.clone()).map(row).chain([record]).collect()
}

/// That run's line in `records.jsonl`.
pub fn record_of(id: u32, node: &str, seconds: Range<u64>, watts: u64) -> serde_json::Value {
    let elapsed = seconds.end - seconds.start;
    serde_json::json!({
        "version": 1, "kind": "job", "node": node, "job_id": id, "run": 1, "cpus": 1,
        "start_time": seconds.start, "end_time": seconds.end, "elapsed_seconds": elapsed,
        "energy_joules": {"package": {"active": watts * elapsed, "idle": 0}, "dram": null},
        "cpu_seconds": {"user": elapsed, "system": 0}, "measured_seconds": elapsed,
        "folded": false, "estimated": false, "cut_off": false,
    })
}

/// The node's own rows, with `watts` that are unallocated.
pub fn node_entries(seconds: Range<u64>, watts: u64) -> Vec<EntryContent> {
    let of = |energy| OverheadEnergy {
        package: Some(energy),
        ..OverheadEnergy::default()
    };
    let row = |part: Range<u64>| {
        EntryContent::Node(NodeRow {
            from: UnixMicros::from_secs(part.start),
            to: UnixMicros::from_secs(part.end),
            system: of(Microjoules::ZERO),
            unallocated: of(energy(watts, &part)),
            unidentified: of(Microjoules::ZERO),
            ..NodeRow::default()
        })
    };
    by_slot(seconds).map(row).collect()
}

pub struct MadeHistory {
    pub folder: TempDir,
    pub writer: HistoryWriter,
    /// Each node's last entry.
    pub cursors: HashMap<String, JournalCursor>,
}

impl MadeHistory {
    pub fn new(cluster: Option<&str>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let writer = HistoryWriter::open(&folder.path().join("history.db"), cluster).unwrap();
        Self {
            folder,
            writer,
            cursors: HashMap::new(),
        }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("history.db")
    }

    /// Gives the entries the node's next numbers, without adding them.
    pub fn number(&mut self, node: &str, contents: Vec<EntryContent>) -> Vec<JournalEntry> {
        let journal = JournalId(1_000 * (self.cursors.len() as u64 + 1));
        let cursor = (self.cursors.entry(node.into())).or_insert(JournalCursor {
            journal,
            sequence: 0,
        });
        let entry = |content| {
            cursor.sequence += 1;
            JournalEntry {
                cursor: *cursor,
                recovered_after: None,
                content,
            }
        };
        contents.into_iter().map(entry).collect()
    }

    pub fn offer(&mut self, node: &str, entries: &[JournalEntry]) -> Result<(), Problem> {
        self.writer
            .write(|batch| batch.add_entries(node, entries))
            .unwrap()
    }

    pub fn add(&mut self, node: &str, contents: Vec<EntryContent>) {
        let entries = self.number(node, contents);
        self.offer(node, &entries).unwrap();
    }

    /// A poll at this Unix second that lists the jobs, and has these nodes as on.
    pub fn poll(&mut self, second: u64, nodes: &[&str], jobs: &[SlurmJob]) {
        let node = |name: &&str| SlurmNode {
            name: (*name).into(),
            ..SlurmNode::default()
        };
        let (at, nodes) = (
            UnixMicros::from_secs(second),
            Vec::from_iter(nodes.iter().map(node)),
        );
        self.writer
            .write(|batch| batch.add_poll(at, &nodes, jobs))
            .unwrap();
    }

    /// Adds a whole run, as both its node and Slurm report it.
    pub fn add_job(&mut self, id: u32, account: &str, node: &str, seconds: Range<u64>, watts: u64) {
        self.add(node, run_entries(id, seconds.clone(), watts));
        self.poll(seconds.end, &[], &[slurm_run(id, account, node, seconds)]);
    }

    /// Runs jobwatt on the history, with arguments that have spaces between them.
    pub fn run(&self, arguments: &str) -> CommandOutput {
        let mut command = Command::new(env!("CARGO_BIN_EXE_jobwatt"));
        command
            .env_clear()
            .current_dir(self.folder.path())
            .args(arguments.split(' '));
        CommandOutput::of(command.arg("--history.file").arg(self.path()))
    }
}
