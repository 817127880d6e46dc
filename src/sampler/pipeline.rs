//! The work of one sample on a node: read every source (energy meters, CPUs and cgroups), add the
//! readings to the ledger (the accounting), save the ledger's state, and publish a snapshot for
//! scrapes and OTLP pushes.
//!
//! A thread that hangs in a read or write is abandoned, and another thread takes over the same
//! pipeline. If the abandoned thread ever returns, it must change nothing, so the pipeline checks
//! `progress.is_abandoned()` after each step that can hang. Times here are times since boot.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::health_log::HealthLog;
use super::latest::SnapshotPublisher;
use super::limit_hits::{HitCounts, LimitHits};
use super::sampled_node::SampledNode;
use super::schedule::{SampleKind, SampleSchedule};
use super::unusable_sources::mark_unusable_sources;
use super::update_budget::UpdateBudget;
use crate::ledger::Ledger;
use crate::model::{
    Limit, Limits, Micros, NodeInfo, ProcessStats, SamplingMode, Snapshot, SourceStatus,
};
use crate::probe::guard::ThreadProgress;
use crate::probe::{Observation, clock, process};
use crate::store::{EncodedState, Store};

/// How often the process's own memory and descriptors are read from `/proc`. That is at every
/// third sample by default.
const PROCESS_STATS_INTERVAL: Micros = Micros::from_secs(14);

pub struct SamplerSetup {
    pub node: Box<dyn SampledNode>,
    pub info: Arc<NodeInfo>,
    pub ledger: Ledger,
    /// Saves the ledger's state, and a record (a JSON line) for each ended job and step. `None` if
    /// nothing is to be saved.
    pub store: Option<Store>,
    pub mode: SamplingMode,
}

pub struct SamplePipeline {
    pub node: Box<dyn SampledNode>,
    info: Arc<NodeInfo>,
    store: Option<Store>,
    publisher: SnapshotPublisher,
    /// No source is read and nothing is saved under this lock, so a thread that hangs leaves it
    /// free.
    state: Mutex<PipelineState>,
}

struct PipelineState {
    ledger: Ledger,
    health_log: HealthLog,
    /// How often each `Limit` was reached. A limit is a bound on jobwatt's own work or memory.
    limit_hits: LimitHits,
    /// Limits the CPU time that is spent on reading cgroups between samples.
    update_budget: UpdateBudget,
    process_stats: Option<ProcessStats>,
    process_stats_read_at: Micros,
}

/// The earliest and latest time for the next update, which reads cgroups between two samples.
pub struct UpdateSchedule {
    /// No update may start earlier, so that updates stay cheap.
    pub not_before: Micros,
    /// An update is due then even if no cgroup has been made or removed.
    pub due: Option<Micros>,
}

impl SamplePipeline {
    pub fn new(setup: SamplerSetup, publisher: SnapshotPublisher) -> Self {
        Self {
            node: setup.node,
            info: setup.info,
            store: setup.store,
            publisher,
            state: Mutex::new(PipelineState {
                ledger: setup.ledger,
                health_log: HealthLog::default(),
                limit_hits: LimitHits::default(),
                update_budget: UpdateBudget::default(),
                process_stats: None,
                process_stats_read_at: Micros::ZERO,
            }),
        }
    }

    fn state(&self) -> MutexGuard<'_, PipelineState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes and saves one sample, and publishes it if it is a regular one. `buffer` is reused from
    /// one save to the next. Returns when a cgroup update is due, if one is.
    pub fn sample(
        &self,
        kind: SampleKind,
        progress: &ThreadProgress,
        buffer: &mut EncodedState,
    ) -> Option<Micros> {
        let began = clock::since_boot();
        let Observation {
            sample,
            mut sources,
            mut limits,
            next_update,
        } = self.node.sample(progress);
        if progress.is_abandoned() {
            return None;
        }

        let outcome = self.state().ledger.add_sample(&sample);
        limits.extend(outcome.limits);
        // The state is saved before it is published, so that no counter falls after a crash.
        if let Some(store) = &self.store {
            if sample.has_wrong_dram_unit() {
                store.note_corrected_dram();
            }
            store.encode(
                self.state().ledger.state(),
                &outcome.ended,
                buffer,
                &mut limits,
            );
            sources.extend(store.write(buffer, progress));
        }
        if progress.is_abandoned() {
            return None;
        }

        match kind {
            SampleKind::Regular => self.publish(sources, limits, began),
            SampleKind::Extra => self.state().limit_hits.add_sample(limits),
        }
        next_update
    }

    /// Logs what has gone wrong in the sample that started at `began`, and publishes its snapshot.
    fn publish(&self, mut sources: Vec<SourceStatus>, mut limits: Limits, began: Micros) {
        let mut state = self.state();
        let ledger = state.ledger.snapshot();
        // A source also counts as failing if it can be read but the ledger cannot use its values.
        mark_unusable_sources(&ledger, &mut sources);
        state.health_log.log_sources(&sources);
        if state.update_budget.was_exhausted(began) {
            limits.insert(Limit::CgroupEvents);
        }
        state.limit_hits.add_sample(limits);
        if let Some(store) = &self.store {
            state.limit_hits.add_from_store(&store.take_limit_hits());
        }
        state.health_log.log_implausible(ledger.implausible);
        let snapshot = Snapshot {
            node: self.info.clone(),
            ledger,
            sources,
            limit_hits: state.limit_hits.counts(),
            process: state.process_stats(began),
            sample_duration: clock::since_boot() - began,
            // Data that Slurm's `PrivateData` hides is removed later, from a copy.
            withheld: None,
        };
        state.ledger.note_published();
        self.publisher.publish(Some(snapshot));
    }

    /// Adds the CPU time of cgroups that have been made or removed to the ledger, between two
    /// samples, and tells `schedule` of a change that calls for a sample. Returns `None` if the
    /// cgroups could not be read.
    pub fn update_cgroups(
        &self,
        progress: &ThreadProgress,
        schedule: &mut SampleSchedule,
    ) -> Option<UpdateSchedule> {
        let cpu_time_before = clock::thread_cpu_time();
        let (update, due) = self.node.update_cgroups(progress)?;
        let mut state = self.state();
        state.ledger.add_cgroup_update(&update);
        let now = clock::since_boot();
        if schedule.takes_changes()
            && let Some(change) = state.ledger.significant_change()
        {
            schedule.note_change(change, state.ledger.is_node_shared(), now);
        }
        let cpu_time = clock::thread_cpu_time() - cpu_time_before;
        let pause = (state.update_budget).pause_after(cpu_time, schedule.next_sample() - now);
        Some(UpdateSchedule {
            not_before: now + pause,
            due,
        })
    }

    pub fn is_node_shared(&self) -> bool {
        self.state().ledger.is_node_shared()
    }

    /// Tells the ledger that changes of cgroups may have been noticed late.
    pub fn note_stall(&self) {
        self.state().ledger.note_stall();
    }

    pub fn save_at_stop(&self, buffer: &mut EncodedState) {
        let Some(store) = &self.store else {
            return;
        };
        store.save_at_stop(buffer, |buffer| {
            let limits = &mut Limits::default();
            store.encode(self.state().ledger.state(), &[], buffer, limits);
        });
    }

    pub fn limit_hits(&self) -> HitCounts {
        self.state().limit_hits.counts()
    }

    /// As jobwatt exits, logs how many records were lost to a limit. `published` is what
    /// [`Self::limit_hits`] gave before the stop. No scrape has seen the losses since then, so they
    /// are left for jobwatt's next start to publish.
    pub fn report_stop(&self, published: HitCounts) {
        let Some(store) = &self.store else {
            return;
        };
        let mut state = self.state();
        state.limit_hits.add_from_store(&store.take_limit_hits());
        state.limit_hits.flush_log();
        let hits = state.limit_hits.counts();
        drop(state);
        let unpublished = |limit| (limit, hits[limit as usize] - published[limit as usize]);
        store.report_stop(Limit::ALL.map(unpublished).into());
    }
}

impl PipelineState {
    /// The CPU time is always current. The rest is read every [`PROCESS_STATS_INTERVAL`].
    fn process_stats(&mut self, now: Micros) -> Option<ProcessStats> {
        if self.process_stats.is_none()
            || now - self.process_stats_read_at >= PROCESS_STATS_INTERVAL
        {
            self.process_stats = process::own_stats(self.process_stats.map(|stats| stats.start));
            self.process_stats_read_at = now;
        }
        let cpu = clock::process_cpu_time();
        (self.process_stats).map(|stats| ProcessStats { cpu, ..stats })
    }
}
