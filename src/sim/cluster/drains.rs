//! The simulated administrator, who now and then drains a node and later resumes it.

use std::collections::VecDeque;

use fastrand::Rng;

use super::node::{ClusterNode, SimDrain};
use crate::model::UnixMicros;

const DRAIN_REASONS: [&str; 4] = [
    "memory errors on DIMM A1",
    "health check: scratch is not mounted",
    "link errors on ib0",
    "firmware update",
];
/// The second at which the first node is drained.
const FIRST_DRAIN: u64 = 15;
const DRAIN_SECONDS: u64 = 1_500;
/// About one in this many nodes is drained at any time.
const NODES_FOR_EACH_DRAIN: usize = 16;

#[derive(Default)]
pub struct DrainSchedule {
    /// Each drained node's index and the second at which it is resumed, oldest first.
    drains: VecDeque<(usize, u64)>,
}

impl DrainSchedule {
    /// Resumes a drained node, or drains another, when that is due.
    pub fn advance_one_second(
        &mut self,
        nodes: &mut [ClusterNode],
        second: u64,
        now: UnixMicros,
        random: &mut Rng,
    ) {
        if let Some(&(index, _)) = self.drains.front().filter(|&&(_, until)| until <= second) {
            nodes[index].drain = None;
            self.drains.pop_front();
        }
        let spacing = DRAIN_SECONDS / nodes.len().div_ceil(NODES_FOR_EACH_DRAIN) as u64;
        let is_due =
            (second.checked_sub(FIRST_DRAIN)).is_some_and(|s| s.is_multiple_of(spacing + 1));
        if !is_due {
            return;
        }
        let can_be_drained =
            |node: &ClusterNode| node.is_on() && node.drain.is_none() && node.fault.is_none();
        let candidates: Vec<_> = (0..nodes.len())
            .filter(|&i| can_be_drained(&nodes[i]))
            .collect();
        // A very small cluster cannot spare a node.
        if candidates.len() >= 4 {
            let index = candidates[random.usize(..candidates.len())];
            let reason = DRAIN_REASONS[random.usize(..DRAIN_REASONS.len())];
            nodes[index].drain = Some(SimDrain { reason, at: now });
            self.drains.push_back((index, second + DRAIN_SECONDS));
        }
    }
}
