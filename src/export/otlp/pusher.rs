//! Pushes jobwatt's metrics to an OTLP collector at each interval, and once more when jobwatt
//! stops. While the collector has asked jobwatt to wait, pushes are left out.
//!
//! A push may take many requests. It sends:
//!
//! - The latest *snapshot*, which is all the metrics' values at one moment.
//! - Some of the *waiting* jobs and steps. These have ended and left the snapshot, but no push has
//!   delivered their final values. An earlier run of a requeued job goes in the place of
//!   its latest.
//! - A final 0 for gauges that have disappeared. Prometheus would otherwise show their last values
//!   for five more minutes.
//!
//! Jobs and steps stop waiting when a push with them is *delivered*, which normally means that the
//! collector accepted all of it. [`MAX_TIME_PARTLY_REJECTED`] describes the one exception.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout_at};
use tracing::{info, warn};

use super::batches::PushContents;
use super::client::FailureKind;
use super::final_zeros::FinalZeros;
use super::persistence::QueuePersistence;
use super::queue::PushQueue;
use super::resendable::Resendable;
use super::sender::{BatchSender, RequestTally};
use super::settings::OtlpSettings;
use super::status::PushStatusHandle;
use super::timestamps;
use super::undelivered_file::UndeliveredFile;
use crate::log_once::LogOnce;
use crate::metrics::{ExporterSnapshot, Metric, MetricSelection, Published};
use crate::model::Problem;

/// Pushes must work for this long before their recovery is logged. It is also the least time
/// between two logged failures.
const LOG_DEBOUNCE: Duration = Duration::from_secs(60);
/// How many waiting jobs and steps go into one push. The number falls to the minimum after a
/// failure and doubles with each success, so that a collector which limits its intake can catch up.
const WAITING_PER_PUSH: RangeInclusive<usize> = 16..=2_048;
/// A collector may accept a push but reject some of its values. If it has done so with every push
/// for this long, it is expected never to take those values, and such pushes then count as
/// delivered.
const MAX_TIME_PARTLY_REJECTED: Duration = Duration::from_secs(300);
/// The time allowed at the stop for saving the queue and for the last push. It leaves time to log
/// how they went before the process exits.
const LAST_PUSH_TIMEOUT: Duration = Duration::from_millis(4_500);
/// The most of that time that is spent waiting because the collector has asked for it.
const MAX_WAIT_AT_STOP: Duration = Duration::from_secs(2);
/// Prometheus refuses a second value of a series within the same millisecond.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_millis(1);
const JOB_START: &str = "jobwatt.job.start_time";

pub struct Pusher<S: ExporterSnapshot + Resendable> {
    queue: Arc<PushQueue<S>>,
    /// Saves the queue to a file for jobwatt's next start, and holds what the last process saved.
    persistence: QueuePersistence<S>,
    final_zeros: FinalZeros,
    sender: BatchSender,
    status: PushStatusHandle,
    interval: Duration,
    metrics: Vec<&'static Metric<S>>,
    /// The value of the `cluster` label, or `None` for no such label.
    cluster: Option<String>,
    /// How many waiting jobs and steps the next push may take. It stays within
    /// [`WAITING_PER_PUSH`].
    max_waiting: usize,
    partly_rejected_since: Option<Instant>,
    /// Keeps a lasting failure from being logged again. Failures are told apart by their remedy
    /// (the advice to the user), because the text of a cause may vary.
    failure_log: LogOnce<&'static str>,
}

impl<S: ExporterSnapshot + Resendable> Pusher<S> {
    /// `instance` is the name of the machine, which becomes Prometheus's `instance` label.
    /// `selection` says which metrics to push. `file` is where the queue is saved.
    pub fn new(
        queue: Arc<PushQueue<S>>,
        status: PushStatusHandle,
        instance: &str,
        settings: Arc<OtlpSettings>,
        selection: MetricSelection,
        file: Option<UndeliveredFile>,
    ) -> Self {
        // Jobs go last, so that a push which is cut short still shows that the exporter is running.
        // Their start times go last of all, because a start that has arrived without an end marks a
        // job as running.
        let mut metrics: Vec<_> = selection.metrics().collect();
        metrics.sort_by_key(|metric| (metric.has_job_label(), metric.otel_name == JOB_START));
        Self {
            persistence: QueuePersistence::restore(
                queue.clone(),
                status.clone(),
                metrics.clone(),
                file,
            ),
            queue,
            final_zeros: FinalZeros::default(),
            interval: settings.interval,
            sender: BatchSender::new(settings, S::SERVICE, instance),
            status,
            metrics,
            cluster: selection.cluster,
            max_waiting: *WAITING_PER_PUSH.end(),
            partly_rejected_since: None,
            failure_log: LogOnce::debounced(LOG_DEBOUNCE),
        }
    }

    /// Pushes until `stop` changes, and then saves the queue and makes a last push.
    pub async fn run(mut self, mut stop: watch::Receiver<bool>) {
        // The random offset keeps nodes that start together from pushing together.
        let offset = self.interval.mul_f64(fastrand::f64());
        let mut timer = interval_at(Instant::now() + offset, self.interval);
        timer.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let push_forever = async {
            loop {
                timer.tick().await;
                let may_push = self.sender.throttle.remaining().is_zero();
                let was_delivered = may_push && self.push(false).await;
                self.persistence.save_after_push(was_delivered).await;
            }
        };
        tokio::select! {
            () = push_forever => {}
            _ = stop.changed() => {}
        }
        // The save comes first, because a collector that hangs would use up all the time.
        let deadline = Instant::now() + LAST_PUSH_TIMEOUT;
        let saved = self.persistence.save_at_stop().await;
        let pushed = timeout_at(deadline, self.last_push()).await;
        if pushed.is_err() {
            warn!("stopping without a last push, because the collector does not answer");
        }
        self.persistence.finish(saved, pushed == Ok(true)).await;
    }

    /// If the collector's wait is too long to sit out, the push is made only for ended jobs and
    /// steps that it still lacks. They have been saved, but the node may stay off for days, and a
    /// diskless one forgets them.
    async fn last_push(&mut self) -> bool {
        let wait = self.sender.throttle.remaining();
        if wait <= MAX_WAIT_AT_STOP {
            sleep(wait).await;
        } else if self.queue.undelivered(S::has_ended).is_empty() {
            info!("stopping without a last push, because the collector has asked jobwatt to wait");
            return false;
        }
        while self.persistence.has_job_with_several_runs() {
            if !self.push(true).await {
                return false;
            }
            sleep(TIMESTAMP_RESOLUTION).await;
        }
        self.push(true).await
    }

    /// Returns whether the push counts as delivered. The last push sends all that is waiting.
    async fn push(&mut self, is_last: bool) -> bool {
        let max_waiting = if is_last {
            usize::MAX
        } else {
            self.max_waiting
        };
        // A simulated node that has powered down makes the last push that a real one would.
        let before_power_down = self.queue.take_snapshot_before_power_down();
        let is_last = is_last || before_power_down.is_some();
        let snapshot = before_power_down.or_else(|| self.queue.snapshot_to_push(max_waiting));
        let Some(mut snapshot) = snapshot else {
            return false;
        };
        // These are the values that were still waiting when the last process stopped.
        let restored = self.persistence.restored_points(max_waiting, &mut snapshot);
        let status = self.status.get();
        let published = Published::new(&*snapshot, Some(&status));
        let contents = PushContents {
            final_zeros: (self.final_zeros).start_push(&published, &restored, &self.metrics),
            published,
            metrics: &self.metrics,
            cluster: self.cluster.as_deref(),
            restored: &restored,
            is_last,
        };
        let requests = timestamps::with_one_time(self.sender.send(&contents)).await;

        let is_delivered = self.counts_as_delivered(&requests);
        self.log_outcome(requests.first_problem.as_ref());
        (self.status).add_requests(requests.accepted, requests.failed, requests.first_problem);
        // This warns of jobs and steps that were given up, as when the queue was full.
        self.persistence.log_drops();
        if is_delivered {
            self.final_zeros.mark_delivered();
            self.queue.mark_delivered(snapshot);
            self.persistence.mark_delivered(max_waiting);
            self.max_waiting = (2 * self.max_waiting).min(*WAITING_PER_PUSH.end());
        } else {
            self.max_waiting = *WAITING_PER_PUSH.start();
        }
        is_delivered
    }

    fn counts_as_delivered(&mut self, requests: &RequestTally) -> bool {
        if requests.worst_failure != Some(FailureKind::PartlyRejected) {
            self.partly_rejected_since = None;
            return requests.failed == 0;
        }
        let since = self.partly_rejected_since.get_or_insert_with(Instant::now);
        since.elapsed() >= MAX_TIME_PARTLY_REJECTED
    }

    fn log_outcome(&mut self, problem: Option<&Problem>) {
        match problem {
            Some(problem) if self.failure_log.is_due(problem.remedy) => warn!("{problem}"),
            None if self.failure_log.has_ended() => info!("pushes are working again"),
            _ => {}
        }
    }
}
