//! Reconstructs a job's runs on one node from the job's gauges in each scrape. A *run* is one start
//! of the job. All times are Unix seconds, and nothing here does any I/O.
//!
//! A job that is requeued to the same node goes on with the same series. Its `job_start` stays, its
//! elapsed time goes on from where it was, and `run_start` appears with the latest run's start:
//!
//! ```text
//! scraped at   job_start   run_start   end   elapsed
//!         30           0                          30
//!         60           0          54              57
//!        120           0          54   114       111
//! ```
//!
//! The second run is from 54 to 114. No scrape shows the first run's end, but of the 111 s elapsed
//! the second run has 60, so the first ended at 51. A different `job_start` means that the node
//! began the job's series anew, as after a reboot.
//!
//! A Prometheus-compatible database that merges lagging replicas may return a *stale* scrape, with
//! older values, after a newer one. So scrapes are grouped by their values and not by their order.
//! Release 0.1.0 of jobwatt, whose series may still be stored, published neither `run_start` nor
//! the elapsed time.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::MeterKind;
use crate::query::prometheus::rounding::{is_later, is_same_time};
use crate::query::prometheus::times::{MAX_SCRAPE_DELAY, to_millis};

/// The seconds that are kept between two runs, because runs that touch are later merged into one.
const MIN_GAP_BETWEEN_RUNS: f64 = 0.001;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    Ended,
    /// The run's series were still being stored at the end of the time that was asked about.
    Running,
    /// The run's series stopped without an end time: the node or its exporter went away.
    CutOff,
}

/// One run of a job, as one node reported it.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeRun {
    pub start: f64,
    /// For a run that has not ended, the time of its last scrape.
    pub end: f64,
    pub state: RunState,
    /// When the job's series began on this node. A requeue to the same node does not change it.
    pub job_start: f64,
    /// The seconds for which RAPL measured the job's energy, in this run and the earlier ones that
    /// share its series.
    pub measured_seconds: Option<f64>,
    /// The values of the job's energy counters when this run began, if the node published them.
    pub joules_at_start: BTreeMap<MeterKind, f64>,
}

impl NodeRun {
    pub fn new(job_start: f64, start: f64, end: f64, state: RunState) -> Self {
        Self {
            start,
            end,
            state,
            job_start,
            measured_seconds: None,
            joules_at_start: BTreeMap::new(),
        }
    }
}

/// A job's gauges in one scrape of one node.
#[derive(Clone, Debug, Default)]
pub struct JobScrape {
    pub scraped_at: f64,
    pub job_start: Option<f64>,
    /// `None` during the first run.
    pub run_start: Option<f64>,
    /// `None` while the job runs.
    pub end: Option<f64>,
    pub elapsed_seconds: Option<f64>,
    pub measured_seconds: Option<f64>,
    /// The values of the job's energy counters at `run_start`.
    pub joules_at_run_start: BTreeMap<MeterKind, f64>,
}

impl JobScrape {
    /// How long the job has run so far, over all its runs. For release 0.1.0 the time for which
    /// RAPL measured its energy has to stand in, which is 0 on a node without RAPL.
    fn seconds_run(&self) -> f64 {
        (self.elapsed_seconds.or(self.measured_seconds)).unwrap_or(0.0)
    }

    /// The run's end if this scrape has one, and otherwise the scrape's own time.
    fn seen_until(&self) -> f64 {
        self.end.unwrap_or(self.scraped_at)
    }

    /// The run's state if this scrape is its last.
    fn final_state(&self) -> RunState {
        match self.end {
            Some(_) => RunState::Ended,
            None => RunState::CutOff,
        }
    }
}

/// The runs in the order of their starts. `is_running` says that the job's series are still being
/// stored, without an end.
pub fn runs_in_scrapes(mut scrapes: Vec<JobScrape>, is_running: bool) -> Vec<NodeRun> {
    let job_start = |scrape: &JobScrape| scrape.job_start.unwrap_or_default();
    scrapes.retain(|scrape| scrape.job_start.is_some());
    scrapes.sort_by(|a, b| job_start(a).total_cmp(&job_start(b)));
    let by_job_start = scrapes.chunk_by(|a, b| is_same_time(job_start(a), job_start(b)));
    let mut runs = Vec::from_iter(by_job_start.flat_map(runs_with_one_job_start));
    runs.sort_by(|a, b| a.start.total_cmp(&b.start));
    let without_end = (runs.iter_mut()).filter(|run| run.state == RunState::CutOff);
    if is_running && let Some(latest) = without_end.max_by(|a, b| a.end.total_cmp(&b.end)) {
        latest.state = RunState::Running;
    }
    runs
}

fn runs_with_one_job_start(scrapes: &[JobScrape]) -> Vec<NodeRun> {
    let job_start = scrapes[0].job_start.unwrap_or_default();
    let without_run_start =
        Vec::from_iter(scrapes.iter().filter(|scrape| scrape.run_start.is_none()));
    let mut runs = runs_without_run_start(job_start, &without_run_start);
    // How long the job had run when the last of `runs` began.
    let mut seconds_before_previous = runs.last().map_or(0.0, |last| {
        let seconds_run = without_run_start.iter().map(|scrape| scrape.seconds_run());
        (seconds_run.fold(0.0, f64::max) - (last.end - last.start)).max(0.0)
    });

    let mut run_starts = Vec::from_iter(scrapes.iter().filter_map(|scrape| scrape.run_start));
    run_starts.sort_by(f64::total_cmp);
    run_starts.dedup_by(|a, b| is_same_time(*a, *b));
    for start in run_starts {
        let Some(last_scrape) = last_scrape_of_run(scrapes, start) else {
            continue;
        };
        let end = last_scrape.seen_until().max(start);
        let seconds_before_this = last_scrape.seconds_run() - (end - start);
        if runs.is_empty() {
            // No scrape shows the first run, but there was one.
            runs.push(NodeRun::new(
                job_start,
                job_start,
                job_start,
                RunState::CutOff,
            ));
        }
        // The previous run has ended, even if no scrape fell between its end and this start.
        if let Some(previous) = runs.last_mut().filter(|run| run.state != RunState::Ended) {
            let length = (seconds_before_this - seconds_before_previous).max(0.0);
            previous.end = (previous.start + length).min(start - MIN_GAP_BETWEEN_RUNS);
            previous.state = RunState::Ended;
        }
        seconds_before_previous = seconds_before_this;
        runs.push(NodeRun {
            joules_at_start: last_scrape.joules_at_run_start.clone(),
            ..NodeRun::new(job_start, start, end, last_scrape.final_state())
        });
    }
    runs
}

/// The scrape that shows the most of the run that began at `start`: one that has its end, or else
/// the one in which it had run longest. Of equal scrapes the first is taken, as the rest are stale.
fn last_scrape_of_run(scrapes: &[JobScrape], start: f64) -> Option<&JobScrape> {
    let is_of_run =
        |scrape: &&JobScrape| scrape.run_start.is_some_and(|at| is_same_time(at, start));
    let has_run_longer = |a: &JobScrape, b: &JobScrape| is_later(a.seconds_run(), b.seconds_run());
    scrapes.iter().filter(is_of_run).max_by(|a, b| {
        (a.end.is_some().cmp(&b.end.is_some()))
            .then(has_run_longer(a, b).cmp(&has_run_longer(b, a)))
            .then(b.scraped_at.total_cmp(&a.scraped_at))
    })
}

/// The runs in scrapes that have no `run_start`. Normally that is only the first run. Release 0.1.0
/// never has `run_start`, so there each distinct end is a run. If [`JobScrape::seconds_run`] is 7
/// at one end and 20 at the next, the later run lasted 13 s.
fn runs_without_run_start(job_start: f64, scrapes: &[&JobScrape]) -> Vec<NodeRun> {
    let (mut last_scrapes, running): (Vec<&JobScrape>, Vec<&JobScrape>) =
        scrapes.iter().partition(|scrape| scrape.end.is_some());
    last_scrapes.sort_by(|a, b| a.seen_until().total_cmp(&b.seen_until()));
    last_scrapes.dedup_by(|a, b| is_same_time(a.seen_until(), b.seen_until()));
    // A scrape without an end shows one more run, unless it belongs to a run that has ended.
    let is_of_a_further_run = |scrape: &&JobScrape| match last_scrapes.last() {
        // Without RAPL, `seconds_run` stays 0. A scrape is then taken for a new run if it is too
        // long after the end to be stale.
        Some(ended) if ended.seconds_run() == 0.0 => {
            scrape.scraped_at > ended.seen_until() + MAX_SCRAPE_DELAY
        }
        Some(ended) => is_later(scrape.seconds_run(), ended.seconds_run()),
        None => true,
    };
    let of_further_run = running.iter().copied().filter(is_of_a_further_run);
    let latest = of_further_run.max_by(|a, b| a.scraped_at.total_cmp(&b.scraped_at));
    last_scrapes.extend(latest);

    let seen_running =
        BTreeSet::from_iter(running.iter().map(|scrape| to_millis(scrape.scraped_at)));
    let (mut runs, mut previous) = (Vec::new(), None);
    for last in last_scrapes {
        let end = last.seen_until();
        let start = match previous.replace(last) {
            None => job_start,
            Some(previous) if is_later(last.seconds_run(), previous.seconds_run()) => {
                let length = last.seconds_run() - previous.seconds_run();
                (end - length).max(previous.seen_until() + MIN_GAP_BETWEEN_RUNS)
            }
            // The length is not known, so the run begins with the first scrape that shows it.
            Some(previous) => {
                let mut later = seen_running.range(to_millis(previous.seen_until()) + 1..);
                later.next().map_or(end, |&at| (at as f64 / 1e3).min(end))
            }
        };
        runs.push(NodeRun {
            measured_seconds: scrapes[0].measured_seconds.map(|_| last.seconds_run()),
            ..NodeRun::new(job_start, start, end, last.final_state())
        });
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::RunState::*;
    use super::*;

    fn scrape(
        at: f64,
        job_start: f64,
        run_start: Option<f64>,
        end: Option<f64>,
        measured: f64,
    ) -> JobScrape {
        JobScrape {
            scraped_at: at,
            job_start: Some(job_start),
            run_start,
            end,
            measured_seconds: Some(measured),
            ..JobScrape::default()
        }
    }

    fn runs(scrapes: Vec<JobScrape>) -> Vec<(f64, f64, RunState)> {
        let runs = runs_in_scrapes(scrapes, false).into_iter();
        runs.map(|run| (run.start, run.end, run.state)).collect()
    }

    #[test]
    fn the_wait_between_two_runs_is_left_out_and_a_stale_scrape_is_no_run() {
        let scrapes = vec![
            scrape(10.0, 5.0, None, None, 5.0),
            scrape(20.0, 5.0, None, Some(12.0), 7.0),
            scrape(25.0, 5.0, None, None, 5.0),
            scrape(30.0, 5.0, None, Some(12.0), 7.0),
            scrape(90.0, 5.0, None, None, 10.0),
            scrape(100.0, 5.0, None, None, 20.0),
            scrape(200.0, 195.0, None, Some(199.0), 4.0),
        ];
        let expected = [
            (5.0, 12.0, Ended),
            (87.0, 100.0, CutOff),
            (195.0, 199.0, Ended),
        ];
        assert_eq!(runs(scrapes), expected);
    }

    #[test]
    fn a_rounded_elapsed_time_is_no_further_run() {
        let scrapes = vec![
            scrape(10.0, 5.0, None, None, 7.100001),
            scrape(20.0, 5.0, None, Some(12.1), 7.100000999999),
        ];
        assert_eq!(runs(scrapes), [(5.0, 12.1, Ended)]);
    }

    #[test]
    fn a_run_that_ends_and_comes_back_between_two_scrapes_has_ended() {
        let scrapes = vec![
            scrape(30.0, 0.0, None, None, 30.0),
            scrape(60.0, 0.0, Some(54.0), None, 57.0),
            scrape(120.0, 0.0, Some(54.0), Some(114.0), 111.0),
        ];
        assert_eq!(runs(scrapes), [(0.0, 51.0, Ended), (54.0, 114.0, Ended)]);
    }
}
