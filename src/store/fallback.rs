//! A private folder in memory, for what the state folder will not take. It lasts until a reboot.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::process::geteuid;

use super::directory::{Contents, Directory};

/// The packaged service has this folder, and cannot see `/dev/shm`.
const SERVICE_FOLDER: &str = "/run/jobwatt";

#[derive(Clone)]
pub struct Fallback {
    /// The better first.
    paths: [PathBuf; 2],
}

impl Fallback {
    pub fn for_folder(folder: &Path) -> Self {
        let absolute = std::path::absolute(folder).unwrap_or_else(|_| folder.into());
        let tidy: PathBuf = absolute.components().collect();
        Self::for_key(tidy.as_os_str().as_encoded_bytes())
    }

    /// `key` tells this exporter from others of the same user.
    pub fn for_key(key: &[u8]) -> Self {
        let hash = crc32fast::hash(key);
        let shared = Some(Path::new("/dev/shm")).filter(|place| place.is_dir());
        let shared = shared.map_or_else(std::env::temp_dir, PathBuf::from);
        let name = format!("jobwatt-{}-{hash:08x}", geteuid().as_raw());
        let paths = [SERVICE_FOLDER.into(), shared].map(|place| place.join(&name));
        Self { paths }
    }

    pub fn paths(&self) -> &[PathBuf; 2] {
        &self.paths
    }

    pub(super) fn existing(&self) -> impl Iterator<Item = (&Path, Directory)> {
        (self.paths.iter())
            .filter_map(|path| Some((path.as_path(), Directory::open_private(path).ok()?)))
    }

    /// Does `work` in the first place where it succeeds, and returns that place. The folder is
    /// looked for each time, because epilogs often empty `/dev/shm`.
    pub(super) fn with(&self, work: impl Fn(&Directory) -> io::Result<()>) -> io::Result<&Path> {
        let attempt = |path: &Path| {
            // Whatever is there already is judged as it is opened.
            let made = DirBuilder::new().mode(0o700).create(path);
            let usable = made.or_else(|error| match error.kind() {
                io::ErrorKind::AlreadyExists => Ok(()),
                _ => Err(error),
            });
            let done = usable.and_then(|()| work(&Directory::open_private(path)?));
            done.map_err(|error| format!("{path:?}: {error}"))
        };
        let [better, other] = &self.paths;
        let Err(first) = attempt(better) else {
            return Ok(better);
        };
        (attempt(other).map(|()| other.as_path()))
            .map_err(|second| io::Error::other(format!("{first}; {second}")))
    }

    /// Leaves no older copy, whether or not it succeeds.
    pub fn write(&self, name: &str, contents: &impl Contents) -> io::Result<&Path> {
        let written = self.with(|directory| directory.replace(name, contents));
        self.remove_except(name, written.as_ref().ok().copied());
        written
    }

    /// The newest copy, and the folder that holds it.
    pub fn read(&self, name: &str) -> Option<(&Path, File)> {
        let copies = (self.existing()).filter_map(|(path, d)| Some((path, d.read(name).ok()?)));
        copies.max_by_key(|(_, file)| file.metadata().and_then(|file| file.modified()).ok())
    }

    pub fn remove(&self, name: &str) {
        self.remove_except(name, None);
    }

    fn remove_except(&self, name: &str, spared: Option<&Path>) {
        for (path, directory) in self.existing().filter(|&(path, _)| Some(path) != spared) {
            _ = directory.remove(name);
            // It fails while the folder holds anything else.
            _ = fs::remove_dir(path);
        }
    }
}
