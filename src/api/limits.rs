//! Limits how often and how much the API reads the history, so that no user can keep the others, or
//! the collecting of journals, waiting for long.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hyper::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::refusal::ApiRefusal;
use crate::export::server::rate_limiter::RateLimiter;
use crate::export::web_config::RateLimit;
use crate::query::history::MostJobs;

pub const MOST_JOBS: MostJobs = MostJobs {
    with_a_line: 10_000,
    in_a_list: 50_000,
    in_a_report: 2_000_000,
};
pub const MOST_QUERY_BYTES: usize = 16 << 10;
pub const MOST_ANSWER_BYTES: usize = 32 << 20;
const RATE_OF_A_USER: RateLimit = RateLimit {
    interval: Duration::from_millis(500),
    burst: 60,
};
/// Each user has at most one of these, so no single user can take them all.
const READERS: usize = 2;
/// This is less than the wait, so that a request behind the slowest ones still gets its turn.
pub const LONGEST_READING: Duration = Duration::from_secs(20);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

struct UserQueue {
    rate: RateLimiter,
    reader: Arc<Semaphore>,
}

pub struct RequestLimiter {
    users: Mutex<HashMap<String, Arc<UserQueue>>>,
    readers: Arc<Semaphore>,
}

/// The right to read the history. It must be kept until the reading ends, even if the client has gone.
pub struct ReadingTurn {
    _permits: [OwnedSemaphorePermit; 2],
    _queue: Arc<UserQueue>,
}

impl Default for RequestLimiter {
    fn default() -> Self {
        Self {
            users: Mutex::default(),
            readers: Arc::new(Semaphore::new(READERS)),
        }
    }
}

impl RequestLimiter {
    /// `SlurmUser` asks for each job's mail, so it must be `exempt` from the limit on the rate.
    pub async fn wait_for_turn(
        &self,
        user: &str,
        is_exempt: bool,
    ) -> Result<ReadingTurn, ApiRefusal> {
        let queue = self.queue_of(user);
        if !is_exempt && !queue.rate.try_take(RATE_OF_A_USER) {
            let why =
                "you have asked too often. Ask at most twice a second, and for many jobs at once";
            return Err(ApiRefusal::new(StatusCode::TOO_MANY_REQUESTS, why));
        }
        let permits = async {
            let of_user = queue.reader.clone().acquire_owned().await.ok()?;
            Some([of_user, self.readers.clone().acquire_owned().await.ok()?])
        };
        let permits = tokio::time::timeout(LONGEST_WAIT, permits)
            .await
            .ok()
            .flatten();
        Ok(ReadingTurn {
            _permits: permits.ok_or_else(|| {
                ApiRefusal::unavailable("the cluster role is busy. Try again later")
            })?,
            _queue: queue,
        })
    }

    fn queue_of(&self, user: &str) -> Arc<UserQueue> {
        let mut users = self.users.lock().unwrap_or_else(PoisonError::into_inner);
        users.retain(|_, queue| Arc::strong_count(queue) > 1 || !queue.rate.is_full());
        let new = || {
            Arc::new(UserQueue {
                rate: RateLimiter::default(),
                reader: Arc::new(Semaphore::new(1)),
            })
        };
        users.entry(user.into()).or_insert_with(new).clone()
    }
}
