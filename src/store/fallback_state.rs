//! The state, with the records that wait, for as long as the state folder will not take it.
//!
//! While there is a copy here it is never older than the folder's, so it is the one to go on from.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tracing::{info, warn};

use super::fallback::Fallback;
use super::folder::STATE;
use super::state::{MAX_SIZE, State};
use crate::probe::guard::Pulse;

pub struct FallbackState {
    fallback: Fallback,
    held: Mutex<Held>,
}

#[derive(Clone, Default)]
pub enum Held {
    #[default]
    No,
    In(PathBuf),
    /// Why the last try failed.
    Refused(String),
}

impl FallbackState {
    /// Also returns the state that the last process left.
    pub fn open(fallback: Fallback) -> (Self, Option<State<'static>>) {
        let left = fallback.read(STATE).and_then(|(path, file)| {
            let mut bytes = Vec::new();
            let read = file.take(MAX_SIZE).read_to_end(&mut bytes);
            match read.and_then(|_| State::decode(&bytes).map_err(io::Error::other)) {
                Ok(state) => {
                    info!("going on from the state in {path:?}, which the state folder did not take");
                    Some((Held::In(path.into()), state))
                }
                Err(fault) => {
                    warn!("cannot use the state in {path:?}: {fault}. It is set aside as {STATE}.unread, with any records that waited in it.");
                    for (_, directory) in fallback.existing() {
                        _ = directory.rename(STATE, &format!("{STATE}.unread"));
                    }
                    None
                }
            }
        });
        let (held, state) = left.unzip();
        let held = Mutex::new(held.unwrap_or_default());
        (Self { fallback, held }, state)
    }

    fn lock(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A thread that hung has an old state, and must leave its successor's alone.
    fn lock_for(&self, pulse: &Pulse) -> Option<MutexGuard<'_, Held>> {
        Some(self.lock()).filter(|_| !pulse.is_abandoned())
    }

    pub fn held(&self) -> Held {
        self.lock().clone()
    }

    pub fn is_in_use(&self) -> bool {
        matches!(*self.lock(), Held::In(_))
    }

    pub fn save(&self, state: &str, pulse: &Pulse) {
        if let Some(mut held) = self.lock_for(pulse) {
            let contents = |file: &mut dyn Write| file.write_all(state.as_bytes());
            *held = match self.fallback.write(STATE, &contents) {
                Ok(path) => Held::In(path.into()),
                Err(error) => Held::Refused(error.to_string()),
            };
        }
    }

    pub fn clear(&self, pulse: &Pulse) {
        if let Some(mut held) = self.lock_for(pulse)
            && let Held::In(_) = std::mem::take(&mut *held)
        {
            self.fallback.remove(STATE);
        }
    }
}
