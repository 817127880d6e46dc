//! A simulated node's GPUs, and its BMC.

use crate::model::{
    DeviceReading, GpuState, GpuUser, JobId, JobName, Metered, Microjoules, Micros, Microwatts,
    Owner, Source, StepId, platform,
};

const IDLE_WATTS: f64 = 60.0;
const BUSY_WATTS: f64 = 340.0;

/// What a BMC shows, with fans and the losses of power supplies.
pub fn at_the_wall(inside: Microwatts) -> Microwatts {
    Microwatts::from_watts((inside.watts() * 1.1) as u64 + 70)
}

#[derive(Clone, Debug, Default)]
struct Gpu {
    energy: Microjoules,
    /// Each with the percentage of the time for which it keeps the GPU busy.
    users: Vec<(JobId, StepId, u32)>,
}

impl Gpu {
    fn busy_percent(&self) -> u32 {
        self.users.iter().map(|user| user.2).sum::<u32>().min(100)
    }
}

/// A node either has both, or neither.
#[derive(Clone, Debug, Default)]
pub struct SimDevices {
    gpus: Vec<Gpu>,
    /// What the processors, memory and GPUs had drawn, and when, at the last reading.
    last: (Microjoules, Micros),
}

impl SimDevices {
    pub fn with_gpus(count: usize) -> Self {
        Self {
            gpus: vec![Gpu::default(); count],
            ..Self::default()
        }
    }

    pub fn gpus(&self) -> usize {
        self.gpus.len()
    }

    pub fn sources(&self) -> &'static [Source] {
        if self.gpus.is_empty() {
            &[]
        } else {
            &[Source::Nvml, Source::Ipmi]
        }
    }

    pub fn start(&mut self, gpu: usize, job: JobId, step: StepId, busy_percent: u32) {
        self.gpus[gpu].users.push((job, step, busy_percent));
    }

    /// Without a step, all of the job's.
    pub fn stop(&mut self, job: JobId, step: Option<StepId>) {
        for gpu in &mut self.gpus {
            gpu.users
                .retain(|user| user.0 != job || step.is_some_and(|step| step != user.1));
        }
    }

    pub fn advance(&mut self, time: Micros) {
        for gpu in &mut self.gpus {
            let watts = IDLE_WATTS + BUSY_WATTS * f64::from(gpu.busy_percent()) / 100.0;
            gpu.energy += Microjoules((watts * time.0 as f64) as u64);
        }
    }

    /// `rapl` is what the processors and memory have drawn since boot.
    pub fn read(&mut self, at: Micros, rapl: Microjoules) -> Vec<DeviceReading> {
        if self.gpus.is_empty() {
            return Vec::new();
        }
        let user = |&(job, step, busy): &(JobId, StepId, u32)| GpuUser {
            owner: Owner::Job(JobName::Id(job), Some(step)),
            utilisation: busy.into(),
        };
        let reading = |(index, gpu): (usize, &Gpu)| DeviceReading {
            name: format!("GPU-simulated-{index}").into(),
            at,
            value: Some(Metered::count(gpu.energy)),
            gpu: Some(GpuState {
                limit: Some(Microwatts::from_watts((IDLE_WATTS + BUSY_WATTS) as u64)),
                busy_percent: Some(gpu.busy_percent()),
                users: Some(gpu.users.iter().map(user).collect()),
                longest_unread: None,
            }),
        };
        let inside = rapl + self.gpus.iter().map(|gpu| gpu.energy).sum();
        let (earlier, since) = std::mem::replace(&mut self.last, (inside, at));
        let power = (inside - earlier).per(at - since).map(at_the_wall);
        let bmc = power
            .map(|power| DeviceReading::of_node(platform::IPMI, at, Some(Metered::Power(power))));
        self.gpus
            .iter()
            .enumerate()
            .map(reading)
            .chain(bmc)
            .collect()
    }
}
