//! `jobwatt demo`: the same exporter on a simulated node.

use std::sync::Arc;

use anyhow::Result;
use tracing::info;

use super::flags::Flags;
use super::serve::serve;
use crate::ledger::Ledger;
use crate::sampler::Setup;
use crate::sim::demo::Demo;
use crate::store::{Store, StoreConfig};

pub fn run(flags: &Flags) -> Result<()> {
    serve(flags, "127.0.0.1", || {
        info!("this is the demo: every figure is simulated");
        let info = Arc::new(Demo::info(flags.node_name().unwrap_or("demo".into())));
        let open = |folder: &std::path::PathBuf| {
            Store::open(StoreConfig {
                // Simulated records must never mix with real ones.
                folder: folder.join("demo"),
                max_records_size: flags.max_records_size,
                // Each run is a new boot of the simulated node.
                boot_id: None,
                node: info.clone(),
            })
        };
        let (store, books) = flags.state_folder.as_ref().map(open).transpose()?.unzip();
        let config = flags.ledger_config(&info.cpu_model);
        let mut ledger = Ledger::new(config, books.unwrap_or_default());
        Ok(Setup {
            node: Box::new(Demo::new(&mut ledger)),
            info,
            ledger,
            store,
            interval: flags.interval,
        })
    })
}
