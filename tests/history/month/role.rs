//! A cluster role with its history. The real collector runs in a child process, so that it can be
//! killed in the middle of anything. Slurm's polls and sacct's answers are written by the test's own
//! process, because the collector would date them by the real clock.

use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, io, thread};

use jobwatt::internals::journal::JournalCursor;
use jobwatt::internals::*;
use serde_json::Value;
use tempfile::TempDir;

use super::disk::SmallDisk;
use super::ledgers::ExpectedHistory;
use super::node::MonthNode;
use super::scheduler::MonthScheduler;
use super::{DAY, FaultCounts, Tick, time_of};
use crate::support::command_output::CommandOutput;
use crate::support::wait_for;

/// The child's history, the file that it makes when it finds the disk full, and its nodes.
const SETTINGS: &str = "MONTH_ROLE";
type RoleSettings = (
    std::path::PathBuf,
    std::path::PathBuf,
    Vec<(String, String)>,
);

pub fn is_this_process() -> bool {
    env::var_os(SETTINGS).is_some()
}

/// Collects until the test's own process has gone.
pub fn collect() {
    let (file, mark, nodes): RoleSettings =
        serde_json::from_str(&env::var(SETTINGS).unwrap()).unwrap();
    let keeper = HistoryKeeper::start(HistorySettings {
        file,
        cluster: None,
        interval: Duration::from_millis(50),
        retention: None,
        credentials: NodeCredentials::default(),
        sacct: None,
    });
    let feed = keeper.as_ref().unwrap().feed();
    let source = |(node, url)| JournalSource {
        node,
        url,
        expectation: NodeExpectation::Running,
    };
    feed.set_nodes(nodes.into_iter().map(source).collect());
    thread::spawn(move || {
        loop {
            if (feed.health().problem).is_some_and(|it| it.cause.contains("full disk")) {
                fs::write(&mark, "").unwrap();
            }
            thread::sleep(Duration::from_millis(50));
        }
    });
    io::copy(&mut io::stdin(), &mut io::sink()).unwrap();
}

pub struct MonthRole {
    child: Option<Child>,
    writer: Option<HistoryWriter>,
    settings: RoleSettings,
    disk: SmallDisk,
    _folder_of_mark: TempDir,
    pub is_disk_full: bool,
    pub outages: Vec<Range<Tick>>,
    /// Whether the last poll that was stored had each node as on.
    seems_on: Vec<bool>,
    pub expected: ExpectedHistory,
    pub closed_weeks: Vec<Value>,
}

impl MonthRole {
    pub fn new(nodes: &[MonthNode], outages: Vec<Range<Tick>>, last_tick: Tick) -> Self {
        let (disk, folder) = (SmallDisk::new("64m"), TempDir::new().unwrap());
        let source = |node: &MonthNode| {
            let address = node.listener.local_addr().unwrap();
            (node.name.clone(), format!("http://{address}/journal"))
        };
        let (file, mark) = (disk.path("history.db"), folder.path().join("full"));
        drop(HistoryWriter::open(&file, None).unwrap());
        let mut role = Self {
            child: None,
            writer: Some(HistoryWriter::open_existing(&file).unwrap()),
            settings: (file, mark, nodes.iter().map(source).collect()),
            disk,
            _folder_of_mark: folder,
            is_disk_full: false,
            outages,
            seems_on: vec![false; nodes.len()],
            expected: ExpectedHistory::new(nodes.len(), last_tick),
            closed_weeks: Vec::new(),
        };
        role.start();
        role
    }

    pub fn is_running(&self) -> bool {
        self.child.is_some()
    }

    pub fn was_out_in(&self, ticks: &Range<Tick>) -> bool {
        let overlaps = |it: &Range<Tick>| it.start <= ticks.end && ticks.start <= it.end;
        self.outages.iter().any(overlaps)
    }

    pub fn start(&mut self) {
        let mut child = Command::new(env::current_exe().unwrap());
        child
            .args(["--ignored", "--nocapture", "history::month::"])
            .env(SETTINGS, serde_json::to_string(&self.settings).unwrap());
        let child = child.stdin(Stdio::piped()).stdout(Stdio::null()).spawn();
        self.child = Some(child.unwrap());
    }

    pub fn kill(&mut self) {
        let mut child = self.child.take().unwrap();
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(9));
    }

    pub fn cursor(&self, node: &MonthNode) -> Option<JournalCursor> {
        let cursors = self.writer.as_ref().unwrap().cursors().unwrap();
        cursors.get(&node.name).copied()
    }

    pub fn has_all_of(&self, node: &MonthNode) -> bool {
        self.cursor(node) == Some(node.exporter.as_ref().unwrap().journal().last_released())
    }

    pub fn wait_for_journal(&self, node: &MonthNode) {
        let what = format!("the journal of {}", node.name);
        wait_for(&what, || self.has_all_of(node).then_some(()));
    }

    /// Closes the history and opens it again. That removes its log, in which there would be room
    /// for many more writes on a full disk.
    pub fn reopen(&mut self) {
        self.kill();
        self.writer = None;
        self.writer = Some(HistoryWriter::open_existing(&self.settings.0).unwrap());
        self.start();
    }

    pub fn fill_disk(&mut self) {
        _ = fs::remove_file(&self.settings.1);
        self.disk.fill();
        self.is_disk_full = true;
    }

    pub fn has_found_disk_full(&self) -> bool {
        self.settings.1.exists()
    }

    pub fn free_disk(&mut self, counts: &mut FaultCounts) {
        if std::mem::take(&mut self.is_disk_full) {
            counts.note_if(self.has_found_disk_full(), "pages on a role's full disk");
            self.disk.free();
        }
    }

    /// Polls Slurm at the tick's end, and has sacct answer every question that is due.
    pub fn poll(
        &mut self,
        tick: Tick,
        nodes: &[MonthNode],
        scheduler: &MonthScheduler,
        counts: &mut FaultCounts,
    ) {
        if self.is_running() {
            self.write_poll(tick, nodes, scheduler, counts);
        }
        for (ticks, &seems_on) in self.expected.ticks.iter_mut().zip(&self.seems_on) {
            ticks[tick as usize + 1].seemed_on = seems_on;
        }
    }

    fn write_poll(
        &mut self,
        tick: Tick,
        nodes: &[MonthNode],
        scheduler: &MonthScheduler,
        counts: &mut FaultCounts,
    ) {
        let (now, writer) = (time_of(tick), self.writer.as_mut().unwrap());
        let listed = Vec::from_iter(nodes.iter().map(|node| SlurmNode {
            name: node.name.clone(),
            state: node.state.clone(),
            ..SlurmNode::default()
        }));
        let mut written = writer.write(|batch| batch.add_poll(now, &listed, &scheduler.queue()));
        if written.is_ok() {
            self.seems_on = Vec::from_iter(nodes.iter().map(|node| node.machine.is_some()));
        }
        while written.is_ok()
            && let Some(question) = writer.owner_question(now).unwrap()
        {
            counts.note("questions to sacct");
            let runs = scheduler.sacct(&question);
            written = writer.write(|batch| batch.add_accounted(&question, &runs, now));
        }
        counts.note_if(written.is_err(), "polls on a role's full disk");
        if let Err(error) = written {
            assert!(self.is_disk_full && error.is_disk_full(), "{error}");
        }
    }

    /// Runs the built program on the history, and returns its JSON.
    pub fn run(&self, arguments: &str) -> Value {
        let mut command = Command::new(env!("CARGO_BIN_EXE_jobwatt"));
        command.env_clear().args(arguments.split_whitespace());
        let command = command.args(["--json", "--history.file"]);
        let output = CommandOutput::of(command.arg(&self.settings.0));
        output.json(output.code.min(1))
    }

    /// The days count from 0.
    pub fn report(&self, days: Range<u64>, flags: &str) -> Value {
        let [from, to] = [days.start, days.end]
            .map(|day| jiff::Timestamp::from_microsecond(time_of(day * DAY).0 as i64).unwrap());
        self.run(&format!("report --from {from} --to {to} {flags}"))
    }
}

impl Drop for MonthRole {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            _ = child.kill();
            _ = child.wait();
        }
    }
}
