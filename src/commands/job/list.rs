//! Makes the answer of `jobwatt jobs`: a line for each job or array that ran in a period. These
//! structs are also its JSON. A line's figures are those that `jobwatt job` gives for the same jobs.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::figures::UsageFigures;
use super::rated::RatedJobs;
use super::totals::{
    cpus_of_latest_run, doubts, infer_missing_times, merged_runs, messages, sacct_name,
    shared_labels, states, total_figures,
};
use crate::commands::cost::Cost;
use crate::commands::terminal::in_utc;
use crate::model::{Assumptions, VaryingRates};
use crate::query::history::{HistoryFiles, JobListRequest};
use crate::query::{JobUsage, OwnerFilter, SlurmLabels, TimeRange};

pub const DEFAULT_LINES: usize = 1_000;

/// What comes first in a list. A line whose figure is unknown comes last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum JobOrder {
    /// The newest
    #[default]
    Start,
    /// The longest
    Elapsed,
    /// The most energy
    Energy,
    /// The most wasted energy
    Waste,
    /// The highest cost
    Cost,
    /// The lowest CPU efficiency
    Cpu,
    /// The least busy GPUs
    Gpu,
    /// The lowest use of its memory
    Memory,
}

pub struct JobListOptions {
    pub period: TimeRange,
    pub filter: OwnerFilter,
    pub checks_names: bool,
    pub folds_arrays: bool,
    pub order: JobOrder,
    pub most_lines: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobOverview {
    /// These two are in RFC 3339 form, in UTC.
    pub from: String,
    pub to: String,
    pub source: String,
    pub location: String,
    /// How many lines there would be without a limit.
    pub matched: usize,
    pub jobs: Vec<JobLine>,
    pub assumptions: Assumptions,
    /// Each line has its own as well.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobLine {
    /// As `jobwatt job` takes it: `4242`, `123_4`, `123+1`, or `123_[0-3,8]` for several elements.
    pub id: String,
    /// The raw id, or the array's id.
    pub job_id: u32,
    pub cluster: Option<String>,
    #[serde(flatten)]
    pub labels: SlurmLabels,
    /// How many of its jobs are in each state.
    pub states: BTreeMap<String, usize>,
    /// When Slurm first started it, in Unix seconds.
    pub start_time: Option<f64>,
    pub end_time: Option<f64>,
    pub cpus: Option<f64>,
    #[serde(flatten)]
    pub figures: UsageFigures,
    #[serde(flatten)]
    pub cost: Cost,
    pub warnings: Vec<String>,
}

impl JobOverview {
    pub fn read(
        histories: &HistoryFiles,
        options: JobListOptions,
        assumptions: &Assumptions,
        rates: &VaryingRates,
    ) -> Result<Self> {
        let JobListOptions {
            period,
            filter,
            checks_names,
            folds_arrays,
            order,
            most_lines,
        } = options;
        let request = JobListRequest {
            period,
            filter,
            checks_names,
            folds_arrays,
            newest: (order == JobOrder::Start).then_some(most_lines),
        };
        let keep_first = |lines: &mut Vec<JobLine>| {
            lines.sort_by(|a, b| order.compare(a, b));
            lines.truncate(most_lines);
        };
        let mut lines = Vec::new();
        let listed = histories.list_jobs(&request, |cluster, jobs| {
            lines.push(JobLine::new(cluster, jobs, assumptions, rates)?);
            // A month may have a million lines, of which few are wanted.
            if lines.len() / 2 > most_lines {
                keep_first(&mut lines);
            }
            Ok(())
        })?;
        keep_first(&mut lines);
        Ok(Self {
            from: in_utc(period.from),
            to: in_utc(period.to),
            source: "history".into(),
            location: listed.location,
            matched: listed.lines,
            jobs: lines,
            assumptions: assumptions.clone(),
            warnings: listed.warnings,
        })
    }

    pub fn has_warnings(&self) -> bool {
        !self.warnings.is_empty() || self.jobs.iter().any(|line| !line.warnings.is_empty())
    }
}

impl JobLine {
    /// `jobs` is one job, or elements of one array.
    fn new(
        cluster: Option<&str>,
        mut jobs: Vec<JobUsage>,
        assumptions: &Assumptions,
        rates: &VaryingRates,
    ) -> Result<Self> {
        infer_missing_times(&mut jobs);
        let figures = total_figures(&jobs);
        let rated = RatedJobs::new(&jobs, &figures, assumptions, rates)?;
        let progress = || jobs.iter().filter_map(|job| job.progress.as_ref());
        let (job_id, id) = array_name(&jobs).unwrap_or((jobs[0].id, sacct_name(&jobs[0])));
        let has_ended = progress().all(|it| !it.is_awaited);
        Ok(Self {
            id,
            job_id,
            cluster: cluster.map(String::from),
            labels: shared_labels(&jobs),
            states: states(&jobs),
            start_time: progress().map(|it| it.start).reduce(f64::min),
            end_time: merged_runs(&jobs)
                .last()
                .filter(|_| has_ended)
                .map(|run| run.end),
            cpus: jobs.iter().map(cpus_of_latest_run).sum(),
            cost: assumptions.cost_of(figures.energy_joules, rated.measured),
            figures,
            warnings: [messages(&jobs, doubts), rated.warnings].concat(),
        })
    }

    pub fn job_count(&self) -> usize {
        self.states
            .values()
            .fold(0, |sum, &count| sum.saturating_add(count))
    }
}

/// The id of the array, and the name for these of its elements. `None` for a single job.
fn array_name(jobs: &[JobUsage]) -> Option<(u32, String)> {
    fn position(job: &JobUsage) -> Option<(u32, u32)> {
        let (id, index) = job.labels.array_id.as_ref()?.split_once('_')?;
        id.parse().ok().zip(index.parse().ok())
    }
    let (id, _) = position(&jobs[0]).filter(|_| jobs.len() > 1)?;
    let indices = BTreeSet::from_iter(jobs.iter().filter_map(position).map(|(_, index)| index));
    let indices = Vec::from_iter(indices);
    let ranges = indices
        .chunk_by(|a, b| b - a == 1)
        .map(|range| match range {
            [first, .., last] => format!("{first}-{last}"),
            _ => range[0].to_string(),
        });
    Some((id, format!("{id}_[{}]", Vec::from_iter(ranges).join(","))))
}

impl JobOrder {
    /// The larger comes first.
    fn key(self, line: &JobLine) -> Option<f64> {
        let (figures, resources) = (&line.figures, &line.figures.resources);
        match self {
            Self::Start => line.start_time,
            Self::Elapsed => figures.elapsed_seconds,
            Self::Energy => figures.energy_joules,
            Self::Waste => resources.waste.waste_joules,
            Self::Cost => line.cost.cost,
            Self::Cpu => Some(-figures.cpu_efficiency?),
            Self::Gpu => Some(-resources.gpu_busy?),
            Self::Memory => Some(-resources.memory_share()?),
        }
    }

    fn compare(self, a: &JobLine, b: &JobLine) -> Ordering {
        let key = |line| self.key(line).unwrap_or(f64::NEG_INFINITY);
        key(b).total_cmp(&key(a)).then(b.job_id.cmp(&a.job_id))
    }
}
