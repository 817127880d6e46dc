//! What the controller says of its jobs.

use std::fmt::Display;

use super::Kind::Gauge;
use super::{JOB, Metric, Points};
use crate::model::{ClusterSnapshot, SlurmJob};

pub const METRICS: &[Metric<ClusterSnapshot>] = &[
    Metric {
        name: "jobwatt_slurm_job_info",
        otel_name: "jobwatt.slurm.job.info",
        unit: "",
        kind: Gauge,
        help: "1 for each running or recently ended job. A label that is unknown, or not in --slurm.job-labels, is left out.",
        labels: &[
            JOB,
            "slurm.user",
            "slurm.account",
            "slurm.partition",
            "slurm.array.job.id",
            "slurm.array.task.id",
            "slurm.job.name",
        ],
        visit: |cluster, points| {
            for job in cluster.jobs() {
                let (array, index): (&dyn Display, &dyn Display) = match &job.array {
                    Some((array, index)) => (array, index),
                    None => (&"", &""),
                };
                let SlurmJob {
                    id,
                    user,
                    account,
                    partition,
                    name,
                    ..
                } = job;
                points.put(&[id, user, account, partition, array, index, name], 1.0);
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
        help: "Unix time at which the controller started the job's latest run.",
        labels: &[JOB],
        visit: |cluster, points| jobs(cluster, points, |job| Some(job.start?.seconds())),
    },
];

fn jobs(cluster: &ClusterSnapshot, points: &mut Points, figure: fn(&SlurmJob) -> Option<f64>) {
    for job in cluster.jobs() {
        points.put(&[&job.id], figure(job));
    }
}
