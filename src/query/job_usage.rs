//! What a source (Prometheus, jobwatt's exporter on a node, or a node's records) knows of one job:
//! whose it is, what it used on each node, and what may be wrong with those figures. `jobwatt job`
//! makes its answer from this.
//!
//! A *run* is one start of the job, and a *record* is the line of JSON that a node writes when a
//! run ends. A job is *unconfined* on a node where it has no cpuset of its own. Unless a comment
//! says otherwise, `None` means that the source does not know.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::counter_families::{JobQuantity, UNCONFINED, meter_kind_named};
use super::usage_totals::{ElapsedBounds, UsageTotals, add_known};
use crate::model::{Domain, JobResources, LONGEST_REQUEUE_WAIT, MeterKind, Slot};

/// The most seconds between two runs of one job. An id that comes back later belongs to a new job,
/// which is also how a node's exporter decides.
pub const MAX_REQUEUE_WAIT: f64 = LONGEST_REQUEUE_WAIT.0 as f64 / 1e6;
/// RAPL (the processors' energy meters) is read only at intervals. So the time for which it
/// measured a run may differ from the run's length by this many seconds.
pub const MEASURED_TIME_SLACK: f64 = 5.0;

#[derive(Clone, Debug, Default)]
pub struct JobUsage {
    /// The raw id (sacct's `JobIDRaw`), which each element of an array has for itself.
    pub id: u32,
    /// `prometheus`, `exporter` or `records`.
    pub source: &'static str,
    /// The source's URL or paths.
    pub location: String,
    /// The labels of the latest run.
    pub labels: SlurmLabels,
    /// How many nodes Slurm gave the job, in the run that had the fewest.
    pub allocated_nodes: Option<usize>,
    /// How many GPUs Slurm's controller gave the job, on all its nodes together.
    pub gpus_by_slurm: Option<u32>,
    pub run_counts: Option<RunCounts>,
    /// An *owner* is a combination of user, account and partition. A requeued job may have had
    /// several.
    pub energy_by_owner: Vec<OwnerEnergy>,
    /// Earlier jobs that had this id, whose usage is not included. `None` if none was found.
    pub earlier_jobs: Option<EarlierJobs>,
    /// Whether the latest run began so recently that some nodes may not have been scraped since.
    pub is_starting: bool,
    /// By the node's name.
    pub nodes: BTreeMap<String, JobOnNode>,
    /// Each step's power over all its nodes, by the step's id.
    pub step_watts: BTreeMap<String, SampledWatts>,
    /// The job's power over all its nodes, as pairs of Unix seconds and watts.
    pub power_curve: Vec<(f64, f64)>,
    /// The job's energy over all its nodes in each quarter hour, which only the history knows.
    pub energy_by_slot: Option<BTreeMap<Slot, SlotEnergy>>,
    pub progress: Option<JobProgress>,
    /// The warnings that only this source can give. The command adds those that follow from the
    /// other fields.
    pub warnings: Vec<String>,
}

/// How far a job has got, which only the history knows. Times are Unix seconds.
#[derive(Clone, Debug)]
pub struct JobProgress {
    /// `RUNNING`, the state in which its latest run ended, or `ENDED` if that is not known.
    pub state: String,
    /// When Slurm first started it.
    pub start: f64,
    /// When the history last heard from Slurm.
    pub polled: Option<f64>,
    /// Whether it runs, or a node that has reported it has yet to report its end.
    pub is_awaited: bool,
    /// The end of its latest rows, if it is running and has any.
    pub usage_until: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SlotEnergy {
    /// What RAPL and GPUs measured.
    pub measured_joules: f64,
    /// The estimated share of whole-node meters, on the nodes that have one.
    pub whole_node_joules: f64,
}

/// What Slurm's controller says of a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlurmLabels {
    /// Such as `123_4`, for an element of an array.
    pub array_id: Option<String>,
    /// Such as `123+1`, for a component of a heterogeneous job.
    pub het_id: Option<String>,
    pub name: Option<String>,
    pub user: Option<String>,
    pub account: Option<String>,
    pub partition: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct RunCounts {
    /// How many runs the controller started.
    pub started: usize,
    /// How many of those runs any node reported.
    pub reported: usize,
}

/// The energy of the runs that had one user, account and partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OwnerEnergy {
    pub user: Option<String>,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub energy_joules: f64,
}

impl OwnerEnergy {
    /// Adds the energy to the same owner's entry in `list`, or else appends it.
    pub fn add_to(self, list: &mut Vec<Self>) {
        let is_same_owner = |other: &&mut Self| {
            (&other.user, &other.account, &other.partition)
                == (&self.user, &self.account, &self.partition)
        };
        match list.iter_mut().find(is_same_owner) {
            Some(entry) => entry.energy_joules += self.energy_joules,
            None => list.push(self),
        }
    }
}

/// Other jobs that had the same id before this one, with the start of the latest of them in Unix
/// seconds.
#[derive(Clone, Copy, Debug)]
pub struct EarlierJobs {
    pub count: usize,
    pub latest_start: f64,
}

/// Power from samples of a gauge, which miss whatever happened between them.
#[derive(Clone, Copy, Debug, Default)]
pub struct SampledWatts {
    pub mean: Option<f64>,
    pub peak: Option<f64>,
}

/// How many CPUs a job had on a node, which can differ from run to run.
#[derive(Clone, Copy, Debug)]
pub struct CpusOverRuns {
    pub latest: f64,
    /// Weighted by the runs' lengths.
    pub mean: f64,
}

/// A job's usage on one node, over all its runs there.
#[derive(Clone, Debug, Default)]
pub struct JobOnNode {
    pub totals: UsageTotals,
    /// By the step's id, such as `batch` or `0`. A node limits how many steps get series of their
    /// own, and adds up the rest under the step id `other`.
    pub steps: BTreeMap<String, UsageTotals>,
    /// The CPUs of the job's cpuset, or all of the node's if the job is unconfined. If runs differ,
    /// this is the greatest number when the source is Prometheus, and otherwise the latest run's.
    pub cpus: Option<f64>,
    /// That number of CPUs times the time, added up over the runs.
    pub allocated_cpu_seconds: Option<f64>,
    /// The CPUs that the controller gave the job, divided by its number of nodes.
    pub cpus_by_slurm: Option<CpusOverRuns>,
    pub peak_watts: Option<f64>,
    /// The highest of its runs' figures.
    pub resources: JobResources,
    /// Whether the node is known to have read its GPUs, so that it would have seen the job use one.
    /// This is looked up only where `gpus_by_slurm` has GPUs that no node saw the job use.
    pub reads_gpus: bool,
    /// Whether the node's kernel has the wrong unit for the memory's energy, which the node
    /// corrected.
    pub is_dram_corrected: bool,
    pub is_running: bool,
    pub is_unconfined: bool,
    /// Whether the node or its exporter went away before the job ended.
    pub is_cut_off: bool,
    /// The time for which the usage is an estimate, because jobwatt was down, was stalled or could
    /// not read the cgroups.
    pub estimated_seconds: f64,
    /// Whether a record says that some usage is an estimate, but was written by a release that did
    /// not say for how long.
    pub has_estimate_of_unknown_length: bool,
    /// Whether one of the job's stored counters decreased although it was not reset.
    pub has_counter_decrease: bool,
    /// Whether the figures may include the end of an earlier job with this id, because no scrape
    /// fell between the two jobs.
    pub may_include_earlier_job: bool,
}

impl JobOnNode {
    /// A step's totals, or the job's own if `step` is empty.
    pub fn totals_mut(&mut self, step: &str) -> &mut UsageTotals {
        match step {
            "" => &mut self.totals,
            step => self.steps.entry(step.into()).or_default(),
        }
    }

    /// Adds the increase of a step's counter, or of the job's if `step` is empty. `label` is the
    /// value of the counter's `domain`, `meter`, `hardware` or `reason` label, if it has such a label.
    pub fn add_counter(
        &mut self,
        quantity: JobQuantity,
        step: &str,
        label: Option<&str>,
        value: f64,
    ) {
        let totals = self.totals_mut(step);
        match quantity {
            JobQuantity::Energy(kind) => {
                (totals.meter_mut(kind)).add_joules(label.unwrap_or(kind.name()), value);
            }
            JobQuantity::UnmeasuredTime => {
                if let Some(kind) = label.and_then(meter_kind_named) {
                    totals.meter_mut(kind).unmeasured_seconds += value;
                }
            }
            JobQuantity::CpuTime => add_known(&mut totals.cpu_seconds, Some(value)),
            JobQuantity::GpuBusyTime => add_known(&mut totals.gpu_busy_seconds, Some(value)),
            JobQuantity::Waste => match label {
                Some("cpu") => add_known(&mut totals.cpu_waste_joules, Some(value)),
                Some("gpu") => add_known(&mut totals.gpu_waste_joules, Some(value)),
                _ => {}
            },
            JobQuantity::MeasuredTime => add_known(&mut totals.measured_seconds, Some(value)),
            JobQuantity::ElapsedTime => {
                totals.monotonic_elapsed = Some(ElapsedBounds::exactly(value));
            }
            JobQuantity::AllocatedCpuTime => {
                add_known(&mut self.allocated_cpu_seconds, Some(value))
            }
            // The same counter has the time in which the job was unconfined, under a `reason` of
            // its own. That time is kept out of `estimated_seconds`.
            JobQuantity::EstimatedTime if label == Some(UNCONFINED) => {
                self.is_unconfined |= value > 0.0;
            }
            JobQuantity::EstimatedTime => self.estimated_seconds += value,
        }
    }

    pub fn note_peak_watts(&mut self, watts: f64) {
        self.peak_watts = Some(self.peak_watts.map_or(watts, |peak| peak.max(watts)));
    }

    pub fn has_energy(&self, kind: MeterKind) -> bool {
        self.totals.joules(kind).is_some()
    }

    pub fn has_dram_energy(&self) -> bool {
        let by_domain = &self.totals.meter(MeterKind::Rapl).joules_by_domain;
        by_domain.contains_key(Domain::Dram.name())
    }

    /// The mean number of CPUs by the node's own counters.
    fn counted_cpus(&self) -> Option<f64> {
        // This is the elapsed time by the node's monotonic clock. On one node, its lower bound
        // `least` is the exact time.
        let elapsed = self.totals.monotonic_elapsed?.least;
        (elapsed > 0.0).then_some(self.allocated_cpu_seconds? / elapsed)
    }

    /// How many CPUs the job held in its latest run.
    pub fn latest_cpus(&self) -> Option<f64> {
        let by_slurm = self.cpus_by_slurm.map(|cpus| cpus.latest);
        if self.is_unconfined {
            return by_slurm;
        }
        let counted = self.counted_cpus().map(f64::round);
        self.cpus.or(counted).or(by_slurm)
    }

    /// How many CPUs the job held on average, over all its runs.
    pub fn mean_cpus(&self) -> Option<f64> {
        let by_slurm = self.cpus_by_slurm.map(|cpus| cpus.mean);
        if self.is_unconfined {
            return by_slurm;
        }
        // `self.cpus` is the number in one run, so Slurm's mean is better if the runs differed.
        let runs_differ = (self.cpus_by_slurm).is_some_and(|cpus| cpus.latest != cpus.mean);
        let mean_if_runs_differ = by_slurm.filter(|_| runs_differ);
        (self.counted_cpus().or(mean_if_runs_differ)).or(self.cpus.or(by_slurm))
    }

    /// Whether the node had to guess how many CPUs the job held, because the job was unconfined.
    /// That number decides the job's share of the energy that the node draws even when idle. The
    /// guess does not count if Slurm gave the job all of the node's CPUs.
    pub fn has_unknown_cpus(&self) -> bool {
        let cpus_of_node = self.cpus.or(self.counted_cpus());
        let has_whole_node = (self.cpus_by_slurm.zip(cpus_of_node))
            .is_some_and(|(given, all)| given.mean >= all - 0.5);
        self.is_unconfined && !has_whole_node
    }

    /// Fills in the times that the source lacks, where they follow from others.
    pub fn infer_missing_times(&mut self) {
        // jobwatt 0.1.0 published no elapsed time by the monotonic clock, so `elapsed()` is then
        // the end minus the start. If RAPL measured for longer than that, the wall clock was set
        // back, and the measured time is the better figure.
        let job = &mut self.totals;
        if let (None, Some(measured), Some(elapsed)) =
            (job.monotonic_elapsed, job.measured_seconds, job.elapsed())
            && measured > elapsed + MEASURED_TIME_SLACK
        {
            job.monotonic_elapsed = Some(ElapsedBounds::exactly(measured));
        }
        // Steps publish no start or end, so a step's time is usually taken to be the time in which
        // it drew power. That fails for these two, which can draw none while other steps hold the
        // job's CPUs. They last as long as the job, so they get its times.
        for name in ["batch", "extern"] {
            if let Some(step) = self.steps.get_mut(name).filter(|step| step.runs.is_empty()) {
                step.runs.clone_from(&job.runs);
                step.monotonic_elapsed = job.monotonic_elapsed;
                step.measured_seconds = job.measured_seconds;
            }
        }
    }
}
