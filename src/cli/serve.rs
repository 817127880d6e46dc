//! Running an exporter until it is told to stop.

use std::future::pending;

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use super::common::CommonFlags;
use super::listeners::{DefaultAddress, Listener};
use super::privileges::Needs;
use super::{listeners, systemd};
use crate::export::otlp::Pushes;
use crate::export::routes::{NodeRoutes, Routes};
use crate::export::server::Server;
use crate::export::web_config::{Configs, WebConfigFile};
use crate::metrics::Selection;
use crate::sampler::privacy::Privacy;
use crate::sampler::{Sampler, Setup};

pub const NODE_PORT: u16 = 10306;
pub const CLUSTER_PORT: u16 = 10307;

/// A role that has been started.
pub struct Running {
    pub routes: Box<dyn Routes>,
    pub sampler: Option<Sampler>,
}

impl Running {
    pub fn node(
        setup: Setup,
        selection: Selection,
        privacy: Privacy,
        pushes: &mut Pushes,
    ) -> Result<Self> {
        let latest = pushes.add(&setup.info.name);
        let sampler = Sampler::start(setup, latest.clone()).context("cannot start the sampler")?;
        Ok(Self {
            routes: Box::new(NodeRoutes {
                latest,
                selection,
                privacy,
            }),
            sampler: Some(sampler),
        })
    }
}

/// `start` runs after the flags and ports have proved good, so that a wrong one touches no state.
pub fn serve(
    flags: &CommonFlags,
    default_address: DefaultAddress,
    needs: Needs,
    start: impl FnOnce(Selection, Privacy, &mut Pushes) -> Result<Running>,
) -> Result<()> {
    let selection = Selection::new(&flags.excluded, flags.cluster_name())?;
    let otlp = flags.otlp.settings()?;
    let collector = otlp.as_ref().map(|otlp| otlp.endpoint.to_string());
    let web = flags
        .web_config
        .as_deref()
        .map(WebConfigFile::open)
        .transpose()?;
    let listeners = listeners::open(&flags.listen, default_address)?;
    let is_served = listeners.iter().any(Listener::serves_anybody);
    ensure!(
        collector.is_some() || is_served,
        "with --web.listen-address=none, nothing would be published. Give --otlp.endpoint too"
    );
    let pushes_with_files =
        (otlp.iter()).any(|otlp| otlp.tls.authority.is_some() || otlp.tls.identity.is_some());
    needs
        .and_reading(web.is_some() || pushes_with_files)
        .drop_the_rest();

    let privacy = match is_served && !flags.allow_anonymous {
        true => Privacy::enforced(
            web.as_ref()
                .is_some_and(|web| web.config().can_authenticate()),
        ),
        false => Privacy::default(),
    };
    if is_served && flags.allow_anonymous {
        info!("--web.allow-anonymous is given, so Slurm's PrivateData is not followed");
    }
    let configs = web.map(follow).transpose()?;
    let has_tls = configs.as_ref().is_some_and(|c| c.borrow().tls.is_some());
    let scheme = if has_tls { "https" } else { "http" };
    let mut pushes = Pushes::new(otlp, selection.clone());

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let sampler = runtime.block_on(async {
        let Running { routes, sampler } = start(selection, privacy, &mut pushes)?;
        pushes.start().context("cannot start pushing")?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;

        // Hooks that renew certificates send it, and the files are followed anyway.
        let _hangups = configs
            .as_ref()
            .map(|_| signal(SignalKind::hangup()))
            .transpose()?;

        let server = Server::new(routes, configs);
        for listener in listeners {
            listener.serve(server.clone(), scheme)?;
        }
        if let Some(collector) = collector {
            info!(
                "jobwatt {} is pushing to {collector}",
                env!("CARGO_PKG_VERSION")
            );
        }
        let report = async {
            systemd::report(sampler.as_ref()).await;
            pending::<()>().await;
        };
        tokio::select! {
            () = report => {}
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

fn follow(file: WebConfigFile) -> Result<Configs> {
    let configs = file.follow().context("cannot follow --web.config.file")?;
    match &configs.borrow().guards()[..] {
        [] => {
            warn!("--web.config.file asks for neither TLS nor a password, so anybody can connect")
        }
        guards => info!("clients need {}", guards.join(" and ")),
    }
    Ok(configs)
}
