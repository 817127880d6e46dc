//! Giving up what the process was started with and does not need.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::io::Result;
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use tracing::{info, warn};

use crate::store;

/// A container or an older unit may grant only the wider of two.
const STAND_INS: [(CapabilitySet, CapabilitySet); 2] = [
    (CapabilitySet::DAC_READ_SEARCH, CapabilitySet::DAC_OVERRIDE),
    (CapabilitySet::PERFMON, CapabilitySet::SYS_ADMIN),
];

#[derive(Clone, Copy)]
pub struct Needs {
    capabilities: CapabilitySet,
    /// Whom to become, if started as root.
    user: Option<(Uid, Gid)>,
}

impl Needs {
    pub const NOTHING: Self = Self::only(CapabilitySet::empty());

    pub const fn only(capabilities: CapabilitySet) -> Self {
        Self {
            capabilities,
            user: None,
        }
    }

    /// A file that is read again later may be anybody's by then.
    pub fn and_reading(mut self, reads_files: bool) -> Self {
        if reads_files {
            self.capabilities |= CapabilitySet::DAC_READ_SEARCH;
        }
        self
    }

    pub fn and_state_in(mut self, folder: &Path) -> Self {
        let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.into());
        let nearest = folder.ancestors().find_map(|path| fs::metadata(path).ok());
        let Some(nearest) = nearest.filter(|_| geteuid().is_root()) else {
            return self;
        };
        let writer = store::last_writer(&folder);
        if nearest.uid() != 0 && folder.is_dir() && writer.is_none_or(|uid| uid == nearest.uid()) {
            // It may be the service's, which root's files in it would lock out.
            self.user = Some((Uid::from_raw(nearest.uid()), Gid::from_raw(nearest.gid())));
        } else if nearest.uid() != 0
            || nearest.mode() & 0o200 == 0
            || writer.is_some_and(|uid| uid != 0)
        {
            self.capabilities |= CapabilitySet::DAC_OVERRIDE;
        }
        self
    }

    /// Capabilities and ids belong to a thread, so this comes before any other is started.
    pub fn drop_the_rest(self) {
        let Some(held) = thread::capabilities(None)
            .ok()
            .filter(|held| !held.permitted.is_empty())
        else {
            return;
        };
        let mut kept = held.permitted & self.capabilities;
        for (wanted, wider) in STAND_INS {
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

    fn restrict(self, held: CapabilitySet, kept: CapabilitySet) -> Result<()> {
        thread::set_no_new_privs(true)?;
        if held.contains(CapabilitySet::SETPCAP) {
            for (_, capability) in (CapabilitySet::all() - kept).iter_names() {
                // It fails for those that this kernel does not know.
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
