//! One node of the simulated cluster: its simulated hardware, its state in Slurm, and a real
//! *ledger*, the code that divides the node's energy and CPU time among its jobs. The node powers
//! down when it has been idle, and up when it is given a job.

use std::sync::Arc;

use super::config::SimClusterConfig;
use super::fault::InjectedFault;
use super::request::NodeShare;
use crate::ledger::{Ledger, LedgerState};
use crate::model::{
    BaseState, CgroupUpdate, CpuSet, JobId, Micros, Microwatts, NodeInfo, NodeState, SlurmNode,
    Snapshot, UnixMicros, flag,
};
use crate::sim::demo::DemoNode;
use crate::sim::devices::bmc_power;
use crate::sim::hardware::Hardware;
use crate::sim::node::SimNode;
use crate::store::journal::Journal;

/// The node's CPUs are divided into this many equal *blocks*, and a job gets whole blocks.
pub const BLOCKS: usize = 8;
pub const BLOCK_CPUS: u32 = 8;
/// A node runs for this many seconds before it takes jobs, so that the ledger learns its idle
/// power.
pub const IDLE_SECONDS_AFTER_BOOT: u64 = 10;
/// A drained node stays on for this many idle seconds, so that administrators can examine it.
const DRAINED_SECONDS_BEFORE_SLEEP: u64 = 900;
/// This is enough until the collector starts, and bounds the memory of a large cluster.
const MOST_JOURNAL_ENTRIES: usize = 1_000;

/// Whether the node with this index is shared by several jobs, as every fourth node is.
pub fn is_shared(index: usize) -> bool {
    index.is_multiple_of(4)
}

/// A node's power state. The number is the second of the simulation at which the state began.
#[derive(Clone, Copy, PartialEq)]
enum PowerState {
    On(u64),
    GoingDown(u64),
    Off,
    Booting(u64),
}

/// Why and when an administrator drained a node.
pub struct SimDrain {
    pub reason: &'static str,
    pub at: UnixMicros,
}

pub struct ClusterNode {
    info: Arc<NodeInfo>,
    /// One of Slurm's known wrong figures, which `jobwatt demo --fault` makes this node show.
    pub fault: Option<InjectedFault>,
    pub drain: Option<SimDrain>,
    /// The job that holds each block of CPUs.
    blocks: [Option<JobId>; BLOCKS],
    /// The job that holds each GPU.
    gpus: Vec<Option<JobId>>,
    power: PowerState,
    /// The last second at which a job held any of the node's CPUs.
    last_busy: u64,
    /// The hardware and its cgroups. `None` from the start of a shutdown until the last
    /// [`IDLE_SECONDS_AFTER_BOOT`] of the next boot.
    machine: Option<SimNode>,
    ledger: Ledger,
    pub journal: Option<Arc<Journal>>,
    booted: UnixMicros,
    /// The current and the average power of the processors and memory, as the ledger gives them.
    /// The GPUs' current power is added to both.
    watts: [Option<Microwatts>; 2],
}

impl ClusterNode {
    pub fn new(
        name: String,
        fault: Option<InjectedFault>,
        gpus: usize,
        learned: LedgerState,
        config: &SimClusterConfig,
        now: UnixMicros,
    ) -> Self {
        let asleep = fault == Some(InjectedFault::DrainedNodeWoken);
        let info = Arc::new(DemoNode::info(name));
        Self {
            journal: (config.keeps_journals).then(|| Arc::new(Journal::in_memory(info.clone()))),
            info,
            fault,
            gpus: vec![None; gpus],
            drain: asleep.then_some(SimDrain {
                reason: "testing power saving",
                at: now,
            }),
            blocks: [None; BLOCKS],
            power: if asleep {
                PowerState::Off
            } else {
                PowerState::On(0)
            },
            last_busy: 0,
            machine: (!asleep).then(|| SimNode::boot(Hardware::default(), now).with_gpus(gpus)),
            ledger: Ledger::new(config.ledger_config.clone(), learned),
            // The node starts as if it had been up for an hour, so that it does not count as just
            // booted.
            booted: now - UnixMicros::from_secs(3_600),
            watts: [None; 2],
        }
    }

    pub fn name(&self) -> &str {
        &self.info.name
    }

    pub fn is_on(&self) -> bool {
        matches!(self.power, PowerState::On(_))
    }

    /// A node with an injected fault takes none but the job that shows the fault.
    pub fn takes_jobs(&self) -> bool {
        self.fault.is_none()
            && self.drain.is_none()
            && !matches!(self.power, PowerState::GoingDown(_))
    }

    pub fn free_blocks(&self) -> usize {
        self.blocks.iter().filter(|holder| holder.is_none()).count()
    }

    pub fn free_gpus(&self) -> usize {
        self.gpus.iter().filter(|holder| holder.is_none()).count()
    }

    pub fn allocate(&mut self, job: JobId, share: NodeShare) {
        for (holders, count) in [
            (&mut self.blocks[..], share.blocks),
            (&mut self.gpus, share.gpus),
        ] {
            let free = holders.iter_mut().filter(|holder| holder.is_none());
            free.take(count).for_each(|holder| *holder = Some(job));
        }
    }

    pub fn release(&mut self, job: JobId) {
        for holder in self.blocks.iter_mut().chain(&mut self.gpus) {
            holder.take_if(|holder| *holder == job);
        }
    }

    /// The indexes of the GPUs that a job holds.
    pub fn gpus_of(&self, job: JobId) -> Vec<usize> {
        let is_held = |&gpu: &usize| self.gpus[gpu] == Some(job);
        (0..self.gpus.len()).filter(is_held).collect()
    }

    /// What the GPUs that a job holds have drawn since the node booted.
    pub fn gpu_joules(&self, job: JobId) -> f64 {
        let joules = |gpu| Some(self.machine.as_ref()?.devices.energy(gpu).joules());
        self.gpus_of(job).into_iter().filter_map(joules).sum()
    }

    pub fn cpus_of(&self, job: JobId) -> CpuSet {
        let held = (0..)
            .zip(self.blocks)
            .filter(|&(_, holder)| holder == Some(job));
        held.flat_map(|(block, _)| block * BLOCK_CPUS..(block + 1) * BLOCK_CPUS)
            .collect()
    }

    /// Applies `change` to the node's cgroups, and shows the ledger their CPU times at once.
    /// Returns `None` if the node is off.
    pub fn change<T>(&mut self, change: impl FnOnce(&mut SimNode) -> T) -> Option<T> {
        let machine = self.machine.as_mut()?;
        let outcome = change(machine);
        // A root is the cgroup that holds a slurmd's jobs, and is read with all below it.
        let (at, roots) = (machine.now, machine.roots());
        self.ledger.add_cgroup_update(&CgroupUpdate { at, roots });
        Some(outcome)
    }

    /// Lets a second pass. The ledger gets a *sample*, a reading of all the node's meters and
    /// cgroups, if `sampled` is true, or if the node has just booted. A node with an injected fault
    /// never changes its power state.
    pub fn advance_one_second(
        &mut self,
        second: u64,
        now: UnixMicros,
        sampled: bool,
        config: &SimClusterConfig,
    ) {
        if let Some(machine) = &mut self.machine {
            machine.advance(Micros::from_secs(1));
            if sampled || machine.now.boot <= Micros::from_secs(IDLE_SECONDS_AFTER_BOOT) {
                let outcome = self.ledger.add_sample(&machine.sample());
                if let Some(journal) = &self.journal {
                    journal.keep_last(MOST_JOURNAL_ENTRIES);
                    journal.release(journal.add_sample(self.ledger.state(), &outcome.ended));
                }
                let snapshot = self.ledger.snapshot();
                let gpus = snapshot.gpus.iter().filter_map(|gpu| gpu.power).sum();
                self.watts =
                    [snapshot.power, snapshot.average_power].map(|power| Some(power? + gpus));
            }
        }
        if self.fault.is_none() {
            self.update_power_state(second, now, config);
        }
    }

    /// Moves the node to its next power state when that is due, as Slurm's power saving does.
    fn update_power_state(&mut self, second: u64, now: UnixMicros, config: &SimClusterConfig) {
        let has_jobs = self.free_blocks() < BLOCKS;
        if has_jobs {
            self.last_busy = second;
        }
        let idle_limit = (self.drain.as_ref())
            .map_or(config.idle_before_sleep, |_| DRAINED_SECONDS_BEFORE_SLEEP);
        match self.power {
            PowerState::On(since) if second - self.last_busy.max(since) >= idle_limit => {
                // A real jobwatt takes a last sample as it stops, too.
                if let Some((journal, machine)) = self.journal.as_ref().zip(self.machine.as_mut()) {
                    let outcome = self.ledger.add_sample(&machine.sample());
                    journal.add_sample(self.ledger.state(), &outcome.ended);
                    journal.release(journal.close_rows());
                }
                (self.power, self.machine, self.watts) =
                    (PowerState::GoingDown(second), None, [None; 2]);
            }
            PowerState::GoingDown(since) if second - since >= config.shutdown => {
                self.power = PowerState::Off
            }
            PowerState::Off if has_jobs => self.power = PowerState::Booting(second),
            PowerState::Booting(since)
                if self.machine.is_none()
                    && second - since + IDLE_SECONDS_AFTER_BOOT >= config.boot =>
            {
                if let Some(journal) = &self.journal {
                    journal.reboot(self.ledger.state());
                }
                // As after a real reboot, counters start from 0 and only what was learned is kept.
                let state = self.ledger.state().clone().start_over();
                self.ledger = Ledger::new(config.ledger_config.clone(), state);
                let machine = SimNode::boot(Hardware::default(), now).with_gpus(self.gpus.len());
                (self.machine, self.booted) = (Some(machine), now);
            }
            PowerState::Booting(since) if second - since >= config.boot => {
                self.power = PowerState::On(second)
            }
            _ => {}
        }
    }

    /// What the node's exporter serves, or `None` if it is not running or has no sample yet.
    pub fn snapshot(&self) -> Option<Snapshot> {
        let machine = self
            .machine
            .as_ref()
            .filter(|machine| !machine.now.boot.is_zero())?;
        let mut snapshot = self.ledger.snapshot();
        if let Some(fault) = self.fault {
            fault.apply(&mut snapshot);
        }
        Some(Snapshot {
            node: self.info.clone(),
            ledger: snapshot,
            sources: DemoNode::sources(machine),
            limit_hits: Default::default(),
            sample_duration: Micros::ZERO,
            withheld: None,
            process: None,
        })
    }

    /// The node as Slurm would list it.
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
            PowerState::On(_) => &[],
            PowerState::GoingDown(_) => &[flag::POWERING_DOWN],
            PowerState::Off => &[flag::POWERED_DOWN],
            PowerState::Booting(_) => &[flag::POWERING_UP, flag::NOT_RESPONDING],
        };
        let drain_flag = self.drain.as_ref().map(|_| &flag::DRAIN);
        (power_flags.iter().chain(drain_flag)).for_each(|flag| state.set(flag));
        // Slurm's watts come from the node's management controller (BMC), which measures the whole
        // node and so shows more than the ledger.
        let watts = self
            .watts
            .map(|power| power.filter(|_| self.is_on()).map(bmc_power));
        let [power, average_power] = self
            .fault
            .and_then(InjectedFault::slurm_watts)
            .unwrap_or(watts);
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
