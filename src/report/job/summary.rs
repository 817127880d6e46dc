//! The figures of a job, or of several taken as one, in total, by step and by node. This is also its JSON.

use std::collections::BTreeMap;

use serde::Serialize;

use super::facts::{Facts, OnNode, Owner, Used, add_up};
use super::figures::{Figures, measured_share, total};
use super::warnings;
use crate::report::cost::{Assumptions, Cost};
use crate::report::show::{self, JOULES_IN_A_KWH};

#[derive(Debug, Serialize)]
pub struct Summary {
    /// For several, the first id that was asked for.
    pub job_id: u32,
    /// What was asked for, where that is several jobs.
    pub selection: Option<String>,
    /// That of the latest run. For several jobs, what they all have in common.
    #[serde(flatten)]
    pub owner: Owner,
    pub source: &'static str,
    pub location: String,
    pub running: bool,
    pub start_time: Option<f64>,
    pub end_time: Option<f64>,
    pub runs: usize,
    pub cpus: Option<f64>,
    pub total: Figures,
    #[serde(flatten)]
    pub cost: Cost,
    pub whole_node_estimate: Option<WholeNode>,
    pub assumptions: Assumptions,
    pub coverage: Coverage,
    /// Empty unless there are several.
    pub owners: Vec<OwnersShare>,
    /// The elements of an array, the components of a heterogeneous job, or the jobs of a list.
    pub parts: Vec<JobPart>,
    pub steps: Vec<Part>,
    pub nodes: Vec<Part>,
    pub power_watts: Vec<(f64, f64)>,
    pub warnings: Vec<String>,
}

/// The job's estimated share of its nodes' own meters. It contains the total.
#[derive(Debug, Serialize)]
pub struct WholeNode {
    pub energy_joules: f64,
    pub energy_kwh: f64,
    /// Those that have such a meter.
    pub nodes: usize,
    #[serde(flatten)]
    pub cost: Cost,
}

/// With several jobs, a node counts once for each.
#[derive(Debug, Serialize)]
pub struct Coverage {
    /// Those with energy, in the run that has the fewest.
    pub nodes: usize,
    pub allocated_nodes: Option<usize>,
    /// The share of their time that was measured.
    pub time: Option<f64>,
    /// The time for which usage is an estimate, added up over the nodes.
    pub estimated_seconds: f64,
    /// Whether idle energy was shared without knowing the job's CPUs.
    pub unconfined: bool,
    /// On how many nodes each was measured.
    pub domains: BTreeMap<String, usize>,
}

#[derive(Debug, Serialize)]
pub struct Part {
    pub name: String,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Debug, Serialize)]
pub struct JobPart {
    pub job_id: u32,
    #[serde(flatten)]
    pub part: Part,
}

#[derive(Debug, Serialize)]
pub struct OwnersShare {
    pub user: Option<String>,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub energy_joules: f64,
}

type Pieces<'a> = Vec<(&'a OnNode, &'a Used)>;

fn pieces(jobs: &[Facts]) -> Pieces<'_> {
    let nodes = jobs.iter().flat_map(|job| job.nodes.values());
    nodes.map(|node| (node, &node.used)).collect()
}

fn merged_runs(jobs: &[Facts]) -> Vec<(f64, f64)> {
    add_up(pieces(jobs).into_iter().map(|(_, used)| used)).merged_runs()
}

/// For each run of a job, the nodes that took part in it.
fn nodes_of_runs(job: &Facts) -> Vec<Vec<&OnNode>> {
    let runs = merged_runs(std::slice::from_ref(job));
    let mut nodes = vec![Vec::new(); runs.len()];
    for node in job.nodes.values() {
        let places = (node.used.merged_runs().into_iter())
            .map(|own| runs.partition_point(|run| run.0 <= own.0).saturating_sub(1));
        let mut places = Vec::from_iter(places);
        places.dedup();
        places.into_iter().for_each(|place| nodes[place].push(node));
    }
    nodes
}

fn power(jobs: &[Facts]) -> Vec<(f64, f64)> {
    let mut watts = BTreeMap::<i64, f64>::new();
    for &(at, value) in jobs.iter().flat_map(|job| &job.power) {
        *watts.entry(at as i64).or_default() += value;
    }
    watts.into_iter().map(|(at, it)| (at as f64, it)).collect()
}

fn totals(jobs: &[Facts]) -> Figures {
    let (pieces, curve) = (pieces(jobs), power(jobs).into_iter());
    let peaks = pieces.iter().filter_map(|(node, _)| node.peak_watts);
    let peak = peaks.chain(curve.map(|(_, watts)| watts)).reduce(f64::max);
    Figures::of(&pieces, (None, peak))
}

/// The nodes with energy, in the run that has the fewest.
fn metered_nodes(job: &Facts) -> usize {
    let metered =
        |nodes: &Vec<&OnNode>| nodes.iter().filter(|it| !it.used.joules.is_empty()).count();
    nodes_of_runs(job).iter().map(metered).min().unwrap_or(0)
}

fn coverage(jobs: &[Facts]) -> Coverage {
    let (pieces, mut domains) = (pieces(jobs), BTreeMap::new());
    for domain in pieces.iter().flat_map(|(_, used)| used.joules.keys()) {
        *domains.entry(domain.clone()).or_default() += 1;
    }
    Coverage {
        nodes: jobs.iter().map(metered_nodes).sum(),
        allocated_nodes: jobs.iter().map(|job| job.allocated_nodes).sum(),
        time: measured_share(&pieces),
        estimated_seconds: (pieces.iter()).fold(0.0, |sum, it| sum + it.0.estimated_seconds),
        unconfined: pieces.iter().any(|(node, _)| node.has_unknown_cpus()),
        domains,
    }
}

/// As sacct names it.
fn name(job: &Facts) -> String {
    let place = job.owner.array_id.as_ref().or(job.owner.het_id.as_ref());
    place.cloned().unwrap_or(job.id.to_string())
}

impl Summary {
    pub fn new(job: Facts, assumptions: &Assumptions) -> Self {
        Self::of_all(vec![job], assumptions)
    }

    /// `jobs` is not empty.
    pub fn of_all(mut jobs: Vec<Facts>, assumptions: &Assumptions) -> Self {
        for node in jobs.iter_mut().flat_map(|job| job.nodes.values_mut()) {
            node.allow_for_clock_steps();
            node.time_lasting_steps();
        }
        // Shorter names first puts 7_2 before 7_10.
        jobs.sort_by_cached_key(|job| (name(job).len(), name(job)));
        let (pieces, runs, figures) = (pieces(&jobs), merged_runs(&jobs), totals(&jobs));
        let running = pieces.iter().any(|(node, _)| node.is_running)
            || jobs.iter().any(|job| job.is_starting);
        let estimates = || pieces.iter().filter_map(|(_, used)| used.estimate);
        let whole_node_estimate = estimates().reduce(|a, b| a + b).map(|joules| WholeNode {
            energy_joules: joules,
            energy_kwh: joules / JOULES_IN_A_KWH,
            nodes: estimates().count(),
            cost: assumptions.cost_of(joules),
        });
        let cpus = |job| total(nodes_of_runs(job).last()?, |node| node.cpus_held().0);
        let part = |job: &Facts| JobPart {
            job_id: job.id,
            part: Part {
                name: name(job),
                figures: totals(std::slice::from_ref(job)),
            },
        };
        Self {
            job_id: jobs[0].id,
            selection: None,
            owner: common_owner(&jobs),
            source: jobs[0].source.0,
            location: jobs[0].source.1.clone(),
            running,
            start_time: runs.first().map(|run| run.0),
            end_time: runs.last().filter(|_| !running).map(|run| run.1),
            runs: jobs.iter().map(|job| nodes_of_runs(job).len()).sum(),
            cpus: total(&jobs, cpus),
            cost: (figures.energy_joules.map(|it| assumptions.cost_of(it))).unwrap_or_default(),
            total: figures,
            whole_node_estimate,
            assumptions: assumptions.clone(),
            coverage: coverage(&jobs),
            owners: owners(&jobs),
            parts: jobs.iter().filter(|_| jobs.len() > 1).map(part).collect(),
            steps: steps(&jobs),
            nodes: nodes(&jobs),
            power_watts: power(&jobs),
            warnings: all_warnings(&jobs),
        }
    }
}

fn common_owner(jobs: &[Facts]) -> Owner {
    let common = |field: fn(&Owner) -> &Option<String>| {
        let first = field(&jobs[0].owner);
        (first.clone()).filter(|_| jobs.iter().all(|job| field(&job.owner) == first))
    };
    Owner {
        array_id: common(|owner| &owner.array_id),
        het_id: common(|owner| &owner.het_id),
        name: common(|owner| &owner.name),
        user: common(|owner| &owner.user),
        account: common(|owner| &owner.account),
        partition: common(|owner| &owner.partition),
    }
}

fn owners(jobs: &[Facts]) -> Vec<OwnersShare> {
    let mut shares = Vec::<(&Owner, f64)>::new();
    for (owner, joules) in jobs.iter().flat_map(|job| &job.joules_by_owner) {
        match shares.iter_mut().find(|it| it.0.is_billed_like(owner)) {
            Some(known) => known.1 += joules,
            None => shares.push((owner, *joules)),
        }
    }
    let share = |&(owner, energy_joules): &(&Owner, f64)| OwnersShare {
        user: owner.user.clone(),
        account: owner.account.clone(),
        partition: owner.partition.clone(),
        energy_joules,
    };
    shares
        .iter()
        .filter(|_| shares.len() > 1)
        .map(share)
        .collect()
}

fn steps(jobs: &[Facts]) -> Vec<Part> {
    // As sacct has them: batch, extern, and then by number.
    let mut ordered = BTreeMap::<_, Pieces>::new();
    for node in jobs.iter().flat_map(|job| job.nodes.values()) {
        for (name, used) in &node.steps {
            let place = (name == "other", name.parse::<u32>().ok(), name);
            ordered.entry(place).or_default().push((node, used));
        }
    }
    let step = |((_, _, name), pieces): ((_, _, &String), Pieces)| {
        let (mean, peak) = jobs[0].step_watts.get(name).copied().unwrap_or_default();
        // It is many steps, which come and go.
        let sampled = (mean.filter(|_| name != "other"), peak);
        Part {
            name: name.clone(),
            figures: Figures::of(&pieces, sampled),
        }
    };
    ordered.into_iter().map(step).collect()
}

fn nodes(jobs: &[Facts]) -> Vec<Part> {
    let mut by_name = BTreeMap::<_, Pieces>::new();
    for (name, node) in jobs.iter().flat_map(|job| &job.nodes) {
        by_name.entry(name).or_default().push((node, &node.used));
    }
    let node = |(name, pieces): (&String, Pieces)| {
        // Several jobs' peaks need not have come at once.
        let peak = pieces[0].0.peak_watts.filter(|_| pieces.len() == 1);
        Part {
            name: name.clone(),
            figures: Figures::of(&pieces, (None, peak)),
        }
    };
    by_name.into_iter().map(node).collect()
}

/// With several jobs, each warning stands once and names those that it is about.
fn all_warnings(jobs: &[Facts]) -> Vec<String> {
    let of_job = |job| warnings::of(job, metered_nodes(job));
    if let [job] = jobs {
        return of_job(job);
    }
    let mut about = BTreeMap::<String, Vec<String>>::new();
    for job in jobs {
        for warning in of_job(job) {
            about.entry(warning).or_default().push(name(job));
        }
    }
    let named = |(warning, names)| format!("{}: {warning}", show::some_of::<String>(names));
    about.into_iter().map(named).collect()
}
