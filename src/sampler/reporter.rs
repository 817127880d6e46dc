//! Logging what goes wrong once, however long it lasts or often it comes and goes.

use std::collections::{BTreeMap, BTreeSet};

use tracing::{info, warn};

use crate::model::{Check, Condition, Limit, Limits, Micros, Source, Status};
use crate::store::COUNTED;

/// A source must work for this long before its next failure is news.
const SETTLING: Micros = Micros::from_secs(60);
/// The least time between two lines about lost records.
const LOSS_LOG_SPACING: Micros = Micros::from_secs(60);

#[derive(Default)]
pub struct Reporter {
    /// For each source with a failure in the log: when it last failed.
    failing: BTreeMap<Source, Micros>,
    absent: Vec<Source>,
    methods: BTreeMap<Source, &'static str>,
    fallbacks_logged: BTreeSet<(Source, &'static str)>,
    implausible: Option<[u64; Check::ALL.len()]>,
    checks_logged: [bool; Check::ALL.len()],
    pub limit_hits: [u64; Limit::ALL.len()],
    /// For each limit: lost records that are not in the log yet, and when its next line is due.
    unlogged: [(u64, Micros); Limit::ALL.len()],
}

impl Reporter {
    pub fn sources(&mut self, sources: &[Status], now: Micros) {
        for status in sources {
            let (source, name) = (status.source, status.source.name());
            self.fallback(status);
            match &status.condition {
                Condition::Failing(problem) => {
                    let is_news = self.failing.insert(source, now).is_none();
                    if is_news {
                        warn!("{name}: {problem}");
                    }
                }
                Condition::Absent(why) if !self.absent.contains(&source) => {
                    self.absent.push(source);
                    info!("{name}: {why}");
                }
                _ if self
                    .failing
                    .get(&source)
                    .is_some_and(|&at| now - at >= SETTLING) =>
                {
                    self.failing.remove(&source);
                    info!("{name}: working again");
                }
                _ => {}
            }
        }
    }

    fn fallback(&mut self, status: &Status) {
        let source = status.source;
        let method = status.fallback.as_ref().map_or(status.method, |f| f.0);
        let earlier = self.methods.insert(source, method);
        if let Some((_, why)) = &status.fallback
            && self.fallbacks_logged.insert((source, method))
        {
            let was_lost = earlier.is_some_and(|earlier| earlier != method && earlier != "none");
            match was_lost {
                true => warn!("{}: now using {method}, because {why}", source.name()),
                false => info!("{}: using {method}, because {why}", source.name()),
            }
        }
    }

    pub fn limits(&mut self, limits: Limits) {
        for (limit, hits) in Limit::ALL.into_iter().zip(&mut self.limit_hits) {
            if limits.contains(limit) {
                if *hits == 0 {
                    warn!(
                        "reached the limit on {}. {}",
                        limit.name(),
                        limit.consequence()
                    );
                }
                *hits += 1;
            }
        }
    }

    /// Takes what the store has counted. Each lost record is in exactly one line of the log.
    pub fn store_limits(&mut self, hits: &[(Limit, u64)], now: Micros) {
        for &(limit, count) in hits {
            if COUNTED.contains(&limit) {
                self.limit_hits[limit as usize] += count;
                self.unlogged[limit as usize].0 += count;
            } else {
                self.limits(limit.into());
            }
        }
        for limit in COUNTED {
            let (count, due) = &mut self.unlogged[limit as usize];
            if *count > 0 && now >= *due {
                warn!(
                    "reached the limit on {}, which cost {count} records. {}",
                    limit.name(),
                    limit.consequence()
                );
                (*count, *due) = (0, now + LOSS_LOG_SPACING);
            }
        }
    }

    /// Logs the losses that have waited for their line.
    pub fn flush(&mut self) {
        (self.unlogged.iter_mut()).for_each(|(_, due)| *due = Micros::ZERO);
        self.store_limits(&[], Micros::ZERO);
    }

    pub fn implausible(&mut self, counts: [u64; Check::ALL.len()]) {
        // The first counts may have been restored.
        let earlier = self.implausible.replace(counts).unwrap_or(counts);
        for (index, check) in Check::ALL.into_iter().enumerate() {
            if counts[index] > earlier[index] && !self.checks_logged[index] {
                self.checks_logged[index] = true;
                warn!(
                    "left out a reading that failed the {} check. jobwatt_implausible_readings_total counts further ones.",
                    check.name()
                );
            }
        }
    }
}
