//! Pushes the metrics to a collector over OTLP, OpenTelemetry's protocol.
//!
//! An *exporter* is jobwatt on a node, or `jobwatt cluster`, which polls Slurm. Each exporter has a
//! *pusher*, which sends its *snapshots*. A snapshot is all the values from one reading of the
//! node, or from one poll. A pusher changes only its own queue and status. All pushers run on one
//! thread of their own, so that no collector can delay a sample or a scrape.

mod batches;
mod client;
mod final_zeros;
mod outcome;
mod persistence;
mod pusher;
pub mod queue;
mod resendable;
mod restored_points;
mod sdk;
mod sender;
mod series_key;
pub mod settings;
mod status;
mod throttle;
mod timestamps;
mod transport;
mod undelivered_file;

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::warn;

use crate::metrics::{ExporterSnapshot, MetricSelection};
use crate::model::Problem;
use crate::sampler::SnapshotPublisher;
use client::OtlpClient;
use pusher::Pusher;
use queue::PushQueue;
use resendable::Resendable;
use settings::OtlpSettings;
pub use status::PushStatusHandle;
use throttle::Throttle;
use undelivered_file::UndeliveredFile;

/// How long a stop waits for the last push. Together with the last reading of the node, that fits
/// into the ten seconds that a container is given to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// Checks that the collector accepts a push. The push has no metrics, so nothing is stored.
pub fn send_empty_push(settings: OtlpSettings) -> Result<(), Problem> {
    let runtime = runtime().map_err(|error| Problem::new(error, "Nothing was pushed."))?;
    let push = async {
        let client = OtlpClient::new(settings.into())?;
        client
            .send(&Default::default(), &mut Throttle::default())
            .await
    };
    runtime.block_on(push).map_err(|failure| failure.problem)
}

fn runtime() -> io::Result<Runtime> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build()
}

/// The pushers of this process. There is at most one, unless `jobwatt demo` simulates a cluster.
pub struct OtlpPushers {
    /// `None` if no collector is configured, in which case nothing is pushed.
    settings: Option<Arc<OtlpSettings>>,
    /// Which metrics to push, and the value of their `cluster` label.
    selection: MetricSelection,
    /// Where the next pusher that is added saves what the collector has not received.
    next_file: Option<UndeliveredFile>,
    not_started: Vec<Pin<Box<dyn Future<Output = ()> + Send>>>,
    stop: watch::Sender<bool>,
    /// Receives a message when all pushers have finished. `None` until they are started.
    stopped: Option<mpsc::Receiver<()>>,
}

impl OtlpPushers {
    pub fn new(settings: Option<OtlpSettings>, selection: MetricSelection) -> Self {
        Self {
            settings: settings.map(Arc::new),
            selection,
            next_file: None,
            not_started: Vec::new(),
            stop: watch::Sender::new(false),
            stopped: None,
        }
    }

    /// Gives a file to the next pusher that is added. In it, the pusher saves the values of jobs
    /// and steps that the collector has not received, for jobwatt's next start.
    ///
    /// The file goes in `state_folder` (`--state.dir`). Without one it goes on a tmpfs, where the
    /// next exporter with the same collector and cluster name finds it.
    pub fn keep_undelivered(&mut self, state_folder: Option<PathBuf>) {
        self.next_file = self.settings.as_ref().map(|settings| match state_folder {
            Some(folder) => UndeliveredFile::in_state_folder(folder),
            None => {
                let cluster = self.selection.cluster.as_deref().unwrap_or_default();
                UndeliveredFile::in_fallback_only(&format!("{} {cluster}", settings.endpoint))
            }
        });
    }

    /// Adds a pusher for the snapshots of `publisher`, whose series get `instance` as their
    /// `instance` label. Returns the pusher's status, or `None` if no collector is configured.
    pub fn add<S: ExporterSnapshot + Resendable>(
        &mut self,
        instance: &str,
        publisher: &mut SnapshotPublisher<S>,
    ) -> Option<PushStatusHandle> {
        let settings = self.settings.clone()?;
        let status = PushStatusHandle::new(&settings.endpoint.to_string());
        let queue = PushQueue::subscribe(publisher, status.clone());
        let (selection, file) = (self.selection.clone(), self.next_file.take());
        let pusher = Pusher::new(queue, status.clone(), instance, settings, selection, file);
        let stop = self.stop.subscribe();
        self.not_started.push(Box::pin(pusher.run(stop)));
        Some(status)
    }

    pub fn start(&mut self) -> io::Result<()> {
        if self.not_started.is_empty() {
            return Ok(());
        }
        let (runtime, pushers) = (runtime()?, std::mem::take(&mut self.not_started));
        let (done, stopped) = mpsc::channel();
        thread::Builder::new().name("otlp".into()).spawn(move || {
            runtime.block_on(async { JoinSet::from_iter(pushers).join_all().await });
            _ = done.send(());
        })?;
        self.stopped = Some(stopped);
        Ok(())
    }

    /// Cancels any push that is under way, and waits for each pusher to make a last push.
    pub fn stop(self) {
        self.stop.send_replace(true);
        if (self.stopped).is_some_and(|stopped| stopped.recv_timeout(STOP_TIMEOUT).is_err()) {
            warn!("stopping without a last push, because it hangs");
        }
    }
}
