//! `jobwatt demo`: runs the real exporter on a simulated node, or with `--nodes` on a simulated
//! cluster. It listens on loopback by default, and needs no privileges.
//!
//! Only the readings are simulated. They go through the real *ledger*, the code that divides energy
//! and CPU time among jobs. A *role* is what an exporter does: measure one node, or serve a whole
//! cluster. `serve` sets up HTTP and calls a closure to start the role. The closure gets the
//! `selection` of metrics to publish and the OTLP `pushes`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;
use tracing::info;

use super::demo_history::DemoHistoryFlags;
use super::listeners::{CLUSTER_PORT, DefaultAddress, NODE_PORT};
use super::node_flags::NodeFlags;
use super::privileges::NeededPrivileges;
use super::serve::{StartedRole, serve};
use crate::export::routes::ClusterRoutes;
use crate::ledger::Ledger;
use crate::probe::process;
use crate::sampler::SamplerSetup;
use crate::sampler::privacy::PrivacyPolicy;
use crate::sim::cluster::{InjectedFault, LiveCluster, SimClusterConfig};
use crate::sim::demo::DemoNode;
use crate::store::{Store, StoreConfig};

fn loopback(port: u16) -> DefaultAddress {
    DefaultAddress {
        host: "127.0.0.1",
        port,
        retries_a_taken_port: false,
    }
}

#[derive(Debug, Args)]
pub struct DemoFlags {
    /// Simulate a cluster of this many nodes, up to 2000, instead of one node
    #[arg(long, env = "JOBWATT_NODES", value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=2_000))]
    nodes: Option<u16>,

    /// Make a node of the simulated cluster show one of Slurm's known wrong figures: average-power,
    /// task-energy, cpu-time, frequency, drained-node-woken, or all five. With idle-gpu, a job holds
    /// four GPUs and uses one. Repeatable
    #[arg(
        long = "fault",
        env = "JOBWATT_FAULT",
        value_name = "NAME",
        requires = "nodes"
    )]
    #[arg(value_parser = InjectedFault::named, value_delimiter = ',')]
    faults: Vec<&'static [InjectedFault]>,

    #[command(flatten)]
    history: DemoHistoryFlags,

    #[command(flatten)]
    pub node: NodeFlags,
}

pub fn run(flags: &DemoFlags) -> Result<()> {
    match flags.nodes {
        Some(nodes) => cluster(flags, nodes.into()),
        None => node(&flags.node),
    }
}

fn cluster(flags: &DemoFlags, nodes: usize) -> Result<()> {
    let mut faults = flags.faults.concat();
    faults.sort();
    faults.dedup();
    ensure!(
        faults.len() <= nodes,
        "each fault takes a node of its own. Give --nodes {} or more",
        faults.len()
    );
    let (folder, mut kept_history) = (own_folder(&flags.node), None);
    serve(
        &flags.node.common,
        loopback(CLUSTER_PORT),
        flags.history.needed_privileges(folder.as_deref()),
        |selection, _, pushes| {
            info!("this is the demo: every figure is simulated");
            let config = SimClusterConfig {
                faults,
                ledger_config: flags
                    .node
                    .ledger_config(&DemoNode::info(String::new()).cpu_model),
                ..SimClusterConfig::new(nodes)
            };
            // This is called only because it raises the limit on open files. Each simulated node
            // that pushes over OTLP has its own connection.
            process::descriptor_permits();
            kept_history = flags.history.create(folder.as_deref())?;
            let history = kept_history.as_ref().map(|kept| kept.history.clone());
            let interval = flags.node.sampling_mode().interval();
            let live = LiveCluster::start(config, interval, history, pushes);
            let live = live.context("cannot start the simulation")?;
            if let Some(history) = &kept_history {
                (history.start(&live, &selection)).context("cannot start the history")?;
            }
            let routes = ClusterRoutes::hosting(live.cluster, live.nodes, selection);
            Ok(StartedRole {
                routes: Box::new(routes),
                sampler: None,
            })
        },
    )
}

/// The demo saves everything in a subfolder of `--state.dir`, so that simulated jobs never mix with
/// real ones.
fn own_folder(flags: &NodeFlags) -> Option<PathBuf> {
    Some(flags.state_folder.as_ref()?.join("demo"))
}

fn node(flags: &NodeFlags) -> Result<()> {
    let folder = own_folder(flags);
    let needs = folder.as_ref().map_or(NeededPrivileges::NOTHING, |folder| {
        NeededPrivileges::NOTHING.and_state_in(folder)
    });
    serve(
        &flags.common,
        loopback(NODE_PORT),
        needs,
        |selection, _, pushes| {
            info!("this is the demo: every figure is simulated");
            let info = Arc::new(DemoNode::info(flags.node_name().unwrap_or("demo".into())));
            let open = |folder| {
                Store::open(StoreConfig {
                    folder,
                    max_records_size: flags.max_records_size,
                    max_journal_size: flags.max_journal_size,
                    // The simulated node boots anew each time that the demo starts.
                    boot_id: None,
                    node: info.clone(),
                })
            };
            let (store, saved_state) = folder.map(open).transpose()?.unzip();
            let config = flags.ledger_config(&info.cpu_model);
            let mut ledger = Ledger::new(config, saved_state.unwrap_or_default());
            let setup = SamplerSetup {
                node: Box::new(DemoNode::new(&mut ledger)),
                info,
                ledger,
                store,
                mode: flags.sampling_mode(),
            };
            // Simulated jobs belong to no real user, so Slurm's `PrivateData` on this machine does
            // not apply. The default policy hides nothing.
            StartedRole::node(setup, selection, PrivacyPolicy::default(), pushes)
        },
    )
}
