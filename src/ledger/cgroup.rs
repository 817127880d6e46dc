//! What job and step cgroups have in common: a counter, a life, and an open account.

use serde::{Deserialize, Serialize};

use super::counter::{Advance, CpuCounter};
use super::estate::{Absence, Claim, WHOLE_GUESS};
use super::{BOOKING_LAG, Context, LATENESS, Tick};
use crate::model::{
    CgroupKey, CgroupReading, CpuSet, CpuTime, Micros, Moment, Occupancy, Usage, scale,
};

/// A cgroup that stays empty for this long has ended. A new one is empty for milliseconds.
const EMPTY_GRACE: Micros = Micros::from_secs(3);
/// Directory times are coarse, and a directory can appear while its parent is being read.
const BIRTH_MARGIN: Micros = Micros::from_millis(100);
/// A rate over less time than this is mostly rounding to scheduler ticks.
const PACE_SPAN: Micros = Micros::from_millis(50);
/// In less time than this, hardly a job comes and goes.
const TIME_FOR_A_JOB: Micros = Micros::from_secs(3);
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
    /// Usage in this interval, not yet in `usage`. Books that wait for cgroups are saved with some.
    #[serde(default, with = "cpu_time_only")]
    pub fresh: Usage,
    /// The part of the fresh CPU time that was really used in this interval.
    #[serde(default)]
    pub worked: Micros,
    /// When jobwatt began to account for its energy.
    #[serde(skip)]
    since: Micros,
    #[serde(skip)]
    pub frozen: bool,
}

/// Between two samples, fresh usage has nothing else.
mod cpu_time_only {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::model::Usage;

    pub fn serialize<S: Serializer>(usage: &Usage, serializer: S) -> Result<S::Ok, S::Error> {
        usage.cpu.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Usage, D::Error> {
        Ok(Usage {
            cpu: Deserialize::deserialize(deserializer)?,
            ..Usage::default()
        })
    }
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
    /// When it was last seen, or before that its parent. `None` after a restart.
    #[serde(skip)]
    seen_at: Option<Micros>,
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
    pub fn new(reading: &CgroupReading, parent_read_at: Option<Micros>, cx: &Context) -> Self {
        let now = cx.now;
        let mut start = now.back_to(reading.born);
        let absent_at = parent_read_at.filter(|&read| is_born_since(start.boot, read));
        let unwatched_since = absent_at.filter(|&at| now.boot - at > cx.longest_interval);
        if let Some((since, cpu)) = unwatched_since.zip(reading.cpu) {
            // A directory can look younger than it is, but not than its CPU time.
            let cpus = reading.cpus.as_ref().map_or(cx.most_cpus, CpuSet::count);
            let least_age = Micros(cpu.total.0 / u64::from(cpus.max(1)));
            start = now.back_to(start.boot.min((now.boot - least_age).max(since)));
        }
        let leaked = reading.state == Occupancy::Empty && absent_at.is_none();
        let since = absent_at.map_or(now.boot, |_| start.boot);
        let mut account = Account::open(start, since);
        if unwatched_since.is_some() && now.boot - since > LATENESS {
            (account.estimated, account.unwatched) = (true, now.boot - since);
        }
        Self {
            key: reading.key,
            cpus: None,
            counter: CpuCounter::default(),
            pace: None,
            account: (!leaked).then_some(account),
            pace_from: Some((since, Micros::ZERO)),
            absent_at,
            seen_at: absent_at.or(Some(now.boot)),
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
        self.seen_at = Some(now.boot);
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

    /// Whether jobwatt was down, stalled or blind since it last saw this cgroup.
    fn is_unwatched(&self, cx: &Context) -> bool {
        (self.seen_at).is_none_or(|at| cx.now.boot - at > cx.longest_interval)
    }

    fn most_cpus(&self, cx: &Context) -> u32 {
        self.cpus
            .as_ref()
            .map_or(cx.most_cpus, CpuSet::count)
            .max(1)
    }

    /// Its claim on what its parent holds. `likely_pace` stands in for a pace never seen.
    pub fn claim(&self, likely_pace: u64, cx: &Context) -> Option<Claim> {
        if self.account.is_none() || !matches!(self.seen, Seen::Ending | Seen::Unreadable) {
            return None;
        }
        let length = self.read_at().map_or(Micros::ZERO, |at| cx.now.boot - at);
        let cpus = self.most_cpus(cx);
        let may_have_successor = self.is_unwatched(cx) && length > TIME_FOR_A_JOB;
        let pace = self.pace.filter(|_| may_have_successor);
        Some(Claim {
            // Never zero: whoever is seen to end alone gets it all, however it last behaved.
            weight: scale(
                self.pace.unwrap_or(likely_pace) + 1,
                length.0 + 1_000,
                1_000,
            ),
            most: (length + BOOKING_LAG).times(cpus),
            is_waiting: self.seen == Seen::Unreadable,
            absence: pace.map(|pace| Absence { length, pace, cpus }),
        })
    }

    /// Ends the account of a cgroup that has gone, given the time that it used unseen, and the
    /// thousandths of that which are a guess.
    pub fn settle(&mut self, tail: Micros, guess: Option<u64>, cx: &Context) {
        self.seen = Seen::Settled;
        let (now, unwatched) = (cx.now, self.is_unwatched(cx));
        let read_at = self.read_at().unwrap_or(now.boot);
        let pace = (self.pace).unwrap_or(u64::from(self.most_cpus(cx)) * FULL_PACE);
        let Some(account) = &mut self.account else {
            return;
        };
        account.estimated |= guess.is_some() || unwatched;
        if !tail.is_zero() {
            account.empty_since = None;
        }
        let unseen = account.alive_until(now.boot) - read_at;
        if !unwatched {
            // Up to one ordinary interval, a guess is no coarser than a measurement.
            let guessed = scale(unseen.0, guess.unwrap_or(0), WHOLE_GUESS);
            account.unwatched += Micros(guessed) - LATENESS;
            return account.end_at(now.boot, now);
        }
        // It may have ended at any moment since, so all that time is a guess.
        account.unwatched += unseen;
        let lived = Micros(scale(tail.0, FULL_PACE, pace.max(1)));
        if self.counter.read_at().is_none() && self.seen_at == self.absent_at {
            // It came and went unseen. Only its CPU time tells how long it lived at least.
            account.start = now.back_to((now.boot - lived).max(read_at));
            return account.end_at(now.boot, now);
        }
        let end = (read_at + lived).max(self.seen_at.unwrap_or_default());
        account.end_at(end.min(now.boot), now);
    }
}
