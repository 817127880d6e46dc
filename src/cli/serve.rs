//! Running an exporter until it is told to stop.

use std::io::ErrorKind;
use std::net::TcpListener;

use anyhow::{Context, Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use super::flags::Flags;
use super::values::ListenAddress;
use crate::export::server::Server;
use crate::metrics::Selection;
use crate::sampler::{Sampler, Setup};

const DEFAULT_PORT: u16 = 10306;

/// `set_up` runs after the flags and ports have proved good, so that a wrong one touches no state.
pub fn serve(
    flags: &Flags,
    default_host: &str,
    set_up: impl FnOnce() -> Result<Setup>,
) -> Result<()> {
    let selection = Selection::new(&flags.excluded, flags.cluster_name())?;
    let default = ListenAddress::parse(&format!("{default_host}:{DEFAULT_PORT}"));
    let default = [default.map_err(anyhow::Error::msg)?];
    let addresses = if flags.listen.is_empty() {
        &default[..]
    } else {
        &flags.listen
    };
    let listeners: Vec<_> = addresses.iter().map(bind).collect::<Result<_>>()?;
    let setup = set_up()?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let sampler = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let sampler = Sampler::start(setup).context("cannot start the sampler")?;
        let server = Server::new(sampler.latest(), selection);
        for listener in listeners {
            listener.set_nonblocking(true)?;
            info!(
                "jobwatt {} is listening on http://{}/",
                env!("CARGO_PKG_VERSION"),
                listener.local_addr()?
            );
            tokio::spawn(server.clone().serve(listener.try_into()?));
        }
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        anyhow::Ok(sampler)
    })?;
    sampler.stop();
    info!("stopped");
    Ok(())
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
    bound.map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => "Stop the program that has the port, or choose another",
            _ => "Choose an address of this machine, with a port above 1023 unless you are root,",
        };
        anyhow!("cannot listen on {address}: {error}. {remedy} with --web.listen-address")
    })
}
