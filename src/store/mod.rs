//! Saved state, and the records of ended jobs.
//!
//! A record is saved inside the state before it is appended to its own file. So after a crash it
//! is either in that file or in the state, and at the next start those in both are dropped.
//! While the state folder fails, the state is saved in a fallback folder instead.

mod directory;
mod fallback;
mod fallback_state;
mod folder;
pub mod lost_counts;
mod queue;
pub mod record;
mod record_file;
mod retention;
mod rotation;
mod stale;
pub mod state;
mod stop;

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tracing::{info, warn};

use crate::ledger::Books;
use crate::model::{CgroupKey, Ended, Limit, Limits, Micros, NodeInfo, Problem, Source, Status};
use crate::probe::clock;
use crate::probe::guard::{Guarded, Pulse, hang};
pub use directory::{Contents, Directory};
pub use fallback::Fallback;
use fallback_state::FallbackState;
pub use folder::last_writer;
use folder::{Folder, Loaded};
use queue::Queue;
use record_file::RecordFile;
use retention::Removed;
use stale::StaleMark;
use state::State;

/// The limits that count the records which they cost.
pub const COUNTED: [Limit; 3] = [Limit::Records, Limit::RecordsSize, Limit::StepRecords];
/// A rotation reads all records, and on a full disk fails each time. After a failure that took
/// more CPU time than this, the next try waits for so many times as long.
const COSTLY_FAILURE: (Micros, u32) = (Micros::from_millis(10), 49);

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
    disk: Mutex<Disk>,
    /// Around `disk`, except at a stop, when the folder is tried whatever it did before.
    guard: Guarded<()>,
    records: Option<RecordFile>,
    queue: Mutex<Queue>,
    /// The folder's state has the waiting records with lower numbers.
    saved_before: AtomicU64,
    /// For what was open in a state too old to go on from. Those found still running are dropped,
    /// since they get a whole record later.
    orphans: Mutex<VecDeque<(CgroupKey, Arc<str>)>>,
    /// Limits that were reached, and how often, until they are taken.
    hits: Mutex<Vec<(Limit, u64)>>,
    stale: StaleMark,
    fallback: Fallback,
    fallback_state: FallbackState,
}

#[derive(Default)]
struct Disk {
    folder: Option<Folder>,
    /// Whether it is known that no rotation was cut short.
    is_mended: bool,
    records_resting_until: Micros,
    /// Stands until the next record is written.
    records_problem: Option<Problem>,
}

/// One sample's state, ready to be written.
#[derive(Default)]
pub struct Encoded {
    packed: Vec<u8>,
    text: String,
    /// It has the waiting records with lower numbers.
    records_before: u64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
        let too_large = folder.as_ref().is_some_and(|folder| folder.found_too_large);
        let fallback = Fallback::for_folder(&config.folder);
        let (fallback_state, newer) = FallbackState::open(fallback.clone());
        let store = Self {
            disk: Mutex::new(Disk {
                folder,
                ..Disk::default()
            }),
            guard: Guarded::new(()),
            records: keeps_records
                .then(|| RecordFile::new(&config.folder, config.max_records_size)),
            queue: Mutex::default(),
            saved_before: AtomicU64::default(),
            orphans: Mutex::default(),
            hits: Mutex::default(),
            stale: StaleMark::beside(&fallback),
            fallback,
            fallback_state,
            config,
        };
        store.count(Limit::StateSize, too_large.into());
        for limit in COUNTED {
            let lost = lost_counts::take(Some(&store.config.folder), &store.fallback, limit.name());
            store.count(limit, lost);
        }
        let books = match newer {
            Some(state) => {
                let books = store.restore(state, true);
                store.take_older_records(loaded);
                books
            }
            None => store.restore_from_folder(loaded),
        };
        Ok((store, books))
    }

    fn restore_from_folder(&self, loaded: Loaded) -> Books {
        let books = match loaded {
            Loaded::Latest(state) => self.restore(state, !self.stale.is_set()),
            Loaded::Checkpoint(state) => self.restore(state, false),
            Loaded::Nothing => Books::default(),
        };
        (self.saved_before).store(self.queue().next_number(), Relaxed);
        books
    }

    /// Its counters are older than what has been served, but its records are wanted.
    fn take_older_records(&self, loaded: Loaded) {
        if let Loaded::Latest(state) | Loaded::Checkpoint(state) = loaded {
            self.take_records(state);
        }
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
            self.queue().merge(lines);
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
            *lock(&self.orphans) = orphans;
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
        lock(&self.queue)
    }

    fn count(&self, limit: Limit, count: u64) {
        lock(&self.hits).extend((count > 0).then_some((limit, count)));
    }

    fn count_early(&self, Removed { jobs, steps }: Removed) {
        self.count(Limit::RecordsSize, jobs.early);
        self.count(Limit::StepRecords, steps.early);
    }

    /// The limits that were reached since the last call. Those on records come with how many were lost.
    pub fn take_limit_hits(&self) -> Vec<(Limit, u64)> {
        std::mem::take(&mut lock(&self.hits))
    }

    pub fn has_waiting_records(&self) -> bool {
        self.queue().count_from(0) > 0
    }

    fn lines<'a>(&'a self, ended: &'a [Ended]) -> impl Iterator<Item = Arc<str>> + 'a {
        let lines = ended
            .iter()
            .map(|ended| record::line(ended, &self.config.node.name));
        lines.flatten().map(Arc::from)
    }

    /// Does no I/O, so the books may be locked meanwhile.
    pub fn encode(&self, books: &Books, ended: &[Ended], out: &mut Encoded, limits: &mut Limits) {
        let (mut queue, mut orphans) = (self.queue(), lock(&self.orphans));
        // Before the new ones are added, since any number of those may be written at once.
        self.count(Limit::Records, queue.trim() as u64);
        if let Some(open) = orphans.front().and_then(|_| books.open_cgroups()) {
            let gone = orphans.drain(..).filter(|(key, _)| !open.contains(key));
            queue.extend(gone.map(|(_, line)| line));
        }
        if self.records.is_some() {
            queue.extend(self.lines(ended));
        }
        out.records_before = queue.next_number();
        let state = State {
            boot_id: self.config.boot_id.as_deref().map(Cow::from),
            cpu_model: self.config.node.cpu_model.as_str().into(),
            unwritten: Cow::Owned(queue.lines().cloned().collect()),
            books: Cow::Borrowed(books),
        };
        (state.encode(&mut out.packed, &mut out.text)).expect("writing to memory cannot fail");
        if out.text.len() as u64 > state::MAX_SIZE {
            limits.insert(Limit::StateSize);
        }
    }

    /// Once this returns, either the state is saved or no older one can be restored.
    pub fn write(&self, encoded: &Encoded, pulse: &Pulse) -> [Status; 2] {
        self.update_fallback(encoded, pulse);
        let written = (self.guard).with(pulse, |()| self.write_to_folder(encoded, pulse));
        let (state, records) = written.unwrap_or_else(|| {
            if !pulse.is_abandoned() {
                self.stale.set();
                self.fall_back(encoded, pulse);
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

    /// It comes before the folder is tried, so that the fallback is never the older of the two.
    fn update_fallback(&self, encoded: &Encoded, pulse: &Pulse) {
        if self.fallback_state.is_in_use() {
            self.fallback_state.save(&encoded.text, pulse);
        }
    }

    fn fall_back(&self, encoded: &Encoded, pulse: &Pulse) {
        if !self.fallback_state.is_in_use() {
            self.fallback_state.save(&encoded.text, pulse);
        }
    }

    /// Returns the problems of the state and of the records.
    fn write_to_folder(
        &self,
        encoded: &Encoded,
        pulse: &Pulse,
    ) -> (Option<Problem>, Option<Problem>) {
        let disk = &mut *lock(&self.disk);
        let saved = self.save(disk, encoded.text.as_bytes());
        if saved.is_ok() {
            self.saved_before.store(encoded.records_before, Relaxed);
            // A thread that hung has saved an old state.
            if !pulse.is_abandoned() {
                self.stale.clear();
            }
            self.fallback_state.clear(pulse);
        } else {
            self.fall_back(encoded, pulse);
            if disk.folder.as_ref().is_none_or(|f| f.withdraw().is_err()) {
                self.stale.set();
            }
        }
        let problem = saved.err().map(|error| self.problem(&error));
        if let (Some(_), Some(records)) = (&disk.folder, &self.records) {
            self.write_records(disk, records, encoded.records_before);
        }
        let unusable = problem.clone().filter(|_| disk.folder.is_none());
        (problem, unusable.or(disk.records_problem.clone()))
    }

    fn save(&self, disk: &mut Disk, state: &[u8]) -> io::Result<()> {
        let folder = match disk.folder.take().filter(Folder::is_in_place) {
            Some(folder) => folder,
            None => {
                let (folder, loaded) = Folder::open(&self.config.folder)?;
                self.take_older_records(loaded);
                disk.is_mended = false;
                folder
            }
        };
        disk.folder.insert(folder).save(state)
    }

    fn write_records(&self, disk: &mut Disk, records: &RecordFile, before: u64) {
        let (numbers, lines) = self.queue().before(before);
        let is_resting = clock::since_boot() < disk.records_resting_until;
        if is_resting || (lines.is_empty() && disk.is_mended) {
            return;
        }
        let write = || {
            if !disk.is_mended {
                self.count_early(records.mend()?);
            }
            let mut done = 0;
            while done < lines.len() {
                done += records.append(&lines[done..], |removed| self.count_early(removed))?;
                self.queue().remove_through(numbers[done - 1]);
            }
            io::Result::Ok(())
        };
        let began = clock::thread_cpu_time();
        let written = write();
        let cost = clock::thread_cpu_time() - began;
        if written.is_err() && cost > COSTLY_FAILURE.0 {
            disk.records_resting_until = clock::since_boot() + cost.times(COSTLY_FAILURE.1);
        }
        disk.is_mended = written.is_ok();
        disk.records_problem = written.err().map(|error| {
            Problem::new(
                format_args!("cannot write to {:?}: {error}", records.path),
                "Free some space or repair its permissions. Records wait with the saved state meanwhile.",
            )
        });
    }

    fn problem(&self, error: &io::Error) -> Problem {
        let folder = &self.config.folder;
        let remedy = match self.fallback_state.is_in_use() {
            true => {
                "Make it writable, free some space, or choose another --state.dir. Until then the state and new records outlast a restart, but not a reboot."
            }
            false => {
                "Make it writable, free some space, or choose another --state.dir. Until then a restart sets the counters to 0 and loses new records."
            }
        };
        match error.kind() {
            ErrorKind::WouldBlock => Problem::new(FolderInUse(folder.clone()), remedy),
            _ => Problem::new(
                format_args!("cannot save state in {folder:?}: {error}"),
                remedy,
            ),
        }
    }
}
