//! Meters and node-wide figures.

use super::Kind::{Counter, Gauge};
use super::{Metric, NODE, Points};
use crate::model::{Consumer, Domain, Kilohertz, MeterView, Micros, Microwatts, Snapshot};

const METER: &[&str] = &["domain", "package"];

pub const METRICS: &[Metric] = &[
    Metric {
        name: "jobwatt_rapl_energy_joules_total",
        otel_name: "jobwatt.rapl.energy",
        unit: "J",
        kind: Counter,
        help: "Energy by RAPL meter (domain package or dram), unwrapped, from 0 when accounting began in this boot.",
        labels: METER,
        visit: |snapshot, points| {
            meters(snapshot, points, &Domain::SHARED, |m| {
                Some(m.energy?.joules())
            })
        },
    },
    Metric {
        name: "jobwatt_rapl_power_watts",
        otel_name: "jobwatt.rapl.power",
        unit: "W",
        kind: Gauge,
        help: "Mean power of the meter over the window.",
        labels: METER,
        visit: |snapshot, points| {
            meters(snapshot, points, &Domain::SHARED, |m| {
                Some(m.power?.watts())
            })
        },
    },
    Metric {
        name: "jobwatt_rapl_tdp_watts",
        otel_name: "jobwatt.rapl.tdp",
        unit: "W",
        kind: Gauge,
        help: "Rated power, where the hardware states it. It is not a maximum.",
        labels: METER,
        visit: |snapshot, points| {
            meters(snapshot, points, &Domain::SHARED, |m| {
                Some(m.rating.tdp?.watts())
            })
        },
    },
    Metric {
        name: "jobwatt_rapl_power_limit_watts",
        otel_name: "jobwatt.rapl.power_limit",
        unit: "W",
        kind: Gauge,
        help: "Long-term power cap, where there is one.",
        labels: METER,
        visit: |snapshot, points| {
            meters(snapshot, points, &Domain::SHARED, |m| {
                Some(m.rating.limit?.watts())
            })
        },
    },
    Metric {
        name: "jobwatt_rapl_idle_power_watts",
        otel_name: "jobwatt.rapl.idle_power",
        unit: "W",
        kind: Gauge,
        help: "Idle power in use, configured or learned.",
        labels: METER,
        visit: |snapshot, points| {
            meters(snapshot, points, &Domain::SHARED, |m| {
                Some(m.idle_power?.watts())
            })
        },
    },
    Metric {
        name: "jobwatt_rapl_unmeasured_seconds_total",
        otel_name: "jobwatt.rapl.unmeasured",
        unit: "s",
        kind: Counter,
        help: "Time for which the energy of the meter is unknown.",
        labels: METER,
        visit: |snapshot, points| {
            meters(snapshot, points, &Domain::SHARED, |m| {
                Some(m.unmeasured.seconds())
            })
        },
    },
    Metric {
        name: "jobwatt_rapl_subdomain_energy_joules_total",
        otel_name: "jobwatt.rapl.subdomain.energy",
        unit: "J",
        kind: Counter,
        help: "Energy of parts of the package (domain core or uncore). Never add it to the package.",
        labels: METER,
        visit: |snapshot, points| {
            meters(snapshot, points, &[Domain::Core, Domain::Uncore], |m| {
                Some(m.energy?.joules())
            })
        },
    },
    Metric {
        name: "jobwatt_node_energy_joules_total",
        otel_name: "jobwatt.node.energy",
        unit: "J",
        kind: Counter,
        help: "Energy by consumer (jobs, system, unallocated, unidentified). It adds up to the RAPL meters.",
        labels: &["domain", "consumer"],
        visit: |snapshot, points| {
            for (consumer, view) in Consumer::ALL.iter().zip(snapshot.accounts.consumers) {
                for (domain, energy) in Domain::SHARED.iter().zip(view.energy) {
                    points.put(
                        &[&domain.name(), &consumer.name()],
                        energy.map(|e| e.joules()),
                    );
                }
            }
        },
    },
    Metric {
        name: "jobwatt_node_power_watts",
        otel_name: "jobwatt.node.power",
        unit: "W",
        kind: Gauge,
        help: "Package plus dram power over the window. Absent while a meter is unmeasured.",
        labels: &[],
        visit: |snapshot, points| points.put(&[], snapshot.accounts.power.map(Microwatts::watts)),
    },
    Metric {
        name: "jobwatt_node_power_average_watts",
        otel_name: "jobwatt.node.power.average",
        unit: "W",
        kind: Gauge,
        help: "Package plus dram energy over all measured time. Absent while a meter is unmeasured.",
        labels: &[],
        visit: |snapshot, points| {
            points.put(&[], snapshot.accounts.average_power.map(Microwatts::watts))
        },
    },
    Metric {
        name: "jobwatt_node_cpu_frequency_hertz",
        otel_name: "jobwatt.node.cpu.frequency",
        unit: "Hz",
        kind: Gauge,
        help: "Clock rate of the busy CPUs over the window, weighted by their busy time.",
        labels: &[],
        visit: |snapshot, points| {
            points.put(&[], snapshot.accounts.frequency.map(Kilohertz::hertz))
        },
    },
    Metric {
        name: "jobwatt_node_cpu_frequency_min_hertz",
        otel_name: "jobwatt.node.cpu.frequency.min",
        unit: "Hz",
        kind: Gauge,
        help: "Lowest clock rate that the hardware offers.",
        labels: &[],
        visit: |snapshot, points| {
            points.put(&[], snapshot.node.min_frequency.map(Kilohertz::hertz))
        },
    },
    Metric {
        name: "jobwatt_node_cpu_frequency_max_hertz",
        otel_name: "jobwatt.node.cpu.frequency.max",
        unit: "Hz",
        kind: Gauge,
        help: "Highest clock rate that the hardware offers. Some drivers leave boost out of it.",
        labels: &[],
        visit: |snapshot, points| {
            points.put(&[], snapshot.node.max_frequency.map(Kilohertz::hertz))
        },
    },
    Metric {
        name: "jobwatt_node_cpus",
        otel_name: "jobwatt.node.cpus",
        unit: "{cpu}",
        kind: Gauge,
        help: "Online CPUs, counting hardware threads.",
        labels: &[],
        visit: |snapshot, points| points.put(&[], snapshot.accounts.cpus.map(f64::from)),
    },
    Metric {
        name: "jobwatt_node_cpu_busy_seconds_total",
        otel_name: "jobwatt.node.cpu.busy",
        unit: "s",
        kind: Counter,
        help: "Busy time of all CPUs since accounting began in this boot.",
        labels: &[],
        visit: |snapshot, points| points.put(&[], snapshot.accounts.busy.map(Micros::seconds)),
    },
    Metric {
        name: "jobwatt_node_accounting_start_time_seconds",
        otel_name: "jobwatt.node.accounting.start_time",
        unit: "s",
        kind: Gauge,
        help: "Unix time at which the node's counters last started from 0. It changes at a reboot or when state is lost, and not at a restart.",
        labels: &[],
        visit: |snapshot, points| points.put(&[], snapshot.accounts.started.map(|at| at.seconds())),
    },
    Metric {
        name: "jobwatt_node_info",
        otel_name: "jobwatt.node.info",
        unit: "",
        kind: Gauge,
        help: "Always 1. Names the node and its processor.",
        labels: &[NODE, "cpu.model"],
        visit: |snapshot, points| points.put(&[&snapshot.node.name, &snapshot.node.cpu_model], 1.0),
    },
];

type Figure = fn(&MeterView) -> Option<f64>;

fn meters(snapshot: &Snapshot, points: &mut Points, domains: &[Domain], figure: Figure) {
    for meter in snapshot
        .accounts
        .meters
        .iter()
        .filter(|m| domains.contains(&m.id.domain))
    {
        points.put(&[&meter.id.domain.name(), &meter.id.package], figure(meter));
    }
}
