//! Applies the environment file of jobwatt's systemd service to this process, so that
//! `jobwatt doctor` checks a node with the settings that the service has. `jobwatt mail` reads a
//! file of the same format.

use std::env;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::values;
use crate::net::file;

const DEFAULT_PATH: &str = "/etc/jobwatt/node.env";
const MAX_KIBIBYTES: u64 = 256;

/// Executes jobwatt again with the same arguments, and with those of the file's variables that are
/// not set already. They are then read exactly as the service reads them. Returns `Ok` only if the
/// file adds no variable, which is the case after that restart. A file that is missing or may not
/// be read is an error only if it was `given`.
pub fn reexec_with(given: Option<&Path>) -> Result<()> {
    reexec_with_default(given, DEFAULT_PATH)
}

/// Like [`reexec_with`], for a command that has a file of its own.
pub fn reexec_with_default(given: Option<&Path>, default: &str) -> Result<()> {
    let path = given.unwrap_or(default.as_ref());
    let bytes = match file::read(path, MAX_KIBIBYTES) {
        Err(error)
            if given.is_none()
                && matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::PermissionDenied
                ) =>
        {
            return Ok(());
        }
        read => read.with_context(|| format!("cannot read the settings in {path:?}"))?,
    };
    let text = String::from_utf8_lossy(&bytes);
    let added =
        Vec::from_iter(values::settings(&text).filter(|(name, _)| env::var_os(name).is_none()));
    if added.is_empty() {
        return Ok(());
    }
    let program =
        env::current_exe().context("cannot find this program, to give it the settings")?;
    let error = Command::new(program)
        .args(env::args_os().skip(1))
        .envs(added)
        .exec();
    Err(error).with_context(|| format!("cannot start again with the settings in {path:?}"))
}
