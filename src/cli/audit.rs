//! `jobwatt audit`: checking what Slurm has recorded.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;

use super::answer::{JsonFlag, Outcome, unless_unwanted};
use crate::report::audit::output::Output;
use crate::report::audit::{self, AuditError};

#[derive(Debug, Args)]
pub struct AuditFlags {
    /// sacct's output, with its header: fixed-width, -p or -P, or saved by a spreadsheet as CSV [default: standard input]
    file: Option<PathBuf>,

    /// More watts than any of your nodes can draw
    #[arg(
        long = "audit.max-watts",
        env = "JOBWATT_AUDIT_MAX_WATTS",
        value_name = "WATTS"
    )]
    #[arg(default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..))]
    max_watts: u32,

    #[command(flatten)]
    format: JsonFlag,
}

pub fn run(flags: &AuditFlags) -> Result<Outcome> {
    let (input, name): (Box<dyn Read>, _) = match &flags.file {
        Some(path) if path.as_os_str() != "-" => {
            let file = File::open(path).with_context(|| {
                format!("cannot open {path:?}, which should hold sacct's output")
            })?;
            (Box::new(file), format!("{path:?}"))
        }
        given => {
            ensure!(
                given.is_some() || !io::stdin().is_terminal(),
                "there is nothing to audit. Give a file, or run: {} | jobwatt audit",
                audit::COMMAND
            );
            (Box::new(io::stdin()), "standard input".into())
        }
    };
    let out: Box<dyn Write> = match flags.format.json {
        true => Box::new(io::stdout()),
        false => Box::new(anstream::stdout()),
    };
    let mut output = Output::new(BufWriter::with_capacity(64 << 10, out), flags.format.json);
    match audit::run(input, flags.max_watts.into(), |found| output.finding(found)) {
        Ok(summary) => {
            unless_unwanted(output.summary(&summary))?;
            Ok(Outcome::well_if(summary.is_clean()))
        }
        Err(AuditError::Write(error)) => unless_unwanted(Err(error)).map(|()| Outcome::Findings),
        Err(error) => Err(anyhow!("cannot audit {name}: {error}")),
    }
}
