//! The text of `docs/metrics.md`. A test keeps the file equal to it.

use super::{
    Kind, Metric, cluster, device, exporter, job, node, process, slurm_job, visibility, withheld,
};
use crate::model::Snapshot;

const INTRODUCTION: &str = "\
# Metrics

<!-- Generated from src/metrics by `UPDATE=1 cargo test exposition`. -->

A figure that is unknown has no series: it is never published as 0. Every energy family can be
summed without counting a joule twice, except `platform_energy`, whose meters overlap. A GPU family may
be added to its RAPL counterpart. Add no others: steps are parts of jobs, jobs are parts of the node,
the node is the meters, and a whole-node meter overlaps with them all.

`slurm_job_id` is Slurm's raw job id, so each element of an array has its own. `slurm_step_id` is a
number, `batch`, `extern`, `interactive` or `other`. *The window* is `--power.window`.
[Accounting](accounting.md) says how each figure is obtained.

A job's counters start at 0, so its total is the last value, not an `increase()`:

```promql
# kWh of job 4242 over all its nodes, with its GPUs, even after it has ended
sum(max_over_time(jobwatt_job_energy_joules_total{slurm_job_id=\"4242\"}[7d]) or max_over_time(jobwatt_job_gpu_energy_joules_total{slurm_job_id=\"4242\"}[7d])) / 3.6e6
# The ten jobs that draw the most now, GPUs aside
topk(10, sum by (slurm_job_id) (jobwatt_job_power_watts))
# The share of its CPUs that each job keeps busy
sum by (slurm_job_id) (rate(jobwatt_job_cpu_seconds_total[5m])) / sum by (slurm_job_id) (jobwatt_job_cpus > 0)
```
";

const CLUSTER: &str = "\
The cluster role

These come from the last poll that worked. [The cluster role](cluster.md) says how they are read, and
[Alerts](alerts.md#recording-rules) lists the recorded series.";

pub fn markdown() -> String {
    [
        INTRODUCTION.into(),
        section("Node", node::METRICS),
        section("Jobs and steps", job::METRICS),
        section("GPUs and whole-node meters", device::METRICS),
        section("The node's exporter", exporter::METRICS),
        section(CLUSTER, cluster::METRICS),
        section(
            "The cluster role's jobs",
            slurm_job::METRICS.iter().chain(visibility::METRICS),
        ),
        section(
            "Both roles",
            [withheld::metrics::<Snapshot>(), process::metrics()]
                .into_iter()
                .flatten(),
        ),
    ]
    .concat()
}

fn section<'a, S: 'a>(heading: &str, metrics: impl IntoIterator<Item = &'a Metric<S>>) -> String {
    let mut text =
        format!("\n## {heading}\n\n| Name | Type | Labels | Meaning |\n|---|---|---|---|\n");
    for metric in metrics {
        let kind = match metric.kind {
            Kind::Counter => "counter",
            Kind::Gauge => "gauge",
        };
        let labels: Vec<_> = metric
            .label_names()
            .map(|name| format!("`{name}`"))
            .collect();
        let (name, labels, help) = (metric.name, labels.join(", "), metric.help);
        text += &format!("| `{name}` | {kind} | {labels} | {help} |\n");
    }
    text
}
