//! How far a node's figures can be trusted.

use super::Kind::{Counter, Gauge};
use super::Metric;
use crate::model::{Check, Condition, Limit};

pub const METRICS: &[Metric] = &[
    Metric {
        name: "jobwatt_source_up",
        otel_name: "jobwatt.source.up",
        unit: "",
        kind: Gauge,
        help: "1 if the source (rapl, cgroup, cpu, frequency, core_energy, nvml, amdgpu, intel_gpu, acpi, grace, cray, ipmi, state, records) works, 0 if it is there but failing. Absent if it is not there.",
        labels: &["source"],
        visit: |snapshot, points| {
            for status in &snapshot.sources {
                let up = match status.condition {
                    Condition::Up => Some(1.0),
                    Condition::Failing(_) => Some(0.0),
                    Condition::Absent(_) => None,
                };
                points.put(&[&status.source.name()], up);
            }
        },
    },
    Metric {
        name: "jobwatt_source_info",
        otel_name: "jobwatt.source.info",
        unit: "",
        kind: Gauge,
        help: "Always 1. How each source, idle_power and platform_estimate is obtained: integrated where energy is worked out from readings of power, none where it cannot be, simulated in the demo.",
        labels: &["source", "method"],
        visit: |snapshot, points| {
            for status in &snapshot.sources {
                points.put(&[&status.source.name(), &status.method], 1.0);
            }
            if let Some(meter) = &snapshot.accounts.estimated_from {
                points.put(&[&"platform_estimate", meter], 1.0);
            }
            let idle = snapshot.accounts.idle_method();
            points.put(
                &[&"idle_power", &idle.map_or("none", |method| method.name())],
                1.0,
            );
        },
    },
    Metric {
        name: "jobwatt_implausible_readings_total",
        otel_name: "jobwatt.implausible_readings",
        unit: "{reading}",
        kind: Counter,
        help: "Readings left out, by the check that they failed (power, gap, frequency, cpu_time).",
        labels: &["check"],
        visit: |snapshot, points| {
            for (check, count) in Check::ALL.iter().zip(snapshot.accounts.implausible) {
                points.put(&[&check.name()], count as f64);
            }
        },
    },
    Metric {
        name: "jobwatt_limit_hits_total",
        otel_name: "jobwatt.limit_hits",
        unit: "{sample}",
        kind: Counter,
        help: "Samples at which a stated limit was found to be reached, since the exporter started. The limits records, records_size and step_records count lost records instead.",
        labels: &["limit"],
        visit: |snapshot, points| {
            for (limit, count) in Limit::ALL.iter().zip(snapshot.limit_hits) {
                points.put(&[&limit.name()], count as f64);
            }
        },
    },
    Metric {
        name: "jobwatt_last_sample_time_seconds",
        otel_name: "jobwatt.last_sample_time",
        unit: "s",
        kind: Gauge,
        help: "Unix time of the sample that all figures come from.",
        labels: &[],
        visit: |snapshot, points| points.put(&[], snapshot.accounts.at.seconds()),
    },
    Metric {
        name: "jobwatt_sample_duration_seconds",
        otel_name: "jobwatt.sample_duration",
        unit: "s",
        kind: Gauge,
        help: "How long that sample took to read, account and save.",
        labels: &[],
        visit: |snapshot, points| points.put(&[], snapshot.sample_duration.seconds()),
    },
];
