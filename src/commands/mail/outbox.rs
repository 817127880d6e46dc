//! Runs the site's mailer for the mails that are ready, several at once, and again if it fails.

use std::collections::VecDeque;
use std::env;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

use super::notice::SlurmNotice;
use super::spool::MailSpool;
use crate::model::text::excerpt;

const MOST_MAILERS: usize = 8;
/// A mailer may send a mail and still fail, so the pauses grow fast, to keep the copies few.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_GROWTH: u32 = 4;

pub struct MailerSettings {
    pub program: PathBuf,
    /// For one run of the mailer.
    pub timeout: Duration,
    /// For all tries of one mail.
    pub retry_time: Duration,
}

struct ReadyMail {
    name: String,
    notice: SlurmNotice,
    body: String,
    first_failure: Option<Instant>,
    pause: Duration,
}

struct RunningMailer {
    child: Child,
    output: File,
    deadline: Instant,
    /// Whether it was started after the worker was told to stop.
    is_last_try: bool,
}

pub struct MailOutbox<'a> {
    spool: &'a MailSpool,
    settings: &'a MailerSettings,
    untried: VecDeque<ReadyMail>,
    /// Each with the time of its next try.
    failed: Vec<(Instant, ReadyMail)>,
    running: Vec<(RunningMailer, ReadyMail)>,
}

impl<'a> MailOutbox<'a> {
    pub fn new(spool: &'a MailSpool, settings: &'a MailerSettings) -> Self {
        Self {
            spool,
            settings,
            untried: VecDeque::new(),
            failed: Vec::new(),
            running: Vec::new(),
        }
    }

    pub fn add(&mut self, name: String, notice: SlurmNotice, about_job: &str) {
        self.untried.push_back(ReadyMail {
            name,
            body: notice.body(about_job),
            notice,
            first_failure: None,
            pause: FIRST_PAUSE,
        });
    }

    pub fn is_sending(&self) -> bool {
        !self.running.is_empty() || !self.untried.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.is_sending() && self.failed.is_empty()
    }

    /// Collects the mailers that have ended and starts others, without waiting for any. If the
    /// worker `is_stopping`, each mail gets one more try, and stays in the spool if that fails.
    pub fn advance(&mut self, is_stopping: bool) {
        for (mut mailer, mail) in std::mem::take(&mut self.running) {
            match mailer.outcome() {
                None => self.running.push((mailer, mail)),
                Some(Ok(())) => self.spool.remove(&mail.name),
                Some(Err(why)) => self.note_failure(mail, &why, mailer.is_last_try),
            }
        }
        while self.running.len() < MOST_MAILERS
            && let Some(mail) = self.next_mail(is_stopping)
        {
            match RunningMailer::start(self.settings, &mail, is_stopping) {
                Ok(mailer) => self.running.push((mailer, mail)),
                Err(error) => {
                    self.note_failure(mail, &format!("cannot be run: {error}"), is_stopping)
                }
            }
        }
    }

    fn next_mail(&mut self, is_stopping: bool) -> Option<ReadyMail> {
        self.untried.pop_front().or_else(|| {
            // Mails at which the mailer hangs must leave room for the others.
            let has_room = self.running.len() < MOST_MAILERS / 2;
            let now = Instant::now();
            let is_due = |(due, _): &(Instant, _)| is_stopping || has_room && *due <= now;
            let index = self.failed.iter().position(is_due)?;
            Some(self.failed.swap_remove(index).1)
        })
    }

    fn note_failure(&mut self, mut mail: ReadyMail, why: &str, is_last_try: bool) {
        let (now, program) = (Instant::now(), &self.settings.program);
        self.spool.log(format_args!(
            "cannot send {} to {}: {program:?} {why}. Check --mail.program",
            mail.name, mail.notice.recipient
        ));
        let end = *mail.first_failure.get_or_insert(now) + self.settings.retry_time;
        if is_last_try {
            return;
        }
        if now >= end {
            return self.spool.set_aside(&mail.name, "the mailer keeps failing");
        }
        let due = end.min(now + mail.pause);
        mail.pause *= PAUSE_GROWTH;
        self.failed.push((due, mail));
    }
}

impl RunningMailer {
    fn start(settings: &MailerSettings, mail: &ReadyMail, is_last_try: bool) -> io::Result<Self> {
        // Unlike a pipe, a file in memory never blocks either side, and it needs no space on a disk.
        let in_memory = || memfd_create("mail", MemfdFlags::CLOEXEC).map(File::from);
        let (mut body, output) = (in_memory()?, in_memory()?);
        body.write_all(mail.body.as_bytes())?;
        body.rewind()?;
        let child = Command::new(&settings.program)
            .args(["-s", &mail.notice.subject, &mail.notice.recipient])
            // The worker's own variables describe the job whose mail started it.
            .env_clear()
            .envs(&mail.notice.variables.0)
            .envs(env::var_os("PATH").map(|path| ("PATH", path)))
            .env("LC_ALL", "C.UTF-8")
            .stdin(body)
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .process_group(0)
            .spawn()?;
        Ok(Self {
            child,
            output,
            deadline: Instant::now() + settings.timeout,
            is_last_try,
        })
    }

    /// `None` while it runs. An error completes the sentence "the mailer ...".
    fn outcome(&mut self) -> Option<Result<(), String>> {
        match self.child.try_wait() {
            Ok(Some(status)) if status.success() => Some(Ok(())),
            Ok(Some(_)) if Instant::now() >= self.deadline => {
                Some(Err("did not succeed within --mail.timeout".into()))
            }
            Ok(Some(status)) => Some(Err(format!("ended with {status}: {:?}", self.said()))),
            Ok(None) => {
                if Instant::now() >= self.deadline {
                    _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
                }
                None
            }
            Err(error) => Some(Err(format!("cannot be waited for: {error}"))),
        }
    }

    fn said(&self) -> String {
        let (mut output, mut start) = (&self.output, Vec::new());
        _ = (output.rewind()).and_then(|()| output.take(1_024).read_to_end(&mut start));
        excerpt(&start)
    }
}
