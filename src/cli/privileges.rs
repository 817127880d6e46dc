//! Gives up the privileges that jobwatt was started with and does not need.
//!
//! An exporter lists what it needs, and calls `drop_all_others` once its ports are bound. Every
//! other Linux capability is dropped. If root starts jobwatt and the state folder, where counters
//! are saved, or the history's folder belongs to another user, jobwatt also becomes that user.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::io::Result;
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use tracing::{info, warn};

use crate::store;

/// Pairs of a capability and a wider one that includes it. If a container or an older systemd unit
/// grants only the wider capability, that is kept instead.
const WIDER_CAPABILITIES: [(CapabilitySet, CapabilitySet); 2] = [
    (CapabilitySet::DAC_READ_SEARCH, CapabilitySet::DAC_OVERRIDE),
    (CapabilitySet::PERFMON, CapabilitySet::SYS_ADMIN),
];

/// The privileges that an exporter keeps.
#[derive(Clone, Copy)]
pub struct NeededPrivileges {
    capabilities: CapabilitySet,
    /// The user and group to change to, if the process is root.
    user: Option<(Uid, Gid)>,
}

impl NeededPrivileges {
    pub const NOTHING: Self = Self::only(CapabilitySet::empty());

    pub const fn only(capabilities: CapabilitySet) -> Self {
        Self {
            capabilities,
            user: None,
        }
    }

    /// If `reads_files`, keeps the right to read any file. A certificate or token is read again
    /// later, and may have been replaced with one that has another owner.
    pub fn and_read_any_file(mut self, reads_files: bool) -> Self {
        if reads_files {
            self.capabilities |= CapabilitySet::DAC_READ_SEARCH;
        }
        self
    }

    /// Keeps what root needs in order to write its state in `folder`. For other users, it changes
    /// nothing.
    pub fn and_state_in(self, folder: &Path) -> Self {
        self.and_writing_in(folder, store::last_writer(folder))
    }

    /// The same for the history, beside which SQLite makes further files.
    pub fn and_history_at(self, file: &Path) -> Self {
        let file = std::path::absolute(file).unwrap_or_else(|_| file.into());
        let owner = fs::metadata(&file).ok().map(|file| file.uid());
        self.and_writing_in(file.parent().unwrap_or(&file), owner)
    }

    /// `writer` is the owner of the files that jobwatt has already written in `folder`.
    fn and_writing_in(mut self, folder: &Path, writer: Option<u32>) -> Self {
        let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.into());
        let nearest_existing = folder.ancestors().find_map(|path| fs::metadata(path).ok());
        let Some(nearest_existing) = nearest_existing.filter(|_| geteuid().is_root()) else {
            return self;
        };
        if nearest_existing.uid() != 0
            && folder.is_dir()
            && writer.is_none_or(|uid| uid == nearest_existing.uid())
        {
            // The folder may belong to the user of a service, who could not open files that
            // root made in it.
            self.user = Some((
                Uid::from_raw(nearest_existing.uid()),
                Gid::from_raw(nearest_existing.gid()),
            ));
        } else if nearest_existing.uid() != 0
            || nearest_existing.mode() & 0o200 == 0
            || writer.is_some_and(|uid| uid != 0)
        {
            // The folder's parent or its files are another user's, or it is read-only.
            self.capabilities |= CapabilitySet::DAC_OVERRIDE;
        }
        self
    }

    /// Drops every other privilege, and logs what is left. Call it before starting any thread,
    /// because capabilities and ids belong to each thread.
    pub fn drop_all_others(self) {
        let Some(held) = thread::capabilities(None)
            .ok()
            .filter(|held| !held.permitted.is_empty())
        else {
            return;
        };
        let mut kept = held.permitted & self.capabilities;
        for (wanted, wider) in WIDER_CAPABILITIES {
            if (self.capabilities - held.permitted).contains(wanted) {
                kept |= held.permitted & wider;
            }
        }
        let names = Vec::from_iter(kept.iter_names().map(|(name, _)| format!("CAP_{name}")));
        match self.restrict(held.effective, kept) {
            Ok(()) if names.is_empty() => {
                info!("running as user {} without capabilities", geteuid())
            }
            Ok(()) => info!(
                "running as user {} with only {}",
                geteuid(),
                names.join(", ")
            ),
            Err(error) => warn!(
                "cannot give up privileges: {error}. Let the sandbox around jobwatt allow capset and prctl, or start it with fewer."
            ),
        }
    }

    /// Keeps only `kept`. `held` are the effective capabilities, which decide what may be changed.
    fn restrict(self, held: CapabilitySet, kept: CapabilitySet) -> Result<()> {
        thread::set_no_new_privs(true)?;
        if held.contains(CapabilitySet::SETPCAP) {
            for (_, capability) in (CapabilitySet::all() - kept).iter_names() {
                // This fails for a capability that the running kernel does not know.
                _ = thread::remove_capability_from_bounding_set(capability);
            }
        }
        let may_change = held.contains(CapabilitySet::SETUID | CapabilitySet::SETGID);
        if let Some((user, group)) = self.user.filter(|_| may_change) {
            thread::set_keep_capabilities(true)?;
            thread::set_thread_groups(&[])?;
            thread::set_thread_res_gid(group, group, group)?;
            thread::set_thread_res_uid(user, user, user)?;
        }
        let sets = CapabilitySets {
            effective: kept,
            permitted: kept,
            inheritable: CapabilitySet::empty(),
        };
        thread::set_capabilities(None, sets)
    }
}
