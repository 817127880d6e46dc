//! Sets up a node whose cgroups, processes and `/proc` are real, and whose RAPL meter is simulated,
//! because test machines seldom have one.
//!
//! [`metered_tree`] makes the meter's files, [`SimulatedMeter`] advances them according to the
//! machine's real CPU load, and [`TestCgroups`] makes cgroups that are laid out like Slurm's. Only
//! the last needs root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use jobwatt::internals::clock::UserHz;
use jobwatt::internals::cpu::parse_stat;

use super::exporter::{PROGRAM, Process, command};
use super::tree::{INTEL_RANGE, Tree, replace_file};

/// The power that the simulated socket draws when all its CPUs are idle.
pub const IDLE_WATTS: f64 = 20.0;
/// The power that each fully busy CPU adds to that.
pub const WATTS_PER_BUSY_CPU: f64 = 15.0;
/// The energy counter starts 50 J before the end of its range, so it wraps in a test's first
/// seconds.
const FIRST_READING: u64 = INTEL_RANGE - 50_000_000;
/// The microjoules in one unit of Intel's energy register. The counter goes from its highest value
/// to 0 in one such step.
const HARDWARE_STEP: u64 = 61;

/// Makes a fake `/sys` with one socket that has this machine's CPUs, all at 2.5 GHz, and one RAPL
/// meter. The meter's counter stands still until a [`SimulatedMeter`] drives it.
pub fn metered_tree() -> Tree {
    let cpus = parse_stat(&fs::read_to_string("/proc/stat").unwrap(), UserHz(100)).unwrap();
    let tree = Tree::new(1, cpus.last().unwrap().id as usize + 1);
    for cpu in cpus {
        let file = format!(
            "sys/devices/system/cpu/cpu{}/cpufreq/scaling_cur_freq",
            cpu.id
        );
        tree.write(&file, 2_500_000);
    }
    tree.add_zone("intel-rapl:0", "package-0", INTEL_RANGE, FIRST_READING);
    tree
}

/// Prepares a jobwatt that reads this machine's real `/proc`, the real cgroups under `cgroupfs`,
/// and the fake `/sys` in `tree`. It is told the simulated socket's idle power, and samples
/// every second.
pub fn command_with_real_proc(tree: &Tree, cgroupfs: &Path) -> Command {
    let mut command = command(PROGRAM);
    command.arg("--path.sysfs").arg(tree.path("sys"));
    command.arg("--path.cgroupfs").arg(cgroupfs);
    command.arg("--state.dir").arg(tree.path("state"));
    command.arg(format!("--power.idle=package={IDLE_WATTS}"));
    command
}

/// Like [`command_with_real_proc`], but jobwatt samples as it does by default.
pub fn command_with_default_sampling(tree: &Tree, cgroupfs: &Path) -> Command {
    let mut command = command_with_real_proc(tree, cgroupfs);
    command.env_remove("JOBWATT_SAMPLE_INTERVAL");
    command
}

/// Returns how long each of this machine's CPUs has been busy since boot.
fn busy_seconds() -> Vec<f64> {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    let cpus = parse_stat(&stat, UserHz::of_this_machine()).unwrap();
    cpus.iter().map(|cpu| cpu.busy.unwrap().seconds()).collect()
}

/// A thread that advances the RAPL counter of a [`metered_tree`] every 20 ms, until this value is
/// stopped or dropped.
pub struct SimulatedMeter {
    stop: Arc<AtomicBool>,
    /// The thread returns the microjoules that it has counted.
    writer: Option<JoinHandle<u64>>,
}

impl SimulatedMeter {
    /// Starts a meter that draws [`IDLE_WATTS`], plus [`WATTS_PER_BUSY_CPU`] for each CPU of this
    /// machine that is really busy.
    pub fn drive(tree: &Tree) -> Self {
        let sys_class = tree.path("sys/class");
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let writer = thread::spawn(move || {
            let (began, busy_before, mut drawn_microjoules) = (Instant::now(), busy_seconds(), 0);
            while !stopped.load(Relaxed) {
                thread::sleep(Duration::from_millis(20));
                let busy = busy_seconds().into_iter().zip(&busy_before);
                let busy: f64 = busy.map(|(now, before)| now - before).sum();
                let joules = IDLE_WATTS * began.elapsed().as_secs_f64() + WATTS_PER_BUSY_CPU * busy;
                drawn_microjoules = (joules * 1e6) as u64;
                let reading = (FIRST_READING + drawn_microjoules) % (INTEL_RANGE + HARDWARE_STEP);
                let file = sys_class.join("powercap/intel-rapl:0/energy_uj");
                replace_file(&file, &format!("{}\n", reading.min(INTEL_RANGE)));
            }
            drawn_microjoules
        });
        let writer = Some(writer);
        Self { stop, writer }
    }

    /// Stops the meter, and returns the microjoules drawn since it started. jobwatt should report
    /// exactly that energy.
    pub fn stop(&mut self) -> u64 {
        self.stop.store(true, Relaxed);
        self.writer
            .take()
            .and_then(|writer| writer.join().ok())
            .unwrap_or(0)
    }
}

impl Drop for SimulatedMeter {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A version of Linux's cgroup interface. A machine can have both mounted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CgroupVersion {
    V1,
    V2,
}

/// A real cgroup that belongs to one test, with Slurm's folders inside it. Everything in it is
/// removed when this value is dropped. Methods name a cgroup by its path from the job down, such as
/// `job_1/step_0`.
pub struct TestCgroups {
    /// The test's own cgroup, which jobwatt is given as `--path.cgroupfs`.
    pub top: PathBuf,
    /// The cgroup in which Slurm would make the `job_N` cgroups.
    jobs: PathBuf,
}

impl TestCgroups {
    /// Makes the cgroup, or returns `None` if this machine has not mounted that version of cgroups.
    pub fn make(version: CgroupVersion) -> Option<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let mounts = fs::read_to_string("/proc/mounts").unwrap();
        let mount = mounts.lines().find_map(|line| {
            let fields: Vec<_> = line.split(' ').collect();
            let is_this_version = match version {
                CgroupVersion::V1 => {
                    fields[2] == "cgroup" && fields[3].split(',').any(|o| o == "cpuacct")
                }
                CgroupVersion::V2 => fields[2] == "cgroup2",
            };
            is_this_version.then(|| PathBuf::from(fields[1]))
        })?;
        let name = format!(
            "jobwatt-test-{}-{}",
            std::process::id(),
            COUNT.fetch_add(1, Relaxed)
        );
        let top = mount.join(name);
        let jobs = top.join(match version {
            CgroupVersion::V1 => "slurm/uid_0",
            CgroupVersion::V2 => "system.slice/slurmstepd.scope",
        });
        fs::create_dir_all(&jobs).expect("making cgroups needs root");
        Some(Self { top, jobs })
    }

    /// Makes a cgroup in each version that is mounted, v1 first. Panics if neither is.
    pub fn of_each_version() -> Vec<(CgroupVersion, Self)> {
        let make = |version| Some((version, Self::make(version)?));
        let made: Vec<_> = [CgroupVersion::V1, CgroupVersion::V2]
            .into_iter()
            .filter_map(make)
            .collect();
        assert!(!made.is_empty(), "no cgroup file system is mounted");
        made
    }

    /// Makes a cgroup in v2 if that is mounted, and otherwise in v1.
    pub fn of_newest_version() -> Self {
        Self::of_each_version().pop().unwrap().1
    }

    /// Makes a cgroup and starts a bash script in it. The script's input is a pipe that stays open,
    /// so `read` or `cat` waits without using CPU time until the process is dropped.
    pub fn spawn(&self, cgroup: &str, script: &str) -> Process {
        let path = self.mkdir(cgroup);
        let mut shell = Command::new("bash");
        shell
            .arg("-c")
            .arg(format!("echo $$ >\"$0/cgroup.procs\"; {script}"))
            .arg(&path);
        Process(shell.stdin(Stdio::piped()).spawn().unwrap())
    }

    /// Makes a cgroup and its parents if they do not exist, and returns its absolute path.
    pub fn mkdir(&self, cgroup: &str) -> PathBuf {
        let path = self.jobs.join(cgroup);
        fs::create_dir_all(&path).unwrap();
        path
    }

    /// Makes a cgroup, keeps one CPU busy in it for `seconds`, and then removes it at once. Returns
    /// the CPU seconds that the kernel counted for it.
    pub fn run_step(&self, cgroup: &str, seconds: f64) -> f64 {
        let process = self.spawn(cgroup, "while :; do :; done");
        thread::sleep(Duration::from_secs_f64(seconds));
        drop(process);
        self.remove(cgroup)
    }

    /// Removes a cgroup, waiting for its processes to exit if need be. Returns the CPU seconds that
    /// the kernel counted for it.
    pub fn remove(&self, cgroup: &str) -> f64 {
        let path = self.jobs.join(cgroup);
        let seconds = kernel_cpu_seconds(&path).unwrap();
        super::wait_for("the cgroup to empty", || fs::remove_dir(&path).ok());
        seconds
    }
}

impl Drop for TestCgroups {
    fn drop(&mut self) {
        fn remove(cgroup: &Path) {
            let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
            entries
                .filter(|entry| entry.path().is_dir())
                .for_each(|entry| remove(&entry.path()));
            _ = fs::remove_dir(cgroup);
        }
        remove(&self.top);
    }
}

/// Reads a v1 or v2 cgroup's CPU seconds, or returns `None` if the cgroup is gone. It does not use
/// jobwatt's parsers, because tests check jobwatt against this value.
pub fn kernel_cpu_seconds(cgroup: &Path) -> Option<f64> {
    if let Ok(nanos) = fs::read_to_string(cgroup.join("cpuacct.usage")) {
        return Some(nanos.trim().parse::<f64>().ok()? / 1e9);
    }
    let stat = fs::read_to_string(cgroup.join("cpu.stat")).ok()?;
    let micros = stat.lines().next()?.strip_prefix("usage_usec ")?;
    Some(micros.parse::<f64>().ok()? / 1e6)
}
