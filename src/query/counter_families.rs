//! The counters of a node's exporter that `jobwatt job` and `jobwatt report` read, and what each
//! one counts.
//!
//! Every kind of meter (the processors' RAPL, GPUs, a whole-node meter such as a BMC) has much the
//! same counters under different names, which [`meter_counters`] gives. Metrics are named here
//! without their `jobwatt_`.
//!
//! The label `domain` is `package` (a processor) or `dram` (its memory), and the label `package`
//! names the socket. The label `part` tells idle energy, which a socket uses with nothing running,
//! from the active energy above that. `platform` means the whole-node meter. It cannot tell jobs
//! apart, so a job's share of it is an `estimate`.

use crate::model::MeterKind;

/// A counter metric, and what to do with its labels other than the node, the job and the step.
#[derive(Clone, Copy, Debug)]
pub struct CounterFamily {
    pub metric: &'static str,
    /// Series that differ in one of these labels are kept apart.
    pub grouping_labels: &'static [&'static str],
    /// Series that differ only in these labels are added up.
    pub summed_labels: &'static [&'static str],
}

const fn counter(metric: &'static str) -> CounterFamily {
    CounterFamily {
        metric,
        grouping_labels: &[],
        summed_labels: &[],
    }
}

impl CounterFamily {
    const fn by(mut self, labels: &'static [&'static str]) -> Self {
        self.grouping_labels = labels;
        self
    }

    const fn summed_over(mut self, labels: &'static [&'static str]) -> Self {
        self.summed_labels = labels;
        self
    }

    pub fn is_of_steps(self) -> bool {
        self.metric.starts_with("step_")
    }
}

/// The counters of one kind of meter.
pub struct MeterCounters {
    /// Each job's energy as one figure.
    pub job_energy: CounterFamily,
    /// Each job's energy by RAPL domain, for the kind that has domains.
    job_energy_by_domain: Option<CounterFamily>,
    /// `None` if the energy is not divided among steps.
    step_energy: Option<CounterFamily>,
    /// The node's energy. The first of its `grouping_labels` is `consumer`, which says what the
    /// energy was charged to: `jobs`, `system` (work outside jobs), `unallocated` (CPUs and GPUs
    /// that no job held) or `unidentified` (work whose job is not known).
    pub node_energy: CounterFamily,
    /// The time for which each of the node's meters was not read. It is `None` for whole-node
    /// meters, because one meter's failure need not lose energy: a node may have a second that
    /// stands in.
    pub unmeasured_time: Option<CounterFamily>,
}

pub fn meter_counters(kind: MeterKind) -> MeterCounters {
    match kind {
        MeterKind::Rapl => {
            let of_jobs = counter("job_energy_joules_total");
            let unmeasured = counter("rapl_unmeasured_seconds_total");
            MeterCounters {
                job_energy: of_jobs.summed_over(&["domain", "part"]),
                job_energy_by_domain: Some(of_jobs.by(&["domain"]).summed_over(&["part"])),
                step_energy: Some(counter("step_energy_joules_total").by(&["domain"])),
                node_energy: counter("node_energy_joules_total").by(&["consumer", "domain"]),
                unmeasured_time: Some(unmeasured.by(&["domain", "package"])),
            }
        }
        MeterKind::Gpu => MeterCounters {
            job_energy: counter("job_gpu_energy_joules_total"),
            job_energy_by_domain: None,
            step_energy: Some(counter("step_gpu_energy_joules_total")),
            node_energy: counter("node_gpu_energy_joules_total").by(&["consumer"]),
            unmeasured_time: Some(counter("gpu_unmeasured_seconds_total").by(&["gpu"])),
        },
        MeterKind::Platform => MeterCounters {
            job_energy: counter("job_platform_estimate_joules_total"),
            job_energy_by_domain: None,
            step_energy: None,
            node_energy: counter("node_platform_estimate_joules_total").by(&["consumer"]),
            unmeasured_time: None,
        },
    }
}

/// The kind of meter that a value of the label `meter` names.
pub fn meter_kind_named(name: &str) -> Option<MeterKind> {
    MeterKind::ALL.into_iter().find(|kind| kind.name() == name)
}

pub const JOB_UNMEASURED_TIME: CounterFamily =
    counter("job_unmeasured_seconds_total").by(&["meter"]);
pub const JOB_ESTIMATED_TIME: CounterFamily =
    counter("job_estimated_seconds_total").by(&["reason"]);
/// The `reason` in [`JOB_ESTIMATED_TIME`] for the time in which a job had no cpuset of its own.
pub const UNCONFINED: &str = "unconfined";

/// The gauge that a node publishes only if it corrects the kernel's counter of memory's energy.
pub const RAPL_CORRECTION: &str = "rapl_correction_factor";

/// What a counter of a job or a step counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobQuantity {
    Energy(MeterKind),
    CpuTime,
    GpuBusyTime,
    /// The energy of the CPUs or of the GPUs that the job held and left idle.
    Waste,
    /// The number of CPUs that the job held, times the time.
    AllocatedCpuTime,
    ElapsedTime,
    /// The time that the job's RAPL energy covers.
    MeasuredTime,
    /// The time that one kind of meter's energy leaves out.
    UnmeasuredTime,
    /// The time for which the job's usage is an estimate, because the exporter was down, stalled or
    /// unable to read cgroups, or because the job had no cpuset.
    EstimatedTime,
}

/// All counters of jobs and steps.
pub fn job_counters() -> impl Iterator<Item = (CounterFamily, JobQuantity)> {
    let energies = MeterKind::ALL.into_iter().flat_map(|kind| {
        let counters = meter_counters(kind);
        let of_jobs = counters.job_energy_by_domain.unwrap_or(counters.job_energy);
        let families = [of_jobs].into_iter().chain(counters.step_energy);
        families.map(move |family| (family, JobQuantity::Energy(kind)))
    });
    let cpu_time = |metric| counter(metric).summed_over(&["cpu_mode"]);
    energies.chain([
        (cpu_time("job_cpu_seconds_total"), JobQuantity::CpuTime),
        (cpu_time("step_cpu_seconds_total"), JobQuantity::CpuTime),
        (
            counter("job_allocated_cpu_seconds_total"),
            JobQuantity::AllocatedCpuTime,
        ),
        (
            counter("job_elapsed_seconds_total"),
            JobQuantity::ElapsedTime,
        ),
        (
            counter("job_measured_seconds_total"),
            JobQuantity::MeasuredTime,
        ),
        (
            counter("job_gpu_busy_seconds_total"),
            JobQuantity::GpuBusyTime,
        ),
        (
            counter("job_wasted_energy_joules_total").by(&["hardware"]),
            JobQuantity::Waste,
        ),
        (JOB_UNMEASURED_TIME, JobQuantity::UnmeasuredTime),
        (JOB_ESTIMATED_TIME, JobQuantity::EstimatedTime),
    ])
}
