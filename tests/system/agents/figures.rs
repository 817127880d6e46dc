//! Compares what `jobwatt job` and `jobwatt report` read from a store that has had outages with
//! what they read from the reference, and with the simulation's truth.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jobwatt::internals::cluster::{InjectedFault, SimCluster, SimClusterConfig};
use jobwatt::internals::{JobId, UnixMicros};
use serde_json::Value;

use super::NODES;
use crate::support::command_output::{CommandOutput, number};
use crate::support::exporter::{PROGRAM, command, http};
use crate::support::prometheus::Prometheus;
use crate::support::shipped::json_items;

/// A job of the demo that is no part of an array or a heterogeneous job, so that its id selects
/// only itself.
pub struct SingleJob {
    id: JobId,
    /// The Unix time of its end, to within a few seconds.
    pub end: f64,
    pub nodes: BTreeSet<String>,
    /// The true energy of its processors and memory.
    joules: f64,
}

/// Returns the single jobs that end in the demo's first ten minutes, in that order. `started` is the
/// Unix time at which the demo began. The simulation is deterministic, so this plays it again.
pub fn single_jobs(started: f64) -> Vec<SingleJob> {
    let config = SimClusterConfig {
        faults: InjectedFault::named("all").unwrap().into(),
        ..SimClusterConfig::new(NODES as _)
    };
    let (first, mut jobs) = (config.warm_up_seconds, Vec::new());
    let mut cluster = SimCluster::new(config, UnixMicros::ZERO);
    while cluster.second < first + 600 {
        cluster.advance_one_second(false);
        for job in cluster.just_ended() {
            if job.listed.array.is_none() && job.listed.heterogeneous.is_none() {
                jobs.push(SingleJob {
                    id: job.listed.id,
                    end: started + cluster.second as f64 - first as f64,
                    nodes: job.runs.iter().flat_map(|run| run.nodes.clone()).collect(),
                    joules: job.usage.joules,
                });
            }
        }
    }
    jobs
}

/// Runs `job` or `report` on a store. The demo's faults cause warnings, and with them exit code 1.
fn ask(store: &Prometheus, arguments: &[&str]) -> Value {
    let url = format!("--prometheus=http://{}", store.address);
    let output = CommandOutput::of(command(PROGRAM).args(arguments).args([&url, "--json"]));
    output.json(output.code.min(1))
}

/// Checks an ended job's owner and totals, and returns the Unix time of its end.
pub fn assert_is_exact(store: &Prometheus, reference: &Prometheus, job: &SingleJob) -> f64 {
    let id = job.id.to_string();
    let [found, right] = [store, reference].map(|store| ask(store, &["job", &id]));
    for member in ["running", "runs", "user", "account", "partition"] {
        assert_eq!(found[member], right[member], "{member} of job {id}");
    }
    for member in ["energy_joules", "cpu_seconds"] {
        let [found, right] = [&found, &right].map(|job| number(&job["total"][member]));
        assert!(
            (found - right).abs() < 1e-3,
            "{member} of job {id}: {found}, {right}"
        );
    }
    // The demo's faults falsify the energy on node02 and the CPU time on node03.
    if !job.nodes.contains("node02") && !job.nodes.contains("node03") {
        let domains = &found["total"]["joules_by_domain"];
        let rapl = number(&domains["package"]) + number(&domains["dram"]);
        assert!(
            (rapl / job.joules - 1.0).abs() < 0.01,
            "job {id}: {rapl}, {}",
            job.joules
        );
    }
    number(&found["end_time"])
}

/// Checks each account's energy in a period of Unix time.
pub fn assert_same_bill(store: &Prometheus, reference: &Prometheus, period: Range<f64>) {
    let [from, to] = [period.start, period.end].map(|time| {
        jiff::Timestamp::from_second(time as i64)
            .unwrap()
            .to_string()
    });
    let [found, right] = [store, reference].map(|store| {
        let bill = ask(store, &["report", "--from", &from, "--to", &to]);
        let rows = json_items(&bill["rows"]).chain([&bill["meter"]]);
        let name = |row: &Value| format!("{} {}", row["kind"], row["name"]);
        BTreeMap::from_iter(rows.map(|row| (name(row), number(&row["energy_joules"]))))
    });
    assert!(found.keys().eq(right.keys()), "{found:?}\n{right:?}");
    // The two scrape at other moments, so each end of the period may differ by a second or two.
    let meter = right[r#""meter" null"#];
    for (row, joules) in &right {
        let tolerance = joules * 0.03 + meter * 0.002;
        assert!(
            (found[row] - joules).abs() < tolerance,
            "{row}: {found:?}\n{right:?}"
        );
    }
    let ratio = found[r#""meter" null"#] / meter;
    println!("the bill's meter is {ratio:.4} of the reference's");
}

/// Sends a query of the Job dashboard's size for an array of 10,000 elements.
pub fn assert_takes_a_large_array(store: &Prometheus) {
    let ids = Vec::from_iter((0..10_000).map(|id| (100_000_000 + id).to_string())).join("|");
    let selector = format!("jobwatt_job_cpus{{slurm_job_id=~'{ids}'}}");
    let query = vec![selector; 20].join(" or ");
    let request = http().post(format!("http://{}/api/v1/query", store.address));
    let mut answer = request.send_form([("query", &*query)]).unwrap();
    let text = answer.body_mut().read_to_string().unwrap();
    assert_eq!(answer.status(), 200, "{text:.300}");
}
