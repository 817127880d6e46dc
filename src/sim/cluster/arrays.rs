//! The job arrays of the simulated Slurm. An array's elements are queued in *waves*: either all at
//! once, or two at a time with a gap in which none of them runs.

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;

use super::job::ScheduledJob;
use super::queue::JobQueue;
use super::request::JobRequest;
use crate::model::JobId;

struct SimArray {
    request: JobRequest,
    /// The indexes of the elements that have not been queued.
    indexes: Range<u32>,
    wave_size: usize,
    /// How many of the elements that were queued have not finished.
    unfinished: usize,
    /// The second at which the gap after the last wave is over.
    next_wave: u64,
}

/// The arrays that have elements left to queue, by their ids.
#[derive(Default)]
pub struct SimArrays(BTreeMap<JobId, SimArray>);

impl SimArrays {
    /// Submits an array of random size. Returns the number of elements in its first wave.
    pub fn submit(&mut self, id: JobId, mut request: JobRequest, random: &mut Rng) -> usize {
        request.steps = 1;
        let size = random.u32(3..6);
        let wave_size = if random.bool() { size as usize } else { 2 };
        let array = SimArray {
            request,
            indexes: 0..size,
            wave_size,
            unfinished: 0,
            next_wave: 0,
        };
        self.0.insert(id, array);
        wave_size
    }

    pub fn element_finished(&mut self, array: JobId, second: u64, random: &mut Rng) {
        if let Some(array) = self.0.get_mut(&array) {
            array.unfinished -= 1;
            array.next_wave = second + random.u64(20..60);
        }
    }

    /// Queues the waves that are due. As in Slurm, each element gets a new job id when its turn
    /// comes, except for the last, which is left with the array's own.
    pub fn queue_waves(
        &mut self,
        second: u64,
        queue: &mut JobQueue,
        mut new_id: impl FnMut() -> JobId,
    ) {
        self.0.retain(|&array_id, array| {
            if array.unfinished == 0 && array.next_wave <= second {
                let last = array.indexes.end - 1;
                for index in array.indexes.by_ref().take(array.wave_size) {
                    let id = if index == last { array_id } else { new_id() };
                    let mut job = ScheduledJob::new(id, array.request.clone());
                    job.truth.listed.array = Some((array_id, index));
                    queue.push(job);
                    array.unfinished += 1;
                }
            }
            !array.indexes.is_empty()
        });
    }
}
