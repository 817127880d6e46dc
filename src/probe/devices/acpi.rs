//! ACPI's power meters, of which NVIDIA Grace has several for each socket.

use std::collections::{BTreeMap, BTreeSet};

use super::hwmon::{Chip, Searches, chips};
use super::{Answer, Meters};
use crate::model::{DeviceReading, Metered, Microwatts, Problem, platform};
use crate::probe::Paths;

/// By the first word of `power1_oem_info`. The module contains Grace, which contains the other two.
const GRACE_METERS: [(&str, &str); 4] = [
    ("module", platform::GRACE_MODULE),
    ("grace", platform::GRACE),
    ("cpu", "grace_cpu"),
    ("sysio", "grace_sysio"),
];

pub struct Sensor {
    chip: Chip,
    /// Grace's meter, and the socket.
    grace: Option<(&'static str, u32)>,
}

impl Sensor {
    pub fn of(chip: &Chip) -> Option<Self> {
        (chip.name == "power_meter" && chip.has("power1_average")).then(|| {
            let info = chip
                .read::<String>("power1_oem_info")
                .unwrap_or_default()
                .to_lowercase();
            let grace = info
                .split_once(" power socket ")
                .and_then(|(part, socket)| {
                    let (_, meter) = GRACE_METERS.iter().find(|(word, _)| *word == part)?;
                    Some((*meter, socket.parse().ok()?))
                });
            Self {
                chip: chip.clone(),
                grace,
            }
        })
    }

    pub fn is_grace(&self) -> bool {
        self.grace.is_some()
    }

    fn read(&self, answer: &mut Answer) -> Option<Microwatts> {
        answer
            .of_file(self.chip.read("power1_average"))
            .map(Microwatts)
    }
}

pub struct Acpi {
    paths: Paths,
    is_grace: bool,
    searches: Searches,
    sensors: Vec<Sensor>,
    /// Every address that has been seen, in that order, so that a meter keeps its name.
    addresses: Vec<String>,
    /// Every socket that each of Grace's meters has had.
    sockets: BTreeMap<&'static str, BTreeSet<u32>>,
}

impl Acpi {
    pub fn new(paths: Paths, is_grace: bool) -> Self {
        Self {
            paths,
            is_grace,
            searches: Searches::default(),
            sensors: Vec::new(),
            addresses: Vec::new(),
            sockets: BTreeMap::new(),
        }
    }

    fn search(&mut self) {
        self.sensors = chips(&self.paths).iter().filter_map(Sensor::of).collect();
        self.sensors
            .retain(|sensor| sensor.is_grace() == self.is_grace);
        for sensor in &self.sensors {
            match (sensor.grace, sensor.chip.address()) {
                (Some((meter, socket)), _) => {
                    _ = self.sockets.entry(meter).or_default().insert(socket)
                }
                (None, address) if !self.addresses.contains(&address) => {
                    self.addresses.push(address)
                }
                (None, _) => {}
            }
        }
    }

    /// Sockets do not overlap, so they are added up. Half a sum is not a measurement.
    fn read_grace(&self, answer: &mut Answer) {
        for (&meter, sockets) in &self.sockets {
            let of_socket = |&socket: &u32| {
                let sensor = self
                    .sensors
                    .iter()
                    .find(|sensor| sensor.grace == Some((meter, socket)));
                let power = sensor
                    .and_then(|sensor| sensor.read(answer))
                    .filter(|power| !power.is_zero());
                if power.is_none() {
                    answer.report(Problem::new(
                        format_args!("socket {socket} has no reading for {meter}"),
                        "That meter's energy is unknown. Update the firmware.",
                    ));
                }
                power
            };
            let power = sockets.iter().map(of_socket).sum::<Option<Microwatts>>();
            answer.readings.push(DeviceReading::of_node(
                meter,
                answer.now(),
                power.map(Metered::Power),
            ));
        }
    }

    /// Nothing says what a second meter covers, so each has a name of its own.
    fn read_plain(&self, answer: &mut Answer) {
        for (number, address) in (1..).zip(&self.addresses) {
            let name = match number {
                1 => platform::ACPI.into(),
                _ => format!("{}_{number}", platform::ACPI),
            };
            if let Some(sensor) = self
                .sensors
                .iter()
                .find(|sensor| sensor.chip.address() == *address)
            {
                let power = sensor.read(answer).map(Metered::Power);
                answer
                    .readings
                    .push(DeviceReading::of_node(&name, answer.now(), power));
            }
        }
    }
}

impl Meters for Acpi {
    fn read(&mut self, answer: &mut Answer) {
        if self.searches.is_due(answer.now()) {
            self.search();
        }
        self.read_grace(answer);
        self.read_plain(answer);
        self.searches.note(answer);
    }
}
