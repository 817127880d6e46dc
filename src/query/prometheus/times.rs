//! Rules for comparing the times that Prometheus has stored. All times are Unix seconds.

/// The most seconds until something new on a node is in Prometheus. It allows for a node that Slurm
/// has powered up for a job, and that has to be discovered before it is scraped.
pub const MAX_SCRAPE_DELAY: f64 = 150.0;

/// Whether something happened so shortly before `now` that Prometheus need not have it yet.
pub fn may_await_scrape(time: f64, now: i64) -> bool {
    time > now as f64 - MAX_SCRAPE_DELAY
}

/// A sample's timestamp in whole milliseconds, as it is stored. All series of one scrape have the
/// same timestamp, so this is the key to join them by.
pub fn to_millis(seconds: f64) -> i64 {
    (seconds * 1e3).round() as i64
}
