//! `PrivateData` from this machine's slurm.conf, for a role that does not ask the controller.

pub mod syntax;

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::model::{PrivateData, Problem, Withheld};
use crate::net::file;
use syntax::Statement;

/// All that exist are read, since `slurmd --conf-server` ignores a file that was left in `/etc`.
const USUAL_PATHS: [&str; 5] = [
    "etc/slurm/slurm.conf",
    "etc/slurm-llnl/slurm.conf",
    "usr/local/etc/slurm.conf",
    "opt/slurm/etc/slurm.conf",
    "run/slurm/conf/slurm.conf",
];
/// Jobs run on while slurmd is stopped, when its link in `/run` may be gone. These count only
/// where they can be seen, since a spool is often closed to other users whether it has a cache or not.
const CONFIGLESS_CACHES: [&str; 3] = [
    "var/spool/slurmd/conf-cache/slurm.conf",
    "var/spool/slurm/d/conf-cache/slurm.conf",
    "var/lib/slurm/slurmd/conf-cache/slurm.conf",
];
const MAX_KIBIBYTES: u64 = 16 << 10;
/// These end files that include each other.
const MAX_DEPTH: usize = 16;
const MAX_FILES: usize = 4_096;

#[derive(Clone, Debug)]
pub enum SlurmConf {
    /// By `SLURM_CONF`. If it is missing, it may be misspelt or hidden by a sandbox.
    Named(PathBuf),
    /// At the usual paths below this folder.
    Under(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setting {
    NoFile,
    /// With the file that hides the most.
    Read(PrivateData, PathBuf),
    Unreadable(Problem),
}

impl Setting {
    /// A node publishes nothing of Slurm's node states, so only `jobs` concerns it.
    pub fn on_a_node(&self) -> Option<Withheld> {
        match self {
            Self::Read(data, path) if data.jobs => {
                Withheld::under(PrivateData::JOBS, format_args!("{path:?}"))
            }
            Self::Read(..) | Self::NoFile => None,
            Self::Unreadable(why) => Some(Withheld::unknown(why)),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stamp {
    Absent,
    /// In a closed folder, or behind a link to what a sandbox hides or is not yet mounted.
    OutOfReach,
    /// Its inode, size and time of change.
    Found(u64, u64, i64, i64),
}

fn stamp(path: &Path) -> Stamp {
    let has_broken_link = || {
        let nearest =
            (path.ancestors()).find_map(|part| Some((part, part.symlink_metadata().ok()?)));
        nearest.is_some_and(|(part, found)| found.is_symlink() && !part.exists())
    };
    match fs::metadata(path) {
        Ok(file) => Stamp::Found(file.ino(), file.size(), file.ctime(), file.ctime_nsec()),
        Err(error) => match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory if !has_broken_link() => Stamp::Absent,
            _ => Stamp::OutOfReach,
        },
    }
}

/// The paths that a reading has looked at. The files may be large and on a shared file system,
/// so they are read again only when they have changed.
#[derive(Default)]
pub struct Seen(Vec<(PathBuf, Stamp)>);

impl Seen {
    pub fn is_unchanged(&self) -> bool {
        self.0.iter().all(|(path, seen)| stamp(path) == *seen)
    }

    fn note(&mut self, path: &Path) -> Stamp {
        let stamp = stamp(path);
        self.0.push((path.into(), stamp));
        stamp
    }

    fn existing(&mut self, root: &Path) -> Vec<PathBuf> {
        let mut usual = USUAL_PATHS.map(|path| root.join(path)).to_vec();
        usual.retain(|path| self.note(path) != Stamp::Absent);
        let mut caches = CONFIGLESS_CACHES.map(|path| root.join(path)).to_vec();
        caches.retain(|path| matches!(self.note(path), Stamp::Found(..)));
        [usual, caches].concat()
    }
}

impl SlurmConf {
    pub fn of_this_machine() -> Self {
        match std::env::var_os("SLURM_CONF").filter(|path| !path.is_empty()) {
            Some(path) => Self::Named(path.into()),
            None => Self::Under("/".into()),
        }
    }

    pub fn read(&self) -> (Setting, Seen) {
        let mut seen = Seen::default();
        let paths = match self {
            Self::Named(path) => vec![path.clone()],
            Self::Under(root) => seen.existing(root),
        };
        let mut setting = Setting::NoFile;
        for path in paths {
            setting = match (Reader::private_data(&path, &mut seen), setting) {
                (Err(problem), _) => return (Setting::Unreadable(problem), seen),
                (Ok(data), Setting::Read(known, first)) if known.union(data) == known => {
                    Setting::Read(known, first)
                }
                (Ok(data), Setting::Read(known, _)) => Setting::Read(known.union(data), path),
                (Ok(data), _) => Setting::Read(data, path),
            };
        }
        (setting, seen)
    }
}

/// One slurm.conf, with the files that it includes.
struct Reader<'a> {
    /// The folder of slurm.conf.
    folder: &'a Path,
    seen: &'a mut Seen,
    cluster_name: String,
    /// `None` until there has been any setting.
    data: Option<PrivateData>,
}

impl Reader<'_> {
    fn private_data(path: &Path, seen: &mut Seen) -> Result<PrivateData, Problem> {
        let mut reader = Reader {
            folder: path.parent().unwrap_or(path),
            seen,
            cluster_name: String::new(),
            data: None,
        };
        reader.file(path, 0)?;
        // Slurm cannot run on such a file, so it has been emptied since Slurm read it.
        reader.data.ok_or_else(|| {
            Problem::new(
                format_args!("{path:?} has no settings in it"),
                "Restore it, or name Slurm's real slurm.conf in SLURM_CONF.",
            )
        })
    }

    fn file(&mut self, path: &Path, depth: usize) -> Result<(), Problem> {
        if depth > MAX_DEPTH || self.seen.0.len() > MAX_FILES {
            return Err(Problem::new(
                format_args!("there is no end to the Include lines that lead to {path:?}"),
                "Check that no file includes itself.",
            ));
        }
        _ = self.seen.note(path);
        let bytes = file::read(path, MAX_KIBIBYTES).map_err(|error| {
            Problem::new(
                format_args!("cannot read {path:?}: {error}"),
                "Let jobwatt's user and sandbox read it, or name another slurm.conf in SLURM_CONF.",
            )
        })?;
        for statement in syntax::statements(&String::from_utf8_lossy(&bytes)) {
            match statement {
                // Slurm expands no wildcard. The releases that run with such a line skip it.
                Statement::Include(name) if name.contains('*') => {}
                Statement::Include(name) => self.include(&name, path, depth + 1)?,
                Statement::Set(key, value) => {
                    let data = self.data.get_or_insert_default();
                    // Of a key that is repeated, the last value holds.
                    match key.as_str() {
                        "privatedata" => *data = PrivateData::parse(&value),
                        "clustername" => self.cluster_name = value.to_lowercase(),
                        _ => {}
                    }
                }
            }
        }
        Ok(())
    }

    /// Slurm 22.05 takes a relative name from the folder of the file that has the line. A file of
    /// that name beside slurm.conf counts too, so that nothing rests on all releases doing so.
    fn include(&mut self, name: &str, from: &Path, depth: usize) -> Result<(), Problem> {
        let name = name.replace("%c", &self.cluster_name);
        let near = from.parent().unwrap_or(from).join(&name);
        let beside_main = self.folder.join(&name);
        if near == beside_main || self.seen.note(&beside_main) == Stamp::Absent {
            return self.file(&near, depth);
        }
        if self.seen.note(&near) == Stamp::Absent {
            return self.file(&beside_main, depth);
        }
        let before = self.data;
        self.file(&near, depth)?;
        let by_near = std::mem::replace(&mut self.data, before);
        self.file(&beside_main, depth)?;
        self.data = (self.data.into_iter().chain(by_near)).reduce(PrivateData::union);
        Ok(())
    }
}
