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
use crate::model::{Ended, Limit, Limits, NodeInfo, Problem, Source, Status};
use crate::probe::guard::{Guarded, Pulse, hang};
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
    unwritten: Mutex<VecDeque<Arc<str>>>,
    stale: StaleMark,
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
    bytes: Vec<u8>,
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
            unwritten: Mutex::default(),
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

    fn restore(&self, state: State, is_latest: bool) -> Books {
        let same_boot =
            state.boot_id.is_some() && state.boot_id.as_deref() == self.config.boot_id.as_deref();
        let mut books = state.books.into_owned();
        if let Some(records) = &self.records {
            let mut unwritten = self.unwritten();
            *unwritten = state.unwritten.into_owned();
            if !same_boot {
                unwritten.extend(self.lines(&books.close_all()));
            }
            records.drop_recorded(&mut unwritten);
        }
        match (same_boot, is_latest) {
            (true, true) => return books,
            (true, false) => warn!("the saved state is out of date, so counters start from 0"),
            (false, _) => info!("the node has rebooted, so counters start from 0"),
        }
        // One image may boot on many kinds of hardware.
        match state.cpu_model == self.config.node.cpu_model {
            true => books.start_over(),
            false => Books::default(),
        }
    }

    fn unwritten(&self) -> MutexGuard<'_, VecDeque<Arc<str>>> {
        self.unwritten
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn lines<'a>(&'a self, ended: &'a [Ended]) -> impl Iterator<Item = Arc<str>> + 'a {
        let lines = ended
            .iter()
            .map(|ended| record::line(ended, &self.config.node.name));
        lines.flatten().map(Arc::from)
    }

    /// Does no I/O, so the books may be locked meanwhile.
    pub fn encode(&self, books: &Books, ended: &[Ended], out: &mut Encoded, limits: &mut Limits) {
        let mut unwritten = self.unwritten();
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
            unwritten: Cow::Borrowed(&unwritten),
            books: Cow::Borrowed(books),
        };
        (state.encode(&mut out.bytes)).expect("every key in the books is a number or a string");
    }

    /// Once this returns, either the state is saved or no older one can be restored.
    pub fn write(&self, encoded: &Encoded, pulse: &Pulse) -> [Status; 2] {
        let written = self.disk.with(pulse, |disk| {
            let saved = self.save(disk, &encoded.bytes);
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
            // Whatever state it holds is older than what has been served.
            None => Folder::open(&self.config.folder)?.0,
        };
        disk.folder.insert(folder).save(state)
    }

    fn append(&self, mut lines: &[Arc<str>]) -> Result<(), Problem> {
        while let Some(records) = self.records.as_ref().filter(|_| !lines.is_empty()) {
            let count = records.append(lines).map_err(|error| {
                Problem::new(
                    format_args!("cannot write to {:?}: {error}", records.path),
                    "Free some space or repair its permissions. Records wait in memory meanwhile.",
                )
            })?;
            self.unwritten().drain(..count);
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
