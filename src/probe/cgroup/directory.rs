//! Cgroup directories: listing them, telling them apart, and keeping a list of them in step.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use super::watch::Changes;
use crate::model::{CgroupKey, Micros, Moment, UnixMicros};
use crate::probe::file::{ReadError, optional};

/// Names and inode numbers. Links are not followed: `cpuacct` often is one to `cpu,cpuacct`.
fn subdirectories(path: &Path) -> Result<Vec<(String, u64)>, ReadError> {
    let mut found = Vec::new();
    for entry in fs::read_dir(path).map_err(|error| ReadError::new(path, error))? {
        let entry = entry.map_err(|error| ReadError::new(path, error))?;
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            let name = entry.file_name().into_string().ok();
            found.extend(name.map(|name| (name, entry.ino())));
        }
    }
    Ok(found)
}

/// As [`subdirectories`], but a directory that has gone is empty.
pub fn remaining_subdirectories(path: &Path) -> Result<Vec<(String, u64)>, ReadError> {
    Ok(optional(subdirectories(path))?.unwrap_or_default())
}

#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub key: CgroupKey,
    /// No earlier than the truth: the kernel forgets a cgroup's times under memory pressure.
    pub born: Micros,
}

impl Identity {
    pub fn of(path: &Path, now: Moment) -> Result<Self, ReadError> {
        let metadata = fs::metadata(path).map_err(|error| ReadError::new(path, error))?;
        let modified = metadata
            .modified()
            .ok()
            .and_then(|t| t.min(SystemTime::now()).duration_since(UNIX_EPOCH).ok());
        // A pass that hung finds directories that were made long after its `now`.
        let made = modified.map_or(now.wall, |at| UnixMicros(Micros::from(at).0));
        Ok(Self {
            key: key(path, &metadata),
            born: now.boot + made.since(now.wall) - now.wall.since(made),
        })
    }

    /// For a directory that came and went before it could be looked at.
    pub fn imagined(path: &Path, now: Moment) -> Self {
        let name = path.as_os_str().as_encoded_bytes();
        Self {
            key: hash(&[name, &now.boot.0.to_le_bytes()]),
            born: now.boot,
        }
    }

    /// Only a definite answer counts: any other error leaves it where it was.
    pub fn has_gone(self, path: &Path) -> bool {
        match fs::metadata(path) {
            Ok(metadata) => key(path, &metadata) != self.key,
            Err(error) => ReadError::new(path, error).is_gone(),
        }
    }
}

/// Old kernels and plain file systems reuse inode numbers, so the name and birth time go in too.
fn key(path: &Path, metadata: &Metadata) -> CgroupKey {
    let birth = metadata
        .created()
        .ok()
        .and_then(|t| t.duration_since(UNIX_EPOCH).ok());
    hash(&[
        path.file_name().unwrap_or_default().as_encoded_bytes(),
        &metadata.ino().to_le_bytes(),
        &birth.unwrap_or_default().as_nanos().to_le_bytes(),
    ])
}

/// FNV-1a. Keys are saved, so this must never change, and the standard hasher may.
fn hash(parts: &[&[u8]]) -> CgroupKey {
    let bytes = parts.iter().copied().flatten();
    CgroupKey(bytes.fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    }))
}

/// How a child came to be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sighting {
    /// By a listing alone.
    Listed,
    /// By an event, so it is new.
    Made,
    /// By an event, but it has gone already.
    Passed,
}

/// The job or step directories under one parent, by their path from it.
pub struct Children<T> {
    /// Boxed, because a tree's node has room for eleven and most jobs have three steps.
    live: BTreeMap<String, (u64, Box<T>)>,
    /// To be reported once more.
    pub gone: Vec<T>,
    /// Events since the last listing.
    changes: Changes,
    /// Those that went in this pass and in the one before. Their events may be yet to come.
    departed: [Vec<String>; 2],
    pub is_stale: bool,
}

impl<T> Default for Children<T> {
    fn default() -> Self {
        Self {
            live: BTreeMap::new(),
            gone: Vec::new(),
            changes: Changes::default(),
            departed: Default::default(),
            is_stale: true,
        }
    }
}

impl<T> Children<T> {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &T> {
        self.live.values().map(|(_, child)| &**child)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.live.values_mut().map(|(_, child)| &mut **child)
    }

    /// `prefix` is the path from the parent to the watched directory.
    pub fn hear(&mut self, changes: Option<Changes>, prefix: &str) {
        let Some(Changes { made, removed }) = changes else {
            return;
        };
        let path = |name| format!("{prefix}{name}");
        self.changes.made.extend(made.into_iter().map(path));
        self.changes.removed.extend(removed.into_iter().map(path));
        self.is_stale = true;
    }

    pub fn retire(&mut self, mut has_gone: impl FnMut(&str, u64, &T) -> bool) {
        let gone = (self.live).extract_if(.., |name, (inode, child)| has_gone(name, *inode, child));
        for (name, (_, child)) in gone {
            self.departed[0].push(name);
            self.gone.push(*child);
        }
    }

    /// Brings the list in step with a listing. `open` declines what is not a job or step.
    pub fn sync(
        &mut self,
        listing: Vec<(String, u64)>,
        has_gone: impl Fn(&T) -> bool,
        mut open: impl FnMut(&str, Sighting) -> Option<T>,
    ) {
        let listing = BTreeMap::from_iter(listing);
        let Changes {
            mut made,
            mut removed,
        } = std::mem::take(&mut self.changes);
        made.sort_unstable();
        made.dedup();
        removed.sort_unstable();
        self.retire(|name, inode, child| {
            let maybe_replaced = removed.binary_search_by(|r| r.as_str().cmp(name)).is_ok();
            listing.get(name) != Some(&inode) || (maybe_replaced && has_gone(child))
        });

        for name in made.iter().filter(|&name| !listing.contains_key(name)) {
            if !self.departed.iter().any(|names| names.contains(name)) {
                self.gone.extend(open(name, Sighting::Passed));
            }
        }
        for (name, inode) in listing {
            if !self.live.contains_key(&name) {
                let sighting = made
                    .binary_search(&name)
                    .map_or(Sighting::Listed, |_| Sighting::Made);
                self.live
                    .extend(open(&name, sighting).map(|child| (name, (inode, Box::new(child)))));
            }
        }
        self.is_stale = false;
    }

    /// Ends a pass.
    pub fn forget_gone(&mut self) {
        self.gone.clear();
        self.departed = [Vec::new(), std::mem::take(&mut self.departed[0])];
    }
}
