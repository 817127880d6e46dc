//! No mail is lost, whatever is down or wrong.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::process::Signal;

use super::site::{JOULES, MailSite, NO_FIGURES, SUBJECT, keeping_mailer, write_script};
use super::waiting::spool_many;
use crate::support::command_output::CommandOutput;
use crate::support::wait_for;

/// How to spoil a site, and the cause that is then reported.
type SpoiledSite<'a> = (&'a dyn Fn(&MailSite), &'a str);

#[test]
fn without_an_answer_the_plain_mail_does_not_wait() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let hanging = format!(
        "JOBWATT_SERVER={}\nJOBWATT_QUERY_TIMEOUT=1s",
        silent.local_addr().unwrap()
    );
    let cases: [SpoiledSite; 5] = [
        (&|site| site.set(&hanging), "cannot ask the cluster role"),
        (&|site| site.refuse_with(401), "the stand-in refuses"),
        (&|site| site.refuse_with(422), "the stand-in refuses"),
        (&|site| site.refuse_with(200), "makes no sense"),
        (
            &|site| fs::remove_file(site.path("bin/munge")).unwrap(),
            "cannot run munge",
        ),
    ];
    for (spoil, cause) in cases {
        let site = MailSite::new();
        spoil(&site);
        site.send(SUBJECT, &[]);
        let mail = site.only_mail();
        assert!(mail.subject == SUBJECT && mail.body.starts_with(NO_FIGURES));
        assert!(
            site.log().contains(cause) || site.log().contains("munge does not end"),
            "{}",
            site.log()
        );
    }
}

#[test]
fn one_failure_of_the_cluster_role_frees_every_mail_but_a_refused_job_does_not() {
    for (status, questions) in [(503, 1), (422, 10)] {
        let site = MailSite::new();
        site.refuse_with(status);
        spool_many(&site, 10);
        site.all_mails(11);
        assert_eq!(site.questions().len(), questions);
    }
}

#[test]
fn the_script_sends_the_plain_mail_if_jobwatt_cannot_spool_it() {
    let open_spool = |site: &MailSite| {
        fs::create_dir(site.path("spool")).unwrap();
        fs::set_permissions(site.path("spool"), PermissionsExt::from_mode(0o755)).unwrap();
    };
    let linked_spool = |site: &MailSite| {
        fs::set_permissions(site.path("bin"), PermissionsExt::from_mode(0o700)).unwrap();
        symlink("bin", site.path("spool")).unwrap();
    };
    // With this limit a write fails, as it does on a full disk.
    let no_space = |site: &MailSite| {
        fs::rename(site.path("bin/jobwatt"), site.path("bin/real")).unwrap();
        let lines = "trap '' XFSZ; ulimit -f 0; exec real \"$@\"";
        write_script(&site.path("bin/jobwatt"), lines);
    };
    let cases: [SpoiledSite; 8] = [
        (
            &|site| fs::remove_file(site.path("bin/jobwatt")).unwrap(),
            "jobwatt",
        ),
        (
            &|site| fs::remove_file(site.path("mail.env")).unwrap(),
            "cannot read the settings",
        ),
        (
            &|site| site.set("JOBWATT_MAIL_WAIT=soon\n: >ran"),
            "JOBWATT_MAIL_WAIT",
        ),
        (
            &|site| site.set("JOBWATT_SERVER=ftp://127.0.0.1"),
            "--server is wrong",
        ),
        (
            &|site| site.set("JOBWATT_MAIL_SPOOL=no/folder"),
            "cannot use the spool",
        ),
        (&open_spool, "can enter it"),
        (&linked_spool, "cannot use the spool"),
        (&no_space, "cannot write to the spool"),
    ];
    for (spoil, cause) in cases {
        let site = MailSite::new();
        spoil(&site);
        let output = CommandOutput::of(&mut site.script(SUBJECT, "user2,user3@example.org"));
        let has_said = |phrase| output.stderr.contains(phrase);
        assert!(
            output.code == 1 && has_said(cause) && has_said("plain mail was sent"),
            "{output:?}"
        );
        let mail = site.mails_so_far(1).remove(0);
        assert_eq!(
            [mail.subject, mail.recipient, mail.body],
            [SUBJECT, "user2,user3@example.org", ""]
        );
        assert!(!site.path("ran").exists() && site.questions().is_empty());
    }
}

#[test]
fn a_site_s_own_mailer_is_used_with_and_without_jobwatt() {
    let site = MailSite::new();
    fs::rename(site.path("bin/mail"), site.path("own mailer")).unwrap();
    site.set(&format!(
        "JOBWATT_MAIL_PROGRAM={:?}",
        site.path("own mailer")
    ));
    site.send(SUBJECT, &[]);
    assert!(site.only_mail().body.contains(JOULES));
    fs::remove_file(site.path("bin/jobwatt")).unwrap();
    CommandOutput::of(&mut site.script(SUBJECT, "user1")).assert(1, &[]);
    site.all_mails(2);
}

/// Makes the mailer run `trouble` for the subject `troubled`, until the file `mended` exists.
fn trouble_mailer(site: &MailSite, trouble: &str) {
    let keep = keeping_mailer(&site.path("mails"));
    let lines = format!("if [ \"$2\" = troubled ] && [ ! -e mended ]; then {trouble}; fi\n{keep}");
    write_script(&site.path("bin/mail"), &lines);
}

fn until_logged(site: &MailSite, phrase: &str) {
    wait_for(phrase, || site.log().contains(phrase).then_some(()));
}

#[test]
fn a_mailer_that_fails_or_hangs_is_tried_again() {
    for (trouble, settings, cause) in [
        ("echo no relay; exit 75", "", "75: \"no relay\""),
        (
            "sleep 600",
            "JOBWATT_MAIL_TIMEOUT=3s",
            "within --mail.timeout",
        ),
    ] {
        let site = MailSite::new();
        site.set(settings);
        trouble_mailer(&site, trouble);
        site.send("troubled", &[]);
        until_logged(&site, cause);
        fs::write(site.path("mended"), "").unwrap();
        assert!(site.only_mail().body.contains(JOULES));
    }
}

#[test]
fn a_mailer_that_hangs_holds_up_no_other_mail() {
    let site = MailSite::new();
    site.set("JOBWATT_MAIL_TIMEOUT=5m");
    trouble_mailer(
        &site,
        ": >hangs; while [ -e hangs ] && [ ! -e mended ]; do sleep 0.1; done",
    );
    site.send("troubled", &[]);
    wait_for("the mailer", || site.path("hangs").exists().then_some(()));
    site.send(SUBJECT, &[]);
    assert_eq!(site.mails_so_far(1)[0].subject, SUBJECT);
    fs::write(site.path("mended"), "").unwrap();
    site.all_mails(2);
}

#[test]
fn a_mail_that_cannot_be_sent_or_read_is_kept() {
    let site = MailSite::new();
    site.set("JOBWATT_MAIL_RETRY_TIME=0s");
    trouble_mailer(&site, "exit 1");
    site.send("troubled", &[]);
    site.all_mails(0);
    assert!(site.log().contains("gave up"), "{}", site.log());
    let unsent = site.spooled("unsent").remove(0);
    let later_version = fs::read_to_string(&unsent)
        .unwrap()
        .replace("\"version\":1", "\"version\":2");
    fs::write(site.path("spool/1.json"), later_version).unwrap();
    fs::write(site.path("spool/2.json"), "{").unwrap();
    fs::write(site.path("mended"), "").unwrap();
    fs::rename(&unsent, unsent.with_extension("")).unwrap();
    site.send(SUBJECT, &[]);
    assert_eq!(site.all_mails(2)[1].subject, "troubled");
    assert_eq!(site.spooled("unsent").len(), 2);
}

#[test]
fn a_mail_that_fails_as_the_worker_stops_stays_in_the_spool() {
    let site = MailSite::new();
    trouble_mailer(&site, "exit 1");
    site.send("troubled", &[]);
    until_logged(&site, "cannot send");
    site.end_worker(Signal::TERM);
    assert_eq!(site.spooled("json").len(), 1);
}
