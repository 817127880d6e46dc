//! A word on a node's status page has the number that `jobwatt job` gives it, and a sum that lacks
//! a part says so. The page and the command are given the same snapshot of a simulated node.

use std::sync::Arc;

use jobwatt::internals::StepId::Numbered;
use jobwatt::internals::{JobId, Micros, Sample, SimDevices, page};
use serde_json::Value;

use crate::commands::job::jobwatt;
use crate::support::command_output::number;
use crate::support::scrape::{Scrape, snapshot};
use crate::support::simulation::{Simulation, first_job};
use crate::support::{assert_near, mock_server};

/// Job 1 has one busy CPU (20 W), and holds two GPUs, of which one is busy (400 W) and one is idle
/// (60 W). Job 2 has three CPUs that are half busy (45 W), and no GPU. The third GPU is idle.
fn node_with_gpus() -> Simulation {
    let mut node = Simulation::plain();
    node.node.devices = SimDevices::with_gpus(3);
    node.run(3.0);
    start_gpu_job(&mut node);
    node.start_job(2, "1-3");
    node.start_step(2, Numbered(0), "1-3", 0.5);
    node.run(40.0);
    node
}

fn start_gpu_job(node: &mut Simulation) {
    node.start_job(1, "0");
    node.node.allocate_gpus(JobId(1), &[0, 1]);
    node.start_step(1, Numbered(0), "0", 1.0);
    node.node.devices.start(0, JobId(1), Numbered(0), 100);
}

fn run_spoilt(node: &mut Simulation, seconds: u32, spoil: fn(&mut Sample)) {
    for _ in 0..seconds {
        node.node.advance(Micros::from_secs(1));
        node.sample(spoil);
    }
}

struct StatusPage(String);

impl StatusPage {
    fn of(node: &Simulation) -> Self {
        Self(page::node(
            &snapshot(node.ledger.snapshot(), Vec::new()),
            None,
        ))
    }

    /// The texts of the cells of each row in the table of jobs, beginning with the titles.
    fn rows(&self) -> Vec<Vec<&str>> {
        let table = self.0.split("<table id=\"jobs\">").nth(1).unwrap();
        let rows = table.split("</table>").next().unwrap().split("</tr>");
        rows.map(cells).filter(|row| !row.is_empty()).collect()
    }

    /// A job's or step's cell under `title`, and the cell to the right of it.
    fn cells(&self, name: &str, title: &str) -> [&str; 2] {
        let rows = self.rows();
        let column = rows[0].iter().position(|&it| it == title).expect(title);
        let row = rows.iter().find(|row| row[0] == name).expect(name);
        [row[column], row.get(column + 1).unwrap_or(&"")]
    }

    fn assert_has(&self, html: &str) {
        assert!(self.0.contains(html), "{html} is not in {}", self.0);
    }

    /// Compares each figure of the jobs and their steps with the command's, to within the page's
    /// rounding. `code` is the command's exit code for job 1, which is 1 if it has warnings.
    fn assert_agrees_with_command(&self, node: &Simulation, code: i32) {
        let mut snapshot = snapshot(node.ledger.snapshot(), Vec::new());
        Arc::make_mut(&mut snapshot.node).name = "n1".into();
        let scrape = Scrape::of(&snapshot).text;
        let url = mock_server::http(move |_| (200, scrape.clone().into()));
        let job = jobwatt(&["job", "1", "--json", "--exporter", &url]).json(code);
        let (total, step) = (&job["total"], &job["steps"][0]);
        for (name, figures) in [("1", total), ("1.0", step)] {
            let [energy, on_gpus] = self.cells(name, "Energy");
            assert_shows(energy, &figures["energy_joules"]);
            assert_shows(on_gpus, &figures["joules_by_domain"]["gpu"]);
        }
        assert_shows(self.cells("1", "Average power")[0], &total["average_watts"]);
        assert_shows(
            self.cells("1", "CPU efficiency")[0],
            &total["cpu_efficiency"],
        );
    }
}

fn cells(row: &str) -> Vec<&str> {
    let cells = row
        .split("</t")
        .filter(|cell| cell.contains("<td") || cell.contains("<th "));
    cells.map(|cell| cell.rsplit('>').next().unwrap()).collect()
}

#[track_caller]
fn assert_shows(cell: &str, figure: &Value) {
    if figure.is_null() {
        return assert_eq!(cell, "–");
    }
    let units = [(" kJ", 1e3), (" J", 1.0), (" W", 1.0), ("%", 0.01)];
    let parse = |(unit, size)| Some((cell.trim_start_matches("≥ ").strip_suffix(unit)?, size));
    let (digits, size) = units.into_iter().find_map(parse).expect(cell);
    assert_near(
        digits.parse::<f64>().unwrap() * size,
        number(figure),
        0.051 * size,
    );
}

#[test]
fn a_job_s_figures_include_its_gpus() {
    let node = node_with_gpus();
    let page = StatusPage::of(&node);
    assert_eq!(page.cells("1", "Power"), ["480.0 W", "460.0 W"]);
    assert_eq!(page.cells("1", "Energy"), ["19.2 kJ", "18.4 kJ"]);
    assert_eq!(page.cells("2", "Power"), ["45.0 W", ""]);
    assert_eq!(page.cells("2", "Average power"), ["45.0 W", "50.0%"]);
    page.assert_agrees_with_command(&node, 0);
    assert!(!page.rows().concat().concat().contains('≥'));
}

#[test]
fn the_order_of_jobs_the_bar_and_the_node_s_tile_count_gpus() {
    let page = StatusPage::of(&node_with_gpus());
    assert_eq!(page.rows()[1][0], "1");
    page.assert_has("id=\"node-power\">585.0 W<small>of which GPUs 520.0 W");
    for segment in [
        "job 1 <b>480.0 W",
        "job 2 <b>45.0 W",
        "rest of the GPUs <b>60.0 W",
    ] {
        page.assert_has(segment);
    }
}

#[test]
fn a_requeued_job_s_figures_cover_its_runs_and_not_the_wait() {
    let mut node = node_with_gpus();
    node.end_job(1);
    node.run(100.0);
    start_gpu_job(&mut node);
    node.run(20.0);
    let page = StatusPage::of(&node);
    assert_eq!(page.cells("1", "State")[0], "running, 2 runs");
    assert_eq!(page.cells("1", "Average power"), ["480.0 W", "100.0%"]);
    page.assert_agrees_with_command(&node, 0);
    node.end_job(1);
    node.run(5.0);
    StatusPage::of(&node).assert_agrees_with_command(&node, 0);
}

#[test]
fn a_sum_without_one_of_its_gpus_says_so() {
    let mut node = node_with_gpus();
    run_spoilt(&mut node, 120, |sample| sample.devices[0].value = None);
    let page = StatusPage::of(&node);
    for title in ["Power", "Energy", "Average power"] {
        assert!(page.cells("1", title)[0].starts_with("≥ "), "{title}");
    }
    page.assert_has("id=\"node-power\">≥ 185.0 W");
    page.assert_has("id=\"no-gpu-power\"");
    page.assert_agrees_with_command(&node, 1);
}

#[test]
fn a_sum_without_rapl_says_so() {
    let mut node = node_with_gpus();
    run_spoilt(&mut node, 120, |sample| sample.zones[0].counter = None);
    let page = StatusPage::of(&node);
    assert_eq!(page.cells("1", "Power"), ["≥ 460.0 W", "460.0 W"]);
    assert_eq!(page.cells("2", "Power"), ["–", ""]);
    assert!(page.cells("1", "Energy")[0].starts_with("≥ "));
    page.assert_has("id=\"node-power\">≥ 520.0 W");
    page.assert_has("id=\"no-power\"");
    page.assert_agrees_with_command(&node, 1);
}

#[test]
fn an_unconfined_job_s_efficiency_is_unknown() {
    let mut node = node_with_gpus();
    run_spoilt(&mut node, 20, |sample| first_job(sample).unconfined = true);
    let page = StatusPage::of(&node);
    assert_eq!(page.cells("1", "CPU efficiency")[0], "–");
    page.assert_agrees_with_command(&node, 1);
}
