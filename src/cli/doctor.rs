//! `jobwatt doctor`: a look at this node, with the service's settings.

use std::env;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use clap::builder::BoolishValueParser;

use super::answer::{JsonFlag, Outcome};
use super::asking::{self, ClientFlags};
use super::flags::Flags;
use super::machine::{DeviceFlags, MachineFlags};
use super::node::default_state_folder;
use super::values;
use crate::export::web_config::WebConfigFile;
use crate::ledger::{Books, Ledger};
use crate::metrics::Selection;
use crate::model::Micros;
use crate::net::file;
use crate::probe::{Kernel, clock};
use crate::query::exposition::Scrape;
use crate::report::doctor::privacy::{self, Admission};
use crate::report::doctor::service::{self, Exporter};
use crate::report::doctor::{Diagnosis, node};
use crate::slurm::conf_file::SlurmConf;

const SETTINGS: &str = "/etc/jobwatt/node.env";
const PATIENCE_WITH_A_HANG: Duration = Duration::from_secs(15);

#[derive(Debug, Args)]
pub struct DoctorFlags {
    /// Print one line, which is the same on nodes that are alike, for `clush -b`
    #[arg(long, env = "JOBWATT_BRIEF", value_parser = BoolishValueParser::new(), conflicts_with = "json")]
    brief: bool,

    #[command(flatten)]
    format: JsonFlag,

    /// The service's environment file. Variables and flags that are given here win [default: /etc/jobwatt/node.env]
    #[arg(
        long = "doctor.settings",
        env = "JOBWATT_DOCTOR_SETTINGS",
        value_name = "FILE"
    )]
    settings: Option<PathBuf>,

    /// How long the node is watched, from 100ms to 5m. Idle power takes 5s
    #[arg(
        long = "doctor.watch",
        env = "JOBWATT_DOCTOR_WATCH",
        value_name = "TIME"
    )]
    #[arg(default_value = "6s", value_parser = values::request_time)]
    watch: Micros,

    /// The running exporter [default: at --web.listen-address]
    #[arg(
        long,
        env = "JOBWATT_EXPORTER",
        value_name = "URL",
        hide_env_values = true
    )]
    exporter: Option<String>,

    #[command(flatten)]
    client: ClientFlags,
    #[command(flatten, next_help_heading = "The exporter's settings")]
    node: Flags,
    #[command(flatten)]
    machine: MachineFlags,
    #[command(flatten)]
    devices: DeviceFlags,
}

pub fn run(flags: DoctorFlags, unknown_variables: &[String]) -> Result<Outcome> {
    take_settings(flags.settings.as_deref())?;
    let exporter = flags.reach_exporter()?;
    let (access, processor) = flags.machine.access(flags.devices.choice())?;
    let kernel = Kernel::new(&access).context("cannot watch cgroups")?;
    let ledger = Ledger::new(flags.node.ledger_config(&processor.model), Books::default());
    let (done, watched) = mpsc::channel();
    thread::spawn(move || _ = done.send(node::watch(&kernel, ledger, flags.watch)));

    let (common, scrape) = (&flags.node.common, exporter.scrape());
    let mut checks = vec![exporter.finding(clock::now().wall.seconds())];
    checks.extend(service::unknown_variables(unknown_variables));
    let otlp = common.otlp.settings();
    let web = common.web_config.as_deref().map(WebConfigFile::open);
    // Its keys may rightly be closed to any other user.
    let is_root = rustix::process::geteuid().is_root();
    let web_error = web.as_ref().and_then(|web| web.as_ref().err());
    let refusals = [
        web_error
            .filter(|_| is_root)
            .map(|error| format!("{error:#}")),
        Selection::new(&common.excluded, None)
            .err()
            .map(|error| error.to_string()),
        otlp.as_ref().err().map(ToString::to_string),
    ];
    checks.extend(
        refusals
            .iter()
            .flatten()
            .map(|why| service::unusable_setting(why)),
    );
    let admission = match web {
        Some(Ok(web)) if web.config().can_authenticate() => Some(Admission::Authenticated),
        Some(Err(_)) => None,
        _ if common.allow_anonymous => Some(Admission::Everybody),
        _ => Some(Admission::AnonymousOnly),
    };
    checks.extend(admission.and_then(|admission| {
        let (setting, _) = SlurmConf::of_this_machine().read();
        privacy::finding(&exporter, admission, setting.on_a_node())
    }));
    let collector = otlp.ok().map(service::collector);
    let watched = watched.recv_timeout(Duration::from(flags.watch) + PATIENCE_WITH_A_HANG).map_err(|_| {
        anyhow!("reading this node's sysfs, procfs or cgroups hangs. The exporter's status page says which; look in the kernel log too")
    })?;
    let (of_the_node, power_idle) = watched.findings(scrape);
    checks.extend(of_the_node);
    let folder = flags
        .node
        .state_folder
        .clone()
        .unwrap_or_else(default_state_folder);
    checks.push(service::state_folder(&folder, scrape));
    checks.extend(collector);

    let diagnosis = Diagnosis::new(
        flags.node.name_of_this_node(),
        processor.model,
        power_idle,
        checks,
    );
    let text = if flags.brief {
        Diagnosis::one_line
    } else {
        Diagnosis::table
    };
    flags.format.print(&diagnosis, text)?;
    Ok(Outcome::well_if(diagnosis.healthy))
}

impl DoctorFlags {
    fn reach_exporter(&self) -> Result<Exporter> {
        let common = &self.node.common;
        let client = match (&self.exporter, common.listen.iter().flatten().next()) {
            (Some(url), _) => self.client.exporter(url)?,
            (None, None) if !common.listen.is_empty() => return Ok(Exporter::PushesOnly),
            (None, address) => {
                asking::local_exporter(address.map(|address| address.seen_from_here()))?
            }
        };
        let may_be_protected = self.exporter.is_none() && common.web_config.is_some();
        Ok(match Scrape::from_node(&client) {
            Ok(scrape) => Exporter::Scraped(client.url.to_string(), scrape),
            Err(_) if may_be_protected && client.is_listening() => {
                Exporter::Protected(client.url.origin())
            }
            Err(failure) => Exporter::Unreachable(failure),
        })
    }
}

/// Starts again with the variables that the file adds, which is how flags and `OTEL_*` are read.
fn take_settings(given: Option<&Path>) -> Result<()> {
    let path = given.unwrap_or(SETTINGS.as_ref());
    let bytes = match file::read(path, 256) {
        Err(error)
            if given.is_none()
                && matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::PermissionDenied
                ) =>
        {
            return Ok(());
        }
        read => read.with_context(|| format!("cannot read the settings in {path:?}"))?,
    };
    let text = String::from_utf8_lossy(&bytes);
    let added =
        Vec::from_iter(values::settings(&text).filter(|(name, _)| env::var_os(name).is_none()));
    if added.is_empty() {
        return Ok(());
    }
    let program =
        env::current_exe().context("cannot find this program, to give it the settings")?;
    let error = Command::new(program)
        .args(env::args_os().skip(1))
        .envs(added)
        .exec();
    Err(error).with_context(|| format!("cannot start again with the settings in {path:?}"))
}
