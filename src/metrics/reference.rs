//! Generates `docs/reference/metrics.md` from the catalogue of metrics. A test checks that the file
//! is current.

use super::both_roles;
use super::metric::{ExporterSnapshot, Metric, MetricKind};
use crate::model::{ClusterSnapshot, Snapshot};

const INTRODUCTION: &str = "\
# Metrics

<!-- Generated from src/metrics by `UPDATE=1 cargo test exposition`. -->

The [glossary](../glossary.md) explains the terms, and [Accounting](accounting.md) says how each value is obtained.

- **A value that is unknown has no series.** It is never published as 0.
- `slurm_job_id` is Slurm's raw job id, so each element of an array has its own.
- `slurm_step_id` is a number, `batch`, `extern`, `interactive` or `other`.
- The values of `source` and `method` are in the [table of sources](configuration.md#sources). The names of
  whole-node meters are in [GPUs and whole-node meters](devices.md).

## Adding up energy

The series of one energy metric can be summed without counting a joule twice. The exception is
`jobwatt_platform_energy_joules_total`, because whole-node meters overlap with each other.

You can add a GPU metric to the RAPL metric of the same level, such as `jobwatt_job_gpu_energy_joules_total` to
`jobwatt_job_energy_joules_total`. Do not add up any other two metrics, because they contain the same joules. A job's
energy includes its steps', the node's includes its jobs', and the meters' equals the node's. A whole-node meter
overlaps with all of these.

A job's counters start at 0, so its total is the last value, not an `increase()`:

```promql
# kWh of job 4242 over all its nodes, with its GPUs, even after it has ended
sum(max_over_time(jobwatt_job_energy_joules_total{slurm_job_id=\"4242\"}[7d]) or max_over_time(jobwatt_job_gpu_energy_joules_total{slurm_job_id=\"4242\"}[7d])) / 3.6e6
# The ten jobs that draw the most power now, with their GPUs
topk(10, sum by (slurm_job_id) ({__name__=~\"jobwatt_job_power_watts|jobwatt_job_gpu_power_watts\"}))
# The share of its CPUs that each job keeps busy
sum by (slurm_job_id) (rate(jobwatt_job_cpu_seconds_total[5m])) / sum by (slurm_job_id) (rate(jobwatt_job_allocated_cpu_seconds_total[5m]) > 0)
```
";

/// The *cluster role* is `jobwatt cluster`, which polls Slurm, and the *node role* is the exporter
/// on each node.
const CLUSTER: &str = "
## The cluster role

These values come from the last poll of Slurm that worked. [The cluster role](../guide/cluster.md) says how Slurm is polled, and
[Alerts](../alerts.md#recording-rules) lists the series that the recording rules add.
";

pub fn markdown() -> String {
    [
        INTRODUCTION.into(),
        "\n## The node role\n".into(),
        sections::<Snapshot>(),
        CLUSTER.into(),
        sections::<ClusterSnapshot>(),
        section("## Both roles", both_roles::metrics::<Snapshot>()),
    ]
    .concat()
}

fn sections<S: ExporterSnapshot>() -> String {
    let all = S::SECTIONS.iter();
    all.map(|(title, metrics)| section(&format!("### {title}"), metrics))
        .collect()
}

fn section<S>(heading: &str, metrics: &[Metric<S>]) -> String {
    let mut text =
        format!("\n{heading}\n\n| Name | Type | Labels | Meaning |\n|---|---|---|---|\n");
    for metric in metrics {
        let kind = match metric.kind {
            MetricKind::Counter => "counter",
            MetricKind::Gauge => "gauge",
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
