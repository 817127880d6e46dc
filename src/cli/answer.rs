//! What the commands that answer a question share: where the answer goes, and the exit code.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::BoolishValueParser;
use serde::{Serialize, Serializer};

/// What a command that could run has to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    AllWell,
    Findings,
}

impl Outcome {
    pub fn well_if(is_well: bool) -> Self {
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
    pub fn print<T: Serialize>(&self, answer: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        match self.json {
            true => print_exactly(&(serde_json::to_string_pretty(answer)? + "\n")),
            false => print_text(&text(answer)),
        }
    }
}

/// Colour is taken out on the way to a pipe.
pub fn print_text(text: &str) -> Result<()> {
    unless_unwanted(anstream::stdout().write_all(text.as_bytes()))
}

/// Without holding all items at once.
pub fn print_json_list(items: impl Iterator<Item = impl Serialize>) -> Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    let listed = serde_json::Serializer::pretty(&mut out).collect_seq(items);
    let ended = listed.map_err(io::Error::from).and_then(|()| writeln!(out));
    unless_unwanted(ended.and_then(|()| out.flush()))
}

/// Nothing is taken for colour.
pub fn print_exactly(text: &str) -> Result<()> {
    unless_unwanted(io::stdout().write_all(text.as_bytes()))
}

/// A reader such as `head` may have had enough.
pub fn unless_unwanted(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot print the answer"),
    }
}
