//! Works out how much one counter increased, from its values in one scrape after another.
//!
//! PromQL takes every decrease for a *reset*, that is, a new start from 0. But stores also return
//! *stale* samples, which repeat an older state of the node, as when they merge replicas that lag
//! each other. For the values 100, 130, 110 (stale), 160, PromQL counts 30 + 110 + 50 = 190, where
//! the counter increased by 60.
//!
//! So a reset is recognised by three *start times* that are scraped with the counter: when the
//! node's counters were last at 0 (`accounting`), when the exporter started (`process`), and when
//! the job did (`job`). A restart is usually no reset, because the exporter restores its counters
//! from its *state*, which it saves on disk.
//!
//! The time from one reset to the next is a *segment*. Each scrape is assigned to a segment, and
//! only what exceeds that segment's highest value so far is an increase: above, 30 + 0 + 30.
//! Nothing can then be counted twice. All times are Unix seconds, and nothing here does any I/O.

use super::increases::{Increase, Increases, SeriesValues, StateLoss};
use super::start_times::StartTimes;
use crate::query::prometheus::rounding::{is_above, is_later, is_same_time};

/// Several segments are kept, because a stale sample may be from before the last few resets.
const REMEMBERED_SEGMENTS: usize = 4;
/// A value that is lower by this fraction of it is no decrease, which leaves room for rounding.
const TOLERATED_FALL: f64 = 1e-9;
/// A longer gap in a series is more than the usual time between two scrapes.
const LONG_GAP_SECONDS: f64 = 150.0;

/// All series of a counter in one scrape. A job's energy, for example, is one counter with a series
/// for `package` and one for `dram`.
#[derive(Clone, Debug, Default)]
pub struct ScrapedCounter {
    /// The scrape's timestamp, by Prometheus's clock.
    pub scraped_at: f64,
    /// When the exporter last read its meters before this scrape, by the node's clock.
    pub sampled_at: Option<f64>,
    pub starts: StartTimes,
    pub values: SeriesValues,
    /// Whether a scrape of the node lacked this counter, since the last scrape that had it.
    pub follows_absence: bool,
}

impl ScrapedCounter {
    /// When the counter had these values, as well as that is known.
    pub fn time(&self) -> f64 {
        self.sampled_at.unwrap_or(self.scraped_at)
    }
}

/// What the caller knows about a counter that its samples do not show.
#[derive(Clone, Copy, Debug)]
pub struct CountingRules {
    /// Whether the counter's first value is an increase from 0. Otherwise it is only the baseline.
    pub counts_first_value: bool,
    /// Whether the counter can be reset while all start times stay the same. A job step's counter
    /// can: the step ends and its series leave the metrics, the job is requeued to the same node,
    /// and a new step gets the same number.
    pub may_reset_silently: bool,
}

/// The time from one reset of a counter to the next.
#[derive(Clone, Debug)]
struct CounterSegment {
    resets_before: u32,
    /// The latest known value of each start time.
    starts: StartTimes,
    /// Each series' highest value so far.
    highest: SeriesValues,
    /// The values from which the counter goes on unless it is reset. They are below `highest` after
    /// a decrease that the start times have shown to be no reset.
    current: SeriesValues,
    /// The time of the latest scrape that was not stale. Until there is one, the segment's start.
    time: f64,
    /// The newest `sampled_at` of any scrape in this segment.
    sampled_at: Option<f64>,
    /// The `sampled_at` of its first scrape.
    first_sampled_at: Option<f64>,
    counts_first_value: bool,
    /// The increase per second between the latest two scrapes that were not part of a decrease.
    rate: f64,
    decrease: Option<OpenDecrease>,
}

/// A time in which the counter is below its highest value, in scrapes that are not stale.
#[derive(Clone, Copy, Debug)]
struct OpenDecrease {
    /// The time of the last scrape before the decrease.
    since: f64,
    /// How far the counter went back. It is set to 0 once the caller has been told.
    depth: f64,
}

/// Whether a start time is the same in two scrapes, or `None` if either scrape lacks it.
fn same_start(a: Option<f64>, b: Option<f64>) -> Option<bool> {
    a.zip(b).map(|(a, b)| is_same_time(a, b))
}

/// How far `values` are below `earlier`, added up over the series.
fn shortfall(earlier: &SeriesValues, values: &SeriesValues) -> f64 {
    let below = values.iter().filter_map(|(series, value)| {
        let earlier = earlier.get(series)?;
        (*value < earlier * (1.0 - TOLERATED_FALL)).then_some(earlier - value)
    });
    below.sum()
}

impl CounterSegment {
    /// Whether the scrape is stale: its values were read no later than some that this segment has.
    fn finds_stale(&self, scrape: &ScrapedCounter) -> bool {
        (scrape.sampled_at.zip(self.sampled_at))
            .is_some_and(|(sampled, newest)| !is_later(sampled, newest))
    }

    /// Whether these start times prove that a scrape belongs to another segment.
    fn is_contradicted_by(&self, starts: StartTimes) -> bool {
        same_start(self.starts.accounting, starts.accounting) == Some(false)
            || same_start(self.starts.job, starts.job) == Some(false)
    }

    /// Whether the scrape only repeats a job's last values from before the node's counters were
    /// reset. An OpenTelemetry Collector serves those for minutes, beside the node's new series.
    fn is_repeated_by(&self, scrape: &ScrapedCounter) -> bool {
        let is_same = |(series, &value): (_, &f64)| {
            (self.highest.get(series))
                .is_some_and(|&highest| !is_above(value, highest) && !is_above(highest, value))
        };
        same_start(self.starts.job, scrape.starts.job) == Some(true)
            && self.is_contradicted_by(scrape.starts)
            && scrape.values.iter().all(is_same)
    }

    /// Whether these start times show that the node's counters were not reset since this segment.
    fn is_confirmed_by(&self, starts: StartTimes) -> bool {
        !self.is_contradicted_by(starts)
            && (same_start(self.starts.accounting, starts.accounting) == Some(true)
                || same_start(self.starts.process, starts.process) == Some(true))
    }

    /// Judges whether the counter was reset between this segment and the scrape. It is called only
    /// if the scrape's start times do not contradict the segment's.
    fn was_reset_before(&self, scrape: &ScrapedCounter, rules: CountingRules) -> bool {
        if self.finds_stale(scrape) {
            return false;
        }
        let shortfall = shortfall(&self.current, &scrape.values);
        let fell_by_half = shortfall > self.current.values().sum::<f64>() / 2.0;
        let fell_in_a_gap = shortfall > 0.0 && scrape.time() - self.time > LONG_GAP_SECONDS;
        let is_like_a_reset = fell_by_half || fell_in_a_gap;
        if rules.may_reset_silently && (scrape.follows_absence || is_like_a_reset) {
            return true;
        }
        if self.is_confirmed_by(scrape.starts) {
            return false;
        }
        if same_start(self.starts.process, scrape.starts.process).is_some() {
            // The exporter has restarted. If it had restored its state, no value would be lower.
            return shortfall > 0.0;
        }
        // The size of the decrease is the last resort, for a store that lacks the start times. If
        // only this scrape lacks them, the next one will show whether there was a reset.
        let none = StartTimes::default();
        let only_this_scrape_lacks_them = self.starts != none && scrape.starts == none;
        is_like_a_reset && self.starts.job.is_none() && !only_this_scrape_lacks_them
    }

    /// Raises the highest values to the scrape's, adds the difference to `increases.by_series`, and
    /// returns its sum.
    fn raise_highest(&mut self, values: &SeriesValues, increases: &mut Increases) -> f64 {
        // A series that a job gets later, such as `dram`, starts from 0 as the job did.
        let is_known_job = !self.highest.is_empty() && self.starts.job.is_some();
        let counts_new_series_from_zero = self.counts_first_value || is_known_job;
        let mut sum = 0.0;
        for (series, &value) in values {
            let baseline = match self.highest.get(series) {
                Some(&highest) => highest,
                None if counts_new_series_from_zero => 0.0,
                None => {
                    // It is unknown when this much was counted, so it is only a baseline, and is
                    // noted apart from the increases.
                    increases.undated += value;
                    value
                }
            };
            // A rise by rounding alone would put a job that has ended on the next period's bill.
            let value = if is_above(value, baseline) {
                value
            } else {
                baseline
            };
            let amount = value - baseline;
            *increases.by_series.entry(series.clone()).or_default() += amount;
            sum += amount;
            self.highest.insert(series.clone(), value);
        }
        sum
    }

    /// The scrape must not be stale.
    fn update_current(&mut self, scrape: &ScrapedCounter) {
        // Without start times, a low value may be a reset that only the next scrape will show.
        let may_lower = self.is_confirmed_by(scrape.starts);
        for (series, &value) in &scrape.values {
            let current = self.current.entry(series.clone()).or_insert(value);
            *current = if may_lower { value } else { current.max(value) };
        }
    }

    /// Takes each scrape's [`shortfall`] and increase, and returns how much of a decrease to
    /// report. One low scrape proves nothing, so the scrape after it decides. After 100, 110, 105:
    /// - 130 is where the earlier rate leads, so nothing was lost, and 0 is returned.
    /// - 115 shows that the counter really went back, and 5 is returned.
    ///
    /// A decrease is reported only once, however long the counter stays low.
    fn confirm_decrease(&mut self, time: f64, shortfall: f64, increase: f64) -> f64 {
        let Some(decrease) = self.decrease.take() else {
            if shortfall > 0.0 {
                self.decrease = Some(OpenDecrease {
                    since: self.time,
                    depth: shortfall,
                });
            } else if time > self.time {
                self.rate = increase / (time - self.time);
            }
            return 0.0;
        };
        if shortfall > 0.0 {
            self.decrease = Some(OpenDecrease {
                depth: 0.0,
                ..decrease
            });
            return decrease.depth;
        }
        let expected = self.rate * (time - decrease.since);
        let has_caught_up = increase > expected - decrease.depth;
        if has_caught_up { 0.0 } else { decrease.depth }
    }
}

/// What has to be remembered of one counter, to tell what its next scrape adds.
#[derive(Clone, Debug, Default)]
pub struct CounterHistory {
    /// Oldest first.
    segments: Vec<CounterSegment>,
}

impl CounterHistory {
    /// Whether the counter has been higher than `values` since its latest reset.
    pub fn has_been_above(&self, values: &SeriesValues) -> bool {
        (self.segments.last()).is_some_and(|segment| shortfall(&segment.highest, values) > 0.0)
    }

    /// Adds what this scrape shows to `increases`. Scrapes must come in the order of `scraped_at`.
    pub fn observe(
        &mut self,
        scrape: &ScrapedCounter,
        rules: CountingRules,
        increases: &mut Increases,
    ) {
        if (self.segments.last()).is_some_and(|segment| segment.is_repeated_by(scrape)) {
            return;
        }
        let index = self.find_segment(scrape, rules);
        let index = index.unwrap_or_else(|| self.start_segment(scrape, rules, increases));
        let segment = &mut self.segments[index];
        let shortfall = shortfall(&segment.highest, &scrape.values);
        let amount = segment.raise_highest(&scrape.values, increases);
        if amount > 0.0 {
            increases.timeline.push(Increase {
                since: segment.time.min(scrape.time()),
                until: scrape.time(),
                amount,
                value_after: segment.highest.values().sum(),
                job_start: segment.starts.job.or(scrape.starts.job),
                resets_before: segment.resets_before,
            });
        }
        if segment.finds_stale(scrape) {
            return;
        }
        segment.update_current(scrape);
        increases.decrease += segment.confirm_decrease(scrape.time(), shortfall, amount);
        segment.starts = StartTimes {
            accounting: scrape.starts.accounting.or(segment.starts.accounting),
            process: scrape.starts.process.or(segment.starts.process),
            job: scrape.starts.job.or(segment.starts.job),
        };
        segment.time = scrape.time();
        segment.sampled_at = scrape.sampled_at.or(segment.sampled_at);
    }

    /// The index of the segment that a scrape belongs to, or `None` if the scrape begins a new one.
    fn find_segment(&self, scrape: &ScrapedCounter, rules: CountingRules) -> Option<usize> {
        let is_confirmed = |segment: &CounterSegment| segment.is_confirmed_by(scrape.starts);
        let is_possible = |segment: &CounterSegment| !segment.is_contradicted_by(scrape.starts);
        // A stale scrape from just before a restart has the old process's start time, which may fit
        // only an earlier segment. So one from the midst of a segment is assigned by its time.
        let is_from_within = |segment: &CounterSegment| {
            let is_after_first = (segment.first_sampled_at.zip(scrape.sampled_at))
                .is_some_and(|(first, sampled)| !is_later(first, sampled));
            is_possible(segment) && is_after_first && segment.finds_stale(scrape)
        };
        if let Some(index) = self.segments.iter().rposition(is_from_within) {
            return Some(index);
        }
        let confirmed = self.segments.iter().rposition(is_confirmed);
        let latest = confirmed.or_else(|| self.segments.iter().rposition(is_possible))?;
        if self.segments[latest].was_reset_before(scrape, rules) {
            return None;
        }
        if confirmed.is_some() && !rules.may_reset_silently {
            return Some(latest);
        }
        // The start times fit more than one segment, so a stale scrape is assigned by its time.
        let mut earlier = self.segments[..latest].iter();
        let by_time =
            earlier.position(|segment| is_possible(segment) && segment.finds_stale(scrape));
        Some(by_time.unwrap_or(latest))
    }

    /// Begins a segment for the counter's first scrape, or its first after a reset, and returns the
    /// segment's index.
    fn start_segment(
        &mut self,
        scrape: &ScrapedCounter,
        rules: CountingRules,
        increases: &mut Increases,
    ) -> usize {
        let previous = self.segments.last();
        let resets_before = previous.map_or(0, |previous| previous.resets_before + 1);
        // An exporter that has lost its state reads a running job's whole CPU time again. The loss
        // is noted, so that the caller can subtract what was counted twice.
        let has_lost_state = previous.is_some_and(|previous| {
            let has_restarted =
                same_start(previous.starts.process, scrape.starts.process) == Some(false);
            previous.is_contradicted_by(scrape.starts) || has_restarted && !scrape.follows_absence
        });
        if let Some(job_start) = scrape.starts.job.filter(|_| has_lost_state) {
            increases.state_losses.push(StateLoss {
                reset: resets_before,
                job_start,
            });
        }
        increases.was_reset |= previous.is_some();
        // The new segment began no earlier than any of these times.
        let lower_bounds = [
            previous.map(|previous| previous.time),
            scrape.starts.accounting,
            scrape.starts.job,
        ];
        let segment = CounterSegment {
            resets_before,
            starts: scrape.starts,
            highest: SeriesValues::new(),
            current: SeriesValues::new(),
            time: (lower_bounds.into_iter().flatten()).fold(f64::NEG_INFINITY, f64::max),
            sampled_at: None,
            first_sampled_at: scrape.sampled_at,
            counts_first_value: previous.is_some() || rules.counts_first_value,
            rate: 0.0,
            decrease: None,
        };
        if self.segments.len() == REMEMBERED_SEGMENTS {
            self.segments.remove(0);
        }
        self.segments.push(segment);
        self.segments.len() - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FROM_ZERO: CountingRules = CountingRules {
        counts_first_value: true,
        may_reset_silently: false,
    };

    /// A scrape with one series for each value.
    fn scrape(time: f64, starts: StartTimes, values: &[f64]) -> ScrapedCounter {
        let series = |(index, &value): (usize, &f64)| ([index.to_string()].into(), value);
        ScrapedCounter {
            scraped_at: time,
            sampled_at: Some(time),
            starts,
            values: values.iter().enumerate().map(series).collect(),
            follows_absence: false,
        }
    }

    fn process_started(time: f64) -> StartTimes {
        StartTimes {
            process: Some(time),
            ..StartTimes::default()
        }
    }

    fn increases(rules: CountingRules, scrapes: &[ScrapedCounter]) -> Increases {
        let (mut history, mut increases) = (CounterHistory::default(), Increases::default());
        for scrape in scrapes {
            history.observe(scrape, rules, &mut increases);
        }
        increases
    }

    /// The total increase and the decrease of a series that is scraped once a second.
    fn total_and_decrease(starts: StartTimes, values: &[f64]) -> (f64, f64) {
        let scrapes = (1..).zip(values);
        let scrapes = scrapes.map(|(time, &value)| scrape(time.into(), starts, &[value]));
        let increases = increases(FROM_ZERO, &Vec::from_iter(scrapes));
        (increases.total(), increases.decrease)
    }

    #[test]
    fn a_reset_that_shows_in_one_series_applies_to_all() {
        let scrapes = [
            scrape(10.0, process_started(0.0), &[90.0, 2.0]),
            scrape(40.0, process_started(30.0), &[85.0, 30.0]),
        ];
        assert_eq!(increases(FROM_ZERO, &scrapes).total(), 207.0);
    }

    #[test]
    fn a_reset_that_passes_the_old_value_is_told_by_the_accounting_start() {
        let since = |start| StartTimes {
            accounting: Some(start),
            ..process_started(start)
        };
        let scrapes = [
            scrape(10.0, since(0.0), &[10.0]),
            scrape(90.0, since(30.0), &[60.0]),
        ];
        assert_eq!(increases(FROM_ZERO, &scrapes).total(), 70.0);
    }

    #[test]
    fn a_job_s_value_that_outlasts_a_reboot_is_counted_once() {
        let booted = |at| StartTimes {
            accounting: Some(at),
            process: Some(at),
            job: Some(5.0),
        };
        let scrapes = [
            scrape(10.0, booted(0.0), &[500.0]),
            scrape(90.0, booted(80.0), &[500.0]),
        ];
        assert_eq!(increases(FROM_ZERO, &scrapes).total(), 500.0);
    }

    #[test]
    fn rounding_is_no_decrease() {
        let values = [1e9, 1e9 - 1e-3, 1e9 - 1e-3, 1e9 - 1e-3, 1e9 + 5.0];
        let found = total_and_decrease(StartTimes::default(), &values);
        assert_eq!(found, (1e9 + 5.0, 0.0));
    }

    #[test]
    fn rounding_is_no_increase() {
        let scrapes = [(1.0, 6390.899780999999), (2.0, 6390.899781)]
            .map(|(time, value)| scrape(time, StartTimes::default(), &[value]));
        assert_eq!(increases(FROM_ZERO, &scrapes).timeline.len(), 1);
    }

    #[test]
    fn a_counter_that_goes_back_says_by_how_much() {
        let found = total_and_decrease(process_started(0.0), &[100.0, 20.0, 30.0, 130.0]);
        assert_eq!(found, (130.0, 80.0));
    }

    #[test]
    fn a_restart_after_a_decrease_is_a_reset_only_if_the_counter_falls_again() {
        for (after_restart, total) in [(85.0, 100.0), (5.0, 105.0)] {
            let scrapes = [
                scrape(10.0, process_started(0.0), &[100.0]),
                scrape(20.0, process_started(0.0), &[80.0]),
                scrape(30.0, process_started(25.0), &[after_restart]),
            ];
            assert_eq!(increases(FROM_ZERO, &scrapes).total(), total);
        }
    }

    #[test]
    fn a_gap_after_a_decrease_is_no_reset_of_a_step() {
        let rules = CountingRules {
            may_reset_silently: true,
            ..FROM_ZERO
        };
        let scrapes = [(10.0, 100.0), (20.0, 80.0), (900.0, 85.0)]
            .map(|(time, value)| scrape(time, process_started(0.0), &[value]));
        assert_eq!(increases(rules, &scrapes).total(), 100.0);
    }

    #[test]
    fn a_reset_in_a_scrape_without_start_times_is_shown_by_the_next() {
        let scrapes = [
            scrape(10.0, process_started(0.0), &[100.0]),
            scrape(20.0, StartTimes::default(), &[5.0]),
            scrape(30.0, process_started(15.0), &[15.0]),
        ];
        assert_eq!(increases(FROM_ZERO, &scrapes).total(), 115.0);
    }

    #[test]
    fn one_low_sample_is_ignored_only_if_the_next_has_caught_up() {
        for (next, decrease) in [(130.0, 0.0), (115.0, 5.0)] {
            let found = total_and_decrease(process_started(0.0), &[100.0, 110.0, 105.0, next]);
            assert_eq!(found, (next, decrease));
        }
    }

    #[test]
    fn a_step_that_was_dropped_is_reset_even_at_a_higher_value() {
        let back = ScrapedCounter {
            follows_absence: true,
            ..scrape(900.0, process_started(0.0), &[2_081.0])
        };
        let rules = CountingRules {
            may_reset_silently: true,
            ..FROM_ZERO
        };
        let scrapes = [scrape(100.0, process_started(0.0), &[2_073.0]), back];
        assert_eq!(increases(rules, &scrapes).total(), 4_154.0);
    }

    #[test]
    fn a_stale_scrape_from_before_a_restart_stays_with_the_step_s_second_run() {
        let (old, new) = (process_started(0.0), process_started(950.0));
        let scrapes = [
            scrape(100.0, old, &[1_600.0]),
            scrape(900.0, old, &[200.0]),
            scrape(960.0, new, &[290.0]),
            scrape(930.0, old, &[260.0]),
            scrape(990.0, new, &[330.0]),
        ];
        let rules = CountingRules {
            may_reset_silently: true,
            ..FROM_ZERO
        };
        assert_eq!(increases(rules, &scrapes).total(), 1_930.0);
    }

    /// A counter increases by 1 a second, and is scraped every 30 s by replicas that lag by up to
    /// three scrapes. Its exporter restarts now and then, with or without its state.
    #[test]
    fn lagging_replicas_across_resets_add_nothing() {
        for seed in 0..2_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut served, mut starts, mut value) = (Vec::new(), process_started(0.0), 0.0);
            let mut reset_at = 0.0;
            for number in 1..200 {
                let now = f64::from(number) * 30.0;
                if number % 20 == 0 && number < 190 && random.bool() {
                    starts = process_started(now - 30.0);
                    if random.bool() {
                        (value, reset_at) = (0.0, now - 30.0);
                    }
                }
                value += 30.0;
                starts.accounting = (seed % 2 == 0).then_some(reset_at);
                served.push(scrape(now, starts, &[value]));
            }
            let mut stored = Vec::new();
            for (index, fresh) in served.iter().enumerate() {
                stored.push(fresh.clone());
                let late = &served[index.saturating_sub(random.usize(..4))];
                stored.extend(random.bool().then(|| late.clone()));
            }
            let found = increases(FROM_ZERO, &stored);
            assert_eq!(
                (found.total(), found.decrease),
                (199.0 * 30.0, 0.0),
                "{seed}"
            );
        }
    }
}
