//! A job's name and recipient stay text, both through jobwatt and in the script's own plain mail.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use serde_json::json;

use super::site::{JOULES, KeptMail, MailSite, SUBJECT, changed, final_answer};
use crate::support::command_output::CommandOutput;

const NAMES: [&[u8]; 10] = [
    b"$(: >ran) `: >ran`; : >ran 'a' \"b\" * %s \\n",
    b"-Xran --help",
    b"<script>alert(1)</script>",
    b"a\r\nBcc: user2@example.org\n\nbody",
    b"=?utf-8?Q?=0ABcc:_user2?=",
    b"a\n~! : >ran\n.\nFrom user2\nSLURM_JOB_USER=user2",
    "\x1b[2J\x1b]0;title\x07\u{9b}31m\u{202e}\u{2028}".as_bytes(),
    b"=SUM(A1:A9),@cmd\t+1",
    b"caf\xe9 \xff",
    &[b'x'; 5_000],
];

const REFUSED: [&str; 19] = [
    "-Xran",
    "--help",
    "--",
    "user2,-Xran",
    "|: >ran",
    "/ran",
    "./ran",
    "a/ran",
    "+ran",
    "user2 -Xran",
    "user2\nBcc: user3",
    "user2\n",
    "user2;: >ran",
    "$(: >ran)",
    "<b>user2</b>",
    "=SUM(A1)",
    "\x1b[2J",
    "user2,,user3",
    "",
];

/// One site with jobwatt and one without, each with the script's exit code.
fn both_sites() -> [(MailSite, i32); 2] {
    let without = MailSite::new();
    fs::remove_file(without.path("bin/jobwatt")).unwrap();
    [(MailSite::new(), 0), (without, 1)]
}

#[track_caller]
fn assert_harmless(mail: &KeptMail) {
    let is_one_line = |text: &str| !text.contains(char::is_control);
    let is_text = |text: &str| is_one_line(text) && !text.contains(['\u{202e}', '\u{2028}']);
    assert!(
        is_text(&mail.subject) && !mail.subject.contains("=?"),
        "{mail:?}"
    );
    assert!(mail.subject.chars().count() <= 240, "{mail:?}");
    assert!(
        mail.variables.values().all(|it| is_one_line(it)),
        "{mail:?}"
    );
    assert_eq!(mail.variables["SLURM_JOB_USER"], "user1");
    for line in mail.body.split('\n').filter(|line| !line.is_empty()) {
        assert!(
            is_text(line) && line.starts_with(char::is_alphabetic),
            "{mail:?}"
        );
        assert!(
            !line.starts_with("Bcc") && !line.starts_with("From"),
            "{mail:?}"
        );
    }
}

#[test]
fn a_job_s_name_stays_text() {
    for (site, code) in both_sites() {
        for (index, name) in NAMES.into_iter().enumerate() {
            let text = String::from_utf8_lossy(name);
            site.answer_with(changed(final_answer(), "name", json!(text)));
            let start = format!("Slurm Job_id={index} Name=");
            let subject = [start.as_bytes(), name, b" Ended, COMPLETED"].concat();
            let mut script = site.script(OsStr::from_bytes(&subject), "user2");
            CommandOutput::of(script.env("SLURM_JOB_NAME", OsStr::from_bytes(name)))
                .assert(code, &[]);
            let mail = site.all_mails(index + 1).remove(index);
            assert_harmless(&mail);
            assert!(
                mail.subject.starts_with(&start) && mail.subject.ends_with(" Ended, COMPLETED")
            );
            assert_eq!(mail.recipient, "user2");
            assert_eq!(mail.body.contains(JOULES), code == 0);
            if index < 3 {
                assert_eq!(mail.subject.as_bytes(), subject);
                assert_eq!(mail.variables["SLURM_JOB_NAME"], text);
                assert_eq!(mail.body.contains(&*text), code == 0);
            }
        }
        assert!(!site.path("ran").exists());
    }
}

#[test]
fn a_refused_recipient_s_mail_goes_to_the_job_s_user() {
    let too_long = "u".repeat(901);
    for (site, code) in both_sites() {
        for recipient in REFUSED.into_iter().chain([&*too_long]) {
            CommandOutput::of(&mut site.script(SUBJECT, recipient)).assert(code, &[]);
        }
        for mail in site.all_mails(REFUSED.len() + 1) {
            assert_harmless(&mail);
            assert_eq!(mail.recipient, "user1");
            assert!(
                mail.body
                    .starts_with("This mail goes to the job's user, because")
            );
            assert_eq!(mail.body.contains(JOULES), code == 0);
        }
        assert!(!site.path("ran").exists());
    }
}

#[test]
fn plain_recipients_are_kept() {
    let list = "user2,first.last+slurm@sub-domain.example.org,_user3,1001";
    for (site, code) in both_sites() {
        CommandOutput::of(&mut site.script(SUBJECT, list)).assert(code, &[]);
        assert_eq!(site.only_mail().recipient, list);
    }
    let site = MailSite::new();
    CommandOutput::of(&mut site.script(SUBJECT, "user2, user3")).assert(0, &[]);
    assert_eq!(site.only_mail().recipient, "user2,user3");
}

#[test]
fn nothing_is_sent_without_a_plain_recipient_or_the_two_dashes() {
    let site = MailSite::new();
    let mut script = site.script(SUBJECT, "-Xran");
    CommandOutput::of(script.env("SLURM_JOB_USER", "-Xran")).assert(2, &["another --mail-user"]);
    CommandOutput::of(&mut site.jobwatt(&["mail", SUBJECT, "user1"])).assert(2, &["unexpected"]);
    site.all_mails(0);
}
