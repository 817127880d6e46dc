//! `jobwatt backup-history` and `jobwatt import-records`, which look after the *history*: the file
//! in which `jobwatt cluster` keeps what each job used. Both work while the cluster role runs.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::output::{CommandOutcome, print_text};
use crate::commands::import;
use crate::history::{HistoryReader, HistoryWriter};
use crate::query::records::RecordFiles;

#[derive(Debug, Args)]
pub struct OneHistoryFlag {
    /// The history that `jobwatt cluster` keeps
    #[arg(
        long = "history.file",
        env = "JOBWATT_HISTORY_FILE",
        value_name = "PATH"
    )]
    history_file: PathBuf,
}

#[derive(Debug, Args)]
pub struct BackupFlags {
    #[command(flatten)]
    history: OneHistoryFlag,

    /// The file to make, which must not exist yet
    copy: PathBuf,
}

#[derive(Debug, Args)]
pub struct ImportFlags {
    #[command(flatten)]
    history: OneHistoryFlag,

    /// Files of records, or the state folders that hold them
    #[arg(required = true)]
    records: Vec<PathBuf>,
}

pub fn back_up(flags: &BackupFlags) -> Result<()> {
    HistoryReader::back_up(&flags.history.history_file, &flags.copy)?;
    print_text(&format!("Copied the history to {:?}.\n", flags.copy))
}

pub fn import(flags: ImportFlags) -> Result<CommandOutcome> {
    let mut history = HistoryWriter::open_existing(&flags.history.history_file)?;
    let outcome = import::run(
        &RecordFiles {
            paths: flags.records,
        },
        &mut history,
    )?;
    print_text(&outcome.text())?;
    Ok(CommandOutcome::success_if(outcome.warnings().is_empty()))
}
