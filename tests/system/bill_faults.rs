//! `report` and `job` on stores that misbehave, on ids that come back and on nodes that are missing.
//! Each scene is a cluster of its own, with the series that release 0.1.0 published.

use std::ops::Range;

use serde_json::{Value, json};

use super::backfill::{Backfill, HOUR, MINUTE, Stored, row};
use crate::support::assert_near;
use crate::support::said::number;
use crate::support::shipped::each;

const PERIOD: Range<i64> = 6 * HOUR..9 * HOUR;
const LINGER: i64 = 300;
const CPUS: f64 = 8.0;

const fn at(hours: i64, minutes: i64) -> i64 {
    hours * HOUR + minutes * MINUTE
}

#[derive(Clone)]
struct Run {
    id: u32,
    node: &'static str,
    user: &'static str,
    account: &'static str,
    /// More labels of `jobwatt_slurm_job_info`.
    labels: String,
    watts: f64,
    time: Range<i64>,
}

impl Run {
    fn of(account: &'static str, watts: f64, time: Range<i64>) -> Self {
        Self {
            id: 7,
            node: "n0",
            user: "user1",
            account,
            labels: String::new(),
            watts,
            time,
        }
    }

    /// 0.900 kWh and 57,600 CPU seconds.
    fn usual() -> Self {
        Self::of("a", 450.0, at(6, 20)..at(8, 20))
    }

    fn seconds_by(&self, now: i64) -> f64 {
        (now.clamp(self.time.start, self.time.end) - self.time.start) as f64
    }
}

/// A metric, further labels and a value.
type Point = (&'static str, &'static str, f64);

/// Each function takes the time of a scrape.
struct Scene {
    cluster: &'static str,
    runs: Vec<Run>,
    nodes: Vec<String>,
    is_scraped: fn(i64) -> bool,
    has_cluster_role: fn(i64) -> bool,
    /// How old the whole scrape is.
    age: fn(i64) -> i64,
    /// How much older still its energy is.
    energy_age: fn(i64) -> i64,
    /// From when the node books its jobs' energy to `unidentified`.
    loses_jobs_at: i64,
    /// Further series of a node or, with a run, of that job.
    more: fn(&str, Option<&Run>, i64) -> Vec<Point>,
}

fn scene(cluster: &'static str, runs: impl Into<Vec<Run>>) -> Scene {
    Scene {
        cluster,
        runs: runs.into(),
        nodes: vec!["n0".into()],
        is_scraped: |_| true,
        has_cluster_role: |_| true,
        age: |_| 0,
        energy_age: |_| 0,
        loses_jobs_at: i64::MAX,
        more: |_, _, _| Vec::new(),
    }
}

impl Scene {
    fn write(&self, backfill: &mut Backfill) {
        let origin = backfill.origin as f64;
        let cluster = match self.cluster {
            "" => String::new(),
            name => format!("cluster=\"{name}\","),
        };
        for scraped in (at(5, 30)..at(9, 30))
            .step_by(30)
            .filter(|&it| (self.is_scraped)(it))
        {
            let mut put = |target: &str, metric: &str, labels: &str, value: f64| {
                let series = format!("jobwatt_{metric}{{{cluster}instance=\"{target}\"{labels}}}");
                backfill.put(series, scraped, value);
            };
            for node in &self.nodes {
                self.controller_on(node, &mut put);
                if !["no-exporter", "down"].contains(&node.as_str()) {
                    self.exporter(node, scraped, origin, &mut put);
                }
            }
            if !(self.has_cluster_role)(scraped) {
                continue;
            }
            put("head", "slurm_up", "", 1.0);
            for run in self.listed(scraped) {
                let id = format!(",slurm_job_id=\"{}\"", run.id);
                let (user, account, more) = (run.user, run.account, &run.labels);
                let owner = format!("{id},slurm_user=\"{user}\",slurm_account=\"{account}\"{more}");
                put("head", "slurm_job_info", &owner, 1.0);
                put("head", "slurm_job_nodes", &id, 1.0);
                put("head", "slurm_job_cpus", &id, CPUS);
                let start = origin + run.time.start as f64;
                put("head", "slurm_job_start_time_seconds", &id, start);
            }
        }
    }

    /// The latest run of each id, while it runs or lingers.
    fn listed(&self, now: i64) -> impl Iterator<Item = &Run> {
        let has_begun = move |run: &&Run| run.time.start <= now;
        self.runs.iter().filter(has_begun).filter(move |run| {
            let mut later = self.runs.iter().filter(has_begun);
            now < run.time.end + LINGER
                && !later.any(|it| it.id == run.id && it.time.start > run.time.start)
        })
    }

    fn controller_on(&self, node: &str, put: &mut impl FnMut(&str, &str, &str, f64)) {
        let is_down = f64::from(node == "down");
        for (metric, label, value) in [
            ("slurm_node_flag", "flag=\"powered_down\"", 0.0),
            ("slurm_node_flag", "flag=\"not_responding\"", is_down),
            ("slurm_node_state", "state=\"down\"", is_down),
        ] {
            put(
                "head",
                metric,
                &format!(",slurm_node=\"{node}\",{label}"),
                value,
            );
        }
    }

    fn exporter(
        &self,
        node: &str,
        scraped: i64,
        origin: f64,
        put: &mut impl FnMut(&str, &str, &str, f64),
    ) {
        let now = scraped - (self.age)(scraped);
        let metered = now - (self.energy_age)(scraped);
        let mut put = |metric: &str, labels: &str, value| {
            put(
                node,
                metric,
                &format!(",slurm_node=\"{node}\"{labels}"),
                value,
            )
        };
        let here = || self.runs.iter().filter(|run| run.node == node);
        let joules = |by: i64| {
            here()
                .map(|run| run.watts * run.seconds_by(by))
                .sum::<f64>()
        };
        let of_jobs = joules(metered.min(self.loses_jobs_at));
        put("node_info", "", 1.0);
        put("last_sample_time_seconds", "", origin + now as f64);
        for (consumer, value) in [
            ("jobs", of_jobs),
            ("unidentified", joules(metered) - of_jobs),
            ("system", 5.0 * (metered + 500 * HOUR) as f64),
        ] {
            let labels = format!(",consumer=\"{consumer}\",domain=\"package\"");
            put("node_energy_joules_total", &labels, value);
        }
        for (metric, labels, value) in (self.more)(node, None, now) {
            put(metric, labels, value);
        }
        for run in self.listed(now).filter(|run| run.node == node) {
            let mut put = |metric: &str, labels: &str, value| {
                put(
                    metric,
                    &format!(",slurm_job_id=\"{}\"{labels}", run.id),
                    value,
                )
            };
            let all = || here().filter(|it| it.id == run.id);
            let seconds: f64 = all().map(|it| it.seconds_by(now)).sum();
            let booked = metered.min(self.loses_jobs_at);
            let joules = all().map(|it| it.watts * it.seconds_by(booked)).sum();
            let first = all().next().unwrap().time.start;
            put("job_energy_joules_total", ",domain=\"package\"", joules);
            put("job_cpu_seconds_total", "", seconds * CPUS);
            put("job_measured_seconds_total", "", seconds);
            put("job_start_time_seconds", "", origin + first as f64);
            put("job_cpus", "", if now < run.time.end { CPUS } else { 0.0 });
            let step = ",slurm_step_id=\"0\",domain=\"package\"";
            put(
                "step_energy_joules_total",
                step,
                run.watts * run.seconds_by(booked),
            );
            if now >= run.time.end {
                put("job_end_time_seconds", "", origin + run.time.end as f64);
            }
            for (metric, labels, value) in (self.more)(node, Some(run), now) {
                put(metric, labels, value);
            }
        }
    }
}

fn scenes() -> Vec<Scene> {
    let usual = |cluster| scene(cluster, [Run::usual()]);
    let second = |user, time| Run {
        user,
        ..Run::of("b", 600.0, time)
    };
    let on = |node, id, run: Run| Run { node, id, ..run };
    let many = (0..119).map(|node| format!("n{node}"));
    let element = |index: u32| Run {
        id: if index == 11 { 3103 } else { 3104 + index },
        labels: format!(",slurm_array_job_id=\"3103\",slurm_array_task_id=\"{index}\""),
        ..Run::of(
            "a",
            20.0 + f64::from(index),
            at(7, index.into()) + 5..at(7, index.into()) + 10,
        )
    };
    let component = |offset: u32| Run {
        id: 3_200 + offset,
        labels: format!(",slurm_het_job_id=\"3200\",slurm_het_job_offset=\"{offset}\""),
        ..Run::of("a", 100.0 * f64::from(offset + 1), at(8, 0)..at(8, 1))
    };
    vec![
        Scene {
            age: |now| 70 * i64::from(now == at(7, 40)),
            ..usual("stale")
        },
        Scene {
            energy_age: |now| 70 * i64::from(now == at(7, 40)),
            ..usual("stale-energy")
        },
        Scene {
            age: |now| 40 * (now / 600 % 2),
            ..usual("replicas")
        },
        Scene {
            energy_age: |now| (360 + (now - at(8, 20)).max(0)) * i64::from(now >= at(7, 40)),
            ..usual("set-back")
        },
        scene(
            "requeued",
            [
                Run::of("a", 600.0, at(6, 10)..at(6, 40)),
                second("user1", at(6, 50)..at(8, 20)),
            ],
        ),
        scene(
            "reused",
            [
                Run::of("a", 600.0, at(6, 10)..at(6, 40)),
                second("user2", at(7, 40)..at(8, 40)),
            ],
        ),
        scene(
            "twice",
            [
                Run::of("a", 51.825, at(7, 0) + 5..at(7, 0) + 45),
                Run::of("a", 52.025, at(7, 6) + 50..at(7, 6) + 90),
            ],
        ),
        scene(
            "",
            [on("n0", 830, Run::of("a", 300.0, at(6, 10)..at(7, 10)))],
        ),
        scene(
            "west",
            [on("n0", 830, Run::of("b", 300.0, at(6, 10)..at(8, 10)))],
        ),
        Scene {
            nodes: many.chain(["no-exporter".into()]).collect(),
            is_scraped: |now| now % 120 == 0,
            ..scene(
                "unreported",
                [
                    Run::usual(),
                    on("no-exporter", 8, Run::of("b", 2_400.0, at(6, 5)..at(8, 55))),
                ],
            )
        },
        Scene {
            loses_jobs_at: at(7, 20),
            ..usual("unidentified")
        },
        Scene {
            nodes: vec!["n0".into(), "n1".into()],
            more: |node, run, now| {
                let joules = 1.2 * 450.0 * Run::usual().seconds_by(now);
                match (node, run) {
                    ("n0", Some(_)) => vec![("job_platform_estimate_joules_total", "", joules)],
                    ("n0", None) => vec![
                        (
                            "node_platform_estimate_joules_total",
                            ",consumer=\"jobs\"",
                            joules,
                        ),
                        ("source_info", ",source=\"platform_estimate\"", 1.0),
                    ],
                    _ => Vec::new(),
                }
            },
            ..scene(
                "whole-node",
                [
                    Run::usual(),
                    on(
                        "n1",
                        8,
                        Run {
                            account: "b",
                            ..Run::usual()
                        },
                    ),
                ],
            )
        },
        Scene {
            is_scraped: |now| !(at(7, 0)..at(7, 20)).contains(&now),
            ..usual("gap-20")
        },
        Scene {
            is_scraped: |now| !(at(7, 0)..at(7, 9)).contains(&now),
            ..usual("gap-9")
        },
        Scene {
            is_scraped: |now| now >= at(6, 30) && !(at(7, 30)..at(8, 10)).contains(&now),
            ..usual("late")
        },
        Scene {
            nodes: vec!["n0".into(), "down".into()],
            ..usual("down")
        },
        scene(
            "array",
            Vec::from_iter((0..12).map(element).chain((0..2).map(component))),
        ),
        Scene {
            more: |_, run, now| {
                let seconds = (now - at(7, 0)).clamp(0, 600) as f64;
                let series = [
                    (
                        "job_estimated_seconds_total",
                        ",reason=\"unwatched\"",
                        seconds,
                    ),
                    (
                        "job_estimated_seconds_total",
                        ",reason=\"unconfined\"",
                        seconds,
                    ),
                    ("job_unmeasured_seconds_total", ",meter=\"gpu\"", seconds),
                ];
                match run {
                    Some(run) if seconds > 0.0 => vec![series[run.id as usize]],
                    Some(_) => Vec::new(),
                    None => vec![("node_cpus", "", 24.0)],
                }
            },
            ..scene(
                "doubts",
                [(0, "a"), (1, "b"), (2, "c")].map(|(id, account)| Run {
                    id,
                    account,
                    ..Run::usual()
                }),
            )
        },
        Scene {
            more: |_, run, _| {
                Vec::from_iter(
                    run.is_none()
                        .then_some(("withheld_info", ",data=\"jobs\"", 1.0)),
                )
            },
            has_cluster_role: |_| false,
            ..usual("withheld")
        },
        Scene {
            has_cluster_role: |now| now < at(7, 11),
            ..scene("last-unlisted", Vec::from_iter((0..12).map(element)))
        },
        Scene {
            has_cluster_role: |now| !(at(7, 2)..at(7, 10)).contains(&now),
            ..scene("role-away", Vec::from_iter((0..12).map(element)))
        },
        // All nodes are watched, and none has a cgroup for this allocation.
        scene(
            "no-steps",
            [
                Run::usual(),
                on("nowhere", 8, Run::of("b", 0.0, at(6, 5)..at(8, 55))),
            ],
        ),
    ]
}

fn bill(stored: &Stored, cluster: &str, code: i32, flags: &[&str]) -> Value {
    stored
        .report(cluster, PERIOD, &[flags, &["--json"]].concat())
        .json(code)
}

#[track_caller]
fn assert_kwh(figures: &Value, kwh: f64) {
    assert_near(number(&figures["energy_kwh"]), kwh, 1e-9);
}

fn a_fall_is_no_new_start(stored: &Stored) {
    for (cluster, code, kwh) in [
        ("stale", 0, 0.9),
        ("stale-energy", 0, 0.9),
        ("replicas", 0, 0.9),
        ("set-back", 1, 0.855),
    ] {
        for slice in ["--report.slice=3h", "--report.slice=10m"] {
            let bill = bill(stored, cluster, code, &[slice]);
            assert_kwh(row(&bill, "a"), kwh);
            assert_kwh(row(&bill, "unknown"), 0.0);
        }
        let job = stored.ask(cluster, &["job", "7", "--json"]).json(code);
        assert_kwh(&job["total"], kwh);
        assert_kwh(&job["steps"][0], kwh);
        assert_near(number(&job["total"]["cpu_efficiency"]), 1.0, 1e-9);
    }
    assert_eq!(
        row(&bill(stored, "set-back", 1, &[]), "a")["doubts"],
        json!(["counter_fell"])
    );
    // The second period begins with the stale scrape, and the first ends with it.
    for cut in [at(7, 40) - 1, at(7, 40)] {
        let kwh = [PERIOD.start..cut, cut..PERIOD.end].map(|period| {
            number(&row(&stored.report("stale", period, &["--json"]).json(0), "a")["energy_kwh"])
        });
        assert_near(kwh[0] + kwh[1], 0.9, 1e-9);
    }
}

fn owners_belong_to_runs(stored: &Stored) {
    for slice in ["--report.slice=3h", "--report.slice=20m"] {
        let bill = bill(stored, "requeued", 0, &[slice]);
        assert_kwh(row(&bill, "a"), 0.3);
        assert_kwh(row(&bill, "b"), 0.9);
    }
    let [first, second] = [PERIOD.start..at(6, 45), at(6, 45)..PERIOD.end]
        .map(|period| stored.report("requeued", period, &["--json"]).json(0));
    assert_kwh(row(&first, "a"), 0.3);
    assert_kwh(row(&second, "b"), 0.9);
    assert!(row(&first, "b").is_null() && row(&second, "a").is_null());
    let job = stored.ask("requeued", &["job", "7", "--json"]).json(0);
    let owners =
        each(&job["owners"]).map(|it| (it["account"].as_str(), number(&it["energy_joules"])));
    assert_eq!(
        Vec::from_iter(owners),
        [(Some("a"), 1_080_000.0), (Some("b"), 3_240_000.0)]
    );
    assert_eq!((&job["runs"], &job["account"]), (&json!(2), &json!("b")));

    let by_user = bill(stored, "reused", 0, &["--by=user"]);
    assert_kwh(row(&by_user, "user1"), 0.3);
    assert_kwh(row(&by_user, "user2"), 0.6);
    let job = stored.ask("reused", &["job", "7", "--json"]);
    job.assert(1, &["latest job with this id", "1 earlier job"]);
    let job = job.json(1);
    assert_kwh(&job["total"], 0.6);
    assert_kwh(&job["steps"][0], 0.6);
    assert_eq!((&job["runs"], &job["user"]), (&json!(1), &json!("user2")));

    // The step's series has been dropped between the runs, and its second run uses more.
    let job = stored.ask("twice", &["job", "7", "--json"]).json(0);
    assert_near(
        number(&job["steps"][0]["energy_joules"]),
        2_073.0 + 2_081.0,
        1e-6,
    );
    assert_near(number(&job["total"]["elapsed_seconds"]), 80.0, 1e-6);
}

fn clusters_are_kept_apart(stored: &Stored) {
    let [from, to] = [PERIOD.start, PERIOD.end].map(|time| stored.time(time));
    for question in [
        &["job", "830"][..],
        &["report", "--from", &from, "--to", &to],
    ] {
        (stored.ask_all_clusters(question)).assert(2, &["several clusters", "--cluster.name=''"]);
    }
    for (cluster, account, kwh) in [("", "a", 0.3), ("west", "b", 0.6)] {
        assert_kwh(row(&bill(stored, cluster, 0, &[]), account), kwh);
        assert_kwh(
            &stored.ask(cluster, &["job", "830", "--json"]).json(0)["total"],
            kwh,
        );
    }
    let version = env!("CARGO_PKG_VERSION");
    let west = bill(stored, "west", 0, &[]);
    assert_eq!(
        [&west["cluster"], &west["source"], &west["jobwatt_version"]],
        ["west", "prometheus", version]
    );
    let (location, created) = (
        west["location"].as_str().unwrap(),
        west["created"].as_str().unwrap(),
    );
    assert!(location.starts_with("http://127.0.0.1:") && created > to.as_str());
    for form in [&[][..], &["--csv"]] {
        (stored.report("west", PERIOD, form))
            .assert(0, &["west", location, version, &created[..4]]);
    }
}

fn doubt_reaches_the_reader(stored: &Stored) {
    let unreported = bill(stored, "unreported", 1, &[]);
    let (a, b) = (row(&unreported, "a"), row(&unreported, "b"));
    assert_eq!(
        [&b["jobs"], &b["energy_kwh"], &b["doubts"], &a["doubts"]],
        [&json!(1), &Value::Null, &json!(["unreported"]), &json!([])]
    );
    (stored.report("unreported", PERIOD, &[])).assert(
        1,
        &[
            "unknown  unreported",
            "The energy of b is marked unreported",
        ],
    );
    (stored.report("unreported", PERIOD, &["--csv"]))
        .assert(1, &["\naccount,b,1,,", ",unreported,"]);

    (stored.report("unidentified", PERIOD, &[])).assert(1, &["0.4500 kWh is unidentified"]);

    let whole = bill(stored, "whole-node", 1, &["--whole-node"]);
    for (account, kwh, doubts) in [("a", 1.08, json!([])), ("b", 0.9, json!(["rapl_only"]))] {
        assert_kwh(row(&whole, account), kwh);
        assert_eq!(row(&whole, account)["doubts"], doubts);
    }

    let marked = bill(stored, "doubts", 1, &[]);
    for (account, doubt) in [("a", "estimated"), ("b", "unconfined"), ("c", "unmeasured")] {
        assert_eq!(row(&marked, account)["doubts"], json!([doubt]));
    }
    (stored.ask("doubts", &["job", "0"])).assert(
        1,
        &[
            "00:10:00 of it estimated",
            "are estimates for up to 00:10:00 on n0",
        ],
    );

    let remedies = ["PrivateData", "--web.config.file", "--web.allow-anonymous"];
    stored.report("withheld", PERIOD, &[]).assert(1, &remedies);
    stored
        .ask("withheld", &["job", "7"])
        .assert(1, &["only one part of an array"]);
    assert!(row(&bill(stored, "no-steps", 0, &[]), "b").is_null());
}

fn gaps_have_their_true_length(stored: &Stored) {
    for (cluster, minutes, phrases) in [
        (
            "gap-20",
            20.0,
            &[
                "no data for 00:20:00",
                "It lacks 00:20:00 from",
                " 07:00:00 UTC",
            ][..],
        ),
        ("gap-9", 9.0, &["no data for 00:09:00"]),
        (
            "late",
            70.0,
            &[
                " 06:30:00 UTC: the rest is beyond its retention",
                "It lacks 00:40:00",
            ],
        ),
    ] {
        let said = stored.report(cluster, PERIOD, &["--json"]);
        said.assert(1, phrases);
        assert_eq!(said.out.contains("retention"), cluster == "late");
        assert_near(
            number(&said.json(1)["hours_without_data"]) * 60.0,
            minutes,
            1e-9,
        );
        assert_kwh(row(&said.json(1), "a"), 0.9);
    }
    let down = bill(stored, "down", 0, &[]);
    assert_eq!(
        [
            &down["down_node_hours"],
            &down["node_hours"],
            &down["unmeasured_node_hours"]
        ],
        [3.0, 3.0, 0.0]
    );
}

fn an_id_gives_the_whole(stored: &Stored) {
    // An element of 5 s falls between two scrapes, so no scrape has its CPUs.
    for (id, joules, parts) in [
        ("3103", 1_530.0, 12),
        ("3103_[0-3]", 430.0, 4),
        ("3103_11", 155.0, 0),
        ("3104,3103_0,3105", 205.0, 2),
        ("3200", 18_000.0, 2),
        ("3200+1", 12_000.0, 0),
    ] {
        let job = stored.ask("array", &["job", id, "--json"]).json(0);
        assert_near(number(&job["total"]["energy_joules"]), joules, 1e-6);
        assert_near(number(&job["total"]["cpu_efficiency"]), 1.0, 1e-6);
        assert_eq!(each(&job["parts"]).count(), parts, "{id}");
    }
    let last_unlisted = stored
        .ask("last-unlisted", &["job", "3103", "--json"])
        .json(0);
    assert_near(
        number(&last_unlisted["total"]["energy_joules"]),
        1_530.0,
        1e-6,
    );
    (stored.ask("role-away", &["job", "3103"]))
        .assert(1, &["Elements that ran only then are left out"]);
    let array = stored.ask("array", &["job", "3103"]);
    array.assert(
        0,
        &["3103: 12 jobs, added up", "\n3103_9 ", "12 of 12 nodes"],
    );
    (stored.ask("array", &["job", "3104,99"])).assert(1, &["nothing on 99"]);
}

fn rows_and_total_agree_to_the_cent(stored: &Stored) {
    // Each of three rows is 10.404, which rounds down, and their sum would round up.
    for (price, sign) in [("--price=11.56", 1.0), ("--price=-11.56", -1.0)] {
        let table = stored.report("doubts", PERIOD, &[price]).out;
        let rows = table.lines().skip(1).take_while(|line| !line.is_empty());
        let cost = |line: &str| {
            line.split_whitespace()
                .rev()
                .find_map(|it| it.parse::<f64>().ok())
        };
        let costs = Vec::from_iter(rows.map(|line| cost(line).unwrap() * sign));
        let (total, rows) = costs.split_last().unwrap();
        assert_eq!(rows[0], 10.4, "{table}");
        assert_near(rows.iter().sum(), *total, 1e-9);
    }
}

#[test]
#[ignore = "needs Prometheus and promtool; tests/run runs it"]
fn each_stored_fault_gives_the_right_figure_or_says_that_it_cannot() {
    let mut backfill = Backfill::new();
    scenes().iter().for_each(|scene| scene.write(&mut backfill));
    let stored = backfill.load(300);
    a_fall_is_no_new_start(&stored);
    owners_belong_to_runs(&stored);
    clusters_are_kept_apart(&stored);
    doubt_reaches_the_reader(&stored);
    gaps_have_their_true_length(&stored);
    an_id_gives_the_whole(&stored);
    rows_and_total_agree_to_the_cent(&stored);
}
