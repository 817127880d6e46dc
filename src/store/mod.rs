//! A node's files: the saved state, and the *records*, each a line of JSON with the totals of an
//! ended step or job run. A *run* is one start of a job.
//!
//! The state is the ledger (jobwatt's running totals) and the records that wait to be written.
//! After each sample (one reading of the meters and cgroups), the state is saved. Then the waiting
//! records are appended to their own file. Only then can the sample's values be scraped. So a
//! restart loses no record and makes no counter fall, as long as the state can be saved and no size
//! limit is reached. While the state folder (`--state.dir`) fails or hangs, the state is saved in a
//! fallback folder in memory instead. The entries of the `journal` take the same way as the
//! records.
//!
//! The thread that takes the samples does the writing. If it hangs, a watchdog *abandons* it and
//! starts another. A `ThreadProgress` tells a thread whether it has been abandoned.

mod config;
mod directory;
mod fallback;
mod fallback_state;
pub mod journal;
mod limit_hits;
mod lock;
pub mod lost_counts;
mod queue;
pub mod record;
mod record_file;
mod recorder;
mod restore;
mod retention;
mod rotation;
mod stale;
pub mod state;
mod state_folder;
mod state_v3;

use std::borrow::Cow;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tracing::{info, warn};

use crate::ledger::LedgerState;
use crate::model::{EndedUsage, Limit, Limits, Micros, Problem, Source, SourceStatus};
use crate::probe::guard::{SkipIfStuck, ThreadProgress, hang_problem};
pub use config::StoreConfig;
pub use directory::{Contents, Directory};
pub use fallback::FallbackFolder;
use fallback_state::{FallbackState, FallbackStatus};
use journal::{Journal, SavedJournal};
use limit_hits::PendingLimitHits;
pub use limit_hits::RECORD_LIMITS;
use lock::lock;
use recorder::{AppendStatus, Recorder};
use restore::{restore, salvage};
use stale::StaleMark;
use state::SavedState;
pub use state_folder::last_writer;
use state_folder::{LoadedState, StateFolder};

#[derive(Debug, thiserror::Error)]
#[error(
    "another jobwatt is using the state folder {0:?}. Stop it, or give this one its own --state.dir"
)]
pub struct FolderInUse(PathBuf);

pub struct Store {
    config: StoreConfig,
    /// A thread that hangs in the state folder's file system hangs with this locked.
    disk: Mutex<FolderAccess>,
    /// Lets later samples skip the state folder while an earlier write to it hangs.
    skip_if_stuck: SkipIfStuck<()>,
    recorder: Recorder,
    /// `None` if the journal is turned off.
    journal: Option<Arc<Journal>>,
    /// Records are numbered as they are queued. Those below this number were included in a state
    /// that has been saved in the state folder.
    records_saved_before: AtomicU64,
    /// The size limits that were reached, and have yet to be logged and published.
    limit_hits: PendingLimitHits,
    /// Tells the next start that the state in the state folder is out of date.
    stale_mark: StaleMark,
    fallback: FallbackFolder,
    /// Saves the state in `fallback`. It is *in use* while it has a copy saved there.
    fallback_state: FallbackState,
}

/// What only the thread that writes to the state folder uses.
struct FolderAccess {
    /// `None` while the folder cannot be opened.
    folder: Option<StateFolder>,
    append_status: AppendStatus,
}

/// Why the state, the records and the journal could not be written. Each is `None` if nothing is
/// wrong.
struct WriteProblems {
    state: Option<Problem>,
    records: Option<Problem>,
    journal: Option<Problem>,
}

/// One sample's state, ready to be written. Reusing one value for every sample reuses its buffers.
#[derive(Default)]
pub struct EncodedState {
    /// A buffer for the ledger as MessagePack.
    packed: Vec<u8>,
    /// The content of `state.json`.
    text: String,
    /// `text` includes the waiting records whose numbers are below this.
    records_before: u64,
    /// The number of the journal's last entry in `text`.
    last_entry: u64,
}

impl Store {
    /// Also returns the ledger's state to go on from. A folder that cannot be used is no error
    /// here, because it is tried again at every sample.
    pub fn open(config: StoreConfig) -> Result<(Self, LedgerState), FolderInUse> {
        let (folder, loaded) = match StateFolder::open(&config.folder) {
            Ok((folder, loaded)) => (Some(folder), loaded),
            Err(e) if e.kind() == ErrorKind::WouldBlock => return Err(FolderInUse(config.folder)),
            Err(_) => (None, None),
        };
        let fallback = FallbackFolder::for_folder(&config.folder);
        let (fallback_state, from_fallback) = FallbackState::open(fallback.clone());
        let stale_mark = StaleMark::beside(&fallback);

        let limit_hits = PendingLimitHits::default();
        let too_large = folder.as_ref().is_some_and(|folder| folder.found_too_large);
        limit_hits.add(Limit::StateSize, too_large.into());
        // Take over the counts of lost records that `report_stop` left at the last exit.
        for limit in RECORD_LIMITS {
            let lost = lost_counts::take(Some(&config.folder), &fallback, limit.name());
            limit_hits.add(limit, lost);
        }

        let recorder = Recorder::new(&config);
        let journal = (config.max_journal_size > 0).then(|| {
            Journal::in_folder(config.node.clone(), &config.folder, config.max_journal_size)
        });
        if let Some(journal) = journal.as_ref().filter(|_| folder.is_some()) {
            _ = journal.list_files();
        }
        let mut records_saved_before = 0;
        let ledger = match (from_fallback, loaded) {
            (Some(newer), older) => {
                let ledger = restore(newer, true, &config, &recorder, journal.as_ref());
                if let Some(older) = older {
                    salvage(older.state, &config, &recorder, journal.as_ref());
                }
                ledger
            }
            (
                None,
                Some(LoadedState {
                    state,
                    is_checkpoint,
                }),
            ) => {
                // A checkpoint is an older copy of the state, kept in case of a power cut. If the
                // state is not the latest, `restore` starts the totals from 0 again, because
                // Prometheus may have scraped higher ones.
                let is_overtaken = (journal.as_ref().zip(state.journal.as_ref()))
                    .is_some_and(|(journal, saved)| journal.is_ahead_of(saved));
                let is_latest = !is_checkpoint && !stale_mark.is_set() && !is_overtaken;
                let ledger = restore(state, is_latest, &config, &recorder, journal.as_ref());
                records_saved_before = recorder.queue().next_number();
                ledger
            }
            (None, None) => LedgerState::default(),
        };
        let store = Self {
            config,
            disk: Mutex::new(FolderAccess {
                folder,
                append_status: AppendStatus::default(),
            }),
            skip_if_stuck: SkipIfStuck::new(()),
            recorder,
            journal: journal.map(Arc::new),
            records_saved_before: records_saved_before.into(),
            limit_hits,
            stale_mark,
            fallback,
            fallback_state,
        };
        Ok((store, ledger))
    }

    /// Returns the limits that were reached since the last call. [`RECORD_LIMITS`] are those on the
    /// waiting records and on the records' disk space. For each of them, the count is the number of
    /// records that were lost.
    pub fn take_limit_hits(&self) -> Vec<(Limit, u64)> {
        self.limit_hits.take()
    }

    /// Makes the records that follow say that their memory's energy was corrected.
    pub fn note_corrected_dram(&self) {
        self.recorder.is_dram_corrected.store(true, Relaxed);
        if let Some(journal) = &self.journal {
            journal.is_dram_corrected.store(true, Relaxed);
        }
    }

    /// `None` if the journal is turned off.
    pub fn journal(&self) -> Option<&Arc<Journal>> {
        self.journal.as_ref()
    }

    /// Closes the journal's rows, and writes for the last time before jobwatt exits. `encode` must
    /// call [`Self::encode`]. Unlike `write`, it tries the folder even if the folder hung or failed
    /// a moment ago, and it waits for any write that still hangs.
    pub fn save_at_stop(&self, buffer: &mut EncodedState, encode: impl Fn(&mut EncodedState)) {
        let mut save = || {
            encode(buffer);
            let progress = ThreadProgress::default();
            self.update_fallback_if_in_use(buffer, &progress);
            lock(&self.disk).append_status.paused_until = Micros::ZERO;
            self.write_to_folder(buffer, &progress);
        };
        let journal = self.journal().inspect(|journal| _ = journal.close_rows());
        if self.recorder.queue().count_from(0) > 0 || journal.is_some_and(|it| it.has_waiting()) {
            save();
        }
        // Records that wait to be written are also saved inside the state, so that a restart can
        // write them. The save above wrote them out. This one drops them from the state, so that
        // they are not written again if their file is moved away.
        save();
    }

    /// Queues records for `ended` and the journal's new entries, and encodes the state into `out`.
    /// A state that is too large to be loaded again is noted in `limits`. It does no I/O, so the
    /// caller may keep the ledger locked meanwhile.
    pub fn encode(
        &self,
        ledger: &LedgerState,
        ended: &[EndedUsage],
        out: &mut EncodedState,
        limits: &mut Limits,
    ) {
        let queue = self.recorder.queue_new(ledger, ended, &self.limit_hits);
        out.records_before = queue.next_number();
        let mut encode = |journal: Option<&SavedJournal>| {
            let state = SavedState {
                boot_id: self.config.boot_id.as_deref().map(Cow::from),
                cpu_model: self.config.node.cpu_model.as_str().into(),
                unwritten: Cow::Owned(queue.lines().cloned().collect()),
                ledger: Cow::Borrowed(ledger),
                journal: journal.map(Cow::Borrowed),
            };
            (state.encode(&mut out.packed, &mut out.text)).expect("writing to memory cannot fail");
        };
        match &self.journal {
            Some(journal) => {
                out.last_entry = journal.add_sample(ledger, ended);
                journal.with_saved(|saved| encode(Some(saved)));
            }
            None => encode(None),
        }
        if out.text.len() as u64 > state::MAX_SIZE {
            limits.insert(Limit::StateSize);
        }
    }

    /// Saves the state, and appends the waiting records and the journal's entries. Returns the
    /// status of each, in that order. If the state cannot be saved, the older one on disk is marked
    /// as out of date, so that a restart does not go on from its totals.
    pub fn write(&self, encoded: &EncodedState, progress: &ThreadProgress) -> [SourceStatus; 3] {
        self.update_fallback_if_in_use(encoded, progress);
        let write = |_: &mut ()| self.write_to_folder(encoded, progress);
        let problems = self.skip_if_stuck.with(progress, write).unwrap_or_else(|| {
            if !progress.is_abandoned() {
                self.stale_mark.set();
                self.start_using_fallback(encoded, progress);
                self.release_entries(encoded, false);
            }
            let problem = hang_problem(format_args!("writing to {:?}", self.config.folder));
            WriteProblems {
                state: Some(problem.clone()),
                records: Some(problem.clone()),
                journal: Some(problem),
            }
        });
        let off = || Problem::new("records are turned off", "Set --records.max-size above 0.");
        let no_journal = || {
            Problem::new(
                "the journal is turned off",
                "Set --journal.max-size above 0.",
            )
        };
        [
            SourceStatus::present(Source::State, "file", problems.state),
            match self.recorder.is_enabled() {
                true => SourceStatus::present(Source::Records, "file", problems.records),
                false => SourceStatus::absent(Source::Records, off()),
            },
            match self.journal {
                Some(_) => SourceStatus::present(Source::Journal, "file", problems.journal),
                None => SourceStatus::absent(Source::Journal, no_journal()),
            },
        ]
    }

    /// Logs where the waiting records are as jobwatt exits, or how many are lost. No scrape
    /// follows, so the counts of lost records are left in files for the next start to publish. They
    /// include `unpublished`: the records lost to each limit since the last scrape.
    pub fn report_stop(&self, mut unpublished: Vec<(Limit, u64)>) {
        let folder = &self.config.folder;
        let waiting = self.recorder.queue().count_from(0);
        let unsaved = (self.recorder.queue()).count_from(self.records_saved_before.load(Relaxed));
        match self.fallback_state.status() {
            FallbackStatus::SavedIn(path) => warn!(
                "the state and {waiting} waiting records are kept in {path:?} for the next start. A reboot before then loses them: repair {folder:?} and start jobwatt again first."
            ),
            status if unsaved > 0 => {
                let why = match status {
                    FallbackStatus::Failed(why) => format!(", and neither can {why}"),
                    _ => String::new(),
                };
                warn!("{unsaved} records are lost, because {folder:?} cannot be written{why}");
                unpublished.push((Limit::WaitingRecords, unsaved as u64));
            }
            _ if waiting > 0 => info!("{waiting} records wait in the saved state"),
            _ => {}
        }
        // A folder in which a write hangs is left alone, so that it cannot hold up the exit.
        let usable_folder = self.disk.try_lock().is_ok().then_some(folder.as_path());
        for limit in RECORD_LIMITS {
            let of_limit = unpublished.iter().filter(|(lost_to, _)| *lost_to == limit);
            let count = of_limit.map(|(_, count)| count).sum();
            lost_counts::leave(usable_folder, &self.fallback, limit.name(), count);
        }
    }

    /// This is done before the state folder is tried, so that the state in the fallback folder is
    /// never the older of the two.
    fn update_fallback_if_in_use(&self, encoded: &EncodedState, progress: &ThreadProgress) {
        if self.fallback_state.is_in_use() {
            self.fallback_state.save(&encoded.text, progress);
            self.release_entries(encoded, false);
        }
    }

    /// Lets the journal serve the entries in `encoded`, unless a restart could go on from an older
    /// state and use their numbers again. `is_folder_safe` says that the state folder has this
    /// state, or none that a restart would go on from.
    fn release_entries(&self, encoded: &EncodedState, is_folder_safe: bool) {
        let is_safe = is_folder_safe || self.fallback_state.is_in_use() || self.stale_mark.is_set();
        if let Some(journal) = self.journal.as_ref().filter(|_| is_safe) {
            journal.release(encoded.last_entry);
        }
    }

    /// Saves the state in the fallback folder, unless that is in use already. In that case
    /// `update_fallback_if_in_use` has just saved it.
    fn start_using_fallback(&self, encoded: &EncodedState, progress: &ThreadProgress) {
        if !self.fallback_state.is_in_use() {
            self.fallback_state.save(&encoded.text, progress);
        }
    }

    fn write_to_folder(&self, encoded: &EncodedState, progress: &ThreadProgress) -> WriteProblems {
        let disk = &mut *lock(&self.disk);
        let saved = self.save_state(disk, encoded.text.as_bytes());
        if saved.is_ok() {
            (self.records_saved_before).store(encoded.records_before, Relaxed);
            // What an abandoned thread has just saved is already out of date.
            if !progress.is_abandoned() {
                self.stale_mark.clear();
            }
            self.fallback_state.clear(progress);
            self.release_entries(encoded, true);
        } else {
            self.start_using_fallback(encoded, progress);
            let folder = disk.folder.as_ref();
            // Demoting renames or removes `state.json`, so that it is not taken for the latest.
            let is_demoted = folder.is_some_and(|folder| folder.demote_state().is_ok());
            if !is_demoted {
                self.stale_mark.set();
            }
            self.release_entries(encoded, is_demoted);
        }
        let state = saved.err().map(|error| self.save_problem(&error));
        let records = match disk.folder {
            Some(_) => {
                let status = &mut disk.append_status;
                (self.recorder).append_before(encoded.records_before, status, &self.limit_hits);
                status.problem.clone()
            }
            None => state.clone(),
        };
        let journal = match disk.folder {
            Some(_) => self.journal.as_ref().and_then(|journal| journal.append()),
            None => state.clone(),
        };
        WriteProblems {
            state,
            records,
            journal,
        }
    }

    /// Opens the folder first if it is not open, or if it has been moved or replaced.
    fn save_state(&self, disk: &mut FolderAccess, state: &[u8]) -> io::Result<()> {
        let folder = match disk.folder.take().filter(StateFolder::is_in_place) {
            Some(folder) => folder,
            None => {
                let (folder, loaded) = StateFolder::open(&self.config.folder)?;
                let journal = self.journal.as_deref();
                _ = journal.map(Journal::list_files);
                // A state found there has older totals than Prometheus may have scraped, so only
                // its waiting records and the rest of its journal are taken.
                if let Some(older) = loaded {
                    salvage(older.state, &self.config, &self.recorder, journal);
                }
                disk.append_status.rotation_checked = false;
                folder
            }
        };
        disk.folder.insert(folder).save(state)
    }

    fn save_problem(&self, error: &io::Error) -> Problem {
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
