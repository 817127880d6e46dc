//! What Slurm's `PrivateData` hides goes to no client that has not authenticated.

use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::cli::command_line::unprivileged;
use crate::slurm::cluster_rest;
use crate::slurm::listings::text_node;
use crate::support::certificates::{Certificates, MUTUAL_TLS, TLS, basic_auth_section};
use crate::support::client::Client;
use crate::support::command_output::CommandOutput;
use crate::support::controller::FakeCommands;
use crate::support::exporter::{Exporter, PROGRAM, command, command_for, http, records};
use crate::support::mock_collector::MockCollector;
use crate::support::shipped::{json_items, json_str};
use crate::support::tree::{INTEL_RANGE, SCOPE, Tree};
use crate::support::{mock_server, wait_for};

/// A job id that is too long to turn up by chance in a value.
const JOB: &str = "4242424242";
const REMEDIES: [&str; 2] = ["--web.config.file", "--web.allow-anonymous"];

/// All that the routes give without authentication.
pub fn shown_to_anybody(role: &Exporter) -> String {
    let paths = [
        "/",
        "/metrics",
        "/journal",
        "/targets",
        "/targets/off",
        "/-/ready",
        "/-/healthy",
    ];
    let mut shown = paths.map(|path| role.get(path).1).concat();
    let gzipped = http()
        .get(role.url("/metrics"))
        .header("Accept-Encoding", "gzip");
    let mut unpacked =
        flate2::read::GzDecoder::new(gzipped.call().unwrap().into_body().into_reader());
    unpacked.read_to_string(&mut shown).unwrap();
    shown
}

#[track_caller]
pub fn assert_hides(role: &Exporter, secrets: &[&str]) {
    let shown = shown_to_anybody(role);
    for secret in secrets {
        assert!(!shown.contains(secret), "{secret} is in:\n{shown}");
    }
}

/// Asserts that the log and the status page each give the cause and both remedies.
#[track_caller]
fn assert_says_why(role: &Exporter, cause: &str) {
    for output in [role.warnings().concat(), role.get("/").1] {
        let mut words = REMEDIES.into_iter().chain([cause]);
        assert!(words.all(|word| output.contains(word)), "{output}");
    }
}

fn withheld(role: &Exporter) -> Vec<String> {
    role.scrape().labels("withheld_info", "data")
}

#[track_caller]
fn until_withheld(role: &Exporter, data: &[&str]) {
    wait_for("the setting", || (withheld(role) == data).then_some(()));
}

fn node_with_a_job(slurm_conf: &str) -> Tree {
    let tree = Tree::new(1, 2);
    tree.add_zone("intel-rapl:0", "package-0", INTEL_RANGE, 0);
    tree.set_cpu_stat(&format!("{SCOPE}/job_{JOB}/step_0"), 3.0);
    tree.set_cpu_stat(&format!("{SCOPE}/job_{JOB}"), 3.0);
    tree.write("slurm.conf", slurm_conf);
    tree
}

fn node(tree: &Tree) -> Command {
    let mut node = command_for(tree, PROGRAM);
    node.env("SLURM_CONF", tree.path("slurm.conf"));
    node
}

#[test]
fn a_node_shows_no_job_on_any_route_and_still_records_and_pushes_it() {
    let tree = node_with_a_job("PrivateData=jobs,nodes");
    let collector = MockCollector::start("http/protobuf");
    let exporter = Exporter::start(node(&tree).args(collector.flags()));
    collector.until(&format!("job.cpus slurm.job.id={JOB}"), 2.0);
    let secrets = [JOB, "jobwatt_job_", "jobwatt_step_", "consumer="];
    assert_hides(&exporter, &secrets);
    assert_eq!(withheld(&exporter), ["jobs"]);
    assert_eq!(exporter.scrape().sum("node_cpus"), 2.0);
    assert_says_why(&exporter, "has PrivateData=jobs");
    let pushed = collector.after(1).points;
    assert!(!pushed.iter().any(|(name, _)| name.contains("withheld")));

    // The cause of this failure has the path of the job's cgroup in it.
    tree.write(&format!("{SCOPE}/job_{JOB}/cpu.stat"), "garbage");
    exporter.until_value("source_up source=cgroup", 0.0);
    exporter.until_logged(JOB, 1);
    assert_hides(&exporter, &secrets);

    tree.remove(&format!("{SCOPE}/job_{JOB}"));
    let record = wait_for("a record", || records(&tree.path("state")).pop());
    assert_eq!(record["job_id"].to_string(), JOB);
    let (status, why) = exporter.get("/journal");
    assert!(
        status == 403 && REMEDIES.iter().all(|it| why.contains(it)),
        "{why}"
    );
    assert_hides(&exporter, &secrets);
}

#[test]
fn a_node_follows_slurm_conf_and_withholds_while_it_cannot_read_it() {
    let tree = node_with_a_job("PrivateData=nodes\nInclude site.conf");
    tree.write("site.conf", "KillWait=2");
    let exporter = Exporter::start(unprivileged(&tree).env("SLURM_CONF", tree.path("slurm.conf")));
    assert_eq!(exporter.scrape().jobs(), [JOB]);
    assert!(exporter.get("/").1.contains(JOB) && exporter.warnings().is_empty());

    fs::set_permissions(tree.path("site.conf"), Permissions::from_mode(0o000)).unwrap();
    until_withheld(&exporter, &["jobs"]);
    exporter.until_logged("withheld", 1);
    assert_hides(&exporter, &[JOB]);
    assert_says_why(&exporter, "Permission denied");

    fs::set_permissions(tree.path("site.conf"), Permissions::from_mode(0o644)).unwrap();
    until_withheld(&exporter, &[]);
    tree.write("site.conf", "PrivateData=jobs");
    until_withheld(&exporter, &["jobs"]);
}

#[test]
fn a_password_or_a_certificate_gets_everything_and_tls_alone_does_not() {
    let (tree, ours) = (node_with_a_job("PrivateData=jobs"), Certificates::new());
    let optional = MUTUAL_TLS.replace("RequireAndVerifyClientCert", "VerifyClientCertIfGiven");
    for (config, has_certificate, gets_jobs, warns) in [
        (
            format!("{TLS}{}", basic_auth_section("secret", 4)),
            false,
            true,
            false,
        ),
        (format!("{TLS}{MUTUAL_TLS}"), true, true, false),
        (format!("{TLS}{optional}"), true, true, false),
        (format!("{TLS}{optional}"), false, false, false),
        (TLS.into(), true, false, true),
    ] {
        let mut node = node(&tree);
        let exporter =
            Exporter::listening(node.arg("--web.config.file").arg(ours.web_config(&config)));
        // A password counts only where the configuration has it.
        let client = Client::of(&exporter.address).logged_in("prometheus", "secret");
        let client = client.trusting(&ours, has_certificate.then_some(&ours));
        client.until_served();
        for path in ["/", "/metrics"] {
            let answer = client.get(path).unwrap();
            assert_eq!(answer.contains(JOB), gets_jobs, "{config}");
            assert_eq!(answer.contains("withheld"), !gets_jobs, "{config}");
        }
        let status = if gets_jobs { "200" } else { "403" };
        assert_eq!(&client.get("/journal").unwrap()[9..12], status, "{config}");
        assert_eq!(exporter.warnings().len(), usize::from(warns), "{config}");
    }
}

#[test]
fn nothing_is_withheld_or_warned_of_with_the_flag_without_a_port_or_in_the_demo() {
    let tree = node_with_a_job("PrivateData=all");
    let mut demo = command(PROGRAM);
    demo.arg("demo").env("SLURM_CONF", tree.path("slurm.conf"));
    for role in [node(&tree).arg("--web.allow-anonymous"), &mut demo] {
        let role = Exporter::start(role);
        assert!(!role.scrape().jobs().is_empty() && withheld(&role).is_empty());
        assert_eq!(role.warnings(), [""; 0]);
    }

    let collector = MockCollector::start("http/protobuf");
    let log = fs::File::create(tree.path("log")).unwrap();
    let mut pusher = node(&tree);
    pusher
        .arg("--web.listen-address=none")
        .args(collector.flags());
    let _pusher = crate::support::exporter::Process(pusher.stderr(log).spawn().unwrap());
    collector.until(&format!("job.cpus slurm.job.id={JOB}"), 2.0);
    let log = fs::read_to_string(tree.path("log")).unwrap();
    assert!(
        log.contains("pushing") && !log.contains("withheld"),
        "{log}"
    );
}

#[test]
fn doctor_says_who_can_read_jobs() {
    let (tree, ours) = (node_with_a_job("PrivateData=jobs"), Certificates::new());
    tree.write("node.env", "");
    let finding = |mut doctor: Command, url: &str, flags: &[&str]| {
        (doctor.args([
            "doctor",
            "--json",
            "--doctor.watch=100ms",
            "--exporter",
            url,
        ]))
        .args(flags)
        .env("JOBWATT_DOCTOR_SETTINGS", tree.path("node.env"));
        let answer = CommandOutput::of(&mut doctor).json(1);
        let mut checks = json_items(&answer["checks"]);
        checks.find(|it| it["check"] == "privacy").unwrap().clone()
    };
    let exporter = Exporter::start(&mut node(&tree));
    let not_running = mock_server::http(|_| (503, Vec::new()));
    for (doctor, url) in [
        (node(&tree), &exporter.url("")),
        (command_for(&tree, PROGRAM), &exporter.url("")),
        (node(&tree), &not_running),
    ] {
        let finding = finding(doctor, url, &[]);
        assert!(
            finding["code"] == "withheld" && finding["level"] == "warning",
            "{finding}"
        );
        assert!(
            REMEDIES
                .iter()
                .all(|it| json_str(&finding["remedy"]).contains(it))
        );
    }
    drop(exporter);

    // The service has not been told where slurm.conf is.
    let exporter = Exporter::on(&tree, &[]);
    let code = |doctor, flags: &[&str]| finding(doctor, &exporter.url(""), flags)["code"].clone();
    assert_eq!(code(node(&tree), &[]), "exposed");
    assert_eq!(code(node(&tree), &["--web.allow-anonymous"]), "open");
    assert_eq!(code(command_for(&tree, PROGRAM), &[]), "public");
    // It has been told since, and has not been restarted.
    let setting = format!("SLURM_CONF={}", tree.path("slurm.conf").display());
    tree.write("node.env", &setting);
    let mut doctor = command_for(&tree, PROGRAM);
    doctor.env_remove("SLURM_CONF");
    assert_eq!(code(doctor, &[]), "exposed");
    let config = ours.web_config(&basic_auth_section("secret", 4));
    assert_eq!(
        code(
            node(&tree),
            &["--web.config.file", config.to_str().unwrap()]
        ),
        "protected"
    );
}

const JOB_DETAILS: [&str; 4] = [JOB, "alice", "phys", "jobwatt_slurm_job_"];
const NODE_DETAILS: [&str; 5] = [
    "node7",
    "node8",
    "10.0.0.7",
    "bad DIMM",
    "jobwatt_slurm_node_",
];

fn cluster_with_a_job() -> FakeCommands {
    let more = "   NodeAddr=10.0.0.7\n   Reason=bad DIMM [root@1700000000]\n";
    let slurm = FakeCommands::new(
        text_node("node7", "MIXED+DRAIN", more) + &text_node("node8", "IDLE+POWERED_DOWN", ""),
    );
    slurm.set_jobs(format!(
        "{JOB}|RUNNING|4|7|2|8|1700000000|N/A|node7|alice|main|phys|"
    ));
    slurm
}

#[track_caller]
fn assert_shows(shown: &str, words: &[&str]) {
    assert!(words.iter().all(|word| shown.contains(word)), "{shown}");
}

#[test]
fn the_cluster_role_follows_the_controller_s_setting() {
    let slurm = cluster_with_a_job();
    let role = Exporter::start(&mut slurm.cluster_role());
    assert_shows(
        &shown_to_anybody(&role),
        &[&JOB_DETAILS[..], &NODE_DETAILS].concat(),
    );

    slurm.set_private_data("jobs,usage");
    until_withheld(&role, &["jobs"]);
    assert_hides(&role, &JOB_DETAILS);
    assert_says_why(&role, "Slurm has PrivateData=jobs");
    assert_shows(&shown_to_anybody(&role), &NODE_DETAILS);
    assert!(role.get("/").1.contains("Running jobs</dt><dd>–"));

    slurm.set_private_data("nodes");
    until_withheld(&role, &["nodes"]);
    assert_hides(&role, &NODE_DETAILS);
    assert_shows(&shown_to_anybody(&role), &JOB_DETAILS);
    for path in ["/targets", "/targets/off"] {
        let (status, why) = role.get(path);
        assert_eq!(status, 403);
        assert_shows(&why, &REMEDIES);
    }

    slurm.write("config", "nonsense");
    until_withheld(&role, &["jobs", "nodes"]);
    assert_says_why(&role, "PrivateData is unknown");
    slurm.set_private_data("none");
    until_withheld(&role, &[]);
}

#[test]
fn a_failed_poll_gives_nothing_away_in_its_cause_or_its_old_list() {
    let slurm = cluster_with_a_job();
    let role = Exporter::start(&mut slurm.cluster_role());
    slurm.write(
        "squeue.sh",
        "echo 'cannot list the jobs of alice' >&2; exit 1",
    );
    role.until_value("slurm_up", 0.0);
    assert!(role.get("/").1.contains("jobs of alice"));
    slurm.set_private_data("jobs,nodes");
    until_withheld(&role, &["jobs", "nodes"]);
    assert_hides(&role, &[&JOB_DETAILS[..], &NODE_DETAILS].concat());
}

#[test]
fn the_cluster_role_gives_everything_for_a_password_or_with_the_flag() {
    let (slurm, ours) = (cluster_with_a_job(), Certificates::new());
    slurm.set_private_data("jobs,nodes");
    let config = ours.web_config(&basic_auth_section("secret", 4));
    for flag in [
        format!("--web.config.file={}", config.display()),
        "--web.allow-anonymous".into(),
    ] {
        let role = Exporter::listening(slurm.cluster_role().arg(flag));
        let client = Client::of(&role.address).logged_in("prometheus", "secret");
        client.until_served();
        let shown = ["/metrics", "/targets"].map(|path| client.get(path).unwrap());
        assert_shows(&shown.concat(), &[&JOB_DETAILS[..], &NODE_DETAILS].concat());
        assert!(!shown[0].contains("withheld") && role.warnings().is_empty());
    }
}

#[test]
fn slurmrestd_is_asked_where_it_can_tell_and_otherwise_slurm_conf_is_read() {
    let tree = Tree::new(1, 2);
    tree.write("open.conf", "ClusterName=lab");
    tree.write("private.conf", "PrivateData=jobs");
    let answer = |list| format!(r#"{{"slurm_conf": {{"PrivateData": [{list}]}}, "errors": []}}"#);
    for (version, conf, file, data) in [
        (
            45,
            (200, answer(r#""jobs", "nodes""#)),
            "open.conf",
            &["jobs", "nodes"][..],
        ),
        (45, (200, answer("")), "private.conf", &[]),
        (45, (200, "{}".into()), "open.conf", &["jobs"]),
        (45, (500, String::new()), "open.conf", &["jobs"]),
        (44, (404, String::new()), "open.conf", &[]),
        (44, (404, String::new()), "private.conf", &["jobs"]),
        (44, (404, String::new()), "missing.conf", &["jobs"]),
    ] {
        let url = mock_server::http(move |request| match request.path.ends_with("/conf") {
            true => (conf.0, conf.1.clone().into()),
            false => cluster_rest::slurmrestd(version, &request),
        });
        let role = Exporter::start(cluster_rest::role(&url).env("SLURM_CONF", tree.path(file)));
        assert_eq!(withheld(&role), data, "{}", role.log());
        let scrape = role.scrape();
        assert_eq!(scrape.sum("slurm_up"), 1.0);
        assert_eq!(scrape.count("slurm_job_info") > 0, data.is_empty());
    }
}

#[test]
fn allocated_nodes_without_jobs_are_blamed_on_a_user_who_is_not_an_operator() {
    let slurm = FakeCommands::new(text_node("n1", "ALLOCATED", "").replace("Alloc=0", "Alloc=4"));
    slurm.set_private_data("jobs");
    let role = Exporter::start(&mut slurm.cluster_role());
    for output in [role.warnings().concat(), role.get("/").1] {
        assert_shows(
            &output,
            &["allocated nodes but no jobs", "adminlevel=operator"],
        );
    }
    slurm.set_jobs("5|RUNNING|4|7|2|8|1700000000|N/A|n1|alice|main|phys|");
    wait_for("the notice to go", || {
        (!role.get("/").1.contains("operator")).then_some(())
    });
    assert_eq!(role.log().matches("adminlevel=operator").count(), 1);

    let without_jobs = Exporter::start(slurm.cluster_role().arg("--slurm.job-labels=none"));
    assert!(without_jobs.warnings().is_empty() && withheld(&without_jobs).is_empty());
}

#[test]
fn a_job_that_waits_for_its_node_to_power_up_is_not_taken_for_a_hidden_one() {
    for state in ["ALLOCATED+NOT_RESPONDING+POWERING_UP", "MIXED+POWERED_DOWN"] {
        let slurm = FakeCommands::new(text_node("n1", state, "").replace("Alloc=0", "Alloc=4"));
        slurm.set_jobs("5|CONFIGURING|5|N/A|1|4|1700000000|N/A|n1|alice|main|phys|");
        let role = Exporter::start(&mut slurm.cluster_role());
        let scrape = role.scrape();
        assert_eq!(scrape.count("slurm_sees_no_jobs"), 1);
        assert_eq!(scrape.sum("slurm_sees_no_jobs"), 0.0, "{state}");
        assert_eq!(role.warnings(), [""; 0]);
    }
}
