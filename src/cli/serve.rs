//! Runs an exporter until SIGTERM or SIGINT, in any *role*: the node role measures a compute node,
//! the cluster role polls Slurm's controller, and the demo simulates either.
//!
//! In order, it checks the flags, binds the ports, drops privileges, starts the role, and serves
//! HTTP and pushes over OTLP. No thread may be started before privileges are dropped. At the end a
//! node waits for the cluster role to ask for its journal. It then stops the sampler, the thread
//! that measures the node, and only then the pushes, so that the last push has the last sample.
//! Meanwhile it serves the journal's last entries.

use std::future::pending;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use super::exporter_flags::ExporterFlags;
use super::listeners::{DefaultAddress, ServerSocket};
use super::privileges::NeededPrivileges;
use super::{listeners, systemd};
use crate::export::journal::JournalRoute;
use crate::export::otlp::OtlpPushers;
use crate::export::routes::{NodeRoutes, RouteInputs, Routes};
use crate::export::server::Server;
use crate::export::web_config::{WebConfigFile, WebConfigUpdates};
use crate::metrics::MetricSelection;
use crate::sampler::privacy::PrivacyPolicy;
use crate::sampler::{Sampler, SamplerSetup, SnapshotPublisher};
use crate::store::Store;

/// A role that has been started.
pub struct StartedRole {
    pub routes: Box<dyn Routes>,
    /// `None` for a role that samples no node.
    pub sampler: Option<Sampler>,
}

impl StartedRole {
    /// Starts sampling a node. `selection` says which metrics are published, and `privacy` what is
    /// hidden from unauthenticated clients.
    pub fn node(
        setup: SamplerSetup,
        selection: MetricSelection,
        privacy: PrivacyPolicy,
        pushes: &mut OtlpPushers,
    ) -> Result<Self> {
        let mut publisher = SnapshotPublisher::default();
        let inputs = RouteInputs {
            latest: publisher.latest(),
            push_status: pushes.add(&setup.info.name, &mut publisher),
        };
        let journal = setup.store.as_ref().and_then(Store::journal).cloned();
        let sampler = Sampler::start(setup, publisher).context("cannot start the sampler")?;
        Ok(Self {
            routes: Box::new(NodeRoutes {
                inputs,
                selection,
                privacy,
                journal: journal.map(JournalRoute::new),
            }),
            sampler: Some(sampler),
        })
    }
}

/// `start` starts the role. It is called only after the flags have been checked and the ports
/// bound, so that a wrong flag leaves the saved counters in `--state.dir` untouched.
pub fn serve(
    flags: &ExporterFlags,
    default_address: DefaultAddress,
    needs: NeededPrivileges,
    start: impl FnOnce(MetricSelection, PrivacyPolicy, &mut OtlpPushers) -> Result<StartedRole>,
) -> Result<()> {
    let selection = MetricSelection::new(&flags.excluded, flags.cluster_name())?;
    let otlp = flags.otlp.settings()?;
    let collector = otlp.as_ref().map(|otlp| otlp.endpoint.to_string());
    let web = flags
        .web_config
        .as_deref()
        .map(WebConfigFile::open)
        .transpose()?;
    let listeners = listeners::open(&flags.listen, default_address)?;
    let is_served = listeners.iter().any(ServerSocket::serves_anybody);
    ensure!(
        collector.is_some() || is_served,
        "with --web.listen-address=none, nothing would be published. Give --otlp.endpoint too"
    );
    let otlp_has_tls_files =
        (otlp.iter()).any(|otlp| otlp.tls.authority.is_some() || otlp.tls.identity.is_some());
    // Certificates are read again when they are renewed, and may then have another owner.
    needs
        .and_read_any_file(web.is_some() || otlp_has_tls_files)
        .drop_all_others();

    // The policy hides from unauthenticated clients what Slurm's `PrivateData` hides. The default
    // policy hides nothing.
    let privacy = match is_served && !flags.allow_anonymous {
        true => PrivacyPolicy::enforced(
            web.as_ref()
                .is_some_and(|web| web.config().can_authenticate()),
        ),
        false => PrivacyPolicy::default(),
    };
    if is_served && flags.allow_anonymous {
        info!("--web.allow-anonymous is given, so Slurm's PrivateData is not followed");
    }
    let web_configs = web.map(reload_on_change).transpose()?;
    let has_tls = web_configs
        .as_ref()
        .is_some_and(|c| c.borrow().tls.is_some());
    let scheme = if has_tls { "https" } else { "http" };
    let mut pushes = OtlpPushers::new(otlp, selection.clone());

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let mut sampler = None;
    let served = runtime.block_on(async {
        let role = start(selection, privacy, &mut pushes)?;
        sampler = role.sampler;
        pushes.start().context("cannot start pushing")?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;

        // With `--web.config.file`, SIGHUP is ignored. Hooks that renew certificates send it, but
        // changed files are reloaded without it.
        let _hangups = web_configs
            .as_ref()
            .map(|_| signal(SignalKind::hangup()))
            .transpose()?;

        let journal = role
            .routes
            .journal_at("/journal")
            .and_then(|node| node.journal.clone());
        let server = Server::new(role.routes, web_configs);
        for listener in listeners {
            listener.serve(server.clone(), scheme)?;
        }
        if let Some(collector) = collector {
            info!(
                "jobwatt {} is pushing to {collector}",
                env!("CARGO_PKG_VERSION")
            );
        }
        let notify_systemd = async {
            systemd::notify_while_healthy(sampler.as_ref()).await;
            pending::<()>().await;
        };
        tokio::select! {
            () = notify_systemd => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        let (stop, mut journal) = (Instant::now(), journal);
        if let Some(route) = journal.clone() {
            tokio::select! {
                () = route.wait_for_collector(stop) => {}
                _ = terminate.recv() => journal = None,
                _ = interrupt.recv() => journal = None,
            }
        }
        anyhow::Ok((journal, stop, terminate, interrupt))
    });
    // Even after a failed start, the sampler may have resctrl groups or a session on the BMC.
    if let Some(sampler) = sampler {
        sampler.stop();
    }
    let (journal, stop, mut terminate, mut interrupt) = served?;
    let wait_until_collected = || {
        if let Some(journal) = journal {
            runtime.block_on(async {
                tokio::select! {
                    () = journal.wait_until_collected(stop) => {}
                    _ = terminate.recv() => {}
                    _ = interrupt.recv() => {}
                }
            });
        }
        // A name look-up or a read that hangs must not hold up the exit.
        runtime.shutdown_background();
    };
    // The last push and the last poll of the journal must not wait for each other.
    thread::scope(|scope| {
        let waiting = thread::Builder::new().spawn_scoped(scope, wait_until_collected);
        if let Err(error) = waiting {
            warn!("cannot wait for the journal to be collected: {error}");
        }
        pushes.stop();
    });
    info!("stopped");
    Ok(())
}

/// Starts reloading `--web.config.file` whenever it changes, and logs what clients need.
fn reload_on_change(file: WebConfigFile) -> Result<WebConfigUpdates> {
    let configs = file.follow().context("cannot follow --web.config.file")?;
    match &configs.borrow().protections()[..] {
        [] => {
            warn!("--web.config.file asks for neither TLS nor a password, so anybody can connect")
        }
        protections => info!("clients need {}", protections.join(" and ")),
    }
    Ok(configs)
}
