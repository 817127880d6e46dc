//! Writes the answer of `jobwatt job` for a terminal, and the summary of it for a mail.
//!
//! A figure that is not known is written `unknown`, and one that is approximate or an estimate has
//! a `~` before it. The *energy* is that of RAPL (the processors' own meters) and GPUs. *Whole
//! node* is the job's share of what its nodes' BMCs or similar meters showed. It is an estimate,
//! and includes that energy.
//!
//! A *run* is one start of a job. If several jobs are taken as one, such as the elements of an
//! array, they are its `parts`. *PUE* (power usage effectiveness) is the site's factor for cooling
//! and other overhead.

use super::plot::plot;
use super::resources::ResourceFigures;
use super::summary::JobSummary;
use super::tables::{ENERGY, ON_GPUS, bytes, gpu_energy, section, wasted_kwh};
use crate::commands::cost::{self, Cost};
use crate::commands::terminal::{self, UNKNOWN, or_unknown};
use crate::model::{Assumptions, RateFile};
use crate::query::OwnerEnergy;

/// The whole answer for one job, or for several taken as one.
pub fn job(job: &JobSummary) -> String {
    let sections = [
        overview(job),
        plot(&job.power_watts).unwrap_or_default(),
        owners(&job.owners),
        section("Job", job.parts.iter().map(|part| &part.row)),
        section("Step", &job.steps),
        section("Node", &job.nodes),
        remarks(job),
    ];
    sections.concat()
}

/// The answer without its tables and colours, for a mail. Each line begins with a word of
/// jobwatt's, so none can be taken for a mailer's command or a header.
pub fn summary(job: &JobSummary) -> String {
    terminal::plain(&(overview(job) + &remarks(job)))
}

/// Each note, piece of advice and warning on a line of its own, after a blank line.
fn remarks(job: &JobSummary) -> String {
    let notes = job.notes.iter().map(|text| ("note", text));
    let lines = notes.chain(job.advice.iter().map(|text| ("advice", text)));
    let lines = lines.map(|(kind, text)| format!("{kind}: {}\n", terminal::escaped(text)));
    let lines = String::from_iter(lines);
    let blank_line = if lines.is_empty() { "" } else { "\n" };
    format!("{blank_line}{lines}{}", terminal::warnings(&job.warnings))
}

/// The lines at the top, each with a name and a value. A line whose value is `None` is left out.
fn overview(job: &JobSummary) -> String {
    let (labels, total) = (&job.labels, &job.total);
    let end = match job.running {
        true => "still running".into(),
        false => or_unknown(job.end_time, terminal::date),
    };
    let energy = |joules| {
        let kwh = terminal::kilowatt_hours(joules);
        format!("{kwh} kWh ({} J)", terminal::decimal(joules, 0))
    };
    let [average, peak] =
        [total.average_watts, total.peak_watts].map(|watts| or_unknown(watts, terminal::watts));
    let efficiency = |share| {
        let cpus = job.cpus.map(|cpus| terminal::count(cpus as usize, "CPU"));
        let cpus = cpus.unwrap_or("its CPUs".into());
        format!("{} of {cpus}", terminal::percent(share))
    };
    let [with_pue, carbon, money] = cost_texts(&job.cost, &job.assumptions);
    let lines = [
        (
            "Job",
            Some(job_name(job) + if job.so_far { ", so far" } else { "" }),
        ),
        ("Name", labels.name.clone()),
        ("User", labels.user.clone()),
        ("Account", labels.account.clone()),
        ("Partition", labels.partition.clone()),
        ("State", job.state.clone()),
        ("Start", Some(or_unknown(job.start_time, terminal::date))),
        ("End", Some(end)),
        ("Elapsed", Some(elapsed(job))),
        ("Energy", Some(or_unknown(total.energy_joules, energy))),
        (ON_GPUS, gpu_energy(total, energy)),
        ("Wasted", waste(job)),
        ("Power", Some(format!("{average} average, {peak} peak"))),
        (
            "CPU time",
            Some(or_unknown(total.cpu_seconds, terminal::duration)),
        ),
        (
            "CPU efficiency",
            Some(or_unknown(total.cpu_efficiency, efficiency)),
        ),
        (
            "Effective clock",
            Some(or_unknown(total.frequency_hertz, terminal::gigahertz)),
        ),
        ("GPUs", gpus(job)),
        ("GPU memory", gpu_memory(job)),
        ("Memory", memory(job)),
        ("With PUE", with_pue),
        ("Carbon", carbon),
        ("Cost", money),
        ("Whole node", whole_node_estimate(job)),
        ("Assuming", job.assumptions.in_words()),
        ("Coverage", Some(coverage(job))),
        ("Domains", Some(domains(job))),
        (
            "Source",
            Some(format!("{} at {}", job.source, job.location)),
        ),
    ];
    let lines = (lines.into_iter()).filter_map(|(name, value)| Some((name, value?)));
    terminal::name_value_lines(&Vec::from_iter(lines))
}

fn job_name(job: &JobSummary) -> String {
    if let Some(selection) = &job.selection {
        let jobs = terminal::count(job.parts.len(), "job");
        return format!("{selection}: {jobs}, added up");
    }
    match job.labels.array_id.as_ref().or(job.labels.het_id.as_ref()) {
        Some(name) => format!("{name} ({})", job.job_id),
        None => job.job_id.to_string(),
    }
}

fn gpus(job: &JobSummary) -> Option<String> {
    let gpus = Some(job.total.resources.gpus).filter(|gpus| gpus.has_any())?;
    let [used, held] = [gpus.used, gpus.held].map(|count| or_unknown(count, |it| it.to_string()));
    let busy = (job.total.resources.gpu_busy)
        .map(|share| format!(", busy for {} of the time", terminal::percent(share)));
    Some(format!(
        "{used} used, {held} held{}",
        busy.unwrap_or_default()
    ))
}

fn waste(job: &JobSummary) -> Option<String> {
    let (total, waste) = (&job.total, &job.total.resources.waste);
    let energy = total.energy_joules.filter(|&joules| joules > 0.0)?;
    let Some((kwh, joules)) = wasted_kwh(total).zip(waste.waste_joules) else {
        return Some(UNKNOWN.into());
    };
    let hardware = match (waste.cpu_waste_joules, waste.gpu_waste_joules) {
        (Some(_), Some(_)) => "CPUs and GPUs",
        (None, Some(_)) => "GPUs",
        (_, None) => "CPUs",
    };
    let share = terminal::percent(joules / energy);
    Some(format!(
        "{kwh} kWh, {share} of the energy, on {hardware} that were held and idle"
    ))
}

fn gpu_memory(job: &JobSummary) -> Option<String> {
    let resources = &job.total.resources;
    let peak =
        (resources.gpu_memory_peak_bytes).filter(|&peak| peak > 0 || resources.gpus.has_any())?;
    let node = fullest_node(job, |node| node.gpu_memory_peak_bytes);
    Some(format!("{} peak{node}", bytes(peak)))
}

fn memory(job: &JobSummary) -> Option<String> {
    let resources = &job.total.resources;
    let (peak, limit) = (resources.memory_peak_bytes, resources.memory_limit_bytes);
    peak.or(limit)?;
    let of_limit = match (limit.map(bytes), resources.memory_share()) {
        (Some(limit), Some(share)) => {
            format!(", {} of the {limit} allowed", terminal::percent(share))
        }
        (Some(limit), None) => format!(", {limit} allowed"),
        (None, _) => String::new(),
    };
    let node = fullest_node(job, |node| node.memory_peak_bytes);
    Some(format!("{} peak{of_limit}{node}", or_unknown(peak, bytes)))
}

/// Says that a figure of memory is one node's, if the job had several. `peak` gives it for a node.
fn fullest_node(job: &JobSummary, peak: fn(&ResourceFigures) -> Option<u64>) -> String {
    let all = job.nodes.len();
    let known = (job.nodes.iter()).filter_map(|node| peak(&node.figures.resources));
    match known.count() {
        _ if !job.parts.is_empty() => ", for the fullest job on one node".into(),
        known if known == 0 || all == 1 => String::new(),
        known if known == all => format!(", on the fullest of {all} nodes"),
        known => format!(", on the fullest node, but known for only {known} of {all}"),
    }
}

/// The energy with PUE, the carbon and the money, each with its unit. A gap in a file of rates
/// makes its figure unknown.
fn cost_texts(cost: &Cost, assumptions: &Assumptions) -> [Option<String>; 3] {
    let unknown = |file: &Option<RateFile>| file.as_ref().map(|_| UNKNOWN.to_owned());
    [
        (cost.facility_kwh).map(|kwh| format!("{} kWh", terminal::significant(kwh, 4))),
        (cost.carbon_kg)
            .map(|kg| format!("{} kg CO2e", terminal::significant(kg, 3)))
            .or(unknown(&assumptions.carbon_file)),
        (cost.cost)
            .map(|money| assumptions.with_currency(terminal::significant(money, 3)))
            .or(unknown(&assumptions.price_file)),
    ]
}

fn whole_node_estimate(job: &JobSummary) -> Option<String> {
    let estimate = job.whole_node_estimate.as_ref()?;
    let energy = format!("{} kWh", terminal::kilowatt_hours(estimate.energy_joules));
    let [with_pue, carbon, money] = cost_texts(&estimate.cost, &job.assumptions);
    let with_pue = with_pue.map(|kwh| format!("{kwh} with PUE"));
    let named = |text: Option<String>, name: &str| match text {
        Some(text) if text == UNKNOWN => Some(format!("{UNKNOWN} {name}")),
        text => text,
    };
    let figures = [
        Some(energy),
        with_pue,
        named(carbon, "carbon"),
        named(money, "cost"),
    ]
    .into_iter()
    .flatten();
    let allocated = job.coverage.allocated_nodes.unwrap_or(0);
    let all_nodes = allocated.max(job.nodes.len()).max(job.coverage.nodes);
    let limit = match estimate.nodes < all_nodes {
        true => format!(" for only {} of {all_nodes} nodes", estimate.nodes),
        false => String::new(),
    };
    Some(format!(
        "an estimate{limit}: {}",
        Vec::from_iter(figures).join(", ")
    ))
}

fn elapsed(job: &JobSummary) -> String {
    let elapsed = or_unknown(job.total.elapsed_seconds, terminal::duration);
    match job.runs {
        _ if !job.parts.is_empty() => format!("{elapsed} in which any of them ran"),
        0 | 1 => elapsed,
        runs => format!("{elapsed} in {runs} runs, which are added up"),
    }
}

/// Says how much of the job the figures cover: how many of its nodes have energy, what share of the
/// time was measured, and for how long, added up over nodes, usage had to be estimated.
fn coverage(job: &JobSummary) -> String {
    let coverage = &job.coverage;
    let mut phrases = vec![match coverage.allocated_nodes {
        Some(all) => format!("{} of {}", coverage.nodes, terminal::count(all, "node")),
        None => {
            let nodes = terminal::count(coverage.nodes, "node");
            format!("{nodes} (any others are not known here)")
        }
    }];
    if !job.parts.is_empty() {
        phrases.push("counted for each job".into());
    }
    if let Some(share) = coverage.time {
        phrases.push(format!("{} of the time", terminal::percent(share)));
    }
    // Less would be written as 00:00:00.
    if coverage.estimated_seconds >= 0.5 {
        let time = terminal::duration(coverage.estimated_seconds);
        phrases.push(format!("{time} of it estimated"));
    }
    phrases.join(", ")
}

/// Lists what was measured, out of `package` (processors), `dram` (memory) and `gpu`.
fn domains(job: &JobSummary) -> String {
    let nodes_by_domain = &job.coverage.domains;
    let most = nodes_by_domain.values().copied().max().unwrap_or(0);
    // The reverse order puts `package` before `dram`.
    let names = (nodes_by_domain.iter().rev()).map(|(domain, &nodes)| match nodes == most {
        true => domain.clone(),
        false => format!("{domain} (on {nodes} of {most} nodes)"),
    });
    cost::describe_domains(&Vec::from_iter(names))
}

/// The table of energy by *owner* (user, account and partition) after a blank line. There is none
/// unless the runs had several owners.
fn owners(owners: &[OwnerEnergy]) -> String {
    if owners.is_empty() {
        return String::new();
    }
    let line = |owner: &OwnerEnergy| {
        let names = [&owner.user, &owner.account, &owner.partition];
        let names = names.map(|name| name.clone().unwrap_or(UNKNOWN.into()));
        [&names[..], &[terminal::kilowatt_hours(owner.energy_joules)]].concat()
    };
    let header = ["User", "Account", "Partition", ENERGY];
    format!("\n{}", terminal::table(&header, 3, owners.iter().map(line)))
}
