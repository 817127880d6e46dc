//! Sharing the CPU time that a parent holds among the children that have just gone.

use super::cgroup::FULL_PACE;
use super::counter::Pool;
use super::split::Split;
use crate::model::{CpuTime, Micros, scale};

/// All of a cgroup's last interval, in the thousandths in which a guess is given.
pub const WHOLE_GUESS: u64 = 1_000;
/// This much CPU time is no sign of another job, whatever the last rate was.
const TRIFLE: Micros = Micros::from_secs(1);

#[derive(Clone, Copy)]
pub struct Claim {
    /// The CPU time that its last rate would have come to, in microseconds.
    pub weight: u64,
    /// What its CPUs can supply.
    pub most: Micros,
    /// Whether it is still there, but cannot be read.
    pub is_waiting: bool,
    /// Set if it went long enough unwatched for another to have come and gone after it.
    pub absence: Option<Absence>,
}

#[derive(Clone, Copy)]
pub struct Absence {
    pub length: Micros,
    /// Its last rate, in thousandths of a CPU.
    pub pace: u64,
    pub cpus: u32,
}

impl Absence {
    /// What it can have used, if `share` is more than that and so must be partly another's.
    fn limit(self, share: Micros, idle: Option<Micros>) -> Option<Micros> {
        let used_in = |time: Micros| Micros(scale(time.0, self.pace, FULL_PACE));
        let at_last_rate = used_in(self.length);
        if share <= at_last_rate.max(TRIFLE) {
            return None;
        }
        // While it lived, the unused part of its CPUs stood idle. So it cannot have lived for
        // longer than the node's idle time allows. Near full load that is only noise.
        let unused = (u64::from(self.cpus) * FULL_PACE).saturating_sub(self.pace);
        let is_clear = unused >= self.pace.max(1) && share > at_last_rate.times(2);
        let longest = (idle.filter(|_| is_clear)).map(|idle| scale(idle.0, FULL_PACE, unused));
        Some(longest.map_or(at_last_rate, |time| used_in(Micros(time)).min(at_last_rate)))
    }
}

/// Children share by their last rates. The share of one that is waiting stays in the pool for it.
pub struct Estate {
    /// Among those that are not held to a limit.
    split: Split,
    heaviest: u64,
    total: u64,
    surplus: Micros,
    idle: Option<Micros>,
    /// Whether what is left once all are paid belongs to none of the children.
    pub rest_is_unclaimed: bool,
}

impl Estate {
    /// `idle` is the CPU time that went unused since the parent was last read, if each child
    /// had its CPUs to itself.
    pub fn new(
        pool: Pool,
        claims: impl Iterator<Item = Claim> + Clone,
        idle: Option<Micros>,
    ) -> Self {
        let mut estate = Self {
            split: Split::new(0, 0),
            heaviest: 0,
            total: 0,
            surplus: pool.surplus(),
            idle,
            rest_is_unclaimed: true,
        };
        let (mut any_waits, mut any_was_absent) = (false, false);
        for claim in claims.clone() {
            estate.total = estate.total.saturating_add(claim.weight);
            estate.heaviest = estate.heaviest.max(claim.weight);
            any_waits |= claim.is_waiting;
            any_was_absent |= claim.absence.is_some();
        }
        let (mut amount, mut weight) = (estate.surplus, estate.total);
        if any_was_absent {
            for claim in claims {
                if let Some(limit) = estate.limit(claim) {
                    (amount, weight) = (amount - limit, weight.saturating_sub(claim.weight));
                }
            }
        }
        estate.split = Split::new(amount.0, weight);
        estate.rest_is_unclaimed = estate.total == 0 || (any_was_absent && !any_waits);
        estate
    }

    fn limit(&self, claim: Claim) -> Option<Micros> {
        let absence = claim.absence?;
        let share = scale(self.surplus.0, claim.weight, self.total.max(1));
        absence.limit(Micros(share), self.idle)
    }

    pub fn pay(&mut self, claim: Claim, pool: &mut Pool) -> CpuTime {
        let share = self.limit(claim).unwrap_or_else(|| {
            // What others were denied must not take this one past its own rate.
            let share = Micros(self.split.take(claim.weight));
            let limit = claim.absence.and_then(|absence| absence.limit(share, None));
            limit.unwrap_or(share)
        });
        pool.take(share.min(claim.most))
    }

    /// If enough was shared by guesswork for it to matter, the thousandths of it that the
    /// children's last rates do not explain.
    pub fn guess(&self) -> Option<u64> {
        let is_shared = self.heaviest < self.total && self.surplus > Micros::from_millis(10);
        let (expected, found) = (self.total, self.surplus.0);
        is_shared.then(|| scale(expected.abs_diff(found), WHOLE_GUESS, expected.max(found)))
    }
}
