//! Running an exporter until it is told to stop.

use std::io::ErrorKind;
use std::net::TcpListener;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use super::common::CommonFlags;
use super::values::ListenAddress;
use crate::export::otlp::Pushes;
use crate::export::routes::{NodeRoutes, Routes};
use crate::export::server::Server;
use crate::metrics::Selection;
use crate::sampler::{Sampler, Setup};

pub const NODE_PORT: u16 = 10306;
pub const CLUSTER_PORT: u16 = 10307;

/// A role that has been started.
pub struct Running {
    pub routes: Box<dyn Routes>,
    pub sampler: Option<Sampler>,
}

impl Running {
    pub fn node(setup: Setup, selection: Selection, pushes: &mut Pushes) -> Result<Self> {
        let latest = pushes.add(&setup.info.name);
        let sampler = Sampler::start(setup, latest.clone()).context("cannot start the sampler")?;
        Ok(Self {
            routes: Box::new(NodeRoutes { latest, selection }),
            sampler: Some(sampler),
        })
    }
}

/// `start` runs after the flags and ports have proved good, so that a wrong one touches no state.
pub fn serve(
    flags: &CommonFlags,
    (default_host, default_port): (&str, u16),
    start: impl FnOnce(Selection, &mut Pushes) -> Result<Running>,
) -> Result<()> {
    let selection = Selection::new(&flags.excluded, flags.cluster_name())?;
    let otlp = flags.otlp.settings()?;
    let collector = otlp.as_ref().map(|otlp| otlp.endpoint.to_string());
    let default = ListenAddress::parse(&format!("{default_host}:{default_port}"));
    let default = [Some(default.map_err(anyhow::Error::msg)?)];
    let addresses = if flags.listen.is_empty() {
        &default[..]
    } else {
        &flags.listen
    };
    let listeners: Vec<_> = addresses
        .iter()
        .flatten()
        .map(bind)
        .collect::<Result<_>>()?;
    ensure!(
        collector.is_some() || !listeners.is_empty(),
        "with --web.listen-address=none, nothing would be published. Give --otlp.endpoint too"
    );
    let mut pushes = Pushes::new(otlp, selection.clone());

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let sampler = runtime.block_on(async {
        let Running { routes, sampler } = start(selection, &mut pushes)?;
        pushes.start().context("cannot start pushing")?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;

        let server = Server::new(routes);
        for listener in listeners {
            listener.set_nonblocking(true)?;
            info!(
                "jobwatt {} is listening on http://{}/",
                env!("CARGO_PKG_VERSION"),
                listener.local_addr()?
            );
            tokio::spawn(server.clone().serve(listener.try_into()?));
        }
        if let Some(collector) = collector {
            info!(
                "jobwatt {} is pushing to {collector}",
                env!("CARGO_PKG_VERSION")
            );
        }
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        anyhow::Ok(sampler)
    })?;
    if let Some(sampler) = sampler {
        sampler.stop();
    }
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    pushes.stop();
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
