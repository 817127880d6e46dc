//! The format of `state.json`. `docs/files.md` describes it.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fmt::Write;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::ledger::Books;

const VERSION: u64 = 3;
/// Three times what, in version 1, the most jobs and steps that are tracked come to.
pub const MAX_SIZE: u64 = 64 << 20;

/// Version 1 is this, as JSON.
#[derive(Debug, Deserialize)]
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
    #[error("its books are garbled")]
    Books,
    #[error("it does not match its checksum")]
    Checksum,
    #[error("it has format version {0}, and this jobwatt reads up to {VERSION}")]
    Version(u64),
    #[error("it is larger than {} MiB", MAX_SIZE >> 20)]
    TooLarge,
}

/// Versions 2 and 3, in which the books are MessagePack in Base64. As JSON they took most of a
/// sample's time. Version 3 only adds fields, which a reader of version 2 would take for damage.
#[derive(Deserialize)]
struct Packed<'a> {
    boot_id: Option<String>,
    cpu_model: String,
    unwritten: VecDeque<Arc<str>>,
    books: &'a str,
}

impl State<'_> {
    /// `packed` is only a buffer.
    pub fn encode(&self, packed: &mut Vec<u8>, out: &mut String) -> anyhow::Result<()> {
        packed.clear();
        rmp_serde::encode::write(packed, &self.books)?;
        out.clear();
        write!(out, "{{\"version\":{VERSION},\"state\":")?;
        let body = out.len();
        write!(
            out,
            "{{\"boot_id\":{},\"cpu_model\":{},\"unwritten\":{},\"books\":\"",
            serde_json::to_string(&self.boot_id)?,
            serde_json::to_string(&self.cpu_model)?,
            serde_json::to_string(&self.unwritten)?,
        )?;
        BASE64_STANDARD.encode_string(packed, out);
        out.push_str("\"}");
        let checksum = crc32fast::hash(&out.as_bytes()[body..]);
        Ok(writeln!(out, ",\"crc32\":{checksum}}}")?)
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
        let Versioned { version } = serde_json::from_slice(bytes)?;
        if !(1..=VERSION).contains(&version) {
            return Err(BadState::Version(version));
        }
        let Envelope { state, crc32 } = serde_json::from_slice(bytes)?;
        if crc32fast::hash(state.get().as_bytes()) != crc32 {
            return Err(BadState::Checksum);
        }
        if version == 1 {
            return Ok(serde_json::from_str(state.get())?);
        }
        let state: Packed = serde_json::from_str(state.get())?;
        let packed = BASE64_STANDARD
            .decode(state.books)
            .map_err(|_| BadState::Books)?;
        Ok(State {
            boot_id: state.boot_id.map(Cow::Owned),
            cpu_model: state.cpu_model.into(),
            unwritten: Cow::Owned(state.unwritten),
            books: rmp_serde::from_slice(&packed).map_err(|_| BadState::Books)?,
        })
    }
}
