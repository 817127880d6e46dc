//! `jobwatt`: the exporter for a compute node.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::flags::Flags;
use super::listeners::DefaultAddress;
use super::machine::{DeviceFlags, MachineFlags};
use super::privileges::Needs;
use super::serve::{NODE_PORT, Running, serve};
use crate::ledger::Ledger;
use crate::model::NodeInfo;
use crate::probe::{Kernel, machine, needs};
use crate::sampler::Setup;
use crate::slurm::conf_file::SlurmConf;
use crate::store::{Store, StoreConfig};

const ADDRESS: DefaultAddress = DefaultAddress {
    host: "",
    port: NODE_PORT,
    outlasts_a_taken_port: true,
};

pub fn run(flags: &Flags, machine: MachineFlags, devices: DeviceFlags) -> Result<()> {
    let (access, processor) = machine.access(devices.choice())?;
    let paths = &access.paths;
    let folder = (flags.state_folder.clone()).unwrap_or_else(default_state_folder);
    let needs = Needs::only(needs::capabilities(&access)).and_state_in(&folder);
    serve(
        &flags.common,
        ADDRESS,
        needs,
        |selection, privacy, pushes| {
            let (min_frequency, max_frequency) = machine::frequency_bounds(paths);
            let info = Arc::new(NodeInfo {
                name: flags.name_of_this_node(),
                cpu_model: processor.model.clone(),
                min_frequency,
                max_frequency,
                simulated: false,
            });
            pushes.keep_undelivered(Some(folder.clone()));
            let (store, books) = Store::open(StoreConfig {
                folder,
                max_records_size: flags.max_records_size,
                boot_id: machine::boot_id(paths),
                node: info.clone(),
            })?;
            let setup = Setup {
                node: Box::new(Kernel::new(&access).context("cannot watch cgroups")?),
                ledger: Ledger::new(flags.ledger_config(&info.cpu_model), books),
                info,
                store: Some(store),
                interval: flags.interval,
            };
            let running = Running::node(setup, selection, privacy.clone(), pushes)?;
            (privacy.follow(SlurmConf::of_this_machine())).context("cannot follow slurm.conf")?;
            Ok(running)
        },
    )
}

pub fn default_state_folder() -> PathBuf {
    // systemd may give several, with colons between them.
    let first = |name| {
        env::split_paths(&env::var_os(name)?)
            .next()
            .filter(|p| p.is_absolute())
    };
    let home_state = || Some(env::home_dir()?.join(".local/state"));
    let user_state = first("XDG_STATE_HOME").or_else(home_state);
    let user_state = user_state.filter(|_| !rustix::process::geteuid().is_root());
    first("STATE_DIRECTORY")
        .unwrap_or_else(|| user_state.unwrap_or("/var/lib".into()).join("jobwatt"))
}
