//! A throw-away Slurm on this machine. Only one can be up at a time.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::succeed;
use crate::support::project_file;

pub struct Lab(TempDir);

impl Lab {
    /// `tests/lab/slurm-lab` lists the settings.
    pub fn up(settings: &[(&str, &str)]) -> Self {
        Self::up_in(&std::env::temp_dir(), settings)
    }

    pub fn up_in(parent: &Path, settings: &[(&str, &str)]) -> Self {
        let lab = Self(TempDir::new_in(parent).unwrap());
        succeed(lab.script("up").envs(settings.iter().copied()));
        lab
    }

    pub fn configuration(&self) -> PathBuf {
        self.0.path().join("etc/slurm.conf")
    }

    fn script(&self, action: &str) -> Command {
        let mut script = Command::new(project_file("tests/lab/slurm-lab"));
        script.arg(action).arg(self.0.path());
        script
    }

    pub fn work(&self) -> PathBuf {
        self.0.path().join("work")
    }

    pub fn client(&self, program: &str) -> Command {
        let mut client = Command::new(program);
        client
            .env("SLURM_CONF", self.configuration())
            .current_dir(self.work());
        client
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        _ = self.script("down").status();
    }
}
