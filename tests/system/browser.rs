//! Opens jobwatt's status page, which is at `/`, in headless Chromium, and checks what the page
//! shows. Each test leaves a screenshot in `target/tmp`.

use std::fs;

use tempfile::TempDir;

use super::{chromium, succeed};
use crate::support::exporter::{Exporter, PROGRAM, command};
use crate::support::tree::{INTEL_RANGE, SCOPE, Tree};

/// Returns the page's HTML as Chromium parsed it, and saves a screenshot under the given file name.
/// It also asserts that the page is not blank, has no script, and loads nothing else.
fn render_status_page(exporter: &Exporter, screenshot: &str) -> String {
    let (profile, picture) = (
        TempDir::new().unwrap(),
        format!("{}/{screenshot}", env!("CARGO_TARGET_TMPDIR")),
    );
    _ = fs::remove_file(&picture);
    let mut chromium = chromium::headless(profile.path());
    chromium.args(["--window-size=1100,1150", "--hide-scrollbars", "--dump-dom"]);
    let document = succeed(
        chromium
            .arg(format!("--screenshot={picture}"))
            .arg(exporter.url("/")),
    );
    assert!(
        fs::metadata(picture).unwrap().len() > 20_000,
        "the screenshot is all but blank"
    );
    for external_content in ["<script", "src=", "http://", "https://", "url(", "@import"] {
        assert!(
            !document
                .replace("&lt;script", "")
                .contains(external_content),
            "{external_content}"
        );
    }
    document
}

/// Returns the number of watts that directly follows each occurrence of `marker`, as in `<b>12.5
/// W`.
fn watts_after(text: &str, marker: &str) -> Vec<f64> {
    let number = |rest: &str| rest.split(" W").next().unwrap().parse().unwrap();
    text.split(marker).skip(1).map(number).collect()
}

#[test]
#[ignore = "needs Chromium; tests/run runs it"]
fn the_demo_shows_who_draws_the_power() {
    // The long interval lets the page and the scrape show the same sample.
    let demo = Exporter::start(command(PROGRAM).args(["demo", "--sample.interval=30s"]));
    let (page, scrape) = (render_status_page(&demo, "status-page.png"), demo.scrape());
    assert!(page.contains("<b>Simulated.</b>"));

    let node = watts_after(&page, "id=\"node-power\">")[0];
    // The page rounds to 0.1 W.
    let measured = scrape.sum("node_power_watts") + scrape.sum("gpu_power_watts");
    assert!((node - measured).abs() < 0.06);
    let legend = page
        .split("id=\"legend\"")
        .nth(1)
        .unwrap()
        .split("</ul>")
        .next()
        .unwrap();
    let shares = watts_after(legend, "<b>");
    assert!(
        shares.len() >= 4 && (shares.iter().sum::<f64>() - node).abs() < 0.5,
        "{legend}"
    );
    // The bar above the legend has one segment for each of the legend's entries.
    assert_eq!(page.matches("style=\"flex-grow:").count(), shares.len());

    assert_eq!(
        page.matches("<tr class=\"job\">").count(),
        scrape.jobs().len()
    );
    for job in scrape.jobs() {
        for step in scrape.steps(job.parse().unwrap()) {
            assert!(
                page.contains(&format!("<td>{job}.{step}</td>")),
                "{job}.{step}"
            );
        }
    }
}

#[test]
#[ignore = "needs Chromium; tests/run runs it"]
fn a_failing_source_shows_its_remedy_and_names_stay_text() {
    let tree = Tree::new(1, 2);
    tree.add_zone("intel-rapl:0", "package-0", INTEL_RANGE, 0);
    tree.set_energy("intel-rapl:0", "garbled");
    tree.set_cpu_stat(&format!("{SCOPE}/job_42"), 3.0);
    let exporter = Exporter::on(&tree, &["--node.name=<script>alert(1)</script>"]);
    let page = render_status_page(&exporter, "status-page-failing.png");
    assert!(page.contains("<h1>jobwatt on &lt;script&gt;alert(1)&lt;/script&gt;</h1>"));
    assert!(page.contains("<td>rapl</td><td class=\"failing\">failing</td>"));
    assert!(page.contains("Look in the kernel log") && page.contains("id=\"no-power\""));
    assert!(
        page.contains("<td>3.0 s</td>") && !page.contains("0.0 W") && !page.contains("Simulated")
    );
}

#[test]
#[ignore = "needs Chromium; tests/run runs it"]
fn the_cluster_s_page_lists_troubled_nodes_first() {
    let demo = Exporter::start(command(PROGRAM).args([
        "demo",
        "--nodes=24",
        "--fault=all",
        "--history.days=0",
    ]));
    let page = render_status_page(&demo, "cluster-page.png");
    let position = |text| page.find(text).expect(text);
    // The node with this state is node05. It must come before node01, which Slurm sees as healthy.
    assert!(position("allocated, drain, powered_down") < position("nodes/node01/"));
    assert!(page.contains("testing power saving") && page.contains("<b>Simulated.</b>"));
}
