//! Compares the time that Slurm gave to each run with the time that the run's nodes reported, to
//! find energy that `jobwatt report` lacks.
//!
//! A *run* is one start of a job, as Slurm's controller lists it. A *segment* is the time for which
//! one node reported that run. Its `node_run` is that node's own account of the job: its start, its
//! end, and whether it has ended. A *slice* is the few hours of the report's period that are being
//! read. All times are Unix seconds.
//!
//! A [`Caveat`] is a reason why the energy shown for an account, user or partition may not be
//! right. A meter is *billed* if the report counts its energy. On each node that is either a
//! whole-node meter such as a BMC's (`Platform`), or RAPL and GPUs.

use std::collections::BTreeMap;

use super::slice::PeriodSlice;
use crate::model::MeterKind;
use crate::query::caveats::Caveat;
use crate::query::period_usage::PeriodRequest;
use crate::query::prometheus::counters::Increases;
use crate::query::prometheus::nodes::NodeJobStep;
use crate::query::prometheus::rounding::is_same_time;
use crate::query::prometheus::runs::{RunSegment, RunState, SlurmRun, is_wait_for_nodes};
use crate::query::prometheus::times::{MAX_SCRAPE_DELAY, may_await_scrape};
use crate::query::usage_totals::RunTime;

/// The time that a job takes to start on a node. One that is cancelled sooner may never get there.
const LAUNCH_SECONDS: f64 = 3.0;

/// The part of one run that lies in the slice.
pub struct RunAllocation<'a> {
    pub job_id: &'a str,
    pub run: &'a SlurmRun,
    /// The run's time in the slice, added up over its nodes.
    pub node_seconds: f64,
    /// The part of `node_seconds` on nodes that have no series of the job at all.
    pub absent_seconds: f64,
    /// The caveats from the nodes that do have series, each with the seconds that it affects.
    pub caveats: Vec<(Caveat, f64)>,
    /// Whether Slurm gave the run every CPU of its nodes, so that it holds them all even without a
    /// cpuset.
    pub has_whole_nodes: bool,
}

/// The segments of one run on each node that reported it.
type SegmentsByNode<'a> = BTreeMap<&'a NodeJobStep, Vec<&'a RunSegment>>;

/// Checks each run in the slice. A run that no node reported is left out in two cases. One is that
/// it ended at once. The other is that the job was only waiting for its nodes to power up, which
/// jobwatt 0.1.0 listed as a run.
pub fn allocations<'a>(slice: &'a PeriodSlice, request: &PeriodRequest) -> Vec<RunAllocation<'a>> {
    // By job id and the run's index among that id's runs.
    let mut reported = BTreeMap::<(&str, usize), SegmentsByNode>::new();
    for (key, segments) in &slice.runs.segments {
        for segment in segments {
            if let Some(index) = segment.slurm_index {
                let of_run = reported.entry((&key.job, index)).or_default();
                of_run.entry(key).or_default().push(segment);
            }
        }
    }
    let mut all = Vec::new();
    for (job_id, runs) in &slice.runs.in_slurm.by_job_id {
        for (index, run) in runs.iter().enumerate() {
            let on_nodes = reported.remove(&(job_id, index)).unwrap_or_default();
            let ended_at_once = run.end.is_some() && run.latest_end() - run.start < LAUNCH_SECONDS;
            if on_nodes.is_empty() && (ended_at_once || is_wait_for_nodes(runs, index)) {
                continue;
            }
            let run_end = best_known_end(run, &on_nodes);
            let time = RunTime {
                start: run.start.max(slice.range.from as f64),
                end: run_end.min(slice.range.to as f64),
            };
            if time.end > time.start {
                let check = RunCheck {
                    slice,
                    request,
                    time,
                    run_end,
                };
                all.push(check.allocation(job_id, run, &on_nodes));
            }
        }
    }
    all
}

/// The run's end according to Slurm's controller. Failing that, the last end on any node. Failing
/// that too, the last time at which a node or the controller showed the run.
fn best_known_end(run: &SlurmRun, on_nodes: &SegmentsByNode) -> f64 {
    let last_segments = || on_nodes.values().filter_map(|segments| segments.last());
    let ended = last_segments().filter(|segment| segment.node_run.state == RunState::Ended);
    let end_on_nodes = ended.map(|segment| segment.to).reduce(f64::max);
    let seen_until = (last_segments().map(|segment| segment.to)).fold(run.latest_end(), f64::max);
    run.end.or(end_on_nodes).unwrap_or(seen_until)
}

/// What the checks of one run on each of its nodes have in common.
struct RunCheck<'a> {
    slice: &'a PeriodSlice,
    request: &'a PeriodRequest,
    /// The part of the run that lies in the slice.
    time: RunTime,
    /// The end of the whole run, which may be after the slice.
    run_end: f64,
}

impl RunCheck<'_> {
    fn allocation<'a>(
        &self,
        job_id: &'a str,
        run: &'a SlurmRun,
        on_nodes: &SegmentsByNode,
    ) -> RunAllocation<'a> {
        let (slice, seconds) = (self.slice, self.time.end - self.time.start);
        let nodes = run.nodes.unwrap_or(1.0).max(on_nodes.len() as f64);
        // A run that began in the last 150 s (`MAX_SCRAPE_DELAY`) may not have been scraped yet.
        let absent_nodes = match may_await_scrape(run.start, self.request.now) {
            true => 0.0,
            false => nodes - on_nodes.len() as f64,
        };
        let mut caveats = Vec::new();
        for (key, segments) in on_nodes {
            caveats.push((
                Caveat::Unreported,
                self.seconds_without_energy(key, segments),
            ));
            caveats.push((
                Caveat::Unreported,
                self.seconds_after_series_stopped(key, segments),
            ));
            if self.request.whole_node && !slice.is_billed(MeterKind::Platform, &key.node) {
                caveats.push((Caveat::RaplOnly, seconds));
            }
            if !slice
                .nodes_that_publish_unmeasured_rapl_time
                .contains(&key.node)
            {
                let unmeasured = self.inferred_unmeasured_seconds(key, segments);
                caveats.push((Caveat::Unmeasured, unmeasured.min(seconds)));
            }
        }
        let cpus_of_nodes = on_nodes.keys().map(|key| slice.cpus_by_node.get(&key.node));
        RunAllocation {
            job_id,
            run,
            node_seconds: nodes * seconds,
            absent_seconds: absent_nodes * seconds,
            caveats,
            has_whole_nodes: (run.cpus.zip(cpus_of_nodes.sum::<Option<f64>>()))
                .is_some_and(|(given, all)| given >= all),
        }
    }

    /// Returns all of the run's time on the node if the job has no energy there, neither from RAPL
    /// nor from a billed whole-node meter. Otherwise returns 0.
    fn seconds_without_energy(&self, job: &NodeJobStep, segments: &[&RunSegment]) -> f64 {
        let slice = self.slice;
        let has_energy = |kind| {
            (slice.meters.get(&kind)).is_some_and(|meter| meter.job_energy.contains_key(job))
        };
        let has_estimate =
            slice.is_billed(MeterKind::Platform, &job.node) && has_energy(MeterKind::Platform);
        // The energy of a run that began at the slice's very end is in the next slice.
        if has_energy(MeterKind::Rapl)
            || has_estimate
            || may_await_scrape(segments[0].from, slice.range.to)
        {
            return 0.0;
        }
        let in_slice = |segment: &&RunSegment| {
            segment.to.min(self.time.end) - segment.from.max(self.time.start)
        };
        segments
            .iter()
            .map(|segment| in_slice(segment).max(0.0))
            .sum()
    }

    /// The time for which a node's series were missing although the run went on. If they stop at
    /// 10:20 without giving an end time, and the run ends at 10:30, that is 600 s.
    fn seconds_after_series_stopped(&self, job: &NodeJobStep, segments: &[&RunSegment]) -> f64 {
        let RunTime { start, end } = self.time;
        let slice_end = self.slice.range.to as f64;
        let mut seconds = 0.0;
        for (index, segment) in segments.iter().enumerate() {
            let resumed_at = segments.get(index + 1).map(|next| next.from);
            // A crash just after the slice also loses the time since the slice's last scrape.
            let crashes_after_slice = segment.node_run.state == RunState::CutOff
                && segment.to <= slice_end
                && self.run_end <= slice_end + MAX_SCRAPE_DELAY;
            let has_stopped = segment.node_run.state != RunState::Ended
                && !may_await_scrape(segment.to, self.request.now)
                && (self.run_end <= slice_end
                    || crashes_after_slice
                    || segment.to < end - MAX_SCRAPE_DELAY
                    || resumed_at.is_some());
            if !has_stopped {
                continue;
            }
            seconds += match resumed_at {
                // An exporter that has restarted without its saved counters finds the job again
                // with its old start, so the segments overlap. The time that is lost is not known,
                // and is taken to be the longest wait for a scrape.
                Some(next) if next < segment.to && segment.to >= start => MAX_SCRAPE_DELAY,
                _ => (resumed_at.unwrap_or(end).min(end) - self.reported_until(job, segment))
                    .max(0.0),
            };
        }
        seconds
    }

    /// Up to when the job's stored energy reaches, in a segment whose series stop. That can be well
    /// before the last scrape's timestamp: a lagging replica may store at 10:20:30 what the node
    /// measured at 10:19:40, and after a crash no later scrape makes up for it.
    fn reported_until(&self, job: &NodeJobStep, segment: &RunSegment) -> f64 {
        let (run, last_scrape) = (&segment.node_run, segment.to.max(self.time.start));
        let goes_on = segment.to < run.end
            || run.state == RunState::Running && run.end > self.slice.range.to as f64;
        if goes_on {
            return last_scrape;
        }
        let counters = (self.slice.meters.values()).filter_map(|meter| meter.job_energy.get(job));
        let increases = counters.flat_map(|counter| &counter.timeline);
        let measured_until = increases
            .filter(|increase| {
                (increase.job_start).is_none_or(|at| is_same_time(at, run.job_start))
            })
            .map(|increase| increase.until)
            .reduce(f64::max);
        (measured_until.unwrap_or(self.time.start).min(last_scrape)).max(segment.from)
    }

    /// jobwatt 0.1.0 did not publish for how long RAPL failed to measure a job. This infers it as
    /// the longer of two times:
    /// - how long one of the node's RAPL meters failed in the slice;
    /// - the segment's length less the time that RAPL measured, if the job has ended on the node by
    ///   the slice's end.
    fn inferred_unmeasured_seconds(&self, job: &NodeJobStep, segments: &[&RunSegment]) -> f64 {
        let rapl = self.slice.meters.get(&MeterKind::Rapl);
        let of_node =
            rapl.and_then(|rapl| rapl.unmeasured_time.get(&NodeJobStep::of_node(&job.node)));
        let shortfalls = segments.iter().filter_map(|segment| {
            let run = &segment.node_run;
            let has_ended = run.state == RunState::Ended && run.end <= self.slice.range.to as f64;
            has_ended.then_some(segment.to - segment.from - run.measured_seconds? - LAUNCH_SECONDS)
        });
        shortfalls.fold(of_node.map_or(0.0, Increases::largest), f64::max)
    }
}
