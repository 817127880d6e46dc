//! `jobwatt demo`: the same exporters on a simulated node or cluster.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;
use tracing::info;

use super::flags::Flags;
use super::listeners::DefaultAddress;
use super::privileges::Needs;
use super::serve::{CLUSTER_PORT, NODE_PORT, Running, serve};
use crate::export::routes::ClusterRoutes;
use crate::ledger::Ledger;
use crate::probe::process;
use crate::sampler::Setup;
use crate::sampler::privacy::Privacy;
use crate::sim::cluster::{Fault, LiveCluster, Plan};
use crate::sim::demo::Demo;
use crate::store::{Store, StoreConfig};

fn loopback(port: u16) -> DefaultAddress {
    DefaultAddress {
        host: "127.0.0.1",
        port,
        outlasts_a_taken_port: false,
    }
}

#[derive(Debug, Args)]
pub struct DemoFlags {
    /// Simulate a cluster of this many nodes, up to 2000, instead of one node
    #[arg(long, env = "JOBWATT_NODES", value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=2_000))]
    nodes: Option<u16>,

    /// Have a node of that cluster show one of Slurm's wrong figures: average-power, task-energy, cpu-time, frequency, drained-node-woken, or all. Repeatable
    #[arg(
        long = "fault",
        env = "JOBWATT_FAULT",
        value_name = "NAME",
        requires = "nodes"
    )]
    #[arg(value_parser = Fault::named, value_delimiter = ',')]
    faults: Vec<&'static [Fault]>,

    #[command(flatten)]
    pub node: Flags,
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
    serve(
        &flags.node.common,
        loopback(CLUSTER_PORT),
        Needs::NOTHING,
        |selection, _, pushes| {
            info!("this is the demo: every figure is simulated");
            let plan = Plan {
                faults,
                config: flags
                    .node
                    .ledger_config(&Demo::info(String::new()).cpu_model),
                ..Plan::new(nodes)
            };
            // Each node that pushes has a connection of its own.
            process::descriptor_budget();
            let live = LiveCluster::start(plan, flags.node.interval, pushes);
            let live = live.context("cannot start the simulation")?;
            let routes = ClusterRoutes::hosting(live.cluster, live.nodes, selection);
            Ok(Running {
                routes: Box::new(routes),
                sampler: None,
            })
        },
    )
}

fn node(flags: &Flags) -> Result<()> {
    // Simulated records must never mix with real ones.
    let folder = flags
        .state_folder
        .as_ref()
        .map(|folder| folder.join("demo"));
    let needs = folder
        .as_ref()
        .map_or(Needs::NOTHING, |folder| Needs::NOTHING.and_state_in(folder));
    serve(
        &flags.common,
        loopback(NODE_PORT),
        needs,
        |selection, _, pushes| {
            info!("this is the demo: every figure is simulated");
            let info = Arc::new(Demo::info(flags.node_name().unwrap_or("demo".into())));
            let open = |folder| {
                Store::open(StoreConfig {
                    folder,
                    max_records_size: flags.max_records_size,
                    // Each run is a new boot of the simulated node.
                    boot_id: None,
                    node: info.clone(),
                })
            };
            let (store, books) = folder.map(open).transpose()?.unzip();
            let config = flags.ledger_config(&info.cpu_model);
            let mut ledger = Ledger::new(config, books.unwrap_or_default());
            let setup = Setup {
                node: Box::new(Demo::new(&mut ledger)),
                info,
                ledger,
                store,
                interval: flags.interval,
            };
            // Simulated jobs are nobody's, whatever this machine's Slurm hides.
            Running::node(setup, selection, Privacy::default(), pushes)
        },
    )
}
