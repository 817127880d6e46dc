//! The program as an administrator meets it: flags, routes, logs and signals.

use std::fs::{self, Permissions};
use std::io::Read;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use jobwatt::internals::routes::{NodeRoutes, RouteInputs};
use jobwatt::internals::server::Server;
use jobwatt::internals::{MetricSelection, SnapshotPublisher};

use crate::support::client::Client;
use crate::support::exporter::{Exporter, PROGRAM, command, command_for, http, records};
use crate::support::scrape::Scrape;
use crate::support::tree::{INTEL_RANGE, SCOPE, Tree};
use crate::support::wait_for;

/// Asserts that the command exits with code 2, and returns its error message.
#[track_caller]
pub fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

/// A command that runs the exporter on `tree` without privileges. Root may read and write anything,
/// so under root it runs a copy of the program as nobody.
pub fn unprivileged(tree: &Tree) -> Command {
    if !rustix::process::geteuid().is_root() {
        return command_for(tree, PROGRAM);
    }
    let copy = tree.path("jobwatt");
    tree.mkdir("state");
    // Another process makes the copy. A thread of this one could fork while the file is open for
    // writing, and executing it would then fail as "busy".
    assert!(
        copy.exists()
            || Command::new("cp")
                .arg(PROGRAM)
                .arg(&copy)
                .status()
                .unwrap()
                .success()
    );
    fs::set_permissions(tree.path(""), Permissions::from_mode(0o755)).unwrap();
    std::os::unix::fs::chown(tree.path("state"), Some(65_534), None).unwrap();
    let mut command = command_for(tree, copy);
    // The user nobody may be unable to read the checkout's slurm.conf.
    tree.write("open.conf", "ClusterName=test");
    command.env("SLURM_CONF", tree.path("open.conf"));
    command.uid(65_534).gid(65_534);
    command
}

#[test]
fn routes_answer_and_sigterm_is_a_clean_exit() {
    let tree = Tree::new(1, 2);
    let mut exporter = Exporter::on(&tree, &[]);
    for (path, status) in [
        ("/", 200),
        ("/-/healthy", 200),
        ("/metrics?x=1", 200),
        ("/nothing", 404),
    ] {
        assert_eq!(exporter.get(path).0, status, "{path}");
    }
    assert_eq!(
        http()
            .post(exporter.url("/metrics"))
            .send_empty()
            .unwrap()
            .status(),
        405
    );
    assert_eq!(exporter.stop().code(), Some(0));
    assert_eq!(exporter.warnings(), [""; 0]);
}

#[test]
fn metrics_are_compressed_only_when_asked() {
    let tree = Tree::new(1, 2);
    let exporter = Exporter::on(&tree, &[]);
    for (offer, is_compressed) in [
        ("deflate, GZIP;q=0.5", true),
        ("gzip;q=0", false),
        ("identity", false),
    ] {
        let request = http()
            .get(exporter.url("/metrics"))
            .header("Accept-Encoding", offer);
        let (head, body) = request.call().unwrap().into_parts();
        assert_eq!(
            head.headers["content-type"],
            "text/plain; version=0.0.4; charset=utf-8"
        );
        assert_eq!(head.headers.contains_key("content-encoding"), is_compressed);
        let (mut body, mut text) = (body.into_reader(), String::new());
        match is_compressed {
            true => flate2::read::GzDecoder::new(body)
                .read_to_string(&mut text)
                .unwrap(),
            false => body.read_to_string(&mut text).unwrap(),
        };
        assert_eq!(Scrape::parse(text).sum("node_cpus"), 2.0);
    }
}

#[test]
fn without_rapl_it_serves_the_rest_and_says_what_is_missing() {
    let tree = Tree::new(1, 2);
    tree.set_cpu_stat(&format!("{SCOPE}/job_42"), 3.0);
    let exporter = Exporter::on(&tree, &[]);
    let scrape = exporter.after_samples(3);
    assert_eq!(scrape.sum("job_cpu_seconds_total"), 3.0);
    assert_eq!(scrape.sum("source_info source=rapl method=none"), 1.0);
    assert_eq!(scrape.get("source_up source=rapl"), None);
    for word in ["joules", "watts", "hertz", "simulated"] {
        assert!(
            !scrape.series.keys().any(|series| series.contains(word)),
            "{word}"
        );
    }
    assert_eq!(exporter.log().matches("modprobe intel_rapl_msr").count(), 1);
}

#[test]
fn an_unreadable_meter_is_logged_once_with_its_remedy() {
    let tree = Tree::new(1, 2);
    tree.add_zone("intel-rapl:0", "package-0", INTEL_RANGE, 5);
    tree.set_cpu_stat(&format!("{SCOPE}/job_42"), 3.0);
    let file = tree.path("sys/class/powercap/intel-rapl:0/energy_uj");
    fs::set_permissions(file, Permissions::from_mode(0o000)).unwrap();
    let exporter = Exporter::start(&mut unprivileged(&tree));
    let scrape = exporter.after_samples(5);
    assert_eq!(scrape.sum("source_up source=rapl"), 0.0);
    assert_eq!(scrape.get("rapl_energy_joules_total"), None);
    assert_eq!(scrape.sum("job_cpu_seconds_total"), 3.0);
    let warnings = exporter.warnings();
    assert!(
        warnings.len() == 1 && warnings[0].contains("CAP_DAC_READ_SEARCH"),
        "{warnings:?}"
    );
}

#[test]
fn cgroups_that_cannot_be_searched_are_a_failure_not_an_absence() {
    let tree = Tree::new(1, 2);
    tree.set_cpu_stat(&format!("{SCOPE}/job_42"), 3.0);
    let set_mode = |mode| {
        fs::set_permissions(
            tree.path("sys/fs/cgroup/system.slice"),
            Permissions::from_mode(mode),
        )
    };
    set_mode(0o000).unwrap();
    let exporter = Exporter::start(&mut unprivileged(&tree));
    assert_eq!(exporter.scrape().sum("source_up source=cgroup"), 0.0);
    set_mode(0o755).unwrap();
    exporter.until_value("job_cpu_seconds_total", 3.0);
}

#[test]
fn a_fault_that_comes_and_goes_is_logged_once() {
    let tree = Tree::new(1, 2);
    let exporter = Exporter::on(&tree, &[]);
    for _ in 0..3 {
        tree.write("proc/stat", "garbage");
        assert_eq!(
            exporter
                .until_value("source_up source=cpu", 0.0)
                .sum("node_cpus"),
            2.0
        );
        tree.set_busy_ticks(&[0, 0]);
        exporter.until_value("source_up source=cpu", 1.0);
    }
    assert_eq!(exporter.warnings().len(), 1);
}

#[test]
fn a_wrong_flag_is_named_and_touches_no_state() {
    let tree = Tree::new(1, 2);
    for (flag, remedy) in [
        ("--sample.intervall=1s", "--sample.interval"),
        ("--sample.interval=5", "250ms"),
        ("--sample.interval=10ms", "100ms"),
        ("--power.window=0s", "100ms"),
        ("--power.idle=cpu=40", "package and dram"),
        ("--web.listen-address=10306", ":PORT"),
        ("--records.max-size=5", "16KiB"),
        ("--metrics.exclude=joules", "docs/reference/metrics.md"),
        ("--path.sysfs=/nowhere", "not a directory"),
        ("--node.name=a\nb", "control characters"),
    ] {
        let message = refusal(command_for(&tree, PROGRAM).arg(flag));
        let name = flag.split('=').next().unwrap();
        assert!(
            message.contains(name) && message.contains(remedy),
            "{message}"
        );
    }
    assert!(!tree.path("state").exists());
}

#[test]
fn a_taken_port_is_named_and_a_node_accounts_for_jobs_until_it_is_free() {
    let (tree, taken) = (Tree::new(1, 2), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    let flags = ["--web.listen-address", &address];
    let is_named = |text: &str| text.contains(&address) && text.contains("in use");
    let message = refusal(command(PROGRAM).arg("demo").args(flags));
    assert!(is_named(&message), "{message}");

    tree.set_cpu_stat(&format!("{SCOPE}/job_42"), 3.0);
    let mut node = command_for(&tree, PROGRAM);
    let exporter = Exporter::start(node.args(flags).arg("--web.listen-address=127.0.0.1:0"));
    assert!(is_named(&exporter.warnings()[0]), "{}", exporter.log());
    exporter.until_value("job_cpu_seconds_total job=42", 3.0);
    tree.remove(&format!("{SCOPE}/job_42"));
    wait_for("the record", || records(&tree.path("state")).pop());
    drop(taken);
    Client::of(&address).until_served();
}

#[test]
fn a_narrowed_socket_answers_at_the_given_addresses_only() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let routes = NodeRoutes {
        journal: None,
        inputs: RouteInputs {
            latest: SnapshotPublisher::default().latest(),
            push_status: None,
        },
        selection: MetricSelection::new(&[], None).unwrap(),
        privacy: Default::default(),
    };
    let server = Server::new(Box::new(routes), None);
    let cases = [
        (&["127.0.0.2", "127.0.0.1"][..], true),
        (&["0.0.0.0"], true),
        (&["::"], true),
        (&["127.0.0.2", "::1"], false),
        (&[], false),
    ];
    let clients = cases.map(|(only, _)| {
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let client = Client::of(&listener.local_addr().unwrap().to_string());
        let only = only.iter().map(|address| address.parse().unwrap());
        runtime.spawn(server.clone().serve(listener, Some(only.collect())));
        client
    });
    let ask = move || clients.map(|client| client.status().is_some());
    let answered = runtime.block_on(runtime.spawn_blocking(ask)).unwrap();
    assert_eq!(answered, cases.map(|(_, is_answered)| is_answered));
}

#[test]
fn flags_shape_the_scrape() {
    let tree = Tree::new(1, 2);
    tree.add_zone("intel-rapl:0", "package-0", INTEL_RANGE, 5);
    let mut command = command_for(&tree, PROGRAM);
    command.env(
        "JOBWATT_POWER_IDLE",
        "package=40;test cpu:package=55.5;EPYC:package=90",
    );
    command
        .env("SLURMD_NODENAME", "n01")
        .env("JOBWATT_CLUSTER_NAME", "a\"b");
    command.env("JOBWATT_POWER_WINDOW", "");
    command.args(["--metrics.exclude=process_*", "--metrics.exclude=node_cpu*"]);
    let scrape = Exporter::start(&mut command).scrape();
    assert_eq!(scrape.sum("rapl_idle_power_watts"), 55.5);
    assert_eq!(
        scrape.sum("source_info source=idle_power method=configured"),
        1.0
    );
    assert_eq!(scrape.sum("node_info slurm_node=n01"), 1.0);
    assert!(!scrape.text.contains("process_") && !scrape.text.contains("node_cpu"));
    assert!(
        scrape
            .series
            .keys()
            .all(|series| series.contains(r#"cluster="a\"b""#))
    );
}

#[test]
fn every_flag_has_an_environment_form_and_is_documented() {
    let help_of = |role: &str| {
        command(PROGRAM)
            .args(role.split_whitespace())
            .arg("--help")
            .output()
            .unwrap()
            .stdout
    };
    let help = String::from_utf8(
        [
            "",
            "cluster",
            "demo",
            "check-split",
            "clean-resctrl",
            "doctor",
            "job",
            "jobs",
            "report",
            "audit",
            "mail",
            "summary",
        ]
        .map(help_of)
        .concat(),
    )
    .unwrap();
    let manual = fs::read_to_string(crate::support::project_file(
        "docs/reference/configuration.md",
    ))
    .unwrap();
    let lines = help
        .lines()
        .filter_map(|line| line.strip_prefix("      --"));
    let flags: Vec<_> = lines.map(|line| line.split(' ').next().unwrap()).collect();
    assert!(flags.len() > 10, "{help}");
    for flag in flags {
        let variable = format!("JOBWATT_{}", flag.to_uppercase().replace(['.', '-'], "_"));
        // The help has `[env: NAME=]`, or `[env: NAME]` if the variable's value is hidden.
        assert!(
            ["=", "]"]
                .iter()
                .any(|end| help.contains(&format!("{variable}{end}"))),
            "{variable}"
        );
        assert!(manual.contains(&format!("`--{flag}`")), "{flag}");
    }
}

#[test]
fn the_demo_says_that_it_is_simulated_and_has_jobs_at_once() {
    let exporter = Exporter::start(command(PROGRAM).arg("demo"));
    let scrape = exporter.scrape();
    assert_eq!(
        scrape.labels("source_info method=simulated", "source"),
        ["cgroup", "cpu", "frequency", "ipmi", "nvml", "rapl"]
    );
    assert_eq!(scrape.labels("rapl_power_watts", "package"), ["0", "1"]);
    assert!(scrape.count("job_end_time_seconds") > 0 && scrape.sum("job_power_watts") > 50.0);
    assert!(exporter.get("/").1.contains("Simulated"));
    let later = exporter.after_samples(1);
    assert!(later.sum("rapl_energy_joules_total") > scrape.sum("rapl_energy_joules_total"));
}

#[test]
fn check_split_says_why_it_cannot_run() {
    let tree = Tree::new(1, 2);
    let check = || refusal(command_for(&tree, PROGRAM).args(["check-split", "--check.phase=1s"]));
    assert!(check().contains("there is no RAPL to check with"));
    tree.add_zone("intel-rapl:0", "package-0", INTEL_RANGE, 0);
    tree.add_jobs(1, 1);
    assert!(check().contains("Drain the node"));
}
