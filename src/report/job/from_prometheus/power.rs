//! Jobs' power over time, and their steps' mean and peak power.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Search;
use crate::query::prometheus::{Span, is_any};
use crate::query::{FIRST_SCRAPE, JOB, Result, STEP, Series};
use crate::report::job::facts::{Facts, add_up};
use crate::report::show;

/// Points of the power curve, for all nodes together and for each.
const POINTS: (usize, [usize; 2]) = (200_000, [120, 2_000]);

/// Of the `job` or its `step`s, by RAPL and GPUs together.
fn watts(search: &Search, level: &str, jobs: &str) -> String {
    let [rapl, gpu] = ["", "_gpu"]
        .map(|kind| (search.prometheus).select(&format!("{level}{kind}_power_watts"), &[jobs]));
    format!("{rapl} + {gpu} or {rapl} or {gpu}")
}

/// The first start and the last end.
fn life(job: &Facts) -> Option<(f64, f64)> {
    let runs = add_up(job.nodes.values().map(|node| &node.used)).merged_runs();
    Some((runs.first()?.0, runs.last()?.1))
}

pub fn add(search: &Search, jobs: &mut [Facts], starts: &[Series], span: Span) -> Result<()> {
    let lives = Vec::from_iter(jobs.iter().map(life));
    let widest = |a: (f64, f64), b: (f64, f64)| (a.0.min(b.0), a.1.max(b.1));
    let Some((first, last)) = lives.iter().flatten().copied().reduce(widest) else {
        return Ok(());
    };
    let from = (first as i64).max(span.from);
    let all = Span {
        from,
        to: (last.ceil() as i64).max(from),
    };
    let widest_job = jobs.iter().map(|job| job.nodes.len()).max().unwrap_or(1);
    let points = (POINTS.0 / widest_job.max(jobs.len())).clamp(POINTS.1[0], POINTS.1[1]);
    let step = (all.to - all.from) / points as i64 + 1;

    let places = jobs.iter().enumerate();
    let places = HashMap::<_, _>::from_iter(places.map(|(place, job)| (job.id.to_string(), place)));
    let matchers = is_any(JOB, places.keys().map(String::as_str));
    let mut curves = vec![BTreeMap::<i64, HashMap<String, f64>>::new(); jobs.len()];
    for matcher in &matchers {
        for curve in (search.prometheus).every(step, &watts(search, "job", matcher), all)? {
            let (name, place) = (search.nodes.name(&curve), places.get(curve.label(JOB)));
            let Some((&place, node)) =
                place.and_then(|it| Some((it, jobs[*it].nodes.get_mut(name)?)))
            else {
                continue;
            };
            // Another job may have had the id at another time.
            let is_its_own =
                |at: f64| lives[place].is_some_and(|it| it.0 - 1.0 <= at && at <= it.1 + 1.0);
            for &(at, watts) in curve.samples.iter().filter(|sample| is_its_own(sample.0)) {
                // The peak among its stored samples is that of RAPL alone.
                node.peak_watts = Some(node.peak_watts.map_or(watts, |peak| peak.max(watts)));
                (curves[place].entry(at as i64).or_default()).insert(name.into(), watts);
            }
        }
    }
    for (job, curve) in jobs.iter_mut().zip(curves) {
        let total = |(at, nodes): (i64, HashMap<_, f64>)| (at as f64, nodes.values().sum());
        job.power = curve.into_iter().map(total).collect();
    }

    let [job] = jobs else { return Ok(()) };
    let unseen = job.power.first().map_or(0.0, |point| point.0 - first);
    if unseen > FIRST_SCRAPE.max((last - first) / 10.0) {
        job.warnings.push(format!(
            "Prometheus has no power for the job's first {}, so the peaks and the plot leave that out.",
            show::duration(unseen)
        ));
    }
    // Prometheus cannot tell that two instances are one node, and would add them up.
    let instances = BTreeSet::from_iter(starts.iter().map(|start| start.label("instance")));
    if instances.len() > job.nodes.len() {
        return Ok(());
    }
    let (selection, range) = (watts(search, "step", &matchers[0]), all.range());
    let of_steps =
        format!("(sum by ({STEP}) (max by ({STEP}, instance) ({selection})) > 0)[{range}:{step}s]");
    let ask = |function| (search.prometheus).at(&format!("{function}({of_steps})"), all.to);
    for series in ask("avg_over_time")? {
        (job.step_watts.entry(series.label(STEP).into()).or_default()).0 = Some(series.value());
    }
    for series in ask("max_over_time")? {
        (job.step_watts.entry(series.label(STEP).into()).or_default()).1 = Some(series.value());
    }
    Ok(())
}
