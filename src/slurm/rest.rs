//! Asking slurmrestd.

use std::error::Error;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1;
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::net::UnixStream;
use tokio::task::JoinSet;

use super::conf_file::{Setting, SlurmConf};
use super::config::Config;
use super::entries::{Jobs, Nodes};
use super::json::{Document, List, reported_in};
use super::stream::{Parser, Stream};
use super::{Answer, JobLabels, about, fields, timed_out, token};
use crate::model::{Entries, Problem, Withheld};
use crate::net::tls::{self, TlsError, TlsFiles};
use crate::net::{self, AnyError, Origin, Transport, secret};

const VERSIONS: RangeInclusive<u8> = 37..=45;
/// The first that has `/conf`, in Slurm 26.05.
const VERSION_WITH_CONFIG: u8 = 45;
const MAX_ERROR_PAGE: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RestUrl {
    place: Place,
    /// In front of `/slurm`, behind a proxy.
    prefix: String,
    version: Option<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Place {
    Network(Origin),
    Socket(PathBuf),
}

impl RestUrl {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const FORMS: &str = "give http://HOST:PORT, https://HOST:PORT or unix:/PATH, with /slurm/v0.0.N at the end or not";
        let text = text.trim().trim_end_matches('/');
        let (text, version) = match text.rsplit_once("/slurm/v0.0.") {
            Some((front, number)) => match number.parse() {
                Ok(version) if version >= *VERSIONS.start() => (front, Some(version)),
                Ok(_) => {
                    return Err(
                        "versions before v0.0.37 do not show drains. Give a later one, or none",
                    );
                }
                Err(_) => return Err(FORMS),
            },
            None => (text, None),
        };
        if let Some(path) = text.strip_prefix("unix:") {
            let path = path.strip_prefix("//").unwrap_or(path);
            return match path.starts_with('/') {
                true => Ok(Self {
                    place: Place::Socket(path.into()),
                    prefix: String::new(),
                    version,
                }),
                false => Err(FORMS),
            };
        }
        if text.contains(['@', '?', '#']) {
            return Err(
                "it must have no user, password or query. Put the token in --slurm.token-file",
            );
        }
        let (origin, path) = Origin::parse(text).ok_or(FORMS)?;
        Ok(Self {
            place: Place::Network(origin),
            prefix: path.trim_end_matches('/').into(),
            version,
        })
    }

    pub fn is_https(&self) -> bool {
        matches!(self.place, Place::Network(Origin { tls: true, .. }))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Network(origin) => origin.fmt(f),
            Self::Socket(path) => write!(f, "{path:?}"),
        }
    }
}

pub struct Rest {
    url: RestUrl,
    tls: Option<Arc<ClientConfig>>,
    token_file: Option<PathBuf>,
    user: Option<String>,
    /// The one that last worked. Slurm may be upgraded under us, so it is only tried first.
    version: Option<u8>,
}

enum Failure {
    NoSuchVersion,
    /// It may be this version's alone: 23.02 serves v0.0.39 only if it has a slurmdbd.
    ServerError(Problem),
    Other(Problem),
}

impl Rest {
    pub fn new(
        url: RestUrl,
        token_file: Option<PathBuf>,
        user: Option<String>,
        ca_file: Option<PathBuf>,
    ) -> Result<Self, TlsError> {
        let files = TlsFiles {
            authority: ca_file,
            identity: None,
        };
        let tls = url.is_https().then(|| files.client()).transpose()?;
        Ok(Self {
            url,
            tls: tls.map(Arc::new),
            token_file,
            user,
            version: None,
        })
    }

    pub(super) async fn ask(
        &mut self,
        labels: Option<JobLabels>,
        timeout: Duration,
    ) -> Result<Answer, Problem> {
        // Tokens expire, so it is read for each poll.
        let token = self.token_file.as_deref().map(token::read).transpose()?;
        let answer = self.find_version(token.as_deref(), labels, timeout).await;
        answer.map_err(|problem| self.fit_to_show(problem, token.as_deref()))
    }

    /// From this machine's slurm.conf only where slurmrestd does not offer it, since a copy may be old.
    pub(super) async fn private_data(
        &self,
        timeout: Duration,
    ) -> Result<Option<Withheld>, Problem> {
        if let Some(version @ VERSION_WITH_CONFIG..) = self.version {
            let token = self.token_file.as_deref().map(token::read).transpose()?;
            let token = token.as_deref();
            match self
                .fetch(version, "conf", token, Config::json(), timeout)
                .await
            {
                Ok(data) => return Ok(Withheld::under(data, "Slurm")),
                Err(Failure::NoSuchVersion) => {}
                Err(Failure::ServerError(problem) | Failure::Other(problem)) => {
                    return Err(self.fit_to_show(problem, token));
                }
            }
        }
        match SlurmConf::of_this_machine().read().0 {
            Setting::Read(data, path) => Ok(Withheld::under(data, format_args!("{path:?}"))),
            Setting::Unreadable(problem) => Err(problem),
            Setting::NoFile => Err(Problem::new(
                "slurmrestd tells it only from v0.0.45, and this machine has no slurm.conf",
                "Name a current copy of slurm.conf in SLURM_CONF.",
            )),
        }
    }

    fn fit_to_show(&self, problem: Problem, token: Option<&str>) -> Problem {
        let cause = match token {
            Some(token) => secret::hide(&problem.cause, token),
            None => problem.cause.to_string(),
        };
        let place = format!("slurmrestd at {}", self.url.place);
        about(place, Problem::new(cause, problem.remedy))
    }

    async fn find_version(
        &mut self,
        token: Option<&str>,
        labels: Option<JobLabels>,
        timeout: Duration,
    ) -> Result<Answer, Problem> {
        let candidates: Vec<_> = match self.url.version {
            Some(version) => vec![version],
            None => self.version.into_iter().chain(VERSIONS.rev()).collect(),
        };
        let mut first_error = None;
        for version in candidates {
            let both = async {
                let nodes = self.list(version, token, Nodes::default(), timeout).await?;
                let jobs = match labels {
                    Some(labels) => {
                        self.list(version, token, Jobs::new(labels), timeout)
                            .await?
                    }
                    None => Entries::default(),
                };
                Ok(Answer {
                    method: format!("rest_v0.0.{version}"),
                    nodes,
                    jobs,
                })
            };
            match both.await {
                Ok(answer) => {
                    self.version = Some(version);
                    return Ok(answer);
                }
                Err(Failure::NoSuchVersion) => {}
                Err(Failure::ServerError(problem)) if self.version.is_none() => {
                    first_error.get_or_insert(problem);
                }
                Err(Failure::ServerError(problem) | Failure::Other(problem)) => {
                    return Err(problem);
                }
            }
        }
        if let Some(problem) = first_error {
            return Err(problem);
        }
        let tried = match self.url.version {
            Some(version) => format!("v0.0.{version}"),
            None => format!(
                "any of v0.0.{} to v0.0.{}",
                VERSIONS.start(),
                VERSIONS.end()
            ),
        };
        Err(Problem::new(
            format_args!("it does not serve {tried} (404)"),
            "Check --slurm.rest-url, and that slurmrestd loads the slurmctld endpoints.",
        ))
    }

    async fn list<L: List>(
        &self,
        version: u8,
        token: Option<&str>,
        list: L,
        timeout: Duration,
    ) -> Result<L::Output, Failure> {
        self.fetch(version, L::KEY, token, Document::new(list), timeout)
            .await
    }

    async fn fetch<P: Parser>(
        &self,
        version: u8,
        route: &str,
        token: Option<&str>,
        parser: P,
        timeout: Duration,
    ) -> Result<P::Output, Failure> {
        let path = format!("{}/slurm/v0.0.{version}/{route}", self.url.prefix);
        let other = |problem| Failure::Other(about(&path, problem));
        let whole = async {
            // Dropping it closes the connection.
            let mut connection = JoinSet::new();
            let response = self.get(&path, token, &mut connection).await;
            let mut response = response.map_err(|error| Failure::Other(unreachable(&*error)))?;
            match response.status() {
                StatusCode::OK => {}
                StatusCode::NOT_FOUND => return Err(Failure::NoSuchVersion),
                StatusCode::INTERNAL_SERVER_ERROR => {
                    return Err(Failure::ServerError(about(&path, refusal(response).await)));
                }
                _ => return Err(other(refusal(response).await)),
            }
            let mut stream = Stream::new(parser);
            while let Some(frame) = response.frame().await {
                let frame = frame.map_err(|error| other(unreachable(&error)))?;
                let piece = frame.data_ref().map_or(&[][..], |piece| piece);
                stream.feed(piece).map_err(other)?;
            }
            stream.finish().map_err(other)
        };
        let outcome = tokio::time::timeout(timeout, whole).await;
        outcome.map_err(|_| other(timed_out(timeout)))?
    }

    async fn get(
        &self,
        path: &str,
        token: Option<&str>,
        connection: &mut JoinSet<()>,
    ) -> Result<Response<Incoming>, AnyError> {
        let host = match &self.url.place {
            Place::Socket(_) => "localhost".into(),
            network => network.to_string(),
        };
        let mut request = Request::get(path)
            .header(header::HOST, host)
            .header(header::ACCEPT, "application/json")
            .header(
                header::USER_AGENT,
                concat!("jobwatt/", env!("CARGO_PKG_VERSION")),
            );
        let user = self.user.clone().or_else(|| token::user(token?));
        for (name, value) in [
            ("X-SLURM-USER-TOKEN", token),
            ("X-SLURM-USER-NAME", user.as_deref()),
        ] {
            if let Some(value) = value {
                request = request.header(name, value);
            }
        }
        let (mut sender, driver) = http1::handshake(TokioIo::new(self.connect().await?)).await?;
        connection.spawn(async { _ = driver.await });
        Ok(sender
            .send_request(request.body(Empty::<Bytes>::new())?)
            .await?)
    }

    async fn connect(&self) -> Result<Box<dyn Transport>, AnyError> {
        match &self.url.place {
            Place::Socket(path) => Ok(Box::new(UnixStream::connect(path).await?)),
            Place::Network(origin) => {
                origin
                    .secure(origin.connect().await?, self.tls.clone())
                    .await
            }
        }
    }
}

fn unreachable(error: &(dyn Error + 'static)) -> Problem {
    let cause = net::causes(error);
    let remedy = match cause.contains("certificate") {
        _ if cause.contains(tls::SELF_SIGNED.0) => tls::SELF_SIGNED.1,
        true => {
            "Name its authority with --slurm.ca-file, and use the host name that its certificate has."
        }
        false => "Check that it runs there, and that --slurm.rest-url has the right scheme.",
    };
    Problem::new(cause, remedy)
}

/// A redirect is not followed, because the token would go with it.
async fn refusal(response: Response<Incoming>) -> Problem {
    let status = response.status();
    let page = Limited::new(response.into_body(), MAX_ERROR_PAGE)
        .collect()
        .await;
    let page = page.map(|page| page.to_bytes()).unwrap_or_default();
    let words = reported_in(&page).unwrap_or_else(|| fields::excerpt(&page));
    let remedy = match status.as_u16() {
        300..=399 => "Give the address that it redirects to.",
        401 | 403 | 511 => "Give a token that has not expired with --slurm.token-file.",
        _ => "Check that slurmctld runs, and that the token has not expired.",
    };
    Problem::new(format_args!("{status}, {words:?}"), remedy)
}
