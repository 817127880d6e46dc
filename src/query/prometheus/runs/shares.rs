//! Divides one increase of a job's energy counter on one node among the job's runs.
//!
//! A *run* is one start of a job, as Slurm's controller lists them. A *segment* is one run's time
//! on this node. A *node run* is one start as the node's scrapes show it. That is usually one
//! segment, but is several if no scrape showed a requeue.
//!
//! The counter goes on across runs, so an increase between two scrapes can span two of them. Say it
//! rose from 900 J to 1,200 J. If the node published that it stood at 1,000 J when the second run
//! began, the runs get exactly 100 J and 200 J. Otherwise the 300 J are divided in proportion to
//! each run's time between the two scrapes.

use super::job_scrapes::RunState;
use super::segments::RunSegment;
use crate::model::MeterKind;
use crate::query::prometheus::counters::Increase;
use crate::query::prometheus::rounding::{is_above, is_later, is_same_time};
use crate::query::prometheus::times::MAX_SCRAPE_DELAY;

/// The part of an increase that belongs to one run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RunShare {
    /// The run's index among the job's runs in Slurm's controller, or `None` if that is not known.
    pub slurm_index: Option<usize>,
    pub joules: f64,
    /// When the energy was used, in Unix seconds.
    pub from: f64,
    pub to: f64,
    /// Whether the share is not exact, because it was separated from another run's by time alone.
    pub is_split_by_time: bool,
}

/// `kind` says whether the counter is of RAPL, GPU or whole-node energy. `segments` are the job's
/// on the counter's node, in the order of time. The shares add up to the increase.
pub fn divide_among_runs(
    increase: &Increase,
    kind: MeterKind,
    segments: &[RunSegment],
) -> Vec<RunShare> {
    // `job_start` is when the job's counter began from 0 on this node. A node run with another
    // `job_start` is from before or after a reset, and has no part in this increase.
    let feeds_counter = |segment: &&RunSegment| {
        (increase.job_start).is_none_or(|start| is_same_time(start, segment.node_run.job_start))
    };
    let mut remaining = Vec::from_iter(segments.iter().filter(feeds_counter));
    let value_before = increase.value_after - increase.amount;
    let (mut shares, mut upper) = (Vec::new(), increase.value_after);
    // Going back in time, each known value of the counter splits the increase. The part above that
    // value goes to the segments from then on, and the next pass divides the rest.
    while upper > value_before {
        let (first, lower) = match latest_known_value(&remaining, kind) {
            // What differs only by rounding gives no run a share.
            Some((index, joules)) if !is_above(joules, value_before) => (index, value_before),
            Some((index, joules)) if !is_above(upper, joules) => (index, upper),
            Some(known) => known,
            None => (0, value_before),
        };
        let later_segments = remaining.split_off(first);
        shares.extend(divide_by_time(increase, upper - lower, &later_segments));
        upper = lower;
    }
    shares
}

/// The last segment at whose start the counter's value is known: its index, and that value.
fn latest_known_value(segments: &[&RunSegment], kind: MeterKind) -> Option<(usize, f64)> {
    (0..segments.len()).rev().find_map(|index| {
        let node_run = &segments[index].node_run;
        let begins_node_run = index == 0 || segments[index - 1].node_run != *node_run;
        let joules = node_run.joules_at_start.get(&kind)?;
        begins_node_run.then_some((index, *joules))
    })
}

/// Divides `joules`, which are a part of `increase`, by each segment's time within the increase.
fn divide_by_time(increase: &Increase, joules: f64, segments: &[&RunSegment]) -> Vec<RunShare> {
    if joules <= 0.0 {
        return Vec::new();
    }
    let empty_share = |segment: &&RunSegment| {
        // A node run that is still going has the time of its last scrape as its end. That is by
        // Prometheus's clock. The increase's times may be by the node's clock, and so a little
        // later. The segment is therefore extended.
        let run = &segment.node_run;
        let is_open = run.state == RunState::Running && segment.to == run.end;
        let to = segment.to + if is_open { MAX_SCRAPE_DELAY } else { 0.0 };
        RunShare {
            slurm_index: segment.slurm_index,
            joules: 0.0,
            from: segment.from.max(increase.since),
            to: to.min(increase.until),
            is_split_by_time: false,
        }
    };
    let mut shares = Vec::from_iter(segments.iter().map(empty_share));
    shares.retain(|share| is_later(share.to, share.from));
    let Some(first_run) = shares.first().map(|share| share.slurm_index) else {
        // No segment overlaps the increase, as when a lagging scrape makes a run seem later than it
        // was. The energy goes to the first run that had not yet ended, or else to the last.
        let not_ended = segments
            .iter()
            .find(|segment| !is_later(increase.since, segment.to));
        return vec![RunShare {
            slurm_index: (not_ended.or(segments.last())).and_then(|segment| segment.slurm_index),
            joules,
            from: increase.until,
            to: increase.until,
            is_split_by_time: false,
        }];
    };
    let total_seconds: f64 = shares.iter().map(|share| share.to - share.from).sum();
    let has_several_runs = shares.iter().any(|share| share.slurm_index != first_run);
    for share in &mut shares {
        share.joules = joules * (share.to - share.from) / total_seconds;
        share.is_split_by_time = has_several_runs;
    }
    shares
}
