//! The folder in which mails wait, one to a file, with the worker's lock and log.

use std::fmt::Display;
use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, BufReader, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags, openat};
use serde::{Deserialize, Serialize};

use super::notice::SlurmNotice;
use crate::model::readable::{date, escaped};
use crate::probe::clock;
use crate::store::Directory;

const VERSION: u32 = 1;
const WAITING: &str = ".json";
const UNSENT: &str = ".unsent";
const UNFINISHED: &str = ".spare";
const KEPT_UNSENT: Duration = Duration::from_secs(7 * 86_400);
const LOG: &str = "worker.log";
const MOST_LOG_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
struct SpooledMail<N> {
    version: u32,
    #[serde(flatten)]
    notice: N,
}

pub struct MailSpool(Directory);

/// The right to be the worker. The kernel takes it back from a process that is killed.
pub struct SpoolLock {
    _folder: File,
}

impl MailSpool {
    /// Makes the folder if there is none.
    pub fn open(path: &Path) -> Result<Self> {
        let opened = match DirBuilder::new().mode(0o700).create(path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => Directory::open_private(path),
        };
        opened.map(Self).with_context(|| {
            format!(
                "cannot use the spool {path:?}. Give --mail.spool a folder of this user's, with mode 700, that is not a link"
            )
        })
    }

    fn folder(&self) -> io::Result<File> {
        self.0.read(".")
    }

    /// Stores the mail so that it survives a power cut, and returns its name. Names sort by time.
    pub fn add(&self, notice: &SlurmNotice) -> Result<String> {
        let name = format!("{:017.6}-{}{WAITING}", notice.time, std::process::id());
        let unfinished = format!("{name}{UNFINISHED}");
        let json = serde_json::to_string(&SpooledMail {
            version: VERSION,
            notice,
        })?;
        let write = || {
            let mut file = self.0.create(&unfinished)?;
            file.write_all((json + "\n").as_bytes())?;
            file.sync_all()?;
            self.0.rename(&unfinished, &name)
        };
        (write().inspect_err(|_| _ = self.0.remove(&unfinished)))
            .context("cannot write to the spool. Check the space on its disk")?;
        // A worker may have the mail already, so to fail here would send it twice.
        _ = self.folder().and_then(|folder| folder.sync_all());
        Ok(name)
    }

    pub fn remove(&self, name: &str) {
        if let Err(error) = self.0.remove(name) {
            self.log(format_args!(
                "cannot remove {name}, so it will be sent again: {error}. Check the spool's disk"
            ));
        }
    }

    /// `None` if another process has the lock.
    pub fn try_lock(&self) -> Result<Option<SpoolLock>> {
        let folder = self.folder().context("cannot open the spool")?;
        match folder.try_lock() {
            Ok(()) => Ok(Some(SpoolLock { _folder: folder })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => {
                Err(error).context("cannot lock the spool. Put it on a local disk")
            }
        }
    }

    /// Oldest first.
    pub(super) fn waiting(&self) -> Vec<String> {
        let mut names = self.0.names();
        names.retain(|name| name.ends_with(WAITING));
        names.sort_unstable();
        names
    }

    pub(super) fn read(&self, name: &str) -> Result<SlurmNotice> {
        let mail: SpooledMail<_> = serde_json::from_reader(BufReader::new(self.0.read(name)?))?;
        ensure!(mail.version == VERSION, "it has version {}", mail.version);
        Ok(mail.notice)
    }

    pub(super) fn set_aside(&self, name: &str, why: impl Display) {
        _ = self.0.rename(name, &format!("{name}{UNSENT}"));
        self.log(format_args!(
            "gave up on {name}: {why}. To send it with the next mail, take {UNSENT} off its name"
        ));
    }

    /// Leaves this process's id for the administrator, and removes what was given up long ago.
    pub(super) fn begin_work(&self) {
        let write_id = |file: &mut dyn Write| writeln!(file, "{}", std::process::id());
        _ = self.0.replace("worker.pid", &write_id);
        let age = |name: &str| {
            let changed = self.0.read(name).ok()?.metadata().ok()?.modified().ok()?;
            changed.elapsed().ok()
        };
        for name in self.0.names() {
            let is_left = name.ends_with(UNSENT) || name.ends_with(UNFINISHED);
            if is_left && age(&name) > Some(KEPT_UNSENT) {
                _ = self.0.remove(&name);
            }
        }
    }

    pub(super) fn end_work(&self) {
        _ = self.0.remove("worker.pid");
    }

    /// A log that cannot be written must not stop the mail, so errors are ignored.
    pub fn log(&self, message: impl Display) {
        let time = date(clock::now().wall.seconds());
        let line = format!("{time} {}\n", escaped(&message.to_string()));
        let append = || {
            let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE | OFlags::CLOEXEC;
            let mode = Mode::RUSR | Mode::WUSR;
            let mut file = File::from(openat(self.folder()?, LOG, flags, mode)?);
            file.write_all(line.as_bytes())?;
            match file.metadata()?.len() > MOST_LOG_BYTES {
                true => self.0.rename(LOG, &format!("{LOG}.1")),
                false => Ok(()),
            }
        };
        _ = append();
    }
}
