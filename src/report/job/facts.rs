//! What a source knows of a job, node by node. `None` is unknown.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::report::cost::GPU;

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub id: u32,
    /// `prometheus`, `exporter` or `records`, and where that is.
    pub source: (&'static str, String),
    pub owner: Owner,
    pub allocated_nodes: Option<usize>,
    /// By the controller's count.
    pub runs: Option<usize>,
    pub nodes: BTreeMap<String, OnNode>,
    /// The mean and peak watts of steps over all their nodes, from samples of their power.
    pub step_watts: BTreeMap<String, (Option<f64>, Option<f64>)>,
    /// Unix seconds and watts, over all nodes.
    pub power: Vec<(f64, f64)>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Owner {
    pub array_id: Option<String>,
    pub name: Option<String>,
    pub user: Option<String>,
    pub account: Option<String>,
    pub partition: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct OnNode {
    pub used: Used,
    pub cpus: Option<f64>,
    pub peak_watts: Option<f64>,
    pub is_running: bool,
    /// Whether the node went away before the job ended.
    pub is_cut_off: bool,
    pub steps: BTreeMap<String, Used>,
}

#[derive(Clone, Debug, Default)]
pub struct Used {
    /// By domain.
    pub joules: BTreeMap<String, f64>,
    pub cpu_seconds: Option<f64>,
    pub hertz: Option<f64>,
    /// By RAPL.
    pub measured_seconds: Option<f64>,
    /// Its estimated share of a whole-node meter.
    pub estimate: Option<f64>,
    /// The seconds that are left out of `gpu`, and of the estimate, which is `platform`.
    pub unmeasured: BTreeMap<String, f64>,
    /// Start and end, in Unix seconds.
    pub runs: Vec<(f64, f64)>,
}

/// Unknown plus known is what is known.
pub fn sum(a: Option<f64>, b: Option<f64>) -> Option<f64> {
    a.into_iter().chain(b).reduce(|a, b| a + b)
}

impl OnNode {
    /// These last as long as the job, but draw no power while other steps hold its CPUs.
    pub fn time_lasting_steps(&mut self) {
        for name in ["batch", "extern"] {
            if let Some(step) = self.steps.get_mut(name).filter(|step| step.runs.is_empty()) {
                step.runs.clone_from(&self.used.runs);
                step.measured_seconds = self.used.measured_seconds;
            }
        }
    }

    /// A step, or without a name the job itself.
    pub fn part(&mut self, step: &str) -> &mut Used {
        match step {
            "" => &mut self.used,
            step => self.steps.entry(step.into()).or_default(),
        }
    }
}

impl Used {
    pub fn has_rapl(&self) -> bool {
        self.joules.keys().any(|domain| domain != GPU)
    }

    pub fn total_joules(&self) -> Option<f64> {
        self.joules.values().copied().reduce(|a, b| a + b)
    }

    /// Its runs, with those that overlap made one.
    pub fn merged_runs(&self) -> Vec<(f64, f64)> {
        let mut runs = self.runs.clone();
        runs.sort_by(|a, b| a.0.total_cmp(&b.0));
        runs.dedup_by(|next, run| {
            let overlaps = next.0 <= run.1;
            if overlaps {
                run.1 = run.1.max(next.1);
            }
            overlaps
        });
        runs
    }

    pub fn elapsed(&self) -> Option<f64> {
        let lengths = self
            .merged_runs()
            .into_iter()
            .map(|(start, end)| (end - start).max(0.0));
        lengths.reduce(|a, b| a + b)
    }
}

/// Clock rates are weighted by CPU time.
pub fn add_up<'a>(parts: impl IntoIterator<Item = &'a Used>) -> Used {
    let (mut total, mut cycles, mut clocked) = (Used::default(), 0.0, 0.0);
    for part in parts {
        for (domain, joules) in &part.joules {
            *total.joules.entry(domain.clone()).or_default() += joules;
        }
        for (meter, seconds) in &part.unmeasured {
            *total.unmeasured.entry(meter.clone()).or_default() += seconds;
        }
        total.estimate = sum(total.estimate, part.estimate);
        total.cpu_seconds = sum(total.cpu_seconds, part.cpu_seconds);
        total.measured_seconds = sum(total.measured_seconds, part.measured_seconds);
        total.runs.extend(&part.runs);
        if let Some((hertz, seconds)) = part.hertz.zip(part.cpu_seconds) {
            (cycles, clocked) = (cycles + hertz * seconds, clocked + seconds);
        }
    }
    total.hertz = (clocked > 0.0).then(|| cycles / clocked);
    total
}
