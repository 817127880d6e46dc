//! The sockets to serve on: systemd's, or those of the flags.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use listenfd::ListenFd;
use tracing::{info, warn};

use super::values::ListenAddress;
use crate::export::server::Server;

/// Connections wait their turn here during a flood. The kernel caps it at `net.core.somaxconn`.
const BACKLOG: i32 = 4096;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub enum Listener {
    Bound(TcpListener),
    /// The packaged socket unit's, which holds its port on every address. Only these are served.
    Narrowed(TcpListener, Vec<IpAddr>),
    /// Another program has the port. It is tried until that lets go.
    Taken(SocketAddr),
}

/// Where a role listens unless it is told otherwise.
#[derive(Clone, Copy)]
pub struct DefaultAddress {
    pub host: &'static str,
    pub port: u16,
    /// For a role that has jobs to account for, which no user may stop by taking the port first.
    pub outlasts_a_taken_port: bool,
}

pub fn open(given: &[Option<ListenAddress>], default: DefaultAddress) -> Result<Vec<Listener>> {
    let mut passed = from_systemd()?;
    let bind = |address| bind(address, default.outlasts_a_taken_port);
    if let [only] = &passed[..]
        && !given.is_empty()
        && is_as_packaged(only.local_addr()?, default.port)
    {
        let (held, others) = divide(given, default.port)?;
        let narrowed = Listener::Narrowed(passed.remove(0), held);
        let others = others.into_iter().map(bind);
        return [Ok(narrowed)].into_iter().chain(others).collect();
    }
    if !passed.is_empty() {
        if !given.is_empty() {
            info!("systemd has passed sockets, so --web.listen-address is not used");
        }
        return Ok(passed.into_iter().map(Listener::Bound).collect());
    }
    let default = ListenAddress::parse(&format!("{}:{}", default.host, default.port));
    let default = [Some(default.map_err(anyhow::Error::msg)?)];
    let addresses = if given.is_empty() { &default } else { given };
    addresses.iter().flatten().map(bind).collect()
}

/// Such a socket is there whether or not the site has thought of it, so the flag wins over it.
fn is_as_packaged(socket: SocketAddr, default_port: u16) -> bool {
    socket.ip().is_unspecified() && socket.port() == default_port
}

/// The addresses at a port that systemd holds, which cannot be bound beside it, and the others.
fn divide(
    given: &[Option<ListenAddress>],
    held_port: u16,
) -> Result<(Vec<IpAddr>, Vec<&ListenAddress>)> {
    let (mut held, mut others) = (Vec::new(), Vec::new());
    for address in given.iter().flatten() {
        let candidates = address.candidates().map_err(|e| refusal(address, &e))?;
        match candidates.iter().any(|one| one.port() == held_port) {
            true => held.extend(candidates.iter().map(SocketAddr::ip)),
            false => others.push(address),
        }
    }
    Ok((held, others))
}

fn from_systemd() -> Result<Vec<TcpListener>> {
    let mut passed = ListenFd::from_env();
    let taken = (0..passed.len()).filter_map(|index| passed.take_tcp_listener(index).transpose());
    taken.collect::<Result<_, _>>().map_err(|error| {
        anyhow!("cannot use a socket from systemd: {error}. Give the socket unit TCP ports in ListenStream=")
    })
}

fn bind(address: &ListenAddress, outlasts_a_taken_port: bool) -> Result<Listener> {
    let mut last = ErrorKind::AddrNotAvailable.into();
    for candidate in address.candidates().map_err(|e| refusal(address, &e))? {
        last = match listen(candidate) {
            Ok(listener) => return Ok(Listener::Bound(listener)),
            Err(error) => error,
        };
        // Another family of addresses is no way around a taken port.
        if last.kind() == ErrorKind::AddrInUse {
            // No user can take a lower port, and the right to bind one is about to be given up.
            if outlasts_a_taken_port && candidate.port() > 1023 {
                let refusal = refusal(address, &last);
                warn!("{refusal}. Meanwhile jobs are accounted for, and the port is tried again.");
                return Ok(Listener::Taken(candidate));
            }
            break;
        }
    }
    Err(refusal(address, &last))
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    rustix::net::listen(&listener, BACKLOG)?;
    Ok(listener)
}

fn refusal(address: &ListenAddress, error: &io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        ErrorKind::AddrInUse => "Stop the program that has the port, or choose another",
        _ => "Choose an address of this machine, with a port above 1023 unless you are root,",
    };
    anyhow!("cannot listen on {address}: {error}. {remedy} with --web.listen-address")
}

impl Listener {
    pub fn serves_anybody(&self) -> bool {
        !matches!(self, Self::Narrowed(_, addresses) if addresses.is_empty())
    }

    /// Goes on in a task of its own.
    pub fn serve(self, server: Arc<Server>, scheme: &'static str) -> io::Result<()> {
        let (socket, only) = match self {
            Self::Bound(socket) => (socket, None),
            Self::Narrowed(socket, addresses) => (socket, Some(addresses)),
            Self::Taken(address) => {
                tokio::spawn(async move {
                    let serve = |socket| Self::Bound(socket).serve(server.clone(), scheme);
                    while listen(address).and_then(serve).is_err() {
                        tokio::time::sleep(RETRY_INTERVAL).await;
                    }
                });
                return Ok(());
            }
        };
        socket.set_nonblocking(true)?;
        let bound = socket.local_addr()?;
        for &address in only.as_deref().unwrap_or(&[bound.ip()]) {
            info!(
                "jobwatt {} is listening on {scheme}://{}/",
                env!("CARGO_PKG_VERSION"),
                SocketAddr::new(address, bound.port())
            );
        }
        tokio::spawn(server.serve(socket.try_into()?, only));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flag_wins_over_the_packaged_socket_but_not_over_one_that_the_site_has_changed() {
        let is_packaged = |socket: &str| is_as_packaged(socket.parse().unwrap(), 10306);
        assert!(is_packaged("[::]:10306") && is_packaged("0.0.0.0:10306"));
        assert!(!is_packaged("[::]:9306") && !is_packaged("127.0.0.1:10306"));

        let given = ["127.0.0.1:10306", "none", ":9306", "[::1]:10306"];
        let given = given.map(|address| ListenAddress::or_none(address).unwrap());
        let (held, others) = divide(&given, 10306).unwrap();
        assert_eq!(format!("{held:?}"), "[127.0.0.1, ::1]");
        assert_eq!(others, [given[2].as_ref().unwrap()]);
    }
}
