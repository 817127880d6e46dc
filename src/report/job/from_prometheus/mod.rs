//! Jobs on all their nodes, from what Prometheus has stored.

mod completeness;
mod power;
mod selection;
mod usage;

use std::collections::{BTreeMap, BTreeSet};

use super::Wanted;
use super::facts::{Facts, OnNode, Owner};
use crate::query::node_runs::{self, RunState};
use crate::query::nodes::Nodes;
use crate::query::prometheus::{Clusters, Prometheus, Span, is_any};
use crate::query::run_owners::{is_wait_for_nodes, segments};
use crate::query::slurm_runs::SlurmRuns;
use crate::query::{FIRST_SCRAPE, Failure, JOB, JOB_START, Result, Series};
use crate::report::show;
use selection::Job;

/// For up to so many, reading all their samples is quicker than summing them up over months.
const FEW_JOBS: usize = 10;

/// All of a span is looked through, which costs little: only the jobs' own series are touched.
struct Search<'a> {
    prometheus: &'a Prometheus,
    nodes: Nodes,
}

/// The jobs, and warnings that are about none of them alone.
pub fn jobs(
    prometheus: &Prometheus,
    wanted: &Wanted,
    span: Span,
) -> Result<(Vec<Facts>, Vec<String>)> {
    let ids = selection::candidates(prometheus, wanted, span)?;
    let matchers = is_any(JOB, ids.iter().map(String::as_str));
    let starts = prometheus.over_each("min_over_time", JOB_START, &matchers, span)?;
    let of_slurm = match ids.len() {
        ..=FEW_JOBS => SlurmRuns::of_jobs(prometheus, ids.iter().map(String::as_str), span)?,
        _ => SlurmRuns::matching(prometheus, &matchers, span)?,
    };
    let clusters = Clusters {
        of_nodes: (starts.iter().map(|it| it.label("cluster").into())).collect(),
        of_controllers: of_slurm.clusters.clone(),
    };
    clusters.only_one()?;
    let search = Search {
        prometheus,
        nodes: name_nodes(prometheus, &starts, span)?,
    };
    let on_nodes = node_runs::read(prometheus, &search.nodes, &matchers, span)?;
    let all = selection::jobs(on_nodes, of_slurm);

    let (mut chosen, mut unknown, mut warnings) = (BTreeSet::new(), Vec::new(), Vec::new());
    for (selector, text) in &wanted.0 {
        let places = selection::chosen(selector, &all);
        unknown.extend(places.is_empty().then_some(text));
        let jobs = Vec::from_iter(places.iter().map(|&place| &all[place]));
        warnings.extend(completeness::warning(prometheus, selector, &jobs, span.to)?);
        chosen.extend(places);
    }
    let chosen = Vec::from_iter(chosen.into_iter().map(|place| &all[place]));
    if chosen.iter().all(|job| job.on_nodes.is_empty()) {
        return Err(not_found(prometheus, wanted, span, !chosen.is_empty())?);
    }

    let mut facts = Vec::from_iter(chosen.iter().map(|job| outline(prometheus, job, span.to)));
    let mut by_span = BTreeMap::<_, Vec<_>>::new();
    for (job, facts) in chosen.iter().zip(&mut facts) {
        by_span
            .entry(job.own_time())
            .or_default()
            .push((*job, facts));
    }
    for ((from, to), mut jobs) in by_span {
        let span = Span {
            to: to.unwrap_or(span.to),
            ..span
        };
        usage::add(&search, &mut jobs, span, from)?;
    }
    power::add(&search, &mut facts, &starts, span)?;
    let unknown = (!unknown.is_empty()).then(|| {
        format!(
            "Prometheus has nothing on {}, which is left out.",
            show::some_of(unknown)
        )
    });
    Ok((
        facts,
        (warnings
            .into_iter()
            .chain(unknown)
            .chain(prometheus.warning()))
        .collect(),
    ))
}

fn not_found(
    prometheus: &Prometheus,
    wanted: &Wanted,
    span: Span,
    is_listed: bool,
) -> Result<Failure> {
    let lately = Span::before(span.to, 3_600);
    let reasons = prometheus
        .withheld(lately)?
        .into_iter()
        .chain(prometheus.warning());
    let reasons = String::from_iter(reasons.map(|it| format!(". {}", it.trim_end_matches('.'))));
    if is_listed {
        return Ok(Failure::new(
            format_args!(
                "Slurm has run job {wanted}, but none of its nodes reported it to Prometheus{reasons}"
            ),
            "Its energy is unknown. Run `jobwatt doctor` on those nodes, and check that they are scraped.",
        ));
    }
    let (url, since) = (&prometheus.client.url, show::date(span.from as f64));
    let what = match wanted.raw_ids() {
        Some(_) => "nothing on",
        None => "nothing from `jobwatt cluster` on",
    };
    Ok(Failure::new(
        format_args!("Prometheus at {url} has {what} job {wanted} since {since}{reasons}"),
        "Check the id and --cluster.name. The job may not have started, or be older than --since or than Prometheus's retention.",
    ))
}

/// Where discovery has not put the name on every series. A day holds at least one `node_info`.
fn name_nodes(prometheus: &Prometheus, starts: &[Series], span: Span) -> Result<Nodes> {
    let (mut nodes, mut by_day) = (Nodes::default(), BTreeMap::<_, Vec<_>>::new());
    for start in starts.iter().filter(|it| it.label("slurm_node").is_empty()) {
        let day = (start.value() as i64).max(span.from) / 86_400;
        by_day.entry(day).or_default().push(start.label("instance"));
    }
    for (day, instances) in by_day {
        for matcher in is_any("instance", instances) {
            let span = Span::before((day + 1) * 86_400 + 3_600, 90_000);
            nodes.learn(prometheus, &matcher, span)?;
        }
    }
    Ok(nodes)
}

/// Whose job it is, and when it ran where.
fn outline(prometheus: &Prometheus, job: &Job, now: i64) -> Facts {
    let mut facts = Facts {
        id: job.id,
        source: ("prometheus", prometheus.client.url.to_string()),
        owner: job.of_slurm.last().map(Owner::of).unwrap_or_default(),
        earlier: job.earlier,
        is_starting: (job.of_slurm.last())
            .is_some_and(|run| run.start > now as f64 - FIRST_SCRAPE && run.end.is_none()),
        ..Facts::default()
    };
    let mut reported = BTreeSet::new();
    for (name, runs) in &job.on_nodes {
        let mut node = OnNode::default();
        node.used.runs = runs.iter().map(|run| (run.start, run.end)).collect();
        node.is_running = runs.iter().any(|run| run.state == RunState::Running);
        node.is_cut_off = runs.iter().any(|run| run.state == RunState::CutOff);
        let segments = segments(runs, &job.of_slurm);
        reported.extend(segments.iter().filter_map(|segment| segment.slurm_run));
        // The controller says only how many CPUs all nodes have given together.
        let given = segments.iter().map(|segment| {
            let run = &job.of_slurm[segment.slurm_run?];
            Some((run.cpus? / run.nodes?.max(1.0), segment.to - segment.from))
        });
        let given = given.collect::<Option<Vec<_>>>().unwrap_or_default();
        let seconds: f64 = given.iter().map(|it| it.1).sum();
        let supplied: f64 = given.iter().map(|(cpus, seconds)| cpus * seconds).sum();
        node.cpus_by_slurm = given
            .last()
            .filter(|_| seconds > 0.0)
            .map(|it| (it.0, supplied / seconds));
        facts.nodes.insert(name.clone(), node);
    }
    let is_a_run =
        |place: &usize| reported.contains(place) || !is_wait_for_nodes(&job.of_slurm, *place);
    let started = (0..job.of_slurm.len()).filter(is_a_run).count();
    facts.runs = Some((started, reported.len()));
    let sizes = job.of_slurm.iter().filter_map(|run| run.nodes);
    facts.allocated_nodes = sizes.reduce(f64::min).map(|nodes| nodes as usize);
    facts
}
