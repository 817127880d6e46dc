//! One exporter's pushes, on their timer.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tracing::{info, warn};

use super::client::{Client, Failure};
use super::pages::{self, Page, Pages, Series};
use super::sdk::Instruments;
use super::settings::Settings;
use crate::metrics::{Metric, Selection, Subject};
use crate::model::Problem;
use crate::sampler::Latest;
use crate::sampler::departing::Departing;

/// Pushes must work for this long before their next failure is news.
const SETTLING: Duration = Duration::from_secs(60);
/// While pushes keep failing in part, no more than this many gone series are remembered.
const MAX_GONE: usize = 10_000;

pub struct Pusher<S: Subject + Departing> {
    latest: Latest<S>,
    settings: Arc<Settings>,
    metrics: Vec<&'static Metric<S>>,
    cluster: Option<String>,
    sender: Sender,
    /// The series that the collector may hold with a value other than 0.
    standing: BTreeSet<Series>,
    last_failure: Option<Instant>,
    failure_is_logged: bool,
    has_dropped: bool,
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
    any_answered: bool,
    problem: Option<Problem>,
}

impl<S: Subject + Departing> Pusher<S> {
    pub fn new(
        latest: Latest<S>,
        instance: &str,
        settings: Arc<Settings>,
        selection: Selection,
    ) -> Self {
        let own = [
            ("service.name", S::SERVICE),
            ("service.instance.id", instance),
            ("service.version", env!("CARGO_PKG_VERSION")),
            ("host.name", instance),
        ];
        let own = own.map(|(name, value)| (name.into(), value.into()));
        Self {
            latest,
            metrics: selection.metrics().collect(),
            cluster: selection.cluster,
            sender: Sender {
                resource: own.into_iter().chain(settings.resource.clone()).collect(),
                instruments: None,
                client: None,
            },
            settings,
            standing: BTreeSet::new(),
            last_failure: None,
            failure_is_logged: false,
            has_dropped: false,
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
                self.push(false).await;
            }
        };
        tokio::select! {
            () = pushing => {}
            _ = stop.changed() => {}
        }
        self.push(true).await;
    }

    async fn push(&mut self, last: bool) {
        let Some(snapshot) = self.latest.to_push() else {
            return;
        };
        let mut standing = pages::standing(&*snapshot, &self.metrics);
        let gone = pages::gone(&*snapshot, &self.metrics, &self.standing - &standing);
        let pages = Pages {
            snapshot: &*snapshot,
            metrics: &self.metrics,
            cluster: self.cluster.as_deref(),
            gone: &gone,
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

        if requests.failed == 0 {
            self.standing = standing;
            let is_repeated = |at: Instant| at.elapsed() < S::REPEATED_FOR.into();
            if !self.last_failure.is_some_and(is_repeated) {
                self.latest.note_delivered(snapshot);
            }
        } else if requests.any_answered && gone.len() < MAX_GONE {
            self.standing.append(&mut standing);
        }
        self.report(requests);
    }

    fn report(&mut self, requests: Requests) {
        let is_settled = self.last_failure.is_some_and(|at| at.elapsed() >= SETTLING);
        if let Some(problem) = &requests.problem {
            self.last_failure = Some(Instant::now());
            if !std::mem::replace(&mut self.failure_is_logged, true) {
                warn!("{problem}");
            }
        } else if is_settled && std::mem::take(&mut self.failure_is_logged) {
            info!("pushes are working again");
        }
        let dropped =
            (self.latest).note_requests(requests.accepted, requests.failed, requests.problem);
        if dropped > 0 && !std::mem::replace(&mut self.has_dropped, true) {
            warn!(
                "too many ended jobs and steps wait for the collector, so the oldest are dropped. The nodes' records have them."
            );
        }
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
            answered: false,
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
            .is_none_or(|failure| failure.answered)
        {
            self.client = Some(client);
        }
        outcome
    }
}

impl Requests {
    /// Returns whether the rest of the push is worth sending.
    fn count(&mut self, outcome: Result<(), Failure>) -> bool {
        let answered = match outcome {
            Ok(()) => {
                self.accepted += 1;
                true
            }
            Err(Failure { problem, answered }) => {
                self.failed += 1;
                self.problem.get_or_insert(problem);
                answered
            }
        };
        self.any_answered |= answered;
        answered
    }
}
