//! Which of the controller's runs a node's energy belongs to. It is pure arithmetic.
//!
//! A node knows only a job's id and when it had a cgroup, so the two are joined by overlap in time.

use super::FIRST_SCRAPE;
use super::counter_history::{Gain, is_same_time};
use super::node_runs::{NodeRun, RunState};
use super::slurm_runs::SlurmRun;

/// The controller's times are in whole seconds.
const ROUNDING: f64 = 2.0;
/// MUNGE refuses a node whose clock is further off than this.
const CLOCK_SKEW: f64 = 300.0;
const USUAL_LINGER: f64 = 330.0;
/// A node's run that overlaps a second run of the controller for longer is really two.
const SECOND_RUN: f64 = 30.0;

/// Negative if they are apart.
pub fn overlap(node: &NodeRun, slurm: &SlurmRun) -> f64 {
    node.end.min(slurm.until()) - node.start.max(slurm.start)
}

/// A run that overlaps none is on a node whose clock is off, or the cluster role has missed it.
/// In the first case the two are of one length.
fn is_as_long(node: &NodeRun, slurm: &SlurmRun) -> bool {
    let lingered = if slurm.end.is_some() {
        0.0
    } else {
        USUAL_LINGER
    };
    let shorter_by = (slurm.until() - slurm.start) - (node.end - node.start);
    (-SECOND_RUN..SECOND_RUN + lingered).contains(&shorter_by)
}

/// A time on one node that belongs to one run of the controller.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment<'a> {
    pub from: f64,
    pub to: f64,
    pub node_run: &'a NodeRun,
    /// Its place among the job's runs. `None` if the cluster role never listed it.
    pub slurm_run: Option<usize>,
}

pub fn segments<'a>(on_node: &'a [NodeRun], slurm: &[SlurmRun]) -> Vec<Segment<'a>> {
    let mut segments = Vec::new();
    for node_run in on_node {
        let overlap_with = |place: &usize| overlap(node_run, &slurm[*place]);
        let is_taken = |run| on_node.iter().any(|other| overlap(other, run) > -ROUNDING);
        let best = (0..slurm.len()).max_by(|a, b| overlap_with(a).total_cmp(&overlap_with(b)));
        let best = best.filter(|place| match overlap_with(place) {
            seconds if seconds > -ROUNDING => true,
            seconds => {
                seconds > -CLOCK_SKEW
                    && !is_taken(&slurm[*place])
                    && is_as_long(node_run, &slurm[*place])
            }
        });
        let is_part = |place: &usize| Some(*place) == best || overlap_with(place) > SECOND_RUN;
        let parts = Vec::from_iter((0..slurm.len()).filter(is_part));
        let whole = Segment {
            from: node_run.start,
            to: node_run.end,
            node_run,
            slurm_run: None,
        };
        segments.extend(parts.is_empty().then(|| whole.clone()));
        segments.extend(parts.iter().enumerate().map(|(index, &place)| Segment {
            from: whole.from.max(slurm[place].start).min(whole.to),
            to: match index + 1 < parts.len() {
                true => slurm[place].until(),
                false => whole.to,
            },
            slurm_run: Some(place),
            ..whole
        }));
    }
    segments
}

pub fn has_several_owners(segments: &[Segment], runs: &[SlurmRun]) -> bool {
    let owner = |segment: &Segment| segment.slurm_run.map(|place| &runs[place].owner);
    (segments.windows(2)).any(|pair| owner(&pair[0]) != owner(&pair[1]))
}

/// A part of a gain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub slurm_run: Option<usize>,
    pub amount: f64,
    /// When it was used.
    pub from: f64,
    pub to: f64,
    /// Whether it had to be told from another run's by time alone.
    pub is_by_time: bool,
}

/// `meter` is the counter's name in `jobwatt_job_earlier_runs_energy_joules`.
pub fn shares(gain: &Gain, meter: &str, segments: &[Segment]) -> Vec<Share> {
    let is_of_this_series = |segment: &&Segment| {
        (gain.job_start).is_none_or(|start| is_same_time(start, segment.node_run.job_start))
    };
    let mut rest = Vec::from_iter(segments.iter().filter(is_of_this_series));
    let (mut shares, mut reached) = (Vec::new(), gain.reached);
    let before = gain.reached - gain.amount;
    // Where the node says what the counter held when a run began, the split is exact.
    while reached > before {
        let held_at_start = |place: usize| {
            let is_first = place == 0 || rest[place - 1].node_run != rest[place].node_run;
            let held = rest[place].node_run.earlier_energy.get(meter);
            held.filter(|_| is_first).map(|&held| (place, held))
        };
        let known = (0..rest.len()).rev().find_map(held_at_start);
        let (place, floor) = known.map_or((0, before), |it| (it.0, it.1.clamp(before, reached)));
        shares.extend(shares_by_time(
            gain,
            reached - floor,
            &rest.split_off(place),
        ));
        reached = floor;
    }
    shares
}

fn shares_by_time(gain: &Gain, amount: f64, segments: &[&Segment]) -> Vec<Share> {
    if amount <= 0.0 {
        return Vec::new();
    }
    let times = |segment: &Segment| {
        // A run that has not ended went on after its last scrape by Prometheus's clock.
        let is_open =
            segment.node_run.state == RunState::Running && segment.to == segment.node_run.end;
        let to = segment.to + if is_open { FIRST_SCRAPE } else { 0.0 };
        (segment.from.max(gain.since), to.min(gain.until))
    };
    let length = |segment: &&Segment| (times(segment).1 - times(segment).0).max(0.0);
    let total: f64 = segments.iter().map(length).sum();
    if total == 0.0 {
        // A scrape that lags can make a run seem later than it was. One that had ended gains nothing.
        let open = segments.iter().find(|segment| segment.to >= gain.since);
        return vec![Share {
            slurm_run: open.or(segments.last()).and_then(|it| it.slurm_run),
            amount,
            from: gain.until,
            to: gain.until,
            is_by_time: false,
        }];
    }
    let involved = Vec::from_iter(segments.iter().filter(|segment| length(segment) > 0.0));
    let share = |segment: &&&Segment| Share {
        slurm_run: segment.slurm_run,
        amount: amount * length(segment) / total,
        from: times(segment).0,
        to: times(segment).1,
        is_by_time: involved.iter().any(|it| it.slurm_run != segment.slurm_run),
    };
    involved.iter().map(share).collect()
}

/// Release 0.1.0 listed a job while its nodes were powering up, and Slurm then gave it a new start.
pub fn is_wait_for_nodes(runs: &[SlurmRun], place: usize) -> bool {
    let run = &runs[place];
    (runs.get(place + 1)).is_some_and(|next| {
        run.end.is_none() && next.owner == run.owner && next.start - run.until() < FIRST_SCRAPE
    })
}
