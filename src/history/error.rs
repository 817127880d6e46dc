//! Turns SQLite's errors into a cause and a remedy.

use std::fmt::Display;
use std::path::Path;

use rusqlite::ErrorCode;

use crate::model::Problem;

pub(super) const RESTORE: &str =
    "It has been left as it is. Restore a backup, or move it away to begin a new history.";
pub(super) const CHECK_ACCESS: &str = "Only root and the cluster role's user can open it. They need to be able to write to its folder too.";
const CHECK_DISK: &str =
    "Check its disk for free space and errors. It must be on a local file system.";
const READ_LESS: &str = "Ask for less at once.";
pub(super) const FREE_SPACE: &str = "Free some space. The nodes keep their journals meanwhile.";

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct HistoryError(pub Problem);

pub type Result<T> = std::result::Result<T, HistoryError>;

impl HistoryError {
    /// `what` completes the sentence "the history PATH ...".
    pub(super) fn new(path: &Path, what: impl Display, remedy: &'static str) -> Self {
        Self(Problem::new(
            format_args!("the history {path:?} {what}"),
            remedy,
        ))
    }

    pub(super) fn from_sqlite(path: &Path, error: rusqlite::Error) -> Self {
        let (what, remedy) = match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => ("is on a full disk", FREE_SPACE),
            Some(ErrorCode::NotADatabase) => (
                "is not an SQLite file",
                "It has been left as it is. Check --history.file.",
            ),
            Some(ErrorCode::DatabaseCorrupt) | None => ("is truncated or damaged", RESTORE),
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => (
                "is locked by another program",
                "End that program's transaction, and try again.",
            ),
            Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
                ("cannot be opened or written", CHECK_ACCESS)
            }
            Some(ErrorCode::OperationInterrupted) => ("takes too long to read", READ_LESS),
            Some(_) => ("cannot be used", CHECK_DISK),
        };
        Self::new(path, format_args!("{what} ({error})"), remedy)
    }

    /// Whether the disk is at fault, and not the file or the flags, so that a later try may work.
    pub fn is_due_to_disk(&self) -> bool {
        [FREE_SPACE, CHECK_DISK].contains(&self.0.remedy)
    }

    pub fn is_past_deadline(&self) -> bool {
        self.0.remedy == READ_LESS
    }

    pub fn is_disk_full(&self) -> bool {
        self.0.remedy == FREE_SPACE
    }
}

pub(super) trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T> InFile<T> for rusqlite::Result<T> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|error| HistoryError::from_sqlite(path, error))
    }
}
