//! What a source knows of a job, node by node. `None` is unknown.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::query::counters::Counter;
use crate::query::slurm_runs::SlurmRun;
use crate::report::cost::GPU;

/// An id that comes back later than this is taken for another job, as nodes take it.
pub const LONGEST_WAIT: f64 = 7.0 * 86_400.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    Rapl,
    Gpu,
    Estimate,
    CpuTime,
    AllocatedCpuTime,
    Elapsed,
    Measured,
    Unmeasured,
    Estimated,
}

/// What a node publishes of jobs and steps.
pub const COUNTERS: [(Counter, Quantity); 12] = {
    use Quantity::*;
    [
        (
            Counter::new("job_energy_joules_total", &["domain"], &["part"]),
            Rapl,
        ),
        (
            Counter::new("step_energy_joules_total", &["domain"], &[]),
            Rapl,
        ),
        (Counter::new("job_gpu_energy_joules_total", &[], &[]), Gpu),
        (Counter::new("step_gpu_energy_joules_total", &[], &[]), Gpu),
        (
            Counter::new("job_platform_estimate_joules_total", &[], &[]),
            Estimate,
        ),
        (
            Counter::new("job_cpu_seconds_total", &[], &["cpu_mode"]),
            CpuTime,
        ),
        (
            Counter::new("step_cpu_seconds_total", &[], &["cpu_mode"]),
            CpuTime,
        ),
        (
            Counter::new("job_allocated_cpu_seconds_total", &[], &[]),
            AllocatedCpuTime,
        ),
        (Counter::new("job_elapsed_seconds_total", &[], &[]), Elapsed),
        (
            Counter::new("job_measured_seconds_total", &[], &[]),
            Measured,
        ),
        (
            Counter::new("job_unmeasured_seconds_total", &["meter"], &[]),
            Unmeasured,
        ),
        (
            Counter::new("job_estimated_seconds_total", &["reason"], &[]),
            Estimated,
        ),
    ]
};

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub id: u32,
    /// `prometheus`, `exporter` or `records`, and where that is.
    pub source: (&'static str, String),
    pub owner: Owner,
    pub allocated_nodes: Option<usize>,
    /// How many the controller started, and how many of those any node reported.
    pub runs: Option<(usize, usize)>,
    /// A requeued job may have had several.
    pub joules_by_owner: Vec<(Owner, f64)>,
    pub earlier: Option<EarlierJobs>,
    /// Whether its latest run began so lately that some nodes may not have been scraped since.
    pub is_starting: bool,
    pub nodes: BTreeMap<String, OnNode>,
    /// The mean and peak watts of steps over all their nodes, from samples of their power.
    pub step_watts: BTreeMap<String, (Option<f64>, Option<f64>)>,
    /// Unix seconds and watts, over all nodes.
    pub power: Vec<(f64, f64)>,
    pub warnings: Vec<String>,
}

/// Other jobs that had the same id before this one.
#[derive(Clone, Copy, Debug)]
pub struct EarlierJobs {
    pub count: usize,
    pub latest_start: f64,
    pub latest_end: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Owner {
    pub array_id: Option<String>,
    pub het_id: Option<String>,
    pub name: Option<String>,
    pub user: Option<String>,
    pub account: Option<String>,
    pub partition: Option<String>,
}

impl Owner {
    pub fn of(run: &SlurmRun) -> Self {
        let known = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        Self {
            array_id: run.array.map(|(array, index)| format!("{array}_{index}")),
            het_id: run.het.map(|(job, offset)| format!("{job}+{offset}")),
            name: known(&run.name),
            user: known(&run.owner.user),
            account: known(&run.owner.account),
            partition: known(&run.owner.partition),
        }
    }

    pub fn is_billed_like(&self, other: &Self) -> bool {
        (&self.user, &self.account, &self.partition)
            == (&other.user, &other.account, &other.partition)
    }
}

#[derive(Clone, Debug, Default)]
pub struct OnNode {
    pub used: Used,
    /// Those of its cpuset in its latest run, or all of the node's if it is unconfined.
    pub cpus: Option<f64>,
    /// Such CPUs times the time that it held them, over all its runs.
    pub allocated_cpu_seconds: Option<f64>,
    /// What the controller gave it for each node: in its latest run, and on average.
    pub cpus_by_slurm: Option<(f64, f64)>,
    pub is_unconfined: bool,
    /// The time for which its usage was guessed. An older record says only that there was some.
    pub estimated_seconds: f64,
    pub has_unsized_estimate: bool,
    /// Whether a counter went back in the store without starting again.
    pub has_fallen: bool,
    /// Whether it may have some of the usage of an earlier job with its id, whose end was not scraped.
    pub has_inherited: bool,
    pub peak_watts: Option<f64>,
    pub is_running: bool,
    /// Whether the node went away before the job ended.
    pub is_cut_off: bool,
    pub steps: BTreeMap<String, Used>,
}

#[derive(Clone, Debug, Default)]
pub struct Used {
    /// By domain.
    pub joules: BTreeMap<String, f64>,
    pub cpu_seconds: Option<f64>,
    pub hertz: Option<f64>,
    /// By RAPL.
    pub measured_seconds: Option<f64>,
    /// Its estimated share of a whole-node meter.
    pub estimate: Option<f64>,
    /// The seconds that are left out of `gpu`, and of the estimate, which is `platform`.
    pub unmeasured: BTreeMap<String, f64>,
    /// Start and end, in Unix seconds.
    pub runs: Vec<(f64, f64)>,
    /// The least and the most that it can have lasted, by nodes' clocks that cannot jump.
    pub steady_elapsed: Option<(f64, f64)>,
}

/// Unknown plus known is what is known.
pub fn sum(a: Option<f64>, b: Option<f64>) -> Option<f64> {
    a.into_iter().chain(b).reduce(|a, b| a + b)
}

impl OnNode {
    /// `part` is the value of the label that a counter's series are kept apart by.
    pub fn add(&mut self, quantity: Quantity, step: &str, part: &str, value: f64) {
        let add = |total: &mut Option<f64>| *total = sum(*total, Some(value));
        let used = self.part(step);
        match quantity {
            Quantity::Rapl => *used.joules.entry(part.into()).or_default() += value,
            Quantity::Gpu => *used.joules.entry(GPU.into()).or_default() += value,
            Quantity::Estimate => add(&mut used.estimate),
            Quantity::CpuTime => add(&mut used.cpu_seconds),
            Quantity::Elapsed => used.steady_elapsed = Some((value, value)),
            Quantity::Measured => add(&mut used.measured_seconds),
            Quantity::Unmeasured => *used.unmeasured.entry(part.into()).or_default() += value,
            Quantity::AllocatedCpuTime => add(&mut self.allocated_cpu_seconds),
            Quantity::Estimated if part == "unconfined" => self.is_unconfined |= value > 0.0,
            Quantity::Estimated => self.estimated_seconds += value,
        }
    }

    /// How many CPUs it had in its latest run, and on average.
    pub fn cpus_held(&self) -> (Option<f64>, Option<f64>) {
        let by_slurm = self.cpus_by_slurm.unzip();
        if self.is_unconfined {
            return by_slurm;
        }
        let seconds = self.used.steady_elapsed.filter(|seconds| seconds.0 > 0.0);
        let counted =
            (self.allocated_cpu_seconds.zip(seconds)).map(|(all, seconds)| all / seconds.0);
        // The greatest stored number of CPUs says nothing of another run.
        let of_runs = by_slurm.1.filter(|_| by_slurm.0 != by_slurm.1);
        (
            self.cpus.or(counted.map(f64::round)).or(by_slurm.0),
            counted.or(of_runs).or(self.cpus).or(by_slurm.1),
        )
    }

    /// An unconfined job that was given all of the node's CPUs is charged as if it were confined.
    pub fn has_unknown_cpus(&self) -> bool {
        let seconds = self.used.steady_elapsed.map(|seconds| seconds.0);
        let all = (self.cpus).or(self
            .allocated_cpu_seconds
            .zip(seconds)
            .map(|it| it.0 / it.1));
        self.is_unconfined
            && (self.cpus_by_slurm.zip(all)).is_none_or(|(given, all)| given.1 < all - 0.5)
    }

    /// Counters that started again have counted the same time twice, or not at all.
    pub fn distrust_counted_time(&mut self) {
        (self.used.steady_elapsed, self.allocated_cpu_seconds) = (None, None);
    }

    /// Release 0.1.0 published no elapsed time. More measured time than the wall clock allows shows
    /// that the clock was set back.
    pub fn allow_for_clock_steps(&mut self) {
        let used = &mut self.used;
        let measured = (used.measured_seconds).filter(|&measured| {
            used.steady_elapsed.is_none() && used.elapsed().is_some_and(|all| measured > all + 5.0)
        });
        used.steady_elapsed = used.steady_elapsed.or(measured.map(|it| (it, it)));
    }

    /// These last as long as the job, but draw no power while other steps hold its CPUs.
    pub fn time_lasting_steps(&mut self) {
        for name in ["batch", "extern"] {
            if let Some(step) = self.steps.get_mut(name).filter(|step| step.runs.is_empty()) {
                step.runs.clone_from(&self.used.runs);
                step.steady_elapsed = self.used.steady_elapsed;
                step.measured_seconds = self.used.measured_seconds;
            }
        }
    }

    /// A step, or without a name the job itself.
    pub fn part(&mut self, step: &str) -> &mut Used {
        match step {
            "" => &mut self.used,
            step => self.steps.entry(step.into()).or_default(),
        }
    }
}

impl Used {
    pub fn has_rapl(&self) -> bool {
        self.joules.keys().any(|domain| domain != GPU)
    }

    pub fn total_joules(&self) -> Option<f64> {
        self.joules.values().copied().reduce(|a, b| a + b)
    }

    /// Its runs, with those that overlap made one.
    pub fn merged_runs(&self) -> Vec<(f64, f64)> {
        let mut runs = self.runs.clone();
        runs.sort_by(|a, b| a.0.total_cmp(&b.0));
        runs.dedup_by(|next, run| {
            let overlaps = next.0 <= run.1;
            if overlaps {
                run.1 = run.1.max(next.1);
            }
            overlaps
        });
        runs
    }

    pub fn elapsed(&self) -> Option<f64> {
        let lengths = self
            .merged_runs()
            .into_iter()
            .map(|(start, end)| (end - start).max(0.0));
        let by_the_wall = lengths.reduce(|a, b| a + b)?;
        Some((self.steady_elapsed).map_or(by_the_wall, |(least, most)| {
            by_the_wall.min(most).max(least)
        }))
    }
}

/// Clock rates are weighted by CPU time.
pub fn add_up<'a>(parts: impl IntoIterator<Item = &'a Used>) -> Used {
    let (mut total, mut cycles, mut clocked) = (Used::default(), 0.0, 0.0);
    let mut steady = Some((0.0_f64, 0.0));
    for part in parts {
        steady = (steady.zip(part.steady_elapsed)).map(|(a, b)| (a.0.max(b.0), a.1 + b.1));
        for (domain, joules) in &part.joules {
            *total.joules.entry(domain.clone()).or_default() += joules;
        }
        for (meter, seconds) in &part.unmeasured {
            *total.unmeasured.entry(meter.clone()).or_default() += seconds;
        }
        total.estimate = sum(total.estimate, part.estimate);
        total.cpu_seconds = sum(total.cpu_seconds, part.cpu_seconds);
        total.measured_seconds = sum(total.measured_seconds, part.measured_seconds);
        total.runs.extend(&part.runs);
        if let Some((hertz, seconds)) = part.hertz.zip(part.cpu_seconds) {
            (cycles, clocked) = (cycles + hertz * seconds, clocked + seconds);
        }
    }
    total.steady_elapsed = steady;
    total.hertz = (clocked > 0.0).then(|| cycles / clocked);
    total
}
