//! Measures what an exporter's process costs: CPU time, wake-ups, memory, and the time of a scrape.
//! It also measures the *baseline*, which is the cost of only reading the node's counters.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use jobwatt::internals::clock::thread_cpu_time;

use crate::cost::{cpu_millis, mebibytes};
use crate::node::Node;
use crate::support::exporter::{Process, http};

pub const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);
/// How long a process is measured. It is a whole number of scrape and push intervals, so that each
/// measurement includes the same number of scrapes or pushes, and the work that jobwatt does once
/// a minute.
pub const MEASURING_TIME: Duration = Duration::from_secs(60);
const TIMED_SCRAPES: usize = 15;

#[derive(Clone, Copy)]
pub struct Cost {
    /// Milliseconds of CPU time a second.
    pub cpu: f64,
    /// How often a second the process's threads went to sleep and were woken.
    pub wake_ups: f64,
    /// The most resident memory that the process has had since it started.
    pub peak_mebibytes: f64,
}

/// Measures the process for [`MEASURING_TIME`]. If `url` is given, it is scraped every
/// [`SCRAPE_INTERVAL`].
pub fn cost(process: &Process, url: Option<&str>) -> Cost {
    let (began, before) = (Instant::now(), (cpu_millis(process), wake_ups(process)));
    while began.elapsed() < MEASURING_TIME {
        url.map(scrape);
        sleep(SCRAPE_INTERVAL);
    }
    let seconds = began.elapsed().as_secs_f64();
    Cost {
        cpu: (cpu_millis(process) - before.0) / seconds,
        wake_ups: (wake_ups(process) - before.1) / seconds,
        peak_mebibytes: mebibytes(process, "VmHWM:"),
    }
}

/// Returns the voluntary context switches of the process's threads so far.
fn wake_ups(process: &Process) -> f64 {
    let threads = fs::read_dir(format!("/proc/{}/task", process.0.id())).unwrap();
    let statuses =
        threads.flat_map(|thread| fs::read_to_string(thread.unwrap().path().join("status")));
    let count = |status: String| {
        let mut lines = status.lines();
        let count = lines.find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count.unwrap().trim().parse::<f64>().unwrap()
    };
    statuses.map(count).sum()
}

/// Requests `url` with gzip, as Prometheus does, and returns the time until the last byte. The body
/// is not unpacked, because that is the client's cost.
fn scrape(url: &str) -> Duration {
    let (began, request) = (Instant::now(), http().get(url));
    let mut response = request.header("Accept-Encoding", "gzip").call().unwrap();
    response
        .body_mut()
        .as_reader()
        .read_to_end(&mut Vec::new())
        .unwrap();
    began.elapsed()
}

/// Returns the median time of a scrape in milliseconds. Pauses between the scrapes let the CPU's
/// caches go cold, as they do between real scrapes.
pub fn scrape_time(url: &str) -> f64 {
    let mut times = [(); TIMED_SCRAPES].map(|()| {
        sleep(Duration::from_millis(430));
        scrape(url)
    });
    times.sort();
    times[TIMED_SCRAPES / 2].as_secs_f64() * 1e3
}

/// Reads all the node's counters once a second, through files that stay open. Returns the
/// milliseconds of CPU time that this takes a second.
pub fn baseline(node: &Node) -> f64 {
    node.with_counters(read_every_second)
}

fn read_every_second(files: &[File]) -> f64 {
    const SECONDS: u32 = 15;
    let mut buffer = vec![0; 1 << 17];
    let mut read_and_wait = || {
        for file in files {
            assert!(file.read_at(&mut buffer, 0).unwrap() > 0);
        }
        sleep(Duration::from_secs(1));
    };
    read_and_wait();
    let before = thread_cpu_time();
    (0..SECONDS).for_each(|_| read_and_wait());
    (thread_cpu_time() - before).seconds() * 1e3 / f64::from(SECONDS)
}
