//! Simulates 75 minutes of a cluster of two nodes from a seed. It stores what the exporters would
//! have published, and returns what the jobs really used.
//!
//! The seed chooses which kinds of [`Event`] disturb the nodes and the store. A *run* is one start
//! of a job. Times are in seconds after the backfill's origin, and a node is named by its index.

use std::collections::BTreeMap;

use fastrand::Rng;
use jobwatt::internals::*;

use super::backfill::{Backfill, MINUTE};
use super::simulated_exporters::{
    self, ClusterRole, change_jobs, exact_hardware, metrics_without, scrape_node,
    series_and_values, with_target_labels,
};

/// All jobs run between 0 and this time.
pub const LENGTH: i64 = 75 * MINUTE;
/// The time that is simulated before the first job. Nothing is disturbed for as long before the
/// end.
const MARGIN: i64 = 4 * MINUTE;
const SAMPLE_SECONDS: i64 = 10;
const SCRAPE_SECONDS: i64 = 30;
const NODES: usize = 2;
const CPUS: u32 = 4;
pub const ACCOUNTS: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// An exporter restarts, and restores its saved state.
    ExporterRestarts,
    /// An idle node is powered down, long after its last job, and woken again.
    PowerCycles,
    Requeues,
    ReusedIds,
    /// The store holds a scrape that is 70 s old.
    StaleScrapes,
    /// For five minutes at a time, the store holds scrapes that are 40 s old.
    LaggingReplicas,
    /// The store takes a little off some values.
    Rounding,
    /// An exporter restarts without its saved state.
    LostState,
    Crashes,
    ScrapeGaps,
    /// The store's energy counters go back by four minutes' energy, and never make up for it.
    Decreases,
}

impl Event {
    /// These lose no information, so every figure can still be known.
    const HARMLESS: [Self; 7] = [
        Self::ExporterRestarts,
        Self::PowerCycles,
        Self::Requeues,
        Self::ReusedIds,
        Self::StaleScrapes,
        Self::LaggingReplicas,
        Self::Rounding,
    ];
    const HARMFUL: [Self; 4] = [
        Self::LostState,
        Self::Crashes,
        Self::ScrapeGaps,
        Self::Decreases,
    ];
}

#[derive(Clone, Debug, Default)]
pub struct JobTruth {
    pub joules: f64,
    pub cpu_seconds: f64,
    /// By the nodes' records, which are whole only in a harmless history.
    pub waste_joules: f64,
    pub runs: usize,
    pub has_reused_id: bool,
}

#[derive(Debug, Default)]
pub struct HistoryTruth {
    pub events: Vec<Event>,
    /// Whether none of the events loses information.
    pub is_harmless: bool,
    /// Whether only the series of release 0.1.0 are stored.
    pub is_of_first_release: bool,
    pub joules_by_account: BTreeMap<String, f64>,
    /// The latest job that had each id.
    pub jobs: BTreeMap<u32, JobTruth>,
}

impl HistoryTruth {
    fn add_waste(&mut self, ended: Vec<EndedUsage>) {
        for run in ended.iter().filter(|ended| ended.step.is_none()) {
            let job = self.jobs.get_mut(&run.job.unwrap().0).unwrap();
            job.waste_joules += run.usage.cpu_waste.unwrap_or_default().joules();
        }
    }
}

/// Each series, with its labels, and its value.
type Scrape = Vec<(String, f64)>;

struct Node {
    /// `None` while the node is off.
    machine: Option<SimNode>,
    ledger: Ledger,
    process_start: i64,
    job_on_cpu: [Option<JobId>; CPUS as usize],
    last_job_ended_at: i64,
    boots_at: i64,
    /// Whether Slurm has powered the node down, as opposed to a crash.
    is_asleep: bool,
    /// Whether the latest boot followed such a sleep.
    was_woken: bool,
    /// What the exporter would have served after each sample, so that the store can lag.
    served: Vec<Option<Scrape>>,
    unscraped_until: i64,
    /// What the store takes off each series of energy, after [`Event::Decreases`].
    lost_joules: BTreeMap<String, f64>,
    decreased_at: i64,
}

struct Job {
    /// The job as Slurm lists it.
    listed: SlurmJob,
    node_indices: Vec<usize>,
    /// A running job's end, or a waiting job's earliest start.
    due_at: i64,
}

struct Cluster<'a> {
    name: String,
    backfill: &'a mut Backfill,
    random: Rng,
    now: i64,
    nodes: Vec<Node>,
    running: Vec<Job>,
    waiting: Vec<Job>,
    cluster_role: ClusterRole,
    /// The ids that can be used again, each with the time at which its job ended.
    free_ids: Vec<(JobId, i64)>,
    metrics: MetricSelection,
    truth: HistoryTruth,
}

fn ledger(state: LedgerState) -> Ledger {
    simulated_exporters::ledger(SAMPLE_SECONDS as u64, state)
}

fn parse(scrape: &str) -> Scrape {
    let values = series_and_values(scrape);
    values
        .map(|(series, value)| (series.into(), value.parse().unwrap()))
        .collect()
}

/// The history is stored as a cluster whose name is the seed. Even seeds give harmless histories,
/// and every other pair of seeds has only the series of release 0.1.0.
pub fn simulate(seed: u64, backfill: &mut Backfill) -> HistoryTruth {
    let mut random = Rng::with_seed(seed);
    let is_harmless = seed.is_multiple_of(2);
    let is_of_first_release = seed / 2 % 2 == 1;
    let mut events = Vec::from_iter(Event::HARMLESS.into_iter().filter(|_| random.u8(..3) > 0));
    if !is_harmless {
        events.push(Event::HARMFUL[seed as usize / 4 % 4]);
        events.extend(Event::HARMFUL.into_iter().filter(|_| random.u8(..6) == 0));
    }
    let node = |_| Node {
        machine: None,
        ledger: ledger(LedgerState::default()),
        process_start: 0,
        job_on_cpu: Default::default(),
        last_job_ended_at: 0,
        boots_at: i64::MIN,
        is_asleep: false,
        was_woken: false,
        served: Vec::new(),
        unscraped_until: i64::MIN,
        lost_joules: BTreeMap::new(),
        decreased_at: -LENGTH,
    };
    let mut cluster = Cluster {
        name: seed.to_string(),
        backfill,
        random,
        now: -MARGIN,
        nodes: (0..NODES).map(node).collect(),
        running: Vec::new(),
        waiting: Vec::new(),
        cluster_role: ClusterRole::default(),
        free_ids: Vec::new(),
        metrics: stored_metrics(is_of_first_release),
        truth: HistoryTruth {
            events,
            is_harmless,
            is_of_first_release,
            ..HistoryTruth::default()
        },
    };
    while cluster.now < LENGTH + 3 * MARGIN {
        cluster.advance();
    }
    cluster.truth
}

impl Node {
    fn change<T>(&mut self, change: impl FnOnce(&mut SimNode) -> T) -> T {
        change_jobs(self.machine.as_mut().unwrap(), &mut self.ledger, change)
    }

    fn free_cpus(&self) -> Vec<u32> {
        let is_free =
            |&cpu: &u32| self.machine.is_some() && self.job_on_cpu[cpu as usize].is_none();
        (0..CPUS).filter(is_free).collect()
    }
}

impl Cluster<'_> {
    fn unix(&self, time: i64) -> UnixMicros {
        UnixMicros::from_secs((self.backfill.origin + time) as u64)
    }

    /// Whether the event happens now. It does so about `times` in a history that has it at all.
    fn happens(&mut self, event: Event, times: i64) -> bool {
        let is_in_time = (0..LENGTH - MARGIN).contains(&self.now);
        self.truth.events.contains(&event)
            && is_in_time
            && self.random.i64(0..LENGTH / SAMPLE_SECONDS) < times
    }

    /// Lets one sample interval pass, stores any scrapes, and then changes nodes and jobs.
    fn advance(&mut self) {
        self.now += SAMPLE_SECONDS;
        let (now, wall) = (self.now, self.unix(self.now));
        for node in &mut self.nodes {
            if let Some(machine) = &mut node.machine {
                machine.advance(Micros::from_secs(SAMPLE_SECONDS as u64));
            } else if now >= node.boots_at {
                let hardware = Hardware {
                    system_load: 0.0,
                    ..exact_hardware(CPUS)
                };
                (node.machine, node.ledger) = (
                    Some(SimNode::boot(hardware, wall)),
                    ledger(LedgerState::default()),
                );
                (node.process_start, node.was_woken) = (now, std::mem::take(&mut node.is_asleep));
                node.lost_joules.clear();
            }
            if let Some(machine) = &mut node.machine {
                self.truth
                    .add_waste(node.ledger.add_sample(&machine.sample()).ended);
            }
        }
        for index in 0..NODES {
            self.store_node(index);
        }
        if now % SCRAPE_SECONDS == 0 {
            self.store_cluster_role();
        }
        for index in 0..NODES {
            self.disturb(index);
        }
        for job in Vec::from_iter(self.running.extract_if(.., |job| job.due_at <= now)) {
            let is_requeued =
                self.truth.events.contains(&Event::Requeues) && self.random.u8(..3) == 0;
            self.end(job, is_requeued);
        }
        self.schedule();
    }

    /// Lets at most one event happen to a node.
    fn disturb(&mut self, index: usize) {
        let now = self.now;
        if self.nodes[index].machine.is_none() {
            return;
        }
        if self.happens(Event::ExporterRestarts, 2) {
            let saved = rmp_serde::to_vec(self.nodes[index].ledger.state()).unwrap();
            self.nodes[index].ledger = ledger(rmp_serde::from_slice(&saved).unwrap());
            self.nodes[index].process_start = now;
        } else if self.happens(Event::LostState, 1) {
            let node = &mut self.nodes[index];
            (node.ledger, node.process_start) = (ledger(LedgerState::default()), now);
            node.lost_joules.clear();
        } else if self.happens(Event::Crashes, 1) {
            let is_here = |job: &mut Job| job.node_indices.contains(&index);
            for job in Vec::from_iter(self.running.extract_if(.., is_here)) {
                self.end(job, true);
            }
            (self.nodes[index].machine, self.nodes[index].boots_at) =
                (None, now + self.random.i64(60..400));
        } else if self.happens(Event::ScrapeGaps, 2) && now > self.nodes[index].decreased_at + 150 {
            self.nodes[index].unscraped_until = now + self.random.i64(60..700);
        } else if self.happens(Event::Decreases, 1) && now > self.nodes[index].unscraped_until + 150
        {
            // A decrease is kept away from gaps. In a gap it would leave no trace for anyone to
            // find.
            let node = &mut self.nodes[index];
            node.decreased_at = now;
            let (latest, earlier) = (node.served.last(), node.served.iter().nth_back(24));
            if let (Some(Some(latest)), Some(Some(earlier))) = (latest, earlier) {
                for (series, value) in earlier {
                    if !series.contains("energy_joules_total") {
                        continue;
                    }
                    if let Some((_, reached)) = latest.iter().find(|(other, _)| other == series) {
                        *node.lost_joules.entry(series.clone()).or_default() +=
                            (reached - value).max(0.0);
                    }
                }
            }
        } else if self.happens(Event::PowerCycles, 60) {
            let node = &mut self.nodes[index];
            if node.free_cpus().len() == CPUS as usize
                && now > node.last_job_ended_at.max(node.boots_at) + 150
            {
                (node.machine, node.is_asleep, node.boots_at) =
                    (None, true, now + self.random.i64(60..500));
            }
        }
        // An exporter takes a sample as it starts.
        let node = &mut self.nodes[index];
        if let Some(machine) = node.machine.as_mut().filter(|_| node.process_start == now) {
            self.truth
                .add_waste(node.ledger.add_sample(&machine.sample()).ended);
        }
    }

    fn end(&mut self, mut job: Job, is_requeued: bool) {
        let (id, now) = (job.listed.id, self.now);
        for &index in &job.node_indices {
            let node = &mut self.nodes[index];
            let used = node.change(|machine| machine.end_job(id)).unwrap();
            node.job_on_cpu = node.job_on_cpu.map(|job| job.filter(|&job| job != id));
            node.last_job_ended_at = now;
            let truth = self.truth.jobs.get_mut(&id.0).unwrap();
            truth.joules += used.joules;
            truth.cpu_seconds += used.cpu.total.seconds();
            *self
                .truth
                .joules_by_account
                .entry(job.listed.account.clone())
                .or_default() += used.joules;
        }
        job.listed.end = Some(self.unix(now));
        self.cluster_role.ended.push(job.listed.clone());
        if is_requeued {
            // The first release cannot tell two runs apart unless a scrape falls between them.
            let shortest = if self.truth.is_of_first_release {
                100
            } else {
                SAMPLE_SECONDS
            };
            job.due_at = now + [shortest, 200, 600][self.random.usize(..3)];
            job.listed.account = ACCOUNTS[self.random.usize(..3)].into();
            self.waiting.push(job);
        } else {
            self.free_ids.push((id, now));
        }
    }

    /// Starts a waiting job, or now and then a new one, if enough nodes have room.
    fn schedule(&mut self) {
        let (now, length) = (self.now, self.random.i64(7..120) * SAMPLE_SECONDS);
        if now < 0 || now + length > LENGTH {
            return;
        }
        let ready = self.waiting.iter().position(|job| job.due_at <= now);
        let (nodes, cpus) = (self.random.usize(1..=NODES), self.random.usize(1..=2));
        let mut node_indices =
            Vec::from_iter((0..NODES).filter(|&index| self.nodes[index].free_cpus().len() >= cpus));
        self.random.shuffle(&mut node_indices);
        if node_indices.len() < nodes || ready.is_none() && self.random.u8(..50) > 0 {
            return;
        }
        let listed = match ready {
            Some(index) => self.waiting.remove(index).listed,
            None => self.new_job(),
        };
        let (id, busy) = (listed.id, 0.5 + self.random.f64() / 2.0);
        for &index in &node_indices[..nodes] {
            let node = &mut self.nodes[index];
            let cpus = CpuSet::from_iter(node.free_cpus().into_iter().take(cpus));
            cpus.iter()
                .for_each(|cpu| node.job_on_cpu[cpu as usize] = Some(id));
            node.change(|machine| {
                machine.start_job(id, &cpus);
                let clock = NOMINAL_CLOCK;
                machine.start_step(id, StepId::Batch, StepLoad { cpus, busy, clock });
            });
        }
        self.truth.jobs.get_mut(&id.0).unwrap().runs += 1;
        self.cluster_role.ended.retain(|ended| ended.id != id);
        self.running.push(Job {
            listed: SlurmJob {
                nodes: Some(nodes as u32),
                cpus: Some((nodes * cpus) as u32),
                start: Some(self.unix(now)),
                end: None,
                ..listed
            },
            node_indices: node_indices[..nodes].into(),
            due_at: now + length,
        });
    }

    fn new_job(&mut self) -> SlurmJob {
        let reuses = self.truth.events.contains(&Event::ReusedIds) && self.random.bool();
        let free = self
            .free_ids
            .iter()
            .position(|&(_, ended_at)| reuses && ended_at + 150 < self.now);
        let id = free.map_or(JobId(self.truth.jobs.len() as u32 + 1), |index| {
            self.free_ids.remove(index).0
        });
        let truth = JobTruth {
            has_reused_id: free.is_some(),
            ..JobTruth::default()
        };
        self.truth.jobs.insert(id.0, truth);
        SlurmJob {
            user: format!("user{}", self.now),
            account: ACCOUNTS[self.random.usize(..3)].into(),
            ..SlurmJob::new(id)
        }
    }

    fn store(&mut self, target: &str, scrape: Scrape) {
        let is_rounded = self.truth.events.contains(&Event::Rounding);
        let labels = format!("cluster=\"{}\",instance=\"{target}\"", self.name);
        for (series, value) in scrape {
            let series = with_target_labels(&series, &labels);
            let is_noisy = is_rounded && value.fract() != 0.0 && self.random.bool();
            (self.backfill).put(
                series,
                self.now,
                value * if is_noisy { 1.0 - 1e-12 } else { 1.0 },
            );
        }
    }

    fn store_node(&mut self, index: usize) {
        let (node, name) = (&self.nodes[index], format!("n{index}"));
        let served = node.machine.as_ref().map(|_| {
            let mut scrape = parse(&scrape_node(&name, &node.ledger, &self.metrics));
            let started = self.unix(node.process_start).seconds();
            scrape.push(("process_start_time_seconds".into(), started));
            for (series, value) in &mut scrape {
                *value = (*value - node.lost_joules.get(series).unwrap_or(&0.0)).max(0.0);
            }
            scrape
        });
        self.nodes[index].served.push(served);
        if self.now % SCRAPE_SECONDS != 0 || self.now < self.nodes[index].unscraped_until {
            return;
        }
        let is_behind =
            self.truth.events.contains(&Event::LaggingReplicas) && self.now / 300 % 2 == 1;
        let samples_behind = match self.happens(Event::StaleScrapes, 30) {
            true => 7,
            false => 4 * usize::from(is_behind),
        };
        if let Some(Some(scrape)) = self.nodes[index]
            .served
            .iter()
            .nth_back(samples_behind)
            .cloned()
        {
            self.store(&name, scrape);
        }
    }

    fn store_cluster_role(&mut self) {
        let nodes = self.nodes.iter().enumerate().map(|(index, node)| {
            let mut listed = SlurmNode {
                name: format!("n{index}"),
                ..SlurmNode::default()
            };
            // A node is powering up until it has been scraped.
            if node.is_asleep || node.was_woken && self.now < node.boots_at + 150 {
                listed.state.set(flag::POWERING_UP);
            }
            listed
        });
        let running = self.running.iter().map(|job| job.listed.clone());
        let now = self.unix(self.now);
        let scrape = self.cluster_role.scrape(nodes, running, now, &self.metrics);
        self.store("head", parse(&scrape));
    }
}

fn stored_metrics(is_of_first_release: bool) -> MetricSelection {
    let mut excluded = vec![
        "node_cpu_*",
        "slurm_node_state",
        "step_power*",
        "slurm_poll*",
        "slurm_unreadable*",
    ];
    if is_of_first_release {
        excluded.extend([
            "node_accounting_*",
            "job_elapsed_*",
            "job_allocated_*",
            "job_estimated_*",
            "job_unmeasured_*",
            "job_run_*",
            "job_earlier_*",
            "slurm_job_end_*",
        ]);
    }
    metrics_without(&excluded)
}
