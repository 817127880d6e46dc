//! Checks that the dashboards show the same on every store.

use std::collections::BTreeMap;

use super::layout::all_dashboards;
use super::played::HistoryViewer;

/// Each figure by its dashboard, panel and place, with the share by which it may differ.
pub type ShownFigures = BTreeMap<String, (f64, f64)>;

fn figures(viewer: &mut HistoryViewer) -> ShownFigures {
    let mut figures = ShownFigures::new();
    for dashboard in all_dashboards(viewer) {
        for panel in &dashboard.panels {
            // The stores extrapolate increase() differently at a series' first and last sample.
            let mut queries = panel.queries.iter();
            let extrapolates =
                queries.any(|it| it.expr.contains("increase(") || it.expr.contains("rate"));
            let tolerance = if extrapolates || panel.kind == "timeseries" {
                0.05
            } else {
                0.01
            };
            let mut add = |place: &str, value: f64| {
                let name = format!("{}: {}: {place}", dashboard.title, panel.title);
                figures.entry(name).or_insert((0.0, tolerance)).0 += value;
            };
            panel
                .stats
                .iter()
                .filter_map(|stat| stat.numeric)
                .for_each(|value| add("value", value));
            // A graph counts by the area under all its lines, since a single point may differ.
            for series in &panel.series {
                add("area", series.values().iter().sum());
            }
            let Some(table) = &panel.table else { continue };
            for row in table.rows() {
                for (column, cell) in table.columns.iter().zip(row.cells) {
                    match cell.numeric {
                        Some(value) => add(&format!("{} {column}", row.cells[0].text), value),
                        None => add(
                            &format!("{} {column} {}", row.cells[0].text, cell.text),
                            1.0,
                        ),
                    }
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
    let differs = |name: &&String| match (ours.get(*name), first.get(*name)) {
        (Some((a, tolerance)), Some((b, _))) => {
            (a - b).abs() > tolerance * a.abs().max(b.abs()) + 1e-6
        }
        _ => true,
    };
    let names = first
        .keys()
        .chain(ours.keys().filter(|name| !first.contains_key(*name)));
    let describe = |name| format!("{name}: {:?}, not {:?}", ours.get(name), first.get(name));
    let differences = Vec::from_iter(names.filter(differs).map(describe));
    assert!(differences.is_empty(), "{differences:#?}");
}
