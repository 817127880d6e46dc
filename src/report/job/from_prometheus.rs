//! A job on all its nodes, from what Prometheus has stored.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Wanted;
use super::facts::{Facts, Owner, Used, add_up};
use super::runs::{Glimpse, runs};
use crate::query::counters::Counter;
use crate::query::nodes::Nodes;
use crate::query::prometheus::{Prometheus, Span, ensure_one_cluster, is, is_any};
use crate::query::{Failure, JOB, Result, STEP, Series};
use crate::report::cost::GPU;
use crate::report::show;

const START: &str = "job_start_time_seconds";
const END: &str = "job_end_time_seconds";
const MEASURED: &str = "job_measured_seconds_total";
/// Points of the power curve, for all nodes together and for each.
const POINTS: (usize, [usize; 2]) = (200_000, [120, 2_000]);
/// A node that is woken for a job is discovered and scraped within this many seconds.
const FIRST_SCRAPE: f64 = 150.0;

struct Search<'a> {
    prometheus: &'a Prometheus,
    job: String,
    /// All that is looked through, which costs little: only the job's own series are touched.
    span: Span,
    nodes: Nodes,
    facts: Facts,
}

pub fn job(prometheus: &Prometheus, wanted: Wanted, span: Span) -> Result<Facts> {
    let not_found = |what: &str| {
        let (url, since) = (&prometheus.client.url, show::date(span.from as f64));
        let partial = prometheus
            .warning()
            .map_or(String::new(), |warning| format!(". {warning}"));
        Failure::new(
            format_args!("Prometheus at {url} has {what} job {wanted} since {since}{partial}"),
            "Check the id and --cluster.name. The job may not have started, or be older than --since or than Prometheus's retention.",
        )
    };
    let id = raw_id(prometheus, wanted, span)?;
    let id = id.ok_or_else(|| not_found("nothing from `jobwatt cluster` on"))?;
    let mut search = Search {
        prometheus,
        job: is(JOB, &id.to_string()),
        span,
        nodes: Nodes::default(),
        facts: Facts {
            id,
            source: ("prometheus", prometheus.client.url.to_string()),
            ..Facts::default()
        },
    };
    let starts = search.over("min_over_time", START)?;
    ensure_one_cluster(&starts.iter().map(|s| s.label("cluster").into()).collect())?;
    let is_listed = search.ask_the_controller()?;
    if starts.is_empty() {
        return Err(match is_listed {
            true => Failure::new(
                format_args!(
                    "Slurm has run job {wanted}, but none of its nodes reported it to Prometheus"
                ),
                "Its energy is unknown. Run `jobwatt doctor` on those nodes, and check that they are scraped.",
            ),
            false => not_found("nothing on"),
        });
    }
    search.name_nodes(&starts)?;
    search.totals()?;
    search.times(&starts)?;
    search.power(&starts)?;
    search.facts.warnings.extend(prometheus.warning());
    Ok(search.facts)
}

fn raw_id(prometheus: &Prometheus, wanted: Wanted, span: Span) -> Result<Option<u32>> {
    let Some(index) = wanted.index else {
        return Ok(Some(wanted.id));
    };
    let array = is("slurm_array_job_id", &wanted.id.to_string());
    let task = is("slurm_array_task_id", &index.to_string());
    let infos = prometheus.over(
        "max_over_time",
        &prometheus.select("slurm_job_info", &[&array, &task]),
        span,
    )?;
    ensure_one_cluster(
        &infos
            .iter()
            .map(|info| info.label("cluster").into())
            .collect(),
    )?;
    Ok(infos
        .iter()
        .filter_map(|info| info.label(JOB).parse().ok())
        .max())
}

impl Search<'_> {
    fn select(&self, metric: &str) -> String {
        self.prometheus.select(metric, &[&self.job])
    }

    fn over(&self, function: &str, metric: &str) -> Result<Vec<Series>> {
        self.prometheus
            .over(function, &self.select(metric), self.span)
    }

    /// Of the `job` or its `step`s, by RAPL and GPUs together.
    fn watts(&self, level: &str) -> String {
        let [rapl, gpu] =
            ["", "_gpu"].map(|kind| self.select(&format!("{level}{kind}_power_watts")));
        format!("{rapl} + {gpu} or {rapl} or {gpu}")
    }

    fn greatest(&self, function: &str, metric: &str) -> Result<Option<f64>> {
        Ok(self
            .over(function, metric)?
            .iter()
            .map(Series::value)
            .reduce(f64::max))
    }

    fn by_node(&self, all: &[Series]) -> HashMap<String, f64> {
        let mut greatest = HashMap::new();
        for series in all {
            let known = greatest
                .entry(self.nodes.name(series).into())
                .or_insert(f64::MIN);
            *known = series.value().max(*known);
        }
        greatest
    }

    /// Returns whether it has listed the job.
    fn ask_the_controller(&mut self) -> Result<bool> {
        let infos = self.over("sum_over_time", "slurm_job_info")?;
        let Some(info) = infos.iter().max_by(|a, b| a.value().total_cmp(&b.value())) else {
            return Ok(false);
        };
        let users = infos.iter().map(|info| info.label("slurm_user"));
        let users = BTreeSet::from_iter(users.filter(|user| !user.is_empty()));
        if users.len() > 1 {
            self.facts.warnings.push(format!(
                "Slurm has used this id for jobs of {}, which are added up here. For the latest alone, shorten --since.",
                show::some_of(users)
            ));
        }
        let label = |name| Some(info.label(name).to_owned()).filter(|text| !text.is_empty());
        let array = label("slurm_array_job_id").zip(label("slurm_array_task_id"));
        self.facts.owner = Owner {
            array_id: array.map(|(array, index)| format!("{array}_{index}")),
            name: label("slurm_job_name"),
            user: label("slurm_user"),
            account: label("slurm_account"),
            partition: label("slurm_partition"),
        };
        self.facts.allocated_nodes = self
            .greatest("min_over_time", "slurm_job_nodes")?
            .map(|n| n as usize);
        self.facts.runs = self
            .greatest("changes", "slurm_job_start_time_seconds")?
            .map(|n| n as usize + 1);
        Ok(true)
    }

    /// Where discovery has not put the name on every series. A day holds at least one `node_info`.
    fn name_nodes(&mut self, starts: &[Series]) -> Result<()> {
        let mut by_day = BTreeMap::<_, Vec<_>>::new();
        for start in starts
            .iter()
            .filter(|start| start.label("slurm_node").is_empty())
        {
            let day = (start.value() as i64).max(self.span.from) / 86_400;
            by_day.entry(day).or_default().push(start.label("instance"));
        }
        for (day, instances) in by_day {
            for matcher in is_any("instance", instances) {
                let span = Span::before((day + 1) * 86_400 + 3_600, 90_000);
                self.nodes.learn(self.prometheus, &matcher, span)?;
            }
        }
        Ok(())
    }

    /// These counters start from 0 with the job, so their last values are the totals.
    fn totals(&mut self) -> Result<()> {
        type Names = &'static [&'static str];
        // With the value of the second label that is kept.
        type Take = fn(&mut Used, String, f64);
        let rapl: Take = |used, domain, joules| _ = used.joules.insert(domain, joules);
        let gpu: Take = |used, _, joules| _ = used.joules.insert(GPU.into(), joules);
        let cpu: Take = |used, _, seconds| used.cpu_seconds = Some(seconds);
        let all: [(&str, Names, Names, Take); 9] = [
            (
                "job_energy_joules_total",
                &[STEP, "domain"],
                &["part"],
                rapl,
            ),
            ("step_energy_joules_total", &[STEP, "domain"], &[], rapl),
            ("job_gpu_energy_joules_total", &[STEP], &[], gpu),
            ("step_gpu_energy_joules_total", &[STEP], &[], gpu),
            ("job_cpu_seconds_total", &[STEP], &["cpu_mode"], cpu),
            ("step_cpu_seconds_total", &[STEP], &["cpu_mode"], cpu),
            (MEASURED, &[STEP], &[], |used, _, seconds| {
                used.measured_seconds = Some(seconds)
            }),
            (
                "job_platform_estimate_joules_total",
                &[STEP],
                &[],
                |used, _, joules| used.estimate = Some(joules),
            ),
            (
                "job_unmeasured_seconds_total",
                &[STEP, "meter"],
                &[],
                |used, meter, seconds| _ = used.unmeasured.insert(meter, seconds),
            ),
        ];
        for (metric, kept, summed, take) in all {
            let (prometheus, matcher) = (self.prometheus, &self.job);
            let counter = Counter {
                prometheus,
                metric,
                matcher,
                kept,
                summed,
            };
            for (key, seen) in counter.seen(&self.nodes, self.span)? {
                let used = self
                    .facts
                    .nodes
                    .entry(key.node)
                    .or_default()
                    .part(&key.labels[0]);
                take(
                    used,
                    key.labels.get(1).cloned().unwrap_or_default(),
                    seen.total(),
                );
            }
        }
        for metric in [
            "job_cpu_frequency_average_hertz",
            "step_cpu_frequency_average_hertz",
        ] {
            for series in self.over("last_over_time", metric)? {
                let node = self
                    .facts
                    .nodes
                    .entry(self.nodes.name(&series).into())
                    .or_default();
                node.part(series.label(STEP)).hertz = Some(series.value());
            }
        }
        let cpus = self.by_node(&self.over("max_over_time", "job_cpus")?);
        let peaks = self.by_node(&self.over("max_over_time", "job_power_watts")?);
        for (name, node) in &mut self.facts.nodes {
            node.cpus = cpus.get(name).copied().filter(|&cpus| cpus > 0.0);
            node.peak_watts = peaks.get(name).copied();
        }
        Ok(())
    }

    fn times(&mut self, starts: &[Series]) -> Result<()> {
        let ends = self.by_node(&self.over("max_over_time", END)?);
        let changes =
            self.by_node(&[self.over("changes", START)?, self.over("changes", END)?].concat());
        let current = format!(
            "timestamp({}) unless {}",
            self.select(START),
            self.select(END)
        );
        let running = self.by_node(&self.prometheus.at(&current, self.span.to)?);
        for start in starts {
            let name = self.nodes.name(start).to_owned();
            let measured = self
                .facts
                .nodes
                .get(&name)
                .and_then(|node| node.used.measured_seconds);
            let only_run = match (ends.get(&name), running.get(&name)) {
                (Some(&end), None) | (None, Some(&end)) => Some((start.value(), end)),
                _ => None,
            };
            let is_all = |&(start, end): &(f64, f64)| {
                changes.get(&name) == Some(&0.0)
                    && measured.is_none_or(|time| time < end - start + 5.0)
            };
            let (runs, was_cut_off, is_open) = match only_run.filter(is_all) {
                Some(run) => (vec![run], false, false),
                None => runs(&self.glimpses(start.label("instance"))?),
            };
            let is_running = running.contains_key(&name);
            let node = self.facts.nodes.entry(name).or_default();
            node.used.runs.extend(runs);
            node.is_running = is_running;
            node.is_cut_off |= was_cut_off || is_open && !is_running;
        }
        Ok(())
    }

    fn glimpses(&self, instance: &str) -> Result<Vec<Glimpse>> {
        let samples = |metric| {
            let selection =
                (self.prometheus).select(metric, &[&self.job, &is("instance", instance)]);
            let all = self.prometheus.samples(&selection, self.span)?;
            let samples = all.into_iter().flat_map(|series| series.samples);
            Ok(BTreeMap::from_iter(
                samples.map(|(at, value)| ((at * 1e3).round() as i64, value)),
            ))
        };
        let (ends, measured) = (samples(END)?, samples(MEASURED)?);
        let glimpse = |(at, start): (i64, f64)| Glimpse {
            at: at as f64 / 1e3,
            start,
            end: ends.get(&at).copied(),
            measured: measured.get(&at).copied().unwrap_or(0.0),
        };
        Ok(samples(START)?.into_iter().map(glimpse).collect())
    }

    fn power(&mut self, starts: &[Series]) -> Result<()> {
        let runs = add_up(self.facts.nodes.values().map(|node| &node.used)).merged_runs();
        let Some((first, last)) = runs.first().zip(runs.last()) else {
            return Ok(());
        };
        let life = Span {
            from: (first.0 as i64).max(self.span.from),
            to: (last.1.ceil() as i64)
                .max(self.span.from)
                .max(first.0 as i64),
        };
        let points = (POINTS.0 / self.facts.nodes.len()).clamp(POINTS.1[0], POINTS.1[1]);
        let step = (life.to - life.from) / points as i64 + 1;
        let mut watts = BTreeMap::<i64, HashMap<&str, f64>>::new();
        let curves = self.prometheus.every(step, &self.watts("job"), life)?;
        for curve in &curves {
            // The peak among its stored samples is that of RAPL alone.
            if let Some(node) = self.facts.nodes.get_mut(self.nodes.name(curve)) {
                let watts = curve.samples.iter().map(|&(_, watts)| watts);
                node.peak_watts = watts.chain(node.peak_watts).reduce(f64::max);
            }
            for &(at, value) in &curve.samples {
                watts
                    .entry(at as i64)
                    .or_default()
                    .insert(self.nodes.name(curve), value);
            }
        }
        let total = |(at, nodes): (i64, HashMap<_, f64>)| (at as f64, nodes.values().sum());
        self.facts.power = watts.into_iter().map(total).collect();
        let unseen = (self.facts.power.first()).map_or(0.0, |point| point.0 - first.0);
        if unseen > FIRST_SCRAPE.max((last.1 - first.0) / 10.0) {
            self.facts.warnings.push(format!(
                "Prometheus has no power for the job's first {}, so the peaks and the plot leave that out.",
                show::duration(unseen)
            ));
        }

        // Prometheus cannot tell that two instances are one node, and would add them up.
        let instances = BTreeSet::from_iter(starts.iter().map(|start| start.label("instance")));
        if instances.len() > self.facts.nodes.len() {
            return Ok(());
        }
        let (selection, range) = (self.watts("step"), life.range());
        let of_steps = format!(
            "(sum by ({STEP}) (max by ({STEP}, instance) ({selection})) > 0)[{range}:{step}s]"
        );
        for series in self
            .prometheus
            .at(&format!("avg_over_time({of_steps})"), life.to)?
        {
            self.facts
                .step_watts
                .entry(series.label(STEP).into())
                .or_default()
                .0 = Some(series.value());
        }
        for series in self
            .prometheus
            .at(&format!("max_over_time({of_steps})"), life.to)?
        {
            self.facts
                .step_watts
                .entry(series.label(STEP).into())
                .or_default()
                .1 = Some(series.value());
        }
        Ok(())
    }
}
