//! Who sees which jobs.

use super::*;

#[test]
fn each_role_sees_what_slurm_would_show_it() {
    let served = ServedHistory::new(&four_jobs(), &[]);
    for (user, ids, accounts) in [
        ("a-user", &["1"][..], &["a"][..]),
        ("b-user", &["2"], &["b"]),
        ("stranger", &[], &[]),
        ("coordinator", &["1", "3"], &["sub", "a"]),
        ("operator", &["1", "2", "3"], &["sub", "b", "a"]),
        ("slurm", &["1", "2", "3"], &["sub", "b", "a"]),
    ] {
        assert_eq!(served.listed(user), ids, "{user}");
        let bill = served.json(user, &format!("/api/v1/report?{DAY}"));
        assert_eq!(texts(&bill["rows"], "name"), accounts, "{user}");
        let sees_all = ids.len() == 3;
        assert_eq!(bill["restricted"], !sees_all);
        for id in ["1", "2", "3", "4"] {
            let expected = if ids.contains(&id) || sees_all {
                200
            } else {
                404
            };
            assert_eq!(
                served.ask(user, &format!("/api/v1/job?id={id}")).0,
                expected,
                "{user} {id}"
            );
            assert_eq!(
                served.ask(user, &format!("/my-jobs?id={id}")).0,
                expected,
                "{user} {id}"
            );
        }
    }
    let own = |user| served.json(user, &format!("/api/v1/jobs?{DAY}"));
    assert_eq!(
        (
            own("operator")["matched"].clone(),
            own("a-user")["matched"].clone()
        ),
        (0.into(), 1.into())
    );
    // Job 4 may be anybody's. A user who has run no job is warned of nothing else.
    let warnings = own("stranger")["warnings"].clone();
    assert!(
        matches!(&warnings.as_array().unwrap()[..], [only] if only.to_string().contains("no known owner")),
        "{warnings}"
    );
}

/// Everything that a user can ask is answered the same, whether or not the others' jobs exist.
#[test]
fn others_jobs_leave_no_trace_in_any_answer() {
    let with_own_jobs = |mut history: MadeHistory| {
        history.add_job(7, "me", "n1", hours(6, 7), 100);
        history
    };
    let mut crowded = with_own_jobs(four_jobs());
    // Others have had this id before and after, and an array of theirs has it too.
    crowded.add_job(7, "a", "n1", hours(0, 1), 100);
    crowded.add_job(7, "b", "n1", hours(9, 10), 100);
    crowded.add("n1", run_entries(8, hours(11, 12), 100));
    let element = SlurmJob {
        array: Some((JobId(7), 0)),
        ..slurm_run(8, "b", "n1", hours(11, 12))
    };
    crowded.poll(hours(11, 12).end, &[], &[element]);
    let mut alone = with_own_jobs(three_days());
    alone.add("n1", run_entries(4, hours(4, 5), 400));
    let servers = [crowded, alone].map(|history| ServedHistory::new(&history, &[]));
    for target in [
        "job?id=7".to_owned(),
        "job?id=2".into(),
        "job?id=4".into(),
        "job?id=7,2,4".into(),
        "job?id=7_0".into(),
        format!("jobs?{DAY}&all_users=true"),
        format!("jobs?{DAY}&user=b-user"),
        format!("jobs?{DAY}&account=b"),
        format!("report?{DAY}&by=job"),
        format!("report?{DAY}&by=user,account"),
        format!("report?{DAY}&account=b"),
        format!("report?{DAY}&spread_overhead=true"),
    ] {
        let [crowded, alone] = servers.each_ref().map(|served| {
            let (status, body) = served.ask("me-user", &format!("/api/v1/{target}"));
            let mut answer: Value = serde_json::from_str(&body).unwrap();
            for varying in ["created", "polled_time"] {
                answer.as_object_mut().unwrap().remove(varying);
            }
            (status, answer)
        });
        assert_eq!(crowded, alone, "{target}");
    }
    assert_eq!(
        servers[0].json("me-user", "/api/v1/job?id=7")["total"]["energy_joules"],
        360_000.0
    );
}

#[test]
fn a_coordinator_sees_only_the_runs_of_a_requeued_job_that_are_in_their_accounts() {
    let mut history = three_days();
    history.add_job(1, "a", "n1", hours(1, 2), 100);
    history.add("n1", run_entries(1, hours(3, 4), 300));
    let moved = SlurmJob {
        account: "b".into(),
        ..slurm_run(1, "a", "n1", hours(3, 4))
    };
    history.poll(hours(3, 4).end, &[], &[moved]);
    let served = ServedHistory::new(&history, &[]);
    let joules = |user| served.json(user, "/api/v1/job?id=1")["total"]["energy_joules"].clone();
    assert_eq!(
        [joules("coordinator"), joules("a-user")],
        [360_000.0, 1_440_000.0]
    );
}

#[test]
fn the_stricter_setting_applies_and_one_that_cannot_be_read_hides_all_others() {
    let served = ServedHistory::new(&four_jobs(), &[]);
    let (all, slurm) = (["1", "2", "3"], &served.slurm);
    let is_restricted =
        |user| served.json(user, &format!("/api/v1/report?{DAY}"))["restricted"].clone();
    for strict in [("jobs", "none"), ("none", "accounts,jobs,users")] {
        set_private_data(slurm, "none", "none");
        served.until_listed("a-user", &all);
        assert_eq!(is_restricted("a-user"), false);
        set_private_data(slurm, strict.0, strict.1);
        served.until_listed("a-user", &["1"]);
    }
    set_private_data(slurm, "none", "usage");
    served.until_listed("b-user", &all);
    assert_eq!(
        [is_restricted("b-user"), is_restricted("operator")],
        [true, false]
    );

    slurm.write(
        "database",
        "SlurmDBD configuration:\nDisableCoordDBD = Yes\nPrivateData = jobs\n",
    );
    served.until_listed("coordinator", &[]);
    assert_eq!(served.listed("operator"), all);

    // This is only slurm.conf's setting, without slurmdbd's.
    slurm.write("database", "PrivateData = none\n");
    served.until_listed("operator", &[]);
    assert_eq!(
        [served.listed("b-user"), served.listed("slurm")],
        [&["2"][..], &all]
    );
    served.role.until_logged("users see only their own jobs", 1);

    slurm.write(
        "config",
        "AccountingStorageType = accounting_storage/none\nPrivateData = none\n",
    );
    served.until_listed("sub-user", &all);
}

#[test]
fn behind_slurmrestd_the_local_commands_are_not_believed_until_they_know_its_jobs() {
    let failing = crate::support::mock_server::http(|_| (500, Vec::new()));
    let served = ServedHistory::new(&four_jobs(), &["--slurm.rest-url", &failing]);
    set_private_data(&served.slurm, "none", "none");
    assert_eq!(
        [served.listed("a-user"), served.listed("operator")],
        [&["1"][..], &[]]
    );
    served.role.until_logged("may be another cluster's", 1);
}

#[test]
fn an_owner_narrows_what_is_seen_and_never_widens_it() {
    let mut history = four_jobs();
    history.add_job(1, "b", "n1", hours(9, 10), 500);
    let served = ServedHistory::new(&history, &[]);
    let user_of =
        |query| served.json("slurm", &format!("/api/v1/job?id=1&raw=true{query}"))["user"].clone();
    assert_eq!(
        [user_of(""), user_of("&owner=a-user")],
        ["b-user", "a-user"]
    );
    assert_eq!(served.ask("slurm", "/api/v1/job?id=2&owner=a-user").0, 404);
    assert_eq!(served.ask("a-user", "/api/v1/job?id=2&owner=b-user").0, 400);
}

#[test]
fn a_closed_period_and_its_warnings_show_a_user_no_other_owner_and_no_hidden_node() {
    let mut history = four_jobs();
    history.poll(hours(5, 6).start, &["secret-node"], &[]);
    history
        .run("report --from 2026-11-02 --to 2026-11-03 --price 2 --close")
        .assert(1, &["secret-node"]);
    history.add_job(5, "b", "n1", hours(8, 9), 100);
    let served = ServedHistory::new(&history, &["--price=1"]);
    set_private_data(&served.slurm, "jobs,nodes", "none");
    let bill = served.json("a-user", &format!("/api/v1/report?{DAY}&by=job"));
    assert_eq!(
        (texts(&bill["rows"], "name"), &bill["meter"]["cost"]),
        (vec!["1".into()], &0.2.into())
    );
    let warnings = bill["warnings"].to_string();
    assert!(
        warnings.contains("unmeasured")
            && !warnings.contains("secret-node")
            && !warnings.contains("closed"),
        "{warnings}"
    );
    let corrections = |user| {
        served.json(user, "/api/v1/report?from=2026-11-03&to=2026-11-04")["corrections"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!([corrections("a-user"), corrections("b-user")], [0, 1]);
}
