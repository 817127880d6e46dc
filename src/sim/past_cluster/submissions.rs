//! Chooses the jobs of the made-up past: their owners, how long they run, and how long they wait.
//! A few users have most of the jobs. Jobs are short by day and long at night, in UTC.

use fastrand::Rng;

use super::run::{Lane, PastLoad, PastRun};
use super::{PastClusterConfig, whole_second};
use crate::model::{JobId, SlurmJob, UnixMicros};
use crate::sim::cluster::{JOB_NAMES, account_name, user_name};

/// This is far from the ids of the simulated cluster, which may take over.
const FIRST_JOB_ID: u32 = 1_000_001;
const SHORTEST_RUN_SECONDS: f64 = 20.0;
const WASTEFUL_USER: usize = 2;

pub struct Submissions {
    config: PastClusterConfig,
    random: Rng,
    next_id: u32,
    /// The last element of an array that has more, and how many it has in all.
    array: Option<(SlurmJob, u32)>,
    /// Jobs of one node that wait to run again.
    requeued: Vec<SlurmJob>,
}

impl Submissions {
    pub fn new(config: PastClusterConfig) -> Self {
        Self {
            random: Rng::with_seed(config.seed),
            config,
            next_id: FIRST_JOB_ID,
            array: None,
            requeued: Vec::new(),
        }
    }

    /// When a lane that is empty at `now` gets a job.
    pub fn next_start(&mut self, now: UnixMicros) -> UnixMicros {
        let longest = match is_day(now) {
            true => 60,
            false => self.config.longest_wait_seconds.max(60),
        };
        now + UnixMicros(self.random.u64(2_000_000..longest * 1_000_000))
    }

    /// Requeues one job in a hundred, and returns when the lane gets its next.
    pub fn after_run(&mut self, job: SlurmJob) -> UnixMicros {
        let next = self.next_start(job.end.unwrap_or_default());
        if job.nodes == Some(1) && self.random.u8(..100) == 0 {
            self.requeued.push(job);
        }
        next
    }

    /// Returns the run, and when it will end.
    pub fn start(&mut self, lane: &Lane, now: UnixMicros) -> (PastRun, UnixMicros) {
        let nodes = lane.nodes.len() as u32;
        let listed = SlurmJob {
            partition: lane.partition().into(),
            node_list: lane.node_list.clone(),
            nodes: Some(nodes),
            cpus: Some(lane.cpus * nodes),
            gpus: Some(lane.gpus * nodes).filter(|&gpus| gpus > 0),
            start: Some(whole_second(now)),
            end: None,
            ..self.next_job(lane, now)
        };
        // The cube of a fraction has a mean of a quarter, and makes most runs short.
        let factor = 4.0 * self.random.f64().powi(3) * if is_day(now) { 0.7 } else { 1.75 };
        let seconds = SHORTEST_RUN_SECONDS + factor * self.config.mean_run_seconds as f64;
        let load = self.load(&listed);
        let run = PastRun::new(listed, lane, now, load);
        (run, now + UnixMicros((seconds * 1e6) as u64))
    }

    /// Half of one user's jobs, and a few of everyone else's, leave most of what they hold idle.
    fn load(&mut self, job: &SlurmJob) -> PastLoad {
        let percent = self.random.u64(30..=100);
        // A job that is requeued is as wasteful as it was.
        let mut of_job = Rng::with_seed(self.config.seed ^ u64::from(job.id.0));
        let one_in = if job.user == user_name(WASTEFUL_USER) {
            2
        } else {
            25
        };
        match of_job.u8(..one_in) {
            // That is 4 of 64 CPUs.
            0 => PastLoad {
                cpu_percent: 7,
                gpu_percent: of_job.u64(0..=4),
            },
            _ => PastLoad {
                cpu_percent: percent,
                gpu_percent: percent,
            },
        }
    }

    fn next_job(&mut self, lane: &Lane, now: UnixMicros) -> SlurmJob {
        let fits = |job: &SlurmJob| job.partition == lane.partition() && lane.nodes.len() == 1;
        // Slurm holds a requeued job back for two minutes.
        let may_start =
            |job: &SlurmJob| fits(job) && job.end < Some(now - UnixMicros::from_secs(120));
        if let Some(index) = self.requeued.iter().position(may_start) {
            return self.requeued.swap_remove(index);
        }
        let id = JobId(self.next_id);
        self.next_id += 1;
        if let Some((before, size)) = self.array.take_if(|(job, _)| fits(job)) {
            let array = before.array.map(|(array, index)| (array, index + 1));
            let job = SlurmJob {
                id,
                array,
                ..before
            };
            let has_more = array.is_some_and(|(_, index)| index + 1 < size);
            self.array = has_more.then(|| (job.clone(), size));
            return job;
        }
        let user = (self.random.f64().powi(2) * self.config.users as f64) as usize;
        let mut job = SlurmJob {
            user: user_name(user),
            account: account_name(user % self.config.accounts),
            partition: lane.partition().into(),
            qos: if user % 10 == 9 { "high" } else { "normal" }.into(),
            name: JOB_NAMES[self.random.usize(..JOB_NAMES.len())].into(),
            ..SlurmJob::new(id)
        };
        if self.array.is_none() && lane.nodes.len() == 1 && self.random.u8(..25) == 0 {
            job.array = Some((id, 0));
            self.array = Some((job.clone(), self.random.u32(2..20)));
        }
        job
    }
}

fn is_day(time: UnixMicros) -> bool {
    (7..19).contains(&(time.0 / 3_600_000_000 % 24))
}
