//! Everything that the *ledger*, jobwatt's accounting, knows, and the order in which a sample
//! changes it.
//!
//! A *sample* is one reading of all the node's meters, CPUs and cgroups. A *root* is the cgroup
//! under which one slurmd makes its jobs' cgroups. An *update* is a reading of cgroups between
//! samples, when one was made or removed. *Devices* are GPUs and whole-node (`platform`) meters. In
//! a point in time, `boot` is the time since boot and `wall` is Unix time.
//!
//! The state is saved after each sample. If jobwatt restarts and finds the latest state, the time
//! for which it was down is simply one long interval between two samples.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::attribution::{GpuAttribution, Payers, PlatformAttribution, RaplAttribution};
use super::config::LedgerConfig;
use super::handovers;
use super::interval::{MAX_SAMPLE_DELAY, STALL_THRESHOLD, SampleInterval};
use super::readings::{CgroupReadContext, NodeCpus, RaplMeters, RejectionCounts};
use super::sorted::find_or_insert;
use super::usage::{
    AccountedJob, AccountedRoot, ConsumerTotals, KnownTotals, PublishedJobs, Publisher, all_jobs,
    all_jobs_mut, close_ended,
};
use crate::model::{
    CgroupKey, CgroupUpdate, Domain, EndedUsage, LedgerSnapshot, Limit, Limits, Micros, Moment,
    NodeChange, PlausibilityCheck, RejectionStreak, RootReading, Sample, Source, UnixMicros,
};

/// Time spent suspended is the difference of two clocks that are read one after the other, so it
/// jitters. An increase of less than this is not taken for a suspend.
const SHORTEST_SUSPEND: Micros = Micros::from_millis(500);

/// What one sample brought about, besides new totals.
#[derive(Debug, Default)]
pub struct SampleOutcome {
    /// The jobs and steps that have ended since the sample before.
    pub ended: Vec<EndedUsage>,
    /// The limits on jobwatt's own resources that were reached.
    pub limits: Limits,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LedgerState {
    sampled_at: Option<Moment>,
    /// When the counters started from 0.
    started: Option<UnixMicros>,
    /// When a sample last succeeded in reading the cgroups, as a time since boot.
    cgroups_read_at: Option<Micros>,
    /// The time that the machine had spent suspended since boot, at the last sample.
    suspended: Micros,
    /// How many readings have been rejected as impossible, by the check that they failed.
    rejections: RejectionCounts,
    rapl_meters: RaplMeters,
    cpus: NodeCpus,
    /// Sorted by key.
    roots: Vec<AccountedRoot>,
    /// The totals of the jobs and steps that are in the metrics.
    published: PublishedJobs,
    /// The node's energy, divided among four *consumers*:
    /// - all jobs together;
    /// - work outside Slurm;
    /// - CPUs and GPUs that no job holds;
    /// - work that may be a job's, but whose job is not known.
    consumers: ConsumerTotals,
    /// This and the next two each charge one kind of meter's energy to jobs and consumers.
    rapl: RaplAttribution,
    gpus: GpuAttribution,
    /// The meters for the whole node, such as a BMC's.
    platform: PlatformAttribution,
    /// For how long every sample has rejected some cgroup's CPU time.
    #[serde(skip)]
    cgroup_rejections: RejectionStreak,
    /// Whether jobwatt has been stalled, or unable to read cgroups, since the last sample.
    #[serde(skip)]
    was_stalled: bool,
    /// The time since boot of the last sample that was published. `None` stands for every sample.
    #[serde(skip)]
    published_at: Option<Micros>,
}

/// The parts of a [`LedgerState`] from which the journal's rows are made.
pub(super) struct LedgerTotals<'a> {
    pub sampled_at: Option<Moment>,
    pub started: Option<UnixMicros>,
    pub cgroups_read_at: Option<Micros>,
    pub rapl_meters: &'a RaplMeters,
    pub cpus: &'a NodeCpus,
    pub roots: &'a [AccountedRoot],
    pub consumers: &'a ConsumerTotals,
    pub gpus: &'a GpuAttribution,
}

impl LedgerState {
    pub(super) fn totals(&self) -> LedgerTotals<'_> {
        LedgerTotals {
            sampled_at: self.sampled_at,
            started: self.started,
            cgroups_read_at: self.cgroups_read_at,
            rapl_meters: &self.rapl_meters,
            cpus: &self.cpus,
            roots: &self.roots,
            consumers: &self.consumers,
            gpus: &self.gpus,
        }
    }

    /// Ends every job and step at the last sample, as is needed after a reboot.
    pub fn close_all(&mut self) -> Vec<EndedUsage> {
        let mut ended = Vec::new();
        for job in all_jobs_mut(&mut self.roots) {
            close_ended(job, &self.cpus.online, self.sampled_at, &mut ended);
        }
        ended
    }

    /// The cgroups of the jobs and steps that have not ended. `None` until cgroups have been read.
    pub fn unfinished_cgroups(&self) -> Option<BTreeSet<CgroupKey>> {
        let cgroups = all_jobs(&self.roots).flat_map(AccountedJob::cgroups);
        // A cgroup's `usage_so_far` belongs to the job or step in it, if there is one.
        let usage_so_far = cgroups.filter(|cgroup| cgroup.usage_so_far.is_some());
        self.cgroups_read_at
            .map(|_| usage_so_far.map(|cgroup| cgroup.key).collect())
    }

    /// Returns a state whose counters start from 0. Only what was learned of the meters is kept.
    pub fn start_over(self) -> Self {
        Self {
            rapl_meters: self.rapl_meters.keep_only_models(),
            ..Self::default()
        }
    }

    pub(super) fn add_sample(&mut self, sample: &Sample, config: &LedgerConfig) -> SampleOutcome {
        let interval = self.begin_interval(sample, config);
        let curve_of = |package| self.rapl_meters.clock_curve(package);
        self.cpus
            .advance(&sample.cpus, curve_of, interval, &mut self.rejections);
        self.rapl_meters
            .advance(&sample.zones, &self.cpus, interval, &mut self.rejections);
        if let Some(roots) = &sample.roots {
            self.read_all_cgroups(roots, sample.at, config);
        }
        self.attribute_energy(sample, interval, config);
        self.finish_interval(interval, config)
    }

    pub(super) fn add_cgroup_update(&mut self, update: &CgroupUpdate, config: &LedgerConfig) {
        self.read_cgroups(&update.roots, update.at, config);
    }

    pub(super) fn note_stall(&mut self) {
        self.was_stalled = true;
    }

    pub(super) fn note_published(&mut self) {
        self.published_at = self.sampled_at.map(|at| at.boot);
    }

    pub(super) fn significant_change(&self) -> Option<NodeChange> {
        handovers::significant_since(self.sampled_at?.boot, &self.roots, self.gpus.has_any())
    }

    pub(super) fn is_node_shared(&self) -> bool {
        let jobs = all_jobs(&self.roots).filter(|job| job.cgroup.usage_so_far.is_some());
        jobs.take(2).count() > 1
    }

    /// The longest time between two readings that still counts as normal. A longer interval is
    /// *unwatched*: jobs may have started or ended in it unnoticed.
    ///
    /// With a sample every 30 s, this is 32 s. But it is 3 s if jobwatt knows that it was stalled
    /// (stopped or given no CPU) since the last sample.
    fn max_watched_gap(&self, config: &LedgerConfig) -> Micros {
        let ordinary = config.interval + MAX_SAMPLE_DELAY;
        match self.was_stalled {
            true => ordinary.min(STALL_THRESHOLD),
            false => ordinary,
        }
    }

    fn begin_interval(&mut self, sample: &Sample, config: &LedgerConfig) -> SampleInterval {
        let start = self.sampled_at.replace(sample.at).unwrap_or(sample.at);
        self.started.get_or_insert(start.wall);
        let suspended_before = std::mem::replace(&mut self.suspended, sample.suspended);
        SampleInterval {
            start: start.boot,
            end: sample.at,
            had_suspend: sample.suspended - suspended_before >= SHORTEST_SUSPEND,
            is_unwatched: sample.at.boot - start.boot > self.max_watched_gap(config),
            window: config.window,
        }
    }

    fn read_cgroups(&mut self, readings: &[RootReading], now: Moment, config: &LedgerConfig) {
        let last_read = self.cgroups_read_at;
        let (roots, context) = &mut self.roots_and_context(now, config);
        for reading in readings {
            let new = || AccountedRoot::new(reading, last_read);
            let root = find_or_insert(roots, reading.key, |root| root.key, new);
            root.read(reading, last_read, context);
        }
    }

    /// Takes a sample's cgroups. A sample lists every root, so one that is missing has gone.
    fn read_all_cgroups(&mut self, readings: &[RootReading], now: Moment, config: &LedgerConfig) {
        let rejected_before = self.rejections.of(PlausibilityCheck::CpuTime);
        self.read_cgroups(readings, now, config);
        let (roots, context) = self.roots_and_context(now, config);
        for root in roots {
            if readings.iter().all(|reading| reading.key != root.key) {
                root.mark_missing(&context);
            }
            for job in &mut root.jobs {
                // A job or step whose cgroup has had no process for some seconds has ended, even if
                // the directory stays.
                job.end_if_long_empty(now);
            }
        }
        self.cgroups_read_at = Some(now.boot);
        match self.rejections.of(PlausibilityCheck::CpuTime) > rejected_before {
            true => self.cgroup_rejections.reject(now.boot),
            false => self.cgroup_rejections.accept(),
        }
    }

    fn roots_and_context(
        &mut self,
        now: Moment,
        config: &LedgerConfig,
    ) -> (&mut Vec<AccountedRoot>, CgroupReadContext<'_>) {
        let context = CgroupReadContext {
            now,
            max_cpus: self.cpus.max_cpus(),
            max_watched_gap: self.max_watched_gap(config),
            rejections: &mut self.rejections,
        };
        (&mut self.roots, context)
    }

    /// Charges the interval's energy to the *payers*: the jobs, their steps and the consumers.
    /// Whole-node meters come last, because a job's share of one is estimated from its RAPL and GPU
    /// energy and the CPUs that it holds.
    fn attribute_energy(
        &mut self,
        sample: &Sample,
        interval: SampleInterval,
        config: &LedgerConfig,
    ) {
        let cgroups = all_jobs(&self.roots).flat_map(AccountedJob::cgroups);
        // CPUs that are in the same cpusets are grouped into *blocks*, which are charged as one.
        self.cpus
            .divide_into_blocks(cgroups.flat_map(|cgroup| &cgroup.cpus));
        let mut payers = Payers {
            roots: &mut self.roots,
            are_jobs_known: sample.roots.is_some(),
            consumers: &mut self.consumers,
        };
        let (devices, rejections) = (&sample.devices, &mut self.rejections);
        let (rapl_meters, cpus) = (&mut self.rapl_meters, &mut self.cpus);
        self.rapl
            .attribute(rapl_meters, cpus, sample, &mut payers, interval, config);
        let gpu_energy = self
            .gpus
            .attribute(devices, &mut payers, interval, rejections);
        self.platform.advance(devices, interval, rejections);
        self.platform
            .attribute(rapl_meters, gpu_energy, cpus, &mut payers, interval);
    }

    /// Moves the interval's usage into the published totals, and drops what has ended.
    fn finish_interval(
        &mut self,
        interval: SampleInterval,
        config: &LedgerConfig,
    ) -> SampleOutcome {
        let mut outcome = SampleOutcome::default();
        self.published.begin_interval();
        let mut publisher = Publisher {
            interval,
            config,
            cpus: &self.cpus,
            jobs_known_until: self.cgroups_read_at.unwrap_or(interval.end.boot),
            published: &mut self.published,
            ended: &mut outcome.ended,
        };
        publisher.publish_all(&mut self.roots);
        self.roots.retain_mut(|root| {
            root.jobs.retain(|job| !job.cgroup.is_gone());
            // A root that has gone is kept for a while if it still has jobs.
            root.is_worth_keeping(interval.end.boot)
        });
        let unpublished_from = (self.published_at).map_or(interval.end.boot, |at| at + Micros(1));
        self.published
            .finish_interval(interval, unpublished_from, config);
        // Ended jobs and steps stay in the metrics for a while. `Limit::EndedInScrape` says that
        // there were too many, so that some were dropped early.
        if self.published.drop_excess_ended(unpublished_from, config) {
            outcome.limits.insert(Limit::EndedInScrape);
        }
        self.was_stalled = false;
        outcome
    }

    /// The time since boot of the last sample, or `None` if it could not read the cgroups.
    pub(super) fn last_sample_if_it_had_cgroups(&self) -> Option<Micros> {
        let last_sample = self.sampled_at?.boot;
        self.cgroups_read_at.filter(|&at| at == last_sample)
    }

    /// Whether a GPU or a whole-node meter has been seen in this boot.
    pub(super) fn has_devices(&self) -> bool {
        !self.gpus.is_empty() || !self.platform.is_empty()
    }

    /// Marks a device as present if it is present in `later`. After a restart, a saved device is
    /// not present until a sample lists it. But while no cgroup can be read, this state takes no
    /// samples. They go to a copy of it, which is `later`.
    pub(super) fn copy_device_presence_from(&mut self, later: &Self) {
        self.gpus.copy_presence_from(&later.gpus);
        self.platform.copy_presence_from(&later.platform);
    }

    /// Everything that the metrics show. Each `views` gives the figures of one part.
    pub(super) fn snapshot(&self, config: &LedgerConfig) -> LedgerSnapshot {
        let rapl = &self.rapl_meters;
        let known = KnownTotals {
            rapl_domains: Domain::ATTRIBUTED.map(|domain| rapl.has_energy_for(domain)),
            rapl_power: rapl.power().is_some(),
            gpus: self.gpus.has_energy(),
        };
        // A source of data is published as `unusable` if its readings keep being rejected.
        let cgroups = (self.cgroup_rejections.is_lasting()).then_some(Source::Cgroup);
        LedgerSnapshot {
            at: self.sampled_at.unwrap_or_default().wall,
            started: self.started,
            window: config.window,
            meters: rapl.views(config),
            gpus: self.gpus.views(),
            platform: self.platform.views(rapl),
            platform_meter_in_use: self.platform.meter_in_use.clone(),
            consumers: self.consumers.views(known),
            power: rapl.power(),
            average_power: rapl.average_power(),
            frequency: self.cpus.frequency(),
            cpus: Some(self.cpus.online.count()).filter(|&count| count > 0),
            busy: self.cpus.total_busy,
            jobs: self.published.views(config),
            implausible: self.rejections.all(),
            unusable: self.cpus.unusable_sources().chain(cgroups).collect(),
        }
    }
}
