//! Tracks what Slurm's `PrivateData` setting hides, and so what unauthenticated HTTP clients may
//! not see. Those are clients of jobwatt that gave neither a password nor a certificate.
//!
//! `jobwatt cluster` polls Slurm, and sets the policy after each poll. A node's exporter never asks
//! the controller, so it follows slurm.conf and the files that it includes. Jobs are hidden as soon
//! as those files have `PrivateData=jobs`, or one of them cannot be read. Jobs are shown again only
//! once neither is so and the files have stopped changing.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;
use std::{io, thread};

use tracing::{info, warn};

use crate::log_once::LogOnce;
use crate::model::{PrivateData, Withheld};
use crate::probe::clock;
use crate::slurm::conf_file::{ConfSetting, SlurmConf};

/// How often slurm.conf is checked while it is missing, unreadable or changing. In a configless
/// cluster, the file may appear only just before the first job.
const FAST_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often slurm.conf is checked otherwise. Each check wakes a CPU, and Slurm itself applies a
/// change only when it is reconfigured.
const SLOW_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// A shared file system that hangs must not keep the node from serving for longer than this.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(10);

/// All clones share one policy. The default is not enforced: it withholds nothing, whatever is set.
#[derive(Clone, Default)]
pub struct PrivacyPolicy(Option<Arc<Mutex<EnforcedPolicy>>>);

struct EnforcedPolicy {
    /// `None` if nothing is withheld.
    withheld: Option<Withheld>,
    /// Has a line logged when what is withheld changes. The text that says why is not compared,
    /// because it may differ each time.
    log: LogOnce<Option<PrivateData>>,
    /// If clients have no way to authenticate, withholding is logged as a warning.
    clients_can_authenticate: bool,
}

impl PrivacyPolicy {
    /// Makes a policy that withholds jobs until it is first set.
    pub fn enforced(clients_can_authenticate: bool) -> Self {
        let withheld = Some(Withheld {
            data: PrivateData::JOBS,
            cause: "Slurm's PrivateData has not been read yet".into(),
        });
        Self(Some(Arc::new(Mutex::new(EnforcedPolicy {
            withheld,
            log: LogOnce::default(),
            clients_can_authenticate,
        }))))
    }

    fn lock(&self) -> Option<MutexGuard<'_, EnforcedPolicy>> {
        let policy = self.0.as_ref()?;
        Some(policy.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn is_enforced(&self) -> bool {
        self.0.is_some()
    }

    /// What is being withheld now, if anything.
    pub fn withheld(&self) -> Option<Withheld> {
        self.lock()?.withheld.clone()
    }

    pub fn set(&self, withheld: Option<Withheld>) {
        let Some(mut policy) = self.lock() else {
            return;
        };
        policy.withheld = withheld.clone();
        let is_log_due = policy.log.is_due(withheld.as_ref().map(|it| it.data));
        let can_authenticate = policy.clients_can_authenticate;
        // Scrapes need the lock, and must not wait for a log that blocks.
        drop(policy);
        match withheld {
            _ if !is_log_due => {}
            Some(withheld) if can_authenticate => info!("{withheld}"),
            Some(withheld) => warn!("{withheld}. {}", Withheld::REMEDY),
            None => info!("no PrivateData applies here, so whoever is let in reads everything"),
        }
    }

    /// Starts a thread that keeps the policy in step with slurm.conf, and waits for its first
    /// reading.
    pub fn follow(&self, conf: SlurmConf) -> io::Result<()> {
        if !self.is_enforced() {
            return Ok(());
        }
        let (policy, (was_read, first_reading)) = (self.clone(), mpsc::channel());
        thread::Builder::new()
            .name("slurm-conf".into())
            .spawn(move || policy.follow_forever(&conf, was_read))?;
        if first_reading.recv_timeout(FIRST_READ_TIMEOUT).is_err() {
            // This changes nothing, but logs that jobs are being withheld.
            self.set(self.withheld());
        }
        Ok(())
    }

    fn follow_forever(&self, conf: &SlurmConf, was_read: mpsc::Sender<()>) {
        let (mut setting, mut files) = conf.read();
        self.set(setting.on_a_node());
        _ = was_read.send(());
        // An unreadable file may become readable without changing, so it is read at every check.
        let mut must_reread = matches!(setting, ConfSetting::Unreadable(_));
        loop {
            clock::sleep_until_wall_boundary(match must_reread || setting == ConfSetting::NoFile {
                true => FAST_CHECK_INTERVAL,
                false => SLOW_CHECK_INTERVAL,
            });
            let was_unchanged = files.is_unchanged();
            if was_unchanged && !must_reread {
                continue;
            }
            let earlier_files = files;
            (setting, files) = conf.read();
            let is_stable = was_unchanged && earlier_files.is_unchanged();
            must_reread = self.apply(&setting, is_stable);
        }
    }

    /// Applies what was read from slurm.conf. `is_stable` says that no file has changed since the
    /// previous reading. Returns whether the next check must read the files even if they are
    /// unchanged.
    fn apply(&self, setting: &ConfSetting, is_stable: bool) -> bool {
        // `on_a_node` gives what a node's exporter must withhold, which is jobs or nothing.
        match (setting, setting.on_a_node()) {
            // A configless node's copy disappears while slurmd restarts, but its jobs keep running.
            (ConfSetting::NoFile, _) => false,
            // A file that is only half written may lack the `PrivateData` line.
            (_, None) if !is_stable => true,
            (_, withheld) => {
                self.set(withheld);
                matches!(setting, ConfSetting::Unreadable(_))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_are_hidden_at_once_and_shown_only_when_the_file_has_stopped_changing() {
        let privacy = PrivacyPolicy::enforced(false);
        let read = |value| ConfSetting::Read(PrivateData::parse(value), "slurm.conf".into());
        assert!(privacy.withheld().is_some());
        for (setting, is_stable, is_withheld) in [
            (read("none"), true, false),
            (ConfSetting::NoFile, true, false),
            (read("jobs"), false, true),
            (ConfSetting::NoFile, true, true),
            (read("none"), false, true),
            (read("nodes"), true, false),
        ] {
            privacy.apply(&setting, is_stable);
            assert_eq!(privacy.withheld().is_some(), is_withheld, "{setting:?}");
        }
    }
}
