//! The public interface: names, labels, and the reference made from them.

use std::sync::Arc;

use jobwatt::internals::StepId::{Batch, Extern, Numbered};
use jobwatt::internals::poll_memory::PollMemory;
use jobwatt::internals::{
    ClusterSnapshot, Domain, ExporterSnapshot, Hardware, HistoryHealth, HostMemory, JobId,
    Kilohertz, LedgerConfig, MetricKind, Micros, NodeBehind, NodeInfo, NodeNames, PollAnswer,
    PrivateData, ProcessStats, SimDevices, Snapshot, Source, SourceStatus, UnixMicros, Withheld,
    catalogue, parse, reference,
};

use crate::support::scrape::{Scrape, snapshot};
use crate::support::simulation::Simulation;
use crate::support::{assert_golden, project_file};

/// A node on which every metric has a series.
pub fn full_snapshot() -> Snapshot {
    let hardware = Hardware {
        cpus_per_socket: 4,
        counts_traffic: true,
        ..Hardware::default()
    };
    let mut node = Simulation::new(hardware, LedgerConfig::default());
    node.node.devices = SimDevices::with_gpus(2);
    let run = |node: &mut Simulation, seconds| {
        for _ in 0..seconds {
            node.spoilt_second(|sample| {
                if sample.at.boot == Micros::from_secs(10) {
                    sample.devices[0].value = None;
                }
                for zone in sample
                    .zones
                    .iter_mut()
                    .filter(|it| it.id.meter.domain == Domain::Dram)
                {
                    let counter = zone.counter.as_mut().unwrap();
                    counter.true_range = Some(counter.range);
                }
                for domain in [Domain::Core, Domain::Psys] {
                    let mut zone = sample.zones[0];
                    zone.id.meter.domain = domain;
                    sample.zones.push(zone);
                }
            });
        }
    };
    run(&mut node, 6);
    for (job, cpus) in [(41, "0-1"), (42, "2-5")] {
        node.start_job(job, cpus);
        node.start_step(job, Extern, cpus, 0.0);
        node.start_step(job, Batch, cpus, 0.01);
        node.start_step_at(job, Numbered(0), cpus, 0.9, 3.0);
    }
    node.node.devices.start(0, JobId(42), Numbered(0), 50);
    node.node.allocate_gpus(JobId(42), &[0, 1]);
    let (peak, limit) = (Some(3 << 30), Some(8 << 30));
    node.node.set_memory(JobId(42), HostMemory { peak, limit });
    run(&mut node, 1);
    node.end_step(41, Numbered(0));
    run(&mut node, 4);
    node.end_job(41);
    // Job 43 ends its first run during a stall, and is on its second.
    node.start_job(43, "6");
    node.start_step(43, Batch, "6", 1.0);
    run(&mut node, 1);
    node.node.advance(Micros::from_secs(3));
    node.node.end_job(JobId(43));
    node.node.advance(Micros::from_secs(1));
    node.start_job(43, "6");
    run(&mut node, 2);

    let sources =
        [Source::Rapl, Source::Cgroup].map(|s| SourceStatus::present(s, "simulated", None));
    Snapshot {
        node: Arc::new(NodeInfo {
            name: "n\"01\\".into(),
            cpu_model: "Test CPU".into(),
            min_frequency: Some(Kilohertz(800_000)),
            max_frequency: Some(Kilohertz(3_500_000)),
            simulated: true,
        }),
        process: Some(ProcessStats {
            cpu: Micros::from_secs(1),
            max_descriptors: Some(1_024),
            ..ProcessStats::default()
        }),
        withheld: Withheld::under(PrivateData::JOBS, "Slurm"),
        ..snapshot(node.ledger.snapshot(), sources.into())
    }
}

/// A cluster in which every metric has a series.
pub fn full_cluster() -> ClusterSnapshot {
    let nodes = br#"{"nodes": [
        {"name": "n1", "state": ["MIXED", "DRAIN", "PLANNED"], "reason": "a \"b\"", "reason_changed_at": 900,
         "boot_time": 100, "alloc_cpus": 2, "energy": {"current_watts": 180, "average_watts": 27042}},
        {"name": "n2", "state": ["IDLE", "POWERED_DOWN"]}]}"#;
    let jobs = br#"{"jobs": [
        {"job_id": 5, "job_state": "RUNNING", "array_job_id": 4, "array_task_id": 0, "user_name": "user1",
         "account": "phys", "partition": "main", "name": "x", "node_count": 1, "cpus": 2, "start_time": 800,
         "tres_alloc_str": "cpu=2,node=1,gres/gpu=2"},
        {"job_id": 7, "job_state": "COMPLETED", "het_job_id": 6, "het_job_offset": 1, "nodes": "n1",
         "start_time": 900, "end_time": 1000}]}"#;
    let answer = PollAnswer {
        method: "scontrol_json".into(),
        nodes: parse::nodes(nodes, 99).unwrap(),
        jobs: parse::json_jobs(jobs, 99).unwrap(),
    };
    let history = PollMemory {
        linger: Micros::ZERO,
        excluded: vec![NodeNames::parse("n2").unwrap()],
    };
    ClusterSnapshot {
        listing: Some(Arc::new(history.listing(
            answer,
            None,
            UnixMicros::from_secs(1_000),
        ))),
        process: full_snapshot().process,
        history: Some(HistoryHealth {
            bytes: Some(4_096),
            free_bytes: Some(1 << 30),
            holes: Some(1),
            lost_entries: Some(12),
            runs_without_owner: Some(2),
            sacct: Some(Ok(())),
            nodes_behind: vec![NodeBehind {
                name: "n1".into(),
                time: Micros::from_secs(90),
                problem: None,
            }],
            ..HistoryHealth::default()
        }),
        withheld: Withheld::under(PrivateData::JOBS, "Slurm"),
        ..ClusterSnapshot::default()
    }
}

/// A scrape that has the metrics about OTLP pushes too.
pub fn full_scrape(snapshot: &impl ExporterSnapshot) -> Scrape {
    Scrape::with_push_status(snapshot, Some(&Default::default()))
}

#[test]
fn the_golden_scrapes_pin_every_name_and_label() {
    assert_scrape_is(&full_snapshot(), "tests/fixtures/scrape.prom");
    assert_scrape_is(&full_cluster(), "tests/fixtures/cluster-scrape.prom");
}

fn assert_scrape_is<S: ExporterSnapshot>(snapshot: &S, path: &str) {
    let scrape = full_scrape(snapshot);
    for metric in catalogue::<S>() {
        assert!(
            scrape.text.contains(&format!("# TYPE {} ", metric.name)),
            "{}",
            metric.name
        );
    }
    let version = format!("version=\"{}\"", env!("CARGO_PKG_VERSION"));
    assert_golden(path, &scrape.text.replace(&version, "version=\"any\""));
}

#[test]
fn the_reference_is_current() {
    assert_golden("docs/reference/metrics.md", &reference::markdown());
}

#[test]
fn the_reference_has_one_row_for_each_metric() {
    let reference = std::fs::read_to_string(project_file("docs/reference/metrics.md")).unwrap();
    let names = catalogue::<Snapshot>().map(|metric| metric.name);
    for name in names.chain(catalogue::<ClusterSnapshot>().map(|metric| metric.name)) {
        assert_eq!(
            reference.matches(&format!("\n| `{name}` |")).count(),
            1,
            "{name}"
        );
    }
}

#[test]
fn each_opentelemetry_name_translates_to_the_prometheus_name() {
    assert_names_translate::<Snapshot>();
    assert_names_translate::<ClusterSnapshot>();
}

fn assert_names_translate<S: ExporterSnapshot>() {
    for metric in catalogue::<S>() {
        let mut parts: Vec<_> = metric.otel_name.split(['.', '_']).collect();
        let unit = match metric.unit {
            "J" => Some("joules"),
            "W" => Some("watts"),
            "Hz" => Some("hertz"),
            "s" => Some("seconds"),
            "By" => Some("bytes"),
            "By/s" => Some("bytes_per_second"),
            other => {
                assert!(other.is_empty() || other.starts_with('{'), "{other}");
                None
            }
        };
        parts.extend(unit.filter(|unit| !parts.contains(unit)));
        parts.extend((metric.kind == MetricKind::Counter).then_some("total"));
        assert_eq!(parts.join("_"), metric.name);
    }
}

/// The encoder is given 256 series at a time, so these counts end a batch exactly and partway.
#[test]
fn a_large_family_has_all_its_series_under_one_heading() {
    for jobs in [256, 512, 600] {
        let mut node = Simulation::plain();
        for job in 1..=jobs {
            node.node.start_job(JobId(job), &"0".parse().unwrap());
        }
        let scrape = node.after(2.0);
        assert_eq!(scrape.count("job_cpus"), jobs as usize);
        for heading in ["# HELP jobwatt_job_cpus ", "# TYPE jobwatt_job_cpus "] {
            assert_eq!(scrape.text.matches(heading).count(), 1);
        }
    }
}
