//! Whole files in a directory that is held open, so that it cannot be swapped for another meanwhile.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, Mode, OFlags, open, openat, renameat, unlinkat};
use rustix::process::geteuid;

/// Writes a file's contents. It is called again for each place that is tried.
pub trait Contents: Fn(&mut dyn Write) -> io::Result<()> {}

impl<F: Fn(&mut dyn Write) -> io::Result<()>> Contents for F {}

pub struct Directory(File);

impl Directory {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_with(path, OFlags::empty())
    }

    /// For a name that anybody could have taken: it must be no link, and this user's alone.
    pub fn open_private(path: &Path) -> io::Result<Self> {
        let directory = Self::open_with(path, OFlags::NOFOLLOW)?;
        let found = directory.0.metadata()?;
        match found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0 {
            true => Ok(directory),
            false => Err(io::Error::new(
                ErrorKind::PermissionDenied,
                "another user owns it or can enter it",
            )),
        }
    }

    fn open_with(path: &Path, flags: OFlags) -> io::Result<Self> {
        let flags = flags | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(open(path, flags, Mode::empty())?.into()))
    }

    fn file(&self, name: &str, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(openat(&self.0, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    pub fn read(&self, name: &str) -> io::Result<File> {
        self.file(name, OFlags::RDONLY)
    }

    /// The file must not be there yet.
    pub fn create(&self, name: &str) -> io::Result<File> {
        self.file(name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)
    }

    /// After a crash or an error the file is the old one or the new one, never a part.
    pub fn replace(&self, name: &str, contents: &impl Contents) -> io::Result<()> {
        let spare = format!("{name}.spare");
        self.remove(&spare)?;
        let mut file = BufWriter::new(self.create(&spare)?);
        let written = contents(&mut file).and_then(|()| file.flush());
        (written.and_then(|()| self.rename(&spare, name))).inspect_err(|_| _ = self.remove(&spare))
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(renameat(&self.0, from, &self.0, to)?)
    }

    /// Succeeds if the file is not there afterwards.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        match unlinkat(&self.0, name, AtFlags::empty()) {
            Err(rustix::io::Errno::NOENT) => Ok(()),
            removed => Ok(removed?),
        }
    }

    pub fn names(&self) -> Vec<String> {
        let entries = Dir::read_from(&self.0).into_iter().flatten();
        (entries.map_while(Result::ok))
            .filter_map(|entry| entry.file_name().to_str().ok().map(String::from))
            .collect()
    }
}
