//! Measures what a large cluster costs a store at steady state. For Prometheus that is just before
//! it compacts its head, which then holds every series of three hours.
//!
//! The benchmark plays a simulated cluster's scrapes and recorded series into the store at full
//! speed, until it has caught up with the clock. It then writes scrapes in real time while the store
//! evaluates the shipped rules. At the end it times each rule as a query and each dashboard panel,
//! and exits with 1 if any is too slow.
//!
//!     (cd tools/grafana && npm ci --ignore-scripts && npm run build)
//!     cargo bench --bench fleet [-- --store VictoriaMetrics --job-minutes 60 --data DIR]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/support/mod.rs"]
mod support;

mod history;
mod panels;
mod rules;
mod store;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tempfile::TempDir;

use history::{FleetFlags, FleetHistory};
use store::FleetStore;
use support::store_kind::StoreKind;

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    fleet: FleetFlags,
    #[arg(long, default_value = "DebianPrometheus", value_parser = StoreKind::named)]
    store: StoreKind,
    /// Keep the store's data in this folder. If it has a history already, measure that again, with
    /// the present rules and dashboards
    #[arg(long)]
    data: Option<PathBuf>,
    /// Time the panels over this range instead of their dashboards' own
    #[arg(long)]
    range_minutes: Option<u64>,
    /// Time only the rules
    #[arg(long)]
    no_panels: bool,
    // `cargo bench` passes this flag to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let (arguments, temporary) = (Arguments::parse(), TempDir::new().unwrap());
    let folder = arguments.data.as_deref().unwrap_or(temporary.path());
    let folder = std::path::absolute(folder.join(format!("{:?}", arguments.store))).unwrap();
    // The file is written last, so data without it is of a run that was cut short.
    let description = folder.join("history.json");
    let kept = fs::read(&description).ok();
    assert!(
        kept.is_some() || !folder.exists(),
        "{} holds no complete history. Remove it",
        folder.display()
    );
    let mut store = FleetStore::start(arguments.store, &folder);
    let mut meets_targets = true;
    let history = if let Some(kept) = kept {
        let history: FleetHistory = serde_json::from_slice(&kept).unwrap();
        history.record_new_rules(&store);
        history
    } else {
        let (history, times) = FleetHistory::play(arguments.fleet, &mut store);
        fs::write(description, serde_json::to_vec(&history).unwrap()).unwrap();
        if let Some(times) = times {
            meets_targets &= rules::report("evaluated in real time", times);
        }
        history
    };
    meets_targets &= history.describe(&store.api);
    store.print_size();
    let times = rules::time_as_queries(&store.api, history.end);
    meets_targets &= rules::report("as queries at the history's end", times);
    if !arguments.no_panels {
        meets_targets &= panels::report(&store.api, &history, arguments.range_minutes);
    }
    store.print_size();
    if !meets_targets {
        eprintln!("a target was missed");
    }
    ExitCode::from(u8::from(!meets_targets))
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
