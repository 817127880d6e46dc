//! Makes jobwatt push straight to Prometheus 3's own OTLP receiver. The tests check that a site
//! which does so gets the same series, alerts and bills as one which scrapes.

mod cluster;
mod failures;
mod series;

use serde_json::{Value, json};

use crate::support::exporter::http;
use crate::support::prometheus::{Prometheus, shipped_configuration};
use crate::support::store_kind::StoreKind;

/// Starts a Prometheus 3 that scrapes the simulated cluster at this address, for comparison.
fn prometheus_scraping(cluster_role: &str) -> Prometheus {
    let configuration = shipped_configuration(cluster_role, None);
    Prometheus::live(StoreKind::Prometheus3, &configuration, &[])
}

fn attribute(name: &str, value: &str) -> Value {
    json!({"key": name, "value": {"stringValue": value}})
}

/// Pushes metrics in OTLP's JSON form, as if from the exporter of the node `n1`.
fn push_by_hand(prometheus: &Prometheus, metrics: &[Value]) {
    let resource = [("service.name", "jobwatt"), ("service.instance.id", "n1")];
    let body = json!({"resourceMetrics": [{
        "resource": {"attributes": resource.map(|(name, value)| attribute(name, value))},
        "scopeMetrics": [{"metrics": metrics}],
    }]});
    let request = http().post(prometheus.otlp_endpoint() + "/v1/metrics");
    let request = request.content_type("application/json");
    assert_eq!(request.send(body.to_string()).unwrap().status(), 200);
}
