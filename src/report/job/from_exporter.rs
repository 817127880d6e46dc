//! The jobs in a node's scrape: those that run, and those that have just ended.

use std::collections::BTreeMap;

use super::facts::{Facts, OnNode, sum};
use crate::query::exposition::Scrape;
use crate::query::{JOB, STEP, Series};
use crate::report::cost::GPU;

pub fn jobs(scrape: &Scrape, place: &str, now: f64) -> BTreeMap<u32, Facts> {
    let mut jobs = BTreeMap::<u32, OnNode>::new();
    let mut each = |metric: &str, take: &dyn Fn(&mut OnNode, &Series)| {
        for series in scrape.all(metric) {
            if let Ok(id) = series.label(JOB).parse() {
                take(jobs.entry(id).or_default(), series);
            }
        }
    };
    for level in ["job", "step"] {
        each(&format!("{level}_energy_joules_total"), &|job, series| {
            *job.part(series.label(STEP))
                .joules
                .entry(series.label("domain").into())
                .or_default() += series.value();
        });
        each(
            &format!("{level}_gpu_energy_joules_total"),
            &|job, series| {
                job.part(series.label(STEP))
                    .joules
                    .insert(GPU.into(), series.value());
            },
        );
        each(&format!("{level}_cpu_seconds_total"), &|job, series| {
            let used = job.part(series.label(STEP));
            used.cpu_seconds = sum(used.cpu_seconds, Some(series.value()));
        });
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
    each("job_measured_seconds_total", &|job, measured| {
        job.used.measured_seconds = Some(measured.value())
    });
    each("job_platform_estimate_joules_total", &|job, estimate| {
        job.used.estimate = Some(estimate.value())
    });
    each("job_unmeasured_seconds_total", &|job, time| {
        job.used
            .unmeasured
            .insert(time.label("meter").into(), time.value());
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
