//! An exporter with 128 jobs among 1,000 ill-mannered clients, all on loopback. The node is plain files.
//!
//!     cargo bench --bench crowds

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/support/mod.rs"]
mod support;

mod cost;

use std::os::unix::fs::MetadataExt;
use std::process::ExitCode;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use cost::{cpu_millis, mebibytes};
use support::certificates::{Certificates, TLS, password_part};
use support::client::Client;
use support::crowd::{Crowd, Manner};
use support::exporter::{Exporter, PROGRAM, command_for};
use support::real_node::{Meter, metered_tree};
use support::tree::Tree;

const CROWD: usize = 1_000;
const MEASURED: Duration = Duration::from_secs(20);
const TARGET_MEBIBYTES: f64 = 32.0;
/// Prometheus's default.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(10);
const TARGET_GAP: Duration = Duration::from_millis(1_500);

/// Between two samples, seen from outside the server: each swaps in another file of state.
fn longest_gap(tree: &Tree) -> Duration {
    let current = || {
        std::fs::metadata(tree.path("state/state.json"))
            .unwrap()
            .ino()
    };
    let (began, mut longest) = (Instant::now(), Duration::ZERO);
    let (mut file, mut since) = (current(), began);
    while began.elapsed() < MEASURED {
        sleep(Duration::from_millis(10));
        longest = longest.max(since.elapsed());
        if current() != file {
            (file, since) = (current(), Instant::now());
        }
    }
    longest
}

/// How long each took, and whether it was answered in time.
fn scrapes(scraper: &Client) -> Vec<(Duration, bool)> {
    let (began, mut all) = (Instant::now(), Vec::new());
    while began.elapsed() < MEASURED {
        let asked = Instant::now();
        let is_answered = scraper.status() == Some(200);
        all.push((
            asked.elapsed(),
            is_answered && asked.elapsed() < SCRAPE_TIMEOUT,
        ));
        sleep(Duration::from_millis(500));
    }
    all
}

fn meets_targets(manner: Manner, has_tls: bool, is_first_login: bool) -> bool {
    let (tree, certificates) = (metered_tree(), Certificates::new());
    tree.add_jobs(128, 3);
    let _meter = Meter::drive(&tree);
    let mut node = command_for(&tree, PROGRAM);
    let mut config = String::from(if has_tls { TLS } else { "" });
    if manner == Manner::Guessing {
        config += &password_part("secret", 10);
    }
    node.arg("--web.config.file")
        .arg(certificates.web_config(&config));
    let node = Exporter::listening(node.arg("--sample.interval=1s"));
    let mut stranger = Client::of(&node.address);
    if has_tls {
        stranger = stranger.trusting(&certificates, None);
    }
    let scraper = stranger
        .logged_in("prometheus", "secret")
        .with_header("Accept-Encoding: gzip");
    sleep(Duration::from_secs(2));
    if !is_first_login {
        scraper.until_served();
    }

    let crowd = Crowd::gather(&stranger, manner, CROWD);
    let before = (cpu_millis(&node.process), crowd.visits());
    let (gap, scrapes) = thread::scope(|scope| {
        let gap = scope.spawn(|| longest_gap(&tree));
        let scrapes = scrapes(&scraper);
        (gap.join().unwrap(), scrapes)
    });
    let (memory, seconds) = (mebibytes(&node.process, "VmHWM:"), MEASURED.as_secs_f64());
    let missed = scrapes
        .iter()
        .filter(|(_, is_answered)| !is_answered)
        .count();
    println!(
        "| {manner:?}{}{} | {:.0} | {} of {} | {:.2} s | {:.2} s | {memory:.1} MiB | {:.0}% |",
        if has_tls { ", TLS" } else { "" },
        if is_first_login {
            ", before the first login"
        } else {
            ""
        },
        (crowd.visits() - before.1) as f64 / seconds,
        scrapes.len() - missed,
        scrapes.len(),
        scrapes.iter().max().unwrap().0.as_secs_f64(),
        gap.as_secs_f64(),
        (cpu_millis(&node.process) - before.0) / seconds / 10.0,
    );
    // The first is lost among the guesses, and the second may be cut off while it waits for the check.
    let excused = if is_first_login { 2 } else { 0 };
    missed <= excused && missed < scrapes.len() && gap < TARGET_GAP && memory < TARGET_MEBIBYTES
}

fn main() -> ExitCode {
    println!(
        "| Crowd | Connections a second | Scrapes answered | Slowest | Longest gap between samples | Peak memory | CPU |"
    );
    println!("|---|---|---|---|---|---|---|");
    let manners = [
        Manner::Idle,
        Manner::Trickling,
        Manner::Deaf,
        Manner::Guessing,
    ];
    let cases = manners
        .into_iter()
        .flat_map(|manner| [(manner, false, false), (manner, true, false)]);
    let cases = cases.chain([(Manner::Guessing, false, true)]);
    let misses =
        cases.filter(|&(manner, has_tls, is_first)| !meets_targets(manner, has_tls, is_first));
    match misses.count() {
        0 => ExitCode::SUCCESS,
        count => {
            println!("MISSED a target in {count} rows");
            ExitCode::FAILURE
        }
    }
}
