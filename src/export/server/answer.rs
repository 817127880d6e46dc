//! Deciding whether a request is answered, and when.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode, header};
use tokio::sync::Mutex as Queue;
use tokio::time::sleep_until;

use super::passwords::{Credentials, Passwords};
use super::seats::{FIRST_GRACE, Seat};
use crate::export::response::{Response, text, with};
use crate::export::routes::{Client, Routes};
use crate::export::web_config::{RateLimit, WebConfig};

/// How long a connection is safe from newcomers at each stage of its first request.
const CHECK_GRACE: Duration = Duration::from_secs(5);
const QUEUE_GRACE: Duration = Duration::from_millis(500);
const READ_GRACE: Duration = Duration::from_millis(250);
/// Slows guessers down, and hides that an unknown user's password was not checked.
const REFUSAL_DELAY: Duration = Duration::from_secs(1);

/// One connection. It ends when the configuration changes.
pub struct Visit {
    pub seat: Arc<Seat>,
    pub config: Arc<WebConfig>,
    pub was_answered: AtomicBool,
    /// Whether the client showed a certificate. The handshake fails unless it is verified.
    pub has_certificate: bool,
}

impl Visit {
    /// For a request that has not been refused, which has the right password if there are any.
    fn client(&self) -> Client {
        match self.has_certificate || !self.config.users.is_empty() {
            true => Client::Authenticated,
            false => Client::Anonymous,
        }
    }
}

pub struct Answers {
    routes: Box<dyn Routes>,
    passwords: Arc<Passwords>,
    encoder: Queue<()>,
    /// When the rate limit's bucket will be full again.
    refilled: Mutex<Instant>,
}

impl Answers {
    pub fn new(routes: Box<dyn Routes>) -> Self {
        Self {
            routes,
            passwords: Passwords::new(),
            encoder: Queue::default(),
            refilled: Mutex::new(Instant::now()),
        }
    }

    pub async fn to(&self, request: &Parts, visit: &Visit) -> hyper::Response<Full<Bytes>> {
        // Later requests earn no grace, or a busy client would never give way.
        let is_first = !visit.was_answered.swap(true, Relaxed);
        let grant = |grace| {
            visit
                .seat
                .grant(if is_first { grace } else { Duration::ZERO })
        };
        let mut response = match self.refusal(request, visit).await {
            Some(refusal) => refusal,
            None => {
                grant(QUEUE_GRACE);
                let _turn = (
                    visit.seat.lanes.answer.lock().await,
                    self.encoder.lock().await,
                );
                // Every other connection gets its turn between two answers, however many are waiting.
                tokio::task::yield_now().await;
                grant(READ_GRACE);
                self.routes
                    .answer(request.uri.path(), &request.headers, visit.client())
            }
        };
        for (name, value) in &visit.config.headers {
            // A browser applies every policy, so the status page keeps its own.
            if name != header::CONTENT_SECURITY_POLICY {
                response.headers_mut().remove(name);
            }
            response.headers_mut().append(name, value.clone());
        }
        response.map(|body| Full::new(visit.seat.hold(body)))
    }

    async fn refusal(&self, request: &Parts, visit: &Visit) -> Option<Response> {
        if !self.is_allowed(request, visit).await {
            let refusal = text(
                StatusCode::UNAUTHORIZED,
                "Give a user and password of the web configuration.",
            );
            return Some(with(
                refusal,
                header::WWW_AUTHENTICATE,
                "Basic realm=\"jobwatt\"",
            ));
        }
        // After the password, so that strangers cannot use the limit up.
        if visit
            .config
            .rate_limit
            .is_some_and(|limit| !self.is_within(limit))
        {
            return Some(text(
                StatusCode::TOO_MANY_REQUESTS,
                "Past the web configuration's rate_limit. Ask less often.",
            ));
        }
        if !matches!(request.method, Method::GET | Method::HEAD) {
            let refusal = text(StatusCode::METHOD_NOT_ALLOWED, "Use GET.");
            return Some(with(refusal, header::ALLOW, "GET, HEAD"));
        }
        None
    }

    async fn is_allowed(&self, request: &Parts, Visit { seat, config, .. }: &Visit) -> bool {
        if config.users.is_empty() {
            return true;
        }
        let Some(given) = request
            .headers
            .get(header::AUTHORIZATION)
            .and_then(Credentials::parse)
        else {
            return false;
        };
        let began = Instant::now();
        if let Some(hash) = config.users.get(&given.user) {
            let fits = self.passwords.fits(given, hash, &seat.lanes.passwords, || {
                seat.grant(CHECK_GRACE)
            });
            if fits.await {
                return true;
            }
        }
        // Closed at once, it would let a crowd guess ten times as fast.
        seat.grant(FIRST_GRACE);
        sleep_until((began + REFUSAL_DELAY).into()).await;
        false
    }

    fn is_within(&self, RateLimit { interval, burst }: RateLimit) -> bool {
        let (mut refilled, now) = (
            self.refilled.lock().unwrap_or_else(PoisonError::into_inner),
            Instant::now(),
        );
        let depth = interval * burst;
        // A reload may have made the bucket smaller.
        let missing = refilled.saturating_duration_since(now).min(depth);
        let is_within = missing + interval <= depth;
        *refilled = now + missing + if is_within { interval } else { Duration::ZERO };
        is_within
    }
}
