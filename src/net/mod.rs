//! What jobwatt's clients and its server share.

pub mod file;
pub mod secret;
pub mod tls;

use std::error::Error;
use std::fmt;
use std::net::Ipv6Addr;
use std::sync::Arc;

use hyper::Uri;
use hyper_util::client::legacy::connect::{Connected, Connection};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

pub type AnyError = Box<dyn Error + Send + Sync>;

pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

impl Connection for Box<dyn Transport> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

/// Where a server is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// An IPv6 address has its brackets.
    host: String,
    port: u16,
    pub tls: bool,
}

impl Origin {
    /// Splits an HTTP or HTTPS URL that has no user, query or fragment. The rest is its path.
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

    pub async fn connect(&self) -> Result<TcpStream, AnyError> {
        let stream = TcpStream::connect((self.bare_host(), self.port)).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    /// Without a configuration it stays plain.
    pub async fn secure(
        &self,
        plain: TcpStream,
        config: Option<Arc<ClientConfig>>,
    ) -> Result<Box<dyn Transport>, AnyError> {
        let Some(config) = config else {
            return Ok(Box::new(plain));
        };
        let name = ServerName::try_from(self.bare_host().to_owned())?;
        Ok(Box::new(
            TlsConnector::from(config).connect(name, plain).await?,
        ))
    }

    fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// An error and all that led to it.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}
