//! Two users, a coordinator and an operator ask for jobs of a real Slurm: by command, by the API and
//! by the page. What each should see is written out here, and is also compared with what `sacct` shows
//! that user. The expected figures come from the node's records.

mod credentials;
mod site;

use std::collections::{BTreeMap, BTreeSet};

use jiff::{Timestamp, ToSpan};
use serde_json::Value;

use self::site::{BIOLOGIST, COORDINATOR, OPERATOR, OPTICIAN, Site};
use super::succeed;
use crate::support::command_output::number;
use crate::support::exporter::{record_cpu_seconds, record_microjoules, records};
use crate::support::shipped::{json_items, json_str};
use crate::support::{assert_near, wait_for};

const BUSY: &str = "for _ in $(seq $(nproc)); do timeout 3 sha1sum /dev/zero & done; wait";
/// Each job's name, user, account, final state and script. A new lab gives them the ids from 1 up.
const JOBS: [[&str; 5]; 6] = [
    ["job-busy", OPTICIAN, "optics", "COMPLETED", BUSY],
    ["job-asleep", OPTICIAN, "optics", "COMPLETED", "sleep 4"],
    [
        "job-fails",
        BIOLOGIST,
        "biology",
        "FAILED",
        "sleep 1; false",
    ],
    [
        "job-stopped",
        COORDINATOR,
        "biology",
        "CANCELLED",
        "sleep 600",
    ],
    ["job-operator", OPERATOR, "optics", "COMPLETED", "sleep 1"],
    ["job-root", "root", "physics", "COMPLETED", "sleep 1"],
];
const NEVER_USED_ID: u32 = 987_654;

const USERS: [&str; 5] = [OPTICIAN, BIOLOGIST, COORDINATOR, OPERATOR, "root"];
/// The ids of the jobs that each of [`USERS`] sees.
type SeenJobs = [&'static [u32]; 5];
const ALL: &[u32] = &[1, 2, 3, 4, 5, 6];
const BY_ROLE: SeenJobs = [&[1, 2], &[3], &[1, 2, 4, 5, 6], ALL, ALL];
const OWN: SeenJobs = [&[1, 2], &[3], &[4], &[5], &[6]];

/// The node's record of each job, by its id.
type JobRecords = BTreeMap<u32, Value>;

fn joules(record: &Value) -> f64 {
    record_microjoules(record) as f64 / 1e6
}

fn run_jobs(site: &Site) -> JobRecords {
    for (id, [name, user, account, _, script]) in (1..).zip(JOBS) {
        let partition = if id <= 2 { "main" } else { "shared" };
        let mut sbatch = site.as_user(user, "sbatch");
        sbatch.args(["--parsable", "--job-name", name, "--account", account]);
        sbatch.args(["--partition", partition, "--wrap"]);
        let printed = succeed(sbatch.arg(format!("touch began.{id}; {script}")));
        assert_eq!(printed.trim(), id.to_string());
    }
    let has_begun = || site.lab.work_folder().join("began.4").exists();
    wait_for("the job to be cancelled", || has_begun().then_some(()));
    succeed(site.as_user(COORDINATOR, "scancel").arg("4"));
    site.lab.until_no_job_is("pending,running,completing");
    for id in ALL {
        wait_for("the history to have a job's end", || {
            let answer = site.by_proxy("root", &format!("/api/v1/job?id={id}"));
            (answer.status == 200 && answer.json()["final"] == true).then_some(())
        });
    }
    wait_for("slurmdbd", || (in_sacct(site, "root") == ALL).then_some(()));
    let records = records(&site.tree.path("state")).into_iter();
    let of_jobs = records.filter(|record| record["kind"] == "job");
    (of_jobs.map(|record| (number(&record["job_id"]) as u32, record))).collect()
}

fn sorted(ids: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let mut ids = Vec::from_iter(ids);
    ids.sort();
    ids
}

fn in_sacct(site: &Site, user: &str) -> Vec<u32> {
    let flags = "--allusers --allocations --noheader --parsable2 --format=JobIDRaw -S now-1hour";
    let printed = succeed(site.as_user(user, "sacct").args(flags.split(' ')));
    sorted(printed.lines().map(|id| id.parse().unwrap()))
}

fn in_list(list: &Value) -> Vec<u32> {
    sorted(json_items(&list["jobs"]).map(|line| number(&line["job_id"]) as u32))
}

/// The jobs whose names occur anywhere in `text`.
fn named_in(text: &str) -> Vec<u32> {
    let named = (1..).zip(JOBS).filter(|(_, job)| text.contains(job[0]));
    named.map(|(id, _)| id).collect()
}

#[track_caller]
fn check_list(site: &Site, user: &str, seen: &[u32]) {
    let by_command = site.jobwatt(user, "jobs --all-users --json").json(0);
    assert_eq!(in_list(&by_command), seen, "the command of {user}");
    let by_api = site.by_munge(user, "/api/v1/jobs?all_users=true").json();
    assert_eq!(by_api["jobs"], by_command["jobs"], "the API of {user}");
    assert_eq!(by_api["matched"], seen.len());
    let page = site.by_proxy(user, "/my-jobs?all_users=true");
    assert_eq!(named_in(&page.body), seen, "the page of {user}");
}

/// A period around all of the jobs, from one quarter hour to another.
fn period() -> (Timestamp, Timestamp) {
    let quarter = Timestamp::from_second(Timestamp::now().as_second() / 900 * 900).unwrap();
    (quarter - 1.hour(), quarter + 1.hour())
}

/// A report by user must have exactly the energy of the `seen` jobs, and no row of the nodes' own
/// unless the user sees everything.
#[track_caller]
fn check_report(site: &Site, records: &JobRecords, user: &str, seen: &[u32]) {
    let (from, to) = period();
    let arguments = format!("report --by user --from {from} --to {to} --json");
    let target = format!("/api/v1/report?by=user&from={from}&to={to}");
    let mut expected = BTreeMap::new();
    for id in seen {
        *expected.entry(JOBS[*id as usize - 1][1]).or_default() += record_microjoules(&records[id]);
    }
    // The exit code is 1 because the period has not ended.
    for bill in [
        site.jobwatt(user, &arguments).json(1),
        site.by_munge(user, &target).json(),
    ] {
        let of_users = json_items(&bill["rows"]).filter(|row| row["kind"] == "user");
        let billed: BTreeMap<_, u64> = of_users
            .map(|row| {
                (
                    json_str(&row["name"]),
                    number(&row["energy_microjoules"]) as u64,
                )
            })
            .collect();
        assert_eq!(billed, expected, "the report of {user}");
        assert_eq!(bill["restricted"], seen != ALL, "{user}: {bill}");
        if seen != ALL {
            assert_eq!(json_items(&bill["rows"]).count(), billed.len(), "{bill}");
            let sum: u64 = expected.values().sum();
            assert_eq!(bill["meter"]["energy_microjoules"], sum, "{bill}");
        }
    }
}

/// The exit code or status and the text of each way to ask for one job, with `ID` for its id.
fn answers_about(site: &Site, user: &str, id: u32) -> [(i32, String); 3] {
    let output = site.jobwatt(user, &format!("job {id}"));
    let [api, page] = [
        site.by_munge(user, &format!("/api/v1/job?id={id}")),
        site.by_proxy(user, &format!("/my-jobs?id={id}")),
    ]
    .map(|answer| (answer.status.into(), answer.body));
    [(output.code, output.stdout + &output.stderr), api, page]
        .map(|(code, text)| (code, text.replace(&format!("job {id} "), "job ID ")))
}

fn check_each_job(site: &Site, records: &JobRecords, user: &str, seen: &[u32]) {
    let about_nothing = answers_about(site, user, NEVER_USED_ID);
    assert_eq!(about_nothing.each_ref().map(|it| it.0), [2, 404, 404]);
    for &id in ALL {
        let answers = answers_about(site, user, id);
        if !seen.contains(&id) {
            assert_eq!(answers, about_nothing, "{user} asks for {id}");
            continue;
        }
        let codes = answers.each_ref().map(|it| it.0);
        assert_eq!(codes, [0, 200, 200], "{user}: {answers:#?}");
        let [by_command, by_api, page] = answers.map(|it| it.1);
        let (job, record): (Value, _) = (serde_json::from_str(&by_api).unwrap(), &records[&id]);
        assert_near(number(&job["total"]["energy_joules"]), joules(record), 1e-6);
        let cpu_seconds = number(&job["total"]["cpu_seconds"]);
        assert_near(cpu_seconds, record_cpu_seconds(record), 1e-5);
        for text in [by_command, page] {
            assert_eq!(named_in(&text), [id]);
            let energy = format!("({:.0} J)", joules(record));
            assert!(text.replace(',', "").contains(&energy), "{energy}: {text}");
        }
    }
}

/// Neither a filter nor a list of ids may bring in a job that is hidden.
fn check_that_no_question_widens(site: &Site) {
    for filter in [format!("user={OPTICIAN}"), "account=optics,physics".into()] {
        let answer = site.by_munge(BIOLOGIST, &format!("/api/v1/jobs?{filter}"));
        assert_eq!(in_list(&answer.json()), [0; 0], "{filter}");
    }
    let of_account = site.by_munge(BIOLOGIST, "/api/v1/jobs?account=biology");
    assert_eq!(in_list(&of_account.json()), [3]);
    let [with_hidden, with_unused] = [1, NEVER_USED_ID].map(|id| {
        let answer = site.by_munge(BIOLOGIST, &format!("/api/v1/job?id=3,{id}"));
        assert!(!answer.body.contains(OPTICIAN), "{}", answer.body);
        (answer.status, named_in(&answer.body))
    });
    assert_eq!(with_hidden, with_unused);
    let as_owner = site.by_munge(BIOLOGIST, &format!("/api/v1/job?id=1&owner={OPTICIAN}"));
    assert_eq!((as_owner.status, named_in(&as_owner.body)), (400, vec![]));
}

fn check_states_and_waste(site: &Site, records: &JobRecords) {
    let list = site.jobwatt(OPERATOR, "jobs --all-users --json").json(0);
    let table = site.jobwatt(OPERATOR, "jobs --all-users").stdout;
    let line = |id: u32| json_items(&list["jobs"]).find(|line| line["job_id"] == id);
    for (id, [name, user, account, state, _]) in (1..).zip(JOBS) {
        let line = line(id).unwrap();
        assert_eq!(line["states"], serde_json::json!({ state: 1 }), "{line}");
        assert_near(number(&line["energy_joules"]), joules(&records[&id]), 1e-6);
        let cost = joules(&records[&id]) / 3.6e6 * 0.25;
        assert_near(number(&line["cost"]), cost, 1e-9);
        let row = table.lines().find(|row| row.contains(name)).expect(&table);
        let cells = Vec::from_iter(row.split_whitespace().take(5));
        assert_eq!(cells, [&id.to_string(), name, user, account, state]);
    }
    let [busy, asleep] = [1, 2].map(|id| {
        let line = line(id).unwrap();
        (
            number(&line["waste_joules"]),
            number(&line["energy_joules"]),
        )
    });
    println!("joules wasted and used: {busy:?} busy, {asleep:?} asleep");
    assert!(asleep.0 > busy.0 && asleep.0 / asleep.1 > busy.0 / busy.1);
    assert!(asleep.0 <= asleep.1 && asleep.0 > asleep.1 / 2.0);
}

#[track_caller]
fn check_everybody(site: &Site, records: &JobRecords, jobs: SeenJobs, usage: SeenJobs) {
    for ((user, jobs), usage) in USERS.into_iter().zip(jobs).zip(usage) {
        check_list(site, user, jobs);
        check_report(site, records, user, usage);
        let status = site.by_munge(user, "/api/v1/job?id=6").status;
        assert_eq!(status, if jobs.contains(&6) { 200 } else { 404 }, "{user}");
    }
}

#[test]
#[ignore = "needs root, Slurm with slurmdbd and MariaDB; tests/run runs it"]
fn each_user_sees_what_slurm_lets_them_and_a_stranger_sees_nothing() {
    let site = Site::up();
    let records = run_jobs(&site);
    assert_eq!(BTreeSet::from_iter(records.keys()), ALL.iter().collect());
    let by_sacct = || USERS.map(|user| in_sacct(&site, user));

    assert_eq!(by_sacct(), BY_ROLE);
    check_everybody(&site, &records, BY_ROLE, BY_ROLE);
    for ((user, seen), own) in USERS.into_iter().zip(BY_ROLE).zip(OWN).take(4) {
        check_each_job(&site, &records, user, seen);
        assert_eq!(in_list(&site.jobwatt(user, "jobs --json").json(0)), own);
        assert_eq!(named_in(&site.by_proxy(user, "/my-jobs").body), own);
    }
    check_that_no_question_widens(&site);
    check_states_and_waste(&site, &records);
    credentials::check_refusals(&site);
    assert_eq!(site.node.warnings(), [""; 0]);
    assert_eq!(site.role.warnings(), [""; 0]);

    // sacct heeds only slurmdbd.conf, where jobwatt heeds the stricter of the two.
    for (private_data, sacct, jobs, usage) in [
        (["", ""], [ALL; 5], [ALL; 5], [ALL; 5]),
        (["", "jobs"], BY_ROLE, BY_ROLE, BY_ROLE),
        (["jobs", ""], [ALL; 5], BY_ROLE, BY_ROLE),
        (["", "usage"], [ALL; 5], [ALL; 5], BY_ROLE),
    ] {
        println!("PrivateData in slurm.conf and slurmdbd.conf: {private_data:?}");
        site.set_private_data(private_data);
        assert_eq!(by_sacct(), sacct);
        check_everybody(&site, &records, jobs, usage);
    }

    // Everybody has just seen all jobs, so rules that outlived slurmdbd would show.
    site.lab.stop_slurmdbd();
    site.outlast_kept_rules();
    let mut own_unless_root = OWN;
    own_unless_root[4] = ALL;
    check_everybody(&site, &records, own_unless_root, own_unless_root);
    site.role.until_logged("users see only their own jobs", 1);
}
