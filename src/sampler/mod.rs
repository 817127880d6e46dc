//! The clock: read, account, save, publish. It runs on its own thread and never waits for a scrape.

pub mod departing;
mod latest;
mod look_load;
mod meter_fault;
pub mod poller;
pub mod privacy;
mod reporter;
mod watchdog;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use tracing::warn;

use crate::ledger::{HEARTBEAT, LONGEST_SLEEP, Ledger};
use crate::model::{
    Ended, Limit, Limits, Look, Micros, NodeInfo, ProcessStats, Snapshot, Status, UnixMicros,
};
use crate::probe::guard::Pulse;
use crate::probe::{Kernel, Observation, clock, process};
use crate::store::{Encoded, Store};
pub use latest::{Latest, MAX_UNDELIVERED};
use look_load::LookLoad;
pub use meter_fault::note_meter_fault;
use reporter::Reporter;
use watchdog::Alarm;

const PROCESS_STATS_INTERVAL: Micros = Micros::from_secs(5);
const STOP_DEADLINE: Duration = Duration::from_secs(4);

/// What is sampled: this machine, or a simulated one.
pub trait Node: Send + Sync {
    fn sample(&self, pulse: &Pulse) -> Observation;

    /// Becomes readable when there is something to look at.
    fn bell(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// What changed since the last sample or look, and when to look again.
    fn look(&self, _: &Pulse) -> Option<(Look, Option<Micros>)> {
        None
    }
}

impl Node for Kernel {
    fn sample(&self, pulse: &Pulse) -> Observation {
        self.sample(clock::now(), pulse)
    }

    fn bell(&self) -> Option<BorrowedFd<'_>> {
        Some(self.bell().as_fd())
    }

    fn look(&self, pulse: &Pulse) -> Option<(Look, Option<Micros>)> {
        self.look(clock::now(), pulse)
    }
}

pub struct Setup {
    pub node: Box<dyn Node>,
    pub info: Arc<NodeInfo>,
    pub ledger: Ledger,
    pub store: Option<Store>,
    pub interval: Micros,
}

pub struct Sampler {
    shared: Arc<Shared>,
    stopped: Receiver<()>,
}

struct Shared {
    node: Box<dyn Node>,
    info: Arc<NodeInfo>,
    store: Option<Store>,
    interval: Micros,
    /// Never held during I/O, so that a thread which hangs leaves it free for the next.
    core: Mutex<Core>,
    latest: Latest,
    alarm: Alarm,
    stop: OwnedFd,
    stopped: SyncSender<()>,
}

struct Core {
    ledger: Ledger,
    reporter: Reporter,
    look_load: LookLoad,
    /// When the sampler last woke, or finished a sample.
    awake_at: Micros,
    process: Option<(ProcessStats, Micros)>,
}

impl Sampler {
    pub fn start(setup: Setup, latest: Latest) -> io::Result<Self> {
        let (stopped_sender, stopped) = mpsc::sync_channel(1);
        let shared = Arc::new(Shared {
            node: setup.node,
            info: setup.info,
            store: setup.store,
            interval: setup.interval,
            core: Mutex::new(Core {
                ledger: setup.ledger,
                reporter: Reporter::default(),
                look_load: LookLoad::default(),
                awake_at: Micros::ZERO,
                process: None,
            }),
            latest,
            alarm: Alarm::new()?,
            stop: eventfd(0, EventfdFlags::CLOEXEC)?,
            stopped: stopped_sender,
        });
        let (watched, first) = (shared.clone(), shared.spawn_thread()?);
        let watchdog = thread::Builder::new().name("watchdog".into());
        watchdog.spawn(move || watched.replace_hung_threads(first))?;
        Ok(Self { shared, stopped })
    }

    pub fn last_sample(&self) -> Option<UnixMicros> {
        self.shared
            .latest
            .get()
            .map(|snapshot| snapshot.accounts.at)
    }

    /// Takes and saves a last sample.
    pub fn stop(self) {
        let served = self.shared.core().reporter.limit_hits;
        _ = rustix::io::write(&self.shared.stop, &1_u64.to_ne_bytes());
        if self.stopped.recv_timeout(STOP_DEADLINE).is_err() {
            warn!("stopping while a read or write hangs");
        }
        if let Some(store) = &self.shared.store {
            let mut core = self.shared.core();
            (core.reporter).store_limits(&store.take_limit_hits(), clock::since_boot());
            core.reporter.flush();
            let hits = core.reporter.limit_hits;
            drop(core);
            let unserved = |limit| (limit, hits[limit as usize] - served[limit as usize]);
            store.report_stop(Limit::ALL.map(unserved).into());
        }
    }
}

#[derive(PartialEq)]
enum Wake {
    Bell,
    Stop,
    Time,
}

impl Shared {
    fn spawn_thread(self: &Arc<Self>) -> io::Result<Arc<Pulse>> {
        let pulse = Arc::new(Pulse::default());
        let (shared, own) = (self.clone(), pulse.clone());
        let sampler = thread::Builder::new().name("sampler".into());
        sampler.spawn(move || shared.run(&own)).map(|_| pulse)
    }

    fn replace_hung_threads(self: Arc<Self>, mut pulse: Arc<Pulse>) {
        loop {
            self.alarm.wait_for_hang(&pulse);
            pulse = loop {
                match self.spawn_thread() {
                    Ok(pulse) => break pulse,
                    Err(_) => thread::sleep(self.interval.into()),
                }
            };
        }
    }

    fn core(&self) -> MutexGuard<'_, Core> {
        self.core.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self, pulse: &Pulse) {
        let mut encoded = Encoded::default();
        loop {
            // From this sample's own start, so that a late one does not shorten the next interval:
            // energy over a very short time is a side channel.
            let due = clock::since_boot() + self.interval;
            let follow_up = self.sample(pulse, &mut encoded);
            // However slow samples are, it rests between them.
            let due = due.max(clock::since_boot() + Micros(self.interval.0 / 2));
            let wake = self.look_until(due, follow_up, pulse);
            if pulse.is_abandoned() {
                return;
            }
            if wake == Wake::Stop {
                self.sample(pulse, &mut encoded);
                // If it hung, the thread that took its place finds the same order to stop.
                if !pulse.is_abandoned() {
                    self.save_at_stop(&mut encoded);
                    _ = self.stopped.try_send(());
                }
                return;
            }
        }
    }

    /// Follows cgroups as they come and go until the next sample is due, which after a stall is at once.
    fn look_until(&self, due: Micros, mut follow_up: Option<Micros>, pulse: &Pulse) -> Wake {
        let mut resting_until = Micros::ZERO;
        while !pulse.is_abandoned() {
            let look_due = follow_up.map_or(due, |at| at.min(due));
            let heartbeat = clock::since_boot() + HEARTBEAT;
            let wake = match self.wait(resting_until.min(due), None) {
                Wake::Stop => Wake::Stop,
                _ => self.wait(look_due.min(heartbeat), self.node.bell()),
            };
            let now = clock::since_boot();
            let was_stalled = self.core().wake(now);
            if was_stalled || wake == Wake::Stop || now >= due {
                return wake;
            }
            if wake == Wake::Time && now < look_due {
                continue;
            }
            let (began, _armed) = (clock::thread_cpu_time(), self.alarm.arm(pulse));
            resting_until = due;
            if let Some((look, next)) = self.node.look(pulse) {
                let mut core = self.core();
                core.ledger.observe(&look);
                follow_up = next;
                let cost = clock::thread_cpu_time() - began;
                let now = clock::since_boot();
                resting_until = now + core.look_load.rest_after(cost, due - now);
            }
        }
        Wake::Time
    }

    fn wait(&self, until: Micros, bell: Option<BorrowedFd>) -> Wake {
        let timeout = Timespec::try_from(Duration::from(until - clock::since_boot()));
        let stop = self.stop.as_fd();
        let mut waited =
            [stop, bell.unwrap_or(stop)].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        // An interruption is an early wake-up, which is harmless.
        _ = poll(&mut waited, Some(&timeout.unwrap_or_default()));
        match waited.map(|fd| !fd.revents().is_empty()) {
            [true, _] => Wake::Stop,
            [_, true] => Wake::Bell,
            _ => Wake::Time,
        }
    }

    fn save(
        &self,
        ended: &[Ended],
        encoded: &mut Encoded,
        limits: &mut Limits,
        pulse: &Pulse,
    ) -> Option<[Status; 2]> {
        let store = self.store.as_ref().filter(|_| !pulse.is_abandoned())?;
        store.encode(self.core().ledger.books(), ended, encoded, limits);
        Some(store.write(encoded, pulse))
    }

    fn save_at_stop(&self, encoded: &mut Encoded) {
        let Some(store) = &self.store else {
            return;
        };
        let mut save = || {
            let limits = &mut Limits::default();
            store.encode(self.core().ledger.books(), &[], encoded, limits);
            store.write_at_stop(encoded);
        };
        if store.has_waiting_records() {
            save();
        }
        // Without the records that have been written, so that their file can be moved away.
        save();
    }

    /// Returns when to look at new cgroups again.
    fn sample(&self, pulse: &Pulse, encoded: &mut Encoded) -> Option<Micros> {
        let (began, _armed) = (clock::since_boot(), self.alarm.arm(pulse));
        let Observation {
            sample,
            mut sources,
            mut limits,
            follow_up,
        } = self.node.sample(pulse);
        if pulse.is_abandoned() {
            return None;
        }

        let outcome = self.core().ledger.account(&sample);
        limits.extend(outcome.limits);
        // Saved before it is served, so that no counter falls across a crash.
        sources.extend(
            self.save(&outcome.ended, encoded, &mut limits, pulse)
                .into_iter()
                .flatten(),
        );
        if pulse.is_abandoned() {
            return None;
        }

        let mut core = self.core();
        let accounts = core.ledger.accounts();
        note_meter_fault(&accounts, &mut sources);
        core.reporter.sources(&sources, began);
        if core.look_load.is_at_limit(began) {
            limits.insert(Limit::CgroupEvents);
        }
        core.reporter.limits(limits);
        if let Some(store) = &self.store {
            core.reporter.store_limits(&store.take_limit_hits(), began);
        }
        core.reporter.implausible(accounts.implausible);
        let snapshot = Snapshot {
            node: self.info.clone(),
            accounts,
            sources,
            limit_hits: core.reporter.limit_hits,
            process: core.process_stats(began),
            push: None,
            sample_duration: clock::since_boot() - began,
            withheld: None,
        };
        core.awake_at = clock::since_boot();
        self.latest.publish(Some(snapshot));
        follow_up
    }
}

impl Core {
    /// Returns whether the sampler has been stalled, and tells the ledger if so.
    fn wake(&mut self, now: Micros) -> bool {
        let was_stalled = now - std::mem::replace(&mut self.awake_at, now) > LONGEST_SLEEP;
        if was_stalled {
            self.ledger.note_stall();
        }
        was_stalled
    }

    fn process_stats(&mut self, now: Micros) -> Option<ProcessStats> {
        if (self.process).is_none_or(|(_, at)| now - at >= PROCESS_STATS_INTERVAL) {
            let start = self.process.map(|(stats, _)| stats.start);
            self.process = process::own_stats(start).map(|stats| (stats, now));
        }
        let cpu = clock::process_cpu_time();
        self.process.map(|(stats, _)| ProcessStats { cpu, ..stats })
    }
}
