//! The format of `state.json`, in which a node saves its *ledger*, the running totals of its energy
//! meters and jobs, so that counters survive a restart. `docs/reference/files.md` describes it.
//!
//! The file is JSON, with a version and a checksum. The ledger inside it is MessagePack in Base64,
//! because it is saved at every reading of the node (by default every 5 s), and encoding it as
//! JSON would take most of that reading's time. MessagePack holds the ledger's structs as arrays,
//! so a field is known only by its position. The same goes for the journal's open rows and waiting
//! entries, which are saved beside the ledger.
//!
//! To change that shape: raise `VERSION`, keep a copy of the old structs for reading old files, as
//! `state_v3.rs` does, and add example files of the new version as `tests/ledger/saved_shape.rs`
//! describes.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fmt::Write;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::journal::SavedJournal;
use super::state_v3::LedgerV3;
use crate::ledger::LedgerState;
use crate::net::decode;

const VERSION: u64 = 5;
/// The largest file that is read. It is three times the size of the largest state when that is
/// written in version 1, the least compact format.
pub const MAX_SIZE: u64 = 64 << 20;

#[derive(Debug)]
pub struct SavedState<'a> {
    /// The kernel's id of the boot. If it has changed, the node has rebooted.
    pub boot_id: Option<Cow<'a, str>>,
    /// If this has changed, what the ledger has learned of the processors' power does not
    /// apply.
    pub cpu_model: Cow<'a, str>,
    /// The lines of JSON for ended jobs and steps that may not have reached `records.jsonl` yet.
    pub unwritten: Cow<'a, VecDeque<Arc<str>>>,
    pub ledger: Cow<'a, LedgerState>,
    /// `None` if the journal is turned off, and up to version 4.
    pub journal: Option<Cow<'a, SavedJournal>>,
}

/// Why a state file cannot be used. Each message follows the file's name.
#[derive(Debug, thiserror::Error)]
pub enum BadState {
    #[error("it is truncated or garbled ({0})")]
    Garbled(#[from] serde_json::Error),
    #[error("its ledger is garbled")]
    Ledger,
    #[error("its journal is garbled")]
    Journal,
    #[error("it does not match its checksum")]
    Checksum,
    #[error("it has format version {0}, and this jobwatt reads up to {VERSION}")]
    Version(u64),
    #[error("it is larger than {} MiB", MAX_SIZE >> 20)]
    TooLarge,
}

/// The file's member `state`, with the ledger in the form `L` that the file's version has.
#[derive(Deserialize)]
struct StateBody<L> {
    boot_id: Option<String>,
    cpu_model: String,
    unwritten: VecDeque<Arc<str>>,
    /// Up to version 3, this member was called `books`.
    #[serde(alias = "books")]
    ledger: L,
    journal: Option<String>,
}

impl<L> StateBody<L> {
    fn into_state(
        self,
        read_ledger: impl FnOnce(L) -> anyhow::Result<LedgerState>,
    ) -> Result<SavedState<'static>, BadState> {
        let journal = self.journal.as_deref().map(unpack).transpose();
        Ok(SavedState {
            journal: journal.map_err(|_| BadState::Journal)?.map(Cow::Owned),
            boot_id: self.boot_id.map(Cow::Owned),
            cpu_model: self.cpu_model.into(),
            unwritten: Cow::Owned(self.unwritten),
            ledger: Cow::Owned(read_ledger(self.ledger).map_err(|_| BadState::Ledger)?),
        })
    }
}

impl SavedState<'_> {
    /// Replaces `out` with the file's text. `buffer` is scratch space, passed in to save
    /// allocations.
    pub fn encode(&self, buffer: &mut Vec<u8>, out: &mut String) -> anyhow::Result<()> {
        buffer.clear();
        rmp_serde::encode::write(buffer, &self.ledger)?;
        out.clear();
        write!(out, "{{\"version\":{VERSION},\"state\":")?;
        let body_start = out.len();
        write!(
            out,
            "{{\"boot_id\":{},\"cpu_model\":{},\"unwritten\":{},\"ledger\":\"",
            serde_json::to_string(&self.boot_id)?,
            serde_json::to_string(&self.cpu_model)?,
            serde_json::to_string(&self.unwritten)?,
        )?;
        BASE64_STANDARD.encode_string(&buffer, out);
        if let Some(journal) = &self.journal {
            buffer.clear();
            rmp_serde::encode::write(buffer, journal)?;
            out.push_str("\",\"journal\":\"");
            BASE64_STANDARD.encode_string(buffer, out);
        }
        out.push_str("\"}");
        let checksum = crc32fast::hash(&out.as_bytes()[body_start..]);
        Ok(writeln!(out, ",\"crc32\":{checksum}}}")?)
    }

    /// Reads a file of the present version or any earlier one.
    pub fn decode(bytes: &[u8]) -> Result<SavedState<'static>, BadState> {
        #[derive(Deserialize)]
        struct StateVersion {
            version: u64,
        }
        #[derive(Deserialize)]
        struct ChecksummedState<'a> {
            #[serde(borrow)]
            state: &'a RawValue,
            crc32: u32,
        }

        let text = decode::text(bytes);
        // The version is read first and alone, because a newer file may have nothing else in
        // common.
        let StateVersion { version } = serde_json::from_str(&text)?;
        if !(1..=VERSION).contains(&version) {
            return Err(BadState::Version(version));
        }
        let ChecksummedState { state, crc32 } = serde_json::from_str(&text)?;
        if crc32fast::hash(state.get().as_bytes()) != crc32 {
            return Err(BadState::Checksum);
        }
        let packed_body = || serde_json::from_str::<StateBody<&str>>(state.get());
        match version {
            1 => serde_json::from_str::<StateBody<_>>(state.get())?.into_state(LedgerV3::upgrade),
            2 | 3 => packed_body()?.into_state(|base64| unpack::<LedgerV3>(base64)?.upgrade()),
            _ => packed_body()?.into_state(unpack),
        }
    }
}

fn unpack<T: DeserializeOwned>(base64: &str) -> anyhow::Result<T> {
    Ok(rmp_serde::from_slice(&BASE64_STANDARD.decode(base64)?)?)
}
