//! The format of `state.json`. `docs/files.md` describes it.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::ledger::Books;

const VERSION: u64 = 1;
/// Three times what the most jobs and steps that are tracked come to.
pub const MAX_SIZE: u64 = 64 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct State<'a> {
    pub boot_id: Option<Cow<'a, str>>,
    pub cpu_model: Cow<'a, str>,
    /// Records that may not have reached their file.
    pub unwritten: Cow<'a, VecDeque<Arc<str>>>,
    pub books: Cow<'a, Books>,
}

#[derive(Debug, thiserror::Error)]
pub enum BadState {
    #[error("it is truncated or garbled ({0})")]
    Garbled(#[from] serde_json::Error),
    #[error("it does not match its checksum")]
    Checksum,
    #[error("it has format version {0}, and this jobwatt reads version {VERSION}")]
    Version(u64),
    #[error("it is larger than {} MiB", MAX_SIZE >> 20)]
    TooLarge,
}

impl State<'_> {
    pub fn encode(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        out.clear();
        out.extend(format!("{{\"version\":{VERSION},\"state\":").as_bytes());
        let body = out.len();
        serde_json::to_writer(&mut *out, self)?;
        let checksum = crc32fast::hash(&out[body..]);
        out.extend(format!(",\"crc32\":{checksum}}}\n").as_bytes());
        Ok(())
    }

    pub fn decode(bytes: &[u8]) -> Result<State<'static>, BadState> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            state: &'a RawValue,
            crc32: u32,
        }

        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        // The version alone first: a newer file may have nothing else in common.
        match serde_json::from_slice(bytes)? {
            Versioned { version: VERSION } => {}
            Versioned { version } => return Err(BadState::Version(version)),
        }
        let Envelope { state, crc32 } = serde_json::from_slice(bytes)?;
        if crc32fast::hash(state.get().as_bytes()) != crc32 {
            return Err(BadState::Checksum);
        }
        Ok(serde_json::from_str(state.get())?)
    }
}
