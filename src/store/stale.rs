//! A mark, outside the state folder, that the saved state is older than what was served.
//!
//! Restoring such state would make counters fall. It is needed when the folder is read-only or
//! hangs, and only until a reboot, after which counters start from 0 anyway.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::geteuid;

use super::fallback::Fallback;

pub struct StaleMark {
    paths: [PathBuf; 2],
    is_set: AtomicBool,
}

impl StaleMark {
    pub fn beside(fallback: &Fallback) -> Self {
        let paths = (fallback.paths().each_ref()).map(|path| path.with_extension("stale"));
        let is_set = paths.iter().any(|path| is_ours(path)).into();
        Self { paths, is_set }
    }

    pub fn is_set(&self) -> bool {
        self.is_set.load(Relaxed)
    }

    pub fn set(&self) {
        // Looked for each time, because epilogs often empty that folder.
        for path in self.paths.iter().filter(|path| !is_ours(path)) {
            _ = fs::remove_file(path);
            let made = File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(path);
            self.is_set.fetch_or(made.is_ok(), Relaxed);
        }
    }

    pub fn clear(&self) {
        if self.is_set.swap(false, Relaxed) {
            for path in &self.paths {
                _ = fs::remove_file(path);
            }
        }
    }
}

/// Anyone can write there, so only a file of our own counts.
fn is_ours(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|mark| mark.uid() == geteuid().as_raw())
}
