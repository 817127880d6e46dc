//! How often a job's CPUs are interrupted for their counters, and that the figures stay right. The
//! counters are simulated, and are those of AMD's processors, which have the most.

use std::sync::Arc;

use jobwatt::internals::{Micros, PermitPool, ProbeConfig, SamplingMode};

use crate::support::assert_near;
use crate::support::fake_perf::{FakePerf, MSR, MSR_EVENTS, POWER_CORE};
use crate::support::in_process::InProcessExporter;
use crate::support::scrape::Scrape;
use crate::support::tree::{INTEL_RANGE, SCOPE, Tree};

const SECONDS: f64 = 5.0;

/// A job's id, how busy it keeps its CPU, the gigahertz, and the core's watts while it is busy.
type Load = (u32, f64, f64, f64);
const STEADY: [Load; 2] = [(1, 1.0, 3.0, 12.0), (2, 1.0, 2.0, 4.0)];

/// Two CPUs, each of which runs one job.
struct Node {
    tree: Tree,
    perf: FakePerf,
    exporter: InProcessExporter,
    busy: [f64; 2],
    job_seconds: [f64; 4],
    joules: f64,
}

impl Node {
    fn start(mode: SamplingMode, isolated_file: Option<&str>) -> Self {
        let (tree, perf) = (Tree::new(1, 2), FakePerf::default());
        tree.add_pmu("msr", MSR, &MSR_EVENTS, None);
        let unit = Some((0.5_f64.powi(32), "0-1"));
        tree.add_pmu("power_core", POWER_CORE, &[("energy-core", 1)], unit);
        tree.add_zone("intel-rapl:0", "package-0", INTEL_RANGE, 0);
        tree.set_cpu_stat(SCOPE, 0.0);
        if let Some(file) = isolated_file {
            tree.write(&format!("sys/devices/system/cpu/{file}"), 1);
        }
        let config = ProbeConfig {
            perf: Arc::new(perf.clone()),
            mode,
            ..tree.probe_config()
        };
        let mut exporter = InProcessExporter::start(&config, Default::default(), Micros(0));
        exporter.has_own_wall_clock = true;
        Self {
            tree,
            perf,
            exporter,
            busy: [0.0; 2],
            job_seconds: [0.0; 4],
            joules: 0.0,
        }
    }

    fn run(&mut self, samples: usize, loads: [Load; 2]) -> Scrape {
        for _ in 0..samples {
            self.perf.pass(SECONDS);
            for (cpu, (job, busy, gigahertz, watts)) in loads.into_iter().enumerate() {
                let (step, seconds) = (format!("{SCOPE}/job_{job}/step_0"), busy * SECONDS);
                (self.perf).run(&self.tree.path(&step), cpu as u32, seconds, gigahertz);
                self.perf.draw(POWER_CORE, 1, cpu as u32, watts * seconds);
                self.joules += watts * seconds;
                self.busy[cpu] += seconds;
                self.job_seconds[job as usize] += seconds;
                for cgroup in [format!("{SCOPE}/job_{job}"), step] {
                    (self.tree).write(&format!("{cgroup}/cpuset.cpus.effective"), cpu);
                    (self.tree).set_cpu_stat(&cgroup, self.job_seconds[job as usize]);
                }
            }
            self.tree.set_cpu_stat(SCOPE, self.busy.iter().sum());
            (self.tree).set_energy("intel-rapl:0", (self.joules * 1e6) as u64);
            (self.tree).set_busy_ticks(&self.busy.map(|it| (it * 100.0).round() as u64));
            self.exporter.pass(SECONDS);
        }
        self.exporter.scrape()
    }
}

#[track_caller]
fn assert_job(scrape: &Scrape, job: u32, gigahertz: f64, watts: f64) {
    let of_job = |name| scrape.sum(&format!("{name} job={job}"));
    assert_near(of_job("step_cpu_frequency_hertz") / 1e9, gigahertz, 1e-3);
    assert_near(of_job("job_power_watts"), watts, 0.01);
}

#[test]
fn a_steady_cpu_is_interrupted_once_in_ten_seconds_and_its_figures_stay_right() {
    let mut node = Node::start(SamplingMode::Adaptive, None);
    node.run(12, STEADY);
    node.perf.take_interrupts(1);
    for _ in 0..60 {
        let scrape = node.run(1, STEADY);
        assert_job(&scrape, 1, 3.0, 12.0);
        assert_job(&scrape, 2, 2.0, 4.0);
    }
    assert_eq!(node.perf.take_interrupts(1), 30);
}

#[test]
fn a_chosen_interval_reads_every_counter_at_every_sample() {
    let mut node = Node::start(SamplingMode::Fixed(Micros::from_secs(5)), None);
    node.run(12, STEADY);
    node.perf.take_interrupts(1);
    assert_job(&node.run(10, STEADY), 2, 2.0, 4.0);
    assert_eq!(node.perf.take_interrupts(1), 30);
}

#[test]
fn a_change_of_load_is_followed_at_once_and_one_of_clock_rate_alone_within_half_a_minute() {
    let mut node = Node::start(SamplingMode::Adaptive, None);
    node.run(13, STEADY);
    // The gauges cover two samples, and the first after the change cannot be read apart.
    let scrape = node.run(3, [STEADY[0], (2, 0.5, 2.5, 6.0)]);
    assert_job(&scrape, 2, 2.5, 3.0);

    node.run(14, [STEADY[0], (2, 0.5, 2.5, 6.0)]);
    let scrape = node.run(6 + 2, [(1, 1.0, 2.2, 7.0), (2, 0.5, 2.5, 6.0)]);
    assert_job(&scrape, 1, 2.2, 7.0);
}

#[test]
fn a_job_never_gets_the_clock_rate_of_the_one_that_had_its_cpu_before() {
    let mut node = Node::start(SamplingMode::Adaptive, None);
    node.run(14, STEADY);
    node.tree.remove(&format!("{SCOPE}/job_2"));
    node.exporter.update_cgroups(0.0);
    let loads = [STEADY[0], (3, 1.0, 1.2, 2.0)];
    assert_eq!(
        node.run(1, loads).get("job_cpu_frequency_hertz job=3"),
        None
    );
    assert_job(&node.run(2, loads), 3, 1.2, 2.0);
}

#[test]
fn isolated_cpus_are_never_interrupted_and_have_no_clock_rate() {
    let modes = [
        SamplingMode::Adaptive,
        SamplingMode::Fixed(Micros::from_secs(5)),
    ];
    for (file, mode) in ["nohz_full", "isolated"].into_iter().zip(modes) {
        let mut node = Node::start(mode, Some(file));
        let scrape = node.run(20, STEADY);
        assert_eq!(node.perf.take_interrupts(1), 0);
        assert_eq!(scrape.get("job_cpu_frequency_hertz job=2"), None);
        assert_near(scrape.sum("job_cpu_frequency_hertz job=1"), 3e9, 1e6);
        assert_near(scrape.sum("job_cpu_seconds_total job=2"), 100.0, 1e-6);
    }
}

#[test]
fn a_wide_step_whose_load_wobbles_keeps_its_counters_and_stays_steady() {
    const CPUS: usize = 64;
    let (tree, perf) = (Tree::new(1, CPUS), FakePerf::default());
    tree.add_pmu("msr", MSR, &MSR_EVENTS, None);
    tree.add_jobs(1, 1);
    let config = ProbeConfig {
        perf: Arc::new(perf.clone()),
        mode: SamplingMode::Adaptive,
        descriptors: PermitPool::new(1_000),
        ..tree.probe_config()
    };
    let mut exporter = InProcessExporter::start(&config, Default::default(), Micros(0));
    exporter.has_own_wall_clock = true;
    let (step, mut busy) = (format!("{SCOPE}/job_1/step_0"), 0.0);
    for sample in 1..=36 {
        let seconds = SECONDS * [0.96, 0.98][sample % 2];
        busy += seconds;
        perf.pass(SECONDS);
        (0..CPUS).for_each(|cpu| perf.run(&tree.path(&step), cpu as u32, seconds, 3.0));
        for cgroup in [SCOPE, &format!("{SCOPE}/job_1"), &step] {
            tree.set_cpu_stat(cgroup, 1.0 + busy * CPUS as f64);
        }
        tree.set_busy_ticks(&[(busy * 100.0).round() as u64; CPUS]);
        exporter.pass(SECONDS);
        if sample == 12 {
            perf.take_interrupts(1);
        }
    }
    assert_eq!(perf.cgroup_counters(), CPUS);
    // In two minutes, the CPU's counters and the step's are each read four times.
    assert_eq!(perf.take_interrupts(1), 8);
}
