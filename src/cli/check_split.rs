//! `jobwatt check-split`: the accuracy of the split, on this machine's own hardware.

use std::io::{Write, stdout};

use anyhow::{Context, Result};
use clap::Args;

use super::machine::MachineFlags;
use super::values;
use crate::model::Micros;
use crate::probe::Kernel;
use crate::probe::devices::Choice;
use crate::report::split_check::SplitCheck;

#[derive(Debug, Args)]
pub struct CheckSplitFlags {
    /// How long each of the four phases is measured, from 1s to 5m
    #[arg(long = "check.phase", env = "JOBWATT_CHECK_PHASE", value_name = "TIME")]
    #[arg(default_value = "10s", value_parser = phase)]
    phase: Micros,

    #[command(flatten)]
    machine: MachineFlags,
}

fn phase(text: &str) -> Result<Micros, String> {
    values::duration_within(text, Micros::from_secs(1), Micros::from_secs(300), "")
}

pub fn run(flags: CheckSplitFlags) -> Result<()> {
    let (access, _) = flags.machine.access(Choice::nothing())?;
    let kernel = Kernel::new(&access).context("cannot watch cgroups")?;
    let check = SplitCheck::prepare(kernel, flags.phase)?;
    let verdict = check.run(|phase| eprintln!("Measuring: {phase}"))?;
    write!(stdout(), "{verdict}").context("cannot write the result")
}
