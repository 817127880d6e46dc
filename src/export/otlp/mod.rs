//! Pushing the catalogue over OTLP, on a thread of its own so that no collector can delay a scrape.

mod backlog;
mod backlog_file;
mod client;
mod endings;
mod keeper;
mod pages;
mod pusher;
mod sdk;
pub mod settings;
mod verdict;

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::warn;

use crate::metrics::{Selection, Subject};
use crate::model::Problem;
use crate::sampler::Latest;
use crate::sampler::departing::Departing;
use backlog_file::BacklogFile;
use pusher::Pusher;
use settings::Settings;

/// For the last push. With the last sample, it fits into the ten seconds that containers are given.
const STOP_DEADLINE: Duration = Duration::from_secs(5);

/// Whether the collector accepts a push, which is empty so that nothing is stored.
pub fn knock(settings: Settings) -> Result<(), Problem> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime = runtime.map_err(|error| Problem::new(error, "Nothing was pushed."))?;
    let push = async {
        client::Client::new(settings.into())?
            .send(&Default::default())
            .await
    };
    runtime.block_on(push).map_err(|failure| failure.problem)
}

/// Makes each exporter's hand-off, and pushes from it if there is a collector.
pub struct Pushes {
    settings: Option<Arc<Settings>>,
    selection: Selection,
    /// For the next exporter that is added.
    backlog: Option<BacklogFile>,
    pushers: Vec<Pin<Box<dyn Future<Output = ()> + Send>>>,
    stop: watch::Sender<bool>,
    stopped: Option<mpsc::Receiver<()>>,
}

impl Pushes {
    pub fn new(settings: Option<Settings>, selection: Selection) -> Self {
        Self {
            settings: settings.map(Arc::new),
            selection,
            backlog: None,
            pushers: Vec::new(),
            stop: watch::Sender::new(false),
            stopped: None,
        }
    }

    /// Lets the next exporter that is added keep what is undelivered across a restart. Without a
    /// `folder` that is kept in memory, for an exporter of the same cluster and collector.
    pub fn keep_undelivered(&mut self, folder: Option<PathBuf>) {
        self.backlog = self.settings.as_ref().map(|settings| match folder {
            Some(folder) => BacklogFile::in_folder(folder),
            None => {
                let cluster = self.selection.cluster.as_deref().unwrap_or_default();
                BacklogFile::in_memory(&format!("{} {cluster}", settings.endpoint))
            }
        });
    }

    /// `instance` becomes the label of that name.
    pub fn add<S: Subject + Departing>(&mut self, instance: &str) -> Latest<S> {
        let Some(settings) = &self.settings else {
            return Latest::new(None);
        };
        let latest = Latest::new(Some(&settings.endpoint.to_string()));
        let pusher = Pusher::new(
            latest.clone(),
            instance,
            settings.clone(),
            self.selection.clone(),
            self.backlog.take(),
        );
        self.pushers
            .push(Box::pin(pusher.run(self.stop.subscribe())));
        latest
    }

    pub fn start(&mut self) -> io::Result<()> {
        if self.pushers.is_empty() {
            return Ok(());
        }
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (pushers, (done, stopped)) = (std::mem::take(&mut self.pushers), mpsc::channel());
        thread::Builder::new().name("otlp".into()).spawn(move || {
            runtime.block_on(async { JoinSet::from_iter(pushers).join_all().await });
            _ = done.send(());
        })?;
        self.stopped = Some(stopped);
        Ok(())
    }

    /// Gives up a push that is under way, and makes a last one.
    pub fn stop(self) {
        self.stop.send_replace(true);
        if (self.stopped).is_some_and(|stopped| stopped.recv_timeout(STOP_DEADLINE).is_err()) {
            warn!("stopping without a last push, because it hangs");
        }
    }
}
