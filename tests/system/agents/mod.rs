//! Runs the set-up for a large cluster, in which two agents each scrape half of the nodes and one
//! VictoriaMetrics stores everything. An agent and the store are killed in turn.
//!
//! A Prometheus that is never killed scrapes the same demo. The set-up must end with the figures
//! that this *reference* has, and raise no alert about the cluster that it does not raise.

mod deployment;
mod figures;

use std::collections::BTreeSet;
use std::ops::Range;
use std::process::Command;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use self::deployment::Deployment;
use self::figures::SingleJob;
use super::alerts::FAULT_ALERTS;
use super::succeed;
use crate::support::exporter::{Exporter, PROGRAM, command};
use crate::support::prometheus::{Prometheus, shipped_configuration};
use crate::support::shipped::json_items;
use crate::support::store_kind::StoreKind;
use crate::support::{project_file, wait_for};

const NODES: usize = 16;

/// This is longer than the shortened lookback of 15 s, so that every series ends. It is also well
/// short of the 30 s at which Debian's vmagent tries again, because its next try would come after
/// the shortened alerts, though never after the real ones.
const STORE_OUTAGE: Duration = Duration::from_secs(22);

fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

fn sleep_until(time: f64) {
    thread::sleep(Duration::from_secs_f64((time - now()).max(0.0)));
}

/// Returns when the next job on one of `nodes` ends, of those that run for 8 s more.
fn next_end(jobs: &[SingleJob], nodes: &BTreeSet<String>) -> f64 {
    let is_next = |job: &&SingleJob| job.end > now() + 8.0 && !job.nodes.is_disjoint(nodes);
    jobs.iter().find(is_next).unwrap().end
}

/// Waits until both agents' samples have reached a Unix time.
fn until_stored(store: &Prometheus, time: f64) {
    store.until(&format!(
        "count(timestamp(up{{job='jobwatt-agent'}}) > {time}) == 2"
    ));
}

/// Returns the longest time within `period` for which one of these nodes has no stored scrape. Nodes
/// that have ever been powered down are left out.
fn longest_hole(store: &Prometheus, nodes: &BTreeSet<String>, period: &Range<f64>) -> f64 {
    let sleepers = store.series("count_over_time(up{job='jobwatt-off'}[1h])");
    let is_awake = |node: &&String| sleepers.keys().all(|off| off["slurm_node"] != **node);
    let hole = |node| {
        let query = format!("up{{job='jobwatt', slurm_node='{node}'}}[1h]");
        let answer = store.api("query", &[("query", &query)]).unwrap();
        let samples = json_items(&answer["result"][0]["values"]);
        let times = samples.map(|sample| sample[0].as_f64().unwrap());
        let within = times.filter(|time| period.contains(time));
        let times = Vec::from_iter([period.start].into_iter().chain(within).chain([period.end]));
        times
            .windows(2)
            .map(|pair| pair[1] - pair[0])
            .fold(0.0, f64::max)
    };
    nodes
        .iter()
        .filter(is_awake)
        .map(hole)
        .reduce(f64::max)
        .unwrap()
}

/// Asserts that every node has exactly one agent, and returns each agent's nodes.
fn shares(deployment: &Deployment) -> [BTreeSet<String>; 2] {
    let shares = wait_for("every node to have an agent", || {
        let shares = [0, 1].map(|agent| deployment.nodes_of(agent));
        ((&shares[0] | &shares[1]).len() == NODES).then_some(shares)
    });
    assert!(shares[0].is_disjoint(&shares[1]), "{shares:?}");
    assert!(shares.iter().all(|share| share.len() > NODES / 3));
    shares
}

/// Asserts that the only alerts beyond the reference's are those about agent 1 and its nodes.
fn assert_no_false_alert(store: &Prometheus, reference: &Prometheus, orphans: &BTreeSet<String>) {
    let fired = |store: &Prometheus| {
        let query = "max_over_time(ALERTS{alertstate='firing', severity=~'warning|critical'}[1h])";
        BTreeSet::from_iter(store.series(query).into_keys().map(|labels| {
            let subject = labels.get("slurm_node").or(labels.get("instance"));
            (labels["alertname"].clone(), subject.cloned())
        }))
    };
    let mut extra = &fired(store) - &fired(reference);
    extra.retain(|(name, node)| {
        name != "JobwattExporterMissing" || !orphans.contains(node.as_ref().unwrap())
    });
    let agent_down = ("JobwattAgentDown".into(), Some("agent1".into()));
    assert_eq!(extra, [agent_down].into());
}

fn kill_an_agent_and_the_store(
    kind: StoreKind,
    demo: &Exporter,
    reference: &Prometheus,
    jobs: &[SingleJob],
) {
    let deployment = Deployment::install(kind, &demo.address);
    let store = &deployment.store;
    let (server, _alertmanager) = (deployment.start_store(), deployment.start_alertmanager());
    let (_survivor, agent) = (deployment.start_agent(0), deployment.start_agent(1));
    let first_shares = shares(&deployment);
    let [survivors, orphans] = &first_shares;
    let all = survivors | orphans;
    until_stored(store, now());
    let _vmalert = deployment.start_vmalert();
    store.until_firing(&FAULT_ALERTS);
    // JobwattAgentDroppedSamples would stay silent if a release renamed one of these counters.
    store.until("count({job='jobwatt-agent', __name__=~'.*_dropped_total'}) == 4");
    // Both agents scrape the cluster role, and its series must be there once.
    assert_eq!(store.value("count(jobwatt_slurm_up)"), 1.0);

    // The agent stays dead until one of its jobs has ended, and until its nodes' own alerts have
    // fired, which Alertmanager must hold back.
    let (killed, job_end) = (now(), next_end(jobs, orphans));
    drop(agent);
    store.until_firing(&["AgentDown"]);
    store.until("ALERTS{alertname='JobwattExporterMissing', alertstate='firing'} offset 5s");
    // The other agent still brings Slurm's view of every node.
    let states = store.value("count(slurm_node:jobwatt_state:info)");
    assert!(states >= NODES as f64);
    sleep_until(job_end + 8.0);
    let agent_outage = killed..now();
    let _agent = deployment.start_agent(1);
    wait_for("the agent's alert to end", || {
        (!store.firing().contains("AgentDown")).then_some(())
    });
    store.until_firing(&FAULT_ALERTS);
    until_stored(store, agent_outage.end);
    let hole = longest_hole(store, survivors, &agent_outage);
    assert!(hole < 5.0, "the other agent paused for {hole} s");

    let heartbeats = || deployment.heartbeats.lock().unwrap().len();
    assert!(heartbeats() > 1);
    sleep_until(next_end(jobs, &all) - STORE_OUTAGE.as_secs_f64() / 2.0);
    let killed = now();
    drop(server);
    // Alertmanager lets the heartbeat expire after four evaluations, which is 8 s here.
    thread::sleep(STORE_OUTAGE - Duration::from_secs(7));
    let last_heartbeat = heartbeats();
    thread::sleep(Duration::from_secs(7));
    assert_eq!(heartbeats(), last_heartbeat);
    let store_outage = killed..now();
    let _server = deployment.start_store();
    wait_for("a heartbeat", || {
        (heartbeats() > last_heartbeat).then_some(())
    });
    until_stored(store, store_outage.end);
    let caught_up = now();
    store.until_firing(&FAULT_ALERTS);
    // By then, an alert that the outage had started would have fired.
    until_stored(store, caught_up + 30.0);

    let hole = longest_hole(store, &all, &store_outage);
    assert!(hole < 5.0, "the queues left a hole of {hole} s");
    // The store confirms samples before it has saved them, so it loses its last seconds. Those must
    // be fewer than two scrapes at the real interval.
    let lost = longest_hole(store, &all, &(killed - 40.0..killed + 2.0));
    assert!(lost < 30.0, "the store lost {lost} s");
    println!("{kind:?}: the hole before the store's death is {lost:.1} s");

    assert_eq!(shares(&deployment), first_shares);
    assert_no_false_alert(store, reference, orphans);
    let told = BTreeSet::from_iter(deployment.administrators.lock().unwrap().clone());
    let faults = FAULT_ALERTS.map(|alert| alert.split(' ').next().unwrap());
    for name in faults.iter().chain(&["AgentDown"]) {
        assert!(told.contains(&format!("Jobwatt{name}")), "{name}: {told:?}");
    }
    assert!(!told.contains("JobwattExporterMissing") && !told.contains("JobwattHeartbeat"));

    let ended = jobs
        .iter()
        .filter(|job| (agent_outage.start..caught_up + 20.0).contains(&job.end));
    let checked = ended.map(|job| (job, figures::assert_is_exact(store, reference, job)));
    let checked = Vec::from_iter(checked);
    for (outage, nodes) in [(&agent_outage, orphans), (&store_outage, &all)] {
        let was_hit =
            |(job, end): &(&SingleJob, f64)| outage.contains(end) && !job.nodes.is_disjoint(nodes);
        assert!(checked.iter().any(was_hit), "no job ended in {outage:?}");
    }
    println!("{kind:?}: {} jobs are exact", checked.len());
    figures::assert_same_bill(
        store,
        reference,
        agent_outage.start - 15.0..caught_up + 10.0,
    );
    figures::assert_takes_a_large_array(store);
}

#[test]
#[ignore = "needs VictoriaMetrics, Prometheus and Alertmanager; tests/run runs it"]
fn figures_and_alerts_outlive_an_agent_and_the_store() {
    let nodes = format!("--nodes={NODES}");
    let demo =
        Exporter::start(command(PROGRAM).args(["demo", &nodes, "--fault=all", "--history.days=0"]));
    let jobs = &figures::single_jobs(now());
    let reference = Prometheus::start(&shipped_configuration(&demo.address, None));
    let (demo, reference) = (&demo, &reference);
    thread::scope(|scope| {
        for kind in StoreKind::under_test() {
            if kind.is_victoria_metrics() {
                let named = thread::Builder::new().name(format!("{kind:?}"));
                let run = move || kill_an_agent_and_the_store(kind, demo, reference, jobs);
                named.spawn_scoped(scope, run).unwrap();
            }
        }
        reference.load_rules(NODES / 2, "");
    });
}

#[test]
#[ignore = "needs promtool; tests/run runs it"]
fn the_agents_rules_pass_their_unit_tests() {
    let tests = project_file("tests/fixtures/agents.test.yml");
    succeed(Command::new("promtool").args(["test", "rules"]).arg(tests));
}
