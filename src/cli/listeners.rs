//! The sockets to serve on: systemd's, or those of the flags.

use std::io::ErrorKind;
use std::net::TcpListener;

use anyhow::{Result, anyhow};
use listenfd::ListenFd;
use tracing::info;

use super::values::ListenAddress;

/// Connections wait their turn here during a flood. The kernel caps it at `net.core.somaxconn`.
const BACKLOG: i32 = 4096;

pub fn open(given: &[Option<ListenAddress>], default: &str) -> Result<Vec<TcpListener>> {
    let passed = from_systemd()?;
    if !passed.is_empty() {
        if !given.is_empty() {
            info!("systemd has passed sockets, so --web.listen-address is not used");
        }
        return Ok(passed);
    }
    let default = [Some(
        ListenAddress::parse(default).map_err(anyhow::Error::msg)?,
    )];
    let addresses = if given.is_empty() { &default } else { given };
    addresses.iter().flatten().map(bind).collect()
}

fn from_systemd() -> Result<Vec<TcpListener>> {
    let mut passed = ListenFd::from_env();
    let taken = (0..passed.len()).filter_map(|index| passed.take_tcp_listener(index).transpose());
    taken.collect::<Result<_, _>>().map_err(|error| {
        anyhow!("cannot use a socket from systemd: {error}. Give the socket unit TCP ports in ListenStream=")
    })
}

fn bind(address: &ListenAddress) -> Result<TcpListener> {
    let bound = address.candidates().and_then(|candidates| {
        let mut bound = Err(ErrorKind::AddrNotAvailable.into());
        for candidate in candidates {
            bound = TcpListener::bind(candidate);
            // Another family of addresses is no way around a taken port.
            if !bound
                .as_ref()
                .is_err_and(|e| e.kind() != ErrorKind::AddrInUse)
            {
                break;
            }
        }
        bound
    });
    let listening = bound.and_then(|listener| {
        rustix::net::listen(&listener, BACKLOG)?;
        Ok(listener)
    });
    listening.map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => "Stop the program that has the port, or choose another",
            _ => "Choose an address of this machine, with a port above 1023 unless you are root,",
        };
        anyhow!("cannot listen on {address}: {error}. {remedy} with --web.listen-address")
    })
}
