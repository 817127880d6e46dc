//! Jobs' totals on each node.

use std::collections::{HashMap, HashSet};

use super::Search;
use super::selection::Job;
use crate::query::counter_history::Gains;
use crate::query::counters::{Counted, CounterReader, Key, Scope};
use crate::query::origins::{Extent, OriginRanges};
use crate::query::prometheus::{Span, is_any};
use crate::query::run_owners::{has_several_owners, segments, shares};
use crate::query::{JOB, Result};
use crate::report::job::facts::{COUNTERS, Facts, OnNode, Owner, Quantity};

/// What was used before `since` is that of earlier jobs with the same ids.
pub fn add(
    search: &Search,
    jobs: &mut [(&Job, &mut Facts)],
    span: Span,
    since: Option<i64>,
) -> Result<()> {
    let (prometheus, nodes) = (search.prometheus, &search.nodes);
    let places = jobs.iter().enumerate();
    let places = HashMap::<_, _>::from_iter(places.map(|(place, it)| (it.0.id.to_string(), place)));
    let matchers = is_any(JOB, places.keys().map(String::as_str));
    let mut origins = OriginRanges::default();
    origins.add_jobs(prometheus, &matchers, (span, Extent::Whole))?;
    // Reading a long job scrape by scrape is slow. Its own counters need that only to be split
    // among owners, and its steps' only if a requeue may have used their numbers again.
    let (mut of_jobs, mut of_steps) = (HashSet::new(), HashSet::new());
    for (job, _) in jobs.iter() {
        for (node, runs) in &job.on_nodes {
            let key = Key {
                node: node.clone(),
                job: job.id.to_string(),
                step: String::new(),
            };
            let segments = segments(runs, &job.of_slurm);
            let is_one_run = (segments.iter())
                .all(|it| it.slurm_run.is_some() && it.slurm_run == segments[0].slurm_run);
            if since.is_some() || has_several_owners(&segments, &job.of_slurm) {
                of_jobs.insert(key.clone());
            }
            if since.is_some() || segments.len() > 1 && !is_one_run {
                of_steps.insert(key);
            }
        }
    }
    let scope = Scope {
        prometheus,
        nodes,
        span,
        matchers: &matchers,
        origins: &origins,
        detailed: &of_jobs,
        new_nodes: &HashSet::new(),
    };
    let counted = since.map_or(Counted::All, |since| Counted::After(since as f64));
    for (counter, quantity) in COUNTERS {
        let detailed = if counter.metric.starts_with("step_") {
            &of_steps
        } else {
            &of_jobs
        };
        for (key, gains) in
            CounterReader::new(counter, counted).gains(Scope { detailed, ..scope })?
        {
            let Some((job, facts)) = places.get(&key.job).map(|&place| &mut jobs[place]) else {
                continue;
            };
            // An earlier job's series may have lingered into this one's time.
            let is_left_over = since.is_some() && !key.step.is_empty() && gains.total() == 0.0;
            let Some(node) = facts.nodes.get_mut(&key.node).filter(|_| !is_left_over) else {
                continue;
            };
            take(node, &key, quantity, &gains);
            if let (Some(earlier), Some(first), "") =
                (job.earlier, gains.timeline.first(), &*key.step)
            {
                let end = earlier.latest_end.min(since.unwrap_or(0) as f64);
                node.has_inherited |=
                    first.since < end && first.job_start.is_some_and(|at| at < end);
            }
            if let (Quantity::Rapl | Quantity::Gpu, "") = (quantity, key.step.as_str()) {
                book_to_owners(job, facts, (&key.node, quantity), &gains);
            }
        }
    }

    let on_nodes = jobs.iter_mut().flat_map(|job| job.1.nodes.values_mut());
    (on_nodes.filter(|node| node.is_cut_off)).for_each(OnNode::distrust_counted_time);

    type Take = fn(&mut OnNode, &str, f64);
    let clock: Take = |node, step, hertz| {
        if step.is_empty() || node.steps.contains_key(step) {
            node.part(step).hertz = Some(hertz);
        }
    };
    let span = Span {
        from: since.unwrap_or(span.from),
        ..span
    };
    let gauges: [(&str, &str, Take); 4] = [
        ("last_over_time", "job_cpu_frequency_average_hertz", clock),
        ("last_over_time", "step_cpu_frequency_average_hertz", clock),
        ("max_over_time", "job_cpus", |node, _, cpus| {
            node.cpus = Some(cpus).filter(|&cpus| cpus > 0.0).or(node.cpus)
        }),
        ("max_over_time", "job_power_watts", |node, _, watts| {
            node.peak_watts = Some(node.peak_watts.map_or(watts, |peak| peak.max(watts)))
        }),
    ];
    for (function, metric, take) in gauges {
        for series in prometheus.over_each(function, metric, &matchers, span)? {
            let key = Key::of(nodes, &series);
            let facts = places.get(&key.job).map(|&place| &mut jobs[place].1);
            if let Some(node) = facts.and_then(|facts| facts.nodes.get_mut(&key.node)) {
                take(node, &key.step, series.value());
            }
        }
    }
    Ok(())
}

fn take(node: &mut OnNode, key: &Key, quantity: Quantity, gains: &Gains) {
    node.has_fallen |= key.step.is_empty() && gains.fallen > gains.total() * 1e-3;
    for (part, &gain) in &gains.by_part {
        let gain = match quantity {
            Quantity::CpuTime => gain - gains.counted_again(),
            _ => gain,
        };
        node.add(
            quantity,
            &key.step,
            part.first().map_or("", String::as_str),
            gain,
        );
    }
}

fn book_to_owners(job: &Job, facts: &mut Facts, (node, quantity): (&str, Quantity), gains: &Gains) {
    let segments = segments(&job.on_nodes[node], &job.of_slurm);
    let meter = if quantity == Quantity::Gpu {
        "gpu"
    } else {
        "rapl"
    };
    for share in (gains.timeline.iter()).flat_map(|gain| shares(gain, meter, &segments)) {
        let run = share.slurm_run.map(|place| &job.of_slurm[place]);
        let owner = run.map(Owner::of).unwrap_or_default();
        let is_it = |known: &&mut (Owner, f64)| known.0.is_billed_like(&owner);
        match facts.joules_by_owner.iter_mut().find(is_it) {
            Some(known) => known.1 += share.amount,
            None => facts.joules_by_owner.push((owner, share.amount)),
        }
    }
}
