//! The metrics of `jobwatt cluster` about its job history. It has none of them without
//! `--history.file`.

use super::metric::MetricKind::Gauge;
use super::metric::{Metric, NODE, PointSink};
use crate::model::{ClusterSnapshot, HistoryHealth};

pub const METRICS: &[Metric<ClusterSnapshot>] = &[
    Metric {
        name: "jobwatt_history_up",
        otel_name: "jobwatt.history.up",
        unit: "",
        kind: Gauge,
        help: "1 if the history can be written and read, else 0. Like all of these, it is absent without --history.file.",
        labels: &[],
        visit: |cluster, points| one(cluster, points, |it| Some(it.problem.is_none().into())),
    },
    Metric {
        name: "jobwatt_history_size_bytes",
        otel_name: "jobwatt.history.size",
        unit: "By",
        kind: Gauge,
        help: "The size of the history.",
        labels: &[],
        visit: |cluster, points| one(cluster, points, |history| history.bytes),
    },
    Metric {
        name: "jobwatt_history_disk_free_bytes",
        otel_name: "jobwatt.history.disk_free",
        unit: "By",
        kind: Gauge,
        help: "The space that is left on the history's file system, without what is reserved for root.",
        labels: &[],
        visit: |cluster, points| one(cluster, points, |history| history.free_bytes),
    },
    Metric {
        name: "jobwatt_history_node_behind_seconds",
        otel_name: "jobwatt.history.node.behind",
        unit: "s",
        kind: Gauge,
        help: "For how long the node's journal has not been collected to its end. Absent if that is under three times --history.interval, and while Slurm has the node as down, not responding, powered down, or powering up or down.",
        labels: &[NODE],
        visit: |cluster, points| {
            for node in cluster.history.iter().flat_map(|it| &it.nodes_behind) {
                points.put(&[&node.name], node.time.seconds());
            }
        },
    },
    Metric {
        name: "jobwatt_history_holes",
        otel_name: "jobwatt.history.holes",
        unit: "{hole}",
        kind: Gauge,
        help: "Places in the history at which entries of a node's journal were gone before they were collected.",
        labels: &[],
        visit: |cluster, points| one(cluster, points, |history| history.holes),
    },
    Metric {
        name: "jobwatt_history_lost_entries",
        otel_name: "jobwatt.history.lost_entries",
        unit: "{entry}",
        kind: Gauge,
        help: "The entries that those holes are known to have had.",
        labels: &[],
        visit: |cluster, points| one(cluster, points, |history| history.lost_entries),
    },
    Metric {
        name: "jobwatt_history_runs_without_owner",
        otel_name: "jobwatt.history.runs_without_owner",
        unit: "{run}",
        kind: Gauge,
        help: "Runs of this month, counted on each of their nodes, whose user and account neither a poll of Slurm nor sacct has given. Those that began in the last 5 minutes do not count.",
        labels: &[],
        visit: |cluster, points| one(cluster, points, |history| history.runs_without_owner),
    },
    Metric {
        name: "jobwatt_history_sacct_up",
        otel_name: "jobwatt.history.sacct.up",
        unit: "",
        kind: Gauge,
        help: "1 if sacct answered the last question about runs that the polls have missed, else 0. Absent until there has been one.",
        labels: &[],
        visit: |cluster, points| {
            one(cluster, points, |it| {
                Some(it.sacct.as_ref()?.is_ok().into())
            })
        },
    },
];

fn one(
    cluster: &ClusterSnapshot,
    points: &mut PointSink,
    value: fn(&HistoryHealth) -> Option<u64>,
) {
    let value = cluster.history.as_ref().and_then(value);
    points.put(&[], value.map(|value| value as f64));
}
