//! Reads the small files that hold settings and secrets: whole, and only up to a size limit.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use super::decode;
use crate::model::Problem;

const MAX_SECRET_KIBIBYTES: u64 = 64;

/// Returns the file's content without any byte order mark, and converted to UTF-8 if the mark says
/// UTF-16.
pub fn read(path: &Path, max_kibibytes: u64) -> io::Result<Vec<u8>> {
    // Opening a named pipe would wait for ever.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    let (mut bytes, max_bytes) = (Vec::new(), max_kibibytes << 10);
    let mut content = decode::stream(File::open(path)?).take(max_bytes + 1);
    if content.read_to_end(&mut bytes)? as u64 > max_bytes {
        return Err(io::Error::other(format!("it is over {max_kibibytes} KiB")));
    }
    Ok(bytes)
}

/// Reads a password or token from the file that `flag` names. Errors do not show the path, in case
/// the user gave the secret itself in its place.
pub fn read_secret(path: &Path, flag: &str) -> Result<String, Problem> {
    let problem = |cause: &dyn Display| {
        Problem::new(
            format_args!("cannot use {flag}: {cause}"),
            "Give the path of a file that holds the secret on one line.",
        )
    };
    let bytes = read(path, MAX_SECRET_KIBIBYTES).map_err(|error| problem(&error))?;
    let text = String::from_utf8_lossy(&bytes);
    match text.trim_matches(['\r', '\n']) {
        "" => Err(problem(&"the file is empty")),
        line if line.contains(char::is_control) => Err(problem(&"it is not one line of text")),
        line => Ok(line.into()),
    }
}
