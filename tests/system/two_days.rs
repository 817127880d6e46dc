//! Two simulated days of a cluster, as its exporters would have published them, and their truth.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::thread;

use fastrand::Rng;
use jobwatt::internals::history::History;
use jobwatt::internals::*;
use tempfile::NamedTempFile;

use super::succeed;

pub const DAY: u64 = 86_400;
pub const NODES: usize = 100;
pub const ACCOUNTS: [&str; 6] = [
    "physics",
    "chemistry",
    "biology",
    "climate",
    "system",
    "=cmd|\"a,b\"\\",
];
/// It is scraped twice, under two names.
pub const DOUBLED: usize = 3;
const TICK: u64 = 20;
const SCRAPE: u64 = 60;
const BLOCK: u64 = 7_200;
const CPUS: u32 = 4;
const IDLE_BEFORE_SLEEP: u64 = 120;
const REBOOT: u64 = 600;

/// What a job really used.
#[derive(Clone, Debug, Default)]
pub struct JobTruth {
    pub account: &'static str,
    pub array_id: Option<String>,
    /// By each of the two midnights after the start.
    pub joules: [f64; 2],
    pub runs: Vec<(u64, u64)>,
    pub nodes: Vec<Vec<usize>>,
    pub lost_a_node: bool,
}

#[derive(Default)]
pub struct Truths {
    pub jobs: BTreeMap<u32, JobTruth>,
    pub meter_joules: f64,
    pub reboots: u64,
}

struct Node {
    machine: Option<SimNode>,
    ledger: Ledger,
    holders: [Option<u32>; CPUS as usize],
    /// When a job last ended on it.
    left_at: u64,
    up_at: u64,
    is_asleep: bool,
}

struct Job {
    listed: SlurmJob,
    length: u64,
    /// Its end, or for one that waits its earliest start.
    due: u64,
    is_requeued: bool,
}

struct Cluster {
    start: u64,
    now: u64,
    random: Rng,
    nodes: Vec<Node>,
    running: Vec<Job>,
    waiting: VecDeque<Job>,
    ended: Vec<SlurmJob>,
    listing: Option<Arc<Listing>>,
    truths: Truths,
}

fn hardware() -> Hardware {
    Hardware {
        sockets: 1,
        cpus_per_socket: CPUS,
        busy_watts: [50.0, 5.0],
        ..Hardware::default()
    }
}

fn ledger() -> Ledger {
    let config = Config {
        interval: Micros::from_secs(TICK),
        window: Micros::from_secs(TICK),
        idle_power: [42, 6].map(|watts| Some(Microwatts::from_watts(watts))),
        ..Config::default()
    };
    Ledger::new(config, Books::default())
}

pub fn name(node: usize) -> String {
    format!("node{node:03}")
}

/// Fills a Prometheus's data folder. The last node has no exporter, and takes no jobs.
pub fn simulate(start: u64, data: &Path) -> Truths {
    let node = |_| Node {
        machine: None,
        ledger: ledger(),
        holders: [None; CPUS as usize],
        left_at: 0,
        up_at: 0,
        is_asleep: false,
    };
    let mut cluster = Cluster {
        start,
        now: start - SCRAPE,
        random: Rng::with_seed(9),
        nodes: (1..NODES).map(node).collect(),
        running: Vec::new(),
        waiting: VecDeque::new(),
        ended: Vec::new(),
        listing: None,
        truths: Truths::default(),
    };
    // One block is loaded while the next is simulated.
    let (written, to_load) = mpsc::sync_channel::<NamedTempFile>(0);
    let data = data.to_owned();
    let loader = thread::spawn(move || {
        for text in to_load {
            let backfill = ["tsdb", "create-blocks-from", "openmetrics"];
            succeed(
                Command::new("promtool")
                    .args(backfill)
                    .args([text.path(), &data]),
            );
        }
    });
    while cluster.now < start + 2 * DAY {
        let mut out = BufWriter::new(NamedTempFile::new().unwrap());
        let end = (cluster.now / BLOCK + 1) * BLOCK;
        while cluster.now < end {
            cluster.tick();
            if cluster.now.is_multiple_of(SCRAPE) {
                cluster.scrape(&mut out);
            }
        }
        writeln!(out, "# EOF").unwrap();
        written.send(out.into_inner().unwrap()).unwrap();
    }
    drop(written);
    loader.join().unwrap();
    cluster.truths
}

impl Node {
    fn change<T>(&mut self, change: impl FnOnce(&mut SimNode) -> T) -> Option<T> {
        let machine = self.machine.as_mut()?;
        let outcome = change(machine);
        let (at, roots) = (machine.now, machine.roots());
        self.ledger.observe(&Look { at, roots });
        Some(outcome)
    }

    fn is_idle_at(&self, now: u64) -> bool {
        self.free_cpus() == CPUS as usize && now > self.left_at + IDLE_BEFORE_SLEEP
    }

    fn free_cpus(&self) -> usize {
        let free = self.holders.iter().filter(|holder| holder.is_none());
        self.machine.as_ref().map_or(0, |_| free.count())
    }
}

impl Cluster {
    fn tick(&mut self) {
        self.now += TICK;
        for node in &mut self.nodes {
            if let Some(machine) = &mut node.machine {
                let before = machine.true_energy();
                machine.advance(Micros::from_secs(TICK));
                if self.now > self.start {
                    self.truths.meter_joules += (machine.true_energy() - before).joules();
                }
            } else if self.now >= node.up_at {
                node.machine = Some(SimNode::boot(hardware(), UnixMicros::from_secs(self.now)));
                (node.ledger, node.is_asleep) = (ledger(), false);
            }
            node.machine
                .iter_mut()
                .for_each(|machine| _ = node.ledger.account(&machine.sample()));
        }
        if self.now <= self.start {
            return;
        }
        if (self.now - self.start).is_multiple_of(DAY) {
            self.note_midnight();
        }
        let (now, unlucky) = (self.now, self.random.usize(..self.nodes.len()));
        for job in Vec::from_iter(self.running.extract_if(.., |job| job.due <= now)) {
            let is_requeued = job.is_requeued;
            self.end(job, is_requeued);
        }
        match self.random.u32(..400) {
            _ if self.nodes[unlucky].machine.is_none() => {}
            0 => self.crash(unlucky),
            1..200 if self.nodes[unlucky].is_idle_at(now) => {
                let node = &mut self.nodes[unlucky];
                (node.machine, node.is_asleep, node.up_at) =
                    (None, true, now + self.random.u64(600..20_000));
            }
            _ => {}
        }
        self.submit();
    }

    fn note_midnight(&mut self) {
        let day = ((self.now - self.start) / DAY - 1) as usize;
        for job in self.truths.jobs.values_mut() {
            job.joules[day] = job.joules[1];
        }
        for mut machine in self.nodes.iter().filter_map(|node| node.machine.clone()) {
            for id in self.running.iter().map(|job| job.listed.id) {
                let so_far = machine.end_job(id).map_or(0.0, |truth| truth.joules);
                self.truths.jobs.get_mut(&id.0).unwrap().joules[day] += so_far;
            }
        }
        // Nothing that follows the last midnight counts.
        if day == 1 {
            self.running.clear();
        }
    }

    fn crash(&mut self, place: usize) {
        let holders = self.nodes[place].holders;
        for job in Vec::from_iter(
            self.running
                .extract_if(.., |job| holders.contains(&Some(job.listed.id.0))),
        ) {
            self.truths
                .jobs
                .get_mut(&job.listed.id.0)
                .unwrap()
                .lost_a_node = true;
            self.end(job, true);
        }
        (self.nodes[place].machine, self.nodes[place].up_at) = (None, self.now + REBOOT);
        self.truths.reboots += 1;
    }

    fn end(&mut self, mut job: Job, comes_back: bool) {
        let id = job.listed.id;
        let truth = self.truths.jobs.get_mut(&id.0).unwrap();
        truth.runs.last_mut().unwrap().1 = self.now;
        for &place in truth.nodes.last().unwrap() {
            let node = &mut self.nodes[place];
            node.left_at = self.now;
            truth.joules[1] += node
                .change(|machine| machine.end_job(id))
                .flatten()
                .unwrap()
                .joules;
            node.holders
                .iter_mut()
                .for_each(|holder| _ = holder.take_if(|holder| *holder == id.0));
        }
        job.listed.end = Some(UnixMicros::from_secs(self.now));
        self.ended.push(job.listed.clone());
        if comes_back {
            (job.due, job.is_requeued) = (self.now + self.random.u64(120..15_000), false);
            self.waiting.push_back(job);
        }
    }

    fn submit(&mut self) {
        let job = match self.waiting.iter().position(|job| job.due <= self.now) {
            Some(place) => self.waiting.remove(place).unwrap(),
            None => self.new_job(),
        };
        let (wanted, cpus) = (
            job.listed.nodes.unwrap() as usize,
            (job.listed.cpus.unwrap() / job.listed.nodes.unwrap()) as usize,
        );
        let earlier = self.truths.jobs[&job.listed.id.0]
            .nodes
            .last()
            .map(|nodes| nodes[0]);
        let first = earlier.unwrap_or(self.random.usize(..self.nodes.len()));
        let places = (0..self.nodes.len()).map(|place| (first + place) % self.nodes.len());
        let places = Vec::from_iter(
            places
                .filter(|&place| self.nodes[place].free_cpus() >= cpus)
                .take(wanted),
        );
        match places.len() == wanted {
            true => self.run(job, places, cpus),
            false => self.waiting.push_back(Job {
                due: self.now + 600,
                ..job
            }),
        }
    }

    fn new_job(&mut self) -> Job {
        let (id, random) = (1_000 + self.truths.jobs.len() as u32, &mut self.random);
        let account = random.usize(..ACCOUNTS.len());
        // Biology's jobs are all over within two scrapes.
        let longest = [20_000, 5_000, 100, 2_000, 600, 3_000][account];
        let nodes = if account == 0 { random.u32(1..=3) } else { 1 };
        let array = (account == 2).then_some((JobId(id / 100 * 100), id % 100));
        let truth = JobTruth {
            account: ACCOUNTS[account],
            array_id: array.map(|(array, index)| format!("{array}_{index}")),
            ..JobTruth::default()
        };
        self.truths.jobs.insert(id, truth);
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
            length: random.u64(1..=longest / TICK) * TICK,
            due: 0,
            is_requeued: random.u32(..25) == 0,
        }
    }

    fn run(&mut self, mut job: Job, places: Vec<usize>, count: usize) {
        let (id, busy) = (job.listed.id, 0.5 + self.random.f64() / 2.0);
        for &place in &places {
            let node = &mut self.nodes[place];
            let free = (0..)
                .zip(&mut node.holders)
                .filter(|(_, holder)| holder.is_none());
            let cpus = CpuSet::from_iter(
                free.take(count)
                    .map(|(cpu, holder)| holder.replace(id.0).map_or(cpu, |_| cpu)),
            );
            node.change(|machine| {
                machine.start_job(id, &cpus);
                machine.start_step(
                    id,
                    StepId::Batch,
                    Load {
                        cpus,
                        busy,
                        clock: NOMINAL_CLOCK,
                    },
                );
            });
        }
        let truth = self.truths.jobs.get_mut(&id.0).unwrap();
        truth.runs.push((self.now, u64::MAX));
        truth.nodes.push(places);
        (job.listed.start, job.listed.end) = (Some(UnixMicros::from_secs(self.now)), None);
        job.due = self.now + job.length;
        self.ended.retain(|ended| ended.id != id);
        self.running.push(job);
    }

    fn scrape(&mut self, out: &mut impl Write) {
        let unused = [
            "step_*",
            "rapl_*_watts",
            "rapl_energy*",
            "node_*_watts",
            "node_cpu*",
            "*frequency*",
            "source_*",
            "implausible*",
            "limit_*",
            "sample_*",
            "build_info",
            "slurm_node_state",
            "slurm_job_cpus",
        ];
        let selection = Selection::new(&unused.map(String::from), None).unwrap();
        let mut text = Vec::new();
        let mut publish = |text: &mut Vec<u8>, target: &str| {
            for line in std::str::from_utf8(text)
                .unwrap()
                .lines()
                .filter(|line| !line.starts_with('#'))
            {
                let (name, rest) = line.split_at(line.find(['{', ' ']).unwrap());
                let (joint, rest) = rest
                    .strip_prefix('{')
                    .map_or(("}", rest), |rest| (",", rest));
                writeln!(
                    out,
                    "{name}{{instance=\"{target}\"{joint}{rest} {}",
                    self.now
                )
                .unwrap();
            }
            text.clear();
        };
        for (place, node) in self
            .nodes
            .iter()
            .enumerate()
            .filter(|(_, node)| node.machine.is_some())
        {
            let snapshot = Snapshot {
                node: Arc::new(NodeInfo {
                    name: name(place),
                    ..NodeInfo::default()
                }),
                accounts: node.ledger.accounts(),
                sources: Vec::new(),
                limit_hits: Default::default(),
                sample_duration: Micros::ZERO,
                withheld: None,
                process: None,
                push: None,
            };
            for port in 10_306..=10_306 + usize::from(place == DOUBLED) {
                scrape::write(&snapshot, &selection, &mut text).unwrap();
                publish(&mut text, &format!("{}.example.org:{port}", name(place)));
            }
        }

        let now = UnixMicros::from_secs(self.now);
        let listed = |place: usize| {
            let mut node = SlurmNode {
                name: name(place),
                ..SlurmNode::default()
            };
            if self.nodes.get(place).is_some_and(|node| node.is_asleep) {
                node.state.set(flag::POWERED_DOWN);
            }
            node
        };
        let mut answer = Answer {
            method: "simulated".into(),
            nodes: Entries::default(),
            jobs: Entries::default(),
        };
        answer.nodes.read.extend((0..NODES).map(listed));
        answer.jobs.read.extend(
            self.running
                .iter()
                .map(|job| job.listed.clone())
                .chain(self.ended.drain(..)),
        );
        answer.jobs.read.sort_by_key(|job| job.id);
        let history = History {
            linger: Micros::from_secs(300),
            excluded: Vec::new(),
        };
        self.listing = Some(Arc::new(history.listing(
            answer,
            self.listing.as_deref(),
            now,
        )));
        let snapshot = ClusterSnapshot {
            listing: self.listing.clone(),
            ..ClusterSnapshot::default()
        };
        scrape::write(&snapshot, &selection, &mut text).unwrap();
        publish(&mut text, "head.example.org:10307");
    }
}
