//! The published totals by job id and step id, which outlive the cgroups that feed them.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::runs::{Run, Runs};
use super::window::Window;
use super::{Config, Tick, find_or_insert};
use crate::model::{
    Figures, Flow, GpuUsage, JobId, JobView, Micros, Microwatts, Moment, Sluid, StepId, StepView,
    UnixMicros, Usage,
};

/// How many jobs' totals are kept after their series have gone, in case they are requeued.
const REMEMBERED_JOBS: usize = 1_024;
/// CPU time that fits no step earns `other` a series only past this. Less is bookkeeping.
const OTHER_WORTH_SHOWING: Micros = Micros::from_millis(100);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Series {
    usage: Usage,
    /// When it was seen to have ended.
    #[serde(default)]
    ended_at: Option<Micros>,
    #[serde(skip)]
    window: Window,
    /// This interval's part of the window.
    #[serde(skip)]
    recent: Flow,
    /// Measured time in this interval. Two cgroups that feed one series live through the same time.
    #[serde(skip)]
    measured: Micros,
    /// Whether a cgroup that is still open fed it in this interval.
    #[serde(skip)]
    live: bool,
    /// Few series have one.
    #[serde(skip)]
    gpu: Option<Box<OnGpus>>,
}

#[derive(Clone, Debug, Default)]
struct OnGpus {
    /// This interval's part, if it held one. It is empty while their answer is awaited.
    recent: Option<GpuUsage>,
    window: Window,
}

impl OnGpus {
    fn close_interval(&mut self, tick: Tick) {
        let flow = match self.recent.take() {
            Some(recent) if recent == GpuUsage::default() => return,
            Some(recent) if recent.unmeasured.is_zero() => Flow {
                energy: recent.energy,
                measured: recent.measured,
                ..Flow::default()
            },
            _ => Flow::default(),
        };
        self.window.push(tick.end.boot, flow, tick.window);
    }
}

impl Series {
    pub fn feed(&mut self, mut usage: Usage, recent: Flow, live: bool) {
        self.measured = self.measured.max(std::mem::take(&mut usage.flow.measured));
        self.usage += &usage;
        if let Some(gpu) = usage.gpu() {
            let recent = &mut self.gpu.get_or_insert_default().recent;
            recent.get_or_insert_default().add_beside(gpu);
        }
        let measured = self.recent.measured.max(recent.measured);
        self.recent += recent;
        self.recent.measured = measured;
        self.live |= live;
        self.ended_at = None;
    }

    fn close_interval(&mut self, tick: Tick) {
        self.usage.flow.measured += std::mem::take(&mut self.measured);
        let recent = std::mem::take(&mut self.recent);
        if std::mem::take(&mut self.live) {
            self.window.push(tick.end.boot, recent, tick.window);
            if let Some(gpu) = &mut self.gpu {
                gpu.close_interval(tick);
            }
        } else if self.ended_at.is_none() {
            self.ended_at = Some(tick.end.boot);
            (self.window, self.gpu) = (Window::default(), None);
        }
    }

    fn figures(&self) -> Figures {
        let recent = self.window.flow();
        Figures {
            usage: self.usage.clone(),
            power: match self.ended_at {
                Some(_) => self.usage.total_energy().map(|_| Microwatts::ZERO),
                None => recent.power(),
            },
            gpu_power: match self.ended_at {
                Some(_) => self.usage.gpu_energy().map(|_| Microwatts::ZERO),
                None => self.gpu.as_ref().and_then(|gpu| gpu.window.flow().power()),
            },
            frequency: recent.frequency(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSeries {
    pub total: Series,
    pub runs: u32,
    start: UnixMicros,
    pub end: Option<UnixMicros>,
    /// Sorted by id.
    steps: Vec<(StepId, Series)>,
    /// Fed from the start, and shown once there is something in it.
    other: Series,
    pub shows_other: bool,
    #[serde(default)]
    history: Runs,
    /// CPUs held at the end of this interval.
    #[serde(skip)]
    pub cpus: u32,
}

impl JobSeries {
    /// Call it once the run's usage has been fed.
    pub fn count(&mut self, run: Run) {
        self.history.count(run, self.runs, &self.total.usage);
    }

    pub fn step(&mut self, id: StepId) -> &mut Series {
        if id == StepId::Other {
            return &mut self.other;
        }
        let new = || (id, Series::default());
        &mut find_or_insert(&mut self.steps, id, |step| step.0, new).1
    }

    fn close_interval(&mut self, tick: Tick) {
        // `other` has no life of its own: its power is over the job's time.
        self.other.recent.measured = self.total.recent.measured;
        self.other.measured = self.total.measured;
        self.other.live = self.total.live;
        if let (Some(other), Some(total)) = (&mut self.other.gpu, &self.total.gpu) {
            other.recent = total.recent.map(|of_job| GpuUsage {
                measured: of_job.measured,
                ..other.recent.unwrap_or_default()
            });
        }
        self.shows_other |= (self.other.usage.cpu).is_some_and(|c| c.total >= OTHER_WORTH_SHOWING);
        if self.total.live {
            self.end = None;
        }
        self.total.close_interval(tick);
        self.history.close_interval(self.total.usage.flow.measured);
        self.other.close_interval(tick);
        for (_, step) in &mut self.steps {
            step.close_interval(tick);
        }
    }

    fn view(&self, id: JobId, config: &Config) -> JobView {
        let other = (StepId::Other, &self.other);
        let other = (self.shows_other && config.max_steps_per_job > 0).then_some(other);
        let steps = self.steps.iter().map(|(id, series)| (*id, series));
        let step_view = |(id, series): (StepId, &Series)| StepView {
            id,
            figures: series.figures(),
            ended: series.ended_at.is_some(),
        };
        JobView {
            id,
            figures: self.total.figures(),
            cpus: self.cpus,
            start: self.start,
            end: self.end,
            times: self.history.times(),
            latest_run: self.history.latest(),
            steps: steps.chain(other).map(step_view).collect(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Remembered {
    id: JobId,
    runs: u32,
    start: UnixMicros,
    usage: Usage,
    #[serde(default)]
    history: Runs,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Published {
    jobs: BTreeMap<JobId, JobSeries>,
    /// Oldest first.
    remembered: VecDeque<Remembered>,
}

impl Published {
    pub fn open_interval(&mut self) {
        self.jobs.values_mut().for_each(|job| job.cpus = 0);
    }

    /// The series for a new run. They start from 0 if the id has been given to another job.
    pub fn begin_run(&mut self, id: JobId, start: Moment, sluid: Option<Sluid>) -> &mut JobSeries {
        let job = self.job(id, start.wall);
        if job.runs > 0 && job.history.last_end.is_none() && !job.total.live {
            // State versions 1 and 2 did not keep it, but it is no earlier than this.
            let end = job.start + UnixMicros(job.total.usage.flow.measured.0);
            let end = start.boot - start.wall.since(job.end.unwrap_or(end));
            job.history.last_end = Some(end);
        }
        if !job.total.live && !job.history.can_go_on(start.boot, sluid) {
            self.jobs.remove(&id);
        }
        let job = self.job(id, start.wall);
        job.runs = job.runs.saturating_add(1);
        job
    }

    /// The job's series, which resume their totals if the job has been here before.
    pub fn job(&mut self, id: JobId, start: UnixMicros) -> &mut JobSeries {
        self.jobs.entry(id).or_insert_with(|| {
            let place = self.remembered.iter().rposition(|job| job.id == id);
            let earlier = place.and_then(|place| self.remembered.remove(place));
            let (runs, start, usage, history) = match earlier {
                Some(job) => (job.runs, job.start, job.usage, job.history),
                None => (0, start, Usage::default(), Runs::new()),
            };
            JobSeries {
                total: Series {
                    usage,
                    ..Series::default()
                },
                runs,
                start,
                end: None,
                steps: Vec::new(),
                other: Series::default(),
                shows_other: false,
                history,
                cpus: 0,
            }
        })
    }

    /// Returns whether anything had to go before its time.
    pub fn close_interval(&mut self, tick: Tick, config: &Config) -> bool {
        for job in self.jobs.values_mut() {
            job.close_interval(tick);
        }
        // Even without any lingering, final values are in one snapshot.
        let now = tick.end.boot;
        self.drop_ended(|ended_at, _| now - ended_at > config.linger);

        let lingering = self.ended().count();
        if lingering <= config.max_ended {
            return false;
        }
        // Steps go first, since their jobs still hold their usage.
        let mut ended: Vec<_> = self.ended().collect();
        let mut excess = lingering - config.max_ended;
        let (before, &mut last, _) = ended.select_nth_unstable(excess - 1);
        excess -= before.iter().filter(|&&rank| rank < last).count();
        self.drop_ended(|ended_at, is_job| match (is_job, ended_at).cmp(&last) {
            _ if ended_at == now => false,
            std::cmp::Ordering::Equal if excess > 0 => {
                excess -= 1;
                true
            }
            order => order.is_lt(),
        });
        true
    }

    /// Whether it is a job, and when it ended, for everything that lingers.
    fn ended(&self) -> impl Iterator<Item = (bool, Micros)> {
        self.jobs.values().flat_map(|job| {
            let steps = job.steps.iter().map(|(_, step)| (false, step.ended_at));
            let all = steps.chain([(true, job.total.ended_at)]);
            all.filter_map(|(is_job, ended_at)| Some((is_job, ended_at?)))
        })
    }

    fn drop_ended(&mut self, mut due: impl FnMut(Micros, bool) -> bool) {
        self.jobs.retain(|&id, job| {
            (job.steps).retain(|(_, step)| !step.ended_at.is_some_and(|at| due(at, false)));
            let goes = job.total.ended_at.is_some_and(|at| due(at, true));
            if goes {
                if self.remembered.len() >= REMEMBERED_JOBS {
                    self.remembered.pop_front();
                }
                self.remembered.push_back(Remembered {
                    id,
                    runs: job.runs,
                    start: job.start,
                    usage: job.total.usage.clone(),
                    history: job.history.clone(),
                });
            }
            !goes
        });
    }

    pub fn views(&self, config: &Config) -> Vec<JobView> {
        let jobs = self.jobs.iter();
        jobs.map(|(&id, job)| job.view(id, config)).collect()
    }
}
