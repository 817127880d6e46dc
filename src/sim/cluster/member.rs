//! One node of the simulated cluster: its machine, its exporter, and its state in Slurm.

use std::sync::Arc;

use super::{Fault, Plan};
use crate::ledger::{Books, Ledger};
use crate::model::{
    BaseState, CpuSet, JobId, Look, Micros, Microwatts, NodeInfo, NodeState, SlurmNode, Snapshot,
    UnixMicros, flag,
};
use crate::sim::demo::Demo;
use crate::sim::devices::at_the_wall;
use crate::sim::node::{Hardware, SimNode};

/// CPUs are allocated in this many equal blocks.
pub const BLOCKS: usize = 8;
pub const BLOCK_CPUS: u32 = 8;
/// A machine runs for this many seconds before it takes jobs, in which its idle power is learned.
pub const SETTLING: u64 = 10;
/// Administrators want a drained node on for a while, to look at it.
const DRAINED_BEFORE_SLEEP: u64 = 900;

/// Each with the second at which it began.
#[derive(Clone, Copy, PartialEq)]
enum Power {
    On(u64),
    GoingDown(u64),
    Off,
    Booting(u64),
}

pub struct Drain {
    pub reason: &'static str,
    pub at: UnixMicros,
}

pub struct Member {
    info: Arc<NodeInfo>,
    pub fault: Option<Fault>,
    gpus: usize,
    pub drain: Option<Drain>,
    pub blocks: [Option<JobId>; BLOCKS],
    power: Power,
    last_busy: u64,
    machine: Option<SimNode>,
    ledger: Ledger,
    booted: UnixMicros,
    /// Over the window, and on average.
    watts: [Option<Microwatts>; 2],
}

impl Member {
    pub fn new(
        name: String,
        fault: Option<Fault>,
        gpus: usize,
        plan: &Plan,
        now: UnixMicros,
    ) -> Self {
        let asleep = fault == Some(Fault::DrainedNodeWoken);
        Self {
            info: Arc::new(Demo::info(name)),
            fault,
            gpus,
            drain: asleep.then_some(Drain {
                reason: "testing power saving",
                at: now,
            }),
            blocks: [None; BLOCKS],
            power: if asleep { Power::Off } else { Power::On(0) },
            last_busy: 0,
            machine: (!asleep).then(|| SimNode::boot(Hardware::default(), now).with_gpus(gpus)),
            ledger: Ledger::new(plan.config.clone(), Books::default()),
            // So that it does not count as just booted.
            booted: now - UnixMicros::from_secs(3_600),
            watts: [None; 2],
        }
    }

    pub fn name(&self) -> &str {
        &self.info.name
    }

    pub fn is_on(&self) -> bool {
        matches!(self.power, Power::On(_))
    }

    pub fn takes_jobs(&self) -> bool {
        self.drain.is_none() && !matches!(self.power, Power::GoingDown(_))
    }

    pub fn free_blocks(&self) -> usize {
        self.blocks.iter().filter(|holder| holder.is_none()).count()
    }

    pub fn allocate(&mut self, job: JobId, blocks: usize) {
        let free = self.blocks.iter_mut().filter(|holder| holder.is_none());
        free.take(blocks).for_each(|holder| *holder = Some(job));
    }

    pub fn cpus_of(&self, job: JobId) -> CpuSet {
        let held = (0..)
            .zip(self.blocks)
            .filter(|&(_, holder)| holder == Some(job));
        held.flat_map(|(block, _)| block * BLOCK_CPUS..(block + 1) * BLOCK_CPUS)
            .collect()
    }

    /// Changes the machine's cgroups, which the exporter looks at straight away.
    pub fn change<T>(&mut self, change: impl FnOnce(&mut SimNode) -> T) -> Option<T> {
        let machine = self.machine.as_mut()?;
        let outcome = change(machine);
        let (at, roots) = (machine.now, machine.roots());
        self.ledger.observe(&Look { at, roots });
        Some(outcome)
    }

    pub fn tick(&mut self, second: u64, now: UnixMicros, sampled: bool, plan: &Plan) {
        if let Some(machine) = &mut self.machine {
            machine.advance(Micros::from_secs(1));
            if sampled || machine.now.boot <= Micros::from_secs(SETTLING) {
                self.ledger.account(&machine.sample());
                let accounts = self.ledger.accounts();
                let gpus = accounts.gpus.iter().filter_map(|gpu| gpu.power).sum();
                self.watts =
                    [accounts.power, accounts.average_power].map(|power| Some(power? + gpus));
            }
        }
        if self.fault.is_none() {
            self.save_power(second, now, plan);
        }
    }

    fn save_power(&mut self, second: u64, now: UnixMicros, plan: &Plan) {
        let wanted = self.free_blocks() < BLOCKS;
        if wanted {
            self.last_busy = second;
        }
        let patience =
            (self.drain.as_ref()).map_or(plan.idle_before_sleep, |_| DRAINED_BEFORE_SLEEP);
        match self.power {
            Power::On(since) if second - self.last_busy.max(since) >= patience => {
                (self.power, self.machine, self.watts) =
                    (Power::GoingDown(second), None, [None; 2]);
            }
            Power::GoingDown(since) if second - since >= plan.shutdown => self.power = Power::Off,
            Power::Off if wanted => self.power = Power::Booting(second),
            Power::Booting(since)
                if self.machine.is_none() && second - since + SETTLING >= plan.boot =>
            {
                let books = self.ledger.books().clone().start_over();
                self.ledger = Ledger::new(plan.config.clone(), books);
                let machine = SimNode::boot(Hardware::default(), now).with_gpus(self.gpus);
                (self.machine, self.booted) = (Some(machine), now);
            }
            Power::Booting(since) if second - since >= plan.boot => self.power = Power::On(second),
            _ => {}
        }
    }

    pub fn snapshot(&self) -> Option<Snapshot> {
        let machine = self
            .machine
            .as_ref()
            .filter(|machine| !machine.now.boot.is_zero())?;
        let mut accounts = self.ledger.accounts();
        if let Some(fault) = self.fault {
            fault.spoil(&mut accounts);
        }
        Some(Snapshot {
            node: self.info.clone(),
            accounts,
            sources: Demo::sources(machine),
            limit_hits: Default::default(),
            sample_duration: Micros::ZERO,
            withheld: None,
            process: None,
            push: None,
        })
    }

    pub fn as_listed(&self) -> SlurmNode {
        let allocated = BLOCKS - self.free_blocks();
        let mut state = NodeState {
            base: match allocated {
                0 => BaseState::Idle,
                BLOCKS => BaseState::Allocated,
                _ => BaseState::Mixed,
            },
            flags: Vec::new(),
        };
        let power_flags: &[_] = match self.power {
            Power::On(_) => &[],
            Power::GoingDown(_) => &[flag::POWERING_DOWN],
            Power::Off => &[flag::POWERED_DOWN],
            Power::Booting(_) => &[flag::POWERING_UP, flag::NOT_RESPONDING],
        };
        let drain_flag = self.drain.as_ref().map(|_| &flag::DRAIN);
        (power_flags.iter().chain(drain_flag)).for_each(|flag| state.set(flag));
        // Slurm reads a BMC here.
        let watts = self
            .watts
            .map(|ours| ours.filter(|_| self.is_on()).map(at_the_wall));
        let [power, average_power] = self.fault.and_then(Fault::slurm_watts).unwrap_or(watts);
        SlurmNode {
            name: self.info.name.clone(),
            state,
            reason: self.drain.as_ref().map(|drain| drain.reason.into()),
            reason_time: self.drain.as_ref().map(|drain| drain.at),
            boot_time: self.is_on().then_some(self.booted),
            cpus_allocated: Some(allocated as u32 * BLOCK_CPUS),
            power,
            average_power,
            ..SlurmNode::default()
        }
    }
}
