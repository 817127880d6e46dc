//! Saved state, and the records of ended jobs.
//!
//! A record is saved inside the state before it is appended to its own file. So after a crash it
//! is either in that file or in the state, and at the next start those in both are dropped.

mod folder;
pub mod record;
mod record_file;
mod stale;
pub mod state;

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tracing::{info, warn};

use crate::ledger::Books;
use crate::model::{CgroupKey, Ended, Limit, Limits, NodeInfo, Problem, Source, Status};
use crate::probe::guard::{Guarded, Pulse, hang};
pub use folder::last_writer;
use folder::{Folder, Loaded};
use record_file::RecordFile;
use stale::StaleMark;
use state::State;

/// How many records may wait while their file cannot be written.
const MAX_UNWRITTEN: usize = 10_000;

pub struct StoreConfig {
    pub folder: PathBuf,
    /// Zero turns records off.
    pub max_records_size: u64,
    pub boot_id: Option<String>,
    pub node: Arc<NodeInfo>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "another jobwatt is using the state folder {0:?}. Stop it, or give this one its own --state.dir"
)]
pub struct FolderInUse(PathBuf);

pub struct Store {
    config: StoreConfig,
    disk: Guarded<Disk>,
    records: Option<RecordFile>,
    queue: Mutex<Queue>,
    stale: StaleMark,
}

/// Records on their way to the file.
#[derive(Default)]
struct Queue {
    unwritten: VecDeque<Arc<str>>,
    /// For what was open in a state too old to go on from. Those found still running are dropped,
    /// since they get a whole record later.
    orphans: VecDeque<(CgroupKey, Arc<str>)>,
}

#[derive(Default)]
struct Disk {
    folder: Option<Folder>,
    /// Stands until the next record is written.
    records_problem: Option<Problem>,
}

/// One sample's state, ready to be written.
#[derive(Default)]
pub struct Encoded {
    packed: Vec<u8>,
    text: String,
    records: Vec<Arc<str>>,
}

impl Store {
    /// Also returns the books to go on from. A folder that cannot be used is no error here: it is
    /// tried again at every sample.
    pub fn open(config: StoreConfig) -> Result<(Self, Books), FolderInUse> {
        let (folder, loaded) = match Folder::open(&config.folder) {
            Ok((folder, loaded)) => (Some(folder), loaded),
            Err(e) if e.kind() == ErrorKind::WouldBlock => return Err(FolderInUse(config.folder)),
            Err(_) => (None, Loaded::Nothing),
        };
        let keeps_records = config.max_records_size > 0;
        let store = Self {
            disk: Guarded::new(Disk {
                folder,
                ..Disk::default()
            }),
            records: keeps_records
                .then(|| RecordFile::new(&config.folder, config.max_records_size)),
            queue: Mutex::default(),
            stale: StaleMark::for_folder(&config.folder),
            config,
        };
        let books = match loaded {
            Loaded::Latest(state) => store.restore(state, !store.stale.is_set()),
            Loaded::Checkpoint(state) => store.restore(state, false),
            Loaded::Nothing => Books::default(),
        };
        Ok((store, books))
    }

    fn is_this_boot(&self, state: &State) -> bool {
        state.boot_id.is_some() && state.boot_id.as_deref() == self.config.boot_id.as_deref()
    }

    /// Queues the records that a saved state holds, and returns its books. Jobs that were open in
    /// another boot are closed.
    fn take_records(&self, state: State) -> Books {
        let rebooted = !self.is_this_boot(&state);
        let mut books = state.books.into_owned();
        if let Some(records) = &self.records {
            let mut lines = state.unwritten.into_owned();
            if rebooted {
                lines.extend(self.lines(&books.close_all()));
            }
            records.drop_recorded(&mut lines, |line| line);
            // The state of a folder that was away for a while holds lines that still wait here.
            let unwritten = &mut self.queue().unwritten;
            lines.retain(|line| !unwritten.contains(line));
            unwritten.extend(lines);
        }
        books
    }

    fn restore(&self, state: State, is_latest: bool) -> Books {
        let same_boot = self.is_this_boot(&state);
        let same_processor = state.cpu_model == self.config.node.cpu_model;
        let mut books = self.take_records(state);
        if let (true, false, Some(records)) = (same_boot, is_latest, &self.records) {
            let closed = books.close_all();
            let keys = closed.iter().map(|ended| ended.cgroup);
            let mut orphans = keys.zip(self.lines(&closed)).collect();
            records.drop_recorded(&mut orphans, |(_, line)| line);
            self.queue().orphans = orphans;
        }
        match (same_boot, is_latest) {
            (true, true) => return books,
            (true, false) => warn!("the saved state is out of date, so counters start from 0"),
            (false, _) => info!("the node has rebooted, so counters start from 0"),
        }
        // One image may boot on many kinds of hardware.
        match same_processor {
            true => books.start_over(),
            false => Books::default(),
        }
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lines<'a>(&'a self, ended: &'a [Ended]) -> impl Iterator<Item = Arc<str>> + 'a {
        let lines = ended
            .iter()
            .map(|ended| record::line(ended, &self.config.node.name));
        lines.flatten().map(Arc::from)
    }

    /// Does no I/O, so the books may be locked meanwhile.
    pub fn encode(&self, books: &Books, ended: &[Ended], out: &mut Encoded, limits: &mut Limits) {
        let Queue { unwritten, orphans } = &mut *self.queue();
        if let Some(open) = orphans.front().and_then(|_| books.open_cgroups()) {
            let gone = orphans.drain(..).filter(|(key, _)| !open.contains(key));
            unwritten.extend(gone.map(|(_, line)| line));
        }
        if unwritten.len() >= MAX_UNWRITTEN && !ended.is_empty() {
            limits.insert(Limit::Records);
        } else if self.records.is_some() {
            unwritten.extend(self.lines(ended));
        }
        out.records.clear();
        out.records.extend(unwritten.iter().cloned());
        let state = State {
            boot_id: self.config.boot_id.as_deref().map(Cow::from),
            cpu_model: self.config.node.cpu_model.as_str().into(),
            unwritten: Cow::Borrowed(unwritten),
            books: Cow::Borrowed(books),
        };
        (state.encode(&mut out.packed, &mut out.text)).expect("writing to memory cannot fail");
    }

    /// Once this returns, either the state is saved or no older one can be restored.
    pub fn write(&self, encoded: &Encoded, pulse: &Pulse) -> [Status; 2] {
        let written = self.disk.with(pulse, |disk| {
            let saved = self.save(disk, encoded.text.as_bytes());
            let withdrawn = || disk.folder.as_ref().is_some_and(|f| f.withdraw().is_ok());
            match &saved {
                // A thread that hung has saved an old state.
                Ok(()) if pulse.is_abandoned() => {}
                Ok(()) => self.stale.clear(),
                Err(_) if withdrawn() => {}
                Err(_) => self.stale.set(),
            }
            let problem = saved.err().map(|error| self.problem(&error));
            if disk.folder.is_some() && !encoded.records.is_empty() {
                disk.records_problem = self.append(&encoded.records).err();
            }
            let unusable = problem.clone().filter(|_| disk.folder.is_none());
            (problem, unusable.or(disk.records_problem.clone()))
        });
        let (state, records) = written.unwrap_or_else(|| {
            if !pulse.is_abandoned() {
                self.stale.set();
            }
            let problem = hang(format_args!("writing to {:?}", self.config.folder));
            (Some(problem.clone()), Some(problem))
        });
        let off = || Problem::new("records are turned off", "Set --records.max-size above 0.");
        [
            Status::present(Source::State, "file", state),
            match self.records {
                Some(_) => Status::present(Source::Records, "file", records),
                None => Status::absent(Source::Records, off()),
            },
        ]
    }

    fn save(&self, disk: &mut Disk, state: &[u8]) -> io::Result<()> {
        let folder = match disk.folder.take().filter(Folder::is_in_place) {
            Some(folder) => folder,
            None => {
                let (folder, loaded) = Folder::open(&self.config.folder)?;
                // Its counters are older than what has been served, but its records are wanted.
                if let Loaded::Latest(state) | Loaded::Checkpoint(state) = loaded {
                    self.take_records(state);
                }
                folder
            }
        };
        disk.folder.insert(folder).save(state)
    }

    fn append(&self, lines: &[Arc<str>]) -> Result<(), Problem> {
        // A thread that hung may have written the first of them since they were encoded.
        let next = self.queue().unwritten.front().cloned();
        let first = next.and_then(|next| lines.iter().position(|line| Arc::ptr_eq(line, &next)));
        let mut lines = &lines[first.unwrap_or(lines.len())..];
        while let Some(records) = self.records.as_ref().filter(|_| !lines.is_empty()) {
            let count = records.append(lines).map_err(|error| {
                Problem::new(
                    format_args!("cannot write to {:?}: {error}", records.path),
                    "Free some space or repair its permissions. Records wait in memory meanwhile.",
                )
            })?;
            self.queue().unwritten.drain(..count);
            lines = &lines[count..];
        }
        Ok(())
    }

    fn problem(&self, error: &io::Error) -> Problem {
        let folder = &self.config.folder;
        let remedy = "Make it writable, free some space, or choose another --state.dir. Until then a restart sets the counters to 0.";
        match error.kind() {
            ErrorKind::WouldBlock => Problem::new(FolderInUse(folder.clone()), remedy),
            _ => Problem::new(
                format_args!("cannot save state in {folder:?}: {error}"),
                remedy,
            ),
        }
    }
}
