//! What each role serves at which path.

use std::collections::BTreeMap;
use std::sync::Arc;

use hyper::StatusCode;
use hyper::header::{self, HeaderMap};

use super::page;
use super::redaction::Redact;
use super::response::{self, Response, body, text};
use super::targets::{self, Location};
use crate::metrics::Selection;
use crate::model::{ClusterSnapshot, Withheld};
use crate::sampler::Latest;
use crate::sampler::privacy::Privacy;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Client {
    Anonymous,
    /// By a password, or by a certificate that has been verified.
    Authenticated,
}

impl Client {
    /// As much of a snapshot as this client may see. The setting is read after the snapshot was
    /// taken, so it is never the older of the two.
    fn view<S: Redact>(self, snapshot: Arc<S>, privacy: &Privacy) -> Arc<S> {
        match privacy.withheld().filter(|_| self == Self::Anonymous) {
            Some(withheld) => Arc::new(snapshot.without(withheld)),
            None => snapshot,
        }
    }
}

pub trait Routes: Send + Sync {
    fn answer(&self, path: &str, headers: &HeaderMap, client: Client) -> Response;

    /// Other exporters that are served here too, each of which needs a connection.
    fn hosted(&self) -> usize {
        0
    }
}

pub struct NodeRoutes {
    pub latest: Latest,
    pub selection: Selection,
    pub privacy: Privacy,
}

impl Routes for NodeRoutes {
    fn answer(&self, path: &str, headers: &HeaderMap, client: Client) -> Response {
        let snapshot = self.latest.get().map(|all| client.view(all, &self.privacy));
        match (path, snapshot) {
            ("/-/healthy", _) => healthy(),
            ("/-/ready", Some(_)) => ready(),
            ("/metrics", Some(snapshot)) => response::metrics(&*snapshot, &self.selection, headers),
            ("/", Some(snapshot)) => response::page(page::node(&snapshot)),
            ("/" | "/metrics" | "/-/ready", None) => not_yet("The first sample is being taken."),
            _ => not_found("/metrics, /, /-/healthy or /-/ready"),
        }
    }
}

pub struct ClusterRoutes {
    pub latest: Latest<ClusterSnapshot>,
    pub selection: Selection,
    pub privacy: Privacy,
    pub exporters: Exporters,
}

/// Where the nodes' exporters are.
pub enum Exporters {
    AtPort(u16),
    /// The demo serves each under `/nodes/NAME/`.
    Here(BTreeMap<String, NodeRoutes>),
}

impl Routes for ClusterRoutes {
    fn hosted(&self) -> usize {
        match &self.exporters {
            Exporters::AtPort(_) => 0,
            Exporters::Here(nodes) => nodes.len(),
        }
    }

    fn answer(&self, path: &str, headers: &HeaderMap, client: Client) -> Response {
        if let Some((node, path)) = self.hosted_node(path) {
            return match node.latest.get().is_some() {
                true => node.answer(path, headers, client),
                false => not_yet("This simulated node is off."),
            };
        }
        let cluster = self.latest.get().map(|all| client.view(all, &self.privacy));
        match (path, cluster) {
            ("/-/healthy", _) => healthy(),
            ("/-/ready", Some(_)) => ready(),
            ("/metrics", Some(cluster)) => response::metrics(&*cluster, &self.selection, headers),
            ("/", Some(cluster)) => response::page(page::cluster(&cluster)),
            ("/targets", Some(cluster)) => self.targets(&cluster, false, headers),
            ("/targets/off", Some(cluster)) => self.targets(&cluster, true, headers),
            ("/" | "/metrics" | "/-/ready" | "/targets" | "/targets/off", None) => {
                not_yet("The first poll is being made.")
            }
            _ => not_found("/metrics, /targets, /targets/off, /, /-/healthy or /-/ready"),
        }
    }
}

impl ClusterRoutes {
    pub fn hosting(
        latest: Latest<ClusterSnapshot>,
        nodes: Vec<(String, Latest)>,
        selection: Selection,
    ) -> Self {
        let hosted = nodes.into_iter().map(|(name, latest)| {
            let (selection, privacy) = (selection.clone(), Privacy::default());
            (
                name,
                NodeRoutes {
                    latest,
                    selection,
                    privacy,
                },
            )
        });
        Self {
            latest,
            privacy: Privacy::default(),
            exporters: Exporters::Here(hosted.collect()),
            selection,
        }
    }

    fn hosted_node<'a>(&self, path: &'a str) -> Option<(&NodeRoutes, &'a str)> {
        let Exporters::Here(nodes) = &self.exporters else {
            return None;
        };
        let rest = path.strip_prefix("/nodes/")?;
        let (name, path) = rest.split_at(rest.find('/')?);
        Some((nodes.get(name)?, path))
    }

    fn targets(&self, cluster: &ClusterSnapshot, off: bool, headers: &HeaderMap) -> Response {
        // After an error Prometheus keeps the targets it has; after an empty list it drops them.
        if let Some(withheld) = cluster.withheld.as_ref().filter(|it| it.data.nodes) {
            // The lists tell the nodes' addresses, and which of them are powered down.
            let why = format!("The list cannot be given: {withheld}. {}", Withheld::REMEDY);
            return text(StatusCode::FORBIDDEN, &why);
        }
        let Some(listing) = &cluster.listing else {
            return not_yet("No poll has worked yet. The status page at / says why.");
        };
        let host = headers
            .get(header::HOST)
            .and_then(|host| host.to_str().ok());
        let location = match (&self.exporters, host) {
            (Exporters::AtPort(port), _) => Location::Port(*port),
            (Exporters::Here(_), Some(host)) => Location::Under(host),
            (Exporters::Here(_), None) => {
                return text(StatusCode::BAD_REQUEST, "Send a Host header.");
            }
        };
        let name = self.selection.cluster.as_deref();
        body(
            "application/json",
            targets::list(listing, off, location, name),
        )
    }
}

fn healthy() -> Response {
    text(StatusCode::OK, "jobwatt is healthy.")
}

fn ready() -> Response {
    text(StatusCode::OK, "jobwatt is ready.")
}

fn not_yet(why: &str) -> Response {
    text(StatusCode::SERVICE_UNAVAILABLE, why)
}

fn not_found(paths: &str) -> Response {
    text(StatusCode::NOT_FOUND, &format!("Not found. Try {paths}."))
}
