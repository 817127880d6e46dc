//! One line of a journal's file: an entry, with the format's version and a checksum. Bills are made
//! from the entries, so one in which a digit has changed must not be served.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::entry::JournalCursor;
use crate::store::record::Unreadable;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct JournalLine<'a> {
    version: u32,
    /// The checksum of the exact bytes of `entry`.
    crc32: u32,
    #[serde(borrow)]
    entry: &'a RawValue,
}

/// Returns the line for an entry, which is given as JSON, with its newline.
pub fn write(entry: &str) -> serde_json::Result<String> {
    let line = JournalLine {
        version: VERSION,
        crc32: crc32fast::hash(entry.as_bytes()),
        entry: serde_json::from_str(entry)?,
    };
    Ok(serde_json::to_string(&line)? + "\n")
}

/// Returns the entry as JSON, and its cursor.
pub fn read(line: &[u8]) -> Result<(JournalCursor, &str), Unreadable> {
    #[derive(Deserialize)]
    struct LineVersion {
        version: u32,
    }
    let entry = serde_json::from_slice::<JournalLine>(line)
        .ok()
        .filter(|it| {
            it.version == VERSION && it.crc32 == crc32fast::hash(it.entry.get().as_bytes())
        });
    let entry = entry.map(|line| line.entry.get());
    let read = entry.and_then(|entry| Some((serde_json::from_str(entry).ok()?, entry)));
    read.ok_or_else(|| match serde_json::from_slice(line) {
        Ok(LineVersion { version }) if version > VERSION => Unreadable::Newer(version),
        _ => Unreadable::Damaged,
    })
}
