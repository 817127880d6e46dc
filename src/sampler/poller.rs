//! The cluster role's clock: ask the controller, and publish what it said or why it did not.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use super::Latest;
use super::privacy::Privacy;
use crate::model::{ClusterSnapshot, Problem, SlurmNode, Withheld, flag};
use crate::probe::{clock, process};
use crate::slurm::history::History;
use crate::slurm::{Answer, Controller, JobLabels};

/// A struggling controller is asked less often, but its return must still be noticed soon.
const MAX_BACK_OFF_FACTOR: u32 = 8;
const MAX_BACK_OFF: Duration = Duration::from_secs(300);

pub struct Poller {
    pub controller: Controller,
    pub history: History,
    pub labels: Option<JobLabels>,
    pub interval: Duration,
    pub timeout: Duration,
}

impl Poller {
    /// It runs until the runtime is dropped, which ends a command that is under way.
    pub fn spawn(mut self, latest: Latest<ClusterSnapshot>, privacy: Privacy) {
        tokio::spawn(async move {
            let (mut last, mut failures) = (ClusterSnapshot::default(), 0);
            loop {
                let began = Instant::now();
                let cluster = self.poll(&last).await;
                report(&last, &cluster);
                // After the poll and before it is served, so that no list is newer than the setting.
                self.learn_private_data(&cluster, &privacy).await;
                failures = cluster.problem.as_ref().map_or(0, |_| failures + 1);
                latest.publish(Some(cluster.clone()));
                last = cluster;
                // A slow controller gets at least as long to rest as it was kept busy.
                let rest = pause(self.interval, failures).max(2 * began.elapsed());
                // Replicas that were started together drift apart.
                sleep_until(began + rest.mul_f64(0.95 + 0.1 * fastrand::f64())).await;
            }
        });
    }

    async fn poll(&mut self, last: &ClusterSnapshot) -> ClusterSnapshot {
        let began = clock::since_boot();
        let answer = self.controller.ask(self.labels, self.timeout).await;
        let now = clock::now();
        let sees_no_jobs = answer.as_ref().map_or(last.sees_no_jobs, |answer| {
            self.labels.is_some() && lacks_jobs(answer)
        });
        let earlier = last.listing.as_deref();
        let listing = answer.map(|answer| self.history.listing(answer, earlier, now.wall));
        ClusterSnapshot {
            problem: listing.as_ref().err().cloned(),
            listing: listing.map(Arc::new).ok().or_else(|| last.listing.clone()),
            polled: now.wall,
            poll_duration: now.boot - began,
            process: process::own_stats(last.process.map(|stats| stats.start)),
            push: None,
            simulated: false,
            sees_no_jobs,
            withheld: None,
        }
    }

    /// Also after a failed poll, which may have failed because nodes have become private.
    async fn learn_private_data(&self, cluster: &ClusterSnapshot, privacy: &Privacy) {
        if !privacy.is_enforced() {
            return;
        }
        let mut withheld = match self.controller.private_data(self.timeout).await {
            Ok(withheld) => withheld,
            // The old list is still served, and the setting that it was read under still fits it.
            Err(_) if cluster.problem.is_some() && cluster.listing.is_some() => return,
            Err(why) => {
                let mut withheld = Withheld::unknown(&why);
                withheld.data.nodes = privacy.withheld().is_some_and(|last| last.data.nodes);
                Some(withheld)
            }
        };
        if let Some(withheld) = &mut withheld {
            withheld.data.jobs &= self.labels.is_some();
        }
        privacy.set(withheld.filter(|withheld| withheld.data.jobs || withheld.data.nodes));
    }
}

/// Jobs that have just ended are listed too, so one that ends between the two requests is no cause.
fn lacks_jobs(Answer { nodes, jobs, .. }: &Answer) -> bool {
    // A job that waits for its nodes to power up is not listed yet.
    let is_up = |node: &SlurmNode| !node.state.is_off() && !node.state.has(flag::POWERING_UP);
    let mut allocated = (nodes.read.iter()).filter(|node| node.has_jobs() && is_up(node));
    jobs.read.is_empty()
        && jobs.unreadable == 0
        && allocated.any(|node| node.cpus_allocated != Some(0))
}

fn pause(interval: Duration, failures: u32) -> Duration {
    let factor = 2_u32.saturating_pow(failures.saturating_sub(1));
    (interval * factor.min(MAX_BACK_OFF_FACTOR)).min(MAX_BACK_OFF.max(interval))
}

/// Logs what has changed. A cause may differ at each poll, so only another remedy is news.
fn report(last: &ClusterSnapshot, now: &ClusterSnapshot) {
    let remedy = |problem: &Problem| problem.remedy;
    match (&now.problem, &now.listing) {
        (Some(problem), _) if last.problem.as_ref().map(remedy) != Some(problem.remedy) => {
            warn!("{problem}");
        }
        (None, Some(listing)) => {
            let (nodes, jobs) = (&listing.nodes, &listing.jobs);
            if last.listing.is_none() || last.problem.is_some() {
                let (nodes, jobs) = (nodes.read.len(), jobs.read.len());
                info!(
                    "read {nodes} nodes and {jobs} jobs through {}",
                    listing.method
                );
            }
            if now.sees_no_jobs && !last.sees_no_jobs {
                warn!("{}", ClusterSnapshot::no_operator());
            }
            let was_sound = (last.listing.as_ref())
                .is_none_or(|last| last.nodes.unreadable + last.jobs.unreadable == 0);
            if was_sound && nodes.unreadable + jobs.unreadable > 0 {
                warn!(
                    "{} nodes and {} jobs in Slurm's answer make no sense, or are listed twice. The others are unaffected.",
                    nodes.unreadable, jobs.unreadable
                );
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_a_bound() {
        let seconds = |interval, failures| pause(Duration::from_secs(interval), failures).as_secs();
        let pauses = [0, 1, 2, 3, 4, 5, u32::MAX].map(|failures| seconds(30, failures));
        assert_eq!(pauses, [30, 30, 60, 120, 240, 240, 240]);
        assert_eq!(seconds(120, 9), 300);
    }
}
