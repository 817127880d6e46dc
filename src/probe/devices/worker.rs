//! The thread on which one driver runs. A driver is our code for one family of GPUs or whole-node
//! meters (also called `platform`), and its report holds a reading of each. A BMC or a GPU can take
//! seconds to answer, or never answer, and a sample must not wait for that.
//!
//! The sampler, which is the thread that periodically reads the whole node, requests a
//! report at the start of a sample and collects it at the end. A report that is late goes into a
//! later sample, and no new request is sent while one is outstanding.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use tracing::warn;

use super::between_samples::GpuWatch;
use super::driver::{DeviceDriver, DriverReport, ReadInterrupter};
use super::drivers::{DriverEntry, platform_rank};
use super::filter::ReadingFilter;
use crate::model::{DeviceReading, Limits, Micros, Problem, Source, SourceStatus};
use crate::probe::guard::hang_problem;
use crate::probe::retry::RetryTimer;

/// A driver's first read is slow, and is worth waiting for: the first sample after a restart of
/// jobwatt saves the final totals of jobs that ended meanwhile, which should include their GPUs'
/// energy.
const FIRST_TIMEOUT: Duration = Duration::from_secs(3);
/// A request that has been outstanding for this long is reported as hanging.
const HUNG_AFTER: Micros = Micros::from_secs(10);

/// The sampler's handle on a driver's thread.
pub struct DeviceWorker {
    /// The name under which the driver's status is published.
    pub source: Source,
    /// Carries an empty report for the driver to fill in.
    requests: SyncSender<DriverReport>,
    /// Carries the report back, with how long it took.
    responses: Receiver<(DriverReport, Duration)>,
    read_timer: RetryTimer,
    /// When the outstanding request was sent, if there is one.
    outstanding_since: Option<Micros>,
    /// When the current sample sent a request, if it did.
    sent_in_this_sample: Option<Instant>,
    /// How long the last report took. `None` before the first.
    last_latency: Option<Duration>,
    /// A report that has arrived and is not yet in a sample.
    uncollected: Option<DriverReport>,
    /// Clears impossible values, and notices counters that have stopped and devices that have gone.
    filter: ReadingFilter,
    status: SourceStatus,
    /// What is reported while the driver hangs.
    hang_problem: Problem,
    /// `None` for a driver that has nothing to do at a stop.
    interrupter: Option<ReadInterrupter>,
    /// Carries the result of the driver's stop.
    stopped: Receiver<Option<Problem>>,
}

/// Waits for a request, and does the checks of `watch` meanwhile. Returns `None` at a stop.
fn next_request(
    inbox: &Receiver<DriverReport>,
    driver: &mut dyn DeviceDriver,
    mut watch: Option<&mut GpuWatch>,
) -> Option<DriverReport> {
    while let Some(watch) = &mut watch
        && let Some(time) = watch.time_until_check(driver)
    {
        match inbox.recv_timeout(time) {
            Err(RecvTimeoutError::Timeout) => watch.check(driver),
            request => return request.ok(),
        }
    }
    inbox.recv().ok()
}

impl DeviceWorker {
    /// Without `watch`, the driver reads only for samples.
    pub fn start(
        entry: &DriverEntry,
        mut driver: Box<dyn DeviceDriver>,
        mut watch: Option<GpuWatch>,
    ) -> io::Result<Self> {
        let (requests, inbox) = mpsc::sync_channel::<DriverReport>(1);
        let (outbox, responses) = mpsc::sync_channel(1);
        let (stop_outbox, stopped) = mpsc::sync_channel(1);
        let (interrupter, silence_problem) = (driver.interrupter(), driver.silence_problem());
        thread::Builder::new()
            .name(entry.name.into())
            .spawn(move || {
                while let Some(mut report) = next_request(&inbox, &mut *driver, watch.as_mut()) {
                    driver.read(&mut report);
                    watch
                        .iter_mut()
                        .for_each(|it| it.finish_interval(&mut report));
                    let latency = report.requested_instant.elapsed();
                    _ = outbox.send((report, latency));
                }
                _ = stop_outbox.send(driver.stop());
            })?;
        let no_report_yet = silence_problem.clone().unwrap_or_else(|| {
            Problem::new(
                "it has not answered yet",
                "If that lasts, look in the kernel log for a stuck driver.",
            )
        });
        Ok(Self {
            source: entry.source(),
            requests,
            responses,
            // Samples that are nominally this far apart can be slightly closer.
            read_timer: RetryTimer::every(entry.read_interval - Micros(entry.read_interval.0 / 10)),
            outstanding_since: None,
            sent_in_this_sample: None,
            last_latency: None,
            uncollected: None,
            filter: ReadingFilter::default(),
            status: SourceStatus::present(entry.source(), "none", Some(no_report_yet)),
            hang_problem: silence_problem.unwrap_or_else(|| hang_problem("reading it")),
            interrupter,
            stopped,
        })
    }

    /// Ends the thread. If the driver has something to do first, waits for that until `deadline`.
    /// Returns why the driver may have left something behind.
    pub fn stop(self, deadline: Instant) -> Option<Problem> {
        drop((self.requests, self.responses));
        self.interrupter?();
        let time_left = deadline.saturating_duration_since(Instant::now());
        self.stopped.recv_timeout(time_left).unwrap_or_else(|_| {
            let problem = Problem::new(
                "the BMC has not confirmed the logout in time",
                "The session may stay open until the BMC's own timeout ends it. If this repeats, reset the BMC.",
            );
            warn!("{problem}");
            Some(problem)
        })
    }

    fn receive(&mut self, timeout: Duration) {
        if let Ok((report, latency)) = self.responses.recv_timeout(timeout) {
            self.uncollected = Some(report);
            self.last_latency = Some(latency);
            self.outstanding_since = None;
        }
    }

    /// Asks the driver to read, unless it is still reading or was asked too recently.
    pub fn request(&mut self, now: Micros) {
        self.receive(Duration::ZERO);
        if self.outstanding_since.is_none()
            && self.read_timer.restart_if_due(now)
            && self.requests.send(DriverReport::new(now)).is_ok()
        {
            self.outstanding_since = Some(now);
            self.sent_in_this_sample = Some(Instant::now());
        }
    }

    /// Returns the new readings, waiting for them until `timeout` after the request. A driver that
    /// missed the timeout last time is not waited for, because it would delay every sample. Any
    /// limit on its own work that the driver reached is added to `limits`.
    pub fn collect(&mut self, timeout: Duration, limits: &mut Limits) -> Vec<DeviceReading> {
        let timeout = match self.last_latency {
            None => timeout.max(FIRST_TIMEOUT),
            Some(latency) if latency > timeout => Duration::ZERO,
            Some(_) => timeout,
        };
        let sent = self.sent_in_this_sample.take();
        self.receive(sent.map_or(Duration::ZERO, |at| timeout.saturating_sub(at.elapsed())));
        let Some(mut report) = self.uncollected.take() else {
            return Vec::new();
        };
        self.filter.apply(&mut report);
        // The rank decides which of several whole-node meters has its energy shared among jobs.
        for reading in &mut report.readings {
            reading.rank = platform_rank(&reading.name);
        }
        limits.extend(report.limits);
        self.status = match (report.problem, report.is_absent) {
            (Some(why), true) => SourceStatus::absent(self.source, why),
            (problem, _) => SourceStatus::present(self.source, self.filter.method(), problem),
        };
        report.readings
    }

    pub fn status(&self, now: Micros) -> SourceStatus {
        match self.outstanding_since {
            Some(since) if now - since >= HUNG_AFTER => {
                let problem = self.hang_problem.clone();
                SourceStatus::present(self.source, self.status.method, Some(problem))
            }
            _ => self.status.clone(),
        }
    }
}
