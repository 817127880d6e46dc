//! Gives the store its history: first at full speed, and then in real time with the rules running.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Args;
use jobwatt::internals::cluster::SimClusterConfig;
use serde::{Deserialize, Serialize};

use crate::rules::{ObservedEvaluations, RuleTime};
use crate::store::FleetStore;
use crate::support::played_history::{
    HistoryPlan, RuleBackfill, SLICE_SECONDS, ScrapedCluster, play_slices, unix_now,
};
use crate::support::prometheus::Prometheus;

pub const CLUSTER_NAME: &str = "demo";
/// Sampling the nodes more often than they are scraped would take time and add no series.
const SAMPLE_SECONDS: u64 = 15;
/// About how long the jobs of `jobwatt demo` last.
const DEMO_JOB_MINUTES: u64 = 3;
/// Prometheus takes no sample that is an hour older than its newest.
const NEW_RULES_SECONDS: u64 = 55 * 60;

#[derive(Args, Clone, Copy, Deserialize, Serialize)]
pub struct FleetFlags {
    #[arg(long, default_value_t = 1_000)]
    nodes: usize,
    /// The mean length of a job
    #[arg(long, default_value_t = DEMO_JOB_MINUTES)]
    job_minutes: u64,
    /// The length of the history. Prometheus compacts its head at 180
    #[arg(long, default_value_t = 178)]
    minutes: u64,
    /// The history ends this long after the benchmark starts. The rules are evaluated in real time
    /// for what playing leaves of that
    #[arg(long, default_value_t = 15)]
    real_minutes: u64,
}

/// Times are Unix times in seconds.
#[derive(Deserialize, Serialize)]
pub struct FleetHistory {
    flags: FleetFlags,
    pub start: u64,
    pub end: u64,
}

impl FleetHistory {
    /// Also returns the times of the rules, if each was evaluated in real time.
    pub fn play(flags: FleetFlags, store: &mut FleetStore) -> (Self, Option<Vec<RuleTime>>) {
        let mut config = SimClusterConfig::new(flags.nodes);
        let stretched = |seconds| seconds * flags.job_minutes / DEMO_JOB_MINUTES;
        config.step_length = stretched(config.step_length.start)..stretched(config.step_length.end);
        let end = unix_now() + 60 * flags.real_minutes;
        let start = end - 60 * flags.minutes;
        let mut cluster = ScrapedCluster::new(&HistoryPlan {
            cluster: config,
            cluster_name: Some(CLUSTER_NAME.into()),
            sample_seconds: SAMPLE_SECONDS,
            start,
            end,
        });
        let began = Instant::now();
        play_slices(&mut cluster, &[(store.kind, &store.api)], |played| {
            let minutes = (played - start) / 60;
            eprintln!("Played {minutes} minutes in {:.0?}.", began.elapsed());
            let behind = unix_now().min(end).saturating_sub(played);
            // Each slice costs a query for each rule, so a short one would never catch up.
            let is_near = unix_now() < end && behind < 4 * SAMPLE_SECONDS;
            let length = behind.min(SLICE_SECONDS) / SAMPLE_SECONDS * SAMPLE_SECONDS;
            (!is_near && length > 0).then_some(played + length)
        });
        let times = (cluster.now() < end).then(|| follow_the_clock(&mut cluster, store, end));
        let times = times.flatten();
        if times.is_none() {
            println!("Not every rule was evaluated in real time. For that, raise --real-minutes.");
        }
        // VictoriaMetrics hides the last 30 seconds.
        if store.kind.is_victoria_metrics() {
            sleep_until(end + 31);
        }
        (Self { flags, start, end }, times)
    }

    /// Fills in the last minutes of the recording rules whose names the store does not have. A rule
    /// that has been changed keeps its old series.
    pub fn record_new_rules(&self, store: &FleetStore) {
        let since = self.start.to_string();
        let names = store.api.api("label/__name__/values", &[("start", &since)]);
        let names: BTreeSet<String> = serde_json::from_value(names.unwrap()).unwrap();
        let start = self.start.max(self.end - NEW_RULES_SECONDS);
        RuleBackfill::new(store.kind, &store.api, start, |name| !names.contains(name))
            .record_until(self.end);
    }

    /// Prints what the history holds, and returns whether it has all the nodes, with over 90% of
    /// scrapes working. With less, the targets would be too easy to meet.
    pub fn describe(&self, store: &Prometheus) -> bool {
        let value = |query: &str| {
            let series = store.series_at(query, Some(self.end as f64)).unwrap();
            series.into_values().next().expect(query)
        };
        let FleetFlags {
            nodes,
            job_minutes,
            minutes,
            ..
        } = self.flags;
        let answering = value("avg(avg_over_time(up{job='jobwatt'}[1h]))");
        println!(
            "\nThe history has {minutes} minutes of {nodes} nodes with jobs of about {job_minutes} \
             minutes. {:.1}% of the last hour's scrapes worked.\nAt its end {} nodes are on, with {} \
             jobs and {} steps on them, and a round of scrapes has {} series.",
            answering * 100.0,
            value("count(jobwatt_node_info)"),
            value("count(jobwatt_job_cpus)"),
            value("count(jobwatt_step_power_watts)"),
            value("sum(scrape_samples_post_metric_relabeling)"),
        );
        let listed = value("count(count by (slurm_node) (slurm_node:jobwatt_state:info))");
        listed == nodes as f64 && answering > 0.9
    }
}

fn follow_the_clock(
    cluster: &mut ScrapedCluster,
    store: &mut FleetStore,
    end: u64,
) -> Option<Vec<RuleTime>> {
    let mut write_next = |store: &FleetStore| {
        let next = cluster.now() + SAMPLE_SECONDS;
        let scrapes = cluster.scrape_until(next);
        sleep_until(next);
        scrapes.send_to(&store.api);
        next
    };
    let mut written = write_next(store);
    while written < end && written + SAMPLE_SECONDS <= unix_now() {
        written = write_next(store);
    }
    if written == end {
        return None;
    }
    let evaluator = store.start_rules();
    let (began, cpu_before) = (Instant::now(), store.cpu_seconds());
    let mut evaluations = ObservedEvaluations::default();
    while written < end {
        written = write_next(store);
        evaluations.observe(&evaluator);
    }
    let cpus = (store.cpu_seconds() - cpu_before) / began.elapsed().as_secs_f64();
    println!(
        "\nFor {:.0?} of remote writes and rules in real time, the store used {cpus:.2} of a CPU.",
        began.elapsed()
    );
    store.stop_rules();
    evaluations.medians()
}

fn sleep_until(unix_second: u64) {
    sleep(Duration::from_secs(unix_second.saturating_sub(unix_now())));
}
