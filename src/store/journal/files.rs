//! The files in the folder `journal`. Each is a *segment*: entries of one id, in order.
//!
//! A segment is small enough to be read whole for one page, and its name has its first entry's
//! cursor. So a listing of the folder is all the index that is needed. Lines are only ever
//! appended, and nothing is repaired: after a torn line or any other surprise, the next entry
//! begins a new segment.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use tracing::warn;

use super::entry::{JournalCursor, JournalId};
use super::line;
use super::saved::EntryText;
use crate::store::record::Unreadable;

/// Two segments fit in a page.
const MAX_SEGMENT: u64 = 120 << 10;
/// Even the smallest file takes this much of the disk.
const BLOCK: u64 = 4 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JournalSegment {
    /// It rises from each file to the next.
    pub number: u64,
    pub first: JournalCursor,
    /// The sequence number of its last readable entry, or 0 if it has none. `None` until that is
    /// known.
    pub last: Option<u64>,
    pub size: u64,
    /// Whether it is known to end with a whole line.
    pub is_whole: bool,
}

impl JournalSegment {
    fn name(&self) -> String {
        let JournalCursor { journal, sequence } = self.first;
        format!("{:08}-{}-{sequence}.jsonl", self.number, journal.0)
    }

    fn named(name: &str, size: u64) -> Option<Self> {
        let mut numbers = name.strip_suffix(".jsonl")?.split('-').map(str::parse);
        let mut next = || numbers.next()?.ok();
        let (number, journal, sequence) = (next()?, JournalId(next()?), next()?);
        let segment = Self {
            number,
            first: JournalCursor { journal, sequence },
            last: None,
            size,
            is_whole: false,
        };
        (segment.name() == name).then_some(segment)
    }

    pub fn bytes_to_read(&self) -> u64 {
        self.size.min(MAX_SEGMENT)
    }

    /// The cursor of its last readable entry, if that is known.
    pub fn end(&self) -> Option<JournalCursor> {
        let sequence = self.last.filter(|&last| last > 0)?;
        Some(JournalCursor {
            sequence,
            ..self.first
        })
    }
}

pub struct JournalFiles {
    pub folder: PathBuf,
    max_size: u64,
}

/// Adds the path to an error's message.
fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{path:?}: {error}"))
}

impl JournalFiles {
    pub fn new(state_folder: &Path, max_size: u64) -> Self {
        let folder = state_folder.join("journal");
        Self { folder, max_size }
    }

    /// Lists the segments, oldest first. The newest that has an entry is read, to find its end.
    pub fn list(&self) -> io::Result<Vec<JournalSegment>> {
        let mut segments = Vec::new();
        let listing = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(segments),
            listing => listing.map_err(at(&self.folder))?,
        };
        for file in listing {
            let file = file.map_err(at(&self.folder))?;
            let size = file.metadata().map_err(at(&file.path()))?.len();
            segments.extend(JournalSegment::named(
                &file.file_name().to_string_lossy(),
                size,
            ));
        }
        segments.sort_by_key(|segment| segment.number);
        for segment in segments.iter_mut().rev() {
            if !self.read(segment)?.is_empty() {
                break;
            }
        }
        Ok(segments)
    }

    /// Returns the segment's readable entries, and notes in `segment` how it ends. A file that has
    /// been removed has none.
    pub fn read(&self, segment: &mut JournalSegment) -> io::Result<Vec<EntryText>> {
        let (path, mut bytes) = (self.folder.join(segment.name()), Vec::new());
        let read = |file: File| file.take(segment.bytes_to_read()).read_to_end(&mut bytes);
        match File::open(&path).and_then(read) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(at(&path)(error)),
            _ => {}
        }
        let (mut entries, mut last, mut fault) = (Vec::new(), 0, None);
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            match line::read(line) {
                Ok((cursor, json))
                    if cursor.journal == segment.first.journal
                        && cursor.sequence >= segment.first.sequence
                        && cursor.sequence > last =>
                {
                    last = cursor.sequence;
                    let json = json.into();
                    entries.push(EntryText { cursor, json });
                }
                Ok(_) => fault = Some(Unreadable::Damaged),
                Err(unreadable) => fault = Some(unreadable),
            }
        }
        // A fault is logged only when it is first found.
        match fault.filter(|_| segment.is_whole || segment.last.is_none()) {
            Some(Unreadable::Damaged) => warn!(
                "{path:?} has a damaged line, which is left out. If an entry is lost with it, the history shows a hole."
            ),
            Some(Unreadable::Newer(version)) => warn!(
                "{path:?} has entries of format version {version}, which are left out. Only a newer jobwatt can serve them."
            ),
            None => {}
        }
        let is_clean = entries.len() == bytes.iter().filter(|&&byte| byte == b'\n').count();
        segment.is_whole = is_clean && bytes.len() as u64 == segment.size && bytes.ends_with(b"\n");
        segment.last = Some(last);
        Ok(entries)
    }

    /// Writes the first of `entries`, and as many more as belong in the same segment. That is
    /// `newest` if they can follow on there. Returns the segment as it is afterwards. After an
    /// error nothing has been added.
    pub fn append(
        &self,
        newest: Option<JournalSegment>,
        entries: &[EntryText],
    ) -> io::Result<JournalSegment> {
        let first = entries[0].cursor;
        let room = MAX_SEGMENT.min(self.max_size / 4);
        let first_size = line::write(&entries[0].json)?.len() as u64;
        let continued = newest.filter(|newest| {
            let follows = newest.end().is_some_and(|end| end.next() == first);
            follows && newest.is_whole && newest.size + first_size <= room
        });
        let (mut segment, mut file) = match continued.and_then(|it| Some((it, self.reopen(&it)?))) {
            Some(opened) => opened,
            None => self.create(newest.map_or(1, |it| it.number.saturating_add(1)), first)?,
        };
        let (mut text, mut next) = (String::new(), first);
        for entry in entries {
            let line = line::write(&entry.json)?;
            let fits = segment.size + (text.len() + line.len()) as u64 <= room;
            if entry.cursor != next || !(fits || text.is_empty()) {
                break;
            }
            text += &line;
            (segment.last, next) = (Some(next.sequence), next.next());
        }
        if let Err(error) = file.write_all(text.as_bytes()) {
            let path = self.folder.join(segment.name());
            _ = match segment.size {
                0 => fs::remove_file(&path),
                size => file.set_len(size),
            };
            return Err(at(&path)(error));
        }
        segment.size += text.len() as u64;
        Ok(segment)
    }

    /// `None` if the file is not as it was left.
    fn reopen(&self, segment: &JournalSegment) -> Option<File> {
        let path = self.folder.join(segment.name());
        let file = File::options().append(true).open(path).ok()?;
        (file.metadata().ok()?.len() == segment.size).then_some(file)
    }

    fn create(&self, number: u64, first: JournalCursor) -> io::Result<(JournalSegment, File)> {
        let segment = JournalSegment {
            number,
            first,
            last: None,
            size: 0,
            is_whole: true,
        };
        let made = (DirBuilder::new().recursive(true).mode(0o700)).create(&self.folder);
        made.map_err(at(&self.folder))?;
        let (path, mut options) = (self.folder.join(segment.name()), File::options());
        // A file of this name can only be what a failed write has left.
        options.write(true).create(true).truncate(true).mode(0o600);
        Ok((segment, options.open(&path).map_err(at(&path))?))
    }

    /// The oldest of `segments`, if they take too much space.
    pub fn excess(&self, segments: &[JournalSegment]) -> Option<JournalSegment> {
        let sizes = segments.iter().map(|it| it.size.next_multiple_of(BLOCK));
        (segments.len() > 1 && sizes.sum::<u64>() > self.max_size).then(|| segments[0])
    }

    pub fn remove(&self, segment: &JournalSegment) -> io::Result<()> {
        let path = self.folder.join(segment.name());
        match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(at(&path)(error)),
            _ => Ok(()),
        }
    }
}
