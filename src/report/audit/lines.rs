//! A file's lines, whatever ends them, in bounded memory.

use std::io::{ErrorKind, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::AuditError;

pub const MAX_LINE: usize = 1 << 20;

/// Calls `take` with each line's number and bytes.
pub fn each(
    input: impl Read,
    mut take: impl FnMut(u64, &[u8]) -> Result<(), AuditError>,
) -> Result<(), AuditError> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    let mut input = decoder.utf8_passthru(true).strip_bom(true).build(input);
    let (mut buffer, mut kept) = (vec![0; MAX_LINE + 1], 0);
    let (mut number, mut after_return) = (1, false);
    loop {
        let filled = match input.read(&mut buffer[kept..]) {
            Ok(0) => return take(number, &buffer[..kept]),
            Ok(count) => kept + count,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(AuditError::Read(error)),
        };
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', &buffer[kept..filled]) {
            let end = kept + end;
            if !(after_return && end == start && buffer[end] == b'\n') {
                take(number, &buffer[start..end])?;
                number += 1;
            }
            (start, after_return) = (end + 1, buffer[end] == b'\r');
        }
        buffer.copy_within(start..filled, 0);
        kept = filled - start;
        if kept > MAX_LINE {
            return Err(AuditError::LongLine(number));
        }
    }
}
