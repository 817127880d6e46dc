//! Measures each step's own clock rate on cgroup v2, and on which CPUs it spent its time.
//!
//! A busy step gets a perf counter of x86's APERF register on each CPU of its cpuset. Such a
//! counter counts cycles and time only while a task of the step's cgroup is on that CPU, so it
//! tells apart steps that share a CPU. A step without counters gets the clock rates of its CPUs
//! instead. So does a step with an isolated CPU.

use std::path::Path;

use super::aperf::msr_pmu;
use crate::model::{CpuSet, Kilohertz, Limit, Limits, Micros, TimeOnCpu, scale};
use crate::probe::config::ProbeConfig;
use crate::probe::perf::{GroupReading, PerfEvent, PerfGroup};
use crate::probe::permits::{Permit, PermitPool};
use crate::probe::retry::RetryTimer;
use crate::probe::stuck_counters::{MIN_BUSY_TIME, StuckCounterDetector};
use crate::probe::unusable::Unusable;

/// The limit for all steps together. A counter is read only at a sample (periodic reading of the
/// node) before which its step used CPU time.
const MAX_COUNTERS: usize = 4_096;
/// Steps' counters may have a quarter of the file descriptors. The rest are for files and for the
/// perf counters that cover whole CPUs.
const DESCRIPTOR_DIVISOR: usize = 4;
/// A step is busy while it uses at least a hundredth of a CPU. `batch` and `extern` mostly do not.
const BUSY_DIVISOR: u32 = 100;
/// A step that has not been busy for this long gives up its counters.
const CLOSE_AFTER_IDLE: Micros = Micros::from_secs(10);
/// The shortest time between two attempts to open a step's counters on the same CPUs.
const REOPEN_INTERVAL: Micros = Micros::from_secs(10);

/// What all steps' counters share.
pub struct StepClocks {
    config: ProbeConfig,
    /// The APERF event, if a trial counter could be opened with it. `None` until there is a cgroup
    /// v2 directory on which to try.
    aperf: Option<Result<PerfEvent, Unusable>>,
    retry_timer: RetryTimer,
    sampled_at: Micros,
    /// The time between the last two samples.
    interval: Micros,
    /// The CPUs that must not be interrupted in the present sample.
    skipped: CpuSet,
    counter_permits: PermitPool,
    /// Notices counters that can be opened but do not count, as in some virtual machines.
    stuck_detector: StuckCounterDetector,
}

/// One step's counters.
pub struct StepCounters {
    open: Option<OpenCounters>,
    open_timer: RetryTimer,
    last_busy_at: Micros,
}

struct OpenCounters {
    /// The step's CPUs when the counters were opened.
    cpus: CpuSet,
    /// The node's online CPUs when the counters were opened.
    online: CpuSet,
    counters: Vec<CounterOnCpu>,
    _permit: Permit,
}

struct CounterOnCpu {
    cpu: u32,
    group: PerfGroup,
    /// What the last read gave, and the length of the sample interval that it was for.
    last: Option<(TimeOnCpu, Micros)>,
    /// For how long that has been repeated in place of a read.
    repeated_for: Micros,
}

impl CounterOnCpu {
    /// The step's time on the CPU in the latest `interval`. It is taken to be the same part of each
    /// interval that one read covers.
    fn time_in(&mut self, interval: Micros, is_skipped: bool) -> Option<TimeOnCpu> {
        let part = |time: Micros, of: Micros| Micros(scale(time.0, interval.0, of.0.max(1)));
        if let Some((last, length)) = self.last.filter(|_| is_skipped) {
            self.repeated_for += interval;
            let time = part(last.time, length);
            return Some(TimeOnCpu { time, ..last });
        }
        let repeated_for = std::mem::take(&mut self.repeated_for);
        self.last = None;
        let GroupReading::Increase(counts) = self.group.read() else {
            return None;
        };
        let [aperf, ..] = counts.values;
        let on_cpu = TimeOnCpu {
            cpu: self.cpu,
            time: match repeated_for.is_zero() {
                true => counts.time(),
                false => part(counts.time(), repeated_for + interval),
            },
            clock: counts.rate(aperf).filter(|clock| !clock.is_zero()),
        };
        self.last = Some((on_cpu, interval));
        Some(on_cpu)
    }
}

impl StepClocks {
    pub fn new(config: &ProbeConfig) -> Self {
        let count = MAX_COUNTERS.min(config.descriptors.free() / DESCRIPTOR_DIVISOR);
        Self {
            config: config.clone(),
            aperf: None,
            retry_timer: RetryTimer::default(),
            sampled_at: Micros::ZERO,
            interval: Micros::ZERO,
            skipped: CpuSet::default(),
            counter_permits: PermitPool::new(count),
            stuck_detector: StuckCounterDetector::default(),
        }
    }

    /// Finds out whether perf can count for a cgroup, unless that is known. `root` is a cgroup v2
    /// directory with jobs below it, on which a trial counter is opened.
    pub fn begin_sample(
        &mut self,
        root: Option<&Path>,
        online: &CpuSet,
        skipped: &CpuSet,
        now: Micros,
    ) {
        self.skipped = skipped.clone();
        self.interval = now - std::mem::replace(&mut self.sampled_at, now);
        let needs_trial = match &self.aperf {
            None => true,
            Some(result) => result.as_ref().is_err_and(|why| !why.is_permanent()),
        };
        let first_cpu = (online.iter()).find(|&cpu| !self.config.isolated.contains(cpu));
        if let Some((root, cpu)) = root.zip(first_cpu)
            && needs_trial
            && self.retry_timer.restart_if_due(now)
        {
            let event = msr_pmu(&self.config).event("aperf");
            let trial = |event| {
                self.config
                    .open_perf_group(&[event], cpu, Some(root))
                    .map(|_| event)
            };
            self.aperf = Some(event.and_then(trial));
        }
    }

    /// Returns whether steps' counters work, or `None` if they could not be tried.
    pub fn end_sample(&mut self) -> Option<Result<(), Unusable>> {
        if let Err(why) = self.stuck_detector.end_sample("the steps' APERF counters") {
            self.aperf = Some(Err(why));
        }
        self.aperf.clone().map(|aperf| aperf.map(|_| ()))
    }

    fn event(&self) -> Option<PerfEvent> {
        self.aperf.as_ref()?.as_ref().ok().copied()
    }
}

impl Default for StepCounters {
    fn default() -> Self {
        Self {
            open: None,
            open_timer: RetryTimer::every(REOPEN_INTERVAL),
            last_busy_at: Micros::ZERO,
        }
    }
}

impl StepCounters {
    /// Appends to `times_on_cpus` what the counters have counted since the last call. `cpu_time` is
    /// the step's CPU time over the same period according to its cgroup, or `None` if the cgroup
    /// has gone.
    pub fn read(
        &mut self,
        cpu_time: Option<Micros>,
        clocks: &mut StepClocks,
        times_on_cpus: &mut Vec<TimeOnCpu>,
    ) {
        let Some(open) = &mut self.open else {
            return;
        };
        let (mut counted, mut is_plausible) = (Micros::ZERO, false);
        let is_repeated = |it: &CounterOnCpu| !it.repeated_for.is_zero();
        let spans_repeats = open.counters.iter().any(is_repeated);
        for counter in &mut open.counters {
            let is_skipped = cpu_time.is_some() && clocks.skipped.contains(counter.cpu);
            let on_cpu = counter.time_in(clocks.interval, is_skipped);
            if let Some(on_cpu) = on_cpu.filter(|it| !it.time.is_zero()) {
                times_on_cpus.push(on_cpu);
                counted += on_cpu.time;
                is_plausible |= on_cpu.clock.is_some_and(Kilohertz::is_possible);
            }
        }
        clocks.stuck_detector.note(Some(counted), is_plausible);
        // A counter stops for good once its CPU has been offline. That shows as CPU time which no
        // counter saw, so the counters are then closed, to be opened again.
        let missing = cpu_time.unwrap_or_default() - counted;
        // Repeated times are only near the true ones, and their errors add up over many CPUs.
        let tolerance = match spans_repeats || open.counters.iter().any(is_repeated) {
            true => counted,
            false => counted.min(Micros(clocks.interval.0 / 2)),
        };
        if missing >= MIN_BUSY_TIME && missing > tolerance {
            self.open = None;
        }
    }

    /// Opens counters for a busy step and closes those of an idle one. They are opened anew if the
    /// step's CPUs or the online CPUs have changed. If too few counters can be had, that is noted
    /// in `limits`.
    pub fn open_or_close(
        &mut self,
        step: &StepActivity,
        clocks: &mut StepClocks,
        limits: &mut Limits,
    ) {
        let (Some(event), cpus) = (clocks.event(), step.cpus.unwrap_or(step.online)) else {
            self.open = None;
            return;
        };
        if (self.open.as_ref())
            .is_some_and(|open| open.cpus != *cpus || open.online != *step.online)
        {
            self.open = None;
            self.open_timer.make_due();
        }
        let now = clocks.sampled_at;
        if step.cpu_time.times(BUSY_DIVISOR) < clocks.interval {
            self.open
                .take_if(|_| now - self.last_busy_at >= CLOSE_AFTER_IDLE);
            return;
        }
        self.last_busy_at = now;
        if self.open.is_some()
            || !self.open_timer.is_due(now)
            || cpus.overlaps(&clocks.config.isolated)
        {
            return;
        }
        let Some(_permit) = clocks.counter_permits.take_many(cpus.count() as usize) else {
            return limits.insert(Limit::PerfCounters);
        };
        self.open_timer.restart(now);
        let path = step.root.join(step.relative);
        let open = |cpu| {
            let group = clocks.config.open_perf_group(&[event], cpu, Some(&path));
            Some(group.transpose()?.map(|group| CounterOnCpu {
                cpu,
                group,
                last: None,
                repeated_for: Micros::ZERO,
            }))
        };
        match cpus.iter().filter_map(open).collect() {
            Ok(counters) => {
                self.open = Some(OpenCounters {
                    cpus: cpus.clone(),
                    online: step.online.clone(),
                    counters,
                    _permit,
                });
            }
            // The trial counter could be opened, so this failure is for lack of descriptors or
            // memory.
            Err(_) if path.exists() => limits.insert(Limit::PerfCounters),
            // The step has just ended.
            Err(_) => {}
        }
    }
}

/// What is known of a step at a sample.
pub struct StepActivity<'a> {
    /// The slurmd's cgroup directory.
    pub root: &'a Path,
    /// The path from `root` to the step's cgroup.
    pub relative: &'a Path,
    /// The step's cpuset, or `None` if it may use any CPU.
    pub cpus: Option<&'a CpuSet>,
    /// The node's online CPUs.
    pub online: &'a CpuSet,
    /// The step's CPU time since the last sample.
    pub cpu_time: Micros,
}
