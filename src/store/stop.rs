//! The last save, and telling what became of the records that still wait.

use std::sync::atomic::Ordering::Relaxed;

use tracing::{info, warn};

use super::fallback_state::Held;
use super::{COUNTED, Encoded, Store, lock, lost_counts};
use crate::model::{Limit, Micros};
use crate::probe::guard::Pulse;

impl Store {
    /// Tries the folder even if it is being left alone for having hung, and waits for it.
    pub fn write_at_stop(&self, encoded: &Encoded) {
        let pulse = Pulse::default();
        self.update_fallback(encoded, &pulse);
        lock(&self.disk).records_resting_until = Micros::ZERO;
        self.write_to_folder(encoded, &pulse);
    }

    /// Logs where waiting records are, or how many are lost. The next process counts those, and
    /// `unserved`: what was lost too late for any scrape.
    pub fn report_stop(&self, mut unserved: Vec<(Limit, u64)>) {
        let folder = &self.config.folder;
        let waiting = self.queue().count_from(0);
        let unsaved = self.queue().count_from(self.saved_before.load(Relaxed));
        match self.fallback_state.held() {
            Held::In(path) => warn!(
                "the state and {waiting} waiting records are kept in {path:?} for the next start. A reboot before then loses them: repair {folder:?} and start jobwatt again first."
            ),
            held if unsaved > 0 => {
                let why = match held {
                    Held::Refused(why) => format!(", and neither can {why}"),
                    _ => String::new(),
                };
                warn!("{unsaved} records are lost, because {folder:?} cannot be written{why}");
                unserved.push((Limit::Records, unsaved as u64));
            }
            _ if waiting > 0 => info!("{waiting} records wait in the saved state"),
            _ => {}
        }
        // A folder that hangs must not hold up the exit.
        let answering = self.disk.try_lock().is_ok().then_some(folder.as_path());
        for limit in COUNTED {
            let of_limit = unserved.iter().filter(|(lost_to, _)| *lost_to == limit);
            let count = of_limit.map(|(_, count)| count).sum();
            lost_counts::leave(answering, &self.fallback, limit.name(), count);
        }
    }
}
