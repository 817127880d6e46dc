//! Follows a job's peak use of main memory, and its limit.
//!
//! The peak leaves out the page cache, with which any job that reads a large file fills its limit.
//! Only `memory.stat` tells the two apart, and to write that file the kernel adds up counters over
//! all CPUs. So it is read seldom: at intervals that grow with the job's age, and when a step ends.
//! A spike between two readings shows in the kernel's high-water mark, but so does the cache, and
//! [`spike`] counts only what the cache cannot explain.

use super::context::ReadContext;
use super::layout::CgroupLayout;
use super::memory_files::{MemoryCharge, MemoryFiles};
use super::paging::{NodePaging, page_size};
use super::tracked::TrackedCgroup;
use crate::model::{CgroupState, HostMemory, Micros, SamplingMode};
use crate::probe::file::ReadError;

const MIN_INTERVAL: Micros = Micros::from_millis(50);
const MAX_INTERVAL: Micros = Micros::from_secs(60);
/// The shortest interval after a step has ended, because a job can run hundreds in a second.
const STEP_END_INTERVAL: Micros = Micros::from_secs(1);
/// Slurm writes a job's limits while it starts the first step. From this age on they are final.
const LIMITS_WRITTEN_BY: Micros = Micros::from_secs(60);

#[derive(Default)]
pub struct JobMemory {
    pub figures: HostMemory,
    read_at: Micros,
    due: Micros,
    was_empty: bool,
    /// Whether the job has been seen to have a memory controller.
    is_counted: bool,
    /// The last reading, if it had a high-water mark.
    last: Option<(MemoryCharge, NodePaging)>,
    is_limit_final: bool,
    /// Whether a reading has found a hard limit without a soft one.
    saw_lone_hard_limit: bool,
}

impl JobMemory {
    /// Brings the next reading forward. Slurm removes the job's cgroup just after its last step's.
    pub fn note_step_end(&mut self, was_last: bool) {
        let interval = match was_last {
            true => MIN_INTERVAL,
            false => STEP_END_INTERVAL,
        };
        self.due = self.due.min(self.read_at + interval);
    }

    /// When the next reading is due, if that is less than a steady node's sample interval after the
    /// last, as in a young job.
    pub fn due_soon(&self) -> Option<Micros> {
        let is_soon = self.due - self.read_at < SamplingMode::STEADY_INTERVAL;
        (is_soon && self.is_counted).then_some(self.due)
    }

    pub fn read_if_due(
        &mut self,
        job: &TrackedCgroup,
        layout: &CgroupLayout,
        context: &mut ReadContext,
    ) {
        let (now, is_empty) = (context.now.boot, job.state == CgroupState::Empty);
        if !std::mem::replace(&mut self.was_empty, is_empty) && is_empty {
            self.note_step_end(true);
        }
        if now < self.due {
            return;
        }
        // The key shortens this by up to a quarter, so that jobs found together are not always read
        // together.
        let longest = MAX_INTERVAL - Micros(job.identity.key.0 % (MAX_INTERVAL.0 / 4));
        self.read_at = now;
        // What a job does after the last reading can be lost with its cgroup, so the interval is a
        // small part of its age.
        let age = now - job.identity.created;
        self.due = now + Micros(age.0 / 4).clamp(MIN_INTERVAL, longest);
        if let Some(files) = layout.memory(&job.relative)
            && let Err(error) = self.read(&files, age, context)
        {
            // Each sample reports only the errors met since the last, so a lasting error has to be
            // met again.
            context.report(&error);
            self.due = now + MIN_INTERVAL;
        }
    }

    fn read(
        &mut self,
        files: &MemoryFiles,
        age: Micros,
        context: &mut ReadContext,
    ) -> Result<(), ReadError> {
        let Some(charge) = files.charge()? else {
            return Ok(());
        };
        self.is_counted = true;
        let paging = (charge.high_water)
            .and_then(|_| context.vmstat.read(context.now.boot, &mut context.reader));
        let reading = paging.map(|paging| (charge, paging));
        let before = std::mem::replace(&mut self.last, reading);
        let spike = before.zip(reading).map(|(before, now)| spike(before, now));
        // A cgroup that shows nothing has no process yet, which says nothing of what the job uses.
        let peak = Some(charge.used).max(spike).filter(|&bytes| bytes > 0);
        self.figures.peak = self.figures.peak.max(peak);
        if !self.is_limit_final {
            self.figures.limit = self.read_limit(files, age)?;
            self.is_limit_final = self.figures.limit.is_some() || age >= LIMITS_WRITTEN_BY;
        }
        Ok(())
    }

    /// Slurm sets the soft limit to the job's allocation. The hard limit is higher with
    /// `AllowedRAMSpace` above 100, and includes swap if only `ConstrainSwapSpace` is set. Slurm
    /// writes the hard one first, so in a young job it counts by itself only when it is seen again.
    /// Newer kernels ignore cgroup v1's soft limit.
    fn read_limit(&mut self, files: &MemoryFiles, age: Micros) -> Result<Option<u64>, ReadError> {
        let (soft, hard) = (files.soft_limit()?, files.hard_limit()?);
        Ok(match soft {
            Some(soft) => Some(hard.map_or(soft, |hard| hard.min(soft))),
            None => {
                let was_seen = std::mem::replace(&mut self.saw_lone_hard_limit, hard.is_some());
                hard.filter(|_| was_seen || age >= LIMITS_WRITTEN_BY)
            }
        })
    }
}

/// The memory that the job must have used at some moment between two readings, or 0 if the
/// high-water mark did not rise between them.
///
/// It is the mark less the most cache that there can have been. That may be more than at either
/// reading, as when a job writes a scratch file and deletes it, so the node's turnover of cache is
/// taken off too. Reads from a network file system are not in that turnover. They cause no page
/// faults either, so the result is also held to what the job's faults can have brought in.
fn spike(
    (before, node_before): (MemoryCharge, NodePaging),
    (now, node): (MemoryCharge, NodePaging),
) -> u64 {
    let Some(mark) = now
        .high_water
        .filter(|&mark| Some(mark) > before.high_water)
    else {
        return 0;
    };
    let turnover = (node.cache_turnover).saturating_sub(node_before.cache_turnover);
    let most_cache = before.cache.max(now.cache).saturating_add(turnover);
    let faulted_in = (now.faults.saturating_sub(before.faults))
        .saturating_mul(page_size())
        .saturating_add(node.huge_pages.saturating_sub(node_before.huge_pages));
    (mark.saturating_sub(most_cache)).min(before.used.saturating_add(faulted_in))
}
