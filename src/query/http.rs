//! Asks a Prometheus, a node's exporter or the cluster role over HTTP, for the commands that run once and
//! exit.
//!
//! This wraps the client in `net::http`. It adds the credentials from the `--auth.*` flags, blocks
//! until each answer is whole, and turns each failure into a cause and a remedy that names those
//! flags.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::body::Bytes;
use hyper::http::request;
use hyper::{Method, Request, StatusCode, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::runtime::Runtime;

use super::{QueryError, Result};
use crate::model::text;
use crate::net::http::{HttpClient, HttpError, ServerAddress};
use crate::net::tls::{self, HandshakeFailure, TlsFiles};
use crate::net::{HttpOrigin, file, secret};

const MAX_ANSWER_BYTES: usize = 512 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The base URL of a server, to which a route such as `/metrics` is added for each request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    origin: HttpOrigin,
    /// The path in front of every route. It is empty unless the server is behind a proxy.
    prefix: String,
}

impl Url {
    /// Takes a missing scheme to be `http`. A route at the end, as in a URL copied from a browser,
    /// is dropped. The error says what to give instead.
    pub fn parse(text: &str) -> std::result::Result<Self, &'static str> {
        let text = text.trim();
        if text.contains('@') {
            return Err(
                "it must have no user or password. Give --auth.user and --auth.password-file",
            );
        }
        let scheme = if text.contains("://") { "" } else { "http://" };
        let parsed = HttpOrigin::parse(&format!("{scheme}{text}"));
        let (origin, path) =
            parsed.ok_or("give http://HOST:PORT or https://HOST:PORT, with a path or not")?;
        let path = path.trim_end_matches('/');
        let routes = ["/metrics", "/api/v1", "/api/v1/query", "/graph", "/query"];
        let bare = routes.iter().find_map(|route| path.strip_suffix(route));
        Ok(Self {
            origin,
            prefix: bare.unwrap_or(path).into(),
        })
    }

    /// Returns `HOST:PORT`.
    pub fn origin(&self) -> String {
        self.origin.to_string()
    }

    pub fn is_https(&self) -> bool {
        self.origin.tls
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let scheme = if self.origin.tls { "https" } else { "http" };
        write!(f, "{scheme}://{}{}", self.origin, self.prefix)
    }
}

/// What the `--auth.*` and `--tls.*` flags name. A password is used in preference to a token.
#[derive(Clone, Debug, Default)]
pub struct QueryCredentials {
    pub user_and_password_file: Option<(String, PathBuf)>,
    pub token_file: Option<PathBuf>,
    pub tls: TlsFiles,
}

pub struct QueryClient {
    pub url: Url,
    /// What messages call the server, such as "Prometheus".
    name: &'static str,
    http: HttpClient,
    /// The value of the `Authorization` header.
    authorization: Option<String>,
    /// The password or token, kept so that it can be hidden in messages. It is empty if there is
    /// none.
    secret: String,
    /// The limit for each request.
    pub timeout: Duration,
    runtime: ImpatientRuntime,
}

/// Tokio's runtime waits for its threads when it is dropped, and so for a look-up of a name that hangs.
struct ImpatientRuntime(Option<Runtime>);

impl ImpatientRuntime {
    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.0
            .as_ref()
            .expect("it has not been dropped")
            .block_on(future)
    }
}

impl Drop for ImpatientRuntime {
    fn drop(&mut self) {
        self.0
            .take()
            .into_iter()
            .for_each(Runtime::shutdown_background);
    }
}

impl QueryClient {
    pub fn new(
        name: &'static str,
        url: Url,
        credentials: &QueryCredentials,
        timeout: Duration,
    ) -> Result<Self> {
        let cannot_start = |cause: &dyn fmt::Display| QueryError::new(cause, "Nothing was asked.");
        let (authorization, secret) =
            match (&credentials.user_and_password_file, &credentials.token_file) {
                (Some((user, file)), _) => {
                    let password = read_secret(file, "--auth.password-file")?;
                    let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
                    (Some(format!("Basic {pair}")), password)
                }
                (None, Some(file)) => {
                    let token = read_secret(file, "--auth.token-file")?;
                    (
                        Some(format!(
                            "Bearer {}",
                            token.trim().trim_start_matches("Bearer ")
                        )),
                        token,
                    )
                }
                (None, None) => (None, String::new()),
            };
        let http = HttpClient::new(ServerAddress::Tcp(url.origin.clone()), &credentials.tls);
        let http = http.map_err(|error| cannot_start(&error))?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        Ok(Self {
            url,
            name,
            http: http.with_connect_timeout(CONNECT_TIMEOUT),
            authorization,
            secret,
            timeout,
            runtime: ImpatientRuntime(Some(runtime.map_err(|error| cannot_start(&error))?)),
        })
    }

    pub fn is_listening(&self) -> bool {
        self.runtime.block_on(self.http.is_listening())
    }

    /// Returns the answer's status and body. The request is a GET if `form` is empty. Otherwise it
    /// is a POST, because a query can be longer than a URL may be.
    pub fn ask(&self, route: &str, form: &[(&str, String)]) -> Result<(StatusCode, Bytes)> {
        let mut request = Request::get(format!("{}{route}", self.url.prefix));
        if !form.is_empty() {
            request = (request.method(Method::POST))
                .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        }
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let fields = (form.iter()).map(|(name, value)| {
            format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))
        });
        self.send(request, Vec::from_iter(fields).join("&"))
    }

    /// Sends a GET with an `Authorization` header that is made for this request alone.
    pub fn get_with(
        &self,
        route: &str,
        authorization: impl Future<Output = Result<String>>,
    ) -> Result<(StatusCode, Bytes)> {
        let request = Request::get(format!("{}{route}", self.url.prefix));
        let authorization = self.runtime.block_on(authorization)?;
        self.send(
            request.header(header::AUTHORIZATION, authorization),
            String::new(),
        )
    }

    fn send(&self, request: request::Builder, body: String) -> Result<(StatusCode, Bytes)> {
        let answer = self.runtime.block_on(async {
            let response = self.http.send(request, body.into(), self.timeout).await?;
            Ok((
                response.status(),
                response.whole_body(MAX_ANSWER_BYTES).await?,
            ))
        });
        answer.map_err(|error: HttpError| self.failure(&error.to_string(), remedy(&error)))
    }

    /// Makes an error that names this server. `cause` may quote the server, so it is shortened and
    /// the credentials in it are hidden.
    pub fn failure(&self, cause: &str, remedy: &'static str) -> QueryError {
        let cause = secret::hide(&text::excerpt(cause.as_bytes()), &self.secret);
        let credential = self
            .authorization
            .as_ref()
            .and_then(|all| all.split_once(' '));
        let cause = secret::hide(&cause, credential.map_or("", |(_, secret)| secret));
        QueryError::new(
            format_args!("cannot ask {} at {}: {cause}", self.name, self.url),
            remedy,
        )
    }

    /// Makes the error for an answer with an unwanted status, and quotes the start of its body.
    pub fn refusal(&self, status: StatusCode, page: &[u8]) -> QueryError {
        let remedy = match status.as_u16() {
            300..=399 => "Give the address that it redirects to.",
            401 | 403 => "Give --auth.user and --auth.password-file, or --auth.token-file.",
            500.. => "Try again when it is ready, or look in its log.",
            _ => "Check the URL's scheme, port and path.",
        };
        // `excerpt` makes one line of it, without control characters.
        let page = text::excerpt(&page[..page.len().min(120)]);
        self.failure(&format!("it answers {status}, {page:?}"), remedy)
    }
}

fn remedy(error: &HttpError) -> &'static str {
    match (error, error.handshake_failure()) {
        (HttpError::TimedOut(_), _) => "Raise --query.timeout, or ask for less at once.",
        (HttpError::TooLarge { .. }, _) => "Ask for less at once.",
        (_, Some(HandshakeFailure::CaAsServerCertificate)) => tls::CA_AS_SERVER_REMEDY,
        (_, Some(_)) => {
            "Name its authority with --tls.ca-file, use the host name that its certificate has, and give --tls.cert-file if it wants one."
        }
        (_, None) => "Check that it runs there, and that the URL has the right scheme and port.",
    }
}

fn read_secret(path: &Path, flag: &str) -> Result<String> {
    file::read_secret(path, flag).map_err(|problem| QueryError::new(problem.cause, problem.remedy))
}
