//! One exporter's pushes, on their timer.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout_at};
use tracing::{info, warn};

use super::backlog_file::BacklogFile;
use super::client::{Client, Failure, Reach};
use super::endings::Endings;
use super::keeper::Keeper;
use super::pages::{Page, Pages};
use super::sdk::Instruments;
use super::settings::Settings;
use crate::metrics::{Metric, Selection, Subject};
use crate::model::Problem;
use crate::sampler::Latest;
use crate::sampler::departing::Departing;

/// Pushes must work for this long before their next failure is news.
const SETTLING: Duration = Duration::from_secs(60);
/// How many jobs and steps that have waited go into one push. After a failure it is the least, and
/// it doubles with each success, so that a collector which limits its intake can catch up.
const CATCHING_UP: RangeInclusive<usize> = 16..=2_048;
/// A collector that rejects some points for this long will always do so, and has the others.
const PATIENCE_WITH_REJECTIONS: Duration = Duration::from_secs(300);
/// For the last save and push. It leaves time to report how they went before the process exits.
const LAST_PUSH_DEADLINE: Duration = Duration::from_millis(4_500);

pub struct Pusher<S: Subject + Departing> {
    latest: Latest<S>,
    settings: Arc<Settings>,
    metrics: Vec<&'static Metric<S>>,
    cluster: Option<String>,
    sender: Sender,
    endings: Endings,
    catching_up: usize,
    rejecting_since: Option<Instant>,
    last_failure: Option<Instant>,
    /// The remedy of the failure that is in the log, and when that was.
    logged: Option<(&'static str, Instant)>,
    keeper: Keeper<S>,
}

struct Sender {
    resource: Vec<(String, String)>,
    /// Made at the first push, which frees the tables that the SDK sets aside for each instrument.
    instruments: Option<Instruments>,
    client: Option<Client>,
}

#[derive(Default)]
struct Requests {
    accepted: u64,
    failed: u64,
    /// Of the request that got the least far.
    least_reach: Option<Reach>,
    problem: Option<Problem>,
}

impl<S: Subject + Departing> Pusher<S> {
    pub fn new(
        latest: Latest<S>,
        instance: &str,
        settings: Arc<Settings>,
        selection: Selection,
        backlog: Option<BacklogFile>,
    ) -> Self {
        let own = [
            ("service.name", S::SERVICE),
            ("service.instance.id", instance),
            ("service.version", env!("CARGO_PKG_VERSION")),
            ("host.name", instance),
        ];
        let own = own.map(|(name, value)| (name.into(), value.into()));
        // If only the start of a push gets through, that should say that the exporter lives.
        let mut metrics: Vec<_> = selection.metrics().collect();
        metrics.sort_by_key(|metric| metric.is_by_job());
        Self {
            keeper: Keeper::new(latest.clone(), metrics.clone(), backlog),
            latest,
            metrics,
            cluster: selection.cluster,
            sender: Sender {
                resource: own.into_iter().chain(settings.resource.clone()).collect(),
                instruments: None,
                client: None,
            },
            settings,
            endings: Endings::default(),
            catching_up: *CATCHING_UP.end(),
            rejecting_since: None,
            last_failure: None,
            logged: None,
        }
    }

    pub async fn run(mut self, mut stop: watch::Receiver<bool>) {
        // Nodes that start together must not push together. Each keeps its place in the interval.
        let period = self.settings.interval;
        let mut timer = interval_at(Instant::now() + period.mul_f64(fastrand::f64()), period);
        timer.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let pushing = async {
            loop {
                timer.tick().await;
                let was_delivered = self.push(false).await;
                self.keeper.follow(was_delivered).await;
            }
        };
        tokio::select! {
            () = pushing => {}
            _ = stop.changed() => {}
        }
        // Saved first, since a collector that hangs takes all the time that there is.
        let deadline = Instant::now() + LAST_PUSH_DEADLINE;
        let saved = self.keeper.save_at_stop().await;
        let pushed = timeout_at(deadline, self.push(true)).await;
        if pushed.is_err() {
            warn!("stopping without a last push, because the collector does not answer");
        }
        self.keeper.report_stop(saved, pushed == Ok(true)).await;
    }

    /// Returns whether it was delivered.
    async fn push(&mut self, last: bool) -> bool {
        let waiting = if last { usize::MAX } else { self.catching_up };
        let Some(snapshot) = self.latest.to_push(waiting) else {
            return false;
        };
        let restored = self.keeper.restored(waiting);
        let pages = Pages {
            snapshot: &*snapshot,
            metrics: &self.metrics,
            cluster: self.cluster.as_deref(),
            restored: &restored,
            gone: self.endings.owed(&*snapshot, &restored, &self.metrics),
            last,
            next: (0, 0),
        };
        let mut requests = Requests::default();
        for page in pages {
            let outcome = self.sender.send(page, &self.metrics, &self.settings).await;
            if !requests.count(outcome) {
                break;
            }
        }

        self.rejecting_since = match requests.least_reach {
            Some(Reach::PartlyAccepted) => self.rejecting_since.or(Some(Instant::now())),
            _ => None,
        };
        let is_hopeless = |since: Instant| since.elapsed() >= PATIENCE_WITH_REJECTIONS;
        let is_delivered = requests.failed == 0 || self.rejecting_since.is_some_and(is_hopeless);
        self.report(requests);
        if is_delivered {
            self.endings.settle();
            self.latest.note_delivered(snapshot);
            self.catching_up = (2 * self.catching_up).min(*CATCHING_UP.end());
            self.keeper.note_delivered(waiting);
        } else {
            self.catching_up = *CATCHING_UP.start();
        }
        is_delivered
    }

    fn report(&mut self, requests: Requests) {
        let is_settled = self.last_failure.is_some_and(|at| at.elapsed() >= SETTLING);
        if let Some(problem) = &requests.problem {
            self.last_failure = Some(Instant::now());
            let is_news = |(remedy, at): (&str, Instant)| {
                remedy != problem.remedy && at.elapsed() >= SETTLING
            };
            if self.logged.is_none_or(is_news) {
                self.logged = Some((problem.remedy, Instant::now()));
                warn!("{problem}");
            }
        } else if is_settled && self.logged.take().is_some() {
            info!("pushes are working again");
        }
        (self.latest).note_requests(requests.accepted, requests.failed, requests.problem);
        self.keeper.report_drops();
    }
}

impl Sender {
    async fn send<S>(
        &mut self,
        page: Page,
        metrics: &[&Metric<S>],
        settings: &Arc<Settings>,
    ) -> Result<(), Failure> {
        let instruments =
            (self.instruments).get_or_insert_with(|| Instruments::new(metrics, &self.resource));
        let collected = instruments.collect(page).map_err(|error| Failure {
            problem: Problem::new(error, "Restart jobwatt."),
            reach: Reach::NotThrough,
        })?;
        // A connection that has hung may never say so, and is not kept.
        let client = match self.client.take() {
            Some(client) => client,
            None => Client::new(settings.clone())?,
        };
        let outcome = client.send(&collected).await;
        if outcome
            .as_ref()
            .err()
            .is_none_or(|failure| failure.reach > Reach::NotThrough)
        {
            self.client = Some(client);
        }
        outcome
    }
}

impl Requests {
    /// Returns whether the rest of the push is worth sending.
    fn count(&mut self, outcome: Result<(), Failure>) -> bool {
        let Err(Failure { problem, reach }) = outcome else {
            self.accepted += 1;
            return true;
        };
        self.failed += 1;
        self.problem.get_or_insert(problem);
        self.least_reach = Some(self.least_reach.map_or(reach, |least| least.min(reach)));
        reach > Reach::NotThrough
    }
}
