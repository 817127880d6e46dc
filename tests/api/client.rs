//! The commands with `--server`, and `jobwatt job` inside a job.

use std::net::TcpListener;

use super::*;
use crate::history::DAY as DAY_FLAGS;
use crate::support::mock_server;
use crate::support::tree::Tree;

/// The lines that differ by the source and the time are left out.
fn without_source(text: &str) -> Vec<&str> {
    let varies = |line: &&str| {
        ["source", "location", "created", "polled"]
            .iter()
            .any(|it| line.to_lowercase().contains(it))
    };
    text.lines().filter(|line| !varies(line)).collect()
}

#[test]
fn an_operator_gets_from_the_server_what_root_gets_from_the_file() {
    let mut history = four_jobs();
    history.run(&format!("report {DAY_FLAGS} --price 2 --close"));
    history.add_job(5, "b", "n1", hours(8, 9), 100);
    let served = ServedHistory::new(&history, &[]);
    for arguments in [
        "job 1,2 --price 0.25EUR".into(),
        "job 4".into(),
        format!("jobs {DAY_FLAGS} --all-users --sort energy --limit 2 --carbon-intensity 200"),
        format!("report {DAY_FLAGS} --by user,account --spread-overhead --sort waste"),
        format!("report {DAY_FLAGS} --by job --account a,b"),
        "report --from 2026-11-03 --to 2026-11-04 --pue 1.5".into(),
    ] {
        for format in ["", " --json"] {
            let arguments = format!("{arguments}{format}");
            let from_server = served.run("operator", &arguments);
            let from_file = served.run(
                "",
                &format!("{arguments} --history.file {}", served.file().display()),
            );
            assert!(from_file.code < 2, "{}", from_file.stderr);
            assert_eq!(
                from_server.code, from_file.code,
                "{arguments}: {}",
                from_server.stderr
            );
            assert_eq!(
                without_source(&from_server.stdout),
                without_source(&from_file.stdout)
            );
        }
    }
    served.run("a-user", &format!("report {DAY_FLAGS}")).assert(
        1,
        &[
            "If any is yours",
            "(total)",
            "the jobs that Slurm lets you see",
            "server at http://",
        ],
    );
}

#[test]
fn what_the_server_cannot_do_is_refused_before_it_is_asked() {
    let served = ServedHistory::new(&four_jobs(), &[]);
    for (arguments, words) in [
        ("report --close", "with --history.file instead of --server"),
        (
            "jobs --price prices.csv",
            "A file is given to `jobwatt cluster`",
        ),
        ("job --server localhost:1", "`jobwatt jobs` lists jobs"),
        (
            "job 1 --server localhost:1 --records x",
            "give --server without",
        ),
        (
            "report --server localhost:1 --history.file x",
            "only one of",
        ),
        ("jobs --server localhost:1 --history.file x", "not both"),
    ] {
        served.run("root", arguments).assert(2, &[words]);
    }
}

const NAME: &str = "=cmd|'<script>$(id)\n\u{1b}[2J\u{202e}";

#[test]
fn a_job_s_name_stays_text_in_every_output() {
    let mut history = three_days();
    history.add("n1", run_entries(1, hours(1, 2), 100));
    history.poll(
        hours(1, 2).end,
        &[],
        &[SlurmJob {
            name: NAME.into(),
            ..slurm_run(1, "a", "n1", hours(1, 2))
        }],
    );
    let served = ServedHistory::new(&history, &[]);
    let escaped = r"$(id)\n\u{1b}[2J\u{202e}";
    for (arguments, shown) in [
        ("job 1".into(), format!("=cmd|'<script>{escaped}")),
        (
            format!("jobs {DAY_FLAGS}"),
            r"=cmd|'<script>$(id)\n\u{1b}[2…".into(),
        ),
        (
            format!("jobs {DAY_FLAGS} --csv"),
            format!(",'=cmd|'<script>{escaped},"),
        ),
    ] {
        // Colours are forced on, or every escape code would be taken out anyway.
        let output = CommandOutput::of(
            served
                .client("a-user")
                .env("CLICOLOR_FORCE", "1")
                .args(arguments.split(' ')),
        );
        assert!(
            output.stdout.contains(&shown) && !output.stdout.contains("\x1b[2J"),
            "{}",
            output.stdout
        );
    }
    assert_eq!(served.json("a-user", "/api/v1/job?id=1")["name"], NAME);
    for query in ["id=1", DAY, "from=%22%3E%3Cscript%3E"] {
        let (_, page) = served.ask("a-user", &format!("/my-jobs?{query}"));
        assert!(
            page.contains("&lt;script&gt;") && !page.contains("<script"),
            "{page}"
        );
    }
}

#[test]
fn a_server_s_own_text_stays_text_and_it_gets_no_password() {
    let served = ServedHistory::new(&four_jobs(), &[]);
    served.slurm.write("token", "for-prometheus");
    let other = mock_server::http(|request: mock_server::Request| {
        let proof = request
            .header("authorization")
            .unwrap()
            .split(':')
            .next()
            .unwrap();
        (
            400,
            serde_json::json!({"error": format!("{proof}\u{1b}[2J")})
                .to_string()
                .into(),
        )
    });
    let mut client = served.client("a-user");
    client
        .env("JOBWATT_AUTH_TOKEN_FILE", served.slurm.path("token"))
        .args(["jobs", "--server", &other]);
    CommandOutput::of(&mut client).assert(2, &[r"Munge MUNGE\u{1b}[2J"]);
}

#[test]
fn inside_a_job_the_figures_are_so_far_and_the_exit_code_is_0_whatever_is_down() {
    let tree = Tree::new(1, 2);
    tree.add_jobs(1, 1);
    let mut node = Exporter::on(&tree, &[]);
    node.until("the job", |scrape| {
        scrape.count("job_start_time_seconds job=1") == 1
    });
    let served = ServedHistory::new(&four_jobs(), &[]);
    let exporter = node.url("");
    let run = |variables: &[(&str, &str)]| {
        let mut client = served.client("a-user");
        client.arg("job").envs([
            ("SLURM_JOB_ID", "1"),
            ("SLURM_JOB_NUM_NODES", "1"),
            ("JOBWATT_EXPORTER", &exporter),
        ]);
        CommandOutput::of(client.envs(variables.iter().copied()))
    };
    // The fake RAPL counter stands still, which is a warning.
    run(&[]).assert(0, &["1, so far", "exporter at", "warning:"]);
    // The history has only an earlier run, which has ended.
    run(&[("SLURM_JOB_NUM_NODES", "2")]).assert(0, &["1, so far", "of the job's 2 nodes"]);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = silent.local_addr().unwrap().to_string();
    run(&[("JOBWATT_SERVER", ""), ("JOBWATT_PROMETHEUS", &exporter)]).assert(0, &["1, so far"]);
    let assert_no_figures = |output: CommandOutput, words: &str| {
        assert_eq!((output.code, &*output.stdout), (0, ""), "{}", output.stderr);
        assert!(output.stderr.contains(words), "{}", output.stderr);
    };
    assert_no_figures(run(&[("JOBWATT_PRICE", "0,25")]), "JOBWATT_PRICE");

    node.stop();
    let no_exporter = ("JOBWATT_EXPORTER", &*served.role.url("/none"));
    run(&[no_exporter, ("SLURM_TASK_PID", "1")]).assert(0, &["1, so far", "server at"]);
    let hanging = [("JOBWATT_SERVER", silent.as_str()), no_exporter];
    assert_no_figures(run(&hanging), "no answer within 5s");
    assert_no_figures(
        run(&[no_exporter, ("SLURM_JOB_ID", "99")]),
        "Run `jobwatt job 99` once it has ended",
    );
}
