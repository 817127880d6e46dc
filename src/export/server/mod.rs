//! The HTTP/1.1 server: accepts connections, starts TLS if it is configured, and answers each path
//! as its `Routes` say.
//!
//! Any user of a compute node can connect, so every wait and buffer here has a limit. At the limit
//! on open connections, `limiter` closes (*evicts*) one to make room for a new one, so idle clients
//! cannot block a scrape.

mod handshake;
mod limiter;
pub mod passwords;
pub mod rate_limiter;
mod responder;

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::routes::Routes;
use super::web_config::WebConfigUpdates;
use crate::net::Transport;
use handshake::HandshakeLog;
use limiter::{ConnectionLimiter, ConnectionPermit};
pub use responder::REFUSAL_DELAY;
use responder::{ConnectionState, Responder};

/// The time allowed for a TLS handshake and for a request's headers, and so also how long an idle
/// connection is kept. No usual scrape interval is 8 s, so a scrape does not race with the closing.
const HEADER_TIMEOUT: Duration = Duration::from_secs(8);
const MAX_HEADER_BYTES: usize = 32 << 10;
/// Every connection is closed after this long, which frees one whose client has stopped reading.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(600);

pub struct Server {
    responder: Responder,
    web_config: WebConfigUpdates,
    limiter: Arc<ConnectionLimiter>,
    handshake_log: HandshakeLog,
}

impl Server {
    /// `web_config` has the latest settings of `--web.config.file`. Without it, the server speaks
    /// plain HTTP and asks for no password.
    pub fn new(routes: Box<dyn Routes>, web_config: Option<WebConfigUpdates>) -> Arc<Self> {
        Arc::new(Self {
            // The demo serves simulated nodes on this port too, and each needs a connection.
            limiter: ConnectionLimiter::with_extra_connections(routes.hosted_nodes()).into(),
            responder: Responder::new(routes),
            web_config: web_config.unwrap_or_else(|| watch::channel(Arc::default()).1),
            handshake_log: HandshakeLog::new(),
        })
    }

    /// Accepts connections for ever. If `local_addresses` is given, a connection to any other
    /// address of this machine is closed without an answer.
    pub async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        local_addresses: Option<Vec<IpAddr>>,
    ) {
        loop {
            let Ok((mut stream, peer)) = listener.accept().await else {
                // The likely cause is a lack of descriptors, which an immediate retry would not
                // mend.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            if (local_addresses.as_ref()).is_some_and(|allowed| !is_to_any(&stream, allowed)) {
                continue;
            }
            let permit = loop {
                match self.limiter.admit(peer.ip(), Instant::now()) {
                    Some(permit) => break Arc::new(permit),
                    None => sleep(Duration::from_millis(5)).await,
                }
            };
            let server = self.clone();
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    () = permit.evicted() => {}
                    () = server.serve_connection(&mut stream, peer, permit.clone()) => return,
                }
                // Reset the connection, or the kernel would keep the data that the client has not
                // read.
                _ = stream.set_zero_linger();
            });
            // Let a connection that was evicted for this one close before the next is accepted.
            tokio::task::yield_now().await;
        }
    }

    /// Answers one connection's requests. The connection is closed when the web configuration
    /// changes, so that the client must meet the new one.
    async fn serve_connection(
        &self,
        plain: &mut TcpStream,
        peer: SocketAddr,
        permit: Arc<ConnectionPermit>,
    ) {
        _ = plain.set_nodelay(true);
        let Ok(local) = plain.local_addr() else {
            return;
        };
        let mut config_updates = self.web_config.clone();
        let config = config_updates.borrow_and_update().clone();
        let (stream, has_certificate): (Box<dyn Transport + '_>, _) = match config.tls.clone() {
            None => (Box::new(plain), false),
            Some(tls) => {
                // The box keeps the handshake's buffers out of the task of a plain connection.
                let handshake = Box::pin(handshake::accept(plain, tls, &permit));
                match timeout(HEADER_TIMEOUT, handshake).await {
                    Ok(Ok(secured)) => secured,
                    Ok(Err(error)) => return self.handshake_log.log_failure(peer, &error),
                    Err(_) => return,
                }
            }
        };
        let state = &ConnectionState {
            permit,
            config,
            has_had_request: false.into(),
            has_certificate,
            local,
        };
        let service = service_fn(|request| async move {
            let (head, _) = request.into_parts();
            Ok::<_, Infallible>(self.responder.respond(&head, state).await)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES)
            // Without vectored writes, hyper may copy a response to a buffer of its own, which the
            // limiter could not count toward the memory that responses may take.
            .writev(true)
            .half_close(true);
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            _ = connection.as_mut() => return,
            Ok(()) = config_updates.changed() => {}
            () = sleep(CONNECTION_LIFETIME) => {}
        }
        connection.as_mut().graceful_shutdown();
        _ = timeout(HEADER_TIMEOUT, connection).await;
    }
}

/// Whether the client has connected to one of these addresses of this machine.
fn is_to_any(stream: &TcpStream, addresses: &[IpAddr]) -> bool {
    let Ok(local) = stream.local_addr().map(|local| local.ip().to_canonical()) else {
        return false;
    };
    // The wildcard `::` covers IPv4 too, but `0.0.0.0` does not cover IPv6.
    let is_matching_wildcard =
        |address: &IpAddr| address.is_unspecified() && (address.is_ipv6() || local.is_ipv4());
    (addresses.iter())
        .any(|address| address.to_canonical() == local || is_matching_wildcard(address))
}
