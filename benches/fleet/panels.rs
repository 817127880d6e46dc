//! Times the dashboards' panels and variables by rendering them. Panels are rendered one at a time,
//! so that their queries do not compete.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::history::{CLUSTER_NAME, FleetHistory};
use crate::median;
use crate::support::grafana::{RenderRequest, Renderer, SentQuery};
use crate::support::prometheus::Prometheus;
use crate::support::shipped::{dashboards, json_items, json_str};

/// The limit for the wait for one panel or variable. Its queries are sent side by side, so that is
/// the time of the slowest.
const MAX_PANEL_SECONDS: f64 = 2.0;
/// A panel that takes less than this is rendered once, and any other three times.
const QUICK_SECONDS: f64 = MAX_PANEL_SECONDS / 10.0;

/// Prints every panel's median time, and returns whether all are within [`MAX_PANEL_SECONDS`].
pub fn report(store: &Prometheus, history: &FleetHistory, range_minutes: Option<u64>) -> bool {
    let (mut renderer, mut are_fast) = (Renderer::start(), true);
    for dashboard in dashboards() {
        let uid = json_str(&dashboard["uid"]);
        let own_range = json_str(&dashboard["time"]["from"]).trim_start_matches("now-");
        let own_seconds = humantime::parse_duration(own_range).unwrap().as_secs();
        let wanted = range_minutes.map_or(own_seconds, |minutes| 60 * minutes);
        let from = history.start.max(history.end - wanted);
        for variables in busiest_views(uid, store, history.end) {
            println!(
                "\n{uid}{variables}, over {} minutes. Its own range is {own_range}.",
                (history.end - from) / 60
            );
            let url = format!(
                "/d/{uid}?from={from}000&to={}000&var-cluster={CLUSTER_NAME}{variables}",
                history.end
            );
            let request = RenderRequest::new(&store.address, &url);
            are_fast &= report_view(&mut renderer, &request, &dashboard);
        }
    }
    are_fast
}

/// Returns the variables with which to open a dashboard, so that it has the most to show.
fn busiest_views(uid: &str, store: &Prometheus, unix_second: u64) -> Vec<String> {
    let with_most = |variable: &str, label: &str, series: &str| {
        let query = format!("topk(1, count by ({label}) ({series}))");
        let found = store.series_at(&query, Some(unix_second as f64)).unwrap();
        let labels = found.into_keys().next().expect(&query);
        format!("&var-{variable}={}", labels[label])
    };
    match uid {
        "jobwatt-cluster" => vec![String::new()],
        "jobwatt-node" => vec![with_most("node", "slurm_node", "jobwatt_job_cpus")],
        "jobwatt-job" => vec![with_most("job_id", "slurm_job_id", "jobwatt_job_cpus")],
        "jobwatt-user" => vec![
            with_most("user", "slurm_user", "jobwatt_slurm_job_info"),
            with_most("account", "slurm_account", "jobwatt_slurm_job_info"),
        ],
        _ => panic!("add the variables of the dashboard {uid} to busiest_views"),
    }
}

fn report_view(renderer: &mut Renderer, request: &RenderRequest, dashboard: &Value) -> bool {
    // A collapsed row holds its panels.
    let outer = json_items(&dashboard["panels"]);
    let all = outer
        .clone()
        .chain(outer.flat_map(|row| json_items(&row["panels"])));
    let with_queries = all.filter(|panel| json_items(&panel["targets"]).next().is_some());
    let titles = BTreeSet::from_iter(with_queries.map(|panel| json_str(&panel["title"])));
    let wait = |queries: &[SentQuery]| queries.iter().map(|it| it.seconds).fold(0.0, f64::max);
    let (mut times, mut errors) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
    let mut empty = BTreeSet::new();
    for title in &titles {
        for _ in 0..3 {
            let shown = renderer.render_with_errors(&request.clone().panels(&[title]));
            let is_quick = (shown.panels.iter()).all(|it| wait(&it.queries) < QUICK_SECONDS);
            let variables =
                (shown.variables.iter()).map(|it| (format!("{} (variable)", it.name), &it.queries));
            let panels = (shown.panels.iter())
                .map(|it| (format!("{} ({})", it.title, it.kind), &it.queries));
            for (name, queries) in variables.chain(panels).filter(|it| !it.1.is_empty()) {
                if queries.iter().all(|query| query.results == 0) {
                    empty.insert(name.clone());
                }
                times.entry(name).or_default().push(wait(queries));
            }
            errors.extend(shown.errors);
            if is_quick {
                break;
            }
        }
    }
    let mut medians = Vec::from_iter(times.into_iter().map(|(name, all)| (name, median(all))));
    medians.sort_by(|a, b| b.1.total_cmp(&a.1));
    println!("\n| Panel | Seconds |\n|---|---|");
    for (name, seconds) in &medians {
        let remark = if empty.contains(name) { ", empty" } else { "" };
        println!("| {name}{remark} | {seconds:.2} |");
    }
    // An empty answer is fast, so many of them would make the times meaningless.
    if 2 * empty.len() >= medians.len() {
        errors.insert("half of the panels or more are empty".into());
    }
    errors.iter().for_each(|error| println!("Error: {error}"));
    errors.is_empty() && medians[0].1 < MAX_PANEL_SECONDS
}
