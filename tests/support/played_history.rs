//! Plays a simulated cluster at full speed, and gives stores the history that they would have if
//! they had scraped it and evaluated the shipped recording rules all along. Durations are the real
//! ones. The history has no `ALERTS`, and nothing that Prometheus scrapes from itself.

mod recording;
mod scraped_cluster;
mod target;

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::UNIX_EPOCH;

use jobwatt::internals::cluster::{SimClusterConfig, TrueJob};

use super::prometheus::Prometheus;
use super::remote_write::RemoteWrite;
use super::store_kind::StoreKind;
pub use recording::RuleBackfill;
pub use scraped_cluster::ScrapedCluster;

/// Scrapes and the rules' results are written in turn, for this many seconds at a time, because
/// Prometheus refuses a sample that is an hour older than its newest.
pub const SLICE_SECONDS: u64 = 900;

/// All times are Unix times in seconds.
pub struct HistoryPlan {
    pub cluster: SimClusterConfig,
    /// The value of `--cluster.name`.
    pub cluster_name: Option<String>,
    /// The value of `--sample.interval`. Slurm is polled as often.
    pub sample_seconds: u64,
    pub start: u64,
    pub end: u64,
}

pub struct PlayedHistory {
    pub start: u64,
    pub end: u64,
    /// The jobs that ended, in that order, with what they really used. Their seconds count from
    /// `start`.
    pub ended_jobs: Vec<TrueJob>,
}

pub fn unix_now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

impl HistoryPlan {
    /// A history that ends at least a minute ago, since VictoriaMetrics hides the last 30 seconds.
    /// Every interval of a scrape or a rule divides its end, so it is the same whenever it is played.
    pub fn new(cluster: SimClusterConfig, minutes: u64) -> Self {
        let end = (unix_now() - 60) / 240 * 240;
        Self {
            cluster,
            cluster_name: None,
            sample_seconds: 5,
            start: end - 60 * minutes,
            end,
        }
    }

    /// Fills empty stores from [`Prometheus::writable`], side by side.
    pub fn play(&self, stores: &[(StoreKind, &Prometheus)]) -> PlayedHistory {
        let mut cluster = ScrapedCluster::new(self);
        play_slices(&mut cluster, stores, |start| {
            (start < self.end).then(|| self.end.min(start + SLICE_SECONDS))
        });
        PlayedHistory {
            start: self.start,
            end: self.end,
            ended_jobs: cluster.ended_jobs,
        }
    }
}

/// Plays one slice after another, for as long as `next_end` gives an end for a slice's start. The
/// stores take in one slice while the next is simulated.
pub fn play_slices(
    cluster: &mut ScrapedCluster,
    stores: &[(StoreKind, &Prometheus)],
    mut next_end: impl FnMut(u64) -> Option<u64>,
) {
    thread::scope(|scope| {
        let start_writer = |&(kind, store)| {
            let (sender, slices) = mpsc::sync_channel::<(Arc<RemoteWrite>, u64)>(0);
            let mut rules = RuleBackfill::new(kind, store, cluster.now(), |_| true);
            scope.spawn(move || {
                for (scrapes, end) in slices {
                    scrapes.send_to(store);
                    rules.record_until(end);
                }
            });
            sender
        };
        let writers: Vec<_> = stores.iter().map(start_writer).collect();
        while let Some(end) = next_end(cluster.now()) {
            let scrapes = Arc::new(cluster.scrape_until(end));
            for writer in &writers {
                let slice = (scrapes.clone(), end);
                writer.send(slice).expect("writing to a store has failed");
            }
        }
    });
}

/// Reads a duration of Prometheus's configuration, such as `1m`, as milliseconds.
fn millis(duration: &serde_json::Value) -> Option<i64> {
    let duration = humantime::parse_duration(duration.as_str()?).unwrap();
    Some(duration.as_millis() as i64)
}

/// Where in each interval a target is scraped or a group evaluated. Prometheus spreads them out by
/// a hash too.
fn phase(name: &str, interval: i64) -> i64 {
    i64::from(crc32fast::hash(name.as_bytes())) % interval
}
