//! One published meter: its zones added up, and its energy split into idle and active.

use serde::{Deserialize, Serialize};

use super::cpus::Socket;
use super::idle::IdleLearner;
use super::trend::Interval;
use super::weights::ONE;
use super::window::Window;
use super::zone::{Advance, Zone};
use super::{Config, Rejections, Tick};
use crate::model::{
    DeviceView, Domain, Flow, IdleMethod, MeterFault, MeterId, MeterView, Microjoules, Micros,
    Microwatts, Parts, Rating, ZoneId, ZoneReading, scale,
};

/// What work asked of a meter in an interval.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    /// The sum of the weights by which its active energy is shared.
    pub load: u64,
    /// What busy cores' own meters showed, none of which can be idle energy.
    pub cores: Microjoules,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Meter {
    pub id: MeterId,
    zones: Vec<Zone>,
    /// Unknown until every zone has been read once.
    pub energy: Option<Microjoules>,
    measured: Micros,
    unmeasured: Micros,
    idle: IdleLearner,
    /// The latest interval, if it was measured.
    #[serde(skip)]
    pub latest: Option<(Microjoules, Micros)>,
    #[serde(skip)]
    rating: Rating,
    #[serde(skip)]
    stuck: bool,
    #[serde(skip)]
    window: Window,
}

impl Meter {
    pub fn new(id: MeterId) -> Self {
        Self {
            id,
            zones: Vec::new(),
            energy: None,
            measured: Micros::ZERO,
            unmeasured: Micros::ZERO,
            idle: IdleLearner::default(),
            latest: None,
            rating: Rating::default(),
            stuck: false,
            window: Window::default(),
        }
    }

    /// What outlasts a reboot.
    pub fn into_idle(self) -> (MeterId, IdleLearner) {
        (self.id, self.idle)
    }

    pub fn with_idle(self, idle: IdleLearner) -> Self {
        Self { idle, ..self }
    }

    pub fn add_die(&mut self, die: u32) {
        if self.zones.iter().all(|zone| zone.die != die) {
            self.zones.push(Zone::new(die));
        }
    }

    /// A meter is measured only when all of its zones are: half a sum is not a measurement.
    pub fn measure(&mut self, readings: &[ZoneReading], tick: Tick, rejections: &mut Rejections) {
        self.latest = (!self.zones.is_empty()).then(Default::default);
        self.stuck = false;
        let mut rating: Option<Rating> = None;
        for zone in &mut self.zones {
            let (meter, die) = (self.id, zone.die);
            let reading = readings.iter().find(|r| r.id == ZoneId { meter, die });
            let own = reading.map(|r| r.rating).unwrap_or_default();
            rating = Some(rating.map_or(own, |others| add_ratings(others, own)));
            let advance = zone.advance(reading, tick.slept);
            self.stuck |= advance == Advance::Stuck;
            if let Advance::Rejected(check) = advance {
                rejections.count(check);
            }
            self.latest = match (self.latest, advance) {
                (Some((sum, _)), Advance::Measured(energy, time)) => Some((sum + energy, time)),
                _ => None,
            };
        }
        self.rating = rating.unwrap_or_default();

        let (energy, measured) = self.latest.unwrap_or_default();
        if !self.zones.is_empty() && self.zones.iter().all(Zone::has_baseline) {
            *self.energy.get_or_insert_default() += energy;
        }
        self.measured += measured;
        if self.latest.is_none() {
            self.unmeasured += tick.length();
        }
        let flow = Flow {
            energy,
            measured,
            ..Flow::default()
        };
        self.window.push(tick.end.boot, flow, tick.window);
    }

    /// Splits the latest interval's energy, and learns from it.
    pub fn split(
        &mut self,
        socket: &Socket,
        demand: Demand,
        length: Micros,
        config: &Config,
    ) -> Option<Parts> {
        let (energy, time) = self.latest?;
        let capacity = length.times(socket.cpus).0.max(1);
        if socket.busy_known && socket.is_quiet(length) {
            self.idle.learn(energy, time);
        } else if socket.busy_known && !energy.is_zero() {
            self.idle.estimate_from(Interval {
                time,
                power: energy.per(time).unwrap_or_default(),
                busy: scale(socket.ran.0, ONE, capacity),
                load: scale(demand.load, ONE, length.0.max(1)),
            });
        }
        let idle = match self.idle_power(config) {
            (Some(power), _) => power.during(time),
            (None, _) => energy - Microjoules(scale(energy.0, socket.ran.0, capacity)),
        };
        let idle = idle.min(energy - demand.cores);
        let active = energy - idle;
        Some(Parts { active, idle })
    }

    fn idle_power(&self, config: &Config) -> (Option<Microwatts>, IdleMethod) {
        let index = self.id.domain.shared_index();
        match index.and_then(|index| config.idle_power[index]) {
            Some(power) => (Some(power), IdleMethod::Configured),
            None => match (self.idle.power(), self.idle.estimate()) {
                (Some(power), _) => (Some(power), IdleMethod::Learned),
                (_, Some(power)) => (Some(power), IdleMethod::Estimated),
                _ => (None, IdleMethod::BusyFraction),
            },
        }
    }

    /// Some processors list zones that never count. Every package does count, so there it is a fault.
    pub fn is_dead(&self) -> bool {
        let never_moved = |zone: &Zone| zone.has_baseline() && !zone.has_moved;
        self.id.domain != Domain::Package && self.zones.iter().all(never_moved)
    }

    /// Its domain's place in `Domain::SHARED`, if its energy is shared out.
    pub fn shared_index(&self) -> Option<usize> {
        self.id.domain.shared_index().filter(|_| !self.is_dead())
    }

    pub fn is_shared(&self) -> bool {
        self.shared_index().is_some()
    }

    /// For how long it has been in the books.
    pub fn age(&self) -> Micros {
        self.measured + self.unmeasured
    }

    pub fn power(&self) -> Option<Microwatts> {
        self.window.flow().power()
    }

    pub fn average_power(&self) -> Option<Microwatts> {
        self.latest.and(self.energy)?.per(self.measured)
    }

    pub fn as_device(&self) -> DeviceView {
        DeviceView {
            name: self.id.domain.name().into(),
            energy: self.energy,
            unmeasured: self.unmeasured,
            power: self.power(),
            limit: None,
        }
    }

    pub fn view(&self, config: &Config) -> MeterView {
        let (idle_power, idle_method) = self.idle_power(config);
        MeterView {
            id: self.id,
            energy: self.energy,
            unmeasured: self.unmeasured,
            power: self.power(),
            rating: self.rating,
            idle_power,
            idle_method: self.is_shared().then_some(idle_method),
            fault: match (self.stuck, self.zones.is_empty()) {
                (true, _) => Some(MeterFault::Stuck),
                (_, true) => Some(MeterFault::NoZone),
                _ if self.is_shared() => self.zones.iter().find_map(Zone::fault),
                _ => None,
            },
        }
    }
}

fn add_ratings(a: Rating, b: Rating) -> Rating {
    let add = |a: Option<Microwatts>, b: Option<Microwatts>| Some(a? + b?);
    Rating {
        tdp: add(a.tdp, b.tdp),
        limit: add(a.limit, b.limit),
        peak: add(a.peak, b.peak),
    }
}
