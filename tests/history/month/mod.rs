//! A simulated month, from the nodes' ledgers through their journals, HTTP and SQLite to the bills.
//!
//! Time passes in *ticks*. In each, the `scheduler` starts and ends jobs, each `node` takes a sample,
//! and each of two cluster `role`s polls Slurm. The roles collect the journals in processes of their
//! own, in real time. `node_faults` and `role_faults` break all of that. What the bills must say comes
//! from the `ledgers` and the scheduler, never from a journal's figures, and `checks` compares the two.
//!
//! `SEED` and `DAYS` choose another run. A seed fixes all but the moments at which the roles work.

mod checks;
mod disk;
mod exporter;
mod ledgers;
mod node;
mod node_faults;
mod role;
mod role_faults;
mod scheduler;

use std::collections::BTreeMap;
use std::ops::Range;

use jobwatt::internals::UnixMicros;

use crate::support::made_history::at;
use node::{MonthNode, NodeKind};
use node_faults::FaultPlan;
use role::MonthRole;
use scheduler::MonthScheduler;

/// A tick's number. The tick ends at `time_of` that number, and the first is 1.
type Tick = u64;

/// Polls are this close so that sacct is needed only after an outage.
const TICK_SECONDS: u64 = 225;
const SLOT: Tick = 4;
const HOUR: Tick = 4 * SLOT;
const DAY: Tick = 24 * HOUR;
const ROLES: usize = 2;

fn time_of(tick: Tick) -> UnixMicros {
    static START: std::sync::LazyLock<u64> = std::sync::LazyLock::new(|| at("2025-06-01T00:00"));
    UnixMicros::from_secs(*START + tick * TICK_SECONDS)
}

/// How often each thing has happened.
#[derive(Debug, Default)]
struct FaultCounts(BTreeMap<&'static str, u32>);

impl FaultCounts {
    fn note(&mut self, what: &'static str) {
        self.note_if(true, what);
    }

    /// Also makes it something that a whole month must have.
    fn note_if(&mut self, has_happened: bool, what: &'static str) {
        *self.0.entry(what).or_default() += u32::from(has_happened);
    }
}

struct Month {
    tick: Tick,
    last_tick: Tick,
    random: fastrand::Rng,
    counts: FaultCounts,
    scheduler: MonthScheduler,
    roles: [MonthRole; ROLES],
    nodes: Vec<MonthNode>,
    plans: Vec<FaultPlan>,
    /// The seconds of the month that a clock skipped in a large step. They count as missing.
    skipped_seconds: Vec<Range<u64>>,
}

impl Month {
    fn new(seed: u64, days: u64) -> Self {
        let (mut random, last_tick) = (fastrand::Rng::with_seed(seed), days * DAY);
        let nodes = Vec::from_iter(NodeKind::ALL.map(MonthNode::new));
        Self {
            tick: 0,
            last_tick,
            counts: FaultCounts::default(),
            scheduler: MonthScheduler::new(random.fork(), time_of(last_tick - HOUR)),
            roles: [0, 1].map(|index| {
                let outages = role_faults::outages(index, last_tick, &mut random);
                MonthRole::new(&nodes, outages, last_tick)
            }),
            plans: Vec::from_iter(nodes.iter().map(|it| FaultPlan::new(it.kind, &mut random))),
            skipped_seconds: Vec::new(),
            nodes,
            random,
        }
    }

    /// No fault begins in the last hours, so that all are over by the end.
    fn is_calm(&self) -> bool {
        self.tick + 12 * HOUR > self.last_tick
    }

    fn run(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.boot(0));
        self.poll_slurm();
        while self.tick < self.last_tick {
            self.tick += 1;
            // Answering all the time would take most of the test's CPU time.
            self.serve_journals(self.tick % (6 * HOUR) < HOUR / 2);
            let before_end = UnixMicros(self.random.u64(100_000_000..200_000_000));
            let now = time_of(self.tick) - before_end;
            self.scheduler.step(now, &mut self.nodes, &mut self.counts);
            (0..self.nodes.len()).for_each(|node| self.sample_node(node));
            (0..self.nodes.len()).for_each(|node| self.break_node(node));
            (0..ROLES).for_each(|role| self.break_role(role));
            // The small journal holds more than this.
            if self.tick.is_multiple_of(6 * HOUR) {
                self.wait_until_collected();
            }
            self.poll_slurm();
            if self.tick % (7 * DAY) == SLOT && self.tick > SLOT {
                self.close_week();
            }
        }
        for node in 0..self.nodes.len() {
            self.end_boot(node, &[]);
        }
    }

    fn poll_slurm(&mut self) {
        for role in &mut self.roles {
            role.poll(self.tick, &self.nodes, &self.scheduler, &mut self.counts);
        }
    }

    fn serve_journals(&mut self, is_wanted: bool) {
        self.nodes.iter_mut().for_each(|node| node.serve(is_wanted));
    }

    /// Afterwards it is known exactly what each role has of each node.
    fn wait_until_collected(&mut self) {
        self.serve_journals(true);
        for (index, role) in self.roles.iter_mut().enumerate() {
            role.free_disk(&mut self.counts);
            if role.is_running() {
                for node in self.nodes.iter_mut().filter(|node| node.can_be_collected()) {
                    role.wait_for_journal(node);
                    node.totals.note_collected(index);
                }
            }
        }
    }

    /// A week is closed as it ends, even if the role has not collected all of it.
    fn close_week(&mut self) {
        let end = self.tick / DAY;
        for role in &mut self.roles {
            role.free_disk(&mut self.counts);
            let bill = role.report(end - 7..end, "--close");
            role.closed_weeks.push(bill);
        }
    }
}

#[test]
#[ignore = "needs root for its small disks, and takes a minute or two; tests/run runs it"]
fn every_account_has_the_ledgers_totals_and_every_loss_is_reported() {
    if role::is_this_process() {
        return role::collect();
    }
    let number = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (seed, days) = (number("SEED", 1), number("DAYS", 30));
    let mut month = Month::new(seed, days);
    month.run();
    month.check();
    println!("SEED={seed}: {:#?}", month.counts);
    if days >= 30 {
        let missing = month.counts.0.iter().filter(|(_, count)| **count == 0);
        assert_eq!(Vec::from_iter(missing), []);
    }
}
