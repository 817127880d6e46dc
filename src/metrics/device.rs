//! Figures from meters beyond RAPL: GPUs, and those for the whole node.

use super::Kind::{Counter, Gauge};
use super::job::{STEP, jobs, steps};
use super::{JOB, Metric, Points};
use crate::model::{Consumer, ConsumerView, DeviceView, Microjoules, Snapshot};

pub const METRICS: &[Metric] = &[
    Metric {
        name: "jobwatt_gpu_energy_joules_total",
        otel_name: "jobwatt.gpu.energy",
        unit: "J",
        kind: Counter,
        help: "Energy by GPU (its UUID, else its PCI address), from 0 when accounting began in this boot.",
        labels: &["gpu"],
        visit: |snapshot, points| {
            devices(&snapshot.accounts.gpus, points, |gpu| {
                Some(gpu.energy?.joules())
            })
        },
    },
    Metric {
        name: "jobwatt_gpu_power_watts",
        otel_name: "jobwatt.gpu.power",
        unit: "W",
        kind: Gauge,
        help: "Mean power of the GPU over the window.",
        labels: &["gpu"],
        visit: |snapshot, points| {
            devices(&snapshot.accounts.gpus, points, |gpu| {
                Some(gpu.power?.watts())
            })
        },
    },
    Metric {
        name: "jobwatt_gpu_power_limit_watts",
        otel_name: "jobwatt.gpu.power_limit",
        unit: "W",
        kind: Gauge,
        help: "The GPU's power cap, where the driver states it.",
        labels: &["gpu"],
        visit: |snapshot, points| {
            devices(&snapshot.accounts.gpus, points, |gpu| {
                Some(gpu.limit?.watts())
            })
        },
    },
    Metric {
        name: "jobwatt_gpu_unmeasured_seconds_total",
        otel_name: "jobwatt.gpu.unmeasured",
        unit: "s",
        kind: Counter,
        help: "Time for which the energy of the GPU is unknown.",
        labels: &["gpu"],
        visit: |snapshot, points| {
            devices(&snapshot.accounts.gpus, points, |gpu| {
                Some(gpu.unmeasured.seconds())
            })
        },
    },
    Metric {
        name: "jobwatt_node_gpu_energy_joules_total",
        otel_name: "jobwatt.node.gpu.energy",
        unit: "J",
        kind: Counter,
        help: "GPU energy by consumer (jobs, system, unallocated, unidentified). It adds up to the node's GPUs.",
        labels: &["consumer"],
        visit: |snapshot, points| consumers(snapshot, points, |view| view.gpu_energy),
    },
    Metric {
        name: "jobwatt_job_gpu_energy_joules_total",
        otel_name: "jobwatt.job.gpu.energy",
        unit: "J",
        kind: Counter,
        help: "The job's share of this node's GPUs, from its first use of one.",
        labels: &[JOB],
        visit: |snapshot, points| {
            jobs(snapshot, points, |job| {
                Some(job.figures.usage.gpu_energy()?.joules())
            })
        },
    },
    Metric {
        name: "jobwatt_job_gpu_power_watts",
        otel_name: "jobwatt.job.gpu.power",
        unit: "W",
        kind: Gauge,
        help: "Mean power of that share over the window, while the job holds a GPU. 0 once it has ended.",
        labels: &[JOB],
        visit: |snapshot, points| {
            jobs(snapshot, points, |job| Some(job.figures.gpu_power?.watts()))
        },
    },
    Metric {
        name: "jobwatt_job_gpu_busy_seconds_total",
        otel_name: "jobwatt.job.gpu.busy",
        unit: "s",
        kind: Counter,
        help: "The job's share of its GPUs' busy time, added up over them, where the driver gives it.",
        labels: &[JOB],
        visit: |snapshot, points| {
            jobs(snapshot, points, |job| {
                Some(job.figures.usage.gpu()?.busy?.seconds())
            })
        },
    },
    Metric {
        name: "jobwatt_step_gpu_energy_joules_total",
        otel_name: "jobwatt.step.gpu.energy",
        unit: "J",
        kind: Counter,
        help: "The step's share of this node's GPUs, from its first use of one.",
        labels: &[JOB, STEP],
        visit: |snapshot, points| {
            steps(snapshot, points, |step| {
                Some(step.usage.gpu_energy()?.joules())
            })
        },
    },
    Metric {
        name: "jobwatt_step_gpu_power_watts",
        otel_name: "jobwatt.step.gpu.power",
        unit: "W",
        kind: Gauge,
        help: "Mean power of that share over the window, while the step holds a GPU. 0 once it has ended.",
        labels: &[JOB, STEP],
        visit: |snapshot, points| steps(snapshot, points, |step| Some(step.gpu_power?.watts())),
    },
    Metric {
        name: "jobwatt_platform_energy_joules_total",
        otel_name: "jobwatt.platform.energy",
        unit: "J",
        kind: Counter,
        help: "Energy by whole-node meter (cray, acpi, ipmi, psys, grace_module, grace and its parts). These overlap with RAPL, with GPUs and with each other.",
        labels: &["meter"],
        visit: |snapshot, points| {
            devices(&snapshot.accounts.platform, points, |meter| {
                Some(meter.energy?.joules())
            })
        },
    },
    Metric {
        name: "jobwatt_platform_power_watts",
        otel_name: "jobwatt.platform.power",
        unit: "W",
        kind: Gauge,
        help: "Mean power of the whole-node meter over the window.",
        labels: &["meter"],
        visit: |snapshot, points| {
            devices(&snapshot.accounts.platform, points, |meter| {
                Some(meter.power?.watts())
            })
        },
    },
    Metric {
        name: "jobwatt_platform_unmeasured_seconds_total",
        otel_name: "jobwatt.platform.unmeasured",
        unit: "s",
        kind: Counter,
        help: "Time for which the energy of the whole-node meter is unknown.",
        labels: &["meter"],
        visit: |snapshot, points| {
            devices(&snapshot.accounts.platform, points, |meter| {
                Some(meter.unmeasured.seconds())
            })
        },
    },
    Metric {
        name: "jobwatt_node_platform_estimate_joules_total",
        otel_name: "jobwatt.node.platform.estimate",
        unit: "J",
        kind: Counter,
        help: "The best whole-node meter, or RAPL and GPUs if they are more, by consumer: jobs' estimates, and the rest as unallocated, or as unidentified while jobs cannot be read.",
        labels: &["consumer"],
        visit: |snapshot, points| consumers(snapshot, points, |view| view.estimate),
    },
    Metric {
        name: "jobwatt_job_platform_estimate_joules_total",
        otel_name: "jobwatt.job.platform.estimate",
        unit: "J",
        kind: Counter,
        help: "An estimate of the job's share of the whole node. It contains the job's RAPL and GPU energy.",
        labels: &[JOB],
        visit: |snapshot, points| {
            jobs(snapshot, points, |job| {
                Some(job.figures.usage.estimate().known_energy()?.joules())
            })
        },
    },
    Metric {
        name: "jobwatt_job_unmeasured_seconds_total",
        otel_name: "jobwatt.job.unmeasured",
        unit: "s",
        kind: Counter,
        help: "Time that the job's RAPL energy (meter rapl) or GPU energy (meter gpu) leaves out, or for which its estimate had no whole-node meter (meter platform). Absent until there is any, which for rapl is a second.",
        labels: &[JOB, "meter"],
        visit: |snapshot, points| {
            for job in &snapshot.accounts.jobs {
                let usage = &job.figures.usage;
                let gpu = usage.gpu().unwrap_or_default().unmeasured;
                let (rapl, platform) = (job.times.unmeasured, usage.estimate().unmeasured);
                for (meter, time) in [("rapl", rapl), ("gpu", gpu), ("platform", platform)] {
                    points.put(
                        &[&job.id, &meter],
                        (!time.is_zero()).then(|| time.seconds()),
                    );
                }
            }
        },
    },
];

fn devices(all: &[DeviceView], points: &mut Points, figure: fn(&DeviceView) -> Option<f64>) {
    for device in all {
        points.put(&[&device.name], figure(device));
    }
}

fn consumers(
    snapshot: &Snapshot,
    points: &mut Points,
    energy: fn(&ConsumerView) -> Option<Microjoules>,
) {
    for (consumer, view) in Consumer::ALL.iter().zip(&snapshot.accounts.consumers) {
        points.put(&[&consumer.name()], energy(view).map(Microjoules::joules));
    }
}
