//! The packages under a real systemd and a real Slurm, in `tests/lab/guest --systemd`. The meter is
//! a plain file where the kernel would have it, and perf's software clock stands in for APERF.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::thread::CapabilitySet;

use super::lab::Lab;
use super::packages::package;
use super::privileges::{capabilities, status};
use super::succeed;
use crate::support::client::Client;
use crate::support::exporter::records;
use crate::support::scrape::Scrape;
use crate::support::wait_for;

const NODE: &str = "127.0.0.1:10306";
const CLUSTER: &str = "127.0.0.1:10307";

/// 50 W, readable by root alone. Debian's kernel wants more than `CAP_PERFMON` until it is told otherwise.
const HARDWARE: &str = r#"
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

/// The guest has no list of the packages whose files it borrows.
const DEPENDENCIES: &str = r#"
for p in libc6 libgcc-s1 passwd; do
    printf 'Package: %s\nStatus: install ok installed\nVersion: 2.28\nArchitecture: amd64\nMaintainer: -\nDescription: -\n\n' $p
done >/var/lib/dpkg/status
"#;

/// Shows the services' logs if the test fails.
struct Journal;

impl Drop for Journal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            _ = Command::new("journalctl")
                .args(["--no-pager", "-n", "80", "-u", "jobwatt*"])
                .status();
        }
    }
}

#[track_caller]
fn sh(script: &str) -> String {
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", script])
        .env("DEB", package("deb"))
        .env("RPM", package("rpm"));
    succeed(&mut shell).trim().into()
}

fn main_process(unit: &str) -> u32 {
    sh(&format!("systemctl show -P MainPID {unit}"))
        .parse()
        .unwrap()
}

fn scrape(address: &str) -> Scrape {
    let answer = Client::of(address).get("/metrics").unwrap();
    Scrape::parse(answer.split_once("\r\n\r\n").unwrap().1.into())
}

#[track_caller]
fn until(address: &str, selector: &str, least: f64) -> Scrape {
    Client::of(address).until_served();
    wait_for(selector, || {
        Some(scrape(address)).filter(|s| s.count(selector) > 0 && s.sum(selector) >= least)
    })
}

/// Runs a script that must replace the process.
#[track_caller]
fn assert_no_counter_falls(script: &str) {
    let (process, before) = (main_process("jobwatt"), scrape(NODE));
    sh(script);
    wait_for("another process", || {
        (![0, process].contains(&main_process("jobwatt"))).then_some(())
    });
    let after = until(NODE, "node_info", 1.0);
    after.assert_balanced();
    let is_kept = |series: &str| {
        series.contains("_total") && !series.contains("process_") && !series.contains("limit_hits")
    };
    for (series, value) in before.series.iter().filter(|(series, _)| is_kept(series)) {
        assert!(
            after.series.get(series).is_some_and(|new| new >= value),
            "{series} after {script}"
        );
    }
    until(
        NODE,
        "job_energy_joules_total",
        before.sum("job_energy_joules_total") + 10.0,
    );
}

/// The GPUs' have no driver behind them here, which is found out only past the sandbox.
fn check_devices() {
    let opened = |device: &str| {
        sh(&format!(
            "echo $$ >/sys/fs/cgroup/system.slice/jobwatt.service/cgroup.procs; (true <>{device}) 2>&1 || true"
        ))
    };
    sh("mknod /dev/nvidiactl c 195 255; mknod /dev/renderD128 c 226 128");
    for device in ["/dev/nvidiactl", "/dev/renderD128"] {
        assert!(opened(device).contains("No such device"), "{device}");
    }
    assert!(opened("/dev/ipmi0").contains("not permitted"));
}

fn check_confinement() {
    let process = main_process("jobwatt");
    let user = sh("id -u jobwatt");
    assert!(user != "0" && status(process, "Uid").split('\t').all(|id| id == user));
    let (cluster_role, its_user) = (main_process("jobwatt-cluster"), sh("id -u jobwatt-cluster"));
    assert!(its_user != "0" && its_user != user);
    assert!(
        status(cluster_role, "Uid")
            .split('\t')
            .all(|id| id == its_user)
    );
    let group = sh("id -g jobwatt");
    assert!(
        status(cluster_role, "Groups")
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

/// Both places are in the sandbox's sight, and the cache is made after the service has started.
fn check_private_data() {
    let until_withheld = |is_withheld: bool| {
        wait_for("PrivateData to be followed", || {
            let scrape = scrape(NODE);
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

/// The socket unit holds the port on every address all the while.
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
    let _journal = Journal;
    sh(HARDWARE);
    sh(DEPENDENCIES);
    sh("dpkg -i \"$DEB\" && ! systemctl is-active jobwatt && systemctl enable --now jobwatt");
    assert_eq!(Client::of(NODE).status(), Some(200));
    assert_eq!(
        until(NODE, "rapl_energy_joules_total", 50.0)
            .sum("source_info source=rapl method=powercap"),
        1.0
    );

    // Outside /tmp, of which the service has its own.
    let lab = Lab::up_in(Path::new("/srv"), &[]);
    sh(&format!(
        "echo SLURM_CONF={} >>/etc/jobwatt/cluster.env",
        lab.configuration().display()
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
    until(
        NODE,
        "step_cpu_seconds_total slurm_job_id=2 slurm_step_id=0",
        0.01,
    );
    until(NODE, "job_energy_joules_total slurm_job_id=2", 10.0);
    until(NODE, "job_end_time_seconds slurm_job_id=1", 1.0);
    sh("systemctl enable --now jobwatt-cluster");
    until(CLUSTER, "slurm_job_info slurm_job_id=2", 1.0);
    check_confinement();
    check_devices();
    check_private_data();
    check_listen_addresses();

    // As a version left it whose socket was optional: the service has the port itself.
    assert_no_counter_falls(
        "systemctl disable jobwatt.socket && systemctl stop jobwatt.socket jobwatt.service
        systemctl start --job-mode=ignore-requirements jobwatt.service && ! systemctl is-active jobwatt.socket",
    );
    assert_no_counter_falls(
        "echo JOBWATT_FREQUENCY_SOURCE=cpufreq >>/etc/jobwatt/node.env
        dpkg-deb -R \"$DEB\" /tmp/next && sed -i '/^Version/s/$/.1/' /tmp/next/DEBIAN/control
        dpkg-deb -Znone -b /tmp/next /tmp/next.deb && dpkg -i /tmp/next.deb",
    );
    sh("systemctl is-enabled jobwatt.socket && systemctl is-active jobwatt.socket");
    assert_eq!(
        capabilities(main_process("jobwatt"), "CapPrm"),
        CapabilitySet::DAC_READ_SEARCH
    );

    sh("mkdir /etc/systemd/system/jobwatt.service.d
        echo JOBWATT_PLATFORM_IPMI=/dev/ipmi0 >>/etc/jobwatt/node.env
        printf '[Service]\\nWatchdogSec=8\\nDeviceAllow=/dev/ipmi0 r\\n' >/etc/systemd/system/jobwatt.service.d/quick.conf");
    assert_no_counter_falls(
        "systemctl daemon-reload && touch /run/jobwatt/kept && systemctl stop jobwatt && rm /run/jobwatt/kept && busybox wget -qO- 127.0.0.1:10306/-/healthy",
    );
    wait_for("the BMC's answer, through the kernel's driver", || {
        let page = Client::of(NODE).get("/").unwrap();
        page.contains("power reading, with completion code 0xc")
            .then_some(())
    });
    let (process, joules) = (
        main_process("jobwatt"),
        scrape(NODE).sum("rapl_energy_joules_total"),
    );
    until(NODE, "rapl_energy_joules_total", joules + 50.0 * 12.0);
    assert_eq!(main_process("jobwatt"), process);
    assert_no_counter_falls(
        "systemctl kill -s STOP jobwatt && until journalctl -u jobwatt | grep -q 'Watchdog timeout'; do sleep 1; done; systemctl kill -s KILL jobwatt || true",
    );

    let joules = scrape(NODE).sum("job_energy_joules_total");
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

    sh(
        "rm -r /etc/systemd/system/jobwatt.service.d && rpm -i --nodeps \"$RPM\" && systemctl enable --now jobwatt",
    );
    assert!(scrape(NODE).sum("job_energy_joules_total") >= joules);
    assert_no_counter_falls("rpm -U --nodeps --replacepkgs \"$RPM\"");
    sh("systemctl is-enabled jobwatt && rpm -e jobwatt && ! systemctl is-active jobwatt");
}
