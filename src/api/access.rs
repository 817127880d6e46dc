//! Keeps Slurm's rules on who sees what. They are read when a user asks and the last reading is old,
//! so an API that nobody uses puts no load on slurmdbd.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use tracing::{info, warn};

use crate::log_once::LogOnce;
use crate::model::{AccessRules, Problem};
use crate::sampler::history::HistoryFeed;
use crate::slurm::access;

pub struct AccessCache {
    most_age: Duration,
    /// For each of Slurm's commands.
    timeout: Duration,
    state: Arc<Mutex<CachedAccess>>,
}

struct CachedAccess {
    rules: Arc<AccessRules>,
    read_at: Option<Instant>,
    /// This is set for as long as this machine's commands may be another cluster's.
    unproven: Option<HistoryFeed>,
    log: LogOnce<&'static str>,
}

impl AccessCache {
    /// `polled_by_rest` is given if the history's polls come from slurmrestd.
    pub fn new(most_age: Duration, timeout: Duration, polled_by_rest: Option<HistoryFeed>) -> Self {
        let state = CachedAccess {
            rules: Arc::new(AccessRules::own_jobs_only(None)),
            read_at: None,
            unproven: polled_by_rest,
            log: LogOnce::default(),
        };
        Self {
            most_age,
            timeout,
            state: Arc::new(Mutex::new(state)),
        }
    }

    pub async fn rules(&self) -> Arc<AccessRules> {
        let (mut state, timeout) = (self.state.clone().lock_owned().await, self.timeout);
        if state.read_at.is_some_and(|at| at.elapsed() < self.most_age) {
            return state.rules.clone();
        }
        // The task goes on if the client hangs up, so that no client can make Slurm be asked more often.
        let reading = tokio::spawn(async move {
            state.read(timeout).await;
            state.rules.clone()
        });
        (reading.await).unwrap_or_else(|_| Arc::new(AccessRules::own_jobs_only(None)))
    }
}

impl CachedAccess {
    async fn read(&mut self, timeout: Duration) {
        if let Some(feed) = &self.unproven
            && feed.sacct_knows_polled_job(timeout).await
        {
            self.unproven = None;
        }
        let (mut rules, problem) = match self.unproven {
            None => access::rules(timeout).await,
            Some(_) => (
                AccessRules::own_jobs_only(None),
                Some(Problem::new(
                    "sacct has shown none of slurmrestd's jobs, so its PrivateData may be another cluster's",
                    "Give this machine Slurm's commands and this cluster's slurm.conf. They are believed once a job has run for a minute.",
                )),
            ),
        };
        // Mails are still to be sent while the controller is down.
        rules.slurm_user = rules.slurm_user.or_else(|| self.rules.slurm_user.clone());
        (self.rules, self.read_at) = (Arc::new(rules), Some(Instant::now()));
        match problem {
            Some(problem) if self.log.is_due(problem.remedy) => {
                warn!(
                    "users see only their own jobs, because Slurm's PrivateData is unknown: {problem}"
                );
            }
            None if self.log.has_ended() => {
                info!("users see what Slurm's PrivateData lets them again")
            }
            _ => {}
        }
    }
}
