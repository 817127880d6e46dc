//! A seeded history of a small cluster, as a store would hold it, and its truth. The ledger, the
//! cluster role's memory and the scrapes are the product's own.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use jobwatt::internals::history::History;
use jobwatt::internals::*;

use super::backfill::{Backfill, MINUTE};

/// The jobs all run within this time.
pub const LENGTH: i64 = 75 * MINUTE;
const MARGIN: i64 = 4 * MINUTE;
const TICK: i64 = 10;
const SCRAPE: i64 = 30;
const NODES: usize = 2;
const CPUS: u32 = 4;
pub const ACCOUNTS: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Restarts,
    /// An idle node, long after its last job.
    PowerCycles,
    Requeues,
    ReusedIds,
    StaleScrapes,
    Replicas,
    Rounding,
    LostState,
    Crashes,
    Gaps,
    Dips,
}

impl Event {
    /// These leave every figure to be known.
    const HARMLESS: [Self; 7] = [
        Self::Restarts,
        Self::PowerCycles,
        Self::Requeues,
        Self::ReusedIds,
        Self::StaleScrapes,
        Self::Replicas,
        Self::Rounding,
    ];
    const HARMFUL: [Self; 4] = [Self::LostState, Self::Crashes, Self::Gaps, Self::Dips];
}

#[derive(Clone, Debug, Default)]
pub struct JobTruth {
    pub joules: f64,
    pub cpu_seconds: f64,
    pub runs: usize,
    pub has_reused_id: bool,
}

#[derive(Debug, Default)]
pub struct Truths {
    pub events: Vec<Event>,
    pub is_harmless: bool,
    /// Whether only the series of release 0.1.0 are stored.
    pub is_of_first_release: bool,
    pub by_account: BTreeMap<String, f64>,
    /// The latest job that had each id.
    pub jobs: BTreeMap<u32, JobTruth>,
}

type Scrape = Vec<(String, f64)>;

struct Node {
    machine: Option<SimNode>,
    ledger: Ledger,
    process_start: i64,
    holders: [Option<JobId>; CPUS as usize],
    left_at: i64,
    up_at: i64,
    is_asleep: bool,
    was_woken: bool,
    /// At each tick, for a store that lags.
    served: Vec<Option<Scrape>>,
    unscraped_until: i64,
    /// What the store takes off its energy counters.
    dip: BTreeMap<String, f64>,
    dipped_at: i64,
}

struct Job {
    listed: SlurmJob,
    places: Vec<usize>,
    /// Its end, or for one that waits its earliest start.
    due: i64,
}

struct Cluster<'a> {
    name: String,
    backfill: &'a mut Backfill,
    random: Rng,
    now: i64,
    nodes: Vec<Node>,
    running: Vec<Job>,
    waiting: Vec<Job>,
    ended: Vec<SlurmJob>,
    /// With when each ended.
    free_ids: Vec<(JobId, i64)>,
    listing: Option<Arc<Listing>>,
    truths: Truths,
}

fn ledger(books: Books) -> Ledger {
    let config = Config {
        interval: Micros::from_secs(TICK as u64),
        window: Micros::from_secs(TICK as u64),
        idle_power: [42, 6].map(|watts| Some(Microwatts::from_watts(watts))),
        ..Config::default()
    };
    Ledger::new(config, books)
}

/// Every other history is harmless, and every other pair is of the first release.
pub fn simulate(seed: u64, backfill: &mut Backfill) -> Truths {
    let mut random = Rng::with_seed(seed);
    let is_harmless = seed.is_multiple_of(2);
    let mut events = Vec::from_iter(Event::HARMLESS.into_iter().filter(|_| random.u8(..3) > 0));
    if !is_harmless {
        events.push(Event::HARMFUL[seed as usize / 4 % 4]);
        events.extend(Event::HARMFUL.into_iter().filter(|_| random.u8(..6) == 0));
    }
    let node = |_| Node {
        machine: None,
        ledger: ledger(Books::default()),
        process_start: 0,
        holders: Default::default(),
        left_at: 0,
        up_at: i64::MIN,
        is_asleep: false,
        was_woken: false,
        served: Vec::new(),
        unscraped_until: i64::MIN,
        dip: BTreeMap::new(),
        dipped_at: -LENGTH,
    };
    let mut cluster = Cluster {
        name: seed.to_string(),
        backfill,
        random,
        now: -MARGIN,
        nodes: (0..NODES).map(node).collect(),
        running: Vec::new(),
        waiting: Vec::new(),
        ended: Vec::new(),
        free_ids: Vec::new(),
        listing: None,
        truths: Truths {
            events,
            is_harmless,
            is_of_first_release: seed / 2 % 2 == 1,
            ..Truths::default()
        },
    };
    while cluster.now < LENGTH + 3 * MARGIN {
        cluster.tick();
    }
    cluster.truths
}

impl Node {
    fn change<T>(&mut self, change: impl FnOnce(&mut SimNode) -> T) -> T {
        let machine = self.machine.as_mut().unwrap();
        let outcome = change(machine);
        let (at, roots) = (machine.now, machine.roots());
        self.ledger.observe(&Look { at, roots });
        outcome
    }

    fn free_cpus(&self) -> Vec<u32> {
        let is_free = |&cpu: &u32| self.machine.is_some() && self.holders[cpu as usize].is_none();
        (0..CPUS).filter(is_free).collect()
    }
}

impl Cluster<'_> {
    fn unix(&self, time: i64) -> UnixMicros {
        UnixMicros::from_secs((self.backfill.origin + time) as u64)
    }

    /// About so many times in a history, if it has that event at all.
    fn happens(&mut self, event: Event, times: i64) -> bool {
        let is_in_time = (0..LENGTH - MARGIN).contains(&self.now);
        self.truths.events.contains(&event)
            && is_in_time
            && self.random.i64(0..LENGTH / TICK) < times
    }

    fn tick(&mut self) {
        self.now += TICK;
        let (now, wall) = (self.now, self.unix(self.now));
        for node in &mut self.nodes {
            if let Some(machine) = &mut node.machine {
                machine.advance(Micros::from_secs(TICK as u64));
            } else if now >= node.up_at {
                let hardware = Hardware {
                    sockets: 1,
                    cpus_per_socket: CPUS,
                    busy_watts: [50.0, 5.0],
                    system_load: 0.0,
                    ..Hardware::default()
                };
                (node.machine, node.ledger) = (
                    Some(SimNode::boot(hardware, wall)),
                    ledger(Books::default()),
                );
                (node.process_start, node.was_woken) = (now, std::mem::take(&mut node.is_asleep));
                node.dip.clear();
            }
            if let Some(machine) = &mut node.machine {
                node.ledger.account(&machine.sample());
            }
        }
        for place in 0..NODES {
            self.store_node(place);
        }
        if now % SCRAPE == 0 {
            self.store_controller();
        }
        for place in 0..NODES {
            self.disturb(place);
        }
        for job in Vec::from_iter(self.running.extract_if(.., |job| job.due <= now)) {
            let comes_back =
                self.truths.events.contains(&Event::Requeues) && self.random.u8(..3) == 0;
            self.end(job, comes_back);
        }
        self.schedule();
    }

    fn disturb(&mut self, place: usize) {
        let now = self.now;
        if self.nodes[place].machine.is_none() {
            return;
        }
        if self.happens(Event::Restarts, 2) {
            let saved = rmp_serde::to_vec(self.nodes[place].ledger.books()).unwrap();
            self.nodes[place].ledger = ledger(rmp_serde::from_slice(&saved).unwrap());
            self.nodes[place].process_start = now;
        } else if self.happens(Event::LostState, 1) {
            let node = &mut self.nodes[place];
            (node.ledger, node.process_start) = (ledger(Books::default()), now);
            node.dip.clear();
        } else if self.happens(Event::Crashes, 1) {
            let is_here = |job: &mut Job| job.places.contains(&place);
            for job in Vec::from_iter(self.running.extract_if(.., is_here)) {
                self.end(job, true);
            }
            (self.nodes[place].machine, self.nodes[place].up_at) =
                (None, now + self.random.i64(60..400));
        } else if self.happens(Event::Gaps, 2) && now > self.nodes[place].dipped_at + 150 {
            self.nodes[place].unscraped_until = now + self.random.i64(60..700);
        } else if self.happens(Event::Dips, 1) && now > self.nodes[place].unscraped_until + 150 {
            // Within a gap it would leave no trace in the store, so that nothing could tell.
            let node = &mut self.nodes[place];
            node.dipped_at = now;
            let (latest, earlier) = (node.served.last(), node.served.iter().nth_back(24));
            if let (Some(Some(latest)), Some(Some(earlier))) = (latest, earlier) {
                for (series, value) in earlier
                    .iter()
                    .filter(|it| it.0.contains("energy_joules_total"))
                {
                    let reached = latest
                        .iter()
                        .find(|it| it.0 == *series)
                        .map_or(*value, |it| it.1);
                    *node.dip.entry(series.clone()).or_default() += (reached - value).max(0.0);
                }
            }
        } else if self.happens(Event::PowerCycles, 60) {
            let node = &mut self.nodes[place];
            if node.free_cpus().len() == CPUS as usize && now > node.left_at.max(node.up_at) + 150 {
                (node.machine, node.is_asleep, node.up_at) =
                    (None, true, now + self.random.i64(60..500));
            }
        }
        // An exporter takes a sample as it starts.
        let node = &mut self.nodes[place];
        if let Some(machine) = node.machine.as_mut().filter(|_| node.process_start == now) {
            node.ledger.account(&machine.sample());
        }
    }

    fn end(&mut self, mut job: Job, comes_back: bool) {
        let (id, now) = (job.listed.id, self.now);
        for &place in &job.places {
            let node = &mut self.nodes[place];
            let used = node.change(|machine| machine.end_job(id)).unwrap();
            node.holders = node
                .holders
                .map(|holder| holder.filter(|&holder| holder != id));
            node.left_at = now;
            let truth = self.truths.jobs.get_mut(&id.0).unwrap();
            truth.joules += used.joules;
            truth.cpu_seconds += used.cpu.total.seconds();
            *self
                .truths
                .by_account
                .entry(job.listed.account.clone())
                .or_default() += used.joules;
        }
        job.listed.end = Some(self.unix(now));
        self.ended.push(job.listed.clone());
        if comes_back {
            // The first release cannot tell two runs apart unless a scrape falls between them.
            let shortest = if self.truths.is_of_first_release {
                100
            } else {
                TICK
            };
            job.due = now + [shortest, 200, 600][self.random.usize(..3)];
            job.listed.account = ACCOUNTS[self.random.usize(..3)].into();
            self.waiting.push(job);
        } else {
            self.free_ids.push((id, now));
        }
    }

    fn schedule(&mut self) {
        let (now, length) = (self.now, self.random.i64(7..120) * TICK);
        if now < 0 || now + length > LENGTH {
            return;
        }
        let due = self.waiting.iter().position(|job| job.due <= now);
        let (nodes, cpus) = (self.random.usize(1..=NODES), self.random.usize(1..=2));
        let mut places =
            Vec::from_iter((0..NODES).filter(|&it| self.nodes[it].free_cpus().len() >= cpus));
        self.random.shuffle(&mut places);
        if places.len() < nodes || due.is_none() && self.random.u8(..50) > 0 {
            return;
        }
        let listed = match due {
            Some(place) => self.waiting.remove(place).listed,
            None => self.new_job(),
        };
        let (id, busy) = (listed.id, 0.5 + self.random.f64() / 2.0);
        for &place in &places[..nodes] {
            let node = &mut self.nodes[place];
            let cpus = CpuSet::from_iter(node.free_cpus().into_iter().take(cpus));
            cpus.iter()
                .for_each(|cpu| node.holders[cpu as usize] = Some(id));
            node.change(|machine| {
                machine.start_job(id, &cpus);
                let clock = NOMINAL_CLOCK;
                machine.start_step(id, StepId::Batch, Load { cpus, busy, clock });
            });
        }
        self.truths.jobs.get_mut(&id.0).unwrap().runs += 1;
        self.ended.retain(|ended| ended.id != id);
        self.running.push(Job {
            listed: SlurmJob {
                nodes: Some(nodes as u32),
                cpus: Some((nodes * cpus) as u32),
                start: Some(self.unix(now)),
                end: None,
                ..listed
            },
            places: places[..nodes].into(),
            due: now + length,
        });
    }

    fn new_job(&mut self) -> SlurmJob {
        let reuses = self.truths.events.contains(&Event::ReusedIds) && self.random.bool();
        let free = self
            .free_ids
            .iter()
            .position(|free| reuses && free.1 + 150 < self.now);
        let id = free.map_or(JobId(self.truths.jobs.len() as u32 + 1), |it| {
            self.free_ids.remove(it).0
        });
        let truth = JobTruth {
            has_reused_id: free.is_some(),
            ..JobTruth::default()
        };
        self.truths.jobs.insert(id.0, truth);
        SlurmJob {
            user: format!("user{}", self.now),
            account: ACCOUNTS[self.random.usize(..3)].into(),
            ..SlurmJob::new(id)
        }
    }

    fn scrape<S: Subject>(&self, subject: &S) -> Scrape {
        let mut unused = vec![
            "rapl_*_watts",
            "rapl_energy*",
            "node_*_watts",
            "node_cpu_*",
            "*frequency*",
            "source_*",
            "implausible*",
            "limit_*",
            "sample_*",
            "build_info",
            "slurm_node_state",
            "step_power*",
            "slurm_poll*",
            "slurm_unreadable*",
        ];
        if self.truths.is_of_first_release {
            unused.extend([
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
        let unused = Vec::from_iter(unused.into_iter().map(String::from));
        let (selection, mut text) = (Selection::new(&unused, None).unwrap(), Vec::new());
        scrape::write(subject, &selection, &mut text).unwrap();
        let text = String::from_utf8(text).unwrap();
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let lines = lines.map(|line| line.rsplit_once(' ').unwrap());
        lines
            .map(|(series, value)| (series.into(), value.parse().unwrap()))
            .collect()
    }

    fn store(&mut self, target: &str, scrape: Scrape) {
        let is_rounded = self.truths.events.contains(&Event::Rounding);
        for (series, value) in scrape {
            let (name, labels) = series.split_once('{').unwrap_or((&series, "}"));
            let joint = if labels == "}" { "" } else { "," };
            let series = format!(
                "{name}{{cluster=\"{}\",instance=\"{target}\"{joint}{labels}",
                self.name
            );
            let is_noisy = is_rounded && value.fract() != 0.0 && self.random.bool();
            (self.backfill).put(
                series,
                self.now,
                value * if is_noisy { 1.0 - 1e-12 } else { 1.0 },
            );
        }
    }

    fn store_node(&mut self, place: usize) {
        let (node, name) = (&self.nodes[place], format!("n{place}"));
        let served = node.machine.as_ref().map(|_| {
            let mut scrape = self.scrape(&Snapshot {
                node: Arc::new(NodeInfo {
                    name: name.clone(),
                    ..NodeInfo::default()
                }),
                accounts: node.ledger.accounts(),
                sources: Vec::new(),
                limit_hits: Default::default(),
                sample_duration: Micros::ZERO,
                process: None,
                push: None,
                withheld: None,
            });
            let started = self.unix(node.process_start).seconds();
            scrape.push(("process_start_time_seconds".into(), started));
            for (series, value) in &mut scrape {
                *value = (*value - node.dip.get(series).unwrap_or(&0.0)).max(0.0);
            }
            scrape
        });
        self.nodes[place].served.push(served);
        if self.now % SCRAPE != 0 || self.now < self.nodes[place].unscraped_until {
            return;
        }
        let is_behind = self.truths.events.contains(&Event::Replicas) && self.now / 300 % 2 == 1;
        let age = match self.happens(Event::StaleScrapes, 30) {
            true => 7,
            false => 4 * usize::from(is_behind),
        };
        if let Some(Some(scrape)) = self.nodes[place].served.iter().nth_back(age).cloned() {
            self.store(&name, scrape);
        }
    }

    fn store_controller(&mut self) {
        let mut answer = Answer {
            method: "simulated".into(),
            nodes: Entries::default(),
            jobs: Entries::default(),
        };
        for (place, node) in self.nodes.iter().enumerate() {
            let mut listed = SlurmNode {
                name: format!("n{place}"),
                ..SlurmNode::default()
            };
            // A node is powering up until it has been scraped.
            if node.is_asleep || node.was_woken && self.now < node.up_at + 150 {
                listed.state.set(flag::POWERING_UP);
            }
            answer.nodes.read.push(listed);
        }
        let running = self.running.iter().map(|job| job.listed.clone());
        answer.jobs.read.extend(running.chain(self.ended.drain(..)));
        answer.jobs.read.sort_by_key(|job| job.id);
        let history = History {
            linger: Micros::from_secs(300),
            excluded: Vec::new(),
        };
        let listing = history.listing(answer, self.listing.as_deref(), self.unix(self.now));
        self.listing = Some(Arc::new(listing));
        let scrape = self.scrape(&ClusterSnapshot {
            listing: self.listing.clone(),
            ..ClusterSnapshot::default()
        });
        self.store("head", scrape);
    }
}
