//! Measures one command, and compares figures with their targets.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::cost::{cpu_millis, mebibytes_if_running};
use crate::support::exporter::Process;

pub struct BillingTargets {
    /// The targets are for 1,000 nodes, and grow in proportion to more.
    factor: f64,
    pub is_any_missed: bool,
}

impl BillingTargets {
    pub fn for_nodes(nodes: usize) -> Self {
        Self {
            factor: (nodes as f64 / 1_000.0).max(1.0),
            is_any_missed: false,
        }
    }

    pub fn check(&mut self, what: &str, measured: f64, target: f64) {
        let target = target * self.factor;
        let verdict = if measured < target { "met" } else { "MISSED" };
        println!("{what}: {measured:.3}. The target of {target:.3} is {verdict}.");
        self.is_any_missed |= measured >= target;
    }
}

pub struct CommandCost {
    pub cpu_seconds: f64,
    pub wall_seconds: f64,
    pub peak_mebibytes: f64,
}

impl CommandCost {
    pub const HEADING: &str =
        "| Command | CPU, s | Wall, s | Peak memory, MiB |\n|---|---|---|---|";

    /// Runs the command so many times, and prints a row for the run with the median CPU time.
    pub fn median(name: &str, runs: usize, command: &mut Command) -> Self {
        let mut costs = Vec::from_iter((0..runs).map(|_| Self::of(command)));
        costs.sort_by(|a, b| a.cpu_seconds.total_cmp(&b.cpu_seconds));
        let cost = costs.swap_remove(runs / 2);
        let (cpu, wall, peak) = (cost.cpu_seconds, cost.wall_seconds, cost.peak_mebibytes);
        println!("| `{name}` | {cpu:.3} | {wall:.3} | {peak:.0} |");
        cost
    }

    fn of(command: &mut Command) -> Self {
        let (began, mut peak_mebibytes) = (Instant::now(), 0.0);
        let mut process = Process(command.stdout(Stdio::null()).spawn().unwrap());
        // A process that has exited has no memory, but keeps its CPU time until it is waited for.
        while let Some(peak) = mebibytes_if_running(&process, "VmHWM:") {
            peak_mebibytes = peak;
            std::thread::sleep(Duration::from_millis(2));
        }
        let cost = Self {
            wall_seconds: began.elapsed().as_secs_f64(),
            cpu_seconds: cpu_millis(&process) / 1e3,
            peak_mebibytes,
        };
        // The exit code 1 is for a result with a doubt.
        let code = process.0.wait().unwrap().code();
        assert!(matches!(code, Some(0 | 1)), "{command:?}: {code:?}");
        cost
    }
}
