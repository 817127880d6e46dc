//! Groups runs into jobs. A *run* is one start of a job, and two sources report it. A `SlurmRun` is
//! the run as Slurm's controller lists it. A `NodeRun` is the time in which the job had a cgroup on
//! one node, as that node's exporter saw it. The two need not match one to one.
//!
//! Runs with one id are usually one job that was requeued, but Slurm also uses ids again. A run
//! begins a new job if it has another user or another array id or index, or if it starts over a
//! week after the last run ended. All times are Unix seconds.

use std::collections::{BTreeMap, BTreeSet};

use crate::query::job_usage::{
    CpusOverRuns, EarlierJobs, JobOnNode, JobUsage, MAX_REQUEUE_WAIT, RunCounts,
};
use crate::query::prometheus::runs::{
    NodeRun, NodeRuns, RunSegment, RunState, SlurmRun, SlurmRuns, is_wait_for_nodes, join_runs,
};
use crate::query::prometheus::times::may_await_scrape;
use crate::query::usage_totals::RunTime;

/// The runs of one job.
#[derive(Clone, Debug, Default)]
pub struct JobRuns {
    pub id: u32,
    /// The first start and the last end, by any node or the controller.
    pub start: f64,
    pub end: f64,
    /// The controller's runs. There are none if `jobwatt cluster`, which polls the controller,
    /// never listed the job.
    pub slurm_runs: Vec<SlurmRun>,
    /// By the node's name.
    pub on_nodes: BTreeMap<String, RunsOnNode>,
    /// The jobs that had this id before, if there were any.
    pub earlier_jobs: Option<EarlierJobs>,
    /// When the next job with this id began.
    pub next_job_start: Option<f64>,
}

#[derive(Clone, Debug, Default)]
pub struct RunsOnNode {
    runs: Vec<NodeRun>,
    /// `runs`, cut wherever one of them spans several of the controller's runs. Each segment has
    /// the index of its controller's run (`slurm_index`), if that is known.
    pub segments: Vec<RunSegment>,
    /// Until when an earlier job with the same id may have run on this node.
    pub earlier_job_end: Option<f64>,
}

/// A run as the controller or one node reports it.
struct ReportedRun<'a> {
    time: RunTime,
    /// For the controller's report, this is the run itself. For a node's, it is the controller's
    /// run that matches it in time, if there is one.
    slurm_run: Option<&'a SlurmRun>,
    /// The node's name and its run, or `None` if this is the controller's report.
    on_node: Option<(&'a str, NodeRun)>,
}

/// All jobs that the runs make up. Jobs that share an id are listed oldest first.
pub fn group_into_jobs(node_runs: &NodeRuns, slurm_runs: &SlurmRuns) -> Vec<JobRuns> {
    let mut by_id = BTreeMap::<&str, Vec<ReportedRun>>::new();
    for (id, runs) in &slurm_runs.by_job_id {
        by_id
            .entry(id)
            .or_default()
            .extend(runs.iter().map(|run| ReportedRun {
                time: RunTime {
                    start: run.start,
                    end: run.latest_end(),
                },
                slurm_run: Some(run),
                on_node: None,
            }));
    }
    for (key, runs) in node_runs {
        let reported = reported_by_node(&key.node, runs, slurm_runs.of_job(&key.job));
        by_id.entry(&key.job).or_default().extend(reported);
    }
    let jobs =
        (by_id.into_iter()).filter_map(|(id, runs)| Some(jobs_with_id(id.parse().ok()?, runs)));
    jobs.flatten().collect()
}

/// The runs that one node reports. A node's run that spans several of the controller's runs is cut
/// up, since those may belong to different jobs.
fn reported_by_node<'a>(
    node: &'a str,
    runs: &[NodeRun],
    slurm_runs: &'a [SlurmRun],
) -> Vec<ReportedRun<'a>> {
    let mut reported = Vec::new();
    for of_one_run in join_runs(runs, slurm_runs).chunk_by(|a, b| a.node_run == b.node_run) {
        for (index, segment) in of_one_run.iter().enumerate() {
            let start = match index {
                0 => segment.node_run.start,
                _ => segment.from,
            };
            let (end, whole_run) = (segment.to, segment.node_run.clone());
            reported.push(ReportedRun {
                time: RunTime { start, end },
                slurm_run: segment.slurm_run(slurm_runs),
                on_node: Some((
                    node,
                    NodeRun {
                        start,
                        end,
                        ..whole_run
                    },
                )),
            });
        }
    }
    reported
}

/// A requeue can change a job's account and partition, but not its user or its array.
fn are_of_different_jobs(a: &SlurmRun, b: &SlurmRun) -> bool {
    let (user, other_user) = (&a.owner.user, &b.owner.user);
    let users_differ = !user.is_empty() && !other_user.is_empty() && user != other_user;
    users_differ || a.array != b.array
}

fn jobs_with_id(id: u32, mut runs: Vec<ReportedRun>) -> Vec<JobRuns> {
    runs.sort_by(|a, b| a.time.start.total_cmp(&b.time.start));
    let (mut jobs, mut latest_slurm_run) = (Vec::<JobRuns>::new(), None);
    for run in runs {
        let (start, count) = (run.time.start, jobs.len());
        let is_of_another_job = (latest_slurm_run.zip(run.slurm_run))
            .is_some_and(|(latest, this)| are_of_different_jobs(latest, this));
        if (jobs.last()).is_none_or(|job| is_of_another_job || start - job.end > MAX_REQUEUE_WAIT) {
            let earlier_jobs = jobs.last_mut().map(|previous| {
                previous.next_job_start = Some(start);
                EarlierJobs {
                    count,
                    latest_start: previous.start,
                }
            });
            latest_slurm_run = None;
            jobs.push(JobRuns {
                id,
                start,
                earlier_jobs,
                ..JobRuns::default()
            });
        }
        latest_slurm_run = run.slurm_run.or(latest_slurm_run);
        let Some(job) = jobs.last_mut() else { continue };
        job.end = job.end.max(run.time.end);
        match run.on_node {
            Some((node, run)) => job.on_nodes.entry(node.into()).or_default().runs.push(run),
            None => job.slurm_runs.extend(run.slurm_run.cloned()),
        }
    }
    for job in &mut jobs {
        for on_node in job.on_nodes.values_mut() {
            on_node.segments = join_runs(&on_node.runs, &job.slurm_runs);
        }
    }
    note_ends_of_earlier_jobs(&mut jobs);
    jobs
}

/// `jobs` share an id, and are in the order of time. A run of the controller's that not all of its
/// nodes reported may have been on any node.
fn note_ends_of_earlier_jobs(jobs: &mut [JobRuns]) {
    let (mut end_by_node, mut unreported_end) = (BTreeMap::new(), None);
    for job in jobs {
        for (name, on_node) in &mut job.on_nodes {
            let reported_end = end_by_node.insert(name.clone(), on_node.end());
            let ends = reported_end.into_iter().chain(unreported_end);
            on_node.earlier_job_end = ends.reduce(f64::max);
        }
        unreported_end = job.end_of_last_unreported_run().or(unreported_end);
    }
}

impl JobRuns {
    /// The end of the controller's last run that had more nodes than reported it.
    fn end_of_last_unreported_run(&self) -> Option<f64> {
        let is_unreported = |&(index, run): &(usize, &SlurmRun)| {
            let is_of_run = |segment: &RunSegment| segment.slurm_index == Some(index);
            let nodes = self.on_nodes.values();
            let reporting = nodes.filter(|node| node.segments.iter().any(is_of_run));
            (reporting.count() as f64) < run.nodes.unwrap_or(1.0)
        };
        let (_, run) = self.slurm_runs.iter().enumerate().rfind(is_unreported)?;
        Some(run.latest_end())
    }

    /// Whose job it is, and when it ran on each node. The usage itself is still to be added. `url`
    /// is Prometheus's.
    pub fn owner_and_times(&self, url: &str, now: i64) -> JobUsage {
        let segments = self.on_nodes.values().flat_map(|node| &node.segments);
        let reported = BTreeSet::from_iter(segments.filter_map(|segment| segment.slurm_index));
        // jobwatt 0.1.0 listed a job's wait for its nodes to power up as if it were a run. What
        // looks like such a wait is not counted, unless a node reported it.
        let is_a_run = |&index: &usize| {
            reported.contains(&index) || !is_wait_for_nodes(&self.slurm_runs, index)
        };
        let latest = self.slurm_runs.last();
        let node_counts = self.slurm_runs.iter().filter_map(|run| run.nodes);
        let nodes =
            (self.on_nodes.iter()).map(|(name, node)| (name.clone(), node.times(&self.slurm_runs)));
        JobUsage {
            id: self.id,
            source: "prometheus",
            location: url.into(),
            labels: latest.map(SlurmRun::labels).unwrap_or_default(),
            allocated_nodes: node_counts.reduce(f64::min).map(|count| count as usize),
            run_counts: Some(RunCounts {
                started: (0..self.slurm_runs.len()).filter(is_a_run).count(),
                reported: reported.len(),
            }),
            earlier_jobs: self.earlier_jobs,
            is_starting: latest
                .is_some_and(|run| run.end.is_none() && may_await_scrape(run.start, now)),
            nodes: nodes.collect(),
            ..JobUsage::default()
        }
    }
}

impl RunsOnNode {
    /// The end of the last run, or `f64::MAX` if the node never reported it.
    fn end(&self) -> f64 {
        let ended = (self.runs.last()).filter(|run| run.state == RunState::Ended);
        ended.map_or(f64::MAX, |run| run.end)
    }

    fn times(&self, slurm_runs: &[SlurmRun]) -> JobOnNode {
        // A run is *cut off* if its series stop without an end time, as when the node crashed.
        let has_run_that_is = |state| self.runs.iter().any(|run| run.state == state);
        let mut node = JobOnNode {
            is_running: has_run_that_is(RunState::Running),
            is_cut_off: has_run_that_is(RunState::CutOff),
            cpus_by_slurm: self.cpus_by_slurm(slurm_runs),
            ..JobOnNode::default()
        };
        node.totals.runs.extend(self.runs.iter().map(|run| RunTime {
            start: run.start,
            end: run.end,
        }));
        node
    }

    /// How many CPUs the controller gave the job on this node. It says only how many a run had on
    /// all its nodes together, so 8 CPUs on 2 nodes count as 4 on each. `None` unless both numbers
    /// are known for every segment.
    fn cpus_by_slurm(&self, slurm_runs: &[SlurmRun]) -> Option<CpusOverRuns> {
        let (mut latest, mut seconds, mut cpu_seconds) = (0.0, 0.0, 0.0);
        for segment in &self.segments {
            let (run, length) = (segment.slurm_run(slurm_runs)?, segment.to - segment.from);
            latest = run.cpus? / run.nodes?.max(1.0);
            seconds += length;
            cpu_seconds += latest * length;
        }
        (seconds > 0.0).then(|| CpusOverRuns {
            latest,
            mean: cpu_seconds / seconds,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each run has its user, its start, and the one node that reported it, if any. It lasts 10 s.
    /// This returns `earlier_job_end` for the last job on the node `a`.
    fn earlier_job_end(runs: &[(&str, f64, Option<&str>)]) -> Option<f64> {
        let slurm_runs = Vec::from_iter(runs.iter().map(|&(user, start, _)| {
            let mut run = SlurmRun {
                start,
                end: Some(start + 10.0),
                nodes: Some(1.0),
                ..SlurmRun::default()
            };
            run.owner.user = user.into();
            run
        }));
        let mut reported = Vec::new();
        for (run, &(_, start, node)) in slurm_runs.iter().zip(runs) {
            let end = run.latest_end();
            reported.push(ReportedRun {
                time: RunTime { start, end },
                slurm_run: Some(run),
                on_node: None,
            });
            if let Some(node) = node {
                let node_run = NodeRun::new(0.0, start, end, RunState::Ended);
                reported.extend(reported_by_node(node, &[node_run], &slurm_runs));
            }
        }
        jobs_with_id(7, reported).last().unwrap().on_nodes["a"].earlier_job_end
    }

    #[test]
    fn an_earlier_job_s_run_on_another_node_is_not_on_this_one() {
        let (a, b) = (Some("a"), Some("b"));
        assert_eq!(earlier_job_end(&[("x", 0.0, b), ("y", 900.0, a)]), None);
        for second_user in ["x", "z"] {
            let runs = [("x", 0.0, a), (second_user, 500.0, b), ("y", 900.0, a)];
            assert_eq!(earlier_job_end(&runs), Some(10.0));
        }
    }

    #[test]
    fn an_earlier_job_s_run_that_no_node_reported_may_have_been_on_this_one() {
        let a = Some("a");
        let runs = [("x", 0.0, a), ("x", 500.0, None), ("y", 900.0, a)];
        assert_eq!(earlier_job_end(&runs), Some(510.0));
    }
}
