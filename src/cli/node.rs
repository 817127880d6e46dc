//! `jobwatt` without a command: the exporter for a compute node.
//!
//! It builds a sampler and serves that sampler's results. At each interval, the sampler has the
//! *probes* read the kernel's counters, the *ledger* divide energy and CPU time among the jobs, and
//! the *store* save the totals in the state folder (`--state.dir`), so that they survive a restart.
//! The store also keeps *records*, a line of JSON for each job and step that has ended. *Devices*
//! are GPUs and meters for the whole node, such as a BMC.
//!
//! `serve` runs the HTTP server and the OTLP pushes for any *role*: this one, or `jobwatt cluster`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tracing::info;

use super::listeners::{DefaultAddress, NODE_PORT};
use super::node_flags::NodeFlags;
use super::privileges::NeededPrivileges;
use super::probe_flags::{DeviceFlags, ProbeFlags};
use super::serve::{StartedRole, serve};
use super::{clean_resctrl, state_folder};
use crate::ledger::Ledger;
use crate::model::{NodeInfo, SamplingMode};
use crate::probe::{Probes, capabilities, machine};
use crate::sampler::{Sampler, SamplerSetup};
use crate::slurm::conf_file::SlurmConf;
use crate::store::{Store, StoreConfig};

/// An empty host means every interface. A port that is in use is tried again, so that no user can
/// stop the accounting by taking it first.
const ADDRESS: DefaultAddress = DefaultAddress {
    host: "",
    port: NODE_PORT,
    retries_a_taken_port: true,
};

/// A device that misses a sample is a whole interval late, so with samples 5 s apart it gets longer.
const ADAPTIVE_DEVICE_TIMEOUT: Duration = Duration::from_millis(500);

pub fn run(flags: &NodeFlags, probes: ProbeFlags, devices: DeviceFlags) -> Result<()> {
    let folder = (flags.state_folder.clone()).unwrap_or_else(state_folder::default);
    let mut devices = devices.device_config()?;
    if let Some(redfish) = &mut devices.redfish {
        redfish.state_folder = Some(folder.clone());
    }
    let (mut probe_config, processor) = probes.probe_config(devices)?;
    probe_config.mode = flags.sampling_mode();
    if probe_config.mode == SamplingMode::Adaptive {
        probe_config.devices.timeout = ADAPTIVE_DEVICE_TIMEOUT;
    }
    probe_config.affinity_from = Some(SlurmConf::of_this_machine());
    if !probe_config.isolated.is_empty() {
        info!(
            "CPUs {} are isolated, so their clock rates are not read. Give --sample.isolated-cpus=on to read them.",
            probe_config.isolated
        );
    }
    let paths = &probe_config.paths;
    clean_resctrl::at_start(paths);
    let needs = NeededPrivileges::only(capabilities::needed(&probe_config)).and_state_in(&folder);
    let served = serve(
        &flags.common,
        ADDRESS,
        needs,
        // `selection` says which metrics to publish, and `privacy` what Slurm's PrivateData hides.
        |selection, privacy, pushes| {
            // The files are checked with the privileges that jobwatt has when it reads them again.
            if let Some(redfish) = &probe_config.devices.redfish {
                redfish.check_files()?;
            }
            let (min_frequency, max_frequency) = machine::frequency_bounds(paths);
            let info = Arc::new(NodeInfo {
                name: flags.name_of_this_node(),
                cpu_model: processor.model.clone(),
                min_frequency,
                max_frequency,
                simulated: false,
            });
            // What the OTLP collector has not received is saved there for the next start.
            pushes.keep_undelivered(Some(folder.clone()));
            let (store, saved_state) = Store::open(StoreConfig {
                folder,
                max_records_size: flags.max_records_size,
                max_journal_size: flags.max_journal_size,
                boot_id: machine::boot_id(paths),
                node: info.clone(),
            })?;
            let setup = SamplerSetup {
                node: Box::new(Probes::new(&probe_config).context("cannot watch cgroups")?),
                ledger: Ledger::new(flags.ledger_config(&info.cpu_model), saved_state),
                info,
                store: Some(store),
                mode: probe_config.mode,
            };
            let role = StartedRole::node(setup, selection, privacy.clone(), pushes)?;
            if let Err(error) = privacy.follow(SlurmConf::of_this_machine()) {
                role.sampler.into_iter().for_each(Sampler::stop);
                return Err(error).context("cannot follow slurm.conf");
            }
            Ok(role)
        },
    );
    if let Some(redfish) = &probe_config.devices.redfish {
        redfish.finish_login();
    }
    served
}
