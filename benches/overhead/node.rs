//! Sets up the node on which exporters are measured: real cgroups laid out like Slurm's, a real
//! process in each step, real perf counters, and a RAPL meter that is a plain file.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::Arguments;
use crate::cgroups::JobCgroups;
use crate::support::exporter::{Process, command};
use crate::support::real_node::{CgroupVersion, metered_tree};
use crate::support::tree::{INTEL_RANGE, Tree};

/// A bash script that wakes every second, as a slurmstepd does, without starting a process to do so.
const WAKE_EVERY_SECOND: &str = "while ! read -t 1; do :; done";
/// This one keeps a CPU busy for a few percent of the time, which earns it perf counters.
const WORK: &str = "while ! read -t 0.2; do for ((i = 0; i < 5000; i++)); do :; done; done";
/// The first jobs work in one step, and never end. A small machine has no CPU time for more.
const WORKING_JOBS: usize = 8;
const STEPS: [&str; 3] = ["batch", "0", "1"];
/// This often a job ends and another starts. It is no multiple of the sample interval.
const TURNOVER: Duration = Duration::from_secs(7);
const RAPL_ZONE: &str = "sys/class/powercap/intel-rapl:0";

/// A node with running jobs. Dropping it ends their processes and removes their cgroups.
pub struct Node {
    _turnover: PeriodicThread,
    running: Arc<Mutex<VecDeque<RunningJob>>>,
    _slurmd: Process,
    _file_writer: PeriodicThread,
    pub jobs: usize,
    pub cgroups: Arc<JobCgroups>,
    /// The fake `/sys` with the meter, and jobwatt's state folder.
    pub tree: Tree,
    /// If set, `/proc/stat` is a plain file with this many CPUs. Otherwise it is the machine's own.
    cpus: Option<usize>,
}

struct RunningJob {
    id: usize,
    processes: [Process; 3],
}

impl RunningJob {
    fn start(id: usize, cgroups: &JobCgroups) -> Self {
        let start = |step| {
            let works = id <= WORKING_JOBS && step == "0";
            let script = if works { WORK } else { WAKE_EVERY_SECOND };
            cgroups.spawn(&format!("job_{id}/step_{step}"), id % cpu_count(), script)
        };
        let processes = STEPS.map(start);
        Self { id, processes }
    }

    fn end(self, cgroups: &JobCgroups) {
        for (process, step) in self.processes.into_iter().zip(STEPS).rev() {
            drop(process);
            cgroups.remove(&format!("job_{}/step_{step}", self.id));
        }
        cgroups.remove(&format!("job_{}", self.id));
    }
}

pub fn cpu_count() -> usize {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    stat.lines().filter(|it| it.starts_with("cpu")).count() - 1
}

/// A thread that calls a function at a fixed rate, until this value is dropped. The fields are the
/// flag that stops the thread, and its handle.
pub struct PeriodicThread(Arc<AtomicBool>, Option<JoinHandle<()>>);

impl PeriodicThread {
    /// Calls `work` once in each `period`, with the number of the call, starting at 1.
    pub fn every(period: Duration, mut work: impl FnMut(u32) + Send + 'static) -> Self {
        let (stop, mut due) = (Arc::new(AtomicBool::new(false)), Instant::now());
        let stopped = stop.clone();
        let thread = thread::spawn(move || {
            for round in (1..).take_while(|_| !stopped.load(Relaxed)) {
                work(round);
                // Calls that were held up for long are not made up for.
                due = (due + period).max(Instant::now() - period / 2);
                thread::park_timeout(due.saturating_duration_since(Instant::now()));
            }
        });
        Self(stop, Some(thread))
    }
}

impl Drop for PeriodicThread {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
        self.1.iter().for_each(|it| it.thread().unpark());
        _ = self.1.take().map(JoinHandle::join);
    }
}

impl Node {
    /// Starts `jobs` jobs, or returns `None` if that version of cgroups is not mounted.
    pub fn start(version: CgroupVersion, jobs: usize, cpus: Option<usize>) -> Option<Self> {
        let cgroups = Arc::new(JobCgroups::make(version)?);
        let tree = cpus.map_or_else(metered_tree, |cpus| Tree::new(1, cpus));
        tree.add_zone("intel-rapl:0", "package-0", INTEL_RANGE, 0);
        tree.write(
            &format!("{RAPL_ZONE}/constraint_0_power_limit_uw"),
            250_000_000,
        );
        // Few virtual machines have APERF and MPERF, so the TSC is counted under their names.
        let msr = fs::read_to_string("/sys/bus/event_source/devices/msr/type");
        if let Some(msr) = msr.ok().filter(|_| cpus.is_none()) {
            let events = ["tsc", "aperf", "mperf"].map(|name| (name, 0));
            tree.add_pmu("msr", msr.trim().parse().unwrap(), &events, None);
        }
        // jobwatt looks for a process of this name.
        fs::copy("/bin/cat", tree.path("slurmd")).unwrap();
        let slurmd = Command::new(tree.path("slurmd"))
            .stdin(Stdio::piped())
            .spawn();

        let running = VecDeque::from_iter((1..=jobs).map(|id| RunningJob::start(id, &cgroups)));
        let running = Arc::new(Mutex::new(running));
        let (queue, shared) = (running.clone(), cgroups.clone());
        let turnover = PeriodicThread::every(TURNOVER, move |round| {
            let mut queue = queue.lock().unwrap();
            if let Some(oldest) = queue.remove(WORKING_JOBS) {
                oldest.end(&shared);
                queue.push_back(RunningJob::start(jobs + round as usize, &shared));
            }
        });
        Some(Self {
            _turnover: turnover,
            running,
            _slurmd: Process(slurmd.unwrap()),
            _file_writer: advance_fake_counters(&tree, cpus),
            jobs,
            cgroups,
            tree,
            cpus,
        })
    }

    /// Prepares a jobwatt with its default settings. It deletes any earlier state, so that each
    /// measurement starts afresh.
    pub fn jobwatt(&self, arguments: &Arguments) -> Command {
        _ = fs::remove_dir_all(self.tree.path("state"));
        let mut command = command(&arguments.jobwatt);
        command.env_remove("JOBWATT_SAMPLE_INTERVAL");
        // A machine's own GPUs must not be part of the figures.
        command.env("JOBWATT_GPU_METERS", "off");
        command.arg("--path.sysfs").arg(self.tree.path("sys"));
        command.arg("--path.procfs").arg(self.procfs());
        command.arg("--path.cgroupfs").arg(&self.cgroups.mount);
        command.arg("--state.dir").arg(self.tree.path("state"));
        command
    }

    fn procfs(&self) -> PathBuf {
        self.cpus.map_or("/proc".into(), |_| self.tree.path("proc"))
    }

    /// Opens the files that any exporter has to read: every job's and step's CPU time, `/proc/stat`
    /// and the meter. Jobs neither start nor end until `read` returns.
    pub fn with_counters<T>(&self, read: impl FnOnce(&[File]) -> T) -> T {
        let running = self.running.lock().unwrap();
        let of_job = |&RunningJob { id, .. }: &RunningJob| {
            let steps = STEPS.map(|step| format!("job_{id}/step_{step}"));
            [format!("job_{id}")].into_iter().chain(steps)
        };
        let counters = (running.iter().flat_map(of_job)).map(|it| self.cgroups.counter_of(&it));
        let others = [
            self.procfs().join("stat"),
            self.tree.path(&format!("{RAPL_ZONE}/energy_uj")),
        ];
        read(&Vec::from_iter(
            counters.chain(others).map(|path| File::open(path).unwrap()),
        ))
    }
}

/// Advances the fake meter by 100 W, and the fake `/proc/stat` as if every CPU were busy. The files
/// are overwritten in place, so that a reader that keeps them open sees the new values, as with the
/// kernel's.
fn advance_fake_counters(tree: &Tree, cpus: Option<usize>) -> PeriodicThread {
    let open = |file: &str| File::options().write(true).open(tree.path(file)).unwrap();
    let (energy, stat) = (open(&format!("{RAPL_ZONE}/energy_uj")), open("proc/stat"));
    PeriodicThread::every(Duration::from_millis(250), move |round| {
        let microjoules = u64::from(round) * 25_000_000 % INTEL_RANGE;
        (energy.write_all_at(format!("{microjoules:012}\n").as_bytes(), 0)).unwrap();
        let user = 100_000_000 + round * 25;
        let row = |cpu| format!("cpu{cpu} {user} 1234 567890 12345678 9012 0 3456 0 0 0\n");
        let rows: String = (0..cpus.unwrap_or(0)).map(row).collect();
        stat.write_all_at(rows.as_bytes(), 0).unwrap();
    })
}
