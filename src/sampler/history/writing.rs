//! The history's thread, the only one that touches the file. It commits what is in the inbox,
//! removes what is older than the retention, and reads the figures for the metrics.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{slice, thread};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use tracing::{info, warn};

use super::inbox::{PendingContent, PendingWrite};
use super::{HistorySettings, HistoryShared, lock};
use crate::history::{HistoryBatch, HistoryError, HistoryWriter};
use crate::log_once::LogOnce;
use crate::model::{Moment, Problem, UnixMicros, readable};
use crate::probe::clock;

/// A node may report a short run before a poll lists it, so a busy cluster always has some without
/// an owner. A run is counted as such only this long after its start.
const OWNER_WAIT: UnixMicros = UnixMicros::from_secs(300);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// At a stop, a commit that fails is tried this often.
const TRIES_AT_STOP: u32 = 5;
const TIME_BETWEEN_REMOVALS: Duration = Duration::from_secs(3_600);

pub struct HistoryThread {
    writer: HistoryWriter,
    shared: Arc<HistoryShared>,
    file: PathBuf,
    interval: Duration,
    retention: Option<Duration>,
    started: Moment,
    write_problem: Option<Problem>,
    removal_problem: Option<Problem>,
    question_problem: Option<Problem>,
    status_problem: Option<Problem>,
    log: LogOnce<&'static str>,
}

impl HistoryThread {
    pub fn new(
        writer: HistoryWriter,
        shared: Arc<HistoryShared>,
        settings: &HistorySettings,
    ) -> Self {
        let mut thread = Self {
            writer,
            shared,
            file: settings.file.clone(),
            interval: settings.interval,
            retention: settings.retention,
            started: clock::now(),
            write_problem: None,
            removal_problem: None,
            question_problem: None,
            status_problem: None,
            log: LogOnce::debounced(settings.interval * 3),
        };
        thread.read_status();
        thread
    }

    /// Returns once the inbox has been closed and emptied.
    pub fn run(mut self) {
        let (mut status_due, mut removal_due) = (Instant::now() + self.interval, Instant::now());
        let mut tries_left = TRIES_AT_STOP;
        loop {
            let work = self.shared.inbox.take(status_due.min(removal_due));
            if work.is_closed && work.writes.is_empty() {
                return;
            }
            let has_failed = !work.writes.is_empty() && !self.commit(work.writes);
            if let Some(asker) = work.wants_question {
                let question = self.writer.owner_question(clock::now().wall);
                self.question_problem = question.as_ref().err().map(|error| error.0.clone());
                if let Ok(Some(question)) = question {
                    _ = asker.send(question);
                }
            }
            if Instant::now() >= removal_due && !work.is_closed {
                removal_due = Instant::now() + self.remove_old();
            }
            if Instant::now() >= status_due {
                self.read_status();
                status_due = Instant::now() + self.interval;
            }
            self.report_problem();
            tries_left -= u32::from(has_failed && work.is_closed);
            if tries_left == 0 {
                return self.report_loss();
            }
            if has_failed {
                thread::sleep(RETRY_PAUSE);
            }
        }
    }

    /// Returns whether all of the writes were committed.
    fn commit(&mut self, writes: Vec<PendingWrite>) -> bool {
        let error = match self.write(&writes) {
            Ok(outcomes) => {
                self.write_problem = None;
                for (write, outcome) in writes.into_iter().zip(outcomes) {
                    self.shared.inbox.finish(write, outcome);
                }
                return true;
            }
            Err(error) => error,
        };
        self.write_problem = Some(error.0.clone());
        match error.is_disk_full() || writes.len() == 1 {
            true => self.shared.inbox.put_back(writes),
            false => self.commit_singly(writes),
        }
        self.write_problem.is_none()
    }

    /// If the fault is one write's, it must not hold up the others. After a few failures the file
    /// itself seems to be at fault, and the rest is not tried.
    fn commit_singly(&mut self, writes: Vec<PendingWrite>) {
        let (mut writes, mut failed) = (writes.into_iter(), Vec::new());
        while failed.len() < 3
            && let Some(write) = writes.next()
        {
            match self.write(slice::from_ref(&write)) {
                Ok(mut outcomes) => self.shared.inbox.finish(write, outcomes.remove(0)),
                Err(_) => failed.push(write),
            }
        }
        self.write_problem.take_if(|_| failed.is_empty());
        // Those that failed go last, so that the next try reaches others. A poll must not come
        // after a later one, which makes up for it anyway.
        failed.retain(|write| !matches!(write.content, PendingContent::Poll { .. }));
        self.shared.inbox.put_back(writes.chain(failed).collect());
    }

    fn write(&mut self, writes: &[PendingWrite]) -> Result<Vec<Result<(), Problem>>, HistoryError> {
        (self.writer).write(|batch| writes.iter().map(|write| add(batch, write)).collect())
    }

    /// Removes a part of what is too old, and returns how long to wait before the next part.
    fn remove_old(&mut self) -> Duration {
        let Some(retention) = self.retention else {
            return TIME_BETWEEN_REMOVALS;
        };
        // A clock that jumps years ahead must not empty the history.
        let now = clock::now();
        let by_elapsed_time = self.started.wall + UnixMicros((now.boot - self.started.boot).0);
        let now = now.wall.min(by_elapsed_time);
        let removed = self
            .writer
            .write(|batch| batch.remove_older_than(retention.into(), now));
        self.removal_problem = removed.as_ref().err().map(|error| error.0.clone());
        match removed {
            Ok(true) => Duration::from_millis(100),
            Ok(false) => TIME_BETWEEN_REMOVALS,
            Err(_) => self.interval,
        }
    }

    fn read_status(&mut self) {
        let status = self.writer.status(month_start().unwrap_or_default());
        let status = status.and_then(|mut status| {
            let awaited = self
                .writer
                .runs_without_owner_since(clock::now().wall - OWNER_WAIT)?;
            status.runs_without_owner = status.runs_without_owner.saturating_sub(awaited);
            Ok(status)
        });
        self.status_problem = status.as_ref().err().map(|error| error.0.clone());
        let (status, disk) = (status.as_ref().ok(), rustix::fs::statvfs(&self.file).ok());
        let mut health = lock(&self.shared.health);
        health.free_bytes = disk.map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        health.bytes = status.map(|status| status.bytes);
        health.holes = status.map(|status| status.holes);
        health.lost_entries = status.map(|status| status.lost_entries);
        health.runs_without_owner = status.map(|status| status.runs_without_owner);
        health.month_joules = status.and_then(|status| status.month_joules);
        health.month_joules_of_jobs = status.and_then(|status| status.month_joules_of_jobs);
    }

    fn report_problem(&mut self) {
        let problem = (self.write_problem.as_ref())
            .or(self.removal_problem.as_ref())
            .or(self.question_problem.as_ref())
            .or(self.status_problem.as_ref());
        match problem {
            Some(problem) if self.log.is_due(problem.remedy) => warn!("{problem}"),
            None if self.log.has_ended() => info!("the history works again"),
            _ => {}
        }
        lock(&self.shared.health).problem = problem.cloned();
    }

    fn report_loss(&self) {
        let nodes = self.shared.inbox.waiting_nodes();
        if !nodes.is_empty() {
            warn!(
                "stopping without the last entries of {}, because the history cannot be written. The next start collects them from the nodes that still have them.",
                readable::first_few(nodes)
            );
        }
    }
}

fn add(
    batch: &mut HistoryBatch,
    write: &PendingWrite,
) -> Result<Result<(), Problem>, HistoryError> {
    match &write.content {
        PendingContent::Page { node, entries } => batch.add_entries(node, entries),
        PendingContent::Poll { asked, listing } => {
            (batch.add_poll(*asked, &listing.nodes.read, &listing.jobs.read)).map(Ok)
        }
        PendingContent::Accounted {
            question,
            runs,
            answered,
        } => batch.add_accounted(question, runs, *answered).map(Ok),
    }
}

/// The month is local, as that of `jobwatt report` is.
fn month_start() -> Option<UnixMicros> {
    let today = Timestamp::now()
        .to_zoned_datetime(TimeZone::system())
        .date();
    let start = DateTime::from(today.first_of_month()).to_zoned_datetime(TimeZone::system());
    let seconds = start.ok()?.timestamp().as_second();
    Some(UnixMicros::from_secs(seconds.try_into().ok()?))
}
