//! Makes jobwatt push over OTLP to a real OpenTelemetry Collector, which a real Prometheus then
//! scrapes. The tests check that pushes arrive by gRPC and by HTTP, with and without TLS, and that
//! a site which pushes gets the same series, dashboards and alerts as one which scrapes.

use std::collections::BTreeMap;
use std::fs;

use super::alerts::FAULT_ALERTS;
use crate::export::pushes::{empty_slurm_tree, run_short_job};
use crate::slurm::listings::fixture;
use crate::support::certificates::Certificates;
use crate::support::collector::Collector;
use crate::support::controller::FakeCommands;
use crate::support::exporter::{Exporter, PROGRAM, command, command_for};
use crate::support::grafana::{RenderRequest, Renderer};
use crate::support::mock_collector::PROTOCOLS;
use crate::support::prometheus::{
    Labels, Prometheus, shipped_configuration, with_shorter_durations,
};
use crate::support::real_node::{SimulatedMeter, metered_tree};
use crate::support::{assert_near, project_file, wait_for};

const PUSH_OFTEN: &str = "--otlp.interval=500ms";

fn started(mut collector: Collector) -> Collector {
    collector.start();
    collector
}

/// Starts a Prometheus that scrapes the Collector, with the shipped configuration for sites that
/// push.
fn prometheus_scraping(collector: &Collector) -> Prometheus {
    let shipped = fs::read_to_string(project_file("deploy/prometheus-otlp.yml")).unwrap();
    Prometheus::start(
        &with_shorter_durations(&shipped).replace("localhost:8889", collector.scrape_address()),
    )
}

#[test]
#[ignore = "needs the Collector; tests/run runs it"]
fn both_protocols_arrive_plain_and_with_mutual_tls() {
    let (files, untrusted) = (Certificates::new(), Certificates::new());
    let plain = started(Collector::new(str::to_owned));
    let secure = started(Collector::with_mutual_tls(&files));
    for protocol in PROTOCOLS {
        // `identity` is the client certificate that jobwatt presents, if any.
        for (name, collector, identity, arrives) in [
            ("plain", &plain, None, true),
            ("trusted", &secure, Some(&files), true),
            ("untrusted", &secure, Some(&untrusted), false),
            ("no-certificate", &secure, None, false),
        ] {
            let (mut demo, scheme) = (
                command(PROGRAM),
                if name == "plain" { "http" } else { "https" },
            );
            let instance = format!("{name}-{protocol}");
            demo.args(["demo", PUSH_OFTEN, "--node.name", &instance])
                .args(collector.flags(scheme, protocol));
            demo.envs(
                (scheme == "https")
                    .then(|| ("OTEL_EXPORTER_OTLP_CERTIFICATE", files.path("ca.pem"))),
            );
            if let Some(identity) = identity {
                demo.env(
                    "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE",
                    identity.path("client.pem"),
                );
                demo.env("OTEL_EXPORTER_OTLP_CLIENT_KEY", identity.path("client.key"));
            }
            let demo = Exporter::start(&mut demo);
            let scrape = demo.until("a push", |scrape| scrape.sum("otlp_exports_total") > 0.0);
            assert_eq!(
                scrape.sum("otlp_exports_total result=failure") == 0.0,
                arrives,
                "{}",
                demo.log()
            );
            let stored_series = collector
                .scrape()
                .count(&format!("rapl_energy_joules_total instance={instance}"));
            // The demo's node has four RAPL meters: a package and a DRAM meter on each of two
            // sockets.
            assert_eq!(stored_series, if arrives { 4 } else { 0 }, "{instance}");
            assert_eq!(
                demo.log().contains("client certificate"),
                !arrives,
                "{}",
                demo.log()
            );
        }
    }
}

#[test]
#[ignore = "needs the Collector and Prometheus; tests/run runs it"]
fn prometheus_holds_the_same_series_either_way() {
    for protocol in PROTOCOLS {
        let collector = started(Collector::new(str::to_owned));
        let slurm = FakeCommands::new(fixture("26.05-scontrol.json"));
        slurm.write("scontrol.sh", "cat nodes");
        // The job's line has a quote, a non-ASCII letter and a backslash, which must survive both
        // ways.
        slurm.set_jobs("5|RUNNING|4|7|2|8|1700000000|N/A|n[1-2]|user1|main|a \"é\"\\|");
        let (mut node, mut cluster_role) = (command(PROGRAM), slurm.cluster_role());
        // The long intervals keep the values still while the two Prometheus servers are compared.
        node.args(["demo", "--sample.interval=30s", "--node.name=n01"]);
        cluster_role
            .arg("--slurm.interval=5m")
            .env("OTEL_RESOURCE_ATTRIBUTES", "service.instance.id=ctl");
        let [node, cluster_role] = [node, cluster_role].map(|mut exporter| {
            Exporter::start(
                exporter
                    .args([PUSH_OFTEN, "--cluster.name=c1"])
                    .args(collector.flags("http", protocol)),
            )
        });
        let job = |name, exporter: &Exporter, instance| {
            let target = format!(
                "{{targets: ['{}'], labels: {{instance: {instance}}}}}",
                exporter.address
            );
            format!("{{job_name: {name}, scrape_interval: 1s, static_configs: [{target}]}}")
        };
        let jobs = [
            job("jobwatt", &node, "n01"),
            job("jobwatt-cluster", &cluster_role, "ctl"),
        ];
        // The first scrapes jobwatt itself, and the second gets what jobwatt pushes.
        let prometheuses = [
            Prometheus::start(&format!("scrape_configs: [{}]", jobs.join(","))),
            prometheus_scraping(&collector),
        ];

        let stored_series = |prometheus: &Prometheus| {
            // Each of the two roles has one series for successes and one for failures.
            prometheus.until("count(jobwatt_otlp_exports_total) == 4");
            let mut series = prometheus.series("{__name__=~'jobwatt_.*|process_.*'}");
            // A push cannot include itself in the count of pushes, so that count is left out of the
            // comparison.
            let is_push_counter =
                |labels: &Labels| labels["__name__"] == "jobwatt_otlp_exports_total";
            series
                .iter_mut()
                .filter(|(labels, _)| is_push_counter(labels))
                .for_each(|(_, value)| *value = 0.0);
            series
        };
        let same_sample = |[scraped, pushed]: &[BTreeMap<Labels, f64>; 2]| {
            let is_time =
                |labels: &&Labels| labels["__name__"] == "jobwatt_last_sample_time_seconds";
            scraped
                .keys()
                .filter(is_time)
                .all(|labels| scraped.get(labels) == pushed.get(labels))
        };
        let [scraped, pushed] = wait_for("one sample in both", || {
            Some(prometheuses.each_ref().map(stored_series)).filter(same_sample)
        });
        assert_eq!(scraped, pushed);
        assert!(scraped.len() > 300, "{}", scraped.len());
        println!("{} series are the same over {protocol}", scraped.len());
    }
}

#[test]
#[ignore = "needs the Collector, Prometheus, Node.js and Chromium; tests/run runs it"]
fn dashboards_and_alerts_give_the_same_answers_either_way() {
    const SAMPLE_SECONDS: f64 = 5.0;
    let collector = started(Collector::new(with_shorter_durations));
    let mut demo = command(PROGRAM);
    demo.args([
        "demo",
        "--nodes=16",
        "--history.days=0",
        "--fault=all,idle-gpu",
        "--cluster.name=c1",
        "--sample.interval=5s",
        PUSH_OFTEN,
    ]);
    let demo = Exporter::start(demo.args(collector.flags("http", "grpc")));
    // The first scrapes jobwatt itself, and the second gets what jobwatt pushes.
    let prometheuses = [
        Prometheus::start(&shipped_configuration(&demo.address, None)),
        prometheus_scraping(&collector),
    ];
    prometheuses
        .iter()
        .for_each(|prometheus| prometheus.load_rules(8, ""));
    prometheuses
        .iter()
        .for_each(|prometheus| prometheus.until_firing(&FAULT_ALERTS));
    wait_for("the same alerts", || {
        (prometheuses[0].firing() == prometheuses[1].firing()).then_some(())
    });

    // The dashboards are pointed at job 4206 on node06, which the demo's last fault keeps running
    // on GPUs for ever. They show the last 15 s, and both servers have seen that job for longer.
    let (mut renderer, mut queries) = (Renderer::start(), Vec::new());
    for name in ["cluster", "node", "job", "user"] {
        let variables = "var-node=node06&var-job_id=4206&var-price=1&var-carbon=1";
        let url = format!("/d/jobwatt-{name}?from=now-15s&to=now&{variables}");
        let request = RenderRequest::new(&prometheuses[0].address, &url).scrape_seconds(4);
        let panels = renderer.render(&request).panels.into_iter();
        // A mean over 10 minutes would reach back to before one of the servers had data.
        let asked = panels.flat_map(|panel| panel.queries);
        queries.extend(asked.map(|query| query.expr.replace("[10m]", "[15s]")));
    }
    let (asked, mut with_data) = (queries.len(), 0);
    wait_for("every query to agree", || {
        // The queries are evaluated 4 s after the last sample but one. At that time both servers
        // had that sample, and neither had the next.
        let sampled = prometheuses[0].value("max(jobwatt_last_sample_time_seconds)");
        let time = Some(sampled - SAMPLE_SECONDS + 4.0);
        queries.retain(|query| {
            let [scraped, pushed] = prometheuses
                .each_ref()
                .map(|prometheus| prometheus.series_at(query, time).unwrap());
            // A rate or a mean over time depends on the times of a server's own scrapes, which
            // differ between the two.
            let over_time = ["rate", "increase", "avg_over_time"];
            let tolerance = if over_time.iter().any(|function| query.contains(function)) {
                0.02
            } else {
                1e-9
            };
            let is_near = |(a, b): (&f64, &f64)| {
                a.total_cmp(b).is_eq() || (a - b).abs() <= tolerance * a.abs()
            };
            let agrees = scraped.keys().eq(pushed.keys())
                && scraped.values().zip(pushed.values()).all(is_near);
            with_data += usize::from(agrees && !scraped.is_empty());
            !agrees
        });
        queries.is_empty().then_some(()).or_else(|| {
            eprintln!("{} do not agree yet, such as {}", queries.len(), queries[0]);
            std::thread::sleep(std::time::Duration::from_secs_f64(SAMPLE_SECONDS));
            None
        })
    });
    println!("{asked} queries agree, {with_data} of them with data");
    // Two empty answers agree too, so at least nine queries in ten must have data.
    assert!(with_data * 10 >= asked * 9);
    for prometheus in &prometheuses {
        prometheus.until_firing(&["GpuIdle node06"]);
    }
    let fired_without_info = prometheuses.map(|prometheus| {
        let fired = prometheus.ever_fired().into_iter();
        Vec::from_iter(fired.filter(|alert| !alert.ends_with("(info)")))
    });
    assert_eq!(fired_without_info[0], fired_without_info[1]);
}

/// OpenTelemetry's SDKs limit a metric to 2,000 series by default, and merge the rest into an
/// "overflow" series. That must not happen to jobwatt's.
#[test]
#[ignore = "needs the Collector; tests/run runs it"]
fn four_thousand_steps_arrive_whole() {
    let tree = metered_tree();
    tree.add_jobs(1_000, 4);
    let _meter = SimulatedMeter::drive(&tree);
    for protocol in PROTOCOLS {
        let collector = started(Collector::new(str::to_owned));
        let mut node = command_for(&tree, PROGRAM);
        node.args([
            "--sample.interval=1s",
            "--otlp.interval=3s",
            "--steps.min-age=0s",
        ]);
        let node = Exporter::start(node.args(collector.flags("http", protocol)));
        let families = [
            "step_cpu_seconds_total",
            "step_energy_joules_total",
            "step_power_watts",
        ];
        let scraped = node.until("energy", |scrape| scrape.count(families[2]) == 4_000);
        let pushed = wait_for("every step", || {
            Some(collector.scrape()).filter(|pushed| {
                families
                    .iter()
                    .all(|name| pushed.count(name) == scraped.count(name))
            })
        });
        assert_near(pushed.sum(families[0]), scraped.sum(families[0]), 1e-6);
        assert!(
            !pushed.text.contains("overflow") && node.warnings().is_empty(),
            "{}",
            node.log()
        );
    }
}

#[test]
#[ignore = "needs the Collector and Prometheus; tests/run runs it"]
fn a_job_that_came_and_went_while_the_collector_was_stopped_arrives() {
    for protocol in PROTOCOLS {
        let (tree, mut collector) = (empty_slurm_tree(), started(Collector::new(str::to_owned)));
        let (prometheus, mut node) = (prometheus_scraping(&collector), command_for(&tree, PROGRAM));
        node.args([PUSH_OFTEN, "--ended.linger=1s", "--steps.min-age=0s"])
            .args(collector.flags("http", protocol));
        let node = Exporter::start(&mut node);
        prometheus.until("jobwatt_node_info");
        collector.stop();
        // This runs job 7, which uses 0.5 s of CPU time, and waits until the job has left
        // `/metrics`.
        run_short_job(&tree, &node);
        node.until("a failure", |scrape| {
            scrape.sum("otlp_exports_total result=failure") > 0.0
        });
        collector.start();
        for family in ["job", "step"] {
            prometheus.until(&format!(
                "sum(jobwatt_{family}_cpu_seconds_total{{slurm_job_id='7'}}) == 0.5"
            ));
        }
        prometheus.until("jobwatt_job_end_time_seconds{slurm_job_id='7'}");
        assert_eq!(node.warnings().len(), 1, "{}", node.log());
    }
}
