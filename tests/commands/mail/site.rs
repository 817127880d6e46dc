//! A controller's machine for the shipped `MailProg`: its settings, its spool, and stand-ins for the
//! mailer, for `munge` and for the cluster role.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::command_output::CommandOutput;
use crate::support::exporter::PROGRAM;
use crate::support::made_history::{MadeHistory, at};
use crate::support::{mock_server, project_file, wait_for};

pub const SUBJECT: &str =
    "Slurm Job_id=7 Name=test Ended, Run time 00:01:40, COMPLETED, ExitCode 0";
pub const JOULES: &str = "(20,000 J)";
pub const NO_FIGURES: &str = "There were no figures for this job";

/// The shell writes the script, because a file that this process has open for writing cannot be
/// executed by a child that another test is starting.
pub fn write_script(path: &Path, lines: &str) {
    let mut shell = Command::new("/bin/sh");
    shell.args([
        "-c",
        r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod 755 "$0""#,
    ]);
    assert!(shell.arg(path).arg(lines).status().unwrap().success());
}

/// The lines of a mailer that keeps each mail in `folder`, for [`kept_mails`].
pub fn keeping_mailer(folder: &Path) -> String {
    fs::create_dir_all(folder).unwrap();
    format!(
        r#"cd {} && mail=$(mktemp -d new.XXXXXXXX) || exit
printf '%s\0' "$@" >"$mail/arguments"; env -0 >"$mail/variables"; cat >"$mail/body"
mv "$mail" "sent${{mail#new}}""#,
        folder.display()
    )
}

#[derive(Debug)]
pub struct KeptMail {
    pub subject: String,
    pub recipient: String,
    pub body: String,
    pub variables: BTreeMap<String, String>,
}

/// Waits for `count` mails, and returns them in the order of their subjects.
#[track_caller]
pub fn kept_mails(folder: &Path, count: usize) -> Vec<KeptMail> {
    let paths = wait_for("mails", || {
        let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
        let sent = Vec::from_iter(paths.filter(|path| path.file_stem().unwrap() == "sent"));
        (sent.len() >= count).then_some(sent)
    });
    let mut mails = Vec::from_iter(paths.iter().map(|path| {
        let read = |name| fs::read_to_string(path.join(name)).unwrap();
        let (arguments, variables) = (read("arguments"), read("variables"));
        let ["-s", subject, recipient] = Vec::from_iter(arguments.split_terminator('\0'))[..]
        else {
            panic!("the mailer got {arguments:?}");
        };
        let variables = variables.split('\0').filter_map(|it| it.split_once('='));
        KeptMail {
            subject: subject.into(),
            recipient: recipient.into(),
            body: read("body"),
            variables: (variables.map(|(name, value)| (name.into(), value.into()))).collect(),
        }
    }));
    mails.sort_by(|one, other| one.subject.cmp(&other.subject));
    assert_eq!(mails.len(), count, "{mails:#?}");
    mails
}

/// Returns the id of the spool's worker, if it has one.
pub fn worker_of(spool: &Path) -> Option<Pid> {
    let id = fs::read_to_string(spool.join("worker.pid")).ok()?;
    Pid::from_raw(id.trim().parse().ok()?)
}

/// The final answer about job 7, from a history that has polled Slurm after every mail.
pub fn final_answer() -> Value {
    static ANSWER: LazyLock<Value> = LazyLock::new(|| {
        let (mut history, start) = (MadeHistory::new(None), at("2026-11-02T06:00"));
        history.add_job(7, "physics", "n1", start..start + 100, 200);
        history.run("job 7 --json").json(0)
    });
    changed(ANSWER.clone(), "polled_time", json!(1e11))
}

pub fn changed(mut answer: Value, field: &str, value: Value) -> Value {
    answer[field] = value;
    answer
}

pub struct MailSite {
    folder: TempDir,
    server: String,
    answer: Arc<Mutex<(u16, Value)>>,
    questions: Arc<Mutex<Vec<String>>>,
}

impl MailSite {
    pub fn new() -> Self {
        let answer = Arc::new(Mutex::new((200, final_answer())));
        let questions = Arc::new(Mutex::new(Vec::new()));
        let (to_give, asked) = (answer.clone(), questions.clone());
        let server = mock_server::http(move |request| {
            assert_eq!(request.header("authorization"), Some("Munge MUNGE:abc:"));
            let (status, body) = to_give.lock().unwrap().clone();
            asked.lock().unwrap().push(request.path);
            (status, body.to_string().into())
        });
        let site = Self {
            folder: TempDir::new().unwrap(),
            server,
            answer,
            questions,
        };
        fs::create_dir(site.path("bin")).unwrap();
        symlink(PROGRAM, site.path("bin/jobwatt")).unwrap();
        write_script(&site.path("bin/munge"), "echo MUNGE:abc:");
        write_script(&site.path("bin/mail"), &keeping_mailer(&site.path("mails")));
        site.set("");
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces the settings. Unless `lines` say otherwise, no mail's wait ends during a test.
    pub fn set(&self, lines: &str) {
        let (server, spool) = (&self.server, self.path("spool"));
        let text = format!(
            "JOBWATT_SERVER={server}\nJOBWATT_MAIL_SPOOL={}\nJOBWATT_MAIL_WAIT=1h\nJOBWATT_QUERY_TIMEOUT=1h\n{lines}\n",
            spool.display()
        );
        fs::write(self.path("mail.env"), text).unwrap();
    }

    pub fn answer_with(&self, job: Value) {
        *self.answer.lock().unwrap() = (200, job);
    }

    pub fn refuse_with(&self, status: u16) {
        *self.answer.lock().unwrap() = (status, json!({"error": "the stand-in refuses"}));
    }

    pub fn questions(&self) -> Vec<String> {
        self.questions.lock().unwrap().clone()
    }

    /// Waits for one more question, which has then got the present answer.
    pub fn until_asked(&self) {
        let before = self.questions().len();
        wait_for("a question", || {
            (self.questions().len() > before).then_some(())
        });
    }

    /// A command with the variables that Slurm gives `MailProg` at the end of job 7.
    fn as_slurm(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        (command.env_clear().stdin(Stdio::null()))
            .current_dir(self.folder.path())
            .env("JOBWATT_MAIL_SETTINGS", self.path("mail.env"))
            .env("SLURM_JOB_ID", "7")
            .env("SLURM_JOB_USER", "user1")
            .env("SLURM_JOB_NODELIST", "n1")
            .env("SLURM_JOB_RESTART_COUNT", "0")
            .env("SLURM_JOB_STATE", "COMPLETED")
            .env("SLURM_JOB_MAIL_TYPE", "Ended");
        command
    }

    fn programs(&self) -> String {
        // The stand-ins need these, and an installed jobwatt or mailer must not be found.
        for tool in "cat env mktemp mv printenv sed sleep tail timeout tr".split(' ') {
            let mut places = ["/usr/bin", "/bin"]
                .iter()
                .map(|it| Path::new(it).join(tool));
            _ = symlink(
                places.find(|it| it.exists()).unwrap(),
                self.path("bin").join(tool),
            );
        }
        self.path("bin").display().to_string()
    }

    pub fn script(&self, subject: impl AsRef<OsStr>, recipient: impl AsRef<OsStr>) -> Command {
        let mut script = self.as_slurm(project_file("packaging/slurm/mail"));
        script.env("JOBWATT_MAIL_PATH", self.programs());
        script.arg("-s").arg(subject).arg(recipient);
        script
    }

    /// Runs jobwatt as a bash script of slurmctld's does, with SIGTERM blocked.
    pub fn jobwatt(&self, arguments: &[&str]) -> Command {
        let mut command = self.as_slurm("/usr/bin/env");
        command.args(["--block-signal=TERM", PROGRAM]);
        command.env("PATH", self.programs()).args(arguments);
        command
    }

    /// Runs the script, which must spool the mail and close its output.
    #[track_caller]
    pub fn send(&self, subject: &str, variables: &[(&str, &str)]) {
        let mut script = self.script(subject, "user1@example.org");
        CommandOutput::of(script.envs(variables.iter().copied())).assert(0, &[]);
    }

    pub fn spooled(&self, ending: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path("spool")).into_iter().flatten();
        let paths = entries.map(|it| it.unwrap().path());
        Vec::from_iter(paths.filter(|path| path.extension().unwrap() == ending))
    }

    /// Waits until the spool is empty, and asserts that exactly `count` mails have been sent.
    #[track_caller]
    pub fn all_mails(&self, count: usize) -> Vec<KeptMail> {
        wait_for("an empty spool", || {
            self.spooled("json").is_empty().then_some(())
        });
        self.until_no_worker();
        self.mails_so_far(count)
    }

    #[track_caller]
    pub fn mails_so_far(&self, count: usize) -> Vec<KeptMail> {
        kept_mails(&self.path("mails"), count)
    }

    #[track_caller]
    pub fn only_mail(&self) -> KeptMail {
        self.all_mails(1).remove(0)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("spool/worker.log")).unwrap_or_default()
    }

    /// Sends the worker a signal, and waits for its end.
    pub fn end_worker(&self, signal: Signal) {
        let worker = wait_for("a worker", || worker_of(&self.path("spool")));
        kill_process(worker, signal).unwrap();
        self.until_no_worker();
        _ = fs::remove_file(self.path("spool/worker.pid"));
    }

    fn until_no_worker(&self) {
        wait_for("the worker's end", || {
            match fs::File::open(self.path("spool")) {
                Ok(spool) => spool.try_lock().ok().map(|()| spool.unlock().unwrap()),
                Err(_) => Some(()),
            }
        });
    }
}

impl Drop for MailSite {
    fn drop(&mut self) {
        if let Some(worker) = worker_of(&self.path("spool")) {
            _ = kill_process(worker, Signal::KILL);
        }
    }
}
