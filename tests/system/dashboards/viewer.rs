//! Opens the dashboards on one store that holds a played history.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::same_answers::ShownFigures;
use crate::support::grafana::{RenderRequest, RenderedDashboard, Renderer};
use crate::support::played_history::PlayedHistory;
use crate::support::prometheus::Prometheus;

/// The simulated cluster's first node with GPUs.
pub const GPU_NODE: &str = "node03";

/// Somebody who looks at the dashboards on one store.
pub struct HistoryViewer {
    pub renderer: Renderer,
    pub store: Prometheus,
    pub history: Arc<PlayedHistory>,
    /// What the first viewer of this history saw, on whichever store.
    pub first_figures: Arc<OnceLock<ShownFigures>>,
    /// Whole dashboards take seconds to render, so each URL is rendered once.
    seen: BTreeMap<String, RenderedDashboard>,
}

impl HistoryViewer {
    pub fn new(
        store: &str,
        history: Arc<PlayedHistory>,
        first_figures: Arc<OnceLock<ShownFigures>>,
    ) -> Self {
        Self {
            renderer: Renderer::start(),
            store: Prometheus::at(store),
            history,
            first_figures,
            seen: BTreeMap::new(),
        }
    }

    /// The URL of a dashboard over the whole history.
    pub fn url(&self, dashboard: &str, variables: &str) -> String {
        let [from, to] = [self.history.start, self.history.end].map(|second| second * 1_000);
        format!("/d/jobwatt-{dashboard}?from={from}&to={to}&{variables}")
    }

    pub fn follow(&mut self, url: &str) -> RenderedDashboard {
        let request = RenderRequest::new(&self.store.address, url);
        let shown = self.seen.entry(url.into());
        shown
            .or_insert_with(|| self.renderer.render(&request))
            .clone()
    }

    pub fn open(&mut self, dashboard: &str, variables: &str) -> RenderedDashboard {
        self.follow(&self.url(dashboard, variables))
    }

    pub fn panels(&mut self, url: &str, titles: &[&str]) -> RenderedDashboard {
        (self.renderer).render(&RenderRequest::new(&self.store.address, url).panels(titles))
    }

    pub fn gpu_node(&mut self) -> RenderedDashboard {
        self.open("node", &format!("var-node={GPU_NODE}"))
    }

    /// The Job dashboard at the times of a job that has ended and used GPUs, reached by its link.
    pub fn gpu_job(&mut self) -> RenderedDashboard {
        let node = self.gpu_node();
        let rows = node.table("Jobs on this node").rows();
        let row = rows.iter().find(|row| {
            row.cell("Ended").numeric.is_some() && row.cell("GPUs busy").numeric > Some(0.0)
        });
        self.follow(row.unwrap().cell("Job").href())
    }

    /// The value of an instant query at the history's end.
    pub fn at_end(&self, query: &str) -> f64 {
        let series = self.store.series_at(query, Some(self.history.end as f64));
        series.unwrap().into_values().sum()
    }
}
