//! Installs the .deb and then the .rpm under a real systemd and a real Slurm, in the throw-away
//! virtual machine of `tests/lab/guest --systemd`. The test checks that the services see jobs from
//! inside their sandboxes, and that no counter falls across restarts, upgrades and a watchdog's
//! kill.
//!
//! The machine has no energy or clock counters. Its RAPL meter is a plain file at the kernel's
//! path, and perf's software clock stands in for the APERF and MPERF registers.

mod first_bill;

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::thread::CapabilitySet;

use super::lab::Lab;
use super::packages::package;
use super::privileges::{capabilities, status_field};
use super::succeed;
use crate::support::client::Client;
use crate::support::exporter::records;
use crate::support::scrape::Scrape;
use crate::support::wait_for;

const NODE_ADDRESS: &str = "127.0.0.1:10306";
const CLUSTER_ADDRESS: &str = "127.0.0.1:10307";

/// A script that makes a RAPL meter which draws 50 W and which only root can read, and a fake `msr`
/// PMU. It also lowers `perf_event_paranoid` to 2, because at Debian's default `CAP_PERFMON` is not
/// enough.
const FAKE_HARDWARE: &str = r#"
mount -t tmpfs -o mode=755 tmpfs /sys/class/powercap
mkdir /sys/class/powercap/intel-rapl:0 && cd /sys/class/powercap/intel-rapl:0
echo package-0 >name; echo 262143328850 >max_energy_range_uj; echo 0 >energy_uj; chmod 400 energy_uj
systemd-run --quiet --same-dir -p UMask=377 sh -c 'while read up _ </proc/uptime; do
    expr $(echo "$up" | tr -d .) \* 500000 >next; mv next energy_uj; sleep 0.2; done'
mount -t tmpfs -o mode=755 tmpfs /sys/bus/event_source/devices
mkdir -p /sys/bus/event_source/devices/msr/events && cd /sys/bus/event_source/devices/msr
echo 1 >type; for event in aperf mperf tsc; do echo event=0x00 >events/$event; done
echo 2 >/proc/sys/kernel/perf_event_paranoid
"#;

/// A script that tells dpkg that the package's dependencies are installed. The virtual machine has
/// their files, from the host's `/usr`, but not the host's dpkg database.
const FAKE_DEPENDENCIES: &str = r#"
for p in libc6 libgcc-s1 passwd; do
    printf 'Package: %s\nStatus: install ok installed\nVersion: 2.28\nArchitecture: amd64\nMaintainer: -\nDescription: -\n\n' $p
done >/var/lib/dpkg/status
"#;

/// Prints the services' logs if it is dropped while the test is failing.
struct JournalOnFailure;

impl Drop for JournalOnFailure {
    fn drop(&mut self) {
        if std::thread::panicking() {
            _ = Command::new("journalctl")
                .args(["--no-pager", "-n", "80", "-u", "jobwatt*"])
                .status();
        }
    }
}

/// Runs a shell script that must succeed, and returns its trimmed output. `$DEB` and `$RPM` are the
/// paths of the built packages.
#[track_caller]
fn sh(script: &str) -> String {
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", script])
        .env("DEB", package("deb"))
        .env("RPM", package("rpm"));
    succeed(&mut shell).trim().into()
}

/// Returns the process id of a systemd service, or 0 if it is not running.
fn main_pid(unit: &str) -> u32 {
    sh(&format!("systemctl show -P MainPID {unit}"))
        .parse()
        .unwrap()
}

fn scrape(address: &str) -> Scrape {
    let answer = Client::of(address).get("/metrics").unwrap();
    Scrape::parse(answer.split_once("\r\n\r\n").unwrap().1.into())
}

/// Scrapes until the series that match `selector` add up to at least `least`, and returns that
/// scrape.
#[track_caller]
fn until_at_least(address: &str, selector: &str, least: f64) -> Scrape {
    Client::of(address).until_served();
    wait_for(selector, || {
        Some(scrape(address)).filter(|s| s.count(selector) > 0 && s.sum(selector) >= least)
    })
}

/// Runs a script that must cause the node's service to restart. Asserts that every saved counter
/// has at least its old value afterwards, and that jobs go on being charged energy.
#[track_caller]
fn assert_no_counter_falls(script: &str) {
    let (process, before) = (main_pid("jobwatt"), scrape(NODE_ADDRESS));
    sh(script);
    wait_for("another process", || {
        (![0, process].contains(&main_pid("jobwatt"))).then_some(())
    });
    let after = until_at_least(NODE_ADDRESS, "node_info", 1.0);
    after.assert_balanced();
    let survives_restart = |series: &str| {
        series.contains("_total") && !series.contains("process_") && !series.contains("limit_hits")
    };
    for (series, value) in before
        .series
        .iter()
        .filter(|(series, _)| survives_restart(series))
    {
        assert!(
            after.series.get(series).is_some_and(|new| new >= value),
            "{series} after {script}"
        );
    }
    until_at_least(
        NODE_ADDRESS,
        "job_energy_joules_total",
        before.sum("job_energy_joules_total") + 10.0,
    );
}

/// Checks that the service's cgroup may open GPUs' devices, but not the IPMI device. This machine
/// has no GPU driver, so an open that the sandbox allows fails later, with "No such device".
fn check_device_access() {
    let try_to_open = |device: &str| {
        sh(&format!(
            "echo $$ >/sys/fs/cgroup/system.slice/jobwatt.service/cgroup.procs; (true <>{device}) 2>&1 || true"
        ))
    };
    sh("mknod /dev/nvidiactl c 195 255; mknod /dev/renderD128 c 226 128");
    for device in ["/dev/nvidiactl", "/dev/renderD128"] {
        assert!(try_to_open(device).contains("No such device"), "{device}");
    }
    assert!(try_to_open("/dev/ipmi0").contains("not permitted"));
}

/// Checks the unit that the udev rule starts when a GPU driver loads.
fn check_late_driver() {
    assert_no_counter_falls("systemctl start jobwatt-driver@nvidia.service");
}

/// Checks both services' users, capabilities and units, and the node service's priority and view of
/// the files.
fn check_sandbox() {
    let process = main_pid("jobwatt");
    let user = sh("id -u jobwatt");
    assert!(
        user != "0"
            && status_field(process, "Uid")
                .split('\t')
                .all(|id| id == user)
    );
    let (cluster_role, cluster_user) = (main_pid("jobwatt-cluster"), sh("id -u jobwatt-cluster"));
    assert!(cluster_user != "0" && cluster_user != user);
    assert!(
        status_field(cluster_role, "Uid")
            .split('\t')
            .all(|id| id == cluster_user)
    );
    let group = sh("id -g jobwatt");
    assert!(
        status_field(cluster_role, "Groups")
            .split(' ')
            .any(|id| id == group)
    );
    sh(
        "for unit in jobwatt jobwatt-cluster; do systemctl is-enabled $unit.socket; systemctl is-active $unit.socket; done",
    );
    assert_eq!(
        capabilities(process, "CapPrm"),
        CapabilitySet::DAC_READ_SEARCH | CapabilitySet::PERFMON
    );
    assert_eq!(capabilities(cluster_role, "CapPrm"), CapabilitySet::empty());
    assert_eq!(
        sh(&format!("ps -o ni=,cls= -p {process}"))
            .split_whitespace()
            .collect::<String>(),
        // This is nice level 10 in the batch scheduling class.
        "10B"
    );
    let has_key = |root: &str| fs::exists(format!("{root}/etc/munge/munge.key")).unwrap();
    assert!(has_key("") && !has_key(&format!("/proc/{process}/root")));
    assert!(sh(&format!("ls -l /proc/{process}/fd")).contains("perf_event"));
    for unit in ["jobwatt", "jobwatt-cluster"] {
        let verdict = sh(&format!(
            "systemd-analyze security --threshold=25 {unit}.service"
        ));
        println!("{}", verdict.lines().last().unwrap());
        assert_eq!(
            sh(&format!(
                "systemd-analyze verify --man=no {unit}.service {unit}.socket 2>&1"
            )),
            ""
        );
    }
    let warnings = sh("journalctl -u 'jobwatt*' -o cat | grep WARN || true");
    assert!(!warnings.contains("cannot"), "{warnings}");
}

/// Checks that the sandboxed service follows `PrivateData` wherever slurm.conf can be: in
/// `/etc/slurm`, in slurmd's configless cache, or behind the link `/run/slurm/conf`. These files
/// are all made after the service has started.
fn check_private_data() {
    let until_withheld = |is_withheld: bool| {
        wait_for("PrivateData to be followed", || {
            let scrape = scrape(NODE_ADDRESS);
            let is_marked = scrape.count("withheld_info") > 0;
            (is_marked == is_withheld && scrape.jobs().is_empty() == is_withheld).then_some(())
        })
    };
    sh("mkdir -p /etc/slurm /run/slurm /var/spool/slurmd/conf-cache");
    for file in [
        "/etc/slurm/slurm.conf",
        "/var/spool/slurmd/conf-cache/slurm.conf",
    ] {
        sh(&format!("echo PrivateData=jobs >{file}"));
        until_withheld(true);
        sh(&format!("echo PrivateData=usage >{file}"));
        until_withheld(false);
    }
    sh(
        "mkdir -p /var/spool/elsewhere && echo PrivateData=jobs >/var/spool/elsewhere/slurm.conf
        ln -s /var/spool/elsewhere /run/slurm/conf",
    );
    until_withheld(true);
    sh("rm /run/slurm/conf");
    until_withheld(false);
}

/// Checks that `JOBWATT_WEB_LISTEN_ADDRESS` decides where jobwatt answers, although the socket unit
/// holds the port on every address throughout.
fn check_listen_addresses() {
    let answers = |address| Client::of(address).status().is_some();
    assert!(answers("127.0.0.2:10306"));
    assert_no_counter_falls(
        "echo JOBWATT_WEB_LISTEN_ADDRESS=127.0.0.1:10306,127.0.0.1:10316 >>/etc/jobwatt/node.env
        systemctl restart jobwatt && systemctl is-active jobwatt.socket",
    );
    assert!(answers("127.0.0.1:10316") && !answers("127.0.0.2:10306"));
}

#[test]
#[ignore = "needs a throw-away machine; tests/run runs it in one"]
fn the_service_installs_sees_jobs_and_keeps_its_counters() {
    assert!(
        Path::new("/.guest/run").exists(),
        "it would install packages here. Run it in tests/lab/guest --systemd"
    );
    let _journal = JournalOnFailure;
    sh(FAKE_HARDWARE);
    sh(FAKE_DEPENDENCIES);
    // On a slow machine this test outlasts the default time for which an ended job's counters stay.
    sh("mkdir -p /run/systemd/system/jobwatt.service.d
        printf '[Service]\\nEnvironment=JOBWATT_ENDED_LINGER=1h\\n' >/run/systemd/system/jobwatt.service.d/linger.conf");
    sh("dpkg -i \"$DEB\" && ! systemctl is-active jobwatt && systemctl enable --now jobwatt");
    assert_eq!(Client::of(NODE_ADDRESS).status(), Some(200));
    assert_eq!(
        until_at_least(NODE_ADDRESS, "rapl_energy_joules_total", 50.0)
            .sum("source_info source=rapl method=powercap"),
        1.0
    );

    // Slurm's files must be outside /tmp, because the services have a private /tmp.
    let lab = Lab::up_in(Path::new("/srv"), &[]);
    sh(&format!(
        "echo SLURM_CONF={} >>/etc/jobwatt/cluster.env",
        lab.slurm_conf().display()
    ));
    for (name, script) in [
        ("short", "sleep 3"),
        ("long", "srun sh -c 'while sleep 0.2; do :; done'"),
    ] {
        succeed(
            lab.client("sbatch")
                .args(["-p", "shared", "-J", name, "--wrap", script]),
        );
    }
    until_at_least(
        NODE_ADDRESS,
        "step_cpu_seconds_total slurm_job_id=2 slurm_step_id=0",
        0.01,
    );
    until_at_least(NODE_ADDRESS, "job_energy_joules_total slurm_job_id=2", 10.0);
    until_at_least(NODE_ADDRESS, "job_end_time_seconds slurm_job_id=1", 1.0);
    // Each stop of the node's service waits for the next request for its journal.
    sh("echo JOBWATT_HISTORY_INTERVAL=1s >>/etc/jobwatt/cluster.env");
    sh("systemctl enable --now jobwatt-cluster");
    until_at_least(CLUSTER_ADDRESS, "slurm_job_info slurm_job_id=2", 1.0);
    until_at_least(CLUSTER_ADDRESS, "history_up", 1.0);
    assert_eq!(
        sh("cd /var/lib/jobwatt-cluster && stat -c '%U %a' . history.db"),
        "jobwatt-cluster 700\njobwatt-cluster 600"
    );
    check_sandbox();
    check_device_access();
    check_private_data();
    check_listen_addresses();
    check_late_driver();

    // The service is started without its socket unit, so that it opens the port itself. An upgrade
    // from that state must still enable and start the socket.
    assert_no_counter_falls(
        "systemctl disable jobwatt.socket && systemctl stop jobwatt.socket jobwatt.service
        systemctl start --job-mode=ignore-requirements jobwatt.service && ! systemctl is-active jobwatt.socket",
    );
    // The upgrade is to the same package with a higher version. With cpufreq as its source of clock
    // rates, the restarted service must give up CAP_PERFMON.
    assert_no_counter_falls(
        "echo JOBWATT_FREQUENCY_SOURCE=cpufreq >>/etc/jobwatt/node.env
        dpkg-deb -R \"$DEB\" /tmp/next && sed -i '/^Version/s/$/.1/' /tmp/next/DEBIAN/control
        dpkg-deb -Znone -b /tmp/next /tmp/next.deb && dpkg -i /tmp/next.deb",
    );
    sh("systemctl is-enabled jobwatt.socket && systemctl is-active jobwatt.socket");
    assert_eq!(
        capabilities(main_pid("jobwatt"), "CapPrm"),
        CapabilitySet::DAC_READ_SEARCH
    );

    // This turns on IPMI and shortens the watchdog to 8 s. The service is then stopped, which must
    // leave its runtime folder alone, and is started again by a request to its socket.
    sh("mkdir /etc/systemd/system/jobwatt.service.d
        echo JOBWATT_PLATFORM_IPMI=/dev/ipmi0 >>/etc/jobwatt/node.env
        printf '[Service]\\nWatchdogSec=8\\nDeviceAllow=/dev/ipmi0 r\\n' >/etc/systemd/system/jobwatt.service.d/quick.conf");
    assert_no_counter_falls(
        "systemctl daemon-reload && touch /run/jobwatt/kept && systemctl stop jobwatt && rm /run/jobwatt/kept && busybox wget -qO- 127.0.0.1:10306/-/healthy",
    );
    // QEMU's BMC cannot measure power, so the expected answer is an IPMI error code.
    wait_for("the BMC's answer, through the kernel's driver", || {
        let page = Client::of(NODE_ADDRESS).get("/").unwrap();
        page.contains("power reading, with completion code 0xc")
            .then_some(())
    });
    let (process, joules) = (
        main_pid("jobwatt"),
        scrape(NODE_ADDRESS).sum("rapl_energy_joules_total"),
    );
    // A healthy service must outlast the watchdog: this waits for 12 s at 50 W. A frozen one must
    // not.
    until_at_least(
        NODE_ADDRESS,
        "rapl_energy_joules_total",
        joules + 50.0 * 12.0,
    );
    assert_eq!(main_pid("jobwatt"), process);
    assert_no_counter_falls(
        "systemctl kill -s STOP jobwatt && until journalctl -u jobwatt | grep -q 'Watchdog timeout'; do sleep 1; done; systemctl kill -s KILL jobwatt || true",
    );

    // The guest has no resctrl, like a node of a mixed cluster that shares its settings with
    // others. The drop-in must not keep the service from starting there, and its clean-up must run.
    // The cluster role is stopped meanwhile, because its next request would start the service again.
    assert_no_counter_falls(
        "cp /usr/share/jobwatt/systemd/memory-traffic.conf /etc/systemd/system/jobwatt.service.d/
        echo JOBWATT_MEMORY_TRAFFIC=on >>/etc/jobwatt/node.env
        systemctl daemon-reload && systemctl stop jobwatt-cluster && systemctl stop jobwatt
        systemctl show jobwatt -p ExecStopPost | grep -q 'clean-resctrl.*code=exited ; status=0'
        systemctl start jobwatt jobwatt-cluster",
    );

    // Purging the .deb must keep the records and the state, from which the .rpm then carries on.
    let joules = scrape(NODE_ADDRESS).sum("job_energy_joules_total");
    sh("dpkg --purge jobwatt && ! systemctl is-active jobwatt jobwatt.socket jobwatt-cluster");
    assert_eq!(
        sh("find /etc/systemd/system /etc/jobwatt -name 'jobwatt*' -type l 2>/dev/null || true"),
        ""
    );
    assert!(
        records(Path::new("/var/lib/jobwatt"))
            .iter()
            .any(|record| record["job_id"] == 1)
    );
    sh("test -s /var/lib/jobwatt-cluster/history.db");

    sh(
        "rm -r /etc/systemd/system/jobwatt.service.d && rpm -i --nodeps \"$RPM\" && systemctl enable --now jobwatt",
    );
    assert!(scrape(NODE_ADDRESS).sum("job_energy_joules_total") >= joules);
    assert_no_counter_falls("rpm -U --nodeps --replacepkgs \"$RPM\"");
    first_bill::follow_the_guide(&lab);
    sh("systemctl is-enabled jobwatt && rpm -e jobwatt && ! systemctl is-active jobwatt");
}
