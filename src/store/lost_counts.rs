//! Handing the count of what was lost at a stop to the next process, which can publish it.
//!
//! The count is in the name of an empty file, `lost.<what>.<count>`, since a full file system
//! usually has room for that.

use std::path::Path;

use super::directory::Directory;
use super::fallback::Fallback;

/// Does nothing if there is no place for it. The log has the count in any case.
pub fn leave(folder: Option<&Path>, fallback: &Fallback, what: &str, count: u64) {
    let create = |directory: &Directory| directory.create(&name(what, count)).map(drop);
    let in_folder = |folder| Directory::open(folder).and_then(|d| create(&d)).is_ok();
    if count > 0 && !folder.is_some_and(in_folder) {
        _ = fallback.with(create);
    }
}

/// Adds up the counts that were left, and removes them.
pub fn take(folder: Option<&Path>, fallback: &Fallback, what: &str) -> u64 {
    let counts = |directory: &Directory| {
        let names = directory.names().into_iter();
        Vec::from_iter(names.filter_map(|found| {
            let count = found.rsplit_once('.')?.1.parse().ok()?;
            (found == name(what, count)).then_some(count)
        }))
    };
    let mut total = 0_u64;
    if let Some(directory) = folder.and_then(|folder| Directory::open(folder).ok()) {
        for count in counts(&directory) {
            _ = directory.remove(&name(what, count));
            total = total.saturating_add(count);
        }
    }
    for count in fallback.existing().flat_map(|(_, d)| counts(&d)) {
        fallback.remove(&name(what, count));
        total = total.saturating_add(count);
    }
    total
}

fn name(what: &str, count: u64) -> String {
    format!("lost.{what}.{count}")
}
