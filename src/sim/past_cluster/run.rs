//! One run of the made-up past, and the rows and records of what it uses on each of its nodes.

use std::ops::Range;

use super::{IDLE_WATTS, OTHER_WATTS, PastClusterConfig, energy, node_list};
use crate::model::{
    CgroupKey, ClockTotals, CpuTime, EndedUsage, EnergyParts, HostMemory, JobResources, Kilohertz,
    MeterUsage, Microjoules, Micros, RaplEnergy, RunIdentity, RunRow, RunRowUsage, SlurmJob,
    StepId, UnixMicros, Usage,
};
use crate::store::journal::EntryContent;
use crate::store::record::Record;

const NODE_CPUS: u32 = 64;
const NODE_GPUS: u32 = 4;
const MEMORY_BYTES_PER_CPU: u64 = 4 << 30;
/// What a whole node's processors, its memory and one GPU draw beyond idle, at full load.
const PACKAGE_WATTS: u64 = 360;
const DRAM_WATTS: u64 = 40;
const GPU_WATTS: u64 = 300;
const GPU_IDLE_WATTS: u64 = 60;

/// A part of one or several nodes that has one job at a time.
pub struct Lane {
    pub nodes: Range<usize>,
    pub node_list: String,
    /// These two are for each node.
    pub cpus: u32,
    pub gpus: u32,
}

impl Lane {
    /// In every second group of four nodes, the nodes' first lanes are joined if they are alike.
    pub fn all(config: &PastClusterConfig) -> Vec<Self> {
        let (mut lanes, mut first_lane) = (Vec::<Self>::new(), 0);
        for node in 0..config.nodes {
            let count = (config.jobs_on_node)(node);
            let is_joined = node % 8 > 4 && count == (config.jobs_on_node)(node - 1);
            match is_joined {
                true => lanes[first_lane].nodes.end += 1,
                false => first_lane = lanes.len(),
            }
            lanes.extend((u32::from(is_joined)..count).map(|_| Self {
                nodes: node..node + 1,
                node_list: String::new(),
                cpus: NODE_CPUS / count,
                gpus: if node % 8 == 2 { NODE_GPUS / count } else { 0 },
            }));
        }
        for lane in &mut lanes {
            lane.node_list = node_list(&lane.nodes, config.nodes);
        }
        lanes
    }

    pub fn partition(&self) -> &'static str {
        match (self.gpus, self.cpus == NODE_CPUS || self.nodes.len() > 1) {
            (1.., _) => "gpu",
            (0, true) => "batch",
            (0, false) => "shared",
        }
    }
}

/// How busy a run keeps its CPUs and its GPUs.
#[derive(Clone, Copy)]
pub struct PastLoad {
    pub cpu_percent: u64,
    pub gpu_percent: u64,
}

pub struct PastRun {
    pub listed: SlurmJob,
    start: UnixMicros,
    /// When its open row began.
    row_start: UnixMicros,
    cpus: u32,
    gpus: u32,
    load: PastLoad,
}

impl PastRun {
    pub fn new(listed: SlurmJob, lane: &Lane, start: UnixMicros, load: PastLoad) -> Self {
        Self {
            listed,
            start,
            row_start: start,
            cpus: lane.cpus,
            gpus: lane.gpus,
            load,
        }
    }

    fn identity(&self) -> RunIdentity {
        RunIdentity {
            job_id: Some(self.listed.id.0),
            sluid: None,
            start: self.start,
        }
    }

    /// Every energy is a whole multiple of the time, so that rows add up to records exactly.
    fn usage(&self, elapsed: Micros) -> RunRowUsage {
        let share = |of_node: u64| of_node * u64::from(self.cpus) / u64::from(NODE_CPUS);
        let at_load = |full: u64| full * self.load.cpu_percent / 100;
        let parts = |active_watts, idle_watts| EnergyParts {
            active: energy(at_load(share(active_watts)), elapsed),
            idle: energy(share(idle_watts), elapsed),
        };
        let (package, dram) = (parts(PACKAGE_WATTS, IDLE_WATTS), parts(DRAM_WATTS, 0));
        let gpus = Some(u64::from(self.gpus)).filter(|&gpus| gpus > 0);
        let gpu_percent = self.load.gpu_percent;
        let of_gpus = |watts_each: u64| gpus.map(|gpus| energy(gpus * watts_each, elapsed));
        let gpu = of_gpus(GPU_IDLE_WATTS + GPU_WATTS * gpu_percent / 100);
        let metered = package.total() + dram.total() + gpu.unwrap_or_default();
        let (cpus, busy_cpus) = (u64::from(self.cpus), at_load(self.cpus.into()));
        let cpu = Micros(elapsed.0 * busy_cpus);
        RunRowUsage {
            package: Some(package),
            dram: Some(dram),
            gpu,
            platform: Some(metered + energy(share(OTHER_WATTS), elapsed)),
            cpu: Some(CpuTime {
                total: cpu,
                system: Micros(cpu.0 / 50),
            }),
            gpu_busy: gpus.map(|gpus| Micros(elapsed.0 * gpus * gpu_percent / 100)),
            cpu_waste: Some(energy(
                share(IDLE_WATTS) * (cpus - busy_cpus) / cpus,
                elapsed,
            )),
            gpu_waste: of_gpus(GPU_IDLE_WATTS * (100 - gpu_percent) / 100),
            elapsed,
            cpus: self.cpus,
            ..RunRowUsage::default()
        }
    }

    /// The row, which is the same on each of its nodes. There is none if no time has passed.
    pub fn close_row(&mut self, to: UnixMicros) -> Option<RunRow> {
        let from = std::mem::replace(&mut self.row_start, to);
        (from < to).then(|| RunRow {
            run: self.identity(),
            from,
            to,
            usage: self.usage(to.since(from)),
        })
    }

    /// The records of its steps on a node, and then its own. The batch script only waits for step 0.
    pub fn records(
        &self,
        node: &str,
        runs_the_script: bool,
        end: UnixMicros,
    ) -> impl Iterator<Item = EntryContent> + use<> {
        let record = |step| EntryContent::Record {
            run: self.identity(),
            record: Box::new(Record::new(&self.ended(step, end), node, false)),
        };
        let batch = runs_the_script.then(|| record(Some(StepId::Batch)));
        (batch.into_iter()).chain([Some(StepId::Numbered(0)), None].map(record))
    }

    fn ended(&self, step: Option<StepId>, end: UnixMicros) -> EndedUsage {
        let elapsed = end.since(self.start);
        let working = match step {
            Some(StepId::Batch) => Micros::ZERO,
            _ => elapsed,
        };
        let row = self.usage(working);
        let measured = |energy| MeterUsage::over(elapsed, Some(energy));
        let rapl = [row.package, row.dram].map(|parts| parts.unwrap_or_default().total());
        let mut usage = Usage::default();
        usage.cpu = row.cpu;
        let clock = Kilohertz(3_300_000 - 8_000 * self.load.cpu_percent);
        usage.clock = ClockTotals::running_at(clock, row.cpu.unwrap_or_default().total);
        usage.rapl = MeterUsage {
            energy: RaplEnergy::new(
                [row.package, row.dram],
                rapl.into_iter().sum::<Microjoules>(),
            ),
            measured: elapsed,
            unmeasured: Micros::ZERO,
        };
        if let Some(energy) = row.gpu {
            *usage.gpu_mut() = measured(energy);
        }
        let mut resources = JobResources::default();
        if step.is_none() {
            *usage.platform_mut() = measured(row.platform.unwrap_or_default());
            row.gpu_busy
                .into_iter()
                .for_each(|it| usage.add_gpu_busy(it));
            usage.cpu_waste = row.cpu_waste;
            usage.add_gpu_waste(row.gpu_waste);
            let limit = u64::from(self.cpus) * MEMORY_BYTES_PER_CPU;
            resources.memory = HostMemory {
                peak: Some(limit * self.load.cpu_percent / 170),
                limit: Some(limit),
            };
            resources.gpus_held = row.gpu.map(|_| self.gpus);
            resources.gpus_used = resources.gpus_held;
        }
        EndedUsage {
            cgroup: CgroupKey(0),
            job_cgroup: CgroupKey(0),
            job: Some(self.listed.id),
            sluid: None,
            run: 1,
            step,
            folded: false,
            start: self.start,
            start_since_boot: Micros::ZERO,
            end,
            elapsed,
            cpus: self.cpus,
            usage,
            resources,
            estimated: false,
            unwatched: Micros::ZERO,
            unconfined: false,
            cut_off: false,
        }
    }
}
