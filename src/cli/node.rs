//! `jobwatt`: the exporter for a compute node.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::flags::Flags;
use super::serve::{NODE_PORT, Running, serve};
use super::values;
use crate::ledger::Ledger;
use crate::model::NodeInfo;
use crate::probe::clock::UserHz;
use crate::probe::machine::{self, Processor};
use crate::probe::{Kernel, Paths, process};
use crate::sampler::Setup;
use crate::store::{Store, StoreConfig};

#[derive(Debug, Args)]
pub struct PathFlags {
    /// Where sysfs is mounted
    #[arg(long = "path.sysfs", env = "JOBWATT_PATH_SYSFS", value_name = "DIR")]
    #[arg(default_value = "/sys")]
    sysfs: PathBuf,

    /// Where procfs is mounted
    #[arg(long = "path.procfs", env = "JOBWATT_PATH_PROCFS", value_name = "DIR")]
    #[arg(default_value = "/proc")]
    procfs: PathBuf,

    /// Where cgroups are mounted [default: <sysfs>/fs/cgroup]
    #[arg(
        long = "path.cgroupfs",
        env = "JOBWATT_PATH_CGROUPFS",
        value_name = "DIR"
    )]
    cgroupfs: Option<PathBuf>,
}

impl PathFlags {
    fn check(self) -> Result<Paths> {
        let given = [
            ("sysfs", Some(&self.sysfs)),
            ("procfs", Some(&self.procfs)),
            ("cgroupfs", self.cgroupfs.as_ref()),
        ];
        for (flag, path) in given
            .into_iter()
            .filter_map(|(flag, path)| Some((flag, path?)))
        {
            ensure!(
                path.is_dir(),
                "--path.{flag} {path:?} is not a directory. Give the place where {flag} is mounted"
            );
        }
        Ok(Paths {
            cgroupfs: self
                .cgroupfs
                .unwrap_or_else(|| self.sysfs.join("fs/cgroup")),
            sysfs: self.sysfs,
            procfs: self.procfs,
        })
    }
}

pub fn run(flags: &Flags, paths: PathFlags) -> Result<()> {
    let paths = paths.check()?;
    serve(&flags.common, ("", NODE_PORT), |selection, pushes| {
        let processor = Processor::read(&paths);
        let (min_frequency, max_frequency) = machine::frequency_bounds(&paths);
        let slurm_name = env::var("SLURMD_NODENAME")
            .ok()
            .and_then(|name| values::name(&name).ok());
        let name = flags
            .node_name()
            .or(slurm_name.filter(|name| !name.is_empty()));
        let info = Arc::new(NodeInfo {
            name: name.unwrap_or_else(machine::short_host_name),
            cpu_model: processor.model.clone(),
            min_frequency,
            max_frequency,
            simulated: false,
        });
        let (store, books) = Store::open(StoreConfig {
            folder: flags
                .state_folder
                .clone()
                .unwrap_or_else(default_state_folder),
            max_records_size: flags.max_records_size,
            boot_id: machine::boot_id(&paths),
            node: info.clone(),
        })?;
        let (user_hz, descriptors) = (UserHz::of_this_machine(), process::descriptor_budget());
        let kernel = Kernel::new(&paths, &processor, user_hz, descriptors);
        let setup = Setup {
            node: Box::new(kernel.context("cannot watch cgroups")?),
            ledger: Ledger::new(flags.ledger_config(&info.cpu_model), books),
            info,
            store: Some(store),
            interval: flags.interval,
        };
        Running::node(setup, selection, pushes)
    })
}

fn default_state_folder() -> PathBuf {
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
