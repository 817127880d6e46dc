//! `jobwatt audit`: checking what Slurm has recorded.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::sync::mpsc;
use std::{mem, thread};

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;

use super::answer::{JsonFlag, Outcome, unless_unwanted};
use crate::report::audit::output::Output;
use crate::report::audit::{self, AuditError, Summary};

const FINDINGS_IN_A_BATCH: usize = 512;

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
    let (input, name): (Box<dyn Read + Send>, _) = match &flags.file {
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
    let has_colour = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
    let out = BufWriter::with_capacity(64 << 10, io::stdout());
    let mut output = Output::new(out, flags.format.json, has_colour);
    match read_while_printing(input, flags.max_watts.into(), &mut output) {
        Ok(summary) => {
            unless_unwanted(output.summary(&summary))?;
            Ok(Outcome::well_if(summary.is_clean()))
        }
        Err(AuditError::Write(error)) => unless_unwanted(Err(error)).map(|()| Outcome::Findings),
        Err(error) => Err(anyhow!("cannot audit {name}: {error}")),
    }
}

/// On two threads, since printing a finding takes as long as reading a row.
fn read_while_printing(
    input: Box<dyn Read + Send>,
    max_watts: f64,
    output: &mut Output<impl Write>,
) -> Result<Summary, AuditError> {
    let (batches, to_print) = mpsc::sync_channel(4);
    let reader = thread::spawn(move || {
        let mut batch = Vec::new();
        let outcome = audit::run(input, max_watts, |finding| {
            batch.push(finding);
            match batch.len() < FINDINGS_IN_A_BATCH {
                true => Ok(()),
                false => batches
                    .send(mem::take(&mut batch))
                    .map_err(io::Error::other),
            }
        });
        _ = batches.send(batch);
        outcome
    });
    for finding in to_print.into_iter().flatten() {
        output.finding(&finding).map_err(AuditError::Write)?;
    }
    reader
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
