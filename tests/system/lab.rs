//! Runs a throw-away Slurm cluster on this machine, through the script `tests/lab/slurm-lab`. It
//! needs root. Only one cluster can be up at a time, because each uses the same ports and cgroups.
//!
//! The node `lab1` is this machine and runs jobs. The nodes `ghost[1-4]` and `sleepy[1-4]` have no
//! slurmd, and only the second group is under Slurm's power saving.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::succeed;
use crate::support::project_file;

/// A running Slurm cluster, and the temporary folder with its files. Dropping it cancels its jobs
/// and stops its daemons.
pub struct Lab(TempDir);

impl Lab {
    /// Starts the cluster and waits until `lab1` can run jobs. `settings` are environment variables
    /// for `tests/lab/slurm-lab`, whose opening comment lists them.
    pub fn up(settings: &[(&str, &str)]) -> Self {
        Self::up_in(&std::env::temp_dir(), settings)
    }

    /// Like [`Self::up`], with the cluster's folder inside `parent`.
    pub fn up_in(parent: &Path, settings: &[(&str, &str)]) -> Self {
        let lab = Self(TempDir::new_in(parent).unwrap());
        succeed(lab.script("up").envs(settings.iter().copied()));
        lab
    }

    /// Returns the path of the cluster's slurm.conf.
    pub fn slurm_conf(&self) -> PathBuf {
        self.0.path().join("etc/slurm.conf")
    }

    pub fn munge_socket(&self) -> PathBuf {
        self.0.path().join("run/munge.sock")
    }

    pub fn stop_slurmdbd(&self) {
        succeed(&mut self.script("stop-dbd"));
    }

    fn script(&self, action: &str) -> Command {
        let mut script = Command::new(project_file("tests/lab/slurm-lab"));
        script.arg(action).arg(self.0.path());
        script
    }

    /// Returns the folder in which Slurm's commands and jobs run. Every user can write to it.
    pub fn work_folder(&self) -> PathBuf {
        self.0.path().join("work")
    }

    /// Prepares a command, such as `sbatch`, that talks to this cluster and runs in its work
    /// folder.
    pub fn client(&self, program: &str) -> Command {
        let mut client = Command::new(program);
        client
            .env("SLURM_CONF", self.slurm_conf())
            .current_dir(self.work_folder());
        client
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        _ = self.script("down").status();
    }
}
