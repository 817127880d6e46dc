//! Checks that the dashboards show the same on every store.

use std::collections::BTreeMap;

use super::layout::all_dashboards;
use super::viewer::HistoryViewer;
use crate::support::grafana::ShownValue;

/// Each figure by its dashboard, panel and place.
pub type ShownFigures = BTreeMap<String, ShownFigure>;

#[derive(Clone, Debug)]
pub enum ShownFigure {
    Text(String),
    Number(f64),
    /// A share of CPUs over the last minute or two. The stores' windows differ by a scrape.
    RecentShare(f64),
    /// The sum of a graph's lines at each time.
    Graph(BTreeMap<i64, f64>),
}

impl ShownFigure {
    fn agrees_with(&self, other: &Self) -> bool {
        let is_within = |share: f64, a: f64, b: f64| (a - b).abs() <= share * a.abs() + 1e-6;
        match (self, other) {
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::Number(a), Self::Number(b)) => is_within(0.01, *a, *b),
            (Self::RecentShare(a), Self::RecentShare(b)) => (a - b).abs() < 0.1,
            // The stores differ in a rate at a series' first and last samples, so graphs are
            // compared by their areas. One store may have a point more at each such edge.
            (Self::Graph(a), Self::Graph(b)) => {
                let both = Vec::from_iter(a.keys().filter(|time| b.contains_key(time)));
                let area = |graph: &BTreeMap<_, f64>| both.iter().map(|time| graph[*time]).sum();
                let has_most_points = 10 * (both.len() + 2) >= 9 * a.len().max(b.len());
                has_most_points && is_within(0.05, area(a), area(b))
            }
            _ => false,
        }
    }
}

fn figures(viewer: &mut HistoryViewer) -> ShownFigures {
    let mut figures = ShownFigures::new();
    for dashboard in all_dashboards(viewer) {
        for panel in &dashboard.panels {
            let is_recent = ["CPUs busy", "Busy CPUs"].contains(&panel.title.as_str());
            let figure = |value: &ShownValue| match value.numeric {
                Some(share) if is_recent => ShownFigure::RecentShare(share),
                Some(number) => ShownFigure::Number(number),
                None => ShownFigure::Text(value.text.clone()),
            };
            let mut add = |place: &str, figure| {
                let name = format!("{}: {}: {place}", dashboard.title, panel.title);
                figures.insert(name, figure);
            };
            for (index, stat) in panel.stats.iter().enumerate() {
                add(&format!("value {index}"), figure(stat));
            }
            let mut sums = BTreeMap::new();
            for &(time, value) in panel.series.iter().flat_map(|series| &series.points) {
                value.inspect(|value| *sums.entry(time).or_default() += value);
            }
            if !sums.is_empty() {
                add("graph", ShownFigure::Graph(sums));
            }
            let Some(table) = &panel.table else { continue };
            for row in table.rows() {
                for (column, cell) in table.columns.iter().zip(row.cells) {
                    add(&format!("{} {column}", row.cells[0].text), figure(cell));
                }
            }
        }
    }
    figures
}

pub fn every_figure_is_that_of_the_first_store(viewer: &mut HistoryViewer) {
    let ours = figures(viewer);
    let first = viewer.first_figures.get_or_init(|| ours.clone());
    assert!(first.len() > 500, "{}", first.len());
    let differs = |name: &&String| {
        let both = ours.get(*name).zip(first.get(*name));
        !both.is_some_and(|(a, b)| a.agrees_with(b))
    };
    let only_ours = ours.keys().filter(|name| !first.contains_key(*name));
    let describe = |name| format!("{name}: {:?}, not {:?}", ours.get(name), first.get(name));
    let names = first.keys().chain(only_ours).filter(differs);
    let differences = Vec::from_iter(names.map(describe));
    assert!(differences.is_empty(), "{differences:#?}");
}
