//! What is withheld just now from clients that have not authenticated, and a node's clock for
//! learning it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;
use std::{io, thread};

use tracing::{info, warn};

use crate::model::{PrivateData, Withheld};
use crate::slurm::conf_file::{Setting, SlurmConf};

/// While there is no slurm.conf or it is changing. The configless cache comes just before the first job.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// Otherwise. Each look wakes the node, and Slurm itself takes up a change only when it is reconfigured.
const SETTLED_LOOK_INTERVAL: Duration = Duration::from_secs(5);
/// A shared file system that hangs must not keep the node from serving.
const FIRST_LOOK_PATIENCE: Duration = Duration::from_secs(10);

/// By default it is open: it withholds nothing, whatever it is told.
#[derive(Clone, Default)]
pub struct Privacy(Option<Arc<Mutex<State>>>);

struct State {
    withheld: Option<Withheld>,
    is_logged: bool,
    clients_can_authenticate: bool,
}

impl Privacy {
    /// It withholds jobs until it is first set.
    pub fn enforced(clients_can_authenticate: bool) -> Self {
        let withheld = Some(Withheld {
            data: PrivateData::JOBS,
            cause: "Slurm's PrivateData has not been read yet".into(),
        });
        Self(Some(Arc::new(Mutex::new(State {
            withheld,
            is_logged: false,
            clients_can_authenticate,
        }))))
    }

    fn state(&self) -> Option<MutexGuard<'_, State>> {
        let state = self.0.as_ref()?;
        Some(state.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn is_enforced(&self) -> bool {
        self.0.is_some()
    }

    pub fn withheld(&self) -> Option<Withheld> {
        self.state()?.withheld.clone()
    }

    /// A cause may differ each time, so only a change in what is withheld is logged.
    pub fn set(&self, new: Option<Withheld>) {
        let Some(mut state) = self.state() else {
            return;
        };
        let data = |withheld: &Option<Withheld>| withheld.as_ref().map(|withheld| withheld.data);
        let is_news = !state.is_logged || data(&state.withheld) != data(&new);
        (state.withheld, state.is_logged) = (new.clone(), true);
        let can_authenticate = state.clients_can_authenticate;
        // A log that blocks must not hold up a scrape.
        drop(state);
        match new {
            _ if !is_news => {}
            Some(withheld) if can_authenticate => info!("{withheld}"),
            Some(withheld) => warn!("{withheld}. {}", Withheld::REMEDY),
            None => info!("no PrivateData applies here, so whoever is let in reads everything"),
        }
    }

    /// Keeps itself up to date on a thread of its own, and waits a while for the first reading.
    pub fn follow(&self, conf: SlurmConf) -> io::Result<()> {
        if !self.is_enforced() {
            return Ok(());
        }
        let (privacy, (first, has_read)) = (self.clone(), mpsc::channel());
        let follow = move || {
            let (setting, mut seen) = conf.read();
            privacy.set(setting.on_a_node());
            _ = first.send(());
            // A file that could not be read may become readable without changing.
            let mut is_settled = !matches!(setting, Setting::Unreadable(_));
            let mut has_file = !matches!(setting, Setting::NoFile);
            loop {
                thread::sleep(match is_settled && has_file {
                    true => SETTLED_LOOK_INTERVAL,
                    false => LOOK_INTERVAL,
                });
                let is_unchanged = seen.is_unchanged();
                if is_unchanged && is_settled {
                    continue;
                }
                let (setting, now) = conf.read();
                let is_steady = is_unchanged && seen.is_unchanged();
                is_settled = privacy.take(&setting, is_steady);
                (seen, has_file) = (now, !matches!(setting, Setting::NoFile));
            }
        };
        thread::Builder::new()
            .name("slurm-conf".into())
            .spawn(follow)?;
        if has_read.recv_timeout(FIRST_LOOK_PATIENCE).is_err() {
            self.set(self.withheld());
        }
        Ok(())
    }

    /// Returns whether the setting stands until a file changes.
    fn take(&self, setting: &Setting, is_steady: bool) -> bool {
        match (setting, setting.on_a_node()) {
            // The configless cache goes while slurmd restarts, and its jobs stay.
            (Setting::NoFile, _) => true,
            // Half of a file that is being written may lack the line.
            (_, None) if !is_steady => false,
            (_, withheld) => {
                self.set(withheld);
                !matches!(setting, Setting::Unreadable(_))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_are_hidden_at_once_and_shown_only_on_a_file_that_has_settled() {
        let privacy = Privacy::enforced(false);
        let read = |value| Setting::Read(PrivateData::parse(value), "slurm.conf".into());
        assert!(privacy.withheld().is_some());
        for (setting, is_steady, is_withheld) in [
            (read("none"), true, false),
            (Setting::NoFile, true, false),
            (read("jobs"), false, true),
            (Setting::NoFile, true, true),
            (read("none"), false, true),
            (read("nodes"), true, false),
        ] {
            privacy.take(&setting, is_steady);
            assert_eq!(privacy.withheld().is_some(), is_withheld, "{setting:?}");
        }
    }
}
