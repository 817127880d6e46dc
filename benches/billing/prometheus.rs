//! Measures `report --prometheus`. A month of 1,000 nodes would take days to play into Prometheus, so
//! this is a few hours of a tenth of them.

use std::path::Path;

use jobwatt::internals::UnixMicros;
use jobwatt::internals::cluster::SimClusterConfig;

use crate::made_past::timestamp;
use crate::measure::CommandCost;
use crate::support::exporter::{PROGRAM, command, http};
use crate::support::played_history::HistoryPlan;
use crate::support::prometheus::Prometheus;
use crate::support::store_kind::StoreKind;

const NODES: usize = 100;
const MINUTES: u64 = 180;
const RUNS: usize = 3;

pub fn measure(scratch: &Path) {
    let kind = StoreKind::named("DebianPrometheus").unwrap();
    let store = Prometheus::writable(kind, &scratch.join("prometheus"));
    let cluster = SimClusterConfig {
        demand: |_| 0.95,
        step_length: 600..4_800,
        ..SimClusterConfig::new(NODES)
    };
    let plan = HistoryPlan {
        sample_seconds: 15,
        ..HistoryPlan::new(cluster, MINUTES)
    };
    let played = plan.play(&[(kind, &store)]);
    let [from, to] = [played.start, played.end].map(|it| timestamp(UnixMicros::from_secs(it)));
    let mut report = command(PROGRAM);
    report.args(["report", "--by=account", "--prometheus", &store.address]);
    report.args([format!("--from={from}"), format!("--to={to}")]);

    let of_store = || {
        let request = http().get(format!("http://{}/metrics", store.address));
        let metrics = request.call().unwrap().body_mut().read_to_string().unwrap();
        let value = |line: &str| {
            line.strip_prefix("process_cpu_seconds_total ")?
                .parse()
                .ok()
        };
        metrics.lines().find_map::<f64, _>(value).unwrap()
    };
    let (jobs, before) = (played.ended_jobs.len(), of_store());
    println!("\n{NODES} nodes for {MINUTES} minutes, in which {jobs} jobs ended.\n");
    println!("{}", CommandCost::HEADING);
    CommandCost::median("report --by account --prometheus", RUNS, &mut report);
    let seconds = (of_store() - before) / RUNS as f64;
    println!("\nPrometheus used {seconds:.2} s of CPU for each report.");
}
