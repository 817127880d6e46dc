//! Who is answered at all, and how often.

use std::thread;

use super::*;

const ROUTES: [&str; 4] = [
    "/api/v1/job?id=1",
    "/api/v1/jobs",
    "/api/v1/report?wrong=1",
    "/my-jobs",
];

#[test]
fn only_the_proxy_can_name_a_user_even_where_nothing_is_private() {
    let served = ServedHistory::new(&four_jobs(), &["--web.allow-anonymous"]);
    set_private_data(&served.slurm, "none", "none");
    let (right, named) = (format!("Bearer {SECRET}"), ("X-Remote-User", "a-user"));
    let (proxy, longer) = (("Authorization", right.as_str()), format!("{right}0"));
    let refused: [&[_]; 10] = [
        &[],
        &[named],
        &[named, ("Authorization", "Bearer ")],
        &[named, ("Authorization", &longer)],
        &[named, ("Authorization", "Munge MUNGE:not base64:")],
        &[proxy],
        &[proxy, ("X-Remote-User", "")],
        &[proxy, ("X-Remote-User", "(null)")],
        &[proxy, ("X-Remote-User", "operator"), named],
        &[proxy, ("X-Remote-User", "operator, a-user")],
    ];
    thread::scope(|scope| {
        for (headers, route) in refused
            .iter()
            .flat_map(|headers| ROUTES.map(|route| (headers, route)))
        {
            let served = &served;
            scope.spawn(move || {
                let (status, body) = served.send(route, headers);
                assert!(
                    status == 401 && !body.contains("a-user"),
                    "{headers:?} {route}: {status} {body}"
                );
            });
        }
    });
    assert_eq!(served.send(ROUTES[0], &[proxy, named]).0, 200);
}

#[test]
fn users_need_no_password_and_the_password_is_no_user() {
    let folder = tempfile::tempdir().unwrap();
    let (config, hash) = (
        folder.path().join("web.yml"),
        bcrypt::hash("word", 4).unwrap(),
    );
    std::fs::write(&config, format!("basic_auth_users:\n  root: {hash}\n")).unwrap();
    let served = ServedHistory::new(
        &four_jobs(),
        &["--web.config.file", config.to_str().unwrap()],
    );
    served.run("a-user", "job 1").assert(0, &["360,000 J"]);
    let password = ("Authorization", "Basic cm9vdDp3b3Jk");
    assert_eq!(
        served
            .send(ROUTES[0], &[password, ("X-Remote-User", "a-user")])
            .0,
        401
    );
    let status = |(name, value)| {
        http()
            .get(served.role.url("/-/healthy"))
            .header(name, value)
            .call()
            .unwrap()
            .status()
    };
    assert_eq!(
        [
            status(password),
            status(("Authorization", &format!("Bearer {SECRET}")))
        ],
        [200, 401]
    );
}

#[test]
fn a_user_who_asks_too_often_is_refused_and_others_are_not() {
    let served = ServedHistory::new(&four_jobs(), &["--slurm.interval=5m"]);
    let refused_at = |user| (0..400).find(|_| served.ask(user, "/api/v1/job?id=x").0 == 429);
    assert!(refused_at("a-user") >= Some(60));
    assert_eq!(served.ask("b-user", "/api/v1/job?id=2").0, 200);
    assert_eq!(refused_at("slurm"), None);
}

#[test]
fn a_failing_munged_is_named_on_the_side_on_which_it_fails() {
    let served = ServedHistory::new(&four_jobs(), &[]);
    served
        .slurm
        .write("unmunge.sh", "echo 'no socket' >&2; exit 6");
    served
        .run("a-user", "job 1")
        .assert(2, &["cannot check MUNGE credentials"]);
    served.role.until_logged("no socket", 1);
    served
        .slurm
        .write("munge.sh", "echo 'no daemon' >&2; exit 1");
    served.run("a-user", "job 1").assert(
        2,
        &["cannot prove who you are", "no daemon", "--munge.socket"],
    );
}

#[test]
fn the_api_can_be_turned_off_and_wrong_settings_stop_the_start() {
    let served = ServedHistory::new(&four_jobs(), &["--api.disable"]);
    served
        .run("a-user", "jobs")
        .assert(2, &["404", "--api.disable"]);

    let slurm = FakeCommands::new("");
    slurm.write("secret", "short");
    let start = |flags: &[&str]| {
        CommandOutput::of(slurm.cluster_role().current_dir(slurm.path("")).args(flags))
    };
    start(&["--api.proxy-secret-file=secret"]).assert(2, &["Give --history.file too"]);
    start(&["--api.proxy-secret-file=secret", "--history.file=new.db"])
        .assert(2, &["could be guessed"]);
    start(&["--price=none.csv", "--history.file=new.db"]).assert(2, &["none.csv"]);
    assert!(!slurm.path("new.db").exists());
}
