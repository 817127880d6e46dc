//! Starts and stops a node's sampling thread, and replaces that thread if it hangs. At each
//! *sample* the thread reads the node's meters and cgroups, updates and saves the running totals
//! (the `ledger`), and publishes a *snapshot* of them for scrapes.
//!
//! A thread that is stuck in the kernel cannot be ended. So a second thread, the watchdog, tells it
//! to quit if it ever wakes, and starts a new sampling thread, which skips the read or write that
//! hangs.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;
use std::{io, thread};

use tracing::warn;

use super::latest::{LatestSnapshot, SnapshotPublisher};
use super::pipeline::{SamplePipeline, SamplerSetup};
use super::sample_loop::SampleLoop;
use crate::model::UnixMicros;
use crate::probe::guard::ThreadProgress;

/// How long a stop waits for the last sample and save.
const STOP_TIMEOUT: Duration = Duration::from_secs(4);

/// The handle of a sampler that is running.
pub struct Sampler {
    sample_loop: Arc<SampleLoop>,
    latest: LatestSnapshot,
    /// Receives a message once the last sample has been saved.
    stopped: Receiver<()>,
}

impl Sampler {
    pub fn start(setup: SamplerSetup, publisher: SnapshotPublisher) -> io::Result<Self> {
        let (mode, latest) = (setup.mode, publisher.latest());
        let pipeline = SamplePipeline::new(setup, publisher);
        let sample_loop = Arc::new(SampleLoop::new(pipeline, mode)?);
        let (stopped_sender, stopped) = mpsc::sync_channel(1);
        let spawner = ThreadSpawner {
            sample_loop: sample_loop.clone(),
            stopped: stopped_sender,
        };
        let progress = spawner.spawn()?;
        let watchdog = thread::Builder::new().name("watchdog".into());
        watchdog.spawn(move || spawner.replace_hung_threads(progress))?;
        Ok(Self {
            sample_loop,
            latest,
            stopped,
        })
    }

    /// When the sample that was last published was taken.
    pub fn last_sample(&self) -> Option<UnixMicros> {
        self.latest.get().map(|snapshot| snapshot.ledger.at)
    }

    /// Waits for a last sample and save, and logs how many records are lost. A *record* is the line
    /// of JSON that is written to disk for an ended job or step.
    pub fn stop(self) {
        // These count how often jobwatt has reached each of its own size limits. No scrape will see
        // what they gain from here on, so that is left for the next start to publish.
        let published_hits = self.sample_loop.pipeline.limit_hits();
        self.sample_loop.request_stop();
        if self.stopped.recv_timeout(STOP_TIMEOUT).is_err() {
            warn!("stopping while a read or write hangs");
        }
        self.sample_loop.pipeline.report_stop(published_hits);
    }
}

#[derive(Clone)]
struct ThreadSpawner {
    sample_loop: Arc<SampleLoop>,
    stopped: SyncSender<()>,
}

impl ThreadSpawner {
    /// Starts a sampling thread. The result shows whether that thread is inside a read or write.
    fn spawn(&self) -> io::Result<Arc<ThreadProgress>> {
        let progress = Arc::new(ThreadProgress::default());
        let (spawner, own_progress) = (self.clone(), progress.clone());
        let run = move || {
            // `run` returns true after a requested stop, and false if this thread was replaced.
            if spawner.sample_loop.run(&own_progress) {
                _ = spawner.stopped.try_send(());
            }
        };
        thread::Builder::new().name("sampler".into()).spawn(run)?;
        Ok(progress)
    }

    fn replace_hung_threads(&self, mut progress: Arc<ThreadProgress>) {
        loop {
            self.sample_loop.watchdog.wait_for_hang(&progress);
            progress = loop {
                match self.spawn() {
                    Ok(progress) => break progress,
                    Err(_) => thread::sleep(self.sample_loop.mode.interval().into()),
                }
            };
        }
    }
}
