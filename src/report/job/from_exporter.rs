//! The jobs in a node's scrape: those that run, and those that have just ended.

use std::collections::BTreeMap;

use super::facts::{COUNTERS, Facts, OnNode};
use crate::query::exposition::Scrape;
use crate::query::{JOB, STEP, Series};

pub fn jobs(scrape: &Scrape, place: &str, now: f64) -> BTreeMap<u32, Facts> {
    let mut jobs = BTreeMap::<u32, OnNode>::new();
    let mut each = |metric: &str, take: &dyn Fn(&mut OnNode, &Series)| {
        for series in scrape.all(metric) {
            if let Ok(id) = series.label(JOB).parse() {
                take(jobs.entry(id).or_default(), series);
            }
        }
    };
    for (counter, quantity) in COUNTERS {
        each(counter.metric, &|job, series| {
            let part = counter.parts.first().map_or("", |name| series.label(name));
            job.add(quantity, series.label(STEP), part, series.value());
        });
    }
    for level in ["job", "step"] {
        each(
            &format!("{level}_cpu_frequency_average_hertz"),
            &|job, series| {
                job.part(series.label(STEP)).hertz = Some(series.value());
            },
        );
    }
    let sampled = scrape
        .all("last_sample_time_seconds")
        .first()
        .map_or(now, Series::value);
    each("job_start_time_seconds", &|job, start| {
        (job.used.runs, job.is_running) = (vec![(start.value(), sampled)], true);
    });
    each("job_end_time_seconds", &|job, end| {
        job.used.runs.iter_mut().for_each(|run| run.1 = end.value());
        job.is_running = false;
    });
    // Earlier runs are taken for one, which lasted for the rest of the elapsed time.
    each("job_run_start_time_seconds", &|job, latest| {
        if let (&[(first, end)], Some((elapsed, _))) = (&job.used.runs[..], job.used.steady_elapsed)
        {
            let earlier = (first + elapsed - (end - latest.value())).min(latest.value() - 0.001);
            job.used.runs = vec![(first, earlier), (latest.value(), end)];
        }
    });
    each("job_cpus", &|job, cpus| {
        job.cpus = Some(cpus.value()).filter(|&cpus| cpus > 0.0)
    });

    let node = scrape
        .all("node_info")
        .first()
        .map_or(place, |info| info.label("slurm_node"));
    let facts = |(id, job)| {
        let facts = Facts {
            id,
            source: ("exporter", place.into()),
            nodes: [(node.into(), job)].into(),
            ..Facts::default()
        };
        (id, facts)
    };
    jobs.into_iter().map(facts).collect()
}
