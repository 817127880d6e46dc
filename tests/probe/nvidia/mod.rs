//! NVIDIA's GPUs, through the real dynamic loader and the library of `tests/nvml`.

mod layouts;
mod processes;
mod superchips;
mod unread;

use std::collections::BTreeMap;

use jobwatt::internals::devices::DeviceProbe;
use jobwatt::internals::guard::ThreadProgress;
use jobwatt::internals::{DeviceReading, GpuState, Limits, Micros, Source, SourceCondition};
use rustix::process::Signal;

use crate::support::assert_near;
use crate::support::command_output::{CommandOutput, number};
use crate::support::devices::LIBRARY;
use crate::support::exporter::{Exporter, PROGRAM, command, command_for, records};
use crate::support::in_process::InProcessExporter;
use crate::support::scrape::Scrape;
use crate::support::tree::{SCOPE, Tree};

const GPU_IS_LOST: &str = "error 15";

/// Each GPU draws 100 W, unless the test sets `watts`.
struct Node {
    tree: Tree,
    in_process: InProcessExporter,
    /// Each GPU's counter. `None` for a GPU whose file the test writes itself.
    millijoules: Vec<Option<u64>>,
    /// How fast each counter rises.
    watts: u64,
}

impl Node {
    fn new(gpus: usize, prepare: impl FnOnce(&Tree)) -> Self {
        let tree = Tree::new(1, 4);
        tree.add_nvidia(gpus);
        prepare(&tree);
        let in_process = InProcessExporter::with(&tree.probe_config_with_devices());
        Self {
            tree,
            in_process,
            millijoules: vec![Some(987_654_321); gpus],
            watts: 100,
        }
    }

    fn after(&mut self, seconds: u32) -> Scrape {
        for _ in 0..seconds {
            for (gpu, energy) in self.millijoules.iter_mut().enumerate() {
                if let Some(energy) = energy {
                    *energy += self.watts * 1_000;
                    self.tree.set_nvml(gpu, "energy", energy);
                }
            }
            self.in_process.pass(1.0);
        }
        self.in_process.scrape()
    }

    fn failure(&self) -> String {
        self.in_process
            .failure(Source::Driver("nvml"))
            .map_or(String::new(), ToString::to_string)
    }
}

/// The probe without a ledger, for looking at its readings.
struct BareProbe {
    probe: DeviceProbe,
    now: Micros,
    readings: Vec<DeviceReading>,
    /// The cause and the remedy. It is empty unless the source fails.
    failure: String,
}

impl BareProbe {
    /// Takes the first sample.
    fn new(tree: &Tree) -> Self {
        let mut config = tree.probe_config_with_devices().devices;
        config.nvml = Some(tree.path(LIBRARY));
        let mut bare = Self {
            probe: DeviceProbe::new(&tree.paths(), &config, tree.probe_config().mode).unwrap(),
            now: Micros::ZERO,
            readings: Vec::new(),
            failure: String::new(),
        };
        bare.pass(1);
        bare
    }

    fn pass(&mut self, seconds: u64) {
        let (progress, mut sources) = (ThreadProgress::default(), Vec::new());
        self.now += Micros::from_secs(seconds);
        self.probe.request(self.now, &progress);
        self.readings =
            (self.probe).collect(self.now, &progress, &mut sources, &mut Limits::default());
        self.failure = match &sources[0].condition {
            SourceCondition::Failing(problem) => problem.to_string(),
            _ => String::new(),
        };
    }

    /// Each reading's name, and whether it has a value.
    fn listed(&self) -> Vec<(&str, bool)> {
        let readings = self.readings.iter();
        Vec::from_iter(readings.map(|reading| (&*reading.name, reading.value.is_some())))
    }

    fn gpu(&self, name: &str) -> &GpuState {
        let reading = self.readings.iter().find(|reading| &*reading.name == name);
        reading.unwrap().gpu.as_ref().unwrap()
    }

    /// The part and the memory of each process on a GPU, in the order of their ids.
    fn users(&self, name: &str) -> Option<Vec<(u32, Option<u64>)>> {
        let users = self.gpu(name).users.as_ref()?;
        Some(Vec::from_iter(
            users.iter().map(|user| (user.part, user.memory)),
        ))
    }

    #[track_caller]
    fn assert_fails_with(&self, words: &str) {
        assert!(self.failure.contains(words), "{:?}", self.failure);
    }
}

/// Lets every GPU's counter move, so that it is not taken to stand still.
fn move_counters(tree: &Tree, gpus: usize, joules: u64) {
    (0..gpus).for_each(|gpu| tree.set_nvml(gpu, "energy", 987_654_321 + joules * 1_000));
}

struct Task {
    pid: u32,
    job: u32,
    step: &'static str,
    gpu: usize,
    /// From when until when, in hundredths of a second.
    computes: std::ops::Range<u32>,
}

/// Time passes in hundredths of a second. The counters move ten times a second, utilisation comes in
/// whole percents with an error of up to three, and nothing starts or ends at a sample.
#[test]
fn two_jobs_on_four_gpus_get_their_true_energy() {
    const IDLE_WATTS: f64 = 60.0;
    const BUSY_WATTS: f64 = 500.0;
    let task = |pid, job, step, gpu, computes| Task {
        pid,
        job,
        step,
        gpu,
        computes,
    };
    let tasks = [
        task(11, 1, "0", 0, 537..14_262),
        task(12, 1, "0", 2, 537..14_262),
        task(13, 1, "1", 0, 15_118..27_741),
        task(14, 1, "1", 2, 15_118..27_741),
        task(21, 2, "0", 1, 3_071..24_433),
        task(22, 2, "0", 2, 3_071..24_433),
    ];
    let job_ends = BTreeMap::from([(1, 28_019), (2, 24_450)]);
    let tree = Tree::new(1, 4);
    tree.add_nvidia(4);
    tree.set_cpu_stat(SCOPE, 0.0);
    let (mut in_process, mut random) = (
        InProcessExporter::with(&tree.probe_config_with_devices()),
        fastrand::Rng::with_seed(10),
    );
    let (mut drawn, mut counted, mut truth) = ([0.0; 4], [0.0; 4], BTreeMap::<u32, f64>::new());
    let (mut holders, mut worked, mut exporter_time) = ([None; 4], BTreeMap::<u32, f64>::new(), 0);
    for now in 1..=30_000_u32 {
        let running = |gpu| {
            tasks
                .iter()
                .filter(move |task| task.gpu == gpu && task.computes.contains(&now))
        };
        for gpu in 0..4 {
            // On the shared one each has phases, and together they never ask for more than there is.
            let busy = |job: u32| match gpu {
                2 => 0.3 + 0.2 * (f64::from(now) / f64::from(230 + 170 * job)).sin(),
                _ => 0.9,
            };
            let all: f64 = running(gpu).map(|task| busy(task.job)).sum();
            let joules = (IDLE_WATTS + BUSY_WATTS * all) / 100.0;
            drawn[gpu] += joules;
            for task in running(gpu) {
                *truth.entry(task.job).or_default() += joules * busy(task.job) / all;
                *worked.entry(task.pid).or_default() += busy(task.job);
                holders[gpu] = Some(task.job);
            }
            if let Some(job) = holders[gpu].filter(|job| all == 0.0 && now < job_ends[job]) {
                *truth.entry(job).or_default() += joules;
            }
        }
        if now % 10 == 3 {
            counted = drawn;
        }
        let mut has_changed = false;
        for Task {
            pid,
            job,
            step,
            computes,
            ..
        } in &tasks
        {
            let cgroup = format!("{SCOPE}/job_{job}/step_{step}");
            if computes.start == now {
                tree.add_task(*pid, *job, step);
            } else if computes.end == now && tree.path(&cgroup).exists() {
                tree.remove(&cgroup);
            } else if job_ends[job] == now && tree.path(&format!("{SCOPE}/job_{job}")).exists() {
                tree.remove(&format!("{SCOPE}/job_{job}"));
            } else {
                continue;
            }
            has_changed = true;
        }
        if has_changed {
            in_process.update_cgroups(
                f64::from(now - std::mem::replace(&mut exporter_time, now)) / 100.0,
            );
        }
        if now % 100 == 0 {
            for (gpu, joules) in counted.iter().enumerate() {
                tree.set_nvml(gpu, "energy", 987_654_321 + (joules * 1e3) as u64);
                tree.set_nvml(
                    gpu,
                    "compute",
                    String::from_iter(running(gpu).map(|task| format!("{} ", task.pid))),
                );
                let mut percent = |pid| (worked[&pid] as u32 + random.u32(0..=6)).saturating_sub(3);
                let samples =
                    running(gpu).map(|task| format!("{} {now} {}\n", task.pid, percent(task.pid)));
                tree.set_nvml(gpu, "utilisation", String::from_iter(samples));
            }
            worked.clear();
            in_process.pass(f64::from(now - std::mem::replace(&mut exporter_time, now)) / 100.0);
        }
    }
    let scrape = in_process.scrape();
    for (job, truth) in truth {
        let ours = scrape.sum(&format!("job_gpu_energy_joules_total job={job}"));
        println!(
            "job {job}: {ours:.0} J of {truth:.0} J, {:+.2}%",
            (ours / truth - 1.0) * 100.0
        );
        assert_near(ours, truth, truth * 0.02);
    }
    assert_near(
        scrape.sum("gpu_energy_joules_total"),
        counted.iter().sum(),
        0.01,
    );
    assert_eq!(
        scrape.microjoules("job_gpu_energy_joules_total")
            + scrape.microjoules("node_gpu_energy_joules_total consumer=unallocated"),
        scrape.microjoules("gpu_energy_joules_total")
    );
    assert_near(scrape.sum("gpu_power_watts gpu=GPU-3"), IDLE_WATTS, 0.01);
    assert_eq!(scrape.sum("source_info source=nvml method=counter"), 1.0);
}

#[test]
fn clients_of_mps_share_a_gpu_or_a_mig_instance_equally() {
    let mut node = Node::new(2, |tree| {
        tree.add_task(1, 1, "0");
        tree.add_task(2, 2, "0");
        tree.add_task(3, 2, "0");
        tree.write("proc/9/cgroup", "0::/system.slice/slurmd.service");
        // The server has all of the utilisation.
        tree.set_nvml(0, "compute", 9);
        tree.set_nvml(0, "utilisation", "9 1 100");
        tree.set_nvml(0, "mps", "1 2 3");
        tree.set_mig(1, 7, &[(0, 0, 7)]);
        tree.set_nvml(1, "mig0/compute", "1 9");
        tree.set_nvml(1, "mig0/mps", "2 3");
    });
    let scrape = node.after(10);
    assert_eq!(node.failure(), "");
    for job in [1, 2] {
        assert_eq!(
            scrape.sum(&format!("step_gpu_energy_joules_total job={job}")),
            1_000.0
        );
    }
    assert_eq!(scrape.get("job_gpu_busy_seconds_total"), None);
}

#[test]
fn a_busy_gpu_without_a_new_sample_keeps_its_split() {
    let mut node = Node::new(1, |tree| {
        tree.add_task(1, 1, "0");
        tree.add_task(2, 2, "0");
        tree.set_nvml(0, "compute", "1");
        tree.set_nvml(0, "graphics", "1 2");
        tree.set_nvml(0, "busy", 80);
        tree.set_nvml(0, "utilisation", "1 5 50\n1 6 70\n2 6 20\n2 7 4294967295");
    });
    let scrape = node.after(4);
    assert_eq!(scrape.sum("job_gpu_power_watts job=1"), 75.0);
    assert_eq!(scrape.sum("job_gpu_busy_seconds_total job=2"), 0.8);
}

#[test]
fn a_gpu_that_drops_off_the_bus_spoils_only_itself() {
    let mut node = Node::new(2, |tree| {
        tree.add_task(1, 1, "0");
        (0..2).for_each(|gpu| tree.set_nvml(gpu, "compute", 1));
    });
    node.after(2);
    node.millijoules[1] = None;
    node.tree.set_nvml(1, "energy", GPU_IS_LOST);
    let scrape = node.after(70);
    assert!(
        node.failure().contains("cannot read GPU-1") && node.failure().contains("Xid"),
        "{}",
        node.failure()
    );
    assert_eq!(scrape.labels("gpu_power_watts", "gpu"), ["GPU-0"]);
    assert_eq!(scrape.get("job_gpu_power_watts"), None);
    assert_eq!(scrape.sum("job_gpu_energy_joules_total"), 7_400.0);
    assert_near(
        scrape.sum("job_unmeasured_seconds_total meter=gpu"),
        70.0,
        0.01,
    );

    node.millijoules[1] = Some(0);
    let scrape = node.after(3);
    assert_eq!(node.failure(), "");
    assert_eq!(scrape.sum("gpu_energy_joules_total gpu=GPU-1"), 400.0);
}

#[test]
fn a_reset_a_leap_and_a_sentinel_each_lose_only_their_own_time() {
    let mut node = Node::new(1, |_| {});
    node.after(2);
    for millijoules in [0, 1 << 40] {
        node.millijoules[0] = Some(millijoules);
        node.after(2);
    }
    node.tree.set_nvml(0, "energy", u64::MAX);
    assert_eq!(node.in_process.after(1.0).sum("source_up source=nvml"), 0.0);
    let scrape = node.after(2);
    assert_eq!(scrape.sum("gpu_energy_joules_total"), 500.0);
    assert_near(scrape.sum("gpu_unmeasured_seconds_total"), 4.0, 0.01);
    assert_eq!(scrape.sum("implausible_readings_total check=power"), 2.0);
}

#[test]
fn an_old_gpu_is_integrated_and_marked() {
    let mut node = Node::new(1, |tree| {
        tree.remove("nvml/gpu0/energy");
        tree.set_nvml(0, "power", 150_000);
    });
    let scrape = node.in_process.after(2.0);
    assert_eq!(scrape.sum("gpu_energy_joules_total"), 300.0);
    assert_eq!(scrape.sum("source_info source=nvml method=integrated"), 1.0);
}

#[test]
fn a_refused_counter_falls_back_on_power_and_without_either_the_job_is_told() {
    const NOT_READY: &str = "error 27";
    let mut node = Node::new(2, |tree| {
        for gpu in 0..2 {
            tree.add_task(gpu as u32 + 1, gpu as u32 + 1, "0");
            tree.set_nvml(gpu, "compute", gpu + 1);
            tree.set_nvml(gpu, "energy", NOT_READY);
        }
        tree.set_nvml(0, "power", 150_000);
    });
    let scrape = node.in_process.after(2.0);
    assert_eq!(scrape.sum("job_gpu_energy_joules_total job=1"), 300.0);
    assert_eq!(scrape.get("job_gpu_energy_joules_total job=2"), None);
    assert_near(
        scrape.sum("job_unmeasured_seconds_total meter=gpu job=2"),
        2.0,
        0.01,
    );
    assert!(node.failure().contains("cannot read GPU-1"));
}

#[test]
fn processes_outside_slurm_and_hidden_ones_are_told_apart() {
    let mut node = Node::new(3, |tree| {
        tree.write(
            "proc/1/cgroup",
            "0::/user.slice/user-0.slice/session-1.scope",
        );
        tree.add_task(3, 7, "0");
        tree.set_nvml(0, "compute", 1);
        tree.set_nvml(1, "compute", 2);
    });
    assert_eq!(
        node.after(1).get("job_unmeasured_seconds_total meter=gpu"),
        None
    );
    assert_eq!(node.failure(), "");
    let scrape = node.after(5);
    // The hidden process may be this job's.
    assert!(scrape.sum("job_unmeasured_seconds_total meter=gpu job=7") > 0.99);
    assert_eq!(scrape.get("job_gpu_energy_joules_total"), None);
    assert!(node.failure().contains("hidepid"));
    for consumer in ["system", "unidentified", "unallocated"] {
        assert_eq!(
            scrape.sum(&format!("node_gpu_energy_joules_total consumer={consumer}")),
            600.0
        );
    }
}

#[test]
fn a_missing_library_is_no_error_and_a_broken_driver_is_tried_again() {
    let tree = Tree::new(1, 2);
    assert_eq!(
        InProcessExporter::new(&tree)
            .scrape()
            .count("source_info source=nvml"),
        0
    );
    let mut config = tree.probe_config_with_devices();
    config.devices.nvml = Some(tree.path(LIBRARY));
    let mut in_process = InProcessExporter::with(&config);
    assert!(
        matches!(&in_process.status(Source::Driver("nvml")).condition, SourceCondition::Absent(why) if why.cause.contains(LIBRARY))
    );

    tree.mkdir("proc/driver/nvidia");
    assert_eq!(in_process.after(1.0).sum("source_up source=nvml"), 0.0);
    assert!(
        in_process
            .failure(Source::Driver("nvml"))
            .unwrap()
            .cause
            .contains("No such file")
    );

    tree.add_nvidia(1);
    tree.write("nvml/count", "error 18");
    in_process.pass(61.0);
    assert!(
        in_process
            .failure(Source::Driver("nvml"))
            .unwrap()
            .remedy
            .contains("Reboot")
    );
    tree.write("nvml/count", 1);
    assert_eq!(in_process.after(61.0).sum("source_up source=nvml"), 1.0);
}

/// It finds the library by its usual name.
fn exporter(tree: &Tree) -> Exporter {
    Exporter::start(
        command_for(tree, PROGRAM)
            .env("LD_LIBRARY_PATH", tree.path("nvml"))
            .arg("--steps.min-age=0s"),
    )
}

#[test]
fn a_driver_that_hangs_stops_nothing_else() {
    let tree = Tree::new(1, 2);
    tree.add_nvidia(1);
    tree.add_jobs(1, 1);
    let mut exporter = exporter(&tree);
    exporter.until_value("source_up source=nvml", 1.0);
    tree.make_hang("nvml/gpu0/energy");
    exporter.until_logged("nvml: reading it hangs", 1);
    tree.set_cpu_stat(&format!("{SCOPE}/job_1"), 1.5);
    let scrape = exporter.until_value("job_cpu_seconds_total", 1.5);
    assert_eq!(
        (
            scrape.sum("source_up source=nvml"),
            scrape.sum("source_up source=cgroup")
        ),
        (0.0, 1.0)
    );
    assert!(exporter.stop().success());
}

#[test]
fn a_job_s_energy_outlasts_a_kill_and_reaches_its_record_and_the_commands() {
    let tree = Tree::new(1, 2);
    tree.add_nvidia(1);
    tree.add_task(1, 7, "0");
    tree.set_nvml(0, "compute", 1);
    tree.set_nvml(0, "energy", 0);
    let first = exporter(&tree);
    first.until_value("gpu_energy_joules_total", 0.0);
    tree.set_nvml(0, "energy", 100_000);
    first.until_value("job_gpu_energy_joules_total", 100.0);
    first.signal(Signal::KILL);
    drop(first);

    // The job goes on paying, though it has left the device.
    tree.set_nvml(0, "compute", "");
    tree.set_nvml(0, "energy", 250_000);
    let second = exporter(&tree);
    second.until_value("step_gpu_energy_joules_total", 250.0);
    assert!(second.get("/").1.contains("<td>250.0 J</td>"));
    tree.remove(&format!("{SCOPE}/job_7"));
    assert_eq!(
        second
            .until_value("job_gpu_power_watts", 0.0)
            .sum("job_gpu_energy_joules_total"),
        250.0
    );
    let records = records(&tree.path("state"));
    assert!(
        records.len() == 2
            && records
                .iter()
                .all(|record| record["gpu"]["energy_joules"] == 250.0)
    );
    for source in [
        format!("--exporter={}", second.url("")),
        format!("--records={}", tree.path("state").display()),
    ] {
        let job = CommandOutput::of(command(PROGRAM).args(["job", "7", "--json", &source])).json(1);
        assert_eq!(number(&job["total"]["energy_joules"]), 250.0);
        assert_eq!(number(&job["steps"][0]["joules_by_domain"]["gpu"]), 250.0);
        assert!(
            job["warnings"]
                .to_string()
                .contains("RAPL measured nothing")
        );
    }
}
