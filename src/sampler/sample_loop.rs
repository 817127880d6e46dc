//! The sampling thread's loop: samples as the schedule says, and cgroup updates in between. A sample
//! reads all of the node's energy meters, CPUs and cgroups.
//!
//! A cgroup update reads only CPU times. It is made when a cgroup is created or removed, so that a
//! step which starts and ends between two samples is still seen. Times here are times since boot.

use std::io;

use super::pipeline::SamplePipeline;
use super::schedule::{SampleKind, SampleSchedule};
use super::stall::StallDetector;
use super::waiter::{Waiter, WakeReason};
use super::watchdog::Watchdog;
use crate::model::{Micros, NodeChange, SamplingMode};
use crate::probe::clock;
use crate::probe::guard::ThreadProgress;
use crate::store::EncodedState;

pub struct SampleLoop {
    /// Does the work of each sample and cgroup update.
    pub pipeline: SamplePipeline,
    /// While it is armed, it notices if this thread hangs. The thread is then *abandoned*: it is
    /// marked so in its `ThreadProgress`, and a new thread replaces it.
    pub watchdog: Watchdog,
    pub mode: SamplingMode,
    waiter: Waiter,
}

impl SampleLoop {
    pub fn new(pipeline: SamplePipeline, mode: SamplingMode) -> io::Result<Self> {
        Ok(Self {
            waiter: Waiter::new(&*pipeline.node)?,
            pipeline,
            watchdog: Watchdog::new()?,
            mode,
        })
    }

    pub fn request_stop(&self) {
        self.waiter.request_stop();
    }

    /// Samples until a stop is requested, then takes and saves a last sample and returns true.
    /// Returns false if this thread hung and was abandoned. The thread that replaces it sees the
    /// same request to stop.
    pub fn run(&self, progress: &ThreadProgress) -> bool {
        let (mut buffer, mut schedule) = (EncodedState::default(), SampleSchedule::new(self.mode));
        loop {
            let began = clock::now();
            let kind = schedule.kind_at(began.boot);
            let next_update = self.sample(kind, progress, &mut buffer);
            schedule.note_sample(kind, began, clock::since_boot());
            let reason = self.wait_for_next_sample(&mut schedule, next_update, progress);
            if progress.is_abandoned() {
                return false;
            }
            if reason == WakeReason::StopRequested {
                break;
            }
        }
        self.sample(SampleKind::Regular, progress, &mut buffer);
        if progress.is_abandoned() {
            return false;
        }
        self.pipeline.save_at_stop(&mut buffer);
        self.pipeline.node.stop(progress);
        true
    }

    /// Returns when a cgroup update is due, if one is. `buffer` is reused for saving the counters.
    fn sample(
        &self,
        kind: SampleKind,
        progress: &ThreadProgress,
        buffer: &mut EncodedState,
    ) -> Option<Micros> {
        let _armed = self.watchdog.arm(progress);
        self.pipeline.sample(kind, progress, buffer)
    }

    /// Makes a cgroup update whenever a cgroup changes, and at `next_update`. Returns when a sample
    /// is due, when a stop is requested, or at once after a stall.
    fn wait_for_next_sample(
        &self,
        schedule: &mut SampleSchedule,
        mut next_update: Option<Micros>,
        progress: &ThreadProgress,
    ) -> WakeReason {
        let mut stalls = StallDetector::start(clock::since_boot(), self.mode.interval());
        // Changes of cgroups are ignored until this time, which limits what updates cost.
        let mut paused_until = Micros::ZERO;
        while !progress.is_abandoned() {
            let next_sample = schedule.next_sample();
            let deadline = next_update.map_or(next_sample, |at| at.min(next_sample));
            // A stall that leaves no other sign shows as oversleeping, so no sleep is long.
            let deadline = deadline.min(clock::since_boot() + SamplingMode::LONGEST_SLEEP);
            let pause_end = paused_until.min(next_sample);
            self.waiter.pause_until(pause_end);
            let reason = self.waiter.wait_until(deadline);

            let (now, was_interrupted) = (clock::since_boot(), reason == WakeReason::Interrupted);
            if stalls.was_stalled(now, deadline.max(pause_end), was_interrupted) {
                self.pipeline.note_stall();
                return reason;
            }
            if reason == WakeReason::StopRequested || now >= next_sample {
                return reason;
            }
            if reason == WakeReason::GpuProcessStarted {
                let is_shared = self.pipeline.is_node_shared();
                schedule.note_change(NodeChange::GpuProcessStarted, is_shared, now);
            } else if reason == WakeReason::CgroupChanged || next_update.is_some_and(|at| at <= now)
            {
                let _armed = self.watchdog.arm(progress);
                match self.pipeline.update_cgroups(progress, schedule) {
                    Some(next) => (paused_until, next_update) = (next.not_before, next.due),
                    None => paused_until = next_sample,
                }
                stalls.note_work_done(clock::since_boot());
            }
        }
        WakeReason::Timeout
    }
}
