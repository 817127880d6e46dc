//! TLS, client certificates and passwords toward the nodes.

use std::fs;
use std::process::Command;
use std::sync::{Arc, Mutex};

use super::until_collected;
use crate::support::certificates::{Certificates, MUTUAL_TLS, TLS, basic_auth_section};
use crate::support::controller::FakeCommands;
use crate::support::exporter::{Exporter, PROGRAM, command_for};
use crate::support::mock_journal::{MockJournal, MockNodes};
use crate::support::tree::Tree;
use crate::support::wait_for;

#[test]
fn a_real_node_is_collected_only_with_all_that_it_asks_for() {
    let (tree, certificates) = (Tree::new(1, 2), Certificates::new());
    let web = [TLS, MUTUAL_TLS, &basic_auth_section("right-password", 4)].concat();
    let mut node = command_for(&tree, PROGRAM);
    let node = Exporter::listening(
        node.arg("--web.config.file")
            .arg(certificates.web_config(&web)),
    );
    let port = node.address.rsplit(':').next().unwrap();
    let slurm = FakeCommands::new(
        r#"{"nodes": [{"name": "n1", "address": "127.0.0.1", "state": ["IDLE"]}]}"#,
    );
    slurm.write("password", "wrong-password\n");

    let path = |name| certificates.path(name).display().to_string();
    let stranger = Certificates::new();
    let all_flags = [
        format!("--history.ca-file={}", path("ca.pem")),
        format!("--history.cert-file={}", path("client.pem")),
        format!("--history.key-file={}", path("client.key")),
        "--history.user=prometheus".into(),
        format!(
            "--history.password-file={}",
            slurm.path("password").display()
        ),
        "--history.server-name=localhost".into(),
    ];
    let start = |flags: &[String]| {
        let mut role = slurm.cluster_role();
        role.arg("--history.file").arg(slurm.path("history.db"));
        Exporter::start(
            role.args(["--history.interval=100ms", "--targets.port", port])
                .args(flags),
        )
    };
    let foreign_authority = format!("--history.ca-file={}", stranger.path("ca.pem").display());
    let other_name = [&all_flags[..5], &["--history.server-name=other".into()]].concat();
    for (flags, remedy) in [
        (&[][..], "--history.ca-file"),
        (&[foreign_authority], "Name the nodes' authority"),
        (&other_name, "--history.server-name"),
        (&all_flags[..1], "--history.cert-file"),
        (&all_flags[..3], "--history.user"),
    ] {
        let role = start(flags);
        role.until_logged("cannot collect the journal of n1", 1);
        assert!(role.warnings()[0].contains(remedy), "{}", role.log());
    }

    let role = start(&all_flags);
    role.until_logged("401 Unauthorized", 1);
    slurm.write("password", "right-password\n");
    wait_for("the node's first entry", || {
        let sql = "SELECT name FROM nodes WHERE journal IS NOT NULL";
        super::query(&slurm.path("history.db"), sql).pop()
    });
}

fn with_password(nodes: &MockNodes) -> Command {
    nodes.slurm.write("password", "open-sesame\n");
    let mut role = nodes.cluster_role();
    role.args(["--history.user=me", "--history.password-file"])
        .arg(nodes.slurm.path("password"));
    role
}

#[test]
fn a_password_is_sent_in_clear_only_on_request_and_is_never_logged() {
    const ENCODED: &str = "bWU6b3Blbi1zZXNhbWU=";
    let (mut nodes, journal) = (MockNodes::new(), MockJournal::with_rows(1));
    let seen = Arc::new(Mutex::new(Vec::new()));
    let listener = nodes.listener("plain", "IDLE");
    let received = seen.clone();
    std::thread::spawn(move || {
        use std::io::{Read, Write};
        for mut stream in listener.incoming().flatten() {
            let mut bytes = [0; 4_096];
            let length = stream.read(&mut bytes).unwrap_or(0);
            received.lock().unwrap().extend(&bytes[..length]);
            _ = stream.write_all(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n");
        }
    });
    let certificates = Certificates::new();
    let mut role = with_password(&nodes);
    let role = Exporter::start(role.env("SSL_CERT_FILE", certificates.path("ca.pem")));
    role.until_logged("give --history.scheme=http", 1);
    drop(role);
    assert!(!String::from_utf8_lossy(&seen.lock().unwrap()).contains(ENCODED));

    nodes.add("guarded", "IDLE", move |request| {
        match request.header("authorization") == Some(&format!("Basic {ENCODED}")) {
            true => journal.answer(&request),
            false => (401, Vec::new()),
        }
    });
    nodes.add("echo", "IDLE", |request| {
        (403, format!("open-sesame {:?}", request.headers).into())
    });
    let role = Exporter::start(with_password(&nodes).arg("--history.scheme=http"));
    until_collected(&nodes.history_file(), &["guarded=1"]);
    role.until_logged("journal of echo", 1);
    let shown = wait_for("the page", || {
        Some(role.get("/").1).filter(|page| page.contains("403"))
    });
    for text in [shown, role.log()] {
        assert!(
            !text.contains("sesame") && !text.contains(ENCODED),
            "{text}"
        );
    }

    fs::remove_file(nodes.slurm.path("password")).unwrap();
    role.until_logged("still asked with the old credentials", 1);
}
