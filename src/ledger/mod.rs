//! The books: pure arithmetic, with no I/O and no clock, on totals that are integers. Samples in, accounts out.
//!
//! `docs/accounting.md` gives the rules. Whatever derives `Serialize` here is part of the saved
//! state, by position: a new field goes last and has a default, none is skipped when empty, and
//! `tests/fixtures/formats` must still open.

mod cells;
mod cgroup;
mod counter;
mod cpus;
mod deferral;
mod device;
mod estate;
mod gpus;
mod idle;
mod job;
mod meter;
mod placement;
mod platform;
mod possession;
mod posting;
mod pot;
mod root;
mod runs;
mod series;
mod share;
mod split;
mod trend;
mod weights;
mod window;
mod zone;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::{
    Accounts, CgroupKey, Check, Consumer, ConsumerView, Domain, Ended, Flow, Limit, Limits, Look,
    MeterId, Microjoules, Micros, Microwatts, Moment, RootReading, Sample, Source, Streak,
    UnixMicros,
};
use cpus::Cpus;
use deferral::Deferral;
use gpus::Gpus;
use idle::IdleLearner;
use job::Job;
use meter::Meter;
use platform::{Inside, Platform};
use posting::Posting;
use root::Root;
use series::Published;
use share::{Interval, Sharer};
use window::Window;

/// Running time is booked at scheduler ticks, which on `nohz_full` CPUs are a second apart.
const BOOKING_LAG: Micros = Micros::from_secs(1);
/// More than reading two clocks one after the other can explain.
const SHORTEST_SUSPEND: Micros = Micros::from_millis(500);
/// A sample that comes later than this past its time was held up, and nothing was watched meanwhile.
const LATENESS: Micros = Micros::from_secs(2);

/// However long the interval, the sampler wakes this often, so that it can tell when it was stalled.
pub const HEARTBEAT: Micros = Micros::from_secs(1);
/// A longer time between two wake-ups was a stall.
pub const LONGEST_SLEEP: Micros = Micros(HEARTBEAT.0 + LATENESS.0);

#[derive(Clone, Debug)]
pub struct Config {
    /// Between two samples.
    pub interval: Micros,
    pub window: Micros,
    /// For each package, in the order of `Domain::SHARED`. Learned where it is not given.
    pub idle_power: [Option<Microwatts>; 2],
    pub linger: Micros,
    pub max_ended: usize,
    pub min_step_age: Micros,
    pub max_steps_per_job: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            interval: Micros::from_secs(1),
            window: Micros::from_secs(10),
            idle_power: [None; 2],
            linger: Micros::from_secs(300),
            max_ended: 2_000,
            min_step_age: Micros::from_secs(2),
            max_steps_per_job: 64,
        }
    }
}

/// One interval between two samples.
#[derive(Clone, Copy, Debug)]
struct Tick {
    start: Micros,
    end: Moment,
    slept: bool,
    /// Whether jobwatt was down, stalled or waiting for cgroups during it.
    is_late: bool,
    window: Micros,
}

impl Tick {
    fn length(self) -> Micros {
        self.end.boot - self.start
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Rejections([u64; Check::ALL.len()]);

impl Rejections {
    fn count(&mut self, check: Check) {
        self.0[check as usize] = self.0[check as usize].saturating_add(1);
    }

    fn of(self, check: Check) -> u64 {
        self.0[check as usize]
    }

    fn keep_if<T>(&mut self, possible: bool, check: Check, value: T) -> Option<T> {
        if !possible {
            self.count(check);
        }
        possible.then_some(value)
    }
}

/// What is needed to judge a cgroup's reading.
struct Context<'a> {
    now: Moment,
    most_cpus: u32,
    /// A cgroup that was not seen for longer was not being watched.
    longest_interval: Micros,
    rejections: &'a mut Rejections,
}

/// Looks up an entry of a list that is sorted by key, adding it if it is missing.
fn find_or_insert<T, K: Ord>(
    list: &mut Vec<T>,
    key: K,
    key_of: impl Fn(&T) -> K,
    new: impl FnOnce() -> T,
) -> &mut T {
    let index = list
        .binary_search_by_key(&key, key_of)
        .unwrap_or_else(|index| {
            list.insert(index, new());
            index
        });
    &mut list[index]
}

/// All that a ledger knows, which is what is saved. Save it straight after a sample.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Books {
    sampled_at: Option<Moment>,
    /// When all cgroups were last read.
    cgroups_read_at: Option<Micros>,
    suspended: Micros,
    rejections: Rejections,
    /// Sorted by id.
    meters: Vec<Meter>,
    /// From an earlier boot, for meters that have not been seen in this one.
    idle_memory: Vec<(MeterId, IdleLearner)>,
    /// In the orders of `Consumer::ALL` and `Domain::SHARED`.
    consumers: [[Microjoules; 2]; Consumer::ALL.len()],
    cpus: Cpus,
    sharer: Sharer,
    /// Sorted by key.
    roots: Vec<Root>,
    published: Published,
    #[serde(default)]
    gpus: Gpus,
    #[serde(default)]
    platform: Platform,
    /// When its counters started from 0.
    #[serde(default)]
    started: Option<UnixMicros>,
    /// Of samples at which a cgroup's CPU time was left out.
    #[serde(skip)]
    cgroup_streak: Streak,
}

impl Books {
    /// Closes every open job and step at the last sample, as after a reboot.
    pub fn close_all(&mut self) -> Vec<Ended> {
        let mut ended = Vec::new();
        for job in self.roots.iter_mut().flat_map(|root| &mut root.jobs) {
            posting::close(job, &self.cpus.online, self.sampled_at, &mut ended);
        }
        ended
    }

    /// The cgroups that have an open account, once cgroups have been read.
    pub fn open_cgroups(&self) -> Option<BTreeSet<CgroupKey>> {
        let jobs = self.roots.iter().flat_map(|root| &root.jobs);
        let open = jobs
            .flat_map(Job::cgroups)
            .filter(|cgroup| cgroup.account.is_some());
        self.cgroups_read_at
            .map(|_| open.map(|cgroup| cgroup.key).collect())
    }

    /// New books, in which only learned idle power is kept.
    pub fn start_over(mut self) -> Self {
        (self.idle_memory).extend(self.meters.into_iter().map(Meter::into_idle));
        Self {
            idle_memory: self.idle_memory,
            ..Self::default()
        }
    }

    fn meter(&mut self, id: MeterId) -> &mut Meter {
        let new = || {
            let remembered = self.idle_memory.iter().position(|(meter, _)| *meter == id);
            let idle = remembered.map(|index| self.idle_memory.remove(index).1);
            Meter::new(id).with_idle(idle.unwrap_or_default())
        };
        find_or_insert(&mut self.meters, id, |meter| meter.id, new)
    }

    fn measure(&mut self, sample: &Sample, tick: Tick) {
        for zone in &sample.zones {
            self.meter(zone.id.meter).add_die(zone.id.die);
        }
        // A package without a zone, beside one with, is a hole in the node's total.
        let domain = Domain::Package;
        if self.meters.iter().any(|meter| meter.id.domain == domain) {
            for index in 0..self.cpus.sockets.len() {
                if let Some(package) = self.cpus.sockets[index].package {
                    self.meter(MeterId { domain, package });
                }
            }
        }
        for meter in &mut self.meters {
            meter.measure(&sample.zones, tick, &mut self.rejections);
        }
    }

    /// After RAPL's energy has been shared, which the estimate builds on.
    fn share_devices(&mut self, sample: &Sample, tick: Tick) {
        let (readings, rejections) = (&sample.devices, &mut self.rejections);
        let knows_jobs = sample.roots.is_some();
        let inside = Inside {
            meters: &self.meters,
            gpus: (self.gpus).share(readings, &mut self.roots, knows_jobs, tick, rejections),
            knows_jobs,
        };
        self.platform.measure(readings, tick, rejections);
        self.platform
            .estimate(&inside, &mut self.roots, &self.cpus, tick);
    }

    /// With `all`, a root that is not listed has gone.
    fn observe(
        &mut self,
        readings: &[RootReading],
        all: bool,
        now: Moment,
        longest_interval: Micros,
    ) {
        let rejected = self.rejections.of(Check::CpuTime);
        let cx = &mut Context {
            now,
            most_cpus: self.cpus.most(),
            longest_interval,
            rejections: &mut self.rejections,
        };
        let read_at = self.cgroups_read_at;
        for reading in readings {
            let new = || Root::new(reading, read_at);
            let root = find_or_insert(&mut self.roots, reading.key, |root| root.key, new);
            root.observe(reading, read_at, cx);
        }
        if all {
            for root in &mut self.roots {
                if readings.iter().all(|reading| reading.key != root.key) {
                    root.vanish(cx);
                }
                root.jobs.iter_mut().for_each(|job| job.end_abandoned(now));
            }
            self.cgroups_read_at = Some(now.boot);
            match self.rejections.of(Check::CpuTime) > rejected {
                true => self.cgroup_streak.reject(now.boot),
                false => self.cgroup_streak.accept(),
            }
        }
    }
}

/// What one sample brought about, beside new totals.
#[derive(Debug, Default)]
pub struct Outcome {
    pub ended: Vec<Ended>,
    pub limits: Limits,
}

#[derive(Clone, Debug)]
pub struct Ledger {
    config: Config,
    books: Books,
    consumer_windows: [Window; Consumer::ALL.len()],
    /// Set while the books wait for cgroups that cannot be read.
    deferral: Option<Box<Deferral>>,
    /// Whether cgroups went unwatched at some time since the last sample in the books.
    was_stalled: bool,
}

impl Ledger {
    pub fn new(config: Config, books: Books) -> Self {
        Self {
            config,
            books,
            consumer_windows: Default::default(),
            deferral: None,
            was_stalled: false,
        }
    }

    pub fn books(&self) -> &Books {
        &self.books
    }

    /// A stall need not make a sample late if the interval is long, so the sampler tells of it.
    pub fn note_stall(&mut self) {
        self.was_stalled = true;
    }

    /// What was not seen for longer than this was not being watched.
    fn longest_interval(&self) -> Micros {
        let ordinary = self.config.interval + LATENESS;
        match self.was_stalled {
            true => ordinary.min(LONGEST_SLEEP),
            false => ordinary,
        }
    }

    /// Takes CPU times that were read between two samples. Their energy follows with the next.
    pub fn observe(&mut self, look: &Look) {
        let longest_interval = self.longest_interval();
        (self.books).observe(&look.roots, false, look.at, longest_interval);
        if let Some(deferral) = &mut self.deferral {
            deferral.copy.observe(look);
        }
    }

    /// Enters a sample in the books, whether or not it has cgroups.
    fn enter(&mut self, sample: &Sample) -> Outcome {
        let longest_interval = self.longest_interval();
        self.was_stalled = false;
        let (books, config) = (&mut self.books, &self.config);
        let start = books.sampled_at.replace(sample.at).unwrap_or(sample.at);
        // Books of state versions 1 and 2 do not say, but their meters know their own age.
        books.started.get_or_insert_with(|| {
            let age = books.meters.iter().map(Meter::age).max();
            start.back_to(start.boot - age.unwrap_or_default()).wall
        });
        let slept = sample.suspended - std::mem::replace(&mut books.suspended, sample.suspended);
        let tick = Tick {
            start: start.boot,
            end: sample.at,
            slept: slept >= SHORTEST_SUSPEND,
            is_late: sample.at.boot - start.boot > longest_interval,
            window: config.window,
        };
        (books.cpus).advance(&sample.cpus, tick, &mut books.rejections);
        books.measure(sample, tick);
        if let Some(roots) = &sample.roots {
            books.observe(roots, true, sample.at, longest_interval);
        }

        let jobs = books.roots.iter().flat_map(|root| &root.jobs);
        (books.cpus).divide(jobs.flat_map(Job::cgroups).flat_map(|cgroup| &cgroup.cpus));

        let shares = books.sharer.share(Interval {
            tick,
            config,
            cpus: &mut books.cpus,
            meters: &mut books.meters,
            roots: sample.roots.as_ref().map(|_| books.roots.as_mut_slice()),
        });
        let mut shared = books.meters.iter().filter(|meter| meter.is_shared());
        let complete = shared.all(|meter| meter.latest.is_some());
        for (index, share) in shares.iter().enumerate() {
            for (total, parts) in books.consumers[index].iter_mut().zip(share.energy) {
                *total += parts.unwrap_or_default().total();
            }
            let flow = complete.then(|| Flow {
                energy: share.total_energy().unwrap_or_default(),
                measured: tick.length(),
                ..Flow::default()
            });
            self.consumer_windows[index].push(tick.end.boot, flow.unwrap_or_default(), tick.window);
        }

        books.share_devices(sample, tick);

        let mut outcome = Outcome::default();
        books.published.open_interval();
        let mut posting = Posting {
            tick,
            config,
            cpus: &books.cpus,
            known_until: books.cgroups_read_at.unwrap_or(tick.end.boot),
            published: &mut books.published,
            ended: &mut outcome.ended,
        };
        posting.post_all(&mut books.roots);
        for root in &mut books.roots {
            root.jobs.retain(|job| !job.cgroup.is_gone());
        }
        books
            .roots
            .retain(|root| root.is_worth_keeping(tick.end.boot));
        if books.published.close_interval(tick, config) {
            outcome.limits.insert(Limit::Ended);
        }
        outcome
    }

    pub fn accounts(&self) -> Accounts {
        let (books, config) = (&self.books, &self.config);
        let shared = || books.meters.iter().filter(|meter| meter.is_shared());
        // One unknown meter makes the sum unknown.
        let node_total = |of: fn(&Meter) -> Option<Microwatts>| {
            shared().next().and_then(|_| shared().map(of).sum())
        };
        let power = node_total(Meter::power);
        let begun = |domain| shared().any(|m| m.id.domain == domain && m.energy.is_some());
        let consumer = |index: usize| ConsumerView {
            energy: [0, 1].map(|d| begun(Domain::SHARED[d]).then_some(books.consumers[index][d])),
            power: power.and(self.consumer_windows[index].flow().power()),
            gpu_energy: books.gpus.consumed_by(index),
            estimate: books.platform.consumed_by(index),
        };
        let cgroups = books.cgroup_streak.is_lasting().then_some(Source::Cgroup);
        let accounts = Accounts {
            at: books.sampled_at.unwrap_or_default().wall,
            started: books.started,
            window: config.window,
            meters: (books.meters.iter().filter(|m| !m.is_dead()))
                .map(|m| m.view(config))
                .collect(),
            gpus: books.gpus.views(),
            platform: books.platform.views(&books.meters),
            estimated_from: books.platform.in_use.clone(),
            consumers: std::array::from_fn(consumer),
            power,
            average_power: node_total(Meter::average_power),
            frequency: books.cpus.frequency(),
            cpus: Some(books.cpus.online.count()).filter(|&count| count > 0),
            busy: books.cpus.total_busy,
            jobs: books.published.views(config),
            implausible: books.rejections.0,
            unusable: books.cpus.unusable_sources().chain(cgroups).collect(),
        };
        match &self.deferral {
            Some(deferral) => deferral.accounts(accounts),
            None => accounts,
        }
    }
}
