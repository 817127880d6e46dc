//! A stand-in for Slurm, which knows the true owner of every run. Jobs are requeued, at times under
//! another account, and their ids come round again within a week.

use std::collections::HashMap;

use jobwatt::internals::*;

use super::FaultCounts;
use super::node::{MonthNode, NodeKind};

const ACCOUNTS: [&str; 5] = ["astro", "bio", "chem", "geo", "physics"];
const MAX_JOB_ID: u32 = 600;
/// The controller lists an ended job for this long.
const MIN_JOB_AGE: Micros = Micros::from_secs(300);
/// Each job takes one half of each of its nodes.
const HALVES: [&str; 2] = ["0-3", "4-7"];

pub struct ScheduledRun {
    pub listed: SlurmJob,
    /// Each node's index, and the half of it.
    pub places: Vec<(usize, usize)>,
    due_to_end: UnixMicros,
    is_requeued: bool,
    /// Whether this or an earlier run of the job was on the node whose clock goes wrong.
    has_met_bad_clock: bool,
}

pub struct MonthScheduler {
    random: fastrand::Rng,
    /// All jobs have ended by then.
    last_end: UnixMicros,
    pub runs: Vec<ScheduledRun>,
    /// These three are indices into `runs`.
    in_queue: Vec<usize>,
    to_start_again: Vec<usize>,
    latest_by_id: HashMap<u32, usize>,
    jobs: u32,
}

fn whole_second(time: UnixMicros) -> UnixMicros {
    UnixMicros::from_secs(time.0 / 1_000_000)
}

impl MonthScheduler {
    pub fn new(random: fastrand::Rng, last_end: UnixMicros) -> Self {
        Self {
            random,
            last_end,
            runs: Vec::new(),
            in_queue: Vec::new(),
            to_start_again: Vec::new(),
            latest_by_id: HashMap::new(),
            jobs: 0,
        }
    }

    fn running(&self) -> Vec<usize> {
        let in_queue = self.in_queue.iter().copied();
        Vec::from_iter(in_queue.filter(|&run| self.runs[run].listed.end.is_none()))
    }

    pub fn step(&mut self, now: UnixMicros, nodes: &mut [MonthNode], counts: &mut FaultCounts) {
        if now < self.last_end && self.random.u32(..3) == 0 {
            self.start_run(now, nodes, counts);
        }
        for run in self.running() {
            if self.runs[run].due_to_end <= now {
                let is_requeued = self.random.u32(..6) == 0;
                self.end_run(run, now, is_requeued, nodes);
            }
        }
        let is_kept = |run: &ScheduledRun| {
            !run.is_requeued && (run.listed.end).is_none_or(|end| now.since(end) < MIN_JOB_AGE)
        };
        self.in_queue.retain(|&run| is_kept(&self.runs[run]));
    }

    pub fn requeue_jobs_of(&mut self, node: usize, now: UnixMicros, nodes: &mut [MonthNode]) {
        for run in self.running() {
            if self.runs[run].places.iter().any(|place| place.0 == node) {
                self.end_run(run, now, true, nodes);
            }
        }
    }

    fn end_run(&mut self, run: usize, now: UnixMicros, is_requeued: bool, nodes: &mut [MonthNode]) {
        self.to_start_again.extend(is_requeued.then_some(run));
        let run = &mut self.runs[run];
        (run.listed.end, run.is_requeued) = (Some(whole_second(now)), is_requeued);
        for &(node, _) in &run.places {
            nodes[node].advance_to(now);
            nodes[node].change_jobs(|machine| machine.end_job(run.listed.id));
        }
    }

    fn free_places(&mut self, nodes: &[MonthNode], avoids_bad_clock: bool) -> Vec<(usize, usize)> {
        let running = self.running();
        let is_free = |place: &_| {
            running
                .iter()
                .all(|&it| !self.runs[it].places.contains(place))
        };
        let is_usable = |&index: &usize| {
            let node = &nodes[index];
            node.machine.is_some() && !(avoids_bad_clock && node.kind == NodeKind::BadClock)
        };
        let usable = (0..nodes.len()).filter(is_usable);
        let free = usable.filter_map(|node| [(node, 0), (node, 1)].into_iter().find(is_free));
        let mut places = Vec::from_iter(free);
        self.random.shuffle(&mut places);
        places.truncate(1 + usize::from(self.random.u32(..5) == 0));
        places
    }

    /// Each round of the ids has its own user.
    fn new_job(&mut self, now: UnixMicros, counts: &mut FaultCounts) -> SlurmJob {
        loop {
            self.jobs += 1;
            let id = self.jobs % MAX_JOB_ID + 1;
            let earlier = self
                .latest_by_id
                .get(&id)
                .map(|&run| &self.runs[run].listed);
            let is_long_gone = |end| now.since(end) > Micros::from_secs(2 * 86_400);
            if earlier.is_none_or(|job| job.end.is_some_and(is_long_gone)) {
                counts.note_if(earlier.is_some(), "reused ids");
                return SlurmJob {
                    user: format!("user{}", self.jobs / MAX_JOB_ID),
                    account: self.random.choice(ACCOUNTS).unwrap().into(),
                    partition: "batch".into(),
                    qos: "normal".into(),
                    ..SlurmJob::new(JobId(id))
                };
            }
        }
    }

    fn start_run(&mut self, now: UnixMicros, nodes: &mut [MonthNode], counts: &mut FaultCounts) {
        let earlier = self.to_start_again.first().map(|&run| &self.runs[run]);
        // Two runs on one node can be told apart only by its clock.
        let has_met_bad_clock = earlier.is_some_and(|run| run.has_met_bad_clock);
        let places = self.free_places(nodes, has_met_bad_clock);
        if places.is_empty() {
            return;
        }
        let job = if self.to_start_again.is_empty() {
            self.new_job(now, counts)
        } else {
            let mut job = self.runs[self.to_start_again.remove(0)].listed.clone();
            let account = self.random.choice(ACCOUNTS).unwrap();
            counts.note_if(account == job.account, "requeues");
            counts.note_if(account != job.account, "requeues under another account");
            job.account = account.into();
            job
        };
        for &(node, half) in &places {
            let load = StepLoad {
                cpus: HALVES[half].parse().unwrap(),
                busy: 0.2 + 0.8 * self.random.f64(),
                clock: NOMINAL_CLOCK,
            };
            let (node, gpu_percent) = (&mut nodes[node], self.random.u32(10..100));
            node.advance_to(now);
            let cgroup = node.change_jobs(|machine| {
                machine.start_job(job.id, &load.cpus);
                machine.start_step(job.id, StepId::Batch, load);
                if machine.devices.gpus() > 0 {
                    machine.allocate_gpus(job.id, &[half]);
                    (machine.devices).start(half, job.id, StepId::Batch, gpu_percent);
                }
                machine.roots()[0].jobs.last().unwrap().cgroup.key
            });
            node.totals.runs.insert(cgroup.unwrap(), self.runs.len());
        }
        let longest = match self.random.u32(..40) {
            0 => 30 * 3_600,
            1..15 => 3 * 3_600,
            15..30 => 3_600,
            _ => 600,
        };
        let names = Vec::from_iter(places.iter().map(|place| &*nodes[place.0].name));
        let is_on_bad_clock = |place: &(usize, _)| nodes[place.0].kind == NodeKind::BadClock;
        self.in_queue.push(self.runs.len());
        self.latest_by_id.insert(job.id.0, self.runs.len());
        self.runs.push(ScheduledRun {
            listed: SlurmJob {
                node_list: names.join(","),
                nodes: Some(places.len() as u32),
                cpus: Some(4 * places.len() as u32),
                start: Some(whole_second(now)),
                end: None,
                ..job
            },
            due_to_end: (now + UnixMicros::from_secs(self.random.u64(1..longest)))
                .min(self.last_end + UnixMicros::from_secs(1)),
            is_requeued: false,
            has_met_bad_clock: has_met_bad_clock || places.iter().any(is_on_bad_clock),
            places,
        });
    }

    /// What the controller lists. It has nothing of the last run of a job that waits to start again.
    pub fn queue(&self) -> Vec<SlurmJob> {
        let runs = self.in_queue.iter().map(|&run| &self.runs[run]);
        let listed = runs.filter(|run| !run.is_requeued);
        listed.map(|run| run.listed.clone()).collect()
    }

    pub fn sacct(&self, question: &OwnerQuestion) -> Vec<SlurmJob> {
        let is_asked_for = |job: &&SlurmJob| {
            (question.job_ids.is_empty() || question.job_ids.contains(&job.id))
                && job.start <= Some(question.to)
                && job.end.is_none_or(|end| end >= question.from)
        };
        let runs = self.runs.iter().map(|run| &run.listed);
        runs.filter(is_asked_for).cloned().collect()
    }
}
