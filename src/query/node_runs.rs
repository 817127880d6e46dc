//! When jobs ran on each node, by that node's own account.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::counter_history::is_same_time;
use super::counters::Key;
use super::nodes::Nodes;
use super::prometheus::{Prometheus, Span, is_any, millis};
use super::{JOB, JOB_START, Result, Series};

const END: &str = "job_end_time_seconds";
const RUN_START: &str = "job_run_start_time_seconds";
const ELAPSED: &str = "job_elapsed_seconds_total";
const MEASURED: &str = "job_measured_seconds_total";
const EARLIER_ENERGY: &str = "job_earlier_runs_energy_joules";
const KEYS_IN_A_QUERY: usize = 20;
/// A run's measured time may pass its length by a sample or two.
const SLACK: f64 = 5.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    Ended,
    /// Its series were still being stored at the end of the span.
    Running,
    /// Its series stopped without an end time: the node or its exporter went away.
    CutOff,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeRun {
    pub start: f64,
    /// Unless it has ended, when it was last scraped.
    pub end: f64,
    pub state: RunState,
    /// The start of the first of the runs whose energy is in the same series.
    pub job_start: f64,
    /// The time that RAPL measured, in this run and the earlier ones in its series.
    pub measured: Option<f64>,
    /// What the job's counters held when this run began, by `meter`, where the node published it.
    pub earlier_energy: BTreeMap<String, f64>,
}

/// Each job's runs are in the order of their starts.
pub type NodeRuns = BTreeMap<Key, Vec<NodeRun>>;

/// A job's gauges in one scrape.
#[derive(Clone, Debug, Default)]
struct Scraped {
    at: f64,
    job_start: Option<f64>,
    run_start: Option<f64>,
    end: Option<f64>,
    elapsed: Option<f64>,
    measured: Option<f64>,
    earlier_energy: BTreeMap<String, f64>,
}

impl Scraped {
    /// How long the job has run so far. Release 0.1.0 published only the time that it measured.
    fn progress(&self) -> f64 {
        self.elapsed.or(self.measured).unwrap_or(0.0)
    }
}

pub fn read(
    prometheus: &Prometheus,
    nodes: &Nodes,
    matchers: &[String],
    span: Span,
) -> Result<NodeRuns> {
    let starts = prometheus.over_each("min_over_time", JOB_START, matchers, span)?;
    if starts.is_empty() {
        return Ok(NodeRuns::new());
    }
    // The least and the greatest value of each key.
    let by_key = |all: &[Series]| {
        let mut ranges = HashMap::<Key, (f64, f64)>::new();
        for series in all {
            let value = series.value();
            let range = (ranges.entry(Key::of(nodes, series))).or_insert((value, value));
            *range = (range.0.min(value), range.1.max(value));
        }
        ranges
    };
    let [least, greatest] = ["min_over_time", "max_over_time"]
        .map(|function| move |metric| prometheus.over_each(function, metric, matchers, span));
    let start_ranges = by_key(&[starts.clone(), greatest(JOB_START)?].concat());
    let ends = by_key(&[least(END)?, greatest(END)?].concat());
    let (measured, has_come_back) = (by_key(&greatest(MEASURED)?), by_key(&greatest(RUN_START)?));
    let mut current = Vec::new();
    for matcher in matchers {
        let [start, end] = [JOB_START, END].map(|metric| prometheus.select(metric, &[matcher]));
        // Nothing marks a pushed series as gone, so an earlier run's end is found for five minutes.
        let query = format!("timestamp({start}) unless (timestamp({end}) >= timestamp({start}))");
        current.extend(prometheus.at(&query, span.to)?);
    }
    let current = by_key(&current);

    // Release 0.1.0 said nothing when a job came back. An end before the span tells that from a
    // job that has been running all along without being measured.
    let is_short = |(key, range): &(&Key, &(f64, f64))| {
        let until = (ends.get(key).or(current.get(key))).map_or(span.to as f64, |it| it.1);
        range.0 < span.from as f64
            && !has_come_back.contains_key(key)
            && (measured.get(key)).is_none_or(|time| time.1 < until - range.0 - SLACK)
    };
    let short = Vec::from_iter(start_ranges.iter().filter(is_short));
    let ids = is_any(JOB, short.iter().map(|it| it.0.job.as_str()));
    let before = Span {
        from: (short.iter().map(|it| it.1.0 as i64).min()).unwrap_or(span.from),
        to: span.from,
    };
    let earlier_ends = by_key(&prometheus.over_each("max_over_time", END, &ids, before)?);

    let only_run = |key: &Key, (start, latest_start): (f64, f64)| {
        let (end, state) = match (ends.get(key), current.get(key)) {
            (Some(&(end, latest)), None) if is_same_time(end, latest) => (end, RunState::Ended),
            (None, Some(&(_, scraped))) => (scraped, RunState::Running),
            _ => return None,
        };
        let is_all = is_same_time(start, latest_start)
            && !has_come_back.contains_key(key)
            && !earlier_ends.contains_key(key)
            && (measured.get(key)).is_none_or(|time| time.1 < end - start + SLACK);
        is_all.then(|| NodeRun {
            start,
            end,
            state,
            job_start: start,
            measured: measured.get(key).map(|time| time.1),
            earlier_energy: BTreeMap::new(),
        })
    };
    let (mut all, mut several) = (NodeRuns::new(), BTreeMap::<Key, Vec<&str>>::new());
    for series in &starts {
        let key = Key::of(nodes, series);
        match only_run(&key, start_ranges[&key]) {
            Some(run) => _ = all.insert(key, vec![run]),
            None => (several.entry(key).or_default()).push(series.label("instance")),
        }
    }
    for batch in Vec::from_iter(several).chunks(KEYS_IN_A_QUERY) {
        let ended = batch.iter().filter_map(|(key, _)| earlier_ends.get(key));
        let from = ended.map(|end| end.1 as i64).fold(span.from, i64::min);
        let mut scrapes = scrapes(prometheus, nodes, batch, Span { from, ..span })?;
        for (key, _) in batch {
            let scrapes = scrapes.remove(key).unwrap_or_default();
            all.insert(key.clone(), runs(scrapes, current.contains_key(key)));
        }
    }
    Ok(all)
}

fn scrapes(
    prometheus: &Prometheus,
    nodes: &Nodes,
    keys: &[(Key, Vec<&str>)],
    span: Span,
) -> Result<HashMap<Key, Vec<Scraped>>> {
    let jobs = is_any(JOB, keys.iter().map(|(key, _)| key.job.as_str()));
    let instances = is_any("instance", keys.iter().flat_map(|it| it.1.iter().copied()));
    let mut all = BTreeMap::<(Key, String), BTreeMap<i64, Scraped>>::new();
    for metric in [JOB_START, RUN_START, END, ELAPSED, MEASURED, EARLIER_ENERGY] {
        for (jobs, instances) in (jobs.iter()).flat_map(|a| instances.iter().map(move |b| (a, b))) {
            for series in
                prometheus.samples(&prometheus.select(metric, &[jobs, instances]), span)?
            {
                let of_target =
                    (all.entry((Key::of(nodes, &series), series.target()))).or_default();
                for &(at, value) in &series.samples {
                    let scraped = of_target.entry(millis(at)).or_default();
                    scraped.at = at;
                    match metric {
                        JOB_START => scraped.job_start = Some(value),
                        RUN_START => scraped.run_start = Some(value),
                        END => scraped.end = Some(value),
                        ELAPSED => scraped.elapsed = Some(value),
                        MEASURED => scraped.measured = Some(value),
                        _ => {
                            _ = (scraped.earlier_energy).insert(series.label("meter").into(), value)
                        }
                    }
                }
            }
        }
    }
    let mut by_key = HashMap::<Key, Vec<Scraped>>::new();
    for ((key, _), scrapes) in all {
        by_key.entry(key).or_default().extend(scrapes.into_values());
    }
    Ok(by_key)
}

/// Scrapes are grouped by their values and not by their order, since some may be stale.
fn runs(mut scrapes: Vec<Scraped>, is_running: bool) -> Vec<NodeRun> {
    let start = |scraped: &Scraped| scraped.job_start.unwrap_or_default();
    scrapes.retain(|scraped| scraped.job_start.is_some());
    scrapes.sort_by(|a, b| start(a).total_cmp(&start(b)));
    let of_each_start = scrapes.chunk_by(|a, b| is_same_time(start(a), start(b)));
    let mut runs = Vec::from_iter(of_each_start.flat_map(runs_of_one_series));
    runs.sort_by(|a, b| a.start.total_cmp(&b.start));
    let open = (runs.iter_mut()).filter(|run| run.state == RunState::CutOff);
    if let Some(last) = open.max_by(|a, b| a.end.total_cmp(&b.end)) {
        last.state = if is_running {
            RunState::Running
        } else {
            last.state
        };
    }
    runs
}

/// A job that comes back to a node goes on with its series, which keep their first start.
fn runs_of_one_series(scrapes: &[Scraped]) -> Vec<NodeRun> {
    let job_start = scrapes[0].job_start.unwrap_or_default();
    let mut starts = Vec::from_iter(scrapes.iter().filter_map(|scraped| scraped.run_start));
    starts.sort_by(f64::total_cmp);
    starts.dedup_by(|a, b| is_same_time(*a, *b));

    let unannounced = Vec::from_iter(scrapes.iter().filter(|it| it.run_start.is_none()));
    let mut runs = runs_by_their_ends(job_start, &unannounced);
    // How long the job had run at the start of the latest run so far.
    let mut progress = runs.last().map_or(0.0, |last| {
        let so_far = unannounced.iter().map(|it| it.progress());
        (so_far.fold(0.0, f64::max) - (last.end - last.start)).max(0.0)
    });
    for start in starts {
        let is_of_it = |it: &&Scraped| it.run_start.is_some_and(|at| is_same_time(at, start));
        let latest = (scrapes.iter().filter(is_of_it)).max_by(|a, b| {
            let rank = |it: &Scraped| (it.end.is_some(), it.progress(), -it.at);
            rank(a)
                .partial_cmp(&rank(b))
                .unwrap_or(a.at.total_cmp(&b.at))
        });
        let Some(latest) = latest else { continue };
        let end = latest.end.unwrap_or(latest.at).max(start);
        let before = latest.progress() - (end - start);
        if runs.is_empty() {
            runs.push(NodeRun::new(job_start, job_start, job_start, false));
        }
        // The run before has ended, even if no scrape fell between the two.
        if let Some(earlier) = runs.last_mut().filter(|run| run.state != RunState::Ended) {
            let end = earlier.start + (before - progress).max(0.0);
            (earlier.end, earlier.state) = (end.min(start - 0.001), RunState::Ended);
        }
        progress = before;
        runs.push(NodeRun {
            earlier_energy: latest.earlier_energy.clone(),
            ..NodeRun::new(job_start, start, end, latest.end.is_some())
        });
    }
    runs
}

/// The first run, and for release 0.1.0 all of them, since it did not publish when later ones began.
fn runs_by_their_ends(job_start: f64, scrapes: &[&Scraped]) -> Vec<NodeRun> {
    let mut ends = Vec::from_iter((scrapes.iter()).filter_map(|it| Some((it.end?, it.progress()))));
    ends.sort_by(|a, b| a.0.total_cmp(&b.0));
    ends.dedup_by(|a, b| is_same_time(a.0, b.0));
    let running = || scrapes.iter().filter(|scraped| scraped.end.is_none());
    let is_later = |scraped: &&&Scraped| match ends.last() {
        // Without a meter nothing is measured, and only time tells a later run from a stale scrape.
        Some(&(end, 0.0)) => scraped.at > end + super::FIRST_SCRAPE,
        Some(&(_, progress)) => scraped.progress() > progress,
        None => true,
    };
    let open = (running().filter(is_later)).max_by(|a, b| a.at.total_cmp(&b.at));
    let open = open.map(|scraped| (scraped.at, scraped.progress(), false));

    let (mut runs, mut before) = (Vec::new(), None);
    for (end, progress, has_ended) in (ends.iter().map(|it| (it.0, it.1, true))).chain(open) {
        let start = match before.replace((end, progress)) {
            None => job_start,
            Some((earlier_end, earlier)) => {
                let seen = BTreeSet::from_iter(running().map(|it| millis(it.at)));
                let first_seen = (seen.range(millis(earlier_end) + 1..).next())
                    .map_or(end, |&at| (at as f64 / 1e3).min(end));
                match progress > earlier {
                    true => (end - (progress - earlier)).max(earlier_end + 0.001),
                    false => first_seen,
                }
            }
        };
        runs.push(NodeRun {
            measured: Some(progress).filter(|_| scrapes[0].measured.is_some()),
            ..NodeRun::new(job_start, start, end, has_ended)
        });
    }
    runs
}

impl NodeRun {
    fn new(job_start: f64, start: f64, end: f64, has_ended: bool) -> Self {
        Self {
            start,
            end,
            state: match has_ended {
                true => RunState::Ended,
                false => RunState::CutOff,
            },
            job_start,
            measured: None,
            earlier_energy: BTreeMap::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::RunState::*;
    use super::*;

    type Row = (f64, f64, Option<f64>, Option<f64>, f64);

    fn found(rows: &[Row]) -> Vec<(f64, f64, RunState)> {
        let scraped = |&(at, job_start, run_start, end, measured): &Row| Scraped {
            at,
            job_start: Some(job_start),
            run_start,
            end,
            measured: Some(measured),
            ..Scraped::default()
        };
        let runs = runs(rows.iter().map(scraped).collect(), false).into_iter();
        runs.map(|run| (run.start, run.end, run.state)).collect()
    }

    #[test]
    fn the_wait_between_two_runs_is_left_out_and_a_stale_scrape_is_no_run() {
        let rows = [
            (10.0, 5.0, None, None, 5.0),
            (20.0, 5.0, None, Some(12.0), 7.0),
            (25.0, 5.0, None, None, 5.0),
            (30.0, 5.0, None, Some(12.0), 7.0),
            (90.0, 5.0, None, None, 10.0),
            (100.0, 5.0, None, None, 20.0),
            (200.0, 195.0, None, Some(199.0), 4.0),
        ];
        let runs = [
            (5.0, 12.0, Ended),
            (87.0, 100.0, CutOff),
            (195.0, 199.0, Ended),
        ];
        assert_eq!(found(&rows), runs);
    }

    #[test]
    fn a_run_that_ends_and_comes_back_between_two_scrapes_has_ended() {
        let rows = [
            (30.0, 0.0, None, None, 30.0),
            (60.0, 0.0, Some(54.0), None, 57.0),
            (120.0, 0.0, Some(54.0), Some(114.0), 111.0),
        ];
        assert_eq!(found(&rows), [(0.0, 51.0, Ended), (54.0, 114.0, Ended)]);
    }
}
