//! The recent past of one series, for power and frequency.

use std::collections::VecDeque;

use crate::model::{Flow, Micros};

/// Intervals are merged to about this many, so that a long window costs no more memory.
const BUCKETS: u64 = 14;

#[derive(Clone, Debug, Default)]
pub struct Window {
    /// Each with the time at which its first interval ended.
    buckets: VecDeque<(Micros, Flow)>,
    /// Whether the latest interval was measured.
    current: bool,
}

impl Window {
    pub fn push(&mut self, now: Micros, flow: Flow, length: Micros) {
        // Timer jitter must not decide whether the interval on the very edge is in.
        let reach = length - Micros(length.0 / 100);
        while self.buckets.front().is_some_and(|b| now - b.0 >= reach) {
            self.buckets.pop_front();
        }
        match self.buckets.back_mut() {
            Some((since, sum)) if (now - *since).0 < length.0 / BUCKETS => *sum += flow,
            _ => self.buckets.push_back((now, flow)),
        }
        self.current = !flow.measured.is_zero();
    }

    /// The sum over the window. It has no power while the latest interval is unmeasured.
    pub fn flow(&self) -> Flow {
        let mut sum = Flow::default();
        for (_, flow) in &self.buckets {
            sum += *flow;
        }
        if !self.current {
            sum.measured = Micros::ZERO;
        }
        sum
    }
}
