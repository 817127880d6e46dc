//! What a job or a step used, on one node or added up over several: energy by each kind of meter,
//! CPU time, clock rate and the times of its runs. A *run* is one start of a job, so a requeued job
//! has several. A figure is `None`, never 0, if the *source* (Prometheus, a node's exporter or its
//! file of ended jobs) does not have it.
//!
//! The kinds of meter are RAPL (the processors' own), GPUs, and meters for the whole node.

use std::collections::BTreeMap;

use crate::model::{MeterKind, PerMeterKind};

#[derive(Clone, Debug, Default)]
pub struct UsageTotals {
    meters: PerMeterKind<MeterTotal>,
    pub cpu_seconds: Option<f64>,
    /// The time for which a job's GPUs were busy, added up over them. A step has none of these three.
    pub gpu_busy_seconds: Option<f64>,
    /// The energy of the CPUs, and of the GPUs, that a job held and left idle.
    pub cpu_waste_joules: Option<f64>,
    pub gpu_waste_joules: Option<f64>,
    /// The mean clock rate of the CPUs while the job or step ran on them.
    pub hertz: Option<f64>,
    /// The time that the RAPL energy covers.
    pub measured_seconds: Option<f64>,
    /// Empty for a step whose times the source does not have.
    pub runs: Vec<RunTime>,
    /// The elapsed time by the nodes' monotonic clocks. The times in `runs` are by wall clocks,
    /// which may have been set meanwhile, so [`Self::elapsed`] is kept within these bounds.
    pub monotonic_elapsed: Option<ElapsedBounds>,
}

/// What one kind of meter measured for a job or a step.
#[derive(Clone, Debug, Default)]
pub struct MeterTotal {
    /// RAPL's domains are `package` (processors) and `dram` (memory). Each other kind has one,
    /// named after the kind. The map is empty if the energy is unknown.
    pub joules_by_domain: BTreeMap<String, f64>,
    /// The time that is left out of that energy, as when the meter could not be read.
    pub unmeasured_seconds: f64,
}

/// In Unix seconds. The end of a run that is still going is when it was last seen.
#[derive(Clone, Copy, Debug)]
pub struct RunTime {
    pub start: f64,
    pub end: f64,
}

/// The least and the most seconds that something can have lasted. They are equal on one node. For
/// 60 s on one node and 40 s on another, they are 60 (if the times overlap) and 100 (if one follows
/// the other).
#[derive(Clone, Copy, Debug)]
pub struct ElapsedBounds {
    pub least: f64,
    pub most: f64,
}

impl ElapsedBounds {
    pub fn exactly(seconds: f64) -> Self {
        Self {
            least: seconds,
            most: seconds,
        }
    }
}

/// Adds `amount` to a total that may have been unknown so far. An unknown amount adds nothing.
pub fn add_known(total: &mut Option<f64>, amount: Option<f64>) {
    *total = total.iter().copied().chain(amount).reduce(|a, b| a + b);
}

impl MeterTotal {
    pub fn add_joules(&mut self, domain: &str, joules: f64) {
        *self.joules_by_domain.entry(domain.into()).or_default() += joules;
    }
}

impl UsageTotals {
    /// Adds up several nodes, runs or jobs. Clock rates are weighted by CPU time.
    pub fn sum<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut total = Self {
            monotonic_elapsed: Some(ElapsedBounds::exactly(0.0)),
            ..Self::default()
        };
        let (mut cycles, mut seconds_with_clock_rate) = (0.0, 0.0);
        for usage in all {
            for kind in MeterKind::ALL {
                let (sum, meter) = (total.meter_mut(kind), usage.meter(kind));
                for (domain, &joules) in &meter.joules_by_domain {
                    sum.add_joules(domain, joules);
                }
                sum.unmeasured_seconds += meter.unmeasured_seconds;
            }
            add_known(&mut total.cpu_seconds, usage.cpu_seconds);
            add_known(&mut total.gpu_busy_seconds, usage.gpu_busy_seconds);
            add_known(&mut total.cpu_waste_joules, usage.cpu_waste_joules);
            add_known(&mut total.gpu_waste_joules, usage.gpu_waste_joules);
            add_known(&mut total.measured_seconds, usage.measured_seconds);
            total.runs.extend(&usage.runs);
            let both = total.monotonic_elapsed.zip(usage.monotonic_elapsed);
            total.monotonic_elapsed = both.map(|(a, b)| ElapsedBounds {
                least: a.least.max(b.least),
                most: a.most + b.most,
            });
            if let Some((hertz, seconds)) = usage.hertz.zip(usage.cpu_seconds) {
                cycles += hertz * seconds;
                seconds_with_clock_rate += seconds;
            }
        }
        total.hertz = (seconds_with_clock_rate > 0.0).then(|| cycles / seconds_with_clock_rate);
        total
    }

    pub fn meter(&self, kind: MeterKind) -> &MeterTotal {
        &self.meters[kind]
    }

    pub fn meter_mut(&mut self, kind: MeterKind) -> &mut MeterTotal {
        &mut self.meters[kind]
    }

    /// The energy by one kind of meter, over all its domains.
    pub fn joules(&self, kind: MeterKind) -> Option<f64> {
        let by_domain = self.meter(kind).joules_by_domain.values();
        by_domain.copied().reduce(|a, b| a + b)
    }

    /// The energy that RAPL and GPUs measured. The job's estimated share of a whole-node meter is
    /// left out, because it contains both.
    pub fn measured_joules_by_domain(&self) -> BTreeMap<String, f64> {
        let kinds = [MeterKind::Rapl, MeterKind::Gpu].into_iter();
        (kinds.flat_map(|kind| self.meter(kind).joules_by_domain.clone())).collect()
    }

    /// The sum of [`Self::measured_joules_by_domain`], which `jobwatt job` shows as the energy.
    pub fn measured_joules(&self) -> Option<f64> {
        (self.measured_joules_by_domain().into_values()).reduce(|a, b| a + b)
    }

    /// The time that one kind of meter's energy leaves out. For RAPL it is the elapsed time less
    /// the measured time, because every source and every release of jobwatt has those two.
    pub fn unmeasured_seconds(&self, kind: MeterKind) -> f64 {
        if kind != MeterKind::Rapl {
            return self.meter(kind).unmeasured_seconds;
        }
        match (self.joules(kind), self.elapsed(), self.measured_seconds) {
            (Some(_), Some(elapsed), Some(measured)) => elapsed - measured,
            _ => 0.0,
        }
    }

    /// The runs in order of time. Those that overlap, as one run on several nodes does, are merged.
    pub fn merged_runs(&self) -> Vec<RunTime> {
        let mut runs = self.runs.clone();
        runs.sort_by(|a, b| a.start.total_cmp(&b.start));
        runs.dedup_by(|next, run| {
            let overlaps = next.start <= run.end;
            if overlaps {
                run.end = run.end.max(next.end);
            }
            overlaps
        });
        runs
    }

    /// The seconds in which any of the runs was going, without the waits between runs.
    pub fn elapsed(&self) -> Option<f64> {
        let runs = self.merged_runs().into_iter();
        let lengths = runs.map(|run| (run.end - run.start).max(0.0));
        let by_wall_clock = lengths.reduce(|a, b| a + b)?;
        Some(match self.monotonic_elapsed {
            Some(bounds) => by_wall_clock.min(bounds.most).max(bounds.least),
            None => by_wall_clock,
        })
    }
}
