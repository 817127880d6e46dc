//! Limits the rate of requests: of all clients together by the `rate_limit` of `--web.config.file`,
//! and of each user of the API.
//!
//! This is a token bucket that holds `burst` requests and regains one in each `interval`. Instead
//! of counting tokens, it stores the time at which the bucket will be full again.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::export::web_config::RateLimit;

pub struct RateLimiter {
    full_at: Mutex<Instant>,
}

impl Default for RateLimiter {
    fn default() -> Self {
        Self {
            full_at: Mutex::new(Instant::now()),
        }
    }
}

impl RateLimiter {
    /// Whether it has regained every token, and so is the same as a new one.
    pub fn is_full(&self) -> bool {
        *self.full_at.lock().unwrap_or_else(PoisonError::into_inner) <= Instant::now()
    }

    /// Takes a token for one request. Returns false if there is none.
    pub fn try_take(&self, RateLimit { interval, burst }: RateLimit) -> bool {
        let mut full_at = self.full_at.lock().unwrap_or_else(PoisonError::into_inner);
        let (now, time_to_fill_from_empty) = (Instant::now(), interval * burst);
        // A reload of the configuration may have made the bucket smaller.
        let time_to_fill = (full_at.saturating_duration_since(now)).min(time_to_fill_from_empty);
        let has_token = time_to_fill + interval <= time_to_fill_from_empty;
        *full_at = now + time_to_fill + if has_token { interval } else { Duration::ZERO };
        has_token
    }
}
