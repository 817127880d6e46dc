//! Checks how the dashboards look: empty panels, cut-off text, axes and colours.

use std::collections::{BTreeMap, BTreeSet};

use super::viewer::HistoryViewer;
use crate::support::grafana::RenderedDashboard;

pub fn all_dashboards(viewer: &mut HistoryViewer) -> [RenderedDashboard; 4] {
    let user = format!("var-user={}", viewer.history.ended_jobs[0].listed.user);
    [
        viewer.open("cluster", ""),
        viewer.gpu_node(),
        viewer.gpu_job(),
        viewer.open("user", &user),
    ]
}

pub fn every_panel_shows_something(viewer: &mut HistoryViewer) {
    // The tests of `scenes` and `owners` fill these.
    let may_be_empty = [
        "Firing alerts",
        "Jobs that hold CPUs without using them",
        "Cost",
        "Carbon",
    ];
    for dashboard in all_dashboards(viewer) {
        for panel in dashboard.panels.iter().filter(|panel| panel.kind != "row") {
            let is_filled = panel
                .stats
                .iter()
                .any(|stat| stat.text != "unknown" && !stat.text.starts_with("none "))
                || panel
                    .table
                    .as_ref()
                    .is_some_and(|table| !table.rows().is_empty())
                || panel
                    .series
                    .iter()
                    .any(|series| !series.values().is_empty() || !series.states.is_empty());
            assert!(
                is_filled || may_be_empty.contains(&panel.title.as_str()),
                "{}: {} is empty",
                dashboard.title,
                panel.title
            );
        }
    }
}

pub fn no_column_is_cut_off(viewer: &mut HistoryViewer) {
    for dashboard in all_dashboards(viewer) {
        for panel in &dashboard.panels {
            let Some(table) = &panel.table else { continue };
            assert!(
                !table.overflows && table.cut_off.is_empty(),
                "{}: {:?}",
                panel.title,
                table.cut_off
            );
            let is_raw = |name: &String| {
                name.starts_with(char::is_lowercase) && name != "jobwatt"
                    || name.starts_with("Value")
            };
            assert!(!table.columns.iter().any(is_raw), "{:?}", table.columns);
        }
    }
}

pub fn a_graph_of_zeros_has_a_small_axis(viewer: &mut HistoryViewer) {
    let cluster = viewer.open("cluster", "");
    for title in [
        "What is unknown",
        "Readings left out",
        "Nodes with a gap in their figures",
    ] {
        let end = cluster.panel(title).y_axes[0].max.unwrap();
        assert!(
            end <= if title == "What is unknown" {
                0.05
            } else {
                5.0
            },
            "{title}: {end}"
        );
    }
}

pub fn each_consumer_has_one_colour_that_no_job_has(viewer: &mut HistoryViewer) {
    let mut colours = BTreeMap::<_, BTreeSet<_>>::new();
    let dashboards = [viewer.open("cluster", ""), viewer.gpu_node()];
    for series in dashboards
        .iter()
        .flat_map(|it| &it.panels)
        .flat_map(|panel| &panel.series)
    {
        let name = if series.name.starts_with("job ") {
            "a job"
        } else {
            &series.name
        };
        colours
            .entry(name)
            .or_default()
            .insert(series.color.clone());
    }
    assert_eq!(colours["jobs"].len(), 1);
    for consumer in ["system", "unallocated", "unidentified"] {
        assert_eq!(colours[consumer].len(), 1, "{consumer}");
        assert!(
            colours[consumer].is_disjoint(&colours["a job"]),
            "{consumer}"
        );
    }
}
