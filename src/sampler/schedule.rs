//! Decides when a node's next sample is taken. It reads no clock. Times are since boot.
//!
//! *Regular* samples are taken when the wall clock shows a multiple of the interval, so that all
//! nodes of a job pause at the same moment. Only they are published.
//!
//! In the default mode, an *extra* sample follows a change such as a job's end, so that the energy
//! before the change is told from the energy after it. It is saved, but not published. One more
//! follows a second later, by which time a new step is at work and can be given its counters.

use crate::model::{Micros, Moment, NodeChange, SamplingMode};

/// The most by which an interval is lengthened on the way to the wall clock's boundaries. It is
/// well within what the ledger allows a sample to be late.
const MAX_STRETCH: Micros = Micros::from_millis(800);
/// An extra sample is left out if the regular one comes this soon after it.
const MIN_TIME_BEFORE_REGULAR: Micros = Micros::from_millis(500);
/// Extra samples are rationed while jobs share the node. A user could otherwise run steps of a
/// second, and follow a neighbour's power in their records. This many may be taken in a row, and
/// one more is earned in each interval.
const RATION: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SampleKind {
    Regular,
    Extra,
}

#[derive(Clone, Debug)]
pub struct SampleSchedule {
    mode: SamplingMode,
    last_sample: Micros,
    next_regular: Micros,
    next_extra: Option<Micros>,
    extras_left: u32,
    /// This is set from a change until the next sample, and says whether the node is shared.
    follow_up: Option<bool>,
}

/// How much of the ration a change must leave, so that many short steps cannot use up the samples
/// that a job's end needs.
fn reserve_beyond(change: NodeChange) -> u32 {
    match change {
        NodeChange::StepStartedOrEnded => RATION / 2,
        NodeChange::GpuProcessStarted => RATION / 4,
        NodeChange::JobStartedOrEnded => 0,
    }
}

impl SampleSchedule {
    /// The first sample is due at once.
    pub fn new(mode: SamplingMode) -> Self {
        Self {
            mode,
            last_sample: Micros::ZERO,
            next_regular: Micros::ZERO,
            next_extra: None,
            extras_left: RATION,
            follow_up: None,
        }
    }

    pub fn next_sample(&self) -> Micros {
        self.next_extra.unwrap_or(self.next_regular)
    }

    /// What a sample that is taken at `now` would be. One that comes early, as after a stall, is
    /// published only if the site has chosen the interval.
    pub fn kind_at(&self, now: Micros) -> SampleKind {
        match self.mode == SamplingMode::Adaptive && now < self.next_regular {
            true => SampleKind::Extra,
            false => SampleKind::Regular,
        }
    }

    /// Notes a sample that ran from `began` to `finished`.
    pub fn note_sample(&mut self, kind: SampleKind, began: Moment, finished: Micros) {
        (self.last_sample, self.next_extra) = (began.boot, None);
        if kind == SampleKind::Regular {
            self.schedule_regular(began, finished);
        }
        if let Some(is_node_shared) = self.follow_up.take() {
            self.schedule_extra(NodeChange::StepStartedOrEnded, is_node_shared, finished);
        }
    }

    fn schedule_regular(&mut self, began: Moment, finished: Micros) {
        self.extras_left = (self.extras_left + 1).min(RATION);
        // A late sample shortens the next interval by at most a tenth, because energy over a short
        // time can reveal what another user's process is computing. However slow a sample is, a
        // pause of half an interval follows it.
        let interval = self.mode.interval();
        let (tenth, half) = (Micros(interval.0 / 10), Micros(interval.0 / 2));
        let earliest = (began.boot + interval - tenth).max(finished + half);
        let latest = (began.boot + interval + half.min(MAX_STRETCH)).max(earliest);
        self.next_regular = began.next_wall_boundary(interval, earliest).min(latest);
    }

    /// Whether [`Self::note_change`] could bring the next sample forward.
    pub fn takes_changes(&self) -> bool {
        self.mode == SamplingMode::Adaptive && self.next_extra.is_none()
    }

    /// Schedules an extra sample if one is allowed. `is_node_shared` says that the node has more
    /// than one job.
    pub fn note_change(&mut self, change: NodeChange, is_node_shared: bool, now: Micros) {
        if self.takes_changes() {
            self.follow_up = Some(is_node_shared);
            self.schedule_extra(change, is_node_shared, now);
        }
    }

    fn schedule_extra(&mut self, change: NodeChange, is_node_shared: bool, now: Micros) {
        let at = now.max(self.last_sample + SamplingMode::FAST_INTERVAL);
        let is_rationed_out = is_node_shared && self.extras_left <= reserve_beyond(change);
        if !is_rationed_out && at + MIN_TIME_BEFORE_REGULAR < self.next_regular {
            self.next_extra = Some(at);
            self.extras_left -= u32::from(is_node_shared);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::UnixMicros;
    use NodeChange::{JobStartedOrEnded, StepStartedOrEnded};

    /// Runs for a time with the wall clock `offset` milliseconds ahead of the time since boot.
    /// Returns the wall clock's milliseconds at the regular and at the extra samples.
    fn run(
        mode: SamplingMode,
        offset: u64,
        millis: u64,
        change_at: impl Fn(u64) -> Option<(NodeChange, bool)>,
    ) -> [Vec<u64>; 2] {
        let (mut schedule, mut samples) = (SampleSchedule::new(mode), [vec![], vec![]]);
        for milli in 0..millis {
            let boot = Micros::from_millis(milli);
            if let Some((change, is_shared)) = change_at(milli) {
                schedule.note_change(change, is_shared, boot);
            }
            if boot >= schedule.next_sample() {
                let (kind, wall) = (schedule.kind_at(boot), UnixMicros(boot.0 + offset * 1_000));
                schedule.note_sample(kind, Moment { boot, wall }, boot + Micros(3_000));
                samples[kind as usize].push(milli + offset);
            }
        }
        samples
    }

    #[test]
    fn nodes_that_start_at_any_moment_come_to_sample_together() {
        let fixed = |millis| SamplingMode::Fixed(Micros::from_millis(millis));
        for mode in [SamplingMode::Adaptive, fixed(100), fixed(1_000)] {
            let interval = mode.interval().0 / 1_000;
            for offset in (0..5_000).step_by(137) {
                let [regular, extra] = run(mode, offset, 12 * interval, |_| None);
                assert_eq!(extra, [0; 0]);
                assert!(regular[7..].iter().all(|at| at % interval == 0));
                for gap in regular.windows(2).map(|pair| pair[1] - pair[0]) {
                    assert!((interval * 9 / 10..=interval + 800).contains(&gap), "{gap}");
                }
            }
        }
    }

    #[test]
    fn a_change_is_sampled_at_once_but_not_within_a_second_of_the_last_sample() {
        let changes = |at| {
            [2_300, 2_400, 4_700]
                .contains(&at)
                .then_some((JobStartedOrEnded, true))
        };
        let samples = run(SamplingMode::Adaptive, 0, 11_000, changes);
        assert_eq!(samples, [vec![0, 5_000, 10_000], vec![2_300, 3_300, 6_000]]);
        let samples = run(
            SamplingMode::Fixed(Micros::from_secs(5)),
            0,
            11_000,
            changes,
        );
        assert_eq!(samples, [vec![0, 5_000, 10_000], vec![]]);
    }

    #[test]
    fn steps_cannot_keep_a_shared_node_sampling_each_second_or_crowd_out_a_jobs_end() {
        let steps = |is_shared| {
            move |at| match at {
                298_500 => Some((JobStartedOrEnded, is_shared)),
                _ => Some((StepStartedOrEnded, is_shared)),
            }
        };
        let [regular, extra] = run(SamplingMode::Adaptive, 0, 300_000, steps(true));
        assert!(extra.len() <= regular.len() + RATION as usize / 2);
        assert_eq!(extra.last(), Some(&298_500));
        let [regular, extra] = run(SamplingMode::Adaptive, 0, 300_000, steps(false));
        assert_eq!((regular.len(), extra.len()), (60, 240));
    }
}
