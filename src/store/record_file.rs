//! Appending to `records.jsonl`, within a size cap and with no half line left behind.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::record::{FILES, MAX_LINE, identity};
use super::retention::{Removed, Summary, kept_size};
use super::rotation::Rotation;

pub struct RecordFile {
    pub path: PathBuf,
    older: PathBuf,
    /// For both files together.
    max_size: u64,
}

impl RecordFile {
    pub fn new(folder: &Path, max_size: u64) -> Self {
        let [older, path] = FILES.map(|name| folder.join(name));
        Self {
            path,
            older,
            max_size,
        }
    }

    fn rotation(&self) -> Rotation<'_> {
        Rotation {
            older: &self.older,
            newer: &self.path,
            max_size: self.max_size,
        }
    }

    /// Finishes a rotation that a crash or an error cut short, if there is one.
    pub fn mend(&self) -> io::Result<Removed> {
        match self.rotation().was_cut_short()? {
            true => self.rotation().run(None),
            false => Ok(Removed::default()),
        }
    }

    fn older_size(&self) -> u64 {
        fs::metadata(&self.older).map_or(0, |older| older.len())
    }

    /// How large the newer file may grow.
    fn room(&self) -> u64 {
        (self.max_size.saturating_sub(self.older_size())).min(self.max_size / 2)
    }

    /// Appends lines from the front, and returns how many. After an error none has been added.
    /// `rotated` is told what went to make room.
    pub fn append(&self, lines: &[Arc<str>], rotated: impl FnOnce(Removed)) -> io::Result<usize> {
        let mut file = self.open()?;
        let mut size = mend_last_line(&file, lines)?;
        let first = lines.first().map_or("", |line| line);
        // The older file is too large by itself if --records.max-size has been lowered.
        let can_gain = size > 0 || self.older_size() > kept_size(self.max_size);
        if can_gain && size + first.len() as u64 >= self.room() {
            rotated((self.rotation()).run(Summary::of(first.as_bytes()).end_time)?);
            (file, size) = (self.open()?, 0);
        }
        let room = self.room();
        let (mut text, mut count) = (String::new(), 0);
        for line in lines {
            if count > 0 && size + (text.len() + line.len()) as u64 >= room {
                break;
            }
            text.extend([line, "\n"]);
            count += 1;
        }
        // If cutting back fails too, the next append mends the end.
        (file.write_all(text.as_bytes())).inspect_err(|_| _ = file.set_len(size))?;
        Ok(count)
    }

    /// Opened for each append, so that the file may be moved away at any time.
    fn open(&self) -> io::Result<File> {
        let mut options = File::options();
        (options.read(true).append(true).create(true).mode(0o600)).open(&self.path)
    }

    /// Drops the lines whose job or step has a record already.
    pub fn drop_recorded<T>(&self, lines: &mut VecDeque<T>, text: impl Fn(&T) -> &Arc<str>) {
        if lines.is_empty() {
            return;
        }
        let mut missing: HashSet<_> = lines.iter().map(|l| identity(text(l).as_bytes())).collect();
        for file in [&self.older, &self.path].into_iter().flat_map(File::open) {
            let (mut reader, mut line) = (BufReader::new(file), Vec::new());
            while matches!(
                (&mut reader).take(MAX_LINE).read_until(b'\n', &mut line),
                Ok(1..)
            ) {
                // One without its newline is torn, and will be written again.
                if line.ends_with(b"\n") {
                    missing.remove(&identity(&line));
                }
                line.clear();
            }
        }
        lines.retain(|line| missing.contains(&identity(text(line).as_bytes())));
    }
}

/// Enough of a file's end to hold its last record.
pub fn tail(file: &File) -> io::Result<Vec<u8>> {
    let size = file.metadata()?.len();
    let mut end = vec![0; size.min(MAX_LINE) as usize];
    let offset = size - end.len() as u64;
    file.read_exact_at(&mut end, offset).map(|()| end)
}

/// A crash can leave part of a line. It is cut off if it is about to be written again, and
/// otherwise kept on a line of its own. Returns the file's size.
fn mend_last_line(mut file: &File, coming: &[Arc<str>]) -> io::Result<u64> {
    let size = file.metadata()?.len();
    let end = tail(file)?;
    let torn = end.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    if torn.is_empty() {
        Ok(size)
    } else if coming.iter().any(|line| line.as_bytes().starts_with(torn)) {
        let whole = size - torn.len() as u64;
        file.set_len(whole).map(|()| whole)
    } else {
        file.write_all(b"\n").map(|()| size + 1)
    }
}
