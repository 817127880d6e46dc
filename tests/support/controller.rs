//! Fakes of Slurm's and MUNGE's commands, in a temporary folder. Each runs the script `<name>.sh` in
//! that folder, which a test can rewrite at any time.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::exporter::{PROGRAM, command};
use super::project_file;

pub struct FakeCommands(TempDir);

impl FakeCommands {
    /// At first `scontrol` has no JSON and prints the file `nodes`, `squeue` and `sacct` print nothing, and the others fail.
    /// `scontrol show config` prints the file `config`, in which nothing is private.
    pub fn new(nodes: impl AsRef<[u8]>) -> Self {
        let fake = Self(TempDir::new().unwrap());
        for program in [
            "scontrol", "squeue", "sacct", "sacctmgr", "munge", "unmunge",
        ] {
            symlink(project_file("tests/lab/fake-command"), fake.path(program)).unwrap();
        }
        fake.write("nodes", nodes);
        fake.write(
            "scontrol.sh",
            r#"case "$*" in *--json*) exit 1;; esac; cat nodes"#,
        );
        fake.write("squeue.sh", "");
        fake.write("sacct.sh", "");
        for failing in ["sacctmgr.sh", "munge.sh", "unmunge.sh"] {
            fake.write(failing, "exit 1");
        }
        fake.set_private_data("none");
        fake
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Replaces a file in one step, so that no poll sees half of it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path("new"), content).unwrap();
        fs::rename(self.path("new"), self.path(name)).unwrap();
    }

    pub fn set_private_data(&self, value: &str) {
        self.write(
            "config",
            format!("Configuration data as of 1700000000\nPriorityType            = priority/basic\nPrivateData             = {value}\n\nSlurmctld(primary) at head is UP\n"),
        );
    }

    /// Each line has the fields that jobwatt asks squeue for, with `|` after each.
    pub fn set_jobs(&self, lines: impl AsRef<[u8]>) {
        self.write("jobs", lines);
        self.write(
            "squeue.sh",
            r#"for format; do :; done; rest=${format#%A}; LC_ALL=C sed "s/|/${rest%%\%*}/g" jobs"#,
        );
    }

    /// Returns `jobwatt cluster`, set up to poll these commands every 100 ms.
    pub fn cluster_role(&self) -> Command {
        let mut role = command(PROGRAM);
        role.arg("cluster")
            .env("JOBWATT_SLURM_INTERVAL", "100ms")
            .env("PATH", format!("{}:/usr/bin:/bin", self.0.path().display()));
        role
    }
}
