//! What `packaging/build` has made.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use regex_lite::Regex;
use tempfile::TempDir;

use super::{succeed, target_directory};
use crate::support::exporter::{Exporter, command};

pub fn package(ending: &str) -> PathBuf {
    let all = fs::read_dir(target_directory().join("packages")).expect("run packaging/build first");
    let mut all = all.map(|entry| entry.unwrap().path());
    all.find(|path| path.extension().unwrap() == ending)
        .unwrap()
}

fn unpacked(ending: &str, script: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    succeed(
        Command::new("sh")
            .args(["-c", script])
            .arg(package(ending))
            .current_dir(&folder),
    );
    folder
}

fn files(folder: &TempDir) -> BTreeSet<String> {
    let listing = succeed(
        Command::new("find")
            .args([".", "!", "-type", "d", "-printf", "%m /%P\n"])
            .current_dir(folder),
    );
    listing.lines().map(String::from).collect()
}

#[test]
#[ignore = "needs the packages and rpm; tests/run runs it"]
fn both_packages_hold_the_same_files() {
    let deb = unpacked("deb", "dpkg-deb -x \"$0\" .");
    let rpm = unpacked("rpm", "rpm2cpio \"$0\" | cpio -id --quiet");
    assert_eq!(
        Vec::from_iter(&files(&deb) ^ &files(&rpm)),
        [
            "644 /usr/share/doc/jobwatt/copyright",
            "644 /usr/share/zsh/site-functions/_jobwatt",
            "644 /usr/share/zsh/vendor-completions/_jobwatt"
        ]
    );
    for file in [
        "755 /usr/bin/jobwatt",
        "600 /etc/jobwatt/node.env",
        "600 /etc/jobwatt/cluster.env",
        "644 /etc/jobwatt/mail.env",
        "644 /usr/lib/systemd/system/jobwatt.service",
        "644 /usr/lib/systemd/system/jobwatt.socket",
        "644 /usr/lib/systemd/system/jobwatt-cluster.socket",
        "644 /usr/lib/systemd/system/jobwatt-driver@.service",
        "644 /usr/lib/udev/rules.d/90-jobwatt.rules",
        "755 /usr/share/jobwatt/slurm/prolog",
        "755 /usr/share/jobwatt/slurm/epilog",
        "755 /usr/share/jobwatt/slurm/mail",
        "644 /usr/lib/sysusers.d/jobwatt.conf",
        "644 /usr/share/man/man1/jobwatt.1.gz",
        "644 /usr/share/bash-completion/completions/jobwatt",
        "644 /usr/share/jobwatt/systemd/memory-traffic.conf",
        "644 /usr/share/jobwatt/alerts/node.rules.yml",
        "644 /usr/share/jobwatt/dashboards/job.json",
        "644 /usr/share/jobwatt/deploy/grafana/dashboards/jobwatt.yml",
    ] {
        assert!(files(&rpm).contains(file), "{file}");
        let read = |root: &TempDir| fs::read(root.path().join(&file[5..])).unwrap();
        assert!(read(&deb) == read(&rpm), "{file}");
    }
    let checked = succeed(
        Command::new("promtool")
            .args(["check", "config"])
            .arg(rpm.path().join("usr/share/jobwatt/deploy/prometheus.yml")),
    );
    assert!(checked.contains("8 rule files found"), "{checked}");

    let ask = |format| {
        succeed(
            Command::new("rpm")
                .args(["-qp", "--qf", format])
                .arg(package("rpm")),
        )
    };
    assert!(
        ask("[%{FILEUSERNAME} %{FILEGROUPNAME} ]")
            .split_whitespace()
            .all(|owner| owner == "root")
    );
    let flags = ask("[%{FILENAMES} %{FILEFLAGS:fflags}\n]");
    for name in ["node", "mail"] {
        assert!(flags.contains(&format!("/etc/jobwatt/{name}.env cn\n")));
    }
    assert_eq!(ask("%{PAYLOADCOMPRESSOR}"), "xz");
}

#[test]
#[ignore = "needs the packages; tests/run runs it"]
fn the_binary_runs_on_glibc_2_28() {
    let deb = unpacked("deb", "dpkg-deb -x \"$0\" .");
    let binary = deb.path().join("usr/bin/jobwatt");
    let symbols = succeed(Command::new("objdump").arg("-T").arg(&binary));
    let version = Regex::new(r"GLIBC_2\.(\d+)").unwrap();
    let minors = version
        .captures_iter(&symbols)
        .map(|found| found[1].parse::<u32>().unwrap());
    assert!(minors.max().unwrap() <= 28);

    let glibc = target_directory().join("packaging/glibc");
    let libraries = glibc.join(format!(
        "{}-conda-linux-gnu/sysroot/lib64",
        std::env::consts::ARCH
    ));
    let mut on_old = command(libraries.join("ld-2.28.so"));
    on_old
        .arg("--library-path")
        .arg(std::env::join_paths([&libraries, &glibc.join("lib")]).unwrap());
    let demo = Exporter::start(on_old.arg(binary).arg("demo"));
    assert!(demo.after_samples(1).sum("job_power_watts") > 0.0);
    let maps = fs::read_to_string(format!("/proc/{}/maps", demo.process.0.id())).unwrap();
    assert!(maps.contains("libc-2.28.so"));
}
