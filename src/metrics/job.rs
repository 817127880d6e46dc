//! The metrics of each job and step on a node: RAPL energy, CPU time, clock rate and times.
//!
//! Each entry's `visit` reads its values from the latest snapshot, in which `ledger` has the
//! results of jobwatt's accounting, and passes them to `points`. An unknown value has no series. A
//! *run* is one start of a job, so a requeued job has several, and its counters cover all of them.
//! *Active* energy is what processors and memory use above their floor, and is shared among
//! jobs by CPU time. *Idle* energy is the rest, and is shared by the CPUs held. The *whole-node
//! estimate* is a job's estimated share of a meter for the entire node, such as a BMC.

use super::metric::MetricKind::{Counter, Gauge};
use super::metric::{JOB, Metric, STEP};
use super::points::{all_steps, per_job, per_step};
use crate::model::{Domain, EnergyParts, JobView, MeterKind, Microjoules, Usage};

pub const METRICS: &[Metric] = &[
    Metric {
        name: "jobwatt_job_energy_joules_total",
        otel_name: "jobwatt.job.energy",
        unit: "J",
        kind: Counter,
        help: "The job's share of the energy of this node's processors and memory (RAPL), by part: active is what its work drew, and idle is its share, by the CPUs that it holds, of what the sockets draw without work. It counts from 0 at the job's start.",
        labels: &[JOB, "domain", "part"],
        visit: |snapshot, points| {
            for job in &snapshot.ledger.jobs {
                for (domain, parts) in rapl_energy_by_domain(&job.usage.total) {
                    points.put(&[&job.id, &domain, &"active"], parts.active.joules());
                    points.put(&[&job.id, &domain, &"idle"], parts.idle.joules());
                }
            }
        },
    },
    Metric {
        name: "jobwatt_job_wasted_energy_joules_total",
        otel_name: "jobwatt.job.wasted_energy",
        unit: "J",
        kind: Counter,
        help: "Energy of the CPUs and GPUs (hardware cpu or gpu) that the job held and left idle. It is a part of the job's idle RAPL energy and of its GPU energy. Time for which it is unknown adds nothing.",
        labels: &[JOB, "hardware"],
        visit: |snapshot, points| {
            for job in &snapshot.ledger.jobs {
                let total = &job.usage.total;
                for (hardware, waste) in [("cpu", total.cpu_waste), ("gpu", total.gpu_waste())] {
                    points.put(&[&job.id, &hardware], waste.map(Microjoules::joules));
                }
            }
        },
    },
    Metric {
        name: "jobwatt_job_power_watts",
        otel_name: "jobwatt.job.power",
        unit: "W",
        kind: Gauge,
        help: "The job's mean RAPL power over --power.window, or since its start if that is shorter. 0 once it has ended.",
        labels: &[JOB],
        visit: |snapshot, points| {
            per_job(snapshot, points, |job| Some(job.usage.rapl_power?.watts()))
        },
    },
    Metric {
        name: "jobwatt_job_memory_bandwidth_bytes_per_second",
        otel_name: "jobwatt.job.memory_bandwidth",
        unit: "By/s",
        kind: Gauge,
        help: "The running job's mean reads and writes of memory over --power.window. Only where resctrl counts them.",
        labels: &[JOB],
        visit: |snapshot, points| per_job(snapshot, points, |job| job.memory_bandwidth),
    },
    Metric {
        name: "jobwatt_job_cpu_seconds_total",
        otel_name: "jobwatt.job.cpu",
        unit: "s",
        kind: Counter,
        help: "The job's CPU time (cpu_mode user or system). The two modes add up to the exact total of its cgroup.",
        labels: &[JOB, "cpu.mode"],
        visit: |snapshot, points| {
            for job in &snapshot.ledger.jobs {
                for (mode, seconds) in cpu_seconds_by_mode(&job.usage.total) {
                    points.put(&[&job.id, &mode], seconds);
                }
            }
        },
    },
    Metric {
        name: "jobwatt_job_cpu_frequency_hertz",
        otel_name: "jobwatt.job.cpu.frequency",
        unit: "Hz",
        kind: Gauge,
        help: "Mean clock rate at which the job ran during --power.window, weighted by its CPU time.",
        labels: &[JOB],
        visit: |snapshot, points| {
            per_job(snapshot, points, |job| Some(job.usage.frequency?.hertz()))
        },
    },
    Metric {
        name: "jobwatt_job_cpu_frequency_average_hertz",
        otel_name: "jobwatt.job.cpu.frequency.average",
        unit: "Hz",
        kind: Gauge,
        help: "Mean clock rate at which the job has run since its start, weighted by its CPU time.",
        labels: &[JOB],
        visit: |snapshot, points| {
            per_job(snapshot, points, |job| {
                Some(job.usage.total.clock.frequency()?.hertz())
            })
        },
    },
    Metric {
        name: "jobwatt_job_cpus",
        otel_name: "jobwatt.job.cpus",
        unit: "{cpu}",
        kind: Gauge,
        help: "CPUs that the job holds on this node. A job without a cpuset of its own holds all of them. 0 while it is suspended, and once it has ended.",
        labels: &[JOB],
        visit: |snapshot, points| per_job(snapshot, points, |job| Some(job.cpus.into())),
    },
    Metric {
        name: "jobwatt_job_start_time_seconds",
        otel_name: "jobwatt.job.start_time",
        unit: "s",
        kind: Gauge,
        help: "Unix time at which the job first started on this node.",
        labels: &[JOB],
        visit: |snapshot, points| per_job(snapshot, points, |job| Some(job.start.seconds())),
    },
    Metric {
        name: "jobwatt_job_end_time_seconds",
        otel_name: "jobwatt.job.end_time",
        unit: "s",
        kind: Gauge,
        help: "Unix time at which the job ended on this node. Absent while it runs.",
        labels: &[JOB],
        visit: |snapshot, points| per_job(snapshot, points, |job| Some(job.end?.seconds())),
    },
    Metric {
        name: "jobwatt_job_measured_seconds_total",
        otel_name: "jobwatt.job.measured",
        unit: "s",
        kind: Counter,
        help: "The part of the job's elapsed time for which its RAPL energy was measured.",
        labels: &[JOB],
        visit: |snapshot, points| {
            per_job(snapshot, points, |job| {
                Some(job.usage.total.rapl.measured.seconds())
            })
        },
    },
    Metric {
        name: "jobwatt_job_elapsed_seconds_total",
        otel_name: "jobwatt.job.elapsed",
        unit: "s",
        kind: Counter,
        help: "Time that the job has spent on this node, added up over its runs if it was requeued. Changes to the system clock do not affect it.",
        labels: &[JOB],
        visit: |snapshot, points| {
            per_job(snapshot, points, |job| Some(job.times.elapsed?.seconds()))
        },
    },
    Metric {
        name: "jobwatt_job_allocated_cpu_seconds_total",
        otel_name: "jobwatt.job.allocated_cpu",
        unit: "s",
        kind: Counter,
        help: "CPUs that the job held, multiplied by the time that it held them, over all its runs. A job without a cpuset of its own holds all of the node's CPUs.",
        labels: &[JOB],
        visit: |snapshot, points| {
            per_job(snapshot, points, |job| Some(job.times.allocated?.seconds()))
        },
    },
    Metric {
        name: "jobwatt_job_estimated_seconds_total",
        otel_name: "jobwatt.job.estimated",
        unit: "s",
        kind: Counter,
        help: "Time for which the job's usage is estimated, by reason: unwatched if jobwatt was down, stalled or unable to read cgroups, and unconfined if the job had no cpuset of its own. Absent while 0.",
        labels: &[JOB, "reason"],
        visit: |snapshot, points| {
            for JobView { id, times, .. } in &snapshot.ledger.jobs {
                for (reason, time) in [
                    ("unwatched", times.unwatched),
                    ("unconfined", times.unconfined),
                ] {
                    points.put(&[id, &reason], (!time.is_zero()).then(|| time.seconds()));
                }
            }
        },
    },
    Metric {
        name: "jobwatt_job_run_start_time_seconds",
        otel_name: "jobwatt.job.run.start_time",
        unit: "s",
        kind: Gauge,
        help: "Unix time at which the job's latest run started. Absent until it has been requeued and started again on this node.",
        labels: &[JOB],
        visit: |snapshot, points| {
            per_job(snapshot, points, |job| {
                Some(job.latest_run?.start.seconds())
            })
        },
    },
    Metric {
        name: "jobwatt_job_earlier_runs_energy_joules",
        otel_name: "jobwatt.job.earlier_runs.energy",
        unit: "J",
        kind: Gauge,
        help: "Energy that the job had used on this node before its latest run started, by meter (rapl, gpu, or platform for its estimated share of a whole-node meter). Absent until its second run on this node.",
        labels: &[JOB, "meter"],
        visit: |snapshot, points| {
            for job in &snapshot.ledger.jobs {
                let (Some(run), usage) = (job.latest_run, &job.usage.total) else {
                    continue;
                };
                // A kind of meter gets a series only if the job has energy of that kind.
                for kind in MeterKind::ALL {
                    let earlier = usage
                        .energy(kind)
                        .map(|_| run.earlier_energy[kind].joules());
                    points.put(&[&job.id, &kind.name()], earlier);
                }
            }
        },
    },
    Metric {
        name: "jobwatt_step_energy_joules_total",
        otel_name: "jobwatt.step.energy",
        unit: "J",
        kind: Counter,
        help: "The step's share of the energy of this node's processors and memory (RAPL), active and idle together. It counts from 0 at the step's start.",
        labels: &[JOB, STEP, "domain"],
        visit: |snapshot, points| {
            for (job, step) in all_steps(snapshot) {
                for (domain, parts) in rapl_energy_by_domain(&step.usage.total) {
                    points.put(&[&job.id, &step.id, &domain], parts.total().joules());
                }
            }
        },
    },
    Metric {
        name: "jobwatt_step_power_watts",
        otel_name: "jobwatt.step.power",
        unit: "W",
        kind: Gauge,
        help: "The step's mean RAPL power over --power.window, or since its start if that is shorter. 0 once it has ended.",
        labels: &[JOB, STEP],
        visit: |snapshot, points| per_step(snapshot, points, |step| Some(step.rapl_power?.watts())),
    },
    Metric {
        name: "jobwatt_step_cpu_seconds_total",
        otel_name: "jobwatt.step.cpu",
        unit: "s",
        kind: Counter,
        help: "The step's CPU time (cpu_mode user or system).",
        labels: &[JOB, STEP, "cpu.mode"],
        visit: |snapshot, points| {
            for (job, step) in all_steps(snapshot) {
                for (mode, seconds) in cpu_seconds_by_mode(&step.usage.total) {
                    points.put(&[&job.id, &step.id, &mode], seconds);
                }
            }
        },
    },
    Metric {
        name: "jobwatt_step_cpu_frequency_hertz",
        otel_name: "jobwatt.step.cpu.frequency",
        unit: "Hz",
        kind: Gauge,
        help: "Mean clock rate at which the step ran during --power.window, weighted by its CPU time.",
        labels: &[JOB, STEP],
        visit: |snapshot, points| per_step(snapshot, points, |step| Some(step.frequency?.hertz())),
    },
    Metric {
        name: "jobwatt_step_cpu_frequency_average_hertz",
        otel_name: "jobwatt.step.cpu.frequency.average",
        unit: "Hz",
        kind: Gauge,
        help: "Mean clock rate at which the step has run since its start, weighted by its CPU time. Slurm's AveCPUFreq is meant to show the same, but is often wrong.",
        labels: &[JOB, STEP],
        visit: |snapshot, points| {
            per_step(snapshot, points, |step| {
                Some(step.total.clock.frequency()?.hertz())
            })
        },
    },
];

/// The active and idle energy of each domain, `package` and `dram`, for which it is known.
fn rapl_energy_by_domain(usage: &Usage) -> impl Iterator<Item = (&'static str, EnergyParts)> {
    let all = Domain::ATTRIBUTED
        .into_iter()
        .zip(usage.rapl.energy.by_domain());
    all.filter_map(|(domain, parts)| Some((domain.name(), parts?)))
}

/// Empty if the CPU time is unknown.
fn cpu_seconds_by_mode(usage: &Usage) -> impl Iterator<Item = (&'static str, f64)> {
    let known = usage.cpu.into_iter();
    known.flat_map(|cpu| {
        [
            ("user", cpu.user().seconds()),
            ("system", cpu.system.seconds()),
        ]
    })
}
