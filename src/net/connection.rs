//! Opens a TCP connection, with or without TLS, to the server that an HTTP or HTTPS URL names.

use std::error::Error;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use hyper::Uri;
use hyper_util::client::legacy::connect::{Connected, Connection};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, ToSocketAddrs};
use tokio_rustls::TlsConnector;

pub type AnyError = Box<dyn Error + Send + Sync>;

/// A stream that HTTP can run over: TCP, TLS or a Unix socket.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

impl Connection for Box<dyn Transport> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

pub async fn connect(address: impl ToSocketAddrs) -> Result<TcpStream, AnyError> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Starts TLS with a server whose certificate must be for `name`.
pub async fn secure(
    plain: TcpStream,
    config: Arc<ClientConfig>,
    name: &str,
) -> Result<Box<dyn Transport>, AnyError> {
    let name = ServerName::try_from(name.to_owned())?;
    Ok(Box::new(
        TlsConnector::from(config).connect(name, plain).await?,
    ))
}

/// The scheme, host and port of a URL. It is displayed as `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpOrigin {
    /// A name or an IP address. An IPv6 address keeps its brackets.
    host: String,
    port: u16,
    /// Whether the scheme is `https`.
    pub tls: bool,
}

impl HttpOrigin {
    /// Splits a URL into its origin and its path. Returns `None` unless the text is an HTTP or
    /// HTTPS URL with no user, query or fragment.
    pub fn parse(text: &str) -> Option<(Self, String)> {
        let uri: Uri = text
            .parse()
            .ok()
            .filter(|_| !text.contains(['@', '?', '#']))?;
        let (tls, default_port) = match uri.scheme_str()? {
            "http" => (false, 80),
            "https" => (true, 443),
            _ => return None,
        };
        let is_host = |host: &str| match host.strip_prefix('[') {
            Some(rest) => rest
                .strip_suffix(']')
                .is_some_and(|address| address.parse::<Ipv6Addr>().is_ok()),
            None => {
                !host.is_empty()
                    && host
                        .bytes()
                        .all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
            }
        };
        let authority = uri.authority().filter(|found| is_host(found.host()))?;
        let port = match authority.as_str() == authority.host() {
            true => default_port,
            false => authority.port_u16().filter(|&port| port != 0)?,
        };
        let host = authority.host().into();
        Some((Self { host, port, tls }, uri.path().into()))
    }

    /// The origin as a URL, with its port.
    pub fn url(&self) -> String {
        format!("{}://{self}", if self.tls { "https" } else { "http" })
    }

    /// Whether the host is this machine, going by the URL alone.
    pub fn is_loopback(&self) -> bool {
        let address = self.bare_host().parse::<IpAddr>();
        address.is_ok_and(|address| address.is_loopback()) || self.host == "localhost"
    }

    pub async fn connect(&self) -> Result<TcpStream, AnyError> {
        connect((self.bare_host(), self.port)).await
    }

    /// Starts TLS on a connection. If `config` is `None`, the connection stays unencrypted.
    pub async fn secure(
        &self,
        plain: TcpStream,
        config: Option<Arc<ClientConfig>>,
    ) -> Result<Box<dyn Transport>, AnyError> {
        let Some(config) = config else {
            return Ok(Box::new(plain));
        };
        secure(plain, config, self.bare_host()).await
    }

    /// The host without the brackets of an IPv6 address.
    fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }
}

impl fmt::Display for HttpOrigin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
