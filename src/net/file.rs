//! Reading the small files that hold settings and secrets.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

/// Without its byte order mark.
pub fn read(path: &Path, max_kibibytes: u64) -> io::Result<Vec<u8>> {
    // Opening a named pipe would wait for ever.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    let (mut bytes, most) = (Vec::new(), max_kibibytes << 10);
    if File::open(path)?.take(most + 1).read_to_end(&mut bytes)? as u64 > most {
        return Err(io::Error::other(format!("it is over {max_kibibytes} KiB")));
    }
    Ok((bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).to_vec())
}
