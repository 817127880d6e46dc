//! Finds the entries that follow a cursor, in the files and then among those that wait in memory.

use std::io;

use serde::Serialize;
use serde_json::value::RawValue;

use super::entry::{JournalCursor, JournalPage};
use super::files::JournalSegment;
use super::saved::EntryText;
use super::{Journal, JournalState};
use crate::model::Problem;
use crate::store::lock::lock;

/// What a page may take beside its entries.
const ENVELOPE: usize = 64;

/// A [`JournalPage`] whose entries are JSON already.
#[derive(Default)]
pub struct EncodedPage {
    entries: Vec<EntryText>,
    pub more: bool,
    /// The bytes that were read or copied for it.
    spent: usize,
}

impl EncodedPage {
    pub fn last(&self) -> Option<JournalCursor> {
        self.entries.last().map(|entry| entry.cursor)
    }

    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        #[derive(Serialize)]
        struct RawPage<'a> {
            version: u32,
            entries: Vec<&'a RawValue>,
            more: bool,
        }
        let entries = self.entries.iter().map(|it| serde_json::from_str(&it.json));
        serde_json::to_vec(&RawPage {
            version: JournalPage::VERSION,
            entries: entries.collect::<Result<_, _>>()?,
            more: self.more,
        })
    }

    /// Returns false, and ends the page, if it has no room for this many bytes.
    fn spend(&mut self, bytes: usize) -> bool {
        self.spent += bytes;
        self.more = self.spent > JournalPage::MAX_BYTES - ENVELOPE;
        !self.more
    }
}

/// The sequence number up to which the entries with the id of `entry` are behind the cursor
/// `after`.
fn taken_through(after: Option<JournalCursor>, entry: JournalCursor) -> u64 {
    (after.filter(|after| after.journal == entry.journal)).map_or(0, |after| after.sequence)
}

/// The last of `cursors` that `after` has reached under its id, or else the first with that id.
fn place_of(
    after: JournalCursor,
    mut cursors: impl DoubleEndedIterator<Item = JournalCursor> + ExactSizeIterator + Clone,
) -> Option<usize> {
    let reached = cursors.clone().rposition(|it| after.has_reached(it));
    reached.or_else(|| cursors.position(|it| it.journal == after.journal))
}

impl JournalState {
    /// The first segment that may have an entry after the cursor.
    fn segment_after(&self, after: Option<JournalCursor>) -> Option<JournalSegment> {
        let mut start = 0;
        if let Some(after) = after {
            let mut waiting = self.saved.waiting.iter().map(|entry| entry.cursor);
            if waiting.clone().any(|it| after.has_reached(it)) {
                return None;
            }
            start = match place_of(after, self.segments.iter().map(|it| it.first)) {
                Some(index) => index,
                None if after.journal == self.saved.last.journal => return None,
                None if waiting.any(|it| it.journal == after.journal) => return None,
                None => 0,
            };
        }
        let has_more = |it: &&JournalSegment| {
            (it.last).is_none_or(|last| last > taken_through(after, it.first))
        };
        self.segments[start..].iter().find(has_more).copied()
    }

    fn add_waiting_after(&self, after: Option<JournalCursor>, page: &mut EncodedPage) {
        let cursors = self.saved.waiting.iter().map(|entry| entry.cursor);
        let start = after.and_then(|after| place_of(after, cursors));
        let released = self.released().skip(start.unwrap_or(0));
        for entry in released.filter(|it| it.cursor.sequence > taken_through(after, it.cursor)) {
            if !page.spend(entry.json.len() + 1) {
                return;
            }
            page.entries.push(entry.clone());
        }
    }
}

impl Journal {
    /// The entries after the cursor, if no file has to be read for them. It never blocks for long.
    pub fn page_from_memory(&self, after: Option<JournalCursor>) -> Option<EncodedPage> {
        let (state, mut page) = (lock(&self.state), EncodedPage::default());
        state.segment_after(after).is_none().then(|| {
            state.add_waiting_after(after, &mut page);
            page
        })
    }

    /// The entries after the cursor. It reads at most a page's worth from the disk, and hangs if
    /// the disk does.
    pub fn page(&self, after: Option<JournalCursor>) -> Result<EncodedPage, Problem> {
        let mut page = EncodedPage::default();
        let problem = self.fill(after, &mut page).err().map(|error| {
            Problem::new(
                format_args!("cannot read {error}"),
                "Repair the file, or remove it and lose its entries. No later entry can be collected until then.",
            )
        });
        lock(&self.state).read_problem.clone_from(&problem);
        problem.map_or(Ok(page), Err)
    }

    fn fill(&self, first: Option<JournalCursor>, page: &mut EncodedPage) -> io::Result<()> {
        loop {
            let (state, after) = (lock(&self.state), page.last().or(first));
            let Some(segment) = state.segment_after(after) else {
                state.add_waiting_after(after, page);
                return Ok(());
            };
            drop(state);
            if !page.spend(segment.bytes_to_read() as usize) {
                return Ok(());
            }
            let taken = taken_through(after, segment.first);
            let entries = self.read_segment(segment)?.into_iter();
            (page.entries).extend(entries.filter(|entry| entry.cursor.sequence > taken));
        }
    }

    /// Also notes how the segment ends, so that one with nothing to give is not read again.
    pub(super) fn read_segment(&self, listed: JournalSegment) -> io::Result<Vec<EntryText>> {
        let mut read = listed;
        let entries = self.files.as_ref().map(|files| files.read(&mut read));
        let entries = entries.transpose()?.unwrap_or_default();
        // If it has been appended to meanwhile, what was found is out of date.
        if let Some(segment) = (lock(&self.state).segments.iter_mut()).find(|it| **it == listed) {
            *segment = read;
        }
        Ok(entries)
    }
}
