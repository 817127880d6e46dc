//! Chooses among several methods of measuring something about each CPU: its clock rate, or its
//! core's power.
//!
//! A [`FallbackChain`] is given the methods, best first, and uses the best that opens. If that one
//! stops working, the next takes over within the same sample (periodic reading of the node). Better
//! methods are tried again once a minute, except one whose counters opened but did not count. Each
//! read fills in the CPUs' readings, and returns a status that names the method in use and says why
//! no better one is.

use super::config::ProbeConfig;
use super::file::ReadIssues;
use super::retry::RetryTimer;
use super::unusable::Unusable;
use crate::model::{CpuReading, CpuSet, Limits, Micros, Problem, Source, SourceStatus};

/// The time from the previous sample to this one.
pub struct CpuInterval<'a> {
    /// The time since boot of this sample.
    pub end: Micros,
    pub length: Micros,
    /// How long each CPU was busy in it, in the order of the readings. `None` where that is
    /// unknown.
    pub busy: &'a [Option<Micros>],
    /// The CPUs that must not be interrupted in this sample.
    pub skipped: &'a CpuSet,
}

/// One method of filling in a field of each CPU's reading.
pub trait CpuMethod: Send {
    /// It runs on the one thread that takes the samples, so it must return promptly. `ReadIssues`
    /// are problems that leave the method in use, whereas an error ends its use.
    fn read(
        &mut self,
        cpus: &mut [CpuReading],
        interval: &CpuInterval,
    ) -> Result<ReadIssues, Unusable>;
}

type OpenMethod = fn(&ProbeConfig, &[CpuReading]) -> Result<Box<dyn CpuMethod>, Unusable>;

/// A method that a chain may use.
pub struct Candidate {
    /// The `method` label of `jobwatt_source_info`.
    name: &'static str,
    open: OpenMethod,
    /// Why the method is not in use, if it has been tried.
    failure: Option<Unusable>,
}

impl Candidate {
    pub fn new(name: &'static str, open: OpenMethod) -> Self {
        Self {
            name,
            open,
            failure: None,
        }
    }
}

pub struct FallbackChain {
    config: ProbeConfig,
    source: Source,
    /// Best first.
    candidates: Vec<Candidate>,
    /// What the status says about `source`, the thing that is measured, if the node has none of the
    /// candidates.
    if_absent: Problem,
    /// The method in use, with its index in `candidates`.
    current: Option<(usize, Box<dyn CpuMethod>)>,
    retry_timer: RetryTimer,
    last_read_at: Option<Micros>,
    /// Each CPU's busy time since boot at the previous sample, indexed by CPU id.
    busy_totals: Vec<Option<Micros>>,
    /// The storage for [`CpuInterval::busy`], kept to save an allocation at each sample.
    busy_in_interval: Vec<Option<Micros>>,
}

impl FallbackChain {
    pub fn new(
        config: &ProbeConfig,
        source: Source,
        candidates: Vec<Candidate>,
        if_absent: Problem,
    ) -> Self {
        Self {
            config: config.clone(),
            source,
            candidates,
            if_absent,
            current: None,
            retry_timer: RetryTimer::default(),
            last_read_at: None,
            busy_totals: Vec::new(),
            busy_in_interval: Vec::new(),
        }
    }

    pub fn read(
        &mut self,
        cpus: &mut [CpuReading],
        now: Micros,
        skipped: &CpuSet,
        limits: &mut Limits,
    ) -> SourceStatus {
        if !cpus.is_empty() && self.retry_timer.restart_if_due(now) {
            self.open_best(0, cpus);
        }
        let length = now - self.last_read_at.replace(now).unwrap_or(now);
        match self.current {
            Some(_) => self.update_busy_times(cpus),
            None => self.busy_totals.clear(),
        }
        while let Some((index, method)) = &mut self.current {
            let index = *index;
            let interval = CpuInterval {
                end: now,
                length,
                busy: &self.busy_in_interval,
                skipped,
            };
            match method.read(cpus, &interval) {
                Ok(issues) => {
                    limits.extend(issues.limits);
                    let name = self.candidates[index].name;
                    let status = SourceStatus::present(self.source, name, issues.problem);
                    return status.falling_back(self.failure_before(index).map(Unusable::problem));
                }
                Err(why) => {
                    self.current = None;
                    self.candidates[index].failure = Some(why);
                    self.open_best(index + 1, cpus);
                }
            }
        }
        match self.failure_before(self.candidates.len()) {
            Some(why) if !why.is_missing() => {
                SourceStatus::present(self.source, "none", Some(why.problem().clone()))
            }
            _ => SourceStatus::absent(self.source, self.if_absent.clone()),
        }
    }

    /// Switches to the best candidate that opens, from index `first` on, if it is better than the
    /// method in use.
    fn open_best(&mut self, first: usize, cpus: &[CpuReading]) {
        let end = (self.current.as_ref()).map_or(self.candidates.len(), |&(index, _)| index);
        for (index, candidate) in self.candidates.iter_mut().enumerate().take(end).skip(first) {
            if candidate
                .failure
                .as_ref()
                .is_some_and(Unusable::is_permanent)
            {
                continue;
            }
            match (candidate.open)(&self.config, cpus) {
                Ok(method) => {
                    self.current = Some((index, method));
                    candidate.failure = None;
                    return;
                }
                Err(why) => candidate.failure = Some(why),
            }
        }
    }

    /// Why no candidate before `index` is in use. A failure that an administrator could mend is
    /// preferred to an interface that the node does not have.
    fn failure_before(&self, index: usize) -> Option<&Unusable> {
        let failures = self.candidates[..index]
            .iter()
            .flat_map(|candidate| &candidate.failure);
        failures.min_by_key(|why| why.is_missing())
    }

    fn update_busy_times(&mut self, cpus: &[CpuReading]) {
        let ids = cpus.last().map_or(0, |cpu| cpu.id as usize + 1);
        self.busy_totals
            .resize(ids.max(self.busy_totals.len()), None);
        self.busy_in_interval.clear();
        self.busy_in_interval.extend(cpus.iter().map(|cpu| {
            let last = std::mem::replace(self.busy_totals.get_mut(cpu.id as usize)?, cpu.busy);
            Some(cpu.busy? - last?)
        }));
    }
}
