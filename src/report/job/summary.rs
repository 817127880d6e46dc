//! A job's figures in total, by step and by node. This is also its JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::facts::{Facts, OnNode, Owner, Used, add_up};
use crate::report::cost::{Assumptions, Cost, GPU};
use crate::report::show::{self, JOULES_IN_A_KWH};

/// A job loses a sample or two at its start. Only more than both of these is worth a warning.
const TOLERATED_SECONDS: f64 = 5.0;
const TOLERATED_SHARE: f64 = 0.01;

#[derive(Debug, Serialize)]
pub struct Summary {
    pub job_id: u32,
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

#[derive(Debug, Serialize)]
pub struct Coverage {
    /// Those with energy, in the run that has the fewest.
    pub nodes: usize,
    pub allocated_nodes: Option<usize>,
    /// The share of their time that was measured.
    pub time: Option<f64>,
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
pub struct Figures {
    pub energy_joules: Option<f64>,
    pub energy_kwh: Option<f64>,
    pub joules_by_domain: BTreeMap<String, f64>,
    /// Of those nodes that have such a meter. Steps have none.
    pub whole_node_estimate_joules: Option<f64>,
    pub elapsed_seconds: Option<f64>,
    pub average_watts: Option<f64>,
    pub peak_watts: Option<f64>,
    pub cpu_seconds: Option<f64>,
    pub cpu_efficiency: Option<f64>,
    pub frequency_hertz: Option<f64>,
    /// Whether elapsed time, average power and efficiency come from samples of power.
    pub approximate: bool,
}

fn ratio(above: Option<f64>, below: Option<f64>) -> Option<f64> {
    Some(above? / below.filter(|&below| below > 0.0)?)
}

/// Unknown if any term is.
fn total<'a, T: 'a>(
    terms: impl IntoIterator<Item = T>,
    term: impl Fn(T) -> Option<f64>,
) -> Option<f64> {
    terms.into_iter().map(term).sum()
}

/// The share of their time that the parts which have energy were measured for.
fn measured_share(parts: &[(&OnNode, &Used)]) -> Option<f64> {
    let metered = || parts.iter().filter(|(_, used)| used.has_rapl());
    let share = ratio(
        total(metered(), |(_, used)| used.measured_seconds),
        total(metered(), |(_, used)| used.elapsed()),
    );
    share.map(|share| share.min(1.0))
}

impl Figures {
    /// Of a job or one of its steps, on some nodes. `sampled` is its mean and peak watts.
    fn of(parts: &[(&OnNode, &Used)], sampled: (Option<f64>, Option<f64>)) -> Self {
        let used = add_up(parts.iter().map(|&(_, used)| used));
        let joules = used.total_joules();
        let approximate = used.runs.is_empty() && sampled.0.is_some();
        let elapsed = used.elapsed().or(ratio(joules, sampled.0));
        // Only RAPL's energy is short by that share.
        let gpu = used.joules.get(GPU).copied().unwrap_or(0.0);
        let rapl = ratio(
            joules.map(|all| all - gpu),
            measured_share(parts).or(Some(1.0)),
        );
        let average_watts = ratio(rapl.map(|rapl| rapl + gpu), elapsed);
        let timed = || parts.iter().filter(|(_, used)| used.cpu_seconds.is_some());
        let available = total(timed(), |(node, used)| {
            Some(node.cpus? * used.elapsed().or(elapsed)?)
        });
        Self {
            energy_joules: joules,
            energy_kwh: joules.map(|joules| joules / JOULES_IN_A_KWH),
            elapsed_seconds: elapsed,
            average_watts,
            // One below the mean shows that the samples missed the peak.
            peak_watts: (sampled.1)
                .filter(|&peak| peak > 0.0 && average_watts.is_none_or(|mean| peak >= mean * 0.99)),
            cpu_seconds: used.cpu_seconds,
            cpu_efficiency: ratio(used.cpu_seconds, available)
                .map(|share| if approximate { share.min(1.0) } else { share }),
            frequency_hertz: used.hertz,
            joules_by_domain: used.joules,
            whole_node_estimate_joules: used.estimate,
            approximate,
        }
    }
}

impl Summary {
    pub fn new(mut facts: Facts, assumptions: &Assumptions) -> Self {
        facts
            .nodes
            .values_mut()
            .for_each(OnNode::time_lasting_steps);
        let all = Vec::from_iter(facts.nodes.values().map(|node| (node, &node.used)));
        let runs = add_up(all.iter().map(|&(_, used)| used)).merged_runs();
        let running = facts.nodes.values().any(|node| node.is_running);
        let peaks = facts.power.iter().map(|&(_, watts)| watts);
        let peak = peaks
            .chain(facts.nodes.values().filter_map(|node| node.peak_watts))
            .reduce(f64::max);
        let total_figures = Figures::of(&all, (None, peak));

        let takes_part = |node: &OnNode, (from, to): (f64, f64)| {
            node.used
                .runs
                .iter()
                .any(|run| run.0 <= to && run.1 >= from)
        };
        let nodes_of = |run| {
            facts
                .nodes
                .values()
                .filter(move |node| takes_part(node, run))
        };
        let metered = |&run| {
            nodes_of(run)
                .filter(|node| !node.used.joules.is_empty())
                .count()
        };
        let mut domains = BTreeMap::new();
        for domain in all.iter().flat_map(|(_, used)| used.joules.keys()) {
            *domains.entry(domain.clone()).or_default() += 1;
        }
        let coverage = Coverage {
            nodes: runs.iter().map(metered).min().unwrap_or(0),
            allocated_nodes: facts.allocated_nodes,
            time: measured_share(&all),
            domains,
        };
        let estimates = || all.iter().filter_map(|(_, used)| used.estimate);
        let whole_node_estimate = estimates().reduce(|a, b| a + b).map(|joules| WholeNode {
            energy_joules: joules,
            energy_kwh: joules / JOULES_IN_A_KWH,
            nodes: estimates().count(),
            cost: assumptions.cost_of(joules),
        });
        let node = |(name, node): (&String, &OnNode)| Part {
            name: name.clone(),
            figures: Figures::of(&[(node, &node.used)], (None, node.peak_watts)),
        };
        Self {
            job_id: facts.id,
            running,
            start_time: runs.first().map(|run| run.0),
            end_time: runs.last().filter(|_| !running).map(|run| run.1),
            runs: runs.len(),
            cpus: runs
                .last()
                .and_then(|&run| total(nodes_of(run), |node| node.cpus)),
            cost: total_figures
                .energy_joules
                .map(|joules| assumptions.cost_of(joules))
                .unwrap_or_default(),
            total: total_figures,
            whole_node_estimate,
            assumptions: assumptions.clone(),
            steps: steps(&facts),
            nodes: facts.nodes.iter().map(node).collect(),
            warnings: [facts.warnings.clone(), gaps(&facts, &coverage, runs.len())].concat(),
            coverage,
            power_watts: facts.power,
            owner: facts.owner,
            source: facts.source.0,
            location: facts.source.1,
        }
    }
}

fn steps(facts: &Facts) -> Vec<Part> {
    let names = facts.nodes.values().flat_map(|node| node.steps.keys());
    // As sacct has them: batch, extern, and then by number.
    let ordered =
        BTreeSet::from_iter(names.map(|name| (name == "other", name.parse::<u32>().ok(), name)));
    let step = |(_, _, name): (_, _, &String)| {
        let parts = facts
            .nodes
            .values()
            .filter_map(|node| Some((node, node.steps.get(name)?)));
        let (mean, peak) = facts.step_watts.get(name).copied().unwrap_or_default();
        // It is many steps, which come and go.
        let sampled = (mean.filter(|_| name != "other"), peak);
        Part {
            name: name.clone(),
            figures: Figures::of(&Vec::from_iter(parts), sampled),
        }
    };
    ordered.into_iter().map(step).collect()
}

/// Why the energy is too low, if it is.
fn gaps(facts: &Facts, coverage: &Coverage, runs: usize) -> Vec<String> {
    let nodes = |is_meant: &dyn Fn(&OnNode) -> bool| {
        let names = facts.nodes.iter().filter(|(_, node)| is_meant(node));
        Some(show::some_of(names.map(|(name, _)| name))).filter(|names| !names.is_empty())
    };
    let has_gap = |node: &OnNode| {
        let times = node.used.elapsed().zip(node.used.measured_seconds);
        let is_short = |(all, measured): (f64, f64)| {
            all - measured > TOLERATED_SECONDS.max(all * TOLERATED_SHARE)
        };
        node.used.has_rapl() && times.is_some_and(is_short)
    };
    let lacks = |node: &OnNode, meter: &str| {
        let tolerated = TOLERATED_SECONDS.max(node.used.elapsed().unwrap_or(0.0) * TOLERATED_SHARE);
        node.used
            .unmeasured
            .get(meter)
            .is_some_and(|&seconds| seconds > tolerated)
    };
    let lacking = |meter: &str| {
        let times = facts
            .nodes
            .values()
            .filter_map(|node| node.used.unmeasured.get(meter));
        let longest = show::duration(times.copied().fold(0.0, f64::max));
        nodes(&|node| lacks(node, meter)).map(|names| format!("up to {longest} on {names}"))
    };
    let or_waited = match facts.source.0 {
        "exporter" => ", unless that is a wait between two runs",
        _ => "",
    };
    let missing = coverage.allocated_nodes.filter(|&all| all > coverage.nodes);
    let warnings = [
        nodes(&|node| node.used.joules.is_empty() && node.used.estimate.is_none())
            .map(|names| format!("No energy was measured on {names}. Run `jobwatt doctor` there.")),
        nodes(&|node| !node.used.has_rapl() && (node.used.estimate.is_some() || !node.used.joules.is_empty()))
            .map(|names| format!("RAPL measured nothing on {names}, so the energy leaves out processors and memory there.")),
        lacking(GPU).map(|gap| format!("The energy leaves out {gap} in which a GPU was not measured, or nobody could tell whose it was.")),
        lacking("platform").map(|gap| format!("The whole-node meter was not read for {gap}, so the estimate is too low.")),
        missing.map(|all| format!("The energy is that of {} of the job's {all} nodes, so it is too low.", coverage.nodes)),
        nodes(&has_gap).map(|names| format!("Part of the job's time on {names} was not measured{or_waited}.")),
        nodes(&|node| node.is_cut_off).map(|names| format!("The job's last moments on {names} are lost: the node or its exporter went away.")),
        (facts.runs.filter(|&started| started > runs))
            .map(|started| format!("Slurm started the job {started} times, and nodes reported only {runs} of those runs.")),
    ];
    warnings.into_iter().flatten().collect()
}
