//! Takes one HTTP request through the password, the rate limit and the method check, and then to
//! the *routes*, which make the response for its path.
//!
//! Responses are built one at a time, and client addresses take turns. When the server is full, it
//! evicts (closes) a connection to admit a new one. To let a connection's first request finish,
//! each of its stages protects the connection from eviction for about as long as the stage should
//! take.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode, header};
use tokio::time::sleep_until;

use super::limiter::{ConnectionPermit, INITIAL_PROTECTION};
use super::passwords::{BasicCredentials, PasswordChecker};
use super::rate_limiter::RateLimiter;
use crate::export::response::{Response, text, with_header};
use crate::export::routes::{ClientAuth, Routes};
use crate::export::web_config::WebConfig;

/// The protection while bcrypt checks the connection's password.
const PASSWORD_CHECK_PROTECTION: Duration = Duration::from_secs(5);
/// The protection while the request waits for its turn to be answered.
const QUEUE_PROTECTION: Duration = Duration::from_millis(500);
/// The protection while the response is built, and the client reads it.
const RESPONSE_PROTECTION: Duration = Duration::from_millis(250);
/// Wrong credentials are refused only after this long. That slows guessing, and hides that no
/// password was checked for an unknown user.
pub const REFUSAL_DELAY: Duration = Duration::from_secs(1);

pub struct ConnectionState {
    pub permit: Arc<ConnectionPermit>,
    /// `--web.config.file` as it was when the connection was made. A change to it closes the
    /// connection.
    pub config: Arc<WebConfig>,
    pub has_had_request: AtomicBool,
    /// Whether the client presented a certificate, which the TLS handshake has then verified.
    pub has_certificate: bool,
    /// The address to which the client has connected.
    pub local: SocketAddr,
}

impl ConnectionState {
    /// Use this only for a request that was not refused. If any users are configured, such a
    /// request has given a right password.
    fn client_auth(&self) -> ClientAuth {
        match self.has_certificate || !self.config.users.is_empty() {
            true => ClientAuth::Authenticated,
            false => ClientAuth::Unauthenticated,
        }
    }
}

pub struct Responder {
    routes: Box<dyn Routes>,
    passwords: Arc<PasswordChecker>,
    rate_limiter: RateLimiter,
    /// Held while a response is built. Tokio's mutex is granted in the order of asking, so it is a
    /// queue.
    response_queue: tokio::sync::Mutex<()>,
}

impl Responder {
    pub fn new(routes: Box<dyn Routes>) -> Self {
        Self {
            routes,
            passwords: PasswordChecker::new(),
            rate_limiter: RateLimiter::default(),
            response_queue: Default::default(),
        }
    }

    pub async fn respond(
        &self,
        request: &Parts,
        connection: &ConnectionState,
    ) -> hyper::Response<Full<Bytes>> {
        let permit = &connection.permit;
        // Later requests are not protected, or a client that keeps asking could never be evicted.
        let is_first = !connection.has_had_request.swap(true, Relaxed);
        let protect_for = |time| permit.protect_for(if is_first { time } else { Duration::ZERO });
        let mut response = if let Some(routes) = self.routes.user_routes_at(request.uri.path()) {
            protect_for(QUEUE_PROTECTION);
            routes.respond(request, connection.local).await
        } else if let Some(refusal) = self.refusal(request, connection).await {
            refusal
        } else {
            protect_for(QUEUE_PROTECTION);
            let first_of_its_address = permit.queues.responses.lock().await;
            let first_of_all = self.response_queue.lock().await;
            // Building a response blocks this thread. Let all other connections make progress
            // between two responses, however many requests are waiting.
            tokio::task::yield_now().await;
            protect_for(RESPONSE_PROTECTION);
            let (path, client) = (request.uri.path(), connection.client_auth());
            match self.routes.journal_at(path) {
                None => self.routes.respond(path, &request.headers, client),
                Some(node) => {
                    // No other request may have to wait for the disk.
                    drop((first_of_all, first_of_its_address));
                    let query = request.uri.query().unwrap_or_default();
                    node.respond_with_journal(query, client).await
                }
            }
        };
        for (name, value) in &connection.config.headers {
            // A browser enforces every security policy that it gets, so the site's policy is added
            // to the status page's own. Any other configured header replaces jobwatt's.
            if name != header::CONTENT_SECURITY_POLICY {
                response.headers_mut().remove(name);
            }
            response.headers_mut().append(name, value.clone());
        }
        response.map(|body| Full::new(permit.track_body(body)))
    }

    /// Returns the error response for a request that must not reach the routes.
    async fn refusal(&self, request: &Parts, connection: &ConnectionState) -> Option<Response> {
        if !self.passes_password_check(request, connection).await {
            let refusal = text(
                StatusCode::UNAUTHORIZED,
                "Give a user and password of the web configuration.",
            );
            return Some(with_header(
                refusal,
                header::WWW_AUTHENTICATE,
                "Basic realm=\"jobwatt\"",
            ));
        }
        // The rate limit comes after the password, so that clients without one cannot use it up.
        if (connection.config.rate_limit).is_some_and(|limit| !self.rate_limiter.try_take(limit)) {
            return Some(text(
                StatusCode::TOO_MANY_REQUESTS,
                "Too many requests for the web configuration's rate_limit. Ask less often.",
            ));
        }
        if !matches!(request.method, Method::GET | Method::HEAD) {
            let refusal = text(StatusCode::METHOD_NOT_ALLOWED, "Use GET.");
            return Some(with_header(refusal, header::ALLOW, "GET, HEAD"));
        }
        None
    }

    /// Every request passes if no users are configured.
    async fn passes_password_check(&self, request: &Parts, connection: &ConnectionState) -> bool {
        let ConnectionState { permit, config, .. } = connection;
        if config.users.is_empty() {
            return true;
        }
        let authorization = request.headers.get(header::AUTHORIZATION);
        let Some(credentials) = authorization.and_then(BasicCredentials::parse) else {
            return false;
        };
        let began = Instant::now();
        if let Some(hash) = config.users.get(&credentials.user) {
            let protect = || permit.protect_for(PASSWORD_CHECK_PROTECTION);
            let queues = &permit.queues.passwords;
            if self
                .passwords
                .verify(credentials, hash, queues, protect)
                .await
            {
                return true;
            }
        }
        // The connection is protected briefly. If it could be evicted at once, a guesser could
        // replace it and guess again without any delay.
        permit.protect_for(INITIAL_PROTECTION);
        sleep_until((began + REFUSAL_DELAY).into()).await;
        false
    }
}
