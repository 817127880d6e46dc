//! The cluster role's page.

use maud::{Markup, html};

use super::{date, frame, or_unknown, pushes, watts, withheld_notice};
use crate::model::{BaseState, ClusterSnapshot, Listing, PrivateData, SlurmNode, flag};

const MAX_ROWS: usize = 200;

pub fn render(cluster: &ClusterSnapshot) -> String {
    let hidden = cluster.withheld.as_ref().map(|withheld| withheld.data);
    let hidden = hidden.unwrap_or_default();
    let content = html! {
        (withheld_notice(&cluster.withheld))
        @if cluster.sees_no_jobs && !hidden.nodes {
            @let problem = ClusterSnapshot::no_operator();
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
            (tiles(listing, hidden))
            @if listing.nodes.unreadable + listing.jobs.unreadable > 0 {
                p.notice {
                    (listing.nodes.unreadable) " nodes and " (listing.jobs.unreadable) " jobs made no sense."
                }
            }
            @if !hidden.nodes {
                h2 { "Nodes" }
                (node_table(listing, cluster.simulated))
            }
        }
        (pushes(&cluster.push))
        footer {
            "Prometheus can discover the nodes at " a href="targets" { "/targets" } ". Polled at "
            (date(cluster.polled)) " by jobwatt " (env!("CARGO_PKG_VERSION")) "."
        }
    };
    let method = cluster
        .listing
        .as_ref()
        .map_or("", |listing| &listing.method);
    frame("jobwatt cluster", method, cluster.simulated, content)
}

fn needs_attention(node: &SlurmNode) -> bool {
    let state = &node.state;
    let silent = state.has(flag::NOT_RESPONDING) && !state.has(flag::POWERING_UP);
    state.base == BaseState::Down || state.has(flag::DRAIN) || state.has(flag::FAIL) || silent
}

fn tiles(listing: &Listing, hidden: PrivateData) -> Markup {
    let count = |holds: fn(&SlurmNode) -> bool| {
        (!hidden.nodes).then(|| listing.nodes.read.iter().filter(|n| holds(n)).count())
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

fn node_table(listing: &Listing, hosted: bool) -> Markup {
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
                        @if hosted && !node.state.is_off() {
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
