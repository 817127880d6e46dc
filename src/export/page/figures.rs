//! Works out the energy, power and CPU efficiency on a node's status page. Each word means what it
//! does in `jobwatt job`: energy and power are those of processors and memory (RAPL) and of GPUs
//! together, and a requeued job's cover all its runs without the waits between them.

use std::iter::Sum;

use super::common::UNKNOWN;
use crate::model::{
    DeviceView, JobView, LedgerSnapshot, MeterKind, Microjoules, Microwatts, StepView, UsageView,
};

/// A sum of which some parts may be unknown.
#[derive(Clone, Copy)]
pub struct KnownSum<T> {
    /// The sum of the known parts, or `None` if no part is known.
    pub known: Option<T>,
    pub is_complete: bool,
}

impl<T: Copy + Sum> KnownSum<T> {
    fn of(parts: impl Iterator<Item = Option<T>> + Clone) -> Self {
        let known = || parts.clone().flatten();
        Self {
            known: known().next().map(|_| known().sum()),
            is_complete: parts.clone().all(|part| part.is_some()),
        }
    }

    /// One meter's figure. `is_complete` is false if it leaves out some time.
    fn of_meter(known: Option<T>, is_complete: bool) -> Self {
        let is_complete = is_complete && known.is_some();
        Self { known, is_complete }
    }

    /// Formats the sum with `format`, and marks it if the real one may be higher.
    pub fn text(self, format: impl Fn(T) -> String) -> String {
        match self.known {
            Some(sum) if self.is_complete => format(sum),
            Some(sum) => format!("≥ {}", format(sum)),
            None => UNKNOWN.into(),
        }
    }
}

/// An energy or a power, with the part of it that is the GPUs'.
#[derive(Clone, Copy)]
pub struct WithGpus<T> {
    pub total: KnownSum<T>,
    /// `None` if no GPU is involved, which is not the same as unknown.
    pub gpus: Option<KnownSum<T>>,
}

impl<T: Copy + Sum> WithGpus<T> {
    fn new(rapl: KnownSum<T>, gpus: Option<KnownSum<T>>) -> Self {
        let parts = [Some(rapl), gpus].into_iter().flatten();
        let total = KnownSum {
            known: KnownSum::of(parts.clone().map(|part| part.known)).known,
            is_complete: parts.clone().all(|part| part.is_complete),
        };
        Self { total, gpus }
    }
}

pub fn node_power(ledger: &LedgerSnapshot) -> WithGpus<Microwatts> {
    with_node_s_gpus(ledger, ledger.power, |gpu| gpu.power)
}

pub fn node_average_power(ledger: &LedgerSnapshot) -> WithGpus<Microwatts> {
    let average = |gpu: &DeviceView| gpu.total.energy?.per(gpu.total.measured);
    with_node_s_gpus(ledger, ledger.average_power, average)
}

fn with_node_s_gpus(
    ledger: &LedgerSnapshot,
    rapl: Option<Microwatts>,
    of_gpu: fn(&DeviceView) -> Option<Microwatts>,
) -> WithGpus<Microwatts> {
    let gpus = (!ledger.gpus.is_empty()).then(|| KnownSum::of(ledger.gpus.iter().map(of_gpu)));
    WithGpus::new(KnownSum::of_meter(rapl, true), gpus)
}

pub fn job_power(job: &JobView) -> WithGpus<Microwatts> {
    power(&job.usage, job.usage.total.by(MeterKind::Gpu).is_some())
}

pub fn step_power(step: &StepView, job: &JobView) -> WithGpus<Microwatts> {
    let usage = &step.usage;
    // If the job's GPU power is known, a step that has none holds no GPU at present.
    let may_hold_gpus = usage.total.by(MeterKind::Gpu).is_some() && job.usage.gpu_power.is_none();
    power(usage, usage.gpu_power.is_some() || may_hold_gpus)
}

fn power(usage: &UsageView, has_gpus: bool) -> WithGpus<Microwatts> {
    let gpus = has_gpus.then(|| KnownSum::of_meter(usage.gpu_power, true));
    WithGpus::new(KnownSum::of_meter(usage.rapl_power, true), gpus)
}

/// The energy of `job`, or of one of its steps, whose `usage` is given. What the job's energy
/// leaves out may be any step's.
pub fn energy(usage: &UsageView, job: &JobView) -> WithGpus<Microjoules> {
    let has_gaps = |kind| (job.usage.total.by(kind)).is_some_and(|it| !it.unmeasured.is_zero());
    let by = |kind| KnownSum::of_meter(usage.total.energy(kind), !has_gaps(kind));
    let has_gpus = usage.total.by(MeterKind::Gpu).is_some() || has_gaps(MeterKind::Gpu);
    WithGpus::new(by(MeterKind::Rapl), has_gpus.then(|| by(MeterKind::Gpu)))
}

/// RAPL's part is the mean over the time that it measured. The GPUs' part is over all the elapsed
/// time, since a job need not hold them throughout, so it is too low if their energy is.
pub fn average_power(job: &JobView) -> KnownSum<Microwatts> {
    let (usage, elapsed) = (&job.usage.total, job.times.elapsed.unwrap_or_default());
    let rapl = (usage.energy(MeterKind::Rapl))
        .and_then(|energy| energy.per(usage.rapl.measured.min(elapsed)));
    let gpus = energy(&job.usage, job).gpus.map(|gpus| {
        let power = gpus.known.and_then(|energy| energy.per(elapsed));
        KnownSum::of_meter(power, gpus.is_complete)
    });
    WithGpus::new(KnownSum::of_meter(rapl, true), gpus).total
}

/// CPU time as a fraction of what the job's CPUs could have supplied. A node does not know how many
/// CPUs Slurm gave to a job that has had no cpuset of its own.
pub fn cpu_efficiency(job: &JobView) -> Option<f64> {
    let held = job.times.allocated.filter(|held| !held.is_zero())?;
    let used = job.usage.total.cpu?.total;
    (job.times.unconfined.is_zero()).then(|| used.seconds() / held.seconds())
}
