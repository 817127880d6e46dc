//! `jobwatt mail`, which the shipped `MailProg` runs, and `jobwatt summary`, which prints the same
//! text for a site's own.

use std::env;
use std::ffi::OsString;
use std::io::{Write, stderr};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args};
use hyper::StatusCode;

use super::listeners::CLUSTER_PORT;
use super::output::print_exactly;
use super::query_flags::{ClientFlags, ServerFlags};
use super::{environment_file, signals, values};
use crate::api::{ApiQuery, ApiRefusal};
use crate::commands::mail::{
    self, AskForJob, JobQuestion, MailSpool, MailerSettings, NoAnswer, SlurmNotice, SlurmVariables,
};
use crate::model::Micros;
use crate::probe::clock;
use crate::query::JobSelection;

const SETTINGS: &str = "/etc/jobwatt/mail.env";
/// Every mail waits while a question does.
const QUERY_TIMEOUT: Micros = Micros::from_secs(10);

#[derive(Debug, Args)]
pub struct MailFlags {
    /// The subject and the recipient that Slurm gave, after --
    #[arg(last = true, num_args = 2, value_names = ["SUBJECT", "RECIPIENT"])]
    #[arg(required_unless_present = "is_worker")]
    from_slurm: Vec<OsString>,

    /// Send the mails in the spool, instead of adding one
    #[arg(long = "worker", hide = true, conflicts_with = "from_slurm")]
    is_worker: bool,

    /// The mailer. It gets -s SUBJECT RECIPIENT, the body on standard input, and Slurm's variables
    #[arg(long = "mail.program", env = "JOBWATT_MAIL_PROGRAM")]
    #[arg(value_name = "PATH", default_value = "mail")]
    program: PathBuf,

    /// How long the mailer may take for one mail, from 100ms to 5m
    #[arg(long = "mail.timeout", env = "JOBWATT_MAIL_TIMEOUT")]
    #[arg(value_name = "TIME", default_value = "1m", value_parser = values::request_time)]
    mailer_timeout: Micros,

    /// How long to keep trying a mailer that fails, up to 1d
    #[arg(long = "mail.retry-time", env = "JOBWATT_MAIL_RETRY_TIME")]
    #[arg(value_name = "TIME", default_value = "1h", value_parser = up_to_a_day)]
    retry_time: Micros,

    /// The folder in which mails wait [default: /var/tmp/jobwatt-mail-UID]
    #[arg(long = "mail.spool", env = "JOBWATT_MAIL_SPOOL", value_name = "FOLDER")]
    spool: Option<PathBuf>,

    #[command(flatten)]
    asking: AskingFlags,
}

#[derive(Debug, Args)]
pub struct SummaryFlags {
    /// A job's id, such as 4242 or 123_4 [default: the job in the variables that Slurm gives
    /// MailProg]
    #[arg(value_parser = JobSelection::parse)]
    id: Option<JobSelection>,

    /// The subject that Slurm gave MailProg. Only it tells a whole array's mail from an element's
    #[arg(long = "mail.subject", env = "JOBWATT_MAIL_SUBJECT")]
    #[arg(value_name = "TEXT", allow_hyphen_values = true)]
    subject: Option<OsString>,

    #[command(flatten)]
    asking: AskingFlags,
}

#[derive(Debug, Args)]
struct AskingFlags {
    /// How long to wait for a job's final figures, up to 1d
    #[arg(long = "mail.wait", env = "JOBWATT_MAIL_WAIT")]
    #[arg(value_name = "TIME", default_value = "3m", value_parser = up_to_a_day)]
    wait: Micros,

    /// A file with variables for these flags [default: /etc/jobwatt/mail.env, if there is one]
    #[arg(long = "mail.settings", env = "JOBWATT_MAIL_SETTINGS")]
    #[arg(value_name = "FILE")]
    settings: Option<PathBuf>,

    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    client: ClientFlags,
}

fn up_to_a_day(text: &str) -> Result<Micros, String> {
    values::duration_within(text, Micros::from_secs(0), Micros::from_secs(86_400), "")
}

impl AskingFlags {
    /// If the file of settings adds any variable, this first executes jobwatt again with it.
    fn prepare(&mut self, matches: &ArgMatches) -> Result<impl AskForJob + use<>> {
        environment_file::reexec_with_default(self.settings.as_deref(), SETTINGS)?;
        if matches.value_source("query_timeout") == Some(ValueSource::DefaultValue) {
            self.client.limit_timeout(QUERY_TIMEOUT);
        }
        (self.server.server).get_or_insert(format!("http://localhost:{CLUSTER_PORT}"));
        let client = self.server.client(&self.client)?.expect("it has a URL");
        Ok(move |question: &JobQuestion| {
            let query = ApiQuery {
                owner: question.owner.clone(),
                ..ApiQuery::default()
            };
            client
                .job(&question.selection, query)
                .map(Some)
                .or_else(
                    |error| match error.downcast_ref::<ApiRefusal>().map(|it| it.status) {
                        Some(StatusCode::NOT_FOUND) => Ok(None),
                        Some(StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY) => {
                            Err(NoAnswer::ForThisJob(format!("{error:#}")))
                        }
                        _ => Err(NoAnswer::ForAnyJob(format!("{error:#}"))),
                    },
                )
        })
    }
}

/// If this fails, the mail is not in the spool, and the script sends it.
pub fn run(mut flags: MailFlags, matches: &ArgMatches) -> Result<()> {
    let ask = flags.asking.prepare(matches)?;
    let uid = rustix::process::geteuid().as_raw();
    let folder = (flags.spool).unwrap_or(format!("/var/tmp/jobwatt-mail-{uid}").into());
    let spool = MailSpool::open(&folder)?;
    if let [subject, recipient, ..] = &flags.from_slurm[..] {
        let name = spool.add(&SlurmNotice::new(
            &subject.to_string_lossy(),
            &recipient.to_string_lossy(),
            SlurmVariables::among(env::vars_os()),
            clock::now().wall.seconds(),
        )?)?;
        return ensure_worker(&spool).inspect_err(|_| spool.remove(&name));
    }
    let mailer = MailerSettings {
        program: flags.program,
        timeout: flags.mailer_timeout.into(),
        retry_time: flags.retry_time.into(),
    };
    signals::interruptible_pause()
        .and_then(|pause| {
            mail::deliver_spool(&spool, &mailer, flags.asking.wait.into(), ask, pause)
        })
        .inspect_err(|error| spool.log(format_args!("the worker has failed: {error:#}")))
}

/// Whoever holds the lock either is a worker, which looks at the spool after it lets go, or is
/// about to start one.
fn ensure_worker(spool: &MailSpool) -> Result<()> {
    if spool.try_lock()?.is_none() {
        return Ok(());
    }
    let start = |program| {
        Command::new(program)
            .args(env::args_os().skip(1).take_while(|word| word != "--"))
            .arg("--worker")
            // Slurm waits until MailProg's output is closed, and then kills its process group.
            // Unlike a call of setsid in the worker, this has taken effect when `spawn` returns.
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
    };
    (env::current_exe().and_then(start).map(drop)).context(
        "cannot start the process that sends the mail. Check this user's limit on processes",
    )
}

/// Never fails, so that it cannot stop the script of a site's mailer.
pub fn print_summary(flags: SummaryFlags, matches: &ArgMatches) {
    if let Err(error) = summary(flags, matches).and_then(|text| print_exactly(&text)) {
        _ = writeln!(stderr(), "jobwatt has no summary: {error:#}");
    }
}

fn summary(mut flags: SummaryFlags, matches: &ArgMatches) -> Result<String> {
    let ask = flags.asking.prepare(matches)?;
    let subject = flags.subject.unwrap_or_default();
    let of_mail = || {
        SlurmVariables::among(env::vars_os())
            .question(&subject.to_string_lossy(), clock::now().wall.seconds())
    };
    let question = flags.id.map(JobQuestion::about).or_else(of_mail).context(
        "this is not MailProg at the end of a job that has run. For any other job, give its id",
    )?;
    mail::wait_for_summary(&question, flags.asking.wait.into(), ask)
}
