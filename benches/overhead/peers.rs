//! Starts two other exporters of jobs' energy, Alumet 0.9.5 and CEEMS 0.10.2, on the benchmark's
//! node. Each is set up as a site would set it up to do jobwatt's work, so that their costs can be
//! compared.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::node::Node;
use crate::support::exporter::{Process, http};
use crate::support::{free_address, wait_for};

/// Alumet has no options for its paths, so this script mounts the node's cgroups (`$1`) and fake
/// `/sys` (`$2`) where Alumet looks for them. It then runs the remaining arguments.
const ALUMET_MOUNTS: &str = r#"
mount --bind "$1" /mnt; umount -R /sys/fs/cgroup; mount --move /mnt /sys/fs/cgroup
mount -t tmpfs none /sys/devices/virtual; mkdir -p /sys/devices/virtual/powercap/intel-rapl
mount --bind "$2/class/powercap" /sys/devices/virtual/powercap/intel-rapl
shift 2; exec "$@""#;
/// CEEMS reads `cpu.stat` only in cgroups that list the `cpu` controller, and on a machine with
/// both cgroup versions, v2 does not. This script mounts such a list over each job's, and has the
/// same arguments as [`ALUMET_MOUNTS`].
const CEEMS_MOUNTS: &str = r#"
echo cpu >"$2/controllers"
for job in "$1"/*/*/job_*; do mount --bind "$2/controllers" "$job/cgroup.controllers"; done
shift 2; exec "$@""#;

/// Makes Alumet read RAPL and every step each second, and share the energy by CPU use.
const ALUMET_SOURCES: &str = r#"
[plugins.rapl]
poll_interval = "1s"
flush_interval = "1s"
no_perf_events = true
[plugins.slurm]
poll_interval = "1s"
disable_sources = false
ignore_non_jobs = true
jobs_monitoring_level = "step"
[plugins.energy-attribution.formulas.attributed_energy]
expr = "cpu_energy * cpu_usage / 100.0"
ref = "cpu_energy"
retention_time = "2s"
per_resource.cpu_energy = { metric = "rapl_consumed_energy", resource_kind = "local_machine", domain = "package_total" }
per_consumer.cpu_usage = { metric = "cpu_percent", kind = "total" }
"#;
/// Settings that Alumet's output plugin needs. They must follow the plugin's own section.
const ALUMET_NAMES: &str = "prefix = ''\nsuffix = '_alumet'\nadd_attributes_to_labels = true\n";

/// Starts an exporter that is scraped, and returns its process and URL.
pub type Starter = fn(&Path, &Node) -> (Process, String);

/// Prepares a command that runs the script `mounts` and then `program`, in a private mount
/// namespace.
fn in_namespace(mounts: &str, node: &Node, program: &Path) -> Command {
    let mut command = Command::new("unshare");
    command.args([
        "--mount",
        "--propagation=private",
        "sh",
        "-ec",
        mounts,
        "sh",
    ]);
    command.args([&node.cgroups.mount, &node.tree.path("sys"), program]);
    command.env_remove("RUST_BACKTRACE").stdin(Stdio::null());
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Waits until `url` serves at least `count` series of a metric. This makes sure that no exporter
/// is measured while it does less than the whole work.
pub fn wait_for_series(url: &str, metric: &str, count: usize) {
    wait_for(&format!("{count} series of {metric}"), || {
        let mut response = http().get(url).call().ok()?;
        let text = response
            .body_mut()
            .with_config()
            .limit(1 << 30)
            .read_to_string()
            .ok()?;
        (text.lines().filter(|line| line.starts_with(metric)).count() >= count).then_some(())
    });
}

/// Starts Alumet. `output` is the part of its configuration that sets up an output plugin.
fn alumet(program: &Path, node: &Node, output: &str) -> Process {
    let file = node.tree.path("alumet.toml");
    fs::write(&file, format!("{ALUMET_SOURCES}{output}{ALUMET_NAMES}")).unwrap();
    let mut command = in_namespace(ALUMET_MOUNTS, node, program);
    Process(command.arg("--config").arg(file).spawn().unwrap())
}

/// Starts Alumet as a Prometheus exporter. Returns its process and URL once it reports every job
/// and its three steps.
pub fn alumet_scraped(program: &Path, node: &Node) -> (Process, String) {
    let address = free_address();
    let (host, port) = address.split_once(':').unwrap();
    let output = format!("[plugins.prometheus-exporter]\nhost = '{host}'\nport = {port}\n");
    let (process, url) = (
        alumet(program, node, &output),
        format!("http://{address}/metrics"),
    );
    wait_for_series(&url, "attributed_energy", (4 * node.jobs).max(1));
    (process, url)
}

/// Starts CEEMS's exporter. Returns its process and URL once it reports the meter and the jobs,
/// apart from those that have started since.
pub fn ceems(program: &Path, node: &Node) -> (Process, String) {
    // CEEMS changes to the user nobody, who must be able to read the fake `/sys`.
    fs::set_permissions(
        node.tree.path(""),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let (address, mut command) = (free_address(), in_namespace(CEEMS_MOUNTS, node, program));
    command.args(["--collector.slurm", "--collector.cgroups.force-version=v2"]);
    command.arg("--path.cgroupfs").arg(&node.cgroups.mount);
    command.arg("--path.sysfs").arg(node.tree.path("sys"));
    let process = Process(
        command
            .args(["--web.listen-address", &address])
            .spawn()
            .unwrap(),
    );
    let url = format!("http://{address}/metrics");
    wait_for_series(
        &url,
        "ceems_compute_unit_cpu_user_seconds_total",
        (node.jobs * 3 / 4).max(1),
    );
    wait_for_series(&url, "ceems_rapl_package_joules_total", 1);
    (process, url)
}
