//! The HTTP/1.1 client that asks slurmrestd, Prometheus, BMCs and running jobwatt exporters.
//!
//! Each request has its own connection, over TCP, TLS or a Unix socket, and one timeout that lasts
//! to the end of the response's body. Redirects are never followed, because credentials would go
//! with them. The client's errors hold no header and no body. A caller that quotes a body in a
//! message passes it through [`super::secret::hide`], which takes credentials out.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use humantime::format_duration;
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1;
use hyper::http::request;
use hyper::{HeaderMap, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::net::{TcpStream, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use super::connection::{self, AnyError, HttpOrigin, Transport};
use super::pin::ServerTrust;
use super::tls::{HandshakeFailure, TlsError, TlsFiles};

const USER_AGENT: &str = concat!("jobwatt/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServerAddress {
    Tcp(HttpOrigin),
    UnixSocket(PathBuf),
}

impl ServerAddress {
    pub fn is_https(&self) -> bool {
        matches!(self, Self::Tcp(origin) if origin.tls)
    }
}

impl fmt::Display for ServerAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(origin) => origin.fmt(f),
            Self::UnixSocket(path) => write!(f, "{path:?}"),
        }
    }
}

/// Why there is no whole response. The caller adds the advice to the user, since only it knows
/// which flags apply.
#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error("no answer within {}", format_duration(*.0))]
    TimedOut(Duration),
    #[error("its answer is over {} MiB", .max_bytes >> 20)]
    TooLarge { max_bytes: usize },
    /// The connection could not be made or was lost, or the server does not speak HTTP.
    #[error("{}", super::causes(&**.0))]
    Connection(AnyError),
}

impl HttpError {
    pub fn handshake_failure(&self) -> Option<HandshakeFailure> {
        match self {
            Self::Connection(error) => HandshakeFailure::find(&**error),
            Self::TimedOut(_) | Self::TooLarge { .. } => None,
        }
    }
}

/// Sends requests to one server.
pub struct HttpClient {
    server: ServerAddress,
    /// `None` unless the server's URL is HTTPS.
    tls: Option<Arc<ClientConfig>>,
    connect_timeout: Option<Duration>,
    has_title_case_headers: bool,
    /// Where to connect, in the place of whatever the server's name resolves to.
    known_address: Option<SocketAddr>,
    /// The name that the server's certificate must have, if it is not the host in the URL.
    certificate_name: Option<String>,
}

impl HttpClient {
    /// Reads `tls_files` if the server's URL is HTTPS. It does not connect yet.
    pub fn new(server: ServerAddress, tls_files: &TlsFiles) -> Result<Self, TlsError> {
        let tls = server.is_https().then(|| tls_files.client()).transpose()?;
        Ok(Self::with_tls(server, tls.map(Arc::new)))
    }

    /// Like [`Self::new`], for a server whose certificate may be pinned.
    pub fn trusting(origin: HttpOrigin, trust: &ServerTrust) -> Result<Self, TlsError> {
        let tls = origin.tls.then(|| trust.client()).transpose()?;
        Ok(Self::with_tls(
            ServerAddress::Tcp(origin),
            tls.map(Arc::new),
        ))
    }

    /// For one of many servers, whose clients share their TLS settings. `tls` must be given exactly
    /// if the server's URL is HTTPS.
    pub fn with_tls(server: ServerAddress, tls: Option<Arc<ClientConfig>>) -> Self {
        assert_eq!(server.is_https(), tls.is_some());
        Self {
            server,
            tls,
            known_address: None,
            certificate_name: None,
            connect_timeout: None,
            has_title_case_headers: false,
        }
    }

    /// Writes the names of headers as in `Content-Type`, for a server that may compare them by
    /// case, as small embedded ones do.
    pub fn with_title_case_headers(mut self) -> Self {
        self.has_title_case_headers = true;
        self
    }

    /// Gives up on making a TCP connection after `limit`, even if the request's timeout is longer.
    pub fn with_connect_timeout(mut self, limit: Duration) -> Self {
        self.connect_timeout = Some(limit);
        self
    }

    /// Spares the look-up of the server's name. `address` is an earlier [`HttpResponse::peer`].
    pub fn with_known_address(mut self, address: Option<SocketAddr>) -> Self {
        self.known_address = address;
        self
    }

    /// For a server that shares its certificate with others.
    pub fn with_certificate_name(mut self, name: Option<String>) -> Self {
        self.certificate_name = name;
        self
    }

    /// Whether the server accepts a connection. Nothing is sent, not even a TLS handshake.
    pub async fn is_listening(&self) -> bool {
        match &self.server {
            ServerAddress::Tcp(origin) => self.connect_tcp(origin).await.is_ok(),
            ServerAddress::UnixSocket(path) => UnixStream::connect(path).await.is_ok(),
        }
    }

    /// Returns once the response's headers have arrived, whatever its status. The URI of `request`
    /// is only a path, and `Host` and `User-Agent` are added here. `timeout` also covers reading
    /// the body.
    pub async fn send(
        &self,
        request: request::Builder,
        body: Bytes,
        timeout: Duration,
    ) -> Result<HttpResponse, HttpError> {
        let deadline = Instant::now() + timeout;
        let host = match &self.server {
            ServerAddress::Tcp(origin) => origin.to_string(),
            ServerAddress::UnixSocket(_) => "localhost".into(),
        };
        let request = (request.header(header::HOST, host)).header(header::USER_AGENT, USER_AGENT);
        let mut connection_task = JoinSet::new();
        let exchange = async {
            let request = request.body(Full::new(body))?;
            let (stream, peer) = self.connect().await?;
            let (mut sender, connection) = http1::Builder::new()
                .title_case_headers(self.has_title_case_headers)
                .handshake(TokioIo::new(stream))
                .await?;
            connection_task.spawn(async { _ = connection.await });
            Ok((sender.send_request(request).await?, peer))
        };
        let (response, peer) = (timeout_at(deadline, exchange).await)
            .map_err(|_| HttpError::TimedOut(timeout))?
            .map_err(HttpError::Connection)?;
        Ok(HttpResponse {
            response,
            peer,
            deadline,
            timeout,
            _connection_task: connection_task,
        })
    }

    async fn connect(&self) -> Result<(Box<dyn Transport>, Option<SocketAddr>), AnyError> {
        match &self.server {
            ServerAddress::UnixSocket(path) => {
                Ok((Box::new(UnixStream::connect(path).await?), None))
            }
            ServerAddress::Tcp(origin) => {
                let plain = self.connect_tcp(origin).await?;
                let peer = plain.peer_addr().ok();
                let stream = match (self.tls.clone(), &self.certificate_name) {
                    (Some(tls), Some(name)) => connection::secure(plain, tls, name).await,
                    (tls, _) => origin.secure(plain, tls).await,
                };
                Ok((stream?, peer))
            }
        }
    }

    async fn connect_tcp(&self, origin: &HttpOrigin) -> Result<TcpStream, AnyError> {
        let connecting = async {
            match self.known_address {
                Some(address) => connection::connect(address).await,
                None => origin.connect().await,
            }
        };
        let Some(limit) = self.connect_timeout else {
            return connecting.await;
        };
        (timeout(limit, connecting).await)
            .map_err(|_| format!("no connection within {}", format_duration(limit)))?
    }
}

/// A response whose body has yet to be read. Dropping the response closes its connection.
pub struct HttpResponse {
    response: Response<Incoming>,
    /// The address that answered, unless it was a Unix socket.
    pub peer: Option<SocketAddr>,
    deadline: Instant,
    /// The time from the start of the request to `deadline`, for messages.
    timeout: Duration,
    /// A `JoinSet` aborts its task when it is dropped.
    _connection_task: JoinSet<()>,
}

impl HttpResponse {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    /// Returns the next part of the body, which may be empty, or `None` at the body's end.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, HttpError> {
        // `timeout_at` alone would never end a body whose next part is always ready.
        let timed_out = HttpError::TimedOut(self.timeout);
        if Instant::now() >= self.deadline {
            return Err(timed_out);
        }
        let frame = timeout_at(self.deadline, self.response.frame()).await;
        let frame = frame.map_err(|_| timed_out)?.transpose();
        let frame = frame.map_err(|error| HttpError::Connection(error.into()))?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    /// Reads the body into memory, and stops as soon as it would pass `max_bytes`.
    pub async fn whole_body(mut self, max_bytes: usize) -> Result<Bytes, HttpError> {
        let mut body = Vec::new();
        while let Some(chunk) = self.next_chunk().await? {
            if body.len() + chunk.len() > max_bytes {
                return Err(HttpError::TooLarge { max_bytes });
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.into())
    }
}
