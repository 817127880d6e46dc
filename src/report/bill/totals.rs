//! Adding up slices by owner and by consumer.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use super::basis::Meter;
use super::coverage::{Allocation, allocations};
use super::doubts::{Doubt, Doubts};
use super::readers::{ByKey, Slice};
use super::{Grouping, Request};
use crate::query::FIRST_SCRAPE;
use crate::query::counter_history::Gains;
use crate::query::counters::Key;
use crate::query::run_owners::shares;
use crate::query::slurm_runs::SlurmRun;

#[derive(Clone, Copy, Default)]
pub struct Energy {
    pub joules: f64,
    /// A part of it.
    pub gpu: f64,
}

impl Energy {
    fn add(&mut self, joules: f64, meter: Meter) {
        self.joules += joules;
        self.gpu += if meter == Meter::Gpu { joules } else { 0.0 };
    }
}

#[derive(Default)]
pub struct Usage {
    /// `None` while no node has reported any of its jobs.
    pub energy: Option<Energy>,
    /// A hash of each job's id and user, so that an id which is used again is another job.
    pub jobs: HashSet<u64>,
    pub node_seconds: f64,
    pub doubts: Doubts,
}

#[derive(Default)]
pub struct Totals {
    /// `None` for the jobs whose owner is not known.
    pub owners: BTreeMap<Option<String>, Usage>,
    pub consumers: BTreeMap<String, Energy>,
    pub has_gpus: bool,
    pub has_estimates: bool,
    /// What nodes gained in gaps in scraping, before the period.
    pub carried_in: f64,
    /// How far nodes' counters went back.
    pub fallen: f64,
    /// Of runs that have only just begun, and that the cluster role has yet to list.
    pub not_yet_listed: f64,
    hasher: RandomState,
}

/// The share of a time that lies before the period, unless that is just the wait for a scrape.
fn share_before((from, to): (f64, f64), request: &Request) -> f64 {
    let start = request.period.from as f64;
    match from.is_finite() && from < start - FIRST_SCRAPE && to > from {
        true => (start.min(to) - from) / (to - from),
        false => 0.0,
    }
}

impl Totals {
    /// `unwatched` is the most seconds on nodes in which a job could have run unseen.
    pub fn add(&mut self, slice: &Slice, unwatched: f64, request: &Request) {
        for gains in &slice.meters {
            let is_billed = |(key, _): &(&Key, &Gains)| slice.bills(gains.meter, &key.node);
            for (_, of_node) in gains.consumers.iter().filter(is_billed) {
                self.add_node(gains.meter, of_node, request);
            }
            for (key, of_job) in gains.jobs.iter().filter(is_billed) {
                self.add_job(slice, gains.meter, (key, of_job), request);
            }
        }
        let allocations = allocations(slice, request);
        // Without PrologFlags=Contain a job has a cgroup only while a step runs. So a node that lacks
        // it has lost something only as far as any node was not watched.
        let mut unexplained = BTreeMap::new();
        for allocation in &allocations {
            let rest = unexplained
                .entry(request.by.of(&allocation.run.owner))
                .or_insert(unwatched);
            let absent = allocation.absent_seconds.min(*rest);
            *rest -= absent;
            let usage = self.usage(allocation.job, Some(allocation.run), request.by);
            usage.node_seconds += allocation.node_seconds;
            usage.doubts.add(Doubt::Unreported, absent);
            for &(doubt, seconds) in &allocation.doubts {
                usage.doubts.add(doubt, seconds);
            }
        }
        self.add_doubts_of_nodes(slice, &allocations, request);
    }

    /// Also counts the job as one of that owner's.
    fn usage(&mut self, job: &str, run: Option<&SlurmRun>, by: Grouping) -> &mut Usage {
        let name = run.map(|run| by.of(&run.owner)).filter(|it| !it.is_empty());
        let usage = self.owners.entry(name.map(str::to_owned)).or_default();
        let user = run.map(|run| &run.owner.user);
        usage.jobs.insert(self.hasher.hash_one((job, user)));
        usage
    }

    fn add_node(&mut self, meter: Meter, gains: &Gains, request: &Request) {
        for (part, &joules) in &gains.by_part {
            (self.consumers.entry(part[0].clone()).or_default()).add(joules, meter);
        }
        self.has_gpus |= meter == Meter::Gpu && !request.whole_node;
        self.has_estimates |= meter == Meter::Platform;
        self.fallen += gains.fallen;
        for gain in &gains.timeline {
            self.carried_in += gain.amount * share_before((gain.since, gain.until), request);
        }
    }

    fn add_job(&mut self, slice: &Slice, meter: Meter, job: (&Key, &Gains), request: &Request) {
        let (key, gains) = job;
        let (segments, runs) = (slice.runs.segments(key), slice.runs.of_job(&key.job));
        let is_young =
            (segments.last()).is_some_and(|it| it.from > request.now as f64 - FIRST_SCRAPE);
        for gain in &gains.timeline {
            let shares = shares(gain, meter.name(), &segments);
            let run = |place: Option<usize>| place.map(|place| &runs[place]);
            let owner = |place| run(place).map(|run| request.by.of(&run.owner));
            for share in &shares {
                if share.slurm_run.is_none() && is_young {
                    self.not_yet_listed += share.amount;
                }
                let usage = self.usage(&key.job, run(share.slurm_run), request.by);
                (usage.energy.get_or_insert_default()).add(share.amount, meter);
                let earlier = share_before((share.from, share.to), request);
                usage.doubts.add(Doubt::OtherPeriod, share.amount * earlier);
                let is_another = |other: &_| owner(*other) != owner(share.slurm_run);
                if share.is_by_time && shares.iter().map(|it| &it.slurm_run).any(is_another) {
                    usage.doubts.add(Doubt::SplitByTime, share.amount);
                }
            }
        }
        let doubts = [
            (Doubt::CounterFell, gains.fallen),
            (Doubt::OtherPeriod, gains.undated),
        ];
        for (doubt, joules) in doubts.into_iter().filter(|it| it.1 > 0.0) {
            self.doubt_job(slice, key, (doubt, joules), request.by);
        }
    }

    /// It is not known which of the job's runs in the slice it touches, so each of them has it.
    fn doubt_job(&mut self, slice: &Slice, key: &Key, doubt: (Doubt, f64), by: Grouping) {
        let mut segments = slice.runs.segments(key);
        let (from, to) = (slice.span.from as f64 - FIRST_SCRAPE, slice.span.to as f64);
        segments.retain(|segment| segment.to > from && segment.from < to);
        segments.dedup_by_key(|segment| segment.slurm_run);
        for segment in segments {
            let run = (segment.slurm_run).map(|place| &slice.runs.of_job(&key.job)[place]);
            self.usage(&key.job, run, by).doubts.add(doubt.0, doubt.1);
        }
    }

    /// What nodes say themselves of their jobs' figures.
    fn add_doubts_of_nodes(&mut self, slice: &Slice, all: &[Allocation], request: &Request) {
        let whole_nodes = all.iter().filter(|it| it.has_whole_nodes);
        let whole_nodes = HashSet::<&str>::from_iter(whole_nodes.map(|it| it.job));
        let mut add = |counters: &ByKey, doubt: &dyn Fn(&Key, &str) -> Option<Doubt>| {
            for (key, gains) in counters {
                for (part, &seconds) in gains.by_part.iter().filter(|it| *it.1 > 0.0) {
                    if let Some(doubt) = doubt(key, &part[0]) {
                        self.doubt_job(slice, key, (doubt, seconds), request.by);
                    }
                }
            }
        };
        add(&slice.unmeasured_of_jobs, &|key, meter| match meter {
            "platform" => (slice.bills(Meter::Platform, &key.node)).then_some(Doubt::RaplOnly),
            _ => Some(Doubt::Unmeasured),
        });
        add(&slice.estimated_of_jobs, &|key, reason| match reason {
            "unconfined" => (!whole_nodes.contains(key.job.as_str())).then_some(Doubt::Unconfined),
            _ => Some(Doubt::Estimated),
        });
    }
}
