//! The loop of `jobwatt cluster`. It polls Slurm for its nodes and jobs, and after each poll
//! publishes a snapshot of what it found, from which the metrics are served.
//!
//! After a failed poll, the snapshot keeps the last `listing` of nodes and jobs and adds the
//! failure. A controller that fails or is slow is asked less often, so that jobwatt does not add to
//! its trouble.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use super::history::{HistoryFeed, JournalSource};
use super::latest::SnapshotPublisher;
use super::privacy::PrivacyPolicy;
use crate::log_once::LogOnce;
use crate::model::{ClusterSnapshot, Entries, Listing, SlurmNode, Withheld, flag};
use crate::probe::{clock, process};
use crate::slurm::poll_memory::PollMemory;
use crate::slurm::{Controller, JobLabels, PollAnswer};

/// These two bound the interval after failures, so that a recovery is still noticed soon.
const MAX_BACK_OFF_FACTOR: u32 = 8;
const MAX_BACK_OFF: Duration = Duration::from_secs(300);

pub struct SlurmPoller {
    pub controller: Controller,
    /// What must be remembered from one poll to the next, such as ended jobs and drain times.
    pub memory: PollMemory,
    /// The labels to publish for each job. With `None`, no jobs are published, and only a history
    /// makes Slurm be asked for them.
    pub labels: Option<JobLabels>,
    pub interval: Duration,
    /// The time allowed for one command or request.
    pub timeout: Duration,
    pub history: Option<PollerHistory>,
}

/// The history that the polls go to, and where it finds the nodes' journals.
pub struct PollerHistory {
    pub feed: HistoryFeed,
    pub is_https: bool,
    pub port: u16,
}

impl SlurmPoller {
    /// Polls until the Tokio runtime is dropped, which also ends any command that is under way.
    pub fn spawn(mut self, publisher: SnapshotPublisher<ClusterSnapshot>, privacy: PrivacyPolicy) {
        tokio::spawn(async move {
            let (mut last, mut failures_in_a_row) = (ClusterSnapshot::default(), 0);
            let mut log = PollLog::default();
            loop {
                let began = Instant::now();
                let cluster = self.poll(&last).await;
                log.log_changes(&cluster);
                // `PrivateData` is read after the poll and before its result is published, so that
                // the setting which decides who may see a listing is never older than that listing.
                self.update_privacy(&cluster, &privacy).await;
                failures_in_a_row = (cluster.problem.as_ref()).map_or(0, |_| failures_in_a_row + 1);
                publisher.publish(Some(self.as_published(&cluster)));
                last = cluster;
                // A slow controller is left alone for at least as long as the poll took.
                let period = back_off(self.interval, failures_in_a_row).max(2 * began.elapsed());
                // The random 5% lets replicas that were started together drift apart.
                sleep_until(began + period.mul_f64(0.95 + 0.1 * fastrand::f64())).await;
            }
        });
    }

    async fn poll(&mut self, last: &ClusterSnapshot) -> ClusterSnapshot {
        let began = clock::now();
        let wanted = match self.history {
            Some(_) => Some(JobLabels::ALL),
            None => self.labels,
        };
        let (mut answer, mut problem_of_jobs) =
            (self.controller.ask(wanted, self.timeout).await, None);
        // If only the history wants the jobs, the nodes' metrics must not depend on them.
        if self.labels.is_none() && wanted.is_some() && answer.is_err() {
            problem_of_jobs = answer.err();
            answer = self.controller.ask(None, self.timeout).await;
        }
        let (now, has_jobs) = (clock::now(), wanted.is_some() && problem_of_jobs.is_none());
        let sees_no_jobs = answer.as_ref().map_or(last.sees_no_jobs, |answer| {
            has_jobs && seems_to_hide_jobs(answer)
        });
        let earlier = last.listing.as_deref();
        let listing = answer.map(|answer| Arc::new(self.memory.listing(answer, earlier, now.wall)));
        if let (Some(history), Ok(listing)) = (&self.history, &listing) {
            let nodes =
                JournalSource::of_nodes(&listing.nodes.read, history.is_https, history.port);
            history.feed.set_nodes(nodes);
            if has_jobs {
                (history.feed).add_poll(began.wall, listing.clone(), sees_no_jobs);
            }
        }
        let mut history = self.history.as_ref().map(|history| history.feed.health());
        if let Some(health) = history.as_mut().filter(|health| health.problem.is_none()) {
            health.problem = problem_of_jobs.filter(|_| listing.is_ok());
        }
        ClusterSnapshot {
            problem: listing.as_ref().err().cloned(),
            listing: listing.ok().or_else(|| last.listing.clone()),
            polled: now.wall,
            poll_duration: now.boot - began.boot,
            process: process::own_stats(last.process.map(|stats| stats.start)),
            simulated: false,
            sees_no_jobs,
            history,
            withheld: None,
        }
    }

    /// Leaves out what Slurm was asked for only because of the history.
    fn as_published(&self, cluster: &ClusterSnapshot) -> ClusterSnapshot {
        let mut published = cluster.clone();
        published.sees_no_jobs &= self.labels.is_some();
        let Some(history) = &mut published.history else {
            return published;
        };
        history
            .month_joules_of_jobs
            .take_if(|_| self.labels.is_none());
        let Some(listing) = &cluster.listing else {
            return published;
        };
        let jobs = self.labels.map(|labels| Entries {
            read: Vec::from_iter(cluster.jobs().map(|job| labels.strip(job.clone()))),
            unreadable: listing.jobs.unreadable,
        });
        published.listing = Some(Arc::new(Listing {
            at: listing.at,
            method: listing.method.clone(),
            nodes: listing.nodes.clone(),
            jobs: jobs.unwrap_or_default(),
        }));
        published
    }

    /// Asks Slurm for its `PrivateData`, and so decides whether jobs and nodes are withheld from
    /// jobwatt's unauthenticated HTTP clients. This is done after a failed poll too, because the
    /// cause may be that nodes have become private.
    async fn update_privacy(&self, cluster: &ClusterSnapshot, privacy: &PrivacyPolicy) {
        if !privacy.is_enforced() {
            return;
        }
        let mut withheld = match self.controller.private_data(self.timeout).await {
            Ok(withheld) => withheld,
            // The old listing is still being served, so the setting that it was read under still
            // applies.
            Err(_) if cluster.problem.is_some() && cluster.listing.is_some() => return,
            // While the setting is unknown, jobs are withheld. Nodes stay withheld if they were
            // before.
            Err(why) => {
                let mut withheld = Withheld::unknown(&why);
                withheld.data.nodes = privacy.withheld().is_some_and(|last| last.data.nodes);
                Some(withheld)
            }
        };
        if let Some(withheld) = &mut withheld {
            withheld.data.jobs &= self.labels.is_some() || self.history.is_some();
        }
        privacy.set(withheld.filter(|withheld| withheld.data.jobs || withheld.data.nodes));
    }
}

/// Whether Slurm lists allocated nodes but no job, as it does when `PrivateData` hides jobs from
/// this user. A job that ends between the two requests cannot cause that, since ended jobs are
/// listed too.
fn seems_to_hide_jobs(PollAnswer { nodes, jobs, .. }: &PollAnswer) -> bool {
    // A job that waits for its nodes to power up is not listed yet, so those nodes do not count.
    let is_up = |node: &SlurmNode| !node.state.is_off() && !node.state.has(flag::POWERING_UP);
    let mut allocated = (nodes.read.iter()).filter(|node| node.has_jobs() && is_up(node));
    jobs.read.is_empty()
        && jobs.unreadable == 0
        && allocated.any(|node| node.cpus_allocated != Some(0))
}

/// The time from one poll to the next, which doubles with each failure after the first.
fn back_off(interval: Duration, failures_in_a_row: u32) -> Duration {
    let factor = 2_u32.saturating_pow(failures_in_a_row.saturating_sub(1));
    (interval * factor.min(MAX_BACK_OFF_FACTOR)).min(MAX_BACK_OFF.max(interval))
}

#[derive(Default)]
struct PollLog {
    /// The remedy (advice to the administrator) for a failed poll, or `None` for a poll that
    /// worked. A `LogOnce` asks for a log line only when its value changes. Failures are told apart
    /// by their remedy, because the text of a cause may differ at each poll.
    outcome: LogOnce<Option<&'static str>>,
    sees_no_jobs: LogOnce<bool>,
    has_unreadable_entries: LogOnce<bool>,
}

impl PollLog {
    fn log_changes(&mut self, cluster: &ClusterSnapshot) {
        if let Some(problem) = &cluster.problem {
            if self.outcome.is_due(Some(problem.remedy)) {
                warn!("{problem}");
            }
            return;
        }
        let Some(listing) = &cluster.listing else {
            return;
        };
        let (nodes, jobs) = (&listing.nodes, &listing.jobs);
        if self.outcome.is_due(None) {
            let (nodes, jobs) = (nodes.read.len(), jobs.read.len());
            info!(
                "read {nodes} nodes and {jobs} jobs through {}",
                listing.method
            );
        }
        if self.sees_no_jobs.is_due(cluster.sees_no_jobs) && cluster.sees_no_jobs {
            // This advises making jobwatt's user a Slurm operator, who sees all jobs.
            warn!("{}", ClusterSnapshot::hidden_jobs_problem());
        }
        let has_unreadable = nodes.unreadable + jobs.unreadable > 0;
        if self.has_unreadable_entries.is_due(has_unreadable) && has_unreadable {
            warn!(
                "{} nodes and {} jobs in Slurm's answer make no sense, or are listed twice. The others are unaffected.",
                nodes.unreadable, jobs.unreadable
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_doubles_after_failures_up_to_a_bound() {
        let seconds =
            |interval, failures| back_off(Duration::from_secs(interval), failures).as_secs();
        let intervals = [0, 1, 2, 3, 4, 5, u32::MAX].map(|failures| seconds(30, failures));
        assert_eq!(intervals, [30, 30, 60, 120, 240, 240, 240]);
        assert_eq!(seconds(120, 9), 300);
    }
}
