//! Running `scontrol` and `squeue`.

use std::io::{self, ErrorKind};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;

use super::config::Config;
use super::stream::{Parser, Stream};
use super::{Answer, JobLabels, about, fields, scontrol, squeue, timed_out};
use crate::model::{Entries, PrivateData, Problem, SlurmNode};

const PIECE: usize = 64 << 10;
/// Of standard error. The rest is read and dropped.
const MAX_COMPLAINT: u64 = 4 << 10;
/// These would filter the lists, change their form, or bring in other clusters' job ids.
const UNWANTED_VARIABLES: [&str; 5] = [
    "SQUEUE_",
    "SCONTROL_",
    "SLURM_CLUSTERS",
    "SLURM_JSON",
    "SLURM_YAML",
];

/// A refusal may have been a passing fault, and Slurm may be upgraded.
const POLLS_BETWEEN_TRIES_OF_JSON: u32 = 100;
/// A wrapper may leave a process behind that keeps standard error open, as ssh's ControlPersist does.
const LAST_WORDS: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Commands {
    /// How many more polls read text, since JSON was refused: before 23.02, or without its plugin.
    text_polls: u32,
}

enum Failure {
    /// It ran, and ended with an error.
    Refused(Problem),
    Other(Problem),
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        let (Failure::Refused(problem) | Failure::Other(problem)) = failure;
        problem
    }
}

impl Commands {
    pub(super) async fn ask(
        &mut self,
        labels: Option<JobLabels>,
        timeout: Duration,
    ) -> Result<Answer, Problem> {
        let nodes = self.nodes(timeout).await?;
        let mut jobs = Entries::default();
        if let Some(labels) = labels {
            let output = squeue::Output::new(&squeue::random_separator(), labels);
            let format = output.format();
            let arguments = ["--all", "--local", "--noheader", "--states=all", "--format"];
            let arguments = [&arguments[..], &[&format]].concat();
            jobs = run("squeue", &arguments, output, timeout).await?;
        }
        let method = match self.text_polls > 0 {
            true => "scontrol_text".into(),
            false => "scontrol_json".into(),
        };
        Ok(Answer {
            method,
            nodes,
            jobs,
        })
    }

    async fn nodes(&mut self, timeout: Duration) -> Result<Entries<SlurmNode>, Problem> {
        let show = |arguments| run("scontrol", arguments, scontrol::Output::default(), timeout);
        let left = std::mem::take(&mut self.text_polls).saturating_sub(1);
        if left == 0 {
            match show(&["--all", "--json", "show", "nodes"]).await {
                Err(Failure::Refused(_)) => {}
                outcome => return Ok(outcome?),
            }
        }
        let nodes = show(&["--all", "show", "nodes"]).await?;
        self.text_polls = if left == 0 {
            POLLS_BETWEEN_TRIES_OF_JSON
        } else {
            left
        };
        Ok(nodes)
    }
}

/// Any user may ask for it.
pub(super) async fn private_data(timeout: Duration) -> Result<PrivateData, Problem> {
    Ok(run("scontrol", &["show", "config"], Config::text(), timeout).await?)
}

/// Ends the command, and whatever a wrapper script has started, unless it has ended by itself.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // There is no id once it has been waited for, so no other process can have taken it.
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

async fn run<P: Parser>(
    program: &str,
    arguments: &[&str],
    parser: P,
    timeout: Duration,
) -> Result<P::Output, Failure> {
    let other = |problem| Failure::Other(about(program, problem));
    let broken = |error: io::Error| {
        other(match error.kind() {
            ErrorKind::NotFound => Problem::new(
                "not found",
                "Put Slurm's commands on PATH, or use slurmrestd with --slurm.rest-url.",
            ),
            _ => Problem::new(error, "Check that it runs by hand, as this user."),
        })
    };
    let mut running = Running(command(program, arguments).spawn().map_err(broken)?);
    let (output, errors) = (running.0.stdout.take(), running.0.stderr.take());
    let mut stream = Stream::new(parser);
    // Dropping it ends the reading.
    let mut complaining = JoinSet::new();
    complaining.spawn(complaint(errors.expect("it is piped")));
    let whole = async {
        let (mut output, mut piece) = (output.expect("it is piped"), vec![0; PIECE]);
        while let length @ 1.. = output.read(&mut piece).await.map_err(broken)? {
            stream.feed(&piece[..length]).map_err(other)?;
        }
        running.0.wait().await.map_err(broken)
    };
    let ended = tokio::time::timeout(timeout, whole).await;
    let status = ended.map_err(|_| other(timed_out(timeout)))??;
    if !status.success() {
        let complaint = tokio::time::timeout(LAST_WORDS, complaining.join_next()).await;
        let complaint = complaint
            .ok()
            .flatten()
            .and_then(Result::ok)
            .unwrap_or_default();
        return Err(Failure::Refused(Problem::new(
            format_args!("{program} ended with {status}: {complaint:?}"),
            "Check that slurmctld and munge run, and that the command works by hand as this user.",
        )));
    }
    stream.finish().map_err(other)
}

fn command(program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let is_unwanted = |prefix: &&str| name.as_encoded_bytes().starts_with(prefix.as_bytes());
        if UNWANTED_VARIABLES.iter().any(is_unwanted) {
            command.env_remove(name);
        }
    }
    command
        .args(arguments)
        .env("SLURM_TIME_FORMAT", "%s")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0);
    command
}

async fn complaint(mut errors: impl AsyncRead + Unpin) -> String {
    let mut text = Vec::new();
    _ = (&mut errors)
        .take(MAX_COMPLAINT)
        .read_to_end(&mut text)
        .await;
    _ = tokio::io::copy(&mut errors, &mut tokio::io::sink()).await;
    fields::excerpt(&text)
}
