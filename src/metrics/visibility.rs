//! Whether Slurm shows the cluster role its jobs.

use super::Kind::Gauge;
use super::Metric;
use crate::model::ClusterSnapshot;

pub const METRICS: &[Metric<ClusterSnapshot>] = &[Metric {
    name: "jobwatt_slurm_sees_no_jobs",
    otel_name: "jobwatt.slurm.sees_no_jobs",
    unit: "",
    kind: Gauge,
    help: "1 if jobs were asked for and Slurm listed allocated nodes but no job, as PrivateData=jobs makes it do to a user who is no operator. Else 0.",
    labels: &[],
    visit: |cluster, points| {
        // It would tell a stranger that some node is allocated.
        let is_private = (cluster.withheld.as_ref()).is_some_and(|withheld| withheld.data.nodes);
        let is_shown = cluster.listing.is_some() && !is_private;
        points.put(&[], is_shown.then_some(f64::from(cluster.sees_no_jobs)));
    },
}];
