//! Prometheus's HTTP service discovery.

use serde::Serialize;

use crate::model::{BaseState, Listing, SlurmNode};

#[derive(Clone, Copy)]
pub enum Location<'a> {
    /// At each node's own address.
    Port(u16),
    /// At one address, with a path for each node.
    Under(&'a str),
}

#[derive(Serialize)]
struct Group<'a> {
    targets: [String; 1],
    labels: Labels<'a>,
}

#[derive(Serialize)]
struct Labels<'a> {
    instance: &'a str,
    slurm_node: &'a str,
    /// Tells the rules that such a scrape does not bring the node's figures.
    #[serde(skip_serializing_if = "Option::is_none")]
    slurm_power: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<&'a str>,
    #[serde(rename = "__metrics_path__", skip_serializing_if = "Option::is_none")]
    path: Option<String>,
}

/// The nodes that are on, or those that are `off`.
pub fn list(listing: &Listing, off: bool, location: Location, cluster: Option<&str>) -> Vec<u8> {
    let is_wanted = |node: &&SlurmNode| {
        node.state.is_off() == off && !node.excluded && node.state.base != BaseState::Future
    };
    let groups = listing.nodes.read.iter().filter(is_wanted).map(|node| {
        let (target, path) = match (location, node.address.as_ref().unwrap_or(&node.name)) {
            (Location::Port(port), host) if host.contains(':') => {
                (format!("[{host}]:{port}"), None)
            }
            (Location::Port(port), host) => (format!("{host}:{port}"), None),
            (Location::Under(address), _) => (
                address.into(),
                Some(format!("/nodes/{}/metrics", node.name)),
            ),
        };
        Group {
            targets: [target],
            labels: Labels {
                instance: &node.name,
                slurm_node: &node.name,
                slurm_power: off.then_some("off"),
                cluster,
                path,
            },
        }
    });
    serde_json::to_vec(&groups.collect::<Vec<_>>()).expect("strings always serialise")
}
