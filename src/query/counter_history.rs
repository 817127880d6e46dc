//! What one counter gained, from its stored samples. It is pure arithmetic.
//!
//! A fall does not show that a counter started again from 0: stores keep stale samples, merge
//! replicas that lag each other, and round. So each sample is placed by its [`Origin`], and only
//! what it adds to the highest value of that origin is a gain. Nothing can then be counted twice.

use std::collections::BTreeMap;
use std::rc::Rc;

/// A sample of a replica that lags may be from a time before the last few restarts.
const REMEMBERED_RESTARTS: usize = 4;
/// Stores that keep 12 digits round a Unix time to this.
const ROUNDED_SECONDS: f64 = 0.02;
/// The share of a value that a store's rounding may take away.
const ROUNDED_SHARE: f64 = 1e-9;
/// A gap in a series that is longer than this is not just the time between two scrapes.
const LONG_GAP: f64 = 150.0;

/// The values of the labels that tell a counter's series apart, such as its domain.
pub type Part = Rc<[String]>;
pub type Values = BTreeMap<Part, f64>;

pub fn is_same_time(a: f64, b: f64) -> bool {
    (a - b).abs() <= ROUNDED_SECONDS
}

/// The start times that were scraped with a sample. Any of them may not have been stored.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Origin {
    /// It changes exactly when the node's counters start again. Release 0.1.0 did not publish it.
    pub accounting_start: Option<f64>,
    /// The node's counters can start again only when this changes, and usually do not.
    pub process_start: Option<f64>,
    /// It changes when a job's counters start again.
    pub job_start: Option<f64>,
}

/// All parts of a counter in one scrape.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub scraped: f64,
    /// When the node took the sample, by its own clock.
    pub sampled: Option<f64>,
    pub origin: Origin,
    pub values: Values,
    /// Whether the node has served a scrape without this counter since the last reading.
    pub follows_absence: bool,
}

impl Reading {
    pub fn time(&self) -> f64 {
        self.sampled.unwrap_or(self.scraped)
    }
}

/// What all parts gained between two readings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gain {
    /// Minus infinity if the counter started from 0 at an unknown time.
    pub since: f64,
    pub until: f64,
    pub amount: f64,
    /// The counter's value afterwards.
    pub reached: f64,
    pub job_start: Option<f64>,
    /// How often the counter had started again before.
    pub restarts: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Gains {
    pub by_part: Values,
    /// Oldest first.
    pub timeline: Vec<Gain>,
    /// How far it fell back without starting again. The gains may be too low by as much.
    pub fallen: f64,
    /// What it held when it was first stored, if that is left out because its time is unknown.
    pub undated: f64,
    pub has_restarted: bool,
    /// The restarts at which the node had forgotten the job, and the start that it then found for it.
    rediscoveries: Vec<(u32, f64)>,
}

impl Gains {
    pub fn total(&self) -> f64 {
        self.by_part.values().fold(0.0, |sum, gain| sum + gain)
    }

    /// A node that has lost its state finds a running job's CPU time whole in its cgroup. This is
    /// the part of the gains that such a counter has counted twice.
    pub fn counted_again(&self) -> f64 {
        let is_repeated = |gain: &&Gain| {
            let mut later = self.rediscoveries.iter();
            later.any(|&(restarts, start)| gain.restarts < restarts && gain.until > start)
        };
        let repeated = self.timeline.iter().filter(is_repeated);
        repeated.map(|gain| gain.amount).sum()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// Whether what it holds at its first reading counts as gained.
    pub starts_from_zero: bool,
    /// A step's series start again, with nothing to tell it by, when its job comes back to a node
    /// after they have been dropped.
    pub may_start_again_unannounced: bool,
}

/// The time between two starts from 0.
#[derive(Clone, Debug)]
struct Stretch {
    restarts: u32,
    origin: Origin,
    highest: Values,
    /// Of the latest reading that was not stale.
    time: f64,
    sampled: Option<f64>,
    starts_from_zero: bool,
    /// What it gained each second before that reading, or before its fall.
    rate: f64,
    fall: Option<Fall>,
}

/// Readings that are below the highest value without being stale.
#[derive(Clone, Copy, Debug)]
struct Fall {
    /// The time of the last reading before them.
    since: f64,
    /// 0 once it has been reported.
    depth: f64,
}

fn agree(a: Option<f64>, b: Option<f64>) -> Option<bool> {
    a.zip(b).map(|(a, b)| is_same_time(a, b))
}

impl Stretch {
    fn is_stale(&self, reading: &Reading) -> bool {
        (reading.sampled.zip(self.sampled)).is_some_and(|(now, before)| now <= before)
    }

    fn shortfall(&self, values: &Values) -> f64 {
        let below = |(part, value): (&Part, &f64)| {
            let highest = self.highest.get(part)?;
            (*value < highest * (1.0 - ROUNDED_SHARE)).then_some(highest - value)
        };
        values.iter().filter_map(below).sum()
    }

    fn is_contradicted_by(&self, origin: Origin) -> bool {
        agree(self.origin.accounting_start, origin.accounting_start) == Some(false)
            || agree(self.origin.job_start, origin.job_start) == Some(false)
    }

    fn is_confirmed_by(&self, origin: Origin) -> bool {
        !self.is_contradicted_by(origin)
            && (agree(self.origin.accounting_start, origin.accounting_start) == Some(true)
                || agree(self.origin.process_start, origin.process_start) == Some(true))
    }

    /// For a reading whose origin does not contradict it.
    fn has_ended_before(&self, reading: &Reading, rules: Rules) -> bool {
        if self.is_stale(reading) {
            return false;
        }
        let (shortfall, highest) = (
            self.shortfall(&reading.values),
            self.highest.values().sum::<f64>(),
        );
        let looks_new =
            shortfall > highest / 2.0 || shortfall > 0.0 && reading.time() - self.time > LONG_GAP;
        if rules.may_start_again_unannounced && (reading.follows_absence || looks_new) {
            return true;
        }
        match agree(self.origin.process_start, reading.origin.process_start) {
            _ if self.is_confirmed_by(reading.origin) => false,
            // An exporter that restores its state never serves a lower value than before.
            Some(_) => shortfall > 0.0,
            // The size of the fall is the last resort, for series that were stored with no origin.
            None => looks_new && self.origin.job_start.is_none() && !self.expects_origin(reading),
        }
    }

    /// Returns how far the counter has gone back, once that is certain. One low sample after which
    /// it is where it would have been anyway is a glitch, and has cost nothing.
    fn follow_fall(&mut self, time: f64, shortfall: f64, gain: f64) -> f64 {
        let earlier = self.fall.take();
        match earlier {
            None if shortfall > 0.0 => {
                let (since, depth) = (self.time, shortfall);
                self.fall = Some(Fall { since, depth });
            }
            None if time > self.time => self.rate = gain / (time - self.time),
            Some(fall) if shortfall > 0.0 => self.fall = Some(Fall { depth: 0.0, ..fall }),
            _ => {}
        }
        let is_made_up =
            |fall: &Fall| shortfall == 0.0 && gain > self.rate * (time - fall.since) - fall.depth;
        (earlier.filter(|fall| !is_made_up(fall))).map_or(0.0, |fall| fall.depth)
    }

    /// Whether this reading alone lacks the origin, so that a later one will settle the matter.
    fn expects_origin(&self, reading: &Reading) -> bool {
        self.origin != Origin::default() && reading.origin == Origin::default()
    }
}

#[derive(Clone, Debug, Default)]
pub struct CounterHistory {
    /// Oldest first.
    stretches: Vec<Stretch>,
}

impl CounterHistory {
    pub fn is_above(&self, values: &Values) -> bool {
        (self.stretches.last()).is_some_and(|stretch| stretch.shortfall(values) > 0.0)
    }

    /// Readings are given in the order in which they were scraped.
    pub fn observe(&mut self, reading: &Reading, rules: Rules, gains: &mut Gains) {
        let place = self.place_of(reading, rules);
        let place = place.unwrap_or_else(|| self.start_stretch(reading, rules, gains));
        let stretch = &mut self.stretches[place];
        let (is_stale, shortfall) = (
            stretch.is_stale(reading),
            stretch.shortfall(&reading.values),
        );

        let mut amount = 0.0;
        for (part, &value) in &reading.values {
            // A part that a job gains later, such as dram, starts from 0 like the job.
            let from_zero = stretch.starts_from_zero
                || !stretch.highest.is_empty() && stretch.origin.job_start.is_some();
            let highest = stretch.highest.get(part).copied();
            if highest.is_none() && !from_zero {
                gains.undated += value;
            }
            let gain = (value - highest.unwrap_or(if from_zero { 0.0 } else { value })).max(0.0);
            *gains.by_part.entry(part.clone()).or_default() += gain;
            amount += gain;
        }
        for (part, &value) in &reading.values {
            let highest = stretch.highest.entry(part.clone()).or_insert(value);
            *highest = highest.max(value);
        }
        if amount > 0.0 {
            gains.timeline.push(Gain {
                since: stretch.time.min(reading.time()),
                until: reading.time(),
                amount,
                reached: stretch.highest.values().sum(),
                job_start: stretch.origin.job_start.or(reading.origin.job_start),
                restarts: stretch.restarts,
            });
        }
        if is_stale {
            return;
        }
        gains.fallen += stretch.follow_fall(reading.time(), shortfall, amount);
        let (known, seen) = (stretch.origin, reading.origin);
        stretch.origin = Origin {
            accounting_start: seen.accounting_start.or(known.accounting_start),
            process_start: seen.process_start.or(known.process_start),
            job_start: seen.job_start.or(known.job_start),
        };
        (stretch.time, stretch.sampled) = (reading.time(), reading.sampled.or(stretch.sampled));
    }

    fn place_of(&self, reading: &Reading, rules: Rules) -> Option<usize> {
        let last = |is_meant: &dyn Fn(&Stretch) -> bool| self.stretches.iter().rposition(is_meant);
        let confirmed = last(&|stretch| stretch.is_confirmed_by(reading.origin));
        let place = confirmed.or_else(|| last(&|it| !it.is_contradicted_by(reading.origin)))?;
        let stretch = &self.stretches[place];
        // Where origins cannot tell two stretches apart, a stale sample goes by its time.
        let is_before_it = |earlier: &Stretch| {
            !earlier.is_contradicted_by(reading.origin) && earlier.is_stale(reading)
        };
        let earlier = self.stretches[..place].iter().position(is_before_it);
        let is_ambiguous = confirmed.is_none() || rules.may_start_again_unannounced;
        match stretch.has_ended_before(reading, rules) {
            true => None,
            false => earlier.filter(|_| is_ambiguous).or(Some(place)),
        }
    }

    fn start_stretch(&mut self, reading: &Reading, rules: Rules, gains: &mut Gains) -> usize {
        let before = self.stretches.last().map(|stretch| stretch.time);
        let Origin {
            accounting_start,
            job_start,
            ..
        } = reading.origin;
        let starts = [before, accounting_start, job_start].into_iter().flatten();
        let restarts = self.stretches.last().map_or(0, |last| last.restarts + 1);
        let was_forgotten = self.stretches.last().is_some_and(|last| {
            let process = agree(last.origin.process_start, reading.origin.process_start);
            last.is_contradicted_by(reading.origin)
                || process == Some(false) && !reading.follows_absence
        });
        let rediscovery = job_start.filter(|_| was_forgotten).map(|at| (restarts, at));
        gains.rediscoveries.extend(rediscovery);
        gains.has_restarted |= before.is_some();
        if self.stretches.len() == REMEMBERED_RESTARTS {
            self.stretches.remove(0);
        }
        self.stretches.push(Stretch {
            restarts,
            origin: reading.origin,
            highest: Values::new(),
            time: starts.fold(f64::NEG_INFINITY, f64::max),
            sampled: None,
            starts_from_zero: before.is_some() || rules.starts_from_zero,
            rate: 0.0,
            fall: None,
        });
        self.stretches.len() - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FROM_ZERO: Rules = Rules {
        starts_from_zero: true,
        may_start_again_unannounced: false,
    };

    fn reading(sampled: f64, origin: Origin, values: &[f64]) -> Reading {
        let part = |(index, &value): (usize, &f64)| (Part::from([index.to_string()]), value);
        Reading {
            scraped: sampled,
            sampled: Some(sampled),
            origin,
            values: values.iter().enumerate().map(part).collect(),
            follows_absence: false,
        }
    }

    fn process(start: f64) -> Origin {
        Origin {
            process_start: Some(start),
            ..Origin::default()
        }
    }

    fn gains(rules: Rules, readings: &[Reading]) -> Gains {
        let (mut history, mut gains) = (CounterHistory::default(), Gains::default());
        for reading in readings {
            history.observe(reading, rules, &mut gains);
        }
        gains
    }

    #[test]
    fn a_part_that_hides_its_restart_is_counted() {
        let readings = [
            reading(10.0, process(0.0), &[90.0, 2.0]),
            reading(40.0, process(30.0), &[85.0, 30.0]),
        ];
        assert_eq!(gains(FROM_ZERO, &readings).total(), 207.0);
    }

    #[test]
    fn a_restart_that_passes_the_old_value_is_told_by_the_accounting_start() {
        let since = |start| Origin {
            accounting_start: Some(start),
            ..process(start)
        };
        let readings = [
            reading(10.0, since(0.0), &[10.0]),
            reading(90.0, since(30.0), &[60.0]),
        ];
        assert_eq!(gains(FROM_ZERO, &readings).total(), 70.0);
    }

    #[test]
    fn rounding_is_no_fall() {
        let values = [1e9, 1e9 - 1e-3, 1e9 - 1e-3, 1e9 - 1e-3, 1e9 + 5.0];
        let readings = (0..).zip(values);
        let readings = readings.map(|(at, value)| reading(at.into(), Origin::default(), &[value]));
        let gains = gains(FROM_ZERO, &Vec::from_iter(readings));
        assert_eq!((gains.total(), gains.fallen), (1e9 + 5.0, 0.0));
    }

    #[test]
    fn a_counter_that_goes_back_says_by_how_much() {
        let readings = (0..).zip([100.0, 20.0, 30.0, 130.0]);
        let readings = readings.map(|(at, value)| reading(at.into(), process(0.0), &[value]));
        let gains = gains(FROM_ZERO, &Vec::from_iter(readings));
        assert_eq!((gains.total(), gains.fallen), (130.0, 80.0));
    }

    #[test]
    fn one_low_sample_is_a_glitch_only_if_the_next_makes_up_for_it() {
        for (next, fallen) in [(130.0, 0.0), (115.0, 5.0)] {
            let readings = (1..).zip([100.0, 110.0, 105.0, next]);
            let readings = readings.map(|(at, value)| reading(at.into(), process(0.0), &[value]));
            assert_eq!(gains(FROM_ZERO, &Vec::from_iter(readings)).fallen, fallen);
        }
    }

    #[test]
    fn a_step_that_was_dropped_starts_again_even_at_a_higher_value() {
        let back = Reading {
            follows_absence: true,
            ..reading(900.0, process(0.0), &[2_081.0])
        };
        let rules = Rules {
            may_start_again_unannounced: true,
            ..FROM_ZERO
        };
        let readings = [reading(100.0, process(0.0), &[2_073.0]), back];
        assert_eq!(gains(rules, &readings).total(), 4_154.0);
    }

    /// A counter gains 1 a second, and is read every 30 s by replicas that lag by up to 100 s.
    #[test]
    fn lagging_replicas_across_restarts_add_nothing() {
        for seed in 0..2_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut served, mut origin, mut value) = (Vec::new(), process(0.0), 0.0);
            let mut zeroed = 0.0;
            for tick in 1..200 {
                let now = f64::from(tick) * 30.0;
                if tick % 20 == 0 && tick < 190 && random.bool() {
                    origin = process(now - 30.0);
                    if random.bool() {
                        (value, zeroed) = (0.0, now - 30.0);
                    }
                }
                value += 30.0;
                origin.accounting_start = (seed % 2 == 0).then_some(zeroed);
                served.push(reading(now, origin, &[value]));
            }
            let mut stored = Vec::new();
            for (index, fresh) in served.iter().enumerate() {
                stored.push(fresh.clone());
                let late = &served[index.saturating_sub(random.usize(..4))];
                stored.extend(random.bool().then(|| late.clone()));
            }
            let gains = gains(FROM_ZERO, &stored);
            assert_eq!((gains.total(), gains.fallen), (199.0 * 30.0, 0.0), "{seed}");
        }
    }
}
