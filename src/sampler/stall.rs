//! Notices a *stall*: a time in which the sampling thread was stopped or got no CPU, so that jobs
//! may have started or ended well before it heard of them.
//!
//! Waking every second would show that, but would interrupt a job every second. So the thread sleeps
//! until it has work, and a long sleep is a stall only if there is a sign that it was held up.

use crate::ledger::{MAX_SAMPLE_DELAY, STALL_THRESHOLD};
use crate::model::Micros;
use crate::probe::process::time_waiting_for_a_cpu;

pub struct StallDetector {
    /// When the thread was last known to be running, as a time since boot.
    awake_at: Micros,
    /// For how long it had waited on run queues at the last sample.
    waited_for_a_cpu: Option<Micros>,
    was_stalled_at_work: bool,
}

impl StallDetector {
    /// Call it at the end of each sample. `longest_sleep` is the time until the next.
    pub fn start(now: Micros, longest_sleep: Micros) -> Self {
        Self {
            awake_at: now,
            // With shorter sleeps, every stall makes the thread late.
            waited_for_a_cpu: (longest_sleep > STALL_THRESHOLD - MAX_SAMPLE_DELAY)
                .then(time_waiting_for_a_cpu)
                .flatten(),
            was_stalled_at_work: false,
        }
    }

    pub fn note_work_done(&mut self, now: Micros) {
        self.was_stalled_at_work |= now - self.awake_at > STALL_THRESHOLD;
    }

    /// Call it on waking from a sleep that was to last until `deadline` at most. `was_interrupted`
    /// says that the process has been stopped or frozen meanwhile.
    pub fn was_stalled(&mut self, now: Micros, deadline: Micros, was_interrupted: bool) -> bool {
        let was_starved = || {
            let waited = self.waited_for_a_cpu.zip(time_waiting_for_a_cpu());
            waited.is_some_and(|(before, now)| now - before > MAX_SAMPLE_DELAY)
        };
        let was_stalled = now - self.awake_at > STALL_THRESHOLD
            && (self.was_stalled_at_work
                || was_interrupted
                || now - deadline > MAX_SAMPLE_DELAY
                || (now < deadline && was_starved()));
        self.awake_at = now;
        was_stalled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_sleep_is_a_stall_only_if_it_overran_or_was_interrupted() {
        let was_stalled = |woke_at, was_interrupted| {
            let deadline = Micros::from_secs(5);
            let mut detector = StallDetector::start(Micros::ZERO, deadline);
            detector.was_stalled(Micros::from_millis(woke_at), deadline, was_interrupted)
        };
        assert!(!was_stalled(4_000, false) && !was_stalled(6_900, false));
        assert!(was_stalled(7_100, false) && was_stalled(3_100, true));
        assert!(!was_stalled(2_900, true));
    }
}
