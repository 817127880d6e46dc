//! Checks all four dashboards on 40 minutes of a simulated cluster, played into every store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use jobwatt::internals::cluster::{InjectedFault, SimClusterConfig};

use super::job_figures::{Comparison, ask_job, fifty_jobs, job_variable, sacct_id};
use super::same_answers;
use super::viewer::{GPU_NODE, HistoryViewer};
use super::{EmptyStores, NamedCheck, assert_close, layout, named, owners, run_checks};
use crate::support::command_output::number;
use crate::support::grafana::RenderRequest;
use crate::support::played_history::{HistoryPlan, PlayedHistory};
use crate::support::prometheus::Prometheus;
use crate::support::shipped::json_items;

/// The faults are on node01 and node02.
const FAULTS: [InjectedFault; 2] = [InjectedFault::AveragePower, InjectedFault::DrainedNodeWoken];

fn fifty_jobs_have_the_figures_of_the_command(viewer: &mut HistoryViewer) {
    let (history, mut comparison) = (viewer.history.clone(), Comparison::default());
    for job in fifty_jobs(&history.ended_jobs) {
        let id = sacct_id(job);
        let url = viewer.url("job", &job_variable(&id));
        let request = RenderRequest::new(&viewer.store.address, &url);
        let joules = comparison.add(&mut viewer.renderer, request, &id);
        assert_close(&format!("the energy of {id}"), joules, job.joules());
    }
    comparison.assert_agreement("50 jobs");
}

fn arrays_and_heterogeneous_jobs_have_the_figures_of_the_command(viewer: &mut HistoryViewer) {
    let (history, mut comparison) = (viewer.history.clone(), Comparison::default());
    let listed = || history.ended_jobs.iter().map(|job| &job.listed);
    let arrays = BTreeSet::from_iter(listed().filter_map(|job| Some(job.array?.0)));
    let leaders = BTreeSet::from_iter(listed().filter_map(|job| Some(job.heterogeneous?.0)));
    assert!(arrays.len() >= 6 && leaders.len() >= 2);
    for id in arrays.iter().take(6).chain(leaders.iter().take(2)) {
        let url = viewer.url("job", &format!("var-job_id={id}"));
        let request = RenderRequest::new(&viewer.store.address, &url);
        comparison.add(&mut viewer.renderer, request, &id.to_string());
    }
    comparison.assert_agreement("6 arrays and 2 heterogeneous jobs");
}

fn steps_and_nodes_include_gpus(viewer: &mut HistoryViewer) {
    let shown = viewer.gpu_job();
    let answer = ask_job(&viewer.store.address, &shown.variable("job_id").text);
    for (title, column, field) in [("Steps", "Step", "steps"), ("Nodes", "Node", "nodes")] {
        assert_eq!(
            shown.table(title).rows().len(),
            json_items(&answer[field]).count()
        );
        for right in json_items(&answer[field]) {
            let row = shown
                .table(title)
                .row(column, right["name"].as_str().unwrap());
            assert_close(
                title,
                row.cell("Energy").number(),
                number(&right["energy_kwh"]),
            );
        }
    }
    let joules = number(&answer["total"]["energy_joules"]);
    assert!(number(&answer["total"]["joules_by_domain"]["gpu"]) > joules / 4.0);
    let by_node = &shown.panel("Power by node").series;
    let peaks = by_node
        .iter()
        .map(|node| node.values().into_iter().fold(0.0, f64::max));
    assert!(peaks.sum::<f64>() > 0.9 * number(&answer["total"]["average_watts"]));
}

fn the_power_of_clusters_nodes_and_jobs_includes_gpus(viewer: &mut HistoryViewer) {
    let (cluster, node) = (viewer.open("cluster", ""), viewer.gpu_node());
    let of_node = |name| viewer.at_end(&format!("{name}{{slurm_node='{GPU_NODE}'}}"));
    let (rapl, gpus) = (
        of_node("jobwatt_node_power_watts"),
        of_node("jobwatt_gpu_power_watts"),
    );
    assert!(gpus > 100.0);
    assert_close("the node's power", node.stat("Power").number(), rapl + gpus);

    let recorded = "cluster:jobwatt_power_watts:sum";
    let evaluated = viewer.at_end(&format!("timestamp({recorded})"));
    let both = "jobwatt_node_power_watts or jobwatt_gpu_power_watts";
    let power = viewer.store.series_at(both, Some(evaluated)).unwrap();
    assert_close(
        "the cluster's power",
        cluster.stat("Power").number(),
        power.values().sum(),
    );

    let by_job = "sum by (slurm_job_id) (jobwatt_job_power_watts or label_replace(jobwatt_job_gpu_power_watts, 'gpu', 'all', '', ''))";
    let rows = cluster.table("Jobs that draw the most").rows();
    let listed = rows.iter().map(|row| row.cell("Power").number());
    assert_close("the jobs' power", listed.sum(), viewer.at_end(by_job));
    assert!(
        rows.iter()
            .any(|row| row.cell("On GPUs").numeric > Some(100.0))
    );
}

fn every_link_to_a_job_opens_it_at_its_own_times(viewer: &mut HistoryViewer) {
    let (history, mut linking_panels) = (viewer.history.clone(), BTreeSet::new());
    let ended = BTreeMap::from_iter(history.ended_jobs.iter().map(|job| (sacct_id(job), job)));
    let user = format!("var-user={}", history.ended_jobs[0].listed.user);
    let all = [
        viewer.open("cluster", ""),
        viewer.gpu_node(),
        viewer.open("job", ""),
        viewer.open("user", &user),
    ];
    for panel in all.iter().flat_map(|dashboard| &dashboard.panels) {
        let cells = panel
            .table
            .iter()
            .flat_map(|table| table.rows())
            .flat_map(|row| row.cells);
        let links = cells
            .flat_map(|cell| &cell.links)
            .chain(panel.series.iter().flat_map(|series| &series.links));
        for link in links.filter(|link| link.href.starts_with("/d/jobwatt-job?")) {
            linking_panels.insert(panel.title.as_str());
            let parameter = |name: &str| {
                let mut parameters = link.href.split(['?', '&']);
                parameters
                    .find_map(|it| it.strip_prefix(name))
                    .expect(&link.href)
            };
            let from = parameter("from=").parse::<f64>().expect(&link.href) / 1e3;
            let id = parameter("var-job_id=").to_owned();
            let Some(job) = ended.get(&id) else {
                // The job is running, or is waiting to run again.
                assert!(from > history.start as f64 - 300.0, "{}", link.href);
                continue;
            };
            let end = job.listed.end.unwrap().seconds();
            let length = job.runs.last().unwrap().seconds.end - job.runs[0].seconds.start;
            if end > history.end as f64 - 30.0 {
                continue;
            }
            let to = parameter("to=").parse::<f64>().expect(&link.href) / 1e3;
            let margins = [end - length as f64 - from, to - end];
            assert!(
                margins.iter().all(|margin| (20.0..100.0).contains(margin)),
                "{}: {margins:?}",
                link.href
            );
        }
    }
    for title in [
        "Jobs that draw the most",
        "Power by job",
        "GPU power by job",
        "Jobs on this node",
        "Jobs",
    ] {
        assert!(linking_panels.contains(title), "{title} has no link");
    }
    let user = viewer.open("user", "");
    let rows = user.table("Jobs").rows();
    let component = rows
        .iter()
        .find(|row| row.cell("Job").text.contains('+'))
        .unwrap()
        .cell("Job");
    assert_eq!(
        viewer
            .panels(component.href(), &["Jobs"])
            .table("Jobs")
            .texts("Job"),
        [&component.text]
    );
    // At those times, a job of a few minutes fills its graphs.
    let job = viewer.gpu_job();
    for graph in job.panels.iter().filter(|panel| panel.kind == "timeseries") {
        assert!(
            graph.series.iter().any(|series| series.values().len() >= 2),
            "{} is blank",
            graph.title
        );
    }
}

fn no_step_or_node_is_over_100_percent_efficient(viewer: &mut HistoryViewer) {
    let history = viewer.history.clone();
    let on_several = history
        .ended_jobs
        .iter()
        .filter(|job| job.listed.nodes > Some(1));
    let titles = ["CPU efficiency by step", "CPU efficiency by node"];
    let mut highest = 0.0_f64;
    for job in on_several.take(12) {
        let url = viewer.url("job", &job_variable(&sacct_id(job)));
        for series in viewer
            .panels(&url, &titles)
            .panels
            .iter()
            .flat_map(|panel| &panel.series)
        {
            highest = series.values().into_iter().fold(highest, f64::max);
        }
    }
    assert!((0.9..1.03).contains(&highest), "{highest}");
}

fn without_an_id_the_running_jobs_come_first(viewer: &mut HistoryViewer) {
    let shown = viewer.open("job", "");
    let rows = shown.panels[0].table.as_ref().unwrap().rows();
    let running = viewer.at_end("count(group by (slurm_job_id) (jobwatt_job_power_watts > 0))");
    assert_eq!(rows.len() as f64, running);
    for stat in shown.panels.iter().filter(|panel| panel.kind == "stat") {
        assert_eq!(shown.stat(&stat.title).text, "–", "{}", stat.title);
    }
}

fn the_node_whose_watts_are_wrong_comes_first(viewer: &mut HistoryViewer) {
    let cluster = viewer.open("cluster", "");
    let rows = cluster.table("Where they differ most").rows();
    assert_eq!(rows[0].cell("Node").text, "node01");
    assert_close("27,042 W over 180 W", rows[0].cell("Ratio").number(), 150.0);
    let ratios = Vec::from_iter(rows.iter().map(|row| row.cell("Ratio").number()));
    assert!(ratios.is_sorted_by(|a, b| a >= b), "{ratios:?}");
    let ours = viewer.at_end(&format!(
        "slurm_node:jobwatt_compared_power_watts:max{{slurm_node='{GPU_NODE}'}}"
    ));
    let rapl = format!("max_over_time(jobwatt_node_power_watts{{slurm_node='{GPU_NODE}'}}[2m])");
    assert!(ours > viewer.at_end(&rapl) + 100.0, "its GPUs are left out");
}

fn drained_nodes_are_called_drained(viewer: &mut HistoryViewer) {
    let cluster = viewer.open("cluster", "");
    let table = cluster.table("Drained, draining and down nodes");
    let woken = table.row("Node", "node02");
    assert_eq!(woken.cell("State").text, "draining");
    assert_eq!(woken.cell("Reason").text, "testing power saving");
    let states = BTreeSet::from_iter(table.texts("State"));
    assert!(
        states.len() > 1 && states.is_subset(&["drained", "draining", "drained, asleep"].into()),
        "{states:?}"
    );
    let node = viewer.panels(woken.cell("Node").href(), &["State in Slurm", "Processor"]);
    assert_eq!(node.stat("State in Slurm").text, "draining");
    // This node has never been on, so it has not reported its processor.
    assert_eq!(node.stat("Processor").text, "unknown");
    let counts = &cluster.panel("Node states").series;
    let last = counts
        .iter()
        .flat_map(|series| &series.points)
        .map(|point| point.0)
        .max();
    let at_last = counts
        .iter()
        .flat_map(|series| &series.points)
        .filter(|point| Some(point.0) == last);
    assert_eq!(at_last.filter_map(|point| point.1).sum::<f64>(), 32.0);
}

fn utilisation_is_that_of_the_nodes(viewer: &mut HistoryViewer) {
    let cluster = viewer.open("cluster", "");
    let evaluated = viewer.at_end("max(timestamp(use:jobwatt_cpus:sum))");
    let then = |query| {
        viewer
            .store
            .series_at(query, Some(evaluated))
            .unwrap()
            .into_values()
            .sum::<f64>()
    };
    let (held, busy) = (
        cluster.stat("CPUs held").number(),
        cluster.stat("CPUs busy").number(),
    );
    assert_close(
        "CPUs held",
        held,
        then("jobwatt_job_cpus") / then("jobwatt_node_cpus"),
    );
    assert!(busy > 0.1 && busy < 1.0);
    let highest = |use_| {
        cluster
            .panel("GPUs")
            .series(use_)
            .values()
            .into_iter()
            .fold(0.0, f64::max)
    };
    // Five nodes have four GPUs each.
    assert_eq!(highest("on"), 20.0);
    assert!(highest("busy") > 4.0 && highest("busy") < highest("held") && highest("held") <= 20.0);
}

fn links_keep_the_cluster_and_the_time(viewer: &mut HistoryViewer) {
    let cluster = viewer.panels(&viewer.url("cluster", ""), &["Energy by account"]);
    let account = cluster.table("Energy by account").rows()[0];
    let to_account = account.cell("Account").href();
    for link in [cluster.link("Node"), cluster.link("Job"), to_account] {
        assert!(link.contains("var-cluster=west"), "{link}");
        let linked = viewer.panels(link, &["Energy"]);
        assert_eq!((linked.from, linked.to), (cluster.from, cluster.to));
    }
    let energy = viewer.panels(to_account, &["Energy"]).stat("Energy");
    assert_close(
        "the account's energy",
        energy.number(),
        account.cell("Energy").number(),
    );
}

fn cluster_with_faults() -> SimClusterConfig {
    SimClusterConfig {
        faults: FAULTS.into(),
        ..SimClusterConfig::new(32)
    }
}

fn play(cluster: SimClusterConfig, stores: &EmptyStores) -> PlayedHistory {
    let stores = Vec::from_iter(stores.stores.iter().map(|(kind, store)| (*kind, store)));
    let plan = HistoryPlan {
        sample_seconds: 1,
        // Of the two histories, the one without faults has a cluster's name.
        cluster_name: cluster.faults.is_empty().then(|| "west".into()),
        ..HistoryPlan::new(cluster, 40)
    };
    plan.play(&stores)
}

fn check_on_every_store(cluster: SimClusterConfig, checks: &[NamedCheck<HistoryViewer>]) {
    let stores = EmptyStores::start();
    let history = Arc::new(play(cluster, &stores));
    let addresses = stores
        .stores
        .iter()
        .map(|(kind, store)| (format!("{kind:?}"), store.address.clone()));
    let first_figures = Arc::new(OnceLock::new());
    let open =
        |address: &String| HistoryViewer::new(address, history.clone(), first_figures.clone());
    run_checks(&Vec::from_iter(addresses), open, checks);
}

#[test]
#[ignore = "needs the stores, Node.js and Chromium; tests/run runs it"]
fn the_dashboards_show_what_happened() {
    check_on_every_store(
        cluster_with_faults(),
        &named![
            fifty_jobs_have_the_figures_of_the_command,
            arrays_and_heterogeneous_jobs_have_the_figures_of_the_command,
            steps_and_nodes_include_gpus,
            the_power_of_clusters_nodes_and_jobs_includes_gpus,
            every_link_to_a_job_opens_it_at_its_own_times,
            no_step_or_node_is_over_100_percent_efficient,
            without_an_id_the_running_jobs_come_first,
            the_node_whose_watts_are_wrong_comes_first,
            drained_nodes_are_called_drained,
            utilisation_is_that_of_the_nodes,
            owners::a_user_finds_their_jobs,
            owners::cost_and_carbon_follow_from_what_is_typed,
            same_answers::every_figure_is_that_of_the_first_store,
            layout::every_panel_shows_something,
            layout::no_column_is_cut_off,
            layout::a_graph_of_zeros_has_a_small_axis,
            layout::each_consumer_has_one_colour_that_no_job_has,
        ],
    );
}

/// `report` divides the energy between two scrapes at a period's edge, and the rules do not. So
/// this cluster is idle at both edges.
#[test]
#[ignore = "needs the stores, Node.js and Chromium; tests/run runs it"]
fn the_dashboards_agree_with_the_report() {
    let cluster = SimClusterConfig {
        demand: |second| {
            if (60..1_200).contains(&second) {
                0.7
            } else {
                0.0
            }
        },
        ..SimClusterConfig::new(16)
    };
    check_on_every_store(
        cluster,
        &named![
            owners::accounts_and_users_have_the_energy_of_the_report,
            owners::waste_is_what_the_jobs_held_and_did_not_use,
            links_keep_the_cluster_and_the_time
        ],
    );
}

/// With `UPDATE=1`, this renews the manual's pictures.
#[test]
#[ignore = "needs the stores, Node.js and Chromium; tests/run runs it"]
fn the_manual_s_pictures_can_be_made() {
    let folder = tempfile::TempDir::new().unwrap();
    let kind = crate::support::store_kind::StoreKind::Prometheus3;
    let stores = EmptyStores {
        stores: vec![(
            kind,
            Prometheus::writable(kind, &folder.path().join("data")),
        )],
        _folder: folder,
    };
    let mut viewer = HistoryViewer::new(
        &stores.stores[0].1.address,
        Arc::new(play(cluster_with_faults(), &stores)),
        Arc::default(),
    );
    let job = viewer.gpu_job();
    let job_url = format!(
        "/d/jobwatt-job?from={}&to={}&{}",
        job.from,
        job.to,
        job_variable(&job.variable("job_id").text)
    );
    let urls = [
        ("cluster", viewer.url("cluster", "")),
        ("node", viewer.url("node", &format!("var-node={GPU_NODE}"))),
        ("job", job_url),
        (
            "user",
            viewer.url(
                "user",
                "var-account=climate&var-price=0.25&var-carbon=230&var-pue=1.3",
            ),
        ),
    ];
    for (name, url) in urls {
        let picture = match std::env::var_os("UPDATE") {
            Some(_) => crate::support::project_file(&format!("docs/guide/pictures/{name}.png")),
            None => stores._folder.path().join(format!("{name}.png")),
        };
        viewer
            .renderer
            .render(&RenderRequest::new(&viewer.store.address, &url).screenshot(&picture));
        assert!(std::fs::metadata(picture).unwrap().len() > 50_000);
    }
}
