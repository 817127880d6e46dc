//! Has a real Slurm send its mails through the shipped `MailProg`, which asks a real cluster role
//! over real MUNGE. Only the mailer is a stand-in. The expected joules come from the node's records.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::process::{Signal, kill_process};

use super::lab::Lab;
use super::succeed;
use crate::commands::mail::site::{
    KeptMail, NO_FIGURES, keeping_mailer, kept_mails, worker_of, write_script,
};
use crate::support::exporter::{Exporter, PROGRAM, command, record_microjoules, records};
use crate::support::real_node::{SimulatedMeter, command_with_real_proc, metered_tree};
use crate::support::{assert_near, project_file, wait_for};

const NAME: &str = "a\nBcc: user2 $(touch ran);`touch ran`";

/// The value on the line of the mail's body that has this name.
#[track_caller]
fn value<'a>(mail: &'a KeptMail, name: &str) -> &'a str {
    let found = (mail.body.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix("  "));
    found
        .unwrap_or_else(|| panic!("no {name} in {mail:#?}"))
        .trim()
}

#[track_caller]
fn mail_about<'a>(mails: &'a [KeptMail], start_of_subject: &str) -> &'a KeptMail {
    let found = mails
        .iter()
        .find(|it| it.subject.starts_with(start_of_subject));
    found.unwrap_or_else(|| panic!("no {start_of_subject} in {mails:#?}"))
}

#[test]
#[ignore = "needs root, Slurm and MUNGE; tests/run runs it"]
fn mails_have_the_joules_of_the_records_and_are_sent_whatever_is_down() {
    let tree = metered_tree();
    let mut node = Exporter::start(&mut command_with_real_proc(
        &tree,
        Path::new("/sys/fs/cgroup"),
    ));
    let _meter = SimulatedMeter::drive(&tree);
    let [programs, settings, mail_program, sent, spool] =
        ["bin", "mail.env", "mail-program", "mails", "spool"].map(|name| tree.path(name));
    tree.mkdir("bin");
    symlink(PROGRAM, programs.join("jobwatt")).unwrap();
    write_script(&programs.join("mail"), &keeping_mailer(&sent));
    // Slurm passes on none of the test's variables.
    let path = std::env::var("PATH").unwrap();
    let run_shipped_script = format!(
        "JOBWATT_MAIL_PATH={programs:?}:{path:?} JOBWATT_MAIL_SETTINGS={settings:?} exec {:?} \"$@\"",
        project_file("packaging/slurm/mail")
    );
    write_script(&mail_program, &run_shipped_script);
    let lab = Lab::up(&[(
        "SLURM_LAB_EXTRA_CONF",
        &format!("MailProg={}", mail_program.display()),
    )]);
    let munge_socket = lab.work_folder().with_file_name("run/munge.sock");
    let mut role = Exporter::start(
        command(PROGRAM)
            .env("PATH", &path)
            .env("SLURM_CONF", lab.slurm_conf())
            .env("JOBWATT_MUNGE_SOCKET", &munge_socket)
            .env("JOBWATT_HISTORY_FILE", tree.path("history.db"))
            .args(["cluster", "--slurm.interval=1s", "--history.interval=1s"])
            .args(["--targets.exclude=ghost*,sleepy*", "--targets.port"])
            .arg(node.address.rsplit(':').next().unwrap()),
    );
    let servers = [
        ("JOBWATT_SERVER", role.address.clone()),
        ("JOBWATT_EXPORTER", node.address.clone()),
        ("JOBWATT_MUNGE_SOCKET", munge_socket.display().to_string()),
        ("JOBWATT_MAIL_SPOOL", spool.display().to_string()),
    ];
    let lines = servers
        .iter()
        .map(|(name, value)| format!("{name}={value}\n"));
    fs::write(&settings, String::from_iter(lines)).unwrap();

    let submit = |flags: &[&str]| -> u64 {
        let mut sbatch = lab.client("sbatch");
        sbatch.envs(servers.clone());
        sbatch.args(["--parsable", "--partition=shared", "--mail-type=END,FAIL"]);
        sbatch.arg(format!(
            "--wrap=head -c 20M /dev/zero | sha1sum; sleep 2; {PROGRAM} job"
        ));
        succeed(sbatch.args(flags)).trim().parse().unwrap()
    };
    let state_of = |job: u64| {
        let flags = ["--noheader", "--states=all", "--format=%T", "--jobs"];
        succeed(lab.client("squeue").args(flags).arg(job.to_string()))
    };
    let output_of =
        |job| fs::read_to_string(lab.work_folder().join(format!("slurm-{job}.out"))).unwrap();

    let plain = submit(&[]);
    let hostile = submit(&["--job-name", NAME, "--mail-user=-Xfoo"]);
    let array = submit(&["--array=1-3"]);
    let never_run = submit(&["--hold"]);
    lab.run("scancel", &[&never_run.to_string()]);
    let mails = kept_mails(&sent, 4);
    let records = records(&tree.path("state"));
    let [of_plain, of_hostile, of_array] = [
        format!("Slurm Job_id={plain} "),
        format!("Slurm Job_id={hostile} "),
        format!("Slurm Array Summary Job_id={array}_* "),
    ]
    .map(|start| mail_about(&mails, &start));
    for (mail, ids, count) in [
        (of_plain, plain..=plain, 1),
        (of_hostile, hostile..=hostile, 1),
        (of_array, array..=u64::MAX, 3),
    ] {
        let of_jobs = records.iter().filter(|record| {
            record["kind"] == "job" && ids.contains(&record["job_id"].as_u64().unwrap())
        });
        let recorded = Vec::from_iter(of_jobs.map(|it| record_microjoules(it) as f64 / 1e6));
        assert!(
            recorded.len() == count && recorded.iter().all(|&joules| joules > 1.0),
            "{recorded:?}"
        );
        let mailed = value(mail, "Energy").split(['(', 'J']).nth(1).unwrap();
        let mailed = mailed.trim().replace(',', "").parse().unwrap();
        // The mail has whole joules.
        assert_near(mailed, recorded.iter().sum(), 0.501);
        assert_eq!(
            [value(mail, "State"), &mail.recipient],
            ["COMPLETED", "root"]
        );
        assert!(mail.subject.contains("COMPLETED") && !mail.body.contains("INCOMPLETE"));
    }
    assert!(
        of_hostile.subject.contains(&NAME.replace('\n', "\\n")),
        "{of_hostile:?}"
    );
    assert!(
        of_hostile.body.contains("plain addresses: -Xfoo\n") && !of_hostile.body.contains("\nBcc")
    );
    assert_eq!(
        mail_about(&mails, &format!("Slurm Job_id={never_run} ")).body,
        ""
    );
    assert_eq!(state_of(plain), "COMPLETED\n");
    assert!(
        output_of(plain).contains(&format!("{plain}, so far")),
        "{}",
        output_of(plain)
    );

    // This mail waits in vain for the node, until the worker is stopped as slurmctld's unit would.
    assert!(node.stop().success());
    wait_for("the worker's end", || {
        worker_of(&spool).is_none().then_some(())
    });
    let unmeasured = submit(&[]);
    kill_process(wait_for("a worker", || worker_of(&spool)), Signal::TERM).unwrap();
    kept_mails(&sent, 5);

    assert!(role.stop().success());
    let unanswered = submit(&[]);
    let mails = kept_mails(&sent, 6);
    for job in [unmeasured, unanswered] {
        let mail = mail_about(&mails, &format!("Slurm Job_id={job} "));
        assert!(mail.body.starts_with(NO_FIGURES), "{mail:?}");
        lab.until_no_job_is("completing");
        assert_eq!(state_of(job), "COMPLETED\n");
        assert!(
            output_of(job).contains("jobwatt has no figures"),
            "{}",
            output_of(job)
        );
    }
    assert_eq!(
        lab.run("sinfo", &["--noheader", "--partition=main", "--format=%T"]),
        "idle\n"
    );
}
