//! The figures of a job, a step or a node, worked out from what was used.

use std::collections::BTreeMap;

use serde::Serialize;

use super::facts::{OnNode, Used, add_up};
use crate::report::cost::GPU;
use crate::report::show::JOULES_IN_A_KWH;

#[derive(Debug, Serialize)]
pub struct Figures {
    pub energy_joules: Option<f64>,
    pub energy_kwh: Option<f64>,
    pub joules_by_domain: BTreeMap<String, f64>,
    /// Of those nodes that have such a meter. Steps have none.
    pub whole_node_estimate_joules: Option<f64>,
    pub elapsed_seconds: Option<f64>,
    pub average_watts: Option<f64>,
    pub peak_watts: Option<f64>,
    pub cpu_seconds: Option<f64>,
    pub cpu_efficiency: Option<f64>,
    pub frequency_hertz: Option<f64>,
    /// Whether elapsed time, average power and efficiency come from samples of power.
    pub approximate: bool,
}

fn ratio(above: Option<f64>, below: Option<f64>) -> Option<f64> {
    Some(above? / below.filter(|&below| below > 0.0)?)
}

/// Unknown if any term is.
pub fn total<T>(
    terms: impl IntoIterator<Item = T>,
    term: impl Fn(T) -> Option<f64>,
) -> Option<f64> {
    terms.into_iter().map(term).sum()
}

/// The share of their time that the parts which have energy were measured for.
pub fn measured_share(parts: &[(&OnNode, &Used)]) -> Option<f64> {
    let metered = || parts.iter().filter(|(_, used)| used.has_rapl());
    let share = ratio(
        total(metered(), |(_, used)| used.measured_seconds),
        total(metered(), |(_, used)| used.elapsed()),
    );
    share.map(|share| share.min(1.0))
}

impl Figures {
    /// Of a job or one of its steps, on some nodes. `sampled` is its mean and peak watts.
    pub fn of(parts: &[(&OnNode, &Used)], sampled: (Option<f64>, Option<f64>)) -> Self {
        let used = add_up(parts.iter().map(|&(_, used)| used));
        let joules = used.total_joules();
        let approximate = used.runs.is_empty() && sampled.0.is_some();
        let elapsed = used.elapsed().or(ratio(joules, sampled.0));
        // Only RAPL's energy is short by that share.
        let gpu = used.joules.get(GPU).copied().unwrap_or(0.0);
        let rapl = ratio(
            joules.map(|all| all - gpu),
            measured_share(parts).or(Some(1.0)),
        );
        let average_watts = ratio(rapl.map(|rapl| rapl + gpu), elapsed);
        let timed = || parts.iter().filter(|(_, used)| used.cpu_seconds.is_some());
        let available = total(timed(), |(node, used)| {
            Some(node.cpus_held().1? * used.elapsed().or(elapsed)?)
        });
        Self {
            energy_joules: joules,
            energy_kwh: joules.map(|joules| joules / JOULES_IN_A_KWH),
            elapsed_seconds: elapsed,
            average_watts,
            // One below the mean shows that the samples missed the peak.
            peak_watts: (sampled.1)
                .filter(|&peak| peak > 0.0 && average_watts.is_none_or(|mean| peak >= mean * 0.99)),
            cpu_seconds: used.cpu_seconds,
            cpu_efficiency: ratio(used.cpu_seconds, available)
                .map(|share| if approximate { share.min(1.0) } else { share }),
            frequency_hertz: used.hertz,
            joules_by_domain: used.joules,
            whole_node_estimate_joules: used.estimate,
            approximate,
        }
    }
}
