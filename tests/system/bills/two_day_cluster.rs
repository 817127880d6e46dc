//! Simulates two days of a cluster of 100 nodes. It fills stores with what the
//! exporters would have published, and returns what the jobs really used.
//!
//! Jobs of six accounts come and go, and some are requeued; each start of a job is a *run*. Idle
//! nodes are powered down, and now and then a node crashes. Times are Unix seconds, and a node is
//! named by its index.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::sync::mpsc;
use std::thread;

use fastrand::Rng;
use jobwatt::internals::*;
use tempfile::NamedTempFile;

use super::simulated_exporters::{
    ClusterRole, change_jobs, exact_hardware, ledger, metrics_without, scrape_node,
    series_and_values, with_target_labels,
};
use super::stores::{LoadedStores, StoreLoader};

pub const DAY: u64 = 86_400;
pub const NODES: usize = 100;
/// The last two have names that could be taken for a row of the report, and for a formula.
pub const ACCOUNTS: [&str; 6] = [
    "physics",
    "chemistry",
    "biology",
    "climate",
    "system",
    "=cmd|\"a,b\"\\",
];
/// This node is stored under two values of `instance`.
pub const NODE_SCRAPED_TWICE: usize = 3;
const SAMPLE_SECONDS: u64 = 20;
const SCRAPE_SECONDS: u64 = 60;
/// The length of one of Prometheus's blocks. Samples are loaded a block at a time.
const BLOCK_SECONDS: u64 = 7_200;
const CPUS: u32 = 4;
const IDLE_SECONDS_BEFORE_SLEEP: u64 = 120;
const REBOOT_SECONDS: u64 = 600;

/// What a job really used.
#[derive(Clone, Debug, Default)]
pub struct JobTruth {
    pub account: &'static str,
    pub array_id: Option<String>,
    /// All that the job had used by the end of the first day, and by the end of the second.
    pub joules_by_end_of_day: [f64; 2],
    /// A run that has not ended has the end `u64::MAX`.
    pub runs: Vec<Range<u64>>,
    pub nodes_of_runs: Vec<Vec<usize>>,
    /// Whether a node crashed under the job.
    pub lost_a_node: bool,
}

#[derive(Default)]
pub struct ClusterTruth {
    pub jobs: BTreeMap<u32, JobTruth>,
    /// All nodes' energy in the two days.
    pub meter_joules: f64,
    pub reboots: u64,
}

struct Node {
    /// `None` while the node is off.
    machine: Option<SimNode>,
    ledger: Ledger,
    job_on_cpu: [Option<u32>; CPUS as usize],
    last_job_ended_at: u64,
    boots_at: u64,
    /// Whether Slurm has powered the node down, as opposed to a crash.
    is_asleep: bool,
}

struct Job {
    /// The job as Slurm lists it.
    listed: SlurmJob,
    run_seconds: u64,
    /// A running job's end, or a waiting job's earliest start.
    due_at: u64,
    will_be_requeued: bool,
}

struct Cluster {
    start: u64,
    now: u64,
    random: Rng,
    nodes: Vec<Node>,
    running: Vec<Job>,
    waiting: VecDeque<Job>,
    cluster_role: ClusterRole,
    truth: ClusterTruth,
}

pub fn node_name(node: usize) -> String {
    format!("node{node:03}")
}

/// Simulates the two days from `start` into the stores. The last node has no exporter, and
/// takes no jobs.
pub fn simulate(start: u64, stores: StoreLoader) -> (LoadedStores, ClusterTruth) {
    let node = |_| Node {
        machine: None,
        ledger: ledger(SAMPLE_SECONDS, LedgerState::default()),
        job_on_cpu: [None; CPUS as usize],
        last_job_ended_at: 0,
        boots_at: 0,
        is_asleep: false,
    };
    let mut cluster = Cluster {
        start,
        now: start - SCRAPE_SECONDS,
        random: Rng::with_seed(9),
        nodes: (1..NODES).map(node).collect(),
        running: Vec::new(),
        waiting: VecDeque::new(),
        cluster_role: ClusterRole::default(),
        truth: ClusterTruth::default(),
    };
    // One block is loaded while the next is simulated.
    let (written, to_load) = mpsc::sync_channel::<NamedTempFile>(0);
    let loader = thread::spawn(move || {
        for text in to_load {
            stores.add(text.path());
        }
        stores.finish()
    });
    while cluster.now < start + 2 * DAY {
        let mut out = BufWriter::new(NamedTempFile::new().unwrap());
        let end = (cluster.now / BLOCK_SECONDS + 1) * BLOCK_SECONDS;
        while cluster.now < end {
            cluster.advance();
            if cluster.now.is_multiple_of(SCRAPE_SECONDS) {
                cluster.scrape(&mut out);
            }
        }
        writeln!(out, "# EOF").unwrap();
        written.send(out.into_inner().unwrap()).unwrap();
    }
    drop(written);
    (loader.join().unwrap(), cluster.truth)
}

impl Node {
    fn change<T>(&mut self, change: impl FnOnce(&mut SimNode) -> T) -> Option<T> {
        Some(change_jobs(
            self.machine.as_mut()?,
            &mut self.ledger,
            change,
        ))
    }

    fn is_idle_at(&self, now: u64) -> bool {
        self.free_cpus() == CPUS as usize
            && now > self.last_job_ended_at + IDLE_SECONDS_BEFORE_SLEEP
    }

    fn free_cpus(&self) -> usize {
        let free = self.job_on_cpu.iter().filter(|job| job.is_none());
        self.machine.as_ref().map_or(0, |_| free.count())
    }
}

impl Cluster {
    /// Lets one sample interval pass, ends the jobs that are due, and tries to start one.
    fn advance(&mut self) {
        self.now += SAMPLE_SECONDS;
        for node in &mut self.nodes {
            if let Some(machine) = &mut node.machine {
                let before = machine.true_energy();
                machine.advance(Micros::from_secs(SAMPLE_SECONDS));
                if self.now > self.start {
                    self.truth.meter_joules += (machine.true_energy() - before).joules();
                }
            } else if self.now >= node.boots_at {
                node.machine = Some(SimNode::boot(
                    exact_hardware(CPUS),
                    UnixMicros::from_secs(self.now),
                ));
                (node.ledger, node.is_asleep) =
                    (ledger(SAMPLE_SECONDS, LedgerState::default()), false);
            }
            node.machine
                .iter_mut()
                .for_each(|machine| _ = node.ledger.add_sample(&machine.sample()));
        }
        if self.now <= self.start {
            return;
        }
        if (self.now - self.start).is_multiple_of(DAY) {
            self.note_midnight();
        }
        let (now, random_node) = (self.now, self.random.usize(..self.nodes.len()));
        for job in Vec::from_iter(self.running.extract_if(.., |job| job.due_at <= now)) {
            let will_be_requeued = job.will_be_requeued;
            self.end(job, will_be_requeued);
        }
        match self.random.u32(..400) {
            _ if self.nodes[random_node].machine.is_none() => {}
            0 => self.crash(random_node),
            1..200 if self.nodes[random_node].is_idle_at(now) => {
                let node = &mut self.nodes[random_node];
                (node.machine, node.is_asleep, node.boots_at) =
                    (None, true, now + self.random.u64(600..20_000));
            }
            _ => {}
        }
        self.submit();
    }

    /// Notes each job's energy so far. A running job's is found by ending it on a copy of each
    /// node.
    fn note_midnight(&mut self) {
        let day = ((self.now - self.start) / DAY - 1) as usize;
        for job in self.truth.jobs.values_mut() {
            job.joules_by_end_of_day[day] = job.joules_by_end_of_day[1];
        }
        for mut machine in self.nodes.iter().filter_map(|node| node.machine.clone()) {
            for id in self.running.iter().map(|job| job.listed.id) {
                let so_far = machine.end_job(id).map_or(0.0, |truth| truth.joules);
                self.truth.jobs.get_mut(&id.0).unwrap().joules_by_end_of_day[day] += so_far;
            }
        }
        // Nothing that follows the last midnight counts.
        if day == 1 {
            self.running.clear();
        }
    }

    fn crash(&mut self, index: usize) {
        let job_on_cpu = self.nodes[index].job_on_cpu;
        for job in Vec::from_iter(
            self.running
                .extract_if(.., |job| job_on_cpu.contains(&Some(job.listed.id.0))),
        ) {
            self.truth
                .jobs
                .get_mut(&job.listed.id.0)
                .unwrap()
                .lost_a_node = true;
            self.end(job, true);
        }
        (self.nodes[index].machine, self.nodes[index].boots_at) = (None, self.now + REBOOT_SECONDS);
        self.truth.reboots += 1;
    }

    fn end(&mut self, mut job: Job, is_requeued: bool) {
        let id = job.listed.id;
        let truth = self.truth.jobs.get_mut(&id.0).unwrap();
        truth.runs.last_mut().unwrap().end = self.now;
        for &index in truth.nodes_of_runs.last().unwrap() {
            let node = &mut self.nodes[index];
            node.last_job_ended_at = self.now;
            truth.joules_by_end_of_day[1] += node
                .change(|machine| machine.end_job(id))
                .flatten()
                .unwrap()
                .joules;
            node.job_on_cpu = node.job_on_cpu.map(|job| job.filter(|&job| job != id.0));
        }
        job.listed.end = Some(UnixMicros::from_secs(self.now));
        self.cluster_role.ended.push(job.listed.clone());
        if is_requeued {
            (job.due_at, job.will_be_requeued) = (self.now + self.random.u64(120..15_000), false);
            self.waiting.push_back(job);
        }
    }

    /// Starts a waiting job or a new one, if enough nodes have room. A requeued job tries the node
    /// that it had before first.
    fn submit(&mut self) {
        let job = match self.waiting.iter().position(|job| job.due_at <= self.now) {
            Some(index) => self.waiting.remove(index).unwrap(),
            None => self.new_job(),
        };
        let (node_count, cpus) = (
            job.listed.nodes.unwrap() as usize,
            (job.listed.cpus.unwrap() / job.listed.nodes.unwrap()) as usize,
        );
        let previous_node = self.truth.jobs[&job.listed.id.0]
            .nodes_of_runs
            .last()
            .map(|nodes| nodes[0]);
        let first = previous_node.unwrap_or(self.random.usize(..self.nodes.len()));
        let indices = (0..self.nodes.len()).map(|index| (first + index) % self.nodes.len());
        let indices = Vec::from_iter(
            indices
                .filter(|&index| self.nodes[index].free_cpus() >= cpus)
                .take(node_count),
        );
        match indices.len() == node_count {
            true => self.start_run(job, indices, cpus),
            false => self.waiting.push_back(Job {
                due_at: self.now + 600,
                ..job
            }),
        }
    }

    fn new_job(&mut self) -> Job {
        let (id, random) = (1_000 + self.truth.jobs.len() as u32, &mut self.random);
        let account = random.usize(..ACCOUNTS.len());
        // The longest run of each account, in seconds. Biology's are all over within two scrapes.
        let longest = [20_000, 5_000, 100, 2_000, 600, 3_000][account];
        let nodes = if account == 0 { random.u32(1..=3) } else { 1 };
        let array = (account == 2).then_some((JobId(id / 100 * 100), id % 100));
        let truth = JobTruth {
            account: ACCOUNTS[account],
            array_id: array.map(|(array, index)| format!("{array}_{index}")),
            ..JobTruth::default()
        };
        self.truth.jobs.insert(id, truth);
        Job {
            listed: SlurmJob {
                user: format!("user{}", id % 9),
                account: ACCOUNTS[account].into(),
                partition: if nodes > 1 { "parallel" } else { "serial" }.into(),
                array,
                nodes: Some(nodes),
                cpus: Some(nodes * random.u32(1..=2)),
                ..SlurmJob::new(JobId(id))
            },
            run_seconds: random.u64(1..=longest / SAMPLE_SECONDS) * SAMPLE_SECONDS,
            due_at: 0,
            will_be_requeued: random.u32(..25) == 0,
        }
    }

    fn start_run(&mut self, mut job: Job, indices: Vec<usize>, cpus_on_each: usize) {
        let (id, busy) = (job.listed.id, 0.5 + self.random.f64() / 2.0);
        for &index in &indices {
            let node = &mut self.nodes[index];
            let free = (0..CPUS).filter(|&cpu| node.job_on_cpu[cpu as usize].is_none());
            let cpus = CpuSet::from_iter(free.take(cpus_on_each));
            for cpu in cpus.iter() {
                node.job_on_cpu[cpu as usize] = Some(id.0);
            }
            node.change(|machine| {
                machine.start_job(id, &cpus);
                machine.start_step(
                    id,
                    StepId::Batch,
                    StepLoad {
                        cpus,
                        busy,
                        clock: NOMINAL_CLOCK,
                    },
                );
            });
        }
        let truth = self.truth.jobs.get_mut(&id.0).unwrap();
        truth.runs.push(self.now..u64::MAX);
        truth.nodes_of_runs.push(indices);
        (job.listed.start, job.listed.end) = (Some(UnixMicros::from_secs(self.now)), None);
        job.due_at = self.now + job.run_seconds;
        self.cluster_role.ended.retain(|ended| ended.id != id);
        self.running.push(job);
    }

    /// Writes a scrape of every exporter, as OpenMetrics text.
    fn scrape(&mut self, out: &mut impl Write) {
        let metrics =
            metrics_without(&["step_*", "node_cpu*", "slurm_node_state", "slurm_job_cpus"]);
        let mut store = |scrape: &str, instance: &str| {
            let labels = format!("instance=\"{instance}\"");
            for (series, value) in series_and_values(scrape) {
                let series = with_target_labels(series, &labels);
                writeln!(out, "{series} {value} {}", self.now).unwrap();
            }
        };
        for (index, node) in self.nodes.iter().enumerate() {
            if node.machine.is_none() {
                continue;
            }
            let name = node_name(index);
            let scrape = scrape_node(&name, &node.ledger, &metrics);
            store(&scrape, &format!("{name}.example.org:10306"));
            if index == NODE_SCRAPED_TWICE {
                store(&scrape, &format!("{name}.example.org:10307"));
            }
        }

        let nodes = (0..NODES).map(|index| {
            let mut node = SlurmNode {
                name: node_name(index),
                ..SlurmNode::default()
            };
            if self.nodes.get(index).is_some_and(|node| node.is_asleep) {
                node.state.set(flag::POWERED_DOWN);
            }
            node
        });
        let running = self.running.iter().map(|job| job.listed.clone());
        let scrape =
            self.cluster_role
                .scrape(nodes, running, UnixMicros::from_secs(self.now), &metrics);
        store(&scrape, "head.example.org:10307");
    }
}
