//! Makes and checks MUNGE credentials, by running `munge` and `unmunge`. So jobwatt needs no library
//! of MUNGE's, and starts where there is none.
//!
//! A credential proves the caller's uid. Its payload binds it to one request, and munged refuses to
//! decode it twice.

use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use ring::digest::{SHA256, digest};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::model::{Problem, text};

/// The scheme of the `Authorization` header.
pub const SCHEME: &str = "Munge";
/// The longest life of a credential, which is also how far two clocks may differ.
const LIFE_SECONDS: u32 = 60;
/// A credential of jobwatt's has about 250 characters.
const MOST_CHARACTERS: usize = 512;
const REMEDY: &str = "Check that MUNGE is installed and that munged runs. If it has a socket of its own, give --munge.socket.";

#[derive(Clone, Debug)]
pub struct Munge {
    /// `None` is MUNGE's own default.
    pub socket: Option<PathBuf>,
}

pub enum DecodeFailure {
    /// This completes the sentence "the MUNGE credential ...".
    Credential(&'static str),
    /// Nothing could be decoded, whatever the credential.
    Daemon(Problem),
}

/// `target` is the path and the query. The digest keeps the credential short, however long they are.
pub fn payload(host: &str, target: &str) -> String {
    let sum = digest(&SHA256, format!("GET {host}{target}").as_bytes());
    let digits = sum.as_ref().iter().map(|byte| format!("{byte:02x}"));
    format!("jobwatt:{}", String::from_iter(digits))
}

impl Munge {
    pub async fn encode(&self, payload: &str, timeout: Duration) -> Result<String, Problem> {
        let output = self
            .run("munge", &format!("--ttl={LIFE_SECONDS}"), payload, timeout)
            .await?;
        let credential = String::from_utf8_lossy(output.stdout.trim_ascii());
        match output.status.success() && is_well_formed(&credential) {
            true => Ok(credential.into()),
            false => Err(failure("munge", &output)),
        }
    }

    /// Returns the name of the user who made the credential for this payload. For a uid without a name
    /// it is the number, as in Slurm's lists.
    pub async fn decode(
        &self,
        credential: &str,
        payload: &str,
        timeout: Duration,
    ) -> Result<String, DecodeFailure> {
        let refuse = |why| Err(DecodeFailure::Credential(why));
        // munged holds the cluster's key, so a stranger's bytes reach it only in a harmless form.
        if !is_well_formed(credential) {
            return refuse("is not in the form that `munge` prints");
        }
        let output = self
            .run("unmunge", "--keys=TTL,UID", credential, timeout)
            .await;
        let output = output.map_err(DecodeFailure::Daemon)?;
        // unmunge prints the uid and the payload even of a credential that has expired or was used.
        match output.status.code() {
            Some(0) => {}
            Some(15 | 16) => {
                return refuse(
                    "has expired, or is from the future. Check the clocks of both machines",
                );
            }
            Some(17) => return refuse("has been used before. Make one for each request"),
            Some(3 | 4 | 8..=14 | 18) => {
                return refuse("is not valid. Check that both machines have the same MUNGE key");
            }
            _ => return Err(DecodeFailure::Daemon(failure("unmunge", &output))),
        }
        let printed = String::from_utf8_lossy(&output.stdout);
        // The payload is the caller's own text, so no field may be looked for in it.
        let (fields, carried) = printed.split_once("\n\n").unwrap_or((&printed, ""));
        let field = |name| {
            fields
                .lines()
                .find_map(|line| line.strip_prefix(name))
                .map(str::trim)
        };
        if carried != payload {
            return refuse(
                "was made for another request. A proxy in between must pass on the Host header and the query unchanged",
            );
        }
        if field("TTL:")
            .and_then(|life| life.parse::<u32>().ok())
            .is_none_or(|life| life > LIFE_SECONDS)
        {
            return refuse("lives too long. Make it with --ttl=60");
        }
        match field("UID:").and_then(|user| user.strip_suffix(')')?.rsplit_once(" (")) {
            Some(("???", uid)) => Ok(uid.into()),
            Some((name, _)) => Ok(name.into()),
            None => Err(DecodeFailure::Daemon(Problem::new(
                "unmunge printed no user",
                REMEDY,
            ))),
        }
    }

    /// `input` goes to standard input, because other users can read a process's arguments.
    async fn run(
        &self,
        program: &str,
        argument: &str,
        input: &str,
        timeout: Duration,
    ) -> Result<Output, Problem> {
        let mut command = Command::new(program);
        command.arg(argument).kill_on_drop(true);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        if let Some(socket) = &self.socket {
            command.arg("--socket").arg(socket);
        }
        let run = async {
            let mut child = command.spawn()?;
            // A program that exits without reading says why in its own output.
            _ = child
                .stdin
                .take()
                .expect("it is piped")
                .write_all(input.as_bytes())
                .await;
            child.wait_with_output().await
        };
        match tokio::time::timeout(timeout, run).await {
            Ok(Ok(output)) => Ok(output),
            Ok(Err(error)) => Err(Problem::new(
                format_args!("cannot run {program}: {error}"),
                REMEDY,
            )),
            Err(_) => Err(Problem::new(format_args!("{program} does not end"), REMEDY)),
        }
    }
}

fn is_well_formed(credential: &str) -> bool {
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte);
    let inside = credential
        .strip_prefix("MUNGE:")
        .and_then(|rest| rest.strip_suffix(':'));
    credential.len() <= MOST_CHARACTERS && inside.is_some_and(|text| text.bytes().all(is_base64))
}

fn failure(program: &str, output: &Output) -> Problem {
    let (status, said) = (output.status, text::excerpt(&output.stderr));
    Problem::new(
        format_args!("{program} ended with {status}: {said:?}"),
        REMEDY,
    )
}
