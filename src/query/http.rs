//! One request at a time, waited for.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::{Method, Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::ClientConfig;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use super::{Failure, Result};
use crate::model::text;
use crate::net::tls::{self, TlsFiles};
use crate::net::{self, AnyError, Origin, file, secret};

const MAX_ANSWER: usize = 512 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    origin: Origin,
    /// Behind a proxy.
    prefix: String,
}

impl Url {
    /// The route that is going to be added may be there already.
    pub fn parse(text: &str) -> std::result::Result<Self, &'static str> {
        let text = text.trim();
        if text.contains('@') {
            return Err(
                "it must have no user or password. Give --auth.user and --auth.password-file",
            );
        }
        let scheme = if text.contains("://") { "" } else { "http://" };
        let parsed = Origin::parse(&format!("{scheme}{text}"));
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

#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub user_and_password_file: Option<(String, PathBuf)>,
    pub token_file: Option<PathBuf>,
    pub tls: TlsFiles,
}

pub struct Client {
    pub url: Url,
    /// What the server is, for messages.
    name: &'static str,
    tls: Option<Arc<ClientConfig>>,
    authorization: Option<String>,
    password: String,
    timeout: Duration,
    runtime: Runtime,
}

impl Client {
    pub fn new(
        name: &'static str,
        url: Url,
        credentials: &Credentials,
        timeout: Duration,
    ) -> Result<Self> {
        let cannot_start = |cause: &dyn fmt::Display| Failure::new(cause, "Nothing was asked.");
        let tls = url.is_https().then(|| credentials.tls.client()).transpose();
        let (authorization, password) =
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
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        Ok(Self {
            url,
            name,
            tls: tls.map_err(|error| cannot_start(&error))?.map(Arc::new),
            authorization,
            password,
            timeout,
            runtime: runtime.map_err(|error| cannot_start(&error))?,
        })
    }

    pub fn is_listening(&self) -> bool {
        self.runtime.block_on(self.connect()).is_ok()
    }

    /// With a form it is a POST, since queries can be longer than a URL may be.
    pub fn ask(&self, route: &str, form: &[(&str, String)]) -> Result<(StatusCode, Bytes)> {
        let answer = async { tokio::time::timeout(self.timeout, self.send(route, form)).await };
        match self.runtime.block_on(answer) {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                Err(self.failure("its answer is over 512 MiB", "Ask for less at once."))
            }
            Ok(Err(error)) => {
                let cause = net::causes(&*error);
                let remedy = match cause.contains("certificate") || cause.contains("fatal alert") {
                    _ if cause.contains(tls::SELF_SIGNED.0) => tls::SELF_SIGNED.1,
                    true => {
                        "Name its authority with --tls.ca-file, use the host name that its certificate has, and give --tls.cert-file if it wants one."
                    }
                    false => {
                        "Check that it runs there, and that the URL has the right scheme and port."
                    }
                };
                Err(self.failure(&cause, remedy))
            }
            Err(_) => Err(self.failure(
                &format!(
                    "no answer within {}",
                    humantime::format_duration(self.timeout)
                ),
                "Raise --query.timeout, or ask for less at once.",
            )),
        }
    }

    /// Says where, and keeps secrets out of what the server said.
    pub fn failure(&self, cause: &str, remedy: &'static str) -> Failure {
        let cause = secret::hide(&text::excerpt(cause.as_bytes()), &self.password);
        let credential = self
            .authorization
            .as_ref()
            .and_then(|all| all.split_once(' '));
        let cause = secret::hide(&cause, credential.map_or("", |(_, secret)| secret));
        Failure::new(
            format_args!("cannot ask {} at {}: {cause}", self.name, self.url),
            remedy,
        )
    }

    /// A redirect is not followed, because the credentials would go with it.
    pub fn refusal(&self, status: StatusCode, page: &[u8]) -> Failure {
        let remedy = match status.as_u16() {
            300..=399 => "Give the address that it redirects to.",
            401 | 403 => "Give --auth.user and --auth.password-file, or --auth.token-file.",
            500.. => "Try again when it is ready, or look in its log.",
            _ => "Check the URL's scheme, port and path.",
        };
        let page = text::excerpt(&page[..page.len().min(120)]);
        self.failure(&format!("it answers {status}, {page:?}"), remedy)
    }

    async fn connect(&self) -> std::result::Result<tokio::net::TcpStream, AnyError> {
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, self.url.origin.connect()).await;
        connected.map_err(|_| "no connection within 10s")?
    }

    async fn send(
        &self,
        route: &str,
        form: &[(&str, String)],
    ) -> std::result::Result<(StatusCode, Bytes), AnyError> {
        let field = |(name, value): &(&str, String)| {
            format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))
        };
        let mut request = Request::builder()
            .uri(format!("{}{route}", self.url.prefix))
            .header(header::HOST, self.url.origin.to_string())
            .header(
                header::USER_AGENT,
                concat!("jobwatt/", env!("CARGO_PKG_VERSION")),
            );
        if !form.is_empty() {
            request = (request.method(Method::POST))
                .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        }
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let request = request.body(Full::<Bytes>::from(
            Vec::from_iter(form.iter().map(field)).join("&"),
        ))?;
        let stream = self
            .url
            .origin
            .secure(self.connect().await?, self.tls.clone())
            .await?;
        let (mut sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        // Dropping it closes the connection.
        let mut connection = JoinSet::new();
        connection.spawn(async { _ = driver.await });
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok((
            head.status,
            Limited::new(body, MAX_ANSWER).collect().await?.to_bytes(),
        ))
    }
}

/// The path is not shown, in case the secret itself was given.
fn read_secret(path: &Path, flag: &str) -> Result<String> {
    let problem = |cause: &dyn fmt::Display| {
        Failure::new(
            format_args!("cannot use {flag}: {cause}"),
            "Give the path of a file that holds the secret on one line.",
        )
    };
    let bytes = file::read(path, 64).map_err(|error| problem(&error))?;
    let text = String::from_utf8_lossy(&bytes);
    match text.trim_matches(['\r', '\n']) {
        "" => Err(problem(&"the file is empty")),
        line if line.contains(char::is_control) => Err(problem(&"it is not one line of text")),
        line => Ok(line.into()),
    }
}
