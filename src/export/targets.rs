//! Lists the nodes' exporters in the JSON format of Prometheus's HTTP service discovery.
//!
//! There are two lists: the nodes that are on, and the nodes that Slurm has powered down. Neither
//! has nodes in the state FUTURE, or those that `--targets.exclude` names.

use serde::Serialize;

use crate::model::{Listing, SlurmNode};

/// Where a node's exporter is scraped.
#[derive(Clone, Copy)]
pub enum TargetAddress<'a> {
    /// At the node's own address, on this port.
    NodeAtPort(u16),
    /// At this `HOST:PORT`, where `jobwatt demo` serves each simulated node under a path of its
    /// own.
    HostedAt(&'a str),
}

#[derive(Serialize)]
struct TargetGroup<'a> {
    targets: [String; 1],
    labels: TargetLabels<'a>,
}

#[derive(Serialize)]
struct TargetLabels<'a> {
    instance: &'a str,
    slurm_node: &'a str,
    /// `off` for a node that is powered down. It tells jobwatt's alerting rules not to expect the
    /// node's metrics from this target.
    #[serde(skip_serializing_if = "Option::is_none")]
    slurm_power: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<&'a str>,
    #[serde(rename = "__metrics_path__", skip_serializing_if = "Option::is_none")]
    path: Option<String>,
}

/// Lists the nodes that are powered down if `powered_down` is true, and otherwise the rest.
/// `listing` is what the last poll of Slurm found, and `cluster` is a label for every target.
pub fn list(
    listing: &Listing,
    powered_down: bool,
    target_address: TargetAddress,
    cluster: Option<&str>,
) -> Vec<u8> {
    let is_wanted = |node: &&SlurmNode| node.state.is_off() == powered_down && node.has_exporter();
    let groups = listing.nodes.read.iter().filter(is_wanted).map(|node| {
        let (target, path) = match target_address {
            TargetAddress::NodeAtPort(port) => (node.exporter_address(port), None),
            TargetAddress::HostedAt(address) => (
                address.into(),
                Some(format!("/nodes/{}/metrics", node.name)),
            ),
        };
        TargetGroup {
            targets: [target],
            labels: TargetLabels {
                instance: &node.name,
                slurm_node: &node.name,
                slurm_power: powered_down.then_some("off"),
                cluster,
                path,
            },
        }
    });
    serde_json::to_vec(&groups.collect::<Vec<_>>()).expect("strings always serialise")
}
