//! How much of the time cgroup events have had to wait, so that following them stays cheap.

use crate::model::Micros;

/// After a look, cgroup events wait this many times the CPU time that it took. However fast steps
/// come and go, looking at them then costs at most 5% of one CPU.
const SPACING: u32 = 19;
/// Every job's start makes events wait for a moment. Only a load that lasts this long counts.
const PERIOD: Micros = Micros::from_secs(10);

#[derive(Default)]
pub struct LookLoad {
    since: Option<Micros>,
    rested: Micros,
}

impl LookLoad {
    /// Returns how long to rest after a look that took so much CPU time, up to `most`.
    pub fn rest_after(&mut self, cost: Micros, most: Micros) -> Micros {
        let rest = cost.times(SPACING).min(most);
        self.rested += rest;
        rest
    }

    /// Whether a period has just ended in which events waited for most of the time.
    pub fn is_at_limit(&mut self, now: Micros) -> bool {
        let length = now - *self.since.get_or_insert(now);
        if length < PERIOD {
            return false;
        }
        self.since = Some(now);
        std::mem::take(&mut self.rested).times(2) > length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which the limit is found, with so many looks of 1 ms in each second.
    fn limited(looks: impl Fn(u64) -> usize) -> Vec<u64> {
        let mut load = LookLoad::default();
        let is_limited = |&second: &u64| {
            for _ in 0..looks(second) {
                load.rest_after(Micros::from_millis(1), Micros::from_secs(1));
            }
            load.is_at_limit(Micros::from_secs(second))
        };
        (0..=30).filter(is_limited).collect()
    }

    #[test]
    fn only_a_lasting_flood_of_events_is_a_limit() {
        assert_eq!(limited(|second| if second == 4 { 50 } else { 5 }), [0; 0]);
        assert_eq!(
            limited(|second| if second <= 20 { 50 } else { 0 }),
            [10, 20]
        );
    }
}
