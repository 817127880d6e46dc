//! Maps a request's path to its response, for a node's exporter and for `jobwatt cluster`, which
//! polls Slurm. A `selection` says which metrics are published.
//!
//! Every response is made from the latest snapshot, which is all that the last sample of the node
//! or poll of Slurm found. While Slurm's `PrivateData` hides jobs or nodes, an unauthenticated
//! client is answered from a copy of the snapshot without them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use hyper::StatusCode;
use hyper::header::{self, HeaderMap};
use hyper::http::request::Parts;

use super::journal::JournalRoute;
use super::otlp::PushStatusHandle;
use super::page;
use super::redaction::{self, Redact};
use super::response::{self, Response, text};
use super::targets::{self, TargetAddress};
use crate::metrics::{ExporterSnapshot, MetricSelection};
use crate::model::{ClusterSnapshot, PushStatus, Snapshot, Withheld};
use crate::sampler::LatestSnapshot;
use crate::sampler::privacy::PrivacyPolicy;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClientAuth {
    Unauthenticated,
    /// The client has given a right password, or a certificate that has been verified.
    Authenticated,
}

/// Routes that find out for themselves who the client is, and limit its requests. They are for a
/// cluster's users, who have no password, so the web configuration's does not apply to them.
#[async_trait]
pub trait UserRoutes: Send + Sync {
    fn has_path(&self, path: &str) -> bool;

    /// `local` is the address to which the client has connected.
    async fn respond(&self, request: &Parts, local: SocketAddr) -> Response;
}

pub trait Routes: Send + Sync {
    fn respond(&self, path: &str, headers: &HeaderMap, client: ClientAuth) -> Response;

    /// The node whose journal is at this path. [`NodeRoutes::respond_with_journal`] then makes the
    /// response instead of `respond`, because it may have to wait for the disk.
    fn journal_at(&self, _path: &str) -> Option<&NodeRoutes> {
        None
    }

    /// What answers this path instead of `respond`, if it is for the cluster's users.
    fn user_routes_at(&self, _path: &str) -> Option<&dyn UserRoutes> {
        None
    }

    /// How many of `jobwatt demo`'s simulated nodes are served on this port too. Each is scraped
    /// over its own connection.
    fn hosted_nodes(&self) -> usize {
        0
    }
}

/// What the routes of one exporter read. The routes cannot change any of it.
pub struct RouteInputs<S = Snapshot> {
    pub latest: LatestSnapshot<S>,
    /// `None` if no OTLP collector is configured.
    pub push_status: Option<PushStatusHandle>,
}

/// As much of an exporter's present data as one client may see.
struct ClientView<S> {
    snapshot: Arc<S>,
    push_status: Option<PushStatus>,
}

impl<S: Redact> RouteInputs<S> {
    /// `None` if there is no snapshot.
    fn view(&self, client: ClientAuth, privacy: &PrivacyPolicy) -> Option<ClientView<S>> {
        let mut view = ClientView {
            snapshot: self.latest.get()?,
            push_status: self.push_status.as_ref().map(PushStatusHandle::get),
        };
        // The policy says what `PrivateData` hides now. It is read after the snapshot, so that it
        // is never older than the data.
        if let (ClientAuth::Unauthenticated, Some(withheld)) = (client, privacy.withheld()) {
            view.snapshot = Arc::new(view.snapshot.without(withheld));
            // A collector's error message may quote jobs' labels.
            (view.push_status.iter_mut()).for_each(redaction::hide_push_failure);
        }
        Some(view)
    }
}

impl<S: ExporterSnapshot> ClientView<S> {
    fn metrics(&self, selection: &MetricSelection, headers: &HeaderMap) -> Response {
        response::metrics(
            &*self.snapshot,
            self.push_status.as_ref(),
            selection,
            headers,
        )
    }

    fn page(&self, render: fn(&S, Option<&PushStatus>) -> String) -> Response {
        response::page(render(&self.snapshot, self.push_status.as_ref()))
    }
}

pub struct NodeRoutes {
    pub inputs: RouteInputs,
    pub selection: MetricSelection,
    pub privacy: PrivacyPolicy,
    /// `None` if the node keeps no journal.
    pub journal: Option<Arc<JournalRoute>>,
}

impl NodeRoutes {
    pub async fn respond_with_journal(&self, query: &str, client: ClientAuth) -> Response {
        let Some(journal) = &self.journal else {
            let why = "This node keeps no journal. Give it a --state.dir, and a --journal.max-size above 0.";
            return text(StatusCode::NOT_FOUND, why);
        };
        let refusal = || {
            let withheld = self.privacy.withheld();
            let withheld = withheld.filter(|_| client == ClientAuth::Unauthenticated)?;
            let why = format!(
                "The journal cannot be given: {withheld}. {}",
                Withheld::REMEDY
            );
            Some(text(StatusCode::FORBIDDEN, &why))
        };
        if let Some(refusal) = refusal() {
            return refusal;
        }
        let response = journal.respond(query).await;
        // The policy is read again, so that it is never older than the data.
        refusal().unwrap_or(response)
    }
}

impl Routes for NodeRoutes {
    fn journal_at(&self, path: &str) -> Option<&NodeRoutes> {
        (path == "/journal").then_some(self)
    }

    fn respond(&self, path: &str, headers: &HeaderMap, client: ClientAuth) -> Response {
        match (path, self.inputs.view(client, &self.privacy)) {
            ("/-/healthy", _) => healthy(),
            ("/-/ready", Some(_)) => ready(),
            ("/metrics", Some(view)) => view.metrics(&self.selection, headers),
            ("/", Some(view)) => view.page(page::node),
            ("/" | "/metrics" | "/-/ready", None) => {
                unavailable("The first sample is being taken.")
            }
            _ => not_found("/metrics, /journal, /, /-/healthy or /-/ready"),
        }
    }
}

pub struct ClusterRoutes {
    pub inputs: RouteInputs<ClusterSnapshot>,
    pub selection: MetricSelection,
    pub privacy: PrivacyPolicy,
    pub exporters: NodeExporters,
    pub for_users: Option<Box<dyn UserRoutes>>,
}

/// Where Prometheus can scrape the nodes' exporters.
pub enum NodeExporters {
    /// On each node, at this port.
    AtPort(u16),
    /// `jobwatt demo` serves its simulated nodes itself, each under `/nodes/NAME/`. The key is the
    /// name.
    Hosted(BTreeMap<String, NodeRoutes>),
}

/// One of the demo's simulated nodes. It has no snapshot while it is off.
pub struct HostedNode {
    pub name: String,
    pub inputs: RouteInputs,
    pub journal: Option<Arc<JournalRoute>>,
}

impl HostedNode {
    fn routes(&self, selection: &MetricSelection) -> (String, NodeRoutes) {
        let routes = NodeRoutes {
            inputs: RouteInputs {
                latest: self.inputs.latest.clone(),
                push_status: self.inputs.push_status.clone(),
            },
            selection: selection.clone(),
            privacy: PrivacyPolicy::default(),
            journal: self.journal.clone(),
        };
        (self.name.clone(), routes)
    }
}

/// Serves only the simulated nodes' journals, each at `/NAME`, to the demo's own collector. A node
/// that is off is served too, since it cannot wait at its stop as a real one does.
pub struct HostedJournals(BTreeMap<String, NodeRoutes>);

impl HostedJournals {
    pub fn new(nodes: &[HostedNode], selection: &MetricSelection) -> Self {
        Self(nodes.iter().map(|node| node.routes(selection)).collect())
    }
}

impl Routes for HostedJournals {
    fn journal_at(&self, path: &str) -> Option<&NodeRoutes> {
        self.0.get(path.strip_prefix('/')?)
    }

    fn hosted_nodes(&self) -> usize {
        self.0.len()
    }

    fn respond(&self, _: &str, _: &HeaderMap, _: ClientAuth) -> Response {
        not_found("the address that the demo has logged")
    }
}

impl Routes for ClusterRoutes {
    fn user_routes_at(&self, path: &str) -> Option<&dyn UserRoutes> {
        self.for_users
            .as_deref()
            .filter(|routes| routes.has_path(path))
    }

    fn journal_at(&self, path: &str) -> Option<&NodeRoutes> {
        let (node, path) = self.hosted_node(path)?;
        node.inputs.latest.get().and(node.journal_at(path))
    }

    fn hosted_nodes(&self) -> usize {
        match &self.exporters {
            NodeExporters::AtPort(_) => 0,
            NodeExporters::Hosted(nodes) => nodes.len(),
        }
    }

    fn respond(&self, path: &str, headers: &HeaderMap, client: ClientAuth) -> Response {
        if let Some((node, path)) = self.hosted_node(path) {
            return match node.inputs.latest.get().is_some() {
                true => node.respond(path, headers, client),
                false => unavailable("This simulated node is off."),
            };
        }
        match (path, self.inputs.view(client, &self.privacy)) {
            ("/-/healthy", _) => healthy(),
            ("/-/ready", Some(_)) => ready(),
            ("/metrics", Some(view)) => view.metrics(&self.selection, headers),
            ("/", Some(view)) => view.page(page::cluster),
            ("/targets" | "/targets/off", Some(view)) => {
                let powered_down = path == "/targets/off";
                self.targets(&view.snapshot, powered_down, headers)
            }
            ("/" | "/metrics" | "/-/ready" | "/targets" | "/targets/off", None) => {
                unavailable("The first poll is being made.")
            }
            _ => not_found("/metrics, /targets, /targets/off, /, /-/healthy or /-/ready"),
        }
    }
}

impl ClusterRoutes {
    /// The routes of the demo's cluster and of its `nodes`. Nothing is withheld from anybody.
    pub fn hosting(
        inputs: RouteInputs<ClusterSnapshot>,
        nodes: Vec<HostedNode>,
        selection: MetricSelection,
    ) -> Self {
        let hosted = nodes.iter().map(|node| node.routes(&selection));
        Self {
            inputs,
            privacy: PrivacyPolicy::default(),
            exporters: NodeExporters::Hosted(hosted.collect()),
            for_users: None,
            selection,
        }
    }

    /// Splits `/nodes/NAME/REST` into that simulated node's routes and `/REST`.
    fn hosted_node<'a>(&self, path: &'a str) -> Option<(&NodeRoutes, &'a str)> {
        let NodeExporters::Hosted(nodes) = &self.exporters else {
            return None;
        };
        let rest = path.strip_prefix("/nodes/")?;
        let (name, path) = rest.split_at(rest.find('/')?);
        Some((nodes.get(name)?, path))
    }

    /// Lists the nodes for Prometheus's service discovery. If they cannot be listed, the response
    /// is an error and never an empty list: after an error Prometheus keeps its targets, but an
    /// empty list removes them.
    fn targets(
        &self,
        cluster: &ClusterSnapshot,
        powered_down: bool,
        headers: &HeaderMap,
    ) -> Response {
        // The lists would reveal the nodes' addresses, and which nodes are powered down.
        if let Some(withheld) = cluster.withheld.as_ref().filter(|it| it.data.nodes) {
            let why = format!("The list cannot be given: {withheld}. {}", Withheld::REMEDY);
            return text(StatusCode::FORBIDDEN, &why);
        }
        let Some(listing) = &cluster.listing else {
            return unavailable("No poll has worked yet. The status page at / says why.");
        };
        let host = headers
            .get(header::HOST)
            .and_then(|host| host.to_str().ok());
        let address = match (&self.exporters, host) {
            (NodeExporters::AtPort(port), _) => TargetAddress::NodeAtPort(*port),
            (NodeExporters::Hosted(_), Some(host)) => TargetAddress::HostedAt(host),
            (NodeExporters::Hosted(_), None) => {
                return text(StatusCode::BAD_REQUEST, "Send a Host header.");
            }
        };
        let cluster_name = self.selection.cluster.as_deref();
        let list = targets::list(listing, powered_down, address, cluster_name);
        response::ok("application/json", list)
    }
}

fn healthy() -> Response {
    text(StatusCode::OK, "jobwatt is healthy.")
}

fn ready() -> Response {
    text(StatusCode::OK, "jobwatt is ready.")
}

fn unavailable(why: &str) -> Response {
    text(StatusCode::SERVICE_UNAVAILABLE, why)
}

fn not_found(paths: &str) -> Response {
    text(StatusCode::NOT_FOUND, &format!("Not found. Try {paths}."))
}
