//! What a scrape lacks because its client has not authenticated.

use super::Kind::Gauge;
use super::{Metric, Subject};

pub const fn metrics<S: Subject>() -> &'static [Metric<S>] {
    const {
        &[Metric {
            name: "jobwatt_withheld_info",
            otel_name: "jobwatt.withheld.info",
            unit: "",
            kind: Gauge,
            help: "1 for data (jobs or nodes) that this scrape lacks, since Slurm's PrivateData hides it or is unknown and the client has not authenticated. See --web.config.file and --web.allow-anonymous. Never pushed.",
            labels: &["data"],
            visit: |snapshot, points| {
                for data in snapshot.withheld().iter().flat_map(|it| it.data.names()) {
                    points.put(&[&data], 1.0);
                }
            },
        }]
    }
}
