//! Measures what an exporter takes from a job that computes without a pause, and how often it calls
//! NVIDIA's library.
//!
//! The job is a loop of fixed work on the machine's last CPU. It times each round, and a round that
//! takes much longer than usual had a *pause*. The machine's own timer ticks and daemons cause pauses
//! too, so each row must be compared with the one without an exporter.

use std::fs;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};

use crate::measure::{MEASURING_TIME, cost};
use crate::node::{Node, PeriodicThread, cpu_count};
use crate::support::devices::LIBRARY;
use crate::support::exporter::{Exporter, Process};
use crate::support::real_node::CgroupVersion::V2;
use crate::{Arguments, peers};

/// A round takes well under a microsecond.
const SHORTEST_PAUSE: Duration = Duration::from_micros(2);
/// jobwatt takes this long to find that a CPU is steady.
const SETTLING_TIME: Duration = Duration::from_secs(45);

#[derive(Default, Serialize, Deserialize)]
struct Pauses {
    total: Duration,
    longest: Duration,
    /// The part of the total in which another task had the CPU, by the kernel's count.
    preempted: Duration,
}

fn time_waiting_for_cpu() -> Duration {
    let stats = procfs::process::Process::myself().unwrap().schedstat();
    Duration::from_nanos(stats.unwrap().run_delay)
}

/// The job's program. It prints its pauses for each [`MEASURING_TIME`] that begins with a line of
/// input, and works on in between.
pub fn run_fixed_work() {
    let (request, requests) = std::sync::mpsc::channel();
    std::thread::spawn(move || std::io::stdin().lines().for_each(|_| _ = request.send(())));
    let round = || (0..200_u64).fold(1, |sum: u64, n| black_box(sum.wrapping_mul(31) + n));
    loop {
        while requests.try_recv().is_err() {
            round();
        }
        let (mut pauses, waited) = (Pauses::default(), time_waiting_for_cpu());
        let began = Instant::now();
        let mut last = began;
        while last - began < MEASURING_TIME {
            round();
            let now = Instant::now();
            let time = now - std::mem::replace(&mut last, now);
            if time >= SHORTEST_PAUSE {
                (pauses.total, pauses.longest) = (pauses.total + time, pauses.longest.max(time));
            }
        }
        pauses.preempted = time_waiting_for_cpu() - waited;
        println!("{}", serde_json::to_string(&pauses).unwrap());
    }
}

/// How often one CPU has been interrupted to run a function for another, as a read through perf asks.
fn function_call_interrupts(cpu: usize) -> u64 {
    let text = fs::read_to_string("/proc/interrupts").unwrap();
    let row = text.lines().find(|it| it.contains("Function call"));
    let count = row.unwrap().split_whitespace().nth(1 + cpu);
    count.unwrap().parse().unwrap()
}

/// The programs that this thread then starts inherit the CPU.
fn move_to_cpu(cpu: usize) {
    let mut mask = CpuSet::new();
    mask.set(cpu);
    sched_setaffinity(None, &mask).unwrap();
}

/// Prints a row for each exporter, once with a CPU of its own and once on the job's CPU.
pub fn on_a_job(arguments: &Arguments) {
    let (all_cpus, job_cpu) = (sched_getaffinity(None).unwrap(), cpu_count() - 1);
    move_to_cpu(0);
    let node = Node::start(V2, 0, None).expect("cgroup v2 is not mounted");
    let program = std::env::current_exe().unwrap();
    let mut job = (node.cgroups).spawn(
        "job_1/step_0",
        job_cpu,
        &format!("exec {program:?} --fixed-work"),
    );
    let mut answers = BufReader::new(job.0.stdout.take().unwrap()).lines();
    println!(
        "\n| Exporter | Its CPU | Function call interrupts in 10 s | Preempted, % | All pauses, % | Longest pause, ms | Its CPU time, % | Its wake-ups a second |\n|---|---|---|---|---|---|---|---|"
    );
    let mut row = |name: &str, place: &str, exporter: Option<(&Process, &str)>| {
        move_to_cpu(0);
        job.0.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
        let before = function_call_interrupts(job_cpu);
        let cost = exporter.map(|(process, url)| cost(process, Some(url)));
        let pauses: Pauses = serde_json::from_str(&answers.next().unwrap().unwrap()).unwrap();
        let interrupts = (function_call_interrupts(job_cpu) - before) as f64;
        let percent = |time: Duration| 100.0 * time.div_duration_f64(MEASURING_TIME);
        let (cpu, wake_ups) = cost.map_or((0.0, 0.0), |it| (it.cpu / 10.0, it.wake_ups));
        println!(
            "| {name} | {place} | {:.1} | {:.4} | {:.3} | {:.1} | {cpu:.4} | {wake_ups:.1} |",
            interrupts * 10.0 / MEASURING_TIME.as_secs_f64(),
            percent(pauses.preempted),
            percent(pauses.total),
            pauses.longest.as_secs_f64() * 1e3,
        );
    };
    row("None", "", None);
    let mut jobwatt = |name, place, cpu, flags: &[&str], settling_time| {
        move_to_cpu(cpu);
        let exporter = Exporter::start(node.jobwatt(arguments).args(flags));
        move_to_cpu(0);
        sleep(settling_time);
        assert_eq!(exporter.scrape().count("step_power_watts"), 1);
        row(
            name,
            place,
            Some((&exporter.process, &exporter.url("/metrics"))),
        );
    };
    let moment = Duration::from_secs(7);
    jobwatt("jobwatt", "Another", 0, &[], SETTLING_TIME);
    jobwatt(
        "jobwatt, 1 s",
        "Another",
        0,
        &["--sample.interval=1s"],
        moment,
    );
    let nohz_full = "sys/devices/system/cpu/nohz_full";
    node.tree.write(nohz_full, job_cpu);
    jobwatt("jobwatt, job on `nohz_full`", "Another", 0, &[], moment);
    node.tree.remove(nohz_full);
    jobwatt("jobwatt", "The job's", job_cpu, &[], SETTLING_TIME);
    let starters: [(_, _, peers::Starter); 2] = [
        ("Alumet", &arguments.alumet, peers::alumet_scraped),
        ("CEEMS", &arguments.ceems, peers::ceems),
    ];
    for (name, program, start) in starters {
        if let Some(program) = program {
            move_to_cpu(job_cpu);
            let (process, url) = start(program, &node);
            row(name, "The job's", Some((&process, &url)));
        }
    }
    row("None", "", None);
    sched_setaffinity(None, &all_cpus).unwrap();
}

/// Returns the calls a second that reach the driver of one GPU, which a job uses or leaves unused.
pub fn nvml_calls(arguments: &Arguments, flags: &[&str], is_used: bool) -> f64 {
    const TIME: Duration = Duration::from_secs(20);
    let node = Node::start(V2, 0, None).expect("cgroup v2 is not mounted");
    let task = node.cgroups.spawn("job_1/step_0", 0, "exec cat");
    node.tree.add_nvidia(1);
    node.tree.set_nvml(0, "busy_samples", "90 90");
    if is_used {
        node.tree.set_nvml(0, "compute", task.0.id());
        node.tree
            .set_nvml(0, "utilisation", format!("{} 1 90", task.0.id()));
    }
    let energy = node.tree.path("nvml/gpu0/energy");
    let _meter = PeriodicThread::every(Duration::from_millis(100), move |round| {
        let millijoules = 1_000_000_000 + u64::from(round) * 30_000;
        crate::support::tree::replace_file(&energy, &millijoules.to_string());
    });
    let mut command = node.jobwatt(arguments);
    command.arg("--gpu.meters=auto");
    command
        .arg("--gpu.nvml-library")
        .arg(node.tree.path(LIBRARY));
    let exporter = Exporter::start(command.args(flags));
    exporter.until("the GPU's power", |it| it.count("gpu_power_watts") == 1);
    let calls = node.tree.path("nvml/calls");
    fs::write(&calls, "").unwrap();
    sleep(TIME);
    fs::metadata(calls).unwrap().len() as f64 / TIME.as_secs_f64()
}
