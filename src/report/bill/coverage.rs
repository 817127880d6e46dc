//! How much of the time that Slurm gave to each run its nodes have accounted for.

use std::collections::BTreeMap;

use super::Request;
use super::basis::Meter;
use super::doubts::Doubt;
use super::readers::Slice;
use crate::query::FIRST_SCRAPE;
use crate::query::counters::Key;
use crate::query::node_runs::RunState;
use crate::query::run_owners::{Segment, is_wait_for_nodes};
use crate::query::slurm_runs::SlurmRun;

/// A job that is cancelled sooner may never have reached a node.
const LAUNCH_SECONDS: f64 = 3.0;

/// One run's part of a slice.
pub struct Allocation<'a> {
    pub job: &'a str,
    pub run: &'a SlurmRun,
    pub node_seconds: f64,
    /// The time of those of its nodes that have no series of the job at all.
    pub absent_seconds: f64,
    /// With the seconds on a node that each touches.
    pub doubts: Vec<(Doubt, f64)>,
    /// Whether Slurm gave it every CPU of its nodes, so that it does not matter if it is unconfined.
    pub has_whole_nodes: bool,
}

/// The segments of one run on each node that reported it.
type Reports<'a> = BTreeMap<&'a Key, Vec<Segment<'a>>>;

pub fn allocations<'a>(slice: &'a Slice, request: &Request) -> Vec<Allocation<'a>> {
    let mut reports = BTreeMap::<(&str, usize), Reports>::new();
    for key in slice.runs.on_nodes.keys() {
        for segment in slice.runs.segments(key) {
            if let Some(place) = segment.slurm_run {
                let of_run = reports.entry((&key.job, place)).or_default();
                of_run.entry(key).or_default().push(segment);
            }
        }
    }
    let judge = Judge { slice, request };
    let mut all = Vec::new();
    for (job, runs) in &slice.runs.of_slurm.jobs {
        for (place, run) in runs.iter().enumerate() {
            let reports = reports.remove(&(job, place)).unwrap_or_default();
            let never_began = run.until() - run.start < LAUNCH_SECONDS && run.end.is_some()
                || is_wait_for_nodes(runs, place);
            if !(reports.is_empty() && never_began) {
                all.extend(judge.allocation(job, run, &reports));
            }
        }
    }
    all
}

struct Judge<'a> {
    slice: &'a Slice,
    request: &'a Request,
}

impl Judge<'_> {
    fn allocation<'a>(
        &self,
        job: &'a str,
        run: &'a SlurmRun,
        reports: &Reports,
    ) -> Option<Allocation<'a>> {
        let (slice, span) = (self.slice, self.slice.span);
        let lasts = || reports.values().filter_map(|segments| segments.last());
        let ended = lasts().filter(|last| last.node_run.state == RunState::Ended);
        let seen_until = lasts().map(|last| last.to).fold(run.until(), f64::max);
        let end = (run.end.or(ended.map(|last| last.to).reduce(f64::max))).unwrap_or(seen_until);
        let (from, to) = (run.start.max(span.from as f64), end.min(span.to as f64));
        if to <= from {
            return None;
        }
        let nodes = run.nodes.unwrap_or(1.0).max(reports.len() as f64);
        // What a report up to the present finds missing may only be waiting for its scrape.
        let is_due = |time: f64| time < self.request.now as f64 - FIRST_SCRAPE;
        let absent = (nodes - reports.len() as f64) * f64::from(is_due(run.start));
        let mut doubts = Vec::new();
        for (key, segments) in reports {
            let gains = |meter| slice.meters.iter().find(|gains| gains.meter == meter);
            let has = |meter| gains(meter).is_some_and(|gains| gains.jobs.contains_key(*key));
            let is_estimated = slice.bills(Meter::Platform, &key.node);
            let is_awaited = segments[0].from > span.to as f64 - FIRST_SCRAPE;
            if !(has(Meter::Rapl) || is_estimated && has(Meter::Platform) || is_awaited) {
                let within = segments
                    .iter()
                    .map(|it| (it.to.min(to) - it.from.max(from)).max(0.0));
                doubts.push((Doubt::Unreported, within.sum()));
            }
            for (index, segment) in segments.iter().enumerate() {
                let resumed = segments.get(index + 1).map(|next| next.from);
                let has_stopped = segment.node_run.state != RunState::Ended
                    && is_due(segment.to)
                    && (end <= span.to as f64
                        || segment.to < to - FIRST_SCRAPE
                        || resumed.is_some());
                // After lost state the job is found again with its old start. It then lacks a
                // time that is not known here, but is at least that between two scrapes.
                let lost = match resumed {
                    Some(next) if next < segment.to && segment.to >= from => FIRST_SCRAPE,
                    _ => resumed.unwrap_or(to).min(to) - segment.to.max(from),
                };
                doubts.extend(has_stopped.then_some((Doubt::Unreported, lost.max(0.0))));
            }
            if self.request.whole_node && !is_estimated {
                doubts.push((Doubt::RaplOnly, to - from));
            }
            if !slice.nodes_that_tell.contains(&key.node) {
                doubts.push((
                    Doubt::Unmeasured,
                    self.unmeasured(key, segments).min(to - from),
                ));
            }
        }
        let cpus = reports.keys().map(|key| slice.cpus.get(&key.node));
        Some(Allocation {
            job,
            run,
            node_seconds: nodes * (to - from),
            absent_seconds: absent * (to - from),
            doubts,
            has_whole_nodes: (run.cpus.zip(cpus.sum::<Option<f64>>()))
                .is_some_and(|(given, all)| given >= all),
        })
    }

    /// For a node of release 0.1.0: how long its meter failed in the slice, or how much less than
    /// its length a run that ended in the slice was measured.
    fn unmeasured(&self, job: &Key, segments: &[Segment]) -> f64 {
        let node = Key {
            job: String::new(),
            ..job.clone()
        };
        let rapl = (self.slice.meters.iter()).filter(|gains| gains.meter == Meter::Rapl);
        let failed = rapl.filter_map(|gains| gains.unmeasured.get(&node));
        let failed = failed.flat_map(|gains| gains.by_part.values().copied());
        let has_ended = |it: &&Segment| {
            it.node_run.state == RunState::Ended && it.node_run.end <= self.slice.span.to as f64
        };
        let short = |it: &Segment| Some(it.to - it.from - it.node_run.measured? - LAUNCH_SECONDS);
        let short = segments.iter().filter(has_ended).filter_map(short);
        failed.chain(short).fold(0.0, f64::max)
    }
}
