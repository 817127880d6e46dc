//! Makes real cgroups for jobs as Slurm does, with a cpuset and a memory controller wherever the
//! machine offers them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::support::exporter::Process;
use crate::support::real_node::{CgroupVersion, TestCgroups};
use crate::support::wait_for;

const V1_MOUNT: &str = "/sys/fs/cgroup";
const V1_CONTROLLERS: [&str; 4] = ["cpuset", "freezer", "memory", "cpuacct"];

/// Methods name a cgroup by its path from the job down, such as `job_1/step_0`.
pub struct JobCgroups {
    pub version: CgroupVersion,
    /// What an exporter is given as the place where cgroups are mounted.
    pub mount: PathBuf,
    /// For each hierarchy, the benchmark's own cgroup. The last one counts CPU time.
    tops: Vec<PathBuf>,
    _of_cpu_time: TestCgroups,
}

/// Removes a cgroup and those in it, once their processes have exited.
fn remove_tree(cgroup: &Path) {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    let children = entries.map(|it| it.path()).filter(|path| path.is_dir());
    children.for_each(|child| remove_tree(&child));
    wait_for("a cgroup to empty", || {
        (fs::remove_dir(cgroup).is_ok() || !cgroup.exists()).then_some(())
    });
}

impl JobCgroups {
    /// Returns `None` if that version of cgroups is not mounted.
    pub fn make(version: CgroupVersion) -> Option<Self> {
        let own = TestCgroups::make(version)?;
        let in_hierarchy = |name| {
            Path::new(V1_MOUNT)
                .join(name)
                .join(own.top.file_name().unwrap())
        };
        let (mount, tops) = match version {
            CgroupVersion::V1 => (V1_MOUNT.into(), V1_CONTROLLERS.map(in_hierarchy).into()),
            CgroupVersion::V2 => (own.top.clone(), vec![own.top.clone()]),
        };
        Some(Self {
            version,
            mount,
            tops,
            _of_cpu_time: own,
        })
    }

    fn below_top(&self, cgroup: &str) -> PathBuf {
        Path::new(match self.version {
            CgroupVersion::V1 => "slurm/uid_0",
            CgroupVersion::V2 => "system.slice/slurmstepd.scope",
        })
        .join(cgroup)
    }

    /// Whether jobs get cpusets. Cgroup v2 has none while cgroup v1 holds that controller.
    pub fn confines_jobs(&self) -> bool {
        let controllers = fs::read_to_string(self.tops[0].join("cgroup.controllers"));
        controllers.map_or(true, |names| names.contains("cpuset"))
    }

    /// Makes the cgroups down to a task's, gives those of the job the CPU `cpu`, and starts a bash
    /// script there. Its input is a pipe that stays open, so `read` waits.
    pub fn spawn(&self, step: &str, cpu: usize, script: &str) -> Process {
        let task = match self.version {
            CgroupVersion::V1 => self.below_top(step).join("task_0"),
            CgroupVersion::V2 => self.below_top(step).join("user/task_0"),
        };
        for top in &self.tops {
            let mut path = top.clone();
            self.make_one(&path, None);
            for (depth, name) in task.iter().enumerate() {
                // These fail where the controller is missing, as they would for Slurm.
                for controller in ["+cpuset", "+memory"] {
                    _ = fs::write(path.join("cgroup.subtree_control"), controller);
                }
                path.push(name);
                self.make_one(&path, (depth >= 2).then_some(cpu));
            }
        }
        let mut shell = Command::new("taskset");
        shell.args(["-c", &cpu.to_string(), "bash", "-c"]);
        shell.arg(format!(
            "for it; do echo $$ >\"$it/cgroup.procs\"; done; {script}"
        ));
        shell
            .arg("bash")
            .args(self.tops.iter().map(|top| top.join(&task)));
        Process(
            shell
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    /// A cgroup without a `cpu` gets its parent's CPUs.
    fn make_one(&self, path: &Path, cpu: Option<usize>) {
        if fs::create_dir(path).is_err() || !path.join("cpuset.cpus").exists() {
            return;
        }
        let of_parent = |file| fs::read_to_string(path.with_file_name(file)).unwrap_or_default();
        let cpus = cpu.map_or(of_parent("cpuset.cpus"), |cpu| cpu.to_string());
        fs::write(path.join("cpuset.cpus"), cpus).unwrap();
        fs::write(path.join("cpuset.mems"), of_parent("cpuset.mems")).unwrap();
    }

    pub fn remove(&self, cgroup: &str) {
        for top in self.tops.iter().rev() {
            remove_tree(&top.join(self.below_top(cgroup)));
        }
    }

    /// The file that holds a cgroup's CPU time.
    pub fn counter_of(&self, cgroup: &str) -> PathBuf {
        let directory = self.tops.last().unwrap().join(self.below_top(cgroup));
        directory.join(match self.version {
            CgroupVersion::V1 => "cpuacct.usage",
            CgroupVersion::V2 => "cpu.stat",
        })
    }
}

impl Drop for JobCgroups {
    fn drop(&mut self) {
        self.tops.iter().for_each(|top| remove_tree(top));
    }
}
