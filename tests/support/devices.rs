//! GPUs and whole-node meters on a tree of plain files.

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use jobwatt::internals::Access;
use jobwatt::internals::devices::Choice;

use super::tree::{SCOPE, Tree};
use super::{PATIENCE, project_file};

pub const LIBRARY: &str = "nvml/libnvidia-ml.so.1";

static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (new, built) = (
        folder.path().join("library"),
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("nvml.so"),
    );
    let mut rustc = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"));
    rustc.args([
        "--edition=2024",
        "--crate-type=cdylib",
        "-Cstrip=symbols",
        "-o",
    ]);
    assert!(
        rustc
            .arg(&new)
            .arg(project_file("tests/nvml/library.rs"))
            .status()
            .unwrap()
            .success()
    );
    fs::rename(new, &built).unwrap();
    built
});

impl Tree {
    /// Every sample waits for every device, so that none depends on how busy the machine is.
    pub fn access_to_devices(&self) -> Access {
        let nvml = Some(self.path(LIBRARY)).filter(|library| library.exists());
        Access {
            devices: Choice {
                nvml,
                patience: PATIENCE,
                ..Choice::default()
            },
            ..self.access()
        }
    }

    /// Idle GPUs called `GPU-0` and so on, with a copy of the library of `tests/nvml`.
    pub fn add_nvidia(&self, count: usize) {
        self.mkdir("proc/driver/nvidia");
        self.write("nvml/count", count);
        fs::copy(&*BUILT, self.path(LIBRARY)).unwrap();
        for gpu in 0..count {
            self.set_nvml(gpu, "uuid", format!("GPU-{gpu}"));
            self.set_nvml(gpu, "energy", 987_654_321);
            self.set_nvml(gpu, "limit", 700_000);
            self.set_nvml(gpu, "compute", "");
        }
    }

    pub fn set_nvml(&self, gpu: usize, file: &str, value: impl Display) {
        self.write(&format!("nvml/gpu{gpu}/{file}"), value);
    }

    /// Makes the cgroups too, if they are not there. Returns the step's.
    pub fn add_task(&self, pid: u32, job: u32, step: &str) -> String {
        let (of_job, of_step) = (
            format!("{SCOPE}/job_{job}"),
            format!("{SCOPE}/job_{job}/step_{step}"),
        );
        for cgroup in [SCOPE, &of_job, &of_step] {
            if !self.path(cgroup).join("cpu.stat").exists() {
                self.set_cpu_stat(cgroup, 0.0);
            }
        }
        let path = of_step.trim_start_matches("sys/fs/cgroup");
        self.write(
            &format!("proc/{pid}/cgroup"),
            format!("0::{path}/user/task_0"),
        );
        of_step
    }

    /// Returns the chip's folder, in which `device` is a link.
    pub fn add_chip(&self, number: u32, address: &str, files: &[(&str, &str)]) -> String {
        let (chip, device) = (
            format!("sys/class/hwmon/hwmon{number}"),
            format!("sys/devices/{address}"),
        );
        self.mkdir(&chip);
        self.mkdir(&device);
        symlink(self.path(&device), self.path(&chip).join("device")).unwrap();
        for (file, value) in files {
            self.write(&format!("{chip}/{file}"), value);
        }
        chip
    }
}
