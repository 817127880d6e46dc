//! Everything that Prometheus has of one slice after another. Each joule is in the slice in which
//! Prometheus first saw it, so none is billed twice.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::Request;
use super::basis::{ESTIMATED_OF_JOBS, Meter, UNMEASURED_OF_JOBS};
use crate::query::Result;
use crate::query::counter_history::Gains;
use crate::query::counters::{Counted, CounterReader, Key, Scope};
use crate::query::node_runs::{self, NodeRuns};
use crate::query::nodes::Nodes;
use crate::query::origins::{ACCOUNTING_START, Extent, OriginRanges};
use crate::query::prometheus::{Prometheus, Span};
use crate::query::run_owners::{Segment, has_several_owners, segments};
use crate::query::slurm_runs::{SlurmRun, SlurmRuns};

/// The controller is polled, so a job may be listed a little before or after its energy is seen.
const NEAR: i64 = 600;
/// For the jobs that ran while the cluster role was away.
const FAR: i64 = 86_400;

pub type ByKey = BTreeMap<Key, Gains>;

pub struct Runs {
    pub on_nodes: NodeRuns,
    pub of_slurm: SlurmRuns,
}

impl Runs {
    fn read(prometheus: &Prometheus, nodes: &Nodes, slice: Span, now: i64) -> Result<Self> {
        let (all, mut near) = ([String::new()], slice.widened(NEAR));
        // Running jobs are told by their series at its end.
        near.to = near.to.min(now);
        let mut runs = Self {
            on_nodes: node_runs::read(prometheus, nodes, &all, near)?,
            of_slurm: SlurmRuns::matching(prometheus, &all, near)?,
        };
        let is_unlisted = |key: &&Key| (runs.segments(key).iter()).any(|it| it.slurm_run.is_none());
        let unlisted = runs.on_nodes.keys().filter(is_unlisted);
        let ids = unlisted.map(|key| key.job.as_str());
        let further = SlurmRuns::of_jobs(prometheus, ids, slice.widened(FAR))?;
        runs.of_slurm.add(further);
        Ok(runs)
    }

    pub fn of_job(&self, id: &str) -> &[SlurmRun] {
        self.of_slurm.jobs.get(id).map_or(&[], Vec::as_slice)
    }

    pub fn segments(&self, key: &Key) -> Vec<Segment<'_>> {
        let on_node = self.on_nodes.get(key).map_or(&[][..], Vec::as_slice);
        segments(on_node, self.of_job(&key.job))
    }

    fn has_several_owners(&self, key: &Key) -> bool {
        has_several_owners(&self.segments(key), self.of_job(&key.job))
    }
}

/// What one kind of meter gained.
pub struct MeterGains {
    pub meter: Meter,
    pub consumers: ByKey,
    pub jobs: ByKey,
    pub unmeasured: ByKey,
}

pub struct Slice {
    pub span: Span,
    pub runs: Runs,
    pub meters: Vec<MeterGains>,
    pub unmeasured_of_jobs: ByKey,
    pub estimated_of_jobs: ByKey,
    /// The nodes that are billed by a whole-node meter.
    pub estimated_nodes: BTreeSet<String>,
    /// Those that say of each job how long it was unmeasured, which release 0.1.0 did not for RAPL.
    pub nodes_that_tell: BTreeSet<String>,
    /// How many each node has.
    pub cpus: BTreeMap<String, f64>,
}

impl Slice {
    /// Whether this meter's energy on that node goes on the bill.
    pub fn bills(&self, meter: Meter, node: &str) -> bool {
        (meter == Meter::Platform) == self.estimated_nodes.contains(node)
    }
}

struct MeterReaders {
    meter: Meter,
    consumers: CounterReader,
    jobs: CounterReader,
    unmeasured: Option<CounterReader>,
}

pub struct Readers {
    now: i64,
    meters: Vec<MeterReaders>,
    unmeasured_of_jobs: CounterReader,
    estimated_of_jobs: CounterReader,
}

impl Readers {
    pub fn new(request: &Request) -> Self {
        let reader = |counter| {
            CounterReader::new(
                counter,
                Counted::InPeriod {
                    from: request.period.from,
                },
            )
        };
        let meters = [Meter::Rapl, Meter::Gpu].into_iter();
        let meters = meters.chain(request.whole_node.then_some(Meter::Platform));
        let of_meter = |meter: Meter| MeterReaders {
            meter,
            consumers: reader(meter.of_consumers()),
            jobs: reader(meter.of_jobs()),
            unmeasured: meter.unmeasured().map(reader),
        };
        Self {
            now: request.now,
            meters: meters.map(of_meter).collect(),
            unmeasured_of_jobs: reader(UNMEASURED_OF_JOBS),
            estimated_of_jobs: reader(ESTIMATED_OF_JOBS),
        }
    }

    pub fn read(&mut self, prometheus: &Prometheus, nodes: &Nodes, span: Span) -> Result<Slice> {
        let (all, runs) = (
            [String::new()],
            Runs::read(prometheus, nodes, span, self.now)?,
        );
        let mut origins = OriginRanges::default();
        origins.add_nodes(prometheus, &all, (span, Extent::Whole))?;
        origins.add_jobs(prometheus, &all, (span, Extent::Whole))?;
        let detailed = (runs.on_nodes.keys()).filter(|key| runs.has_several_owners(key));
        let (detailed, none) = (detailed.cloned().collect(), HashSet::new());
        let scope = Scope {
            prometheus,
            nodes,
            span,
            matchers: &all,
            origins: &origins,
            detailed: &detailed,
            new_nodes: &none,
        };
        let mut meters = Vec::new();
        for readers in &mut self.meters {
            let consumers = readers.consumers.gains(scope)?;
            let new_nodes = &readers.consumers.new_nodes;
            meters.push(MeterGains {
                meter: readers.meter,
                consumers,
                jobs: readers.jobs.gains(Scope { new_nodes, ..scope })?,
                unmeasured: match &mut readers.unmeasured {
                    Some(reader) => reader.gains(scope)?,
                    None => ByKey::new(),
                },
            });
        }
        let platform = meters.iter().filter(|it| it.meter == Meter::Platform);
        let estimated_nodes = platform.flat_map(|it| it.consumers.keys());
        let cpus = prometheus.over_each("max_over_time", "node_cpus", &all, span)?;
        let newer = prometheus.over_each("max_over_time", ACCOUNTING_START, &all, span)?;
        Ok(Slice {
            nodes_that_tell: newer.iter().map(|it| nodes.name(it).into()).collect(),
            span,
            cpus: (cpus.iter().map(|it| (nodes.name(it).into(), it.value()))).collect(),
            estimated_nodes: estimated_nodes.map(|key| key.node.clone()).collect(),
            meters,
            unmeasured_of_jobs: self.unmeasured_of_jobs.gains(scope)?,
            estimated_of_jobs: self.estimated_of_jobs.gains(scope)?,
            runs,
        })
    }
}
