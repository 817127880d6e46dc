//! What the API makes of its parameters, and its limits on size.

use super::*;

#[test]
fn the_site_s_prices_apply_unless_the_caller_gives_others() {
    let folder = tempfile::tempdir().unwrap();
    let prices = folder.path().join("prices.csv");
    let rows = (0..24).map(|hour| format!("2026-11-02T{hour:02}:00Z,{hour}\n"));
    std::fs::write(
        &prices,
        "time,EUR/kWh\n".to_owned() + &String::from_iter(rows),
    )
    .unwrap();
    let served = ServedHistory::new(
        &four_jobs(),
        &["--pue=1.5", "--price", prices.to_str().unwrap()],
    );
    // Job 2 uses 0.2 kWh in the hour whose price is 2.
    for (query, cost) in [("", 0.6), ("&pue=1", 0.4), ("&price=10", 3.0)] {
        let of = |target: String| served.json("b-user", &format!("/api/v1/{target}{query}"));
        let (job, list, bill) = (
            of("job?id=2".into()),
            of(format!("jobs?{DAY}")),
            of(format!("report?{DAY}")),
        );
        for figure in [
            &job["cost"],
            &list["jobs"][0]["cost"],
            &bill["meter"]["cost"],
        ] {
            crate::support::assert_near(figure.as_f64().unwrap(), cost, 1e-9);
        }
    }
}

#[test]
fn a_wrong_parameter_is_named_with_its_remedy() {
    let served = ServedHistory::new(&four_jobs(), &[]);
    let long = format!("job?id={}", "1,".repeat(9_000));
    for (target, words) in [
        ("job", "give one job's id"),
        (
            "job?id=1&user=x",
            "user is wrong: /api/v1/job takes only id",
        ),
        ("job?id=1_2&raw=true", "give one number"),
        ("job?id=1&id=2", "Give each parameter once"),
        (
            "job?id=1&pue=NaN",
            "pue is wrong: give a number from 1 to 5",
        ),
        ("job?id=1&price=inf", "price is wrong"),
        ("job?id=1&currency=EUR", "only with a price"),
        (
            "job?id=1&cluster=other",
            "no history is that of the cluster",
        ),
        (&long, "over 16 KiB"),
        ("jobs?limit=0", "from 1 to 10000"),
        ("jobs?limit=10001", "from 1 to 10000"),
        ("jobs?limit=-1", "limit is wrong"),
        ("jobs?all_users=yes", "all_users is wrong"),
        ("jobs?sort=name", "give one of start, elapsed"),
        ("jobs?from=yesterday", "from is wrong: give a year"),
        ("jobs?from=9999", "in the future"),
        ("jobs?from=1970&to=9999", "at most five years"),
        ("jobs?to=1970", "must be after"),
        ("report?to=2026-12", "give --from with --to"),
        ("report?by=job,user", "one key, or two"),
        ("report?close=true", "close is wrong"),
    ] {
        let (status, body) = served.ask("a-user", &format!("/api/v1/{target}"));
        assert!(
            status == 400 && body.contains(words),
            "{target:.80}: {status} {body}"
        );
    }
}

#[test]
fn too_many_jobs_are_refused_but_only_those_that_the_caller_sees_count() {
    let mut history = four_jobs();
    let element = |index| SlurmJob {
        array: Some((JobId(100), index)),
        ..slurm_run(100 + index, "b", "n9", hours(1, 2))
    };
    history.poll(
        hours(5, 6).end,
        &[],
        &Vec::from_iter((0..10_001).map(element)),
    );
    let served = ServedHistory::new(&history, &[]);
    let status = |user, target: &str| served.ask(user, &format!("/api/v1/{target}")).0;
    let by_job = format!("report?{DAY}&by=job");
    assert_eq!(
        [status("b-user", "job?id=100"), status("b-user", &by_job)],
        [422, 422]
    );
    assert_eq!(
        [status("a-user", "job?id=100"), status("a-user", &by_job)],
        [404, 200]
    );
    assert_eq!(status("b-user", "job?id=100_[0-9]"), 200);
    let list = served.json(
        "b-user",
        &format!("/api/v1/jobs?{DAY}&expand_arrays=true&limit=3"),
    );
    assert_eq!(
        (&list["matched"], texts(&list["jobs"], "id").len()),
        (&10_002.into(), 3)
    );
}

#[test]
fn a_history_that_cannot_be_read_is_the_administrator_s_to_hear_of() {
    let served = ServedHistory::new(&four_jobs(), &[]);
    assert_eq!(served.listed("a-user"), ["1"]);
    std::fs::remove_file(served.file()).unwrap();
    let (status, body) = served.ask("a-user", "/api/v1/jobs");
    assert!(
        status == 503 && !body.contains("history.db"),
        "{status} {body}"
    );
    served.role.until_logged("does not exist", 1);
}
