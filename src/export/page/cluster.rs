//! The status page of `jobwatt cluster`, which polls Slurm's controller. It shows whether that
//! works, counts of nodes and jobs, the history, and a table of nodes. The nodes that need attention come first,
//! since the table is cut off after [`MAX_ROWS`].
//!
//! `listing` has the nodes and jobs of the last poll that worked: `read` are those that were
//! understood. `withheld` says what Slurm's `PrivateData` hides from this HTTP client. Pushes are
//! those to an OTLP collector.

use maud::{Markup, html};

use super::common::{date, document, or_unknown, push_section, watts, withheld_notice};
use super::history;
use crate::model::{BaseState, ClusterSnapshot, Listing, PrivateData, PushStatus, SlurmNode, flag};

const MAX_ROWS: usize = 200;

pub fn render(cluster: &ClusterSnapshot, push_status: Option<&PushStatus>) -> String {
    let hidden = cluster.withheld.as_ref().map(|withheld| withheld.data);
    let hidden = hidden.unwrap_or_default();
    let content = html! {
        (withheld_notice(&cluster.withheld))
        // Slurm lists allocated nodes but no jobs if PrivateData hides jobs and jobwatt's user is
        // not a Slurm operator.
        @if cluster.sees_no_jobs && !hidden.nodes {
            @let problem = ClusterSnapshot::hidden_jobs_problem();
            p.notice #no-jobs { (problem.cause) "." br; b { (problem.remedy) } }
        }
        @if let Some(problem) = &cluster.problem {
            p.notice #problem {
                span.failing { "The last poll failed. " } (problem.cause) "." br; b { (problem.remedy) }
                @if let Some(listing) = &cluster.listing {
                    br; "What follows is from " (date(listing.at)) "."
                }
            }
        }
        @if let Some(listing) = &cluster.listing {
            (summary_tiles(listing, hidden))
            @if listing.nodes.unreadable + listing.jobs.unreadable > 0 {
                p.notice {
                    (listing.nodes.unreadable) " nodes and " (listing.jobs.unreadable) " jobs in Slurm's answer could not be understood."
                }
            }
        }
        @if let Some(health) = &cluster.history {
            (history::section(health, hidden))
        }
        @if let Some(listing) = cluster.listing.as_ref().filter(|_| !hidden.nodes) {
            h2 { "Nodes" }
            (node_table(listing, cluster.simulated))
        }
        (push_section(push_status))
        footer {
            "Prometheus can discover the nodes at " a href="targets" { "/targets" } ". Polled at "
            (date(cluster.polled)) " by jobwatt " (env!("CARGO_PKG_VERSION")) "."
        }
    };
    let method = cluster
        .listing
        .as_ref()
        .map_or("", |listing| &listing.method);
    document("jobwatt cluster", method, cluster.simulated, content)
}

fn needs_attention(node: &SlurmNode) -> bool {
    let state = &node.state;
    // A node that is powering up is not expected to respond yet.
    let is_unresponsive = state.has(flag::NOT_RESPONDING) && !state.has(flag::POWERING_UP);
    state.base == BaseState::Down
        || state.has(flag::DRAIN)
        || state.has(flag::FAIL)
        || is_unresponsive
}

/// The boxes of counts at the top. A count of `hidden` data is shown as unknown.
fn summary_tiles(listing: &Listing, hidden: PrivateData) -> Markup {
    let count = |is_counted: fn(&SlurmNode) -> bool| {
        (!hidden.nodes).then(|| listing.nodes.read.iter().filter(|n| is_counted(n)).count())
    };
    let running = listing.jobs.read.iter().filter(|job| job.end.is_none());
    let tiles = [
        ("Nodes", count(|_| true)),
        ("With jobs", count(SlurmNode::has_jobs)),
        ("Powered down", count(|node| node.state.is_off())),
        (
            "Drained or draining",
            count(|node| node.state.has(flag::DRAIN)),
        ),
        ("Down", count(|node| node.state.base == BaseState::Down)),
        ("Running jobs", (!hidden.jobs).then(|| running.count())),
    ];
    html! { dl.tiles { @for (title, count) in tiles { div { dt { (title) } dd { (or_unknown(count)) } } } } }
}

/// `link_nodes` is for the demo, a simulated cluster that serves each node's page too.
fn node_table(listing: &Listing, link_nodes: bool) -> Markup {
    let mut nodes: Vec<_> = listing.nodes.read.iter().collect();
    nodes.sort_by_key(|node| !needs_attention(node));
    html! {
        div.scroll { table #nodes {
            thead { tr {
                @for title in ["Node", "State", "CPUs in use", "Slurm's power", "Drained since", "Reason"] {
                    th scope="col" { (title) }
                }
            } }
            @for node in nodes.iter().take(MAX_ROWS) {
                tr {
                    td {
                        @if link_nodes && !node.state.is_off() {
                            a href={ "nodes/" (node.name) "/" } { (node.name) }
                        } @else { (node.name) }
                    }
                    td.failing[needs_attention(node)].faint[node.state.is_off() && !needs_attention(node)] {
                        (node.state.base.name()) @for flag in &node.state.flags { ", " (flag) }
                    }
                    td { (or_unknown(node.cpus_allocated)) }
                    td { (watts(node.power)) }
                    td { @if let Some(start) = node.drain_start { (date(start)) } }
                    td { @if let Some(reason) = &node.reason { (reason) } }
                }
            }
        } }
        @if nodes.len() > MAX_ROWS {
            p.faint { (nodes.len() - MAX_ROWS) " more nodes are in the metrics." }
        }
    }
}
