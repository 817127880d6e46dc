//! `jobwatt report` and `jobwatt job` give the right figure, or say that they cannot, when a store
//! misbehaves, job ids come back, or nodes are missing.
//!
//! Each case is a *scene*: a small made-up cluster with one such fault. All scenes are loaded into
//! one store of each kind, and the checks pick them by their cluster's name.

use std::ops::Range;

use serde_json::{Value, json};

use super::backfill::{Backfill, Backfilled, row};
use super::scene::{JobRun, NODE_THAT_IS_DOWN, NODE_WITHOUT_EXPORTER, Scene, at};
use crate::support::assert_near;
use crate::support::command_output::number;
use crate::support::shipped::json_items;
use crate::support::store_kind::StoreKind;

const PERIOD: Range<i64> = at(6, 0)..at(9, 0);

/// A scene with one run of 0.9 kWh in account `a`.
fn usual(cluster: &'static str) -> Scene {
    Scene::new(cluster, [JobRun::usual()])
}

/// A run of job 8 in account `b`.
fn other_job(node: &'static str, watts: f64, time: Range<i64>) -> JobRun {
    JobRun {
        id: 8,
        node,
        ..JobRun::new("b", watts, time)
    }
}

/// A report on the whole period as JSON, which must exit with `code`.
fn bill(stored: &Backfilled, cluster: &str, code: i32, flags: &[&str]) -> Value {
    stored
        .report(cluster, PERIOD, &[flags, &["--json"]].concat())
        .json(code)
}

#[track_caller]
fn assert_kwh(figures: &Value, kwh: f64) {
    assert_near(number(&figures["energy_kwh"]), kwh, 1e-9);
}

fn scenes_with_decreases() -> Vec<Scene> {
    vec![
        Scene {
            lag: |now| if now == at(7, 40) { 70 } else { 0 },
            ..usual("stale")
        },
        Scene {
            energy_lag: |now| if now == at(7, 40) { 70 } else { 0 },
            ..usual("stale-energy")
        },
        // Every ten minutes the store changes between two replicas, of which one lags.
        Scene {
            lag: |now| 40 * (now / 600 % 2),
            ..usual("replicas")
        },
        // The counters go back by six minutes' energy, and never make up for it.
        Scene {
            energy_lag: |now| (360 + (now - at(8, 20)).max(0)) * i64::from(now >= at(7, 40)),
            ..usual("set-back")
        },
    ]
}

fn a_decrease_is_no_reset(stored: &Backfilled) {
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
    // The stale scrape is once the first of the second period, and once the last of the first.
    for cut in [at(7, 40) - 1, at(7, 40)] {
        let kwh = [PERIOD.start..cut, cut..PERIOD.end].map(|period| {
            number(&row(&stored.report("stale", period, &["--json"]).json(0), "a")["energy_kwh"])
        });
        assert_near(kwh[0] + kwh[1], 0.9, 1e-9);
    }
}

fn scenes_with_crashes() -> Vec<Scene> {
    let crash = |cluster, end, lag| Scene {
        lag,
        runs_end_in_crashes: true,
        ..Scene::new(cluster, [JobRun::new("a", 360.0, at(6, 20)..end)])
    };
    vec![
        // The job's last scrape is stored 30 s after the crash, with values from 20 s before it.
        crash("crash-lagging", at(7, 5), |_| 50),
        // The last scrape is at 07:00:00, where a slice of ten minutes ends, and is 20 s old.
        crash("crash-after-slice", at(7, 0) + 3, |_| 20),
        // The last scrape is the first of such a slice, and has values from the slice before.
        crash("crash-across-slices", at(7, 0) + 3, |_| 50),
        // The last scrape is as late, but has all except the job's last second.
        crash("crash-caught-up", at(7, 5) + 1, |_| 60),
    ]
}

fn a_lagging_scrape_does_not_hide_what_a_crash_lost(stored: &Backfilled) {
    for (cluster, code, kwh, doubts) in [
        ("crash-lagging", 1, 0.268, json!(["unreported"])),
        ("crash-after-slice", 1, 0.238, json!(["unreported"])),
        ("crash-across-slices", 1, 0.238, json!(["unreported"])),
        ("crash-caught-up", 0, 0.27, json!([])),
    ] {
        for slice in ["--report.slice=3h", "--report.slice=10m"] {
            let bill = bill(stored, cluster, code, &[slice]);
            assert_kwh(row(&bill, "a"), kwh);
            assert_eq!(row(&bill, "a")["doubts"], doubts, "{cluster} {slice}");
        }
        (stored.ask(cluster, &["job", "7"])).assert(1, &["last moments on n0 are lost"]);
    }
}

fn scenes_with_several_runs() -> Vec<Scene> {
    let first = JobRun::new("a", 600.0, at(6, 10)..at(6, 40));
    let requeued = JobRun::new("b", 600.0, at(6, 50)..at(8, 20));
    let of_another_user = JobRun {
        user: "user2",
        ..JobRun::new("b", 600.0, at(7, 40)..at(8, 40))
    };
    let short_runs = [
        JobRun::new("a", 51.825, at(7, 0) + 5..at(7, 0) + 45),
        JobRun::new("a", 52.025, at(7, 6) + 50..at(7, 6) + 90),
    ];
    vec![
        Scene::new("requeued", [first.clone(), requeued]),
        Scene::new("reused", [first, of_another_user]),
        Scene::new("twice", short_runs),
    ]
}

fn owners_belong_to_runs(stored: &Backfilled) {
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
    let owners = json_items(&job["owners"])
        .map(|owner| (owner["account"].as_str(), number(&owner["energy_joules"])));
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

fn scenes_with_the_same_job_id() -> Vec<Scene> {
    let job = |account, end| JobRun {
        id: 830,
        ..JobRun::new(account, 300.0, at(6, 10)..end)
    };
    vec![
        Scene::new("", [job("a", at(7, 10))]),
        Scene::new("west", [job("b", at(8, 10))]),
    ]
}

fn clusters_are_kept_apart(stored: &Backfilled) {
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

fn scenes_with_caveats() -> Vec<Scene> {
    let (usual_time, long_time) = (JobRun::usual().time, at(6, 5)..at(8, 55));
    let beside_usual = |cluster, other| Scene::new(cluster, [JobRun::usual(), other]);
    let many_nodes = (0..119).map(|number| format!("n{number}"));
    let one_job_each = [(0, "a"), (1, "b"), (2, "c")].map(|(id, account)| JobRun {
        id,
        account,
        ..JobRun::usual()
    });
    vec![
        // The missing node is under 1% of the cluster, but is all that account b used.
        Scene {
            nodes: many_nodes.chain([NODE_WITHOUT_EXPORTER.into()]).collect(),
            is_scraped: |now| now % 120 == 0,
            ..beside_usual(
                "unreported",
                other_job(NODE_WITHOUT_EXPORTER, 2_400.0, long_time.clone()),
            )
        },
        Scene {
            unidentified_from: at(7, 20),
            ..usual("unidentified")
        },
        // Only n0 has a whole-node meter.
        Scene {
            nodes: vec!["n0".into(), "n1".into()],
            extra_samples: |node, run, now| {
                let joules = 1.2 * 450.0 * JobRun::usual().seconds_by(now);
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
            ..beside_usual("whole-node", other_job("n1", 450.0, usual_time))
        },
        // The node marks ten minutes of each job, for another reason each.
        Scene {
            extra_samples: |_, run, now| {
                let seconds = (now - at(7, 0)).clamp(0, 600) as f64;
                let Some(run) = run else {
                    return vec![("node_cpus", "", 24.0)];
                };
                let (metric, labels) = match run.account {
                    "a" => ("job_estimated_seconds_total", ",reason=\"unwatched\""),
                    "b" => ("job_estimated_seconds_total", ",reason=\"unconfined\""),
                    _ => ("job_unmeasured_seconds_total", ",meter=\"gpu\""),
                };
                Vec::from_iter((seconds > 0.0).then_some((metric, labels, seconds)))
            },
            ..Scene::new("doubts", one_job_each)
        },
        Scene {
            extra_samples: |_, run, _| match run {
                None => vec![("withheld_info", ",data=\"jobs\"", 1.0)],
                Some(_) => Vec::new(),
            },
            has_cluster_role: |_| false,
            ..usual("withheld")
        },
        // Every node is scraped, and none has a cgroup for job 8, as for an salloc without steps.
        beside_usual("no-steps", other_job("nowhere", 0.0, long_time)),
    ]
}

fn every_caveat_reaches_the_reader(stored: &Backfilled) {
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

fn scenes_with_gaps() -> Vec<Scene> {
    vec![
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
            nodes: vec!["n0".into(), NODE_THAT_IS_DOWN.into()],
            ..usual("down")
        },
    ]
}

fn gaps_have_their_true_length(stored: &Backfilled) {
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
        let output = stored.report(cluster, PERIOD, &["--json"]);
        output.assert(1, phrases);
        assert_eq!(output.stdout.contains("retention"), cluster == "late");
        assert_near(
            number(&output.json(1)["hours_without_data"]) * 60.0,
            minutes,
            1e-9,
        );
        assert_kwh(row(&output.json(1), "a"), 0.9);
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

fn scenes_with_arrays() -> Vec<Scene> {
    // Twelve elements of 5 s, one a minute. The last has the array's id.
    let elements = (0..12).map(|index: u32| {
        let start = at(7, index.into()) + 5;
        JobRun {
            id: if index == 11 { 3103 } else { 3104 + index },
            labels: format!(",slurm_array_job_id=\"3103\",slurm_array_task_id=\"{index}\""),
            ..JobRun::new("a", 20.0 + f64::from(index), start..start + 5)
        }
    });
    let components = (0..2).map(|offset: u32| JobRun {
        id: 3_200 + offset,
        labels: format!(",slurm_het_job_id=\"3200\",slurm_het_job_offset=\"{offset}\""),
        ..JobRun::new("a", 100.0 * f64::from(offset + 1), at(8, 0)..at(8, 1))
    });
    vec![
        Scene::new("array", Vec::from_iter(elements.clone().chain(components))),
        Scene {
            has_cluster_role: |now| now < at(7, 11),
            ..Scene::new("last-unlisted", Vec::from_iter(elements.clone()))
        },
        Scene {
            has_cluster_role: |now| !(at(7, 2)..at(7, 10)).contains(&now),
            ..Scene::new("role-away", Vec::from_iter(elements))
        },
    ]
}

fn an_id_gives_the_whole_array_or_heterogeneous_job(stored: &Backfilled) {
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
        assert_eq!(json_items(&job["parts"]).count(), parts, "{id}");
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

fn rows_and_total_agree_to_the_cent(stored: &Backfilled) {
    // The cost in each of three rows is 10.404, which rounds down, and their sum would round up.
    for (price, sign) in [("--price=11.56", 1.0), ("--price=-11.56", -1.0)] {
        let table = stored.report("doubts", PERIOD, &[price]).stdout;
        let rows = table.lines().skip(1).take_while(|line| !line.is_empty());
        let cost = |line: &str| {
            line.split_whitespace()
                .rev()
                .find_map(|word| word.parse::<f64>().ok())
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
    let scenes = [
        scenes_with_decreases(),
        scenes_with_crashes(),
        scenes_with_several_runs(),
        scenes_with_the_same_job_id(),
        scenes_with_caveats(),
        scenes_with_gaps(),
        scenes_with_arrays(),
    ];
    for scene in scenes.iter().flatten() {
        scene.write(&mut backfill);
    }
    backfill.check_on(StoreKind::under_test(), |stored| {
        a_decrease_is_no_reset(stored);
        a_lagging_scrape_does_not_hide_what_a_crash_lost(stored);
        owners_belong_to_runs(stored);
        clusters_are_kept_apart(stored);
        every_caveat_reaches_the_reader(stored);
        gaps_have_their_true_length(stored);
        an_id_gives_the_whole_array_or_heterogeneous_job(stored);
        rows_and_total_agree_to_the_cent(stored);
    });
}
