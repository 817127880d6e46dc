//! Decides how much of a *section's* energy between two readings is *waste*, which is what it used
//! while it was not busy. A section is a whole GPU, or one MIG instance.
//!
//! A driver's busy time describes the moment before a reading, while the energy covers all the time
//! since the last one. So both readings must show a section idle for all its energy to be waste.

use crate::ledger::readings::device::ReadingInterval;
use crate::model::{Microjoules, Micros, Microwatts, scale};

/// A GPU that draws no more than this percentage of its idle power has done no work to speak of.
const IDLE_UP_TO_PERCENT: u64 = 110;

/// How busy a section was. A percentage is 0 without a process, and `None` if it is unknown.
#[derive(Clone, Copy)]
pub struct SectionActivity {
    pub percent_before: Option<u32>,
    pub percent: Option<u32>,
    /// What it draws while it is not busy, if that has been seen.
    pub idle_power: Option<Microwatts>,
}

#[derive(Clone, Copy)]
pub enum SectionWaste {
    /// All that its holders are charged.
    All,
    /// This much for all its holders together.
    Part(Microjoules),
}

impl SectionActivity {
    pub fn was_idle_throughout(self, span: ReadingInterval) -> bool {
        span.is_watched && [self.percent_before, self.percent] == [Some(0); 2]
    }

    /// The waste in the time `held` of `span`, or `None` if it is unknown. `has_job_ended` says that
    /// a holder has ended in `span`.
    pub fn waste(
        self,
        span: ReadingInterval,
        held: Micros,
        has_job_ended: bool,
    ) -> Option<SectionWaste> {
        let (energy, percent) = (span.energy?, self.percent?);
        if self.was_idle_throughout(span) {
            return Some(SectionWaste::All);
        }
        if !span.is_watched {
            // One reading says nothing of the time in which jobwatt was down, but the energy can.
            let idle = self.idle_power?.during(span.length());
            let was_idle = percent == 0 && energy.0 <= scale(idle.0, IDLE_UP_TO_PERCENT, 100);
            return was_idle.then_some(SectionWaste::All);
        }
        // The reading after a job's end shows the GPU without that job.
        let percent = match percent {
            0 if has_job_ended => self.percent_before?,
            percent => percent,
        };
        let waste = match 100_u32.saturating_sub(percent) {
            0 => 0,
            idle_percent => scale(self.idle_power?.during(held).0, idle_percent.into(), 100),
        };
        Some(SectionWaste::Part(Microjoules(waste)))
    }
}
