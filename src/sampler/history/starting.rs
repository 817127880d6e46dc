//! Opens the history's file, waiting for its disk if need be, and then starts the two threads.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::watch;
use tracing::warn;

use super::{HistorySettings, HistoryShared, collecting, lock, owners, writing};
use crate::history::{HistoryError, HistoryWriter};
use crate::model::Problem;

/// How soon a stop is noticed while the file cannot be opened.
const STOP_CHECK: Duration = Duration::from_millis(100);

pub struct HistoryStarter {
    pub settings: HistorySettings,
    pub shared: Arc<HistoryShared>,
    pub stop: watch::Receiver<bool>,
    /// This is dropped when the history has been closed.
    pub closing: Sender<()>,
}

impl HistoryStarter {
    pub fn start(self) -> Result<(), Problem> {
        let started = match self.open() {
            Ok(writer) => self.start_threads(writer),
            Err(error) if error.is_due_to_disk() => {
                self.report(error.0);
                spawn("history-start", || self.wait_for_disk())
            }
            Err(error) => return Err(error.0),
        };
        started.map_err(cannot_start)
    }

    fn open(&self) -> Result<HistoryWriter, HistoryError> {
        let writer = HistoryWriter::open(&self.settings.file, self.settings.cluster.as_deref())?;
        self.shared.progress.begin_at(writer.cursors()?);
        Ok(writer)
    }

    fn wait_for_disk(self) {
        let mut tried = Instant::now();
        while !*self.stop.borrow() {
            thread::sleep(STOP_CHECK);
            if tried.elapsed() < self.settings.interval {
                continue;
            }
            tried = Instant::now();
            match self.open() {
                Ok(writer) => {
                    return self
                        .start_threads(writer)
                        .unwrap_or_else(|it| warn!("{}", cannot_start(it)));
                }
                Err(error) => self.report(error.0),
            }
        }
    }

    fn report(&self, problem: Problem) {
        let mut health = lock(&self.shared.health);
        if health
            .problem
            .as_ref()
            .is_none_or(|last| last.remedy != problem.remedy)
        {
            warn!("{problem}");
        }
        health.problem = Some(problem);
    }

    fn start_threads(self, writer: HistoryWriter) -> io::Result<()> {
        let Self {
            settings,
            shared,
            stop,
            closing,
        } = self;
        let history = writing::HistoryThread::new(writer, shared.clone(), &settings);
        spawn("history", move || {
            history.run();
            drop(closing);
        })?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        spawn("journals", move || {
            if let Some(sacct) = settings.sacct {
                runtime.spawn(owners::fill_in(shared.clone(), sacct));
            }
            runtime.block_on(collecting::run(shared.clone(), settings, stop));
            // A name look-up that hangs must not hold up the last commit.
            runtime.shutdown_background();
            shared.inbox.close();
        })
    }
}

fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new()
        .name(name.into())
        .spawn(run)
        .map(drop)
}

fn cannot_start(error: io::Error) -> Problem {
    Problem::new(
        format_args!("cannot start the history's threads: {error}"),
        "Raise the limits on tasks and open files.",
    )
}
