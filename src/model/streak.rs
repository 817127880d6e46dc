//! Telling a source whose readings keep being left out from one that had a glitch.

use super::Micros;

const LASTING: Micros = Micros::from_secs(3);

/// The readings that were left out since the last one that was of use.
#[derive(Clone, Copy, Debug, Default)]
pub struct Streak {
    /// The first and the latest of them.
    span: Option<(Micros, Micros)>,
    was_ever_usable: bool,
}

impl Streak {
    pub fn reject(&mut self, at: Micros) {
        self.span = Some((self.span.map_or(at, |(first, _)| first), at));
    }

    pub fn accept(&mut self) {
        (self.span, self.was_ever_usable) = (None, true);
    }

    pub fn is_lasting(self) -> bool {
        (self.span).is_some_and(|(first, latest)| latest - first >= LASTING)
    }

    /// A source that has never given a usable reading does not get the benefit of the doubt.
    pub fn is_lasting_or_all(self) -> bool {
        self.is_lasting() || (self.span.is_some() && !self.was_ever_usable)
    }
}
