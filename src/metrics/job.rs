//! Figures by job and by step.

use super::Kind::{Counter, Gauge};
use super::{JOB, Metric, Points};
use crate::model::{Domain, Figures, JobView, Parts, Snapshot, StepView, Usage};

pub const STEP: &str = "slurm.step.id";

pub const METRICS: &[Metric] = &[
    Metric {
        name: "jobwatt_job_energy_joules_total",
        otel_name: "jobwatt.job.energy",
        unit: "J",
        kind: Counter,
        help: "The job's share of this node's processors and memory (RAPL), by part (active or idle), from 0 at its start.",
        labels: &[JOB, "domain", "part"],
        visit: |snapshot, points| {
            for job in &snapshot.accounts.jobs {
                for (domain, parts) in domains(&job.figures.usage) {
                    points.put(&[&job.id, &domain, &"active"], parts.active.joules());
                    points.put(&[&job.id, &domain, &"idle"], parts.idle.joules());
                }
            }
        },
    },
    Metric {
        name: "jobwatt_job_power_watts",
        otel_name: "jobwatt.job.power",
        unit: "W",
        kind: Gauge,
        help: "The job's mean RAPL power over the window, or its life if shorter. 0 once it has ended.",
        labels: &[JOB],
        visit: |snapshot, points| jobs(snapshot, points, |job| Some(job.figures.power?.watts())),
    },
    Metric {
        name: "jobwatt_job_cpu_seconds_total",
        otel_name: "jobwatt.job.cpu",
        unit: "s",
        kind: Counter,
        help: "The job's CPU time (cpu_mode user or system). The modes add up to its cgroup's precise total.",
        labels: &[JOB, "cpu.mode"],
        visit: |snapshot, points| {
            for job in &snapshot.accounts.jobs {
                for (mode, seconds) in modes(&job.figures.usage) {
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
        help: "Clock rate while the job ran during the window, weighted by its CPU time.",
        labels: &[JOB],
        visit: |snapshot, points| {
            jobs(snapshot, points, |job| Some(job.figures.frequency?.hertz()))
        },
    },
    Metric {
        name: "jobwatt_job_cpu_frequency_average_hertz",
        otel_name: "jobwatt.job.cpu.frequency.average",
        unit: "Hz",
        kind: Gauge,
        help: "Clock rate while the job ran during its whole life, weighted by its CPU time.",
        labels: &[JOB],
        visit: |snapshot, points| {
            jobs(snapshot, points, |job| {
                Some(job.figures.usage.flow.frequency()?.hertz())
            })
        },
    },
    Metric {
        name: "jobwatt_job_cpus",
        otel_name: "jobwatt.job.cpus",
        unit: "{cpu}",
        kind: Gauge,
        help: "CPUs that the job holds: all of them if Slurm does not confine it, 0 while suspended or once ended.",
        labels: &[JOB],
        visit: |snapshot, points| jobs(snapshot, points, |job| Some(job.cpus.into())),
    },
    Metric {
        name: "jobwatt_job_start_time_seconds",
        otel_name: "jobwatt.job.start_time",
        unit: "s",
        kind: Gauge,
        help: "Unix time at which the job first started on this node.",
        labels: &[JOB],
        visit: |snapshot, points| jobs(snapshot, points, |job| Some(job.start.seconds())),
    },
    Metric {
        name: "jobwatt_job_end_time_seconds",
        otel_name: "jobwatt.job.end_time",
        unit: "s",
        kind: Gauge,
        help: "Unix time at which the job ended on this node. Absent while it runs.",
        labels: &[JOB],
        visit: |snapshot, points| jobs(snapshot, points, |job| Some(job.end?.seconds())),
    },
    Metric {
        name: "jobwatt_job_measured_seconds_total",
        otel_name: "jobwatt.job.measured",
        unit: "s",
        kind: Counter,
        help: "The part of the job's life that its RAPL energy covers.",
        labels: &[JOB],
        visit: |snapshot, points| {
            jobs(snapshot, points, |job| {
                Some(job.figures.usage.flow.measured.seconds())
            })
        },
    },
    Metric {
        name: "jobwatt_job_elapsed_seconds_total",
        otel_name: "jobwatt.job.elapsed",
        unit: "s",
        kind: Counter,
        help: "The job's time on this node, over all its runs and without the waits between them, on a clock that cannot jump.",
        labels: &[JOB],
        visit: |snapshot, points| jobs(snapshot, points, |job| Some(job.times.elapsed?.seconds())),
    },
    Metric {
        name: "jobwatt_job_allocated_cpu_seconds_total",
        otel_name: "jobwatt.job.allocated_cpu",
        unit: "s",
        kind: Counter,
        help: "CPUs that the job held times the time, over all its runs. An unconfined job holds all of the node's.",
        labels: &[JOB],
        visit: |snapshot, points| {
            jobs(snapshot, points, |job| Some(job.times.allocated?.seconds()))
        },
    },
    Metric {
        name: "jobwatt_job_estimated_seconds_total",
        otel_name: "jobwatt.job.estimated",
        unit: "s",
        kind: Counter,
        help: "Time for which the job's usage had to be guessed or shared (reason unwatched), or in which it had no cpuset of its own (reason unconfined). Absent until there is any.",
        labels: &[JOB, "reason"],
        visit: |snapshot, points| {
            for JobView { id, times, .. } in &snapshot.accounts.jobs {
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
        help: "Unix time at which the job's latest run started. Absent until its second run on this node.",
        labels: &[JOB],
        visit: |snapshot, points| {
            jobs(snapshot, points, |job| {
                Some(job.latest_run?.start.seconds())
            })
        },
    },
    Metric {
        name: "jobwatt_job_earlier_runs_energy_joules",
        otel_name: "jobwatt.job.earlier_runs.energy",
        unit: "J",
        kind: Gauge,
        help: "What the job's RAPL energy (meter rapl), GPU energy (meter gpu) or estimate (meter platform) was when its latest run started. Absent until its second run on this node.",
        labels: &[JOB, "meter"],
        visit: |snapshot, points| {
            for job in &snapshot.accounts.jobs {
                let (Some(run), usage) = (job.latest_run, &job.figures.usage) else {
                    continue;
                };
                for (meter, total, earlier) in [
                    ("rapl", usage.total_energy(), run.earlier_rapl),
                    ("gpu", usage.gpu_energy(), run.earlier_gpu),
                    (
                        "platform",
                        usage.estimate().known_energy(),
                        run.earlier_estimate,
                    ),
                ] {
                    points.put(&[&job.id, &meter], total.map(|_| earlier.joules()));
                }
            }
        },
    },
    Metric {
        name: "jobwatt_step_energy_joules_total",
        otel_name: "jobwatt.step.energy",
        unit: "J",
        kind: Counter,
        help: "The step's share of this node's processors and memory (RAPL), active and idle together, from 0 at its start.",
        labels: &[JOB, STEP, "domain"],
        visit: |snapshot, points| {
            for (job, step) in all_steps(snapshot) {
                for (domain, parts) in domains(&step.figures.usage) {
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
        help: "The step's mean RAPL power over the window, or its life if shorter. 0 once it has ended.",
        labels: &[JOB, STEP],
        visit: |snapshot, points| steps(snapshot, points, |step| Some(step.power?.watts())),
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
                for (mode, seconds) in modes(&step.figures.usage) {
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
        help: "Clock rate while the step ran during the window, weighted by its CPU time.",
        labels: &[JOB, STEP],
        visit: |snapshot, points| steps(snapshot, points, |step| Some(step.frequency?.hertz())),
    },
    Metric {
        name: "jobwatt_step_cpu_frequency_average_hertz",
        otel_name: "jobwatt.step.cpu.frequency.average",
        unit: "Hz",
        kind: Gauge,
        help: "Clock rate while the step ran during its whole life: what Slurm's AveCPUFreq should be.",
        labels: &[JOB, STEP],
        visit: |snapshot, points| {
            steps(snapshot, points, |step| {
                Some(step.usage.flow.frequency()?.hertz())
            })
        },
    },
];

pub fn jobs(snapshot: &Snapshot, points: &mut Points, figure: fn(&JobView) -> Option<f64>) {
    for job in &snapshot.accounts.jobs {
        points.put(&[&job.id], figure(job));
    }
}

pub fn steps(snapshot: &Snapshot, points: &mut Points, figure: fn(&Figures) -> Option<f64>) {
    for (job, step) in all_steps(snapshot) {
        points.put(&[&job.id, &step.id], figure(&step.figures));
    }
}

fn all_steps(snapshot: &Snapshot) -> impl Iterator<Item = (&JobView, &StepView)> {
    let jobs = snapshot.accounts.jobs.iter();
    jobs.flat_map(|job| job.steps.iter().map(move |step| (job, step)))
}

fn domains(usage: &Usage) -> impl Iterator<Item = (&'static str, Parts)> {
    let all = Domain::SHARED.into_iter().zip(usage.energy);
    all.filter_map(|(domain, parts)| Some((domain.name(), parts?)))
}

fn modes(usage: &Usage) -> impl Iterator<Item = (&'static str, f64)> {
    let known = usage.cpu.into_iter();
    known.flat_map(|cpu| {
        [
            ("user", cpu.user().seconds()),
            ("system", cpu.system.seconds()),
        ]
    })
}
