//! Checks the systemd units as systemd 239 of RHEL 8 reads them, which is the oldest that the
//! packages are for. `system::installed` runs them under a newer one.

use std::fs;
use std::path::Path;

use wildmatch::WildMatch;

use crate::support::project_file;

fn text(file: &str) -> String {
    fs::read_to_string(project_file("packaging").join(file)).unwrap()
}

/// The values of all lines of a unit that have this key.
fn values(unit: &str, key: &str) -> Vec<String> {
    let text = text(&format!("systemd/{unit}"));
    let value = |line: &str| Some(line.strip_prefix(key)?.strip_prefix('=')?.to_owned());
    text.lines().filter_map(value).collect()
}

fn words(key: &str) -> Vec<String> {
    let all = values("jobwatt.service", key).join(" ");
    all.split(' ').map(String::from).collect()
}

/// systemd 239 matches `char-NAME` only against the names in `/proc/devices`.
#[test]
fn gpus_are_allowed_by_their_names_and_no_other_device_is() {
    let allowed = values("jobwatt.service", "DeviceAllow");
    let is_allowed = |name| {
        let wanted = format!("char-{name} rw");
        (allowed.iter()).any(|pattern| WildMatch::new(pattern).matches(&wanted))
    };
    for name in [
        "drm",
        "nvidia-frontend",
        "nvidia",
        "nvidiactl",
        "nvidia-caps",
        "nvidia-uvm",
    ] {
        assert!(is_allowed(name), "{name}");
    }
    for name in ["mem", "misc", "ipmidev", "cpu/msr", "nvme", "sg"] {
        assert!(!is_allowed(name), "{name}");
    }
    assert_eq!(words("DevicePolicy"), ["closed"]);
}

#[test]
fn a_driver_that_loads_late_restarts_the_service_but_starts_no_stopped_one() {
    let rules = text("udev/90-jobwatt.rules");
    let value = |key: &str| rules.split_once(key).unwrap().1.split('"').nth(1).unwrap();
    for module in ["nvidia", "drm"] {
        assert!(value("KERNEL==").split('|').any(|name| name == module));
    }
    assert_eq!(
        [value("SUBSYSTEM=="), value("TAG+=")],
        ["module", "systemd"]
    );
    let commands = values(
        &value("ENV{SYSTEMD_WANTS}+=").replace("%k", ""),
        "ExecStart",
    );
    assert!((commands.last().unwrap()).ends_with("--no-block try-restart jobwatt.service"));
}

#[test]
fn perf_counters_and_pidfds_are_allowed_without_names_that_systemd_may_lack() {
    let perfmon = rustix::thread::CapabilitySet::PERFMON.bits().ilog2();
    for key in ["CapabilityBoundingSet", "AmbientCapabilities"] {
        assert!(words(key).contains(&perfmon.to_string()), "{key}");
    }
    for call in ["pidfd_open", "sched_setaffinity"] {
        assert!(words("SystemCallFilter").contains(&call.into()));
    }
}

#[test]
fn the_files_that_tell_which_gpus_a_job_holds_are_not_hidden() {
    for file in [
        "/run/jobwatt-gpus/1",
        "/etc/slurm/gres.conf",
        "/etc/slurm-llnl/gres.conf",
        "/run/slurm/conf/gres.conf",
        "/var/spool/slurmd/conf-cache/gres.conf",
    ] {
        let hides = |hidden: &String| Path::new(file).starts_with(hidden.trim_start_matches('-'));
        assert!(!words("InaccessiblePaths").iter().any(hides), "{file}");
    }
    assert!(words("AmbientCapabilities").contains(&"CAP_DAC_READ_SEARCH".into()));
}

/// A stop takes up to 4 s for the last sample and 30 s for the journal.
#[test]
fn at_a_shutdown_the_node_has_the_network_and_time_to_be_collected() {
    // A start that hangs must not keep slurmd, and so jobs, from starting.
    assert!(!words("Before").contains(&"slurmd.service".into()));
    assert!(words("After").contains(&"network.target".into()));
    assert!(words("TimeoutStopSec")[0].parse::<u32>().unwrap() > 34);
}
