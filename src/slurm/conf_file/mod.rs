//! Reads Slurm's `PrivateData` setting from this machine's slurm.conf, and where slurmd runs.
//!
//! A jobwatt on a compute node needs this because it never asks the controller. The jobwatt that
//! polls the controller needs it if slurmrestd is too old to report the setting. If several files
//! could be Slurm's, all are read, and whatever any of them hides counts as hidden.

mod includes;
pub(super) mod settings;
pub mod syntax;
mod versions;

use std::path::{Path, PathBuf};

use crate::model::{PrivateData, Problem, Withheld};
use settings::SettingsReader;
pub use versions::CheckedPaths;
use versions::FileVersion;

/// The search does not stop at the first of these that exists, because `slurmd --conf-server`
/// fetches its configuration from the controller, and ignores a file that was left in `/etc`.
const USUAL_PATHS: [&str; 5] = [
    "etc/slurm/slurm.conf",
    "etc/slurm-llnl/slurm.conf",
    "usr/local/etc/slurm.conf",
    "opt/slurm/etc/slurm.conf",
    "run/slurm/conf/slurm.conf",
];
/// Where slurmd keeps the slurm.conf that it fetched from the controller. `/run/slurm/conf` links
/// to it, but may be gone while slurmd is stopped and its jobs run on. A cache whose folder cannot
/// be entered is no error, since slurmd's spool is often closed to other users whether or not it
/// holds a cache.
const CONFIGLESS_CACHES: [&str; 3] = [
    "var/spool/slurmd/conf-cache/slurm.conf",
    "var/spool/slurm/d/conf-cache/slurm.conf",
    "var/lib/slurm/slurmd/conf-cache/slurm.conf",
];

/// Where to look for slurm.conf.
#[derive(Clone, Debug)]
pub enum SlurmConf {
    /// The file that `SLURM_CONF` names. It is an error if this file is missing, because the name
    /// may be misspelt or a sandbox, such as systemd's, may hide the file.
    Named(PathBuf),
    /// The usual paths below this folder, which is `/` except in tests.
    Under(PathBuf),
}

/// What slurm.conf says of `PrivateData`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConfSetting {
    NoFile,
    /// What all the files hide together, and a path to name in messages: that of the last file
    /// which hid something more, or else of the first file.
    Read(PrivateData, PathBuf),
    Unreadable(Problem),
}

impl ConfSetting {
    /// Returns what a compute node's jobwatt must withhold from unauthenticated clients. Those are
    /// HTTP clients without a password or certificate. A node publishes none of Slurm's node
    /// states, so only `PrivateData=jobs` matters. If the setting cannot be read, jobs are
    /// withheld.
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

impl SlurmConf {
    pub fn of_this_machine() -> Self {
        match std::env::var_os("SLURM_CONF").filter(|path| !path.is_empty()) {
            Some(path) => Self::Named(path.into()),
            None => Self::Under("/".into()),
        }
    }

    /// Returns the setting, and the paths that were checked. If any of those changes, read again.
    pub fn read(&self) -> (ConfSetting, CheckedPaths) {
        let mut checked = CheckedPaths::default();
        let paths = self.paths(&mut checked);
        let mut setting = ConfSetting::NoFile;
        for path in paths {
            setting = match (includes::private_data(&path, &mut checked), setting) {
                (Err(problem), _) => return (ConfSetting::Unreadable(problem), checked),
                (Ok(data), ConfSetting::Read(known, first)) if known.union(data) == known => {
                    ConfSetting::Read(known, first)
                }
                (Ok(data), ConfSetting::Read(known, _)) => {
                    ConfSetting::Read(known.union(data), path)
                }
                (Ok(data), _) => ConfSetting::Read(data, path),
            };
        }
        (setting, checked)
    }

    /// Whether `TaskPluginParam` leaves the specialised cores to daemons other than slurmd.
    pub fn keeps_slurmd_off_specialised_cores(&self) -> bool {
        let (mut checked, mut found) = (CheckedPaths::default(), false);
        let names = ["SlurmdOffSpec", "SlurmdSpecOverride"];
        let is_one = |option: &str| names.iter().any(|it| it.eq_ignore_ascii_case(option));
        for path in self.paths(&mut checked) {
            let folder = path.with_file_name("");
            // A file that cannot be read is reported by the code that follows `PrivateData`.
            _ = SettingsReader::new(&folder, &mut checked).read(&path, &mut |line| {
                let options = line.get("taskpluginparam").unwrap_or_default();
                found |= options.split(',').any(is_one);
            });
        }
        found
    }

    fn paths(&self, checked: &mut CheckedPaths) -> Vec<PathBuf> {
        match self {
            Self::Named(path) => vec![path.clone()],
            Self::Under(root) => candidates(root, checked),
        }
    }
}

/// Returns the paths below `root` at which there is, or may be, a slurm.conf.
fn candidates(root: &Path, checked: &mut CheckedPaths) -> Vec<PathBuf> {
    let mut usual = USUAL_PATHS.map(|path| root.join(path)).to_vec();
    usual.retain(|path| checked.check(path) != FileVersion::Absent);
    let mut caches = CONFIGLESS_CACHES.map(|path| root.join(path)).to_vec();
    caches.retain(|path| matches!(checked.check(path), FileVersion::Found { .. }));
    [usual, caches].concat()
}
