//! What the controller says of its jobs.

use std::fmt::Display;

use super::Kind::Gauge;
use super::{JOB, Metric, Points};
use crate::model::{ClusterSnapshot, JobId, SlurmJob};

pub const METRICS: &[Metric<ClusterSnapshot>] = &[
    Metric {
        name: "jobwatt_slurm_job_info",
        otel_name: "jobwatt.slurm.job.info",
        unit: "",
        kind: Gauge,
        help: "1 for each running or recently ended job, with the labels of its latest run. A label that is unknown, or not in --slurm.job-labels, is left out.",
        labels: &[
            JOB,
            "slurm.user",
            "slurm.account",
            "slurm.partition",
            "slurm.array.job.id",
            "slurm.array.task.id",
            "slurm.het.job.id",
            "slurm.het.job.offset",
            "slurm.job.name",
        ],
        visit: |cluster, points| {
            for job in cluster.jobs() {
                let (array, index) = part_labels(&job.array);
                let (leader, offset) = part_labels(&job.heterogeneous);
                let SlurmJob {
                    id,
                    user,
                    account,
                    partition,
                    name,
                    ..
                } = job;
                points.put(
                    &[
                        id, user, account, partition, array, index, leader, offset, name,
                    ],
                    1.0,
                );
            }
        },
    },
    Metric {
        name: "jobwatt_slurm_job_nodes",
        otel_name: "jobwatt.slurm.job.nodes",
        unit: "{node}",
        kind: Gauge,
        help: "Nodes that the job was given.",
        labels: &[JOB],
        visit: |cluster, points| jobs(cluster, points, |job| Some(job.nodes?.into())),
    },
    Metric {
        name: "jobwatt_slurm_job_cpus",
        otel_name: "jobwatt.slurm.job.cpus",
        unit: "{cpu}",
        kind: Gauge,
        help: "CPUs that the job was given, on all its nodes.",
        labels: &[JOB],
        visit: |cluster, points| jobs(cluster, points, |job| Some(job.cpus?.into())),
    },
    Metric {
        name: "jobwatt_slurm_job_start_time_seconds",
        otel_name: "jobwatt.slurm.job.start_time",
        unit: "s",
        kind: Gauge,
        help: "Unix time at which the controller started the job's latest run. It has one value for each run.",
        labels: &[JOB],
        visit: |cluster, points| jobs(cluster, points, |job| Some(job.start?.seconds())),
    },
    Metric {
        name: "jobwatt_slurm_job_end_time_seconds",
        otel_name: "jobwatt.slurm.job.end_time",
        unit: "s",
        kind: Gauge,
        help: "Unix time at which the job's latest run ended. Absent while it runs. Slurm does not list the end of a requeued run, so that is the time of the poll that found it ended, or the next run's start if earlier.",
        labels: &[JOB],
        visit: |cluster, points| jobs(cluster, points, |job| Some(job.end?.seconds())),
    },
];

/// The id of an array or a heterogeneous job, and this job's place in it.
fn part_labels(part: &Option<(JobId, u32)>) -> (&dyn Display, &dyn Display) {
    match part {
        Some((whole, place)) => (whole, place),
        None => (&"", &""),
    }
}

fn jobs(cluster: &ClusterSnapshot, points: &mut Points, figure: fn(&SlurmJob) -> Option<f64>) {
    for job in cluster.jobs() {
        points.put(&[&job.id], figure(job));
    }
}
