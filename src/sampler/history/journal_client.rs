//! Asks one node for a page of its journal, and turns each failure into a cause and a remedy.
//!
//! Each request has its own connection. A node closes an idle one long before the next request, so
//! that its users cannot use up its connections.

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Bytes;
use hyper::{Request, StatusCode, header};
use rustls::ClientConfig;
use rustls::client::Resumption;
use serde::Deserialize;

use super::credentials::NodeCredentials;
use crate::model::{Problem, text};
use crate::net::HttpOrigin;
use crate::net::http::{HttpClient, HttpError, ServerAddress};
use crate::net::tls::{self, HandshakeFailure};
use crate::probe::machine;
use crate::store::journal::{JournalCursor, JournalPage};

const NOT_A_JOURNAL: &str =
    "Check that it is jobwatt which listens on --targets.port there, with no proxy in between.";
const UNREACHABLE: &str = "Check that jobwatt runs there and can be reached. If the nodes have TLS, give --history.ca-file. If the node needs no exporter, name it in --targets.exclude.";

/// What is the same in every request of one cluster role.
pub struct JournalRequests {
    /// The parameters by which a node that is stopping knows whom to wait for, and how long.
    query: String,
    timeout: Duration,
}

impl JournalRequests {
    /// A restarted cluster role keeps its number, so that no node waits for the one that is gone.
    pub fn new(interval: Duration, history: &Path) -> Self {
        let whose = format!("{} {}", machine::short_host_name(), history.display());
        let (collector, seconds) = (
            crc32fast::hash(whose.as_bytes()),
            interval.as_secs_f64().ceil(),
        );
        Self {
            query: format!("collector={collector}&interval={seconds}"),
            timeout: (interval / 2).clamp(Duration::from_secs(3), Duration::from_secs(10)),
        }
    }
}

pub struct FetchFailure {
    pub problem: Problem,
    pub kind: FetchFailureKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FetchFailureKind {
    /// Nothing answered, or the exporter is starting. Any node does so at times.
    Silence,
    /// Something answered, and not with a page that can be used.
    WrongAnswer,
}

impl FetchFailure {
    pub fn wrong_answer(cause: impl Display, remedy: &'static str) -> Self {
        Self {
            problem: Problem::new(cause, remedy),
            kind: FetchFailureKind::WrongAnswer,
        }
    }

    fn silence(cause: impl Display, remedy: &'static str) -> Self {
        Self {
            problem: Problem::new(cause, remedy),
            kind: FetchFailureKind::Silence,
        }
    }
}

pub struct JournalClient {
    pub url: String,
    /// Where the last request was answered. The name is looked up again only after a failure, so
    /// the look-ups for dead nodes, which may hang, never hold up a live one.
    address: Option<SocketAddr>,
    /// A resumed TLS session spares both sides the signatures. Each node has its own store of them,
    /// because rustls files them by the certificate's name, which the nodes may share.
    tls_sessions: Option<Resumption>,
}

impl JournalClient {
    pub fn new(url: String) -> Self {
        Self {
            url,
            address: None,
            tls_sessions: None,
        }
    }

    fn with_own_sessions(&mut self, shared: &ClientConfig) -> Arc<ClientConfig> {
        // rustls keeps up to eight tickets for a server.
        let sessions = (self.tls_sessions).get_or_insert_with(|| Resumption::in_memory_sessions(8));
        let mut config = shared.clone();
        config.resumption = sessions.clone();
        Arc::new(config)
    }

    /// Returns the page after `cursor`, and its size as JSON.
    pub async fn fetch(
        &mut self,
        cursor: Option<JournalCursor>,
        requests: &JournalRequests,
        credentials: &NodeCredentials,
    ) -> Result<(JournalPage, usize), FetchFailure> {
        let parsed = HttpOrigin::parse(&self.url);
        let Some((origin, path)) = parsed.filter(|(to, _)| to.tls == credentials.tls.is_some())
        else {
            let remedy = "Give the node a NodeAddr that is a host name or an IP address.";
            return Err(FetchFailure::wrong_answer("it is no valid URL", remedy));
        };
        let after = cursor.map_or(String::new(), |JournalCursor { journal, sequence }| {
            format!("journal={}&after={sequence}&", journal.0)
        });
        let mut request = Request::get(format!("{path}?{after}{}", requests.query));
        if let Some(authorization) = &credentials.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let tls = (credentials.tls.as_ref()).map(|shared| self.with_own_sessions(shared));
        let http = HttpClient::with_tls(ServerAddress::Tcp(origin), tls)
            .with_certificate_name(credentials.server_name())
            .with_known_address(self.address.take())
            .with_connect_timeout(requests.timeout / 2);
        let response = http.send(request, Bytes::new(), requests.timeout).await?;
        let (status, peer) = (response.status(), response.peer);
        let body = response.whole_body(JournalPage::MAX_BYTES).await;
        let page = match status {
            StatusCode::OK => body
                .map_err(FetchFailure::from)
                .and_then(|body| parse(&body)),
            _ => Err(refusal(status, &body.unwrap_or_default())),
        };
        self.address = peer.filter(|_| page.is_ok());
        page.map_err(|mut failure| {
            failure.problem.cause = credentials.hide_in(&failure.problem.cause).into();
            failure
        })
    }
}

fn parse(body: &[u8]) -> Result<(JournalPage, usize), FetchFailure> {
    #[derive(Deserialize)]
    struct AnyPage {
        version: u32,
    }
    let error = match serde_json::from_slice::<JournalPage>(body) {
        Ok(page) if page.version == JournalPage::VERSION => return Ok((page, body.len())),
        Ok(page) => format!("it has the version {}", page.version),
        Err(error) => text::excerpt(error.to_string().as_bytes()),
    };
    Err(match serde_json::from_slice(body) {
        Ok(AnyPage { version }) if version > JournalPage::VERSION => FetchFailure::wrong_answer(
            format_args!("its journal has the version {version}, which this jobwatt cannot read"),
            "Upgrade the cluster role. The node keeps its journal meanwhile.",
        ),
        _ => FetchFailure::wrong_answer(
            format_args!("its answer is no page of a journal: {error}"),
            NOT_A_JOURNAL,
        ),
    })
}

fn refusal(status: StatusCode, body: &[u8]) -> FetchFailure {
    let cause = format!("it answers {status}, {:?}", text::excerpt(body));
    let remedy = match status.as_u16() {
        400 => "If the nodes have TLS, give --history.ca-file or --history.scheme=https.",
        401 => {
            "Give a user of the nodes' --web.config.file with --history.user and --history.password-file."
        }
        403 => {
            "Give the nodes a --web.config.file with a password or client certificates, and the cluster role --history.user or --history.cert-file."
        }
        404 => {
            "Upgrade the node's jobwatt if its release has no journal, and do not give it --journal.max-size=0."
        }
        429 => "Raise rate_limit in the node's --web.config.file.",
        500.. => return FetchFailure::silence(cause, "Look in the log of the node's jobwatt."),
        _ => NOT_A_JOURNAL,
    };
    FetchFailure::wrong_answer(cause, remedy)
}

impl From<HttpError> for FetchFailure {
    fn from(error: HttpError) -> Self {
        let remedy = match (&error, error.handshake_failure()) {
            (HttpError::TooLarge { max_bytes }, _) => {
                let cause = format!("its answer is over {} KiB", max_bytes >> 10);
                return Self::wrong_answer(cause, NOT_A_JOURNAL);
            }
            (_, Some(HandshakeFailure::CaAsServerCertificate)) => tls::CA_AS_SERVER_REMEDY,
            (_, Some(HandshakeFailure::BadServerCertificate)) => {
                "Name the nodes' authority with --history.ca-file. If a node's certificate is not for its NodeAddr, give the name that it has with --history.server-name."
            }
            (_, Some(HandshakeFailure::RefusedByServer)) => {
                "Give a certificate that the node accepts with --history.cert-file and --history.key-file."
            }
            (HttpError::Connection(cause), None) if tls::find_rustls_error(&**cause).is_some() => {
                "Give the node TLS in --web.config.file. If no node has it, give --history.scheme=http."
            }
            (_, None) => return Self::silence(error, UNREACHABLE),
        };
        Self::wrong_answer(error, remedy)
    }
}
