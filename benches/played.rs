//! Fills a store with the history of a simulated cluster, to develop dashboards and rules on, and
//! serves it until standard input is closed.
//!
//!     cargo bench --profile dev --bench played -- --nodes 32 --minutes 60 --fault all

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/support/mod.rs"]
mod support;

use std::io;
use std::time::Instant;

use clap::Parser;
use jobwatt::internals::cluster::{InjectedFault, SimClusterConfig};
use tempfile::TempDir;

use support::played_history::HistoryPlan;
use support::prometheus::Prometheus;
use support::store_kind::StoreKind;

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value_t = 32)]
    nodes: usize,
    #[arg(long, default_value_t = 60)]
    minutes: u64,
    /// As for `jobwatt demo`
    #[arg(long, value_parser = InjectedFault::named, value_delimiter = ',')]
    fault: Vec<&'static [InjectedFault]>,
    /// The value of the label `cluster`
    #[arg(long)]
    cluster: Option<String>,
    /// Repeatable
    #[arg(long, default_value = "Prometheus3", value_parser = StoreKind::named, value_delimiter = ',')]
    store: Vec<StoreKind>,
    // `cargo bench` passes this flag to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let (arguments, began) = (Arguments::parse(), Instant::now());
    let cluster = SimClusterConfig {
        faults: arguments.fault.concat(),
        ..SimClusterConfig::new(arguments.nodes)
    };
    let folder = TempDir::new().unwrap();
    let start = |&kind| Prometheus::writable(kind, &folder.path().join(format!("{kind:?}")));
    let servers: Vec<_> = arguments.store.iter().map(start).collect();
    let stores = Vec::from_iter(arguments.store.iter().copied().zip(&servers));
    let plan = HistoryPlan {
        cluster_name: arguments.cluster,
        ..HistoryPlan::new(cluster, arguments.minutes)
    };
    let history = plan.play(&stores);
    for (kind, store) in stores {
        println!("{kind:?} http://{}", store.address);
    }
    println!("start {}\nend {}", history.start, history.end);
    eprintln!(
        "{} jobs have ended. Playing took {:.0?}. Press Ctrl-D to stop.",
        history.ended_jobs.len(),
        began.elapsed()
    );
    io::copy(&mut io::stdin(), &mut io::sink()).unwrap();
}
