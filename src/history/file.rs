//! Creates, checks, opens and copies the history's file. A file that is not a whole history of a
//! known version is refused before anything is written to it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, TransactionBehavior};
use tempfile::NamedTempFile;

use super::error::{CHECK_ACCESS, FREE_SPACE, HistoryError, InFile, RESTORE, Result};

/// "JWAT", which marks the file as jobwatt's in SQLite's header.
const APPLICATION_ID: i64 = 0x4a57_4154;
/// Each takes the file from one version to the next. The version is the number that have been run.
const MIGRATIONS: [&str; 1] = [include_str!("schema_v1.sql")];
/// No SQLite file has fewer bytes.
const SMALLEST_DATABASE: u64 = 512;
/// How long to wait for another program's transaction, such as `report --close`.
const LOCK_WAIT: Duration = Duration::from_secs(30);
/// The write-ahead log is cut back to this after a long reader has made it grow.
const LOG_BYTES: i64 = 64 << 20;

/// Opens a history that exists, without the right to change it.
pub fn open_to_read(path: &Path) -> Result<Connection> {
    let bytes = match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => metadata.len(),
        Ok(_) => {
            let remedy = "Give the file itself, such as /var/lib/jobwatt-cluster/history.db.";
            return Err(HistoryError::new(path, "is not a file", remedy));
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let remedy = "`jobwatt cluster --history.file` makes it. The packaged service keeps it in /var/lib/jobwatt-cluster/history.db.";
            return Err(HistoryError::new(path, "does not exist", remedy));
        }
        Err(error) => return Err(inaccessible(path, &error)),
    };
    // SQLite would take an empty file for a new database, and delete the log beside it.
    if bytes < SMALLEST_DATABASE {
        let what = format!("is truncated, or is not an SQLite file: it has only {bytes} bytes");
        return Err(HistoryError::new(path, what, RESTORE));
    }
    let db = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY).in_file(path)?;
    check(&db, path)?;
    Ok(db)
}

/// Opens a history that exists, and brings it to the present version.
pub fn open_to_write(path: &Path) -> Result<Connection> {
    drop(open_to_read(path)?);
    let open = || {
        let mut db = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        // With a write-ahead log, readers and the writer never wait for each other.
        db.pragma_update(None, "journal_mode", "wal")?;
        db.pragma_update(None, "journal_size_limit", LOG_BYTES)?;
        // A diskless node's entries exist nowhere else once it has stopped.
        db.pragma_update(None, "synchronous", "full")?;
        // A negative size is in KiB. This holds the pages that thousands of running jobs add to.
        db.pragma_update(None, "cache_size", -32_768)?;
        migrate(&mut db)?;
        Ok(db)
    };
    open().in_file(path)
}

/// The file appears whole or not at all, so that a crash cannot leave one that looks truncated.
pub fn create_if_missing(path: &Path) -> Result<()> {
    if !matches!(path.try_exists(), Ok(false)) {
        return Ok(());
    }
    // SQLite would apply the log of the file that was moved away to the new one.
    if log_bytes(path) > 0 {
        let remedy = "Move the files that end in -wal and -shm to where the history is, since they are part of it.";
        return Err(HistoryError::new(
            path,
            "is gone, but its -wal file is not",
            remedy,
        ));
    }
    make_new_file(path, |new| {
        let mut db = connect(new, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        db.pragma_update(None, "application_id", APPLICATION_ID)?;
        migrate(&mut db)
    })
}

/// Copies one moment of the history, while others may go on writing to it.
pub fn back_up(db: &Connection, copy: &Path) -> Result<()> {
    if copy.symlink_metadata().is_ok() {
        let remedy = "A backup never replaces a file. Give a new file's name.";
        return Err(HistoryError::new(copy, "exists already", remedy));
    }
    make_new_file(copy, |new| {
        let name = new.as_os_str().as_encoded_bytes();
        db.execute("VACUUM INTO CAST(? AS TEXT)", [name]).map(drop)
    })
}

/// The size of the file and of its write-ahead log.
pub fn bytes(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |metadata| metadata.len()) + log_bytes(path)
}

pub fn inaccessible(path: &Path, error: &io::Error) -> HistoryError {
    HistoryError::new(
        path,
        format_args!("cannot be opened: {error}"),
        CHECK_ACCESS,
    )
}

fn log_bytes(path: &Path) -> u64 {
    // SQLite keeps the log beside the file that a link leads to.
    let mut log = OsString::from(fs::canonicalize(path).unwrap_or_else(|_| path.into()));
    log.push("-wal");
    fs::metadata(log).map_or(0, |metadata| metadata.len())
}

/// A temporary file is readable only by its owner, and SQLite gives its log the same mode.
fn make_new_file(path: &Path, fill: impl FnOnce(&Path) -> rusqlite::Result<()>) -> Result<()> {
    let cannot_create = |error: io::Error| {
        let remedy = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => FREE_SPACE,
            _ => "Check that its folder exists, and can be written by this user.",
        };
        HistoryError::new(path, format_args!("cannot be created: {error}"), remedy)
    };
    let absolute = std::path::absolute(path).map_err(cannot_create)?;
    let folder = absolute.parent().unwrap_or(&absolute);
    let new = NamedTempFile::with_prefix_in(".history-", folder).map_err(cannot_create)?;
    fill(new.path()).in_file(path)?;
    new.as_file().sync_all().map_err(cannot_create)?;
    (new.persist_noclobber(path)).map_err(|failure| cannot_create(failure.error))?;
    (File::open(folder).and_then(|folder| folder.sync_all())).map_err(cannot_create)
}

fn connect(path: &Path, access: OpenFlags) -> rusqlite::Result<Connection> {
    // SQLite gives a meaning of its own to relative names such as `:memory:` and `file:x`.
    let path = PathBuf::from(".").join(path);
    let db = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    db.busy_timeout(LOCK_WAIT)?;
    db.set_prepared_statement_cache_capacity(128);
    // A service may have no folder for temporary files.
    db.pragma_update(None, "temp_store", "memory")?;
    Ok(db)
}

fn pragma(db: &Connection, name: &str) -> rusqlite::Result<i64> {
    db.pragma_query_value(None, name, |row| row.get(0))
}

fn check(db: &Connection, path: &Path) -> Result<()> {
    let snapshot = db.unchecked_transaction().in_file(path)?;
    let pragma = |name| pragma(&snapshot, name).in_file(path);
    let (pages, page_size) = (pragma("page_count")?, pragma("page_size")?);
    let version = pragma("user_version")?;
    if pragma("application_id")? != APPLICATION_ID {
        let remedy = "It has been left as it is. Check --history.file.";
        return Err(HistoryError::new(
            path,
            "is another program's database",
            remedy,
        ));
    }
    if version > MIGRATIONS.len() as i64 {
        let what = format!(
            "has format version {version}, and this jobwatt reads up to {}",
            MIGRATIONS.len()
        );
        let remedy = "It has been left as it is. Use the newer jobwatt that wrote it.";
        return Err(HistoryError::new(path, what, remedy));
    }
    // SQLite notices by itself only whole pages that are missing, and only without a log. The log
    // is measured first, because a checkpoint moves pages from there to the file.
    let in_log = log_bytes(path);
    let in_file = fs::metadata(path).map_or(0, |metadata| metadata.len());
    let (needed, present) = ((pages * page_size) as u64, in_log + in_file);
    if present < needed {
        let what = format!("is truncated: it has {present} of its {needed} bytes");
        return Err(HistoryError::new(path, what, RESTORE));
    }
    Ok(())
}

fn migrate(db: &mut Connection) -> rusqlite::Result<()> {
    if pragma(db, "user_version")? == MIGRATIONS.len() as i64 {
        return Ok(());
    }
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let version = pragma(&transaction, "user_version")?;
    for migration in MIGRATIONS.iter().skip(version as usize) {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?;
    transaction.commit()
}
