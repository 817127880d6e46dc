//! The state folder: one exporter at a time, and files that are whole or not there.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use tracing::warn;

use super::state::{BadState, MAX_SIZE, State};

/// Written at every sample, but only to the page cache: that outlasts any crash of jobwatt, and
/// costs the disk nothing.
pub const STATE: &str = "state.json";
/// Written seldom, but through to the disk, for when a power cut has torn the other.
const CHECKPOINT: &str = "checkpoint.json";
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(300);

pub struct Folder {
    path: PathBuf,
    lock: File,
    /// Files that must not be overwritten, and could not be moved yet.
    in_the_way: Vec<&'static str>,
    checkpoint: Option<(Instant, JoinHandle<()>)>,
    /// Whether a file was too large to be read.
    pub found_too_large: bool,
}

/// The user who saved the state that is in a folder.
pub fn last_writer(folder: &Path) -> Option<u32> {
    let saved = [STATE, CHECKPOINT].map(|name| fs::symlink_metadata(folder.join(name)));
    saved.into_iter().flatten().next().map(|file| file.uid())
}

pub enum Loaded {
    Latest(State<'static>),
    Checkpoint(State<'static>),
    Nothing,
}

impl Folder {
    /// Fails with `WouldBlock` if another exporter has it.
    pub fn open(path: &Path) -> io::Result<(Self, Loaded)> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let lock = File::open(path)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(ErrorKind::WouldBlock.into()),
            Err(TryLockError::Error(error)) => {
                warn!("cannot lock {path:?}: {error}. Take care that no other jobwatt uses it.");
            }
        }
        let mut folder = Self {
            path: path.into(),
            lock,
            in_the_way: Vec::new(),
            checkpoint: None,
            found_too_large: false,
        };
        let loaded = match (folder.load(STATE)?, folder.load(CHECKPOINT)?) {
            (Some(state), _) => Loaded::Latest(state),
            (None, Some(state)) => Loaded::Checkpoint(state),
            (None, None) => Loaded::Nothing,
        };
        Ok((folder, loaded))
    }

    /// Whether the path still leads to the folder that is locked.
    pub fn is_in_place(&self) -> bool {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        let (there, ours) = (fs::metadata(&self.path), self.lock.metadata());
        there.is_ok_and(|there| ours.is_ok_and(|ours| identity(there) == identity(ours)))
    }

    fn load(&mut self, name: &'static str) -> io::Result<Option<State<'static>>> {
        let path = self.path.join(name);
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let state = if file.metadata()?.len() > MAX_SIZE {
            self.found_too_large = true;
            Err(BadState::TooLarge)
        } else {
            let mut bytes = Vec::new();
            file.take(MAX_SIZE).read_to_end(&mut bytes)?;
            State::decode(&bytes)
        };
        let set_aside = |fault: &BadState| {
            warn!(
                "cannot use {path:?}: {fault}. It is set aside as {name}.unread-<time>, and what it held starts from 0. To use a newer format, run the jobwatt that wrote it and move it back."
            );
            self.in_the_way.push(name);
        };
        Ok(state.inspect_err(set_aside).ok())
    }

    fn set_aside(&mut self) -> io::Result<()> {
        while let Some(name) = self.in_the_way.last() {
            let time = SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_micros();
            let aside = self.path.join(format!("{name}.unread-{time}"));
            match fs::rename(self.path.join(name), aside) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => self.in_the_way.pop(),
            };
        }
        Ok(())
    }

    /// The spare file is overwritten and then swapped in. Making a new file each time would have
    /// the file system flush it to the disk, every second.
    pub fn save(&mut self, state: &[u8]) -> io::Result<()> {
        self.set_aside()?;
        let (current, spare) = (self.path.join(STATE), self.path.join("state.spare"));
        write_over(&spare, state)?;
        if renameat_with(CWD, &spare, CWD, &current, RenameFlags::EXCHANGE).is_err() {
            fs::rename(&spare, &current)?;
        }
        self.start_checkpoint(state);
        Ok(())
    }

    /// Makes sure that there is no `state.json` to restore. It becomes the checkpoint, so that the
    /// records that wait in it outlast a reboot.
    pub fn withdraw(&self) -> io::Result<()> {
        if self.in_the_way.contains(&STATE) {
            return Ok(());
        }
        let state = self.path.join(STATE);
        let is_free = !self.in_the_way.contains(&CHECKPOINT);
        if is_free && fs::rename(&state, self.path.join(CHECKPOINT)).is_ok() {
            return Ok(());
        }
        match fs::remove_file(state) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    /// It is flushed on a thread of its own, since a busy disk can take seconds to confirm.
    fn start_checkpoint(&mut self, state: &[u8]) {
        let is_due = |(at, writer): &(Instant, JoinHandle<()>)| {
            at.elapsed() >= CHECKPOINT_INTERVAL && writer.is_finished()
        };
        if !self.checkpoint.as_ref().is_none_or(is_due) {
            return;
        }
        let spare = self.path.join("checkpoint.spare");
        let (written, checkpoint) = (write_over(&spare, state), self.path.join(CHECKPOINT));
        // If this fails, the older checkpoint stays, and the next save reports the cause.
        let write = move || {
            let flushed = written.and_then(|file| file.sync_all());
            if flushed
                .and_then(|()| fs::rename(&spare, checkpoint))
                .is_err()
            {
                _ = fs::remove_file(spare);
            }
        };
        let writer = thread::Builder::new()
            .name("checkpoint".into())
            .spawn(write);
        self.checkpoint = writer.ok().map(|writer| (Instant::now(), writer));
    }
}

fn write_over(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let mut options = File::options();
    let mut file = (options.write(true).create(true).truncate(false).mode(0o600)).open(path)?;
    file.write_all(bytes)?;
    file.set_len(bytes.len() as u64)?;
    Ok(file)
}
