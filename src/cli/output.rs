//! Prints a command's result to standard output, as text or JSON. A closed pipe is not an error.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::BoolishValueParser;
use serde::{Serialize, Serializer};

use crate::commands::terminal;

/// How a command ended if it did not fail with an error. It decides the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandOutcome {
    /// Exit code 0.
    AllWell,
    /// Exit code 1: the command found something wrong, such as a failed check, or gave warnings.
    Findings,
}

impl CommandOutcome {
    pub fn success_if(is_well: bool) -> Self {
        match is_well {
            true => Self::AllWell,
            false => Self::Findings,
        }
    }
}

#[derive(Debug, Args)]
pub struct JsonFlag {
    /// Print JSON
    #[arg(long, env = "JOBWATT_JSON", value_parser = BoolishValueParser::new())]
    pub json: bool,
}

impl JsonFlag {
    /// Prints `answer` as JSON if the flag is given, and otherwise as `text` formats it.
    pub fn print<T: Serialize>(&self, answer: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        match self.json {
            true => print_exactly(&(serde_json::to_string_pretty(answer)? + "\n")),
            false => print_text(&text(answer)),
        }
    }
}

/// Prints text, without its colour codes unless the output is a terminal.
pub fn print_text(text: &str) -> Result<()> {
    ignore_closed_pipe(anstream::stdout().write_all(text.as_bytes()))
}

/// Prints a JSON array an item at a time, so that the items are never all in memory.
pub fn print_json_list(items: impl Iterator<Item = impl Serialize>) -> Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    let listed = serde_json::Serializer::pretty(&mut out).collect_seq(items);
    let ended = listed.map_err(io::Error::from).and_then(|()| writeln!(out));
    ignore_closed_pipe(ended.and_then(|()| out.flush()))
}

/// Prints the CSV to standard output, and the warnings to standard error.
pub fn print_csv(csv: &str, warnings: &[String]) -> Result<()> {
    print_exactly(csv)?;
    _ = write!(
        anstream::stderr(),
        "{}",
        terminal::warnings(warnings).trim_start()
    );
    Ok(())
}

/// Prints text unchanged, even where it looks like a colour code.
pub fn print_exactly(text: &str) -> Result<()> {
    ignore_closed_pipe(io::stdout().write_all(text.as_bytes()))
}

/// Treats a closed pipe as success, since a reader such as `head` may have all that it wants.
pub fn ignore_closed_pipe(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot print the answer"),
    }
}
