//! A simulated cluster under the scrape jobs of `deploy/prometheus.yml`.

use std::collections::BTreeMap;

use jobwatt::internals::cluster::{SimCluster, TrueJob};
use jobwatt::internals::targets::{self, TargetAddress};
use jobwatt::internals::{ClusterSnapshot, Micros, UnixMicros};
use regex_lite::Regex;
use serde_json::Value;

use super::super::project_file;
use super::super::prometheus::Labels;
use super::super::remote_write::RemoteWrite;
use super::super::shipped::{json_items, json_str, yaml};
use super::target::{PlayedTarget, ScrapeJob};
use super::{HistoryPlan, millis};

/// A scrape job that finds its nodes at `/targets` or `/targets/off`.
struct DiscoveredNodes {
    job: ScrapeJob,
    powered_down: bool,
    refresh_seconds: u64,
    /// Every node that has ever been listed, by name.
    targets: BTreeMap<String, PlayedTarget>,
}

pub struct ScrapedCluster {
    simulation: SimCluster,
    start: u64,
    sample_seconds: u64,
    cluster_name: Option<String>,
    cluster_role: (ScrapeJob, PlayedTarget),
    node_jobs: [DiscoveredNodes; 2],
    pub ended_jobs: Vec<TrueJob>,
}

impl ScrapedCluster {
    pub fn new(plan: &HistoryPlan) -> Self {
        let shipped = yaml(&project_file("deploy/prometheus.yml"));
        let settings = |name: &str| {
            let mut jobs = json_items(&shipped["scrape_configs"]);
            jobs.find(|job| job["job_name"] == name).expect(name)
        };
        let job = |name: &'static str| ScrapeJob {
            name,
            interval: millis(&settings(name)["scrape_interval"])
                .or(millis(&shipped["global"]["scrape_interval"]))
                .unwrap(),
            kept_metrics: json_items(&settings(name)["metric_relabel_configs"])
                .find(|rule| rule["action"] == "keep")
                .map(|rule| Regex::new(&format!("^({})$", json_str(&rule["regex"]))).unwrap()),
            cluster_name: plan.cluster_name.clone(),
        };
        let discovered = |name, powered_down| {
            let refresh = millis(&settings(name)["http_sd_configs"][0]["refresh_interval"]);
            DiscoveredNodes {
                job: job(name),
                powered_down,
                refresh_seconds: refresh.unwrap() as u64 / 1_000,
                targets: BTreeMap::new(),
            }
        };
        let role_job = job("jobwatt-cluster");
        let address = &settings(role_job.name)["static_configs"][0]["targets"][0];
        let labels = Labels::from([("instance".into(), json_str(address).into())]);
        let role = PlayedTarget::new(&role_job, labels, plan.start as i64 * 1_000);
        // `--sample.interval` has these effects on a node's accounting.
        let mut config = plan.cluster.clone();
        let ledger = &mut config.ledger_config;
        ledger.interval = Micros::from_secs(plan.sample_seconds);
        ledger.window = ledger.window.max(ledger.interval);
        Self {
            // Real start times have a fraction of a second, which VictoriaMetrics rounds.
            simulation: SimCluster::new(
                config,
                UnixMicros::from_secs(plan.start) - UnixMicros(123_457),
            ),
            start: plan.start,
            sample_seconds: plan.sample_seconds,
            cluster_name: plan.cluster_name.clone(),
            cluster_role: (role_job, role),
            node_jobs: [
                discovered("jobwatt", false),
                discovered("jobwatt-off", true),
            ],
            ended_jobs: Vec::new(),
        }
    }

    /// The Unix time up to which the cluster has been scraped.
    pub fn now(&self) -> u64 {
        self.start + self.simulation.second
    }

    /// Returns the samples from [`Self::now`] until just before `end`, which must be a whole number
    /// of the nodes' samples later.
    pub fn scrape_until(&mut self, end: u64) -> RemoteWrite {
        assert!((end - self.now()).is_multiple_of(self.sample_seconds));
        while self.now() < end {
            // The exporters serve nothing until their first sample.
            if self.simulation.second > 0 {
                self.scrape_until_next_sample();
            }
            for second in 1..=self.sample_seconds {
                (self.simulation).advance_one_second(second == self.sample_seconds);
                (self.ended_jobs).extend_from_slice(self.simulation.just_ended());
            }
        }
        let nodes = (self.node_jobs.iter_mut()).flat_map(|nodes| nodes.targets.values_mut());
        let targets = nodes.chain([&mut self.cluster_role.1]);
        RemoteWrite::of(targets.flat_map(PlayedTarget::take_samples))
    }

    fn scrape_until_next_sample(&mut self) {
        let now = self.now() as i64 * 1_000;
        let times = now..now + self.sample_seconds as i64 * 1_000;
        let poll = self.simulation.poll();
        let (job, role) = &mut self.cluster_role;
        role.scrape_during(&times, job, Some(&poll));
        for nodes in &mut self.node_jobs {
            let since_first_poll = self.simulation.second - self.sample_seconds;
            if since_first_poll % nodes.refresh_seconds < self.sample_seconds {
                nodes.refresh(&poll, self.cluster_name.as_deref(), now);
            }
        }
        for (name, snapshot) in self.simulation.nodes() {
            for DiscoveredNodes { job, targets, .. } in &mut self.node_jobs {
                if let Some(target) = targets.get_mut(name) {
                    target.scrape_during(&times, job, snapshot.as_ref());
                }
            }
        }
    }
}

impl DiscoveredNodes {
    fn refresh(&mut self, poll: &ClusterSnapshot, cluster_name: Option<&str>, now: i64) {
        // The address does not become a label, so any port will do.
        let (listing, address) = (poll.listing.as_ref().unwrap(), TargetAddress::NodeAtPort(0));
        let list = targets::list(listing, self.powered_down, address, cluster_name);
        (self.targets.values_mut()).for_each(|target| target.is_listed = false);
        for mut group in serde_json::from_slice::<Vec<Value>>(&list).unwrap() {
            let labels: Labels = serde_json::from_value(group["labels"].take()).unwrap();
            let target = self.targets.entry(labels["slurm_node"].clone());
            let target = target.or_insert_with(|| PlayedTarget::new(&self.job, labels, now));
            target.is_listed = true;
        }
    }
}
