//! Adds up the energy that `jobwatt report` shows for a period, one *slice* (a few hours of it) at
//! a time. Energy that counts in the report is *billed*.
//!
//! A job's energy goes to the *owner* (account, user or partition) of the *run* (one start of the
//! job) that used it. Apart from that, each node's exporter has divided the node's energy among
//! four *consumers*: `jobs`, `system` (work outside jobs), `unallocated` (CPUs and GPUs that no job
//! held) and `unidentified` (work whose job is not known). Each owner also collects [`Caveat`]s,
//! the reasons why its energy may be wrong.
//!
//! A *segment* is the time on one node that belongs to one run. Its `slurm_index` is that run's
//! position among the job's runs as Slurm listed them, or `None` if Slurm never listed it.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use super::allocations::{RunAllocation, allocations};
use super::slice::PeriodSlice;
use crate::model::MeterKind;
use crate::query::caveats::Caveat;
use crate::query::counter_families::{UNCONFINED, meter_kind_named};
use crate::query::period_usage::{OwnerUsage, PeriodRequest, PeriodTotals, RowKey};
use crate::query::prometheus::counters::{Increases, IncreasesByKey};
use crate::query::prometheus::nodes::NodeJobStep;
use crate::query::prometheus::runs::{RunSegment, SlurmRun, divide_among_runs};
use crate::query::prometheus::times::{MAX_SCRAPE_DELAY, may_await_scrape};

pub struct TotalsBuilder<'a> {
    request: &'a PeriodRequest,
    totals: PeriodTotals,
    job_hasher: RandomState,
    /// A hash of each job's owner, id and user. The user is part of it because Slurm uses ids again.
    counted_jobs: HashSet<u64>,
}

impl<'a> TotalsBuilder<'a> {
    pub fn new(request: &'a PeriodRequest) -> Self {
        Self {
            request,
            totals: PeriodTotals::default(),
            job_hasher: RandomState::new(),
            counted_jobs: HashSet::new(),
        }
    }

    pub fn finish(self) -> PeriodTotals {
        self.totals
    }

    /// `unobserved_seconds` is the most time in the slice, added up over nodes, in which a job
    /// could have run without Prometheus getting its series, as when a node was not scraped.
    pub fn add_slice(&mut self, slice: &PeriodSlice, unobserved_seconds: f64) {
        // A node is billed either by its whole-node meter (`Platform`), such as a BMC's, or by RAPL
        // and GPUs, and never by both.
        for (&kind, meter) in &slice.meters {
            let is_billed =
                |(key, _): &(&NodeJobStep, &Increases)| slice.is_billed(kind, &key.node);
            for (_, increases) in meter.node_energy.iter().filter(is_billed) {
                self.add_node_energy(kind, increases);
            }
            for (job, increases) in meter.job_energy.iter().filter(is_billed) {
                self.add_job_energy(slice, kind, job, increases);
            }
        }
        let allocations = allocations(slice, self.request);
        self.add_allocations(&allocations, unobserved_seconds);
        self.add_caveats_from_nodes(slice, &allocations);
    }

    /// Counts the job among those of the run's owner, and returns that owner's usage.
    fn owner_of(&mut self, job_id: &str, run: Option<&SlurmRun>) -> &mut OwnerUsage {
        let name = run.map(|run| run.owner.name(self.request.by[0]));
        let name = name.filter(|name| !name.is_empty());
        let key = name.map(|name| RowKey::named(self.request.by[0], name));
        let usage = self.totals.owners.entry(key).or_default();
        let user = run.map(|run| &run.owner.user);
        let is_new = self
            .counted_jobs
            .insert(self.job_hasher.hash_one((name, job_id, user)));
        usage.jobs += usize::from(is_new);
        usage
    }

    /// An increase from `from` to `to` is billed in full, even if a gap in scraping makes it begin
    /// before the period. This returns the fraction of that time that lies before the period. It is
    /// 0 if `from` is at most `MAX_SCRAPE_DELAY` (150 s) before the period, which is normal.
    fn share_before_period(&self, from: f64, to: f64) -> f64 {
        let start = self.request.period.from as f64;
        match from.is_finite() && from < start - MAX_SCRAPE_DELAY && to > from {
            true => (start.min(to) - from) / (to - from),
            false => 0.0,
        }
    }

    fn add_node_energy(&mut self, kind: MeterKind, increases: &Increases) {
        for (labels, &joules) in &increases.by_series {
            let consumer = labels[0].clone();
            (self.totals.consumers.entry(consumer).or_default()).add(kind, joules);
        }
        self.totals.meter_kinds.insert(kind);
        // `decrease` is how far the counter fell without a reset, which it should never do.
        self.totals.joules_of_decreases += increases.decrease;
        for increase in &increases.timeline {
            let share = self.share_before_period(increase.since, increase.until);
            self.totals.joules_from_before += increase.amount * share;
        }
    }

    fn add_job_energy(
        &mut self,
        slice: &PeriodSlice,
        kind: MeterKind,
        job: &NodeJobStep,
        increases: &Increases,
    ) {
        let (by, now) = (self.request.by[0], self.request.now);
        let (segments, runs) = (
            slice.runs.segments_of(job),
            slice.runs.in_slurm.of_job(&job.job),
        );
        let run = |index: Option<usize>| index.map(|index| &runs[index]);
        let owner_name = |index| run(index).map(|run| run.owner.name(by));
        for increase in &increases.timeline {
            let shares = divide_among_runs(increase, kind, segments);
            let has_several_owners = (shares.windows(2))
                .any(|pair| owner_name(pair[0].slurm_index) != owner_name(pair[1].slurm_index));
            for share in &shares {
                if share.slurm_index.is_none() && may_yet_be_listed(segments, runs, share.to, now) {
                    self.totals.joules_not_yet_listed += share.joules;
                }
                let joules_from_before =
                    share.joules * self.share_before_period(share.from, share.to);
                let owner = self.owner_of(&job.job, run(share.slurm_index));
                owner.energy.get_or_insert_default().add(kind, share.joules);
                owner.caveats.add(Caveat::OtherPeriod, joules_from_before);
                // `is_split_by_time` means that the increase spans several runs, and could be
                // divided only in proportion to their times.
                if share.is_split_by_time && has_several_owners {
                    owner.caveats.add(Caveat::SplitByTime, share.joules);
                }
            }
        }
        self.add_caveat_to_job(slice, job, Caveat::CounterFell, increases.decrease);
        // `undated` is what the counter held at its first stored sample, if it is not known when
        // that was used. It is not billed.
        self.add_caveat_to_job(slice, job, Caveat::OtherPeriod, increases.undated);
    }

    /// Adds the time on nodes that Slurm gave each run in the slice, and the caveats about that
    /// time.
    fn add_allocations(&mut self, allocations: &[RunAllocation], unobserved_seconds: f64) {
        // Without PrologFlags=Contain, a job has a cgroup on a node only while a step runs there.
        // So a job's time on nodes that have no series of it (`absent_seconds`) need not be lost
        // data. For each owner, at most `unobserved_seconds` of it count as lost: if an owner's
        // jobs are absent for 600 s and only 60 s were unobserved, 60 s are lost.
        let mut unobserved_by_owner = BTreeMap::new();
        for allocation in allocations {
            let name = allocation.run.owner.name(self.request.by[0]);
            let unobserved = unobserved_by_owner
                .entry(name)
                .or_insert(unobserved_seconds);
            let lost_seconds = allocation.absent_seconds.min(*unobserved);
            *unobserved -= lost_seconds;
            let owner = self.owner_of(allocation.job_id, Some(allocation.run));
            owner.node_seconds += allocation.node_seconds;
            owner.caveats.add(Caveat::Unreported, lost_seconds);
            for &(caveat, seconds) in &allocation.caveats {
                owner.caveats.add(caveat, seconds);
            }
        }
    }

    /// Adds caveats for the time in which, as the nodes report, a job's energy was not measured, or
    /// was estimated because the exporter was down or the job had no cpuset (`UNCONFINED`).
    fn add_caveats_from_nodes(&mut self, slice: &PeriodSlice, allocations: &[RunAllocation]) {
        for (job, meter, seconds) in seconds_by_label(&slice.jobs_unmeasured_time) {
            // While the whole-node meter fails, a job is still billed what RAPL and GPUs measured.
            let caveat = match meter_kind_named(meter) {
                Some(kind @ MeterKind::Platform) if slice.is_billed(kind, &job.node) => {
                    Caveat::RaplOnly
                }
                Some(MeterKind::Platform) => continue,
                _ => Caveat::Unmeasured,
            };
            self.add_caveat_to_job(slice, job, caveat, seconds);
        }
        // A job that Slurm gave all CPUs of its nodes needs no cpuset to show which it held.
        let whole_nodes = allocations.iter().filter(|run| run.has_whole_nodes);
        let jobs_with_whole_nodes = HashSet::<&str>::from_iter(whole_nodes.map(|run| run.job_id));
        for (job, reason, seconds) in seconds_by_label(&slice.jobs_estimated_time) {
            let caveat = match reason {
                UNCONFINED if jobs_with_whole_nodes.contains(job.job.as_str()) => continue,
                UNCONFINED => Caveat::Unconfined,
                _ => Caveat::Estimated,
            };
            self.add_caveat_to_job(slice, job, caveat, seconds);
        }
    }

    /// It is not known which of the job's runs in the slice the caveat affects, so the owner of
    /// each run gets all of `amount`.
    fn add_caveat_to_job(
        &mut self,
        slice: &PeriodSlice,
        job: &NodeJobStep,
        caveat: Caveat,
        amount: f64,
    ) {
        if amount <= 0.0 {
            return;
        }
        let (from, to) = (
            slice.range.from as f64 - MAX_SCRAPE_DELAY,
            slice.range.to as f64,
        );
        let mut segments = Vec::from_iter(slice.runs.segments_of(job));
        segments.retain(|segment| segment.to > from && segment.from < to);
        segments.dedup_by_key(|segment| segment.slurm_index);
        for segment in segments {
            let run = segment.slurm_run(slice.runs.in_slurm.of_job(&job.job));
            self.owner_of(&job.job, run).caveats.add(caveat, amount);
        }
    }
}

/// Whether the unlisted run that a job was in up to `time` may only be too new to have been listed.
/// That is not so once a later run is listed, because Slurm lists only a job's latest run.
fn may_yet_be_listed(segments: &[RunSegment], runs: &[SlurmRun], time: f64, now: i64) -> bool {
    let is_unlisted = |segment: &&RunSegment| segment.slurm_index.is_none();
    let unlisted = || segments.iter().filter(is_unlisted);
    let begun = unlisted().rfind(|segment| segment.from <= time);
    begun.or_else(|| unlisted().next()).is_some_and(|segment| {
        may_await_scrape(segment.from, now) && runs.iter().all(|run| run.start <= segment.from)
    })
}

/// For counters of time that have one label: each series' job, the label's value, and the increase.
fn seconds_by_label(counters: &IncreasesByKey) -> impl Iterator<Item = (&NodeJobStep, &str, f64)> {
    counters.iter().flat_map(|(job, increases)| {
        (increases.by_series.iter())
            .map(move |(labels, &seconds)| (job, labels[0].as_str(), seconds))
    })
}
