//! Which job a mail is about, and how long it waits for the figures.

use std::fs;
use std::os::unix::fs::DirBuilderExt;

use rustix::process::Signal;
use serde_json::json;

use super::site::{JOULES, MailSite, NO_FIGURES, SUBJECT, changed, final_answer};
use crate::support::command_output::CommandOutput;
use crate::support::{project_file, wait_for};

const ARRAY: [(&str, &str); 2] = [("SLURM_ARRAY_JOB_ID", "5"), ("SLURM_ARRAY_TASK_ID", "2")];
const ARRAY_SUBJECT: &str = "Slurm Array Summary Job_id=5_* (7) Name=test Ended";

fn not_final() -> serde_json::Value {
    changed(final_answer(), "final", json!(false))
}

fn of_an_old_poll() -> serde_json::Value {
    changed(final_answer(), "polled_time", json!(1e9))
}

#[test]
fn a_mail_waits_for_final_figures_from_a_later_poll() {
    let site = MailSite::new();
    site.refuse_with(404);
    site.send(SUBJECT, &[("SLURM_JOB_STATE", "TIMEOUT")]);
    site.until_asked();
    for early in [of_an_old_poll(), not_final()] {
        site.answer_with(changed(early, "name", json!("too-early")));
        site.until_asked();
    }
    site.answer_with(final_answer());
    let mail = site.only_mail();
    assert_eq!(
        [&mail.subject, &mail.recipient],
        [SUBJECT, "user1@example.org"]
    );
    for phrase in [JOULES, " TIMEOUT\n", "jobwatt's history", "jobwatt job 7\n"] {
        assert!(mail.body.contains(phrase), "{}", mail.body);
    }
    assert!(mail.body.starts_with("Job ") && !mail.body.contains("too-early"));
    assert_eq!(mail.variables["LC_ALL"], "C.UTF-8");
    assert_eq!(site.log(), "");
}

#[test]
fn a_mail_asks_for_its_own_jobs_of_its_own_user() {
    let forged = "Slurm Array Task Job_id=5_2 (7) Name=Slurm Array Summary Ended";
    for (subject, variables, query, id_to_type) in [
        (SUBJECT, &[][..], "id=7&raw=true", "7"),
        (
            SUBJECT,
            &[("SLURM_JOB_MAIL_TYPE", "Failed")],
            "id=7&raw=true",
            "7",
        ),
        (SUBJECT, &[("SLURM_HET_JOB_ID", "7")], "id=7", "7"),
        (ARRAY_SUBJECT, &ARRAY, "id=5_*", "5"),
        (forged, &ARRAY, "id=7&raw=true", "5_2"),
    ] {
        let site = MailSite::new();
        site.send(subject, variables);
        assert!(
            site.only_mail()
                .body
                .ends_with(&format!("jobwatt job {id_to_type}\n"))
        );
        assert_eq!(
            site.questions(),
            [format!("/api/v1/job?{query}&owner=user1")]
        );
    }
}

#[test]
fn mails_that_are_not_about_an_ended_run_go_out_while_another_waits() {
    let site = MailSite::new();
    site.refuse_with(404);
    site.send(
        SUBJECT,
        &[("SLURM_JOB_ID", "8"), ("SLURM_JOB_COMMENT", "of job 8")],
    );
    let others = [
        ("SLURM_JOB_MAIL_TYPE", "Began"),
        ("SLURM_JOB_MAIL_TYPE", "Requeued"),
        ("SLURM_JOB_MAIL_TYPE", "Reached time limit"),
        ("SLURM_JOB_NODELIST", "(null)"),
        ("SLURM_JOB_USER", ""),
    ];
    others.iter().for_each(|&it| site.send("other", &[it]));
    for mail in site.mails_so_far(others.len()) {
        assert_eq!([&mail.subject, &mail.body], ["other", ""]);
        assert_eq!(mail.variables["SLURM_JOB_ID"], "7");
        assert!(!mail.variables.contains_key("SLURM_JOB_COMMENT"));
    }
    assert!(site.questions().iter().all(|it| it.contains("id=8&")));
}

#[test]
fn at_the_deadline_a_mail_has_incomplete_figures_or_none() {
    let unreported = changed(not_final(), "nodes", json!([]));
    for (answer, start) in [
        (Some(not_final()), "INCOMPLETE: "),
        (Some(of_an_old_poll()), NO_FIGURES),
        (Some(unreported), NO_FIGURES),
        (None, NO_FIGURES),
    ] {
        let site = MailSite::new();
        site.set("JOBWATT_MAIL_WAIT=100ms");
        answer.map_or_else(|| site.refuse_with(404), |it| site.answer_with(it));
        site.send(SUBJECT, &[]);
        let body = site.only_mail().body;
        assert!(body.starts_with(start), "{body}");
        assert_eq!(body.contains(JOULES), start != NO_FIGURES, "{body}");
    }
}

#[test]
fn a_worker_that_is_told_to_stop_sends_what_it_has() {
    let site = MailSite::new();
    site.answer_with(not_final());
    CommandOutput::of(&mut site.jobwatt(&["mail", "--", SUBJECT, "user1"])).assert(0, &[]);
    site.until_asked();
    site.end_worker(Signal::TERM);
    assert!(site.only_mail().body.starts_with("INCOMPLETE: "));
}

#[test]
fn a_killed_worker_s_mails_go_out_with_the_next_mail() {
    let site = MailSite::new();
    site.refuse_with(404);
    site.send(SUBJECT, &[]);
    site.end_worker(Signal::KILL);
    site.answer_with(final_answer());
    site.send(SUBJECT, &[]);
    assert!(site.all_mails(2).iter().all(|it| it.body.contains(JOULES)));
}

#[test]
fn mails_that_come_at_once_are_each_sent_once() {
    let site = MailSite::new();
    let subject = |sender, number| format!("{sender}.{number}");
    std::thread::scope(|scope| {
        for sender in 0..4 {
            let site = &site;
            let began = [("SLURM_JOB_MAIL_TYPE", "Began")];
            scope.spawn(move || (0..10).for_each(|it| site.send(&subject(sender, it), &began)));
        }
    });
    let sent = site.all_mails(40).into_iter().map(|mail| mail.subject);
    assert!(sent.eq((0..40).map(|it| subject(it / 10, it % 10))));
}

/// Fills the spool with copies of the stored sample, each about another job, and starts a worker
/// with one more mail.
pub fn spool_many(site: &MailSite, count: usize) {
    let mut folder = fs::DirBuilder::new();
    folder.mode(0o700).create(site.path("spool")).unwrap();
    let sample = fs::read_to_string(project_file("tests/fixtures/formats/mail-v1.json")).unwrap();
    let mut mail: serde_json::Value = serde_json::from_str(&sample).unwrap();
    mail["time"] = json!(jobwatt::internals::clock::now().wall.seconds());
    for id in 0..count {
        mail["variables"]["SLURM_JOB_ID"] = json!(id.to_string());
        fs::write(site.path(&format!("spool/{id:05}.json")), mail.to_string()).unwrap();
    }
    site.send("last", &[("SLURM_JOB_MAIL_TYPE", "Began")]);
}

#[test]
fn one_answer_from_an_old_poll_stands_for_all_later_mails() {
    let site = MailSite::new();
    site.answer_with(of_an_old_poll());
    spool_many(&site, 60);
    site.until_asked();
    site.end_worker(Signal::TERM);
    let mails = site.all_mails(61);
    assert_eq!(
        mails
            .iter()
            .filter(|it| it.body.starts_with(NO_FIGURES))
            .count(),
        60
    );
    // Each round asks once, and twenty rounds take most of a minute.
    assert!(site.questions().len() < 20, "{:?}", site.questions());
}

#[test]
fn mails_take_turns_while_the_history_has_none_of_their_jobs() {
    let site = MailSite::new();
    site.refuse_with(404);
    spool_many(&site, 30);
    let mut asked = wait_for("two rounds", || site.questions().get(..30).map(Vec::from));
    asked.sort();
    asked.dedup();
    assert_eq!(asked.len(), 30);
    site.answer_with(final_answer());
    let mails = site.all_mails(31);
    assert_eq!(
        mails.iter().filter(|it| it.body.contains(JOULES)).count(),
        30
    );
}

#[test]
fn summary_prints_the_text_of_the_mail() {
    let site = MailSite::new();
    site.send(SUBJECT, &[]);
    let body = site.only_mail().body;
    site.answer_with(of_an_old_poll());
    let printed = std::thread::scope(|scope| {
        let summary = scope.spawn(|| CommandOutput::of(&mut site.jobwatt(&["summary"])));
        wait_for("a question", || (site.questions().len() > 1).then_some(()));
        site.answer_with(final_answer());
        summary.join().unwrap()
    });
    assert_eq!((printed.code, printed.stdout), (0, body));

    let of_array = ["summary", "--mail.subject", ARRAY_SUBJECT];
    CommandOutput::of(site.jobwatt(&of_array).envs(ARRAY)).assert(0, &[JOULES]);
    assert!(
        site.questions()
            .pop()
            .unwrap()
            .ends_with("?id=5_*&owner=user1")
    );
    site.answer_with(of_an_old_poll());
    CommandOutput::of(&mut site.jobwatt(&["summary", "9"])).assert(0, &[JOULES]);
    assert!(site.questions().pop().unwrap().ends_with("?id=9"));
    site.answer_with(not_final());
    let impatient = ["summary", "--mail.wait=0s"];
    CommandOutput::of(&mut site.jobwatt(&impatient)).assert(0, &["INCOMPLETE: ", JOULES]);
}

#[test]
fn summary_succeeds_and_prints_nothing_if_it_has_no_figures() {
    let site = MailSite::new();
    for (status, argument, kind, cause) in [
        (404, "--mail.wait=0s", "Ended", "no figures for job 7"),
        (401, "7", "Ended", "the stand-in refuses"),
        (404, "--mail.wait=1h", "Began", "give its id"),
        (404, "seven", "Ended", "give one job's id"),
        (
            404,
            "--mail.settings=missing",
            "Ended",
            "cannot read the settings",
        ),
    ] {
        site.refuse_with(status);
        let mut summary = site.jobwatt(&["summary", argument]);
        let output = CommandOutput::of(summary.env("SLURM_JOB_MAIL_TYPE", kind));
        assert_eq!((output.code, &*output.stdout), (0, ""));
        assert!(output.stderr.contains(cause), "{}", output.stderr);
    }
}
