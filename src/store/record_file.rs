//! Appending to `records.jsonl`, within a size cap and with no half line left behind.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::record::{FILES, MAX_LINE, identity};

pub struct RecordFile {
    pub path: PathBuf,
    older: PathBuf,
    /// For each of the two files.
    max_size: u64,
}

impl RecordFile {
    pub fn new(folder: &Path, max_size: u64) -> Self {
        let [older, path] = FILES.map(|name| folder.join(name));
        Self {
            path,
            older,
            max_size: max_size / 2,
        }
    }

    /// Appends lines from the front, and returns how many. After an error none has been added.
    pub fn append(&self, lines: &[Arc<str>]) -> io::Result<usize> {
        let mut file = self.open()?;
        let mut size = mend_last_line(&file, lines)?;
        let first = lines.first().map_or(0, |line| line.len() as u64 + 1);
        if size > 0 && size + first > self.max_size {
            fs::rename(&self.path, &self.older)?;
            (file, size) = (self.open()?, 0);
        }
        let (mut text, mut count) = (String::new(), 0);
        for line in lines {
            if count > 0 && size + (text.len() + line.len()) as u64 >= self.max_size {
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

/// A crash can leave part of a line. It is cut off if it is about to be written again, and
/// otherwise kept on a line of its own. Returns the file's size.
fn mend_last_line(mut file: &File, coming: &[Arc<str>]) -> io::Result<u64> {
    let size = file.metadata()?.len();
    let mut end = vec![0; size.min(MAX_LINE) as usize];
    let offset = size - end.len() as u64;
    file.read_exact_at(&mut end, offset)?;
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
