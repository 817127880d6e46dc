//! Works out the figures that `jobwatt job` shows for a job, a step or a node, such as average
//! power and CPU efficiency, from what was used on each node. An unknown figure is `None`.
//!
//! *Energy* is what RAPL and GPUs measured together. A job's estimated share of meters for whole
//! nodes, such as BMCs', already contains that energy, so the two are never added up.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::resources::ResourceFigures;
use crate::commands::terminal::JOULES_IN_A_KWH;
use crate::model::MeterKind;
use crate::query::{JobOnNode, SampledWatts, UsageTotals};

/// What a job, or one of its steps, used on one node.
#[derive(Clone, Copy)]
pub struct UsageOnNode<'a> {
    /// The job on that node, which says how many CPUs it held.
    pub job: &'a JobOnNode,
    /// The totals of the job itself, or of the step.
    pub totals: &'a UsageTotals,
}

impl<'a> UsageOnNode<'a> {
    pub fn of_job(job: &'a JobOnNode) -> Self {
        let totals = &job.totals;
        Self { job, totals }
    }
}

/// The fields' names are those in the JSON.
#[derive(Debug, Serialize, Deserialize)]
pub struct UsageFigures {
    pub energy_joules: Option<f64>,
    pub energy_kwh: Option<f64>,
    /// The energy by RAPL's domains `package` and `dram`, and by `gpu`.
    pub joules_by_domain: BTreeMap<String, f64>,
    /// The time that the GPUs' energy leaves out, added up over the nodes.
    pub gpu_unmeasured_seconds: f64,
    /// The job's estimated share of whole-node meters, on the nodes that have one. Steps get none.
    pub whole_node_estimate_joules: Option<f64>,
    pub elapsed_seconds: Option<f64>,
    pub average_watts: Option<f64>,
    pub peak_watts: Option<f64>,
    pub cpu_seconds: Option<f64>,
    /// CPU time as a fraction of what the job's CPUs could have supplied.
    pub cpu_efficiency: Option<f64>,
    pub frequency_hertz: Option<f64>,
    #[serde(flatten)]
    pub resources: ResourceFigures,
    /// Whether the elapsed time had to be derived from energy and samples of power, because no
    /// start and end of the step were found. Average power and efficiency are then approximate too.
    pub approximate: bool,
}

fn ratio(numerator: Option<f64>, denominator: Option<f64>) -> Option<f64> {
    Some(numerator? / denominator.filter(|&denominator| denominator > 0.0)?)
}

/// The fraction of the elapsed time for which RAPL's energy is known, on the nodes that have RAPL
/// energy.
fn measured_share(on_nodes: &[UsageOnNode]) -> Option<f64> {
    let all = on_nodes.iter().map(|node| node.totals);
    let with_rapl = all.filter(|totals| totals.joules(MeterKind::Rapl).is_some());
    let measured = with_rapl
        .clone()
        .map(|totals| totals.measured_seconds)
        .sum();
    let elapsed = with_rapl.map(UsageTotals::elapsed).sum();
    ratio(measured, elapsed).map(|share| share.min(1.0))
}

/// The fraction of the elapsed time for which neither RAPL's nor GPUs' energy is missing. No source
/// says when each was missing, so on each node the longer of the two times counts.
pub fn covered_share(on_nodes: &[UsageOnNode]) -> Option<f64> {
    let (mut covered, mut elapsed) = (0.0, 0.0);
    for totals in on_nodes.iter().map(|node| node.totals) {
        let without_gpus = totals.unmeasured_seconds(MeterKind::Gpu);
        let by_rapl = match totals.joules(MeterKind::Rapl) {
            Some(_) => totals.measured_seconds?,
            None if without_gpus > 0.0 || totals.joules(MeterKind::Gpu).is_some() => f64::INFINITY,
            None => continue,
        };
        let time = totals.elapsed()?;
        covered += by_rapl.min(time - without_gpus).max(0.0);
        elapsed += time;
    }
    ratio(Some(covered), Some(elapsed))
}

impl UsageFigures {
    /// `sampled` is the mean and peak of the stored samples of power, for all these nodes together.
    pub fn new(
        on_nodes: &[UsageOnNode],
        sampled: SampledWatts,
        resources: ResourceFigures,
    ) -> Self {
        let sum = UsageTotals::sum(on_nodes.iter().map(|node| node.totals));
        let joules = sum.measured_joules();
        let approximate = sum.runs.is_empty() && sampled.mean.is_some();
        let elapsed = sum.elapsed().or(ratio(joules, sampled.mean));

        // Average power is over the time that was measured, so RAPL's energy is scaled up to the
        // whole elapsed time. GPUs' energy is not, because `measured_share` is only about RAPL.
        let gpu_joules = sum.joules(MeterKind::Gpu).unwrap_or(0.0);
        let rapl_joules = joules.map(|all| all - gpu_joules);
        let scaled_rapl_joules = ratio(rapl_joules, measured_share(on_nodes).or(Some(1.0)));
        let average_watts = ratio(scaled_rapl_joules.map(|rapl| rapl + gpu_joules), elapsed);
        // A peak below the average shows that the samples missed the real peak.
        let is_a_peak =
            |&peak: &f64| peak > 0.0 && average_watts.is_none_or(|mean| peak >= mean * 0.99);

        let available_cpu_seconds = (on_nodes.iter())
            .filter(|node| node.totals.cpu_seconds.is_some())
            .map(|node| Some(node.job.mean_cpus()? * node.totals.elapsed().or(elapsed)?))
            .sum();
        let efficiency = ratio(sum.cpu_seconds, available_cpu_seconds);
        Self {
            energy_joules: joules,
            energy_kwh: joules.map(|joules| joules / JOULES_IN_A_KWH),
            joules_by_domain: sum.measured_joules_by_domain(),
            gpu_unmeasured_seconds: sum.unmeasured_seconds(MeterKind::Gpu),
            whole_node_estimate_joules: sum.joules(MeterKind::Platform),
            elapsed_seconds: elapsed,
            average_watts,
            peak_watts: sampled.peak.filter(is_a_peak),
            cpu_seconds: sum.cpu_seconds,
            cpu_efficiency: efficiency
                .map(|share| if approximate { share.min(1.0) } else { share }),
            frequency_hertz: sum.hertz,
            resources,
            approximate,
        }
    }

    /// The part of the energy that GPUs measured.
    pub fn gpu_joules(&self) -> Option<f64> {
        self.joules_by_domain.get(MeterKind::Gpu.name()).copied()
    }
}
