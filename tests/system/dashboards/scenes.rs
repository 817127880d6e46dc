//! Checks the dashboards on made-up series, for cases that the simulated cluster does not have.
//! Times are in seconds, and count back from a few minutes ago, so they are negative.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{EmptyStores, assert_close, named, run_checks};
use crate::support::grafana::{RenderRequest, RenderedDashboard, Renderer};
use crate::support::played_history::unix_now;
use crate::support::prometheus::Labels;
use crate::support::remote_write::{RemoteWrite, STALE, WrittenSeries};

const DAY: i64 = 86_400;
const SCRAPE: i64 = 20;
const LINGER: i64 = 300;

/// One start of a job on one node.
#[derive(Clone)]
struct SceneRun {
    id: u32,
    node: &'static str,
    time: Range<i64>,
    cpus: f64,
    busy_cpus: f64,
    watts: f64,
    user: &'static str,
    /// The earlier run on this node, from which the job's counters go on.
    continues: Option<Range<i64>>,
    /// Whether the node failed at the run's end, and so never published it.
    node_fails: bool,
    /// Whether the job has no cpuset, so that its node takes it to hold all 64 CPUs.
    is_unconfined: bool,
    /// Whether the node has only the series that jobwatt 0.1.0 published.
    is_old_release: bool,
}

fn run(id: u32, node: &'static str, time: Range<i64>) -> SceneRun {
    SceneRun {
        id,
        node,
        time,
        cpus: 8.0,
        busy_cpus: 4.0,
        watts: 100.0,
        user: "user01",
        continues: None,
        node_fails: false,
        is_unconfined: false,
        is_old_release: false,
    }
}

fn runs() -> Vec<SceneRun> {
    vec![
        SceneRun {
            cpus: 128.0,
            busy_cpus: 128.0,
            ..run(11, "n1", -DAY - 600..-600)
        },
        // These two are further apart than --ended.linger, so the step's counter starts again.
        run(12, "n2", -3_000..-2_960),
        SceneRun {
            continues: Some(-3_000..-2_960),
            ..run(12, "n2", -2_620..-2_580)
        },
        // The node fails, and the job comes back to it after its reboot.
        SceneRun {
            node_fails: true,
            ..run(13, "n3", -3_000..-2_400)
        },
        run(13, "n3", -2_000..-1_200),
        SceneRun {
            user: "user02",
            ..run(14, "n4", -9 * DAY..-9 * DAY + 600)
        },
        run(14, "n4", -3_000..-2_800),
        SceneRun {
            user: "user02",
            ..run(15, "n5", -3_000..-2_800)
        },
        run(15, "n6", -1_000..-800),
        SceneRun {
            is_unconfined: true,
            ..run(16, "n7", -3_000..-2_000)
        },
        // The first run is two days before the time range.
        run(17, "n8", -2 * DAY..-2 * DAY + 3_000),
        run(17, "n9", -3_000..-2_000),
        SceneRun {
            is_old_release: true,
            ..run(18, "n10", -3_000..-2_000)
        },
        // Two runs on one node, and then two on another.
        run(19, "n11", -3_400..-3_100),
        SceneRun {
            continues: Some(-3_400..-3_100),
            ..run(19, "n11", -2_700..-2_400)
        },
        run(19, "n12", -2_000..-1_700),
        SceneRun {
            continues: Some(-2_000..-1_700),
            ..run(19, "n12", -1_300..-1_000)
        },
    ]
}

/// Each series' values by time.
#[derive(Default)]
struct SceneSeries(BTreeMap<Labels, BTreeMap<i64, f64>>);

impl SceneSeries {
    fn put(&mut self, name: &str, labels: &[(&str, &str)], at: i64, value: f64) {
        let labels = labels.iter().copied().chain([("__name__", name)]);
        let labels = labels.map(|(name, value)| (name.into(), value.into()));
        self.0
            .entry(labels.collect())
            .or_default()
            .insert(at, value);
    }

    fn add(&mut self, run: &SceneRun, origin: i64) {
        let (id, Range { start, end }) = (run.id.to_string(), run.time.clone());
        let earlier = run.continues.clone().unwrap_or(start..start);
        let last = if run.node_fails { end } else { end + LINGER };
        for at in (start + SCRAPE..=last + SCRAPE).step_by(SCRAPE as usize) {
            let mut put = |name, labels: &[_], value| {
                self.put(name, labels, at, if at > last { STALE } else { value })
            };
            let node = [("job", "jobwatt"), ("instance", run.node)];
            let job = [node[0], node[1], ("slurm_job_id", &id)];
            let with = |label| [&job[..], &[label]].concat();
            let seconds = (at.min(end) - start) as f64;
            let elapsed = seconds + (earlier.end - earlier.start) as f64;
            let cpus = if run.is_unconfined { 64.0 } else { run.cpus };
            let has_ended = at >= end && !run.node_fails;
            put(
                "jobwatt_node_info",
                &[node[0], node[1], ("slurm_node", run.node)],
                1.0,
            );
            put(
                "jobwatt_job_energy_joules_total",
                &with(("domain", "package")),
                run.watts * elapsed,
            );
            put(
                "jobwatt_step_energy_joules_total",
                &with(("slurm_step_id", "0")),
                run.watts * seconds,
            );
            put(
                "jobwatt_job_cpu_seconds_total",
                &with(("cpu_mode", "user")),
                run.busy_cpus * elapsed,
            );
            if !run.is_old_release {
                put(
                    "jobwatt_job_allocated_cpu_seconds_total",
                    &job,
                    cpus * elapsed,
                );
                put("jobwatt_job_elapsed_seconds_total", &job, elapsed);
            }
            put("jobwatt_job_measured_seconds_total", &job, elapsed);
            put("jobwatt_job_cpus", &job, if has_ended { 0.0 } else { cpus });
            put(
                "jobwatt_job_start_time_seconds",
                &job,
                (origin + earlier.start) as f64 + 0.123_456,
            );
            if run.continues.is_some() {
                put(
                    "jobwatt_job_run_start_time_seconds",
                    &job,
                    (origin + start) as f64,
                );
            }
            if run.is_unconfined {
                put(
                    "jobwatt_job_estimated_seconds_total",
                    &with(("reason", "unconfined")),
                    elapsed,
                );
            }
            if has_ended {
                put("jobwatt_job_end_time_seconds", &job, (origin + end) as f64);
            }
            // There are two cluster roles, as for failover.
            for instance in ["ctl1", "ctl2"] {
                let listed = [
                    ("job", "jobwatt-cluster"),
                    ("instance", instance),
                    ("slurm_job_id", &id),
                ];
                put(
                    "jobwatt_slurm_job_info",
                    &[&listed[..], &[("slurm_user", run.user)]].concat(),
                    1.0,
                );
                put("jobwatt_slurm_job_cpus", &listed, run.cpus);
                put("jobwatt_slurm_job_nodes", &listed, 1.0);
                put(
                    "jobwatt_slurm_job_start_time_seconds",
                    &listed,
                    (origin + start) as f64,
                );
            }
        }
    }

    /// The requests that write the series, half an hour at a time, since Prometheus refuses old samples.
    fn writes(&self, origin: i64) -> Vec<RemoteWrite> {
        let mut slices = BTreeMap::<i64, BTreeMap<&Labels, WrittenSeries>>::new();
        for (labels, samples) in &self.0 {
            for (at, &value) in samples {
                let slice = slices.entry(at.div_euclid(1_800)).or_default();
                let series = slice
                    .entry(labels)
                    .or_insert_with(|| WrittenSeries::new(labels.clone()));
                series.push((origin + at) * 1_000, value);
            }
        }
        slices
            .into_values()
            .map(|slice| RemoteWrite::of(slice.into_values()))
            .collect()
    }
}

fn all_series(origin: i64) -> SceneSeries {
    let mut series = SceneSeries::default();
    // Job 21 is still running, and job 22 has ended since the rule found them both idle.
    let idle = [run(21, "n21", -1_000..0), run(22, "n22", -1_000..-100)];
    let still_running = SceneRun {
        node_fails: true,
        busy_cpus: 1.0,
        ..idle[0].clone()
    };
    for run in runs().iter().chain([&still_running, &idle[1]]) {
        series.add(run, origin);
    }
    series
        .0
        .values_mut()
        .for_each(|samples| samples.retain(|&at, _| at <= 0));
    for at in [-360, -240, -120] {
        for id in ["21", "22"] {
            series.put(
                "slurm_job_id:jobwatt_unused_cpus:top50",
                &[("slurm_job_id", id)],
                at,
                7.0,
            );
        }
    }
    for at in [-80, -40, 0] {
        for (name, severity) in [
            ("JobwattNodeDown", "critical"),
            ("JobwattNodePoweredDown", "info"),
        ] {
            let labels = [
                ("alertname", name),
                ("severity", severity),
                ("alertstate", "firing"),
                ("slurm_node", "n21"),
            ];
            series.put("ALERTS", &labels, at, 1.0);
        }
    }
    series
}

struct SceneViewer {
    renderer: Renderer,
    store: String,
    origin: i64,
}

impl SceneViewer {
    /// Renders the last hour.
    fn show(&mut self, dashboard: &str, variables: &str, titles: &[&str]) -> RenderedDashboard {
        let [from, to] = [self.origin - 3_600, self.origin].map(|second| second * 1_000);
        let url = format!("/d/jobwatt-{dashboard}?from={from}&to={to}&{variables}");
        self.renderer
            .render(&RenderRequest::new(&self.store, &url).panels(titles))
    }

    /// Asserts the job's elapsed seconds, and the figures that follow from them at 100 W and 50%.
    #[track_caller]
    fn assert_job(&mut self, id: u32, seconds: f64, doubt: &str) {
        let titles = [
            "Energy",
            "Elapsed",
            "Average power",
            "CPU efficiency",
            "Steps",
            "Doubts",
        ];
        let shown = self.show("job", &format!("var-job_id={id}"), &titles);
        let step = shown
            .table("Steps")
            .row("Step", "0")
            .cell("Energy")
            .number();
        assert_close("the step's energy", step * 3.6e6, 100.0 * seconds);
        for (title, right) in titles
            .iter()
            .zip([100.0 * seconds / 3.6e6, seconds, 100.0, 0.5])
        {
            assert_close(title, shown.stat(title).number(), right);
        }
        assert_eq!(shown.stat("Doubts").text, doubt);
    }
}

fn cpu_time_is_in_cpu_hours(viewer: &mut SceneViewer) {
    let shown = viewer.show("job", "var-job_id=11", &["CPU time", "Nodes"]);
    assert_eq!(shown.stat("CPU time").text, "3072 CPU-hours");
    assert_eq!(shown.table("Nodes").texts("CPU time"), ["3072 CPU-hours"]);
}

fn two_runs_on_one_node_add_up_without_the_wait(viewer: &mut SceneViewer) {
    viewer.assert_job(12, 80.0, "none");
}

fn runs_before_and_after_a_reboot_add_up(viewer: &mut SceneViewer) {
    viewer.assert_job(13, 1_400.0, "none");
}

fn an_id_that_is_used_again_means_the_later_job(viewer: &mut SceneViewer) {
    viewer.assert_job(14, 200.0, "none");
    viewer.assert_job(15, 400.0, "several users had this id");
}

fn a_job_without_a_cpuset_holds_the_cpus_that_slurm_gave_it(viewer: &mut SceneViewer) {
    viewer.assert_job(16, 1_000.0, "shares are estimated");
}

fn a_run_before_the_time_range_counts(viewer: &mut SceneViewer) {
    viewer.assert_job(17, 4_000.0, "none");
    let node = viewer.show("node", "var-node=n9", &["Jobs on this node"]);
    let from = (viewer.origin - 2 * DAY - 30) * 1_000;
    let link = node
        .table("Jobs on this node")
        .row("Job", "17")
        .cell("Job")
        .href();
    assert!(link.contains(&format!("&from={from}&")), "{link}");
}

fn a_job_from_before_the_upgrade_has_its_figures(viewer: &mut SceneViewer) {
    viewer.assert_job(18, 1_000.0, "none");
}

fn runs_on_two_nodes_in_turn_add_up(viewer: &mut SceneViewer) {
    viewer.assert_job(19, 1_200.0, "none");
}

fn what_is_typed_as_an_id_stays_text(viewer: &mut SceneViewer) {
    for typed in ["999", "1.", "1%7C12", "12%22%7D", "%5C", ".*", "12_0"] {
        let shown = viewer.show("job", &format!("var-job_id={typed}"), &["Jobs", "Energy"]);
        assert_eq!(shown.stat("Energy").text, "unknown", "{typed}");
        assert!(
            shown
                .panel("Jobs")
                .no_value
                .as_ref()
                .unwrap()
                .starts_with("No such job")
        );
    }
    let shown = viewer.show("job", "var-job_id=%2012%20", &["Energy"]);
    assert_close(
        "an id between spaces",
        shown.stat("Energy").number() * 3.6e6,
        8_000.0,
    );
}

fn an_ended_job_is_not_accused_of_waste(viewer: &mut SceneViewer) {
    let title = "Jobs that hold CPUs without using them";
    let shown = viewer.show("cluster", "", &[title]);
    let table = shown.table(title);
    assert_eq!(table.texts("Job"), ["21"]);
    assert_eq!(table.texts("CPU efficiency"), ["12.5%"]);
    assert!(
        !table.overflows && table.cut_off.is_empty(),
        "{:?}",
        table.cut_off
    );
    assert!(table.rows()[0].cell("Job").href().contains("&to=now&"));
}

fn a_firing_alert_links_to_its_node(viewer: &mut SceneViewer) {
    let shown = viewer.show("cluster", "", &["Firing alerts"]);
    let table = shown.table("Firing alerts");
    assert_eq!(table.texts("Alert"), ["JobwattNodeDown"]);
    assert!(
        table.rows()[0]
            .cell("Node")
            .href()
            .starts_with("/d/jobwatt-node?var-node=n21&")
    );
}

#[test]
#[ignore = "needs the stores, Node.js and Chromium; tests/run runs it"]
fn rare_jobs_are_shown_right() {
    let (stores, origin) = (EmptyStores::start(), unix_now() as i64 - 120);
    let writes = all_series(origin).writes(origin);
    for (kind, store) in &stores.stores {
        writes.iter().for_each(|write| write.send_to(store));
        if kind.is_victoria_metrics() {
            store.flush();
        }
        store.until("last_over_time(ALERTS[1h])");
    }
    let addresses = stores
        .stores
        .iter()
        .map(|(kind, store)| (format!("{kind:?}"), store.address.clone()));
    let open = |store: &String| SceneViewer {
        renderer: Renderer::start(),
        store: store.clone(),
        origin,
    };
    let checks = named![
        cpu_time_is_in_cpu_hours,
        two_runs_on_one_node_add_up_without_the_wait,
        runs_before_and_after_a_reboot_add_up,
        an_id_that_is_used_again_means_the_later_job,
        a_job_without_a_cpuset_holds_the_cpus_that_slurm_gave_it,
        a_run_before_the_time_range_counts,
        a_job_from_before_the_upgrade_has_its_figures,
        runs_on_two_nodes_in_turn_add_up,
        what_is_typed_as_an_id_stays_text,
        an_ended_job_is_not_accused_of_waste,
        a_firing_alert_links_to_its_node,
    ];
    run_checks(&Vec::from_iter(addresses), open, &checks);
}
