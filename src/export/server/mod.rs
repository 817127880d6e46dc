//! Accepting HTTP connections, on machines where anybody may open them.

mod answer;
pub mod passwords;
mod seats;

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use rustls::server::Acceptor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::LazyConfigAcceptor;
use tracing::warn;

use super::routes::Routes;
use super::web_config::Configs;
use crate::net::Transport;
use answer::{Answers, Visit};
use seats::{Seat, Seats};

/// Also for a handshake, and how long an idle connection is kept. It is no usual scrape interval,
/// so the two never race.
const HEADER_TIMEOUT: Duration = Duration::from_secs(8);
const MAX_HEADER_BYTES: usize = 32 << 10;
const MAX_TLS_BUFFER: usize = 16 << 10;
/// Ends a connection whose client has stopped reading.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(600);
/// How long a client that has said hello is safe from newcomers.
const HANDSHAKE_GRACE: Duration = Duration::from_millis(250);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(600);
const NOT_TLS: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: 14\r\n\r\nUse https://.\n";

/// By what rustls says of a client's certificate.
const REMEDIES: [(&str, &str); 3] = [
    (
        "UnsupportedCertVersion",
        "Its certificate is of version 1. Make it again with an extension, such as subjectAltName.",
    ),
    (
        "CaUsedAsEndEntity",
        "Its certificate is an authority's. Make it again with basicConstraints=CA:FALSE.",
    ),
    (
        "NotValidForName",
        "Its certificate has none of the names in client_allowed_sans.",
    ),
];

pub struct Server {
    answers: Answers,
    configs: Configs,
    seats: Arc<Seats>,
    last_complaint: Mutex<Option<Instant>>,
}

impl Server {
    /// Without `configs`, it serves plain HTTP to all.
    pub fn new(routes: Box<dyn Routes>, configs: Option<Configs>) -> Arc<Self> {
        Arc::new(Self {
            seats: Seats::with_extra(routes.hosted()).into(),
            answers: Answers::new(routes),
            configs: configs.unwrap_or_else(|| watch::channel(Arc::default()).1),
            last_complaint: Mutex::default(),
        })
    }

    /// With `only`, connections to the listener's other addresses are closed unanswered.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, only: Option<Vec<IpAddr>>) {
        loop {
            let Ok((mut stream, peer)) = listener.accept().await else {
                // Out of descriptors, most likely, which trying again at once would not mend.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            if only.as_ref().is_some_and(|only| !is_to_any(&stream, only)) {
                continue;
            }
            let seat = loop {
                match self.seats.take(peer.ip(), Instant::now()) {
                    Some(seat) => break Arc::new(seat),
                    None => sleep(Duration::from_millis(5)).await,
                }
            };
            let server = self.clone();
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    () = seat.lost() => {}
                    () = server.converse(&mut stream, peer, seat.clone()) => return,
                }
                // Or the kernel would go on holding what the client has not read.
                _ = stream.set_zero_linger();
            });
            // The connection that gave way closes before another is accepted.
            tokio::task::yield_now().await;
        }
    }

    async fn converse(&self, plain: &mut TcpStream, peer: SocketAddr, seat: Arc<Seat>) {
        _ = plain.set_nodelay(true);
        let mut configs = self.configs.clone();
        let config = configs.borrow_and_update().clone();
        let (stream, has_certificate): (Box<dyn Transport + '_>, _) = match config.tls.clone() {
            None => (Box::new(plain), false),
            // Boxed, so that a plain connection does not carry its buffers.
            Some(tls) => {
                match timeout(HEADER_TIMEOUT, Box::pin(handshake(plain, tls, &seat))).await {
                    Ok(Ok(secured)) => secured,
                    Ok(Err(error)) => return self.complain(peer, &error),
                    Err(_) => return,
                }
            }
        };
        let visit = &Visit {
            seat,
            config,
            was_answered: false.into(),
            has_certificate,
        };
        let service = service_fn(|request| async move {
            Ok::<_, Infallible>(self.answers.to(&request.into_parts().0, visit).await)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES)
            // Otherwise it may copy an answer, where nothing counts it.
            .writev(true)
            .half_close(true);
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            _ = connection.as_mut() => return,
            Ok(()) = configs.changed() => {}
            () = sleep(CONNECTION_LIFETIME) => {}
        }
        connection.as_mut().graceful_shutdown();
        _ = timeout(HEADER_TIMEOUT, connection).await;
    }

    /// Seldom, since anybody can cause it.
    fn complain(&self, peer: SocketAddr, error: &io::Error) {
        let mut last = self
            .last_complaint
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let is_refusal = error.kind() == io::ErrorKind::InvalidData;
        if is_refusal && last.is_none_or(|last| last.elapsed() >= COMPLAINT_INTERVAL) {
            *last = Some(Instant::now());
            let cause = error.to_string();
            let known = REMEDIES.iter().find(|(sign, _)| cause.contains(sign));
            warn!(
                "a TLS handshake with {} failed: {cause}. {} Others are not logged for 10 minutes.",
                peer.ip().to_canonical(),
                known.map_or("If that is a scraper, compare its scheme and tls_config with the web configuration.", |(_, remedy)| remedy)
            );
        }
    }
}

fn is_to_any(stream: &TcpStream, addresses: &[IpAddr]) -> bool {
    let Ok(local) = stream.local_addr().map(|local| local.ip().to_canonical()) else {
        return false;
    };
    // IPv6's wildcard takes IPv4 too.
    let is_wildcard_for_it =
        |address: &IpAddr| address.is_unspecified() && (address.is_ipv6() || local.is_ipv4());
    (addresses.iter()).any(|address| address.to_canonical() == local || is_wildcard_for_it(address))
}

/// Also says whether the client showed a certificate.
async fn handshake<'a>(
    plain: &'a mut TcpStream,
    config: Arc<ServerConfig>,
    seat: &Seat,
) -> io::Result<(Box<dyn Transport + 'a>, bool)> {
    let mut first = [0];
    plain.peek(&mut first).await?;
    if first[0].is_ascii_uppercase() {
        // Closing with the request unread would reset the connection, and lose the answer.
        _ = plain.read(&mut vec![0; MAX_HEADER_BYTES]).await?;
        plain.write_all(NOT_TLS).await?;
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "it sent plain HTTP",
        ));
    }
    let hello = LazyConfigAcceptor::new(Acceptor::default(), plain).await?;
    seat.grant(HANDSHAKE_GRACE);
    let limit = |connection: &mut rustls::ServerConnection| {
        connection.set_buffer_limit(Some(MAX_TLS_BUFFER))
    };
    let stream = hello.into_stream_with(config, limit).await?;
    let has_certificate = stream.get_ref().1.peer_certificates().is_some();
    Ok((Box::new(stream), has_certificate))
}
