//! What job and step cgroups have in common: a counter, a life, and an open account.

use serde::{Deserialize, Serialize};

use super::counter::{Advance, CpuCounter, Pool};
use super::split::Split;
use super::{BOOKING_LAG, Context, Tick};
use crate::model::{
    CgroupKey, CgroupReading, CpuSet, CpuTime, Micros, Moment, Occupancy, Usage, scale,
};

/// A cgroup that stays empty for this long has ended. A new one is empty for milliseconds.
const EMPTY_GRACE: Micros = Micros::from_secs(3);
/// Directory times are coarse, and a directory can appear while its parent is being read.
const BIRTH_MARGIN: Micros = Micros::from_millis(100);
/// A rate over less time than this is mostly rounding to scheduler ticks.
const PACE_SPAN: Micros = Micros::from_millis(50);
/// An end that is noticed later than this, or at a restart, was not watched: its time is estimated.
const UNWATCHED: Micros = Micros::from_secs(35);
/// One busy CPU, as a pace.
pub const FULL_PACE: u64 = 1_000;

pub fn is_born_since(born: Micros, time: Micros) -> bool {
    time <= born + BIRTH_MARGIN
}

/// One run of a job, or one step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    pub start: Moment,
    pub usage: Usage,
    #[serde(default)]
    pub empty_since: Option<Micros>,
    #[serde(default)]
    pub estimated: bool,
    /// The time for which its usage had to be guessed or shared.
    #[serde(default)]
    pub unwatched: Micros,
    /// Set until the end of the interval, when the account is closed.
    #[serde(skip)]
    pub end: Option<Moment>,
    /// Usage in this interval, not yet in `usage`.
    #[serde(skip)]
    pub fresh: Usage,
    /// The part of the fresh CPU time that was really used in this interval.
    #[serde(skip)]
    pub worked: Micros,
    /// When jobwatt began to account for its energy.
    #[serde(skip)]
    since: Micros,
    #[serde(skip)]
    pub frozen: bool,
}

impl Account {
    fn open(start: Moment, since: Micros) -> Self {
        Self {
            start,
            usage: Usage::default(),
            empty_since: None,
            estimated: false,
            unwatched: Micros::ZERO,
            end: None,
            fresh: Usage::default(),
            worked: Micros::ZERO,
            since,
            frozen: false,
        }
    }

    /// Time from before jobwatt looked is `historic`: it counts, but has no energy.
    pub fn credit(&mut self, time: CpuTime, historic: bool) {
        self.fresh.add_cpu(time);
        if !historic {
            self.worked += time.total;
        }
    }

    fn alive_until(&self, now: Micros) -> Micros {
        let end = self.end.map_or(now, |end| end.boot.min(now));
        self.empty_since.map_or(end, |since| since.min(end))
    }

    /// How much of the interval it lived through.
    pub fn presence(&self, tick: Tick) -> Micros {
        self.presence_between(tick.start, tick.end.boot)
    }

    pub fn presence_between(&self, from: Micros, to: Micros) -> Micros {
        self.alive_until(to) - self.since.max(from)
    }

    pub fn age(&self, now: Micros) -> Micros {
        self.alive_until(now) - self.start.boot
    }

    pub fn end_at(&mut self, boot: Micros, now: Moment) {
        let end = self.alive_until(boot).max(self.start.boot);
        self.end = Some(now.back_to(end));
    }

    pub fn end_if_abandoned(&mut self, now: Moment) {
        if self
            .empty_since
            .is_some_and(|t| now.boot - t >= EMPTY_GRACE)
        {
            self.end_at(now.boot, now);
        }
    }

    /// Moves the interval's usage into the total, and returns it.
    pub fn post(&mut self) -> Usage {
        let fresh = std::mem::take(&mut self.fresh);
        self.usage += &fresh;
        self.worked = Micros::ZERO;
        fresh
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cgroup {
    pub key: CgroupKey,
    pub cpus: Option<CpuSet>,
    pub counter: CpuCounter,
    /// Thousandths of a CPU that it was last seen using.
    pace: Option<u64>,
    /// `None` while the directory stays behind without a job or step in it.
    pub account: Option<Account>,
    /// The start of the span for the next `pace`, and the time used since.
    #[serde(skip)]
    pace_from: Option<(Micros, Micros)>,
    /// When its parent was last read without it.
    #[serde(skip)]
    absent_at: Option<Micros>,
    #[serde(skip)]
    pub seen: Seen,
}

/// What the latest look at its parent showed of a cgroup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Seen {
    #[default]
    Read,
    Unreadable,
    /// It has gone, and its parent holds its last interval.
    Ending,
    /// It has gone and has been paid. It is dropped at the end of the interval.
    Settled,
}

pub struct Observed {
    pub advance: Advance,
    /// Whether the time is from before its parent's last reading, and so is not news.
    pub historic: bool,
}

impl Cgroup {
    /// `parent_read_at` is when its parent was last read without it, if ever.
    pub fn new(reading: &CgroupReading, parent_read_at: Option<Micros>, now: Moment) -> Self {
        let start = now.back_to(reading.born);
        let absent_at = parent_read_at.filter(|&read| is_born_since(start.boot, read));
        let leaked = reading.state == Occupancy::Empty && absent_at.is_none();
        let since = absent_at.map_or(now.boot, |_| start.boot);
        Self {
            key: reading.key,
            cpus: None,
            counter: CpuCounter::default(),
            pace: None,
            account: (!leaked).then(|| Account::open(start, since)),
            pace_from: Some((since, Micros::ZERO)),
            absent_at,
            seen: Seen::Read,
        }
    }

    /// When it was last known what this cgroup held.
    pub fn read_at(&self) -> Option<Micros> {
        self.counter.read_at().or(self.absent_at)
    }

    /// Presumes it gone until a reading says otherwise.
    pub fn miss(&mut self) {
        if self.seen != Seen::Settled {
            self.seen = Seen::Ending;
        }
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.seen, Seen::Ending | Seen::Settled)
    }

    /// Takes a reading of a cgroup that is still there. The caller credits the time.
    pub fn observe(
        &mut self,
        cpu: Option<CpuTime>,
        state: Occupancy,
        cx: &mut Context,
    ) -> Observed {
        let now = cx.now;
        let read_at = self.read_at();
        let advance = self.counter.advance(cpu, cx);
        let gain = advance.time().unwrap_or_default().total;
        let possible = |since: Micros| (now.boot - since + BOOKING_LAG).times(cx.most_cpus);
        let historic =
            matches!(advance, Advance::First(_)) && read_at.is_none_or(|at| gain > possible(at));
        let worked = if historic { Micros::ZERO } else { gain };
        self.seen = match advance {
            Advance::Unknown => Seen::Unreadable,
            _ => Seen::Read,
        };
        self.follow_pace(worked, now.boot);

        let empty = state == Occupancy::Empty;
        if self.account.is_none() && (!empty || !worked.is_zero()) {
            let start = now.back_to(read_at.unwrap_or(now.boot));
            self.account = Some(Account::open(start, start.boot));
        }
        if let Some(account) = &mut self.account {
            let stayed_empty = account.empty_since.filter(|_| worked.is_zero());
            account.empty_since = empty.then(|| stayed_empty.unwrap_or(now.boot));
            account.frozen = state == Occupancy::Frozen;
            // A directory that was there to be read is there still.
            account.end = None;
        }
        Observed { advance, historic }
    }

    fn follow_pace(&mut self, worked: Micros, now: Micros) {
        let Some((since, used)) = &mut self.pace_from else {
            self.pace_from = Some((now, Micros::ZERO));
            return;
        };
        *used += worked;
        let span = now - *since;
        if span >= PACE_SPAN && self.seen == Seen::Read {
            self.pace = Some(scale(used.0, FULL_PACE, span.0));
            self.pace_from = Some((now, Micros::ZERO));
        }
    }

    /// Its claim on what its parent holds. `likely_pace` stands in for a pace never seen.
    pub fn claim(&self, likely_pace: u64, cx: &Context) -> Option<Claim> {
        if self.account.is_none() || !matches!(self.seen, Seen::Ending | Seen::Unreadable) {
            return None;
        }
        let unseen = self.read_at().map_or(Micros::ZERO, |at| cx.now.boot - at);
        let cpus = self.cpus.as_ref().map_or(cx.most_cpus, CpuSet::count);
        let pace = self.pace.unwrap_or(likely_pace);
        Some(Claim {
            // Never zero: whoever ends alone gets it all, however it last behaved.
            weight: scale(pace + 1, unseen.0 + 1_000, 1_000),
            most: (unseen + BOOKING_LAG).times(cpus),
        })
    }

    /// Ends the account of a cgroup that has gone, given the time that it used unseen.
    pub fn settle(&mut self, tail: Micros, estimated: bool, now: Moment) {
        self.seen = Seen::Settled;
        let read_at = self.read_at().unwrap_or(now.boot);
        let Some(account) = &mut self.account else {
            return;
        };
        let restored = self.pace_from.is_none();
        let unwatched = restored || now.boot - read_at > UNWATCHED;
        account.estimated |= estimated || unwatched;
        if !tail.is_zero() {
            account.empty_since = None;
        }
        let end = match self.pace {
            Some(pace) if unwatched => read_at + Micros(scale(tail.0, FULL_PACE, pace.max(1))),
            _ => now.boot,
        };
        account.end_at(end.min(now.boot), now);
        if estimated || unwatched {
            account.unwatched += account.presence_between(read_at, now.boot);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Claim {
    weight: u64,
    most: Micros,
}

/// Shares what a parent holds among the children that have just gone, by their last rates.
/// The share of a child that is there but cannot be read stays in the pool for it.
pub struct Estate {
    split: Split,
    heaviest: u64,
    total: u64,
    surplus: Micros,
    pub has_claims: bool,
}

impl Estate {
    pub fn new(pool: Pool, claims: impl Iterator<Item = Claim>) -> Self {
        let (total, heaviest) = claims.fold((0_u64, 0), |(total, heaviest), claim| {
            (
                total.saturating_add(claim.weight),
                claim.weight.max(heaviest),
            )
        });
        Self {
            split: Split::new(pool.surplus().0, total),
            heaviest,
            total,
            surplus: pool.surplus(),
            has_claims: total > 0,
        }
    }

    pub fn pay(&mut self, claim: Claim, pool: &mut Pool) -> CpuTime {
        pool.take(Micros(self.split.take(claim.weight)).min(claim.most))
    }

    /// Whether enough was shared by guesswork for it to matter.
    pub fn is_guess(&self) -> bool {
        self.heaviest < self.total && self.surplus > Micros::from_millis(10)
    }
}
