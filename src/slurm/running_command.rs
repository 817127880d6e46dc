//! Runs one of Slurm's commands, and parses its output as it arrives. A command that passes its
//! timeout, or whose output cannot be parsed, is killed together with any processes that it started.

use std::io::{self, ErrorKind};
use std::process::Stdio;
use std::time::Duration;

use hyper::body::Bytes;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, ChildStdout, Command};
use tokio::task::JoinSet;

use super::formats::{AnswerReader, fields};
use super::problems::{prefixed, timed_out};
use super::stream::{ChunkSource, parse_as_it_arrives};
use crate::model::Problem;

const CHUNK_BYTES: usize = 64 << 10;
/// How much of standard error is kept for a message. The rest is read and dropped.
const MAX_STDERR_BYTES: u64 = 4 << 10;
/// Environment variables that begin with one of these are not passed on. They would filter the
/// lists, change their form, or bring in other clusters' job ids.
const UNWANTED_VARIABLES: [&str; 7] = [
    "SACCT_",
    "SACCTMGR_",
    "SQUEUE_",
    "SCONTROL_",
    "SLURM_CLUSTERS",
    "SLURM_JSON",
    "SLURM_YAML",
];
/// How long to wait for the end of standard error after a command has failed. A wrapper may leave a
/// process behind that keeps it open, as ssh's ControlPersist does.
const STDERR_TIMEOUT: Duration = Duration::from_millis(200);

pub enum CommandError {
    /// The command ran, and its exit status was not 0.
    ExitedWithError(Problem),
    /// The command could not be run, passed its timeout, or printed something that cannot be
    /// parsed.
    Other(Problem),
}

impl From<Problem> for CommandError {
    fn from(problem: Problem) -> Self {
        Self::Other(problem)
    }
}

impl From<CommandError> for Problem {
    fn from(error: CommandError) -> Self {
        let (CommandError::ExitedWithError(problem) | CommandError::Other(problem)) = error;
        problem
    }
}

/// Runs a command to its end, and returns what `parser` makes of its standard output.
pub async fn run<T: Send + 'static>(
    program: &'static str,
    arguments: &[&str],
    parser: impl FnOnce(AnswerReader) -> Result<T, Problem> + Send + 'static,
    timeout: Duration,
) -> Result<T, CommandError> {
    let parsed = tokio::time::timeout(timeout, async {
        parse_as_it_arrives(&mut RunningCommand::spawn(program, arguments)?, parser).await
    });
    match parsed
        .await
        .unwrap_or_else(|_| Err(timed_out(timeout).into()))
    {
        Err(CommandError::Other(problem)) => Err(prefixed(program, problem).into()),
        parsed => parsed,
    }
}

/// A command that leads its own process group. Dropping this before the command has been waited for
/// kills the group, which includes whatever a wrapper script has started.
struct RunningCommand {
    program: &'static str,
    child: Child,
    stdout: ChildStdout,
    /// The one task that reads standard error. A `JoinSet` aborts its task when it is dropped.
    stderr_task: JoinSet<String>,
}

impl RunningCommand {
    fn spawn(program: &'static str, arguments: &[&str]) -> Result<Self, Problem> {
        let mut child = command(program, arguments).spawn().map_err(cannot_run)?;
        let mut stderr_task = JoinSet::new();
        stderr_task.spawn(read_stderr(child.stderr.take().expect("it is piped")));
        Ok(Self {
            program,
            stdout: child.stdout.take().expect("it is piped"),
            child,
            stderr_task,
        })
    }

    /// Waits for the command to exit. If it has failed, the error quotes its standard error.
    async fn wait(&mut self) -> Result<(), CommandError> {
        let status = self.child.wait().await.map_err(cannot_run)?;
        if status.success() {
            return Ok(());
        }
        let stderr = match tokio::time::timeout(STDERR_TIMEOUT, self.stderr_task.join_next()).await
        {
            Ok(Some(Ok(stderr))) => stderr,
            _ => String::new(),
        };
        Err(CommandError::ExitedWithError(Problem::new(
            format_args!("{} ended with {status}: {stderr:?}", self.program),
            "Check that slurmctld and munge run, and that the command works by hand as this user.",
        )))
    }
}

impl ChunkSource for RunningCommand {
    type Error = CommandError;

    async fn next_chunk(&mut self) -> Result<Option<Bytes>, CommandError> {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        match self.stdout.read_buf(&mut chunk).await.map_err(cannot_run)? {
            0 => self.wait().await.map(|()| None),
            _ => Ok(Some(chunk.into())),
        }
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        // `id` is `None` once the child has been waited for, so this never hits a reused process
        // id.
        if let Some(leader) = self.child.id().and_then(|id| Pid::from_raw(id as i32)) {
            _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

fn cannot_run(error: io::Error) -> Problem {
    match error.kind() {
        ErrorKind::NotFound => Problem::new(
            "not found",
            "Put Slurm's commands on PATH, or use slurmrestd with --slurm.rest-url.",
        ),
        _ => Problem::new(error, "Check that it runs by hand, as this user."),
    }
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

/// Returns the start of standard error, on one line. All of it is read, so that the command never
/// blocks on writing.
async fn read_stderr(mut stderr: impl AsyncRead + Unpin) -> String {
    let mut text = Vec::new();
    _ = (&mut stderr)
        .take(MAX_STDERR_BYTES)
        .read_to_end(&mut text)
        .await;
    _ = tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await;
    fields::excerpt(&text)
}
