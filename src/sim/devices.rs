//! A simulated node's GPUs and its BMC. A GPU's power follows how busy its steps keep it, and the
//! BMC reports the power of the processors, memory and GPUs plus an overhead.

use std::sync::Arc;

use crate::model::{
    DeviceReading, DeviceValue, GpuAllocation, GpuPartId, GpuProcess, GpuState, JobCgroupName,
    JobId, Microjoules, Micros, Microwatts, ProcessOwner, Source, StepId,
};
use crate::probe::devices::platform_rank;

const IDLE_WATTS: f64 = 60.0;
/// What a fully busy GPU draws on top of [`IDLE_WATTS`].
const BUSY_WATTS: f64 = 340.0;
/// A step has this many bytes on its GPU for each percent of the time that it keeps the GPU busy.
const BYTES_PER_BUSY_PERCENT: u64 = 256 << 20;

/// The `gpu` label of the GPU with this index.
fn gpu_name(index: usize) -> Arc<str> {
    format!("GPU-simulated-{index}").into()
}

/// The GPUs with these indices, as jobwatt's prolog would have them reported.
pub fn allocation(gpus: &[usize]) -> GpuAllocation {
    let whole = |&index| GpuPartId {
        gpu: gpu_name(index),
        part: 0,
    };
    GpuAllocation {
        parts: gpus.iter().map(whole).collect(),
        is_complete: true,
    }
}

/// The power that a BMC shows if the processors, memory and GPUs draw `components`. It adds fans
/// and the power supply's losses.
pub fn bmc_power(components: Microwatts) -> Microwatts {
    Microwatts::from_watts((components.watts() * 1.1) as u64 + 70)
}

/// A step that uses a GPU.
#[derive(Clone, Debug)]
struct GpuStep {
    job: JobId,
    step: StepId,
    /// The percentage of the time for which the step keeps the GPU busy.
    busy_percent: u32,
}

#[derive(Clone, Debug, Default)]
struct SimGpu {
    energy: Microjoules,
    users: Vec<GpuStep>,
}

impl SimGpu {
    fn busy_percent(&self) -> u32 {
        self.users
            .iter()
            .map(|user| user.busy_percent)
            .sum::<u32>()
            .min(100)
    }
}

/// A node's GPUs and BMC. A node without GPUs has no BMC either.
#[derive(Clone, Debug, Default)]
pub struct SimDevices {
    gpus: Vec<SimGpu>,
    /// The time of the last reading, and the energy that the processors, memory and GPUs had drawn
    /// by then.
    last_reading: (Micros, Microjoules),
}

impl SimDevices {
    pub fn with_gpus(count: usize) -> Self {
        Self {
            gpus: vec![SimGpu::default(); count],
            ..Self::default()
        }
    }

    pub fn gpus(&self) -> usize {
        self.gpus.len()
    }

    /// What the GPU with this index has drawn since boot.
    pub fn energy(&self, gpu: usize) -> Microjoules {
        self.gpus[gpu].energy
    }

    /// The real drivers that these devices stand in for, as `jobwatt_source_up` names them.
    pub fn sources(&self) -> &'static [Source] {
        if self.gpus.is_empty() {
            &[]
        } else {
            &[Source::Driver("nvml"), Source::Driver("ipmi")]
        }
    }

    /// Has a step begin to use the GPU with index `gpu`.
    pub fn start(&mut self, gpu: usize, job: JobId, step: StepId, busy_percent: u32) {
        self.gpus[gpu].users.push(GpuStep {
            job,
            step,
            busy_percent,
        });
    }

    /// Takes a step off every GPU. If `step` is `None`, takes all the job's steps off.
    pub fn stop(&mut self, job: JobId, step: Option<StepId>) {
        for gpu in &mut self.gpus {
            gpu.users
                .retain(|user| user.job != job || step.is_some_and(|step| step != user.step));
        }
    }

    pub fn advance(&mut self, time: Micros) {
        for gpu in &mut self.gpus {
            let watts = IDLE_WATTS + BUSY_WATTS * f64::from(gpu.busy_percent()) / 100.0;
            gpu.energy += Microjoules((watts * time.0 as f64) as u64);
        }
    }

    /// Reads each GPU and then the BMC. `rapl` is what the processors and memory have drawn since
    /// boot.
    pub fn read(&mut self, at: Micros, rapl: Microjoules) -> Vec<DeviceReading> {
        if self.gpus.is_empty() {
            return Vec::new();
        }
        let user = |&GpuStep {
                        job,
                        step,
                        busy_percent,
                    }: &GpuStep| GpuProcess {
            owner: ProcessOwner::Job(JobCgroupName::Id(job), Some(step)),
            utilisation: busy_percent.into(),
            part: 0,
            memory: Some(u64::from(busy_percent) * BYTES_PER_BUSY_PERCENT),
        };
        let reading = |(index, gpu): (usize, &SimGpu)| {
            let state = GpuState {
                limit: Some(Microwatts::from_watts((IDLE_WATTS + BUSY_WATTS) as u64)),
                busy_percent: Some(gpu.busy_percent()),
                users: Some(gpu.users.iter().map(user).collect()),
                ..GpuState::default()
            };
            DeviceReading::of_gpu(
                gpu_name(index),
                at,
                Some(DeviceValue::count(gpu.energy)),
                state,
            )
        };
        let components = rapl + self.gpus.iter().map(|gpu| gpu.energy).sum();
        let (since, earlier) = std::mem::replace(&mut self.last_reading, (at, components));
        let power = (components - earlier).per(at - since).map(bmc_power);
        let bmc = power.map(|power| {
            // The rank decides which meter is used if a node has several for the whole node.
            DeviceReading::of_whole_node(
                "ipmi",
                platform_rank("ipmi"),
                at,
                Some(DeviceValue::Power(power)),
            )
        });
        self.gpus
            .iter()
            .enumerate()
            .map(reading)
            .chain(bmc)
            .collect()
    }
}
