//! A small disk that can really be filled, and what a crash leaves of a node's files on it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::wait_for;

/// A tmpfs, which is unmounted when this is dropped.
pub struct SmallDisk(TempDir);

impl SmallDisk {
    pub fn new(size: &str) -> Self {
        let (folder, mut mount) = (TempDir::new().unwrap(), Command::new("mount"));
        mount.args(["-t", "tmpfs", "-o", &format!("size={size}"), "tmpfs"]);
        assert!(mount.arg(folder.path()).status().unwrap().success());
        Self(folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn fill(&self) {
        let mut filler = File::create(self.path("filler")).unwrap();
        let error = io::copy(&mut io::repeat(0), &mut filler).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    pub fn free(&self) {
        fs::remove_file(self.path("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let mut umount = Command::new("umount");
        _ = umount.arg("--lazy").arg(self.0.path()).status();
    }
}

/// The sizes of a journal's files. They only grow, so this is enough to take them back.
#[derive(Clone, Default, PartialEq)]
pub struct JournalSizes(HashMap<PathBuf, u64>);

impl JournalSizes {
    pub fn of(state_folder: &Path) -> Self {
        let files = fs::read_dir(state_folder.join("journal")).into_iter();
        let size = |file: fs::DirEntry| (file.path(), file.metadata().unwrap().len());
        Self(files.flatten().map(Result::unwrap).map(size).collect())
    }

    /// With `is_torn`, a file that has grown keeps the start of its next line. Returns whether any
    /// had grown.
    pub fn restore(&self, state_folder: &Path, is_torn: bool) -> bool {
        let mut has_grown = false;
        for (path, size) in Self::of(state_folder).0 {
            let earlier = self.0.get(&path).copied().unwrap_or(0);
            has_grown |= size > earlier;
            match size.min(earlier + 40 * u64::from(is_torn)) {
                0 => fs::remove_file(path).unwrap(),
                kept => (File::options().write(true).open(path))
                    .and_then(|file| file.set_len(kept))
                    .unwrap(),
            }
        }
        has_grown
    }
}

/// What a power cut leaves in a state folder. The default is nothing, as on a diskless node.
#[derive(Clone, Default)]
pub struct FilesAfterCut {
    pub state: Vec<u8>,
    /// Whether `state.json` is cut short, so that the state is left only in the checkpoint.
    pub is_state_torn: bool,
    pub journal: JournalSizes,
    pub is_journal_torn: bool,
}

impl FilesAfterCut {
    pub fn restore(&self, folder: &Path) {
        wait_for("the checkpoint's thread", || {
            (!folder.join("checkpoint.spare").exists()).then_some(())
        });
        if self.state.is_empty() {
            return fs::remove_dir_all(folder).unwrap();
        }
        let kept = self.state.len() / if self.is_state_torn { 2 } else { 1 };
        fs::write(folder.join("state.json"), &self.state[..kept]).unwrap();
        fs::write(folder.join("checkpoint.json"), &self.state).unwrap();
        self.journal.restore(folder, self.is_journal_torn);
    }
}
