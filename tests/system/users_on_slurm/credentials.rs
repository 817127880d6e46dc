//! Sends every kind of wrong proof to each of the API's routes, with a real munged behind them.

use std::fs;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use tempfile::TempDir;

use super::site::{BIOLOGIST, OPERATOR, PASSWORD, PROXY_SECRET, Site};
use super::{in_list, named_in, period};
use crate::support::exporter::Process;
use crate::support::wait_for;

const LIST: &str = "/api/v1/jobs?all_users=true";

struct WrongProof {
    headers: Vec<(&'static str, String)>,
    /// Words of the refusal, which show that it is for the reason that is being tried.
    reason: &'static str,
}

/// Starts a munged with a key that is not the lab's. Its socket is `socket` in `folder`.
fn munged_with_another_key(folder: &TempDir) -> Process {
    fs::write(folder.path().join("key"), [7; 128]).unwrap();
    let mut munged = Command::new("munged");
    munged.args(["--foreground", "--force", "--origin=127.0.0.1"]);
    for name in ["key-file", "pid-file", "seed-file", "socket"] {
        let file = folder.path().join(name.trim_end_matches("-file"));
        munged.arg(format!("--{name}={}", file.display()));
    }
    let process = Process(munged.stderr(Stdio::null()).spawn().unwrap());
    wait_for("munged", || fs::metadata(folder.path().join("socket")).ok());
    process
}

/// Changes one character of the encrypted part, which has the uid and the payload.
fn altered(mut credential: String) -> String {
    let middle = credential.len() / 2..credential.len() / 2 + 1;
    let other = if &credential[middle.clone()] == "A" {
        "B"
    } else {
        "A"
    };
    credential.replace_range(middle, other);
    credential
}

fn munge(credential: String) -> (&'static str, String) {
    ("Authorization", format!("Munge {credential}"))
}

fn prometheus_password() -> (&'static str, String) {
    let pair = BASE64_STANDARD.encode(format!("prometheus:{PASSWORD}"));
    ("Authorization", format!("Basic {pair}"))
}

/// Each of these is the operator's, or names the operator, so it would show every job.
fn wrong_proofs(site: &Site, target: &str, other_socket: &str) -> Vec<WrongProof> {
    let (host, elsewhere) = (&*site.role.address, "elsewhere.example:10307");
    let made = |host, target, life| munge(site.credential(OPERATOR, host, target, &[life]));
    let used = made(host, target, "--ttl=60");
    let first_use = site.get(target, std::slice::from_ref(&used));
    assert_eq!(first_use.status, 200, "{}", first_use.body);
    let changed = altered(site.credential(OPERATOR, host, target, &["--ttl=60"]));
    let foreign = site.credential("root", host, target, &["--ttl=60", other_socket]);
    let other_query = format!("{target}&pue=1");
    let for_elsewhere = || made(elsewhere, target, "--ttl=60");
    let user = || ("X-Remote-User", OPERATOR.to_owned());
    let bearer = |secret| ("Authorization", format!("Bearer {secret}"));
    let proofs = [
        (vec![], "does not prove"),
        (vec![munge("MUNGE::".into())], "is not valid"),
        (vec![made(host, target, "--ttl=1")], "has expired"),
        (vec![made(host, target, "--ttl=61")], "lives too long"),
        (vec![used], "has been used before"),
        (vec![munge(changed)], "is not valid"),
        (vec![munge(foreign)], "is not valid"),
        (
            vec![made(host, &other_query, "--ttl=60")],
            "another request",
        ),
        (vec![for_elsewhere()], "another request"),
        (
            vec![for_elsewhere(), ("Host", elsewhere.into())],
            "--api.hosts",
        ),
        (vec![user()], "does not prove"),
        (vec![user(), bearer(&PROXY_SECRET[1..])], "not the secret"),
        (vec![user(), bearer(PASSWORD)], "not the secret"),
        (vec![user(), prometheus_password()], "does not prove"),
        (vec![bearer(PROXY_SECRET)], "named no user"),
        (vec![user(), user(), bearer(PROXY_SECRET)], "or several"),
    ];
    Vec::from(proofs.map(|(headers, reason)| WrongProof { headers, reason }))
}

pub fn check_refusals(site: &Site) {
    let folder = TempDir::new().unwrap();
    let _other_munged = munged_with_another_key(&folder);
    let other_socket = format!("--socket={}/socket", folder.path().display());
    let report = format!("/api/v1/report?by=job&from={}", period().0);
    let targets = ["/api/v1/job?id=1", LIST, &report, "/my-jobs?all_users=true"];
    let proofs = targets.map(|target| (target, wrong_proofs(site, target, &other_socket)));
    // MUNGE counts whole seconds, so a credential that lives for one has expired after two.
    thread::sleep(Duration::from_secs(2));
    for (target, proofs) in &proofs {
        // Each refusal is delayed, so they are sent side by side.
        thread::scope(|scope| {
            for proof in proofs {
                scope.spawn(move || check_refusal(site, target, proof));
            }
        });
    }

    // Beside a valid credential, the header means nothing.
    let own = site.credential(BIOLOGIST, &site.role.address, LIST, &["--ttl=60"]);
    let answer = site.get(LIST, &[munge(own), ("X-Remote-User", OPERATOR.into())]);
    assert_eq!(in_list(&answer.json()), [3]);

    // The password opens the scrape, and the users' proofs do not.
    assert_eq!(site.get("/metrics", &[prometheus_password()]).status, 200);
    assert_eq!(site.by_munge(OPERATOR, "/metrics").status, 401);
    assert_eq!(site.by_proxy(OPERATOR, "/metrics").status, 401);
}

fn check_refusal(site: &Site, target: &str, proof: &WrongProof) {
    let answer = site.get(target, &proof.headers);
    let (status, body) = (answer.status, &answer.body);
    let has_data = !named_in(body).is_empty() || body.contains("joules") || body.contains("kWh");
    assert!(
        status == 401 && body.contains(proof.reason) && !has_data,
        "{target} with {:?} should be refused as {:?}, but got {status}: {body}",
        proof.headers,
        proof.reason
    );
}
