//! Measures the CPU time, memory and noise of the jobwatt process on a node with real cgroups. It
//! prints Markdown tables, and exits with 1 if a target is missed. It needs root.
//!
//!     cargo bench --bench overhead -- [PART]... [--alumet PATH] [--ceems PATH]
//!
//! jobwatt is compared with the *baseline*, a loop that only reads the same counters once a second,
//! and with two other exporters, Alumet and CEEMS, if their programs are given. CPU use is in
//! milliseconds of CPU time a second. All parts but `churn` run by default, and
//! `docs/reference/performance.md` has the results.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/support/mod.rs"]
mod support;

mod cgroups;
mod churn;
#[path = "../cost.rs"]
mod cost;
mod measure;
mod node;
mod noise;
mod peers;

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use jobwatt::internals::clock::thread_cpu_time;

use measure::{Cost, SCRAPE_INTERVAL, baseline, cost, scrape_time};
use node::{Node, PeriodicThread};
use support::collector::Collector;
use support::exporter::{Exporter, PROGRAM};
use support::real_node::CgroupVersion::{self, V1, V2};

const EACH_SECOND: &str = "--sample.interval=1s";

#[derive(Parser)]
struct Arguments {
    #[arg(default_values = ["sampling", "v1", "outputs", "cpus", "steps", "gpus", "noise"])]
    parts: Vec<Part>,
    /// The jobwatt to measure, such as an earlier release
    #[arg(long, default_value = PROGRAM)]
    jobwatt: PathBuf,
    /// The numbers of jobs for the parts sampling and v1
    #[arg(long, value_delimiter = ',', default_values = ["128", "1280"])]
    jobs: Vec<usize>,
    /// The program `alumet-agent`
    #[arg(long)]
    alumet: Option<PathBuf>,
    /// The program `ceems_exporter`
    #[arg(long)]
    ceems: Option<PathBuf>,
    #[arg(long, default_value_t = 600)]
    churn_seconds: u64,
    /// Runs as the job of the part noise
    #[arg(long, hide = true)]
    fixed_work: bool,
    // `cargo bench` passes this flag to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Sampling alone on cgroup v2
    Sampling,
    /// The same on cgroup v1
    V1,
    /// Sampling with scrapes or with OTLP pushes, at 128 jobs
    Outputs,
    /// How the cost grows with the number of CPUs
    Cpus,
    /// How it grows with the rate of new steps
    Steps,
    /// The calls to NVIDIA's library
    Gpus,
    /// The interrupts and the time that a job loses
    Noise,
    /// Whether anything leaks while jobs start and end
    Churn,
}

/// Prints the rows of the results, and remembers whether any missed its target.
#[derive(Default)]
struct Table {
    missed: bool,
}

impl Table {
    /// Prints one row. `ours` is jobwatt's figure, and `against` is the name and figure of what it
    /// is compared with. `limit` applies to the ratio of the two, or to `ours` itself if there is
    /// no comparison.
    fn row(&mut self, what: &str, ours: f64, against: Option<(&str, f64)>, limit: Option<f64>) {
        let ratio = ours / against.map_or(1.0, |(_, theirs)| theirs);
        let missed = limit.is_some_and(|limit| ratio > limit);
        self.missed |= missed;
        let against = against.map_or(" | ".into(), |(name, theirs)| {
            format!("{name} {theirs:.2} | {ratio:.3}")
        });
        let limit = limit.map_or(String::new(), |limit| limit.to_string());
        let verdict = if missed { ", **missed**" } else { "" };
        println!("| {what} | {ours:.2} | {against} | {limit}{verdict} |");
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if arguments.fixed_work {
        noise::run_fixed_work();
    }
    // The baseline keeps a file open for every job and step, which is more than the usual soft limit
    // allows.
    support::raise_open_file_limit();
    let mut table = Table::default();
    println!("| What | jobwatt | Against | Ratio | At most |\n|---|---|---|---|---|");
    for part in &arguments.parts {
        match part {
            Part::Sampling => sampling(&arguments, V2, &mut table),
            Part::V1 => sampling(&arguments, V1, &mut table),
            Part::Outputs => outputs(&arguments, &mut table),
            Part::Cpus => many_cpus(&arguments, &mut table),
            Part::Steps => many_steps(&arguments, &mut table),
            Part::Gpus => gpus(&arguments, &mut table),
            Part::Noise => noise::on_a_job(&arguments),
            Part::Churn => table.missed |= !churn::leaves_nothing(arguments.churn_seconds),
        }
    }
    ExitCode::from(u8::from(table.missed))
}

fn start_v2(jobs: usize, cpus: Option<usize>) -> Node {
    Node::start(V2, jobs, cpus).expect("cgroup v2 is not mounted")
}

/// Starts jobwatt on the node, waits until its start-up work is over, and asserts that it reports
/// the three steps of every job.
fn start_jobwatt(arguments: &Arguments, node: &Node, flags: &[&str]) -> Exporter {
    let exporter = Exporter::start(node.jobwatt(arguments).args(flags));
    sleep(SCRAPE_INTERVAL);
    assert!(exporter.scrape().count("step_power_watts") >= 3 * node.jobs);
    exporter
}

/// Measures jobwatt with each set of flags. Also returns the baseline, as the mean of one measurement
/// before and one after, because the machine's speed drifts.
fn costs_and_baseline(arguments: &Arguments, node: &Node, flags: &[&[&str]]) -> (Vec<Cost>, f64) {
    let before = baseline(node);
    let ours = |flags: &&[&str]| cost(&start_jobwatt(arguments, node, flags).process, None);
    let costs = flags.iter().map(ours).collect();
    (costs, before.midpoint(baseline(node)))
}

/// Measures jobwatt while nothing scrapes it.
fn sampling(arguments: &Arguments, version: CgroupVersion, table: &mut Table) {
    let name = format!("{version:?}").to_lowercase();
    for &jobs in &arguments.jobs {
        let Some(node) = Node::start(version, jobs, None) else {
            return println!("| Cgroup {name} is not mounted | | | | |");
        };
        let flags: &[&[&str]] = if version == V2 {
            &[&[EACH_SECOND], &[]]
        } else {
            &[&[]]
        };
        let (costs, baseline) = costs_and_baseline(arguments, &node, flags);
        let kind = if node.cgroups.confines_jobs() {
            "confined"
        } else {
            "unconfined"
        };
        let what = format!("{name}, {jobs} {kind} jobs");
        for (cost, (suffix, limit)) in costs.iter().rev().zip([("", 0.5), (", 1 s", 1.5)]) {
            let (against, limit) = (("baseline", baseline), (jobs >= 128).then_some(limit));
            table.row(
                &format!("{what}{suffix}: CPU"),
                cost.cpu,
                Some(against),
                limit,
            );
        }
        let limit = if jobs <= 128 { 14.0 } else { 32.0 };
        table.row(
            &format!("{what}: peak MiB"),
            costs[costs.len() - 1].peak_mebibytes,
            None,
            Some(limit),
        );
    }
}

/// Measures jobwatt and the other exporters while they are scraped, and then while they push to a
/// real OpenTelemetry Collector. Alumet samples each second, and so is compared with a jobwatt that
/// does.
fn outputs(arguments: &Arguments, table: &mut Table) {
    let node = start_v2(128, None);
    let scraped = |process: &_, url: &str| (cost(process, Some(url)), scrape_time(url));
    let comparisons: [(_, _, peers::Starter, &[&str], _); 2] = [
        ("CEEMS", &arguments.ceems, peers::ceems, &[], 0.1),
        (
            "Alumet",
            &arguments.alumet,
            peers::alumet_scraped,
            &[EACH_SECOND],
            0.04,
        ),
    ];
    for (name, program, start, flags, max_ratio) in comparisons {
        let exporter = start_jobwatt(arguments, &node, flags);
        let (ours, our_scrape) = scraped(&exporter.process, &exporter.url("/metrics"));
        drop(exporter);
        let theirs = program.as_deref().map(|program| {
            let (process, url) = start(program, &node);
            scraped(&process, &url)
        });
        let what = if flags.is_empty() {
            "Scraped"
        } else {
            "Scraped, 1 s"
        };
        let against =
            |figure: fn(&(Cost, f64)) -> f64| theirs.as_ref().map(|it| (name, figure(it)));
        let limit = theirs.as_ref().map(|_| max_ratio);
        table.row(
            &format!("{what}: CPU"),
            ours.cpu,
            against(|it| it.0.cpu),
            limit,
        );
        table.row(
            &format!("{what}: ms for a scrape"),
            our_scrape,
            against(|it| it.1),
            None,
        );
        table.row(
            &format!("{what}: peak MiB"),
            ours.peak_mebibytes,
            None,
            Some(14.0),
        );
        if let Some((theirs, _)) = theirs {
            table.row(
                &format!("{name}: peak MiB"),
                theirs.peak_mebibytes,
                None,
                None,
            );
        }
    }

    let mut collector = Collector::new(str::to_owned);
    collector.start();
    let flags = collector.flags("http", "grpc");
    let flags = Vec::from_iter(flags.iter().map(String::as_str));
    let ours = cost(&start_jobwatt(arguments, &node, &flags).process, None);
    let collector_url = format!("http://{}/metrics", collector.scrape_address());
    peers::wait_for_series(&collector_url, "jobwatt_step_power_watts", 3 * node.jobs);
    table.row("Pushed: CPU", ours.cpu, None, None);
    table.row("Pushed: peak MiB", ours.peak_mebibytes, None, Some(14.0));
}

fn gpus(arguments: &Arguments, table: &mut Table) {
    for (what, flags, is_used) in [
        ("A GPU in use", &[][..], true),
        ("An unused GPU", &[], false),
        ("A GPU in use, 1 s", &[EACH_SECOND], true),
    ] {
        let calls = noise::nvml_calls(arguments, flags, is_used);
        table.row(&format!("{what}: NVML calls a second"), calls, None, None);
    }
}

/// Checks that jobwatt's cost grows no faster than the baseline's. Each of the two sizes is given as
/// its number, jobwatt's CPU use and the baseline's.
fn compare_sizes(what: &str, [few, many]: [(u32, f64, f64); 2], table: &mut Table) {
    for (size, ours, baseline) in [few, many] {
        table.row(
            &format!("{size} {what}: CPU"),
            ours,
            Some(("baseline", baseline)),
            None,
        );
    }
    let (what, against) = (
        format!("{} to {} {what}: growth", few.0, many.0),
        ("baseline", many.2 / few.2),
    );
    table.row(&what, many.1 / few.1, Some(against), Some(1.0));
}

fn many_cpus(arguments: &Arguments, table: &mut Table) {
    let measure = |cpus: u32| {
        let node = start_v2(128, Some(cpus as usize));
        let (ours, baseline) = costs_and_baseline(arguments, &node, &[&[]]);
        (cpus, ours[0].cpu, baseline)
    };
    compare_sizes("CPUs", [76, 768].map(measure), table);
}

fn many_steps(arguments: &Arguments, table: &mut Table) {
    let node = Arc::new(start_v2(1, None));
    let steady_baseline = baseline(&node);
    let measure = |rate| {
        let (ours, baseline) = with_steps_starting(arguments, &node, rate);
        (rate, ours, steady_baseline + baseline)
    };
    compare_sizes("new steps a second", [10, 100].map(measure), table);
}

/// Starts `rate` steps a second, each of which lives for half a second. Returns jobwatt's CPU use,
/// and what these steps add to the baseline: opening, reading and closing each one's counter once.
fn with_steps_starting(arguments: &Arguments, node: &Arc<Node>, rate: u32) -> (f64, f64) {
    let (shared, baseline_micros, mut running_steps) =
        (node.clone(), Arc::new(AtomicU64::new(0)), VecDeque::new());
    let (spent, began) = (baseline_micros.clone(), Instant::now());
    let _steps = PeriodicThread::every(Duration::from_secs(1) / rate, move |round| {
        let cgroup = format!("job_1/step_{}", rate * 100_000 + round);
        let process = shared.cgroups.spawn(&cgroup, 0, "exec cat");
        let (counter, before) = (shared.cgroups.counter_of(&cgroup), thread_cpu_time());
        fs::read(counter).unwrap();
        spent.fetch_add((thread_cpu_time() - before).0, Relaxed);
        running_steps.push_back((process, cgroup));
        if running_steps.len() as u32 > rate / 2 {
            let (process, cgroup) = running_steps.pop_front().unwrap();
            drop(process);
            shared.cgroups.remove(&cgroup);
        }
    });
    let ours = cost(&start_jobwatt(arguments, node, &[]).process, None).cpu;
    (
        ours,
        baseline_micros.load(Relaxed) as f64 / 1e3 / began.elapsed().as_secs_f64(),
    )
}
