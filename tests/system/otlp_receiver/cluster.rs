//! A healthy simulated cluster wakes up, runs jobs and powers down. It pushes to one Prometheus,
//! which is killed meanwhile, and is scraped by another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use jobwatt::internals::cluster::{SimCluster, SimClusterConfig, TrueJob};
use jobwatt::internals::otlp::OtlpPushers;
use jobwatt::internals::otlp::settings::{Endpoint, OtlpSettings, Protocol};
use jobwatt::internals::{JobId, LedgerConfig, MeterKind, MetricSelection, Micros, UnixMicros};
use serde_json::Value;

use super::prometheus_scraping;
use crate::support::command_output::{CommandOutput, number};
use crate::support::exporter::{PROGRAM, command};
use crate::support::prometheus::Prometheus;
use crate::support::served_cluster::serve_cluster;
use crate::support::shipped::{json_items, json_str};
use crate::support::wait_for;

const NODES: usize = 12;

/// The fraction of the CPUs that users want. The test changes it when the servers are ready, however
/// long that takes.
static DEMAND: Mutex<f64> = Mutex::new(0.0);
/// What [`DEMAND`] was at each second of the simulation, so that it can be run again for the truth.
static PAST_DEMAND: Mutex<BTreeMap<u64, f64>> = Mutex::new(BTreeMap::new());

fn config() -> SimClusterConfig {
    SimClusterConfig {
        demand: |second| {
            let present = *DEMAND.lock().unwrap();
            *PAST_DEMAND.lock().unwrap().entry(second).or_insert(present)
        },
        step_length: 4..8,
        drains: false,
        idle_before_sleep: 8,
        shutdown: 5,
        boot: 8,
        warm_up_seconds: 12,
        ledger_config: LedgerConfig {
            linger: Micros::from_secs(15),
            ..LedgerConfig::default()
        },
        ..SimClusterConfig::new(NODES)
    }
}

/// Starts the cluster in this process, and returns the address at which it can be scraped.
fn start_cluster(pushed_to: &Prometheus) -> (String, OtlpPushers) {
    let settings = OtlpSettings {
        endpoint: Endpoint::parse(&pushed_to.otlp_endpoint(), Protocol::Http, false).unwrap(),
        protocol: Protocol::Http,
        gzip: true,
        headers: Default::default(),
        tls: Default::default(),
        interval: Duration::from_secs(1),
        timeout: Duration::from_secs(10),
        resource: Vec::new(),
    };
    let selection = MetricSelection::new(&[], None).unwrap();
    let mut pushers = OtlpPushers::new(Some(settings), selection.clone());
    let address = serve_cluster(config(), selection, &mut pushers);
    pushers.start().unwrap();
    (address, pushers)
}

struct Truth {
    finished: Vec<TrueJob>,
    /// The account and the energy of every job that ran, including those that were requeued and
    /// still wait. The simulation gives no truth for those, so they have their nodes' own figures.
    bills: BTreeMap<JobId, (String, f64)>,
}

/// Runs the simulation again, as far as the live one has come.
fn truth() -> Truth {
    let mut cluster = SimCluster::new(config(), UnixMicros::from_secs(1_800_000_000));
    let last_second = *PAST_DEMAND.lock().unwrap().keys().last().unwrap();
    let (mut finished, mut bills, mut on_nodes) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    while cluster.second < last_second {
        cluster.advance_one_second(true);
        finished.extend_from_slice(cluster.just_ended());
        bills.extend((cluster.poll().jobs()).map(|job| (job.id, (job.account.clone(), 0.0))));
        for node in cluster.nodes().filter_map(|(_, node)| node) {
            for job in &node.ledger.jobs {
                let meters = [MeterKind::Rapl, MeterKind::Gpu].into_iter();
                let energies = meters.filter_map(|meter| job.usage.total.energy(meter));
                let joules: f64 = energies.map(|energy| energy.joules()).sum();
                // A node's counters for a job start from 0 again when its start time changes.
                on_nodes.insert((job.id, node.node.name.clone(), job.start), joules);
            }
        }
    }
    for ((id, ..), joules) in on_nodes {
        bills.get_mut(&id).unwrap().1 += joules;
    }
    for job in &finished {
        bills.get_mut(&job.listed.id).unwrap().1 = job.joules();
    }
    Truth { finished, bills }
}

/// Runs `jobwatt job` or `jobwatt report`, which must give no warning.
#[track_caller]
fn ask(prometheus: &Prometheus, arguments: &[&str]) -> Value {
    let url = format!("http://{}", prometheus.address);
    let mut jobwatt = command(PROGRAM);
    // `--prometheus` replaces this source, which would otherwise be the machine's own exporter.
    jobwatt.env("JOBWATT_EXPORTER", &url);
    CommandOutput::of(
        jobwatt
            .args(arguments)
            .args(["--json", "--prometheus", &url]),
    )
    .json(0)
}

#[track_caller]
fn assert_within_one_percent(what: &str, [pushed, scraped]: [&Value; 2], truth: f64) {
    let [pushed, scraped] = [pushed, scraped].map(number);
    let is_near = |other: f64| (pushed - other).abs() <= other / 100.0;
    assert!(
        is_near(scraped) && is_near(truth),
        "{what}: pushed {pushed}, scraped {scraped}, true {truth}"
    );
}

fn check_job(servers: [&Prometheus; 2], truth: &TrueJob) {
    let id = truth.listed.id.to_string();
    // An array's id alone would stand for all its elements.
    let selector = (truth.listed.array).map(|(array, index)| format!("{array}_{index}"));
    let component =
        (truth.listed.heterogeneous).map(|(leader, offset)| format!("{leader}+{offset}"));
    let selector = selector.or(component).unwrap_or(id);
    let [pushed, scraped] = servers.map(|server| ask(server, &["job", &selector]));
    for (figure, truth) in [
        ("energy_joules", truth.joules()),
        ("elapsed_seconds", truth.elapsed_seconds() as f64),
        ("cpu_seconds", truth.usage.cpu.total.seconds()),
    ] {
        let answers = [&pushed, &scraped].map(|answer| &answer["total"][figure]);
        assert_within_one_percent(&format!("{figure} of {selector}"), answers, truth);
    }
    for field in ["user", "account", "partition", "running", "runs", "cpus"] {
        assert_eq!(pushed[field], scraped[field], "{field} of {selector}");
    }
    assert_eq!(pushed["runs"], truth.runs.len(), "{selector}");
}

fn check_report(servers: [&Prometheus; 2], from: SystemTime, truth: &Truth) {
    let from = humantime::format_rfc3339_seconds(from).to_string();
    let arguments = ["report", "--from", from.trim_end_matches('Z')];
    let reports = servers.map(|server| ask(server, &arguments));
    for account in BTreeSet::from_iter(truth.bills.values().map(|(account, _)| account)) {
        let rows = reports.each_ref().map(|report| {
            let mut rows = json_items(&report["rows"]);
            rows.find(|row| row["name"] == *account).expect(account)
        });
        let own = || truth.bills.values().filter(|(owner, _)| owner == account);
        let joules = rows.map(|row| &row["energy_joules"]);
        assert_within_one_percent(account, joules, own().map(|(_, joules)| joules).sum());
        assert_eq!(rows[0]["jobs"], own().count(), "{account}");
    }
    let mut rows = json_items(&reports[0]["rows"]);
    let unknown = rows
        .find(|row| json_str(&row["kind"]) == "unknown")
        .unwrap();
    assert_eq!(number(&unknown["energy_joules"]), 0.0);
}

#[test]
#[ignore = "needs Prometheus 3; tests/run runs it"]
fn through_power_saving_and_an_outage_no_alert_fires_and_every_job_is_billed() {
    let set_demand = |fraction| *DEMAND.lock().unwrap() = fraction;
    let mut pushed_to = Prometheus::receiving_otlp(&[]);
    let (address, pushers) = start_cluster(&pushed_to);
    let scraping = prometheus_scraping(&address);
    let all_off = format!("sum(jobwatt_slurm_node_flag{{flag='powered_down'}}) == {NODES}");
    pushed_to.until(&all_off);
    scraping.until(&all_off);
    let from = SystemTime::now();
    set_demand(0.3);
    pushed_to.until("jobwatt_job_power_watts");
    pushed_to.load_rules(1, "");
    set_demand(0.9);
    pushed_to.until(&format!(
        "count(jobwatt_node_power_watts > 0) > {}",
        NODES / 2
    ));

    // `report` looks for silent nodes on each full minute, and one would be a large share of this
    // short period. So the outage begins just after a full minute, and is over before the next.
    pushed_to.until("vector(time() % 60) > 1 < 8");
    // The outage lasts until a job that began in it has ended and has left the scrapes.
    pushed_to.killed_during(|| {
        let now = scraping.value("vector(time())");
        let start = "jobwatt_job_start_time_seconds";
        scraping.until(&format!(
            "last_over_time({start}[1h]) > {now} unless {start}"
        ));
    });
    // Some requeued jobs get their second run before the demand ends.
    pushed_to.until("count(changes(jobwatt_slurm_job_start_time_seconds[1h]) > 0) >= 3");
    set_demand(0.0);
    pushed_to.until(&all_off);
    scraping.until(&all_off);
    // Nothing marks the series of a node that is off as stale, so its power must end with a 0.
    wait_for("the power to end", || {
        (pushed_to.value("sum(last_over_time(jobwatt_node_power_watts[1h]))") == 0.0).then_some(())
    });

    let truth = truth();
    let jobs = &truth.finished;
    let requeued = jobs.iter().filter(|job| job.runs.len() > 1).count();
    println!("{} jobs, of which {requeued} were requeued", jobs.len());
    assert!(jobs.len() >= 15);
    for job in jobs {
        check_job([&pushed_to, &scraping], job);
    }
    check_report([&pushed_to, &scraping], from, &truth);

    // Alerts about the silent nodes would have fired by the time that their series are long gone.
    pushed_to.until("absent_over_time(jobwatt_node_info[45s])");
    let mut fired = pushed_to.ever_fired();
    assert!(fired.contains("NodePoweredDown node01 (info)"), "{fired:?}");
    fired.retain(|alert| !alert.ends_with("(info)"));
    assert_eq!(fired, BTreeSet::new());
    pushers.stop();
}
