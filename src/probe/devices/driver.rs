//! What a driver implements. A *driver* is jobwatt's code, not the kernel's, for reading one family
//! of *devices*: GPUs, or meters for the whole node such as BMCs, which are also called `platform`
//! meters. At a *sample*, jobwatt's periodic reading of the node, it is handed an empty
//! [`DriverReport`], and adds a reading for each of its devices and any problem that it meets.

use std::time::Instant;

use crate::model::{DeviceReading, DeviceValue, Limits, Micros, Problem};
use crate::probe::file::ReadError;

pub trait DeviceDriver: Send {
    /// Reads each device once. It runs on a thread of its own, so it may block for any time.
    fn read(&mut self, report: &mut DriverReport);

    /// Whether the last read found a GPU, or a MIG instance, on which no job has a process, and which
    /// [`Self::has_new_process`] can watch.
    fn has_unused_gpu(&self) -> bool {
        false
    }

    /// Whether such a GPU has had a new process since the last read. It is called every second, and
    /// so must cost much less than a read.
    fn has_new_process(&mut self) -> bool {
        false
    }

    /// What to report while a read does not return, if the kernel is not the likely cause.
    fn silence_problem(&self) -> Option<Problem> {
        None
    }

    /// A driver that has something to do in [`Self::stop`] returns a way to cut a read short.
    /// jobwatt's exit waits only for such drivers.
    fn interrupter(&self) -> Option<ReadInterrupter> {
        None
    }

    /// After the last read, gives up what would outlive the process, such as a session on a BMC.
    /// Returns why something may have been left behind, which the driver has logged.
    fn stop(&mut self) -> Option<Problem> {
        None
    }
}

/// Makes a driver's present read, and any later one, end soon. It is called on another thread.
pub type ReadInterrupter = Box<dyn FnOnce() + Send>;

/// The result of one call to [`DeviceDriver::read`].
pub struct DriverReport {
    /// The time since boot of the sample that asked for this report.
    pub requested_at: Micros,
    /// The same moment as `requested_at`, for measuring how long the driver takes.
    pub requested_instant: Instant,
    pub readings: Vec<DeviceReading>,
    /// The first problem that was noted.
    pub problem: Option<Problem>,
    /// Whether `problem` means only that the node has no such device, which is not a failure.
    pub is_absent: bool,
    /// Which of jobwatt's own limits the driver reached, such as that on the open files to search.
    pub limits: Limits,
}

impl DriverReport {
    pub fn new(requested_at: Micros) -> Self {
        Self {
            requested_at,
            requested_instant: Instant::now(),
            readings: Vec::new(),
            problem: None,
            is_absent: false,
            limits: Limits::default(),
        }
    }

    /// The present time since boot. It is worked out from `requested_at`, and not read from the
    /// kernel, so that it follows a test's made-up clock.
    pub fn now(&self) -> Micros {
        self.requested_at + self.requested_instant.elapsed().into()
    }

    /// Adds a reading, taken now, of a whole-node meter. `None` means that it could not be read.
    pub fn add_platform_reading(&mut self, meter: &str, value: Option<DeviceValue>) {
        let reading = DeviceReading::of_whole_node(meter, None, self.now(), value);
        self.readings.push(reading);
    }

    pub fn note_problem(&mut self, problem: Problem) {
        self.problem.get_or_insert(problem);
    }

    /// Returns what was read from a file, or notes the error as a problem and returns `None`.
    pub fn ok_or_note<T>(&mut self, read: Result<T, ReadError>) -> Option<T> {
        let remedy = |error: &ReadError| match error.is_denied() {
            true => "Run jobwatt as root, or with CAP_DAC_READ_SEARCH.",
            false => {
                "Its energy is unknown until it can be read. Look in the kernel log for its driver."
            }
        };
        read.map_err(|error| self.note_problem(Problem::new(&error, remedy(&error))))
            .ok()
    }
}
