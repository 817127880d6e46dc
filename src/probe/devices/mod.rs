//! Reads *devices*: GPUs, and meters for the whole node (`platform` meters) such as a BMC. At each
//! *sample*, jobwatt's periodic reading of the node, it gives a reading of each device and a status
//! of each driver.
//!
//! A driver is jobwatt's code that reads one family of devices, and [`DRIVERS`] lists them. Once a
//! minute the node is searched for devices, and each driver that has some is started on its own
//! thread. A node without any pays only for that search.
//!
//! If the sampling thread hangs in a read, a watchdog *abandons* it and starts another. The old
//! thread learns that from its `ThreadProgress`, and must then touch nothing more.

mod backoff;
mod between_samples;
mod config;
mod driver;
pub mod drivers;
mod filter;
mod hwmon;
mod owners;
mod worker;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rustix::event::{EventfdFlags, eventfd};

use super::guard::{SkipIfStuck, ThreadProgress};
use super::paths::Paths;
use super::retry::RetryTimer;
use crate::model::{DeviceReading, Limits, Micros, Problem, SamplingMode, SourceStatus};
use between_samples::GpuWatch;
pub use config::DeviceConfig;
pub use drivers::{
    DRIVERS, DriverEntry, NodeHardware, gpu_meters_help, platform_meters_help, platform_rank,
    whole_node_meters,
};
use worker::DeviceWorker;

pub struct DeviceProbe {
    paths: Paths,
    config: DeviceConfig,
    /// The search runs inside this guard, because it reads sysfs and so can hang. While it hangs,
    /// the new thread skips it.
    search_timer: SkipIfStuck<RetryTimer>,
    /// A driver keeps its thread once it has been started, even if its devices go.
    workers: Mutex<Vec<DeviceWorker>>,
    /// Once it is set, no driver is started.
    is_stopped: AtomicBool,
    mode: SamplingMode,
    gpu_process_fd: Arc<OwnedFd>,
}

impl DeviceProbe {
    pub fn new(paths: &Paths, config: &DeviceConfig, mode: SamplingMode) -> io::Result<Self> {
        Ok(Self {
            mode,
            gpu_process_fd: Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?),
            paths: paths.clone(),
            config: config.clone(),
            search_timer: SkipIfStuck::new(RetryTimer::default()),
            workers: Mutex::default(),
            is_stopped: AtomicBool::new(false),
        })
    }

    /// An eventfd that is written to when a GPU has a new process between two samples.
    pub fn gpu_process_fd(&self) -> &OwnedFd {
        &self.gpu_process_fd
    }

    fn workers(&self) -> MutexGuard<'_, Vec<DeviceWorker>> {
        self.workers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Begins a sample: the drivers read their devices while the sampling thread reads the rest of
    /// the node.
    pub fn request(&self, now: Micros, progress: &ThreadProgress) {
        let found = self.search_timer.with(progress, |timer| {
            timer.restart_if_due(now).then(|| {
                let hardware = NodeHardware::list(&self.paths, &self.config);
                let entries = Vec::from_iter(hardware.drivers());
                (hardware, entries)
            })
        });
        if progress.is_abandoned() {
            return;
        }
        let mut workers = self.workers();
        if let Some((hardware, entries)) = found.flatten()
            && !self.is_stopped.load(Relaxed)
        {
            for entry in entries {
                if workers.iter().all(|worker| worker.source != entry.source()) {
                    let watch = (self.mode == SamplingMode::Adaptive)
                        .then(|| GpuWatch::new(self.gpu_process_fd.clone()));
                    // A thread that cannot be started is tried again at the next search.
                    workers.extend(DeviceWorker::start(entry, (entry.open)(&hardware), watch).ok());
                }
            }
        }
        workers.iter_mut().for_each(|worker| worker.request(now));
    }

    /// Ends a sample: returns the readings that have arrived, and adds each driver's status to
    /// `sources`. `limits` gets the limits on jobwatt's own work that were reached.
    pub fn collect(
        &self,
        now: Micros,
        progress: &ThreadProgress,
        sources: &mut Vec<SourceStatus>,
        limits: &mut Limits,
    ) -> Vec<DeviceReading> {
        let mut readings = Vec::new();
        if !progress.is_abandoned() {
            for worker in self.workers().iter_mut() {
                readings.extend(worker.collect(self.config.timeout, limits));
                sources.push(worker.status(now));
            }
        }
        readings
    }

    /// Ends the drivers' threads, and waits a limited time for a driver to log out of its BMC.
    /// Returns why a session may have been left open.
    pub fn stop(&self) -> Vec<Problem> {
        self.is_stopped.store(true, Relaxed);
        let workers = std::mem::take(&mut *self.workers());
        let deadline = Instant::now() + self.config.stop_timeout;
        Vec::from_iter(
            workers
                .into_iter()
                .filter_map(|worker| worker.stop(deadline)),
        )
    }
}
