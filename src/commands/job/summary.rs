//! Adds up the usage of a job, or of several jobs taken as one, into the answer of `jobwatt job`:
//! in total, by step, by node and by job. These structs are also the command's JSON.
//!
//! A *run* is one start of a job, so a requeued job has several. An *owner* is a run's user,
//! account and partition, which can differ between runs. Times are Unix seconds, and an unknown
//! figure is `None`.

use std::collections::BTreeMap;
use std::slice;

use serde::{Deserialize, Serialize};

use super::figures::{UsageFigures, UsageOnNode, covered_share};
use super::rated::{RatedJobs, RatesNeedHistory};
use super::resources::{GpuCounts, GpuUse, ResourceFigures};
use super::totals::{
    all_nodes, cpus_of_latest_run, doubts, gpus_of_job, infer_missing_times, is_final, merged_runs,
    messages, nodes_of_each_run, nodes_with_energy, power_curve, sacct_name, shared_labels, states,
    total_figures, usage_on_all_nodes,
};
use super::waste::GpuTime;
use super::{advice, notes, warnings};
use crate::commands::cost::Cost;
use crate::commands::terminal::JOULES_IN_A_KWH;
use crate::model::{Assumptions, MeterKind, VaryingRates};
use crate::query::{
    FoundJobs, JobOnNode, JobSelection, JobUsage, OwnerEnergy, SampledWatts, SlurmLabels,
};

/// A node limits how many of a job's steps get series of their own, and adds up the rest under this
/// step id.
const OTHER_STEPS: &str = "other";

#[derive(Debug, Serialize, Deserialize)]
pub struct JobSummary {
    /// For several jobs, the first id that was asked for.
    pub job_id: u32,
    /// What was asked for, if that is several jobs.
    pub selection: Option<String>,
    /// The job's name, owner and so on, in its latest run. For several jobs, only the labels that
    /// all of them share.
    #[serde(flatten)]
    pub labels: SlurmLabels,
    /// Where the usage was read: `server`, `history`, `prometheus`, `exporter` (one node's scrape) or `records` (a
    /// node's files of ended jobs).
    pub source: String,
    /// The source's URL or paths.
    pub location: String,
    /// Such as `RUNNING` or `TIMEOUT`. For several jobs, only if all have the same.
    pub state: Option<String>,
    pub running: bool,
    /// Whether this was asked from within the job, which goes on.
    pub so_far: bool,
    /// Whether the history has the job's end from Slurm and from all its nodes. `None` for any
    /// other source, as is the time at which the history last heard from Slurm.
    #[serde(rename = "final")]
    pub is_final: Option<bool>,
    pub polled_time: Option<f64>,
    pub start_time: Option<f64>,
    pub end_time: Option<f64>,
    pub runs: usize,
    /// The CPUs of each job's latest run, on all nodes together.
    pub cpus: Option<f64>,
    pub total: UsageFigures,
    #[serde(flatten)]
    pub cost: Cost,
    pub whole_node_estimate: Option<WholeNodeEstimate>,
    /// The PUE, carbon intensity and price that the user gave, from which each `cost` comes.
    pub assumptions: Assumptions,
    pub coverage: JobCoverage,
    /// Empty unless the runs had several owners.
    pub owners: Vec<OwnerEnergy>,
    /// The elements of an array, the components of a heterogeneous job, or the jobs of a list.
    /// Empty for a single job.
    pub parts: Vec<JobFigures>,
    pub steps: Vec<NamedFigures>,
    pub nodes: Vec<NamedFigures>,
    /// Pairs of a time and the power over all nodes.
    pub power_watts: Vec<(f64, f64)>,
    /// What is worth knowing, but casts no doubt on the figures.
    pub notes: Vec<String>,
    pub advice: Vec<String>,
    pub warnings: Vec<String>,
}

/// The job's estimated share of meters for entire nodes (`Platform`), such as BMCs. It is the job's
/// RAPL and GPU energy on those nodes, plus a share, by the CPUs that it held, of what else the
/// nodes drew.
#[derive(Debug, Serialize, Deserialize)]
pub struct WholeNodeEstimate {
    pub energy_joules: f64,
    pub energy_kwh: f64,
    /// How many of the nodes have such a meter.
    pub nodes: usize,
    #[serde(flatten)]
    pub cost: Cost,
}

/// How much of the job the figures cover. With several jobs, a node counts once for each job.
#[derive(Debug, Serialize, Deserialize)]
pub struct JobCoverage {
    /// How many nodes have energy, in the run that has the fewest.
    pub nodes: usize,
    /// How many nodes Slurm gave the job.
    pub allocated_nodes: Option<usize>,
    /// The share of the time in which neither RAPL nor a GPU went unmeasured.
    pub time: Option<f64>,
    /// The time for which usage is an estimate, because jobwatt could not follow the cgroups, added
    /// up over the nodes.
    pub estimated_seconds: f64,
    /// Whether the job had no cpuset on some node, which then had to guess the job's share of the
    /// energy that the node draws even when idle.
    pub unconfined: bool,
    /// On how many nodes each of `package`, `dram` and `gpu` was measured.
    pub domains: BTreeMap<String, usize>,
}

/// A row of the table of steps, nodes or jobs.
#[derive(Debug, Serialize, Deserialize)]
pub struct NamedFigures {
    pub name: String,
    #[serde(flatten)]
    pub figures: UsageFigures,
}

/// One of several jobs.
#[derive(Debug, Serialize, Deserialize)]
pub struct JobFigures {
    /// The job's own id (sacct's `JobIDRaw`), while the row's name may be such as `123_4`.
    pub job_id: u32,
    #[serde(flatten)]
    pub row: NamedFigures,
}

impl JobSummary {
    pub fn of_job(
        job: JobUsage,
        assumptions: &Assumptions,
        rates: &VaryingRates,
    ) -> Result<Self, RatesNeedHistory> {
        Self::new(vec![job], assumptions, rates)
    }

    /// Takes all jobs that were found for a selection as one.
    pub fn of_selection(
        found: FoundJobs,
        selection: &JobSelection,
        assumptions: &Assumptions,
        rates: &VaryingRates,
    ) -> Result<Self, RatesNeedHistory> {
        let mut summary = Self::new(found.jobs, assumptions, rates)?;
        if !summary.parts.is_empty() {
            summary.job_id = selection.first_id();
            summary.selection = Some(selection.to_string());
        }
        // These are about jobs that were asked for and are missing.
        if !found.warnings.is_empty() {
            summary.is_final = summary.is_final.and(Some(false));
            summary.advice.clear();
        }
        summary.warnings.extend(found.warnings);
        Ok(summary)
    }

    /// `jobs` is not empty.
    fn new(
        mut jobs: Vec<JobUsage>,
        assumptions: &Assumptions,
        rates: &VaryingRates,
    ) -> Result<Self, RatesNeedHistory> {
        infer_missing_times(&mut jobs);
        // Sorting by length first puts 7_2 before 7_10.
        jobs.sort_by_cached_key(|job| (sacct_name(job).len(), sacct_name(job)));
        let (runs, total) = (merged_runs(&jobs), total_figures(&jobs));
        let rated = RatedJobs::new(&jobs, &total, assumptions, rates)?;
        let running =
            all_nodes(&jobs).any(|node| node.is_running) || jobs.iter().any(|job| job.is_starting);
        let with_estimate = all_nodes(&jobs).filter(|node| node.has_energy(MeterKind::Platform));
        let whole_node_estimate =
            (total.whole_node_estimate_joules).map(|joules| WholeNodeEstimate {
                energy_joules: joules,
                energy_kwh: joules / JOULES_IN_A_KWH,
                nodes: with_estimate.count(),
                cost: assumptions.cost_of(Some(joules), rated.whole_node),
            });
        let warnings = messages(&jobs, |job| {
            let running = warnings::still_running(job).into_iter();
            running.chain(doubts(job)).collect()
        });
        let progress = jobs[0].progress.as_ref();
        let mut summary = Self {
            job_id: jobs[0].id,
            selection: None,
            labels: shared_labels(&jobs),
            source: jobs[0].source.into(),
            location: jobs[0].location.clone(),
            state: (states(&jobs)
                .into_keys()
                .collect::<Vec<_>>()
                .try_into()
                .ok())
            .map(|[only]: [_; 1]| only),
            running,
            so_far: false,
            is_final: progress.map(|_| jobs.iter().all(is_final)),
            polled_time: progress.and_then(|progress| progress.polled),
            start_time: runs.first().map(|run| run.start),
            end_time: runs.last().filter(|_| !running).map(|run| run.end),
            runs: jobs.iter().map(|job| nodes_of_each_run(job).len()).sum(),
            cpus: jobs.iter().map(cpus_of_latest_run).sum(),
            cost: assumptions.cost_of(total.energy_joules, rated.measured),
            total,
            whole_node_estimate,
            assumptions: assumptions.clone(),
            coverage: coverage(&jobs),
            owners: energy_by_owner(&jobs),
            parts: figures_by_job(&jobs),
            steps: figures_by_step(&jobs),
            nodes: figures_by_node(&jobs),
            power_watts: power_curve(&jobs),
            notes: messages(&jobs, |job| notes::of_job(job, gpus_of_job(job).counts)),
            advice: Vec::new(),
            warnings: [warnings, rated.warnings].concat(),
        };
        summary.advice = advice::of_job(&summary, &states(&jobs));
        Ok(summary)
    }
}

fn coverage(jobs: &[JobUsage]) -> JobCoverage {
    let mut domains = BTreeMap::new();
    for node in all_nodes(jobs) {
        for domain in node.totals.measured_joules_by_domain().into_keys() {
            *domains.entry(domain).or_default() += 1;
        }
    }
    JobCoverage {
        nodes: jobs.iter().map(nodes_with_energy).sum(),
        allocated_nodes: jobs.iter().map(|job| job.allocated_nodes).sum(),
        time: covered_share(&usage_on_all_nodes(jobs)),
        estimated_seconds: all_nodes(jobs).fold(0.0, |sum, node| sum + node.estimated_seconds),
        unconfined: all_nodes(jobs).any(JobOnNode::has_unknown_cpus),
        domains,
    }
}

fn energy_by_owner(jobs: &[JobUsage]) -> Vec<OwnerEnergy> {
    let mut owners = Vec::new();
    for energy in jobs.iter().flat_map(|job| &job.energy_by_owner) {
        energy.clone().add_to(&mut owners);
    }
    if owners.len() > 1 { owners } else { Vec::new() }
}

fn figures_by_job(jobs: &[JobUsage]) -> Vec<JobFigures> {
    let of_job = |job: &JobUsage| JobFigures {
        job_id: job.id,
        row: NamedFigures {
            name: sacct_name(job),
            figures: total_figures(slice::from_ref(job)),
        },
    };
    match jobs {
        [_] => Vec::new(),
        _ => jobs.iter().map(of_job).collect(),
    }
}

fn figures_by_step(jobs: &[JobUsage]) -> Vec<NamedFigures> {
    // The order is sacct's: batch and extern, and then by number. `other` comes last.
    let mut in_order = BTreeMap::<_, Vec<UsageOnNode>>::new();
    for job in all_nodes(jobs) {
        for (name, totals) in &job.steps {
            let order = (name == OTHER_STEPS, name.parse::<u32>().ok(), name);
            (in_order.entry(order).or_default()).push(UsageOnNode { job, totals });
        }
    }
    let rows = in_order.into_iter().map(|((_, _, name), on_nodes)| {
        // Steps' power is read only for a single job.
        let mut sampled = jobs[0].step_watts.get(name).copied().unwrap_or_default();
        if name == OTHER_STEPS {
            // A step's elapsed time can be worked out from its energy and mean power, but not for
            // `other`, whose many steps come and go.
            sampled.mean = None;
        }
        NamedFigures {
            name: name.clone(),
            figures: UsageFigures::new(&on_nodes, sampled, ResourceFigures::default()),
        }
    });
    rows.collect()
}

fn figures_by_node(jobs: &[JobUsage]) -> Vec<NamedFigures> {
    let mut by_name = BTreeMap::<_, (Vec<UsageOnNode>, Vec<GpuUse>)>::new();
    for job in jobs {
        for (name, node) in &job.nodes {
            let (usage, gpus) = by_name.entry(name).or_default();
            usage.push(UsageOnNode::of_job(node));
            let counts = GpuCounts::of_node(job, node);
            let time = GpuTime::new(&[node], counts, node.totals.elapsed());
            gpus.push(GpuUse { counts, time });
        }
    }
    let rows = by_name.into_iter().map(|(name, (of_jobs, gpus))| {
        let resources = ResourceFigures::new(&gpus, of_jobs.iter().map(|it| it.job));
        // Several jobs' peaks on one node need not have come at once, so their sum is unknown.
        let peak = of_jobs[0].job.peak_watts.filter(|_| of_jobs.len() == 1);
        NamedFigures {
            name: name.clone(),
            figures: UsageFigures::new(&of_jobs, SampledWatts { mean: None, peak }, resources),
        }
    });
    rows.collect()
}
