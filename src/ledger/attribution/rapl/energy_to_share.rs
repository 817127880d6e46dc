//! One RAPL meter's energy for the interval between two readings of the node, while it is being
//! shared out. Each job, step or other work on the meter's socket has [`ShareWeights`], which say
//! what it held and ran there. It gets the fraction of the energy that its weight is of the sum.
//!
//! The energy has two parts. *Idle* energy is what no work caused: the socket's floor while it is
//! awake, and its idle power while it sleeps. It is shared by the CPUs held, busy or not. The rest
//! is *active*, and is shared by what ran, in up to three portions:
//!
//! 1. Where each core has a meter of its own, as on AMD, a job gets what those showed for it.
//! 2. Where memory traffic is counted, the energy that it caused is shared by bytes.
//! 3. What remains is shared by CPU time, adjusted as `new` describes.
//!
//! While a GPU in the socket's package is in use, those portions cover only what the CPUs' work
//! usually costs. The rest of the active energy goes to the GPU's users.
//!
//! Subtracting one energy from another never gives less than 0.

use super::share_weights::ShareWeights;
use crate::ledger::config::LedgerConfig;
use crate::ledger::interval::SampleInterval;
use crate::ledger::learning::{ObservedInterval, SocketLoad};
use crate::ledger::readings::cpu::SocketActivity;
use crate::ledger::readings::rapl_meter::RaplMeter;
use crate::ledger::split::WeightedSplit;
use crate::model::{Domain, EnergyParts, Microjoules, Micros};

type WeightOf = fn(&ShareWeights) -> u64;

#[derive(Clone, Debug)]
pub struct EnergyToShare {
    /// The index of the meter's domain, `package` or `dram`, in [`Domain::ATTRIBUTED`].
    pub domain: usize,
    /// The index of the meter's socket. `None` if none of its CPUs is online.
    pub socket: Option<usize>,
    /// Whether the meter gave a usable reading. If not, all shares are 0.
    pub is_measured: bool,
    active_by_core_meters: WeightedSplit,
    active_by_traffic: WeightedSplit,
    /// The rest of the active energy, which is shared by the weight that `remainder_weight` picks.
    active_remainder: WeightedSplit,
    remainder_weight: WeightOf,
    active_by_apu: WeightedSplit,
    idle: WeightedSplit,
}

impl EnergyToShare {
    /// Lets the meter learn from its latest energy, and splits that energy into its parts. `total`
    /// is the sum of all weights on the socket. Returns `None` for a meter whose energy is not
    /// shared among jobs.
    pub fn new(
        meter: &mut RaplMeter,
        socket_index: Option<usize>,
        socket: &SocketActivity,
        total: ShareWeights,
        interval: SampleInterval,
        config: &LedgerConfig,
    ) -> Option<Self> {
        let domain = meter.attributed_index()?;
        let is_package = meter.id.domain == Domain::Package;
        let nothing_ran = socket.is_quiet(interval.length()) || total.work == 0;
        let core_energy = match is_package && !nothing_ran {
            true => total.core_energy,
            false => Microjoules::ZERO,
        };
        // `core_time` is CPU time, counted for less where another thread ran on the same core.
        // `work` is `core_time` times a factor that grows with the clock rate. `held` is the CPUs
        // held.
        //
        // Only the cores' power depends on the clock rate. So a package is shared by `work`, but
        // memory by `core_time`. If the cores have their own meters, what remains of the package is
        // not the cores', and is shared by `core_time` too.
        let remainder_weight: WeightOf = match (nothing_ran, is_package && core_energy.is_zero()) {
            (true, _) => |weights| weights.held,
            (false, true) => |weights| weights.work,
            (false, false) => |weights| weights.core_time.0,
        };

        let energy = meter.latest.energy.unwrap_or_default();
        let observed = ObservedInterval {
            energy,
            time: meter.latest.measured,
            load: load_of(socket, total, core_energy, is_package, interval.length()),
            wakefulness: socket.wakefulness,
            is_watched: !interval.is_unwatched,
            is_quiet: nothing_ran,
            is_at_limit: meter.is_at_power_limit(),
        };
        // `is_busy_known` says that `/proc/stat` gave the busy time of all the socket's CPUs.
        let is_known = meter.latest.energy.is_some() && socket.is_busy_known;
        // The model knows only of CPUs, and would take a GPU's work for idle power or for theirs.
        let has_gpu_work = total.apu > 0;
        let teaches = is_known && !has_gpu_work;
        (meter.model).learn(meter.id.domain, teaches.then_some(&observed));

        let idle = match config.idle_power[domain] {
            Some(power) => power.during(observed.time),
            None if has_gpu_work => meter.model.floor_beside_gpu(meter.id.domain, &observed),
            None => meter.model.energy_without_work(meter.id.domain, &observed),
        };
        // What the busy cores' own meters showed cannot be idle energy.
        let idle = idle.min(energy - core_energy.min(socket.metered_cores.energy));
        let core_energy = core_energy.min(energy - idle);
        let beyond_core_meters = energy - idle - core_energy;
        let rest = match has_gpu_work {
            false => beyond_core_meters,
            true if nothing_ran || !core_energy.is_zero() => Microjoules::ZERO,
            true => {
                (meter.model.usual_cost(meter.id.domain, &observed, idle)).min(beyond_core_meters)
            }
        };
        let traffic_fraction = match nothing_ran {
            true => 0.0,
            false => meter.model.traffic_fraction(meter.id.domain, &observed),
        };
        let by_traffic = Microjoules((rest.0 as f64 * traffic_fraction) as u64).min(rest);
        Some(Self {
            domain,
            socket: socket_index,
            is_measured: meter.latest.energy.is_some(),
            active_by_core_meters: WeightedSplit::new(core_energy.0, total.core_energy.0),
            active_by_traffic: WeightedSplit::new(by_traffic.0, total.traffic),
            active_remainder: WeightedSplit::new((rest - by_traffic).0, remainder_weight(&total)),
            remainder_weight,
            active_by_apu: WeightedSplit::new((beyond_core_meters - rest).0, total.apu),
            idle: WeightedSplit::new(idle.0, total.held),
        })
    }

    pub fn take_share(&mut self, weights: &ShareWeights) -> EnergyParts {
        let active = self.active_by_core_meters.take(weights.core_energy.0)
            + self.active_by_traffic.take(weights.traffic)
            + self.active_remainder.take((self.remainder_weight)(weights))
            + self.active_by_apu.take(weights.apu);
        EnergyParts {
            active: Microjoules(active),
            idle: Microjoules(self.idle.take(weights.held)),
        }
    }

    /// The energy that nobody has taken.
    pub fn rest(&self) -> EnergyParts {
        let active = [
            self.active_by_core_meters,
            self.active_by_traffic,
            self.active_remainder,
            self.active_by_apu,
        ];
        EnergyParts {
            active: Microjoules(active.into_iter().map(WeightedSplit::rest).sum()),
            idle: Microjoules(self.idle.rest()),
        }
    }
}

fn load_of(
    socket: &SocketActivity,
    total: ShareWeights,
    core_energy: Microjoules,
    is_package: bool,
    length: Micros,
) -> SocketLoad {
    let cores = total.core_time.0 as f64 / length.0.max(1) as f64;
    let core_power = core_energy.per(length).filter(|power| !power.is_zero());
    SocketLoad {
        cores: socket.mean_clock_terms.0.map(|term| (cores * term) as f32),
        fraction: (cores / f64::from(socket.cores.max(1))) as f32,
        jobs: socket.jobs as f32,
        traffic: (socket.is_traffic_known).then_some(total.traffic as f32 / 1e9),
        core_meter_watts: core_power.map(|power| power.watts() as f32),
        dram_watts: (socket.dram_power.filter(|_| is_package)).map(|power| power.watts() as f32),
    }
}
